"""The clustering of `corral states` in scikit-learn. Saves each state count's inertia as out.npy.

python peer_states.py RUN FIRST_COUNT LAST_COUNT RESTART_COUNT
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans


def main() -> None:
    first_count, last_count, restart_count = map(int, sys.argv[2:])
    matrices = np.load(Path(sys.argv[1], "correlations.npy"))
    models = [
        KMeans(count, n_init=restart_count, random_state=0) for count in range(first_count, last_count + 1)
    ]
    np.save("out.npy", [model.fit(matrices).inertia_ for model in models])


main()
