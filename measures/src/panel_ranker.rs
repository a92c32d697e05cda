//! Ranks a short window of 16-bit samples in place, one panel of channels at a time.
//!
//! The channels of a panel are counted together, so consecutive increments never depend on each other.

use std::ops::Range;

use bytemuck::zeroed_box;
use corral_simd::{Isa, LANES};
use wide::i16x16;

use crate::ranker::{MAX_RANGE_PER_VALUE, Ranker, replace_counts_with_ranks};

/// The ranks of this many frames fit in 16 bits.
pub(crate) const MAX_PANEL_FRAMES: u64 = 1 << 15;
/// A 16-bit index needs no bounds check.
const BIN_COUNT: usize = 1 << 16;
/// Frames that are converted to bin indices before they are counted: few enough to stay in L1.
const CHUNK_FRAMES: usize = 256;

type Vector = [i16; LANES];

/// Reusable buffers. Their contents never affect a result.
pub(crate) struct PanelRanker {
    /// The histograms of a group of lanes, one after another.
    bins: Box<[u32; BIN_COUNT]>,
    /// For channels whose range is too large to count.
    sorter: Ranker,
    series: Vec<f32>,
}

impl PanelRanker {
    pub fn new() -> Self {
        Self {
            bins: zeroed_box(),
            sorter: Ranker::default(),
            series: Vec::new(),
        }
    }

    /// Replaces the first `lane_count` lanes of `panel` with their ranks, as [`Ranker`] defines them.
    pub fn replace_with_ranks(&mut self, panel: &mut [Vector], lane_count: usize, isa: Isa) {
        let [minima, maxima] = find_extremes(panel, isa);
        let max_range = (MAX_RANGE_PER_VALUE * panel.len()).min(BIN_COUNT);
        let mut first_lane = 0;
        while first_lane < lane_count {
            let mut histograms = Vec::with_capacity(LANES);
            let mut offsets = [0; LANES];
            let mut bin_count = 0;
            for lane in first_lane..lane_count {
                let range = usize::from(maxima[lane].abs_diff(minima[lane])) + 1;
                if range > max_range || bin_count + range > BIN_COUNT {
                    break;
                }
                offsets[lane] = (bin_count as i16).wrapping_sub(minima[lane]);
                histograms.push(bin_count..bin_count + range);
                bin_count += range;
            }
            if histograms.is_empty() {
                self.rank_by_sorting(panel, first_lane, isa);
                first_lane += 1;
                continue;
            }
            let lanes = first_lane..first_lane + histograms.len();
            first_lane = lanes.end;
            let bins = &mut *self.bins;
            bins[..bin_count].fill(0);
            isa.dispatch_simd(
                #[inline(always)]
                || {
                    // Constant bounds unroll the loops of the usual case.
                    if lanes.len() == LANES {
                        rank_by_counting(panel, 0..LANES, offsets, &histograms, bins);
                    } else {
                        rank_by_counting(panel, lanes, offsets, &histograms, bins);
                    }
                },
            );
        }
    }

    fn rank_by_sorting(&mut self, panel: &mut [Vector], lane: usize, isa: Isa) {
        self.series.clear();
        self.series
            .extend(panel.iter().map(|vector| f32::from(vector[lane])));
        self.sorter.replace_with_ranks(&mut self.series, isa);
        for (vector, &rank) in panel.iter_mut().zip(&self.series) {
            vector[lane] = rank as i16;
        }
    }
}

/// Returns the minimum and the maximum of each lane.
fn find_extremes(panel: &[Vector], isa: Isa) -> [Vector; 2] {
    let mut extremes = [[0; LANES]; 2];
    isa.dispatch_simd(
        #[inline(always)]
        || {
            let mut minima = i16x16::splat(i16::MAX);
            let mut maxima = i16x16::splat(i16::MIN);
            for &vector in panel {
                minima = minima.min(vector.into());
                maxima = maxima.max(vector.into());
            }
            extremes = [minima.to_array(), maxima.to_array()];
        },
    );
    extremes
}

/// Ranks `lanes`, whose `histograms` are ranges of zeroed `bins`. Adding `offsets` to a vector gives
/// the bins of those lanes, and leaves the others unchanged.
#[inline(always)]
fn rank_by_counting(
    panel: &mut [Vector],
    lanes: Range<usize>,
    offsets: Vector,
    histograms: &[Range<usize>],
    bins: &mut [u32; BIN_COUNT],
) {
    for chunk in panel.chunks_mut(CHUNK_FRAMES) {
        for vector in &mut *chunk {
            *vector = (i16x16::from(*vector) + i16x16::from(offsets)).to_array();
        }
        for vector in &*chunk {
            for &index in &vector[lanes.clone()] {
                bins[usize::from(index as u16)] += 1;
            }
        }
    }
    for histogram in histograms {
        replace_counts_with_ranks(&mut bins[histogram.clone()], panel.len(), |rank| {
            rank as u32
        });
    }
    for vector in panel {
        for sample in &mut vector[lanes.clone()] {
            *sample = bins[usize::from(*sample as u16)] as i16;
        }
    }
}
