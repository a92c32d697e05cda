//! Finds the part of a dataset that was written. HDF5 and Zarr return a fill value for the rest,
//! and a fill that all channels share makes them correlate.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_common::format_count;

use crate::finding::FindingKind;
use crate::storage::{ColumnRun, FrameBuffer, Table, TableLayout};
use crate::stream::Stream;

/// A larger compressed chunk is not decoded merely to search for a final fill.
pub const MAX_PROBED_CHUNK_BYTES: u64 = 4 << 20;
/// The size of one read of the search.
const SEARCH_BLOCK_BYTES: u64 = 1 << 20;
/// A table with larger frames is not searched.
const MAX_SEARCHED_FRAME_BYTES: u64 = 16 << 20;
/// A long fill is skipped in steps of one in this many of the table's frames.
const SKIP_STEP_DIVISOR: u64 = 1024;
/// Fewer frames of fill, or of signal before them, do not show that writing stopped.
const MIN_RUN_FRAMES: u64 = 32;
/// If one of this many frames before a fill has the fill value too, it is a regular value.
const CHECKED_SIGNAL_FRAMES: u64 = 256;

/// The rows of a table that were never written.
pub struct UnwrittenRows {
    /// The unwritten ranges before `row_count`.
    pub holes: Vec<Range<u64>>,
    /// No later row was written.
    pub row_count: u64,
}

/// Searches a table for frames in which every sample is the fill value.
pub struct FillSearch<'a> {
    pub table: &'a dyn Table,
    /// One stored sample.
    pub fill_value: &'a [u8],
}

