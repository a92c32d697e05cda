//! Rounds standardized channels to bytes, with a bound on the error of their dot products.
//!
//! Let x and y be standardized channels, and x + d and y + e their rounded values. By the
//! Cauchy-Schwarz inequality, the dot product changes by at most
//!
//! ```text
//! |d| + |e| + |d| |e|  <=  (|d| + |d|² / 2) + (|e| + |e|² / 2)
//! ```
//!
//! So each channel has a *margin*, and a pair's error is at most the sum of two margins.

use std::array::from_fn;
use std::ops::{Range, RangeInclusive};

use corral_simd::{Isa, LANES, MAX_QUANTIZED_SAMPLE};

use super::channel_block::ChannelBlock;
use super::standardize::StandardizedPanel;
use crate::cpu::microkernel::{PackedPanels, count_panels};

/// Blocks are padded to a multiple of the widest micro-tile.
pub(super) const CHANNEL_ALIGNMENT: usize = 3 * LANES;
/// A lane holds one byte for each of this many consecutive frames.
const FRAMES_PER_STEP: usize = 4;
/// Sums are widened from 16 bits after each *segment* of steps. Shorter segments allow a larger
/// scale, and so give smaller margins.
const MAX_SEGMENT_STEPS: usize = 40;
/// The limit on the norm of the bytes that share one 16-bit sum: √(2¹⁵ − 1), rounded down.
const MAX_SEGMENT_NORM: f64 = 181.0;
/// Covers the rounding of the back end, whose r is within 10⁻⁴ of the true one even if every error
/// has the same sign, and the rounding of the comparison with the threshold.
const ROUNDING_MARGIN: f64 = 5e-4;
/// Outside this range of a channel's sum of squares, a back end may overflow or underflow. The
/// margin is then infinite, so that all pairs of the channel are candidates.
const SAFE_ENERGIES: RangeInclusive<f64> = 1e-60..=1e60;
/// Adding this rounds a value to an integer, and moves that into the low mantissa bits.
const ROUNDING_BIAS: f64 = 1.5 / f64::EPSILON;

/// A block of standardized channels with one byte per sample.
pub(super) struct QuantizedBlock {
    /// Four consecutive frames per lane, padded with zeros.
    pub samples: PackedPanels<i32>,
    pub step_count: usize,
    /// For each panel, the factors that convert bytes back to standardized samples.
    pub units: Vec<[f32; LANES]>,
    /// For each panel, the channels' margins. NaN if a channel has no pairs.
    pub margins: Vec<[f32; LANES]>,
}

impl QuantizedBlock {
    pub fn new(block: &ChannelBlock, isa: Isa) -> Self {
        let padded_channel_count = block.channel_count.next_multiple_of(CHANNEL_ALIGNMENT);
        let panel_count = count_panels(padded_channel_count);
        let mut quantized = Self {
            samples: PackedPanels::new(padded_channel_count),
            step_count: block.frame_count().div_ceil(FRAMES_PER_STEP),
            units: vec![[0.0; LANES]; panel_count],
            margins: vec![[0.0; LANES]; panel_count],
        };
        quantized.samples.resize(quantized.step_count);
        let mut standardized = StandardizedPanel::default();
        for panel in 0..count_panels(block.channel_count) {
            standardized.load_panel(block, panel, isa);
            isa.dispatch_simd(
                #[inline(always)]
                || quantized.quantize_panel(panel, &standardized),
            );
        }
        for channel in block.channel_count..padded_channel_count {
            quantized.exclude_channel(channel);
        }
        quantized
    }

    /// Makes no pair of `channel` a candidate.
    pub fn exclude_channel(&mut self, channel: usize) {
        self.margins.as_flattened_mut()[channel] = f32::NAN;
    }

    pub fn size_bytes(&self) -> usize {
        self.units.len() * (self.step_count + 3) * size_of::<[i32; LANES]>()
    }

    /// Yields the steps of each segment. The segments have nearly equal lengths.
    #[inline(always)]
    pub fn iterate_segments(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let step_count = self.step_count;
        let segment_steps = step_count.div_ceil(step_count.div_ceil(MAX_SEGMENT_STEPS));
        (0..step_count)
            .step_by(segment_steps)
            .map(move |start| start..step_count.min(start + segment_steps))
    }

    /// Returns each channel's largest scale at which no byte and no 16-bit sum overflows.
    #[inline(always)]
    fn choose_scales(&self, samples: &[[f64; LANES]]) -> [f64; LANES] {
        let mut max_squares = [0.0; LANES];
        let mut max_energies = [0.0; LANES];
        for steps in self.iterate_segments() {
            // The first two frames of each step share one sum, and the last two share another.
            for half in 0..2 {
                let mut energies = [0.0; LANES];
                for step in samples
                    .chunks(FRAMES_PER_STEP)
                    .take(steps.end)
                    .skip(steps.start)
                {
                    for frame in step.iter().skip(2 * half).take(2) {
                        for lane in 0..LANES {
                            let square = frame[lane] * frame[lane];
                            energies[lane] += square;
                            max_squares[lane] = select_max(max_squares[lane], square);
                        }
                    }
                }
                max_energies = from_fn(|lane| select_max(max_energies[lane], energies[lane]));
            }
        }
        // Rounding changes each of a sum's samples by at most one half.
        let max_norm = MAX_SEGMENT_NORM - 0.5 * ((2 * MAX_SEGMENT_STEPS) as f64).sqrt();
        from_fn(|lane| {
            let byte_scale = f64::from(MAX_QUANTIZED_SAMPLE) / max_squares[lane].sqrt();
            let scale = byte_scale.min(max_norm / max_energies[lane].sqrt());
            if scale.is_finite() { scale } else { 1.0 }
        })
    }

    #[inline(always)]
    fn quantize_panel(&mut self, panel: usize, standardized: &StandardizedPanel) {
        let scales = self.choose_scales(&standardized.samples);
        let mut squared_errors = [0.0; LANES];
        let steps = standardized.samples.chunks(FRAMES_PER_STEP);
        for (vector, step) in self.samples.panel_mut(panel).iter_mut().zip(steps) {
            let mut words = [0_u64; LANES];
            for (byte_index, frame) in step.iter().enumerate() {
                for lane in 0..LANES {
                    let scaled = frame[lane] * scales[lane];
                    let biased = scaled + ROUNDING_BIAS;
                    let error = (biased - ROUNDING_BIAS) - scaled;
                    squared_errors[lane] += error * error;
                    words[lane] |= (biased.to_bits() & 0xff) << (8 * byte_index);
                }
            }
            vector.0 = words.map(|word| word as i32);
        }
        self.units[panel] = scales.map(|scale| scale.recip() as f32);
        self.margins[panel] = from_fn(|lane| {
            if !SAFE_ENERGIES.contains(&standardized.energies[lane]) {
                return f32::INFINITY;
            }
            let error = squared_errors[lane].sqrt() / scales[lane];
            (error + error * error / 2.0 + ROUNDING_MARGIN) as f32
        });
    }
}

/// Unlike `f64::max`, this is one instruction.
#[inline(always)]
fn select_max(a: f64, b: f64) -> f64 {
    if b > a { b } else { a }
}
