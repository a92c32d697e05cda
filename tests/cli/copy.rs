//! `corral copy` on one machine, and striped datasets as input.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use npyz::Order;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::harness::{REMOTE_ONLY, TestDirectory, format_index_lines, wait_until};
use crate::oracle::{TestRecording, encode_npy};

pub fn generate_random_bytes(size_bytes: usize) -> Vec<u8> {
    let mut bytes = vec![0; size_bytes];
    SmallRng::seed_from_u64(size_bytes as u64).fill_bytes(&mut bytes);
    bytes
}

/// Asserts that the files `stripe_names` hold `contents`, dealt round-robin in units of
/// `unit_block_count` blocks of `block_bytes` bytes.
#[track_caller]
pub fn assert_stripes(
    directory: &TestDirectory,
    stripe_names: &[&str],
    unit_block_count: usize,
    block_bytes: usize,
    contents: &[u8],
) {
    let mut stripes = vec![Vec::new(); stripe_names.len()];
    for (block_index, block) in contents.chunks(block_bytes).enumerate() {
        stripes[block_index / unit_block_count % stripe_names.len()].extend_from_slice(block);
    }
    for (name, expected) in stripe_names.iter().zip(stripes) {
        assert!(
            directory.read(name) == expected,
            "stripe {name} has the wrong contents"
        );
    }
}

/// Returns the files in `subdirectory` that a copy has created but not yet published.
pub fn list_staged_files(directory: &TestDirectory, subdirectory: &str) -> Vec<std::path::PathBuf> {
    fs::read_dir(directory.path(subdirectory))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "partial")
        })
        .collect()
}

/// Waits until the run in `out` has committed some partitions. It watches the journal, since a
/// copy could finish in the time that `corral status` takes.
pub fn wait_for_commits(directory: &TestDirectory) {
    wait_until("the journal records a committed partition", || {
        let metadata = directory.path("out/.corral/journal").metadata();
        metadata.is_ok_and(|metadata| metadata.len() > 100)
    });
}

#[test]
fn copy_converts_between_any_stripe_layouts() {
    for size_bytes in [0, 1, 999, 1000, 1001, 9_000_001] {
        let directory = TestDirectory::new();
        let bytes = generate_random_bytes(size_bytes);
        directory.write("in", &bytes);
        directory.run_corral("copy in four --stripes 4 --unit 2 --block 1000");
        assert_stripes(
            &directory,
            &["four.0", "four.1", "four.2", "four.3"],
            2,
            1000,
            &bytes,
        );
        directory.run_corral(
            "copy four new/three --stripes 3 --unit 5 --stripe-dir one --stripe-dir two",
        );
        assert_stripes(
            &directory,
            &["one/three.0", "two/three.1", "one/three.2"],
            5,
            32 << 10,
            &bytes,
        );
        directory
            .run_corral("copy new/three back")
            .assert_output_contains("verified");
        directory.assert_same_bytes("back", "in");
        assert!(directory.contains("back.corral/run.json"));
        assert!(list_staged_files(&directory, ".").is_empty());
    }
}

#[test]
fn moved_striped_dataset_reads_like_plain_file() {
    let directory = TestDirectory::new();
    directory.write(
        "in.npy",
        TestRecording::random(30, 40_000).encode_int16_npy(),
    );
    directory.write(
        "in.csv",
        format_index_lines(5000)
            .lines()
            .map(|line| format!("1,5;{line}\n"))
            .collect::<String>(),
    );
    directory.run_corral("copy in.npy here/striped --stripes 3 --block 999");
    directory.run_corral("copy in.csv table --stripes 2 --block 7");
    directory.run_corral("correlate in.npy --window 9000 --out plain");
    directory.spawn_command("cp -r here moved").expect_exit(0);
    directory.run_on_streaming_agents("correlate", "moved/striped --window 9000", 1);
    directory.assert_same_results("out", "plain");
    directory
        .run_corral("info table")
        .assert_output_contains("5,000");
    directory.run_corral("run --input table --lines --parts 7 --out lines -- cat");
    assert_eq!(directory.read("lines/result"), directory.read("in.csv"));
}

#[test]
fn transpose_writes_channel_major_order() {
    for (channel_count, frame_count) in [(1, 5), (7, 700_001), (2500, 2600)] {
        let directory = TestDirectory::new();
        let recording = TestRecording::random(channel_count, frame_count);
        directory.write(
            "in.raw",
            recording.encode_raw(|value| (value as i16).to_be_bytes()),
        );
        let job = format!("--transpose --dtype int16be --channels {channel_count}");
        let channel_major: Vec<i16> = (0..channel_count)
            .flat_map(|channel| recording.extract_channel(channel))
            .map(|value| value as i16)
            .collect();
        directory
            .run_corral(&format!(
                "copy in.raw by-channel {job} --stripes 2 --block 5000"
            ))
            .assert_output_contains("--time-axis 1");
        assert_stripes(
            &directory,
            &["by-channel.0", "by-channel.1"],
            1,
            5000,
            bytemuck::cast_slice(&channel_major),
        );

        directory.run_on_streaming_agents("copy", &format!("in.raw out.npy {job}"), 1);
        let parse_npy = |bytes: &[u8]| {
            npyz::NpyFile::new(bytes)
                .map(|file| (file.shape().to_vec(), file.into_vec::<i16>().unwrap()))
                .unwrap()
        };
        assert!(
            parse_npy(&directory.read("out.npy"))
                == parse_npy(&encode_npy(
                    &[channel_count, frame_count],
                    Order::C,
                    channel_major
                ))
        );
    }
}

