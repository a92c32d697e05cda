//! Locates lines in a text file of any size.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use corral_common::{bail_usage, format_count};
use corral_dataset::Dataset;

use super::line_scanner::{LOOKAHEAD_BYTES, LineScanner, LineSyntax};
use super::settings::RecordEnds;

const BLOCK_BYTES: u64 = 64 << 10;

/// A lazy index of the lines of a file. Line indices start at 0 after the header.
///
/// A line here is a record: with quoting, it continues past line breaks in quoted fields.
///
/// The index reads only as far as a query requires, and keeps one scanner state per block. The ends
/// of a block's lines are stored only when a line in that block is requested.
pub struct LineIndex {
    dataset: Arc<dyn Dataset>,
    file_bytes: u64,
    header_line_count: u64,
    header_bytes: u64,
    /// Element `i` is the scanner at the start of block `i`. There is one element per counted
    /// block, and one more for the next block.
    block_scanners: Vec<LineScanner>,
    /// The two most recently used blocks, newest first: one for partition starts, one for ends.
    cached_blocks: [CachedBlock; 2],
    buffer: Vec<u8>,
}

#[derive(Default)]
struct CachedBlock {
    block_index: Option<usize>,
    /// The file offset that follows each line that ends in the block.
    line_ends: Vec<u64>,
}

impl LineIndex {
    /// Creates an index over the bytes of `dataset`. Fails if the header is incomplete.
    pub fn new(
        dataset: Arc<dyn Dataset>,
        header_line_count: u64,
        syntax: LineSyntax,
    ) -> Result<Self> {
        // Locate the header's end with an index that has no header.
        let mut index = Self {
            file_bytes: dataset.shape().row_count,
            dataset,
            header_line_count: 0,
            header_bytes: 0,
            block_scanners: vec![LineScanner::new(syntax)],
            cached_blocks: Default::default(),
            buffer: Vec::new(),
        };
        let line_count = index.count_lines_up_to(header_line_count)?;
        if line_count < header_line_count {
            bail_usage!(
                "the input has {}, fewer than --header-lines {header_line_count}",
                format_count(line_count, "line")
            );
        }
        index.header_bytes = index.find_line_offset(header_line_count)?;
        index.header_line_count = header_line_count;
        Ok(index)
    }

    /// Returns the byte range of the header.
    pub fn header_range(&self) -> Range<u64> {
        0..self.header_bytes
    }

    /// Returns the byte range that follows the header.
    pub fn body_range(&self) -> Range<u64> {
        self.header_bytes..self.file_bytes
    }

    /// Returns the number of lines after the header, or `limit` if there are more.
    pub fn count_lines_up_to(&mut self, limit: u64) -> Result<u64> {
        while self.known_line_count() - self.header_line_count < limit && self.has_uncounted_block()
        {
            self.count_next_block()?;
        }
        Ok(limit.min(self.known_line_count() - self.header_line_count))
    }

    /// Returns the offset at which a line starts. All lines before it must have been counted.
    pub fn find_line_offset(&mut self, line_index: u64) -> Result<u64> {
        let Some(previous_line) = (line_index + self.header_line_count).checked_sub(1) else {
            return Ok(0);
        };
        let block_index = self
            .block_scanners
            .partition_point(|scanner| scanner.record_count() <= previous_line)
            - 1;
        let index_in_block =
            (previous_line - self.block_scanners[block_index].record_count()) as usize;
        let line_ends = self.load_line_ends(block_index)?;
        line_ends.get(index_in_block).copied().with_context(|| {
            format!(
                "the input changed while its lines were being counted: line {} no longer exists",
                previous_line + 1
            )
        })
    }

    /// Returns the index of the first line that starts at or after `offset`.
    pub fn find_line_at_or_after(&mut self, offset: u64) -> Result<u64> {
        if offset <= self.header_bytes {
            return Ok(0);
        }
        // That line follows the one that contains the byte at `offset - 1`.
        let block_index = ((offset - 1) / BLOCK_BYTES) as usize;
        while self.counted_block_count() <= block_index && self.has_uncounted_block() {
            self.count_next_block()?;
        }
        let index_in_block = self
            .load_line_ends(block_index)?
            .partition_point(|&end| end < offset);
        Ok(
            self.block_scanners[block_index].record_count() + index_in_block as u64 + 1
                - self.header_line_count,
        )
    }

    /// Returns how the lines that have been counted differ from lines that end in LF, if they do.
    pub fn describe_record_ends(&self) -> Option<RecordEnds> {
        let scanner = &self.block_scanners[self.counted_block_count()];
        if scanner.syntax().ends_at_carriage_return {
            Some(RecordEnds::CarriageReturn)
        } else if scanner.has_multiline_record() {
            Some(RecordEnds::OutsideQuotes)
        } else {
            None
        }
    }

    fn counted_block_count(&self) -> usize {
        self.block_scanners.len() - 1
    }

    /// Returns the number of lines in the counted blocks, including the header.
    fn known_line_count(&self) -> u64 {
        self.block_scanners[self.counted_block_count()].record_count()
    }

    fn has_uncounted_block(&self) -> bool {
        self.counted_block_count() as u64 * BLOCK_BYTES < self.file_bytes
    }

    fn count_next_block(&mut self) -> Result<()> {
        let scanner = self.scan_block(self.counted_block_count(), |_| {})?;
        self.block_scanners.push(scanner);
        Ok(())
    }

    /// Returns the offset that follows each line that ends in a block.
    fn load_line_ends(&mut self, block_index: usize) -> Result<&[u64]> {
        if self.cached_blocks[0].block_index != Some(block_index) {
            self.cached_blocks.swap(0, 1);
        }
        if self.cached_blocks[0].block_index != Some(block_index) {
            let block_offset = block_index as u64 * BLOCK_BYTES;
            let mut line_ends = Vec::new();
            self.scan_block(block_index, |end| line_ends.push(block_offset + end as u64))?;
            self.cached_blocks[0] = CachedBlock {
                block_index: Some(block_index),
                line_ends,
            };
        }
        Ok(&self.cached_blocks[0].line_ends)
    }

    /// Reads and scans a block, and returns the scanner for the next block.
    fn scan_block(
        &mut self,
        block_index: usize,
        on_line_end: impl FnMut(usize),
    ) -> Result<LineScanner> {
        let start = self.file_bytes.min(block_index as u64 * BLOCK_BYTES);
        let end = self.file_bytes.min(start + BLOCK_BYTES);
        let read_end = self.file_bytes.min(end + LOOKAHEAD_BYTES);
        self.buffer.resize((read_end - start) as usize, 0);
        self.dataset.read_rows(start..read_end, &mut self.buffer)?;
        let mut scanner = self.block_scanners[block_index];
        scanner.scan_block(&self.buffer, (end - start) as usize, on_line_end)?;
        Ok(scanner)
    }
}
