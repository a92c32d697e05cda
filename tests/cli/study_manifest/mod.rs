//! Studies that a manifest defines, their joint tables, and the commands that read a study.

mod commands;
mod edits;
mod parsing;
mod tables;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::TestDirectory;
use crate::oracle::TestRecording;

const CHANNEL_COUNT: usize = 5;
const FRAME_COUNT: usize = 1000;
/// Three windows of each recording.
const FLAGS: &str = "--window 500 --threshold 0.02";
const MANIFEST: &str = "path,genotype,age\ndata/a.npy,WT,14\ndata/b.npy,KO,14\ndata/c.npy,KO,21\n";

/// Writes [`MANIFEST`] as `study.csv`, and its recordings, which are independent noise.
fn create_study() -> TestDirectory {
    let directory = TestDirectory::new();
    for (seed, name) in (0..).zip(["a", "b", "c"]) {
        let mut bytes = TestRecording::random(CHANNEL_COUNT, FRAME_COUNT).encode_int16_npy();
        let samples_offset = bytes.len() - CHANNEL_COUNT * FRAME_COUNT * size_of::<i16>();
        SmallRng::seed_from_u64(seed).fill(&mut bytes[samples_offset..]);
        directory.write(&format!("data/{name}.npy"), bytes);
    }
    directory.write("study.csv", MANIFEST);
    directory
}

/// Writes `plate.csv`: the wells A1, A2 and B1, each with three electrodes that fire 20 times.
fn write_plate(directory: &TestDirectory) {
    let mut rng = SmallRng::seed_from_u64(0);
    let mut text = "electrode,time_s\n".to_owned();
    for second in 0..20 {
        for well in ["A1", "A2", "B1"] {
            for electrode in 11..14 {
                let time = f64::from(second) + rng.random_range(0.0..0.04);
                text += &format!("{well}_{electrode},{time:.4}\n");
            }
        }
    }
    directory.write("plate.csv", text);
}

fn format_command() -> String {
    format!("correlate --manifest study.csv {FLAGS} --out out")
}

/// Returns each row's cells in `columns`, joined by commas. No cell up to those may have a comma.
#[track_caller]
fn select_columns(directory: &TestDirectory, table: &str, columns: &[&str]) -> Vec<String> {
    let lines = directory.read_lines(table);
    let header: Vec<&str> = lines[0].split(',').collect();
    let find_column = |name: &&str| {
        let index = header.iter().position(|heading| heading == name);
        index.unwrap_or_else(|| panic!("{table} has no column {name}: {header:?}"))
    };
    let indices: Vec<usize> = columns.iter().map(find_column).collect();
    let select_cells = |line: &String| {
        let cells: Vec<&str> = line.split(',').collect();
        Vec::from_iter(indices.iter().map(|&index| cells[index])).join(",")
    };
    lines[1..].iter().map(select_cells).collect()
}
