#!/usr/bin/env python3
"""Correlates each window of an int16 recording on stdin, and writes the upper triangles as float32.

The argument is the number of channels:

corral run --input retina.dat --record-bytes 120 --window 20000 --step 10000 --parts 50 \
    --out results -- examples/correlate.py 60
"""

import os
import sys

import numpy as np


def main() -> None:
    channel_count = int(sys.argv[1])
    window = int(os.environ["CORRAL_WINDOW"])
    step = int(os.environ["CORRAL_STEP"])
    frames = np.frombuffer(sys.stdin.buffer.read(), "<i2").reshape(-1, channel_count)
    pairs = np.triu_indices(channel_count, 1)
    for start in range(0, len(frames) - window + 1, step):
        matrix = np.atleast_2d(np.corrcoef(frames[start : start + window], rowvar=False))
        sys.stdout.buffer.write(matrix[pairs].astype("<f4").tobytes())


if __name__ == "__main__":
    main()
