"""Writes the NWB and Zarr fixtures with their own libraries, and records what those libraries read back.

hdmf-zarr needs zarr 2 and the latest SpikeInterface needs zarr 3, so run this file once in an environment with each:

    pip install hdmf-zarr 'spikeinterface<0.104'    # or: pip install spikeinterface
    python scripts/recordings/nwb_zarr.py tests/recordings/nwb_zarr
"""

import argparse
import datetime
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import probeinterface
import spikeinterface
import zarr

Entry = dict[str, Any]

FRAME_COUNT = 250
CHANNEL_COUNT = 6
SAMPLE_RATE = 100.0
GAINS = np.array([1.0, -2.0, 0.5, 1.5, 3.0, 1.0])
POSITIONS = np.array([[10.0 * (index % 2), 20.0 * index] for index in range(CHANNEL_COUNT)])


def generate_samples() -> Any:
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 20, (FRAME_COUNT, CHANNEL_COUNT))
    return (noise + rng.normal(0, 20, (FRAME_COUNT, 1)) + rng.uniform(-99, 99, CHANNEL_COUNT)).astype("<i2")


def describe_values(
    path: Path, flags: str, values: Any, segments: list[tuple[int, int]], **info: Any
) -> Entry:
    """Returns an entry of expected.json, for `values` in their physical unit and the frames of their `segments`."""
    values = np.asarray(values, float)
    pairs = np.triu_indices(values.shape[1], 1)
    return {
        "path": path.name,
        "flags": flags,
        "info": {"samples": len(values), "channels": values.shape[1], **info},
        "segments": segments,
        "weighted_sums": (np.arange(1, len(values) + 1) @ values).tolist(),
        "r": [
            np.asarray(np.corrcoef(values[start:end].T))[pairs].round(8).tolist() for start, end in segments
        ],
    }


