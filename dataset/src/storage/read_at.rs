//! The [`ReadAt`] trait: byte sources that support concurrent random access.

use std::fmt::Display;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::scratch::reserve_prefix;
use crate::table::decode_text;

/// The largest allocation that a size field in a file can cause.
const MAX_ALLOCATION_BYTES: u64 = 512 << 20;
/// Large enough to amortise a system call, and small enough to stay in the CPU cache.
const EFFICIENT_FILE_READ_BYTES: u64 = 64 << 10;
/// Smaller than for a file, because reading memory needs no system call.
const EFFICIENT_MEMORY_READ_BYTES: u64 = 16 << 10;

/// A byte source that many threads can read concurrently, at any offset.
pub trait ReadAt: Send + Sync {
    /// Returns the size in bytes. For a compressed stream, this is only an upper bound.
    fn size(&self) -> u64;

    /// Fills `output` with the bytes that start at `offset`.
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()>;

    /// Returns the size below which a read is dominated by its fixed overhead.
    fn efficient_read_bytes(&self) -> u64 {
        EFFICIENT_FILE_READ_BYTES
    }

    /// Returns the whole contents if they are in memory.
    fn as_memory(&self) -> Option<&[u8]> {
        None
    }

    /// Returns the bytes in `range`. They are read into `buffer` unless they are already in memory.
    fn view_range<'a>(&'a self, range: Range<u64>, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        if let Some(memory) = self.as_memory() {
            return memory
                .get(range.start as usize..range.end as usize)
                .with_context(|| {
                    format!(
                        "the data is truncated: bytes {range:?} were requested, but it has {}",
                        memory.len()
                    )
                });
        }
        let output = reserve_prefix(buffer, (range.end - range.start) as usize);
        self.read_at(range.start, output)?;
        Ok(output)
    }

    /// Reads `length` bytes at `offset`. Both are validated before anything is allocated, so they
    /// may come from an untrusted header.
    fn read_to_vec(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        ensure!(
            offset.saturating_add(length) <= self.size(),
            "it is truncated, or its header is corrupt: {length} bytes are needed at offset {offset}, but it has {}",
            self.size()
        );
        ensure!(
            length <= MAX_ALLOCATION_BYTES,
            "{length} bytes at offset {offset} must be read at once, which exceeds the limit of 512 MiB"
        );
        let mut bytes = vec![0; length as usize];
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads the whole contents as UTF-8, or in the encoding that a byte order mark specifies.
    fn read_text(&self) -> Result<String> {
        let bytes = self.read_to_vec(0, self.size())?;
        Ok(decode_text(&bytes))
    }
}

/// Fails unless `length` bytes at `offset` are within a source of `size` bytes called `name`.
pub fn check_read_bounds(name: impl Display, offset: u64, length: usize, size: u64) -> Result<()> {
    ensure!(
        offset.saturating_add(length as u64) <= size,
        "{name} is truncated: {length} bytes are needed at offset {offset}, but it has {size}"
    );
    Ok(())
}

impl<T: AsRef<[u8]> + Send + Sync> ReadAt for T {
    fn size(&self) -> u64 {
        self.as_ref().len() as u64
    }

    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let range = offset..offset.saturating_add(output.len() as u64);
        output.copy_from_slice(self.view_range(range, &mut Vec::new())?);
        Ok(())
    }

    fn efficient_read_bytes(&self) -> u64 {
        EFFICIENT_MEMORY_READ_BYTES
    }

    fn as_memory(&self) -> Option<&[u8]> {
        Some(self.as_ref())
    }
}

/// Adapts a range of a [`ReadAt`] to [`Read`] and [`Seek`], for libraries that need those.
#[derive(Clone)]
pub struct SequentialReader {
    source: Arc<dyn ReadAt>,
    position: u64,
    end: u64,
}

impl SequentialReader {
    /// Creates a reader of the whole source.
    pub fn new(source: Arc<dyn ReadAt>) -> Self {
        Self::with_range(source, 0..u64::MAX)
    }

    /// Creates a reader of `range`, clamped to the size of `source`.
    pub fn with_range(source: Arc<dyn ReadAt>, range: Range<u64>) -> Self {
        let end = range.end.min(source.size()).max(range.start);
        Self {
            source,
            position: range.start,
            end,
        }
    }

    pub fn remaining_bytes(&self) -> u64 {
        self.end.saturating_sub(self.position)
    }
}

impl Read for SequentialReader {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let length = self.remaining_bytes().min(output.len() as u64) as usize;
        if length > 0 {
            self.source
                .read_at(self.position, &mut output[..length])
                .map_err(io::Error::other)?;
        }
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for SequentialReader {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.position = match target {
            SeekFrom::Start(offset) => offset,
            SeekFrom::Current(delta) => self.position.saturating_add_signed(delta),
            SeekFrom::End(delta) => self.end.saturating_add_signed(delta),
        };
        Ok(self.position)
    }
}
