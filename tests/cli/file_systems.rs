//! File systems that lack an operation, limit the open files, or report a write error late.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{TestDirectory, format_index_lines, wait_until};
use crate::oracle::TestRecording;

/// Returns a command prefix that makes every one of `system_calls` fail with `error_name`.
fn format_failure_prefix(system_calls: &str, error_name: &str) -> String {
    format!(
        "strace -f -o /dev/null -e trace={system_calls} -e inject={system_calls}:error={error_name}"
    )
}

#[test]
#[ignore = "needs strace"]
fn run_is_exclusive_and_resumable_without_flock() {
    let mut directory = TestDirectory::new();
    directory.command_prefix = format_failure_prefix("flock", "ENOSYS");
    let job = "run --count 3 --out out -- sh -c 'sh $TEST_DIR/wait-for go; echo {index}'";
    let _run = directory.spawn_corral(job);
    directory.wait_for_partitions("leased", 1);
    directory.assert_fails(job, 2, "already running");

    let process_id = directory.read_json("out/.corral/owner")["process_id"].as_i64();
    kill_process(
        Pid::from_raw(process_id.unwrap() as i32).unwrap(),
        Signal::KILL,
    )
    .unwrap();
    wait_until("the status is interrupted", || {
        directory.get_status()["state"] == "interrupted"
    });
    directory.write("go", "");
    directory.run_corral(job);
    assert_eq!(directory.read_text("out/result"), format_index_lines(3));
    assert!(!directory.contains("out/.corral/owner"));
}

#[test]
#[ignore = "needs strace"]
fn results_are_published_without_directory_sync() {
    let mut directory = TestDirectory::new();
    directory.write(
        "data/a.npy",
        TestRecording::random(4, 100).encode_int16_npy(),
    );
    // Files are synced with fdatasync, and only directories with these.
    directory.command_prefix = format_failure_prefix("fsync,syncfs", "EINVAL");
    directory.run_corral("correlate data/a.npy --out single");
    directory.run_corral("correlate data --out study");
    directory.assert_same_results("study/a", "single");
    directory.run_corral("export single --to hdf5");
    directory.run_corral("copy data/a.npy copy.npy");
    directory.assert_same_bytes("copy.npy", "data/a.npy");
}

#[test]
#[ignore = "needs strace"]
fn delayed_write_error_fails_the_export_and_keeps_the_previous_one() {
    let mut directory = TestDirectory::new();
    directory.write("in.npy", TestRecording::random(4, 200).encode_int16_npy());
    directory.run_corral("correlate in.npy --window 100 --threshold 0.1 --out out");
    directory.write("exports/edges.csv", "previous");
    directory.command_prefix = format_failure_prefix("fdatasync", "EDQUOT");
    for arguments in ["csv --out exports/edges.csv", "gexf --out exports/graphs"] {
        directory.assert_fails(
            &format!("export out --force --to {arguments}"),
            1,
            "uota exceeded",
        );
    }
    assert_eq!(directory.read_text("exports/edges.csv"), "previous");
    assert_eq!(directory.count_entries("exports"), 1);
}

#[test]
fn study_with_more_outputs_than_the_file_limit_finishes() {
    let mut directory = TestDirectory::new();
    let recording = TestRecording::random(3, 100).encode_int16_npy();
    for index in 0..200 {
        directory.write(&format!("recordings/{index}.npy"), &recording);
    }
    directory.command_prefix = "prlimit --nofile=128:128".to_owned();
    directory.run_corral("correlate recordings --local 2 --out out");
    directory.assert_same_results("out/199", "out/0");
}