impl FillSearch<'_> {
    /// `stored_rows` are the rows of the stored chunks, in order. Each chunk has `band_rows`.
    pub fn find_unwritten_rows(
        &self,
        stored_rows: Vec<Range<u64>>,
        band_rows: u64,
        declared_rows: u64,
    ) -> Result<UnwrittenRows> {
        let mut holes = Vec::new();
        let mut row_count = 0;
        for rows in self.trim_ranges(stored_rows, band_rows, declared_rows)? {
            if rows.start > row_count {
                holes.push(row_count..rows.start);
            }
            row_count = rows.end;
        }
        Ok(UnwrittenRows { holes, row_count })
    }

    /// Returns `ranges` without the fill at each end that borders on an unwritten chunk.
    fn trim_ranges(
        &self,
        mut ranges: Vec<Range<u64>>,
        band_rows: u64,
        declared_rows: u64,
    ) -> Result<Vec<Range<u64>>> {
        if !self.is_searchable() {
            return Ok(ranges);
        }
        for range in &mut ranges {
            if range.end < declared_rows {
                let band_start = range.end.saturating_sub(band_rows);
                let band = band_start.max(range.start)..range.end;
                let last_row = self.find_last(band.clone(), false)?;
                range.end = last_row.map_or(band.start, |row| row + 1);
            }
            if range.start > 0 {
                let band = range.start..range.end.min(range.start + band_rows);
                range.start = self.find_first_signal(band.clone())?.unwrap_or(band.end);
            }
        }
        ranges.retain(|range| !range.is_empty());
        Ok(ranges)
    }

    /// Returns the first frame of a fill that ends at `row_count`, if the signal before it never has
    /// that value. A dataset that was allocated whole has no other sign of where writing stopped.
    pub fn find_final_fill(&self, row_count: u64) -> Option<u64> {
        // A corrupt chunk is reported when a job reads it, so that the others stay readable.
        self.search_final_fill(row_count).unwrap_or_default()
    }

    fn search_final_fill(&self, row_count: u64) -> Result<Option<u64>> {
        let is_fill = |row: u64, column_count| -> Result<bool> {
            Ok(self.test_frames(row..row + 1, column_count)?[0])
        };
        // Testing one column first decodes only one chunk of a dataset that is complete.
        if row_count < 2 * MIN_RUN_FRAMES || !self.is_searchable() || !is_fill(row_count - 1, 1)? {
            return Ok(None);
        }
        let step = row_count.div_ceil(SKIP_STEP_DIVISOR);
        let mut end = row_count;
        while end >= step && is_fill(end - step, self.table.layout().column_count)? {
            end -= step;
        }
        let start = self.find_last(0..end, false)?.map_or(0, |row| row + 1);
        let signal = start.saturating_sub(CHECKED_SIGNAL_FRAMES)..start;
        let is_unwritten = start.min(row_count - start) >= MIN_RUN_FRAMES
            && self.find_last(signal, true)?.is_none();
        Ok(is_unwritten.then_some(start))
    }

    fn is_searchable(&self) -> bool {
        (1..=MAX_SEARCHED_FRAME_BYTES).contains(&self.table.layout().frame_bytes())
    }

    fn count_block_rows(&self) -> u64 {
        (SEARCH_BLOCK_BYTES / self.table.layout().frame_bytes()).max(1)
    }

    /// Returns the last of `rows` that is fill if `is_fill`, or else the last that is not.
    fn find_last(&self, mut rows: Range<u64>, is_fill: bool) -> Result<Option<u64>> {
        while !rows.is_empty() {
            let start = rows.end - self.count_block_rows().min(rows.end - rows.start);
            let flags = self.test_frames(start..rows.end, self.table.layout().column_count)?;
            if let Some(index) = flags.iter().rposition(|&flag| flag == is_fill) {
                return Ok(Some(start + index as u64));
            }
            rows.end = start;
        }
        Ok(None)
    }

    fn find_first_signal(&self, mut rows: Range<u64>) -> Result<Option<u64>> {
        while !rows.is_empty() {
            let end = rows.end.min(rows.start + self.count_block_rows());
            let flags = self.test_frames(rows.start..end, self.table.layout().column_count)?;
            if let Some(index) = flags.iter().position(|&is_fill| !is_fill) {
                return Ok(Some(rows.start + index as u64));
            }
            rows.start = end;
        }
        Ok(None)
    }

    /// Returns, for each of `rows`, whether its first `column_count` samples are all fill.
    fn test_frames(&self, rows: Range<u64>, column_count: usize) -> Result<Vec<bool>> {
        let fill_frame = self.fill_value.repeat(column_count);
        let mut bytes = vec![0; (rows.end - rows.start) as usize * fill_frame.len()];
        let run = ColumnRun {
            column_count,
            ..ColumnRun::single(0)
        };
        let output = FrameBuffer {
            bytes: &mut bytes,
            row_bytes: fill_frame.len(),
        };
        self.table.read_rows(rows, &[run], output)?;
        let frames = bytes.chunks_exact(fill_frame.len());
        Ok(frames.map(|frame| frame == fill_frame).collect())
    }
}

/// Marks the frames of `stream` from `first_frame` on as invalid, with a finding.
pub fn exclude_final_fill(stream: &mut Stream, first_frame: u64) {
    let frames = first_frame..stream.table.layout().row_count;
    let message = format!(
        "the dataset ends with {} of its fill value, so writing is assumed to have stopped there; \
         --keep-invalid reads them",
        format_count(frames.end - frames.start, "sample")
    );
    stream.add_finding(FindingKind::Truncated, message);
    stream.invalid_frames.push(frames);
}

/// The first `row_count` rows of `table`.
pub struct TablePrefix {
    pub table: Arc<dyn Table>,
    pub row_count: u64,
}

impl Table for TablePrefix {
    fn layout(&self) -> TableLayout {
        self.table.layout().with_row_count(self.row_count)
    }

    fn read_rows(&self, rows: Range<u64>, runs: &[ColumnRun], output: FrameBuffer) -> Result<()> {
        self.table.read_rows(rows, runs, output)
    }

    fn efficient_row_count(&self) -> u64 {
        self.table.efficient_row_count()
    }

    fn chunk_rows(&self) -> u64 {
        self.table.chunk_rows()
    }
}
