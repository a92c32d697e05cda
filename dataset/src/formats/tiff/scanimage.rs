//! ScanImage. Each scanned frame has one page for each saved channel. The frames run through a
//! cycle: each depth, perhaps several times, and then the flyback of the focus.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use tiff::tags::Tag;

use super::hyperstack::{Axis, AxisKind, Hyperstack, select_plane};
use super::page::{Page, open_frames};
use crate::formats::candidate::Candidate;
use crate::formats::header_text::parse_setting;
use crate::stream::Stream;
use crate::timeline::{SegmentStart, push_segment_start};

/// What precedes a setting's name, depending on the version.
const PREFIXES: [&str; 5] = [
    "SI.",
    "scanimage.SI.",
    "scanimage.SI5.",
    "scanimage.SI4.",
    "state.",
];

/// The settings of an acquisition, without their prefix. Lookups take a name for each version.
pub struct Settings<'a>(HashMap<&'a str, &'a str>);

impl<'a> Settings<'a> {
    /// Returns `None` unless ScanImage wrote `texts`.
    pub fn parse(texts: &'a [String]) -> Option<Self> {
        let lines = texts.iter().flat_map(|text| text.split(['\n', '\r']));
        let settings: HashMap<_, _> = lines
            .filter_map(|line| {
                let (key, value) = line.split_once('=')?;
                let name = PREFIXES
                    .iter()
                    .find_map(|prefix| key.trim().strip_prefix(prefix))?;
                Some((name, value.trim().trim_matches('\'')))
            })
            .collect();
        (!settings.is_empty()).then_some(Self(settings))
    }

    fn get_text(&self, names: &[&str]) -> Option<&'a str> {
        names.iter().find_map(|name| self.0.get(name).copied())
    }

    fn get_flag(&self, names: &[&str]) -> Option<bool> {
        self.get_text(names)
            .map(|text| ["true", "1"].contains(&text))
    }

    /// Skips values such as `[]`, `Inf` and 0.
    fn get_count(&self, names: &[&str]) -> Option<u64> {
        let mut values = names.iter().filter_map(|name| self.0.get(name));
        values
            .find_map(|text| text.parse::<u32>().ok().filter(|&count| count > 0))
            .map(u64::from)
    }

    fn count_channels(&self) -> u64 {
        let Some(list) = self.get_text(&["hChannels.channelSave", "channelsSave"]) else {
            return self.get_count(&["acq.numberOfChannelsSave"]).unwrap_or(1);
        };
        let numbers = list.split(|c: char| !c.is_ascii_digit());
        numbers.filter(|number| !number.is_empty()).count().max(1) as u64
    }

    fn get_frame_rate(&self) -> Option<f64> {
        let text = self.get_text(&[
            "hRoiManager.scanFrameRate",
            "scanFrameRate",
            "acq.frameRate",
        ])?;
        text.parse()
            .ok()
            .filter(|rate: &f64| rate.is_normal() && *rate > 0.0)
    }
}

/// The order of the scanned frames.
struct Cycle {
    slice_count: u64,
    frames_per_slice: u64,
    /// Includes the flyback frames.
    frame_count: u64,
    /// Whether the focus moves without interrupting the scan.
    is_fast: bool,
}

impl Cycle {
    const SINGLE_PLANE: Self = Self {
        slice_count: 1,
        frames_per_slice: 1,
        frame_count: 1,
        is_fast: true,
    };

    fn parse(settings: &Settings) -> Self {
        if settings.get_flag(&["hStackManager.enable"]) == Some(false) {
            return Self::SINGLE_PLANE;
        }
        let slice_count = settings.get_count(&[
            "hStackManager.actualNumSlices",
            "hStackManager.numSlices",
            "stackNumSlices",
            "acq.numberOfZSlices",
        ]);
        let slice_count = slice_count.unwrap_or(1);
        let is_fast = match settings.get_text(&["hStackManager.stackMode"]) {
            Some(mode) => mode == "fast",
            None => settings.get_flag(&["hFastZ.enable", "fastZEnable"]) == Some(true),
        };
        if !is_fast {
            let names = [
                "hStackManager.framesPerSlice",
                "acqNumFrames",
                "acq.numberOfFrames",
            ];
            return match settings.get_count(&names) {
                Some(frames_per_slice) if slice_count > 1 => Self {
                    slice_count,
                    frames_per_slice,
                    frame_count: slice_count * frames_per_slice,
                    is_fast,
                },
                _ => Self::SINGLE_PLANE,
            };
        }
        let imaged_count = settings.get_count(&["hStackManager.numFramesPerVolume"]);
        let imaged_count = imaged_count.unwrap_or(slice_count);
        let flyback_count = settings.get_count(&["hFastZ.numDiscardFlybackFrames"]);
        let frame_count = settings.get_count(&[
            "hStackManager.numFramesPerVolumeWithFlyback",
            "hFastZ.numFramesPerVolume",
        ]);
        let frame_count = frame_count.unwrap_or(imaged_count + flyback_count.unwrap_or(0));
        if slice_count == 1 && imaged_count == frame_count {
            return Self::SINGLE_PLANE;
        }
        Self {
            slice_count,
            frames_per_slice: (imaged_count / slice_count).max(1),
            frame_count,
            is_fast,
        }
    }
}

/// A scanned frame, or the mean of several.
#[derive(Clone, Copy)]
struct SavedFrame {
    first_page: usize,
    /// The index of the first scanned frame within the acquisition, which may span several files.
    scan_index: u64,
    seconds: Option<f64>,
}

