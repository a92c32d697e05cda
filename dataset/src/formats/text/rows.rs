//! The data rows of a text table. They are counted once, and parsed block by block on demand.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use crate::dtype::{Dtype, Encoding};
use crate::storage::{
    CachePolicy, ChunkedTable, ReadAt, RowBands, SampleOrder, StoredArray, Table, TableLayout,
};
use crate::table::{Dialect, MAX_QUOTED_BYTES, decode_text, is_blank, split_records};

pub const MAX_LINE_BYTES: u64 = 256 << 20;
const BLOCK_BYTES: u64 = 256 << 10;
/// The most of a cell or row that a message quotes.
const MAX_EXCERPT_BYTES: usize = 40;

pub struct TextRows {
    pub path: PathBuf,
    pub source: Arc<dyn ReadAt>,
    /// From the first data row to the end of the last.
    pub byte_range: Range<u64>,
    pub dialect: Dialect,
    /// If set, a line of this many empty cells is a row of missing samples. Otherwise it is skipped.
    pub empty_row_cell_count: Option<usize>,
}

/// Where the rows are in the file.
pub struct RowIndex {
    /// The byte range and the first row of each block of whole rows.
    blocks: Vec<Range<u64>>,
    first_rows: Vec<u64>,
    pub row_count: u64,
}

/// Returns the offset of `part` within `text`, of which it is a slice.
pub fn find_offset(text: &[u8], part: &[u8]) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

/// Returns whether `line` consists of `cell_count` empty cells, as pandas writes a row of NaN.
pub fn is_empty_row(line: &[u8], dialect: Dialect, cell_count: usize) -> bool {
    line.iter().any(|&byte| byte != b' ')
        && dialect.split_cells(line).all(<[u8]>::is_empty)
        && dialect.split_cells(line).count() == cell_count
}

/// Quotes the start of `text` for a message.
pub fn format_excerpt(text: &[u8]) -> String {
    let ellipsis = if text.len() > MAX_EXCERPT_BYTES {
        "..."
    } else {
        ""
    };
    let excerpt = decode_text(&text[..text.len().min(MAX_EXCERPT_BYTES)]);
    format!("{excerpt:?}{ellipsis}")
}

fn create_layout(row_count: u64, column_count: usize) -> TableLayout {
    TableLayout {
        row_count,
        column_count,
        encoding: Encoding::little_endian(Dtype::Float64),
    }
}

impl TextRows {
    fn is_row(&self, line: &[u8]) -> bool {
        !is_blank(line)
            || self
                .empty_row_cell_count
                .is_some_and(|cell_count| is_empty_row(line, self.dialect, cell_count))
    }

    /// Scans the file, and calls `visit_row` with each row and its index.
    pub fn scan_rows(
        &self,
        mut visit_row: impl FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<RowIndex> {
        let mut blocks = Vec::new();
        let mut first_rows = Vec::new();
        let mut row_count = 0;
        let mut buffer = Vec::new();
        let mut offset = self.byte_range.start;
        let mut read_bytes = BLOCK_BYTES;
        while offset < self.byte_range.end {
            let end_offset = self.byte_range.end.min(offset + read_bytes);
            let text = self.source.view_range(offset..end_offset, &mut buffer)?;
            // A record near the end of `text` may continue after it, so it starts the next block.
            let max_record_end = if end_offset < self.byte_range.end {
                text.len() - MAX_QUOTED_BYTES
            } else {
                text.len()
            };
            let first_row = row_count;
            let mut block_bytes = text.len();
            for record in split_records(text) {
                let record_start = find_offset(text, record);
                if record_start + record.len() > max_record_end {
                    block_bytes = record_start;
                    break;
                }
                if self.is_row(record) {
                    visit_row(record, row_count)?;
                    row_count += 1;
                }
            }
            if block_bytes == 0 {
                ensure!(
                    read_bytes < MAX_LINE_BYTES,
                    "it has a line of over 256 MiB at byte {offset}"
                );
                read_bytes *= 2;
                continue;
            }
            first_rows.push(first_row);
            blocks.push(offset..offset + block_bytes as u64);
            offset += block_bytes as u64;
        }
        Ok(RowIndex {
            blocks,
            first_rows,
            row_count,
        })
    }

    /// Returns the rows as a `float64` table. Text becomes NaN in a column, unless it `requires_number`.
    pub fn into_table(self, index: RowIndex, requires_number: Vec<bool>) -> Arc<dyn Table> {
        let layout = create_layout(index.row_count, requires_number.len());
        let blocks = index.blocks;
        let load_block =
            move |block_index: usize, _| self.parse_block(&blocks[block_index], &requires_number);
        Arc::new(ChunkedTable::new(
            layout,
            RowBands::Explicit(index.first_rows),
            CachePolicy::Recent,
            load_block,
        ))
    }

    fn parse_block(&self, block: &Range<u64>, requires_number: &[bool]) -> Result<Arc<dyn Table>> {
        let text = self
            .source
            .read_to_vec(block.start, block.end - block.start)?;
        let mut samples = Vec::with_capacity(text.len() / 4);
        for line in split_records(&text).filter(|line| self.is_row(line)) {
            if let Err(problem) = self.parse_row(line, requires_number, &mut samples) {
                let line_offset = block.start + find_offset(&text, line) as u64;
                let line_number = self.compute_line_number(line_offset)?;
                let help = if line_offset == self.byte_range.start {
                    format!("\n  help: if it is not a sample, give --header-lines {line_number}")
                } else {
                    String::new()
                };
                bail!(
                    "line {line_number} of {} {problem}{help}",
                    self.path.display()
                );
            }
        }
        let column_count = requires_number.len();
        let layout = create_layout((samples.len() / column_count) as u64, column_count);
        StoredArray::from_bytes(samples.into_flattened(), layout, SampleOrder::TimeMajor)
            .into_table()
    }

    /// Appends one `float64` per column to `samples`. The error completes "line N of FILE ...".
    fn parse_row(
        &self,
        line: &[u8],
        requires_number: &[bool],
        samples: &mut Vec<[u8; 8]>,
    ) -> Result<(), String> {
        let describe_cell_count = || {
            let cell_count = self.dialect.split_cells(line).count();
            format!(
                "has {cell_count} cells, and other rows have {}",
                requires_number.len()
            )
        };
        let mut cells = self.dialect.split_cells(line);
        for &is_required in requires_number {
            let number = match cells.next_number() {
                Some(Ok(number)) => number,
                _ if !is_required => f64::NAN,
                Some(Err(cell)) => {
                    return Err(format!(
                        "has {} where a number should be",
                        format_excerpt(cell)
                    ));
                }
                None => return Err(describe_cell_count()),
            };
            samples.push(number.to_le_bytes());
        }
        // Only empty cells and a comment may follow.
        match cells.find(|cell| !cell.is_empty()) {
            Some(cell) if !cell.starts_with(b"#") => Err(describe_cell_count()),
            _ => Ok(()),
        }
    }

    /// Returns the one-based number of the line that starts at `line_offset`.
    fn compute_line_number(&self, line_offset: u64) -> Result<usize> {
        let mut line_feed_count = 0;
        let mut carriage_return_count = 0;
        for offset in (0..line_offset).step_by(BLOCK_BYTES as usize) {
            let text = self
                .source
                .read_to_vec(offset, BLOCK_BYTES.min(line_offset - offset))?;
            line_feed_count += memchr::memchr_iter(b'\n', &text).count();
            carriage_return_count += memchr::memchr_iter(b'\r', &text).count();
        }
        Ok(1 + line_feed_count.max(carriage_return_count))
    }
}
