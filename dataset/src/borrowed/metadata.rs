//! What a borrowed signal or borrowed spike trains state about themselves.

use std::collections::BTreeMap;

use anyhow::Result;

use super::samples::BorrowedSamples;
use crate::channel::Channel;
use crate::event::Event;
use crate::timeline::{SegmentStart, find_start_time, infer_rate_and_gaps};

/// The metadata of a signal or of spike trains.
#[derive(Debug)]
pub struct Metadata {
    /// In Hz.
    pub sample_rate: Option<f64>,
    /// One for each column or train.
    pub channels: Vec<ChannelMetadata>,
    /// Further columns with one cell for each channel, as in the electrode table of an NWB file.
    pub properties: BTreeMap<String, Vec<String>>,
    /// The consecutive parts of the signal. No window crosses from one to the next.
    pub segments: Vec<SegmentMetadata>,
    /// Markers and annotations, on the clock of the segments.
    pub events: Vec<EventMetadata>,
}

/// The metadata of one channel. Its physical value is `sample * gain + offset`.
#[derive(Debug)]
pub struct ChannelMetadata {
    /// Its name.
    pub label: String,
    /// A channel type of MNE or BIDS, such as `eeg`. If it is `None`, the properties may give one.
    pub channel_type: Option<String>,
    /// Whether it is marked as bad, or as noise.
    pub is_bad: bool,
    /// The x and y coordinates. The y axis points up.
    pub position: Option<[f64; 2]>,
    /// The physical value of one sample step.
    pub gain: f64,
    /// The physical value of a zero sample.
    pub offset: f64,
    /// Empty if it is not known.
    pub unit: String,
}

/// One trial, or one part of a recording that was paused.
#[derive(Debug)]
pub struct SegmentMetadata {
    /// At least 1.
    pub frame_count: u64,
    /// The time of the first frame, if it is known.
    pub start_seconds: Option<f64>,
    /// One column with each frame's time in seconds. It overrides `start_seconds`, and may have gaps.
    pub timestamps: Option<BorrowedSamples>,
}

/// A labelled instant or interval.
#[derive(Debug)]
pub struct EventMetadata {
    /// The start time.
    pub onset_seconds: f64,
    /// Zero for an instant.
    pub duration_seconds: f64,
    /// The description.
    pub label: String,
    /// Whether no window may overlap it. If `None`, the label decides, as it does in a file.
    pub is_invalid: Option<bool>,
}

/// The clock of a signal's frames.
pub struct FrameTiming {
    pub frame_count: u64,
    /// The stated rate, or else that of the first segment's timestamps.
    pub sample_rate: Option<f64>,
    pub start_seconds: f64,
    pub segment_starts: Vec<SegmentStart>,
}

impl Metadata {
    pub(super) fn iterate_timestamps(&self) -> impl Iterator<Item = &BorrowedSamples> {
        let segments = self.segments.iter();
        segments.filter_map(|segment| segment.timestamps.as_ref())
    }

    /// Returns neural channels with the stated labels, positions, calibrations and bad flags.
    pub(crate) fn create_channels(&self) -> Vec<Channel> {
        let create_channel = |(column, metadata): (usize, &ChannelMetadata)| {
            let position = metadata.position.filter(|[x, y]| (x + y).is_finite());
            let channel = Channel {
                label: metadata.label.clone(),
                is_bad: metadata.is_bad,
                position,
                ..Channel::new(column, "")
            };
            channel.with_calibration(metadata.gain, metadata.offset, &metadata.unit)
        };
        let channels = self.channels.iter().enumerate();
        channels.map(create_channel).collect()
    }

    pub(crate) fn create_events(&self) -> Vec<Event> {
        let create_event = |metadata: &EventMetadata| {
            let mut event = Event::new(
                metadata.onset_seconds,
                metadata.duration_seconds,
                &metadata.label,
            );
            event.is_invalid = metadata.is_invalid.unwrap_or(event.is_invalid);
            event
        };
        self.events.iter().map(create_event).collect()
    }

    /// Joins the segments, and finds the gaps in their timestamps. If the first segment's start is
    /// not known, it is 0.
    pub(crate) fn compute_timing(&self) -> Result<FrameTiming> {
        let mut timing = FrameTiming {
            frame_count: 0,
            sample_rate: self.sample_rate,
            start_seconds: 0.0,
            segment_starts: Vec::new(),
        };
        for segment in &self.segments {
            let mut start_seconds = segment.start_seconds;
            let mut gaps = Vec::new();
            if let Some(timestamps) = &segment.timestamps {
                let timestamps = timestamps.create_table()?;
                let measured_rate;
                (measured_rate, gaps) = infer_rate_and_gaps(&*timestamps)?;
                let step = measured_rate.map_or(0.0, f64::recip);
                start_seconds = Some(find_start_time(&*timestamps, step)?);
                timing.sample_rate = timing.sample_rate.or(measured_rate);
            }
            start_seconds.take_if(|seconds| !seconds.is_finite());
            if timing.frame_count == 0 {
                timing.start_seconds = *start_seconds.get_or_insert(0.0);
            }
            let elapsed_seconds = start_seconds.map(|seconds| seconds - timing.start_seconds);
            timing.segment_starts.push(SegmentStart {
                frame: timing.frame_count,
                seconds: elapsed_seconds,
            });
            for gap in gaps {
                let addends = elapsed_seconds.zip(gap.seconds);
                timing.segment_starts.push(SegmentStart {
                    frame: timing.frame_count + gap.frame,
                    seconds: addends.map(|(elapsed, offset)| elapsed + offset),
                });
            }
            timing.frame_count += segment.frame_count;
        }
        Ok(timing)
    }
}
