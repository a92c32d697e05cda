"""Compares the objects of MNE, SpikeInterface, neo, nibabel and xarray with the same data in files."""

from pathlib import Path

import corral
import mne
import neo
import nibabel
import numpy as np
import pandas as pd
import quantities as pq
import spikeinterface.core as si
import xarray as xr
from input_common import LABELS, RATE, SAMPLES, assert_same_results, read_result_files, rng
from package_assertions import assert_raises, run_checks

from common import REPOSITORY, assert_close, pack_triangle, run_corral

RECORDINGS = REPOSITORY / "tests/recordings"
# A common reference and a filter make the results depend on the kinds, the gains and the segments.
FLAGS = "--window 1s --band 5-60 --reference average"
OPTIONS = {"window": "1s", "band": (5, 60), "reference": "average"}
TIMES = np.arange(len(SAMPLES)) / RATE

mne.set_log_level("error")


def write_signal(path, samples, times, unit, labels=LABELS, **columns):
    """Writes a CSV file with a row of units. `times` are in seconds."""
    frame = pd.DataFrame(samples, columns=labels).assign(time=times, **columns)
    units = [unit] * len(labels) + ["s"] + [""] * len(columns)
    rows = frame.to_csv(index=False, header=False)
    Path(path).write_text(",".join(frame.columns) + "\n" + ",".join(units) + "\n" + rows)


def write_spikes(path, trains, heading="time_s"):
    rows = [(label, time) for label, times in trains.items() for time in times]
    pd.DataFrame(rows, columns=["unit", heading]).to_csv(path, index=False)


def create_raw(first_sample=0):
    info = mne.create_info([*LABELS, "eye", "STI 014"], RATE, ["eeg"] * len(LABELS) + ["eog", "stim"])
    triggers = np.zeros(len(SAMPLES))
    triggers[[300, 1300, 2600]] = [1, 2, 1]
    return mne.io.RawArray(np.vstack([SAMPLES.T * 1e-6, SAMPLES[::-1, 0], triggers]), info, first_sample)


def check_raw_has_its_kinds_bad_channels_annotations_and_clock():
    raw = create_raw(first_sample=500)
    raw.info["bads"] = ["Pz"]
    raw.set_annotations(mne.Annotations([3.0, 8.0], [0.5, 1.0], ["bad_blink", "task"]))
    raw.save("test_raw.fif", fmt="double")
    markers = np.full(len(SAMPLES), "", object)
    markers[750:875] = "BAD"
    write_signal("raw.csv", SAMPLES * 1e-6, TIMES + 2, "V", marker=markers)
    lazy_raw = mne.io.read_raw_fif("test_raw.fif")
    run = assert_same_results(f"raw.csv --drop-labels Pz {FLAGS}", raw, lazy_raw, **OPTIONS)
    assert run.labels == ["Fz", "Cz", "C3", "C4"]
    assert not lazy_raw.preload
    assert corral.correlate(raw, pick_labels=["Pz", "eye"], keep_invalid=True).spans.tolist() == [[0, 3000]]


def check_raw_omits_the_samples_that_mne_omits():
    raw = create_raw(first_sample=77)
    raw.set_annotations(mne.Annotations([1.001, 4.003, 7.0], [0.5, 1.0015, 0.3], ["BAD", "badge", "good"]))
    raw = mne.concatenate_raws([raw, create_raw()])
    is_kept = np.isfinite(raw.get_data(picks=[0], reject_by_annotation="NaN")[0])
    spans = corral.correlate(raw).spans
    assert np.concatenate([np.arange(*span) for span in spans]).tolist() == np.flatnonzero(is_kept).tolist()
    assert len(SAMPLES) in spans[:, 0]


def check_raw_has_the_segments_of_its_file():
    for name in ("acquisition/annotated.edf", "arrays/eeglab_split.set"):
        expected = corral.correlate(RECORDINGS / name)
        raw = mne.io.read_raw(RECORDINGS / name)
        actual = corral.correlate(raw, pick_labels=expected.labels)
        assert actual.spans.tolist() == expected.spans.tolist(), name
        assert_close(actual.correlations, expected.correlations, name)


