//! Inputs that present an output file in another form, such as a table of typed samples.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use corral_dataset::ReadAt;
use parking_lot::RwLock;

/// Some of a job's inputs, which read an output that an earlier stage writes.
#[derive(Clone)]
pub struct OutputView {
    /// The index of the file in [`Plan::outputs`](crate::Plan::outputs).
    pub output_index: usize,
    /// The indices of the inputs that read it.
    pub input_indices: Range<u32>,
    /// What those inputs read. The coordinator connects it to the file when the run starts.
    pub file: Arc<PlannedFile>,
}

/// An output file that may not exist yet. Until it does, it reads as the zeros that a new output
/// has, so that a job can be planned and timed.
#[derive(Default)]
pub struct PlannedFile {
    file: RwLock<Option<Arc<dyn ReadAt>>>,
}

impl PlannedFile {
    pub(crate) fn connect_file(&self, file: Arc<dyn ReadAt>) {
        *self.file.write() = Some(file);
    }

    /// Fills `output` with the bytes that start at `offset`.
    pub fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        match &*self.file.read() {
            Some(file) => file.read_at(offset, output),
            None => {
                output.fill(0);
                Ok(())
            }
        }
    }
}
