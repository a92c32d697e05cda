//! Opens a chunked dataset as a table. The HDF5 library only locates the chunks; they are read and
//! cached like those of any other format.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hdf5_reader::chunk_index::ChunkEntry;
use hdf5_reader::messages::filter_pipeline::FilterDescription;

use super::coverage::Coverage;
use super::filters::decode_chunk;
use super::object::Dataset;
use super::raw_header::RawHeader;
use crate::dtype::Encoding;
use crate::formats::fill_search::MAX_PROBED_CHUNK_BYTES;
use crate::segment::merge_ranges;
use crate::storage::{
    CachePolicy, ChunkAxis, ChunkedTable, ColumnRun, DecodedChunk, FrameBuffer, ReadAt, RowBands,
    SampleOrder, SpillFile, StoredArray, Table, TableLayout, with_chunk_scratch,
};

const MAX_CHUNK_BYTES: u64 = 512 << 20;
/// If the chunks that cover one range of frames are larger, they are decoded to a temporary file.
const MAX_IN_MEMORY_BAND_BYTES: u64 = 128 << 20;
/// Chunks with fewer columns may be read one column at a time.
const NARROW_CHUNK_COLUMNS: usize = 8;
/// The unwritten columns of a wider table are not listed, and make their frames unwritten.
const MAX_LISTED_COLUMNS: usize = 1 << 19;

/// How a dataset, or a chunk of it, maps to a table.
#[derive(Clone, Copy)]
pub struct ArrayFormat {
    pub time_axis: usize,
    pub encoding: Encoding,
}

impl ArrayFormat {
    /// Given one value per axis, returns those of the axes other than time, the fastest first.
    pub fn get_frame_axes(self, values: &[u64]) -> Vec<usize> {
        let axes = (0..values.len())
            .rev()
            .filter(|&axis| axis != self.time_axis);
        axes.map(|axis| values[axis] as usize).collect()
    }

    pub fn create_layout(self, shape: &[u64]) -> TableLayout {
        TableLayout {
            row_count: shape[self.time_axis],
            column_count: self
                .get_frame_axes(shape)
                .into_iter()
                .fold(1, usize::saturating_mul),
            encoding: self.encoding,
        }
    }

    pub fn sample_order(self) -> SampleOrder {
        if self.time_axis == 0 {
            SampleOrder::TimeMajor
        } else {
            SampleOrder::ChannelMajor
        }
    }
}

/// A table of a dataset's stored words, which ends with the last chunk that was written.
pub struct StoredTable {
    pub table: Arc<dyn Table>,
    pub coverage: Coverage,
    pub requires_full_decode: bool,
}

/// How a dataset is divided into chunks, and how they are stored.
pub struct ChunkedStorage<'a> {
    pub dataset: &'a Dataset,
    pub format: ArrayFormat,
    pub chunk_shape: Vec<u64>,
    pub filters: Vec<FilterDescription>,
    /// The sample of an unwritten chunk. If `None`, reading such a chunk fails.
    pub fill_value: Option<Vec<u8>>,
}

/// Keyed by band index and group index.
type ChunkLocations = HashMap<(usize, usize), ChunkLocation>;

struct ChunkLocation {
    offset: u64,
    stored_bytes: u64,
    filter_skip_mask: u32,
}

