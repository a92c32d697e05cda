//! The result files of `corral stack` and `corral migrate`.

use serde::{Deserialize, Serialize};

/// The stacked traces.
pub const STACK_FILE: &str = "stack.npy";
/// The stacked traces as SEG-Y.
pub const STACK_SEGY_FILE: &str = "stack.sgy";
/// The number of traces in each bin of the stack.
pub const FOLD_FILE: &str = "fold.npy";
/// The migrated image.
pub const IMAGE_FILE: &str = "image.npy";
/// The migrated image as SEG-Y.
pub const IMAGE_SEGY_FILE: &str = "image.sgy";
/// The velocity model on the grid of the image.
pub const VELOCITY_FILE: &str = "velocity.npy";

/// The grid of the results, stored as `facts` in `run.json`. The axes are x, y, and depth or time.
#[derive(Serialize, Deserialize)]
pub struct GridAxes {
    /// The coordinates of the first cell.
    pub origin: [f64; 3],
    /// The distance between adjacent cells.
    pub spacing: [f64; 3],
}
