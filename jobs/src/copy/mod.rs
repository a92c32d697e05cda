//! `corral copy`: copies a file and the other files of its recording between any two sites, and
//! can stripe, unstripe or transpose it.
//!
//! Kernels write directly to the destination's staged files. A task output holds only the
//! partition's contribution to each file's CRC. At the end, the files are read back, verified and
//! published.

mod destination;
mod file;
mod job;
mod route;
mod selection;
mod settings;
mod source;
mod spec;
mod stage;

pub(crate) use self::job::CopyJob;
pub use self::route::MIN_COPY_THREADS;
pub use self::settings::{CopySettings, StripeOptions};
pub(crate) use self::spec::CopySpec;
