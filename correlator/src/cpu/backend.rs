//! The implementation of [`Backend`] for the CPU.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use corral_common::TileShape;
use corral_simd::{Isa, RealSliceMut};

use super::float::{FloatMoments, FloatSample};
use super::moments::Moments;
use crate::backend::{Backend, ChannelDefect, Epilogue, FloatBackend, ReadExact, Sums};
use crate::frame_reader::FrameReader;

/// A single-threaded back end whose sums are moments of type `M`.
pub struct CpuBackend<M: Moments> {
    uses_f64: bool,
    isa: Isa,
    /// Allocated on first use, and again whenever the channel count changes.
    workspace: Option<M::Workspace>,
    workspace_channel_count: usize,
}

impl<M: Moments> CpuBackend<M> {
    pub fn new(uses_f64: bool, isa: Isa) -> Self {
        Self {
            uses_f64,
            isa,
            workspace: None,
            workspace_channel_count: 0,
        }
    }
}

impl<M: Moments> Backend<M::Sample> for CpuBackend<M> {
    fn create_sums(&mut self, shape: TileShape) -> Result<Sums> {
        Ok(Sums::new(M::new(shape)))
    }

    fn clear_sums(&mut self, sums: &mut Sums) -> Result<()> {
        sums.get_mut::<M>().clear();
        Ok(())
    }

    fn accumulate_span(
        &mut self,
        reader: &mut dyn FrameReader<M::Sample>,
        span: Range<u64>,
        sums: &mut Sums,
    ) -> Result<()> {
        let sums = sums.get_mut::<M>();
        let channel_count = sums.shape().channel_count();
        if channel_count != self.workspace_channel_count {
            self.workspace = None;
            self.workspace_channel_count = channel_count;
        }
        let workspace = self
            .workspace
            .get_or_insert_with(|| M::create_workspace(channel_count, self.uses_f64, self.isa));
        sums.accumulate_span(workspace, reader, span)
    }

    fn merge_sums(&mut self, source: &Sums, target: &mut Sums) -> Result<()> {
        target.get_mut::<M>().merge(source.get(), self.isa);
        Ok(())
    }

    fn apply_epilogue(
        &mut self,
        epilogue: Epilogue,
        sums: &mut Sums,
        output: RealSliceMut,
    ) -> Result<Vec<(usize, ChannelDefect)>> {
        let sums = sums.get_mut::<M>();
        if epilogue == Epilogue::UncenteredCorrelation {
            sums.uncenter_products()?;
        }
        Ok(match output {
            RealSliceMut::F32(values) => sums.compute_correlations(values, self.isa),
            RealSliceMut::F64(values) => sums.compute_correlations(values, self.isa),
        })
    }

    fn export_sums(&mut self, sums: &mut Sums, writer: &mut dyn Write) -> Result<()> {
        sums.get_mut::<M>()
            .visit_bytes(&mut |bytes| Ok(writer.write_all(bytes)?))
    }

    fn import_sums(&mut self, read_exact: ReadExact, sums: &mut Sums) -> Result<()> {
        sums.get_mut::<M>().visit_bytes(read_exact)
    }
}

impl<T: FloatSample> FloatBackend<T> for CpuBackend<FloatMoments<T>> {
    fn convert_integer_sums(&mut self, sums: &Sums, zero_offset: i32) -> Result<Sums> {
        Ok(Sums::new(FloatMoments::<T>::from_integer(
            sums.get(),
            zero_offset,
        )))
    }
}
