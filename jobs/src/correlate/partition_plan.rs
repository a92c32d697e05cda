//! Divides the job's windows and frames among partitions.
//!
//! The division fixes the order of floating-point sums. It depends only on the job, never on which
//! agents run it or where, so every run rounds in the same way.

use std::ops::Range;
use std::sync::Arc;

use corral_dataset::Recording;
use corral_measures::SurrogateTally;

use super::span::Span;
use super::spec::CorrelateSpec;
use super::spike_detection::choose_noise_spans;
use super::stored_reference::REFERENCE_SPAN_SAMPLES;
use super::tiling::MAX_UNTILED_CHANNELS;
use super::windows::{WindowSeries, Windows};
use crate::network::{TARGET_PARTITION_COUNT, choose_windows_per_partition};

/// A job with at most this many windows cannot keep a pool busy. Its long windows are split into
/// spans, and its surrogates into batches.
const FEW_WINDOWS: u64 = 32;
/// A span has at least this many frames and this many samples, which outweighs the cost of leasing
/// it and of storing its sums.
const MIN_SPAN_FRAMES: u64 = 32_768;
const MIN_SPAN_SAMPLES: u64 = 1 << 21;
/// Spans are shortened, by at most `MAX_SPAN_SHORTENING`, until there are enough for a laptop's
/// cores.
const MIN_SPAN_COUNT: u64 = 4;
const MAX_SPAN_SHORTENING: u64 = 8;
/// Span sums are first merged in groups of up to this many. A store sends only the groups' sums.
const SPANS_PER_GROUP: u64 = 8;
/// A batch of this many surrogates outweighs the cost of evaluating its window again.
const MIN_SURROGATES_PER_BATCH: u64 = 20;
/// Limits the blobs of a window's batches, if each has a tally of every pair.
const MAX_WINDOW_TALLY_BYTES: u64 = 1 << 30;
/// A detection task keeps the waveforms of its whole span, which this limits to about 130 MB.
const MAX_WAVEFORM_SPAN_SAMPLES: u64 = 1 << 28;
/// A lease names the stored spectra of each of its windows, so this limits its size.
const MAX_SPECTRAL_WINDOWS_PER_PARTITION: u64 = 64;

/// The windows and spans of each stage's partitions.
pub struct PartitionPlan {
    /// All windows of the job.
    pub windows: Windows,
    /// The maximum number of windows in a partition of the stage that outputs windows.
    pub windows_per_partition: u64,
    /// For each window series, the index of its first such partition; then their total number.
    first_partitions: Vec<u64>,
    /// Set if windows are merged from stored span sums.
    pub span_sums: Option<Arc<SpanSumPlan>>,
    /// The spans in which the noise is measured. Empty without spike detection.
    pub noise_spans: Vec<Span>,
    /// The spans in which spikes are detected, in time order. Empty without spike detection.
    pub detection_spans: Vec<Span>,
    /// The spans in which a stage computes the common reference, in time order. Empty without it.
    pub reference_spans: Vec<Span>,
    /// The length of those spans, except at the end of a segment.
    pub reference_span_frames: u64,
}

/// The division of a few long windows into spans, whose sums are computed in parallel.
pub struct SpanSumPlan {
    /// The frames of each partition, in time order.
    pub spans: Vec<Span>,
    /// A partition sums its frames in parts of at most this length.
    pub max_part_frames: u64,
    /// The indices in `spans` of each group.
    pub groups: Vec<Range<u64>>,
}

/// Returns the number of partitions that share each window's surrogates, or 0 if the window's own
/// partition computes them.
pub fn count_surrogate_batches(spec: &CorrelateSpec, windows: &Windows) -> u64 {
    let measure = &spec.measure;
    let window_count = windows.window_count();
    let mut batch_count = u64::from(measure.surrogate_count) / MIN_SURROGATES_PER_BATCH;
    if let Some(block_count) = measure.count_pair_blocks(spec.channel_count) {
        batch_count = block_count;
    } else if measure.pools_surrogates && spec.choose_circular_plan(windows.min_length()).is_none()
    {
        let pair_bytes = SurrogateTally::count_pair_bytes(measure.count_tail_values());
        batch_count = batch_count.min(MAX_WINDOW_TALLY_BYTES / (spec.pair_count() * pair_bytes));
    }
    batch_count = batch_count.min(TARGET_PARTITION_COUNT / window_count);
    if window_count <= FEW_WINDOWS && batch_count > 1 {
        batch_count
    } else {
        0
    }
}

