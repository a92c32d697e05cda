//! Rigid motion correction: coarse-to-fine Gauss-Newton minimisation of squared differences.
//!
//! This is the inverse compositional algorithm. Each step is computed on the reference, and its
//! inverse is applied to the volume. The gradients and the normal equations therefore belong to the
//! reference, and are computed once.

use std::array::from_fn;

use corral_simd::Isa;
use glam::{Affine3A, DAffine3, DMat3, DVec3, EulerRot, Vec3A};

use crate::grid::VoxelGrid;
use crate::interpolate::Interpolator;
use crate::inverse::{invert_affine, invert_matrix};
use crate::smooth::Smoother;

/// The pyramid, from coarse to fine.
const LEVELS: [LevelSpec; 2] = [
    LevelSpec {
        fwhm_voxels: 4.0,
        stride: 4,
    },
    LevelSpec {
        fwhm_voxels: 1.5,
        stride: 2,
    },
];
const MAX_STEPS_PER_LEVEL: usize = 30;
/// A level has converged when a step moves no voxel by more than this fraction of its FWHM.
const CONVERGENCE_TOLERANCE: f64 = 1e-3;
/// Smoothed values are unreliable within this many voxels of an edge.
const EDGE_MARGIN: usize = 2;
/// Points whose squared gradient is below this fraction of the mean carry little information.
const MIN_GRADIENT_FRACTION: f64 = 0.05;
/// Added to the diagonal of the normal equations, relative to the trace of their translation part.
const DAMPING: f64 = 1e-9;
/// Motion alone lowers the correlation between two volumes by less than this.
const MAX_CORRELATION_DROP: f64 = 0.25;
/// The radius of the sphere on which framewise displacement measures rotations.
const HEAD_RADIUS_MILLIMETRES: f64 = 50.0;

/// Translations along x, y and z in millimetres, followed by rotations about them in degrees.
pub type Motion = [f64; 6];

/// Returns each volume's framewise displacement in millimetres (Power et al., 2012): the sum of the
/// absolute changes of its six parameters, with rotations as arcs on a sphere. The first is 0.
pub fn compute_framewise_displacements(motions: &[Motion]) -> Vec<f64> {
    let compute_displacement = |volume: usize| {
        let previous = motions[volume.saturating_sub(1)];
        let changes: Motion = from_fn(|index| (motions[volume][index] - previous[index]).abs());
        let degrees: f64 = changes[3..].iter().sum();
        changes[..3].iter().sum::<f64>() + HEAD_RADIUS_MILLIMETRES * degrees.to_radians()
    };
    (0..motions.len()).map(compute_displacement).collect()
}

/// Returns the index of the first of `volumes` that correlates well with its successor.
///
/// A scan often begins with a partly blank volume, which would be a poor reference.
pub fn find_first_valid_volume(volumes: &[Vec<f64>]) -> usize {
    let correlations: Vec<f64> = volumes
        .array_windows()
        .map(|[a, b]| correlate_volumes(a, b))
        .collect();
    let max_correlation = correlations.iter().copied().fold(f64::NAN, f64::max);
    correlations
        .iter()
        .position(|r| r + MAX_CORRELATION_DROP >= max_correlation)
        .unwrap_or(0)
}

/// Returns Pearson's r over the voxels that are finite in both volumes.
fn correlate_volumes(first: &[f64], second: &[f64]) -> f64 {
    let mut sums = [0.0; 6];
    for (&a, &b) in first.iter().zip(second) {
        if a.is_finite() && b.is_finite() {
            let terms = [1.0, a, b, a * a, b * b, a * b];
            sums = from_fn(|index| sums[index] + terms[index]);
        }
    }
    let [count, a, b, aa, bb, ab] = sums;
    (count * ab - a * b) / ((count * aa - a * a) * (count * bb - b * b)).sqrt()
}

struct LevelSpec {
    /// The full width at half maximum of the smoothing kernel.
    fwhm_voxels: f64,
    /// The distance between sample points, in voxels.
    stride: usize,
}

/// A voxel of the smoothed reference at which volumes are compared with it.
struct SamplePoint {
    voxel: Vec3A,
    value: f32,
    /// The derivatives of `value` with respect to the six motion parameters.
    jacobian: [f32; 6],
}

