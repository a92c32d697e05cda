//! The description of the job from which agents build their kernels.

use std::ops::Range;

use corral_activity::ActivitySettings;
use corral_common::count_pairs;
use corral_correlator::{CircularPlan, GramSpeed};
use corral_dataset::Shape;
use corral_measures::{OutputSpec, ResolvedMeasure, SurrogateMethod};
use serde::{Deserialize, Serialize};

use super::cleaning::block_cleaner::CleaningSpec;
use super::cleaning::censoring::CensoredFrames;
use super::preprocess_plan::PreprocessPlan;
use super::reference::ReferencePlan;
use super::sample::{Sample, with_sample_type};
use super::span::Span;
use super::spectral_plan::SpectralPlan;
use super::tiling::Tiling;
use crate::network::NetworkOptions;

/// The job's settings, resolved for one recording. All lengths are in frames.
#[derive(Clone, Serialize, Deserialize)]
pub struct CorrelateSpec {
    /// The shape of the input. A list of spikes has one row for each spike.
    pub(super) shape: Shape,
    pub(super) channel_count: usize,
    /// Subtracted from samples wider than 16 bits before testing whether they fit 16 bits.
    pub(super) zero_offset: i32,
    /// The values at which the converter saturates, after conversion to the kernel's sample type.
    pub(super) saturation_limits: Option<[f64; 2]>,
    /// Set if a first stage cleans the recording. The other fields then describe its output.
    pub(super) cleaning: Option<CleaningSpec>,
    pub(super) preprocess: Option<PreprocessPlan>,
    /// Whether a separate stage preprocesses the frames at the store that holds the recording.
    pub(super) is_pushed_down: bool,
    pub(super) measure: ResolvedMeasure,
    /// Set if the measure compares the spectra of epochs.
    pub(super) spectral: Option<SpectralPlan>,
    /// The minimum distance between two detected spikes of one channel.
    pub(super) dead_time_frames: u64,
    /// Each channel's noise deviation in the unit of the detector's samples, if the file records it.
    pub(super) recorded_noise: Option<Vec<f64>>,
    /// The channels whose samples reach the detector with the opposite of their physical sign.
    pub(super) inverted_channels: Vec<usize>,
    /// The fewest spikes in the whole recording with which a channel is active. At least 1.
    pub(super) min_spike_count: u64,
    /// The channels of a list of spikes that have some, but fewer. A stage finds them after detection.
    pub(super) inactive_channels: Vec<usize>,
    /// Spike detection checks signal quality in cells of this length. A window holds at least one.
    pub(super) detection_cell_frames: u64,
    /// The number of partitions that share each window's surrogates. 0 if the window's own
    /// partition computes them.
    pub(super) surrogate_batch_count: u64,
    /// Set if lags are searched in spans of a window, which have at most this length.
    pub(super) lag_span_frames: Option<u64>,
    pub(super) tiling: Option<Tiling>,
    /// Whether the tiles compute only the pairs that may be edges. See [`super::screening`].
    pub(super) is_screened: bool,
    /// Whether the recording is still being written.
    pub(super) is_live: bool,
    pub(super) network: Option<NetworkOptions>,
    /// The parameters of firing rates and bursts, if the measure uses spikes.
    pub(super) activity: Option<ActivitySettings>,
    /// Whether the matrices are stored, and not only the networks built from them.
    pub(super) keeps_matrices: bool,
    /// Whether a stage averages the matrices of each condition and time.
    pub(super) has_condition_means: bool,
    /// Whether the channels have positions in a plane.
    pub(super) has_positions: bool,
}

impl CorrelateSpec {
    /// Returns the number of values in one window's matrix.
    pub(super) fn pair_count(&self) -> u64 {
        count_pairs(self.channel_count) as u64
    }

    /// Returns the number of frequency bins in the measure's band, or 0 if it has none.
    pub(super) fn count_bins(&self) -> u64 {
        self.spectral
            .as_ref()
            .map_or(0, |plan| plan.get_bins().len() as u64)
    }

    /// Returns the size of one window's values in all result arrays, if those are kept.
    pub(super) fn compute_window_output_bytes(&self) -> u64 {
        let compute_bytes = |output: &OutputSpec| {
            let shape = output.compute_shape(1, self.count_bins(), self.pair_count());
            shape.iter().product::<u64>() * output.dtype.size_bytes()
        };
        self.measure
            .describe_outputs()
            .iter()
            .map(compute_bytes)
            .sum()
    }

    /// Returns the decimation factor, which is 1 without decimation.
    pub(super) fn decimation(&self) -> u64 {
        self.preprocess.as_ref().map_or(1, |plan| plan.decimation)
    }

    /// Returns the largest lag that is searched, in input frames. It is 0 without a lag search.
    pub(super) fn compute_lag_limit(&self) -> u64 {
        self.measure.max_lag.unwrap_or(0) / self.decimation() * self.decimation()
    }

