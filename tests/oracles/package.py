"""Compares the Python package with the command and with NumPy."""

import json
import multiprocessing
import os
import pickle
import re
import runpy
import shutil
import signal
import threading
import time
import tracemalloc
import warnings
from pathlib import Path

import corral
import numpy as np
import pandas as pd
from package_assertions import assert_arrays_match_directory, assert_raises

from common import (
    MARKUP,
    REPOSITORY,
    assert_close,
    pack_triangle,
    run_corral,
    spawn_corral,
    wait_until,
    write_labelled_csv,
)

warnings.simplefilter("ignore", corral.QualityWarning)
rng = np.random.default_rng(0)
SAMPLES = 100 * (rng.normal(size=(6000, 21)) + rng.normal(size=(6000, 1)))


def assert_no_temporary_run_directory():
    assert not list(Path().glob("corral-*"))


def check_sample_types_give_same_bytes_as_command():
    for dtype in ("i1", "u2", ">i2", "i4", "i8", "f4", ">f8"):
        values = SAMPLES / 4 if dtype == "i1" else abs(SAMPLES)
        samples = values.clip(-127).astype(dtype)
        np.save("in.npy", samples)
        for flags, options in (("", {}), ("--window 700 --step 150", {"window": 700, "step": np.int64(150)})):
            run_corral(f"correlate in.npy {flags} --force --out out")
            for recording in (samples, np.asfortranarray(samples), "in.npy", Path("in.npy")):
                assert_arrays_match_directory(corral.correlate(recording, **options), "out")
            assert_arrays_match_directory(corral.correlate(samples.T.copy(), time_axis=1, **options), "out")


def check_data_frame_with_mixed_types_and_byte_labels():
    frame = pd.DataFrame(SAMPLES[:, :3], columns=[b"a", b"b", b"c"]).astype({b"a": "Float64"})
    run = corral.correlate(frame, pick={2, 0})
    assert run.labels == ["a", "c"]
    assert_close(run.correlations[0], np.corrcoef(SAMPLES.T)[0, 2:3])


def check_keywords_give_same_bytes_as_flags():
    samples = abs(SAMPLES).astype(">f8")
    np.save("in.npy", samples)
    Path("site.toml").write_text("seed = 5\nwindow = 99")
    for flags, options in (
        (
            "--rate 1000 --band 5-90 --notch 50 --pick 3,1,4",
            {"rate": 1e3, "band": (5, 90), "notch": 50, "pick": [3, 1, 4]},
        ),
        (
            "--max-lag 9 --surrogates 50 --seed 5 --drop 0-2",
            {"max_lag": 9, "surrogates": 50, "config": "site.toml", "drop": range(3)},
        ),
        (
            "--density 0.2 --metrics all --weighted --no-matrices",
            {"density": 0.2, "metrics": "all", "weighted": True, "no_matrices": True},
        ),
        (
            "--surrogates 20 --surrogate-method phase --correction none --alpha 0.1",
            {"surrogates": 20, "surrogate_method": "phase", "correction": "none", "alpha": 0.1},
        ),
        ("--measure spearman --fisher-z", {"measure": "spearman", "fisher_z": True, "taper": None}),
    ):
        run_corral(f"correlate in.npy --window 1000 {flags} --force --out out")
        assert_arrays_match_directory(corral.correlate(samples, window=1000, **options), "out")


def check_memory_layout(samples, expect_copy):
    tracemalloc.start()
    run = corral.correlate(samples)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    was_copied = peak_bytes >= samples.nbytes / 10
    assert was_copied == expect_copy, (samples.strides, peak_bytes)
    assert_close(run.matrix(), np.corrcoef(samples.T))


def check_only_irregular_layouts_are_copied():
    row_major = rng.normal(size=(40_000, 30))
    column_major = np.asfortranarray(row_major)
    for samples in (
        row_major,
        column_major,
        row_major[5:, 3:20],
        row_major[::3],
        column_major[100:9000],
        column_major[:, ::2],
    ):
        check_memory_layout(samples, expect_copy=False)
    overlapping = np.lib.stride_tricks.sliding_window_view(row_major[:, 0].copy(), 5)
    for samples in (row_major[::-1], row_major[::2, ::2], overlapping):
        check_memory_layout(samples, expect_copy=True)


