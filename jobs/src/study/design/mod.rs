//! The table that `--manifest` names: a study's recordings, with their factors and own settings.
//!
//! In code it is the study's *design*, because `Manifest` is the type of `run.json`.

mod columns;
mod files;
mod recordings;
mod repeats;
mod row_setting;
mod rows;

pub(super) use self::recordings::discover_design_recordings;
pub(super) use self::rows::StudyDesign;
