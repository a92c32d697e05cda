//! Which recordings, factors and settings a manifest gives.

use std::fs;

use super::{FLAGS, create_study, format_command, select_columns, write_plate};
use crate::harness::TestDirectory;

#[test]
fn saved_forms_of_a_manifest_give_the_same_tables() {
    let directory = create_study();
    fs::rename(directory.path("data/b.npy"), directory.path("data/b 2.npy")).unwrap();
    let clean = "path,dose,drop_labels\ndata/a.npy,5 µM,\ndata/b 2.npy,#2,\"1,3\"\n";
    directory.write("study.csv", clean);
    directory.run_corral(&format_command());
    let expected = directory.read_text("out/nodes.csv");
    assert_eq!(
        select_columns(
            &directory,
            "out/summary.csv",
            &["recording", "dose", "channel_count"]
        ),
        ["a,5 µM,5", "b 2,#2,3"]
    );

    let utf16 = format!(
        "\u{feff}{}",
        clean.replace(",", "\t").replace("1\t3", "1,3")
    );
    let forms: [&[u8]; 6] = [
        &Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes)),
        b"Cultures, 2027;;\r\n;;\r\nPATH;dose;Drop Labels\r\ndata\\a.npy;5 \xb5M;NA\r\n;;\r\ndata\\b 2.npy;#2;1,3\r\n",
        "\u{feff}dose , Path , drop-labels\n5 µM , ./data/a.npy\n# a note\n#2 , data/b 2.npy , 1 3".as_bytes(),
        ",path,dose,drop_labels,\n0,data/a.npy,5 µM,,\n1,data/b 2.npy,#2,1.0;3,\n".as_bytes(),
        &[clean, "#data/c.npy,,\n"].concat().into_bytes(),
        &clean.repeat(2).into_bytes(),
    ];
    for form in forms {
        directory.write("study.csv", form);
        directory
            .run_corral(&format_command())
            .assert_output_contains("0 new, and 2 done");
        assert_eq!(directory.read_text("out/nodes.csv"), expected);
    }
}

#[test]
fn invalid_manifest_is_reported_before_any_work() {
    let directory = create_study();
    write_plate(&directory);
    for (manifest, message) in [
        ("file,age\ndata/a.npy,1", "no row has the heading path"),
        ("path,age\n", "no rows below the header"),
        (
            "path;duration\ndata/a.npy;1.200",
            "may mark decimals or thousands",
        ),
        ("path,age\n,14", "line 2 has no path"),
        ("path,age,Age\ndata/a.npy,1,2", "two columns are called age"),
        ("path,drop_label\ndata/a.npy,1", "rename it to drop_labels"),
        (
            "path,drop_labels\ndata/a.npy,1,2",
            "line 2 has \"2\" in column 3",
        ),
        (
            "path,duration\ndata/a.npy,long",
            "invalid duration \"long\"",
        ),
        (
            "path,age\ndata/a.npy,1\ndata/../data/a.npy,2",
            "lines 2 and 3 both name",
        ),
        (
            "path,age\ndata,1\ndata/c.npy,2",
            "c.npy, with different factors",
        ),
    ] {
        directory.write("study.csv", manifest);
        directory.assert_fails(&format_command(), 2, message);
    }
    directory.write("study.csv", "path,stream\nplate.csv,A1\nplate.csv,Z9");
    let command = "correlate --manifest study.csv --measure sttc --out out";
    directory.assert_fails(command, 2, "line 3: \"Z9\" in");
    directory.assert_fails(&format!("{command} data"), 2, "cannot be used with");
    assert!(!directory.contains("out"));
}

#[test]
fn all_missing_files_are_reported_at_once() {
    let directory = create_study();
    let manifest = "path,ranges,layout\ndata/a.npy,trials.csv,mcs60\ndata/B,,grid.csv\nlost.npy,,";
    directory.write("study.csv", manifest);
    let output = directory.spawn_corral(&format_command()).expect_exit(2);
    output.assert_output_contains("names 4 files that cannot be found");
    for name in [
        "trials.csv",
        "data/B (its directory has b.npy)",
        "grid.csv",
        "lost.npy",
    ] {
        output.assert_output_contains(name);
    }
    assert!(!directory.contains("out"));
}