def check_sensor_positions_are_seen_from_above():
    raw = create_raw().set_channel_types({"C4": "ecog"})
    points = {"Fz": (0, 1, 1), "Cz": (0, 0, 1), "C3": (-1, 0, 0), "C4": (0.25, -0.5, 0.5)}
    points = {label: np.array(point) / 8 for label, point in points.items()}
    raw.set_montage(mne.channels.make_dig_montage(points, coord_frame="head"), on_missing="ignore")
    channels = corral.correlate(raw).table("channels")
    expected = [(0, 0.5), (0, 0), (np.nan, np.nan), (-1, 0), (31.25, -62.5)]
    assert_close(np.column_stack([channels["x"], channels["y"]]).astype(float), expected)


def check_events_of_a_raw_equal_their_table():
    raw = create_raw(first_sample=40)
    raw.set_annotations(mne.Annotations([1.2, 5.2, 10.4], 0, ["go", "stop", "go"]))
    write_signal("raw.csv", SAMPLES * 1e-6, TIMES + 40 / RATE, "V")
    for labels, events in (((1, 2, 1), mne.find_events(raw)), (("go", "stop", "go"), raw.annotations)):
        pd.DataFrame({"sample": [300, 1300, 2600], "label": labels}).to_csv("events.csv", index=False)
        flags = "raw.csv --events events.csv --event-span=-0.2s,1s"
        expected = assert_same_results(flags, raw, events=events, event_span="-0.2s,1s")
    for events in ({"go": 1, "stop": 2}, ["go", "stop"]):
        run = corral.correlate(raw, events=events, event_span="-0.2s,1s")
        assert run.correlations.tobytes() == expected.correlations.tobytes()
        assert run.table("windows")["condition"].tolist() == ["go", "stop", "go"]
    assert corral.info(raw)["event_counts"] == {"1": 2, "2": 1, "go": 2, "stop": 1}


def check_annotations_as_ranges_select_the_samples_that_mne_does():
    for measurement_date, origin in ((None, None), (1000, None), (1000, 1003)):
        raw = create_raw(first_sample=500).set_meas_date(measurement_date)
        annotations = mne.Annotations([3, 6], 1, ["a", "b"], origin)
        annotated = raw.copy().set_annotations(annotations)
        starts = mne.events_from_annotations(annotated)[0][:, 0] - raw.first_samp
        expected = [[start, start + RATE] for start in starts]
        assert corral.correlate(raw, ranges=annotations).spans.tolist() == expected
        assert corral.correlate(annotated, ranges=annotated.annotations[1:]).spans.tolist() == expected[1:]


def check_each_epoch_is_a_trial_of_its_condition():
    raw = create_raw(first_sample=40)
    raw.set_annotations(mne.Annotations([5.2], [0.1], ["BAD"]))
    events = np.array([[340, 0, 1], [440, 0, 2], [1340, 0, 2], [2640, 0, 1]])
    lazy_epochs = mne.Epochs(raw, events, {"go": 1, "stop": 2}, -0.2, 1.196)
    epochs = lazy_epochs.copy().load_data()
    frames = np.hstack(epochs.get_data(picks="eeg")).T
    write_signal("epochs.csv", frames, TIMES[: len(frames)], "V", trial=np.repeat(range(3), 350))
    Path("epochs.tsv").write_text("sample\tlabel\n50\tgo\n400\tstop\n750\tgo\n")
    flags = f"epochs.csv --events epochs.tsv --event-span=-0.2s,1.2s {FLAGS}"
    run = assert_same_results(flags, epochs, lazy_epochs, **OPTIONS)
    assert run.spans.tolist() == [[0, 250], [350, 600], [700, 950]]
    for selection in ("stop", 2, [2], {"stop": 2}):
        assert corral.correlate(epochs, events=selection, event_span="0s,1s").spans.tolist() == [[400, 650]]
    assert corral.correlate(epochs, ranges=[(5, 50)]).spans.tolist() == [[5, 50]]
    late_epochs = epochs.copy().crop(0.5)
    assert corral.correlate(late_epochs).table("windows")["condition"].tolist() == ["go", "stop", "go"]
    assert len(lazy_epochs.events) == 4
    evoked = epochs.average()
    assert_close(corral.correlate(evoked).matrix(), np.corrcoef(evoked.data))


