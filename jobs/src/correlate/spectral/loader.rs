//! Loads a window from the records of its epochs.

use std::collections::VecDeque;
use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result};
use bytemuck::{cast_slice, pod_collect_to_vec};
use corral_agent::TaskContext;
use corral_common::TileShape;
use corral_measures::{QualityFlags, SpectralWindow, WindowData};
use corral_signal::ChannelRange;
use corral_simd::Isa;
use corral_spectral::{ComplexLanes, Estimator, PANEL_CHANNELS, WindowSpectra};

use super::encoder::EpochEncoder;
use super::record::{READ_BATCH_BYTES, compute_record_bytes};
use crate::correlate::sample::Sample;
use crate::correlate::span::Span;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::spectral_plan::SpectralPlan;
use crate::correlate::tiling::{Tile, Tiling};
use crate::correlate::window_loader::{WindowInput, WindowLoader};
use crate::pipeline::InputHandle;

/// Loads the spectra of a recording whose raw samples have type `T`.
pub struct SpectralLoader<'a, T> {
    spec: &'a CorrelateSpec,
    plan: &'a SpectralPlan,
    isa: Isa,
    shape: TileShape,
    /// The stored records of the task's windows that are not loaded yet.
    pending_windows: VecDeque<InputHandle>,
    /// Set if the task's input is frames, as in a live job, which has only one stage.
    encoder: Option<EpochEncoder<'a, T>>,
    data: SpectralWindow<'a>,
}

/// Decodes the consecutive records of one block of a window's channels.
struct BlockDecoder<T> {
    /// The block's channels, as indices in the tile.
    channels: Range<usize>,
    record_bytes: u64,
    coefficient_count: usize,
    epoch_count: usize,
    /// Those of all records so far.
    ranges: ChannelRange<T>,
}

impl<'a, T: Sample> SpectralLoader<'a, T> {
    /// Creates a loader of whole matrices.
    pub fn new(
        spec: &'a CorrelateSpec,
        plan: &'a SpectralPlan,
        estimator: Estimator,
        isa: Isa,
    ) -> Self {
        Self {
            spec,
            plan,
            isa,
            shape: spec.channel_count.into(),
            pending_windows: VecDeque::new(),
            encoder: None,
            data: SpectralWindow::new(&spec.measure, estimator, isa),
        }
    }

    /// Returns a decoder for the tile's row block, and one for its column block if that differs.
    fn create_decoders(&self) -> Vec<BlockDecoder<T>> {
        let channel_count = self.shape.channel_count();
        let row_count = self.shape.row_block_len().unwrap_or(0);
        let bin_count = self.plan.get_bins().len();
        let create_decoder = |channels: Range<usize>| {
            let epoch = self.plan.describe_spectra(channels.len(), bin_count, 1);
            BlockDecoder {
                record_bytes: compute_record_bytes(self.spec, self.plan, channels.len(), bin_count),
                coefficient_count: epoch.size_bytes() as usize / size_of::<ComplexLanes>(),
                epoch_count: 0,
                ranges: ChannelRange::new(channels.len()),
                channels,
            }
        };
        let blocks = [0..row_count, row_count..channel_count].into_iter();
        blocks
            .filter(|channels| !channels.is_empty())
            .map(create_decoder)
            .collect()
    }
}

impl<T: Sample> BlockDecoder<T> {
    /// Stores the next `records` in `spectra`.
    fn add_records(&mut self, records: &[ComplexLanes], spectra: &mut WindowSpectra) -> Result<()> {
        let mut ranges = ChannelRange::new(self.channels.len());
        for record in records.chunks_exact(self.record_bytes as usize / size_of::<ComplexLanes>()) {
            let (coefficients, remainder) = record.split_at(self.coefficient_count);
            let first_panel = self.channels.start / PANEL_CHANNELS;
            spectra.store_epoch(self.epoch_count, first_panel, coefficients);
            self.epoch_count += 1;
            let mut range_bytes: &[u8] = cast_slice(remainder);
            ranges.read_from(|buffer| range_bytes.read_exact(buffer))?;
            self.ranges.merge(&ranges);
        }
        Ok(())
    }
}

impl<T: Sample> WindowLoader for SpectralLoader<'_, T> {
    fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        self.shape = tiling.tile_shape(tile);
    }

    fn select_input(&mut self, context: &mut TaskContext, input: &WindowInput) -> Result<()> {
        if let WindowInput::Spectra(windows) = input {
            self.pending_windows = windows.clone().into();
            return Ok(());
        }
        let encoder = self
            .encoder
            .get_or_insert_with(|| EpochEncoder::new(self.spec, self.plan, self.isa));
        encoder.reader.select_input(context, input.get_frames()?)
    }

    fn load_window(&mut self, context: &mut TaskContext, window: &Span) -> Result<QualityFlags> {
        let plan = self.plan;
        let mut decoders = self.create_decoders();
        let describe_spectra = |epoch_count: u64| {
            let bin_count = plan.get_bins().len();
            plan.describe_spectra(self.shape.channel_count(), bin_count, epoch_count as usize)
        };
        if let Some(encoder) = &mut self.encoder {
            let shape = describe_spectra(window.frame_count() / plan.epoch_frames);
            let spectra = self.data.start_window(self.shape, shape);
            for epoch in window.iterate_epochs(plan.epoch_frames) {
                let mut record = Vec::new();
                encoder.write_records(context, &epoch, &mut record)?;
                decoders[0].add_records(&pod_collect_to_vec(&record), spectra)?;
            }
        } else {
            let records = self
                .pending_windows
                .pop_front()
                .with_context(|| format!("the task has no records for {window:?}"))?;
            let first = records.get_range_at(context, 0)?;
            let shape = describe_spectra((first.end - first.start) / decoders[0].record_bytes);
            let spectra = self.data.start_window(self.shape, shape);
            for (block, decoder) in decoders.iter_mut().enumerate() {
                let bytes = records.get_range_at(context, block)?;
                let batch_bytes = READ_BATCH_BYTES.next_multiple_of(decoder.record_bytes);
                context.for_each_batch(bytes, 1, batch_bytes, |_, records| {
                    decoder.add_records(records, spectra)
                })?;
            }
        }

        let mut flags = QualityFlags::new();
        for decoder in &decoders {
            let limits = self.spec.saturation_limits;
            for (index, flag) in decoder.ranges.detect_quality_flags(limits) {
                flags.insert(decoder.channels.start + index, flag);
            }
        }
        self.data.finish_window(&mut flags);
        Ok(flags)
    }

    fn window_data(&mut self) -> &mut dyn WindowData {
        &mut self.data
    }
}
