//! The pairs of a tile that pass a threshold.

use bytemuck::{Pod, Zeroable};

/// One pair whose strength exceeds a threshold.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct SelectedPair {
    /// The indices of the two channels within the tile, in ascending order.
    pub channels: [u32; 2],
    /// Their correlation.
    pub value: f32,
}
