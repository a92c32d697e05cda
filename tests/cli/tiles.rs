//! Matrices that are computed in tiles.

use std::fmt::Write;

use crate::harness::{REMOTE_ONLY, TestDirectory, list_edge_counts};
use crate::oracle::TestRecording;

/// Gives three blocks with `--tile 48`, of which the last is incomplete.
const CHANNEL_COUNT: usize = 101;

/// Writes integers, floats, a table with an auxiliary channel and a list of spikes to site `a`. The
/// signals have constant, clipped and non-finite channels in different blocks, and troughs.
fn create_site_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(CHANNEL_COUNT, 2300);
    let mut spikes = "channel,time_s\n".to_owned();
    for index in 0..1500 {
        let channel = index * index % 997 % CHANNEL_COUNT;
        let frame = index * 7 % 2300;
        recording.set_samples(channel, frame..frame + 1, -300.0);
        writeln!(spikes, "{channel},{}", frame as f64 / 1000.0).unwrap();
    }
    directory.write("a/spikes.csv", spikes);
    recording.set_samples(3, 0..700, 9.0);
    recording.set_samples(100, 1900..2300, 9.0);
    recording.set_samples(50, 100..110, 32_767.0);
    directory.write("a/integers.npy", recording.encode_int16_npy());

    let labels = (0..CHANNEL_COUNT).map(|channel| match channel {
        60 => "ECG".to_owned(),
        _ => format!("E{channel}"),
    });
    let mut table = Vec::from_iter(labels).join(",") + "\n";
    for frame in recording.values.chunks(CHANNEL_COUNT).take(400) {
        table += &(Vec::from_iter(frame.iter().map(f64::to_string)).join(",") + "\n");
    }
    directory.write("a/table.csv", table);

    recording.set_samples(70, 2100..2101, f64::NAN);
    directory.write(
        "a/floats.npy",
        recording.encode_npy(|value| value as f32 / 3.0 + 0.1),
    );
    directory.write("ranges", "2050 2300\n11 300\n");
    directory
}

/// Asserts that the run in `out` is tiled, and has the results and findings of the one in `whole`.
#[track_caller]
fn assert_matches_untiled(directory: &TestDirectory) {
    directory.assert_same_results("out", "whole");
    let [tiled, untiled] =
        ["out", "whole"].map(|name| directory.read_json(&format!("{name}/run.json")));
    assert!(tiled.to_string().contains("of up to 48 channels a side"));
    assert_eq!(tiled["findings"], untiled["findings"]);
}

/// Runs each of `jobs`, which are paths at site `a` with flags, untiled and then tiled on agents.
fn assert_tiles_change_nothing(jobs: &[&str]) {
    let directory = create_site_directory();
    for job in jobs {
        println!("{job}");
        directory.run_corral(&format!("correlate a/{job} --force --out whole"));
        directory.run_on_streaming_agents("correlate", &format!("a/{job} --tile 48 --force"), 1);
        assert_matches_untiled(&directory);
    }
}

#[test]
fn tiled_transforms_tapers_and_lags_equal_untiled() {
    assert_tiles_change_nothing(&[
        "integers.npy --window 300 --step 1000 --measure spearman --density 0.2",
        "floats.npy --window 300 --step 1000 --measure envelope --threshold 0.1 --no-matrices",
        "floats.npy --ranges ranges --taper hann --fisher-z --threshold 0.5 --weighted",
        "integers.npy --window 200 --step 2000 --measure spearman --taper gaussian",
        "integers.npy --window 150 --step 2000 --max-lag 3 --sign both --density 0.3",
        "floats.npy --window 400 --step 1900 --decimate 3 --max-lag 30 --threshold 0.3 --no-matrices",
    ]);
}

