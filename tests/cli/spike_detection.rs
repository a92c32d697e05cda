//! The filter, peak sign and waveforms of spike detection, and which channels are nodes.

use std::f64::consts::TAU;

use serde_json::{Value, json};

use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, read_correlations};

/// Returns a recording that alternates between 0 and ±2, so that its baseline is 0 and its median
/// absolute deviation is 1.
fn create_periodic_recording(channel_count: usize, frame_count: usize) -> TestRecording {
    let series = Vec::from_iter((0..frame_count).map(|frame| [0.0, 2.0, 0.0, -2.0][frame % 4]));
    TestRecording::from_channels(&vec![&series[..]; channel_count])
}

fn list_finding_kinds(directory: &TestDirectory) -> Vec<Value> {
    let manifest = directory.read_json("out/run.json");
    let findings = manifest["findings"].as_array().unwrap();
    findings.iter().map(|entry| entry["kind"].clone()).collect()
}

#[test]
fn default_band_finds_spikes_on_a_slow_field_potential() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(2, 20_000);
    for (index, value) in recording.values.iter_mut().enumerate() {
        let frame = index / 2;
        *value += 400.0 * (TAU * 3.0 * frame as f64 / 10_000.0).sin();
        if frame % 800 == 400 {
            *value -= 500.0;
        }
    }
    directory.write("in.npy", recording.encode_int16_npy());
    let command = "correlate in.npy --rate 10000 --spike-threshold 6";
    directory.run_corral(&format!("{command} --out out"));
    let expected = (400..20_000)
        .step_by(800)
        .flat_map(|frame| [f64::from(frame); 2]);
    assert_eq!(
        directory.read_column("out/spikes.csv", "sample"),
        Vec::from_iter(expected)
    );
    directory
        .run_corral(&format!("{command} --band 300-3000 --out out"))
        .assert_output_contains("already done");
    directory
        .run_corral(&format!("{command} --band none --out unfiltered"))
        .assert_output_contains("\n0 spikes deeper");
}

#[test]
fn single_quantization_steps_are_not_spikes() {
    let directory = TestDirectory::new();
    let mut series = vec![0.0; 20_000];
    for frame in (50..20_000).step_by(100) {
        series[frame] = -1.0;
    }
    for frame in [5000, 15_000] {
        series[frame] = -3.0;
    }
    let recording = TestRecording::from_channels(&[&series[..]; 2]);
    directory.write("in.npy", recording.encode_int16_npy());
    directory.run_corral("correlate in.npy --rate 10000 --spike-threshold 5 --out out");
    assert_eq!(
        directory.read_column("out/spikes.csv", "sample"),
        [5000.0, 5000.0, 15_000.0, 15_000.0]
    );
    assert_eq!(
        directory.read_column("out/spike_thresholds.csv", "threshold"),
        [-1.0, -1.0]
    );
}

#[test]
fn default_band_keeps_the_cutoffs_that_the_rate_allows() {
    let directory = TestDirectory::new();
    directory.write("in.npy", TestRecording::random(2, 3000).encode_int16_npy());
    for (flags, expected) in [
        ("--rate 7000", json!([300.0, 3000.0])),
        (
            "--rate 7000 --notch 50 --reference median",
            json!([300.0, 3000.0]),
        ),
        ("--rate 7000 --lowpass 2000", json!([null, 2000.0])),
        ("--rate 6000", json!([300.0, null])),
        ("--rate 500 --band none", json!([null, null])),
        ("--rate 500", json!([null, null])),
    ] {
        directory.run_corral(&format!(
            "correlate in.npy --spike-threshold 5 {flags} --out out --force"
        ));
        let filter = &directory.read_json("out/run.json")["job"]["conditioning"];
        assert_eq!(
            json!([filter["highpass"], filter["lowpass"]]),
            expected,
            "{flags}"
        );
        let has_finding = list_finding_kinds(&directory).contains(&json!("assumption"));
        assert_eq!(has_finding, flags == "--rate 500", "{flags}");
    }
}

