//! Hipp's envelope correlation, after each signal is orthogonalized with respect to the other.
//!
//! With `c = |Im(y conj(x))|`, the part of y that is orthogonal to x has the envelope `c / |x|`. Its
//! product with `|x|` is `c` again, so five sums for each pair give both directions.

use corral_common::TileShape;
use corral_simd::{Isa, LANES};

use crate::lanes::{ComplexLanes, Lanes, PANEL_CHANNELS, count_panels};
use crate::pair_block::{BlockValues, PairBlock};

/// Frames that are added for one block before the next: few enough that two panels stay in L1.
const CHUNK_FRAMES: usize = 64;
/// A variance below this fraction of a channel's mean square is the rounding of its `f32` samples.
const MIN_RELATIVE_VARIANCE: f64 = 1e-11;

/// Returns the length of a frame of `channel_count` analytic signals. For each [`LANES`] channels, it
/// has their real parts and then their imaginary parts.
pub fn count_analytic_columns(channel_count: usize) -> usize {
    2 * channel_count.next_multiple_of(LANES)
}

/// Sums the frames of one epoch at a time.
pub struct OrthogonalCorrelator {
    isa: Isa,
    shape: TileShape,
    frame_count: usize,
    /// The current chunk, indexed by panel and then by frame.
    chunk: Vec<PanelFrame>,
    /// For each panel, the sums of its envelopes.
    envelope_sums: Vec<Moments>,
    /// For each [`PairBlock`], the sums of each of its rows.
    pair_sums: Vec<[PairSums; PANEL_CHANNELS]>,
}

#[derive(Clone, Copy)]
struct PanelFrame {
    value: ComplexLanes,
    /// The reciprocal of the envelope, or 0 where that is 0.
    inverse_envelope: Lanes,
}

/// The sums of a series and of its squares.
#[derive(Clone, Copy)]
struct Moments {
    sum: Lanes,
    square_sum: Lanes,
}

#[derive(Clone, Copy)]
struct PairSums {
    cross_sum: Lanes,
    /// Of the envelope of the part of each column that is orthogonal to the row.
    column_parts: Moments,
    /// Of the envelope of the part of the row that is orthogonal to each column.
    row_parts: Moments,
}

impl OrthogonalCorrelator {
    /// Creates a correlator that allocates nothing until its first epoch.
    pub fn new(isa: Isa) -> Self {
        Self {
            isa,
            shape: TileShape::from(0),
            frame_count: 0,
            chunk: Vec::new(),
            envelope_sums: Vec::new(),
            pair_sums: Vec::new(),
        }
    }

    /// Returns the memory for the pairs of `shape`.
    pub fn estimate_memory_bytes(shape: TileShape) -> u64 {
        let panel_bytes =
            CHUNK_FRAMES * size_of::<PanelFrame>() + 2 * PANEL_CHANNELS * size_of::<PairSums>();
        let pair_bytes = size_of::<PairSums>() / PANEL_CHANNELS;
        (count_panels(shape.channel_count()) * panel_bytes + shape.pair_count() * pair_bytes) as u64
    }

    /// Starts an epoch in which the pairs of `shape` are correlated.
    pub fn start_epoch(&mut self, shape: TileShape) {
        const ZERO_SUMS: PairSums = PairSums {
            cross_sum: Lanes::ZERO,
            column_parts: Moments::ZERO,
            row_parts: Moments::ZERO,
        };
        const ZERO_FRAME: PanelFrame = PanelFrame {
            value: ComplexLanes::ZERO,
            inverse_envelope: Lanes::ZERO,
        };
        let panel_count = count_panels(shape.channel_count());
        let block_count = PairBlock::iterate_all(shape).count();
        self.shape = shape;
        self.frame_count = 0;
        self.chunk.resize(panel_count * CHUNK_FRAMES, ZERO_FRAME);
        self.envelope_sums = vec![Moments::ZERO; panel_count];
        self.pair_sums.clear();
        self.pair_sums.reserve_exact(block_count);
        self.pair_sums
            .resize(block_count, [ZERO_SUMS; PANEL_CHANNELS]);
    }

    /// Adds `frames`, each of [`count_analytic_columns`]. The sums do not depend on how an epoch is
    /// divided among calls.
    pub fn push_frames(&mut self, frames: &[f32]) {
        let column_count = count_analytic_columns(self.shape.channel_count());
        for frames in frames.chunks(CHUNK_FRAMES * column_count) {
            let frame_count = frames.len() / column_count;
            self.frame_count += frame_count;
            self.isa.dispatch_simd(
                #[inline(always)]
                || self.load_chunk(frames, column_count),
            );
            let get_panel = |panel: usize| &self.chunk[panel * CHUNK_FRAMES..][..frame_count];
            for (block, sums) in PairBlock::iterate_all(self.shape).zip(&mut self.pair_sums) {
                self.isa.dispatch_simd(
                    #[inline(always)]
                    || {
                        add_block(
                            get_panel(block.row_panel),
                            get_panel(block.column_panel),
                            sums,
                        )
                    },
                );
            }
        }
    }

