//! NumPy's `.npy`.

use super::assertions::{
    assert_matches_reference, assert_rejected, assert_truncation_is_reported, copy_fixtures,
};

#[test]
fn arrays_match_numpy() {
    assert_matches_reference("numpy");
}

#[test]
fn image_series_with_an_unclear_time_axis_needs_the_flag() {
    let help = "--time-axis 0 or --time-axis 2";
    assert_rejected(
        &copy_fixtures(),
        &[
            ("movie_time_last.npy", 2, help),
            ("movie.npy --time-axis 1", 2, help),
        ],
    );
}

#[test]
fn truncated_array_gives_its_whole_frames() {
    assert_truncation_is_reported(&copy_fixtures(), "half.npy", None);
}
