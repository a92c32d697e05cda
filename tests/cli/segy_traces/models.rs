//! The headers of a velocity model.

use super::test_file::{TestFile, generate_traces, read_traces};
use crate::harness::TestDirectory;

const MIGRATE: &str =
    "migrate section.sgy --velocity model.sgy --post-stack --spacing 10 --force --out out";
const VELOCITIES: [f32; 5] = [1000.0, 2000.0, 4000.0, 4000.0, 8000.0];

/// Writes `section.sgy`, and returns a model under it whose traces are [`VELOCITIES`].
fn set_up_model(directory: &TestDirectory, interval: u16) -> TestFile {
    directory.write(
        "section.sgy",
        TestFile::from_floats(&generate_traces(4, 20)).encode(),
    );
    let mut model = TestFile::from_floats(&vec![VELOCITIES.to_vec(); 4]);
    model.set_field(3217, interval.to_be_bytes());
    model
}

/// Asserts that every node of the image has the `expected` velocity every `stride` depths.
#[track_caller]
fn assert_velocities(directory: &TestDirectory, stride: usize, expected: &[f32]) {
    for trace in read_traces(directory, "out/velocity.npy") {
        let actual: Vec<f32> = trace
            .iter()
            .step_by(stride)
            .map(|value| value.round())
            .collect();
        assert_eq!(actual, expected);
    }
}

#[test]
fn depth_step_comes_from_the_sample_interval() {
    let directory = TestDirectory::new();
    for (interval, stride) in [(0, 1), (10, 1), (10_000, 1), (20, 2), (20_000, 2)] {
        directory.write("model.sgy", set_up_model(&directory, interval).encode());
        directory.run_corral(MIGRATE);
        assert_velocities(&directory, stride, &VELOCITIES);
    }
}

#[test]
fn migration_stores_typed_findings_about_its_model_and_its_grid() {
    let directory = TestDirectory::new();
    let model = set_up_model(&directory, 20_000).encode();
    directory.write("model.sgy", &model[..model.len() - 4]);
    // At 1000 m/s, nodes that are 10 m apart alias above 25 Hz.
    directory.run_corral(&format!("{MIGRATE} --frequencies 3-40"));
    let manifest = directory.read_json("out/run.json");
    let findings = manifest["findings"].as_array().unwrap();
    let kinds: Vec<_> = findings.iter().map(|finding| &finding["kind"]).collect();
    assert_eq!(kinds, ["truncated", "assumption", "spatial_aliasing"]);
    let message = findings[1]["message"].as_str().unwrap();
    assert!(message.ends_with("a depth step of 20 m"), "{message}");
}

#[test]
fn ambiguous_sample_interval_needs_a_model_spacing() {
    let directory = TestDirectory::new();
    for interval in [300, 4000] {
        directory.write("model.sgy", set_up_model(&directory, interval).encode());
        directory.assert_fails(MIGRATE, 2, "give --model-spacing");
        directory.run_corral(&format!("{MIGRATE} --model-spacing 10,30"));
        assert_velocities(&directory, 3, &VELOCITIES);
    }

    let mut model = set_up_model(&directory, 10);
    model.set_all_traces(117, 20_u16.to_be_bytes());
    directory.write("model.sgy", model.encode());
    directory.assert_fails(MIGRATE, 2, "interval of 10, and its first trace 20");

    // The trace code says that the interval is not a time.
    let mut model = set_up_model(&directory, 4000);
    model.set_all_traces(29, 25_i16.to_be_bytes());
    directory.write("model.sgy", model.encode());
    directory.run_corral(&MIGRATE.replace("--spacing 10", "--spacing 10,2"));
    assert_velocities(&directory, 2, &VELOCITIES);
}

#[test]
fn model_in_feet_needs_its_velocity_unit() {
    let directory = TestDirectory::new();
    let mut model = set_up_model(&directory, 100);
    model.set_field(3255, 2_i16.to_be_bytes());
    directory.write("model.sgy", model.encode());
    let command = MIGRATE.replace("--spacing 10", "--spacing 3.048,15.24");
    directory.assert_fails(&command, 2, "give --model-unit");
    directory.run_corral(&format!("{command} --model-unit ft/s"));
    assert_velocities(&directory, 2, &[305.0, 610.0, 1219.0, 1219.0, 2438.0]);

    directory.write("model.toml", "survey = 'model.sgy'");
    directory.assert_fails(&command.replace("model.sgy", "model.toml"), 2, "in feet");
}

#[test]
fn model_origin_comes_from_its_coordinates() {
    let directory = TestDirectory::new();
    let mut model = set_up_model(&directory, 10);
    for index in 0..4 {
        model.set_trace_field(index, 81, (20 + 10 * index as i32).to_be_bytes());
    }
    directory.write("model.sgy", model.encode());
    for (flags, expected) in [("", 20.0), ("--model-origin 0,0", 0.0)] {
        directory.run_corral(&format!("{MIGRATE} {flags}"));
        directory.run_corral("resume out");
        assert_eq!(
            directory.read_json("out/run.json")["facts"]["origin"][0],
            expected
        );
    }
}

#[test]
fn model_with_a_delay_needs_its_top() {
    let directory = TestDirectory::new();
    let mut model = set_up_model(&directory, 10);
    model.set_all_traces(109, (-20_i16).to_be_bytes());
    directory.write("model.sgy", model.encode());
    directory.assert_fails(MIGRATE, 2, "give --model-top");
    directory.assert_fails(
        &format!("{MIGRATE} --model-top 20"),
        2,
        "does not cover the image",
    );
    directory.run_corral(&format!("{MIGRATE} --model-top -20"));
    assert_velocities(&directory, 1, &VELOCITIES[2..]);
}

#[test]
fn model_traces_are_weighted_and_must_not_be_dead() {
    let directory = TestDirectory::new();
    let mut model = set_up_model(&directory, 10);
    model.set_all_traces(169, 1_i16.to_be_bytes());
    directory.write("model.sgy", model.encode());
    directory.run_corral(MIGRATE);
    assert_velocities(&directory, 1, &VELOCITIES.map(|velocity| velocity / 2.0));

    model.set_each_trace(29, &[1, 2]);
    directory.write("model.sgy", model.encode());
    directory.assert_fails(MIGRATE, 1, "has a dead trace");
}
