"""Checks that each well of a multi-well HDF5 file becomes one member of a study."""

import h5py
import numpy as np
import pandas as pd

from common import assert_close, pack_triangle, run_corral

wells = np.random.default_rng(0).integers(0, 99, (3, 500, 4), "i2")
with h5py.File("plate.h5", "w") as file:
    for index, samples in enumerate(wells):
        file[f"well{index}/signal"] = samples
run_corral("correlate plate.h5 --threshold 0.01 --out out")
member_names = [f"plate-well{index}-signal" for index in range(3)]
assert list(pd.read_csv("out/metrics.csv").recording) == member_names
for name, samples in zip(member_names, wells, strict=True):
    assert_close(np.load(f"out/{name}/correlations.npy"), [pack_triangle(np.corrcoef(samples.T))])
