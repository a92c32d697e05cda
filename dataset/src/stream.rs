//! What a format reader returns: stored samples and their metadata.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use corral_common::format_thousands;
use serde::{Deserialize, Serialize};

use crate::channel::{Channel, ChannelKind};
use crate::event::Event;
use crate::finding::{Finding, FindingKind};
use crate::image::ImageGrid;
use crate::storage::Table;
use crate::timeline::SegmentStart;

/// One table of samples in a file, before channel selection.
pub struct Stream {
    pub table: Arc<dyn Table>,
    /// In Hz.
    pub sample_rate: Option<f64>,
    /// The channels of every kind, in the order of their indices. If `None`, every column is a
    /// neural channel with the template's calibration.
    pub channels: Option<Vec<Channel>>,
    pub channel_template: Channel,
    /// The labels of the file's channels that `table` cannot supply, so they cannot be picked.
    pub excluded_channels: Vec<String>,
    /// The first frame after each gap.
    pub segment_starts: Vec<SegmentStart>,
    /// The time of the first frame on the clock of the file's events.
    pub start_seconds: f64,
    /// Markers and annotations, in any order.
    pub events: Vec<Event>,
    /// The frames that hold no measurement, such as zero fill, in any order.
    pub invalid_frames: Vec<Range<u64>>,
    pub image: Option<ImageGrid>,
    /// For CIFTI: the mesh or the voxel grid of each structure that the channels' labels refer to.
    pub structure_grids: BTreeMap<String, String>,
    /// The lowest and the highest sample that the ADC can produce.
    pub saturation_limits: Option<[f64; 2]>,
    pub y_points_up: bool,
    /// Whether opening or decoding requires reading the whole file. Agents should not repeat that.
    pub requires_full_decode: bool,
    pub findings: Vec<Finding>,
}

impl Stream {
    /// Creates a stream without metadata. The saturation limits are those of the sample type.
    pub fn new(table: Arc<dyn Table>) -> Self {
        Self {
            saturation_limits: table.layout().encoding.dtype.saturation_limits(),
            table,
            sample_rate: None,
            channels: None,
            channel_template: Channel::new(0, ""),
            excluded_channels: Vec::new(),
            segment_starts: Vec::new(),
            image: None,
            structure_grids: BTreeMap::new(),
            y_points_up: false,
            requires_full_decode: false,
            start_seconds: 0.0,
            events: Vec::new(),
            invalid_frames: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Sets the channels. Those for which `is_signal` is false are numbered after the others, and
    /// are auxiliary unless they are already marked otherwise.
    pub fn set_channels(&mut self, channels: Vec<Channel>, is_signal: impl Fn(&Channel) -> bool) {
        let (mut signals, others): (Vec<_>, Vec<_>) = channels.into_iter().partition(is_signal);
        for mut channel in others {
            if channel.is_good_neural() {
                channel.kind = ChannelKind::Auxiliary;
            }
            signals.push(channel);
        }
        self.channels = Some(signals);
    }

    pub fn add_finding(&mut self, kind: FindingKind, message: impl Into<String>) {
        self.findings.push(Finding::new(kind, message));
    }

    /// Adds a finding if the table has fewer frames than the file's header declares.
    pub fn warn_if_truncated(&mut self, declared_frame_count: u64) {
        let frame_count = self.table.layout().row_count;
        if frame_count < declared_frame_count {
            self.add_finding(
                FindingKind::Truncated,
                format!(
                    "the file is truncated: it holds {} of the {} samples that it declares",
                    format_thousands(frame_count),
                    format_thousands(declared_frame_count)
                ),
            );
        }
    }

    /// Returns the finding that the file is truncated, if there is one.
    pub fn find_truncation(&self) -> Option<&Finding> {
        let mut findings = self.findings.iter();
        findings.find(|finding| finding.kind == FindingKind::Truncated)
    }

    /// Creates the channel of a column that the file does not describe. Its label is the column
    /// index, or the coordinates of its pixel or voxel.
    pub fn create_default_channel(&self, column: usize) -> Channel {
        let coordinates = self.image.as_ref().map(|grid| grid.unravel_index(column));
        let label = match coordinates.as_deref() {
            None => column.to_string(),
            Some([x, y]) => format!("y{y},x{x}"),
            Some(coordinates) => coordinates
                .iter()
                .map(usize::to_string)
                .collect::<Vec<_>>()
                .join(","),
        };
        let position =
            coordinates.map(|coordinates| [coordinates[0] as f64, coordinates[1] as f64]);
        Channel {
            column,
            label,
            position,
            ..self.channel_template.clone()
        }
    }
}

/// Describes one of the streams in a file, which `--stream` can select.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamInfo {
    /// The value for `--stream`.
    pub name: String,
    /// A summary, such as the stream's shape.
    #[serde(rename = "about")]
    pub description: String,
    /// Whether the stream looks like the recording itself, and not like auxiliary data.
    #[serde(rename = "plausible")]
    pub is_plausible: bool,
    /// Whether the stream is a well, plane or series. A study treats each as one recording.
    #[serde(rename = "separate_recording")]
    pub is_separate_recording: bool,
}

impl StreamInfo {
    /// Creates a description from its fields.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        is_plausible: bool,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            is_plausible,
            is_separate_recording: false,
        }
    }

    /// Describes a well, plane or series.
    pub fn new_separate_recording(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self {
            is_separate_recording: true,
            ..Self::new(name, description, true)
        }
    }
}

impl fmt::Display for StreamInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = self.name.replace(char::is_control, " ");
        let description = self.description.replace(char::is_control, " ");
        write!(formatter, "{name}  ({description})")
    }
}
