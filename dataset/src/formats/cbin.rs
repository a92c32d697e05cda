//! mtscomp's `.cbin`: zlib-compressed chunks of delta-encoded samples, indexed by a `.ch` file.

use std::io::Read;
use std::ops::Add;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use flate2::bufread::ZlibDecoder;
use serde::Deserialize;

use super::candidate::{Candidate, Format};
use super::spikeglx_meta::{apply_meta, find_declared_frame_count};
use crate::dtype::{Dtype, Encoding};
use crate::storage::{
    CachePolicy, ChunkedTable, RowBands, SampleOrder, StoredArray, Table, TableLayout,
};
use crate::stream::Stream;

const MAX_CHUNK_BYTES: u64 = 1 << 30;

pub const FORMAT: Format = Format {
    name: "cbin",
    detect: |file| {
        file.has_extension(&["cbin"])
            || (file.has_extension(&["ch"]) && file.find_sibling("cbin").is_some())
    },
    read: read_stream,
};

/// The contents of the `.ch` file.
#[derive(Deserialize)]
struct ChunkIndex {
    algorithm: String,
    dtype: String,
    n_channels: usize,
    sample_rate: f64,
    /// The first frame of each chunk, followed by the frame count.
    chunk_bounds: Vec<u64>,
    /// The byte offset of each chunk, followed by the end of the last.
    chunk_offsets: Vec<u64>,
    /// `C` if a chunk is time-major, `F` if it is channel-major.
    chunk_order: String,
    do_time_diff: bool,
    do_spatial_diff: bool,
}

pub fn read_stream(file: &Candidate) -> Result<Stream> {
    let index_json = file.read_text(&file.require_sibling("ch")?)?;
    let mut index: ChunkIndex =
        serde_json::from_str(&index_json).context("its .ch file is corrupt")?;
    let source = file.open_file(&file.require_sibling("cbin")?)?;
    let encoding: Encoding = index.dtype.parse().map_err(anyhow::Error::msg)?;
    let mut layout = TableLayout {
        row_count: index.count_frames(),
        column_count: index.n_channels,
        encoding,
    };
    index.check_layout(layout)?;
    let indexed_frame_count = layout.row_count;
    index.remove_chunks_after(source.size());
    layout.row_count = index.count_frames();

    let sample_rate = index.sample_rate;
    let bands = RowBands::Explicit(index.chunk_bounds[..index.chunk_bounds.len() - 1].to_vec());
    let load_chunk = move |chunk_index: usize, _| {
        let row_count = index.chunk_bounds[chunk_index + 1] - index.chunk_bounds[chunk_index];
        let offset = index.chunk_offsets[chunk_index];
        let compressed =
            source.read_to_vec(offset, index.chunk_offsets[chunk_index + 1] - offset)?;
        index
            .decode_chunk(&compressed, layout.with_row_count(row_count))
            .with_context(|| format!("chunk {chunk_index} of the .cbin file is corrupt"))
    };
    let table = Arc::new(ChunkedTable::new(
        layout,
        bands,
        CachePolicy::Recent,
        load_chunk,
    ));
    let Some(meta_path) = file.find_sibling("meta") else {
        let mut stream = Stream::new(table);
        stream.sample_rate = Some(sample_rate);
        stream.warn_if_truncated(indexed_frame_count);
        return Ok(stream);
    };
    let meta = file.read_text(&meta_path)?;
    let mut stream = apply_meta(table, &meta)?;
    let declared_frame_count = find_declared_frame_count(&meta).unwrap_or(0);
    stream.warn_if_truncated(declared_frame_count.max(indexed_frame_count));
    Ok(stream)
}

impl ChunkIndex {
    fn count_frames(&self) -> u64 {
        self.chunk_bounds.last().copied().unwrap_or(0)
    }

    /// Keeps the chunks that are complete in a file of `file_bytes`.
    fn remove_chunks_after(&mut self, file_bytes: u64) {
        let bound_count = self.chunk_offsets.partition_point(|&end| end <= file_bytes);
        self.chunk_bounds.truncate(bound_count.max(1));
    }

