//! An opened input: its samples and its metadata.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::dataset::Dataset;
use crate::dtype::Encoding;
use crate::event::Event;
use crate::finding::Finding;
use crate::image::ImageGrid;
use crate::segment::Segment;
use crate::segy::{SegyLayout, Survey};
use crate::storage::create_memory_dataset;
use crate::stream::StreamInfo;

/// An opened input. All fields except `dataset` are serialized, so a store can send them to a client.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recording {
    /// The samples. Empty after deserialization.
    #[serde(skip, default = "create_empty_dataset")]
    pub dataset: Arc<dyn Dataset>,
    /// The name of the detected file format.
    pub format: String,
    /// The sample encoding in the file.
    pub encoding: Encoding,
    /// The sample rate in Hz, if it is known.
    #[serde(rename = "rate_hz")]
    pub sample_rate: Option<f64>,
    /// What the file says about its samples.
    pub info: RecordingInfo,
    /// The streams that `--stream` can select. Empty if the format has no streams.
    pub streams: Vec<StreamInfo>,
    /// The name of the stream that was opened.
    pub stream: Option<String>,
    /// The grid, if each frame is an image.
    pub image: Option<ImageGrid>,
    /// False if the channels of an image are atlas regions.
    pub(crate) channels_are_voxels: bool,
    /// The lowest and the highest sample that the ADC can produce, if they are known.
    #[serde(rename = "rails")]
    pub saturation_limits: Option<[f64; 2]>,
    /// Whether the y axis of the channel positions points up.
    pub y_points_up: bool,
    /// Every file that the recording depends on.
    pub files: Vec<PathBuf>,
    /// Whether opening or decoding any part requires reading the whole input.
    #[serde(rename = "is_costly")]
    pub requires_full_decode: bool,
    /// The layout and the header summary, if the rows are SEG-Y traces and a survey was requested.
    /// For a SEG-Y model, the summary covers only its first trace.
    pub survey: Option<(SegyLayout, Survey)>,
}

/// The meaning of a recording's frames and channels. Windows, filters, references and reports use
/// only this, whatever the format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordingInfo {
    /// The duration in frames, including invalid ones. This is the dataset's row count, except for
    /// spike times, whose dataset has one row per spike.
    pub frame_count: u64,
    /// The valid frames, in order, split at each gap. There is at least one. For spike times, these
    /// are the observed intervals.
    pub segments: Vec<Segment>,
    /// The selected channels. For a signal they are the dataset's first columns, and have positive
    /// gains.
    pub channels: Vec<Channel>,
    /// The dataset's remaining columns, if a common reference was requested: the good neural
    /// channels that are neither picked nor dropped.
    pub reference_only_channels: Vec<Channel>,
    /// The labels of the channels that are excluded by default, and that the user did not pick.
    pub excluded_channels: Vec<String>,
    /// The file's markers and annotations, in order of onset.
    pub events: Vec<Event>,
    /// What the reader assumed, excluded or found damaged.
    pub findings: Vec<Finding>,
}

impl RecordingInfo {
    /// Describes `frame_count` valid frames without a gap, and no channel.
    pub(crate) fn from_frame_count(frame_count: u64) -> Self {
        Self {
            frame_count,
            segments: vec![Segment::from_frame_count(frame_count)],
            channels: Vec::new(),
            reference_only_channels: Vec::new(),
            excluded_channels: Vec::new(),
            events: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Returns the number of frames in all segments.
    pub fn count_valid_frames(&self) -> u64 {
        self.segments.iter().map(Segment::frame_count).sum()
    }
}

fn create_empty_dataset() -> Arc<dyn Dataset> {
    create_memory_dataset(Vec::new())
}

impl Recording {
    /// Creates a recording with one segment and no other metadata.
    pub(crate) fn from_dataset(
        dataset: Arc<dyn Dataset>,
        format: &str,
        files: Vec<PathBuf>,
    ) -> Self {
        let shape = dataset.shape();
        Self {
            dataset,
            format: format.to_owned(),
            encoding: Encoding::little_endian(shape.dtype),
            sample_rate: None,
            info: RecordingInfo::from_frame_count(shape.row_count),
            streams: Vec::new(),
            stream: None,
            image: None,
            channels_are_voxels: false,
            saturation_limits: None,
            y_points_up: false,
            files,
            requires_full_decode: false,
            survey: None,
        }
    }

    /// Returns [`RecordingInfo::frame_count`].
    pub fn frame_count(&self) -> u64 {
        self.info.frame_count
    }
}
