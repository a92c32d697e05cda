"""EEGLAB datasets, read by MNE, and other MATLAB files."""

from collections.abc import Iterator
from typing import Any

import eeglabio.epochs
import eeglabio.raw
import h5py
import hdf5storage
import mne
import numpy as np
import scipy.io
import scipy.sparse

from ..common import Array
from .expected import RNG, Entry, create_entry, generate_samples

LABELS = ["Fz", "EXG1", "C3", "C4"]
TYPES = ["EEG", "EOG", "EEG", "EEG"]
POSITIONS = np.array([[0, 60, 60], [30, 80, -20], [-60, 0, 60], [60, 0, 60]], float)
RATE = 100


def create_cell(*items: Any) -> Array:
    cell = np.empty((1, len(items)), object)
    for index, item in enumerate(items):
        cell[0, index] = item
    return cell


def describe_raw(path: str, boundaries: list[int], findings: tuple[str, ...] = ()) -> Entry:
    """`boundaries` alternates between the first frame of a segment and its end."""
    raw = mne.io.read_raw_eeglab(path, montage_units="mm", verbose="error").pick("eeg")
    samples = raw.get_data(units="uV").T
    bounds = list(zip(boundaries[::2], boundaries[1::2], strict=True))
    events = [
        {
            "onset_s": float(annotation["onset"]),
            # MNE keeps the length of the removed data as the duration of a boundary.
            "duration_s": 0.0 if label == "boundary" else float(np.nan_to_num(annotation["duration"])),
            "label": label,
        }
        for annotation in raw.annotations
        for label in [str(annotation["description"])]
    ]
    return create_entry(
        path,
        [samples[start:end] for start, end in bounds],
        findings,
        [start / RATE for start, _ in bounds],
        format="eeglab",
        rate_hz=raw.info["sfreq"],
        labels=raw.ch_names,
        units=["uV"] * len(raw.ch_names),
        left_out=["EXG1"],
        positions=[(channel["loc"][:2] * 1000).tolist() for channel in raw.info["chs"]],
        events=events,
    )


def write_continuous_datasets() -> Iterator[Entry]:
    annotations = [["stimulus", "boundary", "BAD_blink"], [0.1, 0.295, 0.6], [0.05, 0.2, 0.1]]
    # eeglabio takes EEGLAB's own axes: to the nose, to the left and up.
    locations = POSITIONS[:, [1, 0, 2]] * [1, -1, 1]
    for version in ["v5", "v7.3"]:
        path = f"eeglab_{version.replace('.', '')}.set"
        volts = generate_samples(4, 90).astype("f8") * 1e-6
        arguments = (path, volts, RATE, LABELS, locations, [np.array(row) for row in annotations])
        eeglabio.raw.export_set(*arguments, ch_types=TYPES, fmt=version)
        yield describe_raw(path, [0, 30, 30, 60, 70, 90], ("invalid_time",))

    # The samples are in another file, and the fields in a struct, as older versions save them.
    fields = scipy.io.loadmat("eeglab_v5.set")
    fields = {name: value for name, value in fields.items() if not name.startswith("__")}
    fields["data"].T.astype("<f4").tofile("eeglab_split.fdt")
    fields["event"] = fields["event"][:, :2]
    fields |= {"data": "eeglab_split.fdt", "icaweights": RNG.normal(size=(4, 4))}
    scipy.io.savemat("eeglab_split.set", {"EEG": fields}, appendmat=False, do_compression=True)
    entry = describe_raw("eeglab_split.set", [0, 30, 30, 90])
    yield entry
    yield entry | {"path": "eeglab_split.fdt"}


def write_epochs() -> Iterator[Entry]:
    events = np.array([[0, 0, 1], [100, 0, 1], [200, 0, 1]])
    volts = generate_samples(3, 4, 20).astype("f8") * 1e-6
    eeglabio.epochs.export_set("eeglab_epochs_v5.set", volts, RATE, events, -0.05, 0.14, LABELS, {"tone": 1})

    fields = {"srate": RATE, "nbchan": 4, "pnts": 20, "trials": 3, "xmin": -0.05, "xmax": 0.14}
    dataset: dict[str, Any] = {name: float(value) for name, value in fields.items()}
    dataset |= {"data": generate_samples(4, 20, 3), "chanlocs": np.empty(0)}
    path = "eeglab_epochs_v73.set"
    hdf5storage.savemat(path, {"EEG": dataset}, appendmat=False, store_python_metadata=False)
    # The chunks divide every axis.
    with h5py.File(path, "r+") as file:
        stored = file["EEG"].pop("data")
        chunked = file.create_dataset("EEG/data", data=stored[()], chunks=(2, 7, 3), compression="gzip")
        chunked.attrs.update(stored.attrs)

    for path in ["eeglab_epochs_v5.set", "eeglab_epochs_v73.set"]:
        epochs = mne.io.read_epochs_eeglab(path, verbose="error").get_data(units="uV").transpose(0, 2, 1)
        yield create_entry(path, list(epochs), start_times=[0, 0.2, 0.4], rate_hz=RATE)
        yield create_entry(f"{path} --pick 3,0,1", list(epochs[..., [3, 0, 1]]))


