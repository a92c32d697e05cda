//! Connectivity that depends on phase. This crate performs no I/O.
//!
//! An [`EpochTransform`] gives the Fourier coefficients of one tapered epoch. [`WindowSpectra`] holds
//! those of a window's epochs, and applies an [`Estimator`] to each pair of channels. An
//! [`OrthogonalCorrelator`] compares analytic signals instead.
//!
//! Everything is computed in `f64`. The phase lag index depends on the sign of each cross-spectrum,
//! and a weak band may lie far below a recording's drift, so `f32` would not give five digits.
//! No result depends on the instruction set, on the tile, or on which other bins are computed.

mod estimator;
mod lanes;
mod orthogonal;
mod pair_block;
mod phase_steps;
mod slepian;
mod taper;
mod transform;
mod window_spectra;

pub use estimator::Estimator;
pub use lanes::{ComplexLanes, PANEL_CHANNELS, count_panels};
pub use orthogonal::{OrthogonalCorrelator, count_analytic_columns};
pub use phase_steps::PhaseSteps;
pub use taper::EpochTaper;
pub use transform::EpochTransform;
pub use window_spectra::{SpectraShape, WindowSpectra};