#[test]
fn peak_sign_selects_the_spikes_and_their_mean_waveforms() {
    let directory = TestDirectory::new();
    let mut recording = create_periodic_recording(2, 40_000);
    // The first trough is too early for a whole waveform. The others are in different partitions.
    for (frame, value) in [(1, -500.0), (100, -100.0), (39_000, -200.0), (20_000, 80.0)] {
        recording.set_samples(1, [frame], value);
    }
    // Within the dead time of the larger peak.
    recording.set_samples(1, [20_001], -60.0);
    directory.write("in.npy", recording.encode_int16_npy());
    let troughs = [0.0, -2.0, -150.0, 2.0, 0.0, -2.0, 0.0];
    let peaks = [0.0, -2.0, 80.0, -60.0, 0.0, -2.0, 0.0];
    let run_detection = |sign: &str| {
        directory.run_corral(&format!(
            "correlate in.npy --rate 2000 --band none --spike-threshold 10 --peak-sign {sign} --out out --force"
        ));
        directory.read_column("out/spikes.csv", "sample")
    };
    let read_column = |name| directory.read_column("out/spike_waveforms.csv", name);

    assert_eq!(run_detection("negative"), [1.0, 100.0, 20_001.0, 39_000.0]);
    assert_eq!(read_column("spikes"), [3.0; 7]);
    assert_eq!(read_column("mean")[2], -120.0);

    assert_eq!(run_detection("positive"), [20_000.0]);
    assert_eq!(read_column("mean"), peaks);
    assert_eq!(
        read_column("time_s"),
        [-2, -1, 0, 1, 2, 3, 4].map(|frame| f64::from(frame) / 2000.0)
    );
    assert!(directory.read_column("out/spike_thresholds.csv", "threshold")[1] > 0.0);

    assert_eq!(run_detection("both"), [1.0, 100.0, 20_000.0, 39_000.0]);
    assert_eq!(read_column("mean"), [troughs, peaks].concat());
    assert_eq!(read_column("sign"), [[-1.0; 7], [1.0; 7]].concat());
    assert_eq!(read_column("channel"), [1.0; 14]);
}

#[test]
fn peak_sign_is_that_of_the_physical_values_if_the_gain_is_negative() {
    let directory = TestDirectory::new();
    let mut recording = create_periodic_recording(2, 2000);
    recording.set_samples(0, [400], 100.0);
    recording.set_samples(0, [800], -100.0);
    directory.write(
        "in.eeg",
        recording.encode_raw(|value| (value as i16).to_le_bytes()),
    );
    directory.write(
        "in.vhdr",
        "Brain Vision Data Exchange Header File Version 1.0\n[Common Infos]\nDataFile=in.eeg\n\
         DataFormat=BINARY\nDataOrientation=MULTIPLEXED\nNumberOfChannels=2\nSamplingInterval=1000\n\
         [Binary Infos]\nBinaryFormat=INT_16\n[Channel Infos]\nCh1=a,,-0.5,uV\nCh2=b,,0.5,uV\n",
    );
    directory.run_corral("correlate in.vhdr --band none --spike-threshold 10 --out out");
    assert_eq!(directory.read_column("out/spikes.csv", "sample"), [400.0]);
    assert_eq!(
        directory.read_column("out/spike_waveforms.csv", "mean"),
        [1.0, -50.0, -1.0, 0.0]
    );
    assert!(directory.read_column("out/spike_thresholds.csv", "threshold")[0] < 0.0);
}

#[test]
fn silent_channel_is_distinguished_from_a_flat_one() {
    let directory = TestDirectory::new();
    let mut recording = create_periodic_recording(4, 30_000);
    for channel in [0, 1] {
        recording.set_samples(channel, (200..30_000).step_by(1000), -100.0);
    }
    // Channel 3 is flat throughout the first window, and in only half of the second.
    recording.set_samples(3, 0..15_000, 1.0);
    directory.write("in.npy", recording.encode_int16_npy());
    directory
        .run_corral("correlate in.npy --rate 10000 --band none --spike-threshold 10 --window 1s --step 1s --out out")
        .assert_output_contains("NaN where constant: channel 3 in 1 window\n")
        .assert_output_contains("no spikes: channel 2 in 3 windows, channel 3 in 2 windows");
    let read_channels = |name| directory.read_column("out/channels.csv", name);
    assert_eq!(read_channels("constant_windows"), [0.0, 0.0, 0.0, 1.0]);
    assert_eq!(read_channels("silent_windows"), [0.0, 0.0, 3.0, 2.0]);
    assert_eq!(
        directory.read_column("out/windows.csv", "flat_channels"),
        [1.0, 0.0, 0.0]
    );
    assert_eq!(
        directory.read_column("out/windows.csv", "nan_channels"),
        [2.0; 3]
    );
    assert!(list_finding_kinds(&directory).contains(&json!("silent_channels")));
}

