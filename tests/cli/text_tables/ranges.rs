//! Tables of ranges, and their times on the recording's clock.

use super::{assert_windows, format_rows, list_finding_kinds, read_text_column};
use crate::harness::{TestDirectory, quote_path, repository_root};
use crate::oracle::TestRecording;

const JOB: &str = "correlate in.csv --ranges ranges --out out --force";

/// Writes 1000 rows at 100 Hz. `compute_tick` gives each row's time in units of 10 ms.
fn write_recording(
    directory: &TestDirectory,
    compute_tick: fn(usize) -> usize,
    bad_rows: &[usize],
) {
    let rows = format_rows(&TestRecording::random(2, 1000), |row, samples| {
        let marker = if bad_rows.contains(&row) { "BAD" } else { "" };
        format!("{},{samples},{marker}", 10 * compute_tick(row))
    });
    directory.write("in.csv", format!("time_ms,A,B,Marker\n{rows}"));
}

#[test]
fn every_table_of_ranges_gives_the_same_windows() {
    let directory = TestDirectory::new();
    write_recording(&directory, |row| row, &[]);
    for ranges in [
        &b"name,start_s,end_s\n\"rest\neyes closed\",1,3\ntask,4,6.5\n"[..],
        b"onset\tduration\ttrial_type\n1.0\t2.0\trest\n4.0\t2.5\ttask\n",
        b"sample\tduration\tstim_offset\tonset\n100\t2\tn/a\t1\n400\t2.5\t7\t4\n",
        b"start_ms,length_ms\n1000,2000\n4000,2500\n",
        b"start,end\n[\xb5s],[\xb5s]\n1e6,3e6\n4e6,6.5e6\n",
        b"start_sample,end_sample\n100.0,300.0\n400.0,650.0\n",
        b"window,start,end,start_s,end_s\n0,100,300,1.0,3.0\n1,400,650,4.0,6.5\n",
        b"kind,start (s),end\nrest; awake,1,3\ntask,4,6.5\n\nScored by rig two\n",
    ] {
        directory.write("ranges", ranges);
        directory.run_corral(JOB);
        assert_windows(&directory, "", &[[100.0, 300.0], [400.0, 650.0]]);
    }
}

#[test]
fn bids_events_without_an_interval_are_left_out() {
    let directory = TestDirectory::new();
    write_recording(&directory, |row| row, &[]);
    directory.write(
        "ranges",
        "onset\tduration\ttrial_type\nn/a\tn/a\tmissed\n1\t2\trest\n3\t0\tcue\n3.5\tn/a\tpress\n4\t1\tBAD_blink\n9\t2\tlate\n",
    );
    let output = directory.run_corral(JOB);
    output.assert_output_contains("outside the recording: 2, 4, 5, 6, 7");
    assert_windows(&directory, "", &[[100.0, 300.0]]);
    assert_eq!(list_finding_kinds(&directory), ["excluded_data"]);
    directory.run_corral(&format!("{JOB} --keep-invalid"));
    assert_windows(&directory, "", &[[100.0, 300.0], [400.0, 500.0]]);
}

#[test]
fn bids_onsets_count_from_the_first_sample() {
    let directory = TestDirectory::new();
    write_recording(&directory, |row| 200 + row, &[]);
    directory.write("ranges", "onset\tduration\n3\t1\n");
    directory.run_corral(JOB);
    assert_windows(&directory, "_s", &[[5.0, 6.0]]);
    assert_eq!(list_finding_kinds(&directory), ["assumption"]);
    directory.write("ranges", "start_s,duration_s\n3,1\n");
    directory.run_corral(JOB);
    assert_windows(&directory, "_s", &[[3.0, 4.0]]);
}

#[test]
fn each_window_has_the_label_of_its_range() {
    let directory = TestDirectory::new();
    write_recording(&directory, |row| row, &[350]);
    directory.write(
        "ranges",
        "Trial Type,start_s,end_s\nrest,0,2\nskipped,3,4\n=task,5,6\n,7,8\n",
    );
    directory.run_corral(&format!("{JOB} --window 1s --step 1s --threshold 0.1"));
    let labels = read_text_column(&directory, "out/windows.csv", "label");
    assert_eq!(labels, ["rest", "rest", "'=task", ""]);
    assert!(directory.read_lines("out/windows.csv")[0].ends_with("clipped_channels,label"));
    directory.run_corral("report out");

    directory.write("ranges", "0s,2s");
    directory.run_corral(JOB);
    assert!(directory.read_lines("out/windows.csv")[0].ends_with("clipped_channels"));
}

#[test]
fn nwb_trials_are_ranges() {
    let directory = TestDirectory::new();
    let path = quote_path(&repository_root().join("tests/recordings/nwb_zarr/session.nwb"));
    directory.run_corral(&format!("correlate {path} --ranges {path} --out out"));
    assert_windows(&directory, "_s", &[[10.2, 10.7], [11.6, 12.1]]);
    let labels = read_text_column(&directory, "out/windows.csv", "label");
    assert_eq!(labels, ["trial 0", "trial 1"]);

    // This recording ends at 11 s.
    write_recording(&directory, |row| 100 + row, &[]);
    directory
        .run_corral(&format!(
            "correlate in.csv --ranges {path} --out out --force"
        ))
        .assert_output_contains("1 row of --ranges left out");
    assert_windows(&directory, "", &[[920.0, 970.0]]);
}

