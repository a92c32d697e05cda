//! Cleaning: ΔF/F, censoring, detrending, filtering and confound regression of whole series.
//!
//! `plan` divides the recording into blocks of channels, and `block_cleaner` cleans one on an agent.
//! The `stage` stores the blocks in an intermediate file, and `cleaned_recording` presents that
//! file to the later stages as their recording.

pub(super) mod block_cleaner;
pub(super) mod censoring;
pub(super) mod cleaned_recording;
mod compatibility;
mod confound_table;
pub(super) mod options;
pub(super) mod plan;
pub(super) mod results;
pub(super) mod stage;
mod stored_series;
