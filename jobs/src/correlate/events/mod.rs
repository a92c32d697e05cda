//! `--events`: selects events from the recording or from a table, and makes a *trial* of each.

mod columns;
mod labels;
mod locator;
mod options;
mod table;
mod trials;

pub use self::options::{EventOptions, EventSource};
pub(super) use self::trials::{TrialList, describe_excluded_events, list_trials};
