//! The [`Dataset`] trait, through which all jobs read their input.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::dtype::Dtype;

/// A table that many threads can read concurrently, at any row. In a recording, a row is a frame.
pub trait Dataset: Send + Sync {
    /// Returns the dimensions and the sample type.
    fn shape(&self) -> Shape;

    /// Fills `output` with `rows`, row-major and little-endian. It must have exactly their size.
    fn read_rows(&self, rows: Range<u64>, output: &mut [u8]) -> Result<()>;

    /// Returns the row count below which a read is dominated by its fixed overhead.
    fn efficient_row_count(&self) -> u64;

    /// Returns how many rows must be decoded to read any one row.
    fn chunk_rows(&self) -> u64 {
        1
    }

    /// Returns a dataset of `columns`, or `None` if they cannot be read without the other columns.
    fn select_columns(&self, _columns: Range<usize>) -> Option<Arc<dyn Dataset>> {
        None
    }
}

impl dyn Dataset {
    /// Reads `rows` and converts the samples to `f64`, row-major.
    pub fn read_f64(&self, rows: Range<u64>) -> Result<Vec<f64>> {
        let shape = self.shape();
        let row_count = (rows.end - rows.start) as usize;
        let mut bytes = vec![0; row_count * shape.row_bytes()];
        self.read_rows(rows, &mut bytes)?;
        let mut values = vec![0.0; row_count * shape.column_count];
        shape.dtype.convert_to_f64(&bytes, &mut values);
        Ok(values)
    }
}

/// The dimensions and the sample type of a [`Dataset`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// The number of rows. In a recording, these are frames.
    #[serde(rename = "rows")]
    pub row_count: u64,
    /// The number of columns. In a recording, these are channels.
    #[serde(rename = "columns")]
    pub column_count: usize,
    /// The type of every value.
    pub dtype: Dtype,
}

impl Shape {
    /// Returns the size of one row.
    pub fn row_bytes(&self) -> usize {
        self.column_count * self.dtype.size_bytes()
    }
}
