"""NumPy arrays, suite2p directories that roiextractors reads, and CIFTI files that nibabel reads."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from roiextractors import Suite2pSegmentationExtractor

from .expected import RNG, Entry, create_entry, generate_samples

cifti: Any = nibabel.cifti2


def write_numpy_arrays() -> Iterator[Entry]:
    samples = generate_samples(30, 3)
    for name, array in {"half": samples.astype("<f2"), "half_be": samples.astype(">f2")}.items():
        np.save(f"{name}.npy", array / 8 if name == "half" else array)
        yield create_entry(f"{name}.npy", [np.load(f"{name}.npy")])
    np.save("boolean.npy", samples > 500)
    yield create_entry("boolean.npy", [samples > 500])

    movie = generate_samples(20, 2, 3)
    np.save("movie.npy", movie)
    yield create_entry("movie.npy", [movie], ["assumption"])
    np.save("movie_time_last.npy", np.ascontiguousarray(movie.transpose(1, 2, 0)))
    yield create_entry("movie_time_last.npy --time-axis 2", [movie])
    volumes = generate_samples(10, 2, 2, 3)
    np.save("volumes_fortran.npy", np.asfortranarray(volumes))
    yield create_entry("volumes_fortran.npy --time-axis 0", [volumes])


def save_objects(path: Path, value: Any, protocol: int) -> None:
    """Like `np.save`, whose pickle protocol depends on NumPy's version."""
    array = np.array(value, object)
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        pickle.dump(array, file, protocol)


def write_suite2p() -> Iterator[Entry]:
    """Writes one plane as version 0.14 does, and one as version 1 does. ROIs outnumber frames."""
    traces = [generate_samples(16, 13), generate_samples(16, 12)]
    is_cell = np.arange(16) % 5 == 1
    iscell = np.stack([is_cell, RNG.random(16)], axis=1)
    medians = RNG.integers(0, 40, (16, 2))
    for name in ["plane0", "plane1", "combined"]:
        Path("suite2p", name).mkdir(parents=True)
    for plane, protocol in enumerate([3, 4]):
        directory = Path(f"suite2p/plane{plane}")
        np.save(directory / "F.npy", traces[plane])
        np.save(directory / "spks.npy", traces[plane] % 7)
        np.save(directory / "iscell.npy", iscell)
        pixels = {"xpix": np.arange(3), "ypix": np.arange(3), "lam": np.ones(3, "f4")}
        statistics = [pixels | {"med": [median[0], int(median[1])]} for median in medians]
        save_objects(directory / "stat.npy", statistics, protocol)
    options: dict[str, Any] = {
        "data_path": [Path("tiffs")],
        "nested": {"fs": 1.0},
        "meanImg": np.zeros((40, 40), "f4"),
    }
    options |= {"fs": np.float64(7.5), "frames_per_folder": np.array([6, 7], "i4"), "do_registration": True}
    options |= {"nframes": 13, "Ly": 40, "Lx": 40}
    save_objects(Path("suite2p/plane0/ops.npy"), options, 3)
    save_objects(Path("suite2p/plane1/settings.npy"), {"tau": 1.0, "fs": 15, "diameter": (12.0, 12.0)}, 4)
    save_objects(Path("suite2p/plane1/db.npy"), {"frames_per_folder": np.array([12]), "look": None}, 4)
    np.save("suite2p/combined/F.npy", np.concatenate([traces[0], np.pad(traces[1], [(0, 0), (0, 1)])]))
    np.save("suite2p/combined/iscell.npy", np.concatenate([iscell, iscell]))

    reader = Suite2pSegmentationExtractor("suite2p", plane_name="plane0")
    cells = reader.get_property("iscell", reader.get_roi_ids()) == 1
    first = reader.get_traces()[:, cells]
    second = traces[1][is_cell].T
    common = {
        "format": "suite2p",
        "rate_hz": reader.get_sampling_frequency(),
        "labels": [str(roi) for roi in np.flatnonzero(cells)],
        # The locations are y and x.
        "positions": reader.roi_locations[::-1, cells].T.tolist(),
    }
    for path in ["suite2p --stream plane0", "suite2p/plane0", "suite2p/plane0/F.npy"]:
        yield create_entry(path, [first[:6], first[6:]], ["bad_channels"], None, **common)
    yield create_entry("suite2p --stream plane1/spks", [second % 7], ["bad_channels"], rate_hz=15)
    combined = np.concatenate([first[:12], second], axis=1)
    yield create_entry("suite2p --stream combined", [combined], ["invalid_time", "bad_channels"])


def save_cifti(path: str, data: Any, axes: tuple[Any, Any], intent: str) -> Any:
    """Returns the image as nibabel reads it."""
    image = cifti.Cifti2Image(data, axes)
    image.nifti_header.set_intent(intent)
    image.to_filename(path)
    return nibabel.load(path)


def write_cifti() -> Iterator[Entry]:
    thalamus = np.zeros((3, 3, 3), bool)
    thalamus[1, 2, 0] = thalamus[2, 0, 1] = True
    cortex = cifti.BrainModelAxis.from_surface([0, 2, 3, 5], 6, "CortexLeft")
    models = cortex + cifti.BrainModelAxis.from_mask(thalamus, "ThalamusLeft", np.diag([2, 2, 2, 1]))
    series = cifti.SeriesAxis(1.44, 0.72, 25)
    image = save_cifti("rest.dtseries.nii", generate_samples(25, 6), (series, models), "ConnDenseSeries")
    samples = image.get_fdata()
    labels = [
        name.removeprefix("CIFTI_STRUCTURE_") + ":" + ":".join(map(str, np.atleast_1d(location)))
        for _, location, name in map(image.header.get_axis(1).get_element, range(6))
    ]
    yield create_entry(
        "rest.dtseries.nii", [samples], (), [1.44], format="cifti", rate_hz=1 / 0.72, labels=labels
    )
    save_cifti("transposed.dtseries.nii", samples.T, (models, series), "ConnDenseSeries")
    yield create_entry("transposed.dtseries.nii", [samples], labels=labels)

    parcels = cifti.ParcelsAxis.from_brain_models(
        [("V1", models[:2]), ("M1", models[2:4]), ("Th", models[4:])]
    )
    image = save_cifti("rest.ptseries.nii", generate_samples(25, 3), (series, parcels), "ConnParcelSries")
    yield create_entry("rest.ptseries.nii", [image.get_fdata()], labels=["V1", "M1", "Th"])

    # The atlas covers every vertex, including those that the series lacks, and no voxel.
    label_table = {key: (f"area{key}", (0, 0, 0, 1)) for key in [0, 4, 9]}
    for name, vertex_count in [("atlas", 6), ("other_mesh", 7)]:
        surface = cifti.BrainModelAxis.from_surface(range(6), vertex_count, "CortexLeft")
        axes = (cifti.LabelAxis(["areas"], label_table), surface)
        save_cifti(f"{name}.dlabel.nii", np.array([[4, 4, 9, 4, 0, 9]], "f4"), axes, "ConnDenseLabel")
    means = np.stack([samples[:, [0, 2]].mean(axis=1), samples[:, [1, 3]].mean(axis=1)], axis=1)
    yield create_entry("rest.dtseries.nii --atlas atlas.dlabel.nii", [means], labels=["4", "9"])
    yield create_entry("rest.dtseries.nii --mask atlas.dlabel.nii", [samples[:, :4]], labels=labels[:4])
    save_cifti("network.pconn.nii", np.eye(3, dtype="f4"), (parcels, parcels), "ConnParcels")
