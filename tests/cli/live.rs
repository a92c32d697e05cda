//! `--follow`: recordings that are still being written.

use std::fs::{self, File};
use std::io::Write;

use rustix::process::Signal;

use crate::harness::{REMOTE_ONLY, TestDirectory, list_edge_counts, wait_until};
use crate::oracle::{TestRecording, read_correlations};

const RAW_FLAGS: &str = "--dtype float32 --channels 7 --rate 1000";

/// Writes a complete recording to `whole.raw`, and returns its bytes.
fn write_recording(directory: &TestDirectory, frame_count: usize) -> Vec<u8> {
    let bytes = TestRecording::random(7, frame_count)
        .encode_raw(|value| (value as f32 / 3.0).to_le_bytes());
    directory.write("whole.raw", &bytes);
    bytes
}

#[test]
fn windows_are_readable_incrementally_and_match_offline_run() {
    let directory = TestDirectory::new();
    let bytes = write_recording(&directory, 3050);
    let mut file = File::create(directory.path("growing.raw")).unwrap();
    let job = format!("{RAW_FLAGS} --window 500 --step 200 --threshold 0.5");
    let run = directory.spawn_corral(&format!(
        "correlate growing.raw --follow --follow-timeout 4s {job} --out out"
    ));
    directory.run_corral(&format!("correlate whole.raw {job} --out offline"));
    // A frame has 28 bytes, so each chunk ends inside a frame.
    for (chunk, window_count) in bytes.chunks(28 * 1100 + 5).zip([4, 9, 13]) {
        file.write_all(chunk).unwrap();
        wait_until(&format!("windows.csv lists {window_count} windows"), || {
            directory.contains("out/channels.csv")
                && directory.read_lines("out/windows.csv").len() == 1 + window_count
        });
        assert_eq!(
            read_correlations(&directory, "out"),
            read_correlations(&directory, "offline")[..window_count]
        );
        assert_eq!(
            list_edge_counts(&directory.render_report("out")),
            directory.read_column("offline/metrics.csv", "edges")[..window_count]
        );
    }
    run.expect_exit(0)
        .assert_output_contains("the last 150 samples")
        .assert_output_contains("did not grow for 4 s, although process");
    directory.assert_same_results("out", "offline");
}

fn wait_for_windows(directory: &TestDirectory, min_count: usize) {
    wait_until(&format!("windows.csv lists {min_count} windows"), || {
        directory.read_lines("out/windows.csv").len() > min_count
    });
}

/// Returns the number of partitions that the run's last execution computed.
fn count_computed_partitions(directory: &TestDirectory) -> u64 {
    let manifest = directory.read_json("out/run.json");
    let agents = manifest["agents"].as_array().unwrap();
    agents
        .iter()
        .map(|agent| agent["partitions_done"].as_u64().unwrap())
        .sum()
}

#[test]
fn default_timeout_does_not_end_a_file_that_is_open_for_writing() {
    let directory = TestDirectory::new();
    let bytes = write_recording(&directory, 2000);
    let mut file = File::create(directory.path("growing.raw")).unwrap();
    let (first_half, second_half) = bytes.split_at(bytes.len() / 2);
    file.write_all(first_half).unwrap();
    let run = directory.spawn_corral(&format!(
        "correlate growing.raw --follow {RAW_FLAGS} --window 100 --step 100 --out out"
    ));
    wait_until("the coordinator finds the writer", || {
        run.read_stderr().contains("has it open for writing")
    });
    file.write_all(second_half).unwrap();
    drop(file);
    let _reader = File::open(directory.path("growing.raw")).unwrap();
    run.expect_exit(0)
        .assert_output_contains("ended by timeout")
        .assert_output_contains("did not grow for 10 s;");
    assert_eq!(read_correlations(&directory, "out").len(), 20);
}

