//! A measure together with the options that modify it.

use anyhow::Result;
use corral_common::{Sign, bail_usage, format_count};
use corral_correlator::{CircularPlan, GramSpeed};
use serde::{Deserialize, Serialize};

use crate::kind::MeasureKind;
use crate::measure::{FormatFrames, MeasureParameters, Product};
use crate::outputs::{self, OutputSpec};
use crate::spectral_options::SpectralOptions;
use crate::spike_options::SpikeOptions;
use crate::surrogate_method::SurrogateMethod;
use crate::taper::Taper;

/// A measure and its options. `L` is the type of a length of time. The fields are stored in
/// `run.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MeasureOptions<L> {
    /// The measure.
    pub kind: MeasureKind,
    /// The fraction by which the matrix is shrunk toward the identity before the matrix step.
    pub shrinkage: f64,
    /// If set, each pair's value is its peak over the lags from `-max_lag` to `max_lag`.
    pub max_lag: Option<L>,
    /// The weights of a window's frames.
    pub taper: Option<Taper>,
    /// Whether values are stored as Fisher's z.
    pub fisher_z: bool,
    /// Which values count as strongest, both for peaks over lags and for surrogates.
    pub sign: Sign,
    /// The number of surrogates per window, or 0 for no significance test.
    #[serde(rename = "surrogates")]
    pub surrogate_count: u32,
    /// How the surrogates are made.
    #[serde(default, skip_serializing_if = "SurrogateMethod::is_shift")]
    pub surrogate_method: SurrogateMethod,
    /// Whether p-values below 0.05 come from the surrogates of all pairs, as a correction for
    /// multiple comparisons needs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pools_surrogates: bool,
    /// The seed of the surrogates' random numbers.
    pub seed: u64,
    /// If set, spikes are detected in a signal, at this many standard deviations of the noise.
    pub spike_threshold: Option<f64>,
    /// Which spikes are detected, and which channels are active.
    #[serde(default, skip_serializing_if = "SpikeOptions::is_default")]
    pub spikes: SpikeOptions,
    /// The product's bin width or coincidence tolerance.
    pub width: Option<L>,
    /// The band and the epochs.
    #[serde(
        default = "SpectralOptions::default",
        skip_serializing_if = "SpectralOptions::is_default"
    )]
    pub spectral: SpectralOptions<L>,
}

/// Options whose lengths are in frames of the input, before decimation.
pub type ResolvedMeasure = MeasureOptions<u64>;

impl<L> MeasureOptions<L> {
    /// Whether the measure compares spike trains rather than signals.
    pub fn uses_spikes(&self) -> bool {
        self.kind.uses_spikes()
    }

    /// Whether the input is a list of spike times rather than a signal.
    pub fn reads_spike_times(&self) -> bool {
        self.uses_spikes() && self.spike_threshold.is_none()
    }

    /// Whether a window's values follow from sums over its spans. Otherwise each window is read in
    /// full.
    pub fn is_additive(&self) -> bool {
        self.kind.is_additive()
            && self.max_lag.is_none()
            && self.taper.is_none()
            && self.surrogate_count == 0
    }

    /// Whether the values are r of the ranks, without lags, a taper or surrogates.
    pub fn is_plain_rank_correlation(&self) -> bool {
        self.kind.uses_ranks()
            && self.max_lag.is_none()
            && self.taper.is_none()
            && self.surrogate_count == 0
    }

    /// Returns the taper if one pass over a window gives its values, so that it need not be in
    /// memory.
    pub fn get_streamed_taper(&self) -> Option<&Taper> {
        if self.kind.is_additive() && self.surrogate_count == 0 {
            self.taper.as_ref()
        } else {
            None
        }
    }

    /// Whether correlations are computed in `f64`, because a later step amplifies their rounding.
    pub fn needs_f64(&self) -> bool {
        self.kind.matrix_step().is_some() || self.fisher_z
    }

    /// Whether the matrix can be computed in independent tiles.
    pub fn supports_tiling(&self) -> bool {
        self.kind.matrix_step().is_none()
    }

    /// Whether a pair's value in each surrogate is one point of its circular cross-correlation.
    pub fn has_circular_surrogates(&self) -> bool {
        self.surrogate_count > 0
            && self.kind.product() == Product::Gram
            && self.kind.matrix_step().is_none()
            && self.max_lag.is_none()
            && self.taper.is_none()
    }

    /// Returns the plan for estimating all surrogates at once, if that is possible and faster.
    /// `channel_count` is that of the whole matrix, and `frame_count` is the decimated window length.
    pub fn choose_circular_plan(
        &self,
        channel_count: usize,
        frame_count: usize,
        gram_speed: GramSpeed,
    ) -> Option<CircularPlan> {
        if !self.has_circular_surrogates() {
            return None;
        }
        CircularPlan::choose(
            channel_count,
            frame_count,
            self.surrogate_count as usize,
            gram_speed,
        )
    }

