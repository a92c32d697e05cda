//! Measures other than plain Pearson correlation, and user-defined windows.

use std::f64::consts::TAU;

use corral_simd::Isa;

use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations, iter_pairs, read_correlations, read_npy};

const X: [f64; 4] = [1.0, 2.0, 3.0, 4.0];
const Y: [f64; 4] = [1.0, 3.0, 2.0, 4.0];

#[test]
fn small_cases_match_closed_forms() {
    let directory = TestDirectory::new();
    for (a, b, flags, expected) in [
        (X, Y, "--taper 1,2,2,1", 7.0 / 11.0),
        (
            X.map(|x| x + 100.0),
            X.map(|x| 104.0 - x),
            "--taper 1,2,2,1",
            -1.0,
        ),
        (
            [1.0, 1.0, 2.0, 3.0],
            [1.0, 2.0, 2.0, 3.0],
            "--measure spearman",
            5.0 / 6.0,
        ),
        (
            X.map(|x| 1e-40_f64.powf(5.0 - x)),
            Y,
            "--measure spearman",
            0.8,
        ),
        (X, Y, "--measure partial", 0.8),
        (X, Y, "--measure partial --shrinkage 0.25", 0.6),
        (X, Y, "--max-lag 0", 0.8),
        (X, X, "--fisher-z", 19_999_999_f64.ln() / 2.0),
    ] {
        directory.write(
            "in.npy",
            TestRecording::from_channels(&[&a, &b]).encode_npy(|value| value),
        );
        directory.run_corral(&format!("correlate in.npy {flags} --out out --force"));
        assert!(
            (f64::from(read_correlations(&directory, "out")[0][0]) - expected).abs() < 1e-6,
            "{flags}"
        );
    }
}

#[test]
fn float_partial_r_and_fisher_z_stay_precise_when_r_is_near_one() {
    // Orthogonal waves of equal power: a common one, and a weak one for each channel.
    let directory = TestDirectory::new();
    let weak_amplitude = 0.01;
    let wave =
        |cycle_count: usize, frame: usize| (TAU * (cycle_count * frame) as f64 / 1000.0).sin();
    let [a, b, c] = [2, 3, 5].map(|cycle_count| {
        (0..1000)
            .map(|frame| wave(1, frame) + weak_amplitude * wave(cycle_count, frame))
            .collect::<Vec<_>>()
    });
    directory.write(
        "in.npy",
        TestRecording::from_channels(&[&a, &b, &c]).encode_npy(|value| value),
    );
    let r = 1.0 / (1.0 + weak_amplitude * weak_amplitude);
    for (flags, expected) in [
        ("--measure partial", r / (1.0 + r)),
        ("--fisher-z", r.atanh()),
    ] {
        for isa in [Isa::detect_fastest().name(), "portable"] {
            directory
                .spawn_command(&format!(
                    "env CORRAL_ISA={isa} corral correlate in.npy {flags} --out {isa} --force"
                ))
                .expect_exit(0);
            let actual = &read_correlations(&directory, isa)[0];
            assert!(
                actual
                    .iter()
                    .all(|&value| (f64::from(value) - expected).abs() < 1e-6),
                "{flags}: {actual:?}"
            );
            assert_eq!(
                *actual,
                read_correlations(&directory, Isa::detect_fastest().name())[0]
            );
        }
    }
}

#[test]
fn lags_recover_direction_of_demo_wave() {
    let directory = TestDirectory::new();
    directory.run_corral("demo --out demo");
    directory.run_corral(
        "correlate demo/retina.raw --window 0.8s --max-lag 2ms --threshold 0.5 --out out",
    );
    // The first digit of an electrode's label is its grid column.
    let labels = directory.read_column("out/channels.csv", "label");
    let columns: Vec<f64> = labels.iter().map(|label| (label / 10.0).floor()).collect();
    let correlations = read_correlations(&directory, "out").concat();
    let lags = read_npy::<i32>(&directory, "out/lags.npy").concat();
    let mut edge_lags = Vec::new();
    for (([i, j], lag), r) in iter_pairs(60).cycle().zip(lags).zip(correlations) {
        if r > 0.5 {
            // The wave reaches each column ten samples after the one to its left.
            let expected_lag = 10.0 * (columns[j] - columns[i]);
            assert!((f64::from(lag) - expected_lag).abs() <= 1.0);
            edge_lags.push(lag);
        }
    }
    assert!(edge_lags.iter().filter(|&&lag| lag != 0).count() > 1000);
    assert_eq!(
        read_npy::<i32>(&directory, "out/edge_lags.npy")[0],
        edge_lags
    );
}

