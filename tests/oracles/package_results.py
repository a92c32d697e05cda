"""Compares the Python package's labelled results and plots with NumPy."""

import pickle
import sys
import warnings
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import corral
import networkx
import nibabel
import numpy as np
import pandas as pd
import quantities as pq
import scipy.signal
from matplotlib.figure import Figure
from package_assertions import assert_raises, run_checks

from common import MARKUP, assert_close

warnings.simplefilter("ignore", corral.QualityWarning)
rng = np.random.default_rng(0)
LABELS = ["Fp1", "7", "$x^$", "O1", MARKUP]
SAMPLES = rng.normal(size=(900, 5)) + rng.normal(size=(900, 1)) * [0.2, 0.6, 1, 1.4, -1.8]
MATRICES = np.stack([np.corrcoef(window.T) for window in SAMPLES.reshape(3, 300, 5)])
ADJACENCY = (MATRICES > 0.3) & ~np.eye(5, dtype=bool)


def correlate_samples(**options):
    return corral.correlate(SAMPLES, labels=LABELS, rate=100, window=300, step=300, **options)


def create_axes():
    return Figure().add_subplot()


def write_study():
    """Returns each recording's density at a threshold of 0.3."""
    rows = ["path,genotype,age,plate,r"]
    densities = []
    for index in range(8):
        samples = rng.normal(size=(400, 5)) + rng.normal(size=(400, 1)) * rng.uniform(0, 1.5, 5)
        np.save(f"c{index}.npy", samples)
        rows.append(f"c{index}.npy,{['KO', 'WT'][index % 2]},{[7, 14][index // 4]},0{index},x")
        densities.append((np.corrcoef(samples.T)[np.triu_indices(5, 1)] > 0.3).mean())
    Path("design.csv").write_text("\n".join(rows))
    return np.array(densities)


def check_matrices_have_labelled_axes():
    run = correlate_samples(threshold=0.3)
    assert_close(run.matrices(), MATRICES)
    assert_close(run.matrices("mean"), MATRICES.mean(axis=0))
    dataset = run.to_xarray()
    assert dataset.correlations.dims == ("window", "channel_i", "channel_j")
    assert_close(dataset.correlations.sel(channel_i="O1", channel_j="7"), MATRICES[:, 3, 1])
    assert dataset.start_s.values.tolist() == [0, 3, 6]
    assert dataset.node_degree.sel(channel="O1").values.tolist() == ADJACENCY[:, 3].sum(axis=1).tolist()
    assert dataset.clustering.dims == ("window",)
    assert dataset.edges.dtype == dataset.node_degree.dtype == np.int64

    packed = run.to_xarray("correlations", packed=True)
    assert np.shares_memory(packed.values, run.correlations)
    assert [packed.channel_i[5], packed.channel_j[5]] == ["7", "O1"]
    assert_close(packed[:, 5], MATRICES[:, 1, 3])
    with assert_raises(LookupError, "give `surrogates`"):
        run.to_xarray("p_values")


def check_lags_are_antisymmetric():
    signal = rng.normal(size=1000)
    samples = np.stack([np.roll(signal, delay) for delay in (0, 2, 7)], axis=1)
    run = corral.correlate(samples, max_lag=10, surrogates=50, correction="none")
    expected = [[0, 2, 7], [-2, 0, 5], [-7, -5, 0]]
    assert run.matrix(0, "lags").tolist() == run.to_xarray("lags")[0].values.tolist() == expected
    edges = run.to_dataframe("edge")
    assert edges["lag"].tolist() == [2, 7, 5]
    assert_close(edges["p_value"], [1 / 51] * 3)
    assert np.isnan(run.matrices("p_values")[0].diagonal()).all()


