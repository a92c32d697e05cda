//! Reorders the axes of a volume, so that a brain looks the same however its file stores it.

use corral_dataset::ImageGrid;

const AXIS_PERMUTATIONS: [[usize; 3]; 6] = [
    [0, 1, 2],
    [0, 2, 1],
    [1, 0, 2],
    [1, 2, 0],
    [2, 0, 1],
    [2, 1, 0],
];

/// A voxel grid whose axes run as nearly as possible to the right, the front and the top (RAS+).
/// Without an affine, they are the file's own axes.
pub struct AnatomicalGrid {
    /// The number of voxels along each axis.
    pub size: [usize; 3],
    /// The distance between voxels along each axis.
    pub spacing: [f64; 3],
    /// The file's axis for each axis, and whether it runs the other way.
    stored_axes: [(usize, bool); 3],
    stored_size: [usize; 3],
    affine: Option<[[f64; 4]; 3]>,
}

impl AnatomicalGrid {
    pub fn new(grid: &ImageGrid) -> Self {
        let stored_size = [0, 1, 2].map(|axis| grid.size.get(axis).copied().unwrap_or(1));
        let measure_step = |affine: &[[f64; 4]; 3], axis: usize| {
            let squares = affine.iter().map(|row| row[axis].powi(2));
            squares.sum::<f64>().sqrt()
        };
        let affine = grid
            .affine
            .filter(|affine| (0..3).all(|axis| measure_step(affine, axis).is_normal()));
        let stored_axes = match &affine {
            Some(affine) => match_axes(affine),
            None => [(0, false), (1, false), (2, false)],
        };
        let spacing = stored_axes.map(|(axis, _)| match (&affine, &grid.geometry) {
            (Some(affine), _) => measure_step(affine, axis),
            (None, Some(geometry)) if geometry.pixdim[axis + 1] > 0.0 => geometry.pixdim[axis + 1],
            _ => 1.0,
        });
        Self {
            size: stored_axes.map(|(axis, _)| stored_size[axis]),
            spacing,
            stored_axes,
            stored_size,
            affine,
        }
    }

    /// Returns the voxel's indices in the file.
    fn to_stored_indices(&self, indices: [usize; 3]) -> [usize; 3] {
        let mut stored_indices = [0; 3];
        for (index, (axis, is_reversed)) in indices.into_iter().zip(self.stored_axes) {
            stored_indices[axis] = if is_reversed {
                self.stored_size[axis] - 1 - index
            } else {
                index
            };
        }
        stored_indices
    }

    /// Returns the voxel's offset among the values of a volume in the file.
    pub fn to_stored_offset(&self, indices: [usize; 3]) -> usize {
        let [x, y, z] = self.to_stored_indices(indices);
        (z * self.stored_size[1] + y) * self.stored_size[0] + x
    }

    /// Returns the voxel's RAS+ position in millimetres, if the file has an affine.
    pub fn compute_position(&self, indices: [usize; 3]) -> Option<[f64; 3]> {
        let [x, y, z] = self.to_stored_indices(indices).map(|index| index as f64);
        Some(
            self.affine?
                .map(|row| row[0] * x + row[1] * y + row[2] * z + row[3]),
        )
    }
}

/// Returns the stored axis that is most nearly parallel to each anatomical one, and whether it is
/// reversed. The product of the cosines ranks the permutations, so voxel sizes have no effect.
fn match_axes(affine: &[[f64; 4]; 3]) -> [(usize, bool); 3] {
    let score_permutation = |permutation: &[usize; 3]| {
        let steps = affine.iter().zip(permutation).map(|(row, &axis)| row[axis]);
        steps.product::<f64>().abs()
    };
    let mut best = AXIS_PERMUTATIONS[0];
    for permutation in AXIS_PERMUTATIONS {
        if score_permutation(&permutation) > score_permutation(&best) {
            best = permutation;
        }
    }
    [0, 1, 2].map(|row| (best[row], affine[row][best[row]] < 0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_storage_order_gives_the_same_positions() {
        let size = [4, 5, 6];
        let spacing = [1.0, 2.0, 3.0];
        for permutation in AXIS_PERMUTATIONS {
            for reversed_bits in 0..8 {
                let mut grid = ImageGrid {
                    size: vec![0; 3],
                    ..ImageGrid::default()
                };
                let affine = grid.affine.insert([[0.0; 4]; 3]);
                for (row, axis) in permutation.into_iter().enumerate() {
                    grid.size[axis] = size[row];
                    affine[row][axis] = spacing[row];
                    if reversed_bits >> row & 1 == 1 {
                        affine[row][axis] = -spacing[row];
                        affine[row][3] = spacing[row] * (size[row] - 1) as f64;
                    }
                }
                let anatomical = AnatomicalGrid::new(&grid);
                assert_eq!((anatomical.size, anatomical.spacing), (size, spacing));
                let position = anatomical.compute_position([1, 3, 2]);
                assert_eq!(position, Some([1.0, 6.0, 6.0]));
            }
        }
    }

    #[test]
    fn degenerate_affine_keeps_the_stored_axes() {
        let grid = AnatomicalGrid::new(&ImageGrid {
            size: vec![4, 3, 2],
            affine: Some([[0.0; 4]; 3]),
            ..ImageGrid::default()
        });
        assert_eq!(grid.to_stored_offset([1, 2, 1]), 21);
        assert_eq!(grid.compute_position([0; 3]), None);
    }
}
