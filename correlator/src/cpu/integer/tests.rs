//! Compares every path of the integer kernel with sums in `i128`.

use std::array::from_fn;

use corral_common::TileShape;
use corral_simd::{ByteOps, Isa, LANES, Portable, SimdOps};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::IntegerMoments;
use super::block::{IntegerSums, IntegerWorkspace};
use super::narrow::NarrowPanels;
use super::samples::PackedBlock;
use crate::cpu::microkernel::{FrameBlock, iterate_panel_tiles};
use crate::cpu::moments::Moments;

type Lanes = [i32; LANES];

/// The micro-tile and the arithmetic of AVX-512 VNNI, on any CPU.
#[derive(Clone, Copy)]
struct EmulatedVnni;

#[derive(Clone, Copy)]
struct EmulatedVnniBytes;

impl SimdOps<i32> for EmulatedVnni {
    const MICRO_TILE_ROWS: usize = 8;
    const MICRO_TILE_PANELS: usize = 3;
    type Vector = Lanes;

    fn multiply_add(self, sums: Lanes, a: Lanes, b: Lanes) -> Lanes {
        SimdOps::<i32>::multiply_add(Portable, sums, a, b)
    }

    fn byte_ops(self) -> Option<impl ByteOps> {
        Some(EmulatedVnniBytes)
    }
}

impl SimdOps<i32> for EmulatedVnniBytes {
    const MICRO_TILE_ROWS: usize = 8;
    const MICRO_TILE_PANELS: usize = 3;
    type Vector = Lanes;

    #[inline(never)]
    fn multiply_add(self, sums: Lanes, a: Lanes, b: Lanes) -> Lanes {
        from_fn(|lane| {
            let bytes = a[lane].to_le_bytes().into_iter().zip(b[lane].to_le_bytes());
            let products = bytes.map(|(a, b)| i32::from(a as i8) * i32::from(b));
            sums[lane].wrapping_add(products.sum())
        })
    }
}

impl ByteOps for EmulatedVnniBytes {
    const HAS_16_BIT_SUMS: bool = false;

    fn widen_sums(self, sums: Lanes) -> Lanes {
        sums
    }
}

/// Asserts that the sums of `frames` are exact on each instruction set, and on emulated VNNI.
fn assert_sums_are_exact(frames: &[i16], shape: TileShape) {
    let channel_count = shape.channel_count();
    let sum_products = |row: usize, column: usize| -> i128 {
        let products = frames
            .chunks(channel_count)
            .map(|frame| i128::from(frame[row]) * i128::from(frame[column]));
        products.sum()
    };
    let isas = Isa::list_available().into_iter().map(Some).chain([None]);
    let all_sums: Vec<_> = isas
        .map(|isa| (isa, accumulate_frames(frames, shape, isa)))
        .collect();
    for (row, columns) in all_sums[0].1.products.iterate_stored_ranges() {
        for column in columns {
            let expected = sum_products(row, column);
            for (isa, sums) in &all_sums {
                let actual = i128::from(sums.products.row(row, column..column + 1)[0]);
                assert_eq!(actual, expected, "channels {row} and {column} on {isa:?}");
            }
        }
    }
}

/// Accumulates `frames` on `isa`, or on [`EmulatedVnni`] if it is `None`.
fn accumulate_frames(mut frames: &[i16], shape: TileShape, isa: Option<Isa>) -> IntegerSums {
    let channel_count = shape.channel_count();
    let mut sums = IntegerMoments::new(shape).0;
    let mut workspace = IntegerWorkspace::new(channel_count, isa.unwrap_or(Isa::detect_fastest()));
    while !frames.is_empty() {
        let frame_count = workspace.choose_block_length((frames.len() / channel_count) as u64);
        let block = FrameBlock {
            frames: frames
                .split_off(..frame_count as usize * channel_count)
                .unwrap(),
            channel_count,
        };
        match isa {
            Some(_) => workspace.accumulate_block(block, &mut sums),
            None => workspace.accumulate_with(EmulatedVnni, block, &mut sums),
        }
    }
    sums
}

/// Returns frames whose samples are `get_sample(frame, channel)`, saturated to 16 bits.
fn generate_frames(
    frame_count: usize,
    channel_count: usize,
    mut get_sample: impl FnMut(usize, usize) -> i32,
) -> Vec<i16> {
    (0..frame_count * channel_count)
        .map(|index| get_sample(index / channel_count, index % channel_count))
        .map(|sample| sample.clamp(i16::MIN.into(), i16::MAX.into()) as i16)
        .collect()
}

