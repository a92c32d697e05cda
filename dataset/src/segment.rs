//! The ranges of frames that windows and filters must stay within.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::timeline::SegmentStart;

/// A time within this many frames of a frame counts as that frame's time.
const ROUNDING_TOLERANCE_FRAMES: f64 = 1e-3;

/// A range of valid frames that were recorded without a gap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    /// The frame indices within the recording.
    #[serde(rename = "samples")]
    pub frames: Range<u64>,
    /// The time of the first frame on the file's clock. `None` if the file does not record it.
    #[serde(rename = "seconds")]
    pub start_seconds: Option<f64>,
}

impl Segment {
    /// Creates the only segment of a recording without gaps, whose clock starts at zero.
    pub fn from_frame_count(frame_count: u64) -> Self {
        Self {
            frames: 0..frame_count,
            start_seconds: Some(0.0),
        }
    }

    /// Returns the number of frames.
    pub fn frame_count(&self) -> u64 {
        self.frames.end - self.frames.start
    }

    /// Returns the time of `frame`, which is in this segment, on the file's clock. If the
    /// segment's start time is unknown, gaps count as zero.
    pub fn seconds_at(&self, frame: u64, sample_rate: f64) -> f64 {
        match self.start_seconds {
            Some(start_seconds) => start_seconds + (frame - self.frames.start) as f64 / sample_rate,
            None => frame as f64 / sample_rate,
        }
    }

    /// Returns the first frame at or after `seconds`, limited to this segment and its end.
    fn find_frame_from(&self, seconds: f64, sample_rate: f64) -> u64 {
        let offset = (seconds - self.seconds_at(self.frames.start, sample_rate)) * sample_rate;
        let offset = (offset - ROUNDING_TOLERANCE_FRAMES).ceil() as u64;
        self.frames.start + offset.min(self.frame_count())
    }
}

/// Splits `frame_count` frames at each of `starts`. Those that are out of order or out of range are
/// ignored. The first frame is at `start_seconds`.
pub fn split_at_gaps(
    frame_count: u64,
    start_seconds: f64,
    starts: &[SegmentStart],
) -> Vec<Segment> {
    let mut segments = Vec::new();
    let mut current = Segment {
        frames: 0..frame_count,
        start_seconds: Some(start_seconds),
    };
    for start in starts {
        if current.frames.start < start.frame && start.frame < frame_count {
            current.frames.end = start.frame;
            segments.push(current);
            let seconds = start.seconds.map(|seconds| start_seconds + seconds);
            current = Segment {
                frames: start.frame..frame_count,
                start_seconds: seconds.filter(|seconds| seconds.is_finite()),
            };
        }
    }
    segments.push(current);
    segments
}

/// Returns the frames of `segments` that the invalid `events` cover. An instant gives an empty range.
pub fn find_invalid_frames(
    segments: &[Segment],
    events: &[Event],
    sample_rate: f64,
) -> Vec<Range<u64>> {
    let intervals = events
        .iter()
        .filter(|event| event.is_invalid)
        .map(|event| event.onset_seconds..event.onset_seconds + event.duration_seconds);
    let intervals = merge_ranges(intervals.collect());
    let mut invalid_frames = Vec::new();
    // The clock may restart at a gap, so each segment is searched on its own.
    for segment in segments {
        let start_seconds = segment.seconds_at(segment.frames.start, sample_rate);
        let end_seconds = segment.seconds_at(segment.frames.end, sample_rate);
        let first_index = intervals.partition_point(|interval| interval.end < start_seconds);
        let overlapping = intervals[first_index..]
            .iter()
            .take_while(|interval| interval.start < end_seconds);
        invalid_frames.extend(overlapping.map(|interval| {
            segment.find_frame_from(interval.start, sample_rate)
                ..segment.find_frame_from(interval.end, sample_rate)
        }));
    }
    invalid_frames
}

/// Returns what remains of `segments` without `excluded_frames`. An empty range splits a segment.
pub fn exclude_frames(
    segments: &[Segment],
    excluded_frames: Vec<Range<u64>>,
    sample_rate: Option<f64>,
) -> Vec<Segment> {
    let excluded_frames = merge_ranges(excluded_frames);
    let mut remaining = Vec::new();
    for segment in segments {
        let mut push_part = |frames: Range<u64>| {
            let start_seconds = if frames.start == segment.frames.start {
                segment.start_seconds
            } else {
                let known_rate = segment.start_seconds.and(sample_rate);
                known_rate.map(|rate| segment.seconds_at(frames.start, rate))
            };
            if !frames.is_empty() {
                remaining.push(Segment {
                    frames,
                    start_seconds,
                });
            }
        };
        let mut start = segment.frames.start;
        let first_index = excluded_frames.partition_point(|range| range.end <= start);
        let overlapping = excluded_frames[first_index..]
            .iter()
            .take_while(|range| range.start < segment.frames.end);
        for range in overlapping {
            push_part(start..range.start);
            start = range.end;
        }
        push_part(start..segment.frames.end);
    }
    remaining
}

/// Sorts `ranges`, and joins those that overlap or touch. No bound may be NaN.
pub fn merge_ranges<T: Copy + PartialOrd>(mut ranges: Vec<Range<T>>) -> Vec<Range<T>> {
    ranges.sort_by(|a, b| a.start.partial_cmp(&b.start).expect("no bound is NaN"));
    let mut merged: Vec<Range<T>> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => {
                if range.end > last.end {
                    last.end = range.end;
                }
            }
            _ => merged.push(range),
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn invalid_events_are_placed_on_the_clock_of_each_segment() {
        let gap = SegmentStart {
            frame: 100,
            seconds: Some(20.0),
        };
        let segments = split_at_gaps(200, 5.0, &[gap]);
        let events = [
            Event::new(6.0, 0.5, "BAD_blink"),
            Event::new(7.0, 1.0, "badge"),
            Event::new(14.0, 12.0, "bad"),
            Event::new(30.0, 0.0, "EDGE boundary"),
        ];
        let invalid_frames = find_invalid_frames(&segments, &events, 10.0);
        let actual: Vec<_> = exclude_frames(&segments, invalid_frames, Some(10.0))
            .into_iter()
            .map(|segment| (segment.frames, segment.start_seconds.unwrap()))
            .collect();
        let expected = [
            (0..10, 5.0),
            (15..90, 6.5),
            (110..150, 26.0),
            (150..200, 30.0),
        ];
        assert_eq!(actual, expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn exactly_the_valid_frames_remain(
            gap_frame in 1..60_u64,
            ranges in prop::collection::vec((0..70_u64, 0..9_u64), 0..6),
        ) {
            let gap = SegmentStart { frame: gap_frame, seconds: None };
            let ranges: Vec<_> = ranges.iter().map(|&(start, length)| start..start + length).collect();
            let segments = exclude_frames(&split_at_gaps(60, 0.0, &[gap]), ranges.clone(), None);

            let actual: Vec<u64> = segments.iter().flat_map(|segment| segment.frames.clone()).collect();
            let expected: Vec<u64> =
                (0..60).filter(|frame| !ranges.iter().any(|range| range.contains(frame))).collect();
            prop_assert_eq!(actual, expected);
            for boundary in ranges.iter().map(|range| range.start).chain([gap_frame]) {
                let is_crossed = |segment: &Segment| segment.frames.start < boundary && boundary < segment.frames.end;
                prop_assert!(!segments.iter().any(is_crossed));
            }
        }
    }
}
