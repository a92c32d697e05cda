//! Opens an array as a table, whose chunks are decoded by the threads that read them.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_common::format_count;

use super::array::ZarrArray;
use super::coverage::{Coverage, MissingChunks};
use crate::finding::FindingKind;
use crate::formats::fill_search::{
    FillSearch, MAX_PROBED_CHUNK_BYTES, TablePrefix, UnwrittenRows, exclude_final_fill,
};
use crate::image::ImageGrid;
use crate::read_options::ReadOptions;
use crate::storage::{
    CachePolicy, ChunkAxis, ChunkedTable, RowBands, SampleOrder, SpillFile, StoredArray, Table,
    TableLayout, widen_float16,
};
use crate::stream::Stream;

/// If the chunks that cover one range of frames are larger, they are decoded to a temporary file.
const MAX_IN_MEMORY_BAND_BYTES: u64 = 128 << 20;
/// Chunks with fewer columns may be read one column at a time.
const NARROW_CHUNK_COLUMNS: usize = 8;

/// Opens the frames of `array` that were written, or all of them with `--keep-invalid`. `time_axis`
/// is 0, or else 1 of two axes.
pub fn open_samples(
    array: ZarrArray,
    time_axis: usize,
    mut meaning: MissingChunks,
    options: &ReadOptions,
) -> Result<Stream> {
    let shape = array.shape().to_vec();
    ensure!(time_axis < shape.len(), "it has {} axes", shape.len());
    if array.has_undefined_fill {
        meaning = MissingChunks::AreUnwritten;
    }
    let band_rows = array.chunk_shape[time_axis];
    let declared_frame_count = shape[time_axis];
    let positions = array.list_stored_chunks()?;
    let coverage = if options.keep_invalid {
        Coverage {
            band_count: declared_frame_count.div_ceil(band_rows),
            unwritten_bands: Vec::new(),
            used_chunk_count: positions.len() as u64,
        }
    } else {
        Coverage::new(positions, time_axis, meaning)
    };
    let frame_count = declared_frame_count.min(coverage.band_count.saturating_mul(band_rows));

    let axes = list_frame_axes(&array, time_axis);
    let filled_chunk_count = axes
        .iter()
        .map(|axis| axis.chunk_count() as u64)
        .fold(coverage.count_written_bands(), u64::saturating_mul)
        - coverage.used_chunk_count;
    let image_size = axes.iter().map(|axis| axis.frame_length).collect();
    let fill_value = array.get_fill_value().to_vec();
    let is_float16 = array.get_type_name() == "float16";
    let chunk_bytes = array
        .chunk_shape
        .iter()
        .copied()
        .fold(fill_value.len() as u64, u64::saturating_mul);
    let is_cheap_to_probe = array.is_raw() || chunk_bytes <= MAX_PROBED_CHUNK_BYTES;
    let stored = open_table(array, time_axis, frame_count, axes)?;

    // Writing may have started or stopped within a chunk that borders on an unwritten one.
    let search = FillSearch {
        table: &*stored.table,
        fill_value: &fill_value,
    };
    let UnwrittenRows { holes, row_count } = search.find_unwritten_rows(
        coverage.list_stored_frames(band_rows, frame_count),
        band_rows,
        declared_frame_count,
    )?;
    let mut final_fill_start = None;
    if is_cheap_to_probe && !options.keep_invalid {
        final_fill_start = search.find_final_fill(row_count);
    }
    let mut table: Arc<dyn Table> = Arc::new(TablePrefix {
        table: stored.table,
        row_count,
    });
    if is_float16 {
        table = widen_float16(table);
    }
    let mut stream = Stream {
        invalid_frames: holes,
        requires_full_decode: stored.requires_full_decode,
        ..Stream::new(table)
    };
    stream.image = (shape.len() > 2).then(|| ImageGrid::from_size(image_size));
    stream.warn_if_truncated(declared_frame_count);
    if let Some(first_frame) = final_fill_start {
        exclude_final_fill(&mut stream, first_frame);
    }
    if filled_chunk_count > 0 {
        let message = format!(
            "not stored, and read as the array's fill value: {}",
            format_count(filled_chunk_count, "chunk")
        );
        stream.add_finding(FindingKind::Assumption, message);
    }
    Ok(stream)
}

