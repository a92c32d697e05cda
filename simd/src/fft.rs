//! Plans FFTs of real `f64` signals. Their rounding depends on the CPU.
//!
//! The library's planner is generic, and compiles every FFT algorithm into each crate that calls
//! it. This wrapper is not generic, so they are compiled once.

use std::sync::Arc;

use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

/// Plans FFTs, and caches the plans.
pub struct FftPlanner(RealFftPlanner<f64>);

impl Default for FftPlanner {
    #[inline(never)]
    fn default() -> Self {
        Self(RealFftPlanner::new())
    }
}

impl FftPlanner {
    /// Returns the transform from `length` samples to `length / 2 + 1` frequencies.
    #[inline(never)]
    pub fn plan_fft_forward(&mut self, length: usize) -> Arc<dyn RealToComplex<f64>> {
        self.0.plan_fft_forward(length)
    }

    /// Returns the transform from `length / 2 + 1` frequencies to `length` samples.
    #[inline(never)]
    pub fn plan_fft_inverse(&mut self, length: usize) -> Arc<dyn ComplexToReal<f64>> {
        self.0.plan_fft_inverse(length)
    }
}
