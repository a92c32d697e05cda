"""Synthetic SEG-Y surveys, and NumPy references for moveout correction and migration."""

from pathlib import Path
from typing import Any

import numpy as np
import segyio
from segyio import TraceField

SAMPLE_INTERVAL_SECONDS = 0.004
# SEG-Y sample format codes.
IBM_FLOAT_FORMAT = 1
IEEE_FLOAT_FORMAT = 5
COORDINATE_FIELDS = (TraceField.SourceX, TraceField.SourceY, TraceField.GroupX, TraceField.GroupY)
# Width of the absorbing border on each side of the migration grid.
BORDER_CELLS = 32


def evaluate_ricker(times: Any, peak_frequency: float = 15) -> Any:
    squared_phase = (np.pi * peak_frequency * times) ** 2
    return (1 - 2 * squared_phase) * np.exp(-squared_phase)


def list_grid_nodes(shape: tuple[int, ...], spacing: float) -> Any:
    """Returns the x of each node of a line, or the (x, y) of each node of a (y, x) grid, row by row."""
    indices = np.indices(shape).reshape(len(shape), -1)
    return spacing * indices[::-1].T.squeeze()


def broadcast_positions(positions: Any, trace_count: int) -> Any:
    """Returns one (x, y) row per trace, from rows of (x, y) or from x values with y = 0."""
    positions = np.asarray(positions, float)
    if positions.ndim != 2:
        positions = np.stack([positions, np.zeros_like(positions)], axis=-1)
    return np.broadcast_to(positions, (trace_count, 2))


def write_segy(
    path: Path | str,
    traces: Any,
    sources: Any,
    receivers: Any,
    shot_ids: Any = 1,
    *,
    format_code: int = IEEE_FLOAT_FORMAT,
    coordinate_scalar: int = -100,
    sample_interval: float = SAMPLE_INTERVAL_SECONDS,
    endian: str = "big",
    trace_id_codes: Any = 1,
) -> None:
    """`sources` and `receivers` are x values or rows of (x, y). One header value applies to every trace."""
    trace_count, sample_count = traces.shape
    spec = segyio.spec()
    spec.format = format_code
    spec.tracecount = trace_count
    spec.endian = endian
    spec.samples = np.arange(sample_count) * sample_interval * 1000

    # A reader divides by a negative scalar, multiplies by a positive one, and treats 0 as 1.
    units_per_metre = -coordinate_scalar if coordinate_scalar < 0 else 1 / max(coordinate_scalar, 1)
    coordinates = np.hstack(
        [broadcast_positions(sources, trace_count), broadcast_positions(receivers, trace_count)]
    )
    columns = dict(zip(COORDINATE_FIELDS, coordinates.T * units_per_metre, strict=True))
    columns[TraceField.FieldRecord] = shot_ids
    columns[TraceField.TraceIdentificationCode] = trace_id_codes
    columns[TraceField.SourceGroupScalar] = coordinate_scalar
    header_rows = np.round(np.broadcast_arrays(*columns.values())).astype(int).T
    with segyio.create(str(path), spec) as file:
        for index, values in enumerate(header_rows):
            file.header[index] = dict(zip(columns, values, strict=True))
        file.trace = np.ascontiguousarray(traces, file.dtype)


def read_segy(path: Path | str) -> tuple[Any, Any, Any]:
    """Returns the traces, the (x, y) of their sources, and the (x, y) of their receivers."""
    with segyio.open(str(path), ignore_geometry=True) as file:
        file.mmap()
        scalars = file.attributes(TraceField.SourceGroupScalar)[:]
        metres_per_unit = np.where(scalars < 0, 1 / np.maximum(-scalars, 1), np.maximum(scalars, 1))
        coordinates = np.array([file.attributes(field)[:] * metres_per_unit for field in COORDINATE_FIELDS])
        return file.trace.raw[:], coordinates[:2].T, coordinates[2:].T


def correct_moveout(traces: Any, offsets: Any, velocity: Any) -> tuple[Any, Any]:
    """Returns the traces after normal moveout correction, and which samples are live (not muted).

    `velocity` is a scalar, or has one value per sample.
    """
    # Times are in samples.
    zero_offset_times = np.arange(traces.shape[1], dtype=traces.dtype)
    offset_times = (offsets[:, None] / (velocity * SAMPLE_INTERVAL_SECONDS)).astype(traces.dtype)
    times = np.sqrt(zero_offset_times**2 + offset_times**2)
    is_live = (times <= 1.5 * zero_offset_times) & (times <= zero_offset_times[-1])
    indices = np.minimum(times.astype(int), traces.shape[1] - 2)
    before = np.take_along_axis(traces, indices, 1)
    after = np.take_along_axis(traces, indices + 1, 1)
    interpolated = before + (after - before) * (times - indices).astype(traces.dtype)
    return np.where(is_live, interpolated, 0), is_live


