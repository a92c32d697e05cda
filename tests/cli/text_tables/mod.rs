//! What a text table means: its header, columns, clock, and its use as ranges or as a layout.

mod clock;
mod columns;
mod headers;
mod layouts;
mod ranges;

use crate::harness::TestDirectory;
use crate::oracle::TestRecording;

type FormatCell = fn(usize) -> String;

/// Formats each frame as a line. `format_row` takes the row index and the comma-separated samples.
fn format_rows(recording: &TestRecording, format_row: impl Fn(usize, &str) -> String) -> String {
    let frames = recording.values.chunks(recording.channel_count);
    let lines = frames.enumerate().map(|(row, frame)| {
        let cells: Vec<String> = frame.iter().map(f64::to_string).collect();
        format_row(row, &cells.join(",")) + "\n"
    });
    lines.collect()
}

fn format_plain_rows(recording: &TestRecording) -> String {
    format_rows(recording, |_, samples| samples.to_owned())
}

/// Correlates `table` into `out`, and returns what corral printed.
#[track_caller]
fn correlate_table(directory: &TestDirectory, table: impl AsRef<[u8]>, flags: &str) -> String {
    directory.write("in.csv", table);
    let output = directory.run_corral(&format!("correlate in.csv {flags} --out out --force"));
    output.stdout + &output.stderr
}

/// Returns the cells of a column of `out/channels.csv`.
fn read_channel_column(directory: &TestDirectory, name: &str) -> Vec<String> {
    read_text_column(directory, "out/channels.csv", name)
}

fn read_text_column(directory: &TestDirectory, path: &str, name: &str) -> Vec<String> {
    let lines = directory.read_lines(path);
    let column = lines[0]
        .split(',')
        .position(|heading| heading == name)
        .unwrap();
    let cells = lines[1..]
        .iter()
        .map(|line| line.split(',').nth(column).unwrap());
    cells.map(str::to_owned).collect()
}

fn list_finding_kinds(directory: &TestDirectory) -> Vec<String> {
    let manifest = directory.read_json("out/run.json");
    let findings = manifest["findings"].as_array().into_iter().flatten();
    findings
        .map(|finding| finding["kind"].as_str().unwrap().to_owned())
        .collect()
}

/// Asserts the start and the end of each window, in the columns `start{suffix}` and `end{suffix}`.
#[track_caller]
fn assert_windows(directory: &TestDirectory, suffix: &str, expected: &[[f64; 2]]) {
    let [starts, ends] = ["start", "end"]
        .map(|name| directory.read_column("out/windows.csv", &format!("{name}{suffix}")));
    let round = |value: f64| (value * 1e6).round() / 1e6;
    let actual: Vec<[f64; 2]> = std::iter::zip(starts, ends)
        .map(|(start, end)| [round(start), round(end)])
        .collect();
    assert_eq!(actual, expected);
}
