//! Reads a whole window of one block of channels.

use std::ops::Range;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_correlator::{ChannelBlock, ScreenedSample};
use corral_measures::iterate_invalid_channels;
use corral_proto::RowRange;
use corral_signal::ChannelRange;
use corral_simd::Isa;
use serde::{Deserialize, Serialize};

use crate::correlate::inputs::get_block_input;
use crate::correlate::sample::{Sample, with_sample_type};
use crate::correlate::sample_reader::SampleReader;
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::stored_reference::StoredReference;
use crate::correlate::tiling::Tiling;

/// The part of a task that locates a window in any block of channels.
#[derive(Debug, Serialize, Deserialize)]
pub struct BlockWindow {
    /// The window's index in the job.
    pub index: u64,
    /// The window's frames.
    pub span: Span,
    /// The rows of a block's input that those frames need.
    pub rows: Range<u64>,
    /// The common reference of those frames, if the job has one.
    pub reference: Option<StoredReference>,
}

/// One thread's reader of blocks, with the sample type erased.
pub trait BlockReader {
    /// Reads `window` of `block`, preprocessed if the job requests it.
    fn read_block(
        &mut self,
        context: &mut TaskContext,
        block: usize,
        window: &BlockWindow,
    ) -> Result<ChannelBlock>;
}

/// Creates the reader for the job's sample type.
pub fn create_block_reader(
    spec: &CorrelateSpec,
    tiling: Tiling,
    isa: Isa,
) -> Box<dyn BlockReader + '_> {
    with_sample_type!(spec.shape.dtype, T => Box::new(TypedBlockReader {
        spec,
        tiling,
        isa,
        reader: SampleReader::<T>::new(spec, isa),
    }))
}

/// The [`BlockReader`] for raw samples of type `T`.
struct TypedBlockReader<'a, T> {
    spec: &'a CorrelateSpec,
    tiling: Tiling,
    isa: Isa,
    reader: SampleReader<'a, T>,
}

impl<T: Sample + ScreenedSample> BlockReader for TypedBlockReader<'_, T> {
    fn read_block(
        &mut self,
        context: &mut TaskContext,
        block: usize,
        window: &BlockWindow,
    ) -> Result<ChannelBlock> {
        let channels = self.tiling.block_range(block);
        let channel_count = channels.len();
        let rows = RowRange::new(get_block_input(block), window.rows.clone());
        self.reader
            .select_block_rows(channels, rows, window.reference.clone());
        if self.spec.preprocess.is_none() {
            let frames = self.reader.read_raw_frames(context, window.rows.clone())?;
            return Ok(T::create_block(
                frames,
                channel_count,
                self.spec.zero_offset,
                self.isa,
            ));
        }

        let mut ranges = ChannelRange::new(channel_count);
        let mut frames = Vec::new();
        let mut span_frame_counts = Vec::new();
        self.reader
            .visit_preprocessed(context, &window.span, &mut ranges, |span_frames| {
                frames.extend_from_slice(span_frames);
                span_frame_counts.push(span_frames.len() / channel_count);
                Ok(())
            })?;
        let flags = ranges.detect_quality_flags(None).collect();
        Ok(ChannelBlock::from_preprocessed(
            frames,
            span_frame_counts,
            channel_count,
            iterate_invalid_channels(&flags).collect(),
        ))
    }
}