#[test]
fn bytes_do_not_depend_on_instruction_set_threads_or_agents() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(37, 12_000);
    recording.set_samples(4, 0..3000, 9.0);
    directory.write("in.npy", recording.encode_int16_npy());
    for flags in [
        "--max-lag 40 --threshold 0.3",
        "--measure spearman --taper hann",
        "--measure partial --fisher-z",
        "--surrogates 400",
        "--max-lag 2 --surrogates 45",
    ] {
        let job = format!("in.npy --window 2500 --step 2000 {flags} --force");
        directory
            .spawn_command(&format!(
                "env CORRAL_ISA=portable corral correlate {job} --local 1 --out expected"
            ))
            .expect_exit(0)
            .assert_output_contains("channel 4 in 1 window");
        directory.run_on_streaming_agents("correlate", &job, 3);
        directory.assert_same_results("out", "expected");
        let correlations = read_correlations(&directory, "out").concat();
        assert_eq!(correlations.iter().filter(|r| r.is_nan()).count(), 36);
    }
    directory.run_corral("rerun out 3 --local 2");
    directory.assert_same_bytes("out/p_values.npy", "expected/p_values.npy");
    directory.run_corral("networks expected --fdr 0.05 --out again");
    directory.assert_same_bytes("again/edges.npy", "expected/edges.npy");
    directory.assert_same_bytes("again/edge_lags.npy", "expected/edge_lags.npy");
}

#[test]
fn singular_window_is_nan_and_reported() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(5, 200);
    for frame in recording.values.chunks_mut(5).take(100) {
        frame[4] = frame[0] + frame[1];
    }
    directory.write("in.npy", recording.encode_int16_npy());
    directory
        .run_corral("correlate in.npy --measure partial --window 100 --step 100 --out out")
        .assert_output_contains("NaN throughout 1 window")
        .assert_output_contains("--shrinkage");
    assert_eq!(
        directory.read_column("out/windows.csv", "nan_channels"),
        [5.0, 0.0]
    );
    let correlations = read_correlations(&directory, "out");
    assert!(correlations[0].iter().all(|r| r.is_nan()));
    assert!(correlations[1].iter().all(|r| r.is_finite()));
}

#[test]
fn ranges_file_defines_windows_in_every_notation() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(4, 100_000);
    directory.write("in.npy", recording.encode_int16_npy());
    let slice_frames = |start: usize, end: usize| TestRecording {
        channel_count: 4,
        values: recording.values[4 * start..4 * end].to_vec(),
    };
    let expected = [(290, 1500), (0, 100_000), (100, 400)].map(|(start, end)| {
        slice_frames(start, end)
            .compute_correlations(end - start, 1)
            .remove(0)
    });
    for ranges in [
        "290,1500\n0,100000\n100,400",
        "0.29s 1.5s\n0s 100s\n100ms 400ms\n",
        "Bursts\r\n\r\nkind;Start (s);End (s)\r\na;0,29;1,5\r\nb;0;100\r\n;;\r\nc;0,1;0,4\r\n",
        "# t0_s,t1_s\n.29,1.5\n0,100\n.1,.4",
        "startTime,endTime\nms,ms\n290,1500\n0,100000\n100,400",
        "onset_ms\toffset_ms\n290\t1500\n0\t1e5\n100\t400\n",
    ] {
        directory.write("ranges.csv", ranges);
        directory
            .run_corral("correlate in.npy --rate 1000 --ranges ranges.csv --out out --force")
            .assert_output_contains("one for each range");
        assert_correlations(&directory, &expected, 1e-7);
    }
    directory.write("ranges.csv", "500,800\n100,350");
    directory.assert_fails(
        "correlate in.npy --rate 1000 --ranges ranges.csv --out out",
        2,
        "different run",
    );
    directory.run_corral("correlate in.npy --ranges ranges.csv --window 200 --out out --force");
    assert_correlations(
        &directory,
        &[
            slice_frames(500, 800).compute_correlations(200, 100),
            slice_frames(100, 350).compute_correlations(200, 100),
        ]
        .concat(),
        1e-7,
    );
    for (ranges, message) in [
        ("0,10\n5,100001", "line 2: the range goes past the end"),
        ("0.5,1.5", "write times as 1.5s"),
        ("onset\tduration\n2\t10", "give --rate"),
        ("start_time,stop_time\n2.0,10.0", "not clearly"),
        ("7,8", "at least 2 samples"),
        ("1s,2s", "give --rate"),
    ] {
        directory.write("ranges.csv", ranges);
        directory.assert_fails(
            "correlate in.npy --ranges ranges.csv --out out --force",
            2,
            message,
        );
    }
}

#[test]
fn invalid_measure_options_are_rejected_with_reason() {
    let directory = TestDirectory::new();
    directory.write("in.npy", TestRecording::random(20, 1000).encode_int16_npy());
    for (flags, message) in [
        ("--window 100 --max-lag 100", "leaves no overlap"),
        ("--max-lag 2ms --rate 100", "at least one sample"),
        ("--max-lag 5ms", "give --rate"),
        ("--measure partial --window 20", "singular"),
        ("--measure partial --reference average", "--shrinkage"),
        ("--shrinkage 0.1", "needs --measure partial"),
        ("--taper 1,2,1", "3 weights"),
        ("--taper square", "hann, hamming"),
        ("--surrogates 18", "at least --surrogates 19"),
        ("--surrogates 200 --fdr 0.001", "at least --surrogates 999"),
        ("--fdr 0.05", "needs p-values"),
        ("--measure sttc", "--spike-threshold"),
        ("--spike-threshold 5", "give --rate"),
        ("--measure kendall", "spearman"),
    ] {
        directory.assert_fails(&format!("correlate in.npy {flags} --out out"), 2, message);
    }
}

#[test]
#[ignore = "needs Python with SciPy, statsmodels, nilearn and mne-connectivity"]
fn every_measure_matches_its_oracle_locally_and_streamed() {
    TestDirectory::new().run_oracle("measures.py");
}
