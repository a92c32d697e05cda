"""Models shots over the SEG/EAGE Overthrust slice with Devito's two-way wave equation, for `corral migrate`.

python3 overthrust.py overthrust_model.h5 shots
"""

import sys
from pathlib import Path
from typing import Any

import devito
import numpy as np
import segyio

SAMPLE_INTERVAL_SECONDS = 0.004
PEAK_FREQUENCY = 15
# Width of the absorbing border on each side of the model.
BORDER_CELLS = 60


def simulate_shot(velocity: Any, spacing: float, source_column: int, duration_seconds: float) -> Any:
    """Returns one trace per column of `velocity`, whose axes are (z, x), recorded at the surface.

    The source is a Ricker wavelet that peaks at 0.1 s.
    """
    # The time step satisfies the CFL stability condition, and divides the sample interval.
    steps_per_sample = int(SAMPLE_INTERVAL_SECONDS * velocity.max() / (0.45 * spacing)) + 1
    step_count = round(duration_seconds / SAMPLE_INTERVAL_SECONDS) * steps_per_sample

    padded_velocity = np.pad(velocity.T, BORDER_CELLS, "edge")
    extent = tuple(spacing * (np.array(padded_velocity.shape) - 1))
    grid = devito.Grid(padded_velocity.shape, extent)
    speed = devito.Function(name="speed", grid=grid)
    speed.data[:] = padded_velocity
    damping = devito.Function(name="damping", grid=grid)
    damping.data[:] = 90 * np.pad(np.zeros_like(velocity.T), BORDER_CELLS, "linear_ramp", end_values=1) ** 2
    pressure = devito.TimeFunction(name="pressure", grid=grid, time_order=2, space_order=8)

    def create_surface_points(name: str, columns: Any) -> Any:
        coordinates = spacing * (BORDER_CELLS + np.stack([columns, np.zeros_like(columns)], axis=1))
        return devito.SparseTimeFunction(
            name=name, grid=grid, npoint=len(columns), nt=step_count, coordinates=coordinates
        )

    source = create_surface_points("source", np.array([source_column]))
    receivers = create_surface_points("receivers", np.arange(velocity.shape[1]))
    times = np.arange(step_count) * SAMPLE_INTERVAL_SECONDS / steps_per_sample
    squared_phase = (np.pi * PEAK_FREQUENCY * (times - 0.1)) ** 2
    source.data[:, 0] = (1 - 2 * squared_phase) * np.exp(-squared_phase)

    wave_equation = pressure.dt2 + damping * pressure.dt - speed**2 * pressure.laplace
    update = devito.Eq(pressure.forward, devito.solve(wave_equation, pressure.forward))
    operator = devito.Operator(
        [update, source.inject(pressure.forward, source), receivers.interpolate(pressure)]
    )
    operator(time=step_count - 1, dt=SAMPLE_INTERVAL_SECONDS / steps_per_sample)
    return np.array(receivers.data[::steps_per_sample].T)


def simulate_reflections(velocity: Any, spacing: float, source_column: int, duration_seconds: float) -> Any:
    """Like `simulate_shot`, but subtracts the direct wave, which is simulated in a homogeneous model."""
    homogeneous = np.full_like(velocity, velocity[0, source_column])
    # The same maximum velocity gives both simulations the same time step.
    homogeneous[-1, 0] = velocity.max()
    full_wavefield = simulate_shot(velocity, spacing, source_column, duration_seconds)
    direct_wave = simulate_shot(homogeneous, spacing, source_column, duration_seconds)
    return full_wavefield - direct_wave


def main(model_path: str, output_directory: str) -> None:
    import h5py

    # The file holds squared slowness in s²/km² on a 25 m grid. Convert it to m/s on a 12.5 m grid.
    coarse_velocity = 1000 / np.sqrt(h5py.File(model_path)["m"][:])
    velocity = coarse_velocity.repeat(2, axis=0).repeat(2, axis=1)[1:, 1:]
    spacing = 12.5
    Path(output_directory).mkdir()
    for shot_id, source_column in enumerate(range(20, velocity.shape[1], 40), 1):
        traces = simulate_reflections(velocity, spacing, source_column, 3)
        # Keep offsets up to 2.5 km. At larger offsets, refractions arrive before the reflections.
        columns = np.flatnonzero(abs(np.arange(len(traces)) - source_column) <= 200)
        path = f"{output_directory}/shot{shot_id}.sgy"
        segyio.tools.from_array2D(path, traces[columns], dt=round(SAMPLE_INTERVAL_SECONDS * 1e6))
        with segyio.open(path, "r+", ignore_geometry=True) as file:
            for index, column in enumerate(columns):
                # A scalar of -10 means that coordinates are in decimetres.
                header = {
                    segyio.TraceField.FieldRecord: shot_id,
                    segyio.TraceField.SourceGroupScalar: -10,
                    segyio.TraceField.SourceX: int(10 * spacing * source_column),
                    segyio.TraceField.GroupX: int(10 * spacing * column),
                }
                file.header[index].update(header)


devito.configuration["log-level"] = "ERROR"
if __name__ == "__main__":
    main(*sys.argv[1:])
