//! EDF, BDF and BrainVision.

use serde_json::json;

use super::helpers::{
    assert_close, assert_finding, assert_segment_correlations, get_info, read_fixture,
    write_brainvision,
};
use crate::harness::TestDirectory;
use crate::oracle::TestRecording;

/// Returns `file` with `old` replaced by `new`, which has the same length.
fn replace_bytes(mut file: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
    let offset = file
        .windows(old.len())
        .position(|bytes| bytes == old)
        .unwrap();
    file[offset..][..old.len()].copy_from_slice(new);
    file
}

#[test]
fn record_count_is_checked_against_the_file_size() {
    let directory = TestDirectory::new();
    let mut file = read_fixture("edf.edf");
    file[236] = b'1';
    directory.write("stale.edf", &file);
    let info = get_info(&directory, "stale.edf");
    assert_eq!(info["samples"], 256);
    assert_finding(&info, "inconsistent", "record count gives 128");

    file[236..238].copy_from_slice(b"-1");
    directory.write("unfinished.edf", &file[..file.len() - 10]);
    let info = get_info(&directory, "unfinished.edf");
    assert_eq!(info["samples"], 128);
    assert_finding(&info, "truncated", "last record is incomplete");
}

#[test]
fn other_sensors_keep_their_indices_and_status_follows_them() {
    let directory = TestDirectory::new();
    let file = replace_bytes(
        read_fixture("acquisition/annotated.edf"),
        b"Pulse",
        b"Heart",
    );
    directory.write("a.edf", replace_bytes(file, b"uV ", b"\xc2\xb5V"));
    let info = get_info(&directory, "a.edf --pick 0-3");
    assert_eq!(
        info["kinds"],
        json!(["neural", "auxiliary", "neural", "auxiliary"])
    );
    assert_eq!(info["units"], json!(["uV", "uV", "uV", "bpm"]));
    directory.write("a.bdf", read_fixture("acquisition/paused.bdf"));
    assert_eq!(
        get_info(&directory, "a.bdf --pick 2")["labels"],
        json!(["Status"])
    );
}

#[test]
fn annotation_times_count_from_the_first_record() {
    let directory = TestDirectory::new();
    let file = replace_bytes(
        read_fixture("edf.edf"),
        b"+0.0000\x14\x14\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0",
        b"+.5\x14\x14\0+.501\x15.001\x14BAD\x14\0\0\0",
    );
    directory.write("a.edf", file);
    assert_eq!(
        get_info(&directory, "a.edf")["segments"],
        json!([[0, 20], [40, 256]])
    );
}

#[test]
fn scaled_status_signal_has_no_pause_bit() {
    let directory = TestDirectory::new();
    let mut file = read_fixture("acquisition/paused.bdf");
    // The physical minimum of the last of three signals.
    file[256 + 3 * 104 + 2 * 8..][..8].copy_from_slice(b"0       ");
    directory.write("a.bdf", file);
    assert_eq!(get_info(&directory, "a.bdf")["segments"], json!([[0, 256]]));
}

#[test]
fn dated_segments_place_windows_and_bad_intervals_on_one_clock() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 1000);
    write_brainvision(&directory, &recording, &["Fz", "Cz"], "MarkerFile=a.vmrk");
    assert_finding(
        &get_info(&directory, "a.vhdr"),
        "assumption",
        "MarkerFile is missing",
    );

    let markers = "Mk1=New Segment,,1,1,0,20201231235930000000\nMk2=Bad Interval,,451,100,0\n\
        Mk3=New Segment,,501,1,0,20210101000030250000\nMk4=DC Correction,,801,1,0\n";
    directory.write("a.vmrk", markers);
    assert_segment_correlations(
        &directory,
        "a.vhdr",
        &recording,
        [0..450, 550..800, 800..1000],
    );
    assert_eq!(
        directory.read_column("out/windows.csv", "start_s"),
        [0.0, 60.75, 63.25]
    );

    directory.write("a.vmrk", markers.replace('\n', "\r"));
    assert_eq!(
        get_info(&directory, "a.vhdr")["segments"][1],
        json!([550, 800])
    );
    directory.write("a.vmrk", "");
    assert_finding(&get_info(&directory, "a.vhdr"), "assumption", "empty");

    // Some programs write zeros for an unknown date.
    directory.write(
        "a.vmrk",
        markers.replace("20210101000030250000", &"0".repeat(20)),
    );
    let info = get_info(&directory, "a.vhdr");
    assert_eq!(info["segments"], json!([[0, 450], [550, 800], [800, 1000]]));
    assert_close(&info["events"][2]["onset_s"], 8.0);
}

#[test]
fn brainvision_header_declares_trials_length_and_data_type() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 1000);
    write_brainvision(
        &directory,
        &recording,
        &["Fz", "Cz"],
        "SegmentationType=MARKERBASED\nSegmentDataPoints=500\nDataPoints=1500",
    );
    let info = get_info(&directory, "a.vhdr");
    assert_eq!(info["segments"], json!([[0, 500], [500, 1000]]));
    assert_finding(&info, "truncated", "1,000 of the 1,500");
    for setting in [
        "DataType=TIMEFREQUENCYDOMAIN_COMPLEX",
        "DataType=TIMEDOMAIN_COMPLEX",
        "SegmentHeaderSize=4",
    ] {
        write_brainvision(&directory, &recording, &["Fz", "Cz"], setting);
        directory.assert_fails("info a.vhdr", 1, setting);
    }
}

#[test]
fn events_without_a_readable_time_are_counted() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(2, 1000);
    write_brainvision(&directory, &recording, &["Fz", "Cz"], "MarkerFile=a.vmrk");
    let markers = "Mk1=Stimulus,S1,NaN,1,0\nMk2=Stimulus,S2,51,1,0\nMk3=Stimulus\n";
    directory.write("a.vmrk", markers);
    let info = get_info(&directory, "a.vhdr");
    assert_finding(&info, "excluded_data", "2 events without a valid onset");
    assert_eq!(info["events"].as_array().unwrap().len(), 1);

    let file = replace_bytes(
        read_fixture("edf.edf"),
        b"+0.0000\x14\x14\0\0\0\0\0\0\0\0",
        b"+0\x14\x14\0+1.x\x14task\x14\0\0",
    );
    directory.write("a.edf", file);
    let info = get_info(&directory, "a.edf");
    assert_finding(&info, "excluded_data", "1 event without a valid onset");
}
