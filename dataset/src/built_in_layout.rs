//! The values of `--layout` that name a built-in layout instead of a file.

use std::path::Path;

use crate::electrode_grid::GRID_LAYOUT;
use crate::electrode_scalp::SCALP_LAYOUTS;

/// Returns the name of the built-in layout that `layout` selects, in any letter case.
pub fn find_built_in_layout(layout: &Path) -> Option<&'static str> {
    let mut names = SCALP_LAYOUTS.into_iter().chain([GRID_LAYOUT]);
    names.find(|name| layout.as_os_str().eq_ignore_ascii_case(name))
}