def solve_diffraction_step(wavefield: Any, coefficients: Any) -> Any:
    """Solves [1 + conj(c) δ²] P' = [1 + c δ²] P for P' along the first axis, by the Thomas algorithm.

    P is `wavefield`, c is `coefficients`, and δ² is the second difference.
    """
    second_difference = -2 * wavefield
    second_difference[1:] += wavefield[:-1]
    second_difference[:-1] += wavefield[1:]
    # Starts as the right-hand side, and is solved in place.
    solution = wavefield + coefficients * second_difference
    off_diagonal = coefficients.conj()
    diagonal = 1 - 2 * off_diagonal
    ratios = np.empty_like(off_diagonal)
    ratio = 0
    value = 0
    for index in range(len(wavefield)):
        inverse_pivot = 1 / (diagonal[index] - off_diagonal[index] * ratio)
        ratio = off_diagonal[index] * inverse_pivot
        value = solution[index] * inverse_pivot - ratio * value
        ratios[index] = ratio
        solution[index] = value
    for index in range(len(wavefield) - 2, -1, -1):
        solution[index] -= ratios[index] * solution[index + 1]
    return solution


def compute_diffraction_coefficients(wavenumber: Any, spacing: float) -> Any:
    """Returns the c of `solve_diffraction_step` for one depth step of `spacing`."""
    inverse = 1 / wavenumber
    return 0.1 + 0.376370 * (inverse / spacing) ** 2 + 0.478242j * inverse / (2 * spacing)


def compute_phasor(angle: Any) -> Any:
    return np.cos(angle) + 1j * np.sin(angle)


def compute_border_damping(padded_shape: tuple[int, ...]) -> Any:
    """Returns the factor by which each cell is attenuated per depth step: 1 except in the border."""
    distances_into_border = []
    for length in padded_shape:
        distance_from_centre = abs(np.arange(length) - (length - 1) / 2)
        interior_half_width = (length - 2 * BORDER_CELLS - 1) / 2
        distances_into_border.append(np.maximum(distance_from_centre - interior_half_width, 0))
    grids = np.meshgrid(*distances_into_border, indexing="ij")
    return np.exp(-0.27 * sum((distance / BORDER_CELLS) ** 2 for distance in grids))


def migrate_post_stack(
    spectra: Any, frequencies: Any, slowness: Any, spacing: float, exact: bool = False
) -> Any:
    """Returns the depth image of `spectra`, whose axes are (x, frequency) or (y, x, frequency).

    `slowness` is two-way (2 / velocity), sampled at the middle of each depth step. The default is corral's
    method: implicit finite differences, with a wavenumber-domain correction every fourth step. `exact`
    selects phase-shift migration, which is exact if the velocity is laterally constant.
    """
    from scipy import fft

    lateral_axes = tuple(range(spectra.ndim - 1))
    real_dtype = spectra.real.dtype
    padding = [(BORDER_CELLS, BORDER_CELLS)] * len(lateral_axes)
    interior = (slice(BORDER_CELLS, -BORDER_CELLS),) * len(lateral_axes)
    wavefield = np.pad(spectra, [*padding, (0, 0)])
    padded_shape = wavefield.shape[:-1]
    angular_frequencies = (2 * np.pi * frequencies).astype(real_dtype)
    cycles_per_cell = np.meshgrid(*map(fft.fftfreq, padded_shape), indexing="ij", sparse=True)
    lateral_wavenumbers = [
        (2 * np.pi * cycles / spacing)[..., None].astype(real_dtype) for cycles in cycles_per_cell
    ]
    damping = compute_border_damping(padded_shape)[..., None].astype(real_dtype)

    image = []
    for step, layer_slowness in enumerate(slowness.astype(real_dtype), 1):
        image.append(wavefield[interior].real.sum(axis=-1))
        mean_wavenumber = angular_frequencies * layer_slowness.mean()
        if not exact:
            local_wavenumber = angular_frequencies * np.pad(layer_slowness, padding, "edge")[..., None]
            wavefield = wavefield * compute_phasor(local_wavenumber * spacing)
            coefficients = compute_diffraction_coefficients(local_wavenumber, spacing)
            for axis in reversed(lateral_axes):
                solution = solve_diffraction_step(wavefield.swapaxes(0, axis), coefficients.swapaxes(0, axis))
                wavefield = solution.swapaxes(0, axis)
        if exact or step % 4 == 0:
            squared_vertical = mean_wavenumber**2 - sum(lateral**2 for lateral in lateral_wavenumbers)
            phase = np.sqrt(abs(squared_vertical)) * spacing
            # Evanescent waves decay.
            operator = np.where(squared_vertical > 0, compute_phasor(phase), np.exp(-phase))
            if not exact:
                # Divide out one finite-difference step at the mean slowness, and correct four steps.
                operator *= compute_phasor(-mean_wavenumber * spacing)
                mean_coefficients = compute_diffraction_coefficients(mean_wavenumber, spacing)
                for lateral in lateral_wavenumbers:
                    response = 1 - 4 * np.sin(lateral * spacing / 2) ** 2 * mean_coefficients
                    operator *= response.conj() / response
                operator = np.square(np.square(operator))
            wavefield = fft.ifftn(fft.fftn(wavefield, axes=lateral_axes) * operator, axes=lateral_axes)
        wavefield *= damping
    return np.array(image)


def compute_spectra(traces: Any, min_frequency: float, max_frequency: float) -> tuple[Any, Any]:
    """Returns the spectra of the traces, zero-padded to twice their length, and the frequencies in Hz."""
    fft_length = 2 * traces.shape[-1]
    frequencies = np.fft.rfftfreq(fft_length, SAMPLE_INTERVAL_SECONDS)
    in_band = (frequencies >= min_frequency) & (frequencies <= max_frequency)
    return np.fft.rfft(traces, fft_length)[..., in_band], frequencies[in_band]
