//! Reads the metadata in an HDF5 file: groups, attributes and small datasets.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use corral_common::bail_usage;
use hdf5_reader::{Attribute, Datatype, Hdf5File, StringSize, dtype_element_size};

use super::object::{Dataset, Object, OpenFile};
use super::sample_type::SampleType;
pub use super::sample_type::parse_encoding;
use super::tree::FileTree;
use crate::event::Event;
use crate::file_system::natural_sort_key;
use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::storage::{SampleOrder, StoredArray, TableLayout};
use crate::stream::Stream;

/// A format that is based on HDF5.
pub struct Subformat {
    pub name: &'static str,
    pub detect: fn(&Hdf5Reader) -> bool,
    pub read: fn(&Hdf5Reader) -> Result<Stream>,
}

/// Every path that its methods take may lead through soft and external links.
pub struct Hdf5Reader<'a> {
    pub tree: FileTree<'a>,
    /// The library's view of the first file, in which external links do not exist.
    pub file: Hdf5File,
    pub candidate: &'a Candidate<'a>,
    /// Set when a table is opened that must be decoded to a temporary file.
    pub requires_full_decode: Cell<bool>,
}

impl<'a> Hdf5Reader<'a> {
    pub fn open(candidate: &'a Candidate<'a>) -> Result<Self> {
        let root = OpenFile::open(candidate.path, candidate.source.clone())?;
        Ok(Self {
            file: root.hdf5.clone(),
            tree: FileTree::new(root, |path| candidate.open_file(path)),
            candidate,
            requires_full_decode: Cell::new(false),
        })
    }

    /// Fails if `--time-axis` is given, for a format that specifies the axis.
    pub fn reject_time_axis(&self) -> Result<()> {
        if let Some(axis) = self.candidate.options.time_axis {
            bail_usage!(
                "{} says which axis is time\n  help: leave out --time-axis {axis}",
                self.candidate.path.display()
            );
        }
        Ok(())
    }

    /// Returns the paths of the members of the group `path` whose names start with `prefix`, in
    /// natural order. Datasets are omitted, but not members that cannot be opened.
    pub fn list_subgroups(&self, path: &str, prefix: &str) -> Vec<String> {
        let mut paths = self.list_members(path, prefix);
        paths.retain(|path| !self.has_dataset(path));
        paths
    }

    /// Like [`list_subgroups`](Self::list_subgroups), with the datasets. An empty `path` is the root.
    pub fn list_members(&self, path: &str, prefix: &str) -> Vec<String> {
        let Ok(Object::Group(group)) = self.open_object(path) else {
            return Vec::new();
        };
        let links = group.list_links().unwrap_or_default();
        let names = links.keys().filter(|name| name.starts_with(prefix));
        let mut paths: Vec<String> = names.map(|name| format!("{path}/{name}")).collect();
        paths.sort_by_cached_key(|path| natural_sort_key(path));
        paths
    }

    /// Returns whether `path` exists, even if it cannot be opened.
    pub fn has_member(&self, path: &str) -> bool {
        !matches!(self.tree.find_object(path), Ok(None))
    }

    pub fn has_dataset(&self, path: &str) -> bool {
        matches!(self.tree.find_object(path), Ok(Some(Object::Dataset(_))))
    }

    pub fn open_object(&self, path: &str) -> Result<Object> {
        self.tree
            .find_object(path)
            .with_context(|| format!("cannot open its member {path}"))?
            .with_context(|| format!("its member {path} is missing"))
    }

    pub fn open_dataset(&self, path: &str) -> Result<Dataset> {
        match self.open_object(path)? {
            Object::Dataset(dataset) => Ok(dataset),
            _ => bail!("its member {path} is not a dataset"),
        }
    }

    /// Adds the events of the member `path` to `stream`, if it exists. Events that cannot be read are
    /// reported, and the samples stay readable.
    pub fn add_events(
        &self,
        stream: &mut Stream,
        path: &str,
        read_events: impl FnOnce() -> Result<Vec<Event>>,
    ) {
        if !self.has_member(path) {
            return;
        }
        match read_events() {
            Ok(events) => stream.events.extend(events),
            Err(error) => stream.add_finding(
                FindingKind::ExcludedData,
                format!("the events in {path} are left out: {error:#}"),
            ),
        }
    }

