//! Collects the events in a column that is empty in most rows.

use std::ops::Range;

use super::headings::is_marker_heading;
use super::schema::{TextSchema, decode_cell};
use crate::event::Event;
use crate::finding::FindingKind;
use crate::segment::split_at_gaps;
use crate::stream::Stream;
use crate::table::Dialect;

/// The most columns that are searched for markers.
const MAX_MARKER_COLUMNS: usize = 16;
const MAX_EVENTS_PER_COLUMN: usize = 1_000_000;

/// Consecutive rows with the same marker.
struct MarkerRun {
    rows: Range<u64>,
    cell: Vec<u8>,
}

/// A column that may hold markers. Unless its heading says so, only the whole file shows that.
pub struct MarkerColumn {
    pub column: usize,
    /// If so, a number is a marker too, except for zero.
    has_marker_heading: bool,
    number_count: u64,
    text_count: u64,
    runs: Vec<MarkerRun>,
}

impl MarkerColumn {
    /// Returns the columns that have no value in most sampled rows.
    pub fn find_all(schema: &TextSchema) -> Vec<Self> {
        let dialect = schema.dialect;
        let mut columns: Vec<Self> = (0..schema.column_count())
            .map(|column| Self {
                column,
                has_marker_heading: schema.get_heading(column).is_some_and(is_marker_heading),
                number_count: 0,
                text_count: 0,
                runs: Vec::new(),
            })
            .collect();
        let mut value_counts = vec![0; columns.len()];
        for row in &schema.rows {
            for (column, cell) in columns.iter().zip(dialect.split_cells(row)) {
                value_counts[column.column] +=
                    usize::from(!column.is_filler(dialect.parse_number(cell)));
            }
        }
        columns.retain(|column| {
            let value_count = value_counts[column.column];
            // A separator at the end of each row makes a last column without heading or values.
            let is_artifact =
                value_count == 0 && !schema.is_numeric[column.column] && !column.has_marker_heading;
            !is_artifact && 2 * value_count <= schema.rows.len()
        });
        columns.sort_by_key(|column| !column.has_marker_heading);
        columns.truncate(MAX_MARKER_COLUMNS);
        columns
    }

    fn is_filler(&self, number: Option<f64>) -> bool {
        number.is_some_and(|number| number.is_nan() || (self.has_marker_heading && number == 0.0))
    }

    pub fn add_row(&mut self, dialect: Dialect, row: &[u8], row_index: u64) {
        let cell = dialect.find_cell(row, self.column).unwrap_or_default();
        if cell.is_empty() {
            return;
        }
        let number = dialect.parse_number(cell);
        if self.is_filler(number) {
            return;
        }
        self.number_count += u64::from(number.is_some());
        self.text_count += u64::from(number.is_none());
        if number.is_some() && !self.has_marker_heading {
            return;
        }
        let is_full = self.runs.len() > MAX_EVENTS_PER_COLUMN;
        match self.runs.last_mut() {
            Some(run) if run.rows.end == row_index && run.cell == cell => run.rows.end += 1,
            _ if is_full => {}
            _ => self.runs.push(MarkerRun {
                rows: row_index..row_index + 1,
                cell: cell.to_vec(),
            }),
        }
    }

    /// Returns false if the column is a channel with missing values, in which text is an error.
    pub fn holds_markers(&self) -> bool {
        self.has_marker_heading || (self.text_count > 0 && self.text_count >= self.number_count)
    }

    /// Adds the events to `stream`, whose clock is already set. Without a `sample_rate`, only the
    /// rows of invalid events are recorded, unless `keep_invalid` is set.
    pub fn add_events(self, stream: &mut Stream, sample_rate: Option<f64>, keep_invalid: bool) {
        if self.runs.len() > MAX_EVENTS_PER_COLUMN {
            let message = format!(
                "column {} has over a million markers, and the later ones are ignored",
                self.column + 1
            );
            stream.add_finding(FindingKind::ExcludedData, message);
        }
        let frame_count = stream.table.layout().row_count;
        let segments = split_at_gaps(frame_count, stream.start_seconds, &stream.segment_starts);
        for MarkerRun { rows, cell } in self.runs {
            let label = decode_cell(&cell);
            if let Some(rate) = sample_rate {
                let index = segments.partition_point(|segment| segment.frames.end <= rows.start);
                let onset_seconds = segments[index].seconds_at(rows.start, rate);
                let duration_seconds = (rows.end - rows.start) as f64 / rate;
                stream
                    .events
                    .push(Event::new(onset_seconds, duration_seconds, &label));
            } else if Event::new(0.0, 0.0, &label).is_invalid && !keep_invalid {
                stream.invalid_frames.push(rows);
            }
        }
    }
}
