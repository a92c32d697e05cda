//! `corral copy` of recordings that consist of several files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use corral_dataset::{LocalFileSystem, ReadOptions, Source};
use walkdir::WalkDir;

use crate::copy::{assert_stripes, generate_random_bytes};
use crate::harness::{REMOTE_ONLY, TestDirectory, quote_path, repository_root};

const OPEN_EPHYS_RECORDING: &str = "open_ephys_with_gap/Record Node 101/experiment1/recording1";

/// Returns a directory with the sample recordings in `in`.
fn install_recordings() -> TestDirectory {
    let directory = TestDirectory::new();
    for (name, contents) in read_tree(&repository_root().join("tests/recordings")) {
        directory.write(&format!("in/{}", name.display()), contents);
    }
    directory
}

/// Returns the contents of each file below `root`, by relative path.
fn read_tree(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = WalkDir::new(root).into_iter().map(Result::unwrap);
    entries
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| {
            let name = entry.path().strip_prefix(root).unwrap().to_owned();
            (name, fs::read(entry.path()).unwrap())
        })
        .collect()
}

#[track_caller]
fn assert_file_names(directory: &TestDirectory, subdirectory: &str, expected_names: &[&str]) {
    let files = read_tree(&directory.path(subdirectory));
    let names: Vec<_> = files.keys().map(|name| name.to_str().unwrap()).collect();
    assert_eq!(names, expected_names);
}

#[test]
fn copy_includes_every_file_that_the_reader_of_its_format_opens() {
    let directory = install_recordings();
    let root = directory.path("in").canonicalize().unwrap();
    let mut recording_count = 0;
    for name in read_tree(&root).into_keys() {
        let source = Source::new(&root.join(&name), ReadOptions::default()).unwrap();
        let files = source
            .open(&LocalFileSystem)
            .map_or_default(|recording| recording.files);
        if files.len() < 2 {
            continue;
        }
        recording_count += 1;
        let copy_root = PathBuf::from(format!("copy-{recording_count}"));
        directory.run_corral(&format!(
            "copy {} {} --out run",
            quote_path(&source.path),
            quote_path(&copy_root.join(&name))
        ));
        for path in files {
            let copy_path = copy_root.join(path.strip_prefix(&root).unwrap());
            directory.assert_same_bytes(copy_path.to_str().unwrap(), path.to_str().unwrap());
        }
    }
    assert!(recording_count >= 20, "{recording_count} recordings");
}

#[test]
fn copy_includes_files_that_no_reader_opens_and_omits_unrelated_ones() {
    let directory = install_recordings();
    directory.write("in/rhd_file_a_signal_with_gap/digitalin.dat", "events");
    directory.write("in/rhd_file_a_signal_with_gap/sorted.dat", "unrelated");
    directory.run_corral("copy in/rhd_file_a_signal_with_gap/info.rhd intan/info.rhd --out run");
    let intan_names = ["amplifier.dat", "digitalin.dat", "info.rhd", "time.dat"];
    assert_file_names(&directory, "intan", &intan_names);

    let recording = format!("in/{OPEN_EPHYS_RECORDING}");
    directory.write(&format!("{recording}/events/Board/TTL/states.npy"), "1");
    directory.run_corral(&format!(
        "copy '{recording}/structure.oebin' ephys/structure.oebin --out run"
    ));
    assert!(read_tree(&directory.path("ephys")) == read_tree(&directory.path(&recording)));

    let phy_names = ["cluster_group.tsv", "params.py", "spike_times.npy"];
    for name in phy_names.into_iter().chain(["temp_wh.dat"]) {
        directory.write(&format!("sorted/{name}"), name);
    }
    directory.run_corral("copy sorted/spike_times.npy phy/spike_times.npy --out run");
    assert_file_names(&directory, "phy", &phy_names);
}

#[test]
fn renamed_and_striped_recordings_give_the_same_results() {
    let directory = install_recordings();
    for name in [
        "brainvision.vhdr",
        "brainvision.eeg",
        "spikeglx.bin",
        "cbin.cbin",
        "nifti_pair.hdr",
    ] {
        let renamed = Path::new(name).with_file_name("renamed");
        let renamed = renamed.with_extension(Path::new(name).extension().unwrap());
        let renamed = renamed.display();
        directory.run_corral(&format!("correlate in/{name} --out expected --force"));
        directory.run_corral(&format!(
            "copy in/{name} striped-{name}/{renamed} --stripes 3 --block 100"
        ));
        directory.run_corral(&format!(
            "copy striped-{name}/{renamed} plain-{name}/{renamed}"
        ));
        for layout in ["striped", "plain"] {
            directory.run_corral(&format!(
                "correlate {layout}-{name}/{renamed} --out out --force"
            ));
            directory.assert_same_results("out", "expected");
        }
    }
    assert_stripes(
        &directory,
        &[
            "striped-brainvision.vhdr/brainvision.eeg.0",
            "striped-brainvision.vhdr/brainvision.eeg.1",
            "striped-brainvision.vhdr/brainvision.eeg.2",
        ],
        1,
        100,
        &directory.read("in/brainvision.eeg"),
    );
}

