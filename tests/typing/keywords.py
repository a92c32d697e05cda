"""Calls that mypy must accept or reject. It fails on an `ignore` comment whose line has no such error."""

from datetime import timedelta
from pathlib import Path
from typing import assert_type

import corral
import numpy as np


def call_with_valid_arguments() -> None:
    samples = np.zeros((1000, 4))
    run = corral.correlate(samples, rate=1e3, window=timedelta(seconds=2), step=np.int64(5), band=(1, 40.5))
    assert_type(run, corral.Run)
    assert_type(corral.correlate("a.h5", measure="sttc", dt=["5ms", "25ms"], pick=range(3)), corral.Run)
    bands = {"theta": (4, 8), "alpha": (8, 13)}
    assert_type(corral.correlate(samples, measure="wpli", frequencies=bands, window="30s"), corral.Run)
    assert_type(corral.states(run, states=range(2, 6)), corral.States)
    study = corral.correlate(manifest="study.csv", spike_threshold=5, surrogates=200)
    assert_type(study, corral.Study)
    assert_type(corral.correlate(sorted(Path().glob("*.h5"))), corral.Study)
    assert_type(corral.correlate(["a.h5", "b.h5"]), corral.Study)
    assert_type(corral.networks(run, density=[0.1, "20%"]), corral.Run)
    assert_type(corral.networks(study, threshold=0.3), corral.Study)
    assert_type(corral.export(run, to="mat", out="run.mat"), Path)
    assert_type(corral.stack("shots", velocity=[(0, 1500), (2, 2400)], spacing=(10, 20)), corral.Section)
    assert_type(corral.__version__, str)


def call_with_invalid_arguments() -> None:
    corral.correlate("a.h5", treshold=0.3)  # type: ignore[call-overload]
    corral.correlate("a.h5", measure="persons")  # type: ignore[call-overload]
    corral.correlate("a.h5", window=2.0)  # type: ignore[call-overload]
    corral.export("results")  # type: ignore[call-arg]
    corral.export("results", to="xlsx")  # type: ignore[arg-type]
    corral.fmri("bold.nii", window=5)  # type: ignore[call-arg]
