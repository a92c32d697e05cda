//! Every recording format, against expected values from independent readers.

use std::path::Path;

use serde_json::Value;

use crate::harness::{REMOTE_ONLY, TestDirectory, quote_path, repository_root};
use crate::oracle::{iter_pairs, read_correlations};

/// The keys of the first four channels' correlations in `expected.json`.
const PAIR_KEYS: [&str; 6] = ["r01", "r02", "r03", "r12", "r13", "r23"];

/// The channels of real recordings that their reference readers count, but that are not neural.
const NON_NEURAL_LABELS: [(&str, &[&str]); 3] = [
    ("spikeglx/Noise4Sam_g0_t0.imec0.ap.bin", &["AP191"]),
    ("edf/test.bdf", &["REOG", "LEOG", "IEOG"]),
    (
        "brainvision/test.vhdr",
        &["CP5", "CP6", "HL", "HR", "Vb", "ReRef"],
    ),
];

fn read_expected_entries(recordings: &Path) -> Vec<Value> {
    serde_json::from_slice(&std::fs::read(recordings.join("expected.json")).unwrap()).unwrap()
}

fn get_info(directory: &TestDirectory, input: &str) -> Value {
    serde_json::from_str(&directory.run_corral(&format!("info {input} --json")).stdout).unwrap()
}

/// Asserts that `actual` is within `tolerance` of `expected`. A null matches `None` and NaN.
#[track_caller]
fn assert_near(actual: Option<f64>, expected: &Value, tolerance: f64, description: &str) {
    let matches = match (actual, expected.as_f64()) {
        (Some(actual), Some(expected)) => (actual - expected).abs() <= tolerance,
        _ => expected.is_null() && actual.is_none_or(f64::is_nan),
    };
    assert!(matches, "{description} is {actual:?}, expected {expected}");
}

/// Compares the header, and the first channels' statistics and correlations, with an `entry` of
/// `expected.json`.
fn assert_recording_matches(directory: &TestDirectory, input: &str, entry: &Value) {
    let header = get_info(directory, input);
    assert_eq!(header["channels"], entry["channels"], "{input}");
    assert_eq!(header["samples"], entry["samples"], "{input}");
    assert_near(
        header["rate_hz"].as_f64(),
        &entry["sample_rate_hz"],
        1e-9,
        input,
    );
    for (header_key, entry_key) in [
        ("labels", "first_channels"),
        ("positions", "first_positions"),
    ] {
        if let Some(expected) = entry[entry_key].as_array() {
            let actual = header[header_key].as_array().unwrap();
            assert_eq!(actual[..expected.len()], expected[..], "{input}");
        }
    }
    if entry["samples"] == 0 {
        directory.assert_fails(
            &format!("correlate {input} --out out --force"),
            1,
            "truncated",
        );
        return;
    }

    let statistics = get_info(directory, &format!("{input} --pick 0-2 --stats"));
    for channel in 0..3 {
        let scale = entry["mean"][channel].as_f64().unwrap().abs()
            + entry["std"][channel].as_f64().unwrap();
        for name in ["mean", "std"] {
            assert_near(
                statistics[name][channel].as_f64(),
                &entry[name][channel],
                1e-6 * scale,
                &format!("{name} of {input}"),
            );
        }
    }

    let channel_count = entry["channels"].as_u64().unwrap().min(4);
    directory.run_corral(&format!(
        "correlate {input} --pick 0-{} --out out --force",
        channel_count - 1
    ));
    let pairs = PAIR_KEYS
        .iter()
        .filter(|pair| channel_count == 4 || !pair.ends_with('3'));
    for (pair, &r) in pairs.zip(&read_correlations(directory, "out")[0]) {
        assert_near(
            Some(r.into()),
            &entry["r"][pair],
            1e-6,
            &format!("{pair} of {input}"),
        );
    }
}

