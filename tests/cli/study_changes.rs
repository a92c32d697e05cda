//! Studies whose recordings or tables change between commands.

use std::fs::{self, File};

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::{REMOTE_ONLY, TestDirectory};
use crate::oracle::TestRecording;

const FLAGS: &str = "--window 500 --threshold 0.1";
const JOURNAL_RECORD_BYTES: u64 = 48;

/// Writes `data/NAME.npy` for each name. The recordings have one shape and different samples.
fn create_recordings(names: &[&str]) -> TestDirectory {
    let directory = TestDirectory::new();
    for (seed, name) in (0..).zip(names) {
        write_recording(&directory, name, seed);
    }
    directory
}

fn write_recording(directory: &TestDirectory, name: &str, seed: u64) {
    let mut bytes = TestRecording::random(6, 2000).encode_int16_npy();
    let samples_offset = bytes.len() - 6 * 2000 * 2;
    SmallRng::seed_from_u64(seed).fill(&mut bytes[samples_offset..]);
    directory.write(&format!("data/{name}.npy"), bytes);
}

fn rename_recording(directory: &TestDirectory, old_name: &str, new_name: &str) {
    let locate = |name| directory.path(&format!("data/{name}.npy"));
    fs::rename(locate(old_name), locate(new_name)).unwrap();
}

/// Returns the first `column_count` cells of each row.
fn read_leading_cells(directory: &TestDirectory, name: &str, column_count: usize) -> Vec<String> {
    let lines = directory.read_lines(name).split_off(1);
    let select = |line: &String| Vec::from_iter(line.split(',').take(column_count)).join(",");
    lines.iter().map(select).collect()
}

/// Leaves an unfinished study in `out` with every partition committed, and returns their number.
pub fn interrupt_study(directory: &TestDirectory, arguments: &str) -> u64 {
    let run = directory.spawn_corral(&format!("correlate {arguments} --out out {REMOTE_ONLY}"));
    // A directory at a table's path stops the run after the last partition.
    directory.wait_for_access_file();
    let obstacle = directory.path("out/.corral/partial/recordings.csv");
    fs::create_dir_all(&obstacle).unwrap();
    let _agent = directory.spawn_agent("");
    run.expect_exit(1).assert_output_contains("recordings.csv");
    fs::remove_dir(&obstacle).unwrap();
    get_partition_count(directory)
}

fn get_partition_count(directory: &TestDirectory) -> u64 {
    let manifest = directory.read_json("out/run.json");
    manifest["partitions"]["total"].as_u64().unwrap()
}

/// Returns the number of partitions that the last command did not have to compute.
pub fn count_kept_partitions(directory: &TestDirectory) -> u64 {
    let manifest = directory.read_json("out/run.json");
    let agents = manifest["agents"].as_array().unwrap().iter();
    let counts = agents.map(|agent| agent["partitions_done"].as_u64().unwrap());
    get_partition_count(directory) - counts.sum::<u64>()
}

/// Asserts that `out` has the results of an undisturbed study of `data`.
#[track_caller]
fn assert_undisturbed_results(directory: &TestDirectory, flags: &str, names: &[&str]) {
    directory.run_corral(&format!("correlate data {flags} --out expected"));
    for table in ["recordings.csv", "metrics.csv"] {
        directory.assert_same_bytes(&format!("out/{table}"), &format!("expected/{table}"));
    }
    for name in names {
        directory.assert_same_results(&format!("out/{name}"), &format!("expected/{name}"));
    }
}

