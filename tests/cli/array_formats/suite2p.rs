//! The output directory of suite2p.

use npyz::Order;
use serde_json::Value;

use super::assertions::{
    assert_copy_is_complete, assert_matches_reference, assert_rejected, assert_study_streams,
    copy_fixtures, get_info, list_finding_kinds,
};
use crate::oracle::encode_npy;

#[test]
fn traces_match_roiextractors() {
    assert_matches_reference("suite2p");
}

#[test]
fn traces_are_never_transposed_or_replaced() {
    let directory = copy_fixtures();
    directory.write("F.npy", directory.read("suite2p/plane0/F.npy"));
    std::fs::remove_file(directory.path("suite2p/plane1/F.npy")).unwrap();
    assert_rejected(
        &directory,
        &[
            ("F.npy", 2, "give --time-axis 1 if each row is a cell"),
            (
                "suite2p/plane0/F.npy --time-axis 0",
                2,
                "leave out --time-axis 0",
            ),
        ],
    );
    directory.assert_fails("info suite2p/plane1", 1, "F.npy");
    assert_eq!(get_info(&directory, "F.npy --time-axis 1")["channels"], 16);
}

#[test]
fn rois_that_are_not_cells_can_be_picked() {
    let info = get_info(&copy_fixtures(), "suite2p/plane0 --pick 0-15");
    assert_eq!(info["channels"], 16);
}

#[test]
fn planes_are_the_recordings_of_a_study() {
    assert_study_streams(&copy_fixtures(), "suite2p", &["plane0", "plane1"]);
}

#[test]
fn copy_includes_the_classification_and_the_settings() {
    let directory = copy_fixtures();
    assert_copy_is_complete(&directory, "suite2p/plane0/F.npy", "first/F.npy");
    assert_copy_is_complete(&directory, "suite2p/combined/F.npy", "second/F.npy");
}

#[test]
fn damaged_metadata_is_reported() {
    let directory = copy_fixtures();
    directory.write(
        "suite2p/plane0/ops.npy",
        &directory.read("suite2p/plane0/ops.npy")[..300],
    );
    let info = get_info(&directory, "suite2p/plane0");
    assert_eq!(info["rate_hz"], Value::Null);
    assert_eq!(list_finding_kinds(&info), ["inconsistent", "bad_channels"]);
    directory.write(
        "suite2p/plane0/iscell.npy",
        encode_npy(&[3, 2], Order::C, [1.0; 6]),
    );
    directory.assert_fails(
        "info suite2p/plane0",
        1,
        "classifies 3 ROIs, but there are traces for 16",
    );
}
