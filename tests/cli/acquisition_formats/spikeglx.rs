//! SpikeGLX's `.meta` file, and compressed recordings.

use serde_json::json;

use super::helpers::{
    assert_close, assert_finding, assert_no_findings, encode_int16, get_info, read_fixture,
};
use crate::harness::TestDirectory;
use crate::oracle::TestRecording;

const PROBE_META: &str = "nSavedChans=5\nimSampRate=30000\nimAiRangeMax=0.6\n\
    snsChanMap=(4,0,1)(AP0;0:0)(AP1;1:1)(AP2;2:2)(AP3;3:3)(SY0;4:4)\n";

fn write_recording(meta: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write("a.meta", meta);
    directory.write("a.bin", encode_int16(&TestRecording::random(5, 1000)));
    directory
}

#[test]
fn shank_map_gives_positions_and_unused_sites() {
    let directory = write_recording(&format!(
        "{PROBE_META}imDatPrb_type=24\nsnsShankMap=(4,2,640)(0:0:0:1)(0:1:0:0)(0:0:191:1)(3:1:1:1)"
    ));
    let info = get_info(&directory, "a.bin");
    assert_eq!(
        info["positions"],
        json!([[0.0, 0.0], [0.0, 2865.0], [782.0, 15.0]])
    );
    assert_eq!(info["left_out"], json!(["AP1", "SY0"]));
    assert_finding(&info, "bad_channels", "1 channel");
    assert_eq!(
        get_info(&directory, "a.bin --pick 1,2")["labels"],
        json!(["AP1", "AP2"])
    );
}

#[test]
fn ultra_probe_has_its_gain_in_the_table_header() {
    let directory = write_recording(&format!(
        "{PROBE_META}imDatPrb_type=1110\n~imroTbl=(1110,2,0,500,250,1)(0 0 0)"
    ));
    let sum: f64 = TestRecording::random(5, 1000)
        .extract_channel(0)
        .iter()
        .sum();
    let info = get_info(&directory, "a.bin --stats");
    assert_close(&info["mean"][0], sum / 1000.0 * 0.6e6 / 512.0 / 500.0);
}

#[test]
fn analog_inputs_are_channels_only_without_electrodes() {
    let meta = "nSavedChans=5\nniSampRate=25000\n\
        ~snsChanMap=(2,1,1,1,1)(MN0C0;0:0)(MN1C0;1:1)(MA0C0;2:2)(XA0;3:3)(XD0;4:4)";
    let directory = write_recording(meta);
    assert_eq!(
        get_info(&directory, "a.bin")["left_out"],
        json!(["MA0C0", "XA0", "XD0"])
    );
    directory.write("a.meta", meta.replace("MN", "MA"));
    assert_eq!(get_info(&directory, "a.bin")["left_out"], json!(["XD0"]));
}

#[test]
fn file_size_is_checked_against_the_meta_file() {
    let directory = write_recording(&format!("{PROBE_META}fileSizeBytes=10000"));
    assert_no_findings(&get_info(&directory, "a.bin"));
    let samples = directory.read("a.bin");
    directory.write("a.bin", &samples[..6000]);
    assert_finding(
        &get_info(&directory, "a.bin"),
        "truncated",
        "600 of the 1,000",
    );
    directory.write("a.bin", samples.repeat(2));
    assert_finding(
        &get_info(&directory, "a.bin"),
        "inconsistent",
        "2,000 samples",
    );

    // Another program removed the sync channel, and copied the `.meta` file.
    let without_sync: Vec<u8> = samples
        .chunks(10)
        .flat_map(|frame| &frame[..8])
        .copied()
        .collect();
    directory.write("a.bin", without_sync);
    directory.assert_fails("info a.bin", 1, "exactly 1,000 frames of 4 channels");
}

#[test]
fn truncated_cbin_file_keeps_its_complete_chunks() {
    let directory = TestDirectory::new();
    directory.write("a.ch", read_fixture("cbin.ch"));
    let file = read_fixture("cbin.cbin");
    directory.write("a.cbin", &file[..file.len() - 1]);
    let index = directory.read_json("a.ch");
    let info = get_info(&directory, "a.cbin --stats");
    assert_eq!(
        &info["samples"],
        index["chunk_bounds"]
            .as_array()
            .unwrap()
            .iter()
            .nth_back(1)
            .unwrap()
    );
    assert_finding(&info, "truncated", "of the 256");
}
