//! The [`Hierarchy`] trait, through which one reader handles a layout in both HDF5 and Zarr.

use anyhow::{Context, Result};
use corral_common::format_thousands;

use crate::finding::FindingKind;
use crate::stream::Stream;
use crate::timeline::{find_start_time, infer_rate_and_gaps};

/// The attributes in which an array of no known layout may state its rate, in Hz.
pub const SAMPLE_RATE_ATTRIBUTES: [&str; 6] = [
    "rate",
    "fs",
    "sampling_rate",
    "sample_rate",
    "sampling_frequency",
    "sfreq",
];

/// A tree of groups and arrays with attributes. A path starts with `/`, or is empty for the root.
/// Links are followed.
pub trait Hierarchy {
    /// Returns the path of each group once, and that of each link whose target cannot be opened.
    fn list_groups(&self) -> Result<Vec<String>>;

    /// Returns whether `path` names a group, an array or a link, even if it cannot be opened.
    fn contains(&self, path: &str) -> bool;

    /// Returns an empty string if the attribute is missing or not a string.
    fn read_string_attribute(&self, path: &str, name: &str) -> Result<String>;

    /// Returns `None` if the attribute is missing or not a number.
    fn read_number_attribute(&self, path: &str, name: &str) -> Result<Option<f64>>;

    fn read_shape(&self, path: &str) -> Result<Vec<u64>>;

    /// Reads a small array of numbers or booleans, in row-major order.
    fn read_numbers(&self, path: &str) -> Result<Vec<f64>>;

    /// Reads a small array of strings.
    fn read_strings(&self, path: &str) -> Result<Vec<String>>;

    /// Opens an array of measurements whose first axis is time. The stream says which frames were
    /// never written.
    fn open_samples(&self, path: &str) -> Result<Stream>;
}

impl dyn Hierarchy + '_ {
    /// Returns `None` if there is no such array. One that cannot be read is an error.
    pub fn read_optional_numbers(&self, path: &str) -> Result<Option<Vec<f64>>> {
        self.contains(path)
            .then(|| self.read_numbers(path))
            .transpose()
    }

    /// Reads a small array of strings or numbers as text.
    pub fn read_labels(&self, path: &str) -> Result<Vec<String>> {
        match self.read_numbers(path) {
            Ok(numbers) => Ok(numbers.iter().map(f64::to_string).collect()),
            Err(_) => self.read_strings(path),
        }
    }

    /// Sets the start, the rate and the gaps of `stream` from the array at `path`, which has the
    /// time of each frame in seconds. A frame whose time was not written is invalid.
    pub fn apply_timestamps(&self, path: &str, stream: &mut Stream) -> Result<()> {
        let timestamps = self
            .open_samples(path)
            .with_context(|| format!("cannot read {path}"))?;
        let timestamp_count = timestamps.table.layout().row_count;
        if timestamp_count > 0 {
            (stream.sample_rate, stream.segment_starts) = infer_rate_and_gaps(&*timestamps.table)?;
            let step = stream.sample_rate.map_or(0.0, f64::recip);
            stream.start_seconds = find_start_time(&*timestamps.table, step)?;
        }
        stream.invalid_frames.extend(timestamps.invalid_frames);
        let frame_count = stream.table.layout().row_count;
        if timestamp_count < frame_count {
            stream.invalid_frames.push(timestamp_count..frame_count);
            let message = format!(
                "{path} has the times of only the first {} of {} samples",
                format_thousands(timestamp_count),
                format_thousands(frame_count)
            );
            stream.add_finding(FindingKind::Inconsistent, message);
        }
        Ok(())
    }
}
