//! Events in a study.

use super::{read_rows, write_recording};
use crate::harness::TestDirectory;

const COMMAND: &str =
    "correlate --manifest study.csv --event-span=-0.1,0.4 --threshold 0.3 --out out";

#[test]
fn manifest_gives_each_recording_its_events_and_the_tables_have_conditions() {
    let directory = TestDirectory::new();
    write_recording(&directory, "a", 5);
    write_recording(&directory, "b", 5);
    directory.write("b.tsv", "onset\ttrial_type\n1\tgo\n2\tgo\n");
    directory.write(
        "study.csv",
        "path,condition,events\na.vhdr,drug,go=S1;stop=S2\nb.vhdr,sham,b.tsv\n",
    );
    directory.run_corral(COMMAND);
    let names = [
        "recording",
        "factor_condition",
        "condition",
        "event_time_s",
        "window_count",
    ];
    let expected = ["a drug go -0.1 2", "a drug stop -0.1 2", "b sham go -0.1 2"];
    assert_eq!(
        read_rows(&directory, "out/conditions.csv", &names),
        expected
    );
    let windows = read_rows(&directory, "out/metrics.csv", &["event", "condition"]);
    assert_eq!(
        windows,
        ["1 stop", "2 go", "6 stop", "7 go", "0 go", "1 go"]
    );
    let densities = directory.read_column("out/metrics.csv", "density");
    let means = [[1, 3], [0, 2], [4, 5]].map(|[i, j]| (densities[i] + densities[j]) / 2.0);
    assert_eq!(
        directory.read_column("out/conditions.csv", "density"),
        means
    );

    directory.run_corral("networks out --threshold 0.3 --out networks");
    directory.assert_same_bytes("networks/conditions.csv", "out/conditions.csv");

    directory.write("b.tsv", "onset\ttrial_type\n1\tgo\n2\tstop\n");
    directory
        .run_corral(COMMAND)
        .assert_output_contains("1 new, and 1 done before");
    assert_eq!(
        directory.read_column("out/conditions.csv", "window_count"),
        [2.0, 2.0, 1.0, 1.0]
    );
}

#[test]
fn study_without_conditions_has_no_table_of_them() {
    let directory = TestDirectory::new();
    write_recording(&directory, "a", 3);
    directory.write("study.csv", "path,condition\na.vhdr,drug\n");
    directory.assert_fails(COMMAND, 2, "the manifest's column events");
    directory.run_corral("correlate --manifest study.csv --out plain");
    assert!(!directory.contains("plain/conditions.csv"));
    assert_eq!(
        read_rows(&directory, "plain/summary.csv", &["condition"]),
        ["drug"]
    );
}