/// Returns the extra frames that a thread preprocesses when it starts in the middle of a segment.
pub fn count_lead_in_frames(spec: &CorrelateSpec) -> u64 {
    spec.preprocess
        .as_ref()
        .map_or(0, |plan| plan.count_lead_in_frames())
}

/// Returns the maximum length of the span of one detection task.
pub fn choose_detection_span_frames(spec: &CorrelateSpec) -> u64 {
    let mut span_frames = choose_span_frames(spec.shape.row_count, spec);
    if spec.measure.spikes.keeps_waveforms {
        let max_frames = MAX_WAVEFORM_SPAN_SAMPLES / spec.channel_count as u64;
        span_frames = span_frames.min(max_frames.max(MIN_SPAN_FRAMES));
    }
    span_frames.max(4 * count_lead_in_frames(spec))
}

impl PartitionPlan {
    /// Divides the job. `runs_at_store` is true if every operator runs at the recording's store.
    pub fn new(
        windows: Windows,
        recording: &Recording,
        spec: &CorrelateSpec,
        runs_at_store: bool,
    ) -> Self {
        let windows_per_partition = count_windows_per_partition(&windows, spec);
        let mut first_partitions = vec![0];
        let mut partition_count = 0;
        for series in windows.series() {
            partition_count += series
                .windowing
                .window_count()
                .div_ceil(windows_per_partition);
            first_partitions.push(partition_count);
        }
        let mut noise_spans = Vec::new();
        let mut detection_spans = Vec::new();
        let mut used_spans: Vec<Span> = windows
            .series()
            .iter()
            .flat_map(WindowSeries::list_used_spans)
            .collect();
        if spec.measure.spike_threshold.is_some() {
            let segments: Vec<Span> = recording
                .info
                .segments
                .iter()
                .map(|segment| Span::from_segment(segment.frames.clone()))
                .collect();
            used_spans = segments.clone();
            noise_spans = choose_noise_spans(&segments, spec.dead_time_frames);
            let max_frames = choose_detection_span_frames(spec);
            detection_spans.extend(
                segments
                    .into_iter()
                    .flat_map(|segment| segment.split_evenly(max_frames)),
            );
        }
        let mut reference_spans = Vec::new();
        let mut reference_span_frames = 0;
        if spec.get_stored_reference().is_some() {
            reference_span_frames = choose_span_frames(spec.shape.row_count, spec)
                .min(REFERENCE_SPAN_SAMPLES.div_ceil(spec.shape.column_count as u64))
                .next_multiple_of(count_lead_in_frames(spec));
            let filtered_spans = used_spans.iter().map(|span| spec.find_filtered_span(span));
            reference_spans =
                cover_with_aligned_spans(&Vec::from_iter(filtered_spans), reference_span_frames);
        }
        Self {
            span_sums: SpanSumPlan::new(&windows, spec, runs_at_store).map(Arc::new),
            windows,
            windows_per_partition,
            first_partitions,
            noise_spans,
            detection_spans,
            reference_spans,
            reference_span_frames,
        }
    }

    /// Returns the number of partitions of the stage that outputs windows.
    pub fn window_partition_count(&self) -> u64 {
        self.first_partitions[self.windows.series().len()]
    }

    /// Returns the windows that partition `index` of that stage outputs. They belong to one series.
    pub fn get_partition_windows(&self, index: u64) -> Range<u64> {
        let all_series = self.windows.series();
        let series_index =
            self.first_partitions[..all_series.len()].partition_point(|&first| first <= index) - 1;
        let series = &all_series[series_index];
        let start = (index - self.first_partitions[series_index]) * self.windows_per_partition;
        let to_window =
            |offset: u64| series.first_window + offset.min(series.windowing.window_count());
        to_window(start)..to_window(start + self.windows_per_partition)
    }
}

