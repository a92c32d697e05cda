//! Re-referencing: subtracting the signal that all channels have in common.

use std::hint::select_unpredictable;

use corral_common::median;
use corral_simd::{Isa, LANES};
use serde::{Deserialize, Serialize};

use crate::filter::ChannelScale;
use crate::median::{IGNORED_KEY, compute_median, encode_key};

/// Keys are padded to a multiple of this, so that vectorized loops have no scalar remainder.
const KEY_ALIGNMENT: usize = 2 * LANES;

/// The statistic across channels that is subtracted from each frame.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reference {
    /// The common average reference.
    Average,
    /// The common median reference.
    Median,
}

impl Reference {
    /// Subtracts from each frame the average or the median of the channels for which `is_valid` is
    /// true, or 0 if there are none. Returns the value that was subtracted from each frame.
    pub fn subtract_from_frames(
        self,
        frames: &mut [f32],
        is_valid: &[bool],
        scales: &[ChannelScale],
        isa: Isa,
    ) -> Vec<f64> {
        let mut references = vec![0.0; frames.len() / is_valid.len()];
        if !is_valid.contains(&true) {
            return references;
        }
        isa.dispatch_simd(
            #[inline(always)]
            || match self {
                Self::Average => subtract_averages(frames, is_valid, &mut references),
                Self::Median => subtract_medians(frames, is_valid, scales, &mut references),
            },
        );
        references
    }
}

#[inline(always)]
fn subtract_averages(frames: &mut [f32], is_valid: &[bool], averages: &mut [f64]) {
    let valid_weight = 1.0 / count_valid_channels(is_valid) as f64;
    let weights: Vec<f64> = is_valid
        .iter()
        .map(|&is_valid| if is_valid { valid_weight } else { 0.0 })
        .collect();
    for (frame, average) in frames.chunks_exact_mut(is_valid.len()).zip(averages) {
        *average = compute_weighted_sum(frame, &weights);
        subtract_reference(frame, *average);
    }
}

#[inline(always)]
fn subtract_medians(
    frames: &mut [f32],
    is_valid: &[bool],
    scales: &[ChannelScale],
    medians: &mut [f64],
) {
    // The median is of physical values. Removing their typical offset does not affect
    // correlations, and preserves precision in `f32`.
    let channel_count = scales.len();
    let mut all_offsets: Vec<f64> = scales.iter().map(|scale| scale.physical_offset).collect();
    let typical_offset = median(&mut all_offsets);
    let offsets: Vec<f32> = scales
        .iter()
        .map(|scale| (scale.physical_offset - typical_offset) as f32)
        .collect();

    let valid_count = count_valid_channels(is_valid);
    let mut keys = vec![IGNORED_KEY; channel_count.next_multiple_of(KEY_ALIGNMENT)];
    for (frame, frame_median) in frames.chunks_exact_mut(channel_count).zip(medians) {
        let columns = frame.iter().zip(&offsets).zip(is_valid);
        for (key, ((sample, offset), &is_valid)) in keys.iter_mut().zip(columns) {
            *key = select_unpredictable(is_valid, encode_key(sample + offset), IGNORED_KEY);
        }
        *frame_median = compute_median(&keys, valid_count);
        subtract_reference(frame, *frame_median);
    }
}

fn count_valid_channels(is_valid: &[bool]) -> usize {
    is_valid.iter().filter(|&&is_valid| is_valid).count()
}

#[inline(always)]
fn subtract_reference(frame: &mut [f32], reference: f64) {
    for sample in frame {
        *sample = (f64::from(*sample) - reference) as f32;
    }
}

/// Adds [`LANES`] partial sums, which gives one order of additions on every instruction set.
#[inline(always)]
fn compute_weighted_sum(samples: &[f32], weights: &[f64]) -> f64 {
    let (sample_chunks, remaining_samples) = samples.as_chunks::<LANES>();
    let (weight_chunks, remaining_weights) = weights.as_chunks::<LANES>();
    let mut partial_sums = [0.0; LANES];
    for (samples, weights) in sample_chunks.iter().zip(weight_chunks) {
        for lane in 0..LANES {
            partial_sums[lane] =
                f64::from(samples[lane]).mul_add(weights[lane], partial_sums[lane]);
        }
    }
    let remainder_sum: f64 = remaining_samples
        .iter()
        .zip(remaining_weights)
        .map(|(&sample, weight)| f64::from(sample) * weight)
        .sum();
    partial_sums.into_iter().sum::<f64>() + remainder_sum
}
