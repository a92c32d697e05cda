//! Nearest-neighbour resampling of a mask or an atlas onto another voxel grid.

use std::array::from_fn;

use crate::image::ImageGrid;

/// A position this close to a tie or to the edge, in voxels, is on it despite rounding errors.
const POSITION_TOLERANCE: f64 = 1e-6;

/// Returns the value of the nearest voxel of `source` at each voxel of `target`, or `None` unless
/// both are volumes with an invertible affine.
///
/// As in nilearn, a tie goes to the higher index, and the value is 0 beyond the outermost centres.
pub fn resample_nearest(
    values: &[f64],
    source: &ImageGrid,
    target: &ImageGrid,
) -> Option<Vec<f64>> {
    let source_size: [usize; 3] = source.size[..].try_into().ok()?;
    let [width, height, depth] = target.size[..].try_into().ok()?;
    let to_source = invert_affine(&source.compute_millimetre_affine()?)?;
    let to_world = target.compute_millimetre_affine()?;
    let find_value = |voxel: [usize; 3]| {
        let world = apply_affine(&to_world, voxel.map(|index| index as f64));
        let position = apply_affine(&to_source, world);
        let mut index = 0;
        for axis in (0..3).rev() {
            let coordinate = position[axis] + POSITION_TOLERANCE;
            let last = source_size[axis] as f64 - 1.0 + 2.0 * POSITION_TOLERANCE;
            if !(0.0..=last).contains(&coordinate) {
                return 0.0;
            }
            index = index * source_size[axis] + (coordinate + 0.5) as usize;
        }
        values[index]
    };
    let mut resampled = Vec::with_capacity(target.voxel_count());
    for z in 0..depth {
        for y in 0..height {
            resampled.extend((0..width).map(|x| find_value([x, y, z])));
        }
    }
    Some(resampled)
}

/// Returns the image of `point`.
pub fn apply_affine(affine: &[[f64; 4]; 3], point: [f64; 3]) -> [f64; 3] {
    affine.map(|row| row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3])
}

/// Returns `None` if `affine` is singular.
pub fn invert_affine(affine: &[[f64; 4]; 3]) -> Option<[[f64; 4]; 3]> {
    let compute_cofactor = |row: usize, column: usize| {
        let get = |down: usize, right: usize| affine[(row + down) % 3][(column + right) % 3];
        get(1, 1) * get(2, 2) - get(1, 2) * get(2, 1)
    };
    let terms = (0..3).map(|column| affine[0][column] * compute_cofactor(0, column));
    let determinant: f64 = terms.sum();
    let compute_row = |row: usize| {
        let [x, y, z] = from_fn(|column| compute_cofactor(column, row) / determinant);
        let translation = x * affine[0][3] + y * affine[1][3] + z * affine[2][3];
        [x, y, z, -translation]
    };
    determinant.is_normal().then(|| from_fn(compute_row))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resampling_follows_flipped_and_permuted_axes() {
        let source_affine = [
            [0.0, 1.0, 0.0, 10.0],
            [-1.0, 0.0, 0.0, 3.0],
            [0.0, 0.0, 1.0, 0.0],
        ];
        let target_affine = [
            [2.0, 0.0, 0.0, 8.0],
            [0.0, 2.0, 0.0, 0.5],
            [0.0, 0.0, 2.0, 0.0],
        ];
        let source = ImageGrid::from_affine([4, 3, 1], source_affine);
        let target = ImageGrid::from_affine([3, 2, 1], target_affine);
        let values = Vec::from_iter((1..=12).map(f64::from));
        // The target's rows are at 2.5 and 0.5 of the source's first axis, and its columns at -2, 0
        // and 2 of the second.
        assert_eq!(
            resample_nearest(&values, &source, &target).unwrap(),
            [0.0, 4.0, 12.0, 0.0, 2.0, 10.0]
        );
        let singular = ImageGrid::from_affine([4, 3, 1], [[0.0; 4]; 3]);
        assert_eq!(resample_nearest(&values, &singular, &target), None);
    }
}