#[test]
fn killed_agent_killed_coordinator_and_corrupt_staged_file_change_no_byte() {
    let directory = TestDirectory::new();
    let bytes = generate_random_bytes(150 << 20);
    directory.write("in", &bytes);
    let job = format!("copy in copy --stripes 2 --out out {REMOTE_ONLY}");
    let run = directory.spawn_corral(&job);
    let agent = directory.spawn_agent("--no-direct-read");
    wait_for_commits(&directory);
    agent.send_signal(rustix::process::Signal::KILL);
    drop(run);
    assert!(!directory.contains("copy") && !directory.contains("copy.0"));
    fs::write(&list_staged_files(&directory, ".")[0], "damaged").unwrap();

    let run = directory.spawn_corral(&job);
    let _agent = directory.spawn_agent("");
    run.expect_exit(0)
        .assert_output_contains("no longer kept or are damaged");
    assert_stripes(&directory, &["copy.0", "copy.1"], 1, 32 << 10, &bytes);
}

#[test]
fn missing_short_or_altered_stripe_is_named() {
    let directory = TestDirectory::new();
    directory.write(
        "in.npy",
        TestRecording::random(4, 50_000).encode_int16_npy(),
    );
    directory.run_corral("copy in.npy striped --stripes 3");
    let mut stripe = directory.read("striped.1");
    let modified = directory
        .path("striped.1")
        .metadata()
        .unwrap()
        .modified()
        .unwrap();
    let assert_reads_fail = |message: &str| {
        for command in [
            "copy striped back --force",
            "correlate striped --out out",
            "copy striped back --transpose --force",
        ] {
            directory
                .spawn_corral(command)
                .expect_exit(1)
                .assert_output_contains("striped.1")
                .assert_output_contains(message);
        }
        assert!(!directory.contains("back") && list_staged_files(&directory, ".").is_empty());
    };
    stripe[5000] ^= 1;
    directory.write("striped.1", &stripe);
    fs::File::open(directory.path("striped.1"))
        .unwrap()
        .set_modified(modified)
        .unwrap();
    assert_reads_fail("altered");
    directory.write("striped.1", &stripe[1..]);
    assert_reads_fail("too short");
    fs::remove_file(directory.path("striped.1")).unwrap();
    assert_reads_fail("No such file");
}

#[test]
fn copy_never_overwrites_and_preserves_file_mode() {
    let directory = TestDirectory::new();
    directory.write("in", "data");
    directory.write("taken.1", "mine");
    fs::set_permissions(directory.path("in"), fs::Permissions::from_mode(0o600)).unwrap();
    directory.run_corral("copy in striped --stripes 2");
    directory
        .run_corral("resume striped.corral")
        .assert_output_contains("already done");
    assert_eq!(directory.read_file_mode("striped.0"), 0o600);
    for (arguments, message) in [
        ("in taken.1 --force", "exists already"),
        ("in taken --stripes 2", "taken.1 exists already"),
        ("in striped --stripes 2", "exists already"),
        ("in ./in", "is the source"),
        ("striped striped.0", "is the source"),
        ("in tmp", "is a directory"),
        ("tmp new", "is a directory"),
        ("in new --pick 1", "--transpose"),
        ("in lab:new", "no store is known"),
    ] {
        directory.assert_fails(&format!("copy {arguments}"), 2, message);
    }
    assert_eq!(
        [
            directory.read_text("in"),
            directory.read_text("taken.1"),
            directory.read_text("striped.0")
        ],
        ["data", "mine", "data"]
    );
    assert!(!directory.contains("taken.0") && !directory.contains("taken.corral"));
}

#[test]
fn cancel_removes_staged_files() {
    let directory = TestDirectory::new();
    directory.write("in", "data");
    let run = directory.spawn_corral(&format!("copy in copy --stripes 2 --out out {REMOTE_ONLY}"));
    directory.wait_for_access_file();
    assert_eq!(list_staged_files(&directory, ".").len(), 2);
    fs::remove_file(directory.path("in")).unwrap();
    directory.run_corral("cancel out");
    run.expect_exit(1);
    assert!(list_staged_files(&directory, ".").is_empty() && !directory.contains("copy"));
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn full_disk_is_reported_and_left_empty() {
    let directory = TestDirectory::new();
    directory.write("in", generate_random_bytes(1_500_000));
    directory.write_script("small", "mkdir -p disk; mount -t tmpfs -o size=1m none disk || exit 9; \"$@\"; code=$?; ls -A disk; exit $code");
    for (flags, message) in [("", "has only"), ("--stripes 2", "No space left")] {
        let output = directory
            .spawn_command(&format!(
                "unshare --mount sh small corral copy in disk/copy --out out {flags}"
            ))
            .expect_exit(1);
        assert_eq!(output.assert_output_contains(message).stdout, "");
    }
}
