//! Formats the recordings of a study for `corral status`.

use corral_common::{format_count, format_thousands};
use corral_jobs::study::{FAILURES_FILE, RecordingProgress, RecordingStatus};

/// The table has at most this many rows. `corral status --json` has all.
const MAX_TABLE_ROWS: usize = 20;

/// Returns a line of counts, and a table that starts with the recordings that are not done. Returns
/// no lines if there are no recordings.
pub fn format_recordings(recordings: &[RecordingStatus]) -> Vec<String> {
    if recordings.is_empty() {
        return Vec::new();
    }
    let mut failed = Vec::new();
    let mut pending = Vec::new();
    let mut done = Vec::new();
    for recording in recordings {
        match recording.progress {
            RecordingProgress::Failed => failed.push(recording),
            RecordingProgress::Pending { .. } => pending.push(recording),
            RecordingProgress::Done => done.push(recording),
        }
    }
    let total = format_count(recordings.len() as u64, "recording");
    let mut counts = format!("\n{total}: {} done", done.len());
    if !pending.is_empty() {
        counts += &format!(", {} pending", pending.len());
    }
    if !failed.is_empty() {
        counts += &format!(
            ", {} failed (a finished study gives the reasons in {FAILURES_FILE})",
            failed.len()
        );
    }

    let mut listed = [failed, pending, done].concat();
    let other_count = listed.drain(listed.len().min(MAX_TABLE_ROWS)..).count();
    let rows: Vec<_> = listed.into_iter().map(format_cells).collect();
    let [name_width, state_width] = [0, 1].map(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or(0)
    });
    let mut lines = vec![counts];
    for [name, state, factors] in &rows {
        let line = format!("  {name:name_width$}  {state:state_width$}  {factors}");
        lines.push(line.trim_end().replace(char::is_control, " "));
    }
    if other_count > 0 {
        lines.push(format!("  and {other_count} more"));
    }
    lines
}

/// Returns the name, the state and the factors.
fn format_cells(recording: &RecordingStatus) -> [String; 3] {
    let state = match recording.progress {
        RecordingProgress::Done => "done".to_owned(),
        RecordingProgress::Failed => "failed".to_owned(),
        RecordingProgress::Pending {
            partitions_done,
            partitions_total,
        } => format!(
            "{} of {}",
            format_thousands(partitions_done),
            format_count(partitions_total, "partition")
        ),
    };
    let factors = recording.factors.iter();
    let factors =
        factors.map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default()));
    [
        recording.name.clone(),
        state,
        Vec::from_iter(factors).join(", "),
    ]
}
