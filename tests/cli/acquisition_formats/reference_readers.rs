//! The files of `scripts/recordings/acquisition.py`, against what other readers make of them.

use serde_json::Value;

use super::helpers::{assert_close, get_fixture_path, get_info, read_fixture};
use crate::harness::{TestDirectory, quote_path};

fn read_entries(name: &str) -> Vec<Value> {
    serde_json::from_slice(&read_fixture(&format!("acquisition/{name}"))).unwrap()
}

/// Returns the quoted path and the entry of each file that has expected values for `key`.
fn list_inputs(key: &str) -> Vec<(String, Value)> {
    let entries = read_entries("expected.json").into_iter();
    let inputs = entries.filter(|entry| !entry[key].is_null()).map(|entry| {
        let path = get_fixture_path("acquisition").join(entry["path"].as_str().unwrap());
        (quote_path(&path), entry)
    });
    inputs.collect()
}

#[test]
fn every_intan_signal_can_be_picked_and_matches_neo() {
    let directory = TestDirectory::new();
    let inputs = list_inputs("statistics");
    assert_eq!(inputs.len(), 4);
    for (input, entry) in inputs {
        let statistics = entry["statistics"].as_object().unwrap();
        let info = get_info(&directory, &input);
        assert_eq!(info["labels"], entry["labels"], "{input}");
        assert_eq!(
            info["left_out"].as_array().unwrap().len(),
            statistics.len() - 3
        );
        let format = if input.contains(".rhs") {
            "intan-rhs"
        } else {
            "intan-rhd"
        };
        assert_eq!(info["format"], format);

        let labels: Vec<&str> = statistics.keys().map(String::as_str).collect();
        let picked = get_info(
            &directory,
            &format!("{input} --stats --pick-labels {}", labels.join(",")),
        );
        for (index, expected) in statistics.values().enumerate() {
            assert_close(&picked["mean"][index], expected[0].as_f64().unwrap());
            assert_close(&picked["std"][index], expected[1].as_f64().unwrap());
        }
    }
}

#[test]
fn events_clocks_and_channels_match_mne_and_neo() {
    let directory = TestDirectory::new();
    let inputs = list_inputs("events");
    assert_eq!(inputs.len(), 5);
    for (input, entry) in inputs {
        let info = get_info(&directory, &input);
        assert_eq!(info["labels"], entry["labels"], "{input}");
        assert_close(&info["start_s"], entry["start_s"].as_f64().unwrap_or(0.0));
        if !entry["segments"].is_null() {
            assert_eq!(info["segments"], entry["segments"], "{input}");
        }
        let events = info["events"].as_array().unwrap();
        let expected_events = entry["events"].as_array().unwrap();
        assert_eq!(events.len(), expected_events.len(), "{input}");
        for (event, expected) in events.iter().zip(expected_events) {
            assert_close(&event["onset_s"], expected[0].as_f64().unwrap());
            assert_close(&event["duration_s"], expected[1].as_f64().unwrap());
            assert_eq!(event["label"], expected[2], "{input}");
        }
    }
}

#[test]
fn positions_of_every_neuropixels_model_match_probeinterface() {
    let directory = TestDirectory::new();
    let entries = read_entries("neuropixels.json");
    assert!(entries.len() > 50);
    for entry in entries {
        let expected = entry["positions"].as_array().unwrap();
        directory.write("probe.meta", entry["meta"].as_str().unwrap());
        directory.write("probe.bin", vec![0; 8 * expected.len()]);
        let info = get_info(&directory, "probe.bin");
        for (index, position) in expected.iter().enumerate() {
            for axis in 0..2 {
                assert_close(
                    &info["positions"][index][axis],
                    position[axis].as_f64().unwrap(),
                );
            }
        }
    }
}

#[test]
fn other_vendors_files_point_to_the_python_package() {
    let directory = TestDirectory::new();
    let files: [(&str, &[u8], &str); 4] = [
        (
            "a.fif",
            b"\0\0\0\x64\0\0\0\x1f\0\0\0\x14\0\0\0\0",
            "mne.io.read_raw_fif",
        ),
        (
            "a.ncs",
            b"######## Neuralynx Data File Header\r\n",
            "Neuralynx file",
        ),
        ("a.plx", b"PLEX\x6a\0\0\0", "Plexon file"),
        ("a.pl2", b"\xfe\0\0\0", "Plexon file"),
    ];
    for (name, contents, message) in files {
        directory.write(name, contents);
        directory
            .spawn_corral(&format!("info {name}"))
            .expect_exit(1)
            .assert_output_contains(message)
            .assert_output_contains("Python package");
    }
}
