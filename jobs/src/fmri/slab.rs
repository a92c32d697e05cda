//! Reads the time series of one slab, for the stages that have one partition per slab.

use std::ops::Range;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_proto::RowRange;
use serde::{Deserialize, Serialize};

use super::spec::FmriSpec;
use crate::pipeline::InputHandle;

const READ_BATCH_BYTES: usize = 128 << 10;

/// The part of a task that names a slab and its time series.
#[derive(Serialize, Deserialize)]
pub struct SlabInput {
    pub slab_index: u64,
    /// The samples, in volume-major order and in [`FmriSpec::series_encoding`].
    pub series: InputHandle,
    /// Whether `series` holds only the masked voxels, rather than all of the slab's candidates.
    pub is_gathered: bool,
}

impl SlabInput {
    /// Calls `visit` with the slab's samples in each volume. The series must not be gathered.
    #[inline(always)]
    pub fn for_each_volume(
        &self,
        spec: &FmriSpec,
        context: &mut TaskContext,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<()> {
        let range = self.series.get_range(context)?;
        let volume_bytes =
            spec.locate_slab(self.slab_index).len() * spec.series_encoding().dtype.size_bytes();
        let volumes_per_batch = (READ_BATCH_BYTES / volume_bytes).max(1) as u64;
        // A row of the input is a volume, but a row of the intermediate file is a byte.
        let rows_per_volume = (range.end - range.start) / spec.shape.row_count;
        context.for_each_batch(
            range,
            volume_bytes / rows_per_volume as usize,
            volumes_per_batch * rows_per_volume,
            #[inline(always)]
            |_, bytes| {
                for volume in bytes.chunks_exact(volume_bytes) {
                    visit(volume);
                }
                Ok(())
            },
        )
    }

    /// Reads the slab's part of `blob`, which starts with one byte per candidate of the whole image.
    pub fn read_candidate_bytes(
        &self,
        spec: &FmriSpec,
        blob: &InputHandle,
        context: &mut TaskContext,
    ) -> Result<Vec<u8>> {
        let blob = blob.get_range(context)?;
        let candidates = spec.locate_slab(self.slab_index);
        let bytes = blob.start + candidates.start as u64..blob.start + candidates.end as u64;
        context.read_blob(&RowRange::new(blob.input_index, bytes))
    }

    /// Returns the samples of the selected candidates, in volume-major order.
    ///
    /// `is_selected` yields one flag per candidate of the slab. A gathered series is returned whole.
    pub fn read_selected_series(
        &self,
        spec: &FmriSpec,
        is_selected: impl Iterator<Item = bool>,
        context: &mut TaskContext,
    ) -> Result<Vec<u8>> {
        let byte_runs = find_byte_runs(is_selected, spec.series_encoding().dtype.size_bytes());
        if byte_runs.is_empty() {
            return Ok(Vec::new());
        }
        if self.is_gathered {
            return context.read_blob(self.series.get_range(context)?);
        }
        let selected_bytes: usize = byte_runs.iter().map(Range::len).sum();
        let mut samples = Vec::with_capacity(spec.volume_count() * selected_bytes);
        self.for_each_volume(spec, context, |volume| {
            for run in &byte_runs {
                samples.extend_from_slice(&volume[run.clone()]);
            }
        })?;
        Ok(samples)
    }
}

/// Returns the byte ranges of the runs of selected samples.
fn find_byte_runs(
    is_selected: impl Iterator<Item = bool>,
    sample_bytes: usize,
) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (index, is_selected) in is_selected.enumerate() {
        if !is_selected {
            continue;
        }
        let offset = index * sample_bytes;
        match runs.last_mut() {
            Some(run) if run.end == offset => run.end += sample_bytes,
            _ => runs.push(offset..offset + sample_bytes),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adjacent_selected_samples_form_one_byte_run() {
        let is_selected = [false, true, true, false, true];
        assert_eq!(find_byte_runs(is_selected.into_iter(), 2), [2..6, 8..10]);
    }
}
