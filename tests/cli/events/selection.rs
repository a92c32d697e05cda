//! Which trials there are, and where their windows lie.

use super::{STIMULUS_FLAGS, assert_condition_means, read_rows, read_windows, write_recording};
use crate::harness::{TestDirectory, quote_path, repository_root};
use crate::oracle::assert_correlations;

const JOB: &str = "correlate in.vhdr --out out --force";

#[test]
fn info_counts_the_labels() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", 3);
    directory.run_corral("info in.vhdr").assert_output_contains(
        "events    Bad Interval/ (1), Response/R  1 (1), Stimulus/S  1 (4), Stimulus/S  2 (3)\n",
    );
}

#[test]
fn whole_valid_trials_are_windows_in_time_order() {
    let directory = TestDirectory::new();
    let recording = write_recording(&directory, "in", 3);
    directory
        .run_corral(&format!("{JOB} {STIMULUS_FLAGS}"))
        .assert_output_contains("4 trials: go (2), stop (2)")
        .assert_output_contains("beyond the recording or into a gap; counted from 0: 0, 8")
        .assert_output_contains("1 event left out for overlapping invalid time; counted from 0: 4");
    let expected = [
        "90 140 1 stop -0.1",
        "190 240 2 go -0.1",
        "390 440 6 stop -0.1",
        "410 460 7 go -0.1",
    ];
    assert_eq!(read_windows(&directory), expected);
    let all_windows = recording.compute_correlations(50, 10);
    assert_correlations(
        &directory,
        &[9, 19, 39, 41].map(|index| all_windows[index].clone()),
        1e-6,
    );
    assert_condition_means(&directory);

    // The first trial starts at frame 0, and the last ends at frame 600.
    directory.run_corral(&format!("{JOB} --events 'cue=S*' --event-span -50ms,0.1"));
    assert_eq!(read_windows(&directory).len(), 7);
}

#[test]
fn windows_slide_within_each_trial() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", 3);
    directory.run_corral(&format!(
        "{JOB} {STIMULUS_FLAGS} --window 0.3s --step 0.2s --keep-invalid"
    ));
    assert_eq!(
        read_windows(&directory)[..2],
        ["90 120 1 stop -0.1", "110 140 1 stop 0.1"]
    );
    assert_eq!(
        directory.read_text("out/conditions.csv"),
        "condition,event_time_s,window_count\ngo,-0.1,3\ngo,0.1,3\nstop,-0.1,2\nstop,0.1,2\n"
    );
    assert_condition_means(&directory);
}

#[test]
fn table_gives_the_events_their_conditions_and_bad_time() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", 3);
    directory.write(
        "events.tsv",
        "onset\tduration\ttrial_type\thand\n2.0\t0\t=go\tleft\n1.125\tn/a\tstop\tleft\nn/a\t0\tstop\tleft\n\
         4.0\t0\tstop\tright\n4.1\t0.05\tBAD_blink\tn/a\n2.0\t0\t=go\tleft\n",
    );
    let command = format!("{JOB} --events events.tsv --event-span 0,0.2s");
    directory
        .run_corral(&command)
        .assert_output_contains("2 trials, by trial_type: =go (1), stop (1)")
        .assert_output_contains("having no label or onset; counted from 0: 2")
        .assert_output_contains("overlapping invalid time; counted from 0: 3")
        .assert_output_contains("repeating the time and condition of another; counted from 0: 5");
    // 112.5 is rounded to the even frame.
    assert_eq!(
        read_windows(&directory),
        ["112 132 1 stop 0.0", "200 220 0 '=go 0.0"]
    );

    directory.run_corral(&format!(
        "{command} --condition-column Hand --conditions right"
    ));
    assert_eq!(read_windows(&directory), ["400 420 3 right 0.0"]);
}