def create_session(data: Any) -> Any:
    import pynwb

    session = pynwb.NWBFile("session", "id", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    group = session.create_electrode_group("shank", "shank", "cortex", session.create_device("probe"))
    for name in ["channel_name", "bad", "channel_type"]:
        session.add_electrode_column(name, name)
    for row, (x, y) in enumerate(POSITIONS):
        channel_type = "ECG" if row == 0 else "ECOG"
        columns = {"channel_name": f"é{row}", "bad": row == 3, "channel_type": channel_type}
        session.add_electrode(group=group, location="cortex", rel_x=x, rel_y=y, **columns)
    electrodes = session.create_electrode_table_region(list(range(CHANNEL_COUNT))[::-1], "reversed")
    calibration = {"conversion": 2e-6, "offset": 5e-6, "channel_conversion": GAINS}
    timing = {"rate": SAMPLE_RATE, "starting_time": 10.0}
    session.add_acquisition(
        pynwb.ecephys.ElectricalSeries(name="raw", data=data, electrodes=electrodes, **calibration, **timing)
    )
    positions = np.arange(20.0).reshape(10, 2)
    session.add_acquisition(
        pynwb.behavior.SpatialSeries(name="path", data=positions, reference_frame="", rate=5.0)
    )
    session.add_trial(start_time=10.2, stop_time=10.7)
    session.add_trial(start_time=11.6, stop_time=12.1)
    session.add_epoch(start_time=10.0, stop_time=12.5, tags=["rest", "dark"])
    session.add_invalid_time_interval(start_time=11.0, stop_time=11.5)
    session.add_unit(spike_times=[10.25, 10.5, 12.0, 14.0], obs_intervals=[[10.0, 13.0], [13.5, 15.0]])
    session.add_unit(spike_times=[10.25, 11.25, 14.5], obs_intervals=[[9.0, 15.0]])
    session.add_unit(spike_times=[12.25, 12.5], obs_intervals=[[12.0, 13.0]])
    return session


def read_session(open_file: Any, path: Path) -> Entry:
    with open_file(str(path), "r") as reader:
        session = reader.read()
        series = session.acquisition["raw"]
        electrodes = series.electrodes.to_dataframe()
        is_good = (~electrodes["bad"] & (electrodes["channel_type"] == "ECOG")).to_numpy()
        times = series.get_timestamps()
        invalid = session.invalid_times.to_dataframe().iloc[0]
        start, end = np.searchsorted(times, [invalid["start_time"], invalid["stop_time"]]).tolist()
        # get_data_in_units has this formula, but fails on a Zarr array.
        volts = series.data[:] * series.conversion * series.channel_conversion[:] + series.offset
        return describe_values(
            path,
            "",
            volts[:, is_good] * 1e6,
            [(0, start), (end, len(times))],
            labels=electrodes["channel_name"][is_good].tolist(),
            left_out=electrodes["channel_name"][~is_good].tolist(),
            positions=electrodes[["rel_x", "rel_y"]][is_good].to_numpy().tolist(),
            rate_hz=float(series.rate),
            start_s=float(times[0]),
        )


def write_nwb_files(directory: Path, samples: Any) -> Iterator[Entry]:
    """Writes a session in each container, and one whose samples are a link to those of the first."""
    import hdmf_zarr
    import numcodecs
    import pynwb

    def open_zarr(path: str, mode: str) -> Any:
        """Stores object references as JSON, so that reading them back needs no pickle."""
        return hdmf_zarr.ZarrIO(
            path, mode=mode, manager=pynwb.get_manager(), object_codec_class=numcodecs.JSON
        )

    chunked_samples = hdmf_zarr.ZarrDataIO(samples, chunks=(100, 4))
    containers = [(pynwb.NWBHDF5IO, "nwb", samples), (open_zarr, "nwb.zarr", chunked_samples)]
    for open_file, extension, data in containers:
        path = directory / f"session.{extension}"
        with open_file(str(path), "w") as writer:
            writer.write(create_session(data), cache_spec=False)
        yield read_session(open_file, path)
    linked_path = directory / "linked.nwb"
    with pynwb.NWBHDF5IO(directory / "session.nwb") as reader, pynwb.NWBHDF5IO(linked_path, "w") as writer:
        writer.write(create_session(reader.read().acquisition["raw"].data), cache_spec=False)
    yield read_session(pynwb.NWBHDF5IO, linked_path)


def write_plate(path: Path, samples: Any) -> None:
    """Writes two wells, each with half of the electrodes and some units. The timestamps have a gap."""
    import pynwb

    plate = pynwb.NWBFile("plate", "id", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    device = plate.create_device("plate")
    for well in ["wellA", "wellB"]:
        group = plate.create_electrode_group(well, well, "culture", device)
        for _ in range(CHANNEL_COUNT // 2):
            plate.add_electrode(group=group, location="culture")
    electrodes = plate.create_electrode_table_region(list(range(CHANNEL_COUNT)), "all")
    timestamps = 2.0 + np.arange(FRAME_COUNT) / SAMPLE_RATE
    timestamps[100:] += 5.0
    plate.add_acquisition(
        pynwb.ecephys.ElectricalSeries(name="raw", data=samples, electrodes=electrodes, timestamps=timestamps)
    )
    plate.add_unit_column("quality", "quality")
    for row, quality in enumerate(["good", "good", "mua", "noise", "good", "good"]):
        plate.add_unit(spike_times=[2.0 + row, 3.5 + row], electrodes=[row], quality=quality)
    with pynwb.NWBHDF5IO(path, "w") as writer:
        writer.write(plate, cache_spec=False)


def write_spikeinterface(path: Path, samples: Any, **options: Any) -> Entry:
    segments = [samples[:160], samples[160:]]
    names = ["A0", "A1", "A2", "A3", "A4", "ADC1"]
    recording = spikeinterface.NumpyRecording(segments, SAMPLE_RATE, t_starts=[3.0, 20.0], channel_ids=names)
    probe = probeinterface.Probe()
    probe.set_contacts(POSITIONS)
    probe.set_device_channel_indices([4, 2, 0, 1, 3, 5])
    recording = recording.set_probe(probe) or recording
    recording.set_channel_gains(GAINS)
    recording.set_channel_offsets(np.arange(CHANNEL_COUNT) * 2.0)
    recording.save(format="zarr", folder=path, chunk_size=50, progress_bar=False, **options)

    saved = spikeinterface.read_zarr(path)
    # Version 0.103 replaces the names with integers.
    labels = saved.channel_ids.astype(str)
    is_neural = labels != "ADC1"
    values = [saved.get_traces(segment_index=index, return_in_uV=True)[:, is_neural] for index in range(2)]
    return describe_values(
        path,
        "",
        np.vstack(values),
        [(0, len(values[0])), (len(values[0]), len(samples))],
        labels=labels[is_neural].tolist(),
        left_out=labels[~is_neural].tolist(),
        positions=saved.get_channel_locations()[is_neural].tolist(),
        rate_hz=saved.sampling_frequency,
        start_s=float(saved.get_times(0)[0]),
    )


def describe_arrays(path: Path) -> Iterator[Entry]:
    """A two-axis array with fewer rows than columns has a channel in each row."""
    for name, array in sorted(zarr.open_group(str(path), mode="r").arrays()):
        is_transposed = array.shape[0] == CHANNEL_COUNT
        values = array[:].T if is_transposed else array[:].reshape(FRAME_COUNT, -1)
        yield describe_values(
            path, f"--stream {name} --time-axis {int(is_transposed)}", values, [(0, FRAME_COUNT)]
        )


def write_version_2(directory: Path, samples: Any) -> Iterator[Entry]:
    import numcodecs

    yield from write_nwb_files(directory, samples)
    write_plate(directory / "plate.nwb", samples)
    yield write_spikeinterface(
        directory / "spikeinterface_v2.zarr", samples, filters=[numcodecs.Delta("<i2")]
    )
    group = zarr.open_group(str(directory / "arrays_v2.zarr"), mode="w")
    arrays = {
        "blosc": (samples, {"chunks": (200, 4), "dimension_separator": "/"}),
        "fortran": (
            samples.astype(">f4"),
            {"chunks": (200, 4), "order": "F", "compressor": numcodecs.Zlib()},
        ),
        "lz4": (samples, {"chunks": (250, 6), "compressor": numcodecs.LZ4()}),
        "raw": (samples.T, {"chunks": (4, 200), "compressor": None}),
        "images": (samples.reshape(-1, 2, 3), {"chunks": (250, 1, 2), "compressor": numcodecs.Zstd()}),
        "float16": (samples.astype("<f2"), {"chunks": (250, 6), "compressor": numcodecs.GZip()}),
    }
    for name, (data, options) in arrays.items():
        group.create_dataset(name, data=data, **options)
    yield from describe_arrays(directory / "arrays_v2.zarr")


def write_version_3(directory: Path, samples: Any) -> Iterator[Entry]:
    codecs = zarr.codecs
    options = {"filters": [codecs.Delta(dtype="<i2")], "shard_factor": 3}
    yield write_spikeinterface(directory / "spikeinterface_v3.zarr", samples, **options)
    group = zarr.open_group(str(directory / "arrays_v3.zarr"), mode="w")
    big_endian = codecs.BytesCodec(endian="big")
    arrays = {
        "zstd": (samples, {"chunks": (200, 4)}),
        "sharded": (samples.astype("f8"), {"chunks": (60, 2), "shards": (180, 4)}),
        "big_endian": (samples, {"chunks": (250, 6), "serializer": big_endian, "compressors": None}),
        "transposed": (samples, {"chunks": (200, 6), "filters": [codecs.TransposeCodec(order=(1, 0))]}),
        "raster": (
            samples.T > samples.mean(axis=0)[:, None],
            {"chunks": (3, 250), "compressors": codecs.GzipCodec()},
        ),
    }
    for name, (data, array_options) in arrays.items():
        group.create_array(name, data=data, **array_options)
    yield from describe_arrays(directory / "arrays_v3.zarr")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    directory = parser.parse_args().output_directory.absolute()
    directory.mkdir(exist_ok=True)
    write_files = write_version_2 if zarr.__version__.startswith("2.") else write_version_3
    entries = list(write_files(directory, generate_samples()))
    expected_path = directory / "expected.json"
    if expected_path.exists():
        paths = {entry["path"] for entry in entries}
        entries += [entry for entry in json.loads(expected_path.read_text()) if entry["path"] not in paths]
    entries.sort(key=lambda entry: entry["path"])
    expected_path.write_text("[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n")


if __name__ == "__main__":
    main()
