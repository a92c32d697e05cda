"""Compares trials with mne.Epochs, and the 10-20 layout with MNE's spherical montage."""

import h5py
import mne
import networkx as nx
import numpy as np
import pandas as pd
import pyedflib
import scipy.io
from mne_connectivity import spectral_connectivity_epochs

from common import assert_close, pack_triangle, run_corral, unpack_triangle

SAMPLE_RATE = 250
LABELS = ["Fp1", "C3", "Cz", "T5", "O2"]
CONDITIONS = ["left", "right"]
SPAN_FLAG = "--event-span=-0.2s,0.8s"


def write_recording(path):
    """Writes 60 s as EDF+. Half of the onsets are midway between two samples, and some trials are invalid."""
    rng = np.random.default_rng(21)
    sources = rng.normal(0, 10, (len(LABELS), 60 * SAMPLE_RATE))
    samples = sources + np.roll(sources, (1, 3), axis=(0, 1))
    onsets = np.round(np.linspace(0.1, 59.5, 44) * 500 + rng.integers(0, 20, 44)) / 500
    annotations = [[onset, -1, rng.choice([*CONDITIONS, "other"], p=[0.45, 0.45, 0.1])] for onset in onsets]
    annotations += [[10.0, 2.0, "BAD_blink"], [33.3, 1.5, "bad muscle"]]
    headers = pyedflib.highlevel.make_signal_headers(LABELS, sample_frequency=SAMPLE_RATE)
    pyedflib.highlevel.write_edf(path, samples, headers, {"annotations": annotations})


def read_epochs(raw):
    """Returns the trials of SPAN_FLAG. MNE includes the end of the span."""
    events, event_ids = mne.events_from_annotations(raw, {"left": 1, "right": 2})
    epochs = mne.Epochs(raw, events, event_ids, -0.2, 0.8 - 1 / SAMPLE_RATE, baseline=None, preload=True)
    assert {"BAD_blink", "bad muscle"} <= {reason for reasons in epochs.drop_log for reason in reasons}
    return epochs


def check_trials(raw, epochs, events_flags):
    run_corral(f"correlate eeg.edf {events_flags} {SPAN_FLAG} --window 0.4s --step 0.2s --out out --force")
    windows = pd.read_csv("out/windows.csv")
    first_windows = windows.query("event_time_s == -0.2")
    assert first_windows.start.tolist() == (epochs.events[:, 0] - 50).tolist()
    assert first_windows.condition.tolist() == [CONDITIONS[code - 1] for code in epochs.events[:, 2]]
    assert list(raw.annotations.description[first_windows.event]) == first_windows.condition.tolist()

    starts = range(0, 151, 50)
    assert_close(windows.event_time_s[:4], epochs.times[starts])
    expected = np.array(
        [[pack_triangle(np.corrcoef(trial[:, start : start + 100])) for start in starts] for trial in epochs]
    )
    assert_close(np.load("out/correlations.npy"), np.concatenate(expected))
    means = [expected[epochs.events[:, 2] == code].mean(axis=0) for code in (1, 2)]
    assert_close(np.load("out/condition_means.npy"), np.concatenate(means))


def check_across_trials(epochs):
    flags = f"--events left,right {SPAN_FLAG} --window 0.6s --step 0.4s --frequencies 10-30 --across-trials"
    for measure, method in [("imaginary-coherence", "imcoh"), ("debiased-wpli", "wpli2_debiased")]:
        run_corral(f"correlate eeg.edf {flags} --measure {measure} --out across --force")
        expected = []
        for condition in CONDITIONS:
            for start in (0, 100):
                trials = epochs[condition].get_data()[:, :, start : start + 150]
                connectivity = spectral_connectivity_epochs(
                    trials,
                    method=method,
                    mode="fourier",
                    sfreq=SAMPLE_RATE,
                    fmin=9.9,
                    fmax=30.1,
                    faverage=True,
                )
                expected.append(pack_triangle(connectivity.get_data("dense")[:, :, 0].T))
        assert_close(np.load("across/condition_means.npy"), expected, measure, tolerance=1e-5)


def check_exports():
    windows = pd.read_csv("out/windows.csv")
    conditions = pd.read_csv("out/conditions.csv")
    means = np.array([unpack_triangle(row, 1) for row in np.load("out/condition_means.npy")])
    for export_format, name in [("hdf5", "out.h5"), ("mat", "out.mat"), ("csv", "out.csv")]:
        run_corral(f"export out --to {export_format} --out {name}")
    with h5py.File("out.h5") as file:
        assert_close(file["condition_means"][:], means)
        for name, expected in [
            ("conditions", conditions.condition),
            ("window_conditions", windows.condition),
        ]:
            assert file[name].asstr()[:].tolist() == expected.tolist()
        assert_close(file["condition_time_s"][:], conditions.event_time_s)
        assert_close(file["condition_window_count"][:], conditions.window_count)
        assert_close(file["event"][:], windows.event)
        assert_close(file["event_time_s"][:], windows.event_time_s)
    assert_close(scipy.io.loadmat("out.mat")["condition_means"].T, means)

    columns = ["event", "condition", "event_time_s"]
    edges = pd.read_csv("out.csv")
    assert edges.groupby("window")[columns].first().equals(windows[columns])
    run_corral("export out --to graphml --windows 5 --out out.graphml")
    attributes = nx.read_graphml("out.graphml").graph
    assert [attributes[name] for name in columns] == windows.loc[5, columns].tolist()


def check_layout():
    positions = mne.channels.make_standard_montage("spherical_1005").get_positions()["ch_pos"]
    samples = np.random.default_rng(0).normal(size=(20, len(positions)))
    pd.DataFrame(samples, columns=[f"EEG {name.upper()}-REF" for name in positions]).to_csv(
        "cap.csv", index=False
    )
    run_corral("correlate cap.csv --layout standard_1020 --out cap")
    x, y, z = np.array(list(positions.values())).T
    radius = np.arctan2(np.hypot(x, y), z) / (np.pi / 2)
    azimuth = np.arctan2(y, x)
    channels = pd.read_csv("cap/channels.csv")
    assert_close(channels[["x", "y"]].T, radius * [np.cos(azimuth), np.sin(azimuth)], tolerance=5e-4)


def main():
    mne.set_log_level("error")
    write_recording("eeg.edf")
    raw = mne.io.read_raw_edf("eeg.edf", preload=True)
    epochs = read_epochs(raw)
    check_trials(raw, epochs, "--events left,right")
    check_across_trials(epochs)

    annotations = raw.annotations
    table = {
        "onset": annotations.onset,
        "duration": annotations.duration,
        "trial_type": annotations.description,
    }
    pd.DataFrame(table).to_csv("events.tsv", sep="\t", index=False)
    check_trials(raw, epochs, "--events events.tsv --conditions left,right")
    check_exports()
    check_layout()


main()
