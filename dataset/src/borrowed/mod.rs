//! Inputs that belong to the calling program, such as the objects of a Python library.
//!
//! These types only describe an input. The readers in `formats` convert them to the streams and
//! spike files that they also read from files.

mod array;
mod metadata;
mod samples;
mod table;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use xxhash_rust::xxh3::Xxh3Default;

pub use self::array::BorrowedArray;
pub use self::metadata::{ChannelMetadata, EventMetadata, Metadata, SegmentMetadata};
pub use self::samples::{BorrowedSamples, ChunkReader, ChunkedSamples};
pub use self::table::{BorrowedTable, ColumnValues, TableColumn};
use crate::time::TimeUnit;

const ARRAY_NAME: &str = "the array";
const TABLE_NAME: &str = "the data frame";
const OBJECT_NAME: &str = "the object";

/// An input that is read from the calling program, and not from a file.
#[derive(Clone, Debug)]
pub enum BorrowedInput {
    /// A matrix whose time axis is not known.
    Array(Arc<BorrowedArray>),
    /// Named columns, which are interpreted as those of a text table are.
    Table(Arc<BorrowedTable>),
    /// A sampled signal and its metadata.
    Signal(Arc<BorrowedSignal>),
    /// Spike times and their metadata.
    Spikes(Arc<BorrowedSpikes>),
}

/// A sampled signal.
#[derive(Debug)]
pub struct BorrowedSignal {
    /// The frames of all segments.
    pub samples: BorrowedSamples,
    /// The rate, the channels, the segments and the events.
    pub metadata: Metadata,
    /// The time of each frame, if the segments do not state their times. It is interpreted as the
    /// time column of a text table is.
    pub time_coordinate: Option<TimeCoordinate>,
}

/// One time for each frame.
#[derive(Debug)]
pub struct TimeCoordinate {
    /// In `unit`.
    pub times: Vec<f64>,
    /// Such as `ms`. Empty if it is not known.
    pub unit: String,
}

/// Spike trains.
#[derive(Debug)]
pub struct BorrowedSpikes {
    /// At least one. If `metadata` has segments, trial i holds frame indices within segment i.
    pub trials: Vec<SpikeTrial>,
    /// `None` if it is not known.
    pub time_unit: Option<TimeUnit>,
    /// The rate, the channels, the events, and the segments of the signal that was sorted.
    pub metadata: Metadata,
}

/// The spikes of one trial or segment.
#[derive(Debug)]
pub struct SpikeTrial {
    /// The times of each channel.
    pub trains: Vec<Vec<f64>>,
    /// The start and the end of the observation, in the unit of the times, if they are known.
    pub observed_interval: Option<[f64; 2]>,
}

impl BorrowedInput {
    /// Returns the text that stands for a path in messages and in `run.json`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Array(_) => ARRAY_NAME,
            Self::Table(_) => TABLE_NAME,
            Self::Signal(_) | Self::Spikes(_) => OBJECT_NAME,
        }
    }

    /// Returns whether `path` starts with the [`name`](Self::name) of a borrowed input.
    pub fn is_name(path: &Path) -> bool {
        let text = path.to_string_lossy();
        [ARRAY_NAME, TABLE_NAME, OBJECT_NAME]
            .iter()
            .any(|name| text.starts_with(name))
    }

    /// Hashes the metadata and every sample. Fails if `cancellation` is set before that is done.
    pub fn compute_fingerprint(&self, cancellation: &AtomicBool) -> Result<String> {
        let mut hasher = Xxh3Default::new();
        if let Self::Array(array) = self {
            array.hash_contents(&mut hasher, cancellation)?;
        } else {
            // This text has every value, except for the contents of arrays and chunks.
            hasher.update(format!("{self:?}").as_bytes());
        }
        for samples in self.list_samples() {
            samples.hash_contents(&mut hasher, cancellation)?;
        }
        Ok(format!("{:016x}", hasher.digest()))
    }

    fn list_samples(&self) -> Vec<&BorrowedSamples> {
        match self {
            Self::Array(_) => Vec::new(),
            Self::Table(table) => Vec::from_iter(&table.samples),
            Self::Signal(signal) => {
                let timestamps = signal.metadata.iterate_timestamps();
                timestamps.chain([&signal.samples]).collect()
            }
            Self::Spikes(spikes) => spikes.metadata.iterate_timestamps().collect(),
        }
    }
}

/// Inputs are equal if they are clones of one another.
impl PartialEq for BorrowedInput {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(left), Self::Array(right)) => Arc::ptr_eq(left, right),
            (Self::Table(left), Self::Table(right)) => Arc::ptr_eq(left, right),
            (Self::Signal(left), Self::Signal(right)) => Arc::ptr_eq(left, right),
            (Self::Spikes(left), Self::Spikes(right)) => Arc::ptr_eq(left, right),
            _ => false,
        }
    }
}
