//! What all stages share on the coordinator: where each partition's inputs and outputs are.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_coordinator::{LocalityConstraint, OutputFile, OutputRanges, ResourceRequest};
use corral_dataset::Recording;
use corral_measures::OutputSpec;
use corral_results::npy;

use super::cleaning::cleaned_recording::CleanedRecording;
use super::memory::estimate_thread_memory_bytes;
use super::partition_plan::{PartitionPlan, count_lead_in_frames};
use super::span::{Span, WindowBatch};
use super::spec::CorrelateSpec;
use super::spectral::EpochSchedule;
use super::spike_quality::list_inactive_channels;
use super::spike_waveforms::WaveformLayout;
use super::sums_builder::compute_sums_bytes;
use super::window_encoder::compute_max_window_blob_bytes;
use crate::network::MatrixFile;

/// A thread caches two decoded chunks of input, and needs as much again while it decodes the next.
const DECODED_CHUNK_COUNT: u64 = 4;

/// The job's spec and partition plan, and the byte layout of its output files.
///
/// The output files are the result arrays, followed by the intermediate file, the mean matrix and
/// the conditions' means, each if the job has it.
pub struct JobLayout {
    /// What agents receive.
    pub spec: CorrelateSpec,
    /// The windows and spans of each partition.
    pub plan: PartitionPlan,
    /// One array for each output of the measure. Empty if the matrices are not kept.
    pub arrays: Vec<ResultArray>,
    /// Set if a stage stores the spectra of the windows' epochs. A live job has no such stage.
    pub epochs: Option<Arc<EpochSchedule>>,
    /// Set if the stages read the output of a cleaning stage instead of the raw recording.
    pub cleaned: Option<Arc<CleanedRecording>>,
    /// The store at which the recording must be read, if the planner chose to compute there.
    compute_site: Option<String>,
    /// The frame of each spike, if the input is a list of spikes.
    spike_frames: Vec<u64>,
    /// If preprocessing is pushed down: the offset of each window series' frames in the
    /// intermediate file, and then the file's size.
    series_offsets: Vec<u64>,
    /// The size of the rows that are decoded together, if the input is compressed or text.
    decoded_chunk_bytes: u64,
}

/// A `.npy` file with one value for each pair in each window, or at each frequency of each window.
pub struct ResultArray {
    /// The name of the file.
    pub file_name: String,
    output: OutputSpec,
    bin_count: u64,
    pair_count: u64,
    header_bytes: u64,
}

impl ResultArray {
    fn new(output: &OutputSpec, spec: &CorrelateSpec) -> Self {
        let mut array = Self {
            file_name: format!("{}.npy", output.name),
            output: *output,
            bin_count: spec.count_bins(),
            pair_count: spec.pair_count(),
            header_bytes: 0,
        };
        array.header_bytes = array.encode_header(0).len() as u64;
        array
    }

    /// Encodes the header for `window_count` windows. Its size does not depend on that number.
    pub fn encode_header(&self, window_count: u64) -> Vec<u8> {
        let shape = self
            .output
            .compute_shape(window_count, self.bin_count, self.pair_count);
        npy::encode_header(self.output.dtype.npy_code(), &shape)
    }

    /// Returns the number of matrices in each window.
    pub fn count_matrices(&self) -> u64 {
        self.output
            .compute_shape(1, self.bin_count, 1)
            .iter()
            .product()
    }

    /// Returns the byte offset of `pair` in `window`. The pairs of a window's matrices are numbered
    /// consecutively.
    pub fn locate_value(&self, window: u64, pair: u64) -> u64 {
        let value_bytes = self.output.dtype.size_bytes();
        // An unbounded live recording has more windows than any file could hold.
        window
            .saturating_mul(self.count_matrices() * self.pair_count * value_bytes)
            .saturating_add(self.header_bytes + pair * value_bytes)
    }

    /// Describes the file as it is with `window_count` windows.
    pub fn describe_file(&self, window_count: u64) -> OutputFile {
        OutputFile {
            name: self.file_name.clone(),
            size_bytes: self.locate_value(window_count, 0),
            header: self.encode_header(window_count),
            is_intermediate: false,
            is_readable: false,
        }
    }
}

