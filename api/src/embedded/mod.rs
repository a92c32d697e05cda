//! corral's commands as functions, for the Python package. They take keyword options, and return
//! the results as open files.

mod execution;
mod input;
mod request;
mod result_files;
mod spike_times;

pub use execution::{CallContext, CommandResponse};
pub use input::RecordingInput;
pub use request::CommandRequest;
pub use result_files::{ResultFiles, ResultLocation, open_results};
pub use spike_times::read_spike_times;
