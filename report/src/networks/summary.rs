//! The summary at the top of a report, which names only the rule whose edges the page draws.

use corral_common::format_count;

use super::window_reader::WindowReader;

/// Returns the run's summary. If the page builds its own networks, their rule and their number of
/// edges replace those of the stored ones.
pub fn list_summary_lines(reader: &WindowReader, edge_counts: &[usize]) -> Vec<String> {
    let results = reader.results;
    let mut lines = results.manifest.summary.clone();
    if lines.is_empty() {
        lines.push(format_count(results.channels.len() as u64, "channel"));
    }
    if reader.reads_stored_networks() {
        return lines;
    }
    lines.retain(|line| !describes_networks(line));
    let rule = reader.rule.format_description(&results.metadata.quantity);
    lines.push(format!("networks drawn here: {rule}"));
    let window_count = edge_counts.len();
    let mean = (edge_counts.iter().sum::<usize>() + window_count / 2) / window_count;
    let edges = format_count(mean as u64, "edge");
    lines.push(match window_count {
        1 => edges,
        _ => format!("{edges} a window on average"),
    });
    lines
}

/// Returns true for the lines of a stored summary that give the rule and the number of edges.
fn describes_networks(line: &str) -> bool {
    let words: Vec<&str> = line.split(' ').collect();
    matches!(
        words[..],
        ["binary" | "weighted", "networks:", ..]
            | [_, "edge" | "edges"]
            | [_, "edge" | "edges", "a", "window", ..]
    )
}