/// Generates noise around offsets, some of which are at a limit of `i16`, with rare spikes.
fn generate_spiking_noise(
    seed: u64,
    frame_count: usize,
    channel_count: usize,
    noise_amplitude: i32,
    spike_amplitude: i32,
) -> Vec<i16> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let offsets: Vec<i32> = (0..channel_count)
        .map(|_| rng.random_range(-40_000..40_000_i32).clamp(-32768, 32767))
        .collect();
    generate_frames(frame_count, channel_count, |_, channel| {
        let is_spike = rng.random_ratio(1, 1000);
        let amplitude = if is_spike {
            spike_amplitude
        } else {
            noise_amplitude
        };
        offsets[channel] + rng.random_range(-amplitude..=amplitude)
    })
}

/// Returns a triangle, or a rectangle if `row_panel_count` leaves any columns.
fn create_shape(channel_count: usize, row_panel_count: usize) -> TileShape {
    let row_count = row_panel_count * LANES;
    if (1..channel_count).contains(&row_count) {
        TileShape::between(row_count, channel_count - row_count)
    } else {
        channel_count.into()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(2009),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn sums_of_noise_with_spikes_are_exact(
        seed: u64,
        frame_count in 100..2200usize,
        channel_count in 33..130usize,
        row_panel_count in 0..8usize,
        noise_amplitude in 0..100i32,
        spike_bits in 7..=16u32,
    ) {
        let frames = generate_spiking_noise(
            seed, frame_count, channel_count, noise_amplitude, 1 << spike_bits,
        );
        assert_sums_are_exact(&frames, create_shape(channel_count, row_panel_count));
    }

    #[test]
    fn sums_of_high_energy_noise_are_exact(
        seed: u64,
        frame_count in 100..2200usize,
        channel_count in 1..70usize,
        row_panel_count in 0..8usize,
        amplitude in 1000..70_000i32,
    ) {
        let frames = generate_spiking_noise(seed, frame_count, channel_count, amplitude, 1 << 16);
        assert_sums_are_exact(&frames, create_shape(channel_count, row_panel_count));
    }
}

#[test]
fn noise_with_spikes_is_multiplied_as_bytes() {
    let channel_count = 100;
    let frames = generate_spiking_noise(1, 1001, channel_count, 50, 3000);
    let mut block = PackedBlock::new(channel_count);
    block.pack_frames(
        EmulatedVnni,
        FrameBlock {
            frames: &frames,
            channel_count,
        },
    );
    let mut narrow_panels = NarrowPanels::new(channel_count);
    narrow_panels.pack_block(EmulatedVnni, EmulatedVnniBytes, &block);
    for tile in iterate_panel_tiles(EmulatedVnni, channel_count.into()) {
        assert!(narrow_panels.is_narrow(&tile, &block), "{:?}", tile.rows);
    }
}

#[test]
fn correlated_samples_around_the_limits_for_bytes_are_exact() {
    // Pulses of 2 frames reach the limit for a pair, and those of 32 frames the limit for a run.
    for (pulse_frames, amplitudes) in [(1, 114..130), (2, 80..100), (32, 43..49)] {
        for amplitude in amplitudes {
            let frames = generate_frames(1024, 48, |frame, channel| {
                let sign = if (frame / 512 + channel) % 2 == 0 {
                    1
                } else {
                    -1
                };
                let is_pulse = frame % 512 < pulse_frames;
                -7000 + i32::from(is_pulse) * sign * amplitude
            });
            assert_sums_are_exact(&frames, 48.into());
        }
    }
}

#[test]
fn single_sample_at_any_distance_from_the_mean_is_exact() {
    for baseline in [-32768, -32767, -1, 32767] {
        for outlier in [-32768, -2, -1, 0, 1, 32767] {
            // In so many frames, the outlier moves the mean by less than a byte. An odd count adds
            // a padding frame, which is far from the mean too.
            let frames = generate_frames(1023, 48, |frame, channel| {
                if frame == channel / 2 {
                    outlier
                } else {
                    baseline
                }
            });
            assert_sums_are_exact(&frames, 48.into());
        }
    }
}

#[test]
fn rounding_errors_that_all_have_the_sign_of_their_samples_are_exact() {
    // The amplitudes cover every remainder of each quantum.
    for amplitude in (32_000..=32_768)
        .step_by(16)
        .chain((9000..9750).step_by(16))
    {
        let frames = generate_frames(2500, 2, |frame, _| [amplitude, -amplitude][frame % 2]);
        assert_sums_are_exact(&frames, 2.into());
    }
}