#[test]
fn footer_of_record_ranges_is_reported() {
    let directory = TestDirectory::new();
    directory.write("in.txt", "a\nb\nc\n");
    directory.write("ranges", "0,2\n\nEnd of list\n");
    directory
        .run_corral("run --input in.txt --lines --ranges ranges --out out -- cat")
        .assert_output_contains("the footer of --ranges is left out, from line 3");
}

#[test]
fn unclear_ranges_are_errors() {
    let directory = TestDirectory::new();
    write_recording(&directory, |row| row, &[]);
    for (ranges, message) in [
        ("10.0,40.0", "not clearly a sample or a time"),
        (
            "start,end\n1.000000e+01,4.000000e+01",
            "not clearly a sample or a time",
        ),
        ("NaN,NaN\n10,40", "line 1"),
        ("start,duration\n2,5", "not clearly a sample or a time"),
        ("start (beats),end (beats)\n1,9", "the time unit \"beats\""),
        ("start,end\nbeats,beats\n1,9", "the time unit \"beats\""),
        ("start_ms;end_ms\n1,200;2,400", "decimals or thousands"),
        (
            "name,start_s,end_s\nrest,about 1,about 3\ntask,4,6",
            "line 2: \"about 1\" is not a number",
        ),
        (
            "name,start_s,end_s\nrest,1\ntask,4,6",
            "line 2: expected a start and an end",
        ),
        (
            "onset\tduration\n1\t0\n2\t0\n",
            "each line has no onset or duration",
        ),
        ("onset\tduration\n3\t-1\n", "-1 s is negative"),
        ("3s,2s", "is reversed"),
        ("start_s,end_s\nNaN,2", "\"NaN\" is not a number"),
    ] {
        directory.write("ranges", ranges);
        directory.assert_fails(JOB, 2, message);
    }
}

#[test]
fn times_are_on_the_clock_of_the_file() {
    let directory = TestDirectory::new();
    // From 100 s to 105 s and from 110 s to 115 s, with invalid rows at the start of each.
    write_recording(
        &directory,
        |row| 10_000 + row + row / 500 * 500,
        &[0, 1, 200, 201, 500, 501],
    );
    directory.write(
        "ranges",
        "start_s,end_s\n100,101\n101,102\n102.01,103\n104,105\n110.01,111\n114,115\n",
    );
    directory.run_corral(JOB);
    assert_windows(
        &directory,
        "",
        &[[100.0, 200.0], [400.0, 500.0], [900.0, 1000.0]],
    );
    for (ranges, message) in [
        (
            "1s,101s",
            "1 s is before the start of the recording, which lasts from 100 s to 115 s",
        ),
        (
            "114s,116s",
            "116 s is past the end of the recording, which lasts from 100 s to 115 s",
        ),
        ("106s,111s", "106 s lies in a gap"),
    ] {
        directory.write("ranges", ranges);
        directory.assert_fails(JOB, 2, message);
    }

    write_recording(&directory, |row| row % 250, &[]);
    directory.write("ranges", "1s,2s");
    directory.assert_fails(JOB, 2, "1 s lies in 4 segments");
}

#[test]
fn number_sign_in_a_text_cell_is_not_a_comment() {
    let directory = TestDirectory::new();
    write_recording(&directory, |row| row, &[]);
    directory.write(
        "ranges",
        "#scored\nTrial #,label,color,start_s,end_s\n1,go #1,#ff0000,1,3 #first\n2,go #2,,4,6 # last\n",
    );
    directory.run_corral(JOB);
    assert_windows(&directory, "", &[[100.0, 300.0], [400.0, 600.0]]);
    let labels = read_text_column(&directory, "out/windows.csv", "label");
    assert_eq!(labels, ["go #1", "go #2"]);
}

#[test]
fn bids_events_of_one_sample_or_in_a_gap_are_left_out() {
    let directory = TestDirectory::new();
    // From 0 s to 5 s and from 10 s to 15 s.
    write_recording(&directory, |row| row + row / 500 * 500, &[]);
    directory.write(
        "ranges",
        "onset\tduration\n3\t2\n1\t0.01\n6\t1\n4\t7\n10\t1.004\n",
    );
    directory
        .run_corral(JOB)
        .assert_output_contains("outside the recording: 3, 4, 5");
    assert_windows(&directory, "", &[[300.0, 500.0], [500.0, 600.0]]);
}

#[test]
fn range_shorter_than_the_window_is_left_out_unless_all_are() {
    let directory = TestDirectory::new();
    write_recording(&directory, |row| row, &[]);
    for ranges in [
        "onset\tduration\ttrial_type\n1\t2\trest\n4\t0.5\tcue\n6\t1\ttask\n",
        "start,end,label\n100,300,rest\n400,450,cue\n600,700,task\n",
    ] {
        directory.write("ranges", ranges);
        directory
            .run_corral(&format!("{JOB} --window 1s --step 1s"))
            .assert_output_contains("shorter than --window; counted from 1: 2");
        let expected = [[100.0, 200.0], [200.0, 300.0], [600.0, 700.0]];
        assert_windows(&directory, "", &expected);
        let labels = read_text_column(&directory, "out/windows.csv", "label");
        assert_eq!(labels, ["rest", "rest", "task"]);
        assert_eq!(list_finding_kinds(&directory), ["excluded_data"]);
        directory.assert_fails(
            &format!("{JOB} --window 3s"),
            2,
            "the longest range has 200",
        );
    }
}
