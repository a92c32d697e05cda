//! The activity and the bursts of a run on spikes, and `bursts.csv` as `--ranges`.

use crate::harness::{REMOTE_ONLY, TestDirectory};
use crate::oracle::{TestRecording, read_correlations};

const TABLES: [&str; 3] = ["activity.csv", "bursts.csv", "channel_bursts.csv"];
const BURST_STARTS_MS: [usize; 3] = [1000, 3000, 8000];
/// From the first spike of a burst to its last.
const BURST_DURATION_MS: usize = 43;

/// Lists the channel and the time in milliseconds of each spike. In a burst, each of 4 channels
/// fires 5 times at 100 Hz, 1 ms after the previous channel. Channel 0 also fires twice alone.
fn list_spikes() -> Vec<(usize, usize)> {
    let mut spikes = vec![(0, 5000), (0, 6000)];
    for start in BURST_STARTS_MS {
        for channel in 0..4 {
            spikes.extend((0..5).map(|index| (channel, start + 10 * index + channel)));
        }
    }
    spikes
}

/// Formats a row for each spike. `format_row` takes its channel and its time in seconds.
fn format_rows(format_row: impl Fn(usize, f64) -> String) -> String {
    let spikes = list_spikes().into_iter();
    spikes
        .map(|(channel, time)| format_row(channel, time as f64 / 1000.0) + "\n")
        .collect()
}

fn write_spike_table(directory: &TestDirectory) {
    let rows = format_rows(|channel, time| format!("{channel},{time}"));
    directory.write("in.csv", format!("unit,time_s\n{rows}"));
}

#[track_caller]
fn assert_column(directory: &TestDirectory, file_name: &str, column_name: &str, expected: &[f64]) {
    let actual = directory.read_column(file_name, column_name);
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() < 1e-9 || (a.is_nan() && b.is_nan());
    assert!(
        actual.len() == expected.len() && actual.iter().zip(expected).all(is_close),
        "{column_name} in {file_name} is {actual:?}, expected {expected:?}"
    );
}

#[test]
fn statistics_equal_their_closed_forms() {
    let directory = TestDirectory::new();
    write_spike_table(&directory);
    directory.write("in.csv", directory.read_text("in.csv") + "4,\n");
    directory
        .run_corral("correlate in.csv --measure sttc --rate 1000 --duration 10s --out out")
        .assert_output_contains("3 network bursts");
    let [short_interval, long_interval] = [1.957, 4.957];
    let interval_deviation = (long_interval - short_interval) / 2_f64.sqrt();
    for (name, expected) in [
        ("duration_s", 10.0),
        ("channel_count", 5.0),
        ("active_channel_count", 4.0),
        ("spike_count", 62.0),
        ("firing_rate_mean_hz", 1.55),
        ("firing_rate_sd_hz", 0.1),
        ("firing_rate_median_hz", 1.5),
        ("firing_rate_iqr_hz", 0.05),
        ("burst_count", 3.0),
        ("bursts_per_min", 18.0),
        ("burst_duration_mean_s", 0.043),
        ("burst_firing_rate_hz", 20.0 / 0.043),
        ("burst_spike_fraction", 60.0 / 62.0),
        ("burst_channel_count_mean", 4.0),
        ("inter_burst_interval_cv", interval_deviation / 3.457),
        ("channel_burst_count", 12.0),
        ("channel_bursts_per_min", 18.0),
        ("channel_burst_duration_mean_s", 0.04),
        ("channel_burst_firing_rate_hz", 125.0),
        ("channel_burst_spike_fraction", 60.0 / 62.0),
    ] {
        assert_column(&directory, "out/activity.csv", name, &[expected]);
    }
    for (name, expected) in [
        ("spike_count", [17.0, 15.0, 15.0, 15.0, 0.0]),
        ("firing_rate_hz", [1.7, 1.5, 1.5, 1.5, 0.0]),
        ("active", [1.0, 1.0, 1.0, 1.0, 0.0]),
        ("burst_count", [3.0, 3.0, 3.0, 3.0, 0.0]),
        ("bursts_per_min", [18.0, 18.0, 18.0, 18.0, 0.0]),
        ("burst_duration_mean_s", [0.04, 0.04, 0.04, 0.04, f64::NAN]),
        (
            "burst_firing_rate_hz",
            [125.0, 125.0, 125.0, 125.0, f64::NAN],
        ),
        (
            "burst_spike_fraction",
            [15.0 / 17.0, 1.0, 1.0, 1.0, f64::NAN],
        ),
    ] {
        assert_column(&directory, "out/channels.csv", name, &expected);
    }
    assert_column(&directory, "out/bursts.csv", "start_s", &[1.0, 3.0, 8.0]);
    assert_column(
        &directory,
        "out/bursts.csv",
        "end_s",
        &[1.044, 3.044, 8.044],
    );
    assert_column(&directory, "out/bursts.csv", "spike_count", &[20.0; 3]);
    assert_column(&directory, "out/bursts.csv", "channel_count", &[4.0; 3]);
    assert_eq!(
        directory.read_lines("out/channel_bursts.csv")[4],
        "1,1,1.001,1.042,5,0"
    );
}

