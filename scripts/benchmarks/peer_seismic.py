"""`corral stack` and `corral migrate` in segyio and NumPy, with one process per core. Writes out.npy.

python -m benchmarks.peer_seismic stack SHOT_DIRECTORY receiver|midpoint
python -m benchmarks.peer_seismic migrate SEGY_FILE MODEL_FILE
"""

import os
import sys
from multiprocessing import Pool
from pathlib import Path
from typing import Any

import numpy as np

from .synthetic_seismic import compute_spectra, correct_moveout, migrate_post_stack, read_segy

CORE_COUNT = len(os.sched_getaffinity(0))
SPACING_METRES = 10.0


def sum_shots(paths: list[Path], by_receiver: bool) -> Any:
    """Returns each bin's sums at index 0 and live-sample counts at index 1.

    Assumes that a shot has one trace at each grid node, in order.
    """
    totals: Any = None
    for path in paths:
        traces, sources, receivers = read_segy(path)
        if totals is None:
            totals = np.zeros((2, 4 * len(traces), traces.shape[1]))
        if by_receiver:
            totals[0, : len(traces)] += traces
        else:
            first_bin = round((sources[0, 0] + receivers[0, 0]) / SPACING_METRES)
            bins = slice(first_bin, first_bin + len(traces))
            corrected, is_live = correct_moveout(traces, abs(sources - receivers)[:, 0], 2000)
            totals[0, bins] += corrected
            totals[1, bins] += is_live
    return totals


def stack_shots(shot_directory: str, gather_kind: str) -> None:
    paths = sorted(Path(shot_directory).iterdir())
    tasks = [(paths[core::CORE_COUNT], gather_kind == "receiver") for core in range(CORE_COUNT)]
    with Pool(CORE_COUNT) as pool:
        sums, live_counts = np.sum(pool.starmap(sum_shots, tasks), axis=0)
    np.save("out.npy", (sums / np.maximum(live_counts, 1)).T.astype("f4"))


def migrate_section(path: str, model_path: str) -> None:
    slowness = 2 / np.load(model_path)
    traces, _, _ = read_segy(path)
    spectra, frequencies = compute_spectra(traces.reshape(*slowness.shape[1:], -1), 3, 40)
    # 2-D is fastest with one band per core, and 3-D with about 16 frequencies per band.
    band_count = CORE_COUNT if slowness.ndim == 2 else len(frequencies) // 16 // CORE_COUNT * CORE_COUNT
    bands = np.array_split(np.arange(len(frequencies)), band_count)
    with Pool(CORE_COUNT) as pool:
        tasks = [(spectra[..., band].copy(), frequencies[band], slowness, SPACING_METRES) for band in bands]
        np.save("out.npy", sum(pool.starmap(migrate_post_stack, tasks)))


if __name__ == "__main__":
    if sys.argv[1] == "stack":
        stack_shots(sys.argv[2], sys.argv[3])
    else:
        migrate_section(sys.argv[2], sys.argv[3])
