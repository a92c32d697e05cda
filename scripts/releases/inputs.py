"""Seeded synthetic inputs for every job."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import segyio
from numpy.typing import NDArray


def simulate_signals(seed: int, frame_count: int, channel_count: int) -> NDArray[np.float64]:
    """Returns noise with three shared sources, line noise at 1 kHz sampling, and negative spikes."""
    rng = np.random.default_rng(seed)
    sources = rng.normal(size=(frame_count, 3))
    signals = 40 * rng.normal(size=(frame_count, channel_count))
    signals += 40 * sources[:, np.arange(channel_count) % 3]
    signals += 20 * np.sin(2 * np.pi * 0.05 * np.arange(frame_count))[:, None]
    is_spike = rng.random((frame_count, 3)) < 0.004
    signals -= 700 * is_spike[:, np.arange(channel_count) % 3]
    return signals


def write_recording(path: Path, seed: int, frame_count: int, channel_count: int) -> None:
    """Writes simulated signals as int16."""
    np.save(path, simulate_signals(seed, frame_count, channel_count).astype(np.int16))


def write_bold(path: Path, seed: int, side: int, volume_count: int) -> None:
    """Writes a 4-D NIfTI file of a ball, half of which switches every five volumes."""
    x, y, z = np.indices((side, side, side)) - (side - 1) / 2
    ball = 1000 * np.exp(-(((x**2 + 1.3 * y**2 + 1.6 * z**2) / (side / 2.5) ** 2) ** 2))
    activation = 0.1 * (x > 0)[..., None] * (np.arange(volume_count) // 5 % 2)
    noise = np.random.default_rng(seed).normal(0, 4, (side, side, side, volume_count))
    samples = (ball[..., None] * (1 + activation) + noise).astype(np.int16)
    affine = np.diag([3.0, 3.0, 3.0, 1.0])
    image: Any = nibabel.Nifti1Image(samples, affine)  # type: ignore[no-untyped-call]
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 2.0
    image.to_filename(path)


def write_survey(directory: Path, shot_count: int, receiver_count: int, sample_count: int) -> None:
    """Writes `shots/`, over a flat reflector in a 2,000 m/s medium, and that medium as `model.npy`."""
    (directory / "shots").mkdir()
    times = 0.004 * np.arange(sample_count)
    depth = 2 * sample_count
    spec = segyio.spec()
    spec.format = 5
    spec.samples = 1000 * times
    spec.tracecount = receiver_count
    for shot in range(shot_count):
        source_x = 10 * (shot * receiver_count // shot_count)
        with segyio.create(directory / "shots" / f"{shot}.sgy", spec) as file:
            for receiver in range(receiver_count):
                arrival = np.hypot(10 * receiver - source_x, 2 * depth) / 2000
                phase = (np.pi * 15 * (times - arrival)) ** 2
                file.trace[receiver] = ((1 - 2 * phase) * np.exp(-phase)).astype(np.float32)
                file.header[receiver] = {
                    segyio.su.fldr: shot + 1,
                    segyio.su.trid: 1,
                    segyio.su.sx: source_x,
                    segyio.su.gx: 10 * receiver,
                    segyio.su.ns: sample_count,
                    segyio.su.dt: 4000,
                }
    np.save(directory / "model.npy", np.full((depth // 7, receiver_count), 2000, np.float32))


def write_spike_table(path: Path, spike_count: int) -> None:
    """Writes the times of spikes on eight channels, over 60 s."""
    rng = np.random.default_rng(0)
    rows = (f"e{rng.integers(8)},{time:.4f}\n" for time in np.sort(rng.uniform(0, 60, spike_count)))
    path.write_text("channel,time_s\n" + "".join(rows))
