//! Options that describe how to read a recording.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use corral_dataset::{BorrowedInput, Encoding, IndexList, ReadOptions, Source, TimeUnit};
use serde::Deserialize;

use super::checks::{check_positive, check_range, check_required_by};
use super::from_text::parse_option;
use super::values::{ClockTime, Frequency, TimeSpan};

/// The format, the channel selection and the metadata of a recording.
#[derive(Args, Debug, Default, Deserialize)]
#[command(next_help_heading = "Input")]
pub struct InputOptions {
    /// Sample type of a headerless file: int8 to int64, uint8 to uint64, float32 or float64. Append "be" for big-endian
    #[arg(long, value_name = "TYPE")]
    #[serde(deserialize_with = "parse_option")]
    pub dtype: Option<Encoding>,
    /// Number of channels in a headerless file
    #[arg(long, value_name = "N")]
    pub channels: Option<usize>,
    /// Sample rate
    #[arg(long, value_name = "HZ")]
    pub rate: Option<Frequency>,
    /// Skip this many bytes, and read the rest as a headerless file
    #[arg(long, value_name = "N")]
    pub header_bytes: Option<u64>,
    /// Number of lines before the first data row of a text table [default: detected]
    #[arg(long, value_name = "N")]
    pub header_lines: Option<usize>,
    /// 0 if each row is a sample, 1 if each row is a channel
    #[arg(long, value_name = "0|1")]
    pub time_axis: Option<u8>,
    /// The stream, HDF5 dataset or MATLAB variable to read. `corral info` lists them
    #[arg(long, value_name = "NAME")]
    pub stream: Option<String>,
    /// Use only the voxels where this image is not 0
    #[arg(long, value_name = "FILE")]
    pub mask: Option<PathBuf>,
    /// Use the mean of each region that this image labels
    #[arg(long, value_name = "FILE")]
    pub atlas: Option<PathBuf>,
    /// The names of those regions: a table with the columns index and name, a FreeSurfer lookup table, or a list
    #[arg(long, value_name = "FILE")]
    pub atlas_labels: Option<PathBuf>,
    /// Subtract suite2p's neuropil traces, times this factor [default: 0.7 with --dff; otherwise 0]
    #[arg(long, value_name = "FACTOR", allow_negative_numbers = true)]
    pub neuropil: Option<f64>,
    /// Electrode positions: a CSV of label, x and y, probeinterface JSON, mcs60, or standard_1020 for EEG
    #[arg(long, value_name = "FILE")]
    pub layout: Option<PathBuf>,
    /// Use only these channels, in this order, indexed from 0: 0-3,7
    #[arg(long, value_name = "LIST")]
    #[serde(deserialize_with = "parse_option")]
    pub pick: Option<IndexList>,
    /// Exclude these channels, indexed from 0
    #[arg(long, value_name = "LIST")]
    #[serde(deserialize_with = "parse_option")]
    pub drop: Option<IndexList>,
    /// Use only the channels with these labels: Fp1,Fp2
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub pick_labels: Vec<String>,
    /// Exclude the channels with these labels
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub drop_labels: Vec<String>,
    /// Also use the intervals that the file's annotations mark as bad or invalid
    #[arg(long)]
    pub keep_invalid: bool,
    /// Unit of spike times, or of the time column of a text table, if the file does not state it
    #[arg(long, value_name = "s|ms|us|samples")]
    #[serde(deserialize_with = "parse_option")]
    pub time_unit: Option<TimeUnit>,
    /// Start of the time to analyse, on the file's clock [default: the first sample; for spike times, 0 with --duration, or else the file's, or the first spike]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub start: Option<ClockTime>,
    /// Length of the time to analyse [default: until the file's end, or else the last spike]
    #[arg(long, value_name = "TIME")]
    pub duration: Option<TimeSpan>,
}

impl InputOptions {
    /// Returns the source that reads `path`, or `borrowed_input` if there is one.
    pub fn resolve_source(
        &self,
        path: &Path,
        borrowed_input: Option<BorrowedInput>,
    ) -> Result<Source> {
        check_positive("--channels", self.channels)?;
        // Image series have up to four axes.
        check_range("--time-axis", self.time_axis, 0..=3)?;
        check_range("--neuropil", self.neuropil, 0.0..=2.0)?;
        check_required_by(
            "--atlas",
            self.atlas.is_some(),
            &[("--atlas-labels", self.atlas_labels.is_some())],
        )?;
        let read_options = ReadOptions {
            dtype: self.dtype,
            channel_count: self.channels,
            sample_rate: self.rate.map(|rate| rate.hertz),
            header_bytes: self.header_bytes,
            time_axis: self.time_axis,
            pick: self.pick.clone(),
            drop: self.drop.clone(),
            header_lines: self.header_lines,
            stream: self.stream.clone(),
            mask: self.mask.clone(),
            atlas: self.atlas.clone(),
            atlas_labels: self.atlas_labels.clone(),
            neuropil_factor: self.neuropil,
            layout: self.layout.clone(),
            pick_labels: self.pick_labels.clone(),
            drop_labels: self.drop_labels.clone(),
            keep_invalid: self.keep_invalid,
            time_unit: self.time_unit,
            start_seconds: self.start.map(|start| start.seconds),
            duration_seconds: self.duration.map(TimeSpan::seconds),
            borrowed_input,
            ..ReadOptions::default()
        };
        Source::new(path, read_options)
    }
}