    /// Returns the least distance of a spike from the baseline of `channel`, in the unit of `noise`,
    /// or `None` if there is no noise. Filtering a nearly constant channel of integers leaves so
    /// little noise that each change by one quantization step would be a spike, so one step is the
    /// lower limit.
    pub(super) fn compute_spike_height(
        &self,
        channel: usize,
        threshold_deviations: f64,
        noise: f64,
    ) -> Option<f64> {
        let has_integer_samples = self.shape.dtype.saturation_limits().is_some();
        let min_height = match &self.preprocess {
            Some(plan) if has_integer_samples => plan.scales[channel].gain.abs(),
            _ => 0.0,
        };
        (noise > 0.0).then(|| (threshold_deviations * noise).max(min_height))
    }

    /// Returns the frames that `--scrub` censors, if there are any.
    pub(super) fn get_censored_frames(&self) -> Option<&CensoredFrames> {
        let censored = &self.cleaning.as_ref()?.censored;
        (!censored.0.is_empty()).then_some(censored)
    }

    /// Returns the rows of the input that hold the frames of `span` that are not censored.
    pub(super) fn locate_retained_rows(&self, span: &Span) -> Span {
        match self.get_censored_frames() {
            Some(censored) => Span {
                segment: censored.locate_rows(&span.segment),
                frames: censored.locate_rows(&span.frames),
            },
            None => span.clone(),
        }
    }

    /// Returns the frames that are filtered and re-referenced to process `span`.
    pub(super) fn find_filtered_span(&self, span: &Span) -> Span {
        match &self.preprocess {
            Some(plan) => plan.find_filtered_span(span),
            None => span.clone(),
        }
    }

    /// Returns whether the measure ranks raw samples of up to 16 bits, and needs nothing else of them.
    pub(super) fn ranks_raw_integers(&self) -> bool {
        self.measure.is_plain_rank_correlation()
            && self.preprocess.is_none()
            && with_sample_type!(self.shape.dtype, T => T::DTYPE == Dtype::Int16)
    }

    /// Returns the blocks of channels that a kernel reads one at a time. Without tiles there is one.
    pub(super) fn list_channel_blocks(&self) -> Vec<Range<usize>> {
        let block_channels = self
            .tiling
            .map_or(self.channel_count, |tiling| tiling.block_channels);
        split_into_blocks(0..self.channel_count, block_channels).collect()
    }

    /// Returns the columns of each input that holds one block of a tiled signal: the blocks of
    /// channels, and then those of the columns that only the reference needs.
    pub(super) fn list_block_inputs(&self) -> Vec<Range<usize>> {
        let Some(tiling) = self.tiling else {
            return Vec::new();
        };
        if self.measure.reads_spike_times() {
            return Vec::new();
        }
        let mut blocks = self.list_channel_blocks();
        blocks.extend(split_into_blocks(
            self.channel_count..self.shape.column_count,
            tiling.block_channels,
        ));
        blocks
    }

    /// Returns the common reference if a stage computes it. A tile lacks the channels to do that.
    pub(super) fn get_stored_reference(&self) -> Option<&ReferencePlan> {
        self.tiling?;
        self.preprocess.as_ref()?.reference.as_ref()
    }

    /// Returns whether a tile's edges carry lags or p-values to the stage that merges them.
    pub(super) fn has_edge_details(&self) -> bool {
        self.network.as_ref().is_some_and(|network| {
            network.rule.significance_level().is_some() || self.measure.max_lag.is_some()
        })
    }

    /// Returns the plan with which the surrogates of a window of `window_frames` input frames may be
    /// estimated. A window of integers may use Gram matrices instead.
    pub(super) fn choose_circular_plan(&self, window_frames: u64) -> Option<CircularPlan> {
        let frame_count = window_frames.div_ceil(self.decimation()) as usize;
        let method = self
            .measure
            .select_surrogate_method(frame_count as u64, self.decimation());
        if method != SurrogateMethod::Shift {
            return None;
        }
        self.measure
            .choose_circular_plan(self.channel_count, frame_count, GramSpeed::Floats)
    }

    /// Returns whether the results include the mean of the matrices.
    pub(super) fn has_mean_matrix(&self) -> bool {
        self.network.is_some() && self.keeps_matrices
    }

    /// Returns whether a stage computes that mean. No stage can follow a live job's growing stage.
    pub(super) fn has_mean_stage(&self) -> bool {
        self.has_mean_matrix() && !self.is_live
    }

    /// Returns whether a summary stage reads the matrices.
    pub(super) fn reads_matrices(&self) -> bool {
        let has_distance_stage = self.has_positions && self.keeps_matrices && !self.is_live;
        self.has_mean_stage() || self.has_condition_means || has_distance_stage
    }

    /// Returns the size of `frame_count` preprocessed frames.
    pub(super) fn preprocessed_bytes(&self, frame_count: u64) -> u64 {
        frame_count * (self.channel_count * size_of::<f32>()) as u64
    }
}

fn split_into_blocks(
    columns: Range<usize>,
    block_len: usize,
) -> impl Iterator<Item = Range<usize>> {
    let end = columns.end;
    columns
        .step_by(block_len)
        .map(move |start| start..end.min(start + block_len))
}
