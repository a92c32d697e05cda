//! A Zarr store as the input of studies, agents, stores, `resume` and `copy`.

use std::fs::{self, File};

use corral_dataset::{FileSystem, LocalFileSystem, list_tree_files};
use rustix::process::Signal;
use serde_json::json;

use super::fixtures::copy_fixture;
use crate::harness::{REMOTE_ONLY, TestDirectory};
use crate::oracle::{TestRecording, assert_correlations};

const CHANNEL_COUNT: usize = 4;
const CHUNK_FRAMES: usize = 10;

/// Writes an uncompressed array of version 2, and returns its samples.
fn write_array(directory: &TestDirectory, name: &str, chunk_count: usize) -> TestRecording {
    let recording = TestRecording::random(CHANNEL_COUNT, chunk_count * CHUNK_FRAMES);
    let metadata = json!({
        "zarr_format": 2, "shape": [recording.frame_count(), CHANNEL_COUNT],
        "chunks": [CHUNK_FRAMES, CHANNEL_COUNT], "dtype": "|u1", "order": "C",
        "fill_value": 0, "compressor": null, "filters": null,
    });
    directory.write(&format!("{name}/.zarray"), metadata.to_string());
    let bytes = recording.encode_raw(|value| [value as u8]);
    for (index, chunk) in bytes.chunks(CHUNK_FRAMES * CHANNEL_COUNT).enumerate() {
        directory.write(&format!("{name}/{index}.0"), chunk);
    }
    recording
}

#[track_caller]
fn assert_same_files(directory: &TestDirectory, actual_root: &str, expected_root: &str) {
    let list_files = |root| {
        list_tree_files(&directory.path(root), |path| {
            LocalFileSystem.list_directory(path)
        })
        .unwrap()
    };
    let names = list_files(expected_root);
    assert_eq!(list_files(actual_root), names);
    for name in names {
        directory.assert_same_bytes(
            &format!("{actual_root}/{name}"),
            &format!("{expected_root}/{name}"),
        );
    }
}

#[test]
fn study_treats_each_store_as_one_recording() {
    let directory = TestDirectory::new();
    copy_fixture(&directory, "session.nwb.zarr", "data/a.zarr");
    copy_fixture(&directory, "spikeinterface_v3.zarr", "data/day2/b.zarr");
    copy_fixture(&directory, "arrays_v2.zarr", "data/ambiguous.zarr");
    directory.assert_fails("correlate data --out out", 1, "several streams");
    assert_eq!(directory.read_lines("out/recordings.csv").len(), 3);
    directory.run_corral("correlate data/a.zarr --out expected");
    directory.assert_same_results("out/a", "expected");
}

#[test]
fn agents_and_stores_give_the_local_result() {
    let directory = TestDirectory::new();
    copy_fixture(&directory, "spikeinterface_v3.zarr", "a/in.zarr");
    directory.run_corral("correlate a/in.zarr --window 40 --out expected");
    directory.run_on_streaming_agents("correlate", "a/in.zarr --window 40", 1);
    directory.assert_same_results("out", "expected");

    let _store = directory.spawn_store("a", "");
    directory.run_corral("correlate a:in.zarr --window 40 --store a.store.json --out remote");
    directory.assert_same_results("remote", "expected");
}

#[test]
fn output_directory_may_be_inside_the_store() {
    let directory = TestDirectory::new();
    write_array(&directory, "in.zarr", 5);
    for _ in 0..2 {
        directory.run_corral("correlate in.zarr --out in.zarr/out");
    }
}

/// Leaves an unfinished run of `in.zarr` in `out`.
fn interrupt_run(directory: &TestDirectory) {
    let run = directory.spawn_corral(&format!("correlate in.zarr --out out {REMOTE_ONLY}"));
    directory.wait_for_access_file();
    run.send_signal(Signal::INT);
    run.expect_exit(130);
}

#[test]
fn interrupted_run_resumes_despite_a_hidden_file() {
    let directory = TestDirectory::new();
    let recording = write_array(&directory, "in.zarr", 40);
    interrupt_run(&directory);
    directory.write("in.zarr/.DS_Store", "");
    directory.run_corral("resume out --local 1");
    assert_correlations(&directory, &recording.compute_correlations(400, 400), 1e-5);
}

#[test]
fn resume_notices_a_rewritten_or_deleted_chunk() {
    // The fingerprint does not sample the contents of this file.
    const CHUNK: &str = "in.zarr/1.0";
    let rewrite_chunk = |directory: &TestDirectory| {
        directory.write(CHUNK, [0; CHUNK_FRAMES * CHANNEL_COUNT]);
    };
    let rewrite_chunk_and_restore_time = |directory: &TestDirectory| {
        let modified_time = directory.path(CHUNK).metadata().unwrap().modified();
        rewrite_chunk(directory);
        let file = File::open(directory.path(CHUNK)).unwrap();
        file.set_modified(modified_time.unwrap()).unwrap();
    };
    let delete_chunk = |directory: &TestDirectory| fs::remove_file(directory.path(CHUNK)).unwrap();
    let edits: [&dyn Fn(&TestDirectory); 3] = [
        &rewrite_chunk,
        &rewrite_chunk_and_restore_time,
        &delete_chunk,
    ];
    for edit in edits {
        let directory = TestDirectory::new();
        write_array(&directory, "in.zarr", 40);
        interrupt_run(&directory);
        edit(&directory);
        directory.assert_fails("resume out --local 1", 2, "changed");
    }
}

#[test]
fn copy_transfers_every_file_to_and_from_a_store() {
    let directory = TestDirectory::new();
    copy_fixture(&directory, "spikeinterface_v3.zarr", "in.zarr");
    let _store = directory.spawn_store("a", "--writable");
    directory.run_corral("copy in.zarr a:remote.zarr --store a.store.json");
    directory.run_corral("copy a:remote.zarr back.zarr --store a.store.json");
    assert_same_files(&directory, "back.zarr", "in.zarr");
}

#[test]
fn copy_handles_more_chunks_than_file_descriptors() {
    let mut directory = TestDirectory::new();
    write_array(&directory, "in.zarr", 300);
    directory.command_prefix = "prlimit --nofile=256".to_owned();
    directory
        .run_corral("copy in.zarr copy.zarr")
        .assert_output_contains("in 301 files");
    assert_same_files(&directory, "copy.zarr", "in.zarr");
}

#[test]
fn copy_completes_a_partial_destination_and_rejects_a_different_one() {
    let directory = TestDirectory::new();
    write_array(&directory, "in.zarr", 5);
    directory.write("partial.zarr/0.0", directory.read("in.zarr/0.0"));
    directory.run_corral("copy in.zarr partial.zarr");
    assert_same_files(&directory, "partial.zarr", "in.zarr");

    directory.write("longer.zarr/9.0", "");
    directory.assert_fails("copy in.zarr longer.zarr", 2, "has 9.0");
    directory.write("different.zarr/0.0", "");
    directory.assert_fails("copy in.zarr different.zarr", 2, "exists already");
}
