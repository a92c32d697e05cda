//! Reads spans of the recording into a back end's sums, together with their quality statistics.

use std::io::Write;

use anyhow::Result;
use corral_agent::TaskContext;
use corral_common::TileShape;
use corral_correlator::{
    Backend, BackendSample, CpuDevice, Device, FloatMoments, MemoryReader, Moments, Precision,
    ReadExact, Sums,
};
use corral_signal::ChannelRange;
use corral_simd::Isa;

use super::sample::{Sample, with_sample_type};
use super::sample_reader::SampleReader;
use super::span::Span;
use super::spec::CorrelateSpec;
use super::tiling::{Tile, Tiling};

/// Returns the size of one span's sums for the pairs of `shape`, in memory and when exported.
pub fn compute_sums_bytes(spec: &CorrelateSpec, shape: TileShape) -> u64 {
    with_sample_type!(spec.shape.dtype, T => {
        let product_bytes = match spec.preprocess {
            Some(_) => FloatMoments::<f32>::size_bytes(shape),
            None => T::compute_sums_bytes(shape),
        };
        (product_bytes + ChannelRange::<T>::size_bytes(shape.channel_count())) as u64
    })
}

/// Everything that a window needs to know about one of its spans.
pub struct SpanSums<T> {
    /// The back end's sums of samples and of their products.
    pub products: Sums,
    /// The ranges of the raw samples, from which the quality flags follow.
    pub ranges: ChannelRange<T>,
}

/// Reads a span and adds it to the sums.
type AccumulateFn<'a, T, S> =
    fn(&mut SumsBuilder<'a, T, S>, &mut TaskContext, Span, &mut SpanSums<T>) -> Result<()>;

/// Creates, fills, merges and serialises [`SpanSums`]. The raw samples have type `T`, and the back
/// end's have type `S`.
pub struct SumsBuilder<'a, T, S> {
    pub reader: SampleReader<'a, T>,
    pub backend: Box<dyn Backend<S>>,
    /// The pairs that are summed.
    pub shape: TileShape,
    /// The selected tile, if the matrix is tiled.
    pub tile: Option<(Tiling, Tile)>,
    accumulate: AccumulateFn<'a, T, S>,
}

impl<'a, T: Sample> SumsBuilder<'a, T, T> {
    /// Creates a builder that sums the raw samples.
    pub fn new_raw(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        let precision = Precision {
            zero_offset: spec.zero_offset,
            uses_f64: spec.measure.needs_f64(),
        };
        let backend = T::create_backend(&CpuDevice(isa), precision, isa);
        Self::new(spec, isa, backend, Self::accumulate_raw)
    }

    fn accumulate_raw(
        &mut self,
        context: &mut TaskContext,
        span: Span,
        sums: &mut SpanSums<T>,
    ) -> Result<()> {
        let mut frames =
            self.reader
                .create_checked_reader(context, span.frames.clone(), &mut sums.ranges);
        self.backend
            .accumulate_span(&mut frames, span.frames, &mut sums.products)
    }
}

impl<'a, T: Sample> SumsBuilder<'a, T, f32> {
    /// Creates a builder that sums the preprocessed samples.
    pub fn new_preprocessed(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        let backend = CpuDevice(isa).create_f32_backend(spec.measure.needs_f64());
        Self::new(spec, isa, backend, Self::accumulate_preprocessed)
    }

    fn accumulate_preprocessed(
        &mut self,
        context: &mut TaskContext,
        span: Span,
        sums: &mut SpanSums<T>,
    ) -> Result<()> {
        let channel_count = self.reader.channel_count();
        self.reader
            .visit_preprocessed(context, &span, &mut sums.ranges, |frames| {
                let frame_count = (frames.len() / channel_count) as u64;
                let mut reader = MemoryReader {
                    frames,
                    channel_count,
                };
                self.backend
                    .accumulate_span(&mut reader, 0..frame_count, &mut sums.products)
            })
    }
}

impl<'a, T: Sample, S> SumsBuilder<'a, T, S> {
    fn new(
        spec: &'a CorrelateSpec,
        isa: Isa,
        backend: Box<dyn Backend<S>>,
        accumulate: AccumulateFn<'a, T, S>,
    ) -> Self {
        Self {
            reader: SampleReader::new(spec, isa),
            backend,
            shape: spec.channel_count.into(),
            tile: None,
            accumulate,
        }
    }

    pub fn create_sums(&mut self) -> Result<SpanSums<T>> {
        Ok(SpanSums {
            products: self.backend.create_sums(self.shape)?,
            ranges: ChannelRange::new(self.shape.channel_count()),
        })
    }

    pub fn accumulate_span(
        &mut self,
        context: &mut TaskContext,
        span: Span,
        sums: &mut SpanSums<T>,
    ) -> Result<()> {
        let rows = self.reader.locate_retained_rows(&span);
        if rows.frames.is_empty() {
            return Ok(());
        }
        (self.accumulate)(self, context, rows, sums)
    }

    pub fn merge_sums(&mut self, source: &SpanSums<T>, target: &mut SpanSums<T>) -> Result<()> {
        target.ranges.merge(&source.ranges);
        self.backend
            .merge_sums(&source.products, &mut target.products)
    }

    pub fn export_sums(&mut self, sums: &mut SpanSums<T>, output: &mut dyn Write) -> Result<()> {
        self.backend.export_sums(&mut sums.products, output)?;
        Ok(sums.ranges.write_to(output)?)
    }

    pub fn import_sums(&mut self, read_exact: ReadExact, sums: &mut SpanSums<T>) -> Result<()> {
        self.backend.import_sums(read_exact, &mut sums.products)?;
        sums.ranges.read_from(read_exact)
    }
}
