//! Tests of reading and exporting a small run directory: 3 channels and 2 windows.

use std::fs;
use std::path::Path;

use bytemuck::{Pod, cast_slice};
use corral_common::UsageError;
use corral_network::Edge;
use corral_results::export::{ExportFormat, ExportTarget, export_results};
use corral_results::{EdgeCodec, RunResults, npy};
use serde_json::json;
use tempfile::TempDir;

const WINDOWS_CSV: &str =
    "start,end,start_s,end_s,nan_channels,clipped_channels\n0,10,0,1,0,0\n10,20,1,2,1,0\n";
const CHANNELS_CSV: &str = "label,x,y,constant_windows,non_finite_windows,clipped_windows,hum\n\
                            a,0,1,0,0,0,\n'=b,2,3,0,0,0,\n<c>,,,1,0,0,\n";

fn write_manifest(directory: &Path, state: &str, is_live: bool) {
    let metadata = json!({
        "rate_hz": 10.0, "y_points_up": true, "quantity": "r", "sign": "positive",
        "surrogates": 0, "is_live": is_live,
    });
    let manifest = json!({
        "format": 1, "corral": "0.1.0", "job": { "command": "correlate" }, "facts": metadata,
        "results": [], "summary": [], "state": state,
    });
    fs::write(directory.join("run.json"), manifest.to_string()).unwrap();
}

fn write_array<T: Pod>(path: &Path, dtype: &str, shape: &[u64], values: &[T]) {
    fs::write(
        path,
        [&npy::encode_header(dtype, shape), cast_slice(values)].concat(),
    )
    .unwrap();
}

/// Creates a finished run with correlations and lags. Channel 2 is constant in window 1.
fn create_run() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    write_manifest(path, "done", false);
    fs::write(path.join("windows.csv"), WINDOWS_CSV).unwrap();
    fs::write(path.join("channels.csv"), CHANNELS_CSV).unwrap();
    let correlations = [0.5, -0.25, 0.75, 0.125, f32::NAN, f32::NAN];
    write_array(
        &path.join("correlations.npy"),
        "<f4",
        &[2, 3],
        &correlations,
    );
    write_array(&path.join("lags.npy"), "<i4", &[2, 3], &[1, -2, 3, 4, 0, 0]);
    directory
}

/// Stores `edge` as the only edge of window 0, and no edges for window 1.
fn write_edge(directory: &Path, edge: Edge) {
    let codec = EdgeCodec::new(3);
    let mut bytes = Vec::new();
    codec.encode_edges(&[edge], &mut bytes);
    write_array(
        &directory.join("edges.npy"),
        codec.numpy_dtype(),
        &[1],
        &bytes,
    );
    write_array(
        &directory.join("edge_offsets.npy"),
        "<i8",
        &[3],
        &[0_i64, 1, 1],
    );
}

fn export_to_bytes(directory: &Path, format: ExportFormat, window_indices: &[usize]) -> Vec<u8> {
    let results = RunResults::open(directory).unwrap();
    let export = export_results(&results, window_indices, &create_target(format, false));
    fs::read(export.unwrap().path).unwrap()
}

fn create_target(format: ExportFormat, overwrite: bool) -> ExportTarget {
    ExportTarget {
        format,
        path: None,
        overwrite,
    }
}

fn contains_values<T: Pod>(bytes: &[u8], values: &[T]) -> bool {
    let expected: &[u8] = cast_slice(values);
    bytes
        .windows(expected.len())
        .any(|window| window == expected)
}

#[test]
fn pairs_that_are_not_nan_are_the_edges_of_a_run_without_networks() {
    let directory = create_run();
    let results = RunResults::open(directory.path()).unwrap();
    assert_eq!(results.channels[1].label, "=b");
    assert_eq!(results.read_matrix(0).unwrap().unwrap(), [0.5, -0.25, 0.75]);
    let edges = results.read_edges_or_pairs(1).unwrap();
    assert_eq!(
        edges,
        [Edge {
            endpoints: [0, 1],
            r: 0.125
        }]
    );
    assert_eq!(results.read_edge_lags(1, &edges).unwrap(), [4]);
}

#[test]
fn stored_edges_are_read_by_window() {
    let directory = create_run();
    let edge = Edge {
        endpoints: [1, 2],
        r: 0.75,
    };
    write_edge(directory.path(), edge);
    let results = RunResults::open(directory.path()).unwrap();
    assert_eq!(results.read_edges_or_pairs(0).unwrap(), [edge]);
    assert_eq!(results.read_edge_lags(0, &[edge]).unwrap(), [3]);
    assert_eq!(results.read_edges_or_pairs(1).unwrap(), []);
}

