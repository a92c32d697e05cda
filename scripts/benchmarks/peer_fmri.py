"""The steps of `corral fmri` in SciPy, nilearn and scikit-learn.

python -m benchmarks.peer_fmri features|smooth|cluster PATH
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from . import synthetic_fmri

CORE_COUNT = len(os.sched_getaffinity(0))


def write_feature_maps(path: str) -> None:
    from threadpoolctl import threadpool_limits

    def compute_block(block: Any) -> dict[str, Any]:
        return synthetic_fmri.compute_features(
            block.T.astype("f8", order="C"), synthetic_fmri.REPETITION_SECONDS
        )

    data = synthetic_fmri.load_image(path)
    mask = synthetic_fmri.compute_mask(data.mean(axis=3))
    # One column per voxel in the mask, in blocks of about 2^18 samples.
    series = data.reshape(-1, data.shape[3], order="F").T[:, mask.ravel(order="F")]
    blocks = np.array_split(series, max(CORE_COUNT, series.size >> 18), axis=1)
    with threadpool_limits(1), ThreadPoolExecutor(CORE_COUNT) as executor:
        block_features = list(executor.map(compute_block, blocks))
    for name in block_features[0].keys() - {"outliers_per_volume"}:
        feature_map = np.zeros(mask.shape, "f4", order="F")
        feature_map.T[mask.T] = np.concatenate([features[name] for features in block_features])
        synthetic_fmri.save_image(f"{name}.nii.gz", feature_map)


def smooth_volumes(path: str) -> None:
    from nilearn.image import smooth_img

    smooth_img(path, 6)


def cluster_voxels(run_directory: str) -> None:
    """Runs and scores k-means for each cluster count that corral tries."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import davies_bouldin_score

    points = synthetic_fmri.load_clustering_points(run_directory)
    for cluster_count in range(2, 11):
        labels = KMeans(cluster_count, n_init=10, random_state=0).fit_predict(points)
        davies_bouldin_score(points, labels)


STEPS = {"features": write_feature_maps, "smooth": smooth_volumes, "cluster": cluster_voxels}
if __name__ == "__main__":
    STEPS[sys.argv[1]](sys.argv[2])