impl ChunkedStorage<'_> {
    pub fn open_table(self, entries: Vec<ChunkEntry>) -> Result<StoredTable> {
        let format = self.format;
        let chunk_layout = format.create_layout(&self.chunk_shape);
        let band_rows = chunk_layout.row_count;
        let chunk_bytes = band_rows.saturating_mul(chunk_layout.frame_bytes());
        ensure!(
            chunk_bytes <= MAX_CHUNK_BYTES,
            "its chunks have over 512 MiB: {chunk_bytes} bytes\n  help: make smaller ones with h5repack"
        );
        let axes: Vec<ChunkAxis> = std::iter::zip(
            format.get_frame_axes(self.dataset.shape()),
            format.get_frame_axes(&self.chunk_shape),
        )
        .map(|(frame_length, chunk_length)| ChunkAxis {
            frame_length,
            chunk_length,
        })
        .collect();
        let locations = self.locate_chunks(entries, &axes, chunk_bytes)?;

        let mut layout = format.create_layout(self.dataset.shape());
        let (stored_frames, unwritten_columns) =
            find_stored_frames(&locations, &axes, band_rows, layout.row_count);
        layout.row_count = stored_frames.last().map_or(0, |frames| frames.end);
        let coverage = Coverage {
            stored_frames,
            band_rows,
            unwritten_columns,
            is_cheap_to_probe: self.filters.is_empty() || chunk_bytes <= MAX_PROBED_CHUNK_BYTES,
        };

        let mut spill_file = None;
        let cache_policy = if self.filters.is_empty() {
            CachePolicy::None
        } else if band_rows.saturating_mul(layout.frame_bytes()) <= MAX_IN_MEMORY_BAND_BYTES {
            CachePolicy::Recent
        } else {
            spill_file = Some(Arc::new(SpillFile::new()?));
            CachePolicy::All
        };
        let loader = ChunkLoader {
            source: self.dataset.file.source.clone(),
            layout: chunk_layout,
            order: format.sample_order(),
            locations,
            filters: self.filters,
            fill_value: self.fill_value,
            spill_file,
        };
        let load_chunk = move |band_index, group_index| loader.load_chunk(band_index, group_index);
        let mut table = ChunkedTable::new(
            layout,
            RowBands::Uniform(band_rows),
            cache_policy,
            load_chunk,
        );
        if let Some(&ChunkAxis {
            frame_length,
            chunk_length,
        }) = axes.first()
        {
            let is_narrow = chunk_length < frame_length.min(NARROW_CHUNK_COLUMNS);
            let has_contiguous_columns = chunk_length == 1 || format.time_axis == 1;
            table = table.with_column_groups(axes, is_narrow && has_contiguous_columns);
        }
        Ok(StoredTable {
            table: Arc::new(table),
            coverage,
            requires_full_decode: cache_policy == CachePolicy::All,
        })
    }

    /// Omits the chunks that are outside the dataset's shape, or beyond the end of a truncated file.
    fn locate_chunks(
        &self,
        entries: Vec<ChunkEntry>,
        axes: &[ChunkAxis],
        chunk_bytes: u64,
    ) -> Result<ChunkLocations> {
        let file = &self.dataset.file;
        let shape = self.dataset.shape();
        let time_axis = self.format.time_axis;
        let header = RawHeader::read(&file.hdf5, self.dataset.address())?;
        let mut locations = HashMap::new();
        for entry in entries {
            let Some(origin) = entry.offsets.get(..shape.len()) else {
                continue;
            };
            let is_edge = (0..shape.len())
                .any(|axis| origin[axis].saturating_add(self.chunk_shape[axis]) > shape[axis]);
            let mut location = ChunkLocation {
                offset: file.locate_address(entry.address),
                stored_bytes: entry.size,
                filter_skip_mask: entry.filter_mask,
            };
            if self.filters.is_empty() || (is_edge && header.has_unfiltered_edge_chunks) {
                location.stored_bytes = chunk_bytes;
                location.filter_skip_mask = u32::MAX;
            }
            if std::iter::zip(origin, shape).all(|(coordinate, length)| coordinate < length)
                && location.offset.saturating_add(location.stored_bytes) <= file.source.size()
            {
                let band_index = (origin[time_axis] / self.chunk_shape[time_axis]) as usize;
                let group_index = compute_group_index(&self.format.get_frame_axes(origin), axes);
                locations.insert((band_index, group_index), location);
            }
        }
        Ok(locations)
    }
}

