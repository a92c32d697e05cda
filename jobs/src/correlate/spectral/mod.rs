//! The measures that compare the spectra of a window's epochs, and `orthogonal-envelope`.
//!
//! On the coordinator, `resolve` chooses the epochs and the frequency bins, and `schedule` lists the
//! distinct epochs of all windows. The `epoch_spectra` stage stores a *record* for each of them, for
//! each band and block of channels, which `encoder` computes. `loader` then reads a window's records.

mod encoder;
mod loader;
mod orthogonal_loader;
mod record;
mod resolve;
mod schedule;
mod summary;

pub use self::encoder::EpochEncoder;
pub use self::loader::SpectralLoader;
pub use self::orthogonal_loader::OrthogonalLoader;
pub use self::record::{compute_record_bytes, estimate_spectral_memory_bytes};
pub use self::resolve::{build_spectral_plan, resolve_spectral_settings};
pub use self::schedule::EpochSchedule;
pub use self::summary::{describe_epochs, list_epoch_findings, write_frequency_table};
