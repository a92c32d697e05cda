//! Buffers the output of a task, in memory or in a temporary file, until it is stored or uploaded.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use corral_proto::{Failure, PACKET_BYTES};
use corral_system::files::PositionalIo;
use xxhash_rust::xxh3::Xxh3Default;

/// The memory that all outputs of one spool share. Further bytes spill to disk.
const MEMORY_BUDGET_BYTES: usize = 48 << 20;

/// The result of one attempt at a task.
pub type TaskResult = Result<TaskOutput, Failure>;

/// Creates task outputs, and limits the memory that they use in total.
#[derive(Clone)]
pub struct OutputSpool(Arc<MemoryBudget>);

struct MemoryBudget {
    free_bytes: AtomicUsize,
    spill_directory: PathBuf,
}

impl MemoryBudget {
    /// Deducts `size_bytes` from the budget. Returns false, and deducts nothing, if too few remain.
    fn try_reserve(&self, size_bytes: usize) -> bool {
        let deduct = |free_bytes: usize| free_bytes.checked_sub(size_bytes);
        self.free_bytes
            .try_update(Ordering::Relaxed, Ordering::Relaxed, deduct)
            .is_ok()
    }
}

impl OutputSpool {
    /// Creates a spool whose outputs spill to temporary files in `spill_directory`.
    pub fn new(spill_directory: PathBuf) -> Self {
        let free_bytes = AtomicUsize::new(MEMORY_BUDGET_BYTES);
        Self(Arc::new(MemoryBudget {
            free_bytes,
            spill_directory,
        }))
    }

    /// Creates an empty output.
    pub fn create_output(&self) -> TaskOutput {
        TaskOutput {
            budget: self.0.clone(),
            memory: Vec::new(),
            spill_file: None,
            size_bytes: 0,
            hasher: Box::default(),
        }
    }
}

/// The bytes that one attempt at a task produces. They are appended through [`Write`].
pub struct TaskOutput {
    budget: Arc<MemoryBudget>,
    /// The first bytes of the output.
    memory: Vec<u8>,
    /// The remaining bytes. The file is anonymous, so it disappears when the process exits.
    spill_file: Option<File>,
    size_bytes: u64,
    hasher: Box<Xxh3Default>,
}

impl TaskOutput {
    /// Returns the number of bytes written.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Returns the directory for the task's temporary files.
    pub fn spill_directory(&self) -> &Path {
        &self.budget.spill_directory
    }

    /// Returns the XXH3 hash of the bytes written.
    pub fn checksum(&self) -> u64 {
        self.hasher.digest()
    }

    /// Passes the bytes in `range` to `consume` in order, at most [`PACKET_BYTES`] at a time.
    pub fn read_chunks<E: From<io::Error>>(
        &self,
        range: Range<u64>,
        mut consume: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let memory_bytes = self.memory.len() as u64;
        let memory_range =
            range.start.min(memory_bytes) as usize..range.end.min(memory_bytes) as usize;
        for chunk in self.memory[memory_range].chunks(PACKET_BYTES) {
            consume(chunk)?;
        }
        let Some(file) = &self.spill_file else {
            return Ok(());
        };
        let file_range =
            range.start.saturating_sub(memory_bytes)..range.end.saturating_sub(memory_bytes);
        read_file_chunks(file, file_range, consume)
    }

    fn write_to_spill_file(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.spill_file {
            Some(file) => file,
            empty => empty.insert(tempfile::tempfile_in(&self.budget.spill_directory)?),
        };
        file.write_all(bytes)
    }
}

/// Passes the bytes in `range` of `file` to `consume` in order, at most [`PACKET_BYTES`] at a time.
fn read_file_chunks<E: From<io::Error>>(
    file: &File,
    range: Range<u64>,
    mut consume: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let chunk_bytes_at = |offset: u64| (range.end - offset).min(PACKET_BYTES as u64) as usize;
    let mut buffer = vec![0; chunk_bytes_at(range.start)];
    for offset in range.clone().step_by(PACKET_BYTES) {
        let chunk = &mut buffer[..chunk_bytes_at(offset)];
        file.read_exact_at(chunk, offset)?;
        consume(chunk)?;
    }
    Ok(())
}

impl Write for TaskOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.spill_file.is_none() && self.budget.try_reserve(bytes.len()) {
            self.memory.extend_from_slice(bytes);
        } else if let Err(error) = self.write_to_spill_file(bytes) {
            let directory = self.budget.spill_directory.display();
            let message = format!("cannot write a task output to {directory}: {error}");
            return Err(io::Error::new(error.kind(), message));
        }
        self.hasher.update(bytes);
        self.size_bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for TaskOutput {
    fn drop(&mut self) {
        self.budget
            .free_bytes
            .fetch_add(self.memory.len(), Ordering::Relaxed);
    }
}
