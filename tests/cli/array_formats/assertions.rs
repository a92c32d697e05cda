//! The checks that apply to several formats.

use corral_dataset::{FindingKind, LocalFileSystem, ReadOptions, Source};
use serde_json::{Value, json};

use crate::harness::{TestDirectory, quote_path, repository_root};
use crate::oracle::read_correlations;

/// Returns a directory with a copy of the fixtures.
pub fn copy_fixtures() -> TestDirectory {
    let directory = TestDirectory::new();
    let fixtures = quote_path(&repository_root().join("tests/recordings/arrays/."));
    directory
        .spawn_command(&format!("cp -R {fixtures} ."))
        .expect_exit(0);
    directory
}

#[track_caller]
pub fn get_info(directory: &TestDirectory, input: &str) -> Value {
    serde_json::from_str(&directory.run_corral(&format!("info {input} --json")).stdout).unwrap()
}

pub fn list_finding_kinds(object: &Value) -> Vec<&str> {
    let findings = object["findings"].as_array().into_iter().flatten();
    findings
        .map(|finding| finding["kind"].as_str().unwrap())
        .collect()
}

/// Compares numbers approximately, and only the keys that `expected` has.
fn is_match(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Number(actual), Value::Number(expected)) => {
            (actual.as_f64().unwrap() - expected.as_f64().unwrap()).abs() < 1e-5
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && std::iter::zip(actual, expected)
                    .all(|(actual, expected)| is_match(actual, expected))
        }
        (_, Value::Object(expected)) => expected
            .iter()
            .all(|(key, value)| is_match(&actual[key], value)),
        _ => actual == expected,
    }
}

#[track_caller]
fn assert_matches(actual: &Value, expected: &Value, input: &str) {
    assert!(
        is_match(actual, expected),
        "{input}: got {actual}, expected {expected}"
    );
}

/// Compares the recordings that `expected.json` lists under `format` with their expected values.
pub fn assert_matches_reference(format: &str) {
    let directory = copy_fixtures();
    let entries = directory.read_json("expected.json");
    let entries = entries[format].as_array().unwrap();
    assert!(!entries.is_empty());
    for entry in entries {
        let input = format!(
            "{} {}",
            entry["path"].as_str().unwrap(),
            entry["flags"].as_str().unwrap()
        );
        let info = get_info(&directory, &format!("{input} --stats"));
        assert_matches(&info, &entry["info"], &input);
        assert_matches(
            &json!(list_finding_kinds(&info)),
            &entry["findings"],
            &input,
        );

        // Each segment is one window.
        directory.run_corral(&format!("correlate {input} --out out --force"));
        let read_column = |name| directory.read_column("out/windows.csv", name);
        let bounds = std::iter::zip(read_column("start"), read_column("end"));
        let lengths: Value = bounds.map(|(start, end)| end - start).collect();
        assert_matches(&lengths, &entry["segment_lengths"], &input);
        if !entry["start_times"].is_null() {
            assert_matches(
                &json!(read_column("start_s")),
                &entry["start_times"],
                &input,
            );
        }
        let correlations = read_correlations(&directory, "out");
        assert_matches(&json!(correlations), &entry["r"], &input);
    }
}

/// Each case is an input with its flags, an exit code and a part of the error message.
#[track_caller]
pub fn assert_rejected(directory: &TestDirectory, cases: &[(&str, i32, &str)]) {
    for &(input, exit_code, message) in cases {
        directory.assert_fails(&format!("correlate {input} --out out"), exit_code, message);
    }
}

/// Asserts that `input` is a study whose recordings have `streams`, and that all of them succeed.
#[track_caller]
pub fn assert_study_streams(directory: &TestDirectory, input: &str, streams: &[&str]) {
    directory.run_corral(&format!("correlate {input} --out study-{input}"));
    let rows = directory.read_lines(&format!("study-{input}/recordings.csv"));
    let actual: Vec<&str> = rows[1..]
        .iter()
        .map(|row| row.split(',').nth(2).unwrap())
        .collect();
    assert_eq!(actual, streams, "{input}");
}

/// Asserts that a copy in another directory is read as the original is.
#[track_caller]
pub fn assert_copy_is_complete(directory: &TestDirectory, source: &str, destination: &str) {
    directory.run_corral(&format!("copy {source} {destination} --out run --force"));
    let mut expected = get_info(directory, &format!("{source} --stats"));
    expected.as_object_mut().unwrap().remove("path");
    assert_matches(
        &get_info(directory, &format!("{destination} --stats")),
        &expected,
        source,
    );
}

/// Returns all samples and whether they are reported as truncated, or `None` if there is an error.
fn read_samples(
    directory: &TestDirectory,
    name: &str,
    stream: Option<&str>,
) -> Option<(Vec<f64>, bool)> {
    let options = ReadOptions {
        stream: stream.map(str::to_owned),
        ..ReadOptions::default()
    };
    let source = Source::new(&directory.path(name), options).unwrap();
    let recording = source.open(&LocalFileSystem).ok()?;
    let samples = recording
        .dataset
        .read_f64(0..recording.frame_count())
        .unwrap();
    let mut findings = recording.info.findings.iter();
    Some((
        samples,
        findings.any(|finding| finding.kind == FindingKind::Truncated),
    ))
}

/// Truncates the file at many lengths. Each gives an error, or leading frames and a finding.
pub fn assert_truncation_is_reported(directory: &TestDirectory, name: &str, stream: Option<&str>) {
    let bytes = directory.read(name);
    let (all_samples, is_truncated) = read_samples(directory, name, stream).unwrap();
    assert!(!is_truncated, "{name}");
    let mut partial_count = 0;
    for length in (0..bytes.len()).step_by(7) {
        directory.write(name, &bytes[..length]);
        if let Some((samples, is_truncated)) = read_samples(directory, name, stream) {
            assert!(all_samples.starts_with(&samples), "{name} cut at {length}");
            if samples.len() < all_samples.len() {
                assert!(is_truncated, "{name} cut at {length}");
                partial_count += 1;
            }
        }
    }
    assert!(
        partial_count >= 5,
        "{name} gave {partial_count} partial results"
    );
}