def check_array_likes_are_converted():
    for recording in (SAMPLES > 0, SAMPLES.astype("f2"), SAMPLES[:50].tolist(), pd.DataFrame(SAMPLES)):
        expected = pack_triangle(np.corrcoef(np.asarray(recording, "f8").T))
        assert_close(np.asarray(corral.correlate(recording))[0], expected)
    masked = np.ma.masked_array(SAMPLES.astype("i2"))
    masked[10, 0] = np.ma.masked
    nan_counts = np.isnan(corral.correlate(masked, window=3000).correlations).sum(axis=1)
    assert nan_counts.tolist() == [20, 0, 0]


def check_run_directory_opens():
    labels = ["=1+1", MARKUP, "a,b", "ü", "flat"]
    write_labelled_csv("in.csv", labels)
    run_corral("correlate in.csv --rate 100 --window 200 --step 100 --threshold 0.3 --out net")
    samples = np.loadtxt("in.csv", delimiter=",", skiprows=1)
    last_matrix = np.corrcoef(samples[400:].T)
    last_edges = [tuple(pair) for pair in np.argwhere(np.triu(last_matrix > 0.3, 1)).tolist()]
    unpickled_run = pickle.loads(pickle.dumps(corral.open(Path("net"))))
    for run in (corral.open("net"), unpickled_run):
        assert len(run) == 5
        assert run.labels == labels
        assert run.spans[-1].tolist() == [400, 600]
        assert run.times[1].tolist() == [1, 3]
        assert_close(run.matrix(-1), last_matrix)
        assert run.edges(-1)[["i", "j"]].tolist() == last_edges
        assert run.metrics["edges"][4] == len(last_edges)
        graph = run.to_networkx(4)
        assert list(graph.edges) == last_edges
        assert graph.nodes[0]["label"] == "=1+1"
        assert_close(graph.edges[last_edges[0]]["weight"], last_matrix[last_edges[0]])
        assert "NaN where constant: channel flat" in repr(run)
    assert corral.correlate(samples, window=200).to_networkx(0).number_of_edges() == 6


def check_data_frame_labels_are_kept():
    frame = pd.DataFrame(SAMPLES[:, :3], columns=["filled", "b", "c"])
    for run in (
        corral.correlate(frame, pick_labels=["c", "b"]),
        corral.correlate(frame.T, time_axis=1, pick=[2, 1]),
    ):
        assert run.labels == ["c", "b"]
        assert not hasattr(run, "metrics")
        assert_close(run.matrix(), frame[["c", "b"]].corr())


def check_keywords_override_config_file():
    Path("z.toml").write_text('fisher_z = true\ndrop = "0-1"')
    run = corral.correlate(SAMPLES, config="z.toml", fisher_z=False, drop=[])
    assert_close(run.matrix(), np.corrcoef(SAMPLES.T))


def check_spike_table():
    samples = SAMPLES.copy()
    samples[[1000, 2500], 3] = -5000
    run = corral.correlate(
        samples,
        rate=1000,
        spike_threshold=10,
        measure="sttc",
        channel_burst_spikes=2,
        channel_burst_threshold="2s",
    )
    spikes = run.table("spikes")
    assert spikes["label"].tolist() == ["3", "3"]
    assert spikes["sample"].tolist() == [1000, 2500]
    assert run.table("activity")["spike_count"].tolist() == [2]
    assert run.table("channels")["burst_count"][3] == 1
    assert run.table("channel_bursts")["label"].tolist() == ["3"]
    assert run.table("bursts")["start_s"].tolist() == []


def check_each_variant_equals_the_call_with_that_value():
    options = {"rate": 10_000, "spike_threshold": 2, "window": 3000, "threshold": 0.1}
    in_memory = corral.correlate(SAMPLES, dt=["25ms", "10ms"], **options)
    corral.correlate(SAMPLES, dt=["10ms", "25ms"], out="variants", **options)
    for run in (in_memory, pickle.loads(pickle.dumps(in_memory)), corral.open("variants")):
        assert list(run.variants) == ["dt-10ms", "dt-25ms"]
        for name, variant in run.variants.items():
            expected = corral.correlate(SAMPLES, dt=name.removeprefix("dt-"), **options)
            assert variant.record["results"] == expected.record["results"]
            assert variant.correlations.tobytes() == expected.correlations.tobytes()
            assert variant.edges(1).tobytes() == expected.edges(1).tobytes()
            assert not variant.variants
        with assert_raises(LookupError, "run.variants['dt-10ms']"):
            run.matrix()
    assert_arrays_match_directory(corral.open("variants/dt-10ms"), "variants/dt-10ms")
    assert_no_temporary_run_directory()