pub fn open_stack(file: &Candidate, pages: &[Page], settings: &Settings) -> Result<Stream> {
    let channel_count = settings.count_channels();
    let cycle = Cycle::parse(settings);
    let names = [
        "hScan2D.logAverageFactor",
        "loggingAverageFactor",
        "logAverageFactor",
    ];
    let average_count = settings.get_count(&names).unwrap_or(1);
    ensure!(
        cycle.frame_count == 1
            || (cycle.frame_count.is_multiple_of(average_count)
                && cycle.frames_per_slice.is_multiple_of(average_count)),
        "its pages mix depths: each is the mean of {average_count} frames, \
         but there are {} for each depth and {} for each volume",
        cycle.frames_per_slice,
        cycle.frame_count
    );
    let hyperstack = Hyperstack::new(vec![
        Axis {
            kind: AxisKind::Channel,
            length: channel_count,
        },
        Axis {
            kind: AxisKind::Slice,
            length: cycle.slice_count,
        },
        Axis {
            kind: AxisKind::Time,
            length: u64::MAX,
        },
    ])?;

    let mut frames_by_slice = vec![Vec::new(); cycle.slice_count as usize];
    for frame in list_saved_frames(pages, channel_count as usize, average_count)? {
        let slice = frame.scan_index % cycle.frame_count / cycle.frames_per_slice;
        if let Some(frames) = frames_by_slice.get_mut(slice as usize) {
            frames.push(frame);
        }
    }
    let planes = (0..hyperstack.plane_count).filter_map(|plane| {
        let frames = &frames_by_slice[(plane / channel_count) as usize];
        let stream = hyperstack.describe_plane(None, plane, frames.len() as u64);
        (!frames.is_empty()).then_some((stream, (frames, (plane % channel_count) as usize)))
    });
    let (frames, channel) = select_plane(file, planes.collect())?;
    let plane_pages = frames
        .iter()
        .map(|frame| pages[frame.first_page + channel].clone());
    let mut stream = open_frames(plane_pages.collect())?;

    // A plane has either one frame in each cycle, or a burst of consecutive frames.
    let has_bursts = cycle.frame_count == 1 || cycle.frames_per_slice > average_count;
    let scan_step = if has_bursts {
        average_count
    } else {
        cycle.frame_count
    };
    let frame_rate = settings
        .get_frame_rate()
        .filter(|_| has_bursts || cycle.is_fast);
    stream.sample_rate = frame_rate.map(|rate| rate / scan_step as f64);
    let scanned_seconds = frame_rate.map(|rate| frames[0].scan_index as f64 / rate);
    stream.start_seconds = frames[0].seconds.or(scanned_seconds).unwrap_or(0.0);
    stream.segment_starts = find_gaps(frames, scan_step, frame_rate)?;
    Ok(stream)
}

/// Lists the frames that have a page for every channel. Their numbers and times are used only if
/// they are consistent, because some programs copy the first description to every page.
fn list_saved_frames(
    pages: &[Page],
    channel_count: usize,
    average_count: u64,
) -> Result<Vec<SavedFrame>> {
    let mut frames = Vec::new();
    let mut numbered_frames = Vec::new();
    for index in 0..pages.len() / channel_count {
        let first_page = index * channel_count;
        frames.push(SavedFrame {
            first_page,
            scan_index: index as u64 * average_count,
            seconds: None,
        });
        let description = pages[first_page]
            .read_texts(&[Tag::ImageDescription])?
            .concat();
        // A page has the number, from 1, of the last frame in its mean.
        let number = parse_setting::<u64>(&description, "frameNumberAcquisition")
            .or_else(|_| parse_setting(&description, "frameNumbers"));
        if let Some(scan_index) = number
            .ok()
            .and_then(|number| number.checked_sub(average_count))
        {
            let seconds = parse_setting(&description, "frameTimestamps_sec").ok();
            numbered_frames.push(SavedFrame {
                first_page,
                scan_index,
                seconds,
            });
        }
    }
    let is_consistent = numbered_frames.len() == frames.len()
        && numbered_frames.array_windows().all(|[frame, next]| {
            next.scan_index != frame.scan_index && next.scan_index.is_multiple_of(average_count)
        });
    Ok(if is_consistent {
        numbered_frames
    } else {
        frames
    })
}

/// Finds the frames that are not `scan_step` scanned frames after their predecessor, or that are
/// late by over half of that time.
fn find_gaps(
    frames: &[SavedFrame],
    scan_step: u64,
    frame_rate: Option<f64>,
) -> Result<Vec<SegmentStart>> {
    let mut segment_starts = Vec::new();
    for (frame, [previous, next]) in (1..).zip(frames.array_windows()) {
        let measure_seconds = |origin: &SavedFrame| match (origin.seconds, next.seconds) {
            (Some(start), Some(end)) => Some(end - start),
            _ => Some(next.scan_index.checked_sub(origin.scan_index)? as f64 / frame_rate?),
        };
        let is_late = measure_seconds(previous)
            .zip(frame_rate)
            .is_some_and(|(seconds, rate)| seconds * rate > 1.5 * scan_step as f64);
        if is_late || next.scan_index.checked_sub(previous.scan_index) != Some(scan_step) {
            let seconds = measure_seconds(&frames[0]);
            push_segment_start(&mut segment_starts, SegmentStart { frame, seconds })?;
        }
    }
    Ok(segment_starts)
}