/// Returns the frames that have a chunk for every written column, and the columns without a chunk.
fn find_stored_frames(
    locations: &ChunkLocations,
    axes: &[ChunkAxis],
    band_rows: u64,
    row_count: u64,
) -> (Vec<Range<u64>>, Vec<usize>) {
    let mut chunk_counts_by_band = BTreeMap::<usize, usize>::new();
    let mut written_groups = HashSet::new();
    for &(band_index, group_index) in locations.keys() {
        *chunk_counts_by_band.entry(band_index).or_default() += 1;
        written_groups.insert(group_index);
    }
    let mut group_count = axes
        .iter()
        .map(ChunkAxis::chunk_count)
        .fold(1, usize::saturating_mul);
    let mut unwritten_columns = Vec::new();
    if let [axis] = axes
        && axis.frame_length <= MAX_LISTED_COLUMNS
        && !written_groups.is_empty()
    {
        group_count = written_groups.len();
        unwritten_columns.extend(
            (0..axis.frame_length)
                .filter(|column| !written_groups.contains(&(column / axis.chunk_length))),
        );
    }
    let bands = chunk_counts_by_band
        .into_iter()
        .filter(|&(_, chunk_count)| chunk_count == group_count)
        .map(|(band_index, _)| band_index as u64 * band_rows)
        .map(|start| start..start.saturating_add(band_rows).min(row_count));
    (merge_ranges(bands.collect()), unwritten_columns)
}

/// Returns the column group of the chunk that starts at `origin`. Overflow, which only a corrupt
/// file causes, wraps.
fn compute_group_index(origin: &[usize], axes: &[ChunkAxis]) -> usize {
    let mut group_index: usize = 0;
    for (coordinate, axis) in origin.iter().zip(axes).rev() {
        group_index = group_index
            .wrapping_mul(axis.chunk_count())
            .wrapping_add(coordinate / axis.chunk_length);
    }
    group_index
}

struct ChunkLoader {
    source: Arc<dyn ReadAt>,
    /// The layout of every chunk.
    layout: TableLayout,
    order: SampleOrder,
    locations: ChunkLocations,
    filters: Vec<FilterDescription>,
    fill_value: Option<Vec<u8>>,
    /// Receives the decoded chunks, if they are too large to keep in memory.
    spill_file: Option<Arc<SpillFile>>,
}

impl ChunkLoader {
    fn load_chunk(&self, band_index: usize, group_index: usize) -> Result<Arc<dyn Table>> {
        let first_frame = band_index as u64 * self.layout.row_count;
        let Some(location) = self.locations.get(&(band_index, group_index)) else {
            let fill_value = self.fill_value.clone().with_context(|| {
                format!("the HDF5 chunk at sample {first_frame} was never written")
            })?;
            let layout = self.layout;
            return Ok(Arc::new(UnwrittenChunk { layout, fill_value }));
        };
        let open_array = |source: Arc<dyn ReadAt>, offset| {
            StoredArray::new(source, offset, self.layout, self.order.clone()).into_table()
        };
        if self.filters.is_empty() {
            return open_array(self.source.clone(), location.offset);
        }
        ensure!(
            location.stored_bytes <= MAX_CHUNK_BYTES,
            "the HDF5 chunk at sample {first_frame} has over 512 MiB: {} bytes",
            location.stored_bytes
        );
        let stored_range = location.offset..location.offset + location.stored_bytes;
        let chunk_bytes = (self.layout.row_count * self.layout.frame_bytes()) as usize;
        let decoded = with_chunk_scratch(|buffer| {
            decode_chunk(
                self.source.view_range(stored_range, buffer)?,
                &self.filters,
                location.filter_skip_mask,
                self.layout.sample_bytes(),
                chunk_bytes,
            )
            .with_context(|| format!("the HDF5 chunk at sample {first_frame} is corrupt"))
        })?;
        match &self.spill_file {
            Some(spill_file) => open_array(spill_file.clone(), spill_file.append(&decoded)?),
            None => open_array(Arc::new(DecodedChunk(decoded)), 0),
        }
    }
}

struct UnwrittenChunk {
    layout: TableLayout,
    fill_value: Vec<u8>,
}

impl Table for UnwrittenChunk {
    fn layout(&self) -> TableLayout {
        self.layout
    }

    fn read_rows(&self, _: Range<u64>, runs: &[ColumnRun], output: FrameBuffer) -> Result<()> {
        let sample_bytes = self.fill_value.len();
        for frame in output.bytes.chunks_exact_mut(output.row_bytes) {
            for column in runs.iter().flat_map(ColumnRun::target_columns) {
                frame[column * sample_bytes..][..sample_bytes].copy_from_slice(&self.fill_value);
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        1
    }
}