    #[inline(always)]
    fn load_chunk(&mut self, frames: &[f32], column_count: usize) {
        let panels = self.chunk.as_chunks_mut::<CHUNK_FRAMES>().0.iter_mut();
        for (panel, (targets, sums)) in panels.zip(&mut self.envelope_sums).enumerate() {
            let channel = panel * PANEL_CHANNELS;
            let column = channel / LANES * 2 * LANES + channel % LANES;
            for (target, frame) in targets.iter_mut().zip(frames.chunks_exact(column_count)) {
                target.value = ComplexLanes {
                    re: Lanes::load(&frame[column..]),
                    im: Lanes::load(&frame[column + LANES..]),
                };
                let envelope = target.value.square_magnitude().map(f64::sqrt);
                target.inverse_envelope = Lanes::splat(1.0).divide_or_zero(envelope);
                *sums = sums.add_value(envelope);
            }
        }
    }

    /// Returns the sum of the squared envelope of `channel` over the epoch so far.
    pub fn get_energy(&self, channel: usize) -> f64 {
        self.envelope_sums[channel / PANEL_CHANNELS].square_sum.0[channel % PANEL_CHANNELS]
    }

    /// Adds each pair's value in the epoch so far, times `weight`, to `values`. The value is the mean
    /// of the magnitude of r in the two directions.
    pub fn add_correlations(&self, weight: f64, values: &mut [f64]) {
        let frame_count = Lanes::splat(self.frame_count as f64);
        for (block, sums) in PairBlock::iterate_all(self.shape).zip(&self.pair_sums) {
            let columns = self.envelope_sums[block.column_panel];
            let correlations: BlockValues = std::array::from_fn(|lane| {
                let row = self.envelope_sums[block.row_panel].splat_lane(lane);
                let sums = sums[lane];
                let correlate = |envelope: Moments, part: Moments, other: Moments| {
                    let covariance = sums.cross_sum - envelope.sum * part.sum / frame_count;
                    let deviations = envelope.compute_deviation(frame_count, envelope)
                        * part.compute_deviation(frame_count, other);
                    covariance.map(f64::abs).divide_or_zero(deviations)
                };
                correlate(row, sums.column_parts, columns) + correlate(columns, sums.row_parts, row)
            });
            block.visit_pairs(self.shape, &correlations, |pair, sum| {
                values[pair] += weight * sum / 2.0;
            });
        }
    }
}

#[inline(always)]
fn add_block(rows: &[PanelFrame], columns: &[PanelFrame], sums: &mut [PairSums; PANEL_CHANNELS]) {
    for (lane, stored_sums) in sums.iter_mut().enumerate() {
        let mut sums = *stored_sums;
        for (rows, columns) in rows.iter().zip(columns) {
            let row = ComplexLanes::splat(rows.value.get_lane(lane));
            let cross = columns.value.mul_conjugate(row).im.map(f64::abs);
            let row_inverse = Lanes::splat(rows.inverse_envelope.0[lane]);
            sums.cross_sum = sums.cross_sum + cross;
            sums.column_parts = sums.column_parts.add_value(cross * row_inverse);
            sums.row_parts = sums.row_parts.add_value(cross * columns.inverse_envelope);
        }
        *stored_sums = sums;
    }
}

impl Moments {
    const ZERO: Self = Self {
        sum: Lanes::ZERO,
        square_sum: Lanes::ZERO,
    };

    #[inline(always)]
    fn add_value(self, value: Lanes) -> Self {
        Self {
            sum: self.sum + value,
            square_sum: self.square_sum.add_product(value, value),
        }
    }

    fn splat_lane(self, lane: usize) -> Self {
        Self {
            sum: Lanes::splat(self.sum.0[lane]),
            square_sum: Lanes::splat(self.square_sum.0[lane]),
        }
    }

    /// Returns the norm of the centred series, or 0 where that is only the rounding of `signal`.
    fn compute_deviation(self, frame_count: Lanes, signal: Self) -> Lanes {
        let variation = self.square_sum - self.sum * self.sum / frame_count;
        variation.zip_with(signal.square_sum, |variation, energy| {
            if variation <= MIN_RELATIVE_VARIANCE * energy {
                0.0
            } else {
                variation.sqrt()
            }
        })
    }
}
