//! The sample rate, the start time and the gaps that a time column gives.

use super::{
    assert_windows, correlate_table, format_plain_rows, format_rows, list_finding_kinds,
    read_channel_column,
};
use crate::harness::TestDirectory;
use crate::oracle::TestRecording;

fn format_timed_rows(row_count: usize, format_time: impl Fn(usize) -> String) -> String {
    format_rows(&TestRecording::random(2, row_count), |row, samples| {
        format!("{},{samples}", format_time(row))
    })
}

#[test]
fn time_unit_is_read_in_any_encoding_and_never_guessed() {
    let directory = TestDirectory::new();
    let rows = format_timed_rows(500, |row| (1_000_000 + 40 * row).to_string());
    let create_table = |header: &[u8]| [header, b"\n", rows.as_bytes()].concat();
    for (header, flags) in [
        ("TimeStamp [µs],A,B".as_bytes(), ""),
        (b"TimeStamp [\xb5s],A,B", ""),
        (b"t,A,B\n[\xb5s],[\xb5V],[\xb5V]", ""),
        (b"time,A,B", "--time-unit us"),
        (b"time,A,B", "--rate 25000"),
        (b"# Sampling rate (kHz): 25\ntime,A,B", ""),
        (b"time (beats),A,B", "--time-unit us"),
    ] {
        correlate_table(&directory, create_table(header), flags);
        assert_windows(&directory, "_s", &[[1.0, 1.02]]);
    }

    let output = correlate_table(&directory, create_table(b"time,A,B"), "");
    assert!(output.contains("give --time-unit or --rate"), "{output}");
    assert!(directory.read_json("out/run.json")["facts"]["rate_hz"].is_null());
    for header in [
        "time (beats),A,B",
        "time [?s],A,B",
        "time (10 ms),A,B",
        "time,A,B\nbeats,uV,uV",
    ] {
        directory.write("in.csv", create_table(header.as_bytes()));
        directory.assert_fails("info in.csv", 2, "give the unit with --time-unit");
    }
}

#[test]
fn unstated_unit_is_deduced_only_if_no_other_is_plausible() {
    let directory = TestDirectory::new();
    for (heading, first_time, step, expected_rate) in [
        ("time", 0.0, 0.004, Some(250.0)),
        ("Timestamp", 1.7e9, 0.04, Some(25.0)),
        ("Timestamp", 1.7e12, 4.0, Some(250.0)),
        ("seconds", 0.0, 2.0, Some(0.5)),
        ("time", 0.0, 0.04, None),
        ("t", 0.0, 0.01, None),
        ("time", 1.7e9, 4.0, None),
        ("time_days", 0.0, 0.004, None),
    ] {
        let rows = format_timed_rows(500, |row| format!("{:.3}", first_time + step * row as f64));
        let output = correlate_table(&directory, format!("{heading},A,B\n{rows}"), "");
        let manifest = directory.read_json("out/run.json");
        assert_eq!(
            manifest["facts"]["rate_hz"].as_f64(),
            expected_rate,
            "{output}"
        );
        assert_eq!(output.contains("states no unit"), heading != "seconds");
    }
}

#[test]
fn batched_arrival_times_have_gaps_only_where_samples_are_lost() {
    let directory = TestDirectory::new();
    let rows = format_timed_rows(2410, |row| {
        let pause = if row < 1200 { 0.0 } else { 5.2 };
        format!(
            "{:.6}",
            1.6e9 + pause + (row / 120) as f64 * 0.48 + (row % 120) as f64 * 2e-5
        )
    });
    for (title, flags) in [("%Sample Rate = 250 Hz\n", ""), ("", "--rate 250")] {
        correlate_table(&directory, format!("{title}Timestamp,A,B\n{rows}"), flags);
        assert_windows(&directory, "_s", &[[0.0, 4.8], [10.0, 14.84]]);
    }
    directory.write("in.csv", format!("Timestamp (s),A,B\n{rows}"));
    directory.assert_fails("info in.csv", 2, "give the sample rate with --rate");
    // At the rate within each burst, the bursts are separate recordings.
    directory.run_corral("correlate in.csv --rate 50000 --out out --force");
    assert_eq!(directory.read_column("out/windows.csv", "start").len(), 21);
}

