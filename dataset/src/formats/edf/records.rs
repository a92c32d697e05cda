//! Reads one signal from all data records.

use std::sync::Arc;

use anyhow::Result;

use crate::storage::ReadAt;

/// Below this size, reading the other signals too is cheaper than one read call per record.
const MIN_SKIPPED_BYTES: u64 = 4 << 10;
const BATCH_BYTES: u64 = 64 << 10;

/// Where the data records are.
pub struct RecordLayout {
    pub source: Arc<dyn ReadAt>,
    pub first_offset: u64,
    pub record_bytes: u64,
    pub record_count: u64,
    pub record_seconds: f64,
    pub sample_bytes: u64,
}

/// Where a signal is within each record.
#[derive(Clone, Copy)]
pub struct SignalField {
    pub offset: u64,
    pub sample_count: u64,
}

impl RecordLayout {
    /// Calls `visit` with the index of each record, and its bytes of `field`.
    pub fn visit_field(
        &self,
        field: SignalField,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let field_bytes = field.sample_count * self.sample_bytes;
        let batch_size = if self.record_bytes - field_bytes < MIN_SKIPPED_BYTES {
            (BATCH_BYTES / self.record_bytes).max(1)
        } else {
            1
        };
        for first_index in (0..self.record_count).step_by(batch_size as usize) {
            let record_count = batch_size.min(self.record_count - first_index);
            let bytes = self.source.read_to_vec(
                self.first_offset + first_index * self.record_bytes + field.offset,
                (record_count - 1) * self.record_bytes + field_bytes,
            )?;
            for (index, record) in (first_index..).zip(bytes.chunks(self.record_bytes as usize)) {
                visit(index, &record[..field_bytes as usize])?;
            }
        }
        Ok(())
    }
}
