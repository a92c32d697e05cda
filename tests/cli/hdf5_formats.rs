//! HDF5's storage features, and the 3Brain, MaxWell and MCS formats. `python -m
//! recordings.hdf5_formats` writes the fixtures, with expected values from h5py and neo.

use std::fs;
use std::path::PathBuf;

use corral_dataset::{LocalFileSystem, ReadOptions, Recording, Source};
use serde_json::{Value, json};

use crate::harness::{TestDirectory, quote_path, repository_root};
use crate::oracle::read_correlations;

fn locate_fixture(name: &str) -> PathBuf {
    repository_root()
        .join("tests/recordings/hdf5_formats")
        .join(name)
}

/// Returns a directory that has a copy of the fixtures in `a`.
fn copy_fixtures() -> TestDirectory {
    let directory = TestDirectory::new();
    directory
        .spawn_command(&format!("cp -r {} a", quote_path(&locate_fixture(""))))
        .expect_exit(0);
    directory
}

fn open_fixture(name: &str, options: ReadOptions) -> Recording {
    Source::new(&locate_fixture(name), options)
        .and_then(|source| source.open(&LocalFileSystem))
        .unwrap_or_else(|error| panic!("{error:#}"))
}

fn get_info(directory: &TestDirectory, input: &str) -> Value {
    serde_json::from_str(&directory.run_corral(&format!("info {input} --json")).stdout).unwrap()
}

/// Compares numbers with a relative tolerance, and all else exactly.
fn is_close(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && std::iter::zip(actual, expected).all(|(left, right)| is_close(left, right))
        }
        _ if let (Some(actual), Some(expected)) = (actual.as_f64(), expected.as_f64()) => {
            (actual - expected).abs() <= 1e-8 * expected.abs()
        }
        _ => actual == expected,
    }
}

/// Returns the sum of each channel's valid values, each weighted with its one-based frame number.
fn compute_checksums(recording: &Recording) -> Vec<f64> {
    let channels = &recording.info.channels;
    let values = recording.dataset.read_f64(0..recording.frame_count());
    let values = values.unwrap();
    let mut checksums = vec![0.0; channels.len()];
    let segments = recording.info.segments.iter();
    for frame in segments.flat_map(|segment| segment.frames.clone()) {
        let samples = &values[frame as usize * channels.len()..];
        for (index, channel) in channels.iter().enumerate() {
            let value = samples[index] * channel.gain + channel.offset;
            checksums[index] += (frame + 1) as f64 * value;
        }
    }
    checksums
}

/// Returns the value that `expected.json` has under `key`.
fn describe_recording(recording: &Recording, key: &str) -> Value {
    fn map_to_json<T>(items: &[T], convert: impl Fn(&T) -> Value) -> Value {
        items.iter().map(convert).collect()
    }
    let info = &recording.info;
    match key {
        "samples" => json!(info.frame_count),
        "rate_hz" => json!(recording.sample_rate),
        "checksums" => json!(compute_checksums(recording)),
        "left_out" => json!(info.excluded_channels),
        "labels" => map_to_json(&info.channels, |channel| json!(channel.label)),
        "kinds" => map_to_json(&info.channels, |channel| json!(channel.kind)),
        "findings" => map_to_json(&info.findings, |finding| json!(finding.kind)),
        "segment_starts_s" => map_to_json(&info.segments, |segment| json!(segment.start_seconds)),
        "segments" => map_to_json(&info.segments, |segment| {
            json!([segment.frames.start, segment.frames.end])
        }),
        "events" => map_to_json(&info.events, |event| {
            json!([event.onset_seconds, event.duration_seconds, event.label])
        }),
        _ => panic!("expected.json has the unknown key {key}"),
    }
}

#[test]
fn samples_and_descriptions_match_the_reference_readers() {
    let text = fs::read(locate_fixture("expected.json")).unwrap();
    let entries: Vec<serde_json::Map<String, Value>> = serde_json::from_slice(&text).unwrap();
    assert!(entries.len() > 40);
    for mut entry in entries {
        let [path, flags] = ["path", "flags"].map(|key| entry.remove(key).unwrap());
        let stream = flags.as_str().unwrap().strip_prefix("--stream ");
        let options = ReadOptions {
            stream: stream.map(str::to_owned),
            ..ReadOptions::default()
        };
        let recording = open_fixture(path.as_str().unwrap(), options);
        for (key, expected) in &entry {
            let actual = describe_recording(&recording, key);
            assert!(
                is_close(&actual, expected),
                "{key} of {path} {flags} is {actual}, expected {expected}"
            );
        }
    }
}

#[test]
fn independent_channels_stay_uncorrelated_beside_unwritten_samples() {
    let directory = copy_fixtures();
    let find_largest_r = |flags: &str| {
        directory.run_corral(&format!(
            "correlate a/unwritten.h5 {flags} --out out --force"
        ));
        let correlations = read_correlations(&directory, "out").concat();
        correlations.into_iter().map(f32::abs).fold(0.0, f32::max)
    };
    for stream in ["interrupted", "hole", "contiguous"] {
        assert!(find_largest_r(&format!("--stream {stream}")) < 0.25);
        let findings = &directory.read_json("out/run.json")["findings"];
        assert_eq!(findings[0]["kind"], "truncated");
    }
    assert!(find_largest_r("--stream contiguous --keep-invalid") > 0.99);
}

