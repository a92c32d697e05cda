//! Tells a header of integers, such as pandas' `0,1,2,3` or electrode numbers, from a sample.

use std::collections::HashSet;

use super::typical_rows::TypicalRows;
use crate::electrode_grid::parse_grid_position;
use crate::table::is_blank;
use crate::timeline::find_extremes;

/// No sample has this many consecutive integers, or this many distinct grid positions, by chance.
const MIN_CERTAIN_SEQUENCE_LENGTH: usize = 8;
const MIN_CERTAIN_GRID_LENGTH: usize = 30;
/// With fewer rows, nothing is known about their distribution.
const MIN_ROWS_FOR_STATISTICS: usize = 16;
/// A row is a header if a sample would look like it with a lower probability than this.
const MAX_CHANCE_PROBABILITY: f64 = 1e-3;

pub enum FirstRowRole {
    Sample,
    Header,
    /// A header, by the statistics of the other rows.
    ProbableHeader,
    Ambiguous,
}

/// Returns whether `labels` are two or more consecutive integers from 0 or 1.
pub fn is_label_sequence(labels: &[f64]) -> bool {
    matches!(labels, [0.0 | 1.0, _, ..]) && labels.array_windows().all(|[a, b]| a + 1.0 == *b)
}

/// Classifies the first of `lines`, which has only numbers.
pub fn classify_first_row(
    lines: &[&[u8]],
    typical: &TypicalRows,
    has_header_above: bool,
) -> FirstRowRole {
    let cells = typical.split_cells(lines[0]);
    let label_cells = typical.select_numeric_cells(&cells);
    let labels: Vec<f64> = label_cells
        .iter()
        .filter_map(|(_, cell)| typical.parse_finite(cell))
        .filter(|label| *label >= 0.0 && label.fract() == 0.0)
        .collect();
    let distinct_labels: HashSet<u64> = labels.iter().map(|&label| label as u64).collect();
    if lines.len() <= 2 || labels.len() < 2 || distinct_labels.len() < label_cells.len() {
        return FirstRowRole::Sample;
    }
    let is_sequence = is_label_sequence(&labels);
    let is_grid = labels
        .iter()
        .all(|label| parse_grid_position(&label.to_string()).is_some());
    if (is_sequence && labels.len() >= MIN_CERTAIN_SEQUENCE_LENGTH)
        || (is_grid && labels.len() >= MIN_CERTAIN_GRID_LENGTH)
    {
        return FirstRowRole::Header;
    }

    let are_plain_digits = label_cells
        .iter()
        .all(|(_, cell)| cell.iter().all(u8::is_ascii_digit));
    let fraction_share = if are_plain_digits {
        typical.compute_fraction_share()
    } else {
        0.0
    };
    let has_empty_corner = cells[0].is_empty() && typical.rows.iter().all(|row| !row[0].is_empty());
    let is_known_pattern = is_sequence || is_grid;
    if !has_header_above && (has_empty_corner || (is_known_pattern && fraction_share > 0.5)) {
        return FirstRowRole::Header;
    }

    let rows: Vec<Vec<&[u8]>> = lines[1..]
        .iter()
        .filter(|line| !is_blank(line))
        .map(|line| typical.split_cells(line))
        .collect();
    if rows.len() < MIN_ROWS_FOR_STATISTICS {
        return FirstRowRole::Sample;
    }
    let fits: Vec<ColumnFit> = std::iter::zip(&label_cells, &labels)
        .map(|(&(column, _), &label)| {
            let values = rows
                .iter()
                .filter_map(|cells| typical.parse_finite(cells.get(column)?));
            ColumnFit::new(label, &values.collect::<Vec<_>>())
        })
        .collect();
    let outlier_count = fits.iter().filter(|fit| fit.is_outlier).count();
    if 2 * outlier_count > fits.len() {
        return if has_header_above && !is_sequence {
            FirstRowRole::Sample
        } else if !has_header_above && (is_known_pattern || fraction_share > 0.5) {
            FirstRowRole::Header
        } else {
            FirstRowRole::Ambiguous
        };
    }
    // A simulation starts from round values, and moves away from them smoothly.
    let is_continuous = outlier_count == 0 && fits.iter().any(|fit| fit.is_smooth);
    if has_header_above || is_continuous {
        return FirstRowRole::Sample;
    }
    let chance_probability = if is_sequence {
        fits.iter().map(|fit| fit.label_frequency).product()
    } else {
        (1.0 - fraction_share.min(0.98)).powi(labels.len() as i32)
    };
    if chance_probability < MAX_CHANCE_PROBABILITY {
        FirstRowRole::ProbableHeader
    } else if is_sequence && labels[0] == 0.0 {
        FirstRowRole::Ambiguous
    } else {
        FirstRowRole::Sample
    }
}

/// How well a label would fit as the first sample of its column.
struct ColumnFit {
    /// Whether the step from the label to the next value is far from all other steps.
    is_outlier: bool,
    /// Whether every step is small compared with the column's range.
    is_smooth: bool,
    /// The estimated probability that a sample equals the label.
    label_frequency: f64,
}

impl ColumnFit {
    fn new(label: f64, values: &[f64]) -> Self {
        let [min_step, max_step] = find_extremes(values.array_windows().map(|[a, b]| b - a));
        let [min_value, max_value] = find_extremes(values.iter().copied());
        let margin = (max_step - min_step) / 2.0 + 1e-9 * max_step.abs();
        let match_count = values.iter().filter(|&&value| value == label).count();
        Self {
            is_outlier: values.len() > 1
                && !(min_step - margin..=max_step + margin).contains(&(values[0] - label)),
            is_smooth: 4.0 * max_step.max(-min_step) < max_value - min_value,
            label_frequency: (match_count as f64 + 0.5) / (values.len() + 1) as f64,
        }
    }
}
