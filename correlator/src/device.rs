//! The arithmetic that a processor provides to one worker thread.

use anyhow::Result;
use corral_common::TileShape;

use crate::backend::{Backend, FloatBackend};
use crate::lag_search::LagPlan;

/// Returns an error if the task has been cancelled. Long computations call it periodically.
pub type CancelCheck<'a> = &'a dyn Fn() -> Result<()>;

/// Creates one worker thread's back ends and correlators. They allocate memory on first use.
///
/// The device affects speed only: every device produces the same bytes.
pub trait Device: Send + Sync {
    /// Creates a back end whose sums are exact.
    fn create_integer_backend(&self) -> Box<dyn Backend<i16>>;

    /// Creates a back end that multiplies in `f64` if `uses_f64`, and otherwise in `f32`.
    fn create_f32_backend(&self, uses_f64: bool) -> Box<dyn FloatBackend<f32>>;

    /// Like [`Self::create_f32_backend`], for samples that are centered in `f64`.
    fn create_f64_backend(&self, uses_f64: bool) -> Box<dyn FloatBackend<f64>>;

    /// Creates a correlator of the pairs in `shape`.
    fn create_shift_correlator(&self, shape: TileShape) -> Box<dyn ShiftCorrelator>;

    /// Creates a correlator of windows with the dimensions in `plan`.
    fn create_lag_correlator(&self, plan: LagPlan) -> Box<dyn LagCorrelator>;
}

/// Writes the samples of the channel with the given index, or returns false if they do not fit.
pub type FillSeries<'a> = &'a mut dyn FnMut(usize, &mut [i16]) -> bool;

/// Keeps one window of 16-bit integers, and correlates circularly shifted copies of it exactly.
pub trait ShiftCorrelator {
    /// Replaces the window with `frame_count` frames. Returns false, and then holds no window, as
    /// soon as `fill_series` does.
    fn load_window(&mut self, frame_count: usize, fill_series: FillSeries) -> Result<bool>;

    /// Writes each pair's correlation, with each channel shifted as by `numpy.roll`.
    fn correlate_shifted(
        &mut self,
        shifts: &[u64],
        correlations: &mut [f64],
        check_cancelled: CancelCheck,
    ) -> Result<()>;
}

/// Writes all samples of the channel with the given index.
pub type ReadSeries<'a> = &'a dyn Fn(usize, &mut [f32]);

/// Finds peak cross-correlations in windows of one length.
pub trait LagCorrelator {
    /// Writes each pair's peak correlation and its lag. Every channel must have zero mean, and a
    /// norm of 1 or 0.
    ///
    /// A positive lag means that the pair's second channel follows the first. Among equal peaks,
    /// the shortest lag is chosen.
    fn find_peak_correlations(
        &mut self,
        read_series: ReadSeries,
        correlations: &mut [f64],
        lags: &mut [i32],
        check_cancelled: CancelCheck,
    ) -> Result<()>;
}
