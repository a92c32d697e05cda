//! The lag search on the CPU: of a whole window in `search.rs`, and of its spans in `spans.rs`.

mod cross_spectra;
mod peak_search;
mod search;
mod span_merger;
mod span_summary;
mod spans;
mod spectra;

pub use self::search::{CpuLagCorrelator, estimate_lag_memory_bytes};
pub use self::spans::{LagPeaks, SpanLagCorrelator};