def write_annotated_epochs() -> Iterator[Entry]:
    """The artefact lies between two epochs, and its continuous time within the second one."""
    volts = np.random.default_rng(0).normal(500, 100, (3, 200)).round() * 1e-6
    raw = mne.io.RawArray(volts, mne.create_info(["Fz", "C3", "C4"], RATE, "eeg"), verbose="error")
    raw.set_annotations(mne.Annotations([0.3, 0.48], [0.08, 0], ["BAD_blink", "boundary"]))
    events = np.array([[10, 0, 1], [100, 0, 1], [150, 0, 1]])
    epochs = mne.Epochs(raw, events, {"tone": 1}, -0.05, 0.14, baseline=None, verbose="error")
    epochs.export("eeglab_epochs_mne.set", verbose="error")
    segments = list(epochs.get_data(units="uV").transpose(0, 2, 1))
    tones = [{"onset_s": onset, "label": "tone"} for onset in (0.05, 0.25, 0.45)]
    yield create_entry("eeglab_epochs_mne.set", segments, ["excluded_data"], events=tones)

    # In EEGLAB's own file the artefact is in the second epoch, and lasts beyond its end.
    fields = scipy.io.loadmat("eeglab_epochs_mne.set")
    fields = {name: value for name, value in fields.items() if not name.startswith("__")}
    fields |= {"event": fields["event"][:, :4], "times": epochs.times * 1000, "urevent": np.empty(0)}
    fields["event"][0, 2]["duration"][:] = 15
    scipy.io.savemat("eeglab_epochs_bad.set", fields, appendmat=False)
    segments[1] = segments[1][:10]
    yield create_entry("eeglab_epochs_bad.set", segments, ["invalid_time"])


def write_fieldtrip() -> Iterator[Entry]:
    # MATLAB stores a trial of integers in a narrower type than the others.
    trials = [generate_samples(4, 20) + 0.5, generate_samples(4, 30).astype("i2"), generate_samples(4, 25)]
    times = [(np.arange(trial.shape[1]) - 5)[None] / RATE for trial in trials]
    data = {
        "label": create_cell(*LABELS),
        "trial": create_cell(*trials),
        "time": create_cell(*times),
        "fsample": float(RATE),
        "sampleinfo": np.array([[101.0, 120], [301, 330], [331, 355]]),
        "hdr": {"label": create_cell(*LABELS[::-1]), "chantype": create_cell("eeg", "eeg", "eog", "eeg")},
        "elec": {"chanpos": POSITIONS},
    }
    scipy.io.savemat("fieldtrip.mat", {"data": data})
    hdf5storage.savemat("fieldtrip_v73.mat", {"data": data}, store_python_metadata=False)
    segments = [trial[[0, 2, 3]].T for trial in trials]
    for path in ["fieldtrip.mat", "fieldtrip_v73.mat"]:
        yield create_entry(path, segments, start_times=[1, 3, 3.3], rate_hz=RATE, left_out=["EXG1"])
    yield create_entry("fieldtrip.mat --stream trial{2}", segments[1:2], start_times=[3])

    # Without a header, the types of the sensors and the labels give the kinds.
    sensors = {"label": create_cell("MzA", "A1"), "chantype": create_cell("refmag", "megmag")}
    meg = {"label": create_cell("A1", "MzA", "TEMP3", "VEOG"), "trial": data["trial"], "grad": sensors}
    scipy.io.savemat("fieldtrip_meg.mat", {"data": meg})
    yield create_entry("fieldtrip_meg.mat", [trial[[0, 2]].T for trial in trials], left_out=["MzA", "VEOG"])

    times[1][:, 10:] += 2
    bare = {"label": data["label"], "trial": data["trial"], "time": create_cell(*times)}
    scipy.io.savemat("fieldtrip_time_only.mat", bare)
    segments = [trials[0].T, trials[1].T[:10], trials[1].T[10:], trials[2].T]
    yield create_entry("fieldtrip_time_only.mat", segments, (), [-0.05, -0.05, 2.05, -0.05], rate_hz=RATE)
    scipy.io.savemat("fieldtrip_wrong_rate.mat", bare | {"fsample": 500.0})


def write_plain_arrays() -> Iterator[Entry]:
    samples = generate_samples(40, 3)
    coordinates = RNG.normal(size=(3, 2))
    raster = samples > 500
    recordings = {"logical": raster, "complex": samples * 1j}
    for name, signal in recordings.items():
        variables = {"signal": signal, "coordinates": coordinates}
        scipy.io.savemat(f"{name}.mat", variables)
        hdf5storage.savemat(f"{name}_v73.mat", variables, store_python_metadata=False)
    scipy.io.savemat("sparse.mat", {"signal": scipy.sparse.csc_array(samples), "coordinates": coordinates})
    scipy.io.savemat("vectors.mat", {"signal": create_cell(*samples.T), "coordinates": coordinates})
    for path in ["logical.mat", "logical_v73.mat"]:
        yield create_entry(f"{path} --stream signal", [raster])
    scipy.io.savemat("two_rates.mat", {"signal": samples, "Fs": 1000.0, "fs": 250.0})
    yield create_entry("two_rates.mat", [samples], ["inconsistent"], rate_hz=None)

    traces = generate_samples(12, 10)
    iscell = np.stack([np.arange(12) % 4 == 1, RNG.random(12)], axis=1)
    options = {"fs": 7.5, "frames_per_folder": np.array([4, 6])}
    scipy.io.savemat("Fall.mat", {"F": traces, "Fneu": -traces, "iscell": iscell, "ops": options})
    cells = traces[1::4].T
    yield create_entry("Fall.mat", [cells[:4], cells[4:]], ["bad_channels"], rate_hz=7.5)


def write_files() -> Iterator[Entry]:
    yield from write_continuous_datasets()
    yield from write_epochs()
    yield from write_annotated_epochs()
    yield from write_fieldtrip()
    yield from write_plain_arrays()
