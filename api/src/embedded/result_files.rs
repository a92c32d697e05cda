//! Opens the result files of any job.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use corral_agent::describe_machine;
use corral_common::bail_usage;
use corral_coordinator::{InMemoryFiles, Manifest, RunDirectory, RunState};
use corral_results::{RunResults, list_variant_directories};
use corral_system::files::AnonymousFile;
use tempfile::TempDir;

use crate::terminal::format::quote_path;

/// A run's results. The files stay readable even if its directory is removed.
pub struct ResultFiles {
    /// The contents of `run.json`.
    pub manifest: Manifest,
    /// The result files, by name. Those of a variant have names such as `dt-10ms/run.json`. Those
    /// of a study's recordings are left out, since there may be too many to keep open.
    pub files: InMemoryFiles,
    /// Where the results are stored.
    pub location: ResultLocation,
}

/// Where a run's results are stored.
pub enum ResultLocation {
    /// Only in the open files.
    Memory,
    /// In an output directory that the user named.
    Directory(PathBuf),
    /// In a directory that must be removed when the results are no longer needed.
    TemporaryDirectory(TempDir),
}

impl ResultFiles {
    /// Takes ownership of the temporary directory that holds the results. It is removed at once
    /// after `correlate` on one recording, whose results are all in the open files.
    pub(super) fn adopt_directory(mut self, directory: TempDir) -> Result<Self> {
        if self.manifest.command() == "correlate" {
            self.copy_to_memory()?;
            self.location = ResultLocation::Memory;
        } else {
            self.location = ResultLocation::TemporaryDirectory(directory);
        }
        Ok(self)
    }

    /// Replaces the files with copies in memory, since NFS cannot remove a directory with open
    /// files. Results that would take over half of the free memory stay on disk until they are closed.
    fn copy_to_memory(&mut self) -> Result<()> {
        let mut total_bytes = 0;
        for file in self.files.values() {
            total_bytes += file.metadata()?.len();
        }
        if total_bytes > describe_machine(None, None).memory_bytes / 2 {
            return Ok(());
        }
        for file in self.files.values_mut() {
            let mut memory_file = AnonymousFile::create_in_memory()?.into_file();
            std::io::copy(file, &mut memory_file)?;
            *file = memory_file;
        }
        Ok(())
    }
}

/// Opens the results of the finished or live run in `directory`.
pub fn open_results(directory: &Path) -> Result<ResultFiles> {
    let manifest = RunDirectory::new(directory).read_manifest()?;
    if matches!(manifest.command(), "correlate" | "networks") {
        validate_networks(directory)?;
    } else if manifest.status.state != RunState::Done {
        let path = quote_path(directory);
        bail_usage!(
            "the run in {path} is not done\n  \
             help: see `corral status {path}`, and finish it with `corral resume {path}`"
        );
    }
    let is_study = manifest.command() == "study";
    let mut files = InMemoryFiles::new();
    for name in &manifest.results {
        if is_study && name.contains('/') {
            continue;
        }
        // A result may be a directory, and a live run has not yet created every file.
        let path = directory.join(name);
        if path.is_file() {
            let file =
                File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
            files.insert(name.clone(), file);
        }
    }
    Ok(ResultFiles {
        manifest,
        files,
        location: ResultLocation::Directory(std::path::absolute(directory)?),
    })
}

/// Fails unless the matrices and tables in `directory`, or in each of its variants, are valid.
fn validate_networks(directory: &Path) -> Result<()> {
    let variant_names = list_variant_directories(directory)?;
    if variant_names.is_empty() {
        RunResults::open(directory)?;
    }
    variant_names
        .iter()
        .try_for_each(|name| validate_networks(&directory.join(name)))
}
