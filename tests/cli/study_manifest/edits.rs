//! Manifests that change between commands.

use super::{FLAGS, MANIFEST, create_study, format_command, select_columns};
use crate::harness::TestDirectory;
use crate::study_changes::{count_kept_partitions, interrupt_study};

const TABLES: [&str; 4] = ["recordings.csv", "summary.csv", "nodes.csv", "metrics.csv"];

/// Asserts that the tables in `out` equal those of a new study of the same manifest.
#[track_caller]
fn assert_tables_of_new_study(directory: &TestDirectory) {
    directory.run_corral(&format!(
        "correlate --manifest study.csv {FLAGS} --out expected"
    ));
    for table in TABLES {
        assert_eq!(
            directory.read_text(&format!("out/{table}")),
            directory.read_text(&format!("expected/{table}"))
        );
    }
    std::fs::remove_dir_all(directory.path("expected")).unwrap();
}

#[test]
fn editing_factors_recomputes_nothing() {
    let directory = create_study();
    directory
        .run_corral(&format_command())
        .assert_output_contains("factor genotype: KO (2), WT (1)");
    for (command, manifest) in [
        (format_command(), MANIFEST.replace("WT", "HET")),
        (format_command(), MANIFEST.replace("age", "density")),
        (
            "resume out".to_owned(),
            MANIFEST.replace("genotype", "line"),
        ),
        (format_command(), "path\ndata\n".to_owned()),
    ] {
        directory.write("study.csv", manifest);
        directory
            .run_corral(&command)
            .assert_output_contains("0 new, and 3 done");
        assert_tables_of_new_study(&directory);
    }
    assert_eq!(directory.count_entries("out"), TABLES.len() + 3 + 2);
}

#[test]
fn editing_a_row_recomputes_only_its_recording() {
    let directory = create_study();
    let write_manifest = |cells: &str| {
        let rows = format!("data/a.npy\ndata/b.npy,{cells}\ndata/c.npy\n");
        directory.write("study.csv", format!("path,drop_labels,ranges\n{rows}"));
    };
    write_manifest("");
    directory.run_corral(&format_command());
    for (cells, ranges) in [
        ("1,", ""),
        (",r.txt", "0 600"),
        (",r.txt", "100 700"),
        (",", ""),
    ] {
        write_manifest(cells);
        directory.write("r.txt", ranges);
        directory
            .run_corral(&format_command())
            .assert_output_contains("1 new, and 2 done");
        assert_tables_of_new_study(&directory);
    }

    // The previous results do not stand in for a row whose new settings fail.
    write_manifest("unknown,");
    directory.assert_fails(&format_command(), 1, "no channel has that label");
    assert_eq!(
        select_columns(&directory, "out/summary.csv", &["recording"]),
        ["a", "c"]
    );
}

#[test]
fn interrupted_study_resumes_with_its_edited_manifest() {
    let directory = create_study();
    let total = interrupt_study(&directory, &format!("--manifest study.csv {FLAGS}"));
    directory.write(
        "study.csv",
        "path,line,drop_labels\ndata/a.npy,WT,\ndata/b.npy,KO,4\n",
    );
    directory
        .run_corral("resume out --local 1")
        .assert_output_contains("2 new");
    assert_eq!(count_kept_partitions(&directory), total / 3);
    assert_tables_of_new_study(&directory);
}

#[test]
fn factor_that_is_removed_during_an_interrupted_command_leaves_the_tables() {
    let directory = create_study();
    directory.write("study.csv", "path,age\ndata/a.npy,14\n");
    directory.run_corral(&format_command());
    directory.write("study.csv", "path\ndata\n");
    interrupt_study(&directory, &format!("--manifest study.csv {FLAGS}"));
    directory.run_corral("resume out --local 1");
    assert_tables_of_new_study(&directory);
}

#[test]
fn removed_row_leaves_the_tables_and_keeps_its_results() {
    let directory = create_study();
    directory.run_corral(&format_command());
    directory.write("study.csv", MANIFEST.replace("data/b", "#data/b"));
    directory
        .run_corral(&format_command())
        .assert_output_contains("the tables leave out the earlier results of b");
    assert_tables_of_new_study(&directory);

    directory.assert_fails(
        &format!("correlate data/b.npy {FLAGS} --out out"),
        2,
        "instead of the recordings",
    );
    directory.write("study.csv", MANIFEST);
    directory
        .run_corral(&format_command())
        .assert_output_contains("0 new, and 3 done");
}

#[test]
fn manifest_takes_over_a_study_of_paths_and_its_user_columns() {
    let directory = create_study();
    directory.run_corral(&format!("correlate data {FLAGS} --out out"));
    let edited_table = "recording,genotype,note\na,old,dry\n";
    directory.write("out/summary.csv", edited_table);
    directory.assert_fails(
        &format!("correlate --manifest out/recordings.csv {FLAGS} --out out"),
        2,
        "would overwrite its manifest",
    );
    directory
        .run_corral(&format_command())
        .assert_output_contains("0 new, and 3 done");
    assert_eq!(
        select_columns(&directory, "out/summary.csv", &["genotype", "note"]),
        ["WT,dry", "KO,", "KO,"]
    );
    assert_eq!(
        directory.read_text("out/summary.edited-1.csv"),
        edited_table
    );

    directory.assert_fails(
        "correlate --manifest study.csv --out out",
        2,
        "add --force to delete the results of 3 recordings",
    );
    // The factors are corral's own columns, so a table that has no others is not saved.
    directory.run_corral("correlate --manifest study.csv --out out --force");
    assert!(directory.contains("out/summary.edited-2.csv"));
    assert!(!directory.contains("out/nodes.edited-1.csv"));
}

#[test]
fn times_of_one_file_keep_their_names_when_rows_are_sorted_or_removed() {
    let directory = create_study();
    let command = format!("{} --rate 100", format_command());
    let baseline = "data/a.npy,baseline,0,5\n";
    let drug = "data/a.npy,drug,5,\n";
    let both = ["a,baseline,0.0", "a-2,drug,5.0"];
    for (rows, counts, expected) in [
        ([baseline, drug], "2 new", &both[..]),
        ([drug, baseline], "0 new", &both),
        ([drug, ""], "0 new", &both[1..]),
        (
            ["data/a.npy,drug,4,6\n", baseline],
            "1 new",
            &["a,baseline,0.0", "a-2,drug,4.0"],
        ),
    ] {
        let manifest = format!("path,phase,start,duration\n{}", rows.concat());
        directory.write("study.csv", manifest);
        directory
            .run_corral(&command)
            .assert_output_contains(counts);
        let columns = ["recording", "phase", "start_s"];
        assert_eq!(
            select_columns(&directory, "out/metrics.csv", &columns),
            expected
        );
    }
}