#[test]
fn adding_recordings_to_interrupted_study_keeps_every_committed_partition() {
    let mut rng = SmallRng::seed_from_u64(1);
    for extra_flags in ["", "--no-matrices", "--tile 3", "--tile 3 --no-matrices"] {
        let mut names = ["a", "b", "c", "d"];
        let directory = create_recordings(&names);
        let flags = format!("{FLAGS} {extra_flags}");
        let format_paths = |names: &[&str]| {
            Vec::from_iter(names.iter().map(|name| format!("data/{name}.npy"))).join(" ")
        };
        names.shuffle(&mut rng);
        let total = interrupt_study(
            &directory,
            &format!("{} {flags}", format_paths(&names[1..])),
        );
        let committed_count = rng.random_range(1..=total);
        let journal_path = directory.path("out/.corral/journal");
        let journal = File::options().write(true).open(journal_path).unwrap();
        journal
            .set_len(committed_count * JOURNAL_RECORD_BYTES)
            .unwrap();

        // The second command names the new recording, and any of the others, in any order.
        let named = &mut names[..rng.random_range(1..=4)];
        named.shuffle(&mut rng);
        directory
            .run_corral(&format!(
                "correlate {} {flags} --out out",
                format_paths(named)
            ))
            .assert_output_contains("4 new");
        assert_eq!(
            count_kept_partitions(&directory),
            committed_count,
            "{flags}"
        );
        assert_undisturbed_results(&directory, &flags, &names);
    }
}

#[test]
fn interrupted_study_recomputes_only_edited_recording_and_reports_removed_one() {
    let directory = create_recordings(&["a", "b", "c", "d", "e"]);
    let total = interrupt_study(&directory, &format!("data {FLAGS}"));
    fs::remove_file(directory.path("data/a.npy")).unwrap();
    write_recording(&directory, "b", 10);
    // An edit of one sample, with the modification time restored.
    let path = directory.path("data/c.npy");
    let modified = path.metadata().unwrap().modified().unwrap();
    let mut bytes = directory.read("data/c.npy");
    bytes[10_001] ^= 0x40;
    directory.write("data/c.npy", bytes);
    File::open(path).unwrap().set_modified(modified).unwrap();

    directory.assert_fails("resume out --local 1", 1, "4 new");
    assert!(directory.read_text("out/failures.csv").contains("a.npy"));
    assert_eq!(count_kept_partitions(&directory), total / 5 * 2);
    assert_undisturbed_results(&directory, FLAGS, &["b", "c", "d", "e"]);
}

#[test]
fn recording_renamed_while_study_is_interrupted_keeps_its_partitions() {
    let directory = create_recordings(&["a", "b"]);
    let total = interrupt_study(&directory, &format!("data {FLAGS}"));
    rename_recording(&directory, "a", "z");
    directory
        .run_corral(&format!("correlate data {FLAGS} --out out"))
        .assert_output_contains("2 new");
    assert_eq!(count_kept_partitions(&directory), total);
    directory.run_corral(&format!("correlate data {FLAGS} --out expected"));
    directory.assert_same_results("out/a", "expected/z");
    directory.assert_same_results("out/b", "expected/b");
}

#[test]
fn renamed_recording_is_listed_once_with_its_new_path() {
    let directory = create_recordings(&["a", "b"]);
    let run_study =
        |paths: &str| directory.run_corral(&format!("correlate {paths} {FLAGS} --out out"));
    run_study("data");
    let metrics = directory.read("out/metrics.csv");
    rename_recording(&directory, "a", "control");
    run_study("data")
        .assert_output_contains("0 new, and 2 done")
        .assert_output_contains("a has moved to");

    // The study remembers the new path, and also recognises a renamed or copied subdirectory.
    fs::rename(directory.path("out/b"), directory.path("out/x")).unwrap();
    directory
        .spawn_command("cp -r out/a out/a-backup")
        .expect_exit(0);
    run_study("data/b.npy").assert_output_contains("0 new, and 2 done");
    fs::rename(directory.path("out/x"), directory.path("out/b")).unwrap();
    run_study("data/b.npy");
    assert!(directory.read("out/metrics.csv") == metrics);
    let rows = read_leading_cells(&directory, "out/recordings.csv", 2);
    assert!(
        rows[0].starts_with("a,") && rows[0].ends_with("data/control.npy"),
        "{rows:?}"
    );

    // A copy whose original remains is another recording, and so is a new file at the old path.
    directory
        .spawn_command("cp -p data/b.npy data/copy.npy")
        .expect_exit(0);
    write_recording(&directory, "a", 10);
    run_study("data").assert_output_contains("2 new, and 2 done");
    assert_eq!(
        read_leading_cells(&directory, "out/recordings.csv", 1),
        ["a", "b", "copy", "data-a"]
    );
}

