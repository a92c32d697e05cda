//! The contents of `summary.csv` and `nodes.csv`.

use std::collections::HashSet;

use super::{CHANNEL_COUNT, FLAGS, create_study, format_command, select_columns, write_plate};
use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, read_correlations};

#[test]
fn joint_tables_have_the_means_over_windows() {
    const THRESHOLD: f64 = 0.02;
    let directory = create_study();
    directory.run_corral(&format!("{} --metrics modularity", format_command()));
    let mut expected_edges = Vec::new();
    let mut expected_degrees = Vec::new();
    for name in ["a", "b", "c"] {
        let mut degree_sums = [0.0; CHANNEL_COUNT];
        for matrix in read_correlations(&directory, &format!("out/{name}")) {
            let pairs =
                (0..CHANNEL_COUNT).flat_map(|i| (i + 1..CHANNEL_COUNT).map(move |j| [i, j]));
            let edges = pairs.zip(matrix).filter(|&(_, r)| f64::from(r) > THRESHOLD);
            for channel in edges.flat_map(|(pair, _)| pair) {
                degree_sums[channel] += 1.0;
            }
        }
        expected_edges.push(degree_sums.iter().sum::<f64>() / 2.0 / 3.0);
        expected_degrees.extend(degree_sums.map(|sum| (sum / 3.0) as f32));
    }
    assert!(expected_edges.iter().all(|&count| count > 0.0));
    assert_eq!(
        directory.read_column("out/summary.csv", "edges"),
        expected_edges
    );
    let degrees = directory.read_column("out/nodes.csv", "degree").into_iter();
    assert_eq!(
        Vec::from_iter(degrees.map(|degree| degree as f32)),
        expected_degrees
    );

    let summary = directory.read_lines("out/summary.csv");
    assert!(summary[0].starts_with("recording,genotype,age,channel_count,window_count,nodes,"));
    assert!(summary[3].starts_with("c,KO,21,5,3,5,"));
    let columns = ["recording", "genotype", "channel", "community"];
    assert_eq!(
        select_columns(&directory, "out/nodes.csv", &columns)[6],
        "b,KO,1,"
    );
}

#[test]
fn mean_skips_the_windows_in_which_a_channel_is_not_a_node() {
    let directory = create_study();
    // All channels are equal, except that the last is constant in the first of two windows.
    let rows = (0..20).map(|frame| format!("{0},{0},{1}\n", frame % 3, frame / 10 * (frame % 3)));
    directory.write("gap.csv", format!("x,y,z\n{}", String::from_iter(rows)));
    directory.write("study.csv", "path\ngap.csv");
    directory.run_corral(
        "correlate --manifest study.csv --window 10 --step 10 --threshold 0.5 --out out",
    );
    assert_eq!(
        directory.read_column("out/nodes.csv", "degree"),
        [1.5, 1.5, 2.0]
    );
    assert_eq!(
        select_columns(&directory, "out/summary.csv", &["edges", "transitivity"]),
        ["2,1"]
    );
}

#[test]
fn study_without_manifest_or_networks_has_both_tables() {
    let directory = create_study();
    directory.write(
        "data/b.npy",
        TestRecording::random(2, 500).encode_int16_npy(),
    );
    directory.run_corral("correlate data --window 500 --out out");
    assert_eq!(
        directory.read_lines("out/summary.csv"),
        [
            "recording,channel_count,window_count",
            "a,5,3",
            "b,2,1",
            "c,5,3"
        ]
    );
    let nodes = directory.read_lines("out/nodes.csv");
    let channels = directory.read_lines("out/b/channels.csv");
    assert_eq!(nodes[0], format!("recording,{}", channels[0]));
    assert_eq!(nodes[7], format!("b,{}", channels[2]));
}

#[test]
fn factors_are_text_in_every_table_and_never_take_a_result_column() {
    let directory = create_study();
    directory.write("data/b.npy", "not an array");
    directory.write(
        "study.csv",
        "path,genotype,density,lot\ndata/a.npy,-/-,high,007\ndata/b.npy,=1+1,low,1e3\n",
    );
    directory.assert_fails(
        &format_command(),
        1,
        "the factor density is the column factor_density",
    );
    let columns = ["genotype", "factor_density", "lot"];
    for table in ["recordings", "summary", "nodes", "metrics"] {
        let mut rows = select_columns(&directory, &format!("out/{table}.csv"), &columns);
        rows.dedup();
        assert_eq!(rows, ["'-/-,high,007"], "{table}");
    }
    assert_eq!(
        select_columns(&directory, "out/failures.csv", &columns),
        ["'=1+1,low,1e3"]
    );
    assert!(directory.read_column("out/summary.csv", "density")[0] < 1.0);
}

#[test]
fn damaged_result_of_an_unnamed_recording_is_not_joined() {
    for name in ["channels.csv", "degree.npy"] {
        let directory = create_study();
        directory.run_corral(&format!("correlate data {FLAGS} --out out"));
        let path = format!("out/a/{name}");
        let mut bytes = directory.read(&path);
        let offset = bytes.len() - 3;
        bytes[offset] ^= 1;
        directory.write(&path, bytes);
        directory.assert_fails(
            &format!("correlate data/b.npy {FLAGS} --out out"),
            1,
            &format!("a/{name} is damaged"),
        );
    }
}

#[test]
fn activity_is_in_the_tables_of_a_study_and_of_its_networks() {
    let directory = TestDirectory::new();
    write_plate(&directory);
    directory.write(
        "study.csv",
        "path,stream,duration\nplate.csv,A1,20\nplate.csv,B1,10\n",
    );
    directory
        .run_corral("correlate --manifest study.csv --measure sttc --dt 5ms,50ms --out matrices");
    directory.run_corral("networks matrices --threshold 0.9 --out out");
    for study in ["matrices", "out"] {
        let summary = format!("{study}/summary.csv");
        // Each of a well's three electrodes fires once a second.
        assert_eq!(
            directory.read_column(&summary, "spike_count"),
            [60.0, 60.0, 30.0, 30.0]
        );
        let nodes = format!("{study}/nodes.csv");
        assert_eq!(directory.read_column(&nodes, "firing_rate_hz"), [1.0; 12]);
        for table in [summary, nodes] {
            let header = &directory.read_lines(&table)[0];
            let columns: HashSet<&str> = header.split(',').collect();
            assert_eq!(columns.len(), header.split(',').count(), "{header}");
        }
    }
    assert_eq!(
        directory.read_column("out/nodes.csv", "degree")[3..6],
        [2.0; 3]
    );
}