def check_only_an_equal_array_resumes():
    first_run = corral.correlate(SAMPLES, window=1000, out="kept")
    assert_arrays_match_directory(corral.correlate(SAMPLES.copy(), window=1000, out="kept"), "kept")
    changed = SAMPLES.copy()
    changed[3333, 7] += 500
    with assert_raises(ValueError, "holds a different run"):
        corral.correlate(changed, window=1000, out="kept")
    corral.correlate(changed, window=1000, out="kept", force=True)
    # Overwriting the directory does not change a run that is already open.
    assert_close(first_run.matrix(6), np.corrcoef(SAMPLES[3000:4000].T))
    assert "11 windows" in corral.plan(SAMPLES, window=1000)


def check_errors_name_their_cause():
    for recording, options, message in (
        (SAMPLES.T, {}, "time_axis="),
        (SAMPLES[:, 0], {}, "the shape [6000]"),
        (SAMPLES[:0], {}, "the shape [0, 21]"),
        (SAMPLES + 1j, {}, "values of type <c16"),
        (SAMPLES.astype(object), {}, "values of type |O"),
        (SAMPLES, {"window": "soon"}, "invalid value 'soon' for 'window'"),
        (SAMPLES, {"pick": np.array([], int)}, "pick is empty"),
        (SAMPLES, {"threshold": np.nan}, "threshold cannot be NaN"),
        (SAMPLES, {"pick": slice(3)}, "pick must be"),
        (SAMPLES, {"labels": "ab"}, "2 labels for 21 channels"),
    ):
        with assert_raises(ValueError, message):
            corral.correlate(recording, **options)
    with assert_raises(TypeError, "windw"):
        corral.correlate(SAMPLES, windw=5)
    with assert_raises(FileNotFoundError, "missing.npy"):
        corral.correlate("missing.npy")
    with assert_raises(ValueError, "holds no run"):
        corral.open(".")
    with assert_raises(FileNotFoundError, "nowhere"):
        corral.open("nowhere")
    run_without_metrics = corral.correlate(SAMPLES)
    with assert_raises(LookupError, "no metrics.csv"):
        _ = run_without_metrics.metrics
    with assert_raises(RuntimeError, "give a directory"):
        corral.correlate(np.zeros((3_000_000, 1000), "i1"), window=5, step=1)


def check_array_is_streamed_to_agents():
    expected = corral.correlate(SAMPLES, window=500).correlations
    Path("pbs").mkdir()
    os.environ.update(
        PATH=f"{REPOSITORY}/tests/pbs:{os.environ['PATH']}",
        PBS_DIALECT="openpbs",
        PBS_STATE=os.path.abspath("pbs"),
    )
    run = corral.correlate(SAMPLES, window=500, pool="pbs", agents=2, local=0, listen="127.0.0.1")
    assert np.array_equal(run.correlations, expected)
    assert run.record["bytes_sent"] > 0
    assert_no_temporary_run_directory()


def check_sigint_interrupts_a_call():
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for options in ({}, {"out": "stopped"}, {"listen": "127.0.0.1"}):
        # The timer's thread can send the signal only if the call releases the GIL.
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        start_time = time.monotonic()
        with assert_raises(KeyboardInterrupt, ""):
            corral.correlate(SAMPLES, window=3000, step=10, surrogates=100_000, **options)
        assert time.monotonic() - start_time < 30
    assert '"interrupted"' in Path("stopped/run.json").read_text()
    (kept_directory,) = Path().glob("corral-*")
    assert '"interrupted"' in (kept_directory / "run.json").read_text()
    shutil.rmtree(kept_directory)


def interrupt_after_first_commit():
    def has_commit():
        return any(journal.stat().st_size > 0 for journal in Path().glob("corral-*/.corral/journal"))

    wait_until("the temporary run commits a partition", has_commit)
    os.kill(os.getpid(), signal.SIGINT)


