//! Compares the circular correlator with direct sums of rotated series.

use corral_common::TileShape;
use corral_correlator::{
    CircularCorrelator, CircularPlan, CpuDevice, Device, GramSpeed, PairEstimates, ShiftedPairs,
};
use corral_simd::Isa;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const SHIFT_SET_COUNT: usize = 5;

/// Returns 16-bit integers. The channels are, in turn, noise of full range, a sine, a sparse raster
/// and weak noise with an offset.
fn generate_channels(
    rng: &mut SmallRng,
    channel_count: usize,
    frame_count: usize,
) -> Vec<Vec<f32>> {
    let mut generate_sample = |channel: usize, frame: usize| -> i16 {
        match channel % 4 {
            0 => rng.random(),
            1 => (32_000.0 * (0.7 * frame as f64).sin()) as i16,
            2 if frame == 1 || rng.random_ratio(1, 100) => 900,
            2 => -7,
            _ if frame == 0 => 30_005,
            _ => 30_000 + rng.random_range(0..3),
        }
    };
    (0..channel_count)
        .map(|channel| {
            (0..frame_count)
                .map(|frame| generate_sample(channel, frame).into())
                .collect()
        })
        .collect()
}

/// Returns each channel's shifts, of which the first is 0.
fn generate_shifts(rng: &mut SmallRng, channel_count: usize, frame_count: usize) -> Vec<Vec<u32>> {
    let mut shifts = vec![vec![0; SHIFT_SET_COUNT]; channel_count];
    for channel_shifts in &mut shifts {
        channel_shifts[1..].fill_with(|| rng.random_range(0..frame_count as u32));
    }
    shifts
}

fn correlate_rotated(channels: [&[f32]; 2], shifts: [u32; 2]) -> f64 {
    let [x, y] = [0, 1].map(|index| {
        let mut samples: Vec<i128> = channels[index]
            .iter()
            .map(|&sample| sample as i128)
            .collect();
        samples.rotate_right(shifts[index] as usize);
        samples
    });
    let compute_covariance = |x: &[i128], y: &[i128]| {
        let product_sum: i128 = x.iter().zip(y).map(|(x, y)| x * y).sum();
        (x.len() as i128 * product_sum - x.iter().sum::<i128>() * y.iter().sum::<i128>()) as f64
    };
    compute_covariance(&x, &y) / (compute_covariance(&x, &x) * compute_covariance(&y, &y)).sqrt()
}

/// Returns, for each pair and each set of shifts, the estimate and the exact value.
fn estimate_all(
    plan: CircularPlan,
    shape: TileShape,
    channels: &[Vec<f32>],
    shifts: &[Vec<u32>],
    has_integer_samples: bool,
    isa: Isa,
) -> Vec<Vec<(f32, f64)>> {
    let mut correlator = CircularCorrelator::new(plan, isa);
    correlator
        .load_window(channels, has_integer_samples, &|| Ok(()))
        .unwrap();
    let pairs = ShiftedPairs {
        shape,
        rows: 0..shape.rows().count(),
        shifts,
    };
    let mut results = vec![Vec::new(); shape.pair_count()];
    let mut record_pair = |pair: PairEstimates| {
        let exact_values = (0..).map(pair.compute_exact);
        results[pair.pair].extend(pair.estimates.iter().copied().zip(exact_values));
    };
    correlator
        .estimate_pairs(channels, &pairs, &mut record_pair, &|| Ok(()))
        .unwrap();
    results
}

