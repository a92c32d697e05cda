//! The observed and invalid intervals of NWB units.

use serde_json::json;

use super::{TOLERANCE, compute_sttc, read_info};
use crate::harness::{TestDirectory, quote_path, repository_root};
use crate::oracle::assert_correlations;

/// Units 0 and 1 were both observed from 10 to 13 s and from 13.5 to 15 s, and unit 2 from 12 to
/// 13 s. The file marks 11 to 11.5 s as invalid.
fn get_session_path() -> String {
    quote_path(&repository_root().join("tests/recordings/nwb_zarr/session.nwb"))
}

#[test]
fn span_is_the_valid_time_in_which_the_selected_units_were_observed() {
    let directory = TestDirectory::new();
    let input = format!("{} --stream /units", get_session_path());
    for (flags, intervals, spike_count) in [
        ("", json!([[12.0, 13.0]]), 3),
        (
            "--drop 2",
            json!([[10.0, 11.0], [11.5, 13.0], [13.5, 15.0]]),
            6,
        ),
        (
            "--drop 2 --keep-invalid",
            json!([[10.0, 13.0], [13.5, 15.0]]),
            7,
        ),
        (
            "--drop 2 --start 12s --duration 2s",
            json!([[12.0, 13.0], [13.5, 14.0]]),
            2,
        ),
    ] {
        let info = read_info(&directory, &format!("{input} {flags}"));
        assert_eq!(info["observed_s"], intervals, "{flags}");
        assert_eq!(info["spikes"], spike_count, "{flags}");
        assert_eq!(info["events"][1]["label"], "trial 0", "{flags}");
    }
    directory.assert_fails(&format!("info {input} --duration 5s"), 2, "is 12 to 13 s");
}

#[test]
fn each_valid_interval_is_a_window() {
    let directory = TestDirectory::new();
    directory
        .run_corral(&format!(
            "correlate {} --measure sttc --pick 0,1 --out out",
            get_session_path()
        ))
        .assert_output_contains("1 spike outside");
    let trains = [vec![10.25, 10.5, 12.0, 14.0], vec![10.25, 11.25, 14.5]];
    let expected =
        [10.0..11.0, 11.5..13.0, 13.5..15.0].map(|span| compute_sttc(&trains, span, TOLERANCE));
    assert_correlations(&directory, &expected, 1e-6);
}