#[test]
fn coarse_clock_gives_the_rate_across_midnight() {
    let directory = TestDirectory::new();
    let rows = format_timed_rows(2000, |row| match 50 + (row + 30) / 100 {
        second @ ..60 => format!("23:59:{second}"),
        second => format!("00:00:{:02}", second - 60),
    });
    correlate_table(&directory, format!("time,A,B\n{rows}"), "");
    assert_windows(&directory, "_s", &[[0.0, 20.0]]);
}

#[test]
fn evenly_spaced_trials_are_not_batches() {
    let directory = TestDirectory::new();
    let rows = format_timed_rows(1000, |row| (row / 100 * 5000 + row % 100).to_string());
    correlate_table(&directory, format!("time_ms,A,B\n{rows}"), "");
    let expected = [0, 5, 10, 15, 20, 25, 30, 35, 40, 45]
        .map(|start| [f64::from(start), f64::from(start) + 0.1]);
    assert_windows(&directory, "_s", &expected);
}

#[test]
fn frame_counter_shows_lost_frames_but_may_wrap() {
    let directory = TestDirectory::new();
    let rows = format_timed_rows(600, |row| {
        ((row + if row < 400 { 0 } else { 10 }) % 256).to_string()
    });
    correlate_table(&directory, format!("Frame,A,B\n{rows}"), "--rate 100");
    assert_windows(&directory, "_s", &[[0.0, 4.0], [4.1, 6.1]]);
}

#[test]
fn stated_rate_that_contradicts_the_timestamps_is_reported() {
    let directory = TestDirectory::new();
    let rows = format_timed_rows(100, |row| (4 * row).to_string());
    correlate_table(
        &directory,
        format!("Sample rate: 500 Hz\ntime_ms,A,B\n{rows}"),
        "",
    );
    assert_windows(&directory, "_s", &[[0.0, 0.4]]);
    assert_eq!(list_finding_kinds(&directory)[0], "inconsistent");
}

#[test]
fn labchart_interval_gives_the_rate_and_the_unit_of_the_times() {
    let directory = TestDirectory::new();
    let timed_rows = format_timed_rows(300, |row| {
        let lost_count = if row < 200 { 0 } else { 50 };
        format!("{:.2}", 432.0 + 0.04 * (row + lost_count) as f64)
    });
    let plain_rows = format_plain_rows(&TestRecording::random(2, 300));
    for interval in ["0.04 s", "40 ms", "4e-002 s"] {
        let header = format!(
            "Interval=,{interval}\nExcelDateTime=,4.37e+04,10/11/19 11:08:37.48\n\
             TimeFormat=,StartOfBlock\nDateFormat=\nChannelTitle=,EEG,LFP\nRange=,2.000 V,50.0 mV\n\
             UnitName=,*,mV\nTopValue=,*,56.44\nBottomValue=,*,-0.09\n"
        );
        for (rows, expected) in [
            (&timed_rows, &[[432.0, 440.0], [442.0, 446.0]][..]),
            (&plain_rows, &[[0.0, 12.0]]),
        ] {
            correlate_table(&directory, format!("{header}{rows}").replace(',', "\t"), "");
            assert_windows(&directory, "_s", expected);
            assert_eq!(read_channel_column(&directory, "label"), ["EEG", "LFP"]);
            assert_eq!(read_channel_column(&directory, "unit"), ["", "uV"]);
        }
    }
}

#[test]
fn inscopix_status_row_gives_the_time_unit_and_the_rejected_cells() {
    let directory = TestDirectory::new();
    let rows = format_rows(&TestRecording::random(3, 200), |row, samples| {
        format!("{},{samples}", row as f64 / 20.0)
    });
    for (statuses, expected_labels) in [
        ("undecided,undecided,undecided", &["C0", "C1", "C2"][..]),
        ("accepted,rejected,undecided", &["C0", "C2"]),
    ] {
        let table = format!(" ,C0,C1,C2\nTime(s)/Cell Status,{statuses}\n{rows}");
        correlate_table(&directory, table.replace(',', ", "), "");
        assert_windows(&directory, "_s", &[[0.0, 10.0]]);
        assert_eq!(read_channel_column(&directory, "label"), expected_labels);
    }
}
