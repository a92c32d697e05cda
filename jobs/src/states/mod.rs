//! `corral states`: clusters the windows of a run or a study by their matrices.
//!
//! `source` opens the recordings, and `channels` matches their channels. The job has one stage, in
//! which each partition runs a few restarts of k-means on all windows (`stage`), reading them through
//! `window_rows`. `results` writes the best partition's states, and their `dynamics` over each
//! recording's `timeline`.

mod channels;
mod dynamics;
mod job;
mod results;
mod settings;
mod source;
mod stage;
mod timeline;
mod window_rows;

pub(crate) use self::job::StatesJob;
pub use self::settings::{MAX_RESTART_COUNT, MAX_STATE_COUNT, StatesSettings};
pub(crate) use self::source::{StatesSource, list_source_runs};
pub(crate) use self::stage::StatesSpec;
