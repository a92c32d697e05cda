//! `corral export`: converts a run's results to other file formats.
//!
//! Values are written one window at a time, so memory use does not grow with the number of windows.

mod directory;
mod edge_table;
mod format;
mod graphs;
mod hdf5;
mod mat;
mod matrices;
mod run;
mod run_set;
mod spatial;
mod state_variables;
mod states;
mod variable;
mod variables;

pub use self::format::{Export, ExportFormat, ExportTarget};
pub use self::run::export_results;
pub use self::run_set::{WindowSelector, export_run_set};
pub use self::states::export_states;