#[test]
fn channels_with_one_shared_artefact_are_not_nodes() {
    let directory = TestDirectory::new();
    let mut table = "channel,time_s\n".to_owned();
    // Channels 0 and 1 fire at exactly the minimum rate, and channel 2 has one spike less.
    for (channel, spike_count) in [7, 7, 6, 1, 1].into_iter().enumerate() {
        for index in 0..spike_count {
            table += &format!("{channel},{}\n", 50 + 100 * index);
        }
    }
    directory.write("in.csv", table);
    let command =
        "correlate in.csv --measure sttc --duration 700s --threshold 0.5 --out out --force";
    let read_metric = |name| directory.read_column("out/metrics.csv", name)[0];
    directory
        .run_corral(&format!("{command} --surrogates 50"))
        .assert_output_contains(
            "inactive (below --min-rate 0.01 Hz): channel 2 in 1 window, channel 3",
        );
    // A p-value of 1/51 passes the false discovery rate only if the inactive pairs are not tests.
    assert_eq!(
        ["nodes", "edges", "density"].map(read_metric),
        [2.0, 1.0, 1.0]
    );
    assert_eq!(directory.read_lines("out/channels.csv").len(), 1 + 5);

    directory.run_corral(&format!("{command} --min-rate 0"));
    assert_eq!(["nodes", "edges"].map(read_metric), [5.0, 10.0]);
}

#[test]
fn min_rate_applies_to_the_whole_recording_in_every_window_and_tile() {
    let directory = TestDirectory::new();
    let mut recording = create_periodic_recording(40, 4000);
    for channel in 0..40 {
        // Every third channel fires at 2 Hz in the first window, but at 0.5 Hz over the recording.
        let end_frame = if channel % 3 == 0 { 1000 } else { 4000 };
        recording.set_samples(channel, (200..end_frame).step_by(500), -100.0);
    }
    directory.write("in.npy", recording.encode_int16_npy());
    let flags = "--measure sttc --window 1s --step 1s --min-rate 1Hz --threshold 0.5 --force";
    for input in [
        "in.npy --rate 1000 --band none --spike-threshold 10 --out detected",
        "in.npy --rate 1000 --band none --spike-threshold 10 --tile 16 --out tiled",
        "detected/spikes.csv --out read",
        "detected/spikes.csv --tile 16 --out read-tiled",
    ] {
        directory.run_corral(&format!("correlate {input} {flags}"));
        let (_, name) = input.rsplit_once(' ').unwrap();
        assert_eq!(
            directory.read_column(&format!("{name}/metrics.csv"), "nodes"),
            [26.0; 4]
        );
        assert!(read_correlations(&directory, name)[0][0].is_nan());
        directory.assert_same_bytes(
            &format!("{name}/correlations.npy"),
            "detected/correlations.npy",
        );
    }
    assert_eq!(
        directory.read_column("detected/spike_thresholds.csv", "spikes")[..2],
        [2.0, 8.0]
    );
    directory.assert_same_bytes("tiled/spike_waveforms.csv", "detected/spike_waveforms.csv");
}

#[test]
fn spike_flags_that_do_not_apply_are_rejected() {
    let directory = TestDirectory::new();
    directory.write("in.csv", "channel,time_s\na,1\nb,2\n");
    for (flags, message) in [
        (
            "--measure sttc --peak-sign both",
            "--peak-sign requires --spike-threshold",
        ),
        (
            "--measure sttc --no-waveforms",
            "--no-waveforms requires --spike-threshold",
        ),
        ("--min-rate 1", "--min-rate requires a measure of spikes"),
        ("--measure sttc --min-rate -1", "from 0 up"),
        ("--measure sttc --min-rate nan", "from 0 up"),
    ] {
        directory.assert_fails(&format!("correlate in.csv {flags} --out out"), 2, message);
    }
}
