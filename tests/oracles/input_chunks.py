"""Checks how lazy objects are read: in bounded chunks, by agents too, and with their errors reported."""

import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import corral
import h5py
import numpy as np
from input_common import SAMPLES, assert_same_results
from package_assertions import assert_raises, run_checks

from common import run_corral, wait_for_file

CHANNEL_COUNT = 8
# The frames in 4 MiB of float64.
CHUNK_FRAMES = 65_536


class LazyArray:
    """Generates frames on demand, and passes each requested range to `on_read`."""

    chunks = None
    dtype = np.dtype("f8")

    def __init__(self, frame_count, on_read=lambda _frames: None, last_sample=0):
        self.shape = (frame_count, CHANNEL_COUNT)
        self.on_read = on_read
        self.last_sample = last_sample

    def __getitem__(self, frames):
        self.on_read(frames)
        indices = np.arange(frames.start, frames.stop)
        samples = (indices[:, None] * np.arange(3, 3 + CHANNEL_COUNT) % 1009).astype("f8")
        samples[indices == self.shape[0] - 1, -1] = self.last_sample
        return samples


FRAME_COUNT = 3 * CHUNK_FRAMES + 100


def check_no_optional_library_is_imported():
    libraries = {"h5py", "mne", "neo", "nibabel", "pandas", "quantities", "spikeinterface", "xarray"}
    code = (
        "import sys, corral, numpy\n"
        "corral.correlate(numpy.eye(9, 3), ranges=[(0, 9)], layout=numpy.eye(3, 2))\n"
        "corral.correlate({'a': [0.1, 0.2], 'b': [0.3, 0.4]}, measure='sttc')\n"
        f"assert not {libraries} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def check_chunks_have_fixed_bounds_and_give_the_bytes_of_the_file():
    np.save("lazy.npy", LazyArray(FRAME_COUNT)[0:FRAME_COUNT])
    requests = []
    recording = LazyArray(FRAME_COUNT, lambda frames: requests.append((frames.start, frames.stop)))
    assert_same_results("lazy.npy --window 50000 --pick 5,1,2", recording, window=50_000, pick=[5, 1, 2])
    starts = range(0, FRAME_COUNT, CHUNK_FRAMES)
    assert set(requests) == {(start, min(start + CHUNK_FRAMES, FRAME_COUNT)) for start in starts}


def read_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def check_memory_is_bounded_by_the_cache():
    chunk = LazyArray(CHUNK_FRAMES)[0:CHUNK_FRAMES]

    class RepeatedChunk(LazyArray):
        def __getitem__(self, _frames):
            return chunk

    # These touch 1.7 GB of chunks and finish none, so that only the cache's limit evicts them.
    starts = np.arange(400) * CHUNK_FRAMES
    initial_megabytes = read_peak_megabytes()
    run = corral.correlate(RepeatedChunk(400 * CHUNK_FRAMES), ranges=np.c_[starts, starts + 10], local=2)
    assert len(run) == 400
    # The allocator may retain freed chunks for each thread.
    assert read_peak_megabytes() - initial_megabytes < 3 * max(256, 8 * os.cpu_count())


def check_hdf5_dataset_has_either_time_axis():
    with h5py.File("samples.h5", "w") as file:
        dataset = file.create_dataset("samples", data=SAMPLES.T, chunks=(2, 500))
        np.save("samples.npy", SAMPLES)
        assert_same_results("samples.npy --window 700", dataset, window=700, time_axis=1)
        with assert_raises(ValueError, "unclear which axis is time"):
            corral.correlate(dataset)


def check_chunks_are_streamed_to_an_agent():
    def run_agent():
        wait_for_file("streamed/access.json")
        run_corral("agent --access streamed/access.json --wait 5s")

    agent = threading.Thread(target=run_agent)
    agent.start()
    recording = LazyArray(FRAME_COUNT)
    run = corral.correlate(recording, window=50_000, local=0, listen="127.0.0.1", out="streamed")
    agent.join()
    assert run.record["bytes_sent"] > 0
    assert run.correlations.tobytes() == corral.correlate(recording, window=50_000).correlations.tobytes()


def check_output_directory_is_reused_only_for_equal_samples_and_metadata():
    for _ in range(2):
        corral.correlate(LazyArray(FRAME_COUNT), out="kept")
    with assert_raises(ValueError, "holds a different run"):
        corral.correlate(LazyArray(FRAME_COUNT, last_sample=1), out="kept")
    with assert_raises(ValueError, "holds a different run"):
        corral.correlate(LazyArray(FRAME_COUNT), labels="abcdefgh", out="kept")


def check_exception_of_a_reader_is_raised():
    def fail_in_third_chunk(frames):
        if frames.start == 2 * CHUNK_FRAMES:
            raise ConnectionError("the server closed the connection")

    for options in ({}, {"out": "failed"}):
        with assert_raises(ConnectionError, "the server closed"):
            corral.correlate(LazyArray(FRAME_COUNT, fail_in_third_chunk), window=50_000, **options)

    class ShortArray(LazyArray):
        def __getitem__(self, frames):
            return super().__getitem__(frames)[1:]

    with assert_raises(RuntimeError, "expected [500, 8] samples"):
        corral.correlate(ShortArray(500))


def check_sigint_stops_the_reading_of_an_unbounded_recording():
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for options in ({}, {"window": 50_000}, {"out": "stopped"}):
        requests = []

        def interrupt_at_third_read(frames, requests=requests):
            requests.append(frames)
            if len(requests) == 3:
                os.kill(os.getpid(), signal.SIGINT)

        with assert_raises(KeyboardInterrupt, ""):
            corral.correlate(LazyArray(20_000 * CHUNK_FRAMES, interrupt_at_third_read), **options)
        assert len(requests) < 2000, options
    assert not Path("stopped").exists()


run_checks(globals())
