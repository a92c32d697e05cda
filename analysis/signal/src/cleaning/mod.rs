//! Cleaning of whole series, [`LANES`](corral_simd::LANES) channels at a time: ΔF/F, censoring,
//! detrending, filtering and confound regression, in the order of `nilearn.signal.clean`.

mod cleaner;
mod confound_basis;
mod defects;
mod linear_trend;
mod running_baseline;
mod seed_correlation;
mod spline;
#[cfg(test)]
mod tests;
mod whole_filter;

pub use self::cleaner::{Chunk, CleaningSteps, GroupState, SegmentCleaner};
pub use self::confound_basis::ConfoundBasis;
pub use self::seed_correlation::{SeedCorrelation, correlate_with_seed};