#[test]
fn tiled_surrogates_and_false_discovery_rate_equal_untiled() {
    assert_tiles_change_nothing(&[
        "integers.npy --window 60 --step 2000 --surrogates 40 --fdr 0.1 --threshold 0.2",
        "floats.npy --window 40 --step 2080 --surrogates 9 --fdr 0.3 --density 0.7 --no-matrices",
        "integers.npy --window 40 --step 9000 --surrogates 4 --max-lag 2 --fdr 0.5 --threshold 0",
        "floats.npy --window 1000 --step 9000 --surrogates 200 --fdr 0.3 --threshold 0",
        "floats.npy --window 100 --step 9000 --surrogates 20 --correction none --density 0.3",
    ]);
}

#[test]
fn tiled_spike_measures_equal_untiled() {
    assert_tiles_change_nothing(&[
        "spikes.csv --measure sttc --window 1s --surrogates 4 --fdr 0.9 --density 0.1",
        "spikes.csv --measure sttc --surrogates 40 --surrogate-method jitter",
        "spikes.csv --measure binned --bin 0.05s --threshold 0.3 --no-matrices",
        "integers.npy --rate 1000 --spike-threshold 4 --window 1100 --density 0.1",
        "floats.npy --rate 1000 --spike-threshold 4 --bin 50 --highpass 100 --reference median",
    ]);
}

#[test]
fn tiled_references_equal_untiled() {
    assert_tiles_change_nothing(&[
        "integers.npy --window 500 --step 450 --reference average --density 0.1",
        "floats.npy --ranges ranges --decimate 3 --reference median --measure spearman",
        "integers.npy --window 200 --step 2000 --pick 99,0-49 --reference median",
        "table.csv --pick 0-70 --window 100 --reference average",
    ]);
}

/// A job with every stage that a tiled signal can have.
const ALL_STAGES_FLAGS: &str =
    "--window 100 --step 1050 --reference median --max-lag 2 --density 0.2";

#[test]
fn tiles_run_at_a_store_and_in_a_study() {
    let directory = create_site_directory();
    let _store = directory.spawn_store("a", "--local 1");
    for job in [
        format!("integers.npy {ALL_STAGES_FLAGS}"),
        "integers.npy --rate 1000 --spike-threshold 4 --reference average".to_owned(),
        "spikes.csv --measure sttc".to_owned(),
    ] {
        directory.run_corral(&format!("correlate a/{job} --force --out whole"));
        for thread_count in [0, 1] {
            directory.run_corral(&format!(
                "correlate a:{job} --store a.store.json --local {thread_count} --tile 48 --force --out out"
            ));
            assert_matches_untiled(&directory);
        }
    }

    let study = format!("correlate a/floats.npy a/integers.npy {ALL_STAGES_FLAGS}");
    directory.run_corral(&format!("{study} --out whole-study"));
    directory.run_corral(&format!("{study} --tile 48 --dry-run"));
    directory.run_corral(&format!("{study} --tile 48 --out study"));
    for name in ["floats", "integers"] {
        directory.assert_same_results(&format!("study/{name}"), &format!("whole-study/{name}"));
    }
}

#[test]
fn killed_tiled_run_resumes_and_its_partitions_can_be_rerun() {
    let directory = create_site_directory();
    let job = format!("correlate a/floats.npy {ALL_STAGES_FLAGS}");
    directory.run_corral(&format!("{job} --out whole"));
    let run = directory.spawn_corral(&format!("{job} --tile 48 --out out {REMOTE_ONLY}"));
    let agent = directory.spawn_agent("");
    directory.wait_for_partitions("done", 4);
    drop(run);
    drop(agent);
    directory.run_corral("resume out --local 1");
    assert_matches_untiled(&directory);
    directory.run_corral("rerun out 0 --local 1");
    assert_matches_untiled(&directory);
}

#[test]
fn tile_flag_is_rejected_with_the_option_that_needs_a_whole_matrix() {
    let directory = create_site_directory();
    for (flags, message) in [
        (
            "--measure partial",
            "--tile cannot be used with --measure partial",
        ),
        (
            "--window 100 --follow",
            "--tile cannot be used with --follow",
        ),
    ] {
        directory.assert_fails(
            &format!("correlate a/integers.npy --tile 48 --out out {flags}"),
            2,
            message,
        );
    }
}

