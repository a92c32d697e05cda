//! Frames that the calling program holds in memory, or supplies on demand.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::Xxh3Default;

use super::array::BorrowedArray;
use crate::dtype::Encoding;
use crate::storage::{CachePolicy, ChunkedTable, RowBands, Table, TableLayout};

/// Consecutive matrices in which each row is a frame.
#[derive(Debug)]
pub enum BorrowedSamples {
    /// Read in place.
    InMemory(Vec<BorrowedArray>),
    /// Requested when they are needed, and cached as the chunks of a compressed file are.
    Chunked(ChunkedSamples),
}

/// Samples whose chunks have fixed bounds. A reader that filters each chunk on its own thus gives
/// the same values however the job is partitioned.
#[derive(Clone, Debug)]
pub struct ChunkedSamples {
    /// Supplies the chunks.
    pub reader: Arc<dyn ChunkReader>,
    /// The number of frames in each chunk.
    pub frame_counts: Arc<[u64]>,
    /// The number of columns in every chunk.
    pub channel_count: usize,
    /// The sample type of every chunk.
    pub encoding: Encoding,
}

/// A source of chunks. It may be called from any thread, in any order, and repeatedly.
pub trait ChunkReader: Send + Sync {
    /// Returns the chunk with this index.
    fn read_chunk(&self, chunk_index: usize) -> Result<BorrowedArray>;
}

impl fmt::Debug for dyn ChunkReader {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("ChunkReader")
    }
}

impl ChunkedSamples {
    fn read_chunk(&self, chunk_index: usize) -> Result<BorrowedArray> {
        let chunk = self.reader.read_chunk(chunk_index)?;
        let shape = [self.frame_counts[chunk_index] as usize, self.channel_count];
        check_layout(&chunk, shape, self.encoding)?;
        Ok(chunk)
    }
}

impl BorrowedSamples {
    pub(crate) fn create_table(&self) -> Result<Arc<dyn Table>> {
        match self {
            Self::InMemory(arrays) => concatenate_arrays(arrays),
            Self::Chunked(samples) => {
                let (layout, bands) = concatenate_bands(
                    samples.frame_counts.iter().copied(),
                    samples.channel_count,
                    samples.encoding,
                )?;
                let samples = samples.clone();
                let load_chunk = move |index, _| samples.read_chunk(index)?.create_table(0);
                let table = ChunkedTable::new(layout, bands, CachePolicy::Recent, load_chunk);
                Ok(Arc::new(table))
            }
        }
    }

    pub(super) fn hash_contents(
        &self,
        hasher: &mut Xxh3Default,
        cancellation: &AtomicBool,
    ) -> Result<()> {
        match self {
            Self::InMemory(arrays) => arrays
                .iter()
                .try_for_each(|array| array.hash_contents(hasher, cancellation)),
            Self::Chunked(samples) => (0..samples.frame_counts.len()).try_for_each(|index| {
                let chunk = samples.read_chunk(index)?;
                chunk.hash_contents(hasher, cancellation)
            }),
        }
    }
}

fn concatenate_arrays(arrays: &[BorrowedArray]) -> Result<Arc<dyn Table>> {
    let first = arrays.first().context("it has no samples")?;
    let channel_count = first.shape[1];
    let mut tables = Vec::new();
    for array in arrays {
        check_layout(array, [array.shape[0], channel_count], first.encoding)?;
        tables.push(array.create_table(0)?);
    }
    if let [table] = &tables[..] {
        return Ok(table.clone());
    }
    let frame_counts = arrays.iter().map(|array| array.shape[0] as u64);
    let (layout, bands) = concatenate_bands(frame_counts, channel_count, first.encoding)?;
    let get_table = move |index: usize, _| Ok(tables[index].clone());
    let table = ChunkedTable::new(layout, bands, CachePolicy::None, get_table);
    Ok(Arc::new(table))
}

fn concatenate_bands(
    frame_counts: impl Iterator<Item = u64>,
    column_count: usize,
    encoding: Encoding,
) -> Result<(TableLayout, RowBands)> {
    let mut layout = TableLayout {
        row_count: 0,
        column_count,
        encoding,
    };
    let mut first_rows = Vec::new();
    for frame_count in frame_counts {
        first_rows.push(layout.row_count);
        layout.row_count += frame_count;
    }
    ensure!(layout.row_count > 0, "it has no samples");
    Ok((layout, RowBands::Explicit(first_rows)))
}

fn check_layout(array: &BorrowedArray, shape: [usize; 2], encoding: Encoding) -> Result<()> {
    ensure!(
        array.shape == shape && array.encoding == encoding,
        "expected {shape:?} samples of {encoding}, but the object supplied {:?} of {}",
        array.shape,
        array.encoding
    );
    Ok(())
}
