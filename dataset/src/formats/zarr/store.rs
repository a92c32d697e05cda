//! The files of a store, which zarrs reads through corral's file systems.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use zarrs::storage::byte_range::{ByteRange, ByteRangeIterator};
use zarrs::storage::{MaybeBytesIterator, ReadableStorageTraits, StorageError, StoreKey};

use super::file_names::is_zarr_directory;
use crate::file_system::FileSystem;
use crate::file_tree::list_tree_files;
use crate::formats::candidate::Candidate;
use crate::storage::ReadAt;

/// A directory whose files are listed once, and opened when they are read. So a chunk that is
/// deleted during a run is an error, and is not taken for one that was never written.
pub struct ZarrStore {
    pub root: PathBuf,
    /// The sorted paths of the files, relative to `root`.
    keys: Vec<String>,
    file_system: Arc<dyn FileSystem + Send>,
}

impl ZarrStore {
    /// Lists the directory `root`, which becomes part of the input `file`.
    pub fn open(file: &Candidate, root: &Path) -> Result<Self> {
        ensure!(
            file.list_directory(root)
                .is_ok_and(|names| is_zarr_directory(&names)),
            "it is missing, or is not a Zarr store"
        );
        let file_system = file.open_tree(root);
        Ok(Self {
            root: root.to_owned(),
            keys: list_tree_files(root, |path| file_system.list_directory(path))?,
            file_system,
        })
    }

    /// Returns the keys that start with `prefix`, without it.
    pub fn list_keys<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        let first_index = self.keys.partition_point(|key| key.as_str() < prefix);
        self.keys[first_index..]
            .iter()
            .map_while(move |key| key.strip_prefix(prefix))
    }

    pub fn contains(&self, key: &str) -> bool {
        self.list_keys(key).next() == Some("")
    }

    /// Returns `None` if the store has no such key.
    pub fn open_file(&self, key: &str) -> Result<Option<Arc<dyn ReadAt>>> {
        self.contains(key)
            .then(|| self.file_system.open(&self.root.join(key)))
            .transpose()
    }
}

fn read_range(file: &dyn ReadAt, range: ByteRange) -> Result<Vec<u8>> {
    let size = file.size();
    let (offset, length) = match range {
        ByteRange::FromStart(offset, length) => {
            (offset, length.unwrap_or(size.saturating_sub(offset)))
        }
        ByteRange::Suffix(length) => (size.saturating_sub(length), length),
    };
    file.read_to_vec(offset, length)
}

fn convert_error(error: anyhow::Error) -> StorageError {
    StorageError::Other(format!("{error:#}"))
}

impl ReadableStorageTraits for ZarrStore {
    fn get_partial_many<'a>(
        &'a self,
        key: &StoreKey,
        ranges: ByteRangeIterator<'a>,
    ) -> Result<MaybeBytesIterator<'a>, StorageError> {
        let Some(file) = self.open_file(key.as_str()).map_err(convert_error)? else {
            return Ok(None);
        };
        let key = key.clone();
        Ok(Some(Box::new(ranges.map(move |range| {
            let bytes = read_range(&*file, range).with_context(|| format!("cannot read {key}"));
            bytes.map(Into::into).map_err(convert_error)
        }))))
    }

    fn size_key(&self, key: &StoreKey) -> Result<Option<u64>, StorageError> {
        let file = self.open_file(key.as_str()).map_err(convert_error)?;
        Ok(file.map(|file| file.size()))
    }

    fn supports_get_partial(&self) -> bool {
        true
    }
}
