//! MATLAB files: plain arrays, FieldTrip structures and EEGLAB datasets.

use serde_json::json;

use super::assertions::{
    assert_copy_is_complete, assert_matches_reference, assert_rejected, assert_study_streams,
    assert_truncation_is_reported, copy_fixtures, get_info,
};

#[test]
fn recordings_match_mne_and_scipy() {
    assert_matches_reference("matlab");
}

#[test]
fn another_array_never_replaces_the_recording() {
    let directory = copy_fixtures();
    for name in [
        "logical",
        "logical_v73",
        "complex",
        "complex_v73",
        "sparse",
        "vectors",
    ] {
        directory
            .spawn_corral(&format!("correlate {name}.mat --out out"))
            .expect_exit(2)
            .assert_output_contains("--stream")
            .assert_output_contains("signal");
    }
    directory.assert_fails(
        "info sparse.mat --stream signal",
        1,
        "signal is a sparse array",
    );
    directory.assert_fails(
        "info complex_v73.mat --stream signal",
        1,
        "signal is a complex array",
    );

    std::fs::remove_file(directory.path("eeglab_split.fdt")).unwrap();
    directory.assert_fails(
        "info eeglab_split.set",
        1,
        "eeglab_split.fdt, which is missing",
    );
}

#[test]
fn contradiction_names_the_cause_and_the_flag() {
    let directory = copy_fixtures();
    assert_rejected(
        &directory,
        &[
            (
                "fieldtrip_wrong_rate.mat",
                2,
                "500 Hz, but its times have a rate of 100 Hz",
            ),
            ("eeglab_v5.set --time-axis 0", 2, "leave out --time-axis 0"),
            ("fieldtrip.mat --time-axis 0", 2, "leave out --time-axis 0"),
        ],
    );
    let info = get_info(&directory, "fieldtrip_wrong_rate.mat --rate 8");
    assert_eq!(info["rate_hz"], 8.0);
}

#[test]
fn auxiliary_channel_keeps_its_index_and_can_be_picked() {
    let info = get_info(&copy_fixtures(), "eeglab_v5.set --pick 1,2");
    assert_eq!(info["labels"], json!(["EXG1", "C3"]));
    assert_eq!(info["kinds"], json!(["auxiliary", "neural"]));
}

#[test]
fn set_and_fdt_files_are_one_recording() {
    let directory = copy_fixtures();
    assert_copy_is_complete(&directory, "eeglab_split.set", "new/first.set");
    assert_copy_is_complete(&directory, "eeglab_split.set", "new/second.set");
    assert_study_streams(&directory, "new", &["", ""]);
}

#[test]
fn size_of_fdt_file_is_checked_against_the_header() {
    let directory = copy_fixtures();
    assert_truncation_is_reported(&directory, "eeglab_split.fdt", None);
    directory.write("eeglab_split.fdt", [0; 5 * 90 * 4]);
    directory.assert_fails(
        "info eeglab_split.set",
        1,
        "4 channels x 90 samples of float32",
    );
}
