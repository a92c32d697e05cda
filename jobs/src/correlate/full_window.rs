//! Evaluates a measure that reads each window in full: ranks, lags, tapers,
//! spike trains, spectra, and any measure with surrogates.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use corral_agent::TaskContext;
use corral_common::TileShape;
use corral_correlator::CpuDevice;
use corral_measures::{
    Evaluator, LaggedWindow, NullPool, QualityFlags, RankedPairs, RankedWindow, SignalWindow,
    SpikeWindow, SurrogateBatch, SurrogateTally, Taper, TaperedWindow, WindowData, WindowResult,
};
use corral_proto::RowRange;
use corral_signal::{ChannelRange, QualityFlag};
use corral_simd::Isa;
use corral_spikes::Spike;

use super::cleaning::censoring::CensoredFrames;
use super::sample::{Sample, with_sample_type};
use super::sample_reader::SampleReader;
use super::span::Span;
use super::spec::CorrelateSpec;
use super::spectral::{OrthogonalLoader, SpectralLoader};
use super::spike_detection::{decode_quality_marker, renumber_entry};
use super::spike_quality::{collect_marked_flags, flag_flat_channels};
use super::tiling::{Tile, Tiling};
use super::window_loader::{WindowInput, WindowLoader};

/// Spikes are read this many at a time, so that a tile never holds those of all channels.
const SPIKES_PER_READ: usize = 1 << 16;

/// One thread's evaluator of whole windows.
pub struct FullWindowEvaluator<'a> {
    loader: Box<dyn WindowLoader + 'a>,
    evaluator: Evaluator<'a>,
    /// The selected tile, if the matrix is tiled.
    tile: Option<Tile>,
    /// The index in the whole matrix of each channel that is loaded.
    channels: Vec<usize>,
}

impl<'a> FullWindowEvaluator<'a> {
    /// Creates the evaluator for the job's measure and sample type.
    pub fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        let loader: Box<dyn WindowLoader> = if spec.measure.uses_spikes() {
            Box::new(SpikeLoader::new(spec, isa))
        } else if let (Some(plan), Some(estimator)) =
            (&spec.spectral, spec.measure.kind.get_estimator())
        {
            with_sample_type!(spec.shape.dtype, T => Box::new(SpectralLoader::<T>::new(spec, plan, estimator, isa)))
        } else if spec.measure.kind.is_spectral() {
            with_sample_type!(spec.shape.dtype, T => Box::new(OrthogonalLoader::<T>::new(spec, isa)))
        } else if spec.ranks_raw_integers() {
            Box::new(RankLoader::new(spec, isa))
        } else if let Some(span_frames) = spec.lag_span_frames {
            with_sample_type!(spec.shape.dtype, T => Box::new(LagLoader::<T>::new(spec, span_frames, isa)))
        } else if let Some(taper) = spec.measure.get_streamed_taper() {
            with_sample_type!(spec.shape.dtype, T => Box::new(TaperedLoader::<T>::new(spec, taper, isa)))
        } else {
            with_sample_type!(spec.shape.dtype, T => Box::new(SignalLoader::<T>::new(spec, isa)))
        };
        Self {
            loader,
            evaluator: Evaluator::new(&spec.measure, isa),
            tile: None,
            channels: (0..spec.channel_count).collect(),
        }
    }

    /// Makes later calls evaluate only the pairs of `tile`. Call it before [`Self::select_input`].
    pub fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        if self.tile != Some(tile) {
            self.tile = Some(tile);
            self.channels = tiling.list_channels(tile);
            self.loader.select_tile(tiling, tile);
        }
    }

    /// Makes later calls load windows from `input`. Call it at the start of each task.
    pub fn select_input(&mut self, context: &mut TaskContext, input: &WindowInput) -> Result<()> {
        self.loader.select_input(context, input)
    }

    /// Loads `window` and evaluates the measure on it.
    pub fn evaluate_window(&mut self, context: &mut TaskContext, window: &Span) -> Result<()> {
        let flags = self.loader.load_window(context, window)?;
        self.evaluator
            .evaluate_window(self.loader.window_data(), flags, &|| {
                context.check_cancelled()
            })
    }

    /// Compares `window`, which must be the one that was evaluated last, with its surrogates in
    /// `batch`.
    pub fn tally_surrogates(
        &mut self,
        context: &TaskContext,
        window: &Span,
        batch: SurrogateBatch,
    ) -> Result<SurrogateTally> {
        let data = self.loader.window_data();
        self.evaluator
            .tally_surrogates(data, window.frames.start, &self.channels, batch, &|| {
                context.check_cancelled()
            })
    }

    /// Ranks the pairs of the window that was evaluated last. `tally` has all of its surrogates.
    pub fn rank_pairs(&mut self, tally: SurrogateTally) -> RankedPairs {
        self.evaluator.rank_pairs(self.loader.window_data(), tally)
    }

    /// Adds p-values to the result. `window_pool` has the surrogates of all of the window's tiles.
    pub fn set_p_values(&mut self, pairs: &RankedPairs, window_pool: &NullPool) {
        self.evaluator.set_p_values(pairs, window_pool);
    }

    /// Returns the result of the window that was evaluated last.
    pub fn result(&self) -> &WindowResult {
        self.evaluator.result()
    }
}

