//! Converts the times of events to the frames of their trials.

use std::ops::Range;

use anyhow::Result;
use corral_common::bail_usage;
use corral_dataset::{Event, Recording, find_invalid_frames};

use super::options::EventOptions;
use super::table::ListedEvent;
use crate::correlate::bound::Bound;
use crate::correlate::frame_clock::FrameClock;
use crate::correlate::length::SampleRate;

/// A shorter event is an instant. BrainVision gives every marker one frame.
const MIN_TRIAL_FRAMES: i64 = 2;

/// Where an event's trial is.
pub enum TrialLocation {
    /// These frames, which may be invalid.
    Recorded(Range<u64>),
    /// Some of the trial's time is outside the recording or in a gap.
    NotRecorded,
    /// The event has no onset, or lacks a duration that is needed.
    Unknown,
}

/// Converts the times of events to frames.
pub struct TrialLocator<'a> {
    recording: &'a Recording,
    clock: FrameClock<'a>,
    sample_rate: f64,
    /// `--event-span`, in frames from the event.
    pub span: Option<Range<i64>>,
}

impl<'a> TrialLocator<'a> {
    /// Fails if the sample rate is unknown, or too low for `--event-span`.
    pub fn new(options: &EventOptions, recording: &'a Recording) -> Result<Self> {
        let Some(sample_rate) = recording.sample_rate else {
            bail_usage!(
                "--events needs the sampling rate, which is not known\n  help: give --rate in Hz"
            );
        };
        let mut span = None;
        if let Some(bounds @ [start_seconds, end_seconds]) = options.span_seconds {
            let [start, end] =
                bounds.map(|seconds| (seconds * sample_rate).round_ties_even() as i64);
            if end.saturating_sub(start) < MIN_TRIAL_FRAMES {
                bail_usage!(
                    "--event-span from {start_seconds} s to {end_seconds} s is under {MIN_TRIAL_FRAMES} samples at {sample_rate} Hz"
                );
            }
            span = Some(start..end);
        }
        Ok(Self {
            recording,
            clock: FrameClock::new(recording),
            sample_rate,
            span,
        })
    }

    /// Returns `None` if the event has no duration.
    fn count_duration_frames(&self, event: &ListedEvent) -> Result<Option<i64>, String> {
        match event.duration.clone()? {
            Some(Bound::Seconds(seconds)) if seconds < 0.0 => {
                Err(format!("the duration {seconds} s is negative"))
            }
            Some(Bound::Seconds(seconds)) => Ok(Some((seconds * self.sample_rate).round() as i64)),
            Some(Bound::Frames(count)) => Ok(Some(i64::try_from(count).unwrap_or(i64::MAX))),
            None => Ok(None),
        }
    }

    /// The error describes an invalid cell, or a time that is ambiguous.
    pub fn locate_trial(&self, event: &ListedEvent) -> Result<TrialLocation, String> {
        let offsets = match &self.span {
            Some(span) => span.clone(),
            None => 0..self.count_duration_frames(event)?.unwrap_or(0),
        };
        let frames = match event.onset {
            _ if offsets.end.saturating_sub(offsets.start) < MIN_TRIAL_FRAMES => {
                return Ok(TrialLocation::Unknown);
            }
            None => return Ok(TrialLocation::Unknown),
            Some(Bound::Frames(_)) if SampleRate(Some(self.sample_rate)).is_synthetic() => {
                return Err(
                    "the onset is in samples, but the spike times have no sample rate\n  \
                            help: give --rate in Hz"
                        .to_owned(),
                );
            }
            Some(Bound::Frames(frame)) => {
                let bounds =
                    [offsets.start, offsets.end].map(|offset| frame.checked_add_signed(offset));
                match bounds {
                    [Some(start), Some(end)] if end <= self.recording.frame_count() => {
                        Some(start..end)
                    }
                    _ => None,
                }
            }
            Some(Bound::Seconds(seconds)) => {
                let clock = match &event.segment {
                    Some(segment) => self.clock.select_segment(segment)?,
                    None => self.clock,
                };
                clock.find_frames_around(seconds, offsets, self.sample_rate)?
            }
        };
        Ok(frames.map_or(TrialLocation::NotRecorded, TrialLocation::Recorded))
    }

    /// Returns the frames that `event` covers. An instant gives an empty range.
    pub fn find_marked_frames(&self, event: &ListedEvent) -> Result<Vec<Range<u64>>, String> {
        let frame_count = self.count_duration_frames(event)?.unwrap_or(0) as u64;
        Ok(match event.onset {
            Some(Bound::Frames(start)) => {
                Vec::from_iter(Some(start..start.saturating_add(frame_count)))
            }
            Some(Bound::Seconds(onset_seconds)) => {
                let mark = Event {
                    onset_seconds,
                    duration_seconds: frame_count as f64 / self.sample_rate,
                    label: String::new(),
                    is_invalid: true,
                };
                find_invalid_frames(&self.recording.info.segments, &[mark], self.sample_rate)
            }
            None => Vec::new(),
        })
    }
}