#[track_caller]
fn assert_estimates_are_correct(seed: u64, shape: TileShape, frame_count: usize, fft_size: usize) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let channels = generate_channels(&mut rng, shape.channel_count(), frame_count);
    let shifts = generate_shifts(&mut rng, shape.channel_count(), frame_count);
    let plan = CircularPlan::new(frame_count, fft_size);
    let results = estimate_all(plan, shape, &channels, &shifts, true, Isa::detect_fastest());
    for isa in Isa::list_available() {
        assert_eq!(
            estimate_all(plan, shape, &channels, &shifts, true, isa),
            results,
            "{isa:?}"
        );
    }

    let mut shift_correlator = CpuDevice(Isa::detect_fastest()).create_shift_correlator(shape);
    let mut narrow_series = |channel: usize, target: &mut [i16]| {
        for (target, &sample) in target.iter_mut().zip(&channels[channel]) {
            *target = sample as i16;
        }
        true
    };
    shift_correlator
        .load_window(frame_count, &mut narrow_series)
        .unwrap();
    for set in 0..SHIFT_SET_COUNT {
        let set_shifts: Vec<u64> = shifts.iter().map(|shifts| shifts[set].into()).collect();
        let mut gram_values = vec![0.0; shape.pair_count()];
        shift_correlator
            .correlate_shifted(&set_shifts, &mut gram_values, &|| Ok(()))
            .unwrap();
        for (i, columns, first_pair) in shape.rows() {
            for (pair, j) in (first_pair..).zip(columns) {
                let expected = correlate_rotated(
                    [&channels[i], &channels[j]],
                    [shifts[i][set], shifts[j][set]],
                );
                let (estimate, exact) = results[pair][set];
                assert_eq!(exact, gram_values[pair], "pair {i}, {j}");
                assert!(
                    (exact - expected).abs() < 1e-14,
                    "{exact} is not {expected}"
                );
                // Rounding errors mostly cancel, so they are far below the worst case.
                let tolerance = f64::from(plan.compute_error_bound()) / 10.0;
                assert!(
                    (f64::from(estimate) - expected).abs() < tolerance,
                    "{estimate} is not {expected}"
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(19),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn estimates_are_within_their_bound_and_exact_values_equal_the_gram_matrix(
        seed: u64,
        channel_count in 2..12_usize,
        frame_count in 2..1500_usize,
        fft_exponent in 4..9,
    ) {
        assert_estimates_are_correct(seed, channel_count.into(), frame_count, 1_usize << fft_exponent);
    }
}

#[test]
fn estimates_are_correct_for_tiles_long_windows_and_windows_without_padding() {
    assert_estimates_are_correct(1, TileShape::between(16, 3), 300, 32);
    assert_estimates_are_correct(2, 6.into(), 50_001, 4096);
    for frame_count in [2, 255, 256, 257, 512] {
        assert_estimates_are_correct(3, 6.into(), frame_count, 16);
    }
}

#[test]
fn exact_values_of_fractional_samples_equal_those_of_the_unscaled_integers() {
    let mut rng = SmallRng::seed_from_u64(4);
    let integers = generate_channels(&mut rng, 3, 700);
    let shifts = generate_shifts(&mut rng, 3, 700);
    let scale_series = |series: &Vec<f32>| series.iter().map(|sample| sample / 1024.0).collect();
    let fractions: Vec<Vec<f32>> = integers.iter().map(scale_series).collect();
    let plan = CircularPlan::new(700, 64);
    let results = estimate_all(
        plan,
        3.into(),
        &fractions,
        &shifts,
        false,
        Isa::detect_fastest(),
    );
    for (values, [i, j]) in results.iter().zip([[0, 1], [0, 2], [1, 2]]) {
        for (set, (_, exact)) in values.iter().enumerate() {
            let expected = correlate_rotated(
                [&integers[i], &integers[j]],
                [shifts[i][set], shifts[j][set]],
            );
            assert!(
                (exact - expected).abs() < 1e-14,
                "{exact} is not {expected}"
            );
        }
    }
}

#[test]
fn gram_matrices_are_chosen_for_few_shifts_and_for_very_short_or_long_windows() {
    assert!(CircularPlan::choose(252, 20_000, 200, GramSpeed::Bytes).is_some());
    assert!(CircularPlan::choose(252, 20_000, 60, GramSpeed::Bytes).is_none());
    assert!(CircularPlan::choose(252, 20_000, 60, GramSpeed::Floats).is_some());
    for (frame_count, shift_set_count) in [(20_000, 19), (20, 200), (1 << 23, 100_000)] {
        assert_eq!(
            CircularPlan::choose(252, frame_count, shift_set_count, GramSpeed::Floats),
            None
        );
    }
}