#[test]
fn interrupted_killed_and_ended_runs_continue_when_the_file_grows() {
    for (flags, has_filter) in [
        ("--window 500 --step 200 --threshold 0.5", false),
        ("--window 500 --band 20-200 --max-lag 3 --density 0.3", true),
    ] {
        let directory = TestDirectory::new();
        let bytes = write_recording(&directory, 100_000);
        let job = format!("{RAW_FLAGS} {flags}");
        directory.run_corral(&format!("correlate whole.raw {job} --out offline"));
        let command = format!("correlate growing.raw --follow {job} --out out");
        let mut file = File::create(directory.path("growing.raw")).unwrap();
        let mut chunks = bytes.chunks(bytes.len() / 4 + 5);
        let mut grow_file = || file.write_all(chunks.next().unwrap()).unwrap();

        grow_file();
        let run = directory.spawn_corral(&command);
        wait_for_windows(&directory, 20);
        run.send_signal(Signal::INT);
        run.expect_exit(130)
            .assert_output_contains("or the same command");

        grow_file();
        let run = directory.spawn_corral("resume out");
        wait_for_windows(&directory, 130);
        drop(run);

        grow_file();
        directory.run_corral(&format!("{command} --follow-timeout 0.1s"));
        let ended_count = directory.read_lines("out/windows.csv").len() as u64;
        directory.render_report("out");
        directory.run_corral(&format!("{command} --follow-timeout 0.1s"));
        assert!(directory.contains("out/report.html"));

        grow_file();
        directory.run_corral(&format!("{command} --follow-timeout 0.1s"));
        directory.assert_same_results("out", "offline");
        assert!(!directory.contains("out/report.html"));
        let added_count = directory.read_lines("out/windows.csv").len() as u64 - ended_count;
        let repeated_count = count_computed_partitions(&directory) - added_count;
        assert_eq!(repeated_count > 0, has_filter);
        assert!(repeated_count < ended_count / 2, "{repeated_count}");
    }
}

#[test]
fn tables_that_are_damaged_during_the_run_are_written_again() {
    let directory = TestDirectory::new();
    write_recording(&directory, 3000);
    let job = format!("whole.raw {RAW_FLAGS} --window 500 --density 0.5");
    directory.run_corral(&format!("correlate {job} --out offline"));
    let run = directory.spawn_corral(&format!(
        "correlate {job} --follow --follow-timeout 4s --out out"
    ));
    wait_for_windows(&directory, 11);
    for name in ["edges.npy", "metrics.csv", "windows.csv"] {
        directory.write(&format!("out/{name}"), "damaged");
    }
    run.expect_exit(0);
    directory.assert_same_results("out", "offline");
}

#[test]
fn run_is_not_continued_with_another_recording() {
    let directory = TestDirectory::new();
    let mut bytes = write_recording(&directory, 3000);
    let job = format!("{RAW_FLAGS} --window 500");
    let command = format!("correlate growing.raw --follow --follow-timeout 0.1s {job} --out out");
    directory.write("growing.raw", &bytes[..28 * 2000]);
    directory.run_corral(&command);
    let correlations = directory.read("out/correlations.npy");

    directory.assert_fails(&format!("{command} --step 100"), 2, "a different run");
    directory.write("growing.raw", &bytes[..28 * 1999]);
    directory.assert_fails(&command, 2, "does not start with the 2,000 samples");
    bytes[28 * 1234] ^= 1;
    directory.write("growing.raw", &bytes);
    directory.assert_fails("resume out", 2, "does not start with the 2,000 samples");
    fs::remove_dir_all(directory.path("out/.corral")).unwrap();
    directory.assert_fails(&command, 2, "no checksum of its input");
    assert_eq!(directory.read("out/correlations.npy"), correlations);

    directory.run_corral(&format!("correlate growing.raw {job} --out out --force"));
    directory.assert_fails(&command, 2, "made without --follow");
}

