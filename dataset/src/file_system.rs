//! The [`FileSystem`] trait, which hides whether a file is local or at a store.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_common::{bail_usage, format_thousands};

use crate::checksum::compute_ranges_crc;
use crate::file_tree::list_local_directory;
use crate::fingerprint::FileIdentity;
use crate::site_path::SitePath;
use crate::storage::{DiskFile, ReadAt};

/// The most files in one input.
const MAX_INPUT_FILES: usize = 10_000;

/// Access to files as they are stored. Stripe manifests and virtual datasets are not interpreted.
pub trait FileSystem: Sync {
    /// Opens a regular file for reading.
    fn open(&self, path: &Path) -> Result<Arc<dyn ReadAt>>;

    /// Returns a handle to this file system that a dataset can keep.
    fn to_shared(&self) -> Arc<dyn FileSystem + Send>;

    /// Reads the identity of a regular file, or of a directory with the files below it.
    fn read_identity(&self, path: &Path) -> Result<FileIdentity>;

    /// Returns the entry names of a directory, or `None` if `path` is not a directory.
    fn list_directory(&self, path: &Path) -> Result<Option<Vec<String>>>;

    /// Computes the CRC-32 of a file, on the machine that stores it.
    fn compute_checksum(&self, path: &Path) -> Result<u32> {
        let file = self.open(path)?;
        let whole_file = Range {
            start: 0,
            end: file.size(),
        };
        compute_ranges_crc(&*file, &[whole_file])
    }
}

/// The files of this machine. Opening a [`SitePath`] is a usage error.
pub struct LocalFileSystem;

impl FileSystem for LocalFileSystem {
    fn open(&self, path: &Path) -> Result<Arc<dyn ReadAt>> {
        if let Some(SitePath { site, .. }) = SitePath::parse(path) {
            bail_usage!(
                "{} is at the store {site}, which cannot be used here",
                path.display()
            );
        }
        Ok(Arc::new(DiskFile::open(path)?))
    }

    fn to_shared(&self) -> Arc<dyn FileSystem + Send> {
        Arc::new(Self)
    }

    fn read_identity(&self, path: &Path) -> Result<FileIdentity> {
        FileIdentity::from_path(path)
    }

    fn list_directory(&self, path: &Path) -> Result<Option<Vec<String>>> {
        list_local_directory(path)
    }
}

/// Fails if an input of `file_count` files has more than 10,000.
pub fn check_file_count(file_count: usize) -> Result<()> {
    ensure!(
        file_count <= MAX_INPUT_FILES,
        "it has {} files, which exceeds the limit of {}",
        format_thousands(file_count as u64),
        format_thousands(MAX_INPUT_FILES as u64)
    );
    Ok(())
}

/// Returns a key that sorts names case-insensitively and digit runs numerically: `ch2` < `ch10`.
pub fn natural_sort_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let mut key = Vec::new();
    for part in name
        .as_bytes()
        .chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit())
    {
        if part[0].is_ascii_digit() {
            // Without leading zeros, a number with fewer digits is smaller.
            let digits: Vec<u8> = part
                .iter()
                .copied()
                .skip_while(|&digit| digit == b'0')
                .collect();
            key.push((digits.len(), digits));
        } else {
            key.push((usize::MAX, part.to_ascii_lowercase()));
        }
    }
    // The exact name breaks ties.
    key.push((0, name.into()));
    key
}