struct SignalLoader<'a, T: Sample> {
    reader: SampleReader<'a, T>,
    decimation: u64,
    data: SignalWindow<'a, T::Real>,
}

impl<'a, T: Sample> SignalLoader<'a, T> {
    fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        let decimation = spec.decimation();
        let data = SignalWindow::new(
            &spec.measure,
            spec.channel_count,
            decimation,
            Arc::new(CpuDevice(isa)),
            isa,
        );
        Self {
            reader: SampleReader::new(spec, isa),
            decimation,
            data,
        }
    }
}

impl<T: Sample> WindowLoader for SignalLoader<'_, T> {
    fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        self.reader.select_tile(tiling, tile);
        self.data.select_shape(tiling.tile_shape(tile));
    }

    fn select_input(&mut self, context: &mut TaskContext, input: &WindowInput) -> Result<()> {
        self.reader.select_input(context, input.get_frames()?)
    }

    fn load_window(&mut self, context: &mut TaskContext, window: &Span) -> Result<QualityFlags> {
        let epoch = self.data.epoch_mut();
        epoch.clear(window.frame_count().div_ceil(self.decimation) as usize);
        let mut flags = self.reader.read_span(context, window, epoch)?;
        self.data
            .prepare(&mut flags, &|| context.check_cancelled())?;
        Ok(flags)
    }

    fn window_data(&mut self) -> &mut dyn WindowData {
        &mut self.data
    }
}

/// Ranks raw 16-bit samples.
struct RankLoader<'a> {
    reader: SampleReader<'a, i16>,
    saturation_limits: Option<[f64; 2]>,
    data: RankedWindow,
}

impl<'a> RankLoader<'a> {
    fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        Self {
            reader: SampleReader::new(spec, isa),
            saturation_limits: spec.saturation_limits,
            data: RankedWindow::new(&spec.measure, spec.channel_count, &CpuDevice(isa), isa),
        }
    }
}

impl WindowLoader for RankLoader<'_> {
    fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        self.reader.select_tile(tiling, tile);
        self.data.select_shape(tiling.tile_shape(tile));
    }

    fn select_input(&mut self, context: &mut TaskContext, input: &WindowInput) -> Result<()> {
        self.reader.select_input(context, input.get_frames()?)
    }

    fn load_window(&mut self, context: &mut TaskContext, window: &Span) -> Result<QualityFlags> {
        let mut ranges = ChannelRange::new(self.reader.channel_count());
        let mut reader =
            self.reader
                .create_checked_reader(context, window.frames.clone(), &mut ranges);
        self.data.load_frames(&mut reader, window.frames.clone())?;
        Ok(ranges
            .detect_quality_flags(self.saturation_limits)
            .collect())
    }

    fn window_data(&mut self) -> &mut dyn WindowData {
        &mut self.data
    }
}

/// Searches each window's lags one span at a time.
struct LagLoader<'a, T: Sample> {
    reader: SampleReader<'a, T>,
    decimation: u64,
    max_span_frames: u64,
    /// The previous window's last span, and the ranges of its raw samples.
    last_span: Option<(Span, ChannelRange<T>)>,
    data: LaggedWindow<T::Real>,
}

