//! An uncompressed table at a fixed offset in a byte source.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytemuck::{cast, pod_read_unaligned};
use corral_common::format_thousands;

use super::interleave::{interleave_channels, interleave_slices};
use super::read_at::ReadAt;
use super::scratch::with_scratch;
use super::table::{ColumnRun, FrameBuffer, Table, TableLayout};

/// A channel-major table reads each channel in blocks of the efficient read size divided by this.
const CHANNEL_READ_DIVISOR: u64 = 8;
/// The largest single read that covers several channels of a channel-major table.
const MAX_COMBINED_READ_BYTES: u64 = 512 << 10;
/// One read call costs about as much as copying the efficient read size divided by this.
const READ_OVERHEAD_DIVISOR: u64 = 32;

/// The order of the samples in a [`StoredArray`].
#[derive(Clone)]
pub enum SampleOrder {
    /// Frame after frame, without padding.
    TimeMajor,
    /// Frame after frame, with this many bytes from the start of one to the start of the next.
    Strided(u64),
    /// Channel after channel, without padding.
    ChannelMajor,
    /// Each channel is contiguous, at its own offset.
    Scattered {
        /// Relative to the offset of the array.
        channel_offsets: Arc<[u64]>,
        /// The size of the dtype, or 3 for 24-bit samples that are read as `int32`.
        stored_sample_bytes: usize,
    },
}

/// An uncompressed table that starts at `offset` in `source`.
#[derive(Clone)]
pub struct StoredArray {
    pub source: Arc<dyn ReadAt>,
    pub offset: u64,
    pub layout: TableLayout,
    pub order: SampleOrder,
}

impl StoredArray {
    pub fn new(
        source: Arc<dyn ReadAt>,
        offset: u64,
        layout: TableLayout,
        order: SampleOrder,
    ) -> Self {
        Self {
            source,
            offset,
            layout,
            order,
        }
    }

    /// Creates an array of decoded samples that are in memory.
    pub fn from_bytes(bytes: Vec<u8>, layout: TableLayout, order: SampleOrder) -> Self {
        Self::new(Arc::new(bytes), 0, layout, order)
    }

    /// Fails if the source is too short for the layout.
    pub fn check_size(&self) -> Result<()> {
        let TableLayout {
            row_count,
            column_count,
            encoding,
        } = self.layout;
        let frame_bytes = self.layout.frame_bytes();
        let required_bytes = match self.order {
            SampleOrder::Strided(stride) if row_count > 0 => stride
                .saturating_mul(row_count - 1)
                .saturating_add(frame_bytes),
            _ => row_count.saturating_mul(frame_bytes),
        };
        let available_bytes = self.source.size().saturating_sub(self.offset);
        ensure!(
            required_bytes <= available_bytes,
            "it is truncated: its header declares {row_count} x {column_count} {encoding} values, but at most {} bytes follow",
            format_thousands(available_bytes)
        );
        Ok(())
    }

    /// Drops the frames of a time-major array that its source lacks, unless that leaves none.
    pub fn limit_to_stored_frames(&mut self) {
        let available_bytes = self.source.size().saturating_sub(self.offset);
        if let Some(frame_count @ 1..) = available_bytes.checked_div(self.layout.frame_bytes()) {
            self.layout.row_count = self.layout.row_count.min(frame_count);
        }
    }

    /// Checks the size of the source and returns the array as a table.
    pub fn into_table(self) -> Result<Arc<dyn Table>> {
        self.check_size()?;
        Ok(Arc::new(self))
    }

    /// Returns the distance between frames in bytes, or `None` if frames are not contiguous.
    fn frame_stride(&self) -> Option<u64> {
        match self.order {
            SampleOrder::TimeMajor => Some(self.layout.frame_bytes()),
            SampleOrder::Strided(stride) => Some(stride),
            SampleOrder::ChannelMajor | SampleOrder::Scattered { .. } => None,
        }
    }

    fn stored_sample_bytes(&self) -> usize {
        match self.order {
            SampleOrder::Scattered {
                stored_sample_bytes,
                ..
            } => stored_sample_bytes,
            _ => self.layout.sample_bytes(),
        }
    }

    /// Returns the number of bytes that can be copied in the time that one read call takes.
    fn read_overhead_bytes(&self) -> u64 {
        self.source.efficient_read_bytes() / READ_OVERHEAD_DIVISOR
    }

    fn read_time_major(
        &self,
        stride: u64,
        first_row: u64,
        runs: &[ColumnRun],
        output: FrameBuffer,
    ) -> Result<()> {
        let sample_bytes = self.layout.sample_bytes();
        let columns = get_bounding_columns(runs);
        let used_bytes = (columns.len() * sample_bytes) as u64;
        let base_offset = self.offset + (columns.start * sample_bytes) as u64;
        let row_bytes = output.row_bytes;

        if let [run] = runs {
            // The stored frames equal the requested frames: one read, and no copy.
            if used_bytes == stride && used_bytes == row_bytes as u64 {
                return self
                    .source
                    .read_at(base_offset + first_row * stride, output.bytes);
            }
            // Skipping the unused columns saves more than a read per frame costs.
            if stride - used_bytes > self.read_overhead_bytes() {
                for (row, frame) in (first_row..).zip(output.bytes.chunks_exact_mut(row_bytes)) {
                    let target =
                        &mut frame[run.target_column * sample_bytes..][..used_bytes as usize];
                    self.source.read_at(base_offset + row * stride, target)?;
                }
                return Ok(());
            }
        }

        let batch_rows = (self.source.efficient_read_bytes() / stride).max(1) as usize;
        with_scratch(|buffer| {
            let batches = output.bytes.chunks_mut(batch_rows * row_bytes);
            for (row, batch) in (first_row..).step_by(batch_rows).zip(batches) {
                let row_count = (batch.len() / row_bytes) as u64;
                let start = base_offset + row * stride;
                let end = start + (row_count - 1) * stride + used_bytes;
                let stored_frames = self
                    .source
                    .view_range(start..end, buffer)?
                    .chunks(stride as usize);
                for (stored_frame, frame) in stored_frames.zip(batch.chunks_exact_mut(row_bytes)) {
                    for run in runs {
                        let source_start = (run.source_column - columns.start) * sample_bytes;
                        let samples =
                            &stored_frame[source_start..][..run.column_count * sample_bytes];
                        frame[run.target_column * sample_bytes..][..samples.len()]
                            .copy_from_slice(samples);
                    }
                }
            }
            Ok(())
        })
    }

