//! Matrix inverses with a fixed order of operations.
//!
//! glam changes the rounding of its own inverses between releases (0.33.8 reordered the
//! determinant), which would change the motion estimates and the aligned volumes.

use glam::{DAffine3, DMat3};

/// Inverts a non-singular matrix by its cofactors.
pub(crate) fn invert_matrix(matrix: DMat3) -> DMat3 {
    let cofactors = DMat3::from_cols(
        matrix.y_axis.cross(matrix.z_axis),
        matrix.z_axis.cross(matrix.x_axis),
        matrix.x_axis.cross(matrix.y_axis),
    );
    let determinant = matrix.z_axis.dot(cofactors.z_axis);
    cofactors.transpose() * determinant.recip()
}

/// Inverts a non-singular affine map.
pub(crate) fn invert_affine(affine: DAffine3) -> DAffine3 {
    let matrix = invert_matrix(affine.matrix3);
    DAffine3::from_mat3_translation(matrix, -(matrix * affine.translation))
}
