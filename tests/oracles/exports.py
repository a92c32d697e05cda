"""Reads every export format back with a third-party library, and compares it with the run's arrays."""

import json
from pathlib import Path
from xml.etree import ElementTree

import h5py
import networkx as nx
import numpy as np
import pandas as pd
from scipy.io import loadmat

from common import MARKUP, assert_close, run_corral, unpack_triangle, write_labelled_csv

EXPORT_FORMATS = ("hdf5", "mat", "csv", "graphml", "gexf")
LABELS = ["Fp1", MARKUP, "=1+1", "µ é", "47", "dead"]
LAYOUT = pd.DataFrame({"label": LABELS, "x": np.arange(6) * 10.0, "y": -np.arange(6.0)})
# Window k spans k to k + 2 seconds.
JOB = "correlate in.csv --rate 100 --layout layout.csv --window 200 --step 100"


def list_expected_edges(run, matrix):
    """Returns (i, j, r) for each edge. A run without a threshold exports every pair whose r is finite."""
    is_edge = np.isfinite(matrix) if run == "matrices" else matrix > np.float32(0.3)
    return [(i, j, matrix[i, j]) for i, j in np.argwhere(np.triu(is_edge, 1))]


def load_array_exports(run):
    """Returns the HDF5 arrays and the MATLAB arrays, the latter converted to the shapes of the former."""
    with h5py.File(f"{run}/export.h5") as file:
        text_names = [name for name in file if h5py.check_string_dtype(file[name].dtype)]
        hdf5_arrays = {name: file[name][:] for name in file}
        hdf5_arrays |= {name: file[name].asstr()[:] for name in text_names}
    variables = {
        name: value for name, value in loadmat(f"{run}/export.mat").items() if not name.startswith("_")
    }
    assert set(variables) == set(hdf5_arrays)
    matlab_arrays = {name: value.T.reshape(hdf5_arrays[name].shape) for name, value in variables.items()}
    matlab_arrays |= {name: ["".join(cell) for cell in matlab_arrays[name]] for name in text_names}
    return hdf5_arrays, matlab_arrays


def check_array_exports(run, windows, expected_matrices, expected_edges):
    for arrays in load_array_exports(run):
        assert list(arrays["labels"]) == LABELS
        assert list(arrays["window"]) == windows
        assert_close([arrays["x"], arrays["y"]], [LAYOUT.x, LAYOUT.y])
        assert_close(arrays["start_s"], windows)
        assert_close(arrays["stop_s"] - 2, windows)
        assert_close(arrays["start"] / 100, windows)
        if run != "edges":
            np.testing.assert_array_equal(arrays["correlations"], expected_matrices)
        if run != "matrices":
            actual_edges = list(zip(arrays["edge_i"], arrays["edge_j"], arrays["edge_r"], strict=True))
            assert actual_edges == [edge for edges in expected_edges for edge in edges]
            edge_counts = np.diff(arrays["edge_offsets"])
            assert_close(edge_counts, [len(edges) for edges in expected_edges])
            assert_close(arrays["edges"], edge_counts)
            assert_close(arrays["node_degree"], np.load(f"{run}/degree.npy")[windows])
        if run == "both":
            assert_close(arrays["node_participation"], np.load("both/participation.npy")[windows])
            assert_close(arrays["rich_club"], np.load("both/rich_club.npy")[windows])


def check_csv_export(run, windows, expected_edges):
    table = pd.read_csv(f"{run}/export.csv", dtype={"r": "f4"})
    actual_edges = list(zip(table.i, table.j, table.r, strict=True))
    assert actual_edges == [edge for edges in expected_edges for edge in edges]
    # A label that a spreadsheet would evaluate is escaped.
    assert set(table.label_j[table.j == 2]) <= {"'=1+1"}
    assert set(table.start_s) == set(windows)


def check_graph_exports(run, windows, expected_edges):
    expected_nodes = list(zip(LABELS, LAYOUT.x, strict=True))
    for extension, read_graph in (("graphml", nx.read_graphml), ("gexf", nx.read_gexf)):
        for window, edges in zip(windows, expected_edges, strict=True):
            stem = f"export-{extension}/window-{window}" if len(windows) > 1 else "export"
            graph = read_graph(Path(run, f"{stem}.{extension}"), node_type=int)
            assert [(node["label"], node["x"]) for node in graph.nodes.values()] == expected_nodes
            assert [(i, j, np.float32(r)) for i, j, r in graph.edges(data="weight")] == edges


