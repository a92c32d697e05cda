//! Spike detection and spike-train comparison. This crate performs no I/O.
//!
//! Times are integer frame indices, so precision does not decrease late in a recording.

mod binned;
mod detect;
mod shifted_sttc;
mod spike;
mod sttc;
mod waveform;

pub use binned::BinnedSpikes;
pub use detect::{SpikeDetector, Threshold, estimate_noise};
pub use shifted_sttc::{COPIES_PER_SWEEP, SHIFT_COUNT, ShiftedSttc, list_pair_blocks};
pub use spike::{Spike, shift_circularly};
pub use sttc::compute_sttc;
pub use waveform::WaveformExtent;
