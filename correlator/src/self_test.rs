//! A fast check that this machine computes correct results.

use anyhow::Result;
use corral_common::{count_pairs, iterate_pairs};
use corral_simd::{Isa, RealSliceMut};

use crate::backend::{Backend, Epilogue};
use crate::cpu::CpuDevice;
use crate::device::Device;
use crate::frame_reader::MemoryReader;

const CHANNEL_COUNT: usize = 50;
const FRAME_COUNT: usize = 128;
/// The amplitude of the component that is unique to each channel.
const NOISE_AMPLITUDE: i16 = 20;
/// Gains that select the integer kernel's low-energy and high-energy paths.
const GAINS: [i16; 2] = [1, 400];
const TOLERANCE: f64 = 1e-6;

/// Returns whether the integer and float kernels reproduce closed-form correlations on `isa`.
///
/// Channel `c` is `(c + 1) u + 20 w(c)`, where `u` and every `w(c)` are orthogonal Walsh functions.
pub fn run_self_test(isa: Isa) -> bool {
    GAINS.into_iter().all(|gain| {
        let integers = generate_frames(gain);
        let floats: Vec<f32> = integers.iter().copied().map(f32::from).collect();
        let integer_backend = CpuDevice(isa).create_integer_backend();
        let float_backend = CpuDevice(isa).create_f32_backend(false);
        compute_correlations(integer_backend, &integers).is_ok_and(matches_closed_form)
            && compute_correlations(float_backend, &floats).is_ok_and(matches_closed_form)
    })
}

fn generate_frames(gain: i16) -> Vec<i16> {
    let walsh = |order: usize, frame: usize| 1 - 2 * ((order & frame).count_ones() % 2) as i16;
    let mut frames = Vec::with_capacity(FRAME_COUNT * CHANNEL_COUNT);
    for frame in 0..FRAME_COUNT {
        for channel in 0..CHANNEL_COUNT {
            let shared = (channel as i16 + 1) * walsh(1, frame);
            let noise = NOISE_AMPLITUDE * walsh(channel + 2, frame);
            frames.push(gain * (shared + noise));
        }
    }
    frames
}

fn compute_correlations<T>(mut backend: Box<dyn Backend<T>>, frames: &[T]) -> Result<Vec<f32>> {
    let mut sums = backend.create_sums(CHANNEL_COUNT.into())?;
    let mut reader = MemoryReader {
        frames,
        channel_count: CHANNEL_COUNT,
    };
    backend.accumulate_span(&mut reader, 0..FRAME_COUNT as u64, &mut sums)?;
    let mut correlations = vec![0.0; count_pairs(CHANNEL_COUNT)];
    backend.apply_epilogue(
        Epilogue::Correlation,
        &mut sums,
        RealSliceMut::F32(&mut correlations),
    )?;
    Ok(correlations)
}

fn matches_closed_form(correlations: Vec<f32>) -> bool {
    iterate_pairs(CHANNEL_COUNT)
        .zip(correlations)
        .all(|([row, column], actual)| {
            let expected = compute_loading(row) * compute_loading(column);
            (expected - f64::from(actual)).abs() < TOLERANCE
        })
}

/// Returns the correlation of `channel` with the shared component `u`.
fn compute_loading(channel: usize) -> f64 {
    let amplitude = channel as f64 + 1.0;
    amplitude / amplitude.hypot(NOISE_AMPLITUDE.into())
}
