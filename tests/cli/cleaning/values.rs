//! The values that cleaning gives, and its errors.

use npyz::Order;

use super::fixtures::*;
use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations, encode_npy, read_correlations, read_npy};

#[test]
fn cleaning_recovers_the_signal_under_trend_confounds_and_motion() {
    let directory = TestDirectory::new();
    write_recording(&directory, 5);
    directory
        .run_corral(&format!(
            "correlate in.npy {CLEANING_FLAGS} --keep-series --out out"
        ))
        .assert_output_contains("cleaned: detrended; 2 confounds regressed out (a, b)")
        .assert_output_contains("censored: 4 of 64 samples");
    assert_correlations(&directory, &[list_expected_correlations(5)], 1e-6);
    let series = read_npy::<f32>(&directory, "out/series.npy");
    assert_eq!(series.len(), RETAINED_COUNT);
    for (index, frame) in series.iter().enumerate() {
        for (channel, &sample) in frame.iter().enumerate() {
            assert!((f64::from(sample) - compute_signal(channel, index)).abs() < 1e-6);
        }
    }
    let retained = (0..FRAME_COUNT).filter(|&frame| find_retained_index(frame).is_some());
    let expected_samples = Vec::from_iter(retained.map(|frame| frame as i64));
    assert_eq!(
        read_npy::<i64>(&directory, "out/series_samples.npy"),
        [expected_samples]
    );
}

#[test]
fn censored_samples_are_left_out_of_their_windows() {
    let directory = TestDirectory::new();
    write_recording(&directory, 4);
    for (length, step) in [(20, 4), (4, 1)] {
        let mut expected = Vec::new();
        let mut expected_starts = Vec::new();
        let mut expected_counts = Vec::new();
        for start in (0..=FRAME_COUNT - length).step_by(step) {
            let indices = Vec::from_iter((start..start + length).filter_map(find_retained_index));
            if indices.len() < 3 {
                continue;
            }
            let get_frame = |&index| (0..4).map(move |channel| compute_signal(channel, index));
            let window = TestRecording {
                channel_count: 4,
                values: indices.iter().flat_map(get_frame).collect(),
            };
            expected.extend(window.compute_correlations(indices.len(), 1));
            expected_starts.push(start as f64);
            expected_counts.push((length - indices.len()) as f64);
        }
        let output = directory.run_corral(&format!(
            "correlate in.npy {CLEANING_FLAGS} --window {length} --step {step} --force --out out"
        ));
        if length == 4 {
            output.assert_output_contains("3 windows left out for having fewer than 3 samples");
        }
        assert_correlations(&directory, &expected, 1e-5);
        assert_eq!(
            directory.read_column("out/windows.csv", "start"),
            expected_starts
        );
        assert_eq!(
            directory.read_column("out/windows.csv", "censored_samples"),
            expected_counts
        );
    }
}

#[test]
fn series_that_keeps_its_level_loses_no_precision_and_skips_unselected_time() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(3, 100);
    let expected = recording.compute_correlations(50, 50).split_off(1);
    recording.values.iter_mut().for_each(|value| *value += 1e10);
    directory.write("in.npy", recording.encode_npy(|value| value));
    directory.run_corral("correlate in.npy --rate 10 --start 5s --keep-series --out out");
    assert_correlations(&directory, &expected, 1e-6);
    assert_eq!(
        read_npy::<f32>(&directory, "out/series.npy"),
        [[1e10; 3]; 50]
    );
    assert_eq!(
        read_npy::<i64>(&directory, "out/series_samples.npy")[0][0],
        50
    );
}

#[test]
fn flat_and_non_finite_samples_affect_only_their_windows() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(3, 90);
    recording.set_samples(0, 0..30, 5.0);
    recording.set_samples(2, [70], f64::NAN);
    directory.write("in.npy", recording.encode_npy(|value| value));
    directory.run_corral("correlate in.npy --detrend --window 30 --step 30 --out out");
    let list_nans = |row: &Vec<f32>| Vec::from_iter(row.iter().map(|r| r.is_nan()));
    assert_eq!(
        Vec::from_iter(read_correlations(&directory, "out").iter().map(list_nans)),
        [[true, true, false], [false; 3], [false, true, true]]
    );
    assert_eq!(
        directory.read_column("out/channels.csv", "constant_windows"),
        [1.0, 0.0, 0.0]
    );
}

