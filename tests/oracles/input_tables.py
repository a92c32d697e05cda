"""Compares data frames, dicts of spike times, and the tables of options with the same data in files."""

from datetime import timedelta
from pathlib import Path

import corral
import numpy as np
import pandas as pd
import probeinterface
import quantities as pq
from input_common import LABELS, RATE, SAMPLES, assert_same_results, rng
from package_assertions import assert_raises, run_checks

from common import assert_close, run_corral

FRAME = pd.DataFrame(SAMPLES, columns=LABELS)
MILLISECONDS = np.r_[0:4000:4, 9000:17000:4]
np.save("samples.npy", SAMPLES)
# Each check runs in a subdirectory.
SAMPLES_PATH = "../samples.npy"


def check_time_column_or_index_gives_the_rate_and_the_gaps():
    FRAME.assign(time_ms=MILLISECONDS).to_csv("timed.csv", index=False)
    durations = pd.to_timedelta(MILLISECONDS, "ms")
    dates = pd.Timestamp("2024-03-31 00:59:58", tz="UTC").tz_convert("Europe/Paris") + durations
    recordings = (
        FRAME.assign(time_ms=MILLISECONDS),
        FRAME.assign(time=MILLISECONDS / 1000),
        FRAME.assign(elapsed=durations),
        FRAME.set_index(pd.Index(MILLISECONDS, name="Time (ms)")),
        FRAME.set_index(pd.Index(MILLISECONDS / 1000)),
        FRAME.set_index(durations),
    )
    run = assert_same_results("timed.csv --window 1s --highpass 5", *recordings, window="1s", highpass=5)
    assert run.labels == LABELS
    assert run.times[7].tolist() == [9, 10]
    assert_same_results("timed.csv --window 1s", FRAME.set_index(durations).T, time_axis=1, window="1s")
    assert_same_results("timed.csv --window 1s", FRAME.assign(t=MILLISECONDS), time_unit="ms", window="1s")
    FRAME.assign(date=dates).to_csv("dated.csv", index=False)
    recordings = (
        FRAME.assign(date=dates),
        FRAME.set_index(dates),
        pd.read_csv("dated.csv", float_precision="round_trip"),
    )
    assert_same_results("dated.csv --window 1s", *recordings, window="1s")


def check_rows_out_of_time_order_are_rejected():
    frame = FRAME.set_index(pd.to_timedelta(MILLISECONDS, "ms"))
    for recording in (frame[::-1], frame.sort_values("Cz")):
        with assert_raises(ValueError, "not in order of time"):
            corral.correlate(recording)


def check_columns_have_the_kinds_that_they_have_in_a_file():
    notes = pd.Series([None] * len(FRAME), dtype="str")
    notes[500:600] = 'BAD, "really"'
    frame = FRAME.rename(columns={"Fz": "Fz (mV)"}).assign(
        ECG=SAMPLES[::-1, 0],
        trial=np.repeat([1, 2, 3], 1000),
        subject="a",
        note=notes,
        time_s=np.arange(3000) / RATE,
    )
    frame.to_csv("kinds.csv", index=False)
    recordings = (frame, frame.set_index(["subject", "trial", "time_s"]), frame.convert_dtypes())
    run = assert_same_results("kinds.csv --reference average", *recordings, reference="average")
    assert run.spans.tolist() == [[0, 500], [600, 1000], [1000, 2000], [2000, 3000]]
    assert corral.correlate(FRAME.set_index("Fz")).labels == LABELS[1:]
    assert corral.correlate(frame, pick_labels=["ECG", "Cz"]).labels == ["ECG", "Cz"]


def check_columns_of_objects_are_converted_or_rejected():
    for frame in (FRAME.astype(object), FRAME.astype(str)):
        assert_close(corral.correlate(frame).matrix(), np.corrcoef(SAMPLES.T))
    frame.loc[2000, "Cz"] = "overflow"
    with assert_raises(ValueError, "'Cz' has numbers, and also 'overflow'"):
        corral.correlate(frame)


