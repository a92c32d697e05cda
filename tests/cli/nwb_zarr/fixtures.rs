//! The files that `scripts/recordings/nwb_zarr.py` wrote, against what their own libraries read.

use std::path::PathBuf;

use corral_dataset::{LocalFileSystem, ReadOptions, Source};
use serde_json::Value;

use crate::harness::{TestDirectory, quote_path, repository_root};
use crate::oracle::read_correlations;

pub fn get_fixture_path(name: &str) -> PathBuf {
    repository_root()
        .join("tests/recordings/nwb_zarr")
        .join(name)
}

/// Copies the fixture `name` to `destination`, and creates its parent directories.
pub fn copy_fixture(directory: &TestDirectory, name: &str, destination: &str) {
    std::fs::create_dir_all(directory.path(destination).parent().unwrap()).unwrap();
    let source = quote_path(&get_fixture_path(name));
    directory
        .spawn_command(&format!("cp -r {source} {destination}"))
        .expect_exit(0);
}

/// Modifies the JSON file `name`.
pub fn edit_json(directory: &TestDirectory, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut json = directory.read_json(name);
    edit(&mut json);
    directory.write(name, json.to_string());
}

pub fn get_info(directory: &TestDirectory, input: &str) -> Value {
    serde_json::from_str(&directory.run_corral(&format!("info {input} --json")).stdout).unwrap()
}

fn read_entries() -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(get_fixture_path("expected.json")).unwrap()).unwrap()
}

#[track_caller]
fn assert_all_near(actual: &[f64], expected: &Value, tolerance: f64, description: &str) {
    let expected: Vec<f64> = serde_json::from_value(expected.clone()).unwrap();
    let is_near = |(actual, expected): (&f64, &f64)| (actual - expected).abs() <= tolerance;
    assert!(
        actual.len() == expected.len() && actual.iter().zip(&expected).all(is_near),
        "{description} has {actual:?}, expected {expected:?}"
    );
}

#[test]
fn metadata_and_correlations_match_the_reference_readers() {
    let directory = TestDirectory::new();
    for entry in read_entries() {
        let path = quote_path(&get_fixture_path(entry["path"].as_str().unwrap()));
        let input = format!("{path} {}", entry["flags"].as_str().unwrap());
        let info = get_info(&directory, &input);
        assert_eq!(info["segments"], entry["segments"], "{input}");
        for (key, expected) in entry["info"].as_object().unwrap() {
            assert_eq!(&info[key], expected, "{key} of {input}");
        }

        directory.run_corral(&format!("correlate {input} --out out --force"));
        let windows = read_correlations(&directory, "out");
        let expected_windows = entry["r"].as_array().unwrap();
        assert_eq!(windows.len(), expected_windows.len(), "{input}");
        for (window, expected) in windows.iter().zip(expected_windows) {
            let actual: Vec<f64> = window.iter().copied().map(f64::from).collect();
            assert_all_near(&actual, expected, 1e-5, &input);
        }
    }
}

#[test]
fn physical_values_match_the_reference_readers() {
    for entry in read_entries() {
        let flags: Vec<_> = entry["flags"].as_str().unwrap().split(' ').collect();
        let mut options = ReadOptions::default();
        if let ["--stream", stream, "--time-axis", axis] = flags[..] {
            options.stream = Some(stream.to_owned());
            options.time_axis = Some(axis.parse().unwrap());
        }
        let path = get_fixture_path(entry["path"].as_str().unwrap());
        let source = Source::new(&path, options).unwrap();
        let recording = source.open(&LocalFileSystem).unwrap();
        let channels = &recording.info.channels;
        let samples = recording.dataset.read_f64(0..recording.frame_count());

        let mut sums = vec![0.0; channels.len()];
        for (weight, frame) in (1..).zip(samples.unwrap().chunks(channels.len())) {
            for ((sum, sample), channel) in sums.iter_mut().zip(frame).zip(channels) {
                *sum += f64::from(weight) * (sample * channel.gain + channel.offset);
            }
        }
        assert_all_near(&sums, &entry["weighted_sums"], 1e-3, &format!("{source:?}"));
    }
}
