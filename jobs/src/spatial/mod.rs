//! The results that need the channels' positions: each window's plane wave, and r against distance.
//!
//! Both are summary stages. `analysis` adds them to a job, and writes their tables.

mod analysis;
mod distance;
mod positions;
mod waves;

pub(crate) use self::analysis::{SpatialAnalysis, SpatialStages};
pub(crate) use self::distance::{DistanceKernel, DistanceSettings};
pub(crate) use self::positions::{
    apply_pitch, format_speed_unit, get_position_unit, list_plane_positions,
};
pub(crate) use self::waves::{WaveSettings, WavesKernel};
