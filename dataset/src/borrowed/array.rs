//! A two-dimensional array in the memory of the calling program, such as a NumPy array.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::Xxh3Default;

use crate::dtype::Encoding;
use crate::storage::{ReadAt, SampleOrder, StoredArray, Table, TableLayout};

/// Cancellation is checked after hashing this much.
const HASHED_BLOCK_BYTES: usize = 16 << 20;

/// An array that is read in place. Either its rows or its columns must be contiguous.
#[derive(Clone)]
pub struct BorrowedArray {
    /// The bytes from the first element to the end of the last.
    pub memory: Arc<dyn ReadAt>,
    /// The type and byte order of the elements.
    pub encoding: Encoding,
    /// The length of each axis.
    pub shape: [usize; 2],
    /// The distance between elements along each axis, in bytes.
    pub strides: [usize; 2],
    /// One label per channel, if the caller has them.
    pub labels: Option<Vec<String>>,
}

impl BorrowedArray {
    /// Returns the array as a table whose rows run along `time_axis`, which is 0 or 1.
    pub(crate) fn create_table(&self, time_axis: usize) -> Result<Arc<dyn Table>> {
        let channel_count = self.shape[1 - time_axis];
        let channel_stride = self.strides[1 - time_axis];
        let sample_bytes = self.encoding.dtype.size_bytes();
        let order = if channel_stride == sample_bytes {
            SampleOrder::Strided(self.strides[time_axis] as u64)
        } else {
            SampleOrder::Scattered {
                channel_offsets: (0..channel_count)
                    .map(|channel| (channel * channel_stride) as u64)
                    .collect(),
                stored_sample_bytes: sample_bytes,
            }
        };
        let layout = TableLayout {
            row_count: self.shape[time_axis] as u64,
            column_count: channel_count,
            encoding: self.encoding,
        };
        StoredArray::new(self.memory.clone(), 0, layout, order).into_table()
    }

    /// Hashes the layout, the labels and all elements, unless `cancellation` is set.
    pub(super) fn hash_contents(
        &self,
        hasher: &mut Xxh3Default,
        cancellation: &AtomicBool,
    ) -> Result<()> {
        hasher.update(format!("{self:?}").as_bytes());
        let memory = self.memory.as_memory().unwrap_or_default();
        for block in memory.chunks(HASHED_BLOCK_BYTES) {
            ensure!(!cancellation.load(Ordering::Relaxed), "the run was stopped");
            hasher.update(block);
        }
        Ok(())
    }
}

/// This text is part of the stored fingerprint, so it must not change.
impl fmt::Debug for BorrowedArray {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{:?} values of {}, {:?} bytes apart, labelled {:?}",
            self.shape, self.encoding, self.strides, self.labels
        )
    }
}
