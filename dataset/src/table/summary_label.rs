//! The labels of the rows that a spreadsheet's user adds below the data.

const SUMMARY_LABELS: [&str; 12] = [
    "mean", "average", "median", "total", "sum", "count", "min", "max", "sd", "std", "stdev", "sem",
];

/// Returns whether `cell` names a statistic, such as `Total` or `Mean:`.
pub fn is_summary_label(cell: &str) -> bool {
    let word = cell.trim_matches(|c: char| !c.is_alphanumeric());
    SUMMARY_LABELS
        .iter()
        .any(|label| word.eq_ignore_ascii_case(label))
}
