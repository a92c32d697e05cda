//! Several values of `--dt` or `--density`, each of which gives an ordinary run in a subdirectory.

use std::fs;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::harness::{REMOTE_ONLY, TestDirectory};
use crate::oracle::TestRecording;

const DETECTION_FLAGS: &str = "--rate 10000 --band 300-3000 --spike-threshold 5";
const LISTED_COMMAND: &str = "correlate spikes.csv --measure sttc --duration 10s";

/// Writes 6 channels of noise at 10 kHz. Every 0.1 s, each spikes with a delay of up to 30 ms.
fn write_signal(directory: &TestDirectory, name: &str, frame_count: usize) {
    let mut generator = SmallRng::seed_from_u64(frame_count as u64);
    let mut channels = vec![vec![0.0; frame_count]; 6];
    for samples in &mut channels {
        samples.fill_with(|| f64::from(generator.random_range(-20..20)));
        for event in samples.as_chunks_mut::<1000>().0 {
            event[generator.random_range(100..400)..][..4].fill(-400.0);
        }
    }
    let channels: Vec<&[f64]> = channels.iter().map(Vec::as_slice).collect();
    let recording = TestRecording::from_channels(&channels);
    directory.write(name, recording.encode_int16_npy());
}

/// Returns a directory with `spikes.csv`: 6 channels that spike within 30 ms of each other.
fn create_directory_with_spikes() -> TestDirectory {
    let mut generator = SmallRng::seed_from_u64(1);
    let mut table = "channel,time_s\n".to_owned();
    for index in 0..6 * 40 {
        let seconds = f64::from(index / 6) * 0.25 + generator.random_range(0.0..0.03);
        table += &format!("{},{seconds:.4}\n", index % 6);
    }
    let directory = TestDirectory::new();
    directory.write("spikes.csv", table);
    directory
}

/// Asserts that `PARENT/FLAG-VALUE` is the run of `command` with `--FLAG VALUE`, for each of `values`.
#[track_caller]
fn assert_variants_match_single_runs(
    directory: &TestDirectory,
    parent: &str,
    command: &str,
    flag: &str,
    values: &[&str],
) {
    for value in values {
        directory.run_corral(&format!("{command} --{flag} {value} --out single --force"));
        let variant = format!("{parent}/{flag}-{value}");
        directory.assert_same_results(&variant, "single");
        let actual = directory.read_json(&format!("{variant}/run.json"));
        let expected = directory.read_json("single/run.json");
        for key in [
            "job",
            "facts",
            "results",
            "checksums",
            "summary",
            "variants",
        ] {
            assert_eq!(actual[key], expected[key], "{key} of {variant}");
        }
    }
}

#[test]
fn each_dt_equals_the_run_with_that_value() {
    let directory = create_directory_with_spikes();
    write_signal(&directory, "signal.npy", 10_000);
    let detected_command = format!("correlate signal.npy {DETECTION_FLAGS}");
    for command in [
        format!("{LISTED_COMMAND} --surrogates 60"),
        format!("{LISTED_COMMAND} --window 4s --tile 3 --density 0.4"),
        format!("{detected_command} --window 0.5s --surrogates 40 --fdr 0.2"),
        format!("{detected_command} --tile 3 --reference median --surrogates 20 --fdr 0.2"),
    ] {
        directory.run_corral(&format!("{command} --dt 25ms,0.01s --out out --force"));
        assert_variants_match_single_runs(&directory, "out", &command, "dt", &["10ms", "25ms"]);
        assert_ne!(
            directory.read("out/dt-10ms/correlations.npy"),
            directory.read("out/dt-25ms/correlations.npy")
        );
    }
    assert_eq!(
        directory.read_json("out/run.json")["variants"],
        json!([
            {"directory": "dt-10ms", "parameter": "dt_s", "value": 0.01},
            {"directory": "dt-25ms", "parameter": "dt_s", "value": 0.025},
        ])
    );
}

