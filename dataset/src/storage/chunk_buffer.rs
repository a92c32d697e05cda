//! Reuses the buffers of compressed and decoded chunks. If they are freed, the allocator keeps
//! returning their memory to the system, and the page faults take as long as decompression.

use std::cell::Cell;

use anyhow::Result;

use super::read_at::ReadAt;
use super::scratch::with_scratch;

/// A thread does not keep a larger buffer.
const MAX_KEPT_CHUNK_BYTES: usize = 8 << 20;

thread_local! {
    /// The buffer of the last [`DecodedChunk`] that this thread dropped.
    static SPARE_BUFFER: Cell<Vec<u8>> = Cell::default();
}

/// Like [`with_scratch`], for a buffer whose size depends on a file's chunks.
pub fn with_chunk_scratch<T>(operation: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    with_scratch(|buffer| {
        let result = operation(buffer);
        if buffer.capacity() > MAX_KEPT_CHUNK_BYTES {
            *buffer = Vec::new();
        }
        result
    })
}

/// Returns a buffer for a [`DecodedChunk`]. Its length and contents are unspecified.
pub fn take_chunk_buffer() -> Vec<u8> {
    SPARE_BUFFER.take()
}

/// The bytes of a chunk. Dropping it passes its buffer to [`take_chunk_buffer`].
pub struct DecodedChunk(pub Vec<u8>);

impl Drop for DecodedChunk {
    fn drop(&mut self) {
        if self.0.capacity() <= MAX_KEPT_CHUNK_BYTES {
            // This fails only while the thread exits.
            _ = SPARE_BUFFER.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
        }
    }
}

impl ReadAt for DecodedChunk {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        self.0.read_at(offset, output)
    }

    fn efficient_read_bytes(&self) -> u64 {
        self.0.efficient_read_bytes()
    }

    fn as_memory(&self) -> Option<&[u8]> {
        Some(&self.0)
    }
}
