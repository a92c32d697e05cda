//! Values that are known in closed form, and what follows from their sign.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_6, TAU};

use serde_json::json;

use super::{create_noise_directory, write_channels};
use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, read_correlations, read_npy};

const RHYTHM_FLAGS: &str = "in.npy --rate 100 --frequencies 25-25 --epoch 4s";

/// Writes five epochs of a rhythm at 25 Hz. The imaginary parts of the cross-spectra of channels 0 and
/// 1 are 2, 1, -1, 1 and 1, and the real parts add up to 2√3. Channel 2 equals channel 0.
fn create_rhythm_directory() -> TestDirectory {
    let amplitudes = [2.0, 2.0, 1.0, 2.0, 1.0];
    let leads = [FRAC_PI_2, FRAC_PI_6, -FRAC_PI_2, FRAC_PI_6, FRAC_PI_2];
    let compute_phase = |frame: usize| FRAC_PI_2 * frame as f64 + (frame / 400) as f64;
    let reference = Vec::from_iter((0..2100).map(|frame| 1e4 + compute_phase(frame).cos()));
    // The last 100 frames are no whole epoch.
    let leading = (0..2100).map(|frame| match frame / 400 {
        epoch @ 0..5 => amplitudes[epoch] * (compute_phase(frame) + leads[epoch]).cos(),
        _ => f64::NAN,
    });
    let directory = TestDirectory::new();
    write_channels(
        &directory,
        &[reference.clone(), leading.collect(), reference],
    );
    directory
}

#[track_caller]
fn assert_values(actual: &[f32], expected: &[f64], context: &str) {
    assert_eq!(actual.len(), expected.len(), "{context}");
    let is_close = |(&actual, expected): (&f32, &f64)| (f64::from(actual) - expected).abs() < 1e-6;
    assert!(
        actual.iter().zip(expected).all(is_close),
        "{context}: {actual:?} instead of {expected:?}"
    );
}

#[test]
fn rhythm_with_known_phase_leads_has_the_closed_form_values() {
    let directory = create_rhythm_directory();
    let coherence = 0.4_f64.sqrt();
    let imaginary = 4.0 / 70_f64.sqrt();
    let plv = 7_f64.sqrt() / 5.0;
    for (measure, expected) in [
        ("coherence", [coherence, 1.0, coherence]),
        ("imaginary-coherence", [imaginary, 0.0, -imaginary]),
        (
            "imaginary-coherence --fisher-z",
            [imaginary.atanh(), 0.0, -imaginary.atanh()],
        ),
        ("plv", [plv, 1.0, plv]),
        ("pli", [0.6, 0.0, 0.6]),
        ("wpli", [2.0 / 3.0, 0.0, 2.0 / 3.0]),
        ("debiased-wpli", [2.0 / 7.0, 0.0, 2.0 / 7.0]),
    ] {
        directory
            .run_corral(&format!(
                "correlate {RHYTHM_FLAGS} --measure {measure} --out out --force"
            ))
            .assert_output_contains("a window has only 5 epochs");
        assert_values(&read_correlations(&directory, "out")[0], &expected, measure);
    }
}

#[test]
fn network_of_imaginary_coherence_ignores_the_direction_of_each_pair() {
    let directory = create_rhythm_directory();
    let command = format!("correlate {RHYTHM_FLAGS} --measure imaginary-coherence");
    let rule = "--threshold 0.3 --metrics all --random-graphs 0";
    directory.run_corral(&format!("{command} {rule} --out direct"));
    directory.run_corral(&format!("{command} --out matrices"));
    directory.run_corral(&format!("networks matrices {rule} --out out"));
    directory.assert_same_results("direct", "out");
    assert_eq!(directory.read_column("out/metrics.csv", "edges"), [2.0]);
    // A path of three nodes is one community. With a negative edge it would be two.
    assert_eq!(
        directory.read_column("out/metrics.csv", "modularity"),
        [0.0]
    );
    let imaginary = 4.0 / 70_f64.sqrt();
    let means = &read_npy::<f32>(&directory, "out/mean_r.npy")[0];
    assert_values(
        means,
        &[imaginary / 2.0, imaginary, imaginary / 2.0],
        "mean_r",
    );
    assert_eq!(
        directory.read_json("out/run.json")["facts"]["is_antisymmetric"],
        json!(true)
    );
    directory.render_report("out");
    directory.assert_fails(
        "networks matrices --threshold 0.3 --sign positive --out bad",
        2,
        "its sign depends on the order of the two channels",
    );
}