#[test]
fn agents_receive_the_recording_once_for_all_values_of_dt() {
    let directory = TestDirectory::new();
    write_signal(&directory, "signal.npy", 60_000);
    let count_bytes_sent = |dt: &str| {
        let arguments = format!("signal.npy {DETECTION_FLAGS} --threshold 0.1 --dt {dt}");
        directory.run_on_streaming_agents("correlate", &arguments, 1);
        directory.read_manifest_count("bytes_sent")
    };
    let single_bytes = count_bytes_sent("25ms");
    fs::rename(directory.path("out"), directory.path("single")).unwrap();
    let variants_bytes = count_bytes_sent("5ms,10ms,25ms");
    directory.assert_same_results("out/dt-25ms", "single");
    // Another value adds only the partition of its window, and that of its mean matrix.
    let count_partitions = |name: &str| {
        directory.read_json(name)["partitions"]["total"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(
        count_partitions("out/run.json"),
        count_partitions("single/run.json") + 2 * 2
    );
    // Each sample has over 5 bits of noise, and each variant also receives the detected spikes.
    assert!(single_bytes > 6 * 60_000 * 5 / 8, "{single_bytes}");
    assert!(
        variants_bytes < single_bytes + single_bytes / 10,
        "three values took {variants_bytes} bytes, and one took {single_bytes}"
    );
}

#[test]
fn killed_study_with_variants_resumes_on_agents() {
    let directory = TestDirectory::new();
    write_signal(&directory, "data/a.npy", 10_000);
    write_signal(&directory, "data/b.npy", 20_000);
    let flags = format!("{DETECTION_FLAGS} --window 0.5s --threshold 0.1");
    let run = directory.spawn_corral(&format!(
        "correlate data {flags} --dt 10ms,25ms --out out {REMOTE_ONLY}"
    ));
    directory.wait_for_access_file();
    drop(run);
    let run = directory.spawn_corral("resume out");
    let _agent = directory.spawn_agent("--no-direct-read");
    run.expect_exit(0);
    for name in ["a", "b"] {
        let command = format!("correlate data/{name}.npy {flags}");
        let parent = format!("out/{name}");
        assert_variants_match_single_runs(&directory, &parent, &command, "dt", &["10ms", "25ms"]);
    }

    directory.write("out/b/dt-25ms/correlations.npy", "damaged");
    directory
        .run_corral(&format!("correlate data {flags} --dt 10ms,25ms --out out"))
        .assert_output_contains("1 new, and 1 done before");
    directory.assert_same_results("out/b/dt-25ms", "single");
    fs::rename(directory.path("data/a.npy"), directory.path("data/c.npy")).unwrap();
    directory
        .run_corral(&format!("correlate data {flags} --dt 10ms,25ms --out out"))
        .assert_output_contains("a has moved");
    directory
        .run_corral("resume out/a/dt-25ms")
        .assert_output_contains("already done");
    directory.run_corral("report out/a/dt-10ms");
    let other_command = format!("correlate data {flags} --dt 10ms --out out");
    directory
        .spawn_corral(&other_command)
        .expect_exit(2)
        .assert_output_contains(r#"its dt_values is [{"seconds":0.01},{"seconds":0.025}]"#)
        .assert_output_contains("add --force to delete the results of 2 recordings");
    directory.run_corral(&format!("{other_command} --force"));
    assert!(!directory.contains("out/a/dt-10ms"));
}

#[test]
fn each_density_equals_the_run_with_that_value() {
    let directory = create_directory_with_spikes();
    directory.run_corral(&format!(
        "{LISTED_COMMAND} --window 4s --dt 10ms,25ms --out matrices"
    ));
    let command = "networks matrices/dt-25ms --metrics all";
    directory.write("densities.toml", "density = [0.5, \"20%\"]");
    directory.run_corral(&format!("{command} --config densities.toml --out out"));
    assert_variants_match_single_runs(&directory, "out", command, "density", &["0.2", "0.5"]);

    directory.run_corral("networks matrices --metrics all --density 0.2,0.5 --out both");
    directory.assert_same_results("both/dt-25ms/density-0.5", "single");
    assert!(directory.contains("both/dt-10ms/density-0.2/metrics.csv"));
    directory.run_corral("resume both");
    directory.assert_same_results("both/dt-25ms/density-0.5", "single");
}

#[test]
fn subdirectory_is_an_ordinary_run_and_its_parent_names_it() {
    let directory = create_directory_with_spikes();
    let command = format!("{LISTED_COMMAND} --threshold 0.1");
    directory
        .run_corral(&format!("{command} --dt 10ms,25ms --dry-run"))
        .assert_output_contains("dt-25ms: measure:");
    directory
        .run_corral(&format!("{command} --dt 10ms,25ms --out out"))
        .assert_output_contains("  out/dt-25ms\n");
    for arguments in [
        "status out",
        "status out/dt-10ms",
        "report out/dt-10ms",
        "export out/dt-10ms --to csv",
    ] {
        directory.run_corral(arguments);
    }
    for arguments in ["--dt 10ms --out out/dt-10ms", "--dt 25ms,0.01s --out out"] {
        directory
            .run_corral(&format!("{command} {arguments}"))
            .assert_output_contains("already done");
    }
    directory.run_corral("resume out");
    assert!(directory.contains("out/dt-10ms/report.html"));
    let report = directory.render_report("out");
    assert_eq!(
        [0, 1].map(|index| &report["runs"][index]["name"]),
        ["dt-10ms", "dt-25ms"]
    );
}

#[test]
fn damaged_variant_is_repaired() {
    let directory = create_directory_with_spikes();
    let command = format!("{LISTED_COMMAND} --threshold 0.1");
    let repeat_command = || directory.run_corral(&format!("{command} --dt 10ms,25ms --out out"));
    repeat_command();
    directory.write("out/dt-10ms/metrics.csv", "edited");
    repeat_command().assert_output_contains("its modified version is saved");
    fs::remove_dir_all(directory.path("out/dt-25ms")).unwrap();
    repeat_command();
    assert_variants_match_single_runs(&directory, "out", &command, "dt", &["10ms", "25ms"]);
}

#[test]
fn another_list_needs_force_which_deletes_only_the_files_of_the_run() {
    let directory = create_directory_with_spikes();
    let command = format!("{LISTED_COMMAND} --out out");
    directory.run_corral(&format!("{command} --dt 5ms,10ms,25ms"));
    directory.run_corral("report out/dt-5ms");
    directory.run_corral("export out/dt-5ms --to mat");
    directory.write("out/dt-25ms/notes.txt", "notes");
    for flags in ["--dt 5ms,50ms", "--dt 5ms", ""] {
        directory.assert_fails(
            &format!("{command} {flags}"),
            2,
            "it has the variants dt-5ms, dt-10ms, dt-25ms",
        );
    }
    directory.run_corral(&format!("{command} --dt 10ms,50ms --force"));
    assert!(!directory.contains("out/dt-5ms"));
    assert_eq!(directory.count_entries("out/dt-25ms"), 1);
    assert_eq!(directory.read_text("out/dt-25ms/notes.txt"), "notes");

    directory.run_corral(&format!(
        "{LISTED_COMMAND} --window 2s --out out/dt-50ms --force"
    ));
    directory.assert_fails(
        &format!("{command} --force"),
        2,
        "out/dt-50ms holds a separate run",
    );
}

#[test]
fn invalid_lists_are_rejected() {
    let directory = create_directory_with_spikes();
    directory.run_corral(&format!(
        "{LISTED_COMMAND} --dt 1ms,2ms --dt 10ms --out matrices"
    ));
    assert!(directory.contains("matrices/correlations.npy"));
    for (flags, message) in [
        ("--dt 10ms,0.01s", "dt_s = 0.01 is given more than once"),
        (
            "--dt 10ms,100 --rate 10000",
            "dt_s = 0.01 is given more than once",
        ),
        ("--dt 10,25ms", "--dt has no unit (10)"),
        ("--dt 10ms,", "invalid value '' for '--dt"),
        (
            "--dt 10ms,25ms --follow",
            "--follow takes one value of --dt",
        ),
        ("--density 0.1,0.2", "give the list to `corral networks`"),
    ] {
        directory.assert_fails(&format!("{LISTED_COMMAND} {flags} --out out"), 2, message);
    }
    directory.assert_fails(
        "report matrices --density 0.1,0.2",
        2,
        "this command takes one",
    );
    directory.assert_fails(
        "networks matrices --density 0.007,0.7% --out out",
        2,
        "density = 0.007 is given more than once",
    );
    assert!(!directory.contains("out"));
}
