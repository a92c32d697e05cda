//! Correlates single pairs, with the same bytes as a back end gives for a whole tile.

use bytemuck::{Zeroable, cast};
use corral_simd::{Isa, LANES, SimdKernel, SimdOps};

use super::channel_block::{ChannelBlock, Frames};
use crate::cpu::float::FloatSeries;
use crate::cpu::microkernel::FrameBlock;
use crate::normalizer::{Normalizer, compute_scaled_covariance, normalize_covariance};

/// The 16-bit samples in one vector.
const VECTOR_FRAMES: usize = 2 * LANES;
/// Over this many vectors, a lane's products of 16-bit samples with bytes sum to less than 2³¹.
const MAX_SUMMED_VECTORS: usize = 128;

/// A block's samples, stored channel by channel.
pub(super) struct ExactSeries {
    series: Series,
    normalizer: Normalizer,
    /// False if a back end would change from integers to floats within the window.
    has_one_representation: bool,
}

enum Series {
    Integer(IntegerSeries),
    Float(FloatSeries),
}

impl ExactSeries {
    pub fn new(block: &ChannelBlock, isa: Isa) -> Self {
        let channel_count = block.channel_count;
        let spans = &block.span_frame_counts;
        let series = match &block.frames {
            Frames::Integer(frames) => Series::Integer(IntegerSeries::new(FrameBlock {
                frames,
                channel_count,
            })),
            Frames::F32(frames) => {
                Series::Float(FloatSeries::new(frames, channel_count, spans, isa))
            }
            Frames::F64(frames) => {
                Series::Float(FloatSeries::new(frames, channel_count, spans, isa))
            }
        };
        let diagonal: Vec<[u32; 2]> = (0..channel_count as u32)
            .map(|channel| [channel; 2])
            .collect();
        let variances = series
            .compute_covariances(&series, &diagonal, isa)
            .expect("a series has its own representation");
        Self {
            series,
            normalizer: Normalizer::new(variances.into_iter()),
            has_one_representation: !block.starts_as_integers,
        }
    }

    pub fn channel_count(&self) -> usize {
        self.normalizer.scales.len()
    }

    pub fn size_bytes(&self) -> usize {
        let series_bytes = match &self.series {
            Series::Integer(series) => size_of_val(&*series.samples) + size_of_val(&*series.sums),
            Series::Float(series) => series.size_bytes(),
        };
        series_bytes
            + size_of_val(&*self.normalizer.scales)
            + size_of_val(&*self.normalizer.defects)
    }

    /// Yields the channels whose correlations are NaN.
    pub fn iterate_defective_channels(&self) -> impl Iterator<Item = usize> {
        self.normalizer.defects.iter().map(|&(channel, _)| channel)
    }

    /// Returns r for each of `pairs`, which are indices into `self` and into `columns`. Returns
    /// `None` if a back end would sum some samples as integers and others as floats.
    pub fn correlate_pairs(
        &self,
        columns: &Self,
        pairs: &[[u32; 2]],
        isa: Isa,
    ) -> Option<Vec<f32>> {
        if !(self.has_one_representation && columns.has_one_representation) {
            return None;
        }
        let covariances = self
            .series
            .compute_covariances(&columns.series, pairs, isa)?;
        let values = pairs
            .iter()
            .zip(covariances)
            .map(|(&[row, column], covariance)| {
                let row_scale = self.normalizer.scales[row as usize];
                normalize_covariance(
                    covariance,
                    row_scale,
                    columns.normalizer.scales[column as usize],
                )
            });
        Some(values.collect())
    }
}

impl Series {
    /// Returns `None` unless `columns` has the same representation.
    fn compute_covariances(
        &self,
        columns: &Self,
        pairs: &[[u32; 2]],
        isa: Isa,
    ) -> Option<Vec<f64>> {
        let mut covariances = vec![0.0; pairs.len()];
        match (self, columns) {
            (Self::Integer(rows), Self::Integer(columns)) => isa.run_kernel(MultiplyIntegerPairs {
                rows,
                columns,
                pairs,
                covariances: &mut covariances,
            }),
            (Self::Float(rows), Self::Float(columns)) => isa.dispatch_simd(
                #[inline(always)]
                || {
                    for (target, &[row, column]) in covariances.iter_mut().zip(pairs) {
                        *target = rows.compute_covariance(row as usize, columns, column as usize);
                    }
                },
            ),
            _ => return None,
        }
        Some(covariances)
    }
}

