//! The user's options for reading an input.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::borrowed::BorrowedInput;
use crate::built_in_layout::find_built_in_layout;
use crate::dtype::Encoding;
use crate::index_list::IndexList;
use crate::segy::VirtualSegySpec;
use crate::time::TimeUnit;

/// Supplies the metadata that a file lacks, and selects the part of it to read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReadOptions {
    /// `--dtype`: the sample encoding of a headerless file.
    pub dtype: Option<Encoding>,
    /// `--channels`: the number of channels in a headerless file.
    #[serde(rename = "channels")]
    pub channel_count: Option<usize>,
    /// `--rate`: the sample rate in Hz. Overrides the rate in the file.
    #[serde(rename = "rate")]
    pub sample_rate: Option<f64>,
    /// `--header-bytes`: the bytes to skip. If set, any file is read as headerless binary.
    pub header_bytes: Option<u64>,
    /// `--header-lines`: the number of lines before the first data row of a text file.
    pub header_lines: Option<usize>,
    /// `--time-axis`: the array axis that is time.
    pub time_axis: Option<u8>,
    /// `--stream`: the stream to read from a file that has several.
    pub stream: Option<String>,
    /// `--mask`: an image whose nonzero voxels are read.
    pub mask: Option<PathBuf>,
    /// `--atlas`: an image of region labels. Each channel is then the mean of one region.
    pub atlas: Option<PathBuf>,
    /// `--atlas-labels`: a table of the names of the atlas's regions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub atlas_labels: Option<PathBuf>,
    /// `--neuropil`: the factor with which suite2p's neuropil traces are subtracted.
    #[serde(rename = "neuropil", default, skip_serializing_if = "Option::is_none")]
    pub neuropil_factor: Option<f64>,
    /// Whether that factor has suite2p's default, if it is not set and the input has such traces.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prefers_neuropil_subtraction: bool,
    /// `--layout`: a file of electrode positions, or the name of a built-in layout.
    pub layout: Option<PathBuf>,
    /// `--pick`: the indices of the channels to read, in order.
    pub pick: Option<IndexList>,
    /// `--drop`: the indices of the channels to exclude.
    pub drop: Option<IndexList>,
    /// `--pick-labels`: the labels of the channels to read, in order.
    pub pick_labels: Vec<String>,
    /// `--drop-labels`: the labels of the channels to exclude.
    pub drop_labels: Vec<String>,
    /// `--time-unit`: the unit of spike times.
    pub time_unit: Option<TimeUnit>,
    /// `--start`: the start of the analysed time, on the file's clock.
    #[serde(rename = "start_s", default, skip_serializing_if = "Option::is_none")]
    pub start_seconds: Option<f64>,
    /// `--duration`: the length of the analysed time.
    #[serde(rename = "duration_s")]
    pub duration_seconds: Option<f64>,
    /// `--keep-invalid`: whether the intervals that the file's annotations mark as invalid are read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_invalid: bool,
    /// Whether the dataset also has the columns of
    /// [`reference_only_channels`](crate::RecordingInfo::reference_only_channels).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reads_reference_channels: bool,
    /// For a series of 3-D files: the files after the first.
    #[serde(
        rename = "more_volumes",
        default,
        skip_serializing_if = "Vec::is_empty"
    )]
    pub additional_volumes: Vec<PathBuf>,
    /// For SEG-Y: the one-based byte position of each header field that is not at its standard one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub trace_fields: BTreeMap<String, u16>,
    /// For SEG-Y: the processing that is applied to the traces as they are read.
    #[serde(rename = "shaping", default, skip_serializing_if = "Option::is_none")]
    pub virtual_segy: Option<Box<VirtualSegySpec>>,
    /// Whether the file is still being written, so that its last frame may be incomplete.
    #[serde(skip)]
    pub is_growing: bool,
    /// An array or an object to read instead of a file. The source's path is then only a display name.
    #[serde(skip)]
    pub borrowed_input: Option<BorrowedInput>,
}

impl ReadOptions {
    pub(crate) fn selects_channels(&self) -> bool {
        self.pick.is_some()
            || self.drop.is_some()
            || !self.pick_labels.is_empty()
            || !self.drop_labels.is_empty()
    }

    /// Returns whether `--start` or `--duration` is given. The reader of signals rejects them.
    pub fn has_time_span(&self) -> bool {
        self.start_seconds.is_some() || self.duration_seconds.is_some()
    }

    /// Returns the paths of the mask, atlas, labels, layout and wavelet files that are set.
    pub fn sidecar_paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let layout = self
            .layout
            .as_mut()
            .filter(|path| find_built_in_layout(path).is_none());
        let wavelet = self
            .virtual_segy
            .as_mut()
            .and_then(|spec| spec.wavelet.as_mut());
        let labels = self.atlas_labels.as_mut();
        [
            self.mask.as_mut(),
            self.atlas.as_mut(),
            labels,
            layout,
            wavelet,
        ]
        .into_iter()
        .flatten()
    }
}