#[test]
fn long_recording_is_detrended_as_a_whole() {
    const FRAME_COUNT: usize = 70_000;
    let directory = TestDirectory::new();
    // The pattern 1, -1, -1, 1 is orthogonal to a line.
    let get_pattern = |frame: usize| if (frame + 1) % 4 < 2 { 1.0 } else { -1.0 };
    let get_frame = |frame| {
        [
            frame as f64 + get_pattern(frame),
            frame as f64 - get_pattern(frame),
        ]
    };
    let values = (0..FRAME_COUNT).flat_map(get_frame);
    directory.write("in.npy", encode_npy(&[FRAME_COUNT, 2], Order::C, values));
    directory.run_on_streaming_agents("correlate", "in.npy --detrend", 1);
    assert_correlations(&directory, &[vec![-1.0]], 1e-6);
}

#[test]
fn dff_of_suite2p_traces_subtracts_the_neuropil_first() {
    let directory = TestDirectory::new();
    let get_change = |index: usize| if index % 201 == 100 { 0.5 } else { 0.0 };
    let get_neuropil = |index: usize| 50.0 + (index % 7) as f64;
    let get_trace = |index| 80.0 * (1.0 + get_change(index)) + 0.7 * get_neuropil(index);
    directory.write(
        "plane0/F.npy",
        encode_npy(&[2, 200], Order::C, (0..400).map(get_trace)),
    );
    directory.write(
        "plane0/Fneu.npy",
        encode_npy(&[2, 200], Order::C, (0..400).map(get_neuropil)),
    );
    for path in ["plane0", "plane0/F.npy"] {
        directory
            .run_corral(&format!(
                "correlate {path} --rate 2 --dff --keep-series --force --out out"
            ))
            .assert_output_contains("0.7 times the neuropil is subtracted");
        for (frame, samples) in read_npy::<f32>(&directory, "out/series.npy")
            .iter()
            .enumerate()
        {
            for (cell, &sample) in samples.iter().enumerate() {
                let expected = get_change(200 * cell + frame);
                assert!(
                    (f64::from(sample) - expected).abs() < 1e-6,
                    "frame {frame}: {sample}"
                );
            }
        }
    }
    directory.write(
        "plane0/F.npy",
        encode_npy(&[2, 200], Order::C, (0..400).map(get_change)),
    );
    directory
        .run_corral("correlate plane0 --rate 2 --dff --force --out out")
        .assert_output_contains("dF/F is NaN where the baseline is not positive, in 2 channels");
}

#[test]
fn invalid_cleaning_is_refused_with_its_cause() {
    let directory = TestDirectory::new();
    write_recording(&directory, 3);
    directory.write("short.csv", "a\n1\n2\n");
    directory.write("plain.csv", format!("a\n{}", "1\n".repeat(FRAME_COUNT)));
    let format_row =
        |row: usize| format!("{}1{}\n", "0,".repeat(row), ",0".repeat(FRAME_COUNT - row));
    directory.write(
        "wide.csv",
        String::from_iter((0..FRAME_COUNT).map(format_row)),
    );
    for (flags, message) in [
        ("--scrub 0.5", "--scrub requires --confounds"),
        ("--scrub -1", "write millimetres above 0"),
        (
            "--confound-columns a",
            "--confound-columns requires --confounds",
        ),
        (
            "--confounds short.csv",
            "has 2 rows of numbers, and the recording has 64 samples",
        ),
        (
            "--confounds confounds.tsv --confound-columns c",
            "matches no column",
        ),
        (
            "--confounds plain.csv --scrub 0.5",
            "needs the column framewise_displacement",
        ),
        ("--confounds wide.csv", "leaves nothing to correlate"),
        (
            "--confounds confounds.tsv --scrub 0.1",
            "leaves no window with 3 samples",
        ),
        (
            "--confounds confounds.tsv --scrub 0.5 --max-lag 2",
            "cannot be used with --max-lag",
        ),
        (
            "--detrend --follow --window 10",
            "--detrend cannot be used with --follow",
        ),
        ("--dff", "give --rate"),
        ("--dff-window 10", "--dff-window requires --dff"),
        ("--neuropil 0.7", "needs suite2p's traces"),
        ("--seed-sphere 0,0,0,5", "needs the voxels of a NIfTI file"),
        ("--seed-sphere 0,0,0", "write x, y, z and a radius"),
        (
            "--seed-sphere 0,0,0,5 --threshold 0.3",
            "cannot be used with --threshold",
        ),
    ] {
        directory.assert_fails(&format!("correlate in.npy {flags} --out out"), 2, message);
    }
}