/// The reference at one scale.
struct PyramidLevel {
    smoother: Smoother,
    /// The step size at which this level has converged, in millimetres.
    tolerance: f64,
    points: Vec<SamplePoint>,
    /// JᵀJ, where J has a row for each point.
    normal_matrix: [[f64; 6]; 6],
}

impl PyramidLevel {
    fn new(
        grid: &VoxelGrid,
        reference: &[f32],
        margin: [usize; 3],
        spec: LevelSpec,
        isa: Isa,
    ) -> Self {
        let mut smoother = Smoother::new(grid.size, [spec.fwhm_voxels; 3]);
        let mut smoothed = reference.to_vec();
        smoother.smooth_volume(&mut smoothed, isa);

        // A small grid needs a smaller stride to have enough points.
        let [width, height, depth] = grid.size;
        let max_stride = (width.min(height).min(depth) / 8).max(1);
        let points = select_sample_points(grid, &smoothed, margin, spec.stride.min(max_stride));
        let normal_matrix = from_fn(|row| {
            from_fn(|column| {
                points
                    .iter()
                    .map(|point| f64::from(point.jacobian[row]) * f64::from(point.jacobian[column]))
                    .sum()
            })
        });
        let voxel_size = grid.centred_affine().matrix3.determinant().abs().cbrt();
        Self {
            smoother,
            tolerance: CONVERGENCE_TOLERANCE * spec.fwhm_voxels * voxel_size,
            points,
            normal_matrix,
        }
    }

    /// Returns Jᵀr, where r is the difference between the loaded volume and the reference.
    /// `to_volume` maps reference voxels to volume voxels.
    fn project_residuals(
        &self,
        interpolator: &Interpolator,
        to_volume: Affine3A,
        margin: Vec3A,
    ) -> [f64; 6] {
        let mut sums = [0.0; 6];
        for point in &self.points {
            let position = to_volume.transform_point3a(point.voxel);
            if interpolator.contains_position(position, margin) {
                let residual = interpolator.interpolate_at(position) - point.value;
                sums = from_fn(|index| sums[index] + f64::from(point.jacobian[index] * residual));
            }
        }
        sums
    }
}

/// Samples `smoothed` every `stride` voxels, and keeps the points that have a useful gradient.
fn select_sample_points(
    grid: &VoxelGrid,
    smoothed: &[f32],
    margin: [usize; 3],
    stride: usize,
) -> Vec<SamplePoint> {
    let to_space = grid.centred_affine();
    let to_spatial_gradient = invert_matrix(to_space.matrix3).transpose();
    let axis_strides = [1, grid.size[0], grid.size[0] * grid.size[1]];
    let mut points = Vec::new();
    let mut squared_gradients = Vec::new();
    for voxel in grid.iter_voxels(margin, stride) {
        let index: usize = (0..3).map(|axis| voxel[axis] * axis_strides[axis]).sum();
        let voxel = DVec3::from(voxel.map(|coordinate| coordinate as f64));
        let central_differences = axis_strides
            .map(|step| f64::from(smoothed[index + step] - smoothed[index - step]) / 2.0);
        let gradient = to_spatial_gradient * DVec3::from(central_differences);
        let derivatives = [gradient, to_space.transform_point3(voxel).cross(gradient)];
        squared_gradients.push(gradient.length_squared());
        points.push(SamplePoint {
            voxel: voxel.as_vec3a(),
            value: smoothed[index],
            jacobian: from_fn(|parameter| derivatives[parameter / 3][parameter % 3] as f32),
        });
    }
    let threshold =
        MIN_GRADIENT_FRACTION * squared_gradients.iter().sum::<f64>() / points.len() as f64;
    points
        .into_iter()
        .zip(squared_gradients)
        .filter(|(_, squared_gradient)| *squared_gradient > threshold)
        .map(|(point, _)| point)
        .collect()
}

/// Aligns volumes to one reference volume.
pub struct Aligner {
    grid: VoxelGrid,
    /// The number of voxels at each edge that have no sample points.
    margin: [usize; 3],
    levels: [PyramidLevel; 2],
    interpolator: Interpolator,
    smoothed: Vec<f32>,
}

impl Aligner {
    /// Prepares `reference`. Every axis of `grid` must have at least 3 voxels.
    pub fn new(grid: VoxelGrid, reference: &[f32], isa: Isa) -> Self {
        let margin = grid
            .size
            .map(|length| (length / 6).clamp(1, EDGE_MARGIN + 1));
        Self {
            grid,
            margin,
            levels: LEVELS.map(|spec| PyramidLevel::new(&grid, reference, margin, spec, isa)),
            interpolator: Interpolator::new(grid.size),
            smoothed: Vec::new(),
        }
    }

