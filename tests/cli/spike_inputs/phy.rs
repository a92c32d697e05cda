//! Kilosort and phy directories.

use npyz::Order;
use serde_json::json;

use super::read_info;
use crate::harness::TestDirectory;
use crate::oracle::encode_npy;

/// Writes two spikes for each of three clusters. The first is before the first sample.
fn write_sorting(directory: &TestDirectory) {
    let samples = [-10_i64, 1000, 1500, 2000, 2500, 2999];
    directory.write("spike_times.npy", encode_npy(&[6], Order::C, samples));
    directory.write(
        "spike_clusters.npy",
        encode_npy(&[6], Order::C, [0, 1, 2, 0, 1, 2]),
    );
    directory.write("params.py", "sample_rate = 1000.\n");
}

#[test]
fn spike_before_the_first_sample_is_left_out() {
    let directory = TestDirectory::new();
    write_sorting(&directory);
    let wrapped_samples = [u64::MAX - 9, 1000, 1500, 2000, 2500, 2999];
    for _ in 0..2 {
        let info = read_info(&directory, ".");
        assert_eq!(info["spikes"], 5);
        assert_eq!(info["observed_s"], json!([[1.0, 3.0]]));
        assert!(info["notes"].to_string().contains("1 spike outside"));
        directory.write(
            "spike_times.npy",
            encode_npy(&[6], Order::C, wrapped_samples),
        );
    }
    directory.assert_fails(
        "info spike_times.npy --duration 1s --time-unit ms",
        2,
        "--time-unit does not apply",
    );
}

#[test]
fn noise_clusters_of_each_groups_file_are_left_out_and_can_be_picked() {
    let properties = "id\tKSLabel\tdepth\tgroup\n0\tgood\t\t\n1\tmua\t\tnoise\n2\tmua\t5\tgood\n";
    let groups = "cluster_id\tgroup\n1\tnoise\n2\tgood\n";
    let kilosort_labels = "cluster_id\tKSLabel\n0\tgood\n1\tmua\n";
    for (files, noise_index) in [
        (&[("cluster_info.tsv", properties)][..], 1),
        (
            &[
                ("cluster_info.tsv", properties),
                ("cluster_group.tsv", kilosort_labels),
            ],
            1,
        ),
        (&[("cluster_groups.csv", groups)], 1),
        (&[("cluster_group.tsv", groups)], 2),
    ] {
        let directory = TestDirectory::new();
        write_sorting(&directory);
        for (name, contents) in files {
            directory.write(name, contents);
        }
        let info = read_info(&directory, ".");
        assert_eq!(info["labels"], json!(["0", "2"]), "{files:?}");
        assert_eq!(info["left_out"], json!(["1"]), "{files:?}");
        let picked = read_info(&directory, &format!(". --pick 0,{noise_index}"));
        assert_eq!(picked["labels"], json!(["0", "1"]), "{files:?}");
    }
}
