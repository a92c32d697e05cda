//! Removes the trailing rows of a spike table that would otherwise be read as spikes or channels.

use corral_common::format_count;

use crate::finding::{Finding, FindingKind};
use crate::table::is_summary_label;

/// Bounds the time that the search takes.
const MAX_FOOTER_LINES: usize = 100;

/// Returns `text` without its trailing rows of statistics and of punctuation, and a finding if
/// there are statistics.
pub fn strip_footer(text: &str) -> (&str, Option<Finding>) {
    let mut body = text;
    let mut summary_row_count = 0;
    for _ in 0..MAX_FOOTER_LINES {
        let Some((rest, line)) = body.rsplit_once(['\n', '\r']) else {
            break;
        };
        let label = line.split([',', ';', '\t', ' ']).next().unwrap_or_default();
        // A label that starts another row too is a name, such as the subject `Max`.
        let is_repeated = || rest.split(['\n', '\r']).any(|line| line.starts_with(label));
        if is_summary_label(label) && !is_repeated() {
            summary_row_count += 1;
        } else if line.contains(|c: char| c.is_alphanumeric() || c == '"') {
            break;
        }
        body = rest;
    }
    let finding = (summary_row_count > 0).then(|| {
        let rows = format_count(summary_row_count, "row");
        let message = format!("left out: {rows} of statistics below the spikes");
        Finding::new(FindingKind::ExcludedData, message)
    });
    (body, finding)
}
