//! Sums of products of every channel pair, over sliding windows.
//!
//! A [`Device`] creates the objects that do the arithmetic: a [`Backend`] accumulates frames into
//! mergeable sums, a [`ShiftCorrelator`] correlates surrogates, and a [`LagCorrelator`] searches a
//! range of lags. [`CpuDevice`] implements them with SIMD kernels, and defines the bytes that every
//! other device must produce. A [`CircularCorrelator`] estimates many surrogates at once, on the
//! CPU. A [`SlidingAggregator`] merges the sums of short spans into
//! overlapping windows. A [`PairScreener`] finds the pairs above a threshold without computing the
//! others. This crate performs no I/O and starts no threads.

mod adaptive;
mod backend;
mod cpu;
mod device;
mod frame_reader;
mod lag_search;
mod normalizer;
mod sample;
mod selection;
mod self_test;
mod series_sums;
mod sliding_aggregator;
mod windowing;

pub use adaptive::{Precision, narrow_samples};
pub use backend::{Backend, ChannelDefect, Epilogue, FloatBackend, ReadExact, Sums};
pub use cpu::{
    ChannelBlock, CircularCorrelator, CircularPlan, CpuDevice, FloatMoments, GramSpeed, LagPeaks,
    Moments, PairEstimates, PairScreener, PreparedBlock, ScreenedSample, ShiftedPairs,
    SpanLagCorrelator, StandardizedSum, estimate_lag_memory_bytes,
};
pub use device::{CancelCheck, Device, FillSeries, LagCorrelator, ReadSeries, ShiftCorrelator};
pub use frame_reader::{FrameReader, MemoryReader, split_into_blocks};
pub use lag_search::LagPlan;
pub use sample::BackendSample;
pub use selection::SelectedPair;
pub use self_test::run_self_test;
pub use series_sums::sum_terms;
pub use sliding_aggregator::{SlidingAggregator, SpanAccumulator, count_sliding_sums};
pub use windowing::{Windowing, WindowingError};
