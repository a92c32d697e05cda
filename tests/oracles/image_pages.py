"""Checks of the reports of `corral fmri` and `corral stack`."""

import nibabel
import numpy as np
import pandas as pd
import segyio
from browser import assert_layout_fits, download_svg, open_report
from report_page import SVG, fit_axis, list_texts, parse_number, read_tooltip

from common import run_corral

ORIENTATIONS = ["RAS", "LAS", "PIR"]
CLUSTER_COUNT = 20
FIRST_EASTING = 6_074_900
LINK = "{http://www.w3.org/1999/xlink}href"


def write_brains():
    """Writes one brain in each orientation. Its mean rises by 100 with each voxel to the right."""
    noise = np.random.default_rng(0).normal(size=(8, 9, 5, 16))
    volumes = 1000 + 100 * np.arange(8)[:, None, None, None] + 30 * np.arange(9)[:, None, None] + noise
    image = nibabel.Nifti1Image(volumes.astype("f4"), np.diag([3.0, 2.0, 4.0, 1.0]))
    for name in ORIENTATIONS:
        orientations = map(nibabel.orientations.axcodes2ornt, ("RAS", name))
        image.as_reoriented(nibabel.orientations.ornt_transform(*orientations)).to_filename(f"{name}.nii")


def write_line():
    """Writes 21 zero-offset traces at UTM coordinates. Trace i has the constant value i + 1."""
    specification = segyio.spec()
    specification.format, specification.samples, specification.tracecount = 5, 4 * np.arange(51), 21
    with segyio.create("utm.sgy", specification) as file:
        for index in range(21):
            easting = FIRST_EASTING + 10 * index
            file.header[index] = {segyio.su.sx: easting, segyio.su.gx: easting, segyio.su.scalco: 1}
            file.trace[index] = np.full(51, index + 1, "f4")


def create_runs():
    write_brains()
    paths = " ".join(f"{name}.nii" for name in ORIENTATIONS)
    run_corral(f"fmri {paths} --tr 2s --clusters {CLUSTER_COUNT} --out brains")
    write_line()
    run_corral("stack utm.sgy --spacing 10 --velocity 2000 --out utm")
    for directory in ("utm", "brains", *(f"brains/{name}" for name in ORIENTATIONS)):
        run_corral(f"report {directory}")


def list_images(page, name):
    return list(download_svg(page, name).iter(f"{SVG}image"))


def get_bounds(image):
    return [float(image.get(key)) for key in ("x", "y", "width", "height")]


def check_brain_looks_the_same_in_every_orientation(page):
    pictures = []
    for name in ORIENTATIONS:
        open_report(page, f"brains/{name}")
        images = list_images(page, "mean")
        pictures.append([(image.get(LINK), get_bounds(image)) for image in images])
        assert list_texts(page, "mean", ".slice text")[:4] == ["z = 0 mm", "L", "R", "z = 4 mm"]
    assert pictures[0] == pictures[1] == pictures[2]
    left, top, width, height = get_bounds(images[2])
    title, rows = read_tooltip(page, "mean", left + width * 6.5 / 8, top + height * 1.5 / 9)
    assert title == "z = 8 mm"
    np.testing.assert_allclose(parse_number(rows["Mean"].removeprefix("≈")), 1000 + 600 + 7 * 30, atol=4)


def check_every_cluster_has_its_own_color(page):
    open_report(page, "brains/RAS")
    swatches = download_svg(page, "clusters").findall(f".//{SVG}g[@class='legend']/{SVG}rect")
    assert len({swatch.get("fill") for swatch in swatches}) == CLUSTER_COUNT
    (left, top, width, height), (next_left, *_) = map(get_bounds, list_images(page, "clusters")[:2])
    assert next_left > left + width + 2
    labels = nibabel.load("brains/RAS/clusters.nii.gz").get_fdata()
    _, rows = read_tooltip(page, "clusters", left + width * 2.5 / 8, top + height * 5.5 / 9)
    assert int(rows["Cluster"]) == labels[2, 3, 0]
    assert_layout_fits(page, "fmri")


def check_study_of_brains_shows_their_clusters(page):
    open_report(page, "brains")
    voxel_count = pd.read_csv("brains/LAS/clusters.csv")["voxels"].sum()
    page.get_by_label("Recording", exact=True).select_option(label="LAS")
    assert f"Voxel count\t{voxel_count}" in page.inner_text("#details")
    assert list_texts(page, "clusters", ".legend text") == [str(1 + label) for label in range(CLUSTER_COUNT)]


def check_ticks_at_utm_coordinates_are_distinct(page):
    open_report(page, "utm")
    ticks = [parse_number(text) for text in list_texts(page, "stack", ".x-axis .tick")]
    assert ticks == list(range(FIRST_EASTING, FIRST_EASTING + 201, 20)), ticks
    (x,) = (fit_axis(page, "stack", "x") - (FIRST_EASTING + 70)).roots()
    _, rows = read_tooltip(page, "stack", x, 200)
    assert rows["x (m)"] == "6,074,970"
    np.testing.assert_allclose(parse_number(rows["Amplitude"].removeprefix("≈")), 8, atol=0.1)
    assert_layout_fits(page, "seismic")


CHECKS = [
    check_brain_looks_the_same_in_every_orientation,
    check_every_cluster_has_its_own_color,
    check_study_of_brains_shows_their_clusters,
    check_ticks_at_utm_coordinates_are_distinct,
]
