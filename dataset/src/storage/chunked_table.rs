//! A table that is assembled from chunks.
//!
//! The rows are divided into *bands*, and the columns into *groups*. A *chunk* is the intersection
//! of one band and one group, and is itself a [`Table`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::array::StoredArray;
use super::band_cache::BandCache;
use super::interleave::interleave_channels;
use super::table::{ColumnRun, FrameBuffer, Table, TableLayout};

const MIN_EFFICIENT_ROWS: u64 = 1024;
const MAX_EFFICIENT_ROWS: u64 = 4096;

/// How the rows are divided into bands.
pub enum RowBands {
    /// Every band has this many rows.
    Uniform(u64),
    /// The first row of each band, in ascending order.
    Explicit(Vec<u64>),
}

/// Which chunks are cached.
#[derive(Clone, Copy, PartialEq)]
pub enum CachePolicy {
    /// For chunks that are cheap to load.
    None,
    /// For chunks that are decoded into memory.
    Recent,
    /// For chunks that are decoded to a temporary file.
    All,
}

/// How one axis of a frame is divided. A frame has several axes if it is an image.
#[derive(Clone, Copy, PartialEq)]
pub struct ChunkAxis {
    pub frame_length: usize,
    pub chunk_length: usize,
}

impl ChunkAxis {
    pub fn chunk_count(&self) -> usize {
        self.frame_length.div_ceil(self.chunk_length)
    }

    fn undivided(length: usize) -> Self {
        Self {
            frame_length: length,
            chunk_length: length,
        }
    }
}

type LoadChunkFn = dyn Fn(usize, usize) -> Result<Arc<dyn Table>> + Send + Sync;

/// Where a column of the table is stored.
struct ColumnLocation {
    group_index: usize,
    /// The column's index within the chunk.
    chunk_column: usize,
    /// How many columns from this one on are consecutive in both the table and the chunk.
    contiguous_count: usize,
}

/// A table whose chunks are loaded on demand.
pub struct ChunkedTable {
    layout: TableLayout,
    bands: RowBands,
    /// The fastest-varying axis is first.
    axes: Vec<ChunkAxis>,
    /// Whether to read one column at a time and interleave them, which is faster for narrow chunks.
    read_by_column: bool,
    load_chunk: Box<LoadChunkFn>,
    cache_policy: CachePolicy,
    cache: BandCache,
}

impl ChunkedTable {
    /// Creates a table with one column group. `load_chunk` takes a band index and a group index.
    pub fn new(
        layout: TableLayout,
        bands: RowBands,
        cache_policy: CachePolicy,
        load_chunk: impl Fn(usize, usize) -> Result<Arc<dyn Table>> + Send + Sync + 'static,
    ) -> Self {
        let mut table = Self {
            layout,
            bands,
            axes: vec![ChunkAxis::undivided(layout.column_count)],
            read_by_column: false,
            load_chunk: Box::new(load_chunk),
            cache_policy,
            cache: BandCache::new_unbounded(),
        };
        if cache_policy == CachePolicy::Recent {
            let band_bytes = table.mean_band_rows().saturating_mul(layout.frame_bytes());
            table.cache = BandCache::new_evicting(band_bytes);
        }
        table
    }

    /// Concatenates `record_count` arrays with the layout of `first_record`, `stride` bytes apart.
    pub fn from_records(first_record: StoredArray, record_count: u64, stride: u64) -> Self {
        let record_rows = first_record.layout.row_count;
        let layout = first_record
            .layout
            .with_row_count(record_count * record_rows);
        Self::new(
            layout,
            RowBands::Uniform(record_rows),
            CachePolicy::None,
            move |record_index, _| {
                let mut record = first_record.clone();
                record.offset += record_index as u64 * stride;
                Ok(Arc::new(record))
            },
        )
    }

    /// Divides the columns into groups. `axes` has the fastest-varying axis first.
    pub fn with_column_groups(self, axes: Vec<ChunkAxis>, read_by_column: bool) -> Self {
        Self {
            axes,
            read_by_column,
            ..self
        }
    }

    fn mean_band_rows(&self) -> u64 {
        match &self.bands {
            RowBands::Uniform(band_rows) => *band_rows,
            RowBands::Explicit(first_rows) => self
                .layout
                .row_count
                .div_ceil(first_rows.len().max(1) as u64),
        }
    }

    /// Returns the index and the rows of the band that contains `row`.
    fn find_band(&self, row: u64) -> (usize, Range<u64>) {
        match &self.bands {
            RowBands::Uniform(band_rows) => {
                let first_row = row - row % band_rows;
                (
                    (row / band_rows) as usize,
                    first_row..first_row.saturating_add(*band_rows),
                )
            }
            RowBands::Explicit(first_rows) => {
                let band_index = first_rows.partition_point(|&first_row| first_row <= row) - 1;
                let end_row = first_rows
                    .get(band_index + 1)
                    .copied()
                    .unwrap_or(self.layout.row_count);
                (band_index, first_rows[band_index]..end_row)
            }
        }
    }

