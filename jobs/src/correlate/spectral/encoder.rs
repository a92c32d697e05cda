//! Reads an epoch, transforms it once, and writes its record for each band.

use std::io::Write;

use anyhow::{Context, Result};
use bytemuck::cast_slice;
use corral_agent::TaskContext;
use corral_signal::ChannelRange;
use corral_simd::Isa;
use corral_spectral::{ComplexLanes, EpochTransform};

use crate::correlate::sample::Sample;
use crate::correlate::sample_reader::{FrameSink, SampleReader};
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::spectral_plan::SpectralPlan;

impl FrameSink for EpochTransform {
    fn consume_frames<S: Copy + Into<f64>>(&mut self, frames: &[S], _: Isa) -> Result<()> {
        self.push_frames(frames);
        Ok(())
    }
}

/// One thread's writer of [records](super::record), from raw samples of type `T`.
pub struct EpochEncoder<'a, T> {
    /// The source of the epochs. The caller selects its input.
    pub reader: SampleReader<'a, T>,
    plan: &'a SpectralPlan,
    /// The bins of all bands.
    bins: Vec<usize>,
    transform: EpochTransform,
}

impl<'a, T: Sample> EpochEncoder<'a, T> {
    /// Creates an encoder of all channels.
    pub fn new(spec: &'a CorrelateSpec, plan: &'a SpectralPlan, isa: Isa) -> Self {
        let bins = plan.list_transformed_bins();
        Self {
            reader: SampleReader::new(spec, isa),
            plan,
            transform: EpochTransform::new(plan.transform_frames, plan.taper, &bins, isa),
            bins,
        }
    }

    /// Writes the records of `epoch`, in the order of the plan's bands.
    pub fn write_records(
        &mut self,
        context: &mut TaskContext,
        epoch: &Span,
        output: &mut dyn Write,
    ) -> Result<()> {
        let channel_count = self.reader.channel_count();
        self.transform.start_epoch(channel_count);
        let ranges = self
            .reader
            .read_span_ranges(context, epoch, &mut self.transform)?;
        let coefficients = self.transform.finish_epoch().with_context(|| {
            format!(
                "the epoch at frames {:?} does not have {} samples",
                epoch.frames, self.plan.transform_frames
            )
        })?;
        let taper_count = self.plan.taper.count_tapers();
        let range_bytes = ChannelRange::<T>::size_bytes(channel_count);
        let padding =
            vec![0; range_bytes.next_multiple_of(size_of::<ComplexLanes>()) - range_bytes];
        for band in &self.plan.bands {
            let first_index = self.bins.partition_point(|&bin| bin < band.start);
            for panel in coefficients.chunks_exact(self.bins.len() * taper_count) {
                let values = &panel[first_index * taper_count..][..band.len() * taper_count];
                output.write_all(cast_slice(values))?;
            }
            ranges.write_to(output)?;
            output.write_all(&padding)?;
        }
        Ok(())
    }
}
