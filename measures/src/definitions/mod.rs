//! The registry of measures, with one file for each.

mod binned;
mod envelope;
mod orthogonal_envelope;
mod partial;
mod pearson;
mod spearman;
mod spectral;
mod sttc;

use crate::measure::Measure;

/// Every measure. The first is the default, and the first that uses spikes is the default with
/// `--spike-threshold`.
pub static MEASURES: &[&dyn Measure] = &[
    &pearson::Pearson,
    &spearman::Spearman,
    &envelope::EnvelopeCorrelation,
    &partial::Partial,
    &spectral::COHERENCE,
    &spectral::IMAGINARY_COHERENCE,
    &spectral::PLV,
    &spectral::PLI,
    &spectral::WPLI,
    &spectral::DEBIASED_WPLI,
    &orthogonal_envelope::OrthogonalEnvelope,
    &sttc::Sttc,
    &binned::BinnedCorrelation,
];
