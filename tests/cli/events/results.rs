//! The conditions' results under tiles, agents, resuming and `corral networks`.

use super::{STIMULUS_FLAGS, assert_condition_means, write_recording};
use crate::harness::TestDirectory;

#[test]
fn means_of_a_tiled_matrix_of_several_strips_equal_those_of_the_whole() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", 260);
    let arguments = format!("in.vhdr {STIMULUS_FLAGS}");
    directory.run_corral(&format!("correlate {arguments} --out whole"));
    directory.run_on_streaming_agents("correlate", &format!("{arguments} --tile 128"), 1);
    directory.assert_same_results("out", "whole");
    assert_condition_means(&directory);
}

#[test]
fn networks_keep_the_conditions() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", 4);
    let command = format!("correlate in.vhdr {STIMULUS_FLAGS} --window 20");
    directory.run_corral(&format!("{command} --out matrices"));
    directory.run_corral("networks matrices --threshold 0.3 --out networks");
    directory.run_corral(&format!("{command} --threshold 0.3 --out out"));
    directory.assert_same_results("out", "networks");
    directory.assert_same_bytes("networks/condition_means.npy", "out/condition_means.npy");

    directory.run_corral(&format!(
        "{command} --threshold 0.3 --no-matrices --out edges"
    ));
    directory.assert_same_bytes("edges/conditions.csv", "networks/conditions.csv");
    assert!(!directory.contains("edges/condition_means.npy"));

    let mut lines = directory.read_lines("out/conditions.csv");
    lines.swap(1, 2);
    directory.write("out/conditions.csv", lines.join("\n"));
    directory.assert_fails(
        "export out --to mat",
        1,
        "conditions.csv was sorted or edited",
    );
}

#[test]
fn run_resumes_unless_its_events_change() {
    let directory = TestDirectory::new();
    write_recording(&directory, "in", 3);
    for flag in ["--events", "--ranges"] {
        directory.write("blocks.csv", "start_s,end_s,condition\n1,2,go\n4,5,go\n");
        let command = format!("correlate in.vhdr {flag} blocks.csv --window 50 --highpass 5");
        directory.run_corral(&format!("{command} --out expected --force"));
        directory.run_corral(&format!("{command} --out out --force"));
        std::fs::remove_file(directory.path("out/condition_means.npy")).unwrap();
        directory.run_corral("resume out");
        directory.assert_same_results("out", "expected");

        directory.assert_fails(
            "correlate in.vhdr --window 50 --highpass 5 --out out",
            2,
            "a different run",
        );
        directory.write("blocks.csv", "start_s,end_s,condition\n1,2,go\n4,5,stop\n");
        directory.assert_fails(&format!("{command} --out out"), 2, "a different run");
    }
}
