"""Matrices of samples, in which each row is a frame: in memory, or read from a lazy object in chunks."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Large enough to amortise a call into the object's library.
CHUNK_BYTES = 4 << 20
# A lazy array's own chunks are matched up to this size.
MAX_CHUNK_BYTES = 128 << 20

# Takes a segment's index, and the start and the end of a range of frames within that segment.
ReadFrames: TypeAlias = Callable[[int, int, int], Any]


class ChunkedSamples:
    """Reads segments of `segment_lengths` frames in chunks with fixed bounds.

    corral's threads call `read_chunk`. Reads are serialised, because most readers share a file position.
    """

    def __init__(
        self,
        read_frames: ReadFrames,
        segment_lengths: Sequence[int],
        channel_count: int,
        dtype: DTypeLike,
        min_chunk_frames: int = 1,
    ) -> None:
        self.channel_count = channel_count
        self.dtype = get_supported_dtype(np.dtype(dtype))
        frame_bytes = max(1, channel_count * self.dtype.itemsize)
        chunk_frames = max(
            1, CHUNK_BYTES // frame_bytes, min(min_chunk_frames, MAX_CHUNK_BYTES // frame_bytes)
        )
        self._chunks = [
            (segment_index, start, min(start + chunk_frames, length))
            for segment_index, length in enumerate(segment_lengths)
            for start in range(0, length, chunk_frames)
        ]
        self.frame_counts = [end - start for _, start, end in self._chunks]
        # The first exception of `read_frames`, which is not called again after that.
        self.error: BaseException | None = None
        self._read_frames = read_frames
        self._lock = threading.Lock()
        self._is_closed = False

    def read_chunk(self, chunk_index: int) -> NDArray[Any]:
        """Return a contiguous array of `dtype`."""
        with self._lock:
            if self._is_closed or self.error:
                raise RuntimeError(f"the object is no longer read, after {self.error or 'the call'!r}")
            try:
                chunk = convert_to_array(self._read_frames(*self._chunks[chunk_index]))
                chunk = chunk.astype(self.dtype, casting="same_kind", copy=False)
                return chunk if chunk.flags.f_contiguous else np.ascontiguousarray(chunk)
            except BaseException as error:
                self.error = error
                raise

    def close(self) -> None:
        """Reject further reads, which the threads of an abandoned run may attempt."""
        self._is_closed = True


Samples: TypeAlias = list[NDArray[Any]] | ChunkedSamples


def get_supported_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.type is np.bool_:
        return np.dtype(np.uint8)
    return np.dtype(np.float32) if dtype.type is np.float16 else dtype


def convert_to_array(values: Any) -> NDArray[Any]:
    """Return `values` with a dtype that corral reads. They are copied only if necessary."""
    # Looked up on the type, since a data frame may expose its columns as attributes.
    is_masked_array = hasattr(type(values), "filled")
    if is_masked_array:
        values = values.astype(np.promote_types(values.dtype, np.float32)).filled(np.nan)
    array = np.asarray(values)
    return array.astype(get_supported_dtype(array.dtype), copy=False)