    /// Reads an attribute of the group or dataset `path`.
    pub fn read_attribute(&self, path: &str, name: &str) -> Result<Attribute> {
        Ok(self.open_object(path)?.read_attribute(name)?)
    }

    /// Reads all values of a small dataset, with the last axis varying fastest.
    pub fn read_numbers(&self, path: &str) -> Result<Vec<f64>> {
        let dataset = self.open_dataset(path)?;
        let sample_type = SampleType::read(&dataset)?;
        let bytes = dataset.read_raw_bytes()?;
        let layout = TableLayout {
            row_count: (bytes.len() / sample_type.encoding.dtype.size_bytes()) as u64,
            column_count: 1,
            encoding: sample_type.encoding,
        };
        let stored = StoredArray::from_bytes(bytes, layout, SampleOrder::TimeMajor);
        let table = sample_type.convert_table(Arc::new(stored));
        table.read_column_f64(0..layout.row_count, 0)
    }

    /// Like [`read_numbers`](Self::read_numbers), but a dataset that does not exist has none.
    pub fn read_optional_numbers(&self, path: &str) -> Result<Vec<f64>> {
        if !self.has_member(path) {
            return Ok(Vec::new());
        }
        self.read_numbers(path)
    }

    pub fn read_scalar(&self, path: &str) -> Result<f64> {
        self.read_numbers(path)?
            .first()
            .copied()
            .with_context(|| format!("{path} is empty"))
    }

    pub fn read_strings(&self, path: &str) -> Result<Vec<String>> {
        Ok(self.open_dataset(path)?.read_strings()?)
    }

    /// Reads a numeric field of each record in a compound dataset.
    pub fn read_number_field(&self, path: &str, field_name: &str) -> Result<Vec<f64>> {
        self.read_field(path, field_name, |_, datatype, bytes| {
            parse_encoding(datatype)?.decode_f64(bytes).pop()
        })
    }

    /// Reads a string field of each record in a compound dataset.
    pub fn read_string_field(&self, path: &str, field_name: &str) -> Result<Vec<String>> {
        self.read_field(path, field_name, |dataset, datatype, bytes| {
            let bytes = match datatype {
                Datatype::String {
                    size: StringSize::Fixed(_),
                    ..
                } => bytes.to_vec(),
                _ => dataset.resolve_vlen_reference_bytes(bytes, 1).ok()?,
            };
            Some(
                String::from_utf8_lossy(&bytes)
                    .trim_end_matches('\0')
                    .trim()
                    .to_owned(),
            )
        })
    }

    fn read_field<T>(
        &self,
        path: &str,
        field_name: &str,
        decode: impl Fn(&Dataset, &Datatype, &[u8]) -> Option<T>,
    ) -> Result<Vec<T>> {
        let dataset = self.open_dataset(path)?;
        let records = dataset.read_raw_bytes()?;
        let decode_records = || {
            let Datatype::Compound { size, fields } = dataset.dtype() else {
                return None;
            };
            let field = fields.iter().find(|field| field.name == field_name)?;
            let offset = field.byte_offset as usize;
            let length = dtype_element_size(&field.datatype).ok()?;
            records
                .chunks_exact((*size as usize).max(1))
                .map(|record| {
                    decode(
                        &dataset,
                        &field.datatype,
                        record.get(offset..)?.get(..length)?,
                    )
                })
                .collect()
        };
        decode_records()
            .with_context(|| format!("the field {field_name} of {path} is missing or corrupt"))
    }
}

/// Returns an empty string if the attribute is missing or not a string.
pub fn parse_string_attribute<E>(attribute: Result<Attribute, E>) -> String {
    let value = attribute
        .ok()
        .and_then(|attribute| attribute.read_string().ok());
    value.unwrap_or_default().trim().to_owned()
}

pub fn parse_number_attribute<E>(attribute: Result<Attribute, E>) -> Option<f64> {
    let attribute = attribute.ok()?;
    let values = parse_encoding(&attribute.datatype)?.decode_f64(&attribute.raw_data);
    values.first().copied()
}
