//! Spike-time tables and spike detection.

use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations, read_correlations};

#[test]
fn tolerance_does_not_grow_with_time_and_bins_are_half_open() {
    let directory = TestDirectory::new();
    directory.write("late.csv", "channel,time_s\na,3000.50\nb,3000.52\nc,\n");
    directory.write("ranges.csv", "3000s,3001s");
    directory
        .run_corral(
            "correlate late.csv --measure sttc --duration 3001s --min-rate 0 --ranges ranges.csv --out out",
        )
        .assert_output_contains("no spikes: channel c");
    assert_correlations(&directory, &[vec![-0.01, f64::NAN, f64::NAN]], 1e-8);
    directory.write("bins.csv", "channel,time_s\na,0.3\nb,0.35\n");
    directory.run_corral(
        "correlate bins.csv --measure binned --bin 0.1s --duration 1s --out out --force",
    );
    assert_correlations(&directory, &[vec![1.0]], 1e-7);
}

/// Returns the spike times of three channels, in units of 0.1 ms.
fn generate_spike_trains() -> Vec<Vec<u32>> {
    (0..3)
        .map(|channel| {
            (1..40 + channel)
                .map(|index| index * 1000 + index * index * (channel + 3) % 97)
                .collect()
        })
        .collect()
}

/// Formats a table with one row for each spike. `format_row` takes a 1-based channel and a time.
fn format_spike_table(header: &str, format_row: impl Fn(usize, f64) -> String) -> String {
    let mut table = header.to_owned();
    for (channel, times) in (1..).zip(generate_spike_trains()) {
        for time in times {
            table += &format_row(channel, f64::from(time));
        }
    }
    table
}

#[test]
fn every_spike_table_layout_gives_same_result() {
    let directory = TestDirectory::new();
    let long_table = format_spike_table("channel,time_s\n", |channel, time| {
        format!("{channel},{}\n", time / 1e4)
    });
    let format_cell = |times: &Vec<u32>, row: usize| {
        times
            .get(row)
            .map(|&time| (f64::from(time) / 1e4).to_string())
            .unwrap_or_default()
    };
    let wide_table: String = (0..41)
        .map(|row| {
            generate_spike_trains()
                .iter()
                .map(|times| format_cell(times, row))
                .collect::<Vec<_>>()
                .join(",")
                + "\n"
        })
        .collect();
    let (_header, rows) = long_table.split_once('\n').unwrap();
    let reversed_with_duplicates: String = rows
        .lines()
        .rev()
        .map(|line| format!("{line}\n{line}\n"))
        .collect();
    let mut first_result = None;
    for (table, flags) in [
        (long_table.clone(), ""),
        (long_table.clone(), "--rate 10000"),
        (format!("Channel,Time\n{reversed_with_duplicates}"), ""),
        (
            format_spike_table(
                "\u{feff}Spikes of well 3\r\n\r\nTime (ms);Electrode;Amplitude (mV)\r\n",
                |channel, time| {
                    format!("{};A1_{channel};-0,02\r\n;;\r\n", time / 10.0).replace('.', ",")
                },
            ),
            "",
        ),
        (
            format_spike_table(",cluster_id,spike_times\n", |channel, time| {
                format!("7,{channel},{time}\n")
            }),
            "--time-unit samples --rate 10000",
        ),
        (
            format_spike_table("unit\tsample\n", |channel, time| {
                format!("{channel}\t{time}\n")
            }),
            "--rate 10000",
        ),
        (
            format_spike_table("", |channel, time| {
                format!("{:e} {channel}.000e+00\n", time / 1e4)
            }),
            "",
        ),
        (
            format!("Plate 7,,\nUnit #1,Unit #2,Unit #3\ns,s,s\n{wide_table}"),
            "",
        ),
        (
            format!("11,12,13\n{wide_table}")
                .replace(',', "\t")
                .replace('.', ","),
            "",
        ),
        (
            format_spike_table(
                "# tetrode,unitType,unitID,trial_start_time,spikeTime\n",
                |channel, time| format!("A{channel},good,1,0,{}\n", time / 1e4),
            ),
            "",
        ),
    ] {
        directory.write("in.csv", &table);
        directory.run_corral(&format!(
            "correlate in.csv --measure sttc --duration 5s --window 2s {flags} --out out --force"
        ));
        let actual = read_correlations(&directory, "out");
        assert_eq!(
            &actual,
            first_result.get_or_insert(actual.clone()),
            "{table}"
        );
    }
    assert!(
        first_result
            .unwrap()
            .concat()
            .iter()
            .all(|&coefficient| coefficient > 0.3)
    );
}

