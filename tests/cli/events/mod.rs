//! `--events`: windows around events, and the results for each condition.

mod across_trials;
mod results;
mod selection;
mod study;

use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, read_correlations, read_npy};

/// The type, description, first frame and length of each marker of [`write_recording`].
const MARKERS: [(&str, &str, usize, usize); 9] = [
    ("Stimulus", "S  1", 5, 1),
    ("Stimulus", "S  2", 100, 1),
    ("Stimulus", "S  1", 200, 1),
    ("Response", "R  1", 230, 1),
    ("Stimulus", "S  1", 300, 1),
    ("Bad Interval", "", 330, 10),
    ("Stimulus", "S  2", 400, 1),
    ("Stimulus", "S  1", 420, 1),
    ("Stimulus", "S  2", 590, 1),
];
/// Selects the stimuli of [`MARKERS`], with 10 frames before each and 40 from it.
const STIMULUS_FLAGS: &str = "--events go=S1,stop=S2 --event-span=-0.1s,400ms";

/// Writes 6 s at 100 Hz with [`MARKERS`] as `NAME.vhdr`, and returns the samples.
fn write_recording(directory: &TestDirectory, name: &str, channel_count: usize) -> TestRecording {
    let recording = TestRecording::random(channel_count, 600);
    let channels: String = (1..=channel_count)
        .map(|number| format!("Ch{number}=E{number},,1\n"))
        .collect();
    let header = format!(
        "Brain Vision Data Exchange Header File Version 1.0\n[Common Infos]\nDataFile={name}.eeg\n\
         MarkerFile={name}.vmrk\nDataFormat=BINARY\nDataOrientation=MULTIPLEXED\n\
         NumberOfChannels={channel_count}\nSamplingInterval=10000\n\
         [Binary Infos]\nBinaryFormat=INT_16\n[Channel Infos]\n{channels}"
    );
    let mut markers =
        "Brain Vision Data Exchange Marker File, Version 1.0\n[Marker Infos]\n".to_owned();
    for (number, (marker_type, description, frame, length)) in (1..).zip(MARKERS) {
        markers += &format!(
            "Mk{number}={marker_type},{description},{},{length},0\n",
            frame + 1
        );
    }
    directory.write(&format!("{name}.vhdr"), header);
    directory.write(&format!("{name}.vmrk"), markers);
    let samples = recording.encode_raw(|value| (value as i16).to_le_bytes());
    directory.write(&format!("{name}.eeg"), samples);
    recording
}

/// Returns each row of a CSV file as its cells in `names`, joined by spaces.
fn read_rows(directory: &TestDirectory, path: &str, names: &[&str]) -> Vec<String> {
    let lines = directory.read_lines(path);
    let find_column = |name: &&str| {
        let index = lines[0].split(',').position(|heading| heading == *name);
        index.unwrap_or_else(|| panic!("{path} has no column {name}"))
    };
    let indices: Vec<usize> = names.iter().map(find_column).collect();
    let rows = lines[1..].iter().map(|line| {
        let cells: Vec<&str> = line.split(',').collect();
        Vec::from_iter(indices.iter().map(|&index| cells[index])).join(" ")
    });
    rows.collect()
}

/// Returns `start end event condition event_time_s` for each window of the run in `out`.
fn read_windows(directory: &TestDirectory) -> Vec<String> {
    let names = ["start", "end", "event", "condition", "event_time_s"];
    read_rows(directory, "out/windows.csv", &names)
}

/// Asserts that each row of `condition_means.npy` in `out` is the mean, without NaNs, of the windows
/// that have its condition and time.
#[track_caller]
fn assert_condition_means(directory: &TestDirectory) {
    let key_names = ["condition", "event_time_s"];
    let window_keys = read_rows(directory, "out/windows.csv", &key_names);
    let row_keys = read_rows(directory, "out/conditions.csv", &key_names);
    let matrices = read_correlations(directory, "out");
    let means: Vec<Vec<f32>> = read_npy(directory, "out/condition_means.npy");
    assert_eq!(means.len(), row_keys.len());
    for (key, row) in row_keys.iter().zip(means) {
        let windows = matrices.iter().zip(&window_keys);
        let windows = Vec::from_iter(windows.filter(|(_, other)| *other == key));
        for (pair, actual) in row.into_iter().enumerate() {
            let values = windows.iter().map(|(matrix, _)| f64::from(matrix[pair]));
            let values = Vec::from_iter(values.filter(|value| !value.is_nan()));
            let expected = (values.iter().sum::<f64>() / values.len() as f64) as f32;
            assert!(
                actual == expected || (actual.is_nan() && values.is_empty()),
                "{key}, pair {pair}: the mean is {actual}, expected {expected}"
            );
        }
    }
}

#[test]
#[ignore = "needs Python with MNE, h5py, networkx, pandas and SciPy"]
fn trials_positions_and_exports_match_mne() {
    TestDirectory::new().run_oracle("events.py");
}

#[test]
#[ignore = "needs Python"]
fn eeg_tutorial_recovers_the_simulated_coupling() {
    TestDirectory::new().run_page_examples("tutorial-eeg.md");
}
