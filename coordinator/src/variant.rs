//! The subdirectories of a run that was given several values of one parameter.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An element of `variants` in `run.json`. Its subdirectory is the run with that one value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// The name of the subdirectory, such as `dt-10ms`.
    pub directory: String,
    /// The parameter's name as a column of a table, with its unit, such as `dt_s`.
    pub parameter: String,
    /// The parameter's value, such as 0.01.
    pub value: Value,
}
