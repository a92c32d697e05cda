//! Sums of products of single pairs of floating-point channels.
//!
//! The operations and their order are those of `block.rs`, so the results have the same bytes. There
//! a vector's lanes are 16 channels. Here they are the 16 partial sums of one pair.

use corral_simd::{Isa, LANES, Real};

use super::block::{BlockBuffers, FLOAT_BLOCK_FRAMES, PARTIAL_SUM_STEPS};
use super::sums::{FloatSums, Mean};
use crate::cpu::microkernel::FrameBlock;
use crate::cpu::packed_triangle::PackedTriangle;

const _: () = assert!(FLOAT_BLOCK_FRAMES <= LANES * PARTIAL_SUM_STEPS);

/// The centered and scaled samples of some channels, in consecutive blocks of frames.
pub(crate) struct FloatSeries {
    blocks: Vec<SeriesBlock>,
}

struct SeriesBlock {
    partial_sum_count: usize,
    /// Indexed by channel, step and partial sum, and padded with zeros. A vector of padding follows,
    /// so that every step can be loaded as a whole vector.
    samples: Vec<f32>,
    stats: Vec<ChannelStats>,
    /// As returned by [`FloatSums::merge_means`].
    weight: f64,
}

/// One channel's entries of the [`BlockBuffers`].
#[derive(Clone, Copy)]
struct ChannelStats {
    unit: f64,
    shift: f64,
    residual: f64,
    mean_delta: f64,
}

impl FloatSeries {
    /// Arranges `frames`, which a back end would receive in spans of `span_frame_counts`.
    pub fn new<T: Real>(
        mut frames: &[T],
        channel_count: usize,
        span_frame_counts: &[usize],
        isa: Isa,
    ) -> Self {
        let mut buffers = BlockBuffers::<T, f32>::new(channel_count, isa);
        let mut sums = FloatSums {
            frame_count: 0,
            means: bytemuck::zeroed_vec::<Mean>(channel_count),
            products: PackedTriangle::new(0.into()),
        };
        let mut blocks = Vec::new();
        for frame_count in span_frame_counts {
            let (span, rest) = frames.split_at(frame_count * channel_count);
            frames = rest;
            for frames in span.chunks(FLOAT_BLOCK_FRAMES * channel_count) {
                let block = FrameBlock {
                    frames,
                    channel_count,
                };
                let mut weight = 0.0;
                isa.dispatch_simd(
                    #[inline(always)]
                    || weight = buffers.center_block(block, &mut sums),
                );
                blocks.push(SeriesBlock::new(&buffers, block, weight));
            }
        }
        Self { blocks }
    }

    pub fn size_bytes(&self) -> usize {
        let block_bytes =
            |block: &SeriesBlock| size_of_val(&*block.samples) + size_of_val(&*block.stats);
        self.blocks.iter().map(block_bytes).sum()
    }

    /// Returns the sum of products about the means of channel `row` and of channel `column` of
    /// `columns`, which must hold the same frames.
    #[inline(always)]
    pub fn compute_covariance(&self, row: usize, columns: &Self, column: usize) -> f64 {
        let mut total = 0.0;
        for (rows, columns) in self.blocks.iter().zip(&columns.blocks) {
            let x = rows.stats[row];
            let y = columns.stats[column];
            let product = rows.multiply_channels(row, columns, column);
            let about_centers = f64::from(product) * x.unit * y.unit;
            let about_means = about_centers - x.shift * y.residual;
            total += about_means + rows.weight * x.mean_delta * y.mean_delta;
        }
        total
    }
}

impl SeriesBlock {
    fn new<T: Real>(buffers: &BlockBuffers<T, f32>, block: FrameBlock<T>, weight: f64) -> Self {
        let partial_sum_count = block.frame_count().div_ceil(PARTIAL_SUM_STEPS);
        let stride = partial_sum_count * PARTIAL_SUM_STEPS;
        let mut samples = vec![0.0; block.channel_count * stride + LANES];
        let mut stats = Vec::with_capacity(block.channel_count);
        for channel in 0..block.channel_count {
            let series = &mut samples[channel * stride..][..stride];
            let runs = buffers
                .samples
                .panel(channel / LANES)
                .chunks(PARTIAL_SUM_STEPS);
            for (partial_sum, vectors) in runs.enumerate() {
                for (step, vector) in vectors.iter().enumerate() {
                    series[step * partial_sum_count + partial_sum] = vector.0[channel % LANES];
                }
            }
            stats.push(ChannelStats {
                unit: buffers.units[channel],
                shift: buffers.means[channel].shift,
                residual: buffers.residuals[channel],
                mean_delta: buffers.mean_deltas[channel],
            });
        }
        Self {
            partial_sum_count,
            samples,
            stats,
            weight,
        }
    }

    #[inline(always)]
    fn multiply_channels(&self, row: usize, columns: &Self, column: usize) -> f32 {
        let count = self.partial_sum_count;
        let stride = count * PARTIAL_SUM_STEPS;
        let row_samples = &self.samples[row * stride..][..stride + LANES];
        let column_samples = &columns.samples[column * stride..][..stride + LANES];
        // The lanes from `count` on multiply samples of later steps, and are not used.
        let mut partial_sums = [0.0_f32; LANES];
        for step in 0..PARTIAL_SUM_STEPS {
            let x = &row_samples[step * count..][..LANES];
            let y = &column_samples[step * count..][..LANES];
            for lane in 0..LANES {
                partial_sums[lane] = x[lane].mul_add(y[lane], partial_sums[lane]);
            }
        }
        partial_sums[..count].iter().sum()
    }
}
