//! A tapered window of an additive measure, whose frames are summed as they arrive.

use anyhow::Result;
use corral_common::TileShape;
use corral_correlator::{BackendSample, CancelCheck, Device, Precision};
use corral_simd::{Isa, Real};

use crate::options::ResolvedMeasure;
use crate::quality::{QualityFlags, record_defect};
use crate::taper::Taper;
use crate::tapered_correlator::TaperedCorrelator;
use crate::window_data::WindowData;

/// One window of a measure that has a [`ResolvedMeasure::get_streamed_taper`]. It keeps no samples, so it
/// cannot be shifted. Its back end multiplies values of type `V`.
pub struct TaperedWindow<'a, V> {
    correlator: TaperedCorrelator<'a, V>,
    values: Vec<f64>,
}

impl<'a, V: Real + BackendSample> TaperedWindow<'a, V> {
    /// Creates a window with no frames.
    pub fn new(measure: &ResolvedMeasure, taper: &'a Taper, device: &dyn Device, isa: Isa) -> Self {
        let precision = Precision {
            zero_offset: 0,
            uses_f64: measure.needs_f64(),
        };
        let backend = V::create_backend(device, precision, isa);
        Self {
            correlator: TaperedCorrelator::new(taper, backend, isa),
            values: Vec::new(),
        }
    }

    /// Makes later windows use `taper`.
    pub fn replace_taper(&mut self, taper: Taper) {
        self.correlator.replace_taper(taper);
    }

    /// Starts a window of `frame_count` frames, in which the pairs of `shape` are correlated.
    pub fn start_window(&mut self, shape: TileShape, frame_count: usize) -> Result<()> {
        self.correlator.start_window(shape, frame_count)
    }

    /// Adds the window's next `frames`, which are in time-major order.
    pub fn push_frames<T: Copy + Into<f64>>(&mut self, frames: &[T]) -> Result<()> {
        self.correlator.push_frames(frames)
    }

    /// Computes the correlations, once every frame is pushed. `flags` gains the channels that are
    /// constant or not finite where the weight is positive.
    pub fn finish_window(&mut self, flags: &mut QualityFlags) -> Result<()> {
        self.values.resize(self.shape().pair_count(), 0.0);
        for (channel, defect) in self.correlator.finish_window(&mut self.values)? {
            record_defect(flags, channel, defect);
        }
        Ok(())
    }
}

impl<V: Real> WindowData for TaperedWindow<'_, V> {
    fn shape(&self) -> TileShape {
        self.correlator.shape()
    }

    fn frame_count(&self) -> u64 {
        self.correlator.frame_count() as u64
    }

    fn compute_products(
        &mut self,
        shifts: &[u64],
        values: &mut [f64],
        _lags: &mut [i32],
        _check_cancelled: CancelCheck,
    ) -> Result<()> {
        assert!(
            shifts.iter().all(|&shift| shift == 0),
            "a measure with surrogates has no streamed taper"
        );
        values.copy_from_slice(&self.values);
        Ok(())
    }
}