def check_frames_have_a_row_for_each_item():
    run = correlate_samples(threshold=0.3)
    windows = run.to_dataframe()
    assert windows["edges"].tolist() == (ADJACENCY.sum(axis=(1, 2)) // 2).tolist()
    nodes = run.to_dataframe("node")
    assert nodes["label"].tolist() == LABELS * 3
    assert nodes["degree"].tolist() == ADJACENCY.sum(axis=2).ravel().tolist()
    edges = run.to_dataframe("edge")
    assert edges[["window", "i", "j"]].values.tolist() == np.argwhere(np.triu(ADJACENCY)).tolist()
    assert edges["label_j"].tolist() == [LABELS[j] for j in edges["j"]]
    for pairs in (edges, run.to_dataframe("pair"), correlate_samples().to_dataframe("edge")):
        assert_close(pairs["r"], MATRICES[pairs["window"], pairs["i"], pairs["j"]])
        assert_close(pairs["start_s"], 3 * pairs["window"])
    for frame, headings in ((windows, "window start end edges"), (nodes, "channel degree"), (edges, "i j")):
        assert set(frame[headings.split()].dtypes) == {np.dtype(np.int64)}

    without_edges = correlate_samples(threshold=0.99)
    assert without_edges.to_dataframe()["density"].dtype == np.float64
    assert without_edges.to_dataframe("edge").empty
    assert "<img" in without_edges._repr_html_()
    with assert_raises(LookupError, "'window', 'node', 'edge'"):
        run.to_dataframe("nodes")


def check_variants_add_an_axis_and_a_column():
    run = corral.networks(correlate_samples(), density=[0.2, 0.5])
    assert run.to_xarray("edges").sel(target_density=0.5).values.tolist() == [5, 5, 5]
    assert run.to_dataframe("edge").groupby("target_density").size().to_dict() == {0.2: 6, 0.5: 15}
    assert len(run.plot_metrics("density", ax=create_axes()).lines) == 2
    assert "density-0.5" in run._repr_html_()
    with assert_raises(LookupError, "run.variants['density-0.2']"):
        run.plot_network()


def check_positions_reach_graphs_and_plots():
    Path("layout.csv").write_text("label,x,y\n0,0,0\n1,10,0\n2,0,20\n3,10,20\n")
    run = corral.correlate(SAMPLES, window=300, step=300, threshold=0.3, layout="layout.csv")
    graph = run.to_networkx(1)
    assert graph.nodes[2] == {"label": "2", "x": 0, "y": 20}
    assert graph.nodes[4] == {"label": "4"}
    networkx.write_graphml(graph, "graph.graphml")

    positions = np.array([[0, 0], [10, 0], [0, 20], [10, 20]])
    lines, points = run.plot_network(1, color="degree", ax=create_axes()).collections
    assert_close(points.get_offsets()[:4], positions)
    assert_close(points.get_array(), ADJACENCY[1].sum(axis=1))
    expected = sorted(positions[np.argwhere(np.triu(ADJACENCY[1]))].tolist())
    assert sorted(segment.tolist() for segment in lines.get_segments()) == expected


def check_plots_draw_the_values():
    run = correlate_samples(threshold=0.3)
    off_diagonal = ~np.eye(5, dtype=bool)
    for source in (run, correlate_samples()):
        for window, expected in ((None, MATRICES.mean(axis=0)), (-1, MATRICES[2])):
            (image,) = source.plot_matrix(window, ax=create_axes()).images
            assert_close(image.get_array()[off_diagonal], expected[off_diagonal])
    (line,) = run.plot_metrics("density", ax=create_axes()).lines
    assert_close(line.get_xydata().T, [[1.5, 4.5, 7.5], ADJACENCY.sum(axis=(1, 2)) / 20])
    with assert_raises(ValueError, "`metrics` must be one of"):
        run.plot_metrics("densty")

    samples = SAMPLES.copy()
    samples[[100, 700], [3, 1]] = -500
    spiking = corral.correlate(samples, rate=100, spike_threshold=20)
    assert spiking.plot_raster(ax=create_axes()).lines[0].get_xydata().tolist() == [[1, 3], [7, 1]]
    assert spiking.plot_raster(2, 9, ax=create_axes()).lines[0].get_xydata().tolist() == [[7, 1]]
    networks = corral.networks(spiking, threshold=0.3)
    assert networks.plot_raster(2, 9, ax=create_axes()).lines[0].get_xydata().tolist() == [[7, 1]]


def check_raster_reads_spike_times_again():
    trains = {"a": [0.5, 2.5], "b": [1.0, 3.0, 4.0]}
    Path("spikes.csv").write_text("label,time_s\na,0.5\nb,1\na,2.5\nb,3\nb,4\n")
    from_file = corral.correlate("spikes.csv", measure="sttc", duration="5s")
    from_object = corral.correlate(
        trains, time_unit="s", measure="sttc", duration="5s", dt=["5ms", "9ms"], out="out"
    )
    corral.correlate("spikes.csv", measure="sttc", duration="5s", out="stored")
    networks = [corral.networks(source, density=[0.5, 1]) for source in (from_object, "stored")]
    for run in (from_file, from_object, from_object.variants["dt-9ms"], *networks):
        assert_close(
            run.plot_raster(ax=create_axes()).lines[0].get_xydata().T, [[0.5, 1, 2.5, 3, 4], [0, 1, 0, 1, 1]]
        )
    with assert_raises(LookupError, "cannot be read"):
        corral.open("out").plot_raster()
    Path("spikes.csv").write_text("label,time_s\na,0.5\nb,1\n")
    with assert_raises(LookupError, "has changed"):
        from_file.plot_raster()


def check_html_has_summary_and_picture():
    samples = SAMPLES * [1, 1, 1, 1, 0]
    run = corral.correlate(samples, labels=LABELS, window=300, threshold=0.3, no_matrices=True)
    html = run._repr_html_()
    assert "5 channels" in html
    assert "data:image/png" in html
    assert "&lt;img src=x" in html
    assert MARKUP not in html
    with patch.dict(sys.modules, matplotlib=None):
        assert "Install matplotlib" in run._repr_html_()


def check_bands_have_labelled_axes():
    options = {
        "labels": LABELS,
        "rate": 100,
        "measure": "imaginary-coherence",
        "epoch": "1s",
        "keep_spectra": True,
    }
    run = corral.correlate(SAMPLES, frequencies={"theta": (6, 8), "alpha": [8, 13] * pq.Hz}, **options)
    dataset = run.to_xarray()
    assert dataset.correlations.dims == ("band", "window", "channel_i", "channel_j")
    epochs = SAMPLES.reshape(9, 100, 5)
    spectra = np.fft.rfft((epochs - epochs.mean(axis=1, keepdims=True)) * np.hanning(100)[:, None], axis=1)
    cross_spectra = np.einsum("efi,efj->fij", spectra.conj(), spectra)
    amplitudes = np.sqrt(cross_spectra.diagonal(0, 1, 2).real)
    expected = cross_spectra.imag / (amplitudes[:, :, None] * amplitudes[:, None, :])
    assert_close(dataset.spectra.sel(band="alpha", frequency_hz=10, window=0), expected[10], tolerance=1e-5)
    assert_close(dataset.correlations.sel(band="theta", window=0), expected[6:9].mean(axis=0), tolerance=1e-5)
    assert set(run.to_dataframe("pair")["band"]) == {"theta", "alpha"}
    for frequencies in ((8, 13), [(8, 13)], "8-13"):
        single_band = corral.correlate(SAMPLES, frequencies=frequencies, **options)
        assert np.array_equal(single_band.matrix(), run.variants["alpha"].matrix())


def check_conditions_have_labelled_axes():
    events = pd.DataFrame({"onset": [1, 3, 5, 7], "trial_type": ["stop", "1", "stop", "1"]})
    span = (timedelta(seconds=-0.5), 1.5)
    run = corral.correlate(
        SAMPLES, labels=LABELS, rate=100, events=events, event_span=span, window="1s", step="1s"
    )
    expected = np.mean([np.corrcoef(SAMPLES[start : start + 100].T) for start in (350, 750)], axis=0)
    dataset = run.to_xarray()
    assert_close(dataset.condition_means.sel(condition="1", event_time_s=0.5), expected)
    assert dataset.window_condition.values.tolist() == ["stop", "stop", "1", "1"] * 2
    rows = run.to_dataframe("condition").query("condition == '1' and event_time_s == 0.5")
    assert_close(rows["r"], expected[rows["i"], rows["j"]])
    assert run.to_dataframe("edge")["event"].unique().tolist() == [0, 1, 2, 3]


def check_waves_and_distances_have_labelled_axes():
    # A wave moves along x by one electrode in 2 ms.
    signal = rng.normal(size=1000)
    layout = pd.DataFrame({"label": list("012345678"), "x": [0, 1, 2] * 3, "y": np.repeat([0, 1, 2], 3)})
    samples = np.stack([np.roll(signal, 2 * x) for x in layout["x"]], axis=1) + rng.normal(size=(1000, 9)) / 4
    run = corral.correlate(samples, rate=1000, layout=layout, pitch=0.2 * pq.mm, max_lag=9, threshold=0.5)
    assert_close(run.to_dataframe()["wave_speed"], [200 / 0.002])
    dataset = run.to_xarray()
    assert dataset.speed_unit == "um/s"
    assert dataset.distance_pair_count.sum() == 36


def check_series_and_seed_maps_have_labelled_axes():
    series = correlate_samples(detrend=True, keep_series=True).to_xarray("series")
    assert_close(series.sel(channel="O1"), scipy.signal.detrend(SAMPLES[:, 3]), tolerance=1e-5)
    volumes = rng.normal(size=(3, 3, 2, 50)).astype("f4")
    image = nibabel.Nifti1Image(volumes, np.diag([4.0, 4, 4, 1]))
    run = corral.correlate(image, seed_sphere=[0, 0, 0, 0.1] * pq.cm, out="seed")
    expected = np.corrcoef(volumes.reshape(-1, 50))[0]
    assert_close(run.image("seed_map").get_fdata().ravel(), expected)
    assert_close(np.sort(run.to_xarray("seed_map")[0]), np.sort(expected))
    assert len(run.to_dataframe("node")) == 18
    html = run._repr_html_()
    assert "18 voxels" in html
    assert 'alt="seed map, window 0, slice 0"' in html


def check_states_have_labelled_axes():
    # The first two channels are correlated in state 0, and anticorrelated in state 1.
    sequences = {"a": [0, 0, 1, 0], "b": [1, 0, 0]}
    for name, sequence in sequences.items():
        samples = rng.normal(size=(200 * len(sequence), 3))
        samples[:, 1] = samples[:, 0] * np.repeat(1 - 2 * np.array(sequence), 200)
        np.save(f"{name}.npy", samples)
    Path("design.csv").write_text("path,age\na.npy,7\nb.npy,14\n")
    study = corral.correlate(manifest="design.csv", window=200, step=200)
    states = corral.states(study, states=2, out="states")
    assert states.to_dataframe()["state"].tolist() == sequences["a"] + sequences["b"]
    assert states.to_dataframe("occupancy")["age"].tolist() == [7, 7, 14, 14]
    assert_close(states.matrices()[:, 1, 0], [1, -1])
    dataset = corral.open("states").to_xarray()
    assert_close(dataset.centroids.sel(channel_i="0", channel_j="1"), [1, -1])
    assert_close(dataset.window_state, [sequences["a"], [*sequences["b"], np.nan]])
    assert_close(dataset.occupancy.sel(recording="a"), [0.75, 0.25])
    assert_close(dataset.transitions.sel(recording="a", state=0), [0.5, 0.5])
    assert "state 1" in states._repr_html_()

    compared = corral.states(study, states=range(2, 4))
    assert compared.to_xarray("inertia").state_count.values.tolist() == [2, 3]
    assert compared.to_xarray().centroids.shape == (2, 3, 3, 3)
    assert compared.to_dataframe("comparison")["state_count"].tolist() == [2, 3]


def check_study_tables_start_with_factors():
    densities = write_study()
    temporary = corral.correlate(manifest="design.csv", threshold=0.3)
    unpickled = pickle.loads(pickle.dumps(temporary))
    for study in (temporary, unpickled, corral.open(unpickled.save("saved"))):
        assert list(study) == [f"c{index}" for index in range(8)]
        assert_close(study["c3"].metrics["density"], densities[3])
        recordings = study.to_dataframe("recording")
        assert_close(recordings["density"], densities)
        assert recordings["age"].tolist() == [7] * 4 + [14] * 4
        assert recordings["plate"][1] == "01"
        edges = study.to_dataframe("edge")
        assert list(edges)[:6] == ["recording", "genotype", "age", "plate", "factor_r", "window"]
        assert (edges["age"] == 14).sum() == round(10 * densities[4:].sum())
    assert_close(study.to_dataframe("window")["density"], densities)
    assert_close(study.to_dataframe("node").groupby("recording")["degree"].mean(), 4 * densities)
    dataset = study.to_xarray()
    assert_close(dataset.correlations.sel(recording="c5")[0], np.corrcoef(np.load("c5.npy").T))
    assert_close(
        dataset.density.groupby("genotype").mean()[:, 0], [densities[::2].mean(), densities[1::2].mean()]
    )
    assert "<img" in study._repr_html_()

    corral.correlate(manifest="design.csv", threshold=0.5, out="saved", force=True)
    with assert_raises(LookupError, "has changed"):
        study.to_dataframe("edge")


def check_group_plot_shows_means_and_standard_errors():
    densities = write_study()
    study = corral.correlate(manifest="design.csv", threshold=0.3)
    ax = study.plot_groups("density", x="age", hue="genotype", ax=create_axes())
    assert [label.get_text() for label in ax.get_xticklabels()] == ["7", "14"]
    assert [label.get_text() for label in ax.get_legend().get_texts()] == ["KO", "WT"]
    # The axes are the genotype, the age and the replicate.
    groups = densities.reshape(2, 2, 2).transpose(2, 0, 1)
    for (means, _, (bars,)), group in zip(ax.containers, groups, strict=True):
        assert_close(np.asarray(means.get_ydata(), float), group.mean(axis=1))
        half_lengths = [np.ptp(segment[:, 1]) / 2 for segment in bars.get_segments()]
        assert_close(half_lengths, group.std(axis=1, ddof=1) / np.sqrt(2))

    variants = corral.networks(study, density=[0.2, 0.5])
    with assert_raises(ValueError, 'where={"target_density": 0.2}'):
        variants.plot_groups("density", x="age")
    ax = variants.plot_groups("density", where={"target_density": 0.5}, ax=create_axes())
    assert ax.collections[0].get_offsets()[:, 1].tolist() == [0.5] * 8
    assert variants.to_xarray("edges").dims == ("recording", "target_density", "window")


run_checks(globals())
