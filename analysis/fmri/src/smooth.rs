//! Separable Gaussian smoothing. A volume is reflected at its edges, with the edge voxel repeated.

use std::f64::consts::LN_2;
use std::mem::swap;

use corral_simd::Isa;

/// The kernel is truncated at this many standard deviations.
const TRUNCATION_SIGMAS: f64 = 4.0;

/// Smooths volumes of one size.
pub struct Smoother {
    size: [usize; 3],
    /// Half of each axis's symmetric kernel, from the centre outward.
    kernels: [Vec<f32>; 3],
    scratch: Vec<f32>,
}

impl Smoother {
    /// `fwhm_voxels` is the kernel's full width at half maximum along each axis.
    pub fn new(size: [usize; 3], fwhm_voxels: [f64; 3]) -> Self {
        Self {
            size,
            kernels: fwhm_voxels.map(build_half_kernel),
            scratch: vec![0.0; size.iter().product()],
        }
    }

    /// Replaces `volume` by its smoothed version.
    pub fn smooth_volume(&mut self, volume: &mut Vec<f32>, isa: Isa) {
        let [width, height, depth] = self.size;
        let [x_kernel, y_kernel, z_kernel] = &self.kernels;
        let scratch = &mut self.scratch;
        isa.dispatch_simd(
            #[inline(always)]
            || {
                convolve_rows(x_kernel, width, volume, scratch);
                convolve_strided(y_kernel, width, height, scratch, volume);
                convolve_strided(z_kernel, width * height, depth, volume, scratch);
                swap(volume, scratch);
            },
        );
    }
}

fn build_half_kernel(fwhm: f64) -> Vec<f32> {
    let sigma = fwhm / (8.0 * LN_2).sqrt();
    let radius = (TRUNCATION_SIGMAS * sigma + 0.5) as u32;
    let weights: Vec<f64> = (0..=radius)
        .map(|offset| libm::exp(-0.5 * (f64::from(offset) / sigma).powi(2)))
        .collect();
    let total = 2.0 * weights.iter().sum::<f64>() - weights[0];
    weights
        .iter()
        .map(|weight| (weight / total) as f32)
        .collect()
}

/// Convolves along x, the contiguous axis.
#[inline(always)]
fn convolve_rows(kernel: &[f32], width: usize, input: &[f32], output: &mut [f32]) {
    let radius = kernel.len() - 1;
    let source_indices: Vec<usize> = (0..width + 2 * radius)
        .map(|index| reflect_index(index as isize - radius as isize, width))
        .collect();
    let mut padded = vec![0.0; source_indices.len()];
    for (row, output_row) in input
        .chunks_exact(width)
        .zip(output.chunks_exact_mut(width))
    {
        padded[radius..][..width].copy_from_slice(row);
        for index in (0..radius).chain(radius + width..source_indices.len()) {
            padded[index] = row[source_indices[index]];
        }
        apply_kernel(
            kernel,
            |offset| &padded[radius.wrapping_add_signed(offset)..],
            output_row,
        );
    }
}

/// Convolves along an axis of `length` voxels that are `stride` elements apart.
#[inline(always)]
fn convolve_strided(
    kernel: &[f32],
    stride: usize,
    length: usize,
    input: &[f32],
    output: &mut [f32],
) {
    let block_length = stride * length;
    for (block, output_block) in input
        .chunks_exact(block_length)
        .zip(output.chunks_exact_mut(block_length))
    {
        for (index, output_line) in (0..).zip(output_block.chunks_exact_mut(stride)) {
            apply_kernel(
                kernel,
                |offset| &block[reflect_index(index + offset, length) * stride..],
                output_line,
            );
        }
    }
}

/// Writes the weighted sum of the lines that `input_at(offset)` returns for each kernel offset.
#[inline(always)]
fn apply_kernel<'a>(kernel: &[f32], input_at: impl Fn(isize) -> &'a [f32], output: &mut [f32]) {
    for (sum, centre) in output.iter_mut().zip(input_at(0)) {
        *sum = kernel[0] * centre;
    }
    for (offset, weight) in (1..).zip(&kernel[1..]) {
        let neighbours = input_at(-offset).iter().zip(input_at(offset));
        for (sum, (before, after)) in output.iter_mut().zip(neighbours) {
            *sum += weight * (before + after);
        }
    }
}

/// Maps any `index` into `0..length` by reflection at both ends.
#[inline(always)]
fn reflect_index(index: isize, length: usize) -> usize {
    let index = index.rem_euclid(2 * length as isize) as usize;
    if index < length {
        index
    } else {
        2 * length - 1 - index
    }
}