#[test]
fn events_with_durations_and_ranges_with_conditions_keep_a_common_grid() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", 3);
    directory.write(
        "blocks.csv",
        "start_s,end_s,condition\n0.1,0.7,rest\n3.0,3.8,rest\n",
    );
    for flag in ["--events", "--ranges"] {
        directory.run_corral(&format!("{JOB} {flag} blocks.csv --window 25 --step 25"));
        // Frames 330 to 340 are invalid.
        let expected = [
            "10 35 0 rest 0.0",
            "35 60 0 rest 0.25",
            "300 325 1 rest 0.0",
            "350 375 1 rest 0.5",
        ];
        assert_eq!(read_windows(&directory), expected, "{flag}");
        assert_eq!(
            directory.read_column("out/conditions.csv", "window_count"),
            [2.0, 1.0, 1.0]
        );
        assert_condition_means(&directory);
    }
}

#[test]
fn onsets_count_from_the_first_sample_and_other_times_on_the_clock() {
    let directory = TestDirectory::new();
    let path = quote_path(&repository_root().join("tests/recordings/nwb_zarr/session.nwb"));
    directory.write("bids.tsv", "onset\n0.2\n1.6\n");
    directory.write("clock.csv", "onset_s\n10.2\n11.6\n");
    let command = format!("correlate {path} --event-span 0,0.25s --out out --force --events");
    for (events, expected) in [
        ("bids.tsv", ["event", "event"]),
        ("clock.csv", ["event", "event"]),
        (&path, ["trial", "trial"]),
        (&format!("{path} --condition-column id"), ["0", "1"]),
    ] {
        directory.run_corral(&format!("{command} {events}"));
        assert_eq!(
            directory.read_column("out/windows.csv", "start_s"),
            [10.2, 11.6],
            "{events}"
        );
        assert_eq!(
            read_rows(&directory, "out/windows.csv", &["condition"]),
            expected
        );
    }
}

#[test]
fn spike_times_have_trials_too() {
    let directory = TestDirectory::new();
    let mut spikes = "unit,time_s\n".to_owned();
    for (second, lag_seconds) in [(1.0, 0.0), (2.0, 0.2), (3.0, 0.0), (4.0, 0.2)] {
        spikes += &format!("a,{}\nb,{}\n", second + 0.1, second + 0.1 + lag_seconds);
    }
    directory.write("spikes.csv", spikes);
    directory.write("cues.csv", "time_s,label\n1,same\n2,late\n3,same\n4,late\n");
    directory.run_corral(
        "correlate spikes.csv --measure sttc --dt 10ms --start 0 --duration 5s \
         --events cues.csv --event-span 0,0.5s --out out",
    );
    // Without coincidences, the STTC is minus the fraction of time within dt of a spike.
    assert_correlations(
        &directory,
        &[1.0, -0.04, 1.0, -0.04].map(|value| vec![value]),
        1e-6,
    );
    assert_condition_means(&directory);
}

#[test]
fn invalid_request_names_its_remedy() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", 3);
    directory.write("late.csv", "onset\n1500\n");
    for (flags, message) in [
        (
            "--events S3 --event-span 0,1",
            "its labels are Response/R  1 (1), Stimulus/S  1 (4)",
        ),
        ("--events 'X*' --event-span 0,1", "has the label \"X*\""),
        ("--events S1", "have no durations"),
        ("--events S1 --event-span 1,0", "a start and a later end"),
        ("--events S1 --event-span 0,1ms", "under 2 samples"),
        ("--events S1 --event-span=-1e300,1e300", "no trial is left"),
        (
            "--events S1 --event-span 0,0.2 --window 1s",
            "the longest trial has 20 samples",
        ),
        (
            "--events late.csv --event-span 0,1",
            "the unit of the events' times",
        ),
        (
            "--events late.csv --condition-column cue",
            "its columns are onset",
        ),
        (
            "--events S1 --conditions S1",
            "--conditions requires a file in --events",
        ),
        ("--events S1 --ranges late.csv", "cannot be used with"),
        ("--event-span 0,1", "--event-span requires --events"),
    ] {
        directory.assert_fails(&format!("{JOB} {flags}"), 2, message);
    }
    directory.assert_fails(&format!("{JOB} --events lost.tsv"), 1, "lost.tsv");
}
