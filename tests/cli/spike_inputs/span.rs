//! `--start`, `--duration`, the default span, and trials.

use serde_json::json;

use super::{
    TOLERANCE, assert_close, compute_sttc, find_extent, format_rows, generate_trains, read_info,
};
use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations};

fn write_table(directory: &TestDirectory, trains: &[Vec<f64>]) {
    let rows = format_rows(trains, |unit, time| format!("{unit},{time}"));
    directory.write("in.csv", format!("unit,time_s\n{rows}"));
}

#[test]
fn span_is_from_the_first_spike_to_the_last_on_any_clock() {
    let directory = TestDirectory::new();
    for start in [1000.0, -4.0, 1.7e9] {
        let trains = generate_trains(3, 300, start..start + 10.0);
        write_table(&directory, &trains);
        directory
            .run_corral("correlate in.csv --measure sttc --out out --force")
            .assert_output_contains("from the first spike to the last");
        let extent = find_extent(&trains);
        assert_close(
            directory.read_column("out/windows.csv", "start_s"),
            &[extent.start],
            1e-6,
        );
        assert_close(
            directory.read_column("out/windows.csv", "end_s"),
            &[extent.end],
            1e-6,
        );
        assert_correlations(
            &directory,
            &[compute_sttc(&trains, extent, TOLERANCE)],
            1e-4,
        );
    }
}

#[test]
fn spikes_outside_start_and_duration_are_left_out_and_counted() {
    let directory = TestDirectory::new();
    let trains = generate_trains(3, 300, -2.0..10.0);
    write_table(&directory, &trains);
    for (flags, span) in [
        ("--duration 8s", 0.0..8.0),
        ("--start -1500ms --duration 4s", -1.5..2.5),
        ("--start 3 --duration 20s", 3.0..23.0),
        ("--start 3s", 3.0..find_extent(&trains).end),
    ] {
        let is_outside = |time: &&f64| !(span.start..=span.end).contains(*time);
        let outside_count = trains.iter().flatten().filter(is_outside).count();
        directory
            .run_corral(&format!(
                "correlate in.csv --measure sttc {flags} --out out --force"
            ))
            .assert_output_contains(&format!("{outside_count} spikes outside"));
        assert_correlations(&directory, &[compute_sttc(&trains, span, TOLERANCE)], 1e-6);
    }
}

#[test]
fn windows_and_ranges_are_on_the_clock_of_the_file() {
    let directory = TestDirectory::new();
    let trains = generate_trains(2, 300, 1000.0..1010.0);
    write_table(&directory, &trains);
    let command = "correlate in.csv --measure sttc --start 1000s --duration 10s --out out --force";
    let expected =
        [1000.0..1004.0, 1004.0..1008.0].map(|span| compute_sttc(&trains, span, TOLERANCE));
    directory.write("ranges.csv", "1000s,1004s\n1004s,1008s\n");
    for flags in ["--window 4s --step 4s", "--ranges ranges.csv"] {
        directory.run_corral(&format!("{command} {flags}"));
        assert_eq!(
            directory.read_column("out/windows.csv", "start_s"),
            [1000.0, 1004.0]
        );
        assert_correlations(&directory, &expected, 1e-6);
    }
    directory.write("ranges.csv", "start,end\n1002000,1003000\n");
    directory.run_corral(&format!("{command} --rate 1000 --ranges ranges.csv"));
    assert_eq!(
        directory.read_column("out/windows.csv", "start_s"),
        [1002.0]
    );
}

#[test]
fn trials_with_their_own_clock_are_consecutive_segments() {
    let directory = TestDirectory::new();
    let trials = [1.0, 1.5, 2.0, 2.5].map(|end| generate_trains(2, 60, -0.5..end));
    // Trial 10 sorts after trial 9, and each condition numbers its own trials.
    let mut table = "condition,trial,unit,time_s\n".to_owned();
    for (trains, name) in trials.iter().zip(["a,9", "b,9", "a,10", "b,10"]) {
        table += &format_rows(trains, |unit, time| format!("{name},{unit},{time}"));
    }
    directory.write("in.csv", table);

    directory.run_corral("correlate in.csv --measure sttc --out out");
    let expected = trials
        .each_ref()
        .map(|trains| compute_sttc(trains, find_extent(trains), TOLERANCE));
    assert_correlations(&directory, &expected, 1e-6);

    let flags = "--start -0.5s --duration 1.5s --out out --force";
    directory.run_corral(&format!("correlate in.csv --measure sttc {flags}"));
    let expected = trials
        .each_ref()
        .map(|trains| compute_sttc(trains, -0.5..1.0, TOLERANCE));
    assert_correlations(&directory, &expected, 1e-6);
    assert_eq!(
        directory.read_column("out/windows.csv", "start_s"),
        [-0.5; 4]
    );

    directory.run_corral(&format!(
        "correlate in.csv --measure binned --bin 0.1s {flags}"
    ));
    let count_spikes = |times: &Vec<f64>| {
        let mut counts = [0.0; 30];
        for time in times {
            counts[((time + 0.5) * 10.0) as usize] += 1.0;
        }
        counts
    };
    let expected = trials.each_ref().map(|trains| {
        let counts = [count_spikes(&trains[0]), count_spikes(&trains[1])];
        let bins = TestRecording::from_channels(&[&counts[0][..15], &counts[1][..15]]);
        bins.compute_correlations(15, 15).remove(0)
    });
    assert_correlations(&directory, &expected, 1e-6);
}

#[test]
fn time_between_trials_on_one_clock_is_not_observed() {
    let directory = TestDirectory::new();
    let trials = [10.0, 30.0].map(|start| generate_trains(2, 100, start..start + 2.0));
    let mut table = "trial,unit,time_s\n,0,20\nNaN,1,21\n".to_owned();
    for (trial, trains) in trials.iter().enumerate() {
        table += &format_rows(trains, |unit, time| format!("{trial},{unit},{time}"));
    }
    directory.write("in.csv", table);
    directory
        .run_corral("correlate in.csv --measure sttc --duration 60s --out out")
        .assert_output_contains("2 spikes in no trial");
    let expected = trials
        .each_ref()
        .map(|trains| compute_sttc(trains, find_extent(trains), TOLERANCE));
    assert_correlations(&directory, &expected, 1e-6);
}

#[test]
fn info_describes_the_spikes_and_their_span() {
    let directory = TestDirectory::new();
    directory.write(
        "in.csv",
        "unit,time_ms\na,1500\nb,2500\nb,9000\n\nEnd of export\n",
    );
    directory
        .run_corral("info in.csv --start 1s --duration 2s")
        .assert_output_contains("spikes    2\nobserved  2 s, from 1 to 3 s\n");
    let info = read_info(&directory, "in.csv --duration 10s");
    assert_eq!(info["labels"], json!(["a", "b"]));
    assert_eq!(info["observed_s"], json!([[0.0, 10.0]]));
    directory.assert_fails("info in.csv --stats", 2, "--stats describes a signal");
}
