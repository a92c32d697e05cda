//! The CPU device.
//!
//! [`IntegerMoments`] are exact sums of samples of up to 16 bits, and [`FloatMoments`] handle
//! floating-point samples. They multiply with the micro-kernel in `microkernel.rs`. The lag
//! search and [`CircularCorrelator`] work on spectra from [`corral_simd::batched_fft`].

mod backend;
mod circular;
mod device;
mod float;
mod integer;
mod lags;
mod microkernel;
mod moments;
mod packed_triangle;
mod screening;
mod shifts;

pub use self::circular::{
    CircularCorrelator, CircularPlan, GramSpeed, PairEstimates, ShiftedPairs,
};
pub use self::device::CpuDevice;
pub use self::float::FloatMoments;
pub use self::integer::IntegerMoments;
pub use self::lags::{LagPeaks, SpanLagCorrelator, estimate_lag_memory_bytes};
pub use self::moments::Moments;
pub use self::screening::{
    ChannelBlock, PairScreener, PreparedBlock, ScreenedSample, StandardizedSum,
};
