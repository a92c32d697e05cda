"""The time of a call on a library's object, against the same call on its array."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .harness import Harness, print_header, print_row
from .input_shapes import time_function

EEG_RATE = 1000
PROBE_RATE = 30_000

# A title, an object, its samples, and the options that describe those samples.
Case = tuple[str, object, Any, dict[str, Any]]


def compare_objects_with_arrays(harness: Harness) -> None:
    """Times calls within one process, with windows of 1 s. The last column is the object's time over the array's."""
    import corral

    print_header("Object", "Object's time", "Array's time", "Time ratio")
    for generate_cases in (generate_eeg_cases, generate_probe_cases):
        for title, recording, samples, options in generate_cases(harness):
            object_seconds = time_function(partial(corral.correlate, recording, window="1s"))
            array_seconds = time_function(partial(corral.correlate, samples, window="1s", **options))
            times = [f"{seconds * 1e3:.0f} ms" for seconds in (object_seconds, array_seconds)]
            print_row(title, *times, f"{object_seconds / array_seconds:.2f}")


def generate_eeg_cases(harness: Harness) -> Iterator[Case]:
    import mne
    import pandas as pd

    mne.set_log_level("error")
    samples = np.random.default_rng(0).normal(0, 1e-5, (64, 600 * EEG_RATE))
    labels = mne.channels.make_standard_montage("biosemi64").ch_names
    raw = mne.io.RawArray(samples, mne.create_info(labels, EEG_RATE, "eeg")).set_montage("biosemi64")
    path = harness.get_path("eeg_raw.fif")
    raw.save(path)
    frame = pd.DataFrame(samples.T, pd.to_timedelta(np.arange(raw.n_times), "ms"), labels, copy=False)
    options = {"rate": EEG_RATE, "time_axis": 1}
    yield "`Raw` in memory, 64 x 600,000", raw, samples, options
    yield "`Raw` read from FIF", mne.io.read_raw_fif(path), samples, options
    yield "DataFrame with a time index", frame, samples, options


def generate_probe_cases(harness: Harness) -> Iterator[Case]:
    import spikeinterface.core as si

    samples = np.random.default_rng(0).integers(-50, 50, (10 * PROBE_RATE, 384), np.int16)
    recording = si.NumpyRecording([samples], PROBE_RATE)
    recording.set_channel_gains(2.34)
    recording.set_channel_offsets(0)
    recording.set_dummy_probe_from_locations(20.0 * np.column_stack(np.divmod(np.arange(384), 4)))
    path = harness.get_path("probe.bin")
    samples.tofile(path)
    options = {"rate": PROBE_RATE}
    yield "SpikeInterface recording in memory, 384 x 300,000", recording, samples, options
    yield "SpikeInterface binary recording", si.read_binary(path, PROBE_RATE, "int16", 384), samples, options