/// 16-bit samples. Their sums are exact, so the order of the additions does not matter.
struct IntegerSeries {
    frame_count: usize,
    /// Channel by channel, each padded with zeros to whole vectors.
    samples: Vec<i16>,
    /// Σx for each channel.
    sums: Vec<i64>,
}

impl IntegerSeries {
    fn new(block: FrameBlock<i16>) -> Self {
        let frame_count = block.frame_count();
        let stride = frame_count.next_multiple_of(VECTOR_FRAMES);
        let mut samples = vec![0; block.channel_count * stride];
        let mut sums = Vec::with_capacity(block.channel_count);
        for (channel, series) in samples.chunks_exact_mut(stride).enumerate() {
            let frames = block.frames.chunks_exact(block.channel_count);
            for (target, frame) in series.iter_mut().zip(frames) {
                *target = frame[channel];
            }
            sums.push(series.iter().copied().map(i64::from).sum());
        }
        Self {
            frame_count,
            samples,
            sums,
        }
    }

    #[inline(always)]
    fn get_vectors(&self, channel: u32) -> &[[i16; VECTOR_FRAMES]] {
        let vector_count = self.frame_count.div_ceil(VECTOR_FRAMES);
        &self.samples.as_chunks().0[channel as usize * vector_count..][..vector_count]
    }
}

/// The SIMD kernel that writes n·Σxy − Σx·Σy for each of `pairs`.
struct MultiplyIntegerPairs<'a> {
    rows: &'a IntegerSeries,
    columns: &'a IntegerSeries,
    pairs: &'a [[u32; 2]],
    covariances: &'a mut [f64],
}

impl SimdKernel for MultiplyIntegerPairs<'_> {
    #[inline(always)]
    fn run<S: SimdOps<i32>>(self, simd: S) {
        for (target, &[row, column]) in self.covariances.iter_mut().zip(self.pairs) {
            let row_chunks = self.rows.get_vectors(row).chunks(MAX_SUMMED_VECTORS);
            let column_chunks = self.columns.get_vectors(column).chunks(MAX_SUMMED_VECTORS);
            let mut sum_xy = 0;
            for (x, y) in row_chunks.zip(column_chunks) {
                sum_xy += sum_products(simd, x, y);
            }
            let sum_x = self.rows.sums[row as usize];
            let sum_y = self.columns.sums[column as usize];
            *target = compute_scaled_covariance(self.rows.frame_count as u64, sum_xy, sum_x, sum_y);
        }
    }
}

/// Returns Σxy. Multiplying each byte of y separately keeps the sums within 32-bit lanes.
#[inline(always)]
fn sum_products<S: SimdOps<i32>>(
    simd: S,
    x: &[[i16; VECTOR_FRAMES]],
    y: &[[i16; VECTOR_FRAMES]],
) -> i64 {
    let mut high_sums = S::Vector::zeroed();
    let mut low_sums = S::Vector::zeroed();
    for (&x, &y) in x.iter().zip(y) {
        let mut high_bytes = y;
        let mut low_bytes = y;
        for frame in 0..VECTOR_FRAMES {
            high_bytes[frame] >>= 8;
            low_bytes[frame] &= 0xff;
        }
        high_sums = simd.multiply_add(high_sums, cast(x), cast(high_bytes));
        low_sums = simd.multiply_add(low_sums, cast(x), cast(low_bytes));
    }
    let high_sums: [i32; LANES] = cast(high_sums);
    let low_sums: [i32; LANES] = cast(low_sums);
    let mut total = 0;
    for lane in 0..LANES {
        total += (i64::from(high_sums[lane]) << 8) + i64::from(low_sums[lane]);
    }
    total
}
