//! The common reference of a tiled job, which the `reference` stage computes and tiles subtract.
//!
//! Each blob of that stage has an `f64` for each preprocessed frame of one span. The spans have one
//! length and consist of whole preprocessing blocks, counted from the start of their segment.

use anyhow::{Context, Result};
use bytemuck::cast_slice_mut;
use corral_agent::TaskContext;
use serde::{Deserialize, Serialize};

use super::span::Span;
use crate::pipeline::InputHandle;

/// A span has about this many samples of all columns, unless one preprocessing block has more.
pub const REFERENCE_SPAN_SAMPLES: u64 = 32 << 20;
/// A span's filtered samples go to a temporary file if they are larger than this.
pub const MAX_BUFFERED_SAMPLE_BYTES: u64 = 256 << 20;
/// The statistic is computed from about this many filtered samples at a time.
pub const REFERENCE_BATCH_SAMPLES: u64 = 1 << 20;

/// The part of a task that names the reference of its frames.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredReference {
    /// The blobs of consecutive spans.
    pub blobs: InputHandle,
    /// The first frame of the first span.
    pub first_frame: u64,
    /// The length of a span.
    pub span_frames: u64,
}

impl StoredReference {
    /// Reads the value of each frame that `decimation` keeps of `part`, which must lie within one
    /// preprocessing block. `--dry-run` times tasks without the blobs, and then the values are 0.
    pub fn read_values(
        &self,
        context: &mut TaskContext,
        part: &Span,
        decimation: u64,
    ) -> Result<Vec<f64>> {
        let mut values = vec![0.0; part.count_decimated_frames(decimation) as usize];
        let blobs = self.blobs.get_available_ranges(context);
        if blobs.is_empty() {
            return Ok(values);
        }
        let index = (part.frames.start - self.first_frame) / self.span_frames;
        let blob = blobs
            .get(index as usize)
            .with_context(|| format!("the task has no reference for frames {:?}", part.frames))?;
        let preceding =
            part.with_frames(self.first_frame + index * self.span_frames..part.frames.start);
        let start =
            blob.start + preceding.count_decimated_frames(decimation) * size_of::<f64>() as u64;
        let bytes: &mut [u8] = cast_slice_mut(&mut values);
        context.read_rows(blob.input_index, start..start + bytes.len() as u64, bytes)?;
        Ok(values)
    }
}
