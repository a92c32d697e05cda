//! Preprocessing (filters and references) and quality flags.

use std::f64::consts::TAU;

use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations, read_correlations, read_npy};

/// Generates 2 s of independent noise on six channels at 25 kHz, and maps each sample through
/// `transform(frame, channel, noise)`.
fn generate_recording(transform: impl Fn(usize, usize, f64) -> f64) -> TestRecording {
    // Every fifth channel of a random recording has no common component.
    let noise = TestRecording::random(30, 50_000);
    let mut values = Vec::new();
    for (frame, samples) in noise.values.chunks(30).enumerate() {
        for channel in 0..6 {
            values.push(transform(frame, channel, samples[5 * channel]));
        }
    }
    TestRecording {
        channel_count: 6,
        values,
    }
}

#[test]
#[ignore = "needs Python with SciPy"]
fn preprocessing_matches_scipy_on_whole_recording() {
    let directory = TestDirectory::new();
    let output = directory.run_oracle("conditioning.py");
    let cases: Vec<String> = serde_json::from_str(&output.stdout).unwrap();
    for (case, flags) in cases.iter().enumerate() {
        for input in ["integers", "floats"] {
            println!("{input} {flags}");
            let mut expected = read_npy::<f64>(&directory, &format!("{input}-{case}.npy"));
            directory.run_corral(&format!(
                "correlate {input}.npy --rate 5000 {flags} --out out --force"
            ));
            assert_correlations(&directory, &[expected.pop().unwrap()], 1e-6);
            directory.run_corral(&format!(
                "correlate {input}.npy --rate 5000 {flags} --window 3001 --step 1700 --out out --force"
            ));
            assert_correlations(&directory, &expected, 1e-6);
        }
    }
}

#[test]
fn preprocessed_bytes_do_not_depend_on_instruction_set_threads_or_agents() {
    let directory = TestDirectory::new();
    directory.write(
        "in.npy",
        TestRecording::random(19, 400_000).encode_int16_npy(),
    );
    for flags in [
        "--band 300-3000 --window 5000 --step 700",
        "--band 20-200 --decimate 7 --reference average",
        "--reference median --window 90 --step 70",
    ] {
        let job = format!("in.npy --rate 25000 {flags} --force");
        directory
            .spawn_command(&format!(
                "env CORRAL_ISA=portable corral correlate {job} --local 1 --out expected"
            ))
            .expect_exit(0);
        directory.run_corral(&format!("correlate {job} --local 5 --out out"));
        directory.assert_same_bytes("out/correlations.npy", "expected/correlations.npy");
        directory.run_on_streaming_agents("correlate", &job, 3);
        directory.assert_same_bytes("out/correlations.npy", "expected/correlations.npy");
    }
}

#[test]
fn line_noise_is_measured_and_removed_by_notch_filter() {
    let directory = TestDirectory::new();
    let line_noise = |frame: usize| 40.0 * (TAU * 60.0 * frame as f64 / 25_000.0).sin();
    directory.write(
        "in.npy",
        generate_recording(|frame, channel, noise| {
            noise + if channel < 4 { line_noise(frame) } else { 0.0 }
        })
        .encode_int16_npy(),
    );
    directory
        .run_corral("correlate in.npy --rate 25000 --window 0.4s --out out")
        .assert_output_contains("at 60 Hz")
        .assert_output_contains("4 channels")
        .assert_output_contains("--notch 60");
    // A sine wave's variance is half its amplitude squared, and that of the noise
    // (uniform on 32 integers) is 85.25.
    let expected_fraction = 800.0 / (800.0 + 85.25);
    let fractions = directory.read_column("out/channels.csv", "hum");
    assert!(
        (fractions[0] - expected_fraction).abs() < 0.02 && fractions[5] < 0.02,
        "{fractions:?}"
    );
    assert!(
        (f64::from(read_correlations(&directory, "out")[4][0]) - expected_fraction).abs() < 0.02
    );
    directory
        .run_corral("correlate in.npy --rate 25000 --window 0.4s --notch 60 --out out --force")
        .assert_output_contains("filtered out");
    assert!(read_correlations(&directory, "out")[4][0].abs() < 0.05);
}

#[test]
fn invalid_channel_is_nan_and_excluded_from_reference() {
    let directory = TestDirectory::new();
    let add_defects = |frame, channel, noise| match (channel, frame) {
        (2, 20_000..) => 9000.0,
        (4, 3) => f64::NAN,
        _ => noise,
    };
    directory.write(
        "in.npy",
        generate_recording(add_defects).encode_npy(|value| value as f32),
    );
    let job = "correlate in.npy --rate 25000 --window 10000 --step 10000 --band 300-3000 --reference average";
    directory
        .run_corral(&format!("{job} --out out"))
        .assert_output_contains("constant: channel 2 in 3 windows")
        .assert_output_contains("not finite: channel 4 in 1 window");
    assert_eq!(
        directory.read_column("out/windows.csv", "flat_channels"),
        [0.0, 0.0, 1.0, 1.0, 1.0]
    );
    let r = read_correlations(&directory, "out");
    let nan_counts: Vec<usize> = r
        .iter()
        .map(|row| row.iter().filter(|r| r.is_nan()).count())
        .collect();
    assert_eq!(nan_counts, [5, 0, 5, 5, 5]);
    directory.run_corral(&format!("{job} --drop 2 --out without"));
    let valid_r = r[4].iter().filter(|r| !r.is_nan());
    // Subtracting the average of N independent channels leaves them with r = -1 / (N - 1).
    assert!(
        valid_r
            .zip(&read_correlations(&directory, "without")[4])
            .all(
                |(r, r_without_channel)| (r - r_without_channel).abs() < 1e-6
                    && (r + 0.25).abs() < 0.1
            )
    );
}

#[test]
fn clipping_is_flagged_per_window_and_smooth_peak_is_not() {
    let directory = TestDirectory::new();
    let recording = generate_recording(|frame, channel, noise| match (channel, frame) {
        (0, 12_345) => 32767.0,
        (1, 25_000..25_250) | (2, 25_003..25_010) => -2000.0,
        (3, _) => (9000.0 * (frame as f64 / 900.0).sin()).round(),
        _ => noise,
    });
    directory.write("in.npy", recording.encode_int16_npy());
    for flags in ["", "--notch 50"] {
        let output = directory.run_corral(&format!(
            "correlate in.npy --rate 25000 --window 10000 --step 5000 {flags} --out out --force"
        ));
        output.assert_output_contains(
            "clipped: channel 0 in 2 windows, channel 1 in 2 windows, channel 2 in 2 windows\n",
        );
        assert_eq!(
            directory.read_column("out/windows.csv", "clipped_channels"),
            [0.0, 1.0, 1.0, 0.0, 2.0, 2.0, 0.0, 0.0, 0.0]
        );
    }
}

#[test]
fn invalid_filter_options_are_rejected() {
    let directory = TestDirectory::new();
    directory.write("in.npy", TestRecording::random(3, 1000).encode_int16_npy());
    for (flags, message) in [
        ("--notch 50", "give --rate"),
        ("--rate 1000 --band 300-3000", "needs a rate above 6000 Hz"),
        ("--rate 1000 --band 30-3", "lower and a higher"),
        ("--rate 1000 --highpass 30 --lowpass 3", "lower edge"),
        ("--rate 1000 --highpass 100 --decimate 10", "leaves nothing"),
        ("--rate 1000 --highpass 1e-12", "to settle"),
        ("--decimate 10 --window 15", "fewer than 2 samples"),
    ] {
        directory.assert_fails(&format!("correlate in.npy {flags} --out out"), 2, message);
    }
}