def check_exports_match_the_run():
    run_corral(f"{JOB} --out matrices")
    run_corral(f"{JOB} --threshold 0.3 --metrics all --out both")
    run_corral(f"{JOB} --threshold 0.3 --no-matrices --out edges")
    matrices = np.array([unpack_triangle(triangle, 1) for triangle in np.load("matrices/correlations.npy")])
    # The last channel is constant in the first window.
    matrices[0, 5, 5] = np.nan
    for run in ("matrices", "both", "edges"):
        for flags, windows in (("", [0, 1, 2, 3, 4]), ("--windows 3,0", [3, 0]), ("--windows 2", [2])):
            for export_format in EXPORT_FORMATS:
                run_corral(f"export {run} --to {export_format} {flags} --force")
            expected_edges = [list_expected_edges(run, matrices[window]) for window in windows]
            check_array_exports(run, windows, matrices[windows], expected_edges)
            check_csv_export(run, windows, expected_edges)
            check_graph_exports(run, windows, expected_edges)


def check_lags_and_p_values_are_exported():
    run_corral(f"{JOB} --max-lag 2 --surrogates 300 --fdr 0.2 --sign both --out lagged")
    for export_format in EXPORT_FORMATS:
        run_corral(f"export lagged --to {export_format} --windows 3")
    upper_lags = np.triu(unpack_triangle(np.load("lagged/lags.npy")[3]))
    antisymmetric_lags = upper_lags - upper_lags.T
    edges = pd.read_csv("lagged/export.csv")
    assert len(edges) > 3
    assert list(edges.lag) == list(upper_lags[edges.i, edges.j])
    with h5py.File("lagged/export.h5") as file:
        assert_close(file["lags"][0], antisymmetric_lags)
        assert_close(file["edge_lag"], edges.lag)
        assert_close(file["p_values"][0], unpack_triangle(np.load("lagged/p_values.npy")[3], np.nan))
    assert_close(loadmat("lagged/export.mat")["lags"][:, :, 0], antisymmetric_lags)
    for graph in (nx.read_graphml("lagged/export.graphml"), nx.read_gexf("lagged/export.gexf")):
        assert [lag for _, _, lag in graph.edges(data="lag")] == list(edges.lag)


def check_range_labels_and_findings_are_exported():
    labels = ["=µ <rest>", "", "short"]
    ranges = pd.DataFrame({"start": [0, 300, 550], "end": [200, 500, 560], "label": labels})
    ranges.to_csv("ranges.csv", index=False)
    run_corral(f"{JOB} --ranges ranges.csv --out ranged")
    for export_format in EXPORT_FORMATS:
        run_corral(f"export ranged --to {export_format} --windows 1,0")
    findings = json.loads(Path("ranged/run.json").read_text())["findings"]
    messages = [finding["message"] for finding in findings]
    for arrays in load_array_exports("ranged"):
        assert list(arrays["window_labels"]) == ["", labels[0]]
        assert list(arrays["finding_kinds"]) == ["excluded_data", "flat_channels"]
        assert list(arrays["findings"]) == messages
    table = pd.read_csv("ranged/export.csv", keep_default_na=False)
    assert set(zip(table.window, table.window_label, strict=True)) == {(0, f"'{labels[0]}"), (1, "")}
    attributes = nx.read_graphml("ranged/export-graphml/window-0.graphml").graph
    assert attributes["window_label"] == labels[0]
    assert attributes["findings"].splitlines() == messages
    description = ElementTree.parse("ranged/export-gexf/window-0.gexf").findtext(".//{*}description")
    assert description.endswith(f"window_label={labels[0]}\nfindings={attributes['findings']}")


write_labelled_csv("in.csv", LABELS)
LAYOUT.to_csv("layout.csv", index=False)
check_exports_match_the_run()
check_lags_and_p_values_are_exported()
check_range_labels_and_findings_are_exported()
