//! The registration point for the implementation of virtual datasets.
//!
//! Computing their traces needs seismic signal processing, which this crate does not depend on.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};

use super::geometry::ElevationRange;
use super::reading_version::ReadingVersion;
use super::virtual_spec::{SegyFile, VirtualSegySpec};
use crate::finding::Finding;
use crate::storage::ReadAt;

/// What the inputs of a virtual dataset say, and its own bytes do not.
#[derive(Default)]
pub struct VirtualInputSummary {
    /// The findings about the input files.
    pub findings: Vec<Finding>,
    /// The elevations of the selected traces.
    pub elevations: ElevationRange,
    /// Whether the measurement system of any input is feet.
    pub is_in_feet: bool,
    /// The rules that the bytes of the virtual dataset depend on.
    pub reading_version: ReadingVersion,
}

impl VirtualInputSummary {
    /// Adds the inputs of a virtual dataset that reads this one.
    pub(crate) fn merge(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.is_in_feet |= other.is_in_feet;
        self.elevations = self.elevations.union(other.elevations);
        self.reading_version = self.reading_version.max(other.reading_version);
    }
}

/// Returns the SEG-Y file that results from applying `spec` to `files`. `wavelet` holds the samples
/// of the file that `spec` names.
pub type OpenVirtualSegyFn = fn(
    spec: &VirtualSegySpec,
    files: Vec<SegyFile>,
    wavelet: Option<Vec<f64>>,
) -> Result<(Arc<dyn ReadAt>, VirtualInputSummary)>;

static IMPLEMENTATION: OnceLock<OpenVirtualSegyFn> = OnceLock::new();

/// Sets the function that opens virtual datasets in this process. Later calls have no effect.
pub fn register_virtual_segy(implementation: OpenVirtualSegyFn) {
    IMPLEMENTATION.get_or_init(|| implementation);
}

/// Calls the registered [`OpenVirtualSegyFn`]. Fails if there is none.
pub fn open_virtual_segy(
    spec: &VirtualSegySpec,
    files: Vec<SegyFile>,
    wavelet: Option<Vec<f64>>,
) -> Result<(Arc<dyn ReadAt>, VirtualInputSummary)> {
    let implementation = IMPLEMENTATION.get().context(
        "virtual SEG-Y datasets are not registered in this program\n  \
         help: call corral_jobs::register_formats at start-up",
    )?;
    implementation(spec, files, wavelet)
}