#[test]
fn orthogonal_envelope_sees_a_shared_envelope_only_out_of_phase() {
    let modulate = |depth: f64, lead: f64| -> Vec<f64> {
        let phases = (0..6000).map(|frame| TAU * f64::from(frame) / 200.0);
        phases
            .map(|phase| (1.0 + depth * phase.sin()) * (30.3 * phase + lead).cos())
            .collect()
    };
    let scaled = modulate(0.5, 0.0).into_iter().map(|sample| 0.3 * sample);
    let directory = TestDirectory::new();
    write_channels(
        &directory,
        &[modulate(0.5, 0.0), scaled.collect(), modulate(-0.2, 1.0)],
    );
    directory.write("ranges", "2500 3130\n");
    for flags in ["", "--epoch 1s", "--decimate 2"] {
        directory.run_corral(&format!(
            "correlate in.npy --rate 200 --measure orthogonal-envelope --frequencies 20-45 --filter-order 8 \
             --ranges ranges {flags} --out out --force"
        ));
        assert_values(
            &read_correlations(&directory, "out")[0],
            &[0.0, 1.0, 1.0],
            flags,
        );
    }
}

#[test]
fn kept_spectra_average_to_the_band_and_are_nan_for_invalid_channels() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(4, 2000);
    recording.set_samples(3, 0..1000, 5.0);
    recording.set_samples(0, [1500], f64::INFINITY);
    // A channel that is constant within each epoch has no spectrum either.
    for epoch in 10..20 {
        recording.set_samples(1, epoch * 100..(epoch + 1) * 100, epoch as f64);
    }
    directory.write("in.npy", recording.encode_npy(|value| value as f32));
    directory.run_corral(
        "correlate in.npy --rate 100 --measure pli --frequencies 8-10 --window 10s --step 10s --keep-spectra --out out",
    );
    assert_eq!(
        directory.read_column("out/frequencies.csv", "frequency_hz"),
        [8.0, 9.0, 10.0]
    );
    assert_eq!(
        directory.read_column("out/windows.csv", "nan_channels"),
        [1.0, 2.0]
    );
    let bytes = directory.read("out/spectra.npy");
    let spectra = npyz::NpyFile::new(&bytes[..]).unwrap();
    assert_eq!(spectra.shape(), [2, 3, 6]);
    let spectra: Vec<f32> = spectra.into_vec().unwrap();
    let valid_pairs: [&[usize]; 2] = [&[0, 1, 3], &[5]];
    for (window, values) in read_correlations(&directory, "out").iter().enumerate() {
        for (pair, value) in values.iter().enumerate() {
            let bins = [0, 1, 2].map(|bin| spectra[(window * 3 + bin) * 6 + pair]);
            if valid_pairs[window].contains(&pair) {
                assert!((bins.iter().sum::<f32>() / 3.0 - value).abs() < 1e-6);
            } else {
                assert!(value.is_nan() && bins.iter().all(|bin| bin.is_nan()));
            }
        }
    }
}

#[test]
fn overlapping_windows_equal_each_window_alone() {
    let directory = create_noise_directory(3, 3000);
    let command =
        "correlate in.npy --rate 100 --measure wpli --frequencies 8-13 --epoch 90 --force";
    directory.run_corral(&format!("{command} --window 500 --step 135 --out sliding"));
    let sliding = read_correlations(&directory, "sliding");
    for window in [0, 7, 18] {
        directory.write(
            "ranges",
            format!("{} {}\n", window * 135, window * 135 + 500),
        );
        directory.run_corral(&format!("{command} --ranges ranges --out out"));
        assert_eq!(read_correlations(&directory, "out")[0], sliding[window]);
    }
}
