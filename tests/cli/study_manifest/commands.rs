//! `corral networks`, `export` and `status` on a study.

use serde_json::json;

use super::{FLAGS, MANIFEST, create_study, format_command, select_columns, write_plate};
use crate::harness::{TestDirectory, quote_path};
use crate::study_changes::interrupt_study;

#[test]
fn networks_of_a_study_equal_those_that_correlate_builds() {
    let directory = create_study();
    std::fs::rename(directory.path("data/a.npy"), directory.path("data/a.1.npy")).unwrap();
    let manifest = MANIFEST.replace("a.npy", "a.1.npy");
    directory.write("study.csv", &manifest);
    let correlate = "correlate --manifest study.csv --window 500";
    directory.run_corral(&format!("{correlate} --out matrices"));
    directory.run_on_streaming_agents("networks", "matrices --density 0.3", 1);
    directory.run_corral(&format!("{correlate} --density 0.3 --out expected"));
    let assert_same_tables = || {
        for table in ["summary.csv", "nodes.csv", "metrics.csv", "a.1/edges.npy"] {
            directory.assert_same_bytes(&format!("out/{table}"), &format!("expected/{table}"));
        }
    };
    assert_same_tables();

    directory.write(
        "study.csv",
        manifest.replace("WT", "HET").replace("data/c", "#data/c"),
    );
    directory.run_corral("resume matrices");
    directory.run_corral("resume expected");
    directory
        .run_corral("resume out")
        .assert_output_contains("0 new, and 2 done");
    assert_same_tables();

    directory.write(
        "study.csv",
        "path,drop_labels\ndata/a.1.npy,\ndata/b.npy,2\n",
    );
    for name in ["matrices", "expected", "out"] {
        directory
            .run_corral(&format!("resume {name} --local 1"))
            .assert_output_contains("1 new, and 1 done");
    }
    assert_same_tables();
    directory.assert_fails(
        "networks out --density 0.1 --out again",
        2,
        "no correlations.npy",
    );
    directory.assert_fails(
        "networks matrices --density 0.1 --out matrices --force",
        2,
        "its own input",
    );
}

#[test]
fn csv_export_of_a_study_joins_the_exports_of_its_recordings() {
    let directory = create_study();
    directory.run_corral(&format_command());
    directory.run_corral("export out --to csv --windows 0,2");
    let mut expected = Vec::new();
    for (name, factors) in [("a", "WT,14"), ("b", "KO,14"), ("c", "KO,21")] {
        directory.run_corral(&format!(
            "export out/{name} --to csv --windows 0,2 --out {name}.csv"
        ));
        let lines = directory.read_lines(&format!("{name}.csv"));
        if expected.is_empty() {
            expected.push(format!("recording,genotype,age,{}", lines[0]));
        }
        expected.extend(
            lines[1..]
                .iter()
                .map(|row| format!("{name},{factors},{row}")),
        );
    }
    assert_eq!(directory.read_lines("out/export.csv"), expected);
    directory.assert_fails("export out --to csv", 2, "already exists");
    directory.assert_fails("export out --to mat --windows 3", 2, "cannot export out/a");
    assert!(!directory.contains("out/export-mat"));
}

#[test]
fn other_exports_of_a_study_are_indexed_directories() {
    let directory = create_study();
    directory.run_corral(&format_command());
    directory.run_corral("export out --to hdf5");
    directory.run_corral("export out/b --to hdf5 --out b.h5");
    directory.assert_same_bytes("out/export-h5/b.h5", "b.h5");
    assert_eq!(
        directory.read_lines("out/export-h5/index.csv"),
        [
            "file,recording,genotype,age",
            "a.h5,a,WT,14",
            "b.h5,b,KO,14",
            "c.h5,c,KO,21"
        ]
    );

    directory.run_corral("export out --to gexf --out graphs");
    directory.write("graphs/mine.gexf", "");
    directory.run_corral("export out --to gexf --out graphs --windows 1 --force");
    assert_eq!(
        select_columns(&directory, "graphs/index.csv", &["file", "window"]),
        [
            "a_window-1.gexf,1",
            "b_window-1.gexf,1",
            "c_window-1.gexf,1"
        ]
    );
    assert_eq!(directory.count_entries("graphs"), 5);

    // The next command may change the factors, which outdates the export.
    directory.run_corral(&format_command());
    assert!(!directory.contains("out/export-h5"));
}

#[test]
fn status_gives_the_state_and_factors_of_each_recording() {
    let directory = create_study();
    directory.write("data/c.npy", "not an array");
    directory.write("study.csv", "path,genotype\ndata/a.npy,WT\n");
    directory.run_corral(&format_command());
    directory.write(
        "study.csv",
        "path,genotype\ndata/a.npy,WT\ndata/b.npy,KO\ndata/c.npy,KO\n",
    );
    let total = interrupt_study(&directory, &format!("--manifest study.csv {FLAGS}"));
    assert_eq!(
        directory.get_status()["recordings"],
        json!([
            {"name": "a", "state": "done", "factors": {"genotype": "WT"}},
            {"name": "b", "state": "pending", "partitions_done": total, "partitions_total": total,
             "factors": {"genotype": "KO"}},
            {"name": "c", "state": "failed", "factors": {}},
        ])
    );
    directory.assert_fails("export out --to csv", 2, "is not done");
    directory.assert_fails("networks out --density 0.1 --out sparse", 2, "is not done");

    directory.assert_fails("resume out --local 1", 1, "1 new");
    directory
        .run_corral("status out")
        .assert_output_contains("3 recordings: 2 done, 1 failed")
        .assert_output_contains("  c  failed\n  a  done    genotype=WT\n  b  done    genotype=KO");
}

