"""`corral fmri` compared with the standard tool for each step. Needs AFNI's `3dvolreg` on the PATH."""

import time

import numpy as np

from .harness import Harness, format_comparison, print_header, print_row
from .synthetic_fmri import generate_clustered_series, generate_moving_series, save_image

COMMAND = "corral fmri --out out"


def compare_with_peers(harness: Harness) -> None:
    """corral's times always include the mask and the features; a peer's time covers only its own step."""
    print_header("Step", "corral", "Peer", "Ratio")
    moving_series, true_poses = generate_moving_series(300)
    clustered_series, _ = generate_clustered_series()
    save_image(harness.get_path("in.nii"), clustered_series)
    save_image(harness.get_path("moving.nii"), moving_series)
    harness.run_command("corral fmri in.nii --no-clusters --out maps")
    afni_command = "3dvolreg -overwrite -cubic -base 0 -1Dfile motion.1D -prefix aligned.nii moving.nii"
    for title, peer_command, arguments in (
        ("Mask and features", "peer-fmri features in.nii", "in.nii --no-clusters"),
        ("Smoothing", "peer-fmri smooth in.nii", "in.nii --no-clusters --smooth 6"),
        ("Clustering", "peer-fmri cluster maps", "in.nii"),
        ("Motion", afni_command, "moving.nii --no-clusters --align --save-volumes"),
    ):
        peer_seconds, corral_seconds = harness.time_medians(peer_command, f"{COMMAND} {arguments}")
        print_row(title, *format_comparison(corral_seconds, peer_seconds))

    # AFNI orders and signs the six motion parameters differently.
    afni_poses = np.loadtxt(harness.get_path("motion.1D"))[:, [4, 5, 3, 1, 2, 0]] * (1, 1, -1, 1, 1, -1)
    corral_poses = np.loadtxt(harness.get_path("out/motion.csv"), delimiter=",", skiprows=1)[:, 2:8]
    cells = []
    for poses in (corral_poses, afni_poses):
        errors = abs(poses - true_poses)
        cells.append(f"{errors[:, :3].max():.3f} mm, {errors[:, 3:].max():.3f} degrees")
    print_row("Maximum error", *cells, "")

    for volume_count in (300, 3000):
        clustered_series, _ = generate_clustered_series(volume_count)
        save_image(harness.get_path("in.nii"), clustered_series)
        del clustered_series
        harness.clean_up()
        start_time = time.perf_counter()
        [megabytes] = harness.measure_peak_megabytes(harness.spawn(f"{COMMAND} in.nii --no-clusters"))
        seconds = time.perf_counter() - start_time
        print_row(f"Features of {volume_count} volumes", f"{seconds:.2f} s", f"{megabytes:.0f} MB", "")