    /// The symbol of the stored values, such as "r".
    pub fn quantity(&self) -> &'static str {
        if self.fisher_z {
            "z"
        } else {
            self.kind.quantity()
        }
    }

    /// Returns the arrays that the measure produces, in the order of
    /// [`WindowResult::output_bytes`](crate::WindowResult::output_bytes).
    pub fn describe_outputs(&self) -> Vec<OutputSpec> {
        let mut specs = vec![outputs::VALUES];
        if self.max_lag.is_some() {
            specs.push(outputs::LAGS);
        }
        if self.surrogate_count > 0 {
            specs.push(outputs::P_VALUES);
        }
        if self.spectral.keeps_spectra {
            specs.push(outputs::SPECTRA);
        }
        specs
    }

    /// Returns a usage error if an option does not apply to the measure, or conflicts with another.
    pub fn check_compatibility(&self) -> Result<()> {
        let kind = self.kind;
        self.spectral.check_measure(kind)?;
        kind.polarity().check_sign(self.sign, kind.quantity())?;
        if self.fisher_z && !kind.supports_fisher_z() {
            bail_usage!(
                "--fisher-z applies to correlations and coherences, but the measure is {kind}"
            );
        }
        if self.taper.is_some() && kind.is_spectral() {
            bail_usage!(
                "--taper weights the samples of a whole window, which --measure {kind} does not support"
            );
        }
        self.check_spectral_surrogates()?;
        if self.shrinkage > 0.0 && kind.matrix_step().is_none() {
            let names = MeasureKind::list_names(|kind| kind.matrix_step().is_some());
            bail_usage!("--shrinkage needs --measure {names}, but the measure is {kind}");
        }
        if self.max_lag.is_some() && !kind.supports_lags() {
            let names = MeasureKind::list_names(MeasureKind::supports_lags);
            bail_usage!("--max-lag needs --measure {names}, but the measure is {kind}");
        }
        if self.max_lag.is_some() && self.taper.is_some() {
            bail_usage!("--max-lag and --taper cannot be used together");
        }
        if self.max_lag.is_some() && kind.uses_spikes() && self.surrogate_count > 0 {
            bail_usage!(
                "--max-lag with --measure {kind} cannot be used with --surrogates\n  \
                 help: select the edges with --threshold or --density"
            );
        }
        if self.taper.is_some() && kind.uses_spikes() {
            bail_usage!("--taper applies to signals, but --measure {kind} compares spike trains");
        }
        if self.surrogate_method == SurrogateMethod::Phase && kind.uses_spikes() {
            bail_usage!(
                "--surrogate-method phase applies to signals, but --measure {kind} compares spike trains"
            );
        }
        if self.surrogate_method == SurrogateMethod::Jitter && !kind.uses_spikes() {
            let names = MeasureKind::list_names(MeasureKind::uses_spikes);
            bail_usage!(
                "--surrogate-method jitter needs --measure {names}, but the measure is {kind}"
            );
        }
        if self.spike_threshold.is_some() && !kind.uses_spikes() {
            let names = MeasureKind::list_names(MeasureKind::uses_spikes);
            bail_usage!("--spike-threshold needs --measure {names}, but the measure is {kind}");
        }
        Ok(())
    }
}

impl ResolvedMeasure {
    /// Returns how many values per channel are summed in a window of `frame_count` frames.
    pub fn count_summed_values(&self, frame_count: u64) -> u64 {
        match self.kind.product() {
            Product::Gram | Product::Orthogonal => frame_count,
            Product::BinnedGram => frame_count / self.width.unwrap_or(1).max(1),
            Product::Coincidence | Product::CrossSpectrum(_) => 0,
        }
    }

    /// Returns the number of input frames between adjacent lags: the bin width, or else `decimation`.
    pub fn get_lag_step(&self, decimation: u64) -> u64 {
        self.width.unwrap_or(decimation)
    }

    /// Returns a usage error if a window of `frame_count` decimated frames is too short.
    pub fn check_window(
        &self,
        frame_count: u64,
        channel_count: usize,
        format_frames: FormatFrames,
    ) -> Result<()> {
        self.kind.check_window(
            frame_count,
            channel_count,
            &self.collect_parameters(format_frames),
        )
    }

    /// Returns the line for a run's summary, or `None` for the default measure without options.
    pub fn describe(&self, format_frames: FormatFrames) -> Option<String> {
        let mut parts = vec![self.kind.describe(&self.collect_parameters(format_frames))];
        if let Some(name) = self
            .spectral
            .band
            .as_ref()
            .and_then(|band| band.name.as_ref())
        {
            parts.push(format!("in the band {name}"));
        }
        if let Some(max_lag) = self.max_lag {
            parts.push(format!(
                "at its peak within a lag of {}",
                format_frames(max_lag)
            ));
        }
        if self.taper.is_some() {
            parts.push("tapered".to_owned());
        }
        if self.fisher_z {
            parts.push("as Fisher's z".to_owned());
        }
        if self.surrogate_count > 0 {
            parts.push(format!(
                "against {}",
                format_count(self.surrogate_count.into(), "surrogate")
            ));
        }
        if parts.len() == 1 && self.kind == MeasureKind::default() {
            return None;
        }
        Some(format!("measure: {}", parts.join(", ")))
    }

    fn collect_parameters<'a>(&self, format_frames: FormatFrames<'a>) -> MeasureParameters<'a> {
        MeasureParameters {
            width_frames: self.width.unwrap_or(0),
            shrinkage: self.shrinkage,
            format_frames,
        }
    }
}
