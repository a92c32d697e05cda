//! The surrogate test, which compares a window with copies whose channels are made independent.

use std::ops::Range;

use anyhow::Result;
use corral_common::{Sign, TileShape};
use corral_correlator::{CancelCheck, CircularPlan, PairEstimates, ShiftedPairs};
use corral_simd::Isa;
use corral_spikes::{COPIES_PER_SWEEP, SHIFT_COUNT, ShiftedSttc, Spike, list_pair_blocks};
use serde::{Deserialize, Serialize};

use crate::options::ResolvedMeasure;
use crate::random_bits::mix_word;
use crate::surrogate_tally::{SurrogateTally, quantize_strength};
use crate::window_data::{ShiftEstimator, WindowData};

/// A surrogate that is weaker than the observed value by less than this differs only by rounding.
const TIE_TOLERANCE: f32 = 1e-6;

/// One of `count` equal shares of a window's surrogate test. The shares' tallies add up.
///
/// If each surrogate is a separate product, a batch has some surrogates of every pair. If they
/// are computed together, a batch has every surrogate of some pairs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SurrogateBatch {
    /// In `0..count`.
    pub index: u64,
    /// The number of batches.
    pub count: u64,
}

impl SurrogateBatch {
    /// The only batch of a test that is not divided.
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Returns this batch's share of `0..total`.
    fn select_share(self, total: u64) -> Range<u64> {
        total * self.index / self.count..total * (self.index + 1) / self.count
    }

    /// Returns the rows of `shape` whose first pair is in this batch's share of the pairs.
    fn select_rows(self, shape: TileShape) -> Range<usize> {
        let pairs = self.select_share(shape.pair_count() as u64);
        let count_rows_before = |pair: u64| {
            shape
                .rows()
                .take_while(|&(_, _, first_pair)| (first_pair as u64) < pair)
                .count()
        };
        count_rows_before(pairs.start)..count_rows_before(pairs.end)
    }
}

/// The test of one window, or of one tile of it.
pub(crate) struct SurrogateTest<'a> {
    pub measure: &'a ResolvedMeasure,
    /// The window's first frame in the recording.
    pub window_start: u64,
    pub frame_count: u64,
    pub shape: TileShape,
    /// The index in the whole matrix of each channel of `shape`.
    pub channels: &'a [usize],
    /// Each pair's value in the window itself.
    pub observed_values: &'a [f64],
    pub batch: SurrogateBatch,
    pub check_cancelled: CancelCheck<'a>,
}

