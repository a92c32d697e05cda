//! Reading the `spikes.csv` of an earlier run.

use std::fs;

use serde_json::json;

use super::read_info;
use crate::harness::{TestDirectory, quote_path, repository_root};
use crate::oracle::TestRecording;

/// Writes 2 s at 2 kHz, with a gap of 9 s after the first second. The first channel has no spikes.
fn write_signal_with_gap(directory: &TestDirectory) {
    let mut recording = TestRecording::random(3, 4000);
    recording.set_samples(1, (300..3500).step_by(97), -900.0);
    recording.set_samples(2, (305..3500).step_by(194), -900.0);
    let mut table = "time_s,silent,=b,\"a;1,2\"\n".to_owned();
    for (frame, [first, second, third]) in (0..).zip(recording.values.as_chunks().0) {
        let seconds = f64::from(if frame < 2000 { frame } else { frame + 18_000 }) / 2000.0;
        table += &format!("{seconds},{first},{second},{third}\n");
    }
    directory.write("in.csv", table);
}

#[test]
fn detected_spikes_read_back_with_the_same_channels_and_segments() {
    let directory = TestDirectory::new();
    write_signal_with_gap(&directory);
    let flags = "--measure sttc --window 600 --surrogates 20";
    directory.run_corral(&format!(
        "correlate in.csv --spike-threshold 8 {flags} --out out"
    ));
    directory.run_corral("copy out/spikes.csv copied/spikes.csv --out copy-run");
    // An older run has no segments file.
    fs::remove_file(directory.path("out/spike_segments.csv")).unwrap();
    for path in ["copied/spikes.csv", "out/spikes.csv"] {
        assert_eq!(
            read_info(&directory, path)["labels"],
            json!(["silent", "=b", "a;1,2"])
        );
        directory.run_corral(&format!("correlate {path} {flags} --out again --force"));
        for name in ["correlations.npy", "p_values.npy", "windows.csv"] {
            directory.assert_same_bytes(&format!("again/{name}"), &format!("out/{name}"));
        }
    }
    let info = read_info(&directory, "copied/spikes.csv --start 0.5s --duration 10s");
    assert_eq!(info["segments"], json!([[1000, 2000], [2000, 3000]]));
    directory.assert_fails("info copied/spikes.csv --rate 5", 2, "were detected at");
}

#[test]
fn spikes_that_the_release_detected_read_back_with_its_result() {
    let directory = TestDirectory::new();
    let run = repository_root().join("tests/released/1/finished/spikes");
    directory.run_corral(&format!(
        "correlate {} --measure sttc --surrogates 80 --surrogate-method shift --correction none --out out",
        quote_path(&run.join("spikes.csv"))
    ));
    for name in ["correlations.npy", "p_values.npy", "windows.csv"] {
        let expected = fs::read(run.join(name)).unwrap();
        assert_eq!(directory.read(&format!("out/{name}")), expected, "{name}");
    }
}