    /// Resamples `volume` onto the reference. Returns the motion that takes the reference's anatomy
    /// to its position in the original `volume`.
    pub fn align_volume(&mut self, volume: &mut [f32], isa: Isa) -> Motion {
        let pose = self.estimate_pose(volume, isa);
        if pose != DAffine3::IDENTITY {
            self.resample_volume(volume, pose);
        }
        let [x, y, z] = pose.translation.to_array();
        let (about_z, about_y, about_x) = pose.matrix3.to_euler(EulerRot::ZYX);
        let motion = [
            x,
            y,
            z,
            about_x.to_degrees(),
            about_y.to_degrees(),
            about_z.to_degrees(),
        ];
        // Adding 0.0 turns -0.0 into 0.0.
        motion.map(|value| value + 0.0)
    }

    /// Returns the rigid transform, in millimetres, from the reference to `volume`.
    fn estimate_pose(&mut self, volume: &[f32], isa: Isa) -> DAffine3 {
        let to_space = self.grid.centred_affine();
        // The distance from the centre to a corner, which converts an angle to a displacement.
        let radius = to_space.translation.length();
        let margin = Vec3A::from(self.margin.map(|margin| margin as f32 / 2.0));
        let mut pose = DAffine3::IDENTITY;
        for level in &mut self.levels {
            volume.clone_into(&mut self.smoothed);
            level.smoother.smooth_volume(&mut self.smoothed, isa);
            self.interpolator.load_volume(&self.smoothed);
            for _ in 0..MAX_STEPS_PER_LEVEL {
                let to_volume = convert_pose_to_voxels(pose, to_space);
                let right_side = level.project_residuals(&self.interpolator, to_volume, margin);
                let Some(step) = solve_normal_equations(level.normal_matrix, right_side) else {
                    break;
                };
                let translation = DVec3::from_slice(&step[..3]);
                let angles = DVec3::from_slice(&step[3..]);
                let rotation = DMat3::from_euler(EulerRot::ZYX, angles.z, angles.y, angles.x);
                pose *= invert_affine(DAffine3::from_mat3_translation(rotation, translation));
                if translation.length() + radius * angles.length() < level.tolerance {
                    break;
                }
            }
        }
        pose
    }

    fn resample_volume(&mut self, volume: &mut [f32], pose: DAffine3) {
        self.interpolator.load_volume(volume);
        let to_volume = convert_pose_to_voxels(pose, self.grid.centred_affine());
        let [width, height, _] = self.grid.size;
        for (row_index, row) in volume.chunks_exact_mut(width).enumerate() {
            let y = (row_index % height) as f32;
            let z = (row_index / height) as f32;
            let row_start = to_volume.transform_point3a(Vec3A::new(0.0, y, z));
            for (x, value) in (0_i32..).zip(row) {
                let position = row_start + to_volume.matrix3.x_axis * x as f32;
                *value = self.interpolator.interpolate_at(position);
            }
        }
    }
}

/// Expresses `pose` in voxel indices. `to_space` maps those to millimetres.
fn convert_pose_to_voxels(pose: DAffine3, to_space: DAffine3) -> Affine3A {
    (invert_affine(to_space) * pose * to_space).as_affine3a()
}

/// Solves a symmetric positive semi-definite system by Gauss-Jordan elimination. Returns `None` if
/// the solution is not finite, as for a reference without any gradient.
fn solve_normal_equations(mut matrix: [[f64; 6]; 6], mut right_side: [f64; 6]) -> Option<[f64; 6]> {
    let damping = DAMPING * (0..3).map(|index| matrix[index][index]).sum::<f64>();
    for (index, row) in matrix.iter_mut().enumerate() {
        row[index] += damping;
    }
    for pivot in 0..6 {
        for row in (0..6).filter(|&row| row != pivot) {
            let factor = matrix[row][pivot] / matrix[pivot][pivot];
            matrix[row] = from_fn(|column| matrix[row][column] - factor * matrix[pivot][column]);
            right_side[row] -= factor * right_side[pivot];
        }
    }
    let solution: [f64; 6] = from_fn(|index| right_side[index] / matrix[index][index]);
    solution
        .iter()
        .all(|value| value.is_finite())
        .then_some(solution)
}