#[test]
fn replacing_the_followed_file_with_another_recording_fails_the_run() {
    let directory = TestDirectory::new();
    let mut bytes = write_recording(&directory, 3000);
    directory.write("growing.raw", &bytes[..28 * 2000]);
    let run = directory.spawn_corral(&format!(
        "correlate growing.raw --follow --follow-timeout 4s {RAW_FLAGS} --window 500 --out out"
    ));
    wait_for_windows(&directory, 7);
    bytes[0] ^= 1;
    directory.write("other.raw", &bytes);
    fs::rename(directory.path("other.raw"), directory.path("growing.raw")).unwrap();
    run.expect_exit(1)
        .assert_output_contains("was replaced by another recording");
}

#[test]
fn piped_input_matches_offline_run_locally_and_on_agents() {
    let directory = TestDirectory::new();
    write_recording(&directory, 30_123);
    for flags in [
        "--window 1000 --band 20-200 --reference average",
        "--window 1000 --band 20-200 --measure envelope",
        "--window 300 --step 900 --max-lag 5 --density 0.2 --no-matrices",
    ] {
        directory.run_corral(&format!(
            "correlate whole.raw {RAW_FLAGS} {flags} --out offline --force"
        ));
        let spawn_pipeline = |extra_flags: &str| {
            let writer = "(head -c 400001 whole.raw; sleep 0.3; tail -c +400002 whole.raw)";
            directory.spawn_command(&format!(
                "sh -c '{writer} | \"$0\" correlate - --follow {RAW_FLAGS} {flags} --out out --force {extra_flags}' corral"
            ))
        };
        assert_eq!(
            spawn_pipeline("")
                .expect_exit(0)
                .stderr
                .contains("looks ahead"),
            flags.contains("--band")
        );
        directory.assert_same_results("out", "offline");
        let run = spawn_pipeline(REMOTE_ONLY);
        let _agent = directory.spawn_agent("");
        run.expect_exit(0);
        directory.assert_same_results("out", "offline");
    }
}

#[test]
fn named_pipe_is_followed() {
    let directory = TestDirectory::new();
    write_recording(&directory, 3000);
    directory.spawn_command("mkfifo feed").expect_exit(0);
    let _writer = directory.spawn_command("cp whole.raw feed");
    directory.run_corral(&format!(
        "correlate feed --follow {RAW_FLAGS} --window 500 --out out"
    ));
    assert_eq!(read_correlations(&directory, "out").len(), 11);
    directory.assert_fails("resume out", 2, "read a pipe, so it cannot be resumed");
}

#[test]
fn backlog_is_reported_and_drops_no_window() {
    let directory = TestDirectory::new();
    write_recording(&directory, 5000);
    let run = directory.spawn_corral(&format!(
        "correlate whole.raw --follow --follow-timeout 3s {RAW_FLAGS} --window 100 --out out {REMOTE_ONLY}"
    ));
    wait_until("the coordinator reports its backlog", || {
        run.read_stderr().contains("99 windows behind")
    });
    let _agent = directory.spawn_agent("");
    run.expect_exit(0);
    assert_eq!(read_correlations(&directory, "out").len(), 99);
}

#[test]
fn invalid_follow_options_are_rejected() {
    let directory = TestDirectory::new();
    write_recording(&directory, 50);
    directory.assert_fails(
        &format!("correlate whole.raw --follow {RAW_FLAGS} --out out"),
        2,
        "needs --window",
    );
    directory.assert_fails(
        &format!("correlate - {RAW_FLAGS} --out out"),
        2,
        "only --follow",
    );
    directory.assert_fails(
        "correlate whole.raw --follow --window 10 --out out",
        2,
        "needs --dtype",
    );
    directory.assert_fails(
        &format!(
            "correlate whole.raw --follow --follow-timeout 0.1s {RAW_FLAGS} --window 100 --out out"
        ),
        1,
        "longer than the recording",
    );
}
