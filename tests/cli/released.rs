//! Run directories made by released versions, which must open in every later one.
//!
//! `scripts/releases/fixtures.py` made `tests/released/1` with commit 57b43f7. Never regenerate it.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::Value;
use walkdir::WalkDir;

use crate::harness::{TestDirectory, repository_root};

/// The directory that the fixtures name as their own.
const RECORDED_ROOT: &str = "/data";
/// The modification time that the fixtures record for their inputs. Git does not keep it.
const INPUT_MODIFIED_UNIX: u64 = 1_799_083_200;
/// Jobs whose results are the same bytes on every CPU.
const EXACT_JOBS: [&str; 7] = [
    "correlate",
    "networks",
    "run",
    "spikes",
    "stack",
    "study",
    "tiled",
];

/// Copies the fixtures of format 1 to a temporary directory, as if they had been made there.
fn install_fixtures() -> TestDirectory {
    let directory = TestDirectory::new();
    let root = directory.path("").canonicalize().unwrap();
    let source = repository_root().join("tests/released/1");
    for entry in WalkDir::new(&source) {
        let entry = entry.unwrap();
        if !entry.file_type().is_file() {
            continue;
        }
        let name = entry.path().strip_prefix(&source).unwrap();
        let name = name.to_str().unwrap();
        let mut contents = fs::read(entry.path()).unwrap();
        if name.ends_with("run.json") || name.ends_with("recordings.csv") {
            let text = String::from_utf8(contents).unwrap();
            contents = text.replace(RECORDED_ROOT, root.to_str().unwrap()).into();
        }
        directory.write(name, contents);
        let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(INPUT_MODIFIED_UNIX);
        let file = File::open(directory.path(name)).unwrap();
        file.set_modified(modified).unwrap();
    }
    directory
}

/// Resumes `interrupted/<job>`, and asserts that it computes none of its committed partitions again.
#[track_caller]
fn resume_without_recomputing(directory: &TestDirectory, job: &str) {
    let manifest_name = format!("interrupted/{job}/run.json");
    let get_count = |value: &Value| value.as_u64().unwrap();
    let before = directory.read_json(&manifest_name);
    assert_eq!(before["state"], "interrupted", "{job}");

    directory.run_corral(&format!("resume interrupted/{job} --local 1"));

    let after = directory.read_json(&manifest_name);
    assert_eq!(after["state"], "done", "{job}");
    assert_eq!(
        get_count(&after["agents"][0]["partitions_done"]),
        get_count(&after["partitions"]["total"]) - get_count(&before["partitions"]["done"]),
        "partitions computed for {job}"
    );
}

/// Asserts that the result `actual` has the bytes of the released result `expected`.
///
/// The exceptions are two tables of a run on spikes. They may have more columns, and the release
/// counted silent channels as flat. No fixture has a channel that is flat. The summaries of a study
/// also gain lines on bursts.
#[track_caller]
fn assert_matches_release(directory: &TestDirectory, actual: &str, expected: &str) {
    let has_spikes = directory
        .path(expected)
        .with_file_name("spikes.csv")
        .exists();
    let flat_column = match expected.rsplit('/').next() {
        Some("channels.csv") if has_spikes => "constant_windows",
        Some("windows.csv") if has_spikes => "flat_channels",
        Some("recordings.csv") => {
            let text = directory.read_text(actual);
            let is_on_bursts =
                |line: &&str| line.contains(" channel burst") || line.contains(" network burst");
            let released_lines =
                Vec::from_iter(text.split("; ").filter(|line| !is_on_bursts(line)));
            assert_eq!(released_lines.join("; "), directory.read_text(expected));
            return;
        }
        _ => return directory.assert_same_bytes(actual, expected),
    };
    let read_cells = |name: &str, column: &str| {
        let lines = directory.read_lines(name);
        let index = lines[0].split(',').position(|heading| heading == column);
        let get_cell = |line: &String| line.split(',').nth(index.unwrap()).unwrap().to_owned();
        Vec::from_iter(lines[1..].iter().map(get_cell))
    };
    let released_header = &directory.read_lines(expected)[0];
    assert!(
        directory.read_text(actual).starts_with(released_header),
        "{actual} must start with the columns {released_header}"
    );
    for column in released_header.split(',') {
        let actual_column = match column {
            "constant_windows" => "silent_windows",
            "flat_channels" => "nan_channels",
            _ => column,
        };
        assert_eq!(
            read_cells(actual, actual_column),
            read_cells(expected, column),
            "{column} of {actual}"
        );
    }
    assert!(
        read_cells(actual, flat_column)
            .iter()
            .all(|cell| cell == "0"),
        "{actual}"
    );
}

fn read_floats(directory: &TestDirectory, name: &str) -> Vec<f32> {
    let bytes = directory.read(name);
    npyz::NpyFile::new(&bytes[..]).unwrap().into_vec().unwrap()
}

