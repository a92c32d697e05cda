//! Files that are distributed round-robin over several stripe files.
//!
//! A file of any format can be striped, because its manifest is opened in its place.

mod manifest;
mod striped_file;
mod striping;

pub use self::manifest::{Stripe, StripeManifest, write_striped};
pub use self::striping::{MAX_STRIPES, Striping};
