//! Cleaning with tiles, on agents, at a store, in a study, and when a run resumes.

use super::fixtures::*;
use crate::harness::TestDirectory;
use crate::oracle::{assert_correlations, read_correlations};

#[test]
fn tiles_and_agents_give_the_same_bytes() {
    let directory = TestDirectory::new();
    write_recording(&directory, 60);
    for flags in ["--threshold 0.9", "--measure spearman", "--taper hann"] {
        let job = format!(
            "in.npy --rate 1 --band 0.05-0.3 {CLEANING_FLAGS} --window 40 --step 8 {flags}"
        );
        directory.run_corral(&format!("correlate {job} --force --out whole"));
        directory.run_on_streaming_agents("correlate", &format!("{job} --tile 48"), 1);
        directory.assert_same_bytes("out/correlations.npy", "whole/correlations.npy");
        directory.assert_same_bytes("out/windows.csv", "whole/windows.csv");
        std::fs::remove_dir_all(directory.path("out")).unwrap();
    }
}

#[test]
fn recording_at_a_store_is_cleaned() {
    let directory = TestDirectory::new();
    let recording = create_recording(&directory, 3);
    directory.write("lab/in.npy", recording.encode_npy(|value| value));
    let _store = directory.spawn_store("lab", "--local 1");
    directory.run_corral(&format!(
        "correlate lab:in.npy --store lab.store.json {CLEANING_FLAGS} --out out"
    ));
    assert_correlations(&directory, &[list_expected_correlations(3)], 1e-6);
}

#[test]
fn run_resumes_only_with_the_same_confounds() {
    let directory = TestDirectory::new();
    write_recording(&directory, 3);
    let job = format!("correlate in.npy {CLEANING_FLAGS} --keep-series --out out");
    directory.run_corral(&job);
    let series = directory.read("out/series.npy");
    std::fs::remove_file(directory.path("out/series.npy")).unwrap();
    directory.run_corral("resume out");
    assert_eq!(directory.read("out/series.npy"), series);
    directory.assert_fails("correlate in.npy --out out", 2, "holds a different run");
    let table = directory.read_text("confounds.tsv");
    directory.write("confounds.tsv", table.replacen("\t0.8", "\t0.2", 1));
    directory.assert_fails(&job, 2, "holds a different run");
}

#[test]
fn run_without_cleaning_resumes_only_without_it() {
    let directory = TestDirectory::new();
    write_recording(&directory, 3);
    directory.run_corral("correlate in.npy --out out");
    directory.run_corral("resume out");
    directory.assert_fails(
        "correlate in.npy --detrend --out out",
        2,
        "holds a different run",
    );
}

#[test]
fn manifest_gives_each_recording_its_confounds() {
    let directory = TestDirectory::new();
    write_recording(&directory, 3);
    directory.write("other.npy", directory.read("in.npy"));
    let table = directory.read_text("confounds.tsv");
    directory.write("other.tsv", table.replace("\t0.8", "\t0.2"));
    directory.write(
        "study.csv",
        "path,confounds\nin.npy,confounds.tsv\nother.npy,other.tsv\n",
    );
    let job =
        "correlate --manifest study.csv --detrend --confound-columns a,b --scrub 0.5 --out study";
    directory.run_corral(job);
    directory.run_corral(&format!("correlate in.npy {CLEANING_FLAGS} --out single"));
    directory.assert_same_results("study/in", "single");
    assert_ne!(
        read_correlations(&directory, "study/other"),
        read_correlations(&directory, "single")
    );
    assert_eq!(
        directory.read_column("study/summary.csv", "censored_samples"),
        [CENSORED_FRAMES.len() as f64, 0.0]
    );

    directory.write("other.tsv", table);
    directory
        .run_corral(job)
        .assert_output_contains("1 new, and 1 done before");
    directory.assert_same_results("study/other", "single");
}

#[test]
fn manifest_with_confounds_for_only_some_recordings_is_rejected() {
    let directory = TestDirectory::new();
    write_recording(&directory, 3);
    directory.write("other.npy", directory.read("in.npy"));
    directory.write(
        "study.csv",
        "path,confounds\nin.npy,confounds.tsv\nother.npy,\n",
    );
    let job = "correlate --manifest study.csv --out study";
    directory.assert_fails(job, 2, "has no confounds, but line 2 has");
    directory.run_corral(&format!("{job} --confounds confounds.tsv"));
}