    fn read_channel_major(
        &self,
        rows: Range<u64>,
        runs: &[ColumnRun],
        output: FrameBuffer,
    ) -> Result<()> {
        let sample_bytes = self.layout.sample_bytes();
        let stored_sample_bytes = self.stored_sample_bytes() as u64;
        let is_24_bit = stored_sample_bytes < sample_bytes as u64;
        let get_byte_range = |column: usize| {
            let channel_offset = match &self.order {
                SampleOrder::Scattered {
                    channel_offsets, ..
                } => channel_offsets[column],
                _ => column as u64 * self.layout.row_count * sample_bytes as u64,
            };
            let start = self.offset + channel_offset;
            start + rows.start * stored_sample_bytes..start + rows.end * stored_sample_bytes
        };

        // Samples that are in memory are interleaved without an intermediate copy.
        if !is_24_bit
            && let Some(memory) = self.source.as_memory()
            && runs
                .iter()
                .flat_map(ColumnRun::source_columns)
                .all(|column| get_byte_range(column).end <= memory.len() as u64)
        {
            interleave_slices(sample_bytes, runs, output, |column| {
                &memory[get_byte_range(column).start as usize..]
            });
            return Ok(());
        }

        // One read covers all channels if that is cheaper than one read for each.
        let mut columns = get_bounding_columns(runs);
        let combined = get_byte_range(columns.start).start..get_byte_range(columns.end - 1).end;
        let channel_count: u64 = runs.iter().map(|run| run.column_count as u64).sum();
        let channel_cost =
            (rows.end - rows.start) * stored_sample_bytes + self.read_overhead_bytes();
        let max_combined_bytes = MAX_COMBINED_READ_BYTES.min(channel_count * channel_cost);
        let use_combined_read = combined.end.wrapping_sub(combined.start) <= max_combined_bytes
            && columns.all(|column| {
                let range = get_byte_range(column);
                combined.start <= range.start && range.end <= combined.end
            });

        with_scratch(|buffer| {
            if use_combined_read {
                let stored = self.source.view_range(combined.clone(), buffer)?;
                return interleave_channels(sample_bytes, runs, output, |column, series| {
                    let stored =
                        &stored[(get_byte_range(column).start - combined.start) as usize..];
                    if is_24_bit {
                        sign_extend_24_bit(stored, series);
                    } else {
                        series.copy_from_slice(&stored[..series.len()]);
                    }
                    Ok(())
                });
            }
            interleave_channels(sample_bytes, runs, output, |column, series| {
                let range = get_byte_range(column);
                if is_24_bit {
                    sign_extend_24_bit(self.source.view_range(range, buffer)?, series);
                    Ok(())
                } else {
                    self.source.read_at(range.start, series)
                }
            })
        })
    }
}

/// Returns the smallest range that contains the source columns of all `runs`.
fn get_bounding_columns(runs: &[ColumnRun]) -> Range<usize> {
    let start = runs.iter().map(|run| run.source_columns().start).min();
    let end = runs.iter().map(|run| run.source_columns().end).max();
    start.unwrap_or(0)..end.unwrap_or(0)
}

/// Fills `output` with `int32` samples from the 24-bit samples at the start of `stored`.
fn sign_extend_24_bit(stored: &[u8], output: &mut [u8]) {
    // Groups of four samples, which the compiler vectorises.
    let (stored_groups, _) = stored.as_chunks::<12>();
    let (output_groups, output_tail) = output.as_chunks_mut::<16>();
    for (stored_group, output_group) in stored_groups.iter().zip(&mut *output_groups) {
        // The first word has its sample in the low three bytes, the other words in the high three.
        let [first, second, third, fourth] =
            [0, 2, 5, 8].map(|offset| pod_read_unaligned::<i32>(&stored_group[offset..offset + 4]));
        *output_group = cast([first << 8, second, third, fourth].map(|word| word >> 8));
    }
    let (stored_tail, _) = stored[12 * output_groups.len()..].as_chunks();
    for (&[low, middle, high], sample) in stored_tail.iter().zip(output_tail.as_chunks_mut().0) {
        *sample = (i32::from_le_bytes([0, low, middle, high]) >> 8).to_le_bytes();
    }
}

impl Table for StoredArray {
    fn layout(&self) -> TableLayout {
        self.layout
    }

    fn read_rows(&self, rows: Range<u64>, runs: &[ColumnRun], output: FrameBuffer) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        match self.frame_stride() {
            Some(stride) => self.read_time_major(stride, rows.start, runs, output),
            None => self.read_channel_major(rows, runs, output),
        }
    }

    fn efficient_row_count(&self) -> u64 {
        let bytes_per_row = self
            .frame_stride()
            .unwrap_or(CHANNEL_READ_DIVISOR * self.layout.sample_bytes() as u64);
        self.source.efficient_read_bytes() / bytes_per_row.max(1)
    }
}
