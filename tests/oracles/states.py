"""Compares `corral states` with scikit-learn, and the exports of states and waves with their tables."""

from itertools import groupby
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score, davies_bouldin_score

from common import assert_close, run_corral, unpack_triangle

CHANNEL_COUNT = 12
STATE_COUNT = 4
RECORDINGS = ["a", "b", "c"]


def correlate_study():
    """Returns the matrices of all windows. Some windows straddle two of the simulated states."""
    rng = np.random.default_rng(21)
    weights = rng.standard_normal((STATE_COUNT, 2, CHANNEL_COUNT))
    for name in RECORDINGS:
        states = np.repeat(rng.integers(STATE_COUNT, size=12), 170)
        common = np.einsum("ts,tsc->tc", rng.standard_normal((len(states), 2)), weights[states])
        np.save(f"{name}.npy", common + rng.standard_normal(common.shape))
    Path("study.csv").write_text("path,age group\na.npy,young\nb.npy,old\nc.npy,old\n")
    run_corral("correlate --manifest study.csv --rate 10 --window 50 --step 20 --out run")
    return np.concatenate([np.load(f"run/{name}/correlations.npy") for name in RECORDINGS]).astype("f8")


def check_clustering(matrices):
    run_corral("states run --states 2-7 --restarts 30 --out out")
    for scores in pd.read_csv("out/comparison.csv").itertuples():
        directory = f"out/states-{scores.state_count}"
        labels = pd.read_csv(f"{directory}/states.csv").state.to_numpy()
        means = np.array([matrices[labels == state].mean(axis=0) for state in range(scores.state_count)])
        assert_close(np.load(f"{directory}/centroids.npy"), means)
        assert_close(scores.inertia / ((matrices - means[labels]) ** 2).sum(), 1, tolerance=1e-5)
        assert_close(scores.calinski_harabasz / calinski_harabasz_score(matrices, labels), 1, tolerance=1e-5)
        assert_close(scores.davies_bouldin, davies_bouldin_score(matrices, labels), tolerance=1e-5)
        model = KMeans(scores.state_count, n_init=10, random_state=0).fit(matrices)
        assert scores.inertia <= 1.001 * model.inertia_, (scores, model.inertia_)
        if scores.state_count == STATE_COUNT:
            assert adjusted_rand_score(labels, model.labels_) > 0.98


def load_exports(directory):
    """Yields the arrays of the HDF5 export and of the MATLAB export, as their readers index them."""
    run_corral(f"export {directory} --to hdf5")
    run_corral(f"export {directory} --to mat")
    with h5py.File(f"{directory}/export.h5") as file:
        yield {name: (array.asstr() if array.dtype.kind == "S" else array)[:] for name, array in file.items()}
    arrays = loadmat(f"{directory}/export.mat", squeeze_me=True)
    # MATLAB has the index of a matrix last, and has reversed the axes of a table.
    yield {
        name: np.moveaxis(array, -1, 0) if np.ndim(array) > 1 else np.atleast_1d(array)
        for name, array in arrays.items()
    }


def check_dynamics(directory):
    windows = pd.read_csv(f"{directory}/states.csv")
    counts = np.zeros((len(RECORDINGS), STATE_COUNT, STATE_COUNT))
    dwell_seconds = np.full((len(RECORDINGS), STATE_COUNT), np.nan)
    for index, name in enumerate(RECORDINGS):
        labels = windows.state[windows.recording == name].to_numpy()
        np.add.at(counts[index], (labels[:-1], labels[1:]), 1)
        visits = pd.DataFrame([(state, len(list(visit))) for state, visit in groupby(labels)])
        lengths = visits.groupby(0)[1].mean()
        dwell_seconds[index, lengths.index] = 2 * lengths
    with np.errstate(invalid="ignore"):
        probabilities = counts / counts.sum(axis=2, keepdims=True)
    assert_close(np.load(f"{directory}/transitions.npy"), probabilities)
    assert_close(pd.read_csv(f"{directory}/occupancy.csv").mean_dwell_s, dwell_seconds.ravel())

    centroids = [unpack_triangle(row, 1) for row in np.load(f"{directory}/centroids.npy")]
    for arrays in load_exports(directory):
        assert list(arrays["recordings"][arrays["recording"]]) == list(windows.recording)
        assert (list(arrays["factor_names"]), list(arrays["factor_0"])) == (
            ["age group"],
            ["young", "old", "old"],
        )
        assert_close([arrays["state"], arrays["start_s"]], [windows.state, windows.start_s])
        assert_close(arrays["centroids"], centroids)
        assert_close(arrays["transitions"], probabilities)
        assert_close(arrays["transition_counts"], counts)
        assert_close(arrays["mean_dwell_s"], dwell_seconds)


def check_waves():
    """Compares waves.csv with NumPy's least squares, on lags that are partly noise."""
    rng = np.random.default_rng(5)
    positions = rng.uniform(0, 4, (CHANNEL_COUNT, 2))
    source = rng.standard_normal(1300)
    samples = np.array([np.roll(source, round(3 * x - y)) for x, y in positions]).T
    np.save("wave.npy", samples + 2 * rng.standard_normal(samples.shape))
    pd.DataFrame(positions, columns=["x", "y"]).to_csv("layout.csv", index=False)
    flags = "--rate 10 --layout layout.csv --pitch 50 --window 400 --max-lag 8 --threshold 0.1"
    run_corral(f"correlate wave.npy {flags} --out waves")
    expected = []
    i, j = np.triu_indices(CHANNEL_COUNT, 1)
    for r, lags in zip(np.load("waves/correlations.npy"), np.load("waves/lags.npy"), strict=True):
        is_fitted = (r > np.float32(0.1)) & (abs(lags) < 8)
        seconds = lags[is_fitted] / 10
        slowness, [residual], *_ = np.linalg.lstsq(50 * (positions[j] - positions[i])[is_fitted], seconds)
        direction = np.degrees(np.arctan2(slowness[1], slowness[0]))
        expected.append(
            [1 / np.hypot(*slowness), direction, 1 - residual / (seconds @ seconds), len(seconds)]
        )
    columns = ["speed", "direction_deg", "r_squared", "edge_count"]
    np.testing.assert_allclose(pd.read_csv("waves/waves.csv")[columns], expected, rtol=1e-6)
    distances = pd.read_csv("waves/distance.csv")
    for arrays in load_exports("waves"):
        np.testing.assert_allclose(
            np.transpose([arrays[f"wave_{name}"] for name in columns]), expected, rtol=1e-6
        )
        assert list(arrays["speed_unit"]) == ["um/s"]
        assert_close([arrays["distance_mean_r"], arrays["distance_sd_r"]], [distances.mean_r, distances.sd_r])


check_clustering(correlate_study())
check_dynamics(f"out/states-{STATE_COUNT}")
check_waves()
