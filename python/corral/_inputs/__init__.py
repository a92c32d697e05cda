"""Converts the objects of other libraries to the paths and descriptions that the native module reads.

A library is never imported to recognise its objects: `has_base` compares the names of their classes.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from .arrays import convert_array
from .data_frames import convert_data_frame
from .description import ArrayInput, Description, apply_labels, iterate_chunked_samples
from .detection import has_base, is_path, requests_spike_times
from .input_files import InputFiles
from .mne_objects import convert_epochs, convert_evoked, convert_raw, replace_event_codes, set_default_trials
from .neo_objects import convert_neo, is_neo_object
from .nibabel_images import get_image_path, is_image
from .samples import convert_to_array
from .spike_times import convert_spike_times, is_train_collection
from .spikeinterface_objects import convert_analyzer, convert_recording, convert_sorting
from .tables import convert_table_options
from .xarray_objects import convert_xarray

# The libraries are optional, so their classes cannot be named here.
Recording: TypeAlias = object
Table: TypeAlias = object


@contextmanager
def convert_inputs(
    recording: Recording,
    options: Mapping[str, Any],
    *,
    requires_path: bool = False,
    lists_events: bool = False,
) -> Iterator[tuple[Description | str | None, dict[str, Any]]]:
    """Yield the recording as a path or a description, and the options with paths in place of tables.

    `requires_path` rejects objects other than images. `lists_events` is for a command that only describes
    the recording: it collects all events, and selects none. If a lazy object raises an exception within the context, that is raised in
    place of the failure of the run.
    """
    options = {name: value for name, value in options.items() if value is not None}
    labels = options.pop("labels", None)
    with InputFiles(None if options.get("dry_run") else options.get("out")) as files:
        convert_table_options(options, recording, files)
        if recording is None or is_path(recording) or is_image(recording):
            if labels is not None:
                raise ValueError("labels are for an array or an object; a file or an image has its own")
            yield _get_path(recording, files), options
            return
        if requires_path:
            raise ValueError(f"the input must be a path or a nibabel image, not {type(recording).__name__}")

        description = _describe_object(recording, options, lists_events)
        if labels is not None:
            apply_labels(description, labels)
        with _raise_reader_errors(description):
            yield description, options


def _get_path(recording: Any, files: InputFiles) -> str | None:
    if is_image(recording):
        return get_image_path(recording, "image", files)
    return None if recording is None else os.path.expanduser(os.fsdecode(recording))


def _describe_object(recording: Any, options: dict[str, Any], lists_events: bool) -> Description:
    """Removes from `options` those that it applies, such as `time_axis`."""
    if type(recording) is np.ndarray:
        # The checks below would take a quarter of the time of a call on a small array.
        return ArrayInput(convert_to_array(recording))
    if has_base(recording, "mne", "BaseRaw"):
        # A config file may have `events` too.
        return convert_raw(recording, lists_events or "events" in options or "config" in options)
    if has_base(recording, "mne", "BaseEpochs"):
        if not lists_events:
            set_default_trials(recording, options)
        if "events" in options:
            options["events"] = replace_event_codes(recording, options["events"])
        return convert_epochs(recording)
    if has_base(recording, "mne", "Evoked"):
        return convert_evoked(recording)
    if has_base(recording, "spikeinterface", "BaseRecording"):
        return convert_recording(recording)
    if has_base(recording, "spikeinterface", "BaseSorting"):
        return convert_sorting(recording)
    if has_base(recording, "spikeinterface", "SortingAnalyzer"):
        return convert_analyzer(recording)
    if is_neo_object(recording):
        return convert_neo(recording, options)
    if has_base(recording, "xarray", "DataArray", "Dataset"):
        return convert_xarray(recording, options)
    if has_base(recording, "pandas", "DataFrame"):
        return convert_data_frame(recording, options)
    if is_train_collection(recording, requests_spike_times(options)):
        return convert_spike_times(recording)
    return convert_array(recording, options)


@contextmanager
def _raise_reader_errors(description: Description) -> Iterator[None]:
    readers = list(iterate_chunked_samples(description))
    try:
        yield
    except Exception:
        if not any(reader.error for reader in readers):
            raise
    finally:
        for reader in readers:
            reader.close()
    for reader in readers:
        if reader.error:
            raise reader.error