impl<'a, T: Sample> LagLoader<'a, T> {
    fn new(spec: &'a CorrelateSpec, max_span_frames: u64, isa: Isa) -> Self {
        Self {
            reader: SampleReader::new(spec, isa),
            decimation: spec.decimation(),
            max_span_frames,
            last_span: None,
            data: LaggedWindow::new(&spec.measure, spec.channel_count, spec.decimation(), isa),
        }
    }
}

impl<T: Sample> WindowLoader for LagLoader<'_, T> {
    fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        self.reader.select_tile(tiling, tile);
        self.data.select_shape(tiling.tile_shape(tile));
        self.last_span = None;
    }

    fn select_input(&mut self, context: &mut TaskContext, input: &WindowInput) -> Result<()> {
        self.reader.select_input(context, input.get_frames()?)
    }

    fn load_window(&mut self, context: &mut TaskContext, window: &Span) -> Result<QualityFlags> {
        let spans = Vec::from_iter(window.clone().split_evenly(self.max_span_frames));
        let span_frames = window
            .frame_count()
            .div_ceil(spans.len() as u64 * self.decimation);
        let mut shared = self.last_span.take();
        shared.take_if(|(span, _)| spans.len() == 1 || *span != spans[0]);
        let frame_count = window.count_decimated_frames(self.decimation);
        let reuses_span =
            self.data
                .start_window(frame_count, span_frames as usize, shared.is_some());
        let mut ranges = match shared {
            Some((_, ranges)) if reuses_span => ranges,
            _ => ChannelRange::new(self.reader.channel_count()),
        };
        for (index, span) in spans.iter().enumerate().skip(reuses_span.into()) {
            let epoch = self.data.epoch_mut();
            epoch.clear(span_frames as usize);
            let span_ranges = self.reader.read_span_ranges(context, span, epoch)?;
            ranges.merge(&span_ranges);
            let is_last = index + 1 == spans.len();
            self.data.add_span(is_last, &|| context.check_cancelled())?;
            if is_last {
                self.last_span = Some((span.clone(), span_ranges));
            }
        }
        let mut flags = self.reader.detect_quality_flags(context, window, ranges)?;
        self.data.record_defects(&mut flags);
        Ok(flags)
    }

    fn window_data(&mut self) -> &mut dyn WindowData {
        &mut self.data
    }
}

/// Sums each window's frames as they are read, and keeps none of them.
struct TaperedLoader<'a, T: Sample> {
    reader: SampleReader<'a, T>,
    decimation: u64,
    shape: TileShape,
    taper: &'a Taper,
    censored: Option<&'a CensoredFrames>,
    data: TaperedWindow<'a, T::Real>,
}

impl<'a, T: Sample> TaperedLoader<'a, T> {
    fn new(spec: &'a CorrelateSpec, taper: &'a Taper, isa: Isa) -> Self {
        Self {
            reader: SampleReader::new(spec, isa),
            decimation: spec.decimation(),
            shape: spec.channel_count.into(),
            taper,
            censored: spec.get_censored_frames(),
            data: TaperedWindow::new(&spec.measure, taper, &CpuDevice(isa), isa),
        }
    }
}

impl<T: Sample> WindowLoader for TaperedLoader<'_, T> {
    fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        self.reader.select_tile(tiling, tile);
        self.shape = tiling.tile_shape(tile);
    }

    fn select_input(&mut self, context: &mut TaskContext, input: &WindowInput) -> Result<()> {
        self.reader.select_input(context, input.get_frames()?)
    }

    fn load_window(&mut self, context: &mut TaskContext, window: &Span) -> Result<QualityFlags> {
        let mut frame_count = window.count_decimated_frames(self.decimation);
        if let Some(censored) = self.censored {
            let is_retained = |offset| !censored.contains(window.frames.start + offset as u64);
            let taper = self.taper.select_frames(frame_count as usize, is_retained);
            self.data.replace_taper(taper);
            frame_count = censored.count_retained(&window.frames);
        }
        self.data.start_window(self.shape, frame_count as usize)?;
        let mut flags = self.reader.read_span(context, window, &mut self.data)?;
        self.data.finish_window(&mut flags)?;
        Ok(flags)
    }

    fn window_data(&mut self) -> &mut dyn WindowData {
        &mut self.data
    }
}