    fn locate_column(&self, column: usize) -> ColumnLocation {
        let mut remaining = column;
        let mut group_index = 0;
        let mut group_stride = 1;
        let mut chunk_column = 0;
        let mut column_stride = 1;
        for axis in &self.axes {
            let coordinate = remaining % axis.frame_length;
            remaining /= axis.frame_length;
            group_index += coordinate / axis.chunk_length * group_stride;
            group_stride *= axis.chunk_count();
            chunk_column += coordinate % axis.chunk_length * column_stride;
            column_stride *= axis.chunk_length;
        }
        let ChunkAxis {
            frame_length,
            chunk_length,
        } = self.axes[0];
        let coordinate = column % frame_length;
        let contiguous_count =
            (chunk_length - coordinate % chunk_length).min(frame_length - coordinate);
        ColumnLocation {
            group_index,
            chunk_column,
            contiguous_count,
        }
    }

    fn get_chunk(&self, band_index: usize, group_index: usize) -> Result<Arc<dyn Table>> {
        if self.cache_policy == CachePolicy::None {
            return (self.load_chunk)(band_index, group_index);
        }
        let entry = self.cache.get_entry(band_index, group_index);
        let mut cached_chunk = entry.lock();
        if let Some(chunk) = &*cached_chunk {
            return Ok(chunk.clone());
        }
        let chunk = (self.load_chunk)(band_index, group_index)?;
        *cached_chunk = Some(chunk.clone());
        Ok(chunk)
    }

    /// Splits `runs` at the chunk boundaries. The new source columns are relative to each chunk.
    fn split_runs_by_group(&self, runs: &[ColumnRun]) -> BTreeMap<usize, Vec<ColumnRun>> {
        let mut runs_by_group = BTreeMap::<usize, Vec<ColumnRun>>::new();
        for run in runs {
            let mut offset = 0;
            while offset < run.column_count {
                let location = self.locate_column(run.source_column + offset);
                let column_count = location.contiguous_count.min(run.column_count - offset);
                runs_by_group
                    .entry(location.group_index)
                    .or_default()
                    .push(ColumnRun {
                        source_column: location.chunk_column,
                        target_column: run.target_column + offset,
                        column_count,
                    });
                offset += column_count;
            }
        }
        runs_by_group
    }

    /// Reads `rows`, which are relative to the first row of the band.
    fn read_band(
        &self,
        band_index: usize,
        rows: Range<u64>,
        runs: &[ColumnRun],
        mut output: FrameBuffer,
    ) -> Result<()> {
        if self.read_by_column {
            let sample_bytes = self.layout.sample_bytes();
            return interleave_channels(sample_bytes, runs, output, |column, series| {
                let location = self.locate_column(column);
                let chunk = self.get_chunk(band_index, location.group_index)?;
                let output = FrameBuffer {
                    bytes: series,
                    row_bytes: sample_bytes,
                };
                chunk.read_rows(
                    rows.clone(),
                    &[ColumnRun::single(location.chunk_column)],
                    output,
                )
            });
        }
        if self.axes == [ChunkAxis::undivided(self.layout.column_count)] {
            return self.get_chunk(band_index, 0)?.read_rows(rows, runs, output);
        }
        for (group_index, group_runs) in self.split_runs_by_group(runs) {
            let chunk = self.get_chunk(band_index, group_index)?;
            chunk.read_rows(rows.clone(), &group_runs, output.reborrow())?;
        }
        Ok(())
    }
}

impl Table for ChunkedTable {
    fn layout(&self) -> TableLayout {
        self.layout
    }

    fn read_rows(
        &self,
        rows: Range<u64>,
        runs: &[ColumnRun],
        mut output: FrameBuffer,
    ) -> Result<()> {
        let mut row = rows.start;
        while row < rows.end {
            let (band_index, band_rows) = self.find_band(row);
            let end_row = band_rows.end.min(rows.end);
            let band_output =
                output.slice_rows((row - rows.start) as usize..(end_row - rows.start) as usize);
            self.read_band(
                band_index,
                row - band_rows.start..end_row - band_rows.start,
                runs,
                band_output,
            )?;
            if end_row == band_rows.end
                && self.cache_policy == CachePolicy::Recent
                && band_index > 0
            {
                // A reader that has finished this band does not return to the previous one.
                self.cache.remove_band(band_index - 1);
            }
            row = end_row;
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        match self.bands {
            RowBands::Uniform(band_rows) if band_rows <= MAX_EFFICIENT_ROWS => {
                MIN_EFFICIENT_ROWS.next_multiple_of(band_rows)
            }
            RowBands::Uniform(_)
                if self.read_by_column || self.cache_policy == CachePolicy::None =>
            {
                MAX_EFFICIENT_ROWS
            }
            _ => MIN_EFFICIENT_ROWS,
        }
    }

    fn chunk_rows(&self) -> u64 {
        match self.cache_policy {
            CachePolicy::Recent => self.mean_band_rows(),
            CachePolicy::None | CachePolicy::All => 1,
        }
    }
}