def check_interrupted_temporary_run_resumes():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options = {"window": 1000, "step": 20, "surrogates": 500, "local": 1}
    threading.Thread(target=interrupt_after_first_commit).start()
    with assert_raises(KeyboardInterrupt, ""):
        corral.correlate(SAMPLES, listen="127.0.0.1", **options)
    (kept_directory,) = Path().glob("corral-*")
    kept_count = json.loads((kept_directory / "run.json").read_text())["partitions"]["done"]
    record = corral.correlate(SAMPLES, out=kept_directory, **options).record
    computed_count = sum(agent["partitions_done"] for agent in record["agents"])
    assert 0 < kept_count == record["partitions"]["total"] - computed_count
    assert_arrays_match_directory(corral.correlate(SAMPLES, **options), kept_directory)
    shutil.rmtree(kept_directory)


def compute_mean_bytes(_task_index):
    return corral.correlate(np.tile(SAMPLES[:500], 20), threshold=0.9).array("mean").tobytes()


def count_open_files():
    return len(os.listdir("/proc/self/fd"))


def check_no_file_stays_open_and_forked_processes_work():
    expected = compute_mean_bytes(0)
    initial_file_count = count_open_files()
    runs = [corral.correlate(SAMPLES) for _ in range(50)]
    assert count_open_files() <= initial_file_count
    assert len(runs[0]) == 1
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(compute_mean_bytes, range(2)).get(60) == [expected] * 2


def check_live_run_opens():
    SAMPLES.astype("<i2").tofile("live.raw")
    flags = "--dtype int16 --channels 21 --window 1000 --follow --follow-timeout 100s"
    process = spawn_corral(f"correlate live.raw {flags} --out live")
    table = Path("live/windows.csv")
    wait_until(f"{table} lists 5 windows", lambda: table.exists() and len(table.read_text().split()) > 5)
    partial_run = corral.open("live")
    process.kill()
    assert len(partial_run) == len(partial_run.correlations) >= 5
    assert_close(partial_run.matrix(2), np.corrcoef(SAMPLES[1000:2000].astype("i2").T))


def check_manifest_gives_a_study():
    recordings = {"early": SAMPLES[:500, :4], "late": SAMPLES[500:1000, :4]}
    for name, samples in recordings.items():
        np.save(f"{name}.npy", samples)
    Path("design.csv").write_text("path,genotype,density\nearly.npy,-/-,007\nlate.npy,WT,1\n")
    assert "2 recordings" in corral.plan(manifest="design.csv")
    study = corral.correlate(manifest="design.csv", threshold=0.5, out="study")
    summary = pd.DataFrame(study.table("summary"))
    assert summary[["recording", "genotype", "factor_density"]].values.tolist() == [
        ["early", "-/-", "007"],
        ["late", "WT", "1"],
    ]
    edges = [np.corrcoef(samples.T) - np.eye(4) > 0.5 for samples in recordings.values()]
    assert_close(summary.density, [matrix.sum() / 12 for matrix in edges])
    assert_close(study.table("nodes")["degree"], np.concatenate([matrix.sum(0) for matrix in edges]))
    assert len(corral.open("study/late")) == 1

    Path("late.npy").write_text("not an array")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        study = corral.correlate(manifest="design.csv", threshold=0.5, out="study")
    assert "some recordings failed" in str(caught[-1].message)
    assert study.table("failures")["factor_density"].tolist() == ["1"]
    with assert_raises(ValueError, "not both"):
        corral.correlate(SAMPLES, manifest="design.csv")


def check_documentation_examples_run():
    """Runs the first Python block of each page."""
    run_corral("demo")
    os.chdir("corral-demo")
    for page in ("README.md", "docs/python.md"):
        example = re.search("```python(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)[1]
        Path("example.py").write_text(example)
        runpy.run_path("example.py")


check_sample_types_give_same_bytes_as_command()
check_data_frame_with_mixed_types_and_byte_labels()
check_keywords_give_same_bytes_as_flags()
check_only_irregular_layouts_are_copied()
check_array_likes_are_converted()
check_run_directory_opens()
check_data_frame_labels_are_kept()
check_keywords_override_config_file()
check_spike_table()
check_each_variant_equals_the_call_with_that_value()
check_only_an_equal_array_resumes()
check_errors_name_their_cause()
check_array_is_streamed_to_agents()
check_sigint_interrupts_a_call()
check_interrupted_temporary_run_resumes()
check_no_file_stays_open_and_forked_processes_work()
check_live_run_opens()
check_manifest_gives_a_study()
check_documentation_examples_run()