def create_recording():
    samples = SAMPLES.astype("i2")
    recording = si.NumpyRecording([samples[:1800], samples[1800:]], RATE, [2.0, 30.0], LABELS)
    recording.set_channel_gains([0.5, 0.25, 1, 2, 0.5])
    recording.set_channel_offsets(3)
    recording.set_dummy_probe_from_locations(np.arange(10.0).reshape(5, 2) * 20)
    recording.set_property("channel_labels", ["good", "dead", "good", "good", "good"])
    return recording


def check_recording_equals_its_zarr_store():
    recording = create_recording()
    recording.set_times(np.r_[TIMES[:500], TIMES[500:1200] + 4] + 30, 1, with_warning=False)
    lazy_recording = recording.save(format="zarr", folder="recording.zarr", progress_bar=False, verbose=False)
    run = assert_same_results(f"recording.zarr {FLAGS}", recording, lazy_recording, **OPTIONS)
    assert run.labels == ["Fz", "Pz", "C3", "C4"]
    assert {2, 30, 36} <= set(run.times[:, 0])


def create_trains(duration_seconds):
    """Returns spike times that are whole milliseconds."""
    return {f"u{index}": np.unique(rng.integers(0, 1000 * duration_seconds, 150)) for index in range(4)}


def check_sorting_has_its_span_segments_and_noise_units():
    trains = create_trains(3)
    write_spikes("sorted.csv", trains, "sample")
    sorting = si.NumpySorting.from_unit_dict(trains, 1000)
    sorting.set_property("quality", ["good", "noise", "mua", "good"])
    flags = "sorted.csv --measure sttc --rate 1000 --drop-labels u1"
    assert_same_results(flags, sorting, measure="sttc")
    recording = si.generate_recording(4, 1000, [4.0])
    sorting.register_recording(recording)
    assert_same_results(f"{flags} --duration 4s", sorting, measure="sttc")
    analyzer = si.create_sorting_analyzer(sorting, recording, sparse=False)
    assert_same_results(f"{flags} --duration 4s", analyzer, measure="sttc")

    # The spikes after the end of the first segment do not enter the second.
    expected = corral.correlate(sorting, measure="sttc").correlations[0]
    sorting = si.NumpySorting.from_unit_dict([create_trains(3), trains], 1000)
    sorting.register_recording(si.generate_recording(4, 1000, [2.0, 4.0]))
    run = corral.correlate(sorting, measure="sttc", drop_labels=["u1"])
    assert run.spans.tolist() == [[0, 2000], [2000, 6000]]
    assert run.correlations[1].tobytes() == expected.tobytes()
    with assert_raises(ValueError, "holds spike times"):
        corral.correlate(sorting)


def create_signal(samples, labels=LABELS, start=2000 * pq.ms):
    annotations = {"channel_names": np.array(labels)}
    return neo.AnalogSignal(
        samples, "mV", sampling_rate=RATE * pq.Hz, t_start=start, array_annotations=annotations
    )


def create_segment(*objects):
    segment = neo.Segment()
    segment.add(*objects)
    return segment