#[test]
fn ambiguous_or_invalid_spike_table_is_rejected_with_reason() {
    let directory = TestDirectory::new();
    let millisecond_table = format_spike_table("channel,time\n", |channel, time| {
        format!("{channel},{}\n", time / 10.0)
    });
    for (table, flags, exit_code, message) in [
        (&*millisecond_table, "", 2, "--time-unit"),
        (
            &millisecond_table,
            "--time-unit ms --window 1000",
            2,
            "has no unit",
        ),
        (
            &millisecond_table,
            "--time-unit ms --start 10s --duration 2s",
            2,
            "none is within the observed span, 10 to 12 s",
        ),
        (
            &millisecond_table,
            "--time-unit ms --band 1-100",
            2,
            "cannot be filtered",
        ),
        ("channel,sample\na,1\nb,2\n", "", 2, "give --rate"),
        (
            "channel,time (beats)\na,0.1\na,0.2\n",
            "",
            2,
            "(beats)\" is not understood",
        ),
        (
            "channel,time_days\na,0.1\na,0.2\n",
            "",
            2,
            "time_days\" is not understood",
        ),
        (
            "channel,time\n,[days]\na,0.1\na,0.2\n",
            "",
            2,
            "[days]\" is not understood",
        ),
        ("channel,time_s\na,1\nb,1e30\n", "", 2, "exceeds the limit"),
        (
            "channel,time_s\na,1\nb,2\n",
            "--start 3s",
            2,
            "no observed time",
        ),
        (
            "channel,time_s\na,1\nb,2\n",
            "--stream A1",
            2,
            "only one stream",
        ),
        (
            "channel,time_s\na,1\nb,2\n",
            "--time-axis 1",
            2,
            "--time-axis does not apply",
        ),
        ("well,unit,time_s\nA1,a,1\n,b,2\n", "", 1, "has no well"),
        (
            "time_s,unit\n1,a\nsecond file:\n2,b\n",
            "",
            1,
            "between two spikes",
        ),
        ("channel,time_s\na,1\nb,soon\n", "", 1, "line 3"),
        (
            "channel,time_ms\n1,\"1,200\"\n2,900\n",
            "",
            1,
            "decimals or thousands",
        ),
        ("channel,time_s\n", "", 1, "no spikes"),
        (
            "a,b,c\n0.5,0.1,0.2\n0.3,0.7,0.1\n0.4,0.2,0.9\n",
            "",
            1,
            "--spike-threshold",
        ),
    ] {
        directory.write("in.csv", table);
        directory.assert_fails(
            &format!("correlate in.csv --measure sttc {flags} --out out"),
            exit_code,
            message,
        );
    }
}

#[test]
fn spike_table_is_not_read_as_signal() {
    let directory = TestDirectory::new();
    directory.write(
        "in.csv",
        format_spike_table("unit,time_s,amplitude\n", |channel, time| {
            format!("{channel},{},{time}\n", time / 1e4)
        }),
    );
    directory.assert_fails("correlate in.csv --out out", 2, "--measure sttc");
    directory
        .run_corral("info in.csv")
        .assert_output_contains("spike times")
        .assert_output_contains("1, 2, 3");
}

#[test]
fn invalid_samples_affect_only_their_own_windows() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(3, 40_000);
    for channel in 0..3 {
        recording.set_samples(channel, (100..40_000).step_by(333), -900.0);
    }
    recording.set_samples(0, [9999], f64::NAN);
    recording.set_samples(2, 20_000..30_000, 5000.0);
    directory.write("in.npy", recording.encode_npy(|value| value));
    directory.run_corral("correlate in.npy --rate 20000 --band 300-3000 --spike-threshold 5 --window 0.5s --step 0.5s --out out").assert_output_contains("not finite: channel 0 in 1 window");
    let is_nan: Vec<Vec<bool>> = read_correlations(&directory, "out")
        .iter()
        .map(|r| r.iter().map(|r| r.is_nan()).collect())
        .collect();
    assert_eq!(
        is_nan,
        [
            [true, true, false],
            [false; 3],
            [false, true, true],
            [false; 3]
        ]
    );
}

#[test]
fn spike_at_partition_boundary_is_counted_once() {
    // With 64 channels, a partition has 32,768 frames. Each channel spikes one frame after the last.
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(64, 4 * 32_768);
    let mut expected = Vec::new();
    for boundary in 1..4 {
        for channel in 0..64 {
            let frame = boundary * 32_768 + channel - 32;
            recording.set_samples(channel, [frame], -3000.0);
            // A second, smaller trough within the dead time is the same spike.
            recording.set_samples(channel, [frame + 7], -2000.0);
            expected.push(frame as f64);
        }
    }
    directory.write("in.npy", recording.encode_int16_npy());
    directory
        .run_on_streaming_agents(
            "correlate",
            "in.npy --rate 25000 --band none --spike-threshold 8",
            2,
        )
        .assert_output_contains("192 spikes deeper than 8 times");
    assert_eq!(directory.read_column("out/spikes.csv", "sample"), expected);
    directory.run_corral(
        "correlate out/spikes.csv --measure sttc --rate 25000 --duration 5.24288s --out again",
    );
    assert_eq!(
        read_correlations(&directory, "again"),
        read_correlations(&directory, "out")
    );
}

#[test]
#[ignore = "needs Python with SciPy and Elephant"]
fn spikes_match_scipy_elephant_and_brute_force_locally_and_streamed() {
    TestDirectory::new().run_oracle("spikes.py");
}