#[test]
fn row_settings_equal_flags_and_paths_are_relative_to_the_manifest() {
    let directory = create_study();
    directory.write("data/trials.csv", "start,end\n100,700\n");
    directory.write(
        "data/grid.csv",
        "label,x,y\n0,0,0\n1,1,0\n2,2,0\n3,0,1\n4,1,1\n",
    );
    directory.write(
        "data/study.tsv",
        "path\tdrop_labels\tranges\tlayout\na.npy\t2\ttrials.csv\tgrid.csv\nb.npy\n",
    );
    let shared_flags = format!("{FLAGS} --drop-labels 0");
    directory.run_corral(&format!(
        "correlate --manifest data/study.tsv {shared_flags} --out out"
    ));
    let row_flags = "--drop-labels 2 --ranges data/trials.csv --layout data/grid.csv";
    for (name, flags) in [("a", row_flags), ("b", "")] {
        directory.run_corral(&format!(
            "correlate data/{name}.npy {shared_flags} {flags} --out {name}"
        ));
        directory.assert_same_results(&format!("out/{name}"), name);
    }
}

#[test]
fn stream_row_gives_one_well_its_factors_and_inherits_the_rest() {
    let directory = TestDirectory::new();
    write_plate(&directory);
    let command = "correlate --manifest study.csv --measure sttc --out out";
    let columns = ["recording", "genotype", "age", "channel_count"];
    let header = "path,stream,genotype,age,drop_labels";
    directory.write("study.csv", format!("{header}\nplate.csv,a2,KO,,A2_12\n"));
    directory.run_corral(command);
    assert_eq!(
        select_columns(&directory, "out/summary.csv", &columns),
        ["plate-A2,KO,,2"]
    );

    directory.write(
        "study.csv",
        format!("{header}\nplate.csv,a2,KO,,A2_12\nplate.csv,,WT,14,\n"),
    );
    directory
        .run_corral(command)
        .assert_output_contains("2 new, and 1 done");
    assert_eq!(
        select_columns(&directory, "out/summary.csv", &columns),
        ["plate-A1,WT,14,3", "plate-A2,KO,14,2", "plate-B1,WT,14,3"]
    );
}

#[test]
fn rows_that_select_different_times_of_one_file_are_separate_recordings() {
    let directory = TestDirectory::new();
    write_plate(&directory);
    directory.write(
        "study.csv",
        "path,stream,phase,start,Duration (ms)\nplate.csv,A1,baseline,0,8000\nplate.csv,A1,drug,10,5s\n",
    );
    let command = "correlate --manifest study.csv --measure sttc --out out";
    directory.run_corral(command);
    directory
        .run_corral(command)
        .assert_output_contains("0 new, and 2 done");
    assert_eq!(
        select_columns(&directory, "out/summary.csv", &["recording", "phase"]),
        ["plate-A1,baseline", "plate-A1-2,drug"]
    );
    for (name, flags) in [
        ("plate-A1", "--start 0 --duration 8"),
        ("plate-A1-2", "--start 10 --duration 5"),
    ] {
        directory.run_corral(&format!(
            "correlate plate.csv --stream A1 --measure sttc {flags} --out {name}"
        ));
        directory.assert_same_results(&format!("out/{name}"), name);
    }
}

#[test]
fn labels_that_are_dropped_from_a_plate_apply_to_their_own_wells() {
    let directory = TestDirectory::new();
    write_plate(&directory);
    let command = "correlate --manifest study.csv --measure sttc --drop-labels b1_13 --out out";
    for well_row in ["", "plate.csv,A2,\n"] {
        let manifest = format!("path,stream,drop_labels\nplate.csv,,A1_11\n{well_row}");
        directory.write("study.csv", manifest);
        directory.run_corral(command);
        assert_eq!(
            select_columns(
                &directory,
                "out/summary.csv",
                &["recording", "channel_count"]
            ),
            ["plate-A1,2", "plate-A2,3", "plate-B1,2"]
        );
    }
    for row in ["plate.csv,,Z9_11", "plate.csv,A2,A1_11"] {
        directory.write("study.csv", format!("path,stream,drop_labels\n{row}"));
        directory.assert_fails(command, 2, "no channel has that label");
    }
}

#[test]
fn file_whose_name_starts_with_a_number_sign_is_not_a_comment() {
    let directory = create_study();
    fs::rename(directory.path("data/b.npy"), directory.path("#2.npy")).unwrap();
    directory.write("study.csv", "path\ndata/a.npy\n#2.npy\n#data/c.npy\n");
    directory.run_corral(&format_command());
    assert_eq!(
        select_columns(&directory, "out/summary.csv", &["recording"]),
        ["#2", "a"]
    );
}