#[test]
fn recording_is_copied_between_stores_and_by_agents() {
    let directory = TestDirectory::new();
    directory.write("in.bin", generate_random_bytes(9_000_000));
    directory.write("in.meta", generate_random_bytes(5_000_000));
    let _stores = ["a", "b"].map(|site| directory.spawn_store(site, "--writable"));
    let stores = "--store a.store.json --store b.store.json";
    directory.run_corral(&format!("copy in.meta a:one.meta --stripes 2 {stores}"));
    directory.run_corral(&format!("copy a:one.bin b:two.bin {stores}"));
    directory.run_on_streaming_agents("copy", &format!("b:two.bin back.bin {stores}"), 1);
    directory.assert_same_bytes("back.bin", "in.bin");
    directory.assert_same_bytes("back.meta", "in.meta");
}

#[test]
fn files_of_a_recording_can_be_copied_one_at_a_time() {
    let directory = install_recordings();
    directory.run_corral("copy in/brainvision.eeg new/brainvision.eeg --no-companions --out run");
    assert_file_names(&directory, "new", &["brainvision.eeg"]);
    for name in ["brainvision.vhdr", "brainvision.vmrk"] {
        directory
            .run_corral(&format!("copy in/{name} new/{name} --out run"))
            .assert_output_contains("brainvision.eeg exists already, with the same contents");
        directory.assert_same_bytes("new/brainvision.vmrk", "in/brainvision.vmrk");
    }
}

#[test]
fn incomplete_or_conflicting_recording_is_refused_and_nothing_is_copied() {
    let directory = install_recordings();
    let mut other_samples = directory.read("in/brainvision.eeg");
    other_samples[100] ^= 1;
    directory.write("new/brainvision.eeg", &other_samples);
    let samples = format!("in/{OPEN_EPHYS_RECORDING}/continuous/Board-100.Data/continuous.dat");
    for (arguments, message) in [
        (
            "in/brainvision.vhdr new/x.vhdr",
            "brainvision.eeg exists already",
        ),
        (
            "in/brainvision.eeg new/x.eeg",
            "the header of the copy would name it",
        ),
        ("in/spikeglx.bin new/x.meta", "would be unreadable"),
        (
            "in/brainvision.eeg other/striped --stripes 2",
            "other/brainvision.eeg, or add",
        ),
        ("in/nifti_pair.img new/x", "would be unreadable"),
        (
            "in/rhd_file_a_signal_with_gap/amplifier.dat new/x.dat",
            "would be unreadable",
        ),
        (
            "in/brainvision.vhdr in/backup.vhdr",
            "another directory, or add --no-companions",
        ),
        ("in/spikeglx.bin in/spikeglx.bin", "is the source"),
        (&format!("'{samples}' new/x.dat"), "structure.oebin"),
    ] {
        directory.assert_fails(&format!("copy {arguments}"), 2, message);
    }
    fs::remove_file(directory.path("in/brainvision.eeg")).unwrap();
    directory.assert_fails(
        "copy in/brainvision.vhdr new/x.vhdr",
        1,
        "brainvision.eeg, which does not exist",
    );
    assert_file_names(&directory, "new", &["brainvision.eeg"]);
    assert!(directory.read("new/brainvision.eeg") == other_samples);
}

#[test]
fn interrupted_copy_of_earlier_version_gains_its_companions() {
    let directory = TestDirectory::new();
    directory.write("in.bin", "samples");
    let run = directory.spawn_corral(&format!("copy in.bin new/x.bin --out out {REMOTE_ONLY}"));
    directory.wait_for_access_file();
    drop(run);
    // Such a version wrote no plan hash, and ignored the companion.
    let mut manifest = directory.read_json("out/run.json");
    manifest["plan_hash"].take();
    directory.write("out/run.json", manifest.to_string());
    directory.write("in.meta", "header");

    directory.run_corral("resume out --local 1");
    assert_file_names(&directory, "new", &["x.bin", "x.meta"]);
    directory.assert_same_bytes("new/x.bin", "in.bin");
    directory.assert_same_bytes("new/x.meta", "in.meta");
}
