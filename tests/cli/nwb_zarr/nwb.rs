//! The clock, events, units and channel kinds of NWB files.

use corral_dataset::{LocalFileSystem, read_nwb_trials};
use serde_json::json;

use super::fixtures::{get_fixture_path, get_info};
use crate::harness::{TestDirectory, quote_path};

/// The same session in each container.
const SESSIONS: [&str; 2] = ["session.nwb", "session.nwb.zarr"];

#[test]
fn intervals_are_events_and_invalid_times_can_be_kept() {
    let directory = TestDirectory::new();
    for name in SESSIONS {
        let path = quote_path(&get_fixture_path(name));
        let info = get_info(&directory, &format!("{path} --keep-invalid"));
        assert_eq!(info["segments"], json!([[0, 250]]));
        assert_eq!(info["stream"], "/acquisition/raw");
        let expected_events = json!([
            {"onset_s": 10.0, "duration_s": 2.5, "label": "rest, dark", "invalid": false},
            {"onset_s": 10.2, "duration_s": 0.5, "label": "trial 0", "invalid": false},
            {"onset_s": 11.0, "duration_s": 0.5, "label": "invalid_times 0", "invalid": true},
            {"onset_s": 11.6, "duration_s": 0.5, "label": "trial 1", "invalid": false},
        ]);
        assert_eq!(info["events"], expected_events);
    }
}

#[test]
fn bad_and_auxiliary_electrodes_keep_their_indices_and_can_be_picked() {
    let directory = TestDirectory::new();
    for name in SESSIONS {
        let path = quote_path(&get_fixture_path(name));
        let info = get_info(&directory, &format!("{path} --pick 2,5"));
        assert_eq!(info["labels"], json!(["é3", "é0"]));
        assert_eq!(info["kinds"], json!(["neural", "auxiliary"]));
    }
}

#[test]
fn trials_are_read_on_the_session_clock() {
    for name in SESSIONS {
        let trials = read_nwb_trials(&get_fixture_path(name), None, &LocalFileSystem);
        let trials = trials.unwrap().unwrap();
        let times: Vec<_> = trials
            .iter()
            .map(|trial| (trial.onset_seconds, trial.duration_seconds))
            .collect();
        assert_eq!(times, [(10.2, 0.5), (11.6, 0.5)]);
    }
    let other_file = read_nwb_trials(&get_fixture_path("expected.json"), None, &LocalFileSystem);
    assert_eq!(other_file.unwrap(), None);
}

#[test]
fn each_well_of_a_series_is_a_recording_on_the_clock_of_its_timestamps() {
    let directory = TestDirectory::new();
    let path = quote_path(&get_fixture_path("plate.nwb"));
    let info = get_info(&directory, &format!("{path} --stream raw/wellB"));
    assert_eq!(info["labels"], json!(["3", "4", "5"]));
    assert_eq!(info["segments"], json!([[0, 100], [100, 250]]));
    assert_eq!(info["rate_hz"], 100.0);

    directory.run_corral(&format!("correlate {path} --stream raw/wellB --out well"));
    assert_eq!(
        directory.read_column("well/windows.csv", "start_s"),
        [2.0, 8.0]
    );
    directory.run_corral(&format!("correlate {path} --out study"));
    assert_eq!(directory.read_lines("study/recordings.csv").len(), 3);
}

#[test]
fn units_are_divided_by_well_and_noise_is_left_out() {
    let directory = TestDirectory::new();
    let path = quote_path(&get_fixture_path("plate.nwb"));
    let info = get_info(&directory, &format!("{path} --stream units/wellB"));
    assert_eq!(info["labels"], json!(["4", "5"]));
    assert_eq!(info["left_out"], json!(["3"]));
    // The first spike is in the other well.
    assert_eq!(info["start_s"], 2.0);

    directory.run_corral(&format!("correlate {path} --measure sttc --out study"));
    assert_eq!(directory.read_lines("study/recordings.csv").len(), 3);
}