impl SurrogateTest<'_> {
    /// Computes the batch's surrogates of `window`. `postprocess` turns the products of one surrogate
    /// into the measure's values.
    pub fn tally_surrogates(
        &self,
        window: &mut dyn WindowData,
        postprocess: &dyn Fn(&mut [f64]),
        isa: Isa,
    ) -> Result<SurrogateTally> {
        let mut tally =
            SurrogateTally::new(self.shape.pair_count(), self.measure.count_tail_values());
        if let Some(estimator) = window.as_shift_estimator() {
            self.tally_estimates(estimator, &mut tally)?;
        } else if let Some(spikes) = window.as_spikes()
            && self.measure.has_segment_shifts()
            && self.frame_count <= ShiftedSttc::MAX_WINDOW_LENGTH
        {
            self.tally_segment_shifts(spikes, &mut tally, isa)?;
        } else {
            self.tally_separate_products(window, postprocess, &mut tally)?;
        }
        Ok(tally)
    }

    /// Returns the random bits of one channel of the whole matrix in one surrogate.
    fn compute_seed(&self, surrogate_index: u64, channel: usize) -> u64 {
        let words = [
            self.measure.seed,
            self.window_start,
            surrogate_index,
            channel as u64,
        ];
        words.into_iter().fold(0, mix_word)
    }

    /// Adds the `values` of up to [`COPIES_PER_SWEEP`] surrogates of `pair`.
    #[inline(always)]
    fn add_values(&self, pair: usize, values: &[f64], tally: &mut SurrogateTally) {
        let sign = self.measure.sign;
        let observed = self.observed_values[pair];
        if observed.is_nan() {
            return;
        }
        let mut levels = [0; COPIES_PER_SWEEP];
        let mut exceedance_count = 0;
        for (level, &value) in levels.iter_mut().zip(values) {
            exceedance_count += u32::from(is_exceedance(value, observed, sign));
            *level = quantize_strength(sign.strength(value as f32));
        }
        tally.exceedance_counts[pair] += exceedance_count;
        tally.add_levels(pair, &mut levels[..values.len()]);
    }

    fn tally_separate_products(
        &self,
        window: &mut dyn WindowData,
        postprocess: &dyn Fn(&mut [f64]),
        tally: &mut SurrogateTally,
    ) -> Result<()> {
        let mut values = vec![0.0; self.shape.pair_count()];
        let mut lags = vec![0; self.measure.max_lag.map_or(0, |_| values.len())];
        for index in self.batch.select_share(self.measure.surrogate_count.into()) {
            let compute_seed = |&channel: &usize| self.compute_seed(index, channel);
            let seeds: Vec<u64> = self.channels.iter().map(compute_seed).collect();
            window.compute_surrogate(&seeds, &mut values, &mut lags, self.check_cancelled)?;
            postprocess(&mut values);
            for (pair, &value) in values.iter().enumerate() {
                self.add_values(pair, &[value], tally);
            }
        }
        Ok(())
    }

    fn tally_segment_shifts(
        &self,
        spikes: &[Spike],
        tally: &mut SurrogateTally,
        isa: Isa,
    ) -> Result<()> {
        let surrogate_count = u64::from(self.measure.surrogate_count);
        let tolerance = self.measure.width.unwrap_or(1);
        let blocks = list_pair_blocks(self.shape);
        let mut shifts = vec![[0; COPIES_PER_SWEEP]; self.channels.len()];
        for block_index in self.batch.select_share(blocks.len() as u64) {
            let block @ [rows, columns] = &blocks[block_index as usize];
            let mut sttc = ShiftedSttc::new(spikes, block, self.frame_count, tolerance);
            for first_index in (0..surrogate_count).step_by(COPIES_PER_SWEEP) {
                (self.check_cancelled)()?;
                for channel in rows.clone().chain(columns.clone()) {
                    for (index, shift) in (first_index..).zip(&mut shifts[channel]) {
                        let seed = self.compute_seed(index, self.channels[channel]);
                        *shift = (seed % SHIFT_COUNT) as u16;
                    }
                }
                sttc.sweep_copies(&shifts, isa);
                let copy_count = COPIES_PER_SWEEP.min((surrogate_count - first_index) as usize);
                for row in rows.clone() {
                    let (row_columns, first_pair) = self.shape.get_row(row);
                    for column in columns.start.max(row_columns.start)..columns.end {
                        let values = sttc.compute_coefficients(row, column);
                        let pair = first_pair + column - row_columns.start;
                        self.add_values(pair, &values[..copy_count], tally);
                    }
                }
            }
        }
        Ok(())
    }

    fn tally_estimates(
        &self,
        estimator: &mut dyn ShiftEstimator,
        tally: &mut SurrogateTally,
    ) -> Result<()> {
        let rows = self.batch.select_rows(self.shape);
        if rows.is_empty() {
            return Ok(());
        }
        let sign = self.measure.sign;
        let surrogate_count = u64::from(self.measure.surrogate_count);
        let pass_len = CircularPlan::MAX_SHIFT_SETS_PER_PASS;
        let mut levels = Vec::new();
        for pass_start in (0..surrogate_count).step_by(pass_len) {
            let list_shifts = |&channel: &usize| {
                let indices = (pass_start..surrogate_count).take(pass_len);
                indices
                    .map(|index| (self.compute_seed(index, channel) % self.frame_count) as u32)
                    .collect()
            };
            let shifts: Vec<Vec<u32>> = self.channels.iter().map(list_shifts).collect();
            let pairs = ShiftedPairs {
                shape: self.shape,
                rows: rows.clone(),
                shifts: &shifts,
            };
            let mut add_estimates = |surrogates: PairEstimates| {
                let observed = self.observed_values[surrogates.pair];
                if observed.is_nan() {
                    return;
                }
                let strengths = surrogates
                    .estimates
                    .iter()
                    .map(|&value| sign.strength(value));
                levels.clear();
                levels.extend(strengths.map(quantize_strength));
                tally.exceedance_counts[surrogates.pair] +=
                    count_exceedances(&surrogates, observed, sign, &mut levels);
                tally.add_levels(surrogates.pair, &mut levels);
            };
            estimator.estimate_pairs(&pairs, &mut add_estimates, self.check_cancelled)?;
        }
        Ok(())
    }
}

/// Counts the surrogates whose exact values satisfy [`is_exceedance`]. It computes only the values
/// whose estimates are within their error bound of the threshold, and corrects their `levels`.
fn count_exceedances(
    surrogates: &PairEstimates,
    observed: f64,
    sign: Sign,
    levels: &mut [u32],
) -> u32 {
    let threshold = compute_threshold(observed, sign);
    let is_certain =
        |estimate: f32| (sign.strength(estimate) - threshold).abs() > surrogates.error_bound;
    // This loop has no branch, so it vectorizes. Most pairs need no other.
    let mut count = 0;
    let mut certain_count = 0;
    for &estimate in surrogates.estimates {
        count += u32::from(is_certain(estimate) & (sign.strength(estimate) > threshold));
        certain_count += u32::from(is_certain(estimate));
    }
    if certain_count as usize == surrogates.estimates.len() {
        return count;
    }
    for (index, &estimate) in surrogates.estimates.iter().enumerate() {
        if !is_certain(estimate) {
            let value = (surrogates.compute_exact)(index);
            count += u32::from(is_exceedance(value, observed, sign));
            levels[index] = quantize_strength(sign.strength(value as f32));
        }
    }
    count
}

/// Returns whether `surrogate` is at least as strong as `observed`. An undefined surrogate counts,
/// which makes the test conservative.
#[inline(always)]
fn is_exceedance(surrogate: f64, observed: f64, sign: Sign) -> bool {
    surrogate.is_nan() | (sign.strength(surrogate as f32) >= compute_threshold(observed, sign))
}

/// Returns the lowest strength that counts as an exceedance.
#[inline(always)]
pub(crate) fn compute_threshold(observed: f64, sign: Sign) -> f32 {
    sign.strength(observed as f32) - TIE_TOLERANCE
}