def check_neo_signals_have_their_units_clock_and_bad_epochs():
    markers = np.full(len(SAMPLES), "", object)
    markers[750:875] = "BAD"
    write_signal("neo.csv", SAMPLES, TIMES + 2, "mV", marker=markers)
    bad_epoch = neo.Epoch([5000] * pq.ms, [500] * pq.ms, np.array(["BAD"]))
    signal = create_signal(SAMPLES)
    parts = [create_signal(SAMPLES[:, :2], LABELS[:2]), create_signal(SAMPLES[:, 2:], LABELS[2:])]
    irregular = neo.IrregularlySampledSignal((TIMES + 2) * pq.s, SAMPLES, "mV")
    irregular.array_annotate(channel_names=np.array(LABELS))
    segments = [create_segment(*signals, bad_epoch.copy()) for signals in ([signal], parts, [irregular])]
    assert_same_results(f"neo.csv {FLAGS}", signal, parts, *segments, **OPTIONS)

    segment = create_segment(signal, create_signal(SAMPLES[:100]))
    with assert_raises(ValueError, "give one of ['0', '1'] as stream"):
        corral.correlate(segment)
    assert corral.correlate(segment, stream="1").spans.tolist() == [[0, 100]]


def check_neo_block_keeps_the_events_of_each_trial_apart():
    block = neo.Block()
    block.add(create_segment(create_signal(SAMPLES[:1000], start=0 * pq.s)))
    bad_epoch = neo.Epoch([1] * pq.s, [1] * pq.s, np.array(["BAD"]))
    block.add(create_segment(create_signal(SAMPLES[1000:], start=0 * pq.s), bad_epoch))
    assert corral.correlate(block).spans.tolist() == [[0, 1000], [1000, 1250], [1500, 3000]]


def check_neo_proxy_supplies_the_stored_samples():
    samples = SAMPLES.astype("i2")
    samples.tofile("proxy.raw")
    for offset in (0, 3):
        reader = neo.io.RawBinarySignalIO(
            "proxy.raw", "int16", RATE, 5, signal_gain=0.5, signal_offset=offset
        )
        block = reader.read_block(lazy=True)
        flags = f"proxy.raw --dtype int16 --channels 5 --rate {RATE} --window 700 --measure spearman"
        assert_same_results(flags, block, window=700, measure="spearman", ignored_files=["channels.csv"])


def check_neo_spike_trains_have_their_units_and_spans():
    trains = create_trains(3)
    write_spikes("trains.csv", trains, "time_ms")
    objects = [neo.SpikeTrain(times * pq.ms, 5 * pq.s, name=label) for label, times in trains.items()]
    objects[0] = objects[0].rescale("s")
    segment = create_segment(*objects, create_signal(SAMPLES))
    recordings = (objects, segment, segment.spiketrains, dict(zip(trains, objects, strict=True)))
    expected = assert_same_results("trains.csv --measure sttc --duration 5s", *recordings, measure="sttc")
    run = corral.correlate([segment, create_segment(*objects[::-1])], measure="sttc")
    assert run.times.tolist() == [[0, 5], [0, 5]]
    assert run.correlations.tobytes() == 2 * expected.correlations.tobytes()


