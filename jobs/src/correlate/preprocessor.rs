//! Executes a [`PreprocessPlan`] on an agent: the filter and the reference, and then the envelopes.

use anyhow::Result;
use corral_agent::TaskContext;
use corral_simd::Isa;

use super::frame_buffer::FrameBuffer;
use super::preprocess_envelope::EnvelopeReader;
use super::preprocess_filter::ChunkFilter;
use super::preprocess_plan::PreprocessPlan;
use super::sample::Sample;
use super::span::Span;
use super::stored_reference::StoredReference;

/// Converts raw frames to those that the measure correlates.
pub struct Preprocessor<'a> {
    filter: ChunkFilter<'a>,
    /// Set if the measure correlates envelopes.
    envelopes: Option<EnvelopeReader<'a>>,
}

impl<'a> Preprocessor<'a> {
    /// Creates a preprocessor for all channels.
    pub fn new(plan: &'a PreprocessPlan, isa: Isa) -> Self {
        Self {
            filter: ChunkFilter::new(plan, isa),
            envelopes: plan
                .envelope
                .map(|grid| EnvelopeReader::new(plan, grid, isa)),
        }
    }

    /// Makes later calls expect frames of only these `channels`, and compute no reference.
    pub fn select_channels(&mut self, channels: &[usize]) {
        self.filter.select_channels(channels);
        if let Some(envelopes) = &mut self.envelopes {
            envelopes.clear();
        }
    }

    /// Makes later calls subtract `reference` from the selected channels.
    pub fn select_stored_reference(&mut self, reference: Option<StoredReference>) {
        self.filter.stored_reference = reference;
    }

    /// Calls `visit` with the raw and the preprocessed samples of `span`, once for each of
    /// [`PreprocessPlan::split_into_parts`].
    pub fn visit_span<T: Sample>(
        &mut self,
        buffer: &mut FrameBuffer<T>,
        context: &mut TaskContext,
        span: &Span,
        mut visit: impl FnMut(&[T], &[f32]) -> Result<()>,
    ) -> Result<()> {
        match &mut self.envelopes {
            Some(envelopes) => {
                envelopes.visit_span(&mut self.filter, buffer, context, span, &mut visit)
            }
            None => self.filter.visit_span(buffer, context, span, &mut visit),
        }
    }
}
