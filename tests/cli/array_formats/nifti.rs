//! NIfTI volumes and their BIDS sidecars.

use corral_dataset::{Dtype, ImageGrid};
use serde_json::{Value, json};

use super::assertions::{
    assert_copy_is_complete, assert_truncation_is_reported, get_info, list_finding_kinds,
};
use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations};

/// The `xyzt_units` codes of NIfTI.
const NO_UNIT: u8 = 0;
const SECONDS: u8 = 8;
const MILLISECONDS: u8 = 16;
const HERTZ: u8 = 32;

/// Returns the 20 volumes of `TestRecording::random`, with `pixdim[4]` and its unit.
fn encode_nifti(time_step: f64, unit: u8) -> Vec<u8> {
    let grid = ImageGrid {
        size: vec![2; 3],
        ..ImageGrid::default()
    };
    let mut bytes = grid.encode_nifti_header(Dtype::Float32, 20, Some(time_step));
    bytes[123] = unit;
    bytes.extend(TestRecording::random(8, 20).encode_raw(|sample| (sample as f32).to_le_bytes()));
    bytes
}

#[test]
fn repetition_time_is_right_or_an_error_in_correlate_and_fmri() {
    let directory = TestDirectory::new();
    let two_seconds = r#"{"RepetitionTime": 2.0}"#;
    for (time_step, unit, sidecar, expected) in [
        (2.0, SECONDS, "{}", Ok(None)),
        (2000.0, MILLISECONDS, two_seconds, Ok(None)),
        (1.0, NO_UNIT, two_seconds, Ok(None)),
        (2000.0, NO_UNIT, two_seconds, Ok(None)),
        (
            0.0,
            SECONDS,
            "\u{feff}{\"RepetitionTime\": \"2\"}",
            Ok(None),
        ),
        (2000.0, SECONDS, two_seconds, Ok(Some("inconsistent"))),
        (2.0, MILLISECONDS, two_seconds, Ok(Some("inconsistent"))),
        (1.0, NO_UNIT, "{}", Err("the header does not give it")),
        (2.0, NO_UNIT, "{}", Err("the header gives 2 without a unit")),
        (2.0, HERTZ, "{}", Err("unit is not a time")),
        (2.5, SECONDS, two_seconds, Err("2.5 s, and bold.json 2 s")),
        (
            2.5,
            NO_UNIT,
            two_seconds,
            Err("2.5 without a unit, and bold.json 2 s"),
        ),
        (
            2.0,
            SECONDS,
            r#"{"RepetitionTime": 2000}"#,
            Err("bold.json 2000 s"),
        ),
        (
            2.0,
            SECONDS,
            r#"{"VolumeTiming": [0, 3, 9]}"#,
            Err("unevenly spaced"),
        ),
        (2.0, SECONDS, "{", Err("not valid JSON")),
    ] {
        directory.write("bold.nii", encode_nifti(time_step, unit));
        directory.write("bold.json", sidecar);
        let correlate = "correlate bold.nii --window 10s --step 10s --out out --force";
        let fmri = "fmri bold.nii --no-clusters --mask-threshold=-1e9 --out maps --force";
        let mut flags = ["", ""];
        if let Err(reason) = expected {
            directory.assert_fails(correlate, 2, "--rate");
            directory
                .run_corral("info bold.nii")
                .assert_output_contains(reason);
            directory
                .spawn_corral(fmri)
                .expect_exit(2)
                .assert_output_contains(reason)
                .assert_output_contains("--tr");
            flags = ["--rate 0.5", "--tr 2s"];
        }
        directory.run_corral(&format!("{correlate} {}", flags[0]));
        assert_correlations(
            &directory,
            &TestRecording::random(8, 20).compute_correlations(5, 5),
            1e-5,
        );
        directory
            .run_corral(&format!("{fmri} {}", flags[1]))
            .assert_output_contains("one every 2 s");
        assert_eq!(
            list_finding_kinds(&directory.read_json("maps/run.json")),
            Vec::from_iter(expected.unwrap_or_default()),
            "{time_step} in unit {unit}, with {sidecar}"
        );
    }
}

#[test]
fn most_specific_bids_sidecar_gives_the_repetition_time() {
    let directory = TestDirectory::new();
    let image = "bids/sub-01/ses-a/func/sub-01_ses-a_task-rest_bold.nii";
    directory.write(image, encode_nifti(1.0, NO_UNIT));
    directory.write(&image.replace(".nii", ".json"), r#"{"EchoTime": 0.03}"#);
    for (sidecar, seconds, expected_rate) in [
        ("task-rest_bold.json", 1.0, Value::Null),
        ("bids/task-other_bold.json", 1.0, Value::Null),
        ("bids/task-rest_bold.json", 2.0, json!(0.5)),
        ("bids/sub-01/sub-01_task-rest_bold.json", 4.0, json!(0.25)),
    ] {
        directory.write(sidecar, json!({"RepetitionTime": seconds}).to_string());
        assert_eq!(
            get_info(&directory, image)["rate_hz"],
            expected_rate,
            "{sidecar}"
        );
    }
}

#[test]
fn copy_includes_the_sidecar() {
    let directory = TestDirectory::new();
    directory.write("bold.nii", encode_nifti(1.0, NO_UNIT));
    directory.write("bold.json", r#"{"RepetitionTime": 2}"#);
    assert_copy_is_complete(&directory, "bold.nii", "new/renamed.nii");
}

#[test]
fn truncated_scan_gives_its_whole_volumes() {
    let directory = TestDirectory::new();
    directory.write("bold.nii", encode_nifti(2.0, SECONDS));
    assert_truncation_is_reported(&directory, "bold.nii", None);
}

#[test]
fn first_volume_is_at_toffset_in_the_unit_of_the_time_step() {
    const TOFFSET_POSITION: usize = 136;
    let directory = TestDirectory::new();
    let two_seconds = r#"{"RepetitionTime": 2}"#;
    for (time_step, unit, sidecar, offset, expected_seconds) in [
        (2.0, SECONDS, "{}", 10.1_f32, 10.1),
        (2.0, SECONDS, "{}", -4.0, -4.0),
        (2.0, SECONDS, "{}", f32::NAN, 0.0),
        (2000.0, MILLISECONDS, "{}", 500.0, 0.5),
        (2000.0, SECONDS, two_seconds, 500.0, 0.5),
        (2000.0, NO_UNIT, two_seconds, 500.0, 0.5),
        (0.0, SECONDS, two_seconds, 3.0, 3.0),
        (1.0, NO_UNIT, two_seconds, 3.0, 0.0),
    ] {
        let mut bytes = encode_nifti(time_step, unit);
        bytes[TOFFSET_POSITION..][..4].copy_from_slice(&offset.to_le_bytes());
        directory.write("bold.nii", bytes);
        directory.write("bold.json", sidecar);
        let output =
            directory.run_corral("correlate bold.nii --window 10 --step 10 --out out --force");
        assert_eq!(
            directory.read_column("out/windows.csv", "start_s"),
            [expected_seconds, expected_seconds + 20.0],
            "{offset} in unit {unit}, with {sidecar}"
        );
        assert_eq!(output.stdout.contains("toffset is 3"), time_step == 1.0);
    }
}