impl JobLayout {
    /// Lays out the job. `compute_site` is the recording's store, if any operator after reading
    /// runs there.
    pub fn new(
        mut spec: CorrelateSpec,
        plan: PartitionPlan,
        recording: &Recording,
        compute_site: Option<String>,
    ) -> Result<Self> {
        let mut arrays = Vec::new();
        if spec.keeps_matrices {
            let outputs = spec.measure.describe_outputs();
            arrays.extend(outputs.iter().map(|output| ResultArray::new(output, &spec)));
        }
        let mut spike_frames = Vec::new();
        if spec.measure.reads_spike_times() {
            // Each row holds a frame and a channel.
            let values = recording.dataset.read_f64(0..spec.shape.row_count)?;
            let mut spike_counts = vec![0; spec.channel_count];
            for &[frame, channel] in values.as_chunks().0 {
                spike_frames.push(frame as u64);
                if let Some(spike_count) = spike_counts.get_mut(channel as usize) {
                    *spike_count += 1;
                }
            }
            spec.inactive_channels = list_inactive_channels(&spike_counts, spec.min_spike_count);
        }
        let mut series_offsets = vec![0];
        if spec.is_pushed_down {
            let mut offset = 0;
            for series in plan.windows.series() {
                offset += spec
                    .preprocessed_bytes(series.span().count_decimated_frames(spec.decimation()));
                series_offsets.push(offset);
            }
        }
        let mut epochs = None;
        if let Some(spectral) = &spec.spectral
            && !spec.is_live
        {
            epochs = Some(Arc::new(EpochSchedule::new(
                &spec,
                spectral,
                &plan.windows,
            )?));
        }
        Ok(Self {
            decoded_chunk_bytes: recording.dataset.chunk_rows() * spec.shape.row_bytes() as u64,
            spec,
            plan,
            arrays,
            epochs,
            cleaned: None,
            compute_site,
            spike_frames,
            series_offsets,
        })
    }

    /// Returns the number of windows.
    pub fn window_count(&self) -> u64 {
        self.plan.windows.window_count()
    }

    /// Returns the layout of the matrices, which the job must keep.
    pub fn describe_matrices(&self) -> MatrixFile {
        MatrixFile {
            data_offset: self.arrays[0].locate_value(0, 0),
            window_count: self.window_count(),
            pair_count: self.spec.pair_count(),
        }
    }

    /// Returns the index that the mean matrix has, or would have, among the output files.
    pub fn get_mean_output_index(&self) -> usize {
        self.arrays.len() + usize::from(self.describe_intermediate_file().is_some())
    }

    /// Returns the windows of partition `index` of the stage that outputs windows.
    pub fn get_batch(&self, index: u64) -> WindowBatch {
        self.plan
            .windows
            .select_batch(self.plan.get_partition_windows(index))
    }

    /// Returns the rows of the input that are needed to process `span`.
    pub fn find_input_rows(&self, span: &Span) -> Range<u64> {
        if self.spec.measure.reads_spike_times() {
            let count_before =
                |frame| self.spike_frames.partition_point(|&spike| spike < frame) as u64;
            return count_before(span.frames.start)..count_before(span.frames.end);
        }
        match &self.spec.preprocess {
            Some(preprocess) => preprocess.find_required_frames(span),
            None => self.spec.locate_retained_rows(span).frames,
        }
    }

    /// Counts the input rows at the start of `span` that a kernel which has just processed
    /// `previous` does not read again.
    pub fn count_overlap_rows(&self, previous: &Span, span: &Span) -> u64 {
        let previous_rows = self.find_input_rows(previous);
        let rows = self.find_input_rows(span);
        if self.spec.measure.is_additive() && previous_rows.start <= rows.start {
            previous_rows.end.saturating_sub(rows.start)
        } else {
            0
        }
    }

    /// Returns the warm-up cost of a stage that processes the windows in order.
    pub fn compute_window_warm_up_cost(&self) -> f64 {
        if !self.spec.measure.is_additive() && self.spec.lag_span_frames.is_none() {
            return 0.0;
        }
        let windowing = self.plan.windows.longest_windowing();
        let repeated_frames =
            windowing.length().saturating_sub(windowing.step()) + count_lead_in_frames(&self.spec);
        repeated_frames as f64 / (self.plan.windows_per_partition as f64 * windowing.step() as f64)
    }

    /// Returns the warm-up cost of a stage that processes `spans` in order.
    pub fn compute_span_warm_up_cost(&self, spans: &[Span]) -> f64 {
        (count_lead_in_frames(&self.spec) as f64 / spans[0].frame_count() as f64).min(1.0)
    }

