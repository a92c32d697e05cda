//! Real recordings, against expected values from independent readers.

use serde_json::Value;

use crate::harness::{TestDirectory, repository_root};
use crate::oracle::read_correlations;

#[test]
#[ignore = "needs the sample recordings"]
fn real_recordings_match_expected_r_locally_and_on_agents() {
    let recordings = repository_root().join("../shared/recordings");
    let expected: Vec<Value> =
        serde_json::from_slice(&std::fs::read(recordings.join("expected.json")).unwrap()).unwrap();
    let neuropixels_flags = "--dtype int16 --channels 385 --drop 384";
    for (path_prefix, flags, tolerance) in [
        ("spikeglx/", neuropixels_flags, 1e-7),
        ("openephys/np1_sync", neuropixels_flags, 1e-7),
        ("npy/mobil", "--time-axis 1", 1e-6),
    ] {
        let entry = expected
            .iter()
            .find(|entry| entry["path"].as_str().unwrap().starts_with(path_prefix))
            .unwrap();
        let file = if path_prefix.starts_with("openephys") {
            &entry["companions"][0]
        } else {
            &entry["path"]
        };
        let arguments = format!(
            "'{}' {flags} --force",
            recordings.join(file.as_str().unwrap()).display()
        );
        let directory = TestDirectory::new();
        let channel_count = entry["channels"].as_u64().unwrap() as usize;
        let assert_expected_r = || {
            let r = &read_correlations(&directory, "out")[0];
            assert_eq!(r.len(), channel_count * (channel_count - 1) / 2);
            for (i, j) in [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3)] {
                let actual = r[i * (2 * channel_count - i - 1) / 2 + j - i - 1];
                let expected_r = &entry["r"][format!("r{i}{j}")];
                assert!(
                    (f64::from(actual) - expected_r.as_f64().unwrap()).abs() < tolerance,
                    "{file}: r{i}{j} is {actual}"
                );
            }
        };
        directory.run_corral(&format!("correlate {arguments} --out out"));
        assert_expected_r();
        directory.run_on_streaming_agents("correlate", &arguments, 2);
        assert_expected_r();
    }
}

#[test]
#[ignore = "needs Python with NumPy, and the peers' script"]
fn numpy_confirms_every_benchmark_signal() {
    let directory = TestDirectory::new();
    let peers = format!(
        "python3 '{}'",
        repository_root().join("../shared/bench/peers.py").display()
    );
    for signal_kind in ["uniform", "full-range", "mea", "float"] {
        directory
            .spawn_command(&format!(
                "{peers} make in.npy --channels 130 --samples 123456 --signal {signal_kind}"
            ))
            .expect_exit(0);
        for window_flags in [
            "--window 20000 --step 10000",
            "--window 5000 --step 70",
            "--window 123456 --step 1",
            "--window 50 --step 997",
        ] {
            directory.run_corral(&format!(
                "correlate in.npy {window_flags} --out out --force"
            ));
            directory
                .spawn_command(&format!(
                    "{peers} verify in.npy out/correlations.npy {window_flags} --check 12"
                ))
                .expect_exit(0)
                .assert_output_contains("largest error");
        }
    }
}
