//! The timestamps and the recordings of an Open Ephys session.

use npyz::Order;
use serde_json::json;

use super::helpers::{
    assert_close, assert_finding, assert_segment_correlations, encode_int16, get_info,
};
use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, encode_npy};

fn write_list<T: npyz::AutoSerialize>(
    directory: &TestDirectory,
    name: &str,
    values: impl IntoIterator<Item = T>,
) {
    let values: Vec<T> = values.into_iter().collect();
    directory.write(name, encode_npy(&[values.len()], Order::C, values));
}

/// Writes a stream of 2 channels at 1 kHz, and declares the events of another device.
fn write_recording(
    directory: &TestDirectory,
    name: &str,
    recording: &TestRecording,
    sample_numbers: impl Iterator<Item = i64>,
) {
    let channels = ["CH1", "CH2"].map(|name| json!({"channel_name": name, "bit_volts": 0.195}));
    let structure = json!({
        "continuous": [{"folder_name": "Board/", "sample_rate": 1000, "channels": channels}],
        "events": [{"folder_name": "DAQ/TTL/", "sample_rate": 2000}],
    });
    directory.write(&format!("{name}/structure.oebin"), structure.to_string());
    directory.write(
        &format!("{name}/continuous/Board/continuous.dat"),
        encode_int16(recording),
    );
    write_list(
        directory,
        &format!("{name}/continuous/Board/sample_numbers.npy"),
        sample_numbers,
    );
}

#[test]
fn zero_fill_is_invalid_and_other_gaps_keep_their_frames() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(2, 1030);
    for channel in 0..2 {
        recording.set_samples(channel, (400..600).chain(1000..1030), 0.0);
    }
    let sample_numbers = (5000..5400).chain(5600..5800).chain(5850..6050);
    write_recording(&directory, "in", &recording, sample_numbers);
    assert_segment_correlations(&directory, "in", &recording, [0..400, 600..800, 800..1000]);
    let start_seconds = directory.read_column("out/windows.csv", "start_s");
    for (actual, expected) in start_seconds.into_iter().zip([5.0, 5.6, 5.85]) {
        assert_close(&json!(actual), expected);
    }
    assert_finding(
        &get_info(&directory, "in"),
        "invalid_time",
        "230 of its 1,030",
    );
}

#[test]
fn sample_count_is_checked_against_the_timestamps() {
    let directory = TestDirectory::new();
    write_recording(&directory, "short", &TestRecording::random(2, 90), 0..100);
    assert_finding(&get_info(&directory, "short"), "truncated", "90 of the 100");
    write_recording(&directory, "long", &TestRecording::random(2, 110), 0..100);
    assert_finding(&get_info(&directory, "long"), "inconsistent", "110 samples");
    write_recording(&directory, "wide", &TestRecording::random(3, 101), 0..101);
    directory.assert_fails("info wide", 1, "exactly 101 frames of 3 channels");
}

#[test]
fn events_of_another_device_are_converted_to_the_streams_clock() {
    let directory = TestDirectory::new();
    write_recording(
        &directory,
        "in",
        &TestRecording::random(2, 1000),
        5000..6000,
    );
    let shared_seconds = (0..1000).map(|frame| 70.0 + f64::from(frame) * 1.001e-3);
    write_list(
        &directory,
        "in/continuous/Board/timestamps.npy",
        shared_seconds,
    );
    write_list(&directory, "in/events/DAQ/TTL/states.npy", [3_i16]);
    write_list(&directory, "in/events/DAQ/TTL/sample_numbers.npy", [99_i64]);
    write_list(&directory, "in/events/DAQ/TTL/timestamps.npy", [70.5005]);
    let event = &get_info(&directory, "in")["events"][0];
    assert_eq!(event["label"], "DAQ/TTL/3");
    assert_close(&event["onset_s"], 5.5);

    directory.write("in/events/DAQ/TTL/states.npy", "");
    assert_finding(&get_info(&directory, "in"), "excluded_data", "DAQ/TTL");
}

#[test]
fn successive_recordings_of_one_stream_are_separate_recordings() {
    let directory = TestDirectory::new();
    for name in ["in/experiment1/recording1", "in/experiment1/recording2"] {
        write_recording(&directory, name, &TestRecording::random(2, 100), 0..100);
    }
    let info = get_info(&directory, "in --stream recording2/Board");
    assert_eq!(info["streams"][0]["separate_recording"], true);
}

#[test]
fn run_of_a_version_that_opened_no_event_files_is_accepted() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", &TestRecording::random(2, 1000), 0..1000);
    directory.run_corral("correlate in --out out");
    let mut manifest = directory.read_json("out/run.json");
    write_list(&directory, "in/events/DAQ/TTL/states.npy", [3_i16]);
    write_list(&directory, "in/events/DAQ/TTL/sample_numbers.npy", [99_i64]);
    directory.assert_fails("correlate in --out out", 2, "has been added to the input");

    manifest["plan_hash"].take();
    let start_seconds = manifest["started_unix"].as_u64().unwrap();
    manifest["started_unix"] = json!(start_seconds + 3600);
    directory.write("out/run.json", manifest.to_string());
    directory
        .run_corral("correlate in --out out")
        .assert_output_contains("already done");
    assert_eq!(directory.read_json("out/run.json"), manifest);

    // A finished run is outdated by a file that is newer than it.
    manifest["started_unix"] = json!(start_seconds - 3600);
    directory.write("out/run.json", manifest.to_string());
    directory.assert_fails("correlate in --out out", 2, "has been added to the input");

    std::fs::remove_dir_all(directory.path("out")).unwrap();
    manifest["state"] = json!("interrupted");
    directory.write("out/run.json", manifest.to_string());
    directory
        .run_corral("resume out")
        .assert_output_contains("all of it will be computed again");
    directory.run_corral("correlate in --out expected");
    directory.assert_same_results("out", "expected");
}