def check_images_equal_their_files():
    affine = np.diag([2.0, 3.0, 4.0, 1.0])
    voxels = (1000 + 20 * rng.normal(size=(5, 4, 3, 40))).astype("i2")
    image = nibabel.Nifti1Image(voxels, affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header.set_zooms((2, 3, 4, 1.5))
    image.to_filename("bold.nii.gz")
    atlas = nibabel.Nifti1Image(rng.integers(0, 5, (5, 4, 3), "u1"), affine)
    atlas.to_filename("atlas.nii")
    loaded = nibabel.load("bold.nii.gz")
    run = assert_same_results(
        "bold.nii.gz --atlas atlas.nii --window 30s", image, loaded, atlas=atlas, window="30s"
    )
    assert run.record["job"]["path"] == str(Path("bold.nii.gz").resolve())

    names = ["V1, left", "Area 2", "3", "pole"]
    by_index = dict(enumerate(names, 1))
    for region_names in (
        ["Background", *names],
        by_index,
        pd.DataFrame(by_index.items(), columns=["id", "name"]),
    ):
        assert corral.correlate(image, atlas=atlas, atlas_labels=region_names).labels == names
    run_corral("fmri bold.nii.gz --no-clusters --out file-maps")
    corral.fmri(image, no_clusters=True, out="maps")
    assert read_result_files("maps") == read_result_files("file-maps")

    loaded.header.set_zooms((2, 3, 4, 3))
    assert_same_results("bold.nii.gz --rate 0.3333333333333333 --window 30s", loaded, window="30s")
    # Saving this image would round it to the int16 of its header.
    fractions = nibabel.Nifti1Image(voxels + rng.normal(size=voxels.shape), affine, image.header)
    expected = pack_triangle(np.corrcoef(fractions.dataobj.reshape(-1, 40, order="F")))
    assert_close(corral.correlate(fractions).correlations[0], expected)


def check_cifti_image_equals_its_file():
    axes = (
        nibabel.cifti2.SeriesAxis(0, 0.8, 300),
        nibabel.cifti2.BrainModelAxis.from_surface(range(5), 9, "CortexLeft"),
    )
    image = nibabel.Cifti2Image(SAMPLES[:300], axes)
    image.to_filename("rest.dtseries.nii")
    assert_same_results(
        "rest.dtseries.nii --window 80s", image, nibabel.load("rest.dtseries.nii"), window="80s"
    )


def check_data_array_has_its_coordinates():
    times = np.r_[TIMES[:1000], TIMES[1000:] + 4] + 2
    write_signal("array.csv", SAMPLES, times, "mV")
    positions = {"x": np.arange(5.0), "y": np.arange(5.0) ** 2}
    pd.DataFrame(positions).to_csv("positions.csv", index=False)
    coordinates = {"time": ("time", times, {"units": "s"}), "channel": LABELS}
    coordinates |= {name: ("channel", values) for name, values in positions.items()}
    array = xr.DataArray(SAMPLES, coordinates, ("time", "channel"), attrs={"units": "mV"})
    recordings = (
        array,
        array.T.chunk(time=700),
        array.assign_coords(time=pd.to_timedelta(np.round(times * 1000), "ms")),
        array.assign_coords(time=times).assign_attrs(sfreq=RATE),
        array.to_dataset(name="lfp"),
    )
    assert_same_results(f"array.csv --layout positions.csv {FLAGS}", *recordings, **OPTIONS)
    unitless = array.assign_coords(time=np.round(times * 1000))
    assert_same_results(f"array.csv --layout positions.csv {FLAGS}", unitless, time_unit="ms", **OPTIONS)
    with assert_raises(ValueError, "rate"):
        corral.correlate(unitless, window="1s")


def check_data_array_has_trials_and_image_dimensions():
    trials = SAMPLES.reshape(3, 1000, 5)
    times = TIMES[:1000] - 1
    write_signal("trials.csv", SAMPLES, np.tile(times, 3), "uV")
    coordinates = {"time": ("time", times, {"units": "s"}), "channel": LABELS}
    array = xr.DataArray(trials, coordinates, ("epoch", "time", "channel"), attrs={"units": "uV"})
    assert_same_results(f"trials.csv {FLAGS}", array, array.transpose("channel", "epoch", "time"), **OPTIONS)

    movie = xr.DataArray(SAMPLES[:, :4].reshape(-1, 2, 2), {"y": [5, 6], "x": [1, 2]}, ("frame", "y", "x"))
    run = corral.correlate(movie)
    assert run.labels == ["5,1", "5,2", "6,1", "6,2"]
    assert run.table("channels")["x"].tolist() == [1, 2, 1, 2]
    assert_close(run.matrix(), np.corrcoef(SAMPLES[:, :4].T))
    vectors = xr.Dataset({label: ("time", SAMPLES[:, index]) for index, label in enumerate(LABELS)})
    assert corral.correlate(vectors).labels == LABELS


def check_quantity_keeps_its_unit():
    write_signal("quantity.csv", SAMPLES, TIMES, "mV")
    options = {"rate": RATE, "labels": LABELS, "time_axis": 1}
    assert_same_results(f"quantity.csv {FLAGS}", SAMPLES.T * pq.mV, **options, **OPTIONS)


run_checks(globals())
