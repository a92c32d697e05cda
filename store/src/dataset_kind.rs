//! Selects the reader with which a source is opened.

use anyhow::Result;
use corral_dataset::{FileSystem, Recording, Source};
use serde::{Deserialize, Serialize};

/// How the files of a [`Source`] are interpreted.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum DatasetKind {
    /// Sampled signals.
    Signal,
    /// Spike times.
    Spikes,
    /// A series of image volumes.
    Volumes,
    /// Seismic traces, with a summary of all trace headers.
    Survey,
    /// Seismic traces, without that summary.
    Traces,
    /// A velocity model.
    Model,
}

impl DatasetKind {
    pub(crate) fn open_recording(
        self,
        source: &Source,
        file_system: &dyn FileSystem,
    ) -> Result<Recording> {
        match self {
            Self::Signal => source.open(file_system),
            Self::Spikes => source.open_spikes(file_system),
            Self::Volumes => source.open_volumes(file_system),
            Self::Survey | Self::Traces => source.open_traces(file_system, self == Self::Survey),
            Self::Model => source.open_array(file_system),
        }
    }
}
