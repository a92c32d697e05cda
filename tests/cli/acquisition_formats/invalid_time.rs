//! Windows, ranges and filters around a `BAD` annotation in an EDF+ file.

use std::f64::consts::FRAC_1_SQRT_2;

use super::helpers::{assert_finding, compute_walsh_sample, get_info};
use crate::harness::TestDirectory;
use crate::oracle::{assert_correlations, read_correlations};

const RECORD_COUNT: usize = 12;
const FRAMES_PER_RECORD: usize = 100;
/// The correlations of the channels without the artefact, over any multiple of 4 frames.
const CLEAN_CORRELATIONS: [f64; 3] = [0.0, FRAC_1_SQRT_2, FRAC_1_SQRT_2];

/// Builds 12 s at 100 Hz of two orthogonal waves of amplitude 10, and their sum. From 4 s to 6 s,
/// which an annotation marks as bad, `artefact` is added to all three.
fn build_edf(artefact: f64) -> Vec<u8> {
    let mut header = format!(
        "{:168}01.01.2000.00.00{:<8}{:44}{RECORD_COUNT:<8}{:<8}{:<4}",
        "0",
        5 * 256,
        "EDF+C",
        1,
        4
    );
    for label in ["C3", "C4", "Cz", "EDF Annotations"] {
        header += &format!("{label:16}");
    }
    let limits = [("-32768", 8), ("32767", 8)];
    let fields = [
        &[("", 80), ("uV", 8)][..],
        &limits,
        &limits,
        &[("", 80), ("100", 8), ("", 32)],
    ];
    for (value, width) in fields.concat() {
        header += &format!("{value:width$}").repeat(4);
    }

    let mut file = header.into_bytes();
    for record in 0..RECORD_COUNT {
        let offset = if (4..6).contains(&record) {
            artefact
        } else {
            0.0
        };
        for wave_indices in [&[1][..], &[2], &[1, 2]] {
            for frame in 0..FRAMES_PER_RECORD {
                let waves = wave_indices
                    .iter()
                    .map(|&index| compute_walsh_sample(index, frame));
                file.extend(((10.0 * waves.sum::<f64>() + offset) as i16).to_le_bytes());
            }
        }
        let mut annotations = format!("+{record}\x14\x14\0").into_bytes();
        if record == 0 {
            annotations.extend(b"+4\x152\x14BAD_movement\x14\0");
        }
        annotations.resize(2 * FRAMES_PER_RECORD, 0);
        file.extend(annotations);
    }
    file
}

#[test]
fn windows_and_ranges_avoid_a_bad_annotation() {
    let directory = TestDirectory::new();
    directory.write("a.edf", build_edf(30_000.0));
    directory.write("ranges.csv", "start_s,end_s\n2,8\n10,12\n");
    let cases: [(&str, &[f64], &[f64]); 4] = [
        ("", &[0.0, 6.0], &[4.0, 12.0]),
        ("--window 3s --step 3s", &[0.0, 6.0, 9.0], &[3.0, 9.0, 12.0]),
        ("--ranges ranges.csv", &[10.0], &[12.0]),
        (
            "--ranges ranges.csv --window 1.2s --step 0.8s",
            &[2.0, 2.8, 6.0, 6.8, 10.0, 10.8],
            &[3.2, 4.0, 7.2, 8.0, 11.2, 12.0],
        ),
    ];
    for (flags, start_seconds, end_seconds) in cases {
        directory.run_corral(&format!("correlate a.edf {flags} --out out --force"));
        assert_eq!(
            directory.read_column("out/windows.csv", "start_s"),
            start_seconds,
            "{flags}"
        );
        assert_eq!(
            directory.read_column("out/windows.csv", "end_s"),
            end_seconds,
            "{flags}"
        );
        let expected = vec![CLEAN_CORRELATIONS.to_vec(); start_seconds.len()];
        assert_correlations(&directory, &expected, 1e-6);
    }
    assert_finding(
        &get_info(&directory, "a.edf"),
        "invalid_time",
        "200 of its 1,200",
    );
}

#[test]
fn filters_do_not_read_a_bad_annotation() {
    let directory = TestDirectory::new();
    directory.write("artefact.edf", build_edf(30_000.0));
    directory.write("clean.edf", build_edf(0.0));
    for filter in ["--notch 10", "--band 5-40", "--decimate 2", "--highpass 2"] {
        let flags = format!("{filter} --window 2s --step 2s --force");
        directory.run_corral(&format!("correlate artefact.edf {flags} --out out"));
        directory.run_corral(&format!("correlate clean.edf {flags} --out clean"));
        directory.assert_same_bytes("out/correlations.npy", "clean/correlations.npy");
    }
    // The high-pass filter passes both waves.
    assert_correlations(&directory, &vec![CLEAN_CORRELATIONS.to_vec(); 5], 0.05);

    // Without the annotation, the filter's response to the artefact dominates the window after it.
    directory.run_corral(
        "correlate artefact.edf --highpass 2 --window 2s --step 2s --keep-invalid --out kept",
    );
    assert!(read_correlations(&directory, "kept")[3][0] > 0.99);
}

#[test]
fn keep_invalid_includes_the_annotated_samples() {
    let directory = TestDirectory::new();
    directory.write("a.edf", build_edf(30.0));
    directory.run_corral("correlate a.edf --keep-invalid --out out");
    // The artefact adds a variance of 30^2 * 1/6 * 5/6 = 125, and each wave one of 100.
    let with_sum = (225.0_f64 / 325.0).sqrt();
    assert_correlations(&directory, &[vec![125.0 / 225.0, with_sum, with_sum]], 1e-6);
}

#[test]
fn follow_names_the_flag_that_ignores_a_bad_annotation() {
    let directory = TestDirectory::new();
    directory.write("a.edf", build_edf(30.0));
    let command = "correlate a.edf --follow --follow-timeout 0.1s --window 4s --step 4s --out out";
    directory.assert_fails(command, 1, "add --keep-invalid");
    directory.run_corral(&format!("{command} --keep-invalid"));
    assert_eq!(
        directory.read_column("out/windows.csv", "start_s"),
        [0.0, 4.0, 8.0]
    );
}

#[test]
fn networks_have_the_findings_of_their_matrices() {
    let directory = TestDirectory::new();
    directory.write("a.edf", build_edf(30.0));
    directory.run_corral("correlate a.edf --out out");
    directory
        .run_corral("networks out --threshold 0.5 --out networks")
        .assert_output_contains("200 of its 1,200");
    assert_finding(
        &directory.read_json("networks/run.json"),
        "invalid_time",
        "200 of its 1,200",
    );
}