#[test]
fn variants_are_columns_of_the_joint_tables_and_of_the_exports() {
    let directory = TestDirectory::new();
    write_plate(&directory);
    directory.write(
        "study.csv",
        "path,stream,genotype\nplate.csv,A1,WT\nplate.csv,B1,KO\n",
    );
    let flags = "--measure sttc --dt 5ms,50ms";
    directory.run_corral(&format!(
        "correlate --manifest study.csv {flags} --out matrices"
    ));
    let lines = directory.read_lines("matrices/summary.csv");
    assert!(lines[0].starts_with("recording,genotype,dt_s,channel_count,"));
    assert_eq!(
        select_columns(&directory, "matrices/summary.csv", &["recording", "dt_s"]),
        [
            "plate-A1,0.005",
            "plate-A1,0.05",
            "plate-B1,0.005",
            "plate-B1,0.05"
        ]
    );
    // A well's spikes are within 40 ms of each other, so at 50 ms every STTC is 1.
    directory.run_corral("export matrices --to csv");
    let rows = select_columns(
        &directory,
        "matrices/export.csv",
        &["genotype", "dt_s", "r"],
    );
    assert_eq!(rows[9..], ["KO,0.05,1.0"; 3]);

    directory.run_corral("networks matrices --density 0.34,1 --out out");
    let columns = ["recording", "genotype", "dt_s", "target_density", "edges"];
    let rows = select_columns(&directory, "out/summary.csv", &columns);
    assert_eq!(rows.len(), 8);
    assert_eq!(
        rows[4..6],
        ["plate-B1,KO,0.005,0.34,1", "plate-B1,KO,0.005,1.0,3"]
    );
    assert_eq!(directory.read_lines("out/nodes.csv").len(), 1 + 8 * 3);
    directory
        .run_corral("resume out")
        .assert_output_contains("0 new, and 2 done");

    directory.run_corral("export out/plate-A1 --to mat");
    assert_eq!(
        directory.read_lines("out/plate-A1/export-mat/index.csv")[..2],
        [
            "file,dt_s,target_density",
            "dt-5ms_density-0.34.mat,0.005,0.34"
        ]
    );
    directory
        .run_corral("status out/plate-A1")
        .assert_output_contains("variants: dt-5ms, dt-50ms");
}

#[test]
fn networks_take_more_recordings_than_the_limit_on_open_files() {
    let directory = create_study();
    for index in 0..20 {
        directory.write(&format!("data/{index}.npy"), directory.read("data/a.npy"));
    }
    directory.run_corral("correlate data --threshold 0.02 --out matrices");
    let executable = quote_path(&directory.executable);
    let command = format!("{executable} networks matrices --density 0.1,0.2 --local 1 --out out");
    directory.write_script("limited", &format!("ulimit -n 100 && exec {command}"));
    directory.spawn_command("sh limited").expect_exit(0);
    assert_eq!(directory.read_lines("out/summary.csv").len(), 1 + 23 * 2);
}

#[test]
fn export_deletes_only_the_files_of_a_previous_export_to_its_format() {
    let directory = create_study();
    directory.run_corral(&format_command());
    directory.write("mine/index.csv", "file,age\nraw.mat,14\n");
    directory.write("mine/raw.mat", "");
    let command = "export out --to mat --out mine --force";
    directory.assert_fails(command, 2, "index.csv is not the index of such an export");
    assert_eq!(directory.count_entries("mine"), 2);

    directory.run_corral("export out --to hdf5 --out shared");
    directory.run_corral("export out --to mat --out shared --force");
    assert!(directory.contains("shared/a.h5") && directory.contains("shared/a.mat"));
}

#[test]
fn control_characters_in_a_factor_reach_the_tables_but_not_the_terminal() {
    let directory = create_study();
    directory.write("study.csv", "path,line\ndata/a.npy,W\x1b[2JT\n");
    directory
        .run_corral(&format_command())
        .assert_output_contains("factor line: W [2JT (1)");
    directory
        .run_corral("status out")
        .assert_output_contains("line=W [2JT");
    assert_eq!(
        select_columns(&directory, "out/summary.csv", &["line"]),
        ["W\x1b[2JT"]
    );
}

#[test]
fn sorted_table_of_a_recording_does_not_mislabel_networks_or_exports() {
    let directory = create_study();
    directory.run_corral(&format_command());
    for table in ["out/a/channels.csv", "out/a/windows.csv"] {
        let original = directory.read(table);
        let mut lines = directory.read_lines(table);
        lines[1..].reverse();
        directory.write(table, lines.join("\n"));
        let message = format!("{table} was sorted or edited");
        directory.assert_fails("export out --to csv", 1, &message);
        directory.assert_fails("networks out --density 0.3 --out sparse", 1, &message);
        directory.write(table, original);
    }
}
