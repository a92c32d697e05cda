//! Zarr stores that are incomplete, corrupt or unsupported.

use std::fs;

use serde_json::json;

use super::fixtures::{copy_fixture, edit_json, get_info};
use crate::harness::TestDirectory;
use crate::oracle::assert_correlations;

const NWB_DATA: &str = "in.zarr/acquisition/raw/data";

fn create_store(fixture_name: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    copy_fixture(&directory, fixture_name, "in.zarr");
    directory
}

fn delete_file(directory: &TestDirectory, name: &str) {
    fs::remove_file(directory.path(name)).unwrap();
}

#[test]
fn missing_chunks_of_a_recording_are_a_gap_or_a_truncation() {
    let directory = create_store("spikeinterface_v2.zarr");
    delete_file(&directory, "in.zarr/traces_seg0/1.0");
    delete_file(&directory, "in.zarr/traces_seg1/1.0");
    let info = get_info(&directory, "in.zarr");
    assert_eq!(info["segments"], json!([[0, 50], [100, 160], [160, 210]]));

    directory
        .run_corral("correlate in.zarr --out out")
        .assert_output_contains("segment 1: the file is truncated: it holds 50 of the 90");
    assert_eq!(
        directory.read_column("out/windows.csv", "start_s"),
        [3.0, 4.0, 20.0]
    );
}

#[test]
fn frames_are_invalid_if_some_of_their_channels_are_missing() {
    let directory = create_store("session.nwb.zarr");
    delete_file(&directory, &format!("{NWB_DATA}/0.1"));
    assert_eq!(
        get_info(&directory, "in.zarr")["segments"],
        json!([[150, 250]])
    );
}

#[test]
fn missing_chunk_of_a_plain_array_has_the_fill_value() {
    let directory = create_store("arrays_v3.zarr/zstd");
    delete_file(&directory, "in.zarr/c/0/1");
    assert_eq!(
        get_info(&directory, "in.zarr")["segments"],
        json!([[0, 250]])
    );
    directory
        .run_corral("correlate in.zarr --out out")
        .assert_output_contains("read as the array's fill value: 1 chunk");

    fs::remove_dir_all(directory.path("in.zarr/c/1")).unwrap();
    assert_eq!(get_info(&directory, "in.zarr")["samples"], 200);
    assert_eq!(
        get_info(&directory, "in.zarr --keep-invalid")["samples"],
        250
    );
}

/// Returns a store that declares 300 frames in chunks of 100, and has `chunk_count` chunks. They hold
/// two orthogonal waves around 200 for `written_frames`, and then the fill value.
fn create_interrupted_store(written_frames: usize, chunk_count: usize) -> TestDirectory {
    let directory = TestDirectory::new();
    let metadata = json!({
        "zarr_format": 2, "shape": [300, 2], "chunks": [100, 2], "dtype": "|u1", "order": "C",
        "fill_value": 7, "compressor": null, "filters": null,
    });
    directory.write("in.zarr/.zarray", metadata.to_string());
    let mut samples = [199_u8, 199, 199, 201, 201, 199, 201, 201].repeat(written_frames / 4);
    samples.resize(200 * chunk_count, 7);
    for (index, chunk) in samples.chunks(200).enumerate() {
        directory.write(&format!("in.zarr/{index}.0"), chunk);
    }
    directory
}

#[test]
fn final_fill_in_stored_chunks_is_left_out() {
    for (written_frames, chunk_count) in [(240, 3), (140, 3), (60, 2)] {
        let directory = create_interrupted_store(written_frames, chunk_count);
        directory
            .run_corral("correlate in.zarr --out out")
            .assert_output_contains("of its fill value");
        assert_correlations(&directory, &[vec![0.0]], 1e-6);
        let get_segments = |input| get_info(&directory, input)["segments"].clone();
        assert_eq!(get_segments("in.zarr"), json!([[0, written_frames]]));
        assert_eq!(get_segments("in.zarr --keep-invalid"), json!([[0, 300]]));
    }
}

#[test]
fn fill_in_the_last_written_chunk_is_left_out() {
    let directory = create_interrupted_store(140, 2);
    directory
        .run_corral("correlate in.zarr --out out")
        .assert_output_contains("it holds 140 of the 300 samples");
    assert_correlations(&directory, &[vec![0.0]], 1e-6);
}