#[test]
fn tiled_results_equal_untiled_locally_and_streamed() {
    let directory = TestDirectory::new();
    let mut recording = TestRecording::random(151, 3000);
    recording.set_samples(3, 0..1500, 9.0);
    recording.set_samples(150, 0..1500, 9.0);
    directory.write(
        "integers.npy",
        recording.encode_npy(|value| value as i16 * 200),
    );
    directory.write(
        "floats.npy",
        recording.encode_npy(|value| value as f32 / 3.0 + 0.1),
    );
    for flags in [
        "integers.npy --window 1000 --step 300",
        "integers.npy --window 60 --step 700 --density 0.07 --metrics all --random-graphs 1 --no-matrices",
        "floats.npy --window 1100 --step 250 --threshold 0.6 --weighted",
        "floats.npy --density 0.9 --sign both --fisher-z --drop 7",
        "integers.npy --rate 1000 --band 50-200 --window 1000 --density 0.001",
    ] {
        directory.run_corral(&format!("correlate {flags} --force --out whole"));
        let assert_matches_untiled = || directory.assert_same_results("out", "whole");
        directory
            .run_corral(&format!(
                "correlate {flags} --tile 96 --local 3 --force --out out"
            ))
            .assert_output_contains("in 3 tiles");
        assert_matches_untiled();
        directory
            .run_on_streaming_agents("correlate", &format!("{flags} --tile 48 --force"), 2)
            .assert_output_contains("in 10 tiles");
        assert_matches_untiled();
        directory.run_corral("rerun out 2 --local 1");
        assert_matches_untiled();
    }
}

#[test]
fn agent_fetches_only_tile_channels_and_caches_first_block() {
    let directory = TestDirectory::new();
    directory.write(
        "in.npy",
        TestRecording::random(480, 4000).encode_int16_npy(),
    );
    let measure_bytes_sent = |flags: &str| {
        directory.run_on_streaming_agents("correlate", &format!("in.npy {flags} --force"), 1);
        directory.read_manifest_count("bytes_sent") as f64
    };
    // Ten channel blocks give 55 tiles. Each tile fetches its second block, and nine rows of tiles also
    // fetch a first block: 64 in all. Without caching it would be 100.
    let fetched_block_count = 10.0 * measure_bytes_sent("--tile 48") / measure_bytes_sent("");
    assert!(fetched_block_count < 70.0, "{fetched_block_count}");
}

#[test]
fn wide_recording_runs_without_matrices_and_rejects_infeasible_motifs() {
    // Channels form independent groups of three identical ones, so the network is 3000 triangles.
    let directory = TestDirectory::new();
    let noise = TestRecording::random(15_000, 48);
    let values = noise
        .values
        .chunks(5)
        .flat_map(|samples| [samples[0]; 3])
        .collect();
    directory.write(
        "in.npy",
        TestRecording {
            channel_count: 9000,
            values,
        }
        .encode_int16_npy(),
    );
    let job = "correlate in.npy --time-axis 0 --threshold 0.99 --no-matrices --out out";
    directory.assert_fails(
        &format!("{job} --motifs 4 --random-graphs 10000"),
        2,
        "days a window",
    );
    directory
        .run_corral(job)
        .assert_output_contains("in 45 tiles");
    assert_eq!(
        ["edges", "components", "clustering"]
            .map(|name| directory.read_column("out/metrics.csv", name)[0]),
        [9000.0, 3000.0, 1.0]
    );
    let report = directory.render_report("out");
    assert_eq!(report["runs"][0]["meanMatrix"]["isMeanOfEdges"], true);
    assert_eq!(list_edge_counts(&report), [9000.0]);
}

#[test]
#[ignore = "needs Python with nibabel and tifffile"]
fn maps_have_geometry_of_input() {
    TestDirectory::new().run_oracle("maps.py");
}