    fn check_layout(&self, layout: TableLayout) -> Result<()> {
        ensure!(
            self.algorithm == "zlib",
            "it is compressed with {}\n  help: unpack it with mtsdecomp",
            self.algorithm
        );
        let bounds = &self.chunk_bounds;
        let offsets = &self.chunk_offsets;
        ensure!(
            bounds.first() == Some(&0) && bounds.len() == offsets.len() && offsets.is_sorted(),
            "its .ch file is invalid: its {} chunk_bounds must start at 0, and its {} chunk_offsets must be as many and ascending",
            bounds.len(),
            offsets.len()
        );
        for &[start, end] in bounds.array_windows() {
            ensure!(
                start <= end
                    && (end - start).saturating_mul(layout.frame_bytes()) <= MAX_CHUNK_BYTES,
                "its .ch file is invalid: the chunk of frames {start} to {end} is reversed or over 1 GiB"
            );
        }
        Ok(())
    }

    fn decode_chunk(&self, compressed: &[u8], layout: TableLayout) -> Result<Arc<dyn Table>> {
        let expected_bytes = layout.row_count * layout.frame_bytes();
        // The capacity is limited in case the index is corrupt.
        let capacity = expected_bytes.min(compressed.len() as u64 * 16) as usize + 1;
        let mut samples = Vec::with_capacity(capacity);
        ZlibDecoder::new(compressed)
            .take(expected_bytes + 1)
            .read_to_end(&mut samples)?;
        ensure!(
            samples.len() as u64 == expected_bytes,
            "it has {} bytes instead of {expected_bytes}",
            samples.len()
        );

        let is_channel_major = self.chunk_order == "F";
        let line_length = if is_channel_major {
            layout.row_count as usize
        } else {
            layout.column_count
        };
        if self.do_spatial_diff {
            undo_delta_encoding(
                &mut samples,
                layout.encoding.dtype,
                line_length,
                !is_channel_major,
            );
        }
        if self.do_time_diff {
            undo_delta_encoding(
                &mut samples,
                layout.encoding.dtype,
                line_length,
                is_channel_major,
            );
        }
        let order = if is_channel_major {
            SampleOrder::ChannelMajor
        } else {
            SampleOrder::TimeMajor
        };
        StoredArray::from_bytes(samples, layout, order).into_table()
    }
}

/// Replaces differences by cumulative sums. `bytes` consists of lines of `line_length` samples, and
/// the sums run within each line if `is_within_line`, or else from each line to the next.
fn undo_delta_encoding(bytes: &mut [u8], dtype: Dtype, line_length: usize, is_within_line: bool) {
    match dtype {
        Dtype::Float32 => accumulate::<f32>(bytes, line_length, is_within_line, Add::add),
        Dtype::Float64 => accumulate::<f64>(bytes, line_length, is_within_line, Add::add),
        Dtype::Int8 | Dtype::Uint8 => {
            accumulate(bytes, line_length, is_within_line, u8::wrapping_add)
        }
        Dtype::Int16 | Dtype::Uint16 => {
            accumulate(bytes, line_length, is_within_line, u16::wrapping_add)
        }
        Dtype::Int32 | Dtype::Uint32 => {
            accumulate(bytes, line_length, is_within_line, u32::wrapping_add)
        }
        Dtype::Int64 | Dtype::Uint64 => {
            accumulate(bytes, line_length, is_within_line, u64::wrapping_add)
        }
    }
}

fn accumulate<T: Pod>(
    bytes: &mut [u8],
    line_length: usize,
    is_within_line: bool,
    add: impl Fn(T, T) -> T,
) {
    let add_sample = |sum: &mut T, sample: &mut [u8]| {
        *sum = add(*sum, pod_read_unaligned(sample));
        sample.copy_from_slice(bytes_of(sum));
    };
    let lines = bytes.chunks_exact_mut(line_length.max(1) * size_of::<T>());
    if is_within_line {
        for line in lines {
            let mut sum = T::zeroed();
            for sample in line.chunks_exact_mut(size_of::<T>()) {
                add_sample(&mut sum, sample);
            }
        }
    } else {
        let mut sums = vec![T::zeroed(); line_length];
        for line in lines {
            for (sum, sample) in sums.iter_mut().zip(line.chunks_exact_mut(size_of::<T>())) {
                add_sample(sum, sample);
            }
        }
    }
}
