//! `--across-trials`: a condition's trials as the epochs of a spectral measure.

use std::f64::consts::TAU;

use super::{STIMULUS_FLAGS, read_rows, read_windows, write_recording};
use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, assert_correlations, read_npy};

const TRIAL_COUNT: usize = 16;
const JOB: &str = "correlate in.npy --rate 100 --events events.csv --event-span 0,1s \
                   --frequencies 10-10 --across-trials --out out --force";

/// Writes trials of 1 s in which two channels oscillate at 10 Hz. `get_trial` returns a trial's
/// condition, and each channel's phase in cycles.
fn write_trials(directory: &TestDirectory, get_trial: impl Fn(usize) -> (&'static str, [f64; 2])) {
    let mut events = "onset,trial_type\n".to_owned();
    let mut values = Vec::new();
    for trial in 0..TRIAL_COUNT {
        let (condition, phases) = get_trial(trial);
        events += &format!("{trial},{condition}\n");
        for frame in 0..100 {
            values.extend(phases.map(|phase| (TAU * (f64::from(frame) / 10.0 + phase)).cos()));
        }
    }
    let recording = TestRecording {
        channel_count: 2,
        values,
    };
    directory.write("in.npy", recording.encode_npy(|value| value));
    directory.write("events.csv", events);
}

#[test]
fn each_condition_has_the_phase_locking_of_its_trials() {
    let directory = TestDirectory::new();
    // The phase differences are a constant quarter cycle, or 0 and a third of a cycle equally often.
    write_trials(&directory, |trial| {
        let phase = trial as f64 * 0.37;
        match trial % 4 {
            1 => ("varied", [phase, phase]),
            3 => ("varied", [phase, phase + 1.0 / 3.0]),
            _ => ("locked", [phase, phase + 0.25]),
        }
    });
    directory
        .run_corral(&format!("{JOB} --measure plv"))
        .assert_output_contains("16 trials, by trial_type: locked (8), varied (8)");
    assert_correlations(&directory, &[vec![1.0], vec![0.5]], 1e-4);
    assert_eq!(
        read_windows(&directory),
        ["0 100  locked 0.0", "100 200  varied 0.0"]
    );
    assert_eq!(
        directory.read_column("out/conditions.csv", "window_count"),
        [8.0, 8.0]
    );
    directory.assert_same_bytes("out/condition_means.npy", "out/correlations.npy");

    directory.run_corral(&format!("{JOB} --measure plv --window 0.5s --step 0.5s"));
    assert_correlations(
        &directory,
        &[1.0, 1.0, 0.5, 0.5].map(|value| vec![value]),
        1e-3,
    );
    let keys = read_rows(
        &directory,
        "out/windows.csv",
        &["condition", "event_time_s"],
    );
    assert_eq!(
        keys,
        ["locked 0.0", "locked 0.5", "varied 0.0", "varied 0.5"]
    );
}

#[test]
fn coupling_is_significant_but_a_common_response_is_not() {
    let directory = TestDirectory::new();
    write_trials(&directory, |trial| match trial % 2 {
        0 => ("coupled", [0.0, 0.25].map(|lag| trial as f64 * 0.37 + lag)),
        _ => ("evoked", [0.0, 0.25]),
    });
    // `all` and `coupled` have the same first trial.
    let command = format!(
        "{JOB} --measure plv --surrogates 99 --correction none --conditions all=*,coupled,evoked"
    );
    directory.run_corral(&command);
    let p_values: Vec<Vec<f32>> = read_npy(&directory, "out/p_values.npy");
    assert_eq!(p_values, [[0.01], [0.01], [1.0]]);
}

#[test]
fn tiles_bands_and_agents_give_the_same_results() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", 40);
    let arguments = format!(
        "in.vhdr {STIMULUS_FLAGS} --window 30 --across-trials --measure coherence --reference average"
    );
    directory.run_corral(&format!(
        "correlate {arguments} --frequencies beta=20-30 --out whole"
    ));
    let arguments = format!("{arguments} --frequencies beta=20-30,gamma=30-40 --tile 16");
    directory.run_on_streaming_agents("correlate", &arguments, 1);
    directory.assert_same_results("out/beta", "whole");
}

#[test]
fn unsuitable_trials_or_measures_are_refused() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", 3);
    directory.write(
        "blocks.csv",
        "start_s,end_s,condition\n0,1,rest\n1,3,rest\n",
    );
    let command = "correlate in.vhdr --across-trials --out out --force";
    let spectral_command = format!("{command} --measure plv --frequencies 10-20");
    directory.assert_fails(
        &format!("{command} {STIMULUS_FLAGS}"),
        2,
        "does not apply to --measure pearson",
    );
    directory.assert_fails(
        "correlate in.vhdr --ranges blocks.csv --measure plv --frequencies 10-20 --epoch 1s --out out",
        2,
        "help: give --across-trials",
    );
    for (flags, message) in [
        ("", "--across-trials requires --events"),
        ("--ranges blocks.csv", "trials of one length"),
        (
            "--ranges blocks.csv --epoch 0.5s --surrogates 20",
            "shuffles whole trials",
        ),
        (
            "--events 'S*',R1 --event-span 0,0.5",
            "\"Response/R  1\" at 0 s has 1 epoch",
        ),
    ] {
        directory.assert_fails(&format!("{spectral_command} {flags}"), 2, message);
    }
    directory
        .run_corral(&format!(
            "{spectral_command} --ranges blocks.csv --epoch 0.5s"
        ))
        .assert_output_contains("each window has 6 epochs");
}
