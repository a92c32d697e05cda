//! The timestamps of a continuous stream: its start, its gaps, and the zeros that fill some gaps.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::npy_list::NpyList;
use crate::dtype::NumberKind;
use crate::formats::candidate::Candidate;
use crate::formats::frame_size::{check_column_count, warn_if_incomplete, warn_if_length_differs};
use crate::storage::{ReadAt, Table};
use crate::stream::Stream;
use crate::timeline::{SegmentStart, find_gaps_in_timestamps};

/// Before version 0.6, `timestamps.npy` holds the sample numbers. Since then it holds seconds.
pub const SAMPLE_NUMBER_FILES: [&str; 2] = ["sample_numbers.npy", "timestamps.npy"];
/// This much of each end of a range must be zero for the range to count as zero fill.
const INSPECTED_BYTES: u64 = 16 << 10;

/// Converts the seconds that all streams share to the clock of one stream, which is its sample
/// number divided by its rate.
#[derive(Clone, Copy)]
pub struct SynchronizedClock {
    shared_start_seconds: f64,
    start_seconds: f64,
    speed: f64,
}

impl SynchronizedClock {
    pub fn convert_seconds(self, shared_seconds: f64) -> f64 {
        self.start_seconds + (shared_seconds - self.shared_start_seconds) * self.speed
    }
}

fn is_in_seconds(timestamps: &dyn Table) -> bool {
    timestamps.layout().encoding.dtype.kind() == NumberKind::Float
}

/// Returns the first and the last of `count` values, which must be at least one.
fn read_ends(timestamps: &(dyn Table + 'static), count: u64) -> Result<[f64; 2]> {
    let first = timestamps.read_column_f64(0..1, 0)?[0];
    let last = timestamps.read_column_f64(count - 1..count, 0)?[0];
    Ok([first, last])
}

/// Sets the start, the gaps and the invalid frames of `stream`, whose frames are in `samples`.
/// Returns its clock if the recorder synchronized it with the other streams.
pub fn read_timing(
    file: &Candidate,
    directory: &Path,
    samples: &Arc<dyn ReadAt>,
    sample_rate: f64,
    stream: &mut Stream,
) -> Result<Option<SynchronizedClock>> {
    let layout = stream.table.layout();
    let trailing_bytes = samples.size() % layout.frame_bytes();
    let timestamps = NpyList::open(file, directory, &SAMPLE_NUMBER_FILES)?
        .map(NpyList::into_table)
        .transpose()?
        .filter(|table| table.layout().row_count > 0);
    let Some(timestamps) = timestamps else {
        warn_if_incomplete(stream, file, trailing_bytes, "frame");
        return Ok(None);
    };
    let timestamp_count = timestamps.layout().row_count;
    let step = if is_in_seconds(&*timestamps) {
        sample_rate.recip()
    } else {
        1.0
    };
    let [first, last] = read_ends(&*timestamps, timestamp_count)?.map(|time| time / step);
    // The seconds of a stream that is not synchronized are all -1.
    stream.start_seconds = first.max(0.0) / sample_rate;

    // A stream that is as long as the span of its timestamps has every gap filled.
    let are_all_filled = (last - first).round() + 1.0 == layout.row_count as f64;
    let is_zero = |frames: &Range<u64>| is_zero_fill(&**samples, layout.frame_bytes(), frames);
    let mut filled_count = 0_u64;
    let mut skipped_count = 0.0;
    for gap in find_gaps_in_timestamps(&*timestamps, step, sample_rate)? {
        let missing_count = (gap.seconds.unwrap_or(0.0) * sample_rate - gap.frame as f64).round();
        let frame = gap.frame + filled_count;
        let fill = frame..frame.saturating_add((missing_count - skipped_count) as u64);
        skipped_count = missing_count;
        if !fill.is_empty() && fill.end <= layout.row_count && (are_all_filled || is_zero(&fill)?) {
            filled_count += fill.end - fill.start;
            stream.invalid_frames.push(fill);
        } else {
            stream.segment_starts.push(SegmentStart { frame, ..gap });
        }
    }

    let described_count = timestamp_count + filled_count;
    let tail = described_count..layout.row_count;
    if !tail.is_empty() && is_zero(&tail)? {
        stream.invalid_frames.push(tail);
    } else if warn_if_length_differs(stream, file, described_count, "its file of timestamps") {
        check_column_count(samples, layout.column_count, described_count)?;
    } else {
        warn_if_incomplete(stream, file, trailing_bytes, "frame");
    }
    read_synchronized_clock(file, directory, &*timestamps, sample_rate)
}

fn is_zero_fill(samples: &dyn ReadAt, frame_bytes: u64, frames: &Range<u64>) -> Result<bool> {
    let length = ((frames.end - frames.start) * frame_bytes).min(INSPECTED_BYTES);
    for offset in [
        frames.start * frame_bytes,
        frames.end * frame_bytes - length,
    ] {
        if samples
            .read_to_vec(offset, length)?
            .iter()
            .any(|&byte| byte != 0)
        {
            return Ok(false);
        }
    }
    Ok(true)
}

fn read_synchronized_clock(
    file: &Candidate,
    directory: &Path,
    sample_numbers: &(dyn Table + 'static),
    sample_rate: f64,
) -> Result<Option<SynchronizedClock>> {
    let Some(list) = NpyList::open(file, directory, &["timestamps.npy"])? else {
        return Ok(None);
    };
    let shared_seconds = list.into_table()?;
    let count = shared_seconds
        .layout()
        .row_count
        .min(sample_numbers.layout().row_count);
    if count == 0 || is_in_seconds(sample_numbers) || !is_in_seconds(&*shared_seconds) {
        return Ok(None);
    }
    let [start_seconds, end_seconds] =
        read_ends(sample_numbers, count)?.map(|number| number / sample_rate);
    let [shared_start_seconds, shared_end_seconds] = read_ends(&*shared_seconds, count)?;
    let speed = (end_seconds - start_seconds) / (shared_end_seconds - shared_start_seconds);
    // Two crystals agree more closely than this, unless the synchronization failed.
    let is_valid = shared_start_seconds >= 0.0 && (speed - 1.0).abs() < 0.01;
    Ok(is_valid.then_some(SynchronizedClock {
        shared_start_seconds,
        start_seconds,
        speed,
    }))
}
