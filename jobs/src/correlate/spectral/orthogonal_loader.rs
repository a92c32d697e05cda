//! Passes the analytic signals of a window to the measure `orthogonal-envelope`.

use anyhow::Result;
use corral_agent::TaskContext;
use corral_common::TileShape;
use corral_measures::{OrthogonalWindow, QualityFlags, WindowData};
use corral_signal::ChannelRange;
use corral_simd::Isa;

use crate::correlate::sample::Sample;
use crate::correlate::sample_reader::SampleReader;
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::tiling::{Tile, Tiling};
use crate::correlate::window_loader::{WindowInput, WindowLoader};

/// Loads the windows of a recording whose raw samples have type `T`.
pub struct OrthogonalLoader<'a, T> {
    spec: &'a CorrelateSpec,
    reader: SampleReader<'a, T>,
    shape: TileShape,
    data: OrthogonalWindow,
}

impl<'a, T: Sample> OrthogonalLoader<'a, T> {
    /// Creates a loader of whole matrices.
    pub fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        Self {
            spec,
            reader: SampleReader::new(spec, isa),
            shape: spec.channel_count.into(),
            data: OrthogonalWindow::new(&spec.measure, isa),
        }
    }
}

impl<T: Sample> WindowLoader for OrthogonalLoader<'_, T> {
    fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        self.reader.select_tile(tiling, tile);
        self.shape = tiling.tile_shape(tile);
    }

    fn select_input(&mut self, context: &mut TaskContext, input: &WindowInput) -> Result<()> {
        self.reader.select_input(context, input.get_frames()?)
    }

    fn load_window(&mut self, context: &mut TaskContext, window: &Span) -> Result<QualityFlags> {
        let epoch_frames = (self.spec.measure.spectral.epoch).unwrap_or(window.frame_count());
        let epoch_count = window.frame_count() / epoch_frames;
        let span = window.subspan(0..epoch_count * epoch_frames);
        let decimated_frames = span.count_decimated_frames(self.spec.decimation()) / epoch_count;
        self.data
            .start_window(self.shape, decimated_frames as usize, epoch_count as usize);

        let task = context.task_handle();
        let mut ranges = ChannelRange::new(self.reader.channel_count());
        self.reader
            .visit_preprocessed(context, &span, &mut ranges, |frames| {
                self.data.push_frames(frames, &|| task.check_cancelled())
            })?;
        let mut flags = self.reader.detect_quality_flags(context, &span, ranges)?;
        self.data.finish_window(&mut flags);
        Ok(flags)
    }

    fn window_data(&mut self) -> &mut dyn WindowData {
        &mut self.data
    }
}