impl SpanSumPlan {
    /// Returns `None` unless the job has a few long windows of an additive measure.
    fn new(windows: &Windows, spec: &CorrelateSpec, runs_at_store: bool) -> Option<Self> {
        let window_count = windows.window_count();
        let window_frames = windows.longest_windowing().length();
        let used_frames = windows
            .count_covered_frames()
            .min(window_count.saturating_mul(window_frames));
        let max_part_frames = choose_span_frames(used_frames, spec);
        let is_worthwhile = spec.measure.is_additive()
            && spec.tiling.is_none()
            && spec.channel_count <= MAX_UNTILED_CHANNELS
            && !spec.is_live
            && window_count <= FEW_WINDOWS
            && window_frames > max_part_frames;
        if !is_worthwhile {
            return None;
        }
        let mut spans = Vec::new();
        let mut groups = Vec::new();
        for interval in split_at_window_boundaries(windows) {
            for group in interval.split_evenly(SPANS_PER_GROUP * max_part_frames) {
                let first = spans.len() as u64;
                if runs_at_store {
                    // One partition merges the group, in the order in which a window would.
                    spans.push(group);
                } else {
                    spans.extend(group.split_evenly(max_part_frames));
                }
                groups.push(first..spans.len() as u64);
            }
        }
        Some(Self {
            spans,
            max_part_frames,
            groups,
        })
    }
}

fn count_windows_per_partition(windows: &Windows, spec: &CorrelateSpec) -> u64 {
    if spec.tiling.is_some() || spec.is_live {
        return 1;
    }
    let input_bytes = if spec.measure.uses_spikes() {
        0
    } else {
        windows
            .longest_windowing()
            .step()
            .saturating_mul(spec.shape.row_bytes() as u64)
    };
    let output_bytes = spec.pair_count() * size_of::<f32>() as u64;
    if spec.spectral.is_some() {
        let window_bytes = spec.compute_window_output_bytes();
        return choose_windows_per_partition(windows.window_count(), window_bytes)
            .min(MAX_SPECTRAL_WINDOWS_PER_PARTITION);
    }
    choose_windows_per_partition(
        windows.window_count(),
        input_bytes.saturating_add(output_bytes),
    )
}

/// Chooses the length of the spans into which `total_frames` are divided.
fn choose_span_frames(total_frames: u64, spec: &CorrelateSpec) -> u64 {
    let default_frames = MIN_SPAN_FRAMES.max(MIN_SPAN_SAMPLES / spec.channel_count as u64);
    total_frames
        .div_ceil(MIN_SPAN_COUNT)
        .clamp(default_frames / MAX_SPAN_SHORTENING, default_frames)
        .max(total_frames / TARGET_PARTITION_COUNT)
        .max(count_lead_in_frames(spec))
}

/// Divides each segment into spans of `span_frames` from its start, and returns, in time order,
/// those that overlap any of `used_spans`.
fn cover_with_aligned_spans(used_spans: &[Span], span_frames: u64) -> Vec<Span> {
    let mut spans = Vec::new();
    for used in used_spans {
        let first = used.frames.start - (used.frames.start - used.segment.start) % span_frames;
        for start in (first..used.frames.end).step_by(span_frames as usize) {
            spans.push(used.with_frames(start..used.segment.end.min(start + span_frames)));
        }
    }
    spans.sort_unstable_by_key(|span| span.frames.start);
    spans.dedup();
    spans
}

/// Splits the frames that any window covers into spans inside which no window starts or ends.
fn split_at_window_boundaries(windows: &Windows) -> Vec<Span> {
    let spans: Vec<Span> = (0..windows.window_count())
        .map(|window| windows.window_span(window))
        .collect();
    let mut boundaries: Vec<u64> = spans
        .iter()
        .flat_map(|span| [span.frames.start, span.frames.end])
        .collect();
    boundaries.sort_unstable();
    boundaries.dedup();
    let select_covered = |&[start, end]: &[u64; 2]| {
        let window = spans.iter().find(|span| span.frames.contains(&start))?;
        Some(window.with_frames(start..end))
    };
    boundaries
        .array_windows()
        .filter_map(select_covered)
        .collect()
}
