//! The one-dimensional `.npy` files of a recording.
//!
//! Their headers are updated only from time to time, so the size of a file gives its length.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use npyz::DType;

use crate::formats::candidate::Candidate;
use crate::formats::npy::read_header;
use crate::formats::raw::open_frames;
use crate::storage::{ReadAt, Table};
use crate::table::decode_text;

pub struct NpyList {
    source: Arc<dyn ReadAt>,
    data_offset: u64,
    /// A NumPy type code, such as `<i8` or `|S513`.
    type_code: String,
}

impl NpyList {
    /// Opens the first of `names` that exists in `directory`.
    pub fn open(file: &Candidate, directory: &Path, names: &[&str]) -> Result<Option<Self>> {
        let mut paths = names.iter().map(|name| directory.join(name));
        let Some(path) = paths.find(|path| path.is_file()) else {
            return Ok(None);
        };
        let source = file.open_file(&path)?;
        let (header, data_offset) =
            read_header(&*source).with_context(|| format!("cannot read {}", path.display()))?;
        let DType::Plain(type_code) = header.dtype() else {
            bail!("{} holds records, not plain values", path.display());
        };
        Ok(Some(Self {
            source,
            data_offset,
            type_code: type_code.to_string(),
        }))
    }

    /// Returns the numbers as a table with one column.
    pub fn into_table(self) -> Result<Arc<dyn Table>> {
        let encoding = self.type_code.parse().map_err(anyhow::Error::msg)?;
        open_frames(self.source, self.data_offset, 1, encoding)
    }

    pub fn read_numbers(self) -> Result<Vec<f64>> {
        let table = self.into_table()?;
        table.read_column_f64(0..table.layout().row_count, 0)
    }

    /// Reads strings of a fixed size, which are padded with NUL bytes.
    pub fn read_strings(self) -> Result<Vec<String>> {
        let Some(Ok(size @ 1..)) = self.type_code.strip_prefix("|S").map(str::parse::<usize>)
        else {
            bail!(
                "its messages have the type {}, not a string type",
                self.type_code
            );
        };
        let data_bytes = self.source.size() - self.data_offset;
        let bytes = self.source.read_to_vec(self.data_offset, data_bytes)?;
        let strings = bytes
            .chunks_exact(size)
            .map(|field| decode_text(&field[..memchr::memchr(0, field).unwrap_or(size)]));
        Ok(strings.collect())
    }
}
