//! A study: `corral correlate`, `networks` or `fmri` on several recordings, as one job.
//!
//! Each recording that still has to be computed is a *member*, with a [nested](crate::nested) job
//! of its own. A recording whose subdirectory is already a complete run is not computed again.

mod contents;
mod design;
mod discovery;
mod factors;
mod findings;
mod history;
mod job;
mod layout;
mod member;
mod membership;
mod naming;
mod overwrite;
mod recording_table;
mod results;
mod run_rows;
mod selection;
mod settings;
mod sources;
mod start_mode;
mod status;
mod tables;
mod user_columns;
mod well_labels;

pub use self::contents::{FinishedRecording, StudyContents};
pub(crate) use self::job::StudyJob;
pub(crate) use self::overwrite::ExistingStudy;
pub use self::selection::{FmriFiles, create_correlate_job};
pub(crate) use self::selection::{
    create_correlate_job_or_study, create_fmri_job_or_study, create_networks_job_or_study,
};
pub use self::settings::{FAILURES_FILE, StudySettings, StudyTemplate};
pub use self::status::{RecordingProgress, RecordingStatus, list_recording_statuses};
pub(crate) use self::well_labels::remove_well_prefix;
