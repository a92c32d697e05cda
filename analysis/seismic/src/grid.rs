//! Regular grids on the surface and below it.

use serde::{Deserialize, Serialize};

/// A bilinear weight below this is rounding error.
const MIN_WEIGHT: f64 = 1e-9;

/// A regular grid of nodes on the surface. Arrays are `[x, y]`, and x varies fastest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SurfaceGrid {
    /// The position of node 0.
    pub origin: [f64; 2],
    /// The distance between nodes.
    pub spacing: [f64; 2],
    /// The number of nodes.
    pub size: [usize; 2],
    /// Whether this is a 2-D line, which ignores the y coordinate of positions.
    pub is_line: bool,
}

/// A surface grid that is repeated at regular depths, starting at 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeGrid {
    /// The nodes of each plane.
    pub surface: SurfaceGrid,
    /// The number of planes.
    #[serde(rename = "depths")]
    pub depth_count: usize,
    /// The distance between planes.
    pub depth_step: f64,
}

impl SurfaceGrid {
    /// Returns the number of nodes, saturating at `usize::MAX`.
    pub fn node_count(&self) -> usize {
        self.size[0].saturating_mul(self.size[1])
    }

    /// Converts `position` to fractional node indices.
    fn to_grid_coordinates(self, position: [f64; 2]) -> [f64; 2] {
        let [x, y] = [0, 1].map(|axis| (position[axis] - self.origin[axis]) / self.spacing[axis]);
        [x, if self.is_line { 0.0 } else { y }]
    }

    /// Returns the node at whole-numbered grid coordinates, or `None` outside the grid.
    fn find_node(&self, [x, y]: [f64; 2]) -> Option<usize> {
        let [width, height] = self.size;
        let is_inside = (0.0..width as f64).contains(&x) && (0.0..height as f64).contains(&y);
        is_inside.then(|| y as usize * width + x as usize)
    }

    /// Returns the node nearest to `position`, or `None` if it is over half a cell off the grid.
    pub fn find_nearest_node(&self, position: [f64; 2]) -> Option<usize> {
        let coordinates = self.to_grid_coordinates(position);
        self.find_node(coordinates.map(|coordinate| (coordinate + 0.5).floor()))
    }

    /// Yields up to four nodes around `position`, each with its bilinear weight.
    pub fn iter_bilinear_weights(&self, position: [f64; 2]) -> impl Iterator<Item = (usize, f64)> {
        let coordinates = self.to_grid_coordinates(position);
        let offsets = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]];
        offsets.into_iter().filter_map(move |offset| {
            let corner = [0, 1].map(|axis| coordinates[axis].floor() + offset[axis]);
            let node = self.find_node(corner)?;
            let weight: f64 = (0..2)
                .map(|axis| 1.0 - (coordinates[axis] - corner[axis]).abs())
                .product();
            (weight > MIN_WEIGHT).then_some((node, weight))
        })
    }

    /// Returns the position of `node`.
    pub fn node_position(&self, node: usize) -> [f64; 2] {
        let indices = [node % self.size[0], node / self.size[0]];
        [0, 1].map(|axis| self.origin[axis] + indices[axis] as f64 * self.spacing[axis])
    }

    /// Returns how many nodes `spacing` apart fit in `length`, counting both ends.
    pub fn count_nodes_along(length: f64, spacing: f64) -> usize {
        ((length / spacing + 1e-6).floor() as usize).saturating_add(1)
    }
}
