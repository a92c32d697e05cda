//! Selects each window's surrogate method, and derives that method's parameters from the options.

use anyhow::Result;
use corral_common::{TileShape, bail_usage};
use corral_spikes::{SHIFT_COUNT, list_pair_blocks};

use crate::measure::Product;
use crate::options::{MeasureOptions, ResolvedMeasure};
use crate::surrogate_method::SurrogateMethod;

/// The default method randomizes phases if more than this fraction of the shifts realign a pair.
const MAX_REALIGNED_FRACTION: f64 = 1.0 / 64.0;
/// The length of a jitter interval, as a multiple of the measure's width.
const JITTER_WIDTHS: u64 = 5;
/// One in this many of a pair's values are pooled, which are those with a p-value of at most 0.05.
const TAIL_RATIO: u32 = 20;
/// Limits the memory for each pair.
const MAX_TAIL_LEN: u32 = 1024;

impl<L> MeasureOptions<L> {
    /// Returns how many of each pair's strongest values are pooled, which is 0 without pooling.
    pub fn count_tail_values(&self) -> usize {
        if self.pools_surrogates {
            ((self.surrogate_count + 1) / TAIL_RATIO).clamp(1, MAX_TAIL_LEN) as usize
        } else {
            0
        }
    }

    /// Returns a usage error if the method is not one of a spectral measure's, or needs such a measure.
    pub(crate) fn check_spectral_surrogates(&self) -> Result<()> {
        let kind = self.kind;
        let method = self.surrogate_method;
        let requirement = match (kind.product(), method) {
            _ if self.surrogate_count == 0 => return Ok(()),
            (Product::CrossSpectrum(_), SurrogateMethod::Shift) => {
                "a shifted rhythm is as coherent as before\n  help: give auto, phase or shuffle"
            }
            (Product::Orthogonal, SurrogateMethod::Phase) => {
                "its surrogates are circular shifts\n  help: omit --surrogate-method"
            }
            (_, SurrogateMethod::Shuffle) if kind.get_estimator().is_none() => {
                "it permutes the spectra of epochs\n  help: omit --surrogate-method"
            }
            _ => return Ok(()),
        };
        bail_usage!("--surrogate-method {method} does not apply to --measure {kind}: {requirement}")
    }

    /// Whether the surrogates come from a [`ShiftedSttc`](corral_spikes::ShiftedSttc).
    pub fn has_segment_shifts(&self) -> bool {
        self.surrogate_method == SurrogateMethod::Auto
            && self.kind.product() == Product::Coincidence
    }

    /// Whether the surrogates permute each channel's [`PhaseSteps`](corral_spectral::PhaseSteps).
    pub fn permutes_phase_steps(&self) -> bool {
        self.surrogate_count > 0
            && self.surrogate_method == SurrogateMethod::Auto
            && self.kind.get_estimator().is_some()
    }

    /// Returns the number of blocks of pairs in a whole matrix, if batches of surrogates divide those.
    pub fn count_pair_blocks(&self, channel_count: usize) -> Option<u64> {
        self.has_segment_shifts()
            .then(|| list_pair_blocks(TileShape::from(channel_count)).len() as u64)
    }
}

impl ResolvedMeasure {
    /// Returns the fraction of a window's circular shifts that leave two synchronous channels
    /// aligned. Shifts give such a pair no lower p-value. The window has `frame_count` frames after
    /// `decimation`.
    pub fn compute_realigned_fraction(&self, frame_count: u64, decimation: u64) -> f64 {
        let width = self.width.unwrap_or(1) as f64;
        let aligned_shift_count = match self.kind.product() {
            Product::Gram => (2 * (self.max_lag.unwrap_or(0) / decimation) + 1) as f64,
            Product::Orthogonal | Product::CrossSpectrum(_) => 1.0,
            Product::BinnedGram => width,
            Product::Coincidence => 2.0 * width + 1.0,
        };
        let fraction = (aligned_shift_count / frame_count as f64).min(1.0);
        if self.has_segment_shifts() {
            fraction.max(1.0 / SHIFT_COUNT as f64)
        } else {
            fraction
        }
    }

    /// Returns the method for a window of `frame_count` frames after `decimation`. It is never
    /// [`SurrogateMethod::Auto`].
    pub fn select_surrogate_method(&self, frame_count: u64, decimation: u64) -> SurrogateMethod {
        if self.surrogate_method != SurrogateMethod::Auto {
            return self.surrogate_method;
        }
        match self.kind.product() {
            Product::CrossSpectrum(_) => return SurrogateMethod::Phase,
            Product::Orthogonal => return SurrogateMethod::Shift,
            _ => {}
        }
        let has_few_shifts =
            self.compute_realigned_fraction(frame_count, decimation) > MAX_REALIGNED_FRACTION;
        if has_few_shifts && !self.uses_spikes() {
            SurrogateMethod::Phase
        } else {
            SurrogateMethod::Shift
        }
    }

    /// Returns the length in frames of the intervals within which spikes are jittered.
    pub fn compute_jitter_frames(&self) -> u64 {
        JITTER_WIDTHS.saturating_mul(self.width.unwrap_or(1).max(1))
    }
}