#[test]
fn each_flag_changes_the_bursts() {
    let directory = TestDirectory::new();
    write_spike_table(&directory);
    let command = "correlate in.csv --measure sttc --duration 10s --out out";
    for (flags, network_count, channel_count) in [
        ("--burst-threshold 21ms", 3.0, 12.0),
        ("--burst-threshold 20ms", 0.0, 12.0),
        (
            "--burst-threshold 3ms --burst-spikes 4 --burst-merge 0",
            15.0,
            12.0,
        ),
        ("--burst-spikes 21", 0.0, 12.0),
        ("--burst-merge 2s", 2.0, 12.0),
        ("--burst-channels 5", 0.0, 12.0),
        ("--burst-rate-ratio 100", 0.0, 12.0),
        ("--burst-max-threshold 2ms", 0.0, 0.0),
        ("--burst-fdr 1e-9 --burst-threshold 21ms", 3.0, 0.0),
        ("--channel-burst-spikes 6", 3.0, 0.0),
        ("--channel-burst-threshold 39ms", 3.0, 0.0),
        ("--channel-burst-threshold 40ms", 3.0, 12.0),
    ] {
        directory.run_corral(&format!("{command} --force {flags}"));
        let counts = ["burst_count", "channel_burst_count"]
            .map(|name| directory.read_column("out/activity.csv", name)[0]);
        assert_eq!(counts, [network_count, channel_count], "{flags}");
    }
    directory.assert_fails(command, 2, "holds a different run");
}

#[test]
fn invalid_or_ineffective_flag_is_rejected() {
    let directory = TestDirectory::new();
    write_spike_table(&directory);
    for (flags, message) in [
        (
            "--burst-merge 1s",
            "--burst-merge applies only to a run on spikes",
        ),
        (
            "--measure sttc --burst-spikes 1",
            "invalid value '1' for '--burst-spikes'",
        ),
        (
            "--measure sttc --burst-threshold 100",
            "--burst-threshold has no unit",
        ),
        (
            "--measure sttc --burst-threshold 0s",
            "shorter than one sample",
        ),
        (
            "--measure sttc --burst-threshold 1s --burst-rate-ratio 2",
            "only to an automatic threshold",
        ),
    ] {
        directory.assert_fails(&format!("correlate in.csv {flags} --out out"), 2, message);
    }
}

#[test]
fn detected_bursts_are_the_windows_of_a_run_on_the_signal_or_its_spikes() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(4, 100_000);
    for (channel, time) in list_spikes() {
        recording.set_samples(channel, [10 * time], -5000.0);
    }
    directory.write("in.npy", recording.encode_int16_npy());
    let detection = "in.npy --rate 10000 --lowpass 4000 --spike-threshold 30";
    directory.run_corral(&format!("correlate {detection} --out first"));
    for input in [detection, "first/spikes.csv"] {
        directory.run_corral(&format!(
            "correlate {input} --measure sttc --dt 1ms --threshold 0.9 --ranges first/bursts.csv --out out --force"
        ));
        let starts = BURST_STARTS_MS.map(|start| 10.0 * start as f64);
        let ends = starts.map(|start| start + 10.0 * BURST_DURATION_MS as f64 + 1.0);
        assert_column(&directory, "out/windows.csv", "start", &starts);
        assert_column(&directory, "out/windows.csv", "end", &ends);
        // All spikes of two consecutive channels coincide, including the burst's last one.
        assert_column(&directory, "out/metrics.csv", "edges", &[3.0; 3]);
        assert_eq!(read_correlations(&directory, "out")[2][5], 1.0);
        for name in TABLES {
            directory.assert_same_bytes(&format!("out/{name}"), &format!("first/{name}"));
        }
    }
}

