//! The trait that defines a measure.

use anyhow::Result;
use corral_signal::Reference;
use corral_simd::Isa;
use corral_spectral::Estimator;

use crate::polarity::Polarity;

/// A pairwise statistic. The defaults describe Pearson's r of a signal, one whole window at a time.
pub trait Measure: Sync {
    /// The value of `--measure`, in lowercase. It is stored in `run.json`.
    fn name(&self) -> &'static str;

    /// Returns the phrase that names the measure in a run's summary.
    fn describe(&self, parameters: &MeasureParameters) -> String;

    /// The symbol of the resulting values, for reports and exports.
    fn quantity(&self) -> &'static str {
        "r"
    }

    /// What the sign of a value means.
    fn polarity(&self) -> Polarity {
        Polarity::Signed
    }

    /// Whether a channel's value with itself is 0 rather than 1.
    fn has_zero_diagonal(&self) -> bool {
        false
    }

    /// Whether `--fisher-z` applies to the values.
    fn supports_fisher_z(&self) -> bool {
        true
    }

    /// Whether each channel is replaced with its amplitude envelope. That is the last step of the
    /// preprocessing, so windows and sums receive the envelopes. A [`Product::Orthogonal`] receives
    /// the analytic signals instead.
    fn uses_envelopes(&self) -> bool {
        false
    }

    /// Whether each channel is replaced with its ranks within the window before the product.
    fn uses_ranks(&self) -> bool {
        false
    }

    /// The operation that combines two channels.
    fn product(&self) -> Product {
        Product::Gram
    }

    /// The step that is applied to the complete matrix after the product.
    fn matrix_step(&self) -> Option<MatrixStep> {
        None
    }

    /// Whether overlapping windows can share sums. That requires [`Product::Gram`] and no ranks.
    fn is_additive(&self) -> bool {
        false
    }

    /// The flag that sets the product's width, if the product has one.
    fn width_option(&self) -> Option<WidthOption> {
        None
    }

    /// Returns a usage error if the measure is undefined after re-referencing.
    fn check_reference(&self, _reference: Reference, _shrinkage: f64) -> Result<()> {
        Ok(())
    }

    /// Returns a usage error if a window of `frame_count` frames is too short for the measure.
    fn check_window(
        &self,
        _frame_count: u64,
        _channel_count: usize,
        _parameters: &MeasureParameters,
    ) -> Result<()> {
        Ok(())
    }
}

/// The operation that combines two channels. It also determines the kind of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    /// The correlation of two signals. With `--max-lag`, it is computed from their cross-spectrum.
    Gram,
    /// The correlation of two spike trains' counts in bins of the measure's width.
    BinnedGram,
    /// The tiling coefficient of two spike trains, whose spikes coincide within the measure's
    /// width.
    Coincidence,
    /// A statistic of two signals' cross-spectra over the window's epochs, averaged over a band.
    CrossSpectrum(Estimator),
    /// The correlation of each signal's envelope with that of the other's orthogonal part.
    Orthogonal,
}

/// Transforms the values of all pairs in place. On error, it leaves every value NaN.
pub type MatrixStep = fn(
    values: &mut [f64],
    channel_count: usize,
    shrinkage: f64,
    isa: Isa,
) -> Result<(), SingularMatrixError>;

/// The correlation matrix is singular: one channel is a linear combination of the others.
#[derive(Debug, PartialEq)]
pub struct SingularMatrixError;

/// The flag that sets a bin width or a coincidence tolerance.
#[derive(Clone, Copy, Debug)]
pub struct WidthOption {
    /// The flag, including its leading dashes.
    pub flag: &'static str,
    /// The width if the flag is absent.
    pub default_seconds: f64,
}

/// The resolved options that a measure may depend on.
pub struct MeasureParameters<'a> {
    /// The product's width, or 0 if it has none.
    pub width_frames: u64,
    /// The value of `--shrinkage`.
    pub shrinkage: f64,
    /// The format for lengths in messages.
    pub format_frames: FormatFrames<'a>,
}

/// Formats a number of frames for the user, with its duration if that is known.
pub type FormatFrames<'a> = &'a dyn Fn(u64) -> String;
