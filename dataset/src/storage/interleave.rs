//! Converts channel-major samples to frames with SIMD block transposes.

use std::array;

use anyhow::Result;
use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use wide::{f32x4, f64x2, i16x8};

use super::scratch::{reserve_prefix, with_scratch};
use super::table::{ColumnRun, FrameBuffer};
use crate::dataset::Shape;

/// Channels are processed in groups that fill one cache line of each frame.
const CACHE_LINE_BYTES: usize = 64;
const VECTOR_BYTES: usize = 16;
/// The cache lines of this many frames stay in L1 while a group is written to them.
const BAND_ROWS: usize = 128;

/// Fills `output` from per-channel series. `read_series` fills its slice with one source column.
pub fn interleave_channels(
    sample_bytes: usize,
    runs: &[ColumnRun],
    mut output: FrameBuffer,
    mut read_series: impl FnMut(usize, &mut [u8]) -> Result<()>,
) -> Result<()> {
    if output.row_bytes == sample_bytes {
        return read_series(runs[0].source_column, output.bytes);
    }
    let series_bytes = output.row_count() * sample_bytes;
    // The padding maps the series to different cache sets.
    let stride = series_bytes + CACHE_LINE_BYTES;
    with_scratch(|buffer| {
        let buffer = reserve_prefix(buffer, stride * (CACHE_LINE_BYTES / sample_bytes));
        for group in group_columns(sample_bytes, runs) {
            let mut series = Vec::with_capacity(group.source_columns.len());
            for (&column, padded_series) in group
                .source_columns
                .iter()
                .zip(buffer.chunks_exact_mut(stride))
            {
                read_series(column, &mut padded_series[..series_bytes])?;
                series.push(&*padded_series);
            }
            interleave_group(sample_bytes, &series, group.target_column, &mut output);
        }
        Ok(())
    })
}

/// Like [`interleave_channels`], for series that are in memory. They may be longer than `output`.
pub fn interleave_slices<'a>(
    sample_bytes: usize,
    runs: &[ColumnRun],
    mut output: FrameBuffer,
    get_series: impl Fn(usize) -> &'a [u8],
) {
    for group in group_columns(sample_bytes, runs) {
        let series: Vec<&[u8]> = group.source_columns.into_iter().map(&get_series).collect();
        interleave_group(sample_bytes, &series, group.target_column, &mut output);
    }
}

/// Converts `frames`, which have the given `shape`, to channel-major order in `output`.
pub fn transpose_frames(frames: &[u8], shape: Shape, output: &mut [u8]) {
    // This is interleaving with the roles of rows and columns swapped.
    let sample_bytes = shape.dtype.size_bytes();
    let row_count = shape.row_count as usize;
    let run = ColumnRun {
        source_column: 0,
        target_column: 0,
        column_count: row_count,
    };
    let output = FrameBuffer {
        bytes: output,
        row_bytes: row_count * sample_bytes,
    };
    interleave_slices(sample_bytes, &[run], output, |row| {
        &frames[row * shape.row_bytes()..]
    });
}

/// Source columns that are adjacent in the output, and span at most one cache line there.
struct ColumnGroup {
    target_column: usize,
    source_columns: Vec<usize>,
}

fn group_columns(sample_bytes: usize, runs: &[ColumnRun]) -> impl Iterator<Item = ColumnGroup> {
    let max_group_size = CACHE_LINE_BYTES / sample_bytes;
    let mut column_pairs = runs
        .iter()
        .flat_map(|run| run.source_columns().zip(run.target_columns()))
        .peekable();
    std::iter::from_fn(move || {
        let &(_, target_column) = column_pairs.peek()?;
        let mut source_columns = Vec::with_capacity(max_group_size);
        for next_target in target_column..target_column + max_group_size {
            match column_pairs.next_if(|&(_, target)| target == next_target) {
                Some((source, _)) => source_columns.push(source),
                None => break,
            }
        }
        Some(ColumnGroup {
            target_column,
            source_columns,
        })
    })
}

fn interleave_group(
    sample_bytes: usize,
    series: &[&[u8]],
    target_column: usize,
    output: &mut FrameBuffer,
) {
    let row_count = output.row_count();
    let transposer = GroupTransposer {
        series,
        row_count,
        frames: &mut output.bytes[target_column * sample_bytes..],
        row_bytes: output.row_bytes,
    };
    // A block transpose needs at least one full block in each dimension.
    match (sample_bytes, series.len().min(row_count)) {
        (2, 8..) => transposer.transpose_blocks(i16x8::transpose),
        (4, 4..) => transposer.transpose_blocks(f32x4::transpose),
        (8, 2..) => transposer.transpose_blocks(f64x2::transpose),
        (1, _) => transposer.transpose_samples::<1>(),
        (2, _) => transposer.transpose_samples::<2>(),
        (4, _) => transposer.transpose_samples::<4>(),
        _ => transposer.transpose_samples::<8>(),
    }
}

struct GroupTransposer<'a> {
    series: &'a [&'a [u8]],
    row_count: usize,
    /// Starts at the group's first column in the first frame.
    frames: &'a mut [u8],
    row_bytes: usize,
}

impl GroupTransposer<'_> {
    /// Transposes `LANES` x `LANES` blocks. The last block in each dimension overlaps the previous
    /// one, so that no scalar remainder loop is needed.
    #[inline(always)]
    fn transpose_blocks<V: Pod, const LANES: usize>(
        self,
        transpose: impl Fn([V; LANES]) -> [V; LANES],
    ) {
        let sample_bytes = VECTOR_BYTES / LANES;
        let list_block_starts = |length: usize| {
            (0..length.div_ceil(LANES)).map(move |block| (block * LANES).min(length - LANES))
        };
        for band_start in (0..self.row_count).step_by(BAND_ROWS) {
            let first_row = band_start.min(self.row_count - LANES);
            let band_rows = BAND_ROWS.min(self.row_count - first_row);
            for column in list_block_starts(self.series.len()) {
                let series: [&[u8]; LANES] = array::from_fn(|lane| {
                    &self.series[column + lane][first_row * sample_bytes..]
                        [..band_rows * sample_bytes]
                });
                for row in list_block_starts(band_rows) {
                    let block = transpose(array::from_fn(|lane| {
                        pod_read_unaligned(&series[lane][row * sample_bytes..][..VECTOR_BYTES])
                    }));
                    let mut offset = (first_row + row) * self.row_bytes + column * sample_bytes;
                    for vector in &block {
                        self.frames[offset..offset + VECTOR_BYTES]
                            .copy_from_slice(bytes_of(vector));
                        offset += self.row_bytes;
                    }
                }
            }
        }
    }

    fn transpose_samples<const SAMPLE_BYTES: usize>(self) {
        for (row, frame) in self.frames.chunks_mut(self.row_bytes).enumerate() {
            let (samples, _) = frame.as_chunks_mut::<SAMPLE_BYTES>();
            for (sample, series) in samples.iter_mut().zip(self.series) {
                sample.copy_from_slice(&series[row * SAMPLE_BYTES..][..SAMPLE_BYTES]);
            }
        }
    }
}
