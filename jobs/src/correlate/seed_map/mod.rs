//! `corral correlate --seed-sphere`: each voxel's correlation with the mean of a sphere.
//!
//! | Stage | A partition | Output |
//! |---|---|---|
//! | `seed-series` | The sphere | Its cleaned mean, as a blob |
//! | `seed-map` | A block of voxels | Their values in each window, and their quality |
//!
//! A block is correlated as soon as it is cleaned, so the cleaned voxels are never stored.

pub(super) mod job;
pub(super) mod kernels;
mod stages;
mod tables;
