//! Signal preprocessing and quality checks. This crate performs no I/O.

mod analytic;
mod analytic_plan;
mod batch_grid;
mod batch_response;
mod cascade;
mod channel_group;
mod channel_range;
pub mod cleaning;
mod design;
mod filter;
mod float_band_pass;
mod line_noise;
mod linear_map;
mod median;
mod raw_sample;
mod reference;
mod row_prefetcher;
mod trend;

pub use analytic::{AnalyticSignal, AnalyticTransform};
pub use analytic_plan::AnalyticPlan;
pub use channel_range::{ChannelRange, QualityFlag};
pub use design::{Band, Filter};
pub use filter::{ChannelScale, InputFrames, SettledBlock, ZeroPhaseFilter};
pub use float_band_pass::FloatBandPass;
pub use line_noise::{LINE_FREQUENCIES_HZ, LINE_NOISE_WARNING_FRACTION, LineNoiseEstimator};
pub use raw_sample::RawSample;
pub use reference::Reference;
pub use trend::compute_trend_fraction;