    /// Returns what one thread needs. One estimate covers all stages that evaluate the measure.
    pub fn request_resources(&self) -> ResourceRequest {
        let windowing = self.plan.windows.longest_windowing();
        ResourceRequest {
            memory_bytes: estimate_thread_memory_bytes(
                &self.spec,
                windowing,
                self.plan.span_sums.is_some(),
            ) + DECODED_CHUNK_COUNT * self.decoded_chunk_bytes,
            ..ResourceRequest::default()
        }
    }

    /// Keeps a stage of `partition_count` partitions that reads the recording at its store, if the
    /// planner chose to compute there.
    pub fn constrain_to_store(
        &self,
        partition_count: u64,
    ) -> Vec<(Range<u64>, LocalityConstraint)> {
        match &self.compute_site {
            Some(site) => vec![(0..partition_count, LocalityConstraint::AtSite(site.clone()))],
            None => Vec::new(),
        }
    }

    /// Keeps a stage that reads preprocessed frames away from the store that preprocesses them.
    pub fn exclude_store(&self, partition_count: u64) -> Vec<(Range<u64>, LocalityConstraint)> {
        match &self.compute_site {
            Some(site) => vec![(
                0..partition_count,
                LocalityConstraint::NotAtSite(site.clone()),
            )],
            None => Vec::new(),
        }
    }

    /// Returns the maximum blob size of a partition that outputs windows.
    pub fn max_window_blob_bytes(&self) -> u64 {
        self.plan.windows_per_partition * compute_max_window_blob_bytes(&self.spec)
    }

    /// Returns where the values of partition `index` go in each result array.
    pub fn locate_window_output(&self, index: u64) -> OutputRanges {
        let windows = self.plan.get_partition_windows(index);
        let locate = |array: &ResultArray| {
            array.locate_value(windows.start, 0)..array.locate_value(windows.end, 0)
        };
        OutputRanges(self.arrays.iter().map(locate).enumerate().collect())
    }

    /// Returns `bytes` of the intermediate file as a task's output ranges.
    pub fn locate_intermediate_output(&self, bytes: Range<u64>) -> OutputRanges {
        OutputRanges(vec![(self.arrays.len(), bytes)])
    }

    /// Returns the bytes of the intermediate file that hold the sums of these `spans`.
    pub fn locate_span_sums(&self, spans: Range<u64>) -> Range<u64> {
        let sums_bytes = compute_sums_bytes(&self.spec, self.spec.channel_count.into());
        spans.start * sums_bytes..spans.end * sums_bytes
    }

    /// Returns the bytes of the intermediate file that hold the waveform sums of these detection
    /// `spans`. They are empty if the job keeps no waveforms.
    pub fn locate_waveform_sums(&self, spans: Range<u64>) -> Range<u64> {
        let value_count = WaveformLayout::new(&self.spec)
            .map_or(0, |layout| layout.count_values(self.spec.channel_count));
        let sums_bytes = (value_count * size_of::<f32>()) as u64;
        spans.start * sums_bytes..spans.end * sums_bytes
    }

    /// Returns the bytes of the intermediate file that hold the preprocessed frames of `span`,
    /// which is part of the window series of partition `index`.
    pub fn locate_preprocessed_frames(&self, index: u64, span: &Span) -> Range<u64> {
        let windows = &self.plan.windows;
        let series_index = windows.find_series_index(self.plan.get_partition_windows(index).start);
        let locate = |frame| {
            let preceding = span.with_frames(windows.series()[series_index].start_frame..frame);
            let frame_count = preceding.count_decimated_frames(self.spec.decimation());
            self.series_offsets[series_index] + self.spec.preprocessed_bytes(frame_count)
        };
        locate(span.frames.start)..locate(span.frames.end)
    }

    /// Describes the intermediate file, if the job has one.
    pub fn describe_intermediate_file(&self) -> Option<OutputFile> {
        let size_bytes = match &self.plan.span_sums {
            Some(span_sums) => self.locate_span_sums(0..span_sums.spans.len() as u64).end,
            None if let Some(epochs) = &self.epochs => epochs.size_bytes,
            None if self.spec.measure.spikes.keeps_waveforms => {
                let span_count = self.plan.detection_spans.len() as u64;
                self.locate_waveform_sums(0..span_count).end
            }
            None => self.series_offsets[self.series_offsets.len() - 1],
        };
        (size_bytes > 0).then(|| OutputFile {
            name: "stored".to_owned(),
            size_bytes,
            header: Vec::new(),
            is_intermediate: true,
            is_readable: true,
        })
    }
}