#[test]
fn finished_runs_count_as_done_and_keep_their_values() {
    let directory = install_fixtures();
    let pristine = install_fixtures();
    for job in EXACT_JOBS.into_iter().chain(["fmri", "migrate"]) {
        let status = directory.run_corral(&format!("status finished/{job} --json"));
        let status: Value = serde_json::from_str(&status.stdout).unwrap();
        assert_eq!(status["state"], "done", "{job}");

        directory.run_corral(&format!("resume finished/{job}"));
        let manifest = pristine.read_json(&format!("finished/{job}/run.json"));
        for name in manifest["results"].as_array().unwrap() {
            let name = name.as_str().unwrap();
            // These hold the path of the temporary directory.
            if !name.ends_with("run.json") && name != "recordings.csv" {
                let name = format!("finished/{job}/{name}");
                // `resume` writes the tables again, except those of a study's recordings.
                if job == "spikes" {
                    assert_matches_release(
                        &directory,
                        &name,
                        pristine.path(&name).to_str().unwrap(),
                    );
                } else {
                    assert!(directory.read(&name) == pristine.read(&name), "{name}");
                }
            }
        }
    }
}

#[test]
fn interrupted_runs_resume_to_the_released_bytes() {
    let directory = install_fixtures();
    for job in EXACT_JOBS {
        resume_without_recomputing(&directory, job);
        let manifest = directory.read_json(&format!("finished/{job}/run.json"));
        for name in manifest["results"].as_array().unwrap() {
            let name = name.as_str().unwrap();
            if !name.ends_with("run.json") {
                assert_matches_release(
                    &directory,
                    &format!("interrupted/{job}/{name}"),
                    &format!("finished/{job}/{name}"),
                );
            }
        }
    }
}

#[test]
fn interrupted_run_is_recomputed_if_its_input_is_now_read_differently() {
    let directory = install_fixtures();
    // The release formed the reference from the picked channels alone.
    directory.run_corral(
        "correlate inputs/study/a.npy --rate 1000 --window 200 --threshold 0.3 --pick 0,1 \
         --reference average --out expected",
    );
    let mut manifest = directory.read_json("interrupted/correlate/run.json");
    manifest["job"] = directory.read_json("expected/run.json")["job"].take();
    directory.write("interrupted/correlate/run.json", manifest.to_string());
    directory
        .run_corral("resume interrupted/correlate --local 1")
        .assert_output_contains("all of it will be computed again");
    directory.assert_same_results("interrupted/correlate", "expected");
}

#[test]
fn finished_run_is_kept_if_its_input_may_now_be_read_differently() {
    let directory = TestDirectory::new();
    directory.write("in.csv", "a,b\n1,2\n2,1\n4,7\n");
    directory.run_corral("correlate in.csv --out out");
    // The release wrote no plan hash.
    let mut manifest = directory.read_json("out/run.json");
    manifest["plan_hash"].take();
    directory.write("out/run.json", manifest.to_string());
    let output = directory.run_corral("resume out");
    output.assert_output_contains("may have read its input differently");
    output.assert_output_contains("already done");
    assert_eq!(directory.read_json("out/run.json"), manifest);
}

#[test]
fn interrupted_fmri_run_resumes_to_the_released_clusters() {
    let directory = install_fixtures();
    resume_without_recomputing(&directory, "fmri");
    for name in ["clusters.nii.gz", "mask.nii.gz"] {
        directory.assert_same_bytes(
            &format!("interrupted/fmri/{name}"),
            &format!("finished/fmri/{name}"),
        );
    }
}

