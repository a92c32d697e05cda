//! Plans what a task reads for a span of the recording.

use std::ops::Range;

use corral_proto::RowRange;

use super::inactive_channels::find_inactive_channels_partition;
use crate::correlate::inputs::{RECORDING_INPUT, get_block_input, get_intermediate_input};
use crate::correlate::layout::JobLayout;
use crate::correlate::sample_reader::FrameInput;
use crate::correlate::span::{Span, find_overlapping_spans};
use crate::correlate::stored_reference::StoredReference;
use crate::correlate::window_loader::WindowInput;
use crate::pipeline::{InputHandle, StageHandle, TaskInputs};

/// Adds the rows of the recording that are needed to process `span`.
pub fn add_recording_rows(inputs: &mut TaskInputs, layout: &JobLayout, span: &Span) -> InputHandle {
    inputs.add_ranges([RowRange::new(RECORDING_INPUT, layout.find_input_rows(span))])
}

/// Adds the same rows of each of these `blocks` of a tiled signal.
pub fn add_block_rows(
    inputs: &mut TaskInputs,
    layout: &JobLayout,
    span: &Span,
    blocks: Range<usize>,
) -> InputHandle {
    let rows = layout.find_input_rows(span);
    inputs.add_ranges(blocks.map(|block| RowRange::new(get_block_input(block), rows.clone())))
}

/// Adds the blobs of the `reference` stage that are needed to process `span`.
pub fn add_reference(
    inputs: &mut TaskInputs,
    layout: &JobLayout,
    span: &Span,
    reference: StageHandle,
) -> StoredReference {
    let spans = &layout.plan.reference_spans;
    let indices = find_overlapping_spans(spans, &layout.spec.find_filtered_span(span).frames);
    StoredReference {
        first_frame: spans[indices.start as usize].frames.start,
        span_frames: layout.plan.reference_span_frames,
        blobs: inputs.add_dependencies(indices.map(|index| reference.partition_id(index))),
    }
}

/// Adds the frames of `span` for a task that reads all channels, one block at a time.
pub fn add_frames_of_all_blocks(
    inputs: &mut TaskInputs,
    layout: &JobLayout,
    span: &Span,
    reference: Option<StageHandle>,
) -> FrameInput {
    let rows = match layout.spec.tiling {
        Some(tiling) => add_block_rows(inputs, layout, span, 0..tiling.block_count()),
        None => add_recording_rows(inputs, layout, span),
    };
    match reference {
        Some(stage) => FrameInput::Referenced(rows, add_reference(inputs, layout, span, stage)),
        None => FrameInput::Raw(rows),
    }
}

/// Adds the spikes of `span`: the blobs of the `detection` stage if the job has one, after the
/// markers of its inactive channels, and otherwise rows of the input.
pub fn add_spikes(
    inputs: &mut TaskInputs,
    layout: &JobLayout,
    span: &Span,
    detection: Option<StageHandle>,
) -> InputHandle {
    let Some(detection) = detection else {
        return add_recording_rows(inputs, layout, span);
    };
    let indices = find_overlapping_spans(&layout.plan.detection_spans, &span.frames);
    let markers = find_inactive_channels_partition(&layout.spec, detection);
    let spikes = indices.map(|index| detection.partition_id(index));
    inputs.add_dependencies(markers.into_iter().chain(spikes))
}

/// Adds the stored spectra of these `blocks` of `window`, if the job stores them.
pub fn add_stored_spectra(
    inputs: &mut TaskInputs,
    layout: &JobLayout,
    window: u64,
    blocks: &[usize],
) -> Option<InputHandle> {
    let schedule = layout.epochs.as_ref()?;
    let band = layout.spec.spectral.as_ref()?.band_index;
    let input_index = get_intermediate_input(&layout.spec);
    let locate_block =
        |&block: &usize| RowRange::new(input_index, schedule.locate_window(window, band, block));
    Some(inputs.add_ranges(blocks.iter().map(locate_block)))
}

/// Adds what the untiled `windows`, which belong to one series, are loaded from.
pub fn add_window_input(
    inputs: &mut TaskInputs,
    layout: &JobLayout,
    windows: Range<u64>,
    detection: Option<StageHandle>,
) -> WindowInput {
    let add_spectra = |window| add_stored_spectra(inputs, layout, window, &[0]);
    if let Some(spectra) = windows.clone().map(add_spectra).collect() {
        return WindowInput::Spectra(spectra);
    }
    let span = &layout.plan.windows.select_batch(windows).covered_span();
    if layout.spec.measure.uses_spikes() {
        WindowInput::Spikes(add_spikes(inputs, layout, span, detection))
    } else {
        WindowInput::Frames(FrameInput::Raw(add_recording_rows(inputs, layout, span)))
    }
}

/// Counts the rows of the recording that batch `index` shares with the preceding batch.
pub fn count_batch_overlap_rows(layout: &JobLayout, index: u64) -> u64 {
    let Some(previous) = index.checked_sub(1) else {
        return 0;
    };
    layout.count_overlap_rows(
        &layout.get_batch(previous).covered_span(),
        &layout.get_batch(index).covered_span(),
    )
}
