//! Fixtures and assertions for these tests.

use std::ops::Range;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{TestDirectory, repository_root};
use crate::oracle::{TestRecording, assert_correlations};

pub fn get_fixture_path(name: &str) -> PathBuf {
    repository_root().join("tests/recordings").join(name)
}

pub fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(get_fixture_path(name)).unwrap()
}

pub fn get_info(directory: &TestDirectory, input: &str) -> Value {
    serde_json::from_str(&directory.run_corral(&format!("info {input} --json")).stdout).unwrap()
}

/// Returns a sample of a Walsh function, which is 1 or -1. Those with different indices from 1 to
/// 7 are orthogonal, and have a mean of zero, over any 8 frames.
pub fn compute_walsh_sample(index: usize, frame: usize) -> f64 {
    (-1.0_f64).powi((index & frame).count_ones() as i32)
}

/// Writes `a.vhdr` and `a.eeg` for `recording` at 100 Hz. Each of `channels` is
/// `<label>,<reference>,<gain>,<unit>`, or its first fields.
pub fn write_brainvision(
    directory: &TestDirectory,
    recording: &TestRecording,
    channels: &[&str],
    settings: &str,
) {
    let mut header = format!(
        "[Common Infos]\nDataFile=a.eeg\nNumberOfChannels={}\nSamplingInterval=10000\n{settings}\n[Channel infos]\n",
        channels.len()
    );
    for (number, channel) in (1..).zip(channels) {
        header += &format!("Ch{number}={channel}\n");
    }
    directory.write("a.vhdr", header);
    directory.write("a.eeg", encode_int16(recording));
}

pub fn encode_int16(recording: &TestRecording) -> Vec<u8> {
    recording.encode_raw(|value| (value as i16).to_le_bytes())
}

/// Asserts that `info` has exactly one finding.
#[track_caller]
pub fn assert_finding(info: &Value, kind: &str, message: &str) {
    let findings = &info["findings"];
    assert_eq!(findings.as_array().unwrap().len(), 1, "{findings}");
    assert_eq!(findings[0]["kind"], kind, "{findings}");
    let actual_message = findings[0]["message"].as_str().unwrap();
    assert!(actual_message.contains(message), "{findings}");
}

#[track_caller]
pub fn assert_no_findings(info: &Value) {
    assert_eq!(info["findings"], json!([]));
}

#[track_caller]
pub fn assert_close(actual: &Value, expected: f64) {
    let error = (actual.as_f64().unwrap() - expected).abs();
    assert!(
        error <= 1e-6 * expected.abs() + 1e-12,
        "{actual}, expected {expected}"
    );
}

/// Correlates `input` into `out`, and expects one window for each of `segments` of `recording`.
#[track_caller]
pub fn assert_segment_correlations(
    directory: &TestDirectory,
    input: &str,
    recording: &TestRecording,
    segments: impl IntoIterator<Item = Range<usize>>,
) {
    directory.run_corral(&format!("correlate {input} --out out --force"));
    let channel_count = recording.channel_count;
    let expected = segments.into_iter().flat_map(|frames| {
        let values = &recording.values[frames.start * channel_count..frames.end * channel_count];
        let segment = TestRecording {
            channel_count,
            values: values.to_vec(),
        };
        segment.compute_correlations(frames.len(), 1)
    });
    assert_correlations(directory, &expected.collect::<Vec<_>>(), 1e-6);
}

/// Asserts that the default channels of `input` are the whole of `recording`, without a gap.
#[track_caller]
pub fn assert_same_samples(directory: &TestDirectory, input: &str, recording: &TestRecording) {
    let frames = std::iter::once(0..recording.frame_count());
    assert_segment_correlations(directory, input, recording, frames);
}
