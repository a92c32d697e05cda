//! Placement: the results are identical wherever the operator chain is split between sites.

use crate::harness::{REMOTE_ONLY, TestDirectory, wait_until};
use crate::oracle::TestRecording;

const STORE_FLAG: &str = "--store a.store.json";
const COORDINATOR_SITE: &str = "(coordinator)";

/// Writes the recordings of site `a`. Channel 1 is constant for a while, and channel 2 is clipped.
fn create_site_directory(channel_count: usize, frame_count: usize) -> TestDirectory {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(channel_count, frame_count);
    recording.set_samples(1, 2000..6000, 7.0);
    recording.set_samples(2, 7001..7006, 5000.0);
    directory.write("a/in.npy", recording.encode_int16_npy());
    directory.write(
        "a/float.npy",
        recording.encode_npy(|value| value.sqrt() as f32),
    );
    directory
}

/// Asserts that the planner runs the chain up to `operator` at the store, and that the results in
/// `out` equal those of a local run in `expected`.
fn assert_split_after(directory: &TestDirectory, operator: &str, job: &str) {
    let plan = directory
        .run_corral(&format!(
            "correlate a:{job} {STORE_FLAG} --local 2 --dry-run"
        ))
        .stdout;
    assert!(
        plan.lines()
            .any(|line| line.starts_with("chosen") && line.contains(operator)),
        "{job}: {plan}"
    );
    directory.run_corral(&format!("correlate a/{job} --out expected --force"));
    directory.run_corral(&format!(
        "correlate a:{job} {STORE_FLAG} --local 2 --out out --force"
    ));
    directory.assert_same_results("out", "expected");
}

#[test]
fn slow_link_places_all_work_at_store_and_reduces_traffic() {
    let directory = create_site_directory(60, 60_000);
    let _store = directory.spawn_store("a", "--local 1 --link-rate 100K");
    for job in [
        "in.npy --window 9000 --spike-threshold 2 --rate 5000",
        "in.npy --window 20000 --tile 48 --density 0.2",
        "in.npy --window 5000 --decimate 10",
    ] {
        assert_split_after(&directory, "correlate", job);
    }
    let placed_bytes = directory.count_link_bytes("a", COORDINATOR_SITE);
    directory.run_corral(&format!(
        "correlate a:in.npy --window 5000 --decimate 10 {STORE_FLAG} --no-placement --out out --force"
    ));
    directory.assert_same_results("out", "expected");
    assert!(placed_bytes * 5 < directory.count_link_bytes("a", COORDINATOR_SITE));
}

#[test]
fn large_results_are_computed_locally_from_samples_preprocessed_at_store() {
    let directory = create_site_directory(100, 12_345);
    let _store = directory.spawn_store("a", "--local 2 --link-rate 100K");
    directory.write("ranges", "5003 9000\n11 7000\n");
    for job in [
        "in.npy --window 1003 --step 101 --decimate 20 --reference median --threshold 0.5",
        "float.npy --window 130 --step 30 --decimate 7",
        "in.npy --window 300 --step 90 --decimate 10 --rate 1000 --band 5-20 --measure envelope",
        "in.npy --window 90 --step 150 --decimate 10 --max-lag 20",
        "in.npy --window 700 --step 90 --decimate 10 --measure spearman --ranges ranges",
    ] {
        assert_split_after(&directory, "condition", job);
        let agents = directory.get_status()["agents"].clone();
        let [local_count, store_count] =
            [0, 1].map(|index| agents[index]["partitions_done"].as_u64().unwrap());
        // Each local partition reads one of the store's. A network adds one for the mean matrix, and a
        // sampling rate adds one for the line noise.
        let summary_partition_count =
            u64::from(job.contains("--threshold")) + u64::from(job.contains("--rate"));
        assert_eq!(local_count.abs_diff(store_count), summary_partition_count);
    }
}

#[test]
fn one_long_window_is_summed_at_the_store() {
    let directory = create_site_directory(64, 300_000);
    let _store = directory.spawn_store("a", "--local 1 --link-rate 100K");
    for job in [
        "in.npy",
        "float.npy",
        "float.npy --decimate 2 --window 270000 --step 20000",
    ] {
        assert_split_after(&directory, "sum", job);
        assert!(
            directory.read_json("out/run.json")["partitions"]["total"].as_u64()
                < directory.read_json("expected/run.json")["partitions"]["total"].as_u64()
        );
    }
}

#[test]
fn store_selects_channels_and_frames_unless_placement_is_off() {
    let directory = create_site_directory(64, 60_000);
    let _store = directory.spawn_store("a", "");
    let job = "in.npy --pick 9,0-2 --window 1000 --step 4000";
    assert_split_after(&directory, "read 4 channels", job);
    let placed_bytes = directory.count_link_bytes("a", COORDINATOR_SITE);
    assert!(placed_bytes < 15 * 1000 * 4 * 2 + 50_000);
    directory.run_corral(&format!(
        "correlate a:{job} {STORE_FLAG} --no-placement --out out --force"
    ));
    directory.assert_same_results("out", "expected");
    assert!(placed_bytes * 4 < directory.count_link_bytes("a", COORDINATOR_SITE));
    assert_split_after(&directory, "read", "in.npy --window 20000 --tile 48");
}

#[test]
fn each_store_computes_its_own_recordings_of_study() {
    let directory = create_site_directory(20, 30_000);
    directory.write(
        "b/other.npy",
        TestRecording::random(5, 40_000).encode_int16_npy(),
    );
    let _stores = ["a", "b"].map(|site| directory.spawn_store(site, "--local 1 --link-rate 100K"));
    directory.run_corral("correlate a/in.npy b/other.npy --window 10000 --out expected");
    directory.run_corral(&format!(
        "correlate a:in.npy b:other.npy --window 10000 {STORE_FLAG} --store b.store.json --out out"
    ));
    directory.assert_same_results("out/in", "expected/in");
    directory.assert_same_results("out/other", "expected/other");
    let status = directory.get_status();
    let count_done_at = |site: &str| {
        let agents = status["agents"].as_array().unwrap();
        let agent = agents.iter().find(|agent| agent["site"] == site).unwrap();
        agent["partitions_done"].clone()
    };
    assert_eq!([count_done_at("a"), count_done_at("b")], [5, 7]);
}

#[test]
fn site_bound_partitions_are_reported_until_agent_joins_at_site() {
    let directory = create_site_directory(20, 30_000);
    let store = directory.spawn_store("a", "--local 1 --link-rate 100K");
    let job = format!("correlate a:in.npy --window 10000 {STORE_FLAG} --out out {REMOTE_ONLY}");
    directory.run_corral(&job);
    drop(store);
    let _store = directory.spawn_store("a", "");
    let expected = directory.read("out/correlations.npy");
    let run = directory.spawn_corral("rerun out 1 2");
    let _agent_without_site = directory.spawn_agent("");
    wait_until("the coordinator reports that it needs site a", || {
        run.read_stderr().contains("only be done at the site a")
    });
    assert_eq!(directory.get_status()["partitions"]["done"], 3);
    let _agent_at_site = directory.spawn_agent("--site a");
    run.expect_exit(0);
    assert_eq!(directory.read("out/correlations.npy"), expected);
}

#[test]
#[ignore = "needs root for network namespaces, and Python"]
fn placement_works_across_rate_limited_links() {
    TestDirectory::new().run_oracle("sites.py");
}
