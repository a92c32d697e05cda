//! Finds the gaps in a binary column of timestamps, without reading all of it.

use std::ops::Range;

use anyhow::Result;

use super::gap_finder::{GapFinder, compute_reach};
use super::step_model::StepModel;
use super::{FrameTime, GAP_TOLERANCE_FRAMES, SegmentStart, push_segment_start};
use crate::storage::Table;

/// Bisection ends at ranges of this many frames, which are read whole.
const SCANNED_FRAME_COUNT: u64 = 256;
/// The number of timestamps in one read, and the number to which a model is fitted.
const BLOCK_FRAME_COUNT: u64 = 16_384;
/// The period of a 32-bit sample counter, which wraps around after about a day.
const COUNTER_PERIOD: f64 = (1_u64 << 32) as f64;

fn read_timestamp(timestamps: &(dyn Table + 'static), frame: u64) -> Result<FrameTime> {
    let time = timestamps.read_column_f64(frame..frame + 1, 0)?[0];
    Ok(FrameTime { frame, time })
}

/// Reads the timestamps to which a [`StepModel`] is fitted.
pub fn read_leading_timestamps(timestamps: &(dyn Table + 'static)) -> Result<Vec<f64>> {
    timestamps.read_column_f64(0..timestamps.layout().row_count.min(BLOCK_FRAME_COUNT), 0)
}

/// Returns the time of the first frame. If its timestamp is NaN, the time is extrapolated from the
/// first finite one.
pub fn find_start_time(timestamps: &(dyn Table + 'static), step: f64) -> Result<f64> {
    let frame_count = timestamps.layout().row_count;
    for start in (0..frame_count).step_by(SCANNED_FRAME_COUNT as usize) {
        let frames = start..frame_count.min(start + SCANNED_FRAME_COUNT);
        let times = timestamps.read_column_f64(frames.clone(), 0)?;
        if let Some((frame, time)) = frames.zip(times).find(|(_, time)| time.is_finite()) {
            return Ok(time - frame as f64 * step);
        }
    }
    Ok(f64::NAN)
}

/// Finds the gaps in a column with one timestamp per frame. Contiguous frames are `step` apart.
pub fn find_gaps_in_timestamps(
    timestamps: &(dyn Table + 'static),
    step: f64,
    sample_rate: f64,
) -> Result<Vec<SegmentStart>> {
    let mut model = StepModel::from_step(step);
    // A frame counter is never rounded.
    if step != 1.0 {
        model = model.allow_rounding(&read_leading_timestamps(timestamps)?);
    }
    search_gaps(timestamps, model, sample_rate)
}

/// Like [`find_gaps_in_timestamps`], for timestamps that follow `model`.
pub fn search_gaps(
    timestamps: &(dyn Table + 'static),
    model: StepModel,
    sample_rate: f64,
) -> Result<Vec<SegmentStart>> {
    let origin_time = find_start_time(timestamps, model.step)?;
    let mut segment_starts = Vec::new();
    // The sum of the periods after which a counter has wrapped around.
    let mut wrap_offset = 0.0;
    for region in list_irregular_regions(timestamps, origin_time, model.step)? {
        let mut finder = GapFinder::from_model(model);
        let mut previous_time = f64::NAN;
        for start in region.context.clone().step_by(BLOCK_FRAME_COUNT as usize) {
            let frames = start..region.context.end.min(start + BLOCK_FRAME_COUNT);
            for time in timestamps.read_column_f64(frames, 0)? {
                if (time - previous_time) / model.step - 1.0 == -COUNTER_PERIOD {
                    wrap_offset += COUNTER_PERIOD * model.step;
                }
                previous_time = time;
                finder.add_row(time + wrap_offset)?;
            }
        }
        let Some(timing) = finder.finish()? else {
            continue;
        };
        for start in timing.segment_starts {
            let frame = region.context.start + start.frame;
            if region.frames.contains(&frame) {
                let elapsed = start
                    .seconds
                    .map(|time| timing.first_time - origin_time + time);
                let seconds = elapsed.map(|elapsed| elapsed / model.step / sample_rate);
                push_segment_start(&mut segment_starts, SegmentStart { frame, seconds })?;
            }
        }
    }
    Ok(segment_starts)
}

/// Frames that may follow a gap.
struct Region {
    frames: Range<u64>,
    /// Includes the frames on each side that tell a gap from jitter.
    context: Range<u64>,
}

/// Returns regions whose contexts are disjoint, in order. Uses bisection: a range whose ends are
/// the expected distance apart is assumed to have no gap.
fn list_irregular_regions(
    timestamps: &(dyn Table + 'static),
    origin_time: f64,
    step: f64,
) -> Result<Vec<Region>> {
    let frame_count = timestamps.layout().row_count;
    let mut regions: Vec<Region> = Vec::new();
    let Some(last_frame) = frame_count.checked_sub(1) else {
        return Ok(regions);
    };
    let origin = FrameTime {
        frame: 0,
        time: origin_time,
    };
    let mut pending_ranges = vec![(origin, read_timestamp(timestamps, last_frame)?)];
    while let Some((first, last)) = pending_ranges.pop() {
        let missing_frames = (last.time - first.time) / step - (last.frame - first.frame) as f64;
        // Some programs write zero for every timestamp.
        let is_constant = first.time == last.time;
        if missing_frames.abs() <= GAP_TOLERANCE_FRAMES || is_constant || first.frame == last.frame
        {
            continue;
        }
        if last.frame - first.frame > SCANNED_FRAME_COUNT {
            let middle = read_timestamp(timestamps, first.frame.midpoint(last.frame))?;
            pending_ranges.extend([(middle, last), (first, middle)]);
            continue;
        }
        let reach = compute_reach(missing_frames.max(0.0) + SCANNED_FRAME_COUNT as f64) as u64;
        let mut region = Region {
            frames: first.frame + 1..last.frame + 1,
            context: first.frame.saturating_sub(reach)..frame_count.min(last.frame + 1 + reach),
        };
        while let Some(previous) = regions.pop_if(|other| other.context.end >= region.context.start)
        {
            region.frames.start = previous.frames.start;
            region.context.start = region.context.start.min(previous.context.start);
            region.context.end = region.context.end.max(previous.context.end);
        }
        regions.push(region);
    }
    Ok(regions)
}
