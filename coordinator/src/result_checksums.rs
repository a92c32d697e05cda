//! The checksums of a finished run's results, by which damage to them is detected.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use corral_common::MANIFEST_FILE_NAME;
use corral_dataset::{FileSystem, LocalFileSystem};
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::provenance::list_nested_files;
use crate::{Manifest, Plan, RunDirectory};

/// The CRC-32 of the output files that have been read already, by path.
pub(crate) type KnownChecksums = HashMap<PathBuf, u32>;

/// Computes the checksums of the results `names` of `plan`, which are in `directory`. The results of a
/// study's recordings are left to their own manifests, but a run with variants is verified as a whole.
pub(crate) fn compute_result_checksums(
    directory: &Path,
    names: &[String],
    plan: &Plan,
    known_checksums: &KnownChecksums,
) -> Result<BTreeMap<String, u32>> {
    let has_checksum = |name: &&String| match name.rsplit_once('/') {
        Some((_, file_name)) => !plan.variants.is_empty() && file_name != MANIFEST_FILE_NAME,
        None => !plan.editable_results.contains(name),
    };
    names
        .par_iter()
        .filter(has_checksum)
        .map(|name| {
            let checksum = match known_checksums.get(&directory.join(name)) {
                Some(&checksum) => checksum,
                None => compute_checksum(directory, name, None)?,
            };
            Ok((name.clone(), checksum))
        })
        .collect()
}

/// Returns the CRC-32 of the file `name` in `directory`. For a subdirectory, returns a hash of the
/// names and CRCs of its files, or of those that are in `inventory` if there is one.
fn compute_checksum(
    directory: &Path,
    name: &str,
    inventory: Option<&HashSet<PathBuf>>,
) -> Result<u32> {
    // A relative path that contains a colon would be taken for a path at a store.
    let directory = std::path::absolute(directory)?;
    let path = directory.join(name);
    if !path.is_dir() {
        return LocalFileSystem.compute_checksum(&path);
    }
    let files: Vec<PathBuf> = list_nested_files(&path, &directory)
        .filter(|file| inventory.is_none_or(|inventory| inventory.contains(file)))
        .collect();
    files
        .par_iter()
        .map(|file| {
            let crc = LocalFileSystem.compute_checksum(&directory.join(file))?;
            Ok(xxh3_64_with_seed(file.as_os_str().as_encoded_bytes(), crc.into()) as u32)
        })
        .try_reduce(|| 0, |left, right| Ok(left ^ right))
}

impl RunDirectory {
    /// Fails if a `.npy` result of the finished run differs from its checksum. A missing array, or
    /// a missing or invalid manifest, is left to the reader to report.
    pub fn verify_result_arrays(&self) -> Result<()> {
        let Ok(manifest) = self.read_manifest() else {
            return Ok(());
        };
        for (name, &expected) in &manifest.checksums {
            let path = self.path().join(name);
            if !name.ends_with(".npy") || !path.is_file() {
                continue;
            }
            let actual = compute_checksum(self.path(), name, None)?;
            ensure!(
                actual == expected,
                "{} is damaged or was edited: its CRC-32 is {actual:08x}, not {expected:08x}\n  \
                 help: repeat the run's command to restore it",
                path.display()
            );
        }
        Ok(())
    }

    /// Returns the first result in the `manifest` of a finished run that is missing, or differs
    /// from its checksum.
    pub(crate) fn find_damaged_result<'a>(&self, manifest: &'a Manifest) -> Option<&'a String> {
        let inventory = self.read_inventory();
        let is_damaged = |name: &&String| match manifest.checksums.get(*name) {
            Some(&expected) => {
                compute_checksum(self.path(), name, inventory.as_ref()).ok() != Some(expected)
            }
            None => !self.path().join(name).exists(),
        };
        manifest.results.par_iter().find_first(is_damaged)
    }

    /// Saves those of the published results `names` that differ from their checksums, because the
    /// user may have edited them. Returns those that have no checksum.
    pub(crate) fn save_modified_results(&self, names: &[&str]) -> Result<Vec<String>> {
        let mut unverified_names = Vec::new();
        let mut checksums_by_parent = HashMap::new();
        for name in names {
            let (parent, file_name) = name.rsplit_once('/').unwrap_or(("", name));
            let directory = Self::new(&self.path().join(parent));
            let checksums = checksums_by_parent.entry(parent).or_insert_with(|| {
                let manifest = directory.read_manifest();
                manifest.map_or_default(|manifest| manifest.checksums)
            });
            let Some(&expected) = checksums.get(file_name) else {
                unverified_names.push(name.to_string());
                continue;
            };
            if let Ok(actual) = compute_checksum(directory.path(), file_name, None)
                && actual != expected
            {
                self.save_result(name, actual)?;
            }
        }
        Ok(unverified_names)
    }

    /// Saves those of the published results `names` that differ from their unpublished versions.
    pub(crate) fn save_differing_results(&self, names: &[String]) -> Result<()> {
        for name in names {
            if let Ok(actual) = compute_checksum(self.path(), name, None)
                && compute_checksum(&self.partial_directory(), name, None).ok() != Some(actual)
            {
                self.save_result(name, actual)?;
            }
        }
        Ok(())
    }

    fn save_result(&self, name: &str, checksum: u32) -> Result<()> {
        let path = self.path().join(name);
        let backup_directory = self.modified_directory().join(format!("{checksum:08x}"));
        let mut files: Vec<PathBuf> = list_nested_files(&path, self.path()).collect();
        if path.is_file() {
            files.push(name.into());
        }
        for file in files {
            let source = self.path().join(&file);
            let target = backup_directory.join(&file);
            if target.exists() {
                continue;
            }
            fs::create_dir_all(target.parent().unwrap_or(&backup_directory))
                .and_then(|()| {
                    fs::hard_link(&source, &target)
                        .or_else(|_| fs::copy(&source, &target).map(drop))
                })
                .with_context(|| {
                    format!("cannot save {} as {}", source.display(), target.display())
                })?;
        }
        tracing::warn!(
            "{} will be written again; its modified version is saved as {}",
            path.display(),
            backup_directory.join(name).display()
        );
        Ok(())
    }
}