#[test]
fn interrupted_fmri_run_is_recomputed_if_its_scan_has_a_sidecar() {
    let directory = install_fixtures();
    directory.write("inputs/bold.json", r#"{"TaskName": "rest"}"#);
    directory
        .run_corral("resume interrupted/fmri --local 1")
        .assert_output_contains("all of it will be computed again");
    directory.assert_same_bytes("interrupted/fmri/mask.nii.gz", "finished/fmri/mask.nii.gz");
}

#[test]
fn interrupted_migration_resumes_to_the_released_image() {
    let directory = install_fixtures();
    resume_without_recomputing(&directory, "migrate");
    let actual = read_floats(&directory, "interrupted/migrate/image.npy");
    let expected = read_floats(&directory, "finished/migrate/image.npy");
    // The FFT's rounding depends on the CPU; docs/seismic.md gives this tolerance.
    let peak = expected.iter().map(|value| value.abs()).fold(0.0, f32::max);
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.iter().zip(&expected) {
        assert!(
            (actual - expected).abs() <= 1e-5 * peak,
            "{actual} {expected}"
        );
    }
}

#[test]
fn striped_copy_reads_back_and_interrupted_copy_resumes() {
    let directory = install_fixtures();
    directory.run_corral("copy finished/striped plain.npy");
    directory.assert_same_bytes("plain.npy", "inputs/study/a.npy");

    resume_without_recomputing(&directory, "copy");
    for stripe in 0..3 {
        directory.assert_same_bytes(
            &format!("interrupted/striped.{stripe}"),
            &format!("finished/striped.{stripe}"),
        );
    }
}

#[test]
fn finished_networks_are_reported_and_exported_with_all_their_edges() {
    let directory = install_fixtures();
    for job in ["correlate", "networks", "spikes", "study/a", "tiled"] {
        let edge_counts = directory.read_column(&format!("finished/{job}/metrics.csv"), "edges");
        directory.run_corral(&format!(
            "export finished/{job} --to csv --out edges.csv --force"
        ));
        let exported_count = directory.read_column("edges.csv", "r").len();
        assert_eq!(
            exported_count as f64,
            edge_counts.iter().sum::<f64>(),
            "{job}"
        );

        let manifest = directory.read_json(&format!("finished/{job}/run.json"));
        let report = directory.render_report(&format!("finished/{job}"));
        assert_eq!(report["summary"], manifest["summary"], "{job}");
    }
}

#[test]
fn finished_images_are_reported() {
    let directory = install_fixtures();
    for job in ["fmri", "migrate", "stack"] {
        let manifest = directory.read_json(&format!("finished/{job}/run.json"));
        let report = directory.render_report(&format!("finished/{job}"));
        assert_eq!(report["summary"], manifest["summary"], "{job}");
    }
}

#[test]
fn stored_correlations_equal_their_closed_form() {
    let directory = install_fixtures();
    // The channels are a square wave, that plus an orthogonal one, and the first one's negative.
    directory.run_corral("export finished/waves --to csv --out edges.csv");
    let correlations = directory.read_column("edges.csv", "r");
    let correlations: Vec<f32> = correlations.iter().map(|&r| r as f32).collect();
    assert_eq!(correlations, [0.5_f32.sqrt(); 2]);

    directory.run_corral("networks finished/waves --threshold 0.9 --sign negative --out opposed");
    assert_eq!(
        directory.read_column("opposed/metrics.csv", "edges"),
        [1.0; 2]
    );
}

#[test]
fn newer_format_is_refused() {
    let directory = install_fixtures();
    let manifest = directory.read_text("finished/waves/run.json");
    directory.write(
        "finished/waves/run.json",
        manifest.replace("\"format\": 1", "\"format\": 2"),
    );
    for command in ["status", "report", "resume"] {
        directory.assert_fails(
            &format!("{command} finished/waves"),
            1,
            "has format 2, and this corral reads format 1",
        );
    }
}

#[test]
fn recording_added_to_interrupted_study_keeps_its_partitions() {
    let directory = install_fixtures();
    directory.write("c.npy", directory.read("inputs/study/b.npy"));
    directory
        .run_corral(
            "correlate c.npy --rate 1000 --spike-threshold 4 --window 400 --threshold 0.3 \
             --band none --min-rate 0 --no-waveforms --out interrupted/study",
        )
        .assert_output_contains("3 new");
    let manifest = directory.read_json("interrupted/study/run.json");
    let total = manifest["partitions"]["total"].as_u64().unwrap();
    assert_eq!(manifest["agents"][0]["partitions_done"], total - 5);
    for (name, expected_name) in [("a", "a"), ("b", "b"), ("c", "b")] {
        let manifest = directory.read_json(&format!("finished/study/{expected_name}/run.json"));
        for result in manifest["results"].as_array().unwrap() {
            let result = result.as_str().unwrap();
            assert_matches_release(
                &directory,
                &format!("interrupted/study/{name}/{result}"),
                &format!("finished/study/{expected_name}/{result}"),
            );
        }
    }
}

#[test]
fn finished_study_gains_joint_tables_and_takes_a_manifest() {
    let directory = install_fixtures();
    let metrics = directory.read("finished/study/metrics.csv");
    directory.run_corral("export finished/study --to csv");
    directory.run_corral("networks finished/study --density 0.5 --out networks");
    directory
        .run_corral("resume finished/study")
        .assert_output_contains("0 new, and 2 done");
    assert!(directory.read("finished/study/metrics.csv") == metrics);
    assert_eq!(
        directory.read_column("finished/study/summary.csv", "window_count"),
        [3.0, 1.0]
    );

    directory.write("c.npy", directory.read("inputs/study/b.npy"));
    directory.write("study.csv", "path,age\ninputs/study,14\nc.npy,21\n");
    directory
        .run_corral(
            "correlate --manifest study.csv --rate 1000 --spike-threshold 4 --window 400 \
             --threshold 0.3 --band none --min-rate 0 --no-waveforms --out finished/study",
        )
        .assert_output_contains("1 new, and 2 done");
    assert_eq!(
        directory.read_column("finished/study/summary.csv", "age"),
        [14.0, 14.0, 21.0]
    );
    assert_eq!(
        directory
            .read_column("finished/study/nodes.csv", "channel")
            .len(),
        12
    );
}
