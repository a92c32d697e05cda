//! One open HDF5 file, and its groups and datasets. Each of them knows its file, because an external
//! link leads from one file to another.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use hdf5_reader::error::Error;
use hdf5_reader::superblock::Superblock;
use hdf5_reader::{Attribute, Hdf5File, OpenOptions, RangeRequestStorage};

use super::filters::create_filter_registry;
use super::links::{Links, read_links};
use super::raw_header::RawHeader;
use crate::storage::ReadAt;

/// Limits every read except those of samples.
const MAX_METADATA_BYTES: usize = 64 << 20;
/// A larger size in a superblock is taken to be corrupt.
const MAX_DECLARED_FILE_BYTES: u64 = 1 << 50;

pub struct OpenFile {
    pub path: PathBuf,
    pub source: Arc<dyn ReadAt>,
    pub hdf5: Hdf5File,
    links_by_group_address: RefCell<HashMap<u64, Rc<Links>>>,
}

impl OpenFile {
    pub fn open(path: &Path, source: Arc<dyn ReadAt>) -> Result<Rc<Self>> {
        let create_storage = |size: u64| {
            let source = source.clone();
            RangeRequestStorage::new(size, move |offset, length: usize| {
                source
                    .read_to_vec(offset, length as u64)
                    .map_err(|error| std::io::Error::other(error).into())
            })
        };
        // The library refuses a dataset that ends after the file, so it is given the size that a
        // truncated file had. Every read is still checked against the real size.
        let superblock = Superblock::parse_from_storage(&create_storage(source.size()))?;
        let declared_bytes = superblock.eof_address.min(MAX_DECLARED_FILE_BYTES);
        let storage = Arc::new(create_storage(source.size().max(declared_bytes)));
        let options = OpenOptions::default()
            .with_filter_registry(create_filter_registry(MAX_METADATA_BYTES))
            .with_max_read_bytes(MAX_METADATA_BYTES)
            .with_max_chunk_bytes(MAX_METADATA_BYTES);
        Ok(Rc::new(Self {
            path: path.to_owned(),
            hdf5: Hdf5File::from_storage_with_options(storage, options)?,
            source,
            links_by_group_address: RefCell::default(),
        }))
    }

    pub fn open_root_group(self: &Rc<Self>) -> Result<Group> {
        Ok(Group::new(self, self.hdf5.root_group()?))
    }

    /// Converts an address in the file's metadata to an offset in `source`.
    pub fn locate_address(&self, address: u64) -> u64 {
        address.saturating_add(self.hdf5.superblock().base_address)
    }
}

/// An object of the library, and the file that it is in.
#[derive(Clone)]
pub struct Located<T> {
    pub file: Rc<OpenFile>,
    object: Box<T>,
}

pub type Group = Located<hdf5_reader::group::Group>;
pub type Dataset = Located<hdf5_reader::Dataset>;

impl<T> Located<T> {
    pub fn new(file: &Rc<OpenFile>, object: T) -> Self {
        Self {
            file: file.clone(),
            object: Box::new(object),
        }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

/// The target of a link.
pub enum Object {
    Group(Group),
    Dataset(Dataset),
    /// A named datatype.
    Other,
}

impl Object {
    pub fn read_attribute(&self, name: &str) -> Result<Attribute, Error> {
        match self {
            Self::Group(group) => group.attribute(name),
            Self::Dataset(dataset) => dataset.attribute(name),
            Self::Other => Err(Error::AttributeNotFound(name.to_owned())),
        }
    }
}

/// A dataset that cannot be opened, but whose shape is known.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct UnreadableDatasetError {
    pub shape: Vec<u64>,
    reason: String,
}

impl Group {
    pub fn list_links(&self) -> Result<Rc<Links>> {
        let mut cache = self.file.links_by_group_address.borrow_mut();
        Ok(match cache.entry(self.address()) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let links = read_links(&self.file.hdf5, self.address())?;
                entry.insert(Rc::new(links)).clone()
            }
        })
    }

    /// Opens the target of the hard link `name`, whose header is at `address`.
    pub fn open_child(&self, name: &str, address: u64) -> Result<Object> {
        let error = match self.dataset(name) {
            Ok(dataset) => return Ok(Object::Dataset(Dataset::new(&self.file, dataset))),
            Err(Error::DatasetNotFound(_)) => {
                let group = self.group(name).map(|group| Group::new(&self.file, group));
                return Ok(group.map_or(Object::Other, Object::Group));
            }
            Err(error) => error,
        };
        let header = RawHeader::read(&self.file.hdf5, address).unwrap_or_default();
        let reason = if header.is_virtual {
            "it is a virtual dataset, which corral cannot read\n  \
             help: read its source datasets, or copy its values into an ordinary dataset"
                .to_owned()
        } else {
            error.to_string()
        };
        Err(match header.shape {
            Some(shape) => UnreadableDatasetError { shape, reason }.into(),
            None => anyhow!(reason),
        })
    }
}