struct SpikeLoader<'a> {
    spec: &'a CorrelateSpec,
    /// The size of a row of the input: one spike in a list of spikes, and one byte in a blob.
    row_bytes: usize,
    /// The selected tile, if the matrix is tiled.
    tile: Option<(Tiling, Tile)>,
    /// The input ranges that `entries` was read from.
    loaded_ranges: Vec<RowRange>,
    /// The quality markers of the loaded channels and the spikes of the active ones, in time order.
    entries: Vec<Spike>,
    /// The loaded channels that are below the minimum firing rate.
    inactive_channels: BTreeSet<usize>,
    data: SpikeWindow<'a>,
}

impl<'a> SpikeLoader<'a> {
    fn new(spec: &'a CorrelateSpec, isa: Isa) -> Self {
        Self {
            spec,
            inactive_channels: BTreeSet::new(),
            row_bytes: if spec.measure.reads_spike_times() {
                size_of::<Spike>()
            } else {
                1
            },
            tile: None,
            loaded_ranges: Vec::new(),
            entries: Vec::new(),
            data: SpikeWindow::new(&spec.measure, spec.channel_count, isa),
        }
    }
}

impl WindowLoader for SpikeLoader<'_> {
    fn select_tile(&mut self, tiling: Tiling, tile: Tile) {
        self.tile = Some((tiling, tile));
        self.loaded_ranges.clear();
        self.entries.clear();
        self.data.select_shape(tiling.tile_shape(tile));
    }

    fn select_input(&mut self, context: &mut TaskContext, input: &WindowInput) -> Result<()> {
        let WindowInput::Spikes(spikes) = input else {
            bail!("the measure needs spikes, but the task's input is {input:?}");
        };
        let ranges = spikes.get_available_ranges(context);
        if ranges == self.loaded_ranges {
            return Ok(());
        }
        self.loaded_ranges.clear();
        self.entries.clear();
        let find_index = |channel| match self.tile {
            Some((tiling, tile)) => tiling.find_channel_index(tile, channel),
            None => Some(channel),
        };
        let inactive_channels = self.spec.inactive_channels.iter();
        self.inactive_channels = inactive_channels
            .filter_map(|&channel| find_index(channel))
            .collect();
        let batch_rows = (SPIKES_PER_READ * size_of::<Spike>() / self.row_bytes) as u64;
        for range in ranges {
            context.for_each_batch(range, self.row_bytes, batch_rows, |_, entries: &[Spike]| {
                let renumber = |&entry: &Spike| renumber_entry(entry, find_index);
                for entry @ [_, channel] in entries.iter().filter_map(renumber) {
                    // The markers of inactive channels precede all spikes.
                    match decode_quality_marker(entry) {
                        Some((channel, QualityFlag::Inactive)) => {
                            self.inactive_channels.insert(channel);
                        }
                        None if self.inactive_channels.contains(&(channel as usize)) => {}
                        _ => self.entries.push(entry),
                    }
                }
                Ok(())
            })?;
        }
        self.loaded_ranges = ranges.to_vec();
        Ok(())
    }

    fn load_window(&mut self, _context: &mut TaskContext, window: &Span) -> Result<QualityFlags> {
        let count_before = |frame| {
            self.entries
                .partition_point(|&[entry_frame, _]| entry_frame < frame)
        };
        let entries =
            &self.entries[count_before(window.frames.start)..count_before(window.frames.end)];
        let mut flags = collect_marked_flags(entries, &self.inactive_channels);
        let spikes = entries
            .iter()
            .filter(|&&entry| decode_quality_marker(entry).is_none())
            .map(|&[frame, channel]| [frame - window.frames.start, channel]);
        self.data.load(spikes, window.frame_count(), &mut flags);
        flag_flat_channels(
            entries,
            &window.frames,
            self.spec.detection_cell_frames,
            &mut flags,
        );
        Ok(flags)
    }

    fn window_data(&mut self) -> &mut dyn WindowData {
        &mut self.data
    }
}
