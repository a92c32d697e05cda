//! The packets and the analog inputs of NSx files.

use serde_json::json;

use super::helpers::{
    assert_finding, assert_no_findings, assert_same_samples, assert_segment_correlations,
    encode_int16, get_info, read_fixture,
};
use crate::harness::TestDirectory;
use crate::oracle::TestRecording;

/// Returns the header of a file with 2 channels at 10 kHz, and a clock of 30 kHz.
fn read_header() -> Vec<u8> {
    read_fixture("acquisition/events.ns4")[..314 + 2 * 66].to_vec()
}

fn build_packet(timestamp: u32, frame_count: u32, samples: &[u8]) -> Vec<u8> {
    [
        &[1][..],
        &timestamp.to_le_bytes(),
        &frame_count.to_le_bytes(),
        samples,
    ]
    .concat()
}

#[test]
fn unfinished_packet_is_read_whatever_its_first_samples_are() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(2, 500);
    for first_samples in [[1.0, 77.0, 3.0, 9.0, 20.0], [1.0, 0.0, 0.0, 0.0, 0.0]] {
        recording.values[..5].copy_from_slice(&first_samples);
        directory.write(
            "a.ns4",
            [read_header(), build_packet(0, 0, &encode_int16(&recording))].concat(),
        );
        assert_same_samples(&directory, "a.ns4", &recording);
        assert_finding(&get_info(&directory, "a.ns4"), "truncated", "500 samples");
    }
}

#[test]
fn empty_packets_are_skipped_and_times_are_on_the_files_clock() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 500);
    let samples = encode_int16(&recording);
    let file = [
        read_header(),
        build_packet(0, 0, &[]),
        build_packet(30_000, 200, &samples[..800]),
        build_packet(60_000, 0, &[]),
        build_packet(90_000, 300, &samples[800..]),
    ]
    .concat();
    directory.write("a.ns4", &file);
    assert_no_findings(&get_info(&directory, "a.ns4"));
    assert_segment_correlations(&directory, "a.ns4", &recording, [0..200, 200..500]);
    assert_eq!(
        directory.read_column("out/windows.csv", "start_s"),
        [1.0, 3.0]
    );

    directory.write("a.ns4", &file[..file.len() - 400]);
    assert_segment_correlations(&directory, "a.ns4", &recording, [0..200, 200..400]);
    assert_finding(
        &get_info(&directory, "a.ns4"),
        "truncated",
        "400 of the 500",
    );
}

#[test]
fn renamed_analog_input_is_recognised_by_its_range() {
    let directory = TestDirectory::new();
    let mut header = read_header();
    header[314 + 30] = b'm';
    directory.write("a.ns4", [header, build_packet(0, 2, &[0; 8])].concat());
    assert_eq!(get_info(&directory, "a.ns4")["left_out"], json!(["ch0"]));
}