/// Checks generated files that all hold the samples of `samples.npy`. Their correlations must be
/// identical, except for the sign change of a channel with a negative gain.
fn assert_generated_recordings_match(recordings: &Path, window_flags: &str) {
    let directory = TestDirectory::new();
    let entries = read_expected_entries(recordings);
    assert!(entries.len() > 40);
    let samples_path = quote_path(&recordings.join("samples.npy"));
    directory.run_corral(&format!(
        "correlate {samples_path} {window_flags} --out expected"
    ));
    // Files take turns: run locally, on an agent that reads directly, and on one that streams.
    let agent_modes = [None, Some(""), Some("--no-direct-read")]
        .into_iter()
        .cycle();
    for (entry, agent_flags) in entries.iter().zip(agent_modes) {
        let path = quote_path(&recordings.join(entry["path"].as_str().unwrap()));
        let input = format!("{path} {}", entry["flags"].as_str().unwrap());
        assert_recording_matches(&directory, &input, entry);
        assert_eq!(
            get_info(&directory, &input)["segments"][1][0],
            entry["gap_at"],
            "{input}"
        );

        let run_flags = if agent_flags.is_some() {
            REMOTE_ONLY
        } else {
            ""
        };
        let run = directory.spawn_corral(&format!(
            "correlate {input} {window_flags} --out out --force {run_flags}"
        ));
        let _agent = agent_flags.map(|flags| directory.spawn_agent(flags));
        let reports_gap = run.expect_exit(0).stdout.contains("1 gap in time");
        assert_eq!(reports_gap, !entry["gap_at"].is_null(), "{input}");

        let gain_signs: Vec<f32> = serde_json::from_value(entry["signs"].clone()).unwrap();
        let mut correlations = read_correlations(&directory, "out");
        for row in &mut correlations {
            for (r, [i, j]) in row.iter_mut().zip(iter_pairs(gain_signs.len())) {
                *r *= gain_signs[i] * gain_signs[j];
            }
        }
        assert!(
            correlations == read_correlations(&directory, "expected"),
            "{input}"
        );

        // "Secret" is the personal data in the files' headers, which must not reach the results.
        for name in ["out/run.json", "out/channels.csv"] {
            assert!(
                !directory.read_text(name).contains("Secret"),
                "{input}: {name}"
            );
        }
    }
}

#[test]
fn every_format_gives_identical_correlations() {
    assert_generated_recordings_match(
        &repository_root().join("tests/recordings"),
        "--window 64 --step 64",
    );
}

#[test]
#[ignore = "needs Python with neo and the formats' own libraries"]
fn larger_files_validated_by_neo_give_identical_correlations() {
    let directory = TestDirectory::new();
    let scripts = quote_path(&repository_root().join("scripts"));
    directory
        .spawn_command(&format!(
            "env PYTHONPATH={scripts} python3 -m recordings files --samples 12800 --channels 36"
        ))
        .expect_exit(0);
    assert_generated_recordings_match(&directory.path("files"), "--window 128 --step 128");
}

#[test]
#[ignore = "needs the sample recordings"]
fn real_recordings_match_expected_values() {
    let directory = TestDirectory::new();
    let recordings = repository_root().join("../shared/recordings");
    let mut checked_count = 0;
    for mut entry in read_expected_entries(&recordings) {
        if entry["path"] == "mat/bti_raw_v73.mat" {
            // TRIGGER, RESPONSE, ECG and the 11 reference sensors in `grad.chantype` are left out.
            entry["channels"] = (191 - 3 - 11).into();
            entry["first_channels"] = serde_json::json!(["A68", "A58"]);
        }
        let path = entry["path"].as_str().unwrap();
        let get_text = |key: &str| entry[key].as_str().unwrap_or_default();
        let get_companion_path = |index: usize| {
            quote_path(&recordings.join(entry["companions"][index].as_str().unwrap()))
        };
        let flags = match get_text("format") {
            _ if path.starts_with("velocity") => continue,
            // The reference reader counts the system channel ch1-1, which is left out by default.
            "3brain-brw" => "--pick 0-4095".to_owned(),
            "mcs-h5" => format!("--stream {}", get_text("stream")),
            "npy" | "mat-v5" => "--time-axis 1".to_owned(),
            _ if get_text("selection").starts_with("voxels where") => {
                format!("--mask {}", get_companion_path(0))
            }
            _ if get_text("selection").starts_with("mean per") => {
                format!("--atlas {}", get_companion_path(1))
            }
            _ => String::new(),
        };
        let input = format!("{} {flags}", quote_path(&recordings.join(path)));
        checked_count += 1;
        if let Some((_, labels)) = NON_NEURAL_LABELS.iter().find(|(name, _)| *name == path) {
            let excluded_labels = &get_info(&directory, &input)["left_out"];
            assert_eq!(
                excluded_labels.as_array().unwrap()[..labels.len()],
                **labels
            );
            let channel_count = entry["channels"].as_u64().unwrap();
            let picked = get_info(
                &directory,
                &format!("{input} --pick 0-{}", channel_count - 1),
            );
            assert_eq!(picked["channels"], channel_count);
            let mut entry = entry.clone();
            entry["channels"] = (channel_count - labels.len() as u64).into();
            assert_recording_matches(&directory, &input, &entry);
            continue;
        }
        let Some(rates) = entry["sample_rate_per_channel_hz"].as_array() else {
            assert_recording_matches(&directory, &input, &entry);
            continue;
        };
        directory.assert_fails(
            &format!("correlate {input} --out out --force"),
            2,
            "several streams",
        );
        for (index, rate) in rates.iter().enumerate() {
            let stream_info = get_info(
                &directory,
                &format!("{input} --stream {}Hz --stats", rate.as_f64().unwrap()),
            );
            assert_eq!(stream_info["samples"], entry["samples_per_channel"][index]);
            // expected.json has statistics for the first four channels only.
            if index < 4 {
                for name in ["mean", "std"] {
                    assert_near(
                        stream_info[name][0].as_f64(),
                        &entry[name][index],
                        1e-6,
                        name,
                    );
                }
            }
        }
    }
    assert_eq!(checked_count, 31);
}