#[test]
fn bursts_are_ranges_if_the_clock_restarts_or_is_coarser_than_a_frame() {
    let directory = TestDirectory::new();
    let format_trial = |trial| format_rows(|channel, time| format!("{trial},{channel},{time}"));
    let trials = format!("trial,unit,time_s\n{}{}", format_trial(1), format_trial(2));
    let unix_rows = format_rows(|channel, time| format!("{channel},{}", 1.8e9 + time));
    let unix_times = format!("unit,time_s\n{unix_rows}0,1800000009\n");
    // The first burst of a trial directly follows the last one of the previous trial.
    for (table, segment_indices) in [
        (trials, &[0.0, 0.0, 0.0, 1.0, 1.0, 1.0][..]),
        (unix_times, &[0.0; 3]),
    ] {
        directory.write("in.csv", table);
        let command = "correlate in.csv --measure sttc --dt 1.1ms --force";
        directory.run_corral(&format!("{command} --out first"));
        assert_column(
            &directory,
            "first/bursts.csv",
            "segment_index",
            segment_indices,
        );
        directory.run_corral(&format!("{command} --ranges first/bursts.csv --out out"));
        let windows = read_correlations(&directory, "out");
        assert_eq!(windows.len(), segment_indices.len());
        for coefficients in windows {
            assert_eq!([coefficients[0], coefficients[5]], [1.0; 2]);
        }
    }
}

#[test]
fn segment_index_of_an_edited_table_selects_the_trial() {
    let directory = TestDirectory::new();
    directory.write("in.csv", "trial,unit,time_s\n1,a,0\n1,b,2\n2,a,0\n2,b,2\n");
    let command =
        "correlate in.csv --measure sttc --rate 1000 --duration 3s --ranges ranges.csv --out out";
    for (row, message) in [
        ("1,2,2", "segments are 0 to 1"),
        ("1,4,0", "outside the segment"),
    ] {
        directory.write(
            "ranges.csv",
            format!("start_s,end_s,segment_index\n{row}\n"),
        );
        directory.assert_fails(command, 2, message);
    }
    directory.write("ranges.csv", "start_s,end_s,Segment Index\n1,2,1.0\n");
    directory.run_corral(command);
    assert_column(&directory, "out/windows.csv", "start", &[4000.0]);
}

#[test]
fn empty_burst_table_is_explained() {
    let directory = TestDirectory::new();
    write_spike_table(&directory);
    directory.run_corral("correlate in.csv --measure sttc --burst-channels 5 --out first");
    directory.assert_fails(
        "correlate in.csv --measure sttc --ranges first/bursts.csv --out out",
        2,
        "its run found no network burst",
    );
}

#[test]
fn tiles_and_remote_agents_give_the_same_tables() {
    let directory = TestDirectory::new();
    let format_copy =
        |copy: usize| format_rows(|channel, time| format!("{},{time}", 4 * copy + channel));
    let rows: String = (0..20).map(format_copy).collect();
    directory.write("in.csv", format!("unit,time_s\n{rows}"));
    directory.run_corral("correlate in.csv --measure sttc --out local");
    let run = directory.spawn_corral(&format!(
        "correlate in.csv --measure sttc --tile 48 --out out {REMOTE_ONLY}"
    ));
    let _agent = directory.spawn_agent("--no-direct-read");
    run.expect_exit(0).assert_output_contains("3 tiles");
    directory.assert_same_results("out", "local");
    assert_column(&directory, "out/bursts.csv", "channel_count", &[80.0; 3]);
}

#[test]
fn each_well_has_its_own_bursts() {
    let directory = TestDirectory::new();
    let bursting = format_rows(|channel, time| format!("A1,{channel},{time}"));
    directory.write(
        "in.csv",
        format!("well,unit,time_s\n{bursting}A2,0,2\nA2,1,4\n"),
    );
    for (well, expected) in [("A1", 3.0), ("A2", 0.0)] {
        directory.run_corral(&format!(
            "correlate in.csv --measure sttc --stream {well} --out out --force"
        ));
        assert_column(&directory, "out/activity.csv", "burst_count", &[expected]);
    }
}
