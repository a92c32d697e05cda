//! The peak correlations over lags of a window that is read in spans, of which it keeps only one.

use anyhow::{Context, Result};
use corral_common::{Sign, TileShape};
use corral_correlator::{CancelCheck, LagPeaks, LagPlan, SpanLagCorrelator, Windowing};
use corral_simd::{Isa, Real};

use crate::epoch::Epoch;
use crate::options::ResolvedMeasure;
use crate::quality::{QualityFlags, record_defect};
use crate::window_data::WindowData;

/// Shorter spans are not worth merging. All of these lengths are in decimated frames.
const MIN_SPAN_FRAMES: u64 = 1024;
/// The cost of loading and storing a pair's products at two lags, in frames that take as long.
const STORAGE_FRAMES_PER_LAG: u64 = 64;
/// The length of the spans of a window that is over twice as long.
const LONG_SPAN_FRAMES: u64 = 1 << 15;
/// Limits the rounding error of the merged products.
const MAX_SPAN_COUNT: u64 = 128;

impl ResolvedMeasure {
    /// Returns the longest span, in input frames, if lags are searched with a [`LaggedWindow`]. That
    /// is so if windows share a half with the next, or are long, and the lags are few.
    pub fn choose_lag_span_frames(&self, windowing: Windowing, decimation: u64) -> Option<u64> {
        let max_lag = self.max_lag? / decimation;
        if !self.kind.is_additive() || self.surrogate_count > 0 {
            return None;
        }
        // The products across the boundary of two spans take as long as `max_lag`² frames.
        let min_frames = MIN_SPAN_FRAMES.max(max_lag * (max_lag + STORAGE_FRAMES_PER_LAG));
        let step_frames = windowing.step() / decimation;
        let window_frames = windowing.length() / decimation;
        let is_half_overlap = windowing.length() == windowing.step().saturating_mul(2);
        if is_half_overlap && (min_frames..=2 * LONG_SPAN_FRAMES).contains(&step_frames) {
            return Some(windowing.step());
        }
        let span_frames = LONG_SPAN_FRAMES
            .max(min_frames)
            .max(window_frames.div_ceil(MAX_SPAN_COUNT));
        (window_frames > 2 * span_frames).then(|| span_frames * decimation)
    }
}

/// One window of a measure for which [`ResolvedMeasure::choose_lag_span_frames`] returns a length.
pub struct LaggedWindow<V> {
    /// The number of channels in the whole matrix, on which the rounding depends.
    total_channel_count: usize,
    shape: TileShape,
    /// In decimated frames.
    max_lag: usize,
    sign: Sign,
    decimation: u64,
    isa: Isa,
    /// The current span.
    epoch: Epoch<V>,
    correlator: Option<SpanLagCorrelator>,
    frame_count: u64,
    peaks: LagPeaks,
}

impl<V: Real> LaggedWindow<V> {
    /// Creates an empty window for the whole matrix of `channel_count` channels. Each of its frames
    /// stands for `decimation` frames of the input.
    pub fn new(measure: &ResolvedMeasure, channel_count: usize, decimation: u64, isa: Isa) -> Self {
        Self {
            total_channel_count: channel_count,
            shape: channel_count.into(),
            max_lag: (measure.max_lag.unwrap_or(0) / decimation) as usize,
            sign: measure.sign,
            decimation,
            isa,
            epoch: Epoch::new(channel_count),
            correlator: None,
            frame_count: 0,
            peaks: LagPeaks::default(),
        }
    }

    /// Makes later windows hold only the channels of a tile with this `shape`.
    pub fn select_shape(&mut self, shape: TileShape) {
        if shape != self.shape {
            self.shape = shape;
            self.epoch = Epoch::new(shape.channel_count());
            self.correlator = None;
        }
    }

    /// Starts a window of `frame_count` frames, in spans of at most `span_frames`. If its first span
    /// `is_shared` with the previous window and can be reused, this returns true, and that span must
    /// not be added.
    pub fn start_window(&mut self, frame_count: u64, span_frames: usize, is_shared: bool) -> bool {
        self.frame_count = frame_count;
        self.correlator
            .take_if(|correlator| correlator.plan().frame_count != span_frames);
        let reuses_span = is_shared && self.correlator.is_some();
        let correlator = self.correlator.get_or_insert_with(|| {
            let plan = LagPlan::new(
                self.total_channel_count,
                span_frames,
                self.max_lag,
                self.sign,
            );
            SpanLagCorrelator::new(plan.with_shape(self.shape), self.isa)
        });
        if !reuses_span {
            correlator.clear();
        }
        reuses_span
    }

    /// The samples of the next span. Refill them, and then call [`Self::add_span`].
    pub fn epoch_mut(&mut self) -> &mut Epoch<V> {
        &mut self.epoch
    }

    /// Appends the span to the window.
    pub fn add_span(&mut self, is_last: bool, check_cancelled: CancelCheck) -> Result<()> {
        let correlator = self.correlator.as_mut().context("no window was started")?;
        let peaks = is_last.then_some(&mut self.peaks);
        correlator.add_span(&self.epoch.series, peaks, check_cancelled)
    }

    /// Adds the channels that are constant or not finite in the complete window to `flags`.
    pub fn record_defects(&self, flags: &mut QualityFlags) {
        for &(channel, defect) in &self.peaks.defects {
            record_defect(flags, channel, defect);
        }
    }
}

impl<V> WindowData for LaggedWindow<V> {
    fn shape(&self) -> TileShape {
        self.shape
    }

    fn frame_count(&self) -> u64 {
        self.frame_count
    }

    /// The measure has no surrogates, so every shift is 0.
    fn compute_products(
        &mut self,
        _shifts: &[u64],
        values: &mut [f64],
        lags: &mut [i32],
        _check_cancelled: CancelCheck,
    ) -> Result<()> {
        values.copy_from_slice(&self.peaks.correlations);
        for (lag, decimated_lag) in lags.iter_mut().zip(&self.peaks.lags) {
            *lag = decimated_lag * self.decimation as i32;
        }
        Ok(())
    }
}
