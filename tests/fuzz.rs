//! Corrupt recordings must be read or rejected: quickly, in little memory, and without a panic.
//!
//! This is a separate test executable because it limits its own memory. `CORRAL_FUZZ_ROUNDS` sets
//! the number of rounds for each recording.

use std::fs;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use corral_dataset::{ReadOptions, Source};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;

const MAX_MEMORY_BYTES: u64 = 1 << 30;
const READ_TIMEOUT: Duration = Duration::from_secs(3);
const EXTREME_VALUES: [&[u8]; 9] = [
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\0",
    b"\0\0\0\x40",
    b"\xff\x7f",
    b"99999999",
    b"-1",
    b"1e300",
    b"0",
];

/// Applies one to three random mutations.
fn corrupt_bytes(bytes: &mut Vec<u8>, rng: &mut SmallRng) {
    for _ in 0..rng.random_range(1..4) {
        // Favours small and aligned offsets, where header fields are.
        let max_offset = bytes.len().min(64 << rng.random_range(0..12)).max(1);
        let offset = rng.random_range(0..max_offset) & !rng.random_range(0..4usize);
        let extreme_value = EXTREME_VALUES.choose(rng).unwrap();
        match rng.random_range(0..10) {
            0 => bytes.truncate(offset),
            1 => _ = bytes.splice(offset..offset, extreme_value.iter().copied()),
            2..5 => {
                if let Some(byte) = bytes.get_mut(offset) {
                    *byte ^= 1 << rng.random_range(0..8);
                }
            }
            _ => {
                for (byte, &replacement) in bytes.iter_mut().skip(offset).zip(*extreme_value) {
                    *byte = replacement;
                }
            }
        }
    }
}

/// Opens a recording, and reads about 64 Ki samples from each end.
fn read_both_ends(source: &Source) -> anyhow::Result<()> {
    let dataset = source.open(&corral_dataset::LocalFileSystem)?.dataset;
    let row_count = dataset.shape().row_count;
    let read_count = row_count.min((1 << 16) / dataset.shape().column_count as u64 + 1);
    // The tail is read even if the head is rejected.
    let head = dataset.read_f64(0..read_count);
    let tail = dataset.read_f64(row_count - read_count..row_count);
    head.and(tail)?;
    Ok(())
}

fn parse_read_options(flags: &str) -> ReadOptions {
    let find_value = |flag: &str| {
        flags
            .split(' ')
            .skip_while(|argument| *argument != flag)
            .nth(1)
    };
    ReadOptions {
        dtype: find_value("--dtype").map(|text| text.parse().unwrap()),
        channel_count: find_value("--channels").map(|text| text.parse().unwrap()),
        time_axis: find_value("--time-axis").map(|text| text.parse().unwrap()),
        stream: find_value("--stream").map(str::to_owned),
        ..ReadOptions::default()
    }
}

#[test]
fn corrupt_files_are_read_or_rejected() {
    setrlimit(
        Resource::As,
        Rlimit {
            current: Some(MAX_MEMORY_BYTES),
            maximum: None,
        },
    )
    .unwrap();
    let directory = tempfile::tempdir().unwrap();
    let round_count = std::env::var("CORRAL_FUZZ_ROUNDS").map_or(200, |text| text.parse().unwrap());
    let originals = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings/.");
    let copy_status = std::process::Command::new("cp")
        .arg("-R")
        .args([&originals, directory.path()])
        .status();
    assert!(copy_status.unwrap().success());
    let mut entries = Vec::new();
    for subdirectory in ["", "acquisition"] {
        let root = directory.path().join(subdirectory);
        let json = fs::read(root.join("expected.json")).unwrap();
        for entry in serde_json::from_slice::<Vec<Value>>(&json).unwrap() {
            entries.push((root.join(entry["path"].as_str().unwrap()), entry));
        }
    }
    let mut rejected_count = 0;
    let mut failures = Vec::new();
    for (input_path, entry) in &entries {
        let source = Source::new(
            input_path,
            parse_read_options(entry["flags"].as_str().unwrap()),
        )
        .unwrap();
        let files: Vec<PathBuf> = source.open(&corral_dataset::LocalFileSystem).unwrap().files;
        for round in 0..round_count {
            let mut rng = SmallRng::seed_from_u64(round);
            let path = files.choose(&mut rng).unwrap();
            let original = fs::read(path).unwrap();
            let start = Instant::now();
            let mut bytes = original.clone();
            corrupt_bytes(&mut bytes, &mut rng);
            fs::write(path, bytes).unwrap();
            match catch_unwind(std::panic::AssertUnwindSafe(|| read_both_ends(&source))) {
                Ok(result) if start.elapsed() < READ_TIMEOUT => {
                    rejected_count += u64::from(result.is_err())
                }
                _ => failures.push(format!("{}, round {round}", entry["path"])),
            }
            fs::write(path, original).unwrap();
        }
    }
    assert_eq!(failures, [""; 0]);
    assert!(
        rejected_count > round_count * entries.len() as u64 / 4,
        "the mutations are too mild: only {rejected_count} files were rejected"
    );
}
