//! NumPy `.npy` files that are written and read incrementally.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use corral_system::files::PositionalIo;

/// The magic string and the format version, 1.0.
const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
/// The magic string, the version and the length of the dictionary.
const PREFIX_BYTES: usize = MAGIC.len() + size_of::<u16>();
/// The 20 digits of the largest `u64`, a comma and a space.
const MAX_DIMENSION_CHARS: usize = 22;
const DATA_ALIGNMENT_BYTES: usize = 64;

/// Returns the header of a C-ordered array. `dtype` is a NumPy type string such as `<f4`, or a list
/// of fields.
///
/// The header's size does not depend on the values in `shape`, so it can be overwritten once they
/// are known.
pub fn encode_header(dtype: &str, shape: &[u64]) -> Vec<u8> {
    let dimensions: String = shape.iter().map(|length| format!("{length}, ")).collect();
    let quote = if dtype.starts_with('[') { "" } else { "'" };
    let dictionary = format!(
        "{{'descr': {quote}{dtype}{quote}, 'fortran_order': False, 'shape': ({dimensions}), }}"
    );
    let max_dictionary_bytes =
        dictionary.len() - dimensions.len() + MAX_DIMENSION_CHARS * shape.len();
    let header_bytes =
        (PREFIX_BYTES + max_dictionary_bytes + "\n".len()).next_multiple_of(DATA_ALIGNMENT_BYTES);

    let mut header = MAGIC.to_vec();
    header.extend(((header_bytes - PREFIX_BYTES) as u16).to_le_bytes());
    header.extend(dictionary.as_bytes());
    header.resize(header_bytes - 1, b' ');
    header.push(b'\n');
    header
}

/// An open `.npy` file that corral wrote. The caller must know its element type.
pub struct NpyFile {
    file: File,
    /// The path from which the file was opened.
    pub path: PathBuf,
    /// The length of each axis.
    pub shape: Vec<u64>,
    /// The position of the first element in the file.
    pub data_offset: u64,
    /// The size of the file when it was opened.
    size_bytes: u64,
}

impl NpyFile {
    /// Opens the file and reads its header. Returns `None` if it does not exist.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        if !path.exists() {
            return Ok(None);
        }
        let file =
            Self::open_existing(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Some(file))
    }

    fn open_existing(path: &Path) -> io::Result<Self> {
        let mut reader = BufReader::new(File::open(path)?);
        let shape = npyz::NpyHeader::from_reader(&mut reader)?.shape().to_vec();
        let data_offset = reader.stream_position()?;
        let file = reader.into_inner();
        let size_bytes = file.metadata()?.len();
        Ok(Self {
            file,
            path: path.to_owned(),
            shape,
            data_offset,
            size_bytes,
        })
    }

    /// Returns true if the array has two axes, at least `min_row_count` rows and exactly
    /// `column_count` columns.
    pub fn covers_shape(&self, [min_row_count, column_count]: [u64; 2]) -> bool {
        matches!(self.shape[..], [rows, columns] if rows >= min_row_count && columns == column_count)
    }

    /// Reads the elements at `indices` of the flattened array.
    pub fn read_values<T: Pod>(&self, indices: Range<u64>) -> Result<Vec<T>> {
        let end_offset = indices
            .end
            .saturating_mul(size_of::<T>() as u64)
            .saturating_add(self.data_offset);
        ensure!(
            indices.start <= indices.end && end_offset <= self.size_bytes,
            "{} is truncated or damaged: its {} bytes do not contain elements {indices:?}",
            self.path.display(),
            self.size_bytes
        );
        let mut values = bytemuck::zeroed_vec((indices.end - indices.start) as usize);
        self.read_values_into(indices.start, &mut values)?;
        Ok(values)
    }

    /// Fills `output` with the elements of the flattened array that start at `first_index`.
    pub fn read_values_into<T: Pod>(&self, first_index: u64, output: &mut [T]) -> Result<()> {
        let offset = self.data_offset + first_index * size_of::<T>() as u64;
        self.file
            .read_exact_at(bytemuck::cast_slice_mut(output), offset)
            .with_context(|| format!("cannot read {}", self.path.display()))
    }

    /// Reads one row. If the array has one axis, a row is one element.
    pub fn read_row<T: Pod>(&self, row_index: usize) -> Result<Vec<T>> {
        let column_count = self.shape.get(1).copied().unwrap_or(1);
        let start = column_count.saturating_mul(row_index as u64);
        self.read_values(start..start.saturating_add(column_count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_size_is_aligned_and_independent_of_the_shape_values() {
        let header = encode_header("<f4", &[0, 3]);
        let dictionary = "{'descr': '<f4', 'fortran_order': False, 'shape': (0, 3, ), }";
        assert_eq!(&header[..10], b"\x93NUMPY\x01\x00\x76\x00");
        assert_eq!(&header[10..], format!("{dictionary:117}\n").as_bytes());
        assert_eq!(
            encode_header("<f4", &[u64::MAX, u64::MAX]).len(),
            header.len()
        );
    }

    #[test]
    fn rows_are_read_until_the_file_is_truncated() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("array.npy");
        assert!(NpyFile::open(&path).unwrap().is_none());

        let mut bytes = encode_header("<i4", &[3, 2]);
        bytes.extend(bytemuck::cast_slice::<i32, u8>(&[1, 2, 3, 4, 5]));
        std::fs::write(&path, bytes).unwrap();
        let array = NpyFile::open(&path).unwrap().unwrap();
        assert_eq!(
            [[2, 2], [4, 2], [3, 1]].map(|shape| array.covers_shape(shape)),
            [true, false, false]
        );
        assert_eq!(array.read_row::<i32>(1).unwrap(), [3, 4]);
        let message = array.read_row::<i32>(2).unwrap_err().to_string();
        assert!(
            message.ends_with("its 148 bytes do not contain elements 4..6"),
            "{message}"
        );
    }
}
