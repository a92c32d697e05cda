"""The cost of reading each file format, of parsing text, and of filtering."""

import os
import shutil
import sys

import numpy as np
from recordings import WRITERS, axion
from recordings.common import Writer

from .format_writers import LARGE_WRITERS, write_axion_spikes, write_phy_spikes
from .harness import WINDOW_FLAGS, Harness, format_comparison, print_header, print_row

# (channel count, sample count)
SHAPES = [(60, 2_560_000), (384, 512_000)]
UNCOMPRESSED_FORMATS = (
    "bdf brainvision brainvision_floats_with_gap brw3 brw4 edf file_a_channel hdf5 hdf5_by_channel "
    "hdf5_chunked matlab_5 matlab_73 maxwell mcs_hdf5 mcs_raw nifti_2 npy_by_channel nsx_with_gap "
    "nwb_with_gap open_ephys_with_gap rhd spikeglx tiff_big"
)
# The sample types of the formats that do not store 16-bit samples.
WIDE_DTYPES = {"bdf": "int32", "mcs_hdf5": "int32"} | dict.fromkeys(
    ["brainvision_floats_with_gap", "cifti", "eeglab", "hdf5_float16", "segy_float32", "segy_ibm", "suite2p"],
    "float32",
)
SPIKE_FORMAT = "axion_spk"
SPIKE_COUNT = 2_000_000
SPIKE_SECONDS = 600


def compare_with_headerless(harness: Harness) -> None:
    """Prints each format's time relative to a headerless file of the same samples.

    `CORRAL_FORMATS` selects formats by name, separated by commas. The default is all of them.
    """
    writers = {name: WRITERS[name] for name in UNCOMPRESSED_FORMATS.split()} | LARGE_WRITERS
    known_names = [*writers, SPIKE_FORMAT]
    names = os.environ.get("CORRAL_FORMATS", "").replace(",", " ").split() or known_names
    for name in names:
        if name not in known_names:
            sys.exit(f"CORRAL_FORMATS has the unknown format {name!r}; expected {', '.join(known_names)}")
    if selected_writers := {name: writers[name] for name in names if name != SPIKE_FORMAT}:
        compare_signal_formats(harness, selected_writers)
    if SPIKE_FORMAT in names:
        compare_spike_formats(harness)


def compare_signal_formats(harness: Harness, writers: dict[str, Writer]) -> None:
    print_header("Format", *(f"{channel_count} x {sample_count:,}" for channel_count, sample_count in SHAPES))
    recordings = [harness.load_recording(*shape, "mea") for shape in SHAPES]
    input_directory = harness.get_path("input")
    for format_name, write_recording in writers.items():
        dtype = WIDE_DTYPES.get(format_name, "int16")
        cells = []
        for recording in recordings:
            frames = recording
            window_flags = WINDOW_FLAGS
            if format_name == "tiff_big":
                # A TIFF page of a few pixels is nearly all metadata, so use larger pages.
                frames = recording.reshape(-1, 1536)
                window_flags = "--window 2000"
            input_directory.mkdir()
            file = write_recording(input_directory / format_name, frames)
            frames.astype(dtype).tofile(input_directory / "plain")
            headerless_flags = f"--dtype {dtype} --channels {frames.shape[1]}"
            headerless_seconds, format_seconds = harness.time_medians(
                f"corral correlate input/plain {headerless_flags} {window_flags} --out out",
                f"corral correlate '{file.path}' {file.flags} {window_flags} --out out",
            )
            cells.append(f"{format_seconds / headerless_seconds:.2f}x")
            shutil.rmtree(input_directory)
        print_row(f"`{format_name}`", *cells)


def compare_spike_formats(harness: Harness) -> None:
    """Spike times cannot be headerless. The closest format is phy's, which is two plain arrays."""
    print()
    print_header("Format", f"{SPIKE_COUNT:,} spikes, against a phy directory")
    rng = np.random.default_rng(0)
    frames = np.sort(rng.integers(SPIKE_SECONDS * int(axion.SAMPLE_RATE), size=SPIKE_COUNT))
    channels = rng.integers(64, size=SPIKE_COUNT)
    paths = [
        write_spikes(harness.get_path("spikes"), frames, channels)
        for write_spikes in (write_phy_spikes, write_axion_spikes)
    ]
    phy_seconds, axion_seconds = harness.time_medians(
        *(f"corral correlate '{path}' --measure sttc --out out" for path in paths)
    )
    print_row(f"`{SPIKE_FORMAT}`", f"{axion_seconds / phy_seconds:.2f}x")


def compare_with_pandas(harness: Harness) -> None:
    print_header("Table", "corral, with the correlation", "`pandas.read_csv` alone", "Ratio")
    table_path = harness.get_path("table.csv")
    for signal, number_format in (("mea", "%d"), ("float", "%.7g")):
        np.savetxt(table_path, harness.load_recording(60, 400_000, signal), number_format, ",")
        peer_seconds, corral_seconds = harness.time_medians(
            "peer-general read table.csv", f"corral correlate table.csv {WINDOW_FLAGS} --out out"
        )
        megabytes = table_path.stat().st_size / 1e6
        print_row(
            f"60 x 400,000 `{signal}`, {megabytes:.0f} MB", *format_comparison(corral_seconds, peer_seconds)
        )


def compare_with_scipy(harness: Harness) -> None:
    print_header("Input", "corral", "SciPy and NumPy", "Ratio")
    for channel_count, sample_count in [*SHAPES, (1000, 250_000)]:
        path = harness.prepare_recording(channel_count, sample_count, "mea")
        command = f"corral correlate {path} --rate 25000 --band 300-3000 {WINDOW_FLAGS} --out out"
        peer_seconds, corral_seconds = harness.time_medians(f"peer-general filter {path}", command)
        print_row(
            f"{channel_count} x {sample_count:,} `mea`", *format_comparison(corral_seconds, peer_seconds)
        )
