//! `corral fmri`: computes features of each voxel's time series, and clusters voxels by them.
//!
//! The *candidates* are the voxels of the user's mask, or all voxels if there is none. A *slab* is
//! a range of consecutive candidates, and is the unit of work in most stages.
//!
//! | Stages | File | Present |
//! |---|---|---|
//! | Align and smooth volumes | `preprocess` | with `--align` or `--smooth` |
//! | Sum each series; threshold the means; gather masked series | `mask` | without `--mask` |
//! | Extract features | `features` | always |
//! | Standardise features; run k-means; select the best K | `clustering` | unless `--no-clusters` |
//! | Sum each cluster's series; compute the cluster means | `cluster_means` | unless `--no-clusters` |

mod blobs;
mod cluster_means;
mod clustering;
mod discovery;
mod features;
mod input;
mod job;
mod kernels;
mod layout;
mod mask;
mod preprocess;
mod results;
mod settings;
mod slab;
mod spec;

pub(crate) use self::discovery::{are_single_volumes, assign_volume_files, list_nifti_files};
pub(crate) use self::job::FmriJob;
pub use self::settings::{ClusterOptions, FmriSettings, MAX_CLUSTERS};
pub(crate) use self::spec::FmriSpec;
