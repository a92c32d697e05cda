//! The numerical routines of `corral fmri`: motion correction, smoothing, masking and voxel
//! features. This crate performs no I/O and starts no threads.
//!
//! A volume is a flat slice in which x varies fastest.

mod features;
mod grid;
mod interpolate;
mod inverse;
mod lanes;
mod mask;
mod median;
mod motion;
mod smooth;
mod spectrum;

pub use features::{Feature, FeatureExtractor, FeatureValues};
pub use grid::VoxelGrid;
pub use lanes::LANES;
pub use mask::compute_clip_level;
pub use motion::{Aligner, Motion, compute_framewise_displacements, find_first_valid_volume};
pub use smooth::Smoother;
