//! The numerical routines of seismic imaging: trace conditioning, normal moveout and depth
//! migration. This crate performs no I/O and starts no threads.
//!
//! Units are metres and seconds unless a name says otherwise. In arrays x varies fastest, and z
//! points down.

mod condition;
mod grid;
mod lanes;
mod migrate;
mod moveout;
mod padded_model;
mod spectra;
mod stencil;
mod velocity;
mod wavenumbers;

pub use condition::{TraceConditioner, TraceFilters};
pub use grid::{SurfaceGrid, VolumeGrid};
pub use lanes::LANES;
pub use migrate::{Gather, Migrator};
pub use moveout::{Moveout, RmsVelocity};
pub use padded_model::PaddedVelocityModel;
pub use spectra::{FrequencyBand, TraceTransformer, compute_ricker_spectrum};
pub use velocity::VelocityGrid;