/// Inserts a first column, and reverses the rows. `create_cell` receives each row.
fn add_column(directory: &TestDirectory, table: &str, name: &str, create_cell: fn(&str) -> String) {
    let lines = directory.read_lines(table);
    let mut text = format!("\u{feff}{name},{}\r\n", lines[0]);
    for row in lines[1..].iter().rev() {
        text += &format!("{},{row}\r\n", create_cell(row));
    }
    directory.write(table, text);
}

#[test]
fn user_columns_stay_with_their_rows_through_later_commands() {
    let directory = create_recordings(&["a", "b", "c", "d"]);
    let command = format!("correlate {FLAGS} --out out");
    directory.run_corral(&format!("{command} data/b.npy data/d.npy"));
    add_column(&directory, "out/recordings.csv", "genotype", |row| {
        format!("\"WT, {}\"", &row[..1])
    });
    add_column(&directory, "out/metrics.csv", "note", |row| {
        row[..3].replace(',', "-")
    });
    add_column(&directory, "out/b/metrics.csv", "stage", |_| {
        "REM".to_owned()
    });
    let member_table = directory.read_lines("out/b/metrics.csv");

    interrupt_study(&directory, &format!("data/a.npy {FLAGS}"));
    directory.run_corral(&format!("{command} data/c.npy"));
    directory.run_corral(&format!("{command} data/d.npy --force"));
    directory.run_corral("resume out");

    directory.run_corral(&format!("correlate data {FLAGS} --out expected"));
    let expected = directory.read_lines("expected/recordings.csv");
    let cells = ["genotype", "", "\"WT, b\"", "", "\"WT, d\""];
    let rows = expected.iter().zip(cells);
    let expected = Vec::from_iter(rows.map(|(row, cell)| format!("{row},{cell}")));
    assert_eq!(directory.read_lines("out/recordings.csv"), expected);

    let mut expected = directory.read_lines("expected/metrics.csv");
    for row in &mut expected {
        *row = match &row[..2] {
            "re" => format!("{row},note"),
            "b," | "d," => format!("{row},{}", row[..3].replace(',', "-")),
            _ => format!("{row},"),
        };
    }
    let mut actual = directory.read_lines("out/metrics.csv");
    actual.sort();
    expected.sort();
    assert_eq!(actual, expected);
    assert_eq!(directory.read_lines("out/b/metrics.csv"), member_table);
    assert!(!directory.contains("out/recordings.edited-1.csv"));
}

#[test]
fn table_is_saved_when_user_cells_have_no_row() {
    let directory = create_recordings(&["a", "b"]);
    let command = format!("correlate data/a.npy data/b.npy {FLAGS} --out out");
    directory.run_corral(&command);
    let edited_tables = [
        "recording;path;genotype\na;a.npy;WT\n",
        "recording,genotype\nunknown,KO\n",
        "recording,genotype\na,WT\na,KO\n",
        "recording\na,WT\n",
    ];
    for (number, table) in (1..).zip(edited_tables) {
        directory.write("out/recordings.csv", table);
        let saved_name = format!("out/recordings.edited-{number}.csv");
        directory
            .run_corral(&command)
            .assert_output_contains(&saved_name);
        assert_eq!(directory.read_text(&saved_name), table);
        assert_eq!(
            read_leading_cells(&directory, "out/recordings.csv", 1),
            ["a", "b"]
        );
    }
}

#[test]
fn force_with_same_settings_recomputes_only_named_recordings() {
    let directory = create_recordings(&["a", "b", "c"]);
    let command = format!("correlate {FLAGS} --out out");
    directory.run_corral(&format!("{command} data"));
    write_recording(&directory, "b", 10);
    directory.assert_fails(
        &format!("{command} data"),
        2,
        "name only it and add --force",
    );
    directory
        .run_corral(&format!("{command} data/b.npy --force"))
        .assert_output_contains("1 new, and 2 done");
    assert_undisturbed_results(&directory, FLAGS, &["a", "b", "c"]);
}

