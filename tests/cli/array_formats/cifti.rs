//! CIFTI-2.

use super::assertions::{assert_matches_reference, assert_rejected, copy_fixtures};

#[test]
fn series_and_atlases_match_nibabel() {
    assert_matches_reference("cifti");
}

#[test]
fn connectivity_matrix_and_incompatible_atlas_are_rejected() {
    assert_rejected(
        &copy_fixtures(),
        &[
            (
                "network.pconn.nii",
                1,
                "neither a time series nor a single map",
            ),
            (
                "rest.dtseries.nii --atlas other_mesh.dlabel.nii",
                2,
                "7 vertices",
            ),
            (
                "rest.dtseries.nii --mask mask_bits.tif",
                2,
                "not a single dense CIFTI map",
            ),
        ],
    );
}
