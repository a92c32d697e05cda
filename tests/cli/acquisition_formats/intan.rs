//! Intan files that are incomplete, or whose header does not describe `amplifier.dat`.

use serde_json::json;

use super::helpers::{
    assert_close, assert_finding, assert_no_findings, assert_same_samples,
    assert_segment_correlations, encode_int16, get_info, read_fixture,
};
use crate::harness::TestDirectory;
use crate::oracle::TestRecording;

/// The size of the two blocks of `all_signals.rhd`, which has 3 amplifiers and 2 auxiliary inputs.
const RHD_DATA_BYTES: usize = 2 * (128 * (4 + 2 * 6) + 2 * (2 * 32 + 1));

fn encode_timestamps(frame_count: i32) -> Vec<u8> {
    (0..frame_count).flat_map(i32::to_le_bytes).collect()
}

#[test]
fn auxiliary_inputs_in_amplifier_file_are_detected_with_and_without_timestamps() {
    let directory = TestDirectory::new();
    let file = read_fixture("acquisition/all_signals.rhd");
    let recording = TestRecording::random(3, 1280);
    let mut combined = Vec::new();
    for (frame, bytes) in encode_int16(&recording).chunks(6).enumerate() {
        let accelerometer = (frame as i16 / 4 % 2).to_le_bytes();
        combined.extend([bytes, &accelerometer, &accelerometer].concat());
    }
    for (name, samples) in [("combined", combined), ("plain", encode_int16(&recording))] {
        directory.write(
            &format!("{name}/info.rhd"),
            &file[..file.len() - RHD_DATA_BYTES],
        );
        directory.write(&format!("{name}/amplifier.dat"), samples);
        assert_same_samples(&directory, name, &recording);
        directory.write(&format!("{name}/time.dat"), encode_timestamps(1280));
        assert_same_samples(&directory, name, &recording);
        assert_no_findings(&get_info(&directory, name));
        directory.write(&format!("{name}/time.dat"), encode_timestamps(1408));
        assert_same_samples(&directory, name, &recording);
        assert_finding(
            &get_info(&directory, name),
            "truncated",
            "1,280 of the 1,408",
        );
    }
    let info = get_info(&directory, "combined --pick-labels A-AUX2 --stats");
    assert_close(&info["mean"][0], 32768.5 * 37.4);

    directory.write("plain/amplifier.dat", [0; 600]);
    directory.assert_fails(
        "info plain",
        1,
        "3 channels, or 5 with the auxiliary inputs",
    );
}

#[test]
fn times_are_those_of_the_timestamps() {
    let directory = TestDirectory::new();
    directory.write(
        "in/info.rhs",
        read_fixture("acquisition/rhs_per_signal/info.rhs"),
    );
    let recording = TestRecording::random(3, 300);
    directory.write("in/amplifier.dat", encode_int16(&recording));
    // The rate is 20 kHz, and a triggered recording starts before time zero.
    let timestamps = (-10_000..-9900).chain(40_000..40_200);
    directory.write(
        "in/time.dat",
        Vec::from_iter(timestamps.flat_map(i32::to_le_bytes)),
    );
    assert_segment_correlations(&directory, "in", &recording, [0..100, 100..300]);
    assert_eq!(
        directory.read_column("out/windows.csv", "start_s"),
        [-0.5, 2.0]
    );
}

#[test]
fn truncated_files_are_read_and_reported() {
    let directory = TestDirectory::new();
    let file = read_fixture("acquisition/blocks.rhs");
    directory.write("a.rhs", &file[..file.len() - 100]);
    let info = get_info(&directory, "a.rhs");
    assert_eq!(info["samples"], 128);
    assert_finding(&info, "truncated", "last block is incomplete");

    directory.write(
        "in/info.rhs",
        read_fixture("acquisition/rhs_per_channel/info.rhs"),
    );
    directory.write("in/time.dat", encode_timestamps(100));
    for (channel, size) in [200, 180, 200].into_iter().enumerate() {
        directory.write(&format!("in/amp-A-00{channel}.dat"), vec![1; size]);
    }
    let info = get_info(&directory, "in");
    assert_eq!(info["segments"], json!([[0, 90]]));
    assert_finding(&info, "truncated", "90 of the 100");
}
