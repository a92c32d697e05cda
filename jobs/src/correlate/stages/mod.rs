//! The stages of the job. Each file has one stage's task, planner and kernel.
//!
//! A job runs one of these sequences. Stages in brackets are optional.
//!
//! | Job | Stages |
//! |---|---|
//! | Most jobs | \[`surrogates`\], `windows` |
//! | Spike detection | `noise`, `detection`, \[`inactive_channels`\], \[`waveforms`\], \[`surrogates`\], `windows` |
//! | A measure of spectra | `epoch_spectra`, \[`surrogates`\], `windows` |
//! | Preprocessing at a store | `pushdown`, `windows` |
//! | A few long windows of an additive measure | `span_sums`, `span_merge` |
//! | A tiled matrix | \[`histogram`, `density_threshold`\], \[`tile_surrogates`, `null_pool`\], \[`block_sums`\], `tiles`, `tile_merge` |
//!
//! The stage `clean`, which is in [`super::cleaning`], precedes all others.
//!
//! In a tiled job, `reference` comes first if there is a common reference, and then the stages of
//! spike detection, or `epoch_spectra`.
//!
//! The summary stages follow: `line_noise` for a signal, the mean matrix with networks,
//! `condition_means` with conditions, and `activity` for spikes. The [spatial](crate::spatial)
//! stages are last.

mod activity;
mod block_sums;
mod condition_means;
mod density_threshold;
mod detection;
mod epoch_spectra;
mod histogram;
mod inactive_channels;
mod kernels;
mod line_noise;
mod noise;
mod null_pool;
mod pushdown;
mod reference;
mod sequence;
mod span_merge;
mod span_sums;
mod surrogates;
#[cfg(test)]
mod tests;
mod tile_blob;
mod tile_merge;
mod tile_surrogates;
mod tile_window;
mod tiles;
mod waveforms;
mod window_input;
mod windows;

pub use self::condition_means::ConditionMeansStage;
pub use self::line_noise::{LineNoise, LineNoiseSampling};
pub use self::sequence::{
    BAND_INDEPENDENT_STAGES, DT_INDEPENDENT_STAGES, StageHandles, build_stages,
};
pub use self::windows::{WindowsStage, WindowsTask};
