//! The results do not depend on tiles, agents, stores, other bands or a growing input.

use serde_json::json;

use super::create_noise_directory;
use crate::harness::{REMOTE_ONLY, TestDirectory};
use crate::oracle::TestRecording;

#[test]
fn bytes_do_not_depend_on_tiles_or_agents() {
    let directory = create_noise_directory(49, 1500);
    directory.write("ranges", "900 1400\n100 700\n");
    for flags in [
        "coherence --window 8s --step 3.5s --keep-spectra --reference average --density 0.2",
        "imaginary-coherence --decimate 2 --ranges ranges --threshold 0.1",
        "wpli --surrogates 40 --keep-spectra --multitaper 4",
        "plv --surrogates 19 --surrogate-method shuffle --correction none",
        "orthogonal-envelope --ranges ranges --surrogates 3 --fdr 0.5 --epoch 2s",
    ] {
        println!("{flags}");
        let job = format!("in.npy --rate 100 --frequencies 8-13 --measure {flags} --force");
        directory.run_corral(&format!("correlate {job} --local 1 --out expected"));
        directory.run_on_streaming_agents("correlate", &format!("{job} --tile 48"), 2);
        directory.assert_same_results("out", "expected");
    }
}

#[test]
fn each_band_equals_the_run_with_that_band() {
    let directory = create_noise_directory(50, 2400);
    for flags in [
        "pli --epoch 2s --window 12s --keep-spectra --surrogates 40",
        "coherence --epoch 2s --multitaper 2 --tile 48 --reference median --density 0.1",
        "envelope --window 12s",
    ] {
        let command = format!("correlate in.npy --rate 100 --measure {flags} --force");
        directory.run_corral(&format!("{command} --frequencies 8-13,theta=4-8 --out out"));
        for (band, name) in [("theta=4-8", "theta"), ("8-13", "8-13Hz")] {
            directory.run_corral(&format!("{command} --frequencies {band} --out single"));
            directory.assert_same_results(&format!("out/{name}"), "single");
            let actual = directory.read_json(&format!("out/{name}/run.json"));
            let expected = directory.read_json("single/run.json");
            for key in ["job", "facts", "results", "summary"] {
                assert_eq!(actual[key], expected[key], "{key} of {name} for {flags}");
            }
        }
    }
    assert_eq!(
        directory.read_json("out/run.json")["variants"],
        json!([
            {"directory": "theta", "parameter": "band", "value": "theta"},
            {"directory": "8-13Hz", "parameter": "band", "value": "8-13Hz"},
        ])
    );
}

#[test]
fn agents_receive_the_recording_once_for_all_bands() {
    let directory = create_noise_directory(8, 60_000);
    let count_bytes_sent = |bands: &str| {
        let arguments = format!("in.npy --rate 2000 --measure wpli --frequencies {bands} --force");
        directory.run_on_streaming_agents("correlate", &arguments, 1);
        directory.read_manifest_count("bytes_sent")
    };
    let single_bytes = count_bytes_sent("8-10");
    let variants_bytes = count_bytes_sent("8-10,11-12,13-14");
    assert!(single_bytes > 8 * 60_000 * 5 / 8, "{single_bytes}");
    assert!(
        variants_bytes < single_bytes + single_bytes / 5,
        "three bands took {variants_bytes} bytes, and one took {single_bytes}"
    );
}

#[test]
fn killed_study_with_bands_resumes_on_agents() {
    let directory = TestDirectory::new();
    for (name, frame_count) in [("a", 3000), ("b", 4000)] {
        let recording = TestRecording::random(5, frame_count);
        directory.write(&format!("data/{name}.npy"), recording.encode_int16_npy());
    }
    let flags = "--rate 100 --measure imaginary-coherence --frequencies theta=4-8,alpha=8-13 --window 20s \
                 --density 0.5";
    let run = directory.spawn_corral(&format!("correlate data {flags} --out out {REMOTE_ONLY}"));
    directory.wait_for_access_file();
    drop(run);
    let run = directory.spawn_corral("resume out");
    let _agent = directory.spawn_agent("--no-direct-read");
    run.expect_exit(0);
    directory.run_corral(&format!("correlate data/b.npy {flags} --out single"));
    directory.assert_same_results("out/b/alpha", "single/alpha");
    let table = directory.read_lines("out/metrics.csv");
    assert!(table[0].starts_with("recording,band,"), "{table:?}");
    assert!(table.last().unwrap().starts_with("b,alpha,"), "{table:?}");

    directory.write("single/alpha/correlations.npy", "damaged");
    directory.run_corral("resume single");
    directory.assert_same_results("out/b/alpha", "single/alpha");
    let one_band = flags.replace(",alpha=8-13", "");
    directory.assert_fails(
        &format!("correlate data/b.npy {one_band} --out single"),
        2,
        "--force",
    );
}

#[test]
fn followed_recording_equals_the_finished_one() {
    let directory = TestDirectory::new();
    let recording = TestRecording::random(5, 3000);
    directory.write(
        "in.raw",
        recording.encode_raw(|value| (value as f32).to_le_bytes()),
    );
    for measure in ["wpli --keep-spectra --notch 20", "orthogonal-envelope"] {
        let command = format!(
            "correlate in.raw --dtype float32 --channels 5 --rate 100 --frequencies 8-13 --window 1050 \
             --measure {measure} --force"
        );
        directory.run_corral(&format!("{command} --out expected"));
        directory.run_corral(&format!(
            "{command} --follow --follow-timeout 0.1s --out out"
        ));
        directory.assert_same_results("out", "expected");
    }
}

#[test]
fn epochs_are_transformed_at_a_store_with_a_slow_link() {
    let directory = TestDirectory::new();
    directory.write(
        "a/in.npy",
        TestRecording::random(8, 60_000).encode_int16_npy(),
    );
    let _store = directory.spawn_store("a", "--local 1 --link-rate 100K");
    let flags = "--rate 2000 --measure plv --frequencies 8-10 --highpass 1";
    directory.run_corral(&format!("correlate a/in.npy {flags} --out expected"));
    directory.run_corral(&format!(
        "correlate a:in.npy {flags} --store a.store.json --local 1 --out out"
    ));
    directory.assert_same_results("out", "expected");
    assert!(directory.count_link_bytes("a", "(coordinator)") < 8 * 60_000 / 4);
}