#[test]
fn missing_chunk_of_spike_times_is_an_error() {
    let directory = create_store("session.nwb.zarr");
    let array = "in.zarr/units/spike_times";
    edit_json(&directory, &format!("{array}/.zarray"), |metadata| {
        metadata["shape"] = json!([18]);
    });
    fs::rename(
        directory.path(&format!("{array}/0")),
        directory.path(&format!("{array}/1")),
    )
    .unwrap();
    for command in [
        "correlate in.zarr --measure sttc --out out",
        "info in.zarr --stream units",
    ] {
        directory.assert_fails(command, 1, "were not written");
    }
}

#[test]
fn units_stream_reports_its_own_errors() {
    let directory = create_store("session.nwb.zarr");
    directory.assert_fails("info in.zarr --stream units --pick 9", 2, "--pick");
    directory.assert_fails(
        "correlate in.zarr --stream units --out out",
        2,
        "--measure sttc",
    );
    directory.write("in.zarr/units/id/0", "corrupt");
    directory.assert_fails("info in.zarr --stream units", 1, "/units/id");
    directory.assert_fails("info in.zarr --stream other", 2, "/acquisition/raw");
}

#[test]
fn truncated_chunk_is_an_error_that_names_the_array() {
    for (array, key) in [
        ("arrays_v2.zarr/blosc", "0/0"),
        ("arrays_v2.zarr/fortran", "0.0"),
        ("arrays_v2.zarr/lz4", "0.0"),
        ("arrays_v2.zarr/raw", "0.0"),
        ("arrays_v3.zarr/sharded", "c/0/0"),
        ("arrays_v3.zarr/zstd", "c/0/0"),
    ] {
        let directory = create_store(array);
        let chunk_name = format!("in.zarr/{key}");
        directory.write(&chunk_name, &directory.read(&chunk_name)[..500]);
        let time_axis = u8::from(array.ends_with("raw"));
        let command = format!("correlate in.zarr --time-axis {time_axis} --out out");
        directory.assert_fails(&command, 1, "in.zarr");
    }
}

#[test]
fn unsupported_codec_is_an_error_and_no_other_series_is_read() {
    let directory = create_store("session.nwb.zarr");
    edit_json(&directory, &format!("{NWB_DATA}/.zarray"), |metadata| {
        metadata["compressor"] = json!({"id": "wavpack"});
    });
    directory.assert_fails("info in.zarr", 1, "wavpack");
}

#[test]
fn empty_neural_series_is_not_replaced_by_a_generic_one() {
    let directory = create_store("session.nwb.zarr");
    fs::remove_dir_all(directory.path("in.zarr/units")).unwrap();
    edit_json(&directory, &format!("{NWB_DATA}/.zarray"), |metadata| {
        metadata["shape"] = json!([0, 6]);
    });
    edit_json(
        &directory,
        "in.zarr/acquisition/path/.zattrs",
        |attributes| {
            attributes["neurodata_type"] = json!("TimeSeries");
        },
    );
    directory.assert_fails("info in.zarr", 2, "give --stream /acquisition/path");
}

#[test]
fn small_matrix_is_not_preferred_to_a_larger_vector() {
    let directory = TestDirectory::new();
    directory.write("in.zarr/.zgroup", r#"{"zarr_format": 2}"#);
    copy_fixture(
        &directory,
        "spikeinterface_v2.zarr/properties/location",
        "in.zarr/location",
    );
    directory.write("in.zarr/signal/.zarray", r#"{"shape": [1000]}"#);
    directory.assert_fails("correlate in.zarr --out out", 2, "several streams");
}

#[test]
fn broken_link_matters_only_if_it_is_selected() {
    let directory = create_store("session.nwb.zarr");
    let links = json!({"zarr_link": [{"name": "lfp", "source": "../lost.zarr", "path": "/lfp"}]});
    directory.write("in.zarr/acquisition/.zattrs", links.to_string());
    directory.assert_fails("info in.zarr --stream lfp", 1, "lost.zarr");
    directory.run_corral("correlate in.zarr --stream raw --out out");
}

#[test]
fn implausible_metadata_is_an_error() {
    for (key, value) in [
        ("chunks", json!([0, 4])),
        ("chunks", json!([1_u64 << 40, 1_u64 << 40])),
        ("chunks", json!([200])),
        ("shape", json!([u64::MAX, u64::MAX])),
        ("shape", json!([])),
        ("dtype", json!("<c8")),
    ] {
        let directory = create_store("arrays_v2.zarr/blosc");
        edit_json(&directory, "in.zarr/.zarray", |metadata| {
            metadata[key] = value
        });
        directory.assert_fails("correlate in.zarr --out out", 1, "in.zarr");
    }
}
