//! Finds the run of `corral correlate` that computed a run's matrices.

use std::path::{Path, PathBuf};

use corral_common::{ManifestHeader, read_manifest};
use corral_results::{CORRELATIONS_FILE, RunResults};
use serde_json::Value;

/// A run of `corral correlate`, whose settings a run of `corral networks` does not repeat.
pub struct OriginRun {
    pub directory: PathBuf,
    pub manifest: ManifestHeader,
}

impl OriginRun {
    /// Returns `results` itself, or the run that it read. Returns `None` if that one has been removed
    /// or replaced.
    pub fn find(results: &RunResults) -> Option<Self> {
        if results.manifest.job.command == "correlate" {
            return Some(Self {
                directory: results.directory.clone(),
                manifest: results.manifest.clone(),
            });
        }
        let directory = Path::new(results.manifest.job.settings["path"].as_str()?);
        let own_manifest: Value = read_manifest(&results.directory).ok()?;
        let origin_manifest: Value = read_manifest(directory).ok()?;
        let matrices_path = directory.join(CORRELATIONS_FILE);
        let read_checksum = &own_manifest["input_stamps"][matrices_path.to_str()?]["crc32"];
        // A short run may end before it has the checksum of a large input.
        let is_unchanged = if read_checksum.is_null() {
            origin_manifest["started_unix"].as_u64()? <= own_manifest["started_unix"].as_u64()?
        } else {
            *read_checksum == origin_manifest["checksums"][CORRELATIONS_FILE]
        };
        if !is_unchanged {
            return None;
        }
        Some(Self {
            directory: directory.to_owned(),
            manifest: serde_json::from_value(origin_manifest).ok()?,
        })
    }

    pub fn get_settings(&self) -> &Value {
        &self.manifest.job.settings
    }

    /// Returns the distance between consecutive windows, if the run has a `--window`.
    pub fn get_step_frames(&self) -> Option<u64> {
        let step = &self.get_settings()["step"];
        let convert_time = || {
            let rate = self.manifest.metadata["rate_hz"].as_f64()?;
            Some((step["seconds"].as_f64()? * rate).round() as u64)
        };
        step.as_u64().or_else(convert_time)
    }
}
