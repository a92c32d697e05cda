//! What jobs do with a recording's description: references, invalid time and findings.

use std::f64::consts::TAU;

use serde_json::{Value, json};

use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations, read_correlations};

/// Returns `picked` channels of `recording`, minus each frame's mean over the channels `members`.
fn subtract_average(
    recording: &TestRecording,
    members: &[usize],
    picked: &[usize],
) -> TestRecording {
    let mut values = Vec::new();
    for frame in recording.values.chunks(recording.channel_count) {
        let sum: f64 = members.iter().map(|&channel| frame[channel]).sum();
        values.extend(
            picked
                .iter()
                .map(|&channel| frame[channel] - sum / members.len() as f64),
        );
    }
    TestRecording {
        channel_count: picked.len(),
        values,
    }
}

/// Runs `job` into a new `out`, and returns its findings, each of which it must have printed.
fn collect_findings(directory: &TestDirectory, job: &str) -> Vec<Value> {
    let output = directory.run_corral(&format!("correlate {job} --out out --force"));
    let findings = directory.read_json("out/run.json")["findings"].take();
    let findings = findings.as_array().unwrap();
    for finding in findings {
        output.assert_output_contains(finding["message"].as_str().unwrap());
    }
    findings.clone()
}

fn collect_finding_kinds(directory: &TestDirectory, job: &str) -> Value {
    let findings = collect_findings(directory, job);
    findings
        .iter()
        .map(|finding| finding["kind"].clone())
        .collect()
}

/// Adds to each channel a ramp that rises by `height` over the recording.
fn add_ramp(mut recording: TestRecording, height: f64) -> TestRecording {
    let step = height / recording.values.len() as f64;
    for (index, value) in recording.values.iter_mut().enumerate() {
        *value += index as f64 * step;
    }
    recording
}

#[test]
fn reference_uses_the_channels_before_pick_and_after_drop() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(8, 9000);
    directory.write("in.npy", recording.encode_int16_npy());
    let expected = subtract_average(&recording, &[0, 1, 2, 4, 5, 6, 7], &[6, 0, 2])
        .compute_correlations(3000, 1500);
    let flags =
        "--pick 6,0,2,3 --drop 3 --reference average --window 3000 --rate 1000 --out out --force";
    for variant in ["", "--follow --follow-timeout 0.1s"] {
        directory.run_corral(&format!("correlate in.npy {flags} {variant}"));
        assert_correlations(&directory, &expected, 1e-5);
        assert_eq!(
            directory.read_column("out/channels.csv", "number_in_file"),
            [6.0, 0.0, 2.0]
        );
    }

    directory.write("a/in.npy", recording.encode_int16_npy());
    let _store = directory.spawn_store("a", "--local 1 --link-rate 1M");
    for variant in ["", "--no-placement"] {
        directory.run_corral(&format!(
            "correlate a:in.npy --store a.store.json {flags} {variant}"
        ));
        assert_correlations(&directory, &expected, 1e-5);
    }
}

#[test]
fn picked_channels_equal_the_same_channels_of_a_whole_run() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(6, 20_000);
    recording.set_samples(5, 0..9000, 3.0);
    directory.write("in.npy", recording.encode_int16_npy());
    for flags in [
        "--band 50-400 --decimate 2 --window 4000",
        "--measure spearman --window 4000",
        "--spike-threshold 2 --dt 2ms",
    ] {
        let job = format!("correlate in.npy --rate 2000 --reference median {flags} --force");
        directory.run_corral(&format!("{job} --out whole"));
        directory.run_corral(&format!("{job} --pick 0,1 --out out"));
        let whole = read_correlations(&directory, "whole");
        let expected: Vec<_> = whole.iter().map(|row| vec![f64::from(row[0])]).collect();
        assert_correlations(&directory, &expected, 1e-6);
    }
}

#[test]
fn drift_is_reported_unless_it_is_filtered_out() {
    let directory = TestDirectory::new();
    let noise = TestRecording::random(6, 3000);
    directory.write("noise.npy", noise.encode_int16_npy());
    directory.write(
        "drift.npy",
        add_ramp(noise, 500.0).encode_npy(|value| value),
    );
    assert_eq!(
        collect_finding_kinds(&directory, "drift.npy"),
        json!(["drift"])
    );
    for job in [
        "noise.npy",
        "drift.npy --window 100",
        "drift.npy --rate 10 --highpass 0.1",
    ] {
        assert_eq!(collect_finding_kinds(&directory, job), json!([]), "{job}");
    }
}

#[test]
fn window_shorter_than_a_cycle_is_reported() {
    let directory = TestDirectory::new();
    directory.write("in.npy", TestRecording::random(3, 3000).encode_int16_npy());
    let job = "in.npy --rate 100 --band 2-8 --window";
    assert_eq!(
        collect_finding_kinds(&directory, &format!("{job} 49")),
        json!(["short_window"])
    );
    assert_eq!(
        collect_finding_kinds(&directory, &format!("{job} 50")),
        json!([])
    );
}

#[test]
fn lags_at_the_limit_are_counted() {
    let directory = TestDirectory::new();
    let create_pulse = |centre: f64| -> Vec<f64> {
        (0..2000)
            .map(|frame| (-((f64::from(frame) - centre) / 70.0).powi(2)).exp())
            .collect()
    };
    // The lags between the pairs are 130, 60 and -70 frames.
    let pulses = [900.0, 1030.0, 960.0].map(create_pulse);
    let recording = TestRecording::from_channels(&[&pulses[0], &pulses[1], &pulses[2]]);
    directory.write("in.npy", recording.encode_npy(|value| value));
    for flags in [
        "--max-lag 100",
        "--max-lag 101 --decimate 4 --threshold 0.5 --no-matrices",
    ] {
        let findings = collect_findings(&directory, &format!("in.npy {flags}"));
        assert_eq!(findings[0]["kind"], "lag_at_limit");
        assert!(
            findings[0]["message"]
                .as_str()
                .unwrap()
                .starts_with("1 of 3 lags")
        );
    }
    assert_eq!(
        collect_finding_kinds(&directory, "in.npy --max-lag 140"),
        json!([])
    );
}

#[test]
fn study_groups_findings_and_names_their_recordings() {
    let directory = TestDirectory::new();
    let clean = TestRecording::random(3, 2000);
    let mut flat = clean.clone();
    flat.set_samples(1, 0..2000, 5.0);
    let mut noisy = clean.clone();
    for (index, value) in noisy.values.iter_mut().enumerate() {
        *value += 100.0 * (TAU * 0.05 * (index / 3) as f64).sin();
    }
    for (name, recording) in [("a", &flat), ("b", &clean), ("c", &flat), ("d", &noisy)] {
        directory.write(&format!("{name}.npy"), recording.encode_int16_npy());
    }
    directory.run_corral("correlate a.npy b.npy --rate 1000 --out out");
    // The findings of recordings that an earlier command finished are included.
    directory
        .run_corral("correlate c.npy d.npy --rate 1000 --out out")
        .assert_output_contains("in a, c: NaN where constant: channel 1 in 1 window")
        .assert_output_contains("in d: mains hum at 50 Hz");
    let findings = &directory.read_json("out/run.json")["findings"];
    assert_eq!(findings.as_array().unwrap().len(), 2);
    assert_eq!(findings[0]["kind"], "flat_channels");
    assert_eq!(findings[0]["recordings"], json!(["a", "c"]));
    assert_eq!(findings[1]["kind"], "line_noise");
    assert_eq!(
        directory.read_json("out/d/run.json")["findings"][0]["kind"],
        "line_noise"
    );
}