#[test]
fn edge_to_a_missing_channel_is_reported_with_its_indices() {
    let directory = create_run();
    write_edge(
        directory.path(),
        Edge {
            endpoints: [1, 3],
            r: 0.75,
        },
    );
    let results = RunResults::open(directory.path()).unwrap();
    let message = results.read_edges_or_pairs(0).unwrap_err().to_string();
    assert!(
        message.ends_with("window 0 has the edge (1, 3) among 3 channels"),
        "{message}"
    );
}

#[test]
fn table_that_does_not_match_the_matrices_is_reported_with_both_shapes() {
    let directory = create_run();
    fs::write(
        directory.path().join("channels.csv"),
        format!("{CHANNELS_CSV}d,,,0,0,0,\n"),
    )
    .unwrap();
    let message = RunResults::open(directory.path())
        .err()
        .unwrap()
        .to_string();
    assert!(
        message.contains("has the shape [2, 3] instead of [2, 6]"),
        "{message}"
    );
}

#[test]
fn unfinished_run_opens_only_if_it_is_live() {
    let directory = create_run();
    fs::write(
        directory.path().join("windows.csv"),
        format!("{WINDOWS_CSV}20,3"),
    )
    .unwrap();
    write_manifest(directory.path(), "running", false);
    let error = RunResults::open(directory.path()).err().unwrap();
    assert!(
        error.is::<UsageError>() && error.to_string().contains("is not done"),
        "{error}"
    );

    write_manifest(directory.path(), "running", true);
    assert_eq!(RunResults::open(directory.path()).unwrap().windows.len(), 2);
}

#[test]
fn csv_export_has_one_row_per_edge() {
    let directory = create_run();
    let csv =
        String::from_utf8(export_to_bytes(directory.path(), ExportFormat::Csv, &[1])).unwrap();
    assert_eq!(
        csv,
        "window,start,end,start_s,end_s,i,label_i,x_i,y_i,j,label_j,x_j,y_j,r,lag\n\
         1,10,20,1.0,2.0,0,a,0.0,1.0,1,'=b,2.0,3.0,0.125,4\n"
    );
}

#[test]
fn graph_exports_escape_labels_and_omit_unknown_positions() {
    let directory = create_run();
    let cases = [
        (
            ExportFormat::Graphml,
            r#"<node id="2"><data key="label">&#60;c&#62;</data></node>"#,
        ),
        (
            ExportFormat::Gexf,
            r#"<node id="2" label="&#60;c&#62;"><attvalues></attvalues></node>"#,
        ),
    ];
    for (format, expected_line) in cases {
        let xml = String::from_utf8(export_to_bytes(directory.path(), format, &[0])).unwrap();
        assert!(xml.lines().any(|line| line == expected_line), "{xml}");
        assert_eq!(xml.matches("<edge ").count(), 3);
    }
}

#[test]
fn lag_matrix_is_row_major_in_hdf5_and_column_major_in_matlab() {
    let directory = create_run();
    let hdf5 = export_to_bytes(directory.path(), ExportFormat::Hdf5, &[0]);
    assert!(contains_values(&hdf5, &[0, 1, -2, -1, 0, 3, 2, -3, 0]));
    let mat = export_to_bytes(directory.path(), ExportFormat::Mat, &[0]);
    assert!(contains_values(&mat, &[0, -1, 2, 1, 0, -3, -2, 3, 0]));
}

#[test]
fn diagonal_is_nan_for_a_channel_without_correlations() {
    let directory = create_run();
    let nan = f32::NAN;
    let hdf5 = export_to_bytes(directory.path(), ExportFormat::Hdf5, &[1]);
    assert!(contains_values(
        &hdf5,
        &[1.0, 0.125, nan, 0.125, 1.0, nan, nan, nan, nan]
    ));
}

#[test]
fn several_graph_windows_are_exported_to_a_directory_that_is_not_overwritten_by_default() {
    let directory = create_run();
    let results = RunResults::open(directory.path()).unwrap();
    let export = |overwrite| {
        export_results(
            &results,
            &[0, 1],
            &create_target(ExportFormat::Gexf, overwrite),
        )
    };
    let path = export(false).unwrap().path;
    assert_eq!(path, directory.path().join("export-gexf"));
    assert!(path.join("window-0.gexf").exists() && path.join("window-1.gexf").exists());
    assert!(
        export(false)
            .unwrap_err()
            .to_string()
            .contains("already exists")
    );
    assert_eq!(export(true).unwrap().path, path);
}