#[test]
fn force_with_other_settings_names_deleted_results_and_saves_user_columns() {
    for paths in ["data/a.npy", "data/a.npy data/b.npy"] {
        let directory = create_recordings(&["a", "b", "c", "d"]);
        directory.run_corral(&format!(
            "correlate data/a.npy data/b.npy data/c.npy {FLAGS} --out out"
        ));
        add_column(&directory, "out/recordings.csv", "genotype", |_| {
            "WT".to_owned()
        });
        let edited_table = directory.read("out/recordings.csv");
        let results = "the results of 3 recordings in out (a, b, c)";
        directory.assert_fails(
            "correlate data/d.npy --window 400 --out out",
            2,
            &format!("add --force to delete {results}"),
        );
        directory
            .run_corral(&format!("correlate {paths} --window 400 --out out --force"))
            .assert_output_contains(&format!("--force deleted {results}"));
        assert!(!directory.contains("out/c") && !directory.contains("out/metrics.edited-1.csv"));
        assert!(directory.read("out/recordings.edited-1.csv") == edited_table);
    }
}

#[test]
fn damaged_table_of_unnamed_recording_fails_the_study_until_it_is_recomputed() {
    type EditLines = fn(&[String]) -> Vec<String>;
    let damage_functions: [EditLines; 3] = [
        |_| Vec::new(),
        |lines| lines[..2].to_vec(),
        |lines| {
            let cut = |line: &String| Vec::from_iter(line.split(',').take(4)).join(",");
            lines.iter().map(cut).collect()
        },
    ];
    for damage_lines in damage_functions {
        let directory = create_recordings(&["a", "b", "c"]);
        let command = format!("correlate {FLAGS} --out out");
        directory.run_corral(&format!("{command} data/a.npy data/b.npy"));
        let combined_table = directory.read("out/metrics.csv");
        let lines = damage_lines(&directory.read_lines("out/a/metrics.csv"));
        directory.write("out/a/metrics.csv", lines.join("\n"));
        directory.assert_fails(
            &format!("{command} data/c.npy"),
            1,
            "a/metrics.csv is damaged",
        );
        assert!(directory.read("out/metrics.csv") == combined_table);
        directory.run_corral(&format!("{command} data/c.npy data/a.npy"));
        assert_undisturbed_results(&directory, FLAGS, &["a", "b", "c"]);
    }
}

#[test]
fn recordings_whose_names_shift_are_listed_once() {
    let directory = create_recordings(&["a", "b"]);
    let command = format!("correlate data {FLAGS} --out out");
    directory.run_corral(&command);
    let metrics = directory.read("out/metrics.csv");
    rename_recording(&directory, "b", "c");
    rename_recording(&directory, "a", "b");
    directory
        .run_corral(&command)
        .assert_output_contains("0 new, and 2 done");
    assert!(directory.read("out/metrics.csv") == metrics);
    let rows = read_leading_cells(&directory, "out/recordings.csv", 2);
    assert!(
        rows[0].ends_with("b.npy") && rows[1].ends_with("c.npy"),
        "{rows:?}"
    );
}

#[test]
fn results_behind_a_symbolic_link_are_an_error_and_are_kept() {
    let directory = create_recordings(&["a", "b"]);
    directory.run_corral(&format!("correlate data {FLAGS} --out out"));
    fs::rename(directory.path("out/b"), directory.path("moved")).unwrap();
    std::os::unix::fs::symlink("../moved", directory.path("out/b")).unwrap();
    let command = "correlate data --window 400 --threshold 0.1";
    let message = "its directory is a symbolic link";
    directory.assert_fails(&format!("{command} --force --out out"), 1, message);

    fs::remove_file(directory.path("out/b")).unwrap();
    directory.run_corral(&format!("{command} --out out"));
    directory.run_corral(&format!("{command} --out expected"));
    directory.assert_same_results("out/b", "expected/b");
}