#[test]
fn unreadable_signal_is_not_replaced_by_another_array() {
    let directory = copy_fixtures();
    for (kind, reason) in [
        ("virtual", "it is a virtual dataset"),
        ("dangling", "links to the file missing.h5"),
        ("soft_link", "links to /deleted"),
        ("cycle", "may form a cycle"),
        ("complex", "does not hold plain numbers"),
        ("records", "does not hold plain numbers"),
    ] {
        let command = format!("correlate a/unreadable_{kind}.h5 --out out");
        directory.assert_fails(&command, 2, "/signal  (");
        directory.assert_fails(&format!("{command} --stream signal"), 1, reason);
    }
    directory.assert_fails("info a/wavelet.brw", 1, "wavelet coefficients");
}

#[test]
fn linked_files_belong_to_the_recording_and_are_copied() {
    let names = ["linked.h5", "parts/index.h5", "parts/raw.h5"];
    let recording = open_fixture("linked.h5", ReadOptions::default());
    let expected = names.map(|name| locate_fixture(name).canonicalize().unwrap());
    assert_eq!(recording.files, expected);

    let directory = copy_fixtures();
    let _store = directory.spawn_store("b", "--writable");
    directory.run_corral("correlate a/linked.h5 --out expected");
    directory.run_corral("copy a/linked.h5 b:day/linked.h5 --store b.store.json");
    for name in names {
        directory.assert_same_bytes(&format!("b/day/{name}"), &format!("a/{name}"));
    }
    directory.run_corral("correlate b:day/linked.h5 --store b.store.json --out out");
    directory.assert_same_bytes("out/correlations.npy", "expected/correlations.npy");

    directory.run_corral("copy a/parts/moved.h5 moved/moved.h5");
    directory.assert_same_bytes("moved/raw.h5", "a/parts/raw.h5");
}

#[test]
fn link_cannot_leave_the_root_of_a_store_or_the_destination_of_a_copy() {
    let directory = copy_fixtures();
    for (source, destination) in [
        ("a/linked.h5", "linked.h5"),
        ("a/parts", "parts"),
        ("a/outside.h5", "parts/outside.h5"),
    ] {
        fs::rename(directory.path(source), directory.path(destination)).unwrap();
    }
    assert_eq!(get_info(&directory, "parts/outside.h5")["channels"], 5);
    directory.assert_fails(
        "copy parts/outside.h5 c/parts/outside.h5",
        2,
        "outside the destination's directory",
    );
    assert!(!directory.contains("c"));

    let _store = directory.spawn_store("parts", "");
    directory.assert_fails(
        "info parts:outside.h5 --store parts.store.json",
        2,
        "leads outside what the store parts serves",
    );
}

#[test]
fn wells_are_separate_recordings() {
    let directory = copy_fixtures();
    for (name, expected) in [
        ("wells.brw", ["/Well_A1", "/Well_A2"]),
        ("wells.raw.h5", ["/well000/rec0000", "/well001/rec0000"]),
        ("mcs_wells.h5", ["/Well_0", "/Well_5"]),
    ] {
        let info = get_info(&directory, &format!("a/{name} --stream {}", expected[0]));
        let mut streams = info["streams"].as_array().unwrap().clone();
        streams.retain(|stream| stream["plausible"] == true);
        assert_eq!(streams.len(), 2, "{name}");
        for (stream, suffix) in streams.iter().zip(expected) {
            assert!(stream["name"].as_str().unwrap().ends_with(suffix));
            assert_eq!(stream["separate_recording"], true, "{name}");
        }
    }
}

#[test]
fn excluded_channels_keep_their_indices_and_can_be_picked() {
    let directory = copy_fixtures();
    for (input, labels, kinds) in [
        (
            "mcs_reference.h5 --pick 1,2",
            ["Ref", "16"],
            ["reference", "neural"],
        ),
        (
            "system_channel.brw --pick 0,1",
            ["ch1-1", "ch1-2"],
            ["reference", "neural"],
        ),
        (
            "frame_counter.raw.h5 --pick 2,1026",
            ["102", "frame number low"],
            ["neural", "counter"],
        ),
    ] {
        let info = get_info(&directory, &format!("a/{input}"));
        assert_eq!(info["labels"], json!(labels));
        assert_eq!(info["kinds"], json!(kinds));
        let command = format!("info a/{input} --time-axis 0");
        directory.assert_fails(&command, 2, "leave out --time-axis");
    }
}

#[test]
fn spikes_of_a_sparse_recording_are_detected_against_the_recorded_noise() {
    let directory = copy_fixtures();
    let flags = "--measure sttc --spike-threshold 5 --out out --force";
    for filter in ["", "--highpass 100"] {
        directory.run_corral(&format!("correlate a/sparse.brw {flags} {filter}"));
        // Channel 0 has no entry, and gets the median. The troughs of 30 steps on channel 0 and of
        // 100 steps on channel 3 are within 5 deviations.
        let noise = directory.read_column("out/spike_thresholds.csv", "noise");
        for (actual, steps) in std::iter::zip(noise, [10.0, 10.0, 10.0, 30.0]) {
            assert!((actual - steps * 8250.0 / 4095.0).abs() < 1e-3);
        }
        let counts = directory.read_column("out/spike_thresholds.csv", "spikes");
        assert_eq!(counts, [2.0, 2.0, 1.0, 1.0]);
    }
    let command = format!("correlate a/sparse_without_noise.brw {flags}");
    directory.assert_fails(&command, 1, "no noise level");
}
