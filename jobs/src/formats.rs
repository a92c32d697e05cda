//! Registers the input formats that need more than `corral_dataset` depends on.

use corral_dataset::segy::register_virtual_segy;

use crate::seismic::open_virtual_segy;

/// Enables virtual SEG-Y datasets in this process. Call it before opening any input.
pub fn register_formats() {
    register_virtual_segy(open_virtual_segy);
}
