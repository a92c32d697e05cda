//! Decides what each column of a table of frames holds, from its heading and its first values.

use super::headings::{
    AUXILIARY_WORDS, CATEGORY_WORDS, FRAME_COUNTER_WORDS, INDEX_HEADINGS, ROW_COUNTER_WORDS,
    SEGMENT_WORDS, TIME_WORDS, consists_of, find_time_name, is_marker_heading,
    is_unnumbered_heading,
};
use super::preamble::LABCHART_TITLE_NAME;
use super::schema::TextSchema;
use crate::channel::ChannelKind;
use crate::formats::channel_kinds::{REFERENCE_LABELS, classify_label};
use crate::table::split_words;
use crate::timeline::{estimate_step, parse_iso_seconds};

/// With fewer rows, a column may be ascending by chance.
pub const MIN_ROWS_FOR_ASCENDING_CHECK: usize = 20;
/// A time or a counter may restart once in this many rows.
const MIN_ROWS_PER_RESTART: usize = 8;

/// Returns whether `values` increase by a constant step, to within half a step for rounding.
fn is_linear_ramp(values: &[f64]) -> bool {
    let [first, .., last] = values else {
        return false;
    };
    let step = (last - first) / (values.len() - 1) as f64;
    std::iter::zip(0.., values)
        .all(|(index, value)| (first + step * f64::from(index) - value).abs() < step / 2.0)
}

/// The queries about the columns of a table in which each row is a frame.
impl TextSchema<'_> {
    /// Parses a cell as a number or, in a non-numeric column, as an ISO 8601 time in seconds.
    /// Returns NaN if that fails.
    pub fn parse_cell(&self, row: &[u8], column: usize) -> f64 {
        let value = self.dialect.find_cell(row, column).and_then(|cell| {
            if self.is_numeric[column] {
                self.dialect.parse_number(cell)
            } else {
                parse_iso_seconds(str::from_utf8(cell).ok()?)
            }
        });
        value.unwrap_or(f64::NAN)
    }

    pub fn sample_column(&self, column: usize) -> Vec<f64> {
        self.rows
            .iter()
            .map(|row| self.parse_cell(row, column))
            .collect()
    }

    /// Returns whether the sampled values increase and never decrease.
    pub fn is_ascending(&self, column: usize) -> bool {
        let values = self.sample_column(column);
        values.is_sorted() && estimate_step(&values).is_some()
    }

    /// Returns whether most sampled steps are increases, apart from a few restarts.
    pub fn is_mostly_increasing(&self, column: usize) -> bool {
        let values = self.sample_column(column);
        let increase_count = values.array_windows().filter(|[a, b]| a < b).count();
        let decrease_count = values.array_windows().filter(|[a, b]| a > b).count();
        2 * increase_count >= values.len()
            && MIN_ROWS_PER_RESTART * decrease_count <= increase_count
    }

    fn has_heading(&self, column: usize, predicate: impl Fn(&str) -> bool) -> bool {
        self.is_numeric[column] && self.get_heading(column).is_some_and(predicate)
    }

    /// Returns the first numeric column whose heading starts with `time` or a similar name.
    pub fn find_main_time_column(&self) -> Option<usize> {
        (0..self.column_count()).find(|&column| {
            // A short name such as `t` could also be a channel.
            self.has_heading(column, |heading| {
                find_time_name(heading)
                    .is_some_and(|name| name.starts_with("time") || self.is_ascending(column))
            })
        })
    }

    /// Returns whether `column` holds increasing times, under a heading such as `Elapsed time`.
    pub fn is_time_column(&self, column: usize) -> bool {
        let is_time_heading = |heading: &str| {
            let has_time_word = split_words(heading)
                .iter()
                .any(|word| TIME_WORDS.contains(&&**word));
            has_time_word
                || heading == LABCHART_TITLE_NAME
                || heading.eq_ignore_ascii_case("s")
                || find_time_name(heading).is_some()
        };
        self.has_heading(column, is_time_heading) && self.is_mostly_increasing(column)
    }

    /// Returns whether `column` is ascending, under a plain heading such as `index`.
    pub fn is_plain_index(&self, column: usize) -> bool {
        self.has_heading(column, |heading| {
            INDEX_HEADINGS.contains(&&*heading.to_lowercase())
        }) && self.is_ascending(column)
    }

    /// Returns whether `column` numbers the frames as they were acquired.
    pub fn is_frame_counter(&self, column: usize) -> bool {
        self.has_heading(column, |heading| consists_of(heading, &FRAME_COUNTER_WORDS))
            && self.is_mostly_increasing(column)
    }

    /// Returns whether `column` names each row's trial, run or session, and so changes seldom.
    pub fn is_segment_column(&self, column: usize) -> bool {
        let count_changes = || {
            let find_name = |row| self.dialect.find_cell(row, column);
            let pairs = self.rows.array_windows();
            pairs.filter(|[a, b]| find_name(a) != find_name(b)).count()
        };
        self.get_heading(column)
            .is_some_and(|heading| is_unnumbered_heading(heading, &SEGMENT_WORDS))
            && MIN_ROWS_PER_RESTART * count_changes() <= self.rows.len()
    }

    /// Returns whether `column` holds integers from -1 up, under a heading of `keywords`. Lower
    /// values are samples: `SUB` may be the subiculum, and not the subject.
    fn is_code_column(&self, column: usize, keywords: &[&str]) -> bool {
        let is_code = |value: &f64| value.is_nan() || (value.fract() == 0.0 && *value >= -1.0);
        self.has_heading(column, |heading| is_unnumbered_heading(heading, keywords))
            && self.sample_column(column).iter().all(is_code)
    }

    fn is_counter(&self, column: usize, heading: &str) -> bool {
        let counter_words = [&FRAME_COUNTER_WORDS[..], &ROW_COUNTER_WORDS, &SEGMENT_WORDS].concat();
        if consists_of(heading, &counter_words) && self.is_mostly_increasing(column) {
            return true;
        }
        if column > 0 || self.column_count() == 1 {
            return false;
        }
        let values = self.sample_column(column);
        // The index of a pandas table has no name, and is in any order after sorting or joining.
        if heading.is_empty() || consists_of(heading, &["unnamed"]) {
            return values.iter().all(|value| value.fract() == 0.0)
                || self.is_mostly_increasing(column);
        }
        // Programs name their times in their own language.
        heading.parse::<f64>().is_err()
            && values.len() >= MIN_ROWS_FOR_ASCENDING_CHECK
            && (values.array_windows().all(|[a, b]| a + 1.0 == *b)
                || (is_linear_ramp(&values) && !self.is_ascending(1)))
    }

    /// Returns the kind of a numeric column.
    pub fn infer_kind(&self, column: usize) -> ChannelKind {
        let Some(heading) = self.get_heading(column) else {
            return ChannelKind::Neural;
        };
        let is_ascending_time = consists_of(heading, &TIME_WORDS) && self.is_ascending(column);
        if is_ascending_time
            || self.is_time_column(column)
            || self.is_segment_column(column)
            || self.is_code_column(column, &SEGMENT_WORDS)
            || self.is_counter(column, heading)
        {
            ChannelKind::Counter
        } else if is_marker_heading(heading)
            || consists_of(heading, &AUXILIARY_WORDS)
            || self.is_code_column(column, &CATEGORY_WORDS)
        {
            ChannelKind::Auxiliary
        } else if consists_of(heading, &REFERENCE_LABELS) {
            ChannelKind::Reference
        } else {
            classify_label(heading)
        }
    }
}