/// Returns the axes other than time, the fastest first.
fn list_frame_axes(array: &ZarrArray, time_axis: usize) -> Vec<ChunkAxis> {
    (0..array.shape().len())
        .rev()
        .filter(|&axis| axis != time_axis)
        .map(|axis| ChunkAxis {
            frame_length: array.shape()[axis] as usize,
            chunk_length: array.chunk_shape[axis] as usize,
        })
        .collect()
}

fn open_table(
    array: ZarrArray,
    time_axis: usize,
    row_count: u64,
    axes: Vec<ChunkAxis>,
) -> Result<Stream> {
    let layout = TableLayout {
        row_count,
        column_count: axes
            .iter()
            .map(|axis| axis.frame_length)
            .fold(1, usize::saturating_mul),
        encoding: array.get_encoding()?,
    };
    let chunk_layout = TableLayout {
        row_count: array.chunk_shape[time_axis],
        column_count: axes.iter().map(|axis| axis.chunk_length).product(),
        ..layout
    };
    let band_bytes = chunk_layout.row_count.saturating_mul(layout.frame_bytes());
    let cache_policy = if array.is_raw() || band_bytes <= MAX_IN_MEMORY_BAND_BYTES {
        CachePolicy::Recent
    } else {
        CachePolicy::All
    };
    let requires_full_decode = cache_policy == CachePolicy::All;
    let loader = ChunkLoader {
        array,
        time_axis,
        axes: axes.clone(),
        layout: chunk_layout,
        spill_file: requires_full_decode
            .then(|| SpillFile::new().map(Arc::new))
            .transpose()?,
    };
    let mut table = ChunkedTable::new(
        layout,
        RowBands::Uniform(chunk_layout.row_count),
        cache_policy,
        move |band_index, group_index| loader.load_chunk(band_index, group_index),
    );
    if let Some(&axis) = axes.first() {
        let is_narrow = axis.chunk_length < axis.frame_length.min(NARROW_CHUNK_COLUMNS);
        let has_contiguous_columns = axis.chunk_length == 1 || time_axis == 1;
        table = table.with_column_groups(axes, is_narrow && has_contiguous_columns);
    }
    Ok(Stream {
        requires_full_decode,
        ..Stream::new(Arc::new(table))
    })
}

struct ChunkLoader {
    array: ZarrArray,
    time_axis: usize,
    axes: Vec<ChunkAxis>,
    /// The layout of every chunk.
    layout: TableLayout,
    /// Receives the decoded chunks, if they are too large to keep in memory.
    spill_file: Option<Arc<SpillFile>>,
}

impl ChunkLoader {
    fn load_chunk(&self, band_index: usize, mut group_index: usize) -> Result<Arc<dyn Table>> {
        let mut position = Vec::new();
        for axis in &self.axes {
            position.insert(0, (group_index % axis.chunk_count()) as u64);
            group_index /= axis.chunk_count();
        }
        position.insert(self.time_axis, band_index as u64);
        self.open_chunk(&position).with_context(|| {
            let node = &self.array.node;
            let path = node.store.root.join(node.prefix.trim_end_matches('/'));
            format!("cannot read chunk {position:?} of {}", path.display())
        })
    }

    fn open_chunk(&self, position: &[u64]) -> Result<Arc<dyn Table>> {
        let mut source = self.array.read_chunk(position)?;
        let chunk_bytes = self.layout.row_count * self.layout.frame_bytes();
        ensure!(
            source.size() == chunk_bytes,
            "it has {} bytes instead of {chunk_bytes}",
            source.size()
        );
        let mut offset = 0;
        if let Some(spill_file) = &self.spill_file {
            offset = spill_file.append(source.view_range(0..chunk_bytes, &mut Vec::new())?)?;
            source = spill_file.clone();
        }
        let order = match self.time_axis {
            0 => SampleOrder::TimeMajor,
            _ => SampleOrder::ChannelMajor,
        };
        StoredArray::new(source, offset, self.layout, order).into_table()
    }
}