#[test]
fn unsupported_or_ambiguous_input_is_rejected_with_reason() {
    let directory = TestDirectory::new();
    let fixture_path =
        |name: &str| quote_path(&repository_root().join("tests/recordings").join(name));
    directory.write("a.mcd", b"MCSSTRM \xff\xff\xff\xff\xff\xff\xff\xff");
    directory.write("axion.raw", b"AxionBio\x00\x00");
    for (input, exit_code, message) in [
        ("a.mcd".to_owned(), 1, "MC_DataTool"),
        ("axion.raw".to_owned(), 1, "AxionFileLoader"),
        (fixture_path("filter_401.h5"), 1, "filter 401"),
        (fixture_path("tiff_ome.tif"), 2, "channel2  (256 frames)"),
        (
            fixture_path("hdf5.h5") + " --stream other",
            2,
            "/lab/signal  (256 x 12)",
        ),
        (
            fixture_path("rhd.rhd") + " --stream aux",
            2,
            "only one stream",
        ),
        (
            fixture_path("rhd.rhd") + " --pick-labels A-099",
            2,
            "no channel has that label",
        ),
        (
            fixture_path("rhd.rhd") + " --mask " + &fixture_path("nifti_2.nii"),
            2,
            "for images",
        ),
        (
            fixture_path("nifti_2.nii") + " --mask " + &fixture_path("nifti_2.nii"),
            2,
            "not a single",
        ),
        (
            fixture_path("edf_with_gap.edf") + " --window 200",
            2,
            "without a gap",
        ),
    ] {
        directory.assert_fails(&format!("correlate {input} --out out"), exit_code, message);
    }
    assert_eq!(
        get_info(&directory, &fixture_path("tiff_ome.tif"))["streams"][1]["name"],
        "channel2"
    );
    assert_eq!(
        get_info(
            &directory,
            &(fixture_path("mcs_hdf5.h5")
                + " --stream /Data/Recording_0/AnalogStream/Stream_0/ChannelData --time-axis 1")
        )["format"],
        "hdf5"
    );
    assert_eq!(
        get_info(
            &directory,
            &(fixture_path("edf.edf") + " --pick-labels CH3,ch1,ch2 --drop-labels ch1")
        )["labels"],
        serde_json::json!(["ch3", "ch2"])
    );
}

#[test]
fn windows_restart_after_gap_and_keep_recording_times() {
    let directory = TestDirectory::new();
    let input = quote_path(&repository_root().join("tests/recordings/edf_with_gap.edf"));
    directory
        .run_corral(&format!(
            "correlate {input} --window 100 --step 20 --out out"
        ))
        .assert_output_contains("unused: 16 samples");
    let starts: Vec<String> = directory
        .read_lines("out/windows.csv")
        .iter()
        .skip(1)
        .map(|line| line.split(',').take(4).collect::<Vec<_>>().join(","))
        .collect();
    assert_eq!(
        starts,
        [
            "0,0,100,0.0",
            "1,20,120,0.001",
            "2,128,228,2.0064",
            "3,148,248,2.0074"
        ]
    );
}

#[test]
fn changed_companion_file_prevents_resume() {
    let directory = TestDirectory::new();
    for extension in ["vhdr", "vmrk", "eeg"] {
        let name = format!("brainvision.{extension}");
        directory.write(
            &name,
            std::fs::read(repository_root().join("tests/recordings").join(&name)).unwrap(),
        );
    }
    directory.run_corral("correlate brainvision.vhdr --out out");
    directory.write("brainvision.eeg", vec![1; 6144]);
    directory.assert_fails(
        "correlate brainvision.vhdr --out out",
        2,
        "brainvision.eeg has changed",
    );
}