def check_spike_times_equal_their_table():
    trains = {f"u{index}": np.unique(rng.integers(0, 9000, 200)) for index in range(4)}
    rows = [(label, time) for label, times in trains.items() for time in times]
    table = pd.DataFrame(rows, columns=["unit", "time_ms"])
    table.to_csv("spikes.csv", index=False)
    recordings = (
        table,
        table.assign(time_ms=pd.to_timedelta(table.time_ms, "ms")).set_index("time_ms"),
        pd.DataFrame({label: pd.Series(times / 1000) for label, times in trains.items()}),
        {label: times / 1000 for label, times in trains.items()},
        {label: times * pq.ms for label, times in trains.items()},
        {label: times.astype("m8[ms]") for label, times in trains.items()},
        {label: [timedelta(milliseconds=time) for time in times.tolist()] for label, times in trains.items()},
        pd.Series({label: times / 1000 for label, times in trains.items()}),
    )
    flags = "spikes.csv --measure sttc --dt 20ms --duration 10s"
    options = {"measure": "sttc", "dt": "20ms", "duration": "10s"}
    assert_same_results(flags, *recordings, **options)
    assert_same_results(flags, list(trains.values()), labels=trains, time_unit="ms", **options)
    assert corral.correlate(trains | {"silent": []}, time_unit="ms", **options).labels[-1] == "silent"
    for recording, message in (
        (trains, "does not say what unit"),
        (trains | {"u0": trains["u0"] * pq.ms}, "'u0' have a unit"),
        (trains | {"u0": trains["u0"] * pq.mV}, "must be a time, not 1.0 mV"),
        ({"u0": SAMPLES}, "must be a 1-D array"),
        (pd.DataFrame({"spike_times": pd.Series(trains)}), "give frame['spike_times']"),
    ):
        with assert_raises(ValueError, message):
            corral.correlate(recording, **options)
    with assert_raises(ValueError, "holds spike times"):
        corral.correlate(table)

    plate = pd.concat([table.assign(well="A1"), table.assign(well="B1", time_ms=table.time_ms // 2)])
    assert_same_results(flags, plate, stream="A1", **options)


def check_ranges_equal_their_file():
    Path("ranges.csv").write_text("250,500\n1000,2125\n")
    seconds = np.array([[1, 2], [4, 8.5]])
    durations = (seconds * 1000).astype("m8[ms]")
    for ranges in (
        np.array([[250, 500], [1000, 2125]]),
        zip([250, 1000], [500, 2125], strict=True),
        [("1s", "2s"), ("4s", "8500ms")],
        seconds * 1000 * pq.ms,
        [(start * pq.s, timedelta(seconds=end)) for start, end in seconds],
        durations,
        pd.DataFrame(durations, columns=["start", "end"]),
        pd.DataFrame({"onset": durations[:, 0], "duration": [1, 4.5]}),
        {"start_s": seconds[:, 0], "end_s": seconds[:, 1]},
    ):
        assert_same_results(
            f"{SAMPLES_PATH} --rate {RATE} --ranges ranges.csv", SAMPLES, rate=RATE, ranges=ranges
        )
    labelled = pd.DataFrame({"start": [0], "end": [9]}, pd.Index(["a, b"], name="label"))
    assert corral.correlate(SAMPLES, ranges=labelled).table("windows")["label"].tolist() == ["a, b"]
    for ranges, message in (
        (seconds, "floats without a unit"),
        ([(1 * pq.s, 500)], "others have none"),
        ([(1, 2, 3)], "the shape (1, 3)"),
        ([], "ranges is empty"),
    ):
        with assert_raises(ValueError, message):
            corral.correlate(SAMPLES, rate=RATE, ranges=ranges)


def check_events_equal_their_file():
    Path("events.csv").write_text("onset_s\n2\n4.5\n")
    seconds = np.array([2, 4.5])
    flags = f"{SAMPLES_PATH} --rate {RATE} --events events.csv --event-span=-0.2s,1s"
    options = {"rate": RATE, "event_span": "-0.2s,1s"}
    for events in (
        np.array([500, 1125]),
        seconds * pq.s,
        list((seconds * 1000).astype("m8[ms]")),
        pd.Series(pd.to_timedelta(seconds, "s")),
        pd.DataFrame({"time": pd.to_timedelta(seconds, "s")}),
        {"onset": seconds},
    ):
        assert_same_results(flags, SAMPLES, events=events, **options)
    with assert_raises(ValueError, "floats without a unit"):
        corral.correlate(SAMPLES, events=seconds, **options)


def check_confounds_equal_their_file():
    table = pd.DataFrame({"drift": SAMPLES[::-1, 0], "spike": np.arange(3000) % 500 == 0})
    matrix = table.to_numpy(float)
    table.loc[0, "drift"] = np.nan
    matrix[0, 0] = matrix[1, 0]
    table.astype(float).to_csv("confounds.csv", index=False, na_rep="n/a")
    flags = f"{SAMPLES_PATH} --confounds confounds.csv"
    for confounds in (
        table,
        table.set_index(pd.Index(MILLISECONDS, name="time")),
        matrix,
        pd.DataFrame(matrix),
    ):
        assert_same_results(flags, SAMPLES, confounds=confounds)
    for confounds in (table.drift, matrix[:, 0]):
        assert_same_results(f"{flags} --confound-columns drift", SAMPLES, confounds=confounds)
    with assert_raises(ValueError, "3,000"):
        corral.correlate(SAMPLES, confounds=matrix[1:])


def check_layouts_equal_their_file():
    points = np.arange(10.0).reshape(5, 2) * 250
    table = pd.DataFrame(points, LABELS, ["x", "y"])
    table.to_csv("layout.csv", index_label="label")
    FRAME.to_csv("frame.csv", index=False)
    probe = probeinterface.Probe()
    probe.set_contacts(points[::-1])
    probe.set_device_channel_indices(np.arange(5)[::-1])
    by_label = dict(zip(LABELS[::-1], points[::-1], strict=True))
    for layout in (points, points / 1000 * pq.mm, table[::-1], by_label, probe):
        assert_same_results("frame.csv --layout layout.csv", FRAME, layout=layout)


def check_manifest_equals_its_file_and_can_be_edited():
    for name, frame in (("early", FRAME[:1000]), ("late", FRAME[1000:])):
        frame.to_csv(f"{name}.csv", index=False)
    Path("part.csv").write_text("0,600\n")
    Path("study.csv").write_text(
        'path,genotype,age,drop_labels,start,ranges\nearly.csv,-/-,14,"Fz,Cz",,part.csv\nlate.csv,WT,,,1.5,\n'
    )
    manifest = pd.DataFrame(
        {
            "path": ["early.csv", Path("late.csv")],
            "genotype": ["-/-", "WT"],
            "age": [14, None],
            "drop_labels": [["Fz", "Cz"], None],
            "start": pd.to_timedelta([None, "1500ms"]),
            "ranges": [np.array([[0, 600]]), None],
        }
    )
    options = {"rate": RATE, "threshold": 0.5}
    run_corral(f"correlate --manifest study.csv --rate {RATE} --threshold 0.5 --out file-study")
    corral.correlate(manifest=manifest, out="study", **options)
    for name in ("summary.csv", "nodes.csv", "early/correlations.npy", "late/correlations.npy"):
        assert Path("study", name).read_bytes() == Path("file-study", name).read_bytes(), name

    result_stamp = Path("study/early/correlations.npy").stat().st_mtime_ns
    study = corral.correlate(manifest=manifest.assign(genotype=["KO", "WT"]), out="study", **options)
    assert study.table("summary")["genotype"].tolist() == ["KO", "WT"]
    assert Path("study/early/correlations.npy").stat().st_mtime_ns == result_stamp
    assert len(list(Path("study/.corral-inputs").iterdir())) == 2
    run_corral("resume study")


def check_output_directory_is_reused_only_for_equal_tables():
    options = {"rate": RATE, "ranges": [(0, 500)], "layout": np.eye(5, 2), "out": "kept"}
    corral.correlate(SAMPLES_PATH, **options)
    settings = Path("kept/run.json").read_text()
    corral.correlate(SAMPLES_PATH, **options)
    for change in ({"ranges": [(0, 501)]}, {"layout": np.eye(5, 2) * 2}):
        with assert_raises(ValueError, "holds a different run"):
            corral.correlate(SAMPLES_PATH, **options | change)
    assert Path("kept/run.json").read_text() == settings
    assert len(list(Path("kept/.corral-inputs").iterdir())) == 2
    assert corral.correlate(SAMPLES_PATH, **options | {"ranges": [(0, 9)]}, force=True).spans.tolist() == [
        [0, 9]
    ]

    corral.plan(SAMPLES_PATH, **options | {"out": "absent/planned"})
    with assert_raises(ValueError, ""):
        corral.correlate(SAMPLES_PATH, **options | {"out": "absent/failed", "window": "soon"})
    assert not Path("absent").exists()


def check_output_directory_is_reused_only_for_an_equal_frame():
    frame = FRAME.assign(time_ms=MILLISECONDS, note="a")
    for recording in (frame, frame.copy()):
        corral.correlate(recording, out="frame")
    changed_sample = frame.copy()
    changed_sample.loc[2999, "C4"] += 1
    changed_note = frame.copy()
    changed_note.loc[2999, "note"] = "b"
    for recording in (
        changed_sample,
        changed_note,
        frame.assign(time_ms=2 * MILLISECONDS),
        frame.add_prefix("a"),
    ):
        with assert_raises(ValueError, "holds a different run"):
            corral.correlate(recording, out="frame")


run_checks(globals())
