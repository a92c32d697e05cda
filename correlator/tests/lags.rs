//! Compares the lag search with direct sums in `f64`.

use std::ops::Range;

use corral_common::{Sign, TileShape, iterate_pairs, pair_index};
use corral_correlator::{CpuDevice, Device, LagPeaks, LagPlan, SpanLagCorrelator};
use corral_simd::Isa;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Returns channels of zero mean and unit norm.
fn generate_channels(seed: u64, channel_count: usize, frame_count: usize) -> Vec<Vec<f32>> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut generate_channel = |channel: usize| {
        // Odd channels share a sine, which concentrates the rounding errors in a few frequencies.
        let amplitude = 30.0 * (channel % 2) as f64;
        let samples: Vec<f64> = (channel..channel + frame_count)
            .map(|time| amplitude * (0.3 * time as f64).sin() + rng.random::<f64>())
            .collect();
        let mean = samples.iter().sum::<f64>() / frame_count as f64;
        let square_sum: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
        let standardize = |sample: &f64| ((sample - mean) / square_sum.sqrt()) as f32;
        samples.iter().map(standardize).collect()
    };
    (0..channel_count).map(&mut generate_channel).collect()
}

/// Returns each pair's peak correlation and its lag.
fn find_peaks(plan: LagPlan, channels: &[Vec<f32>], isa: Isa) -> Vec<(f64, i32)> {
    let read_series =
        |channel: usize, output: &mut [f32]| output.copy_from_slice(&channels[channel]);
    let mut correlations = vec![0.0; plan.shape.pair_count()];
    let mut lags = vec![0; plan.shape.pair_count()];
    CpuDevice(isa)
        .create_lag_correlator(plan)
        .find_peak_correlations(&read_series, &mut correlations, &mut lags, &|| Ok(()))
        .unwrap();
    correlations.into_iter().zip(lags).collect()
}

#[test]
fn tile_equals_its_pairs_of_the_whole_matrix() {
    let channels = generate_channels(1, 87, 300);
    let plan = LagPlan::new(87, 300, 5, Sign::Both);
    let expected = find_peaks(plan, &channels, Isa::detect_fastest());
    let tiles: [(TileShape, Vec<usize>); _] = [
        (32.into(), (0..32).collect()),
        (7.into(), (80..87).collect()),
        (TileShape::between(32, 32), (0..64).collect()),
        (TileShape::between(80, 7), (0..87).collect()),
        (TileShape::between(32, 7), (0..32).chain(80..87).collect()),
    ];
    for (shape, indices) in tiles {
        let tile_channels: Vec<_> = indices.iter().map(|&i| channels[i].clone()).collect();
        for isa in Isa::list_available() {
            let actual = find_peaks(plan.with_shape(shape), &tile_channels, isa);
            for (row, columns, first_pair) in shape.rows() {
                for (pair, column) in (first_pair..).zip(columns) {
                    let matrix_pair = pair_index(87, [indices[row], indices[column]]);
                    assert_eq!(actual[pair], expected[matrix_pair], "{shape:?}, {isa:?}");
                }
            }
        }
    }
}

/// Returns the correlation of the samples that overlap when `b` follows `a` by `lag`.
fn correlate_overlap(a: &[f32], b: &[f32], lag: i32) -> f64 {
    if lag < 0 {
        return correlate_overlap(b, a, -lag);
    }
    let subtract_mean = |samples: &[f32]| -> Vec<f64> {
        let mean = samples.iter().copied().map(f64::from).sum::<f64>() / samples.len() as f64;
        samples
            .iter()
            .map(|&sample| f64::from(sample) - mean)
            .collect()
    };
    let a = subtract_mean(&a[..a.len() - lag as usize]);
    let b = subtract_mean(&b[lag as usize..]);
    let sum_products = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>();
    sum_products(&a, &b) / (sum_products(&a, &a) * sum_products(&b, &b)).sqrt()
}

#[track_caller]
fn assert_peaks_are_correct(plan: LagPlan, channels: &[Vec<f32>]) {
    let peaks = find_peaks(plan, channels, Isa::detect_fastest());
    for isa in Isa::list_available() {
        assert_eq!(find_peaks(plan, channels, isa), peaks, "{isa:?}");
    }
    let compute_strength = |r: f64| match plan.sign {
        Sign::Positive => r,
        Sign::Negative => -r,
        Sign::Both => r.abs(),
    };
    let max_lag = plan.max_lag as i32;
    for ([i, j], (value, lag)) in iterate_pairs(channels.len()).zip(peaks) {
        let correlate_at = |lag| correlate_overlap(&channels[i], &channels[j], lag);
        let strengths = (-max_lag..=max_lag).map(correlate_at).map(compute_strength);
        let expected_strength = strengths.fold(f64::MIN, f64::max);
        let errors = [
            value - correlate_at(lag),
            compute_strength(value) - expected_strength,
        ];
        assert!(
            errors.iter().all(|error| error.abs() < 1e-6),
            "pair {i}, {j}: {errors:?}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(19),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn peak_equals_the_direct_sum_for_every_fft_size_and_isa(
        seed: u64,
        channel_count in 2..20_usize,
        frame_count in 60..600_usize,
        max_lag in 0..16_usize,
        size_exponent in 0..4,
        sign in prop::sample::select(&[Sign::Positive, Sign::Negative, Sign::Both]),
    ) {
        let plan = LagPlan {
            fft_size: (2 * max_lag + 2).next_power_of_two().max(16) << size_exponent,
            ..LagPlan::new(channel_count, frame_count, max_lag, sign)
        };
        assert_peaks_are_correct(plan, &generate_channels(seed, channel_count, frame_count));
    }
}

#[test]
fn peak_is_correct_with_many_bands_or_many_blocks() {
    for (channel_count, frame_count, max_lag) in [(83, 40, 2), (4, 60_000, 3)] {
        let plan = LagPlan::new(channel_count, frame_count, max_lag, Sign::Both);
        assert_peaks_are_correct(plan, &generate_channels(2, channel_count, frame_count));
    }
}

/// Returns the peaks of the window that `spans` of `channels` extend.
fn search_spans(
    correlator: &mut SpanLagCorrelator,
    channels: &[Vec<f32>],
    spans: &[Range<usize>],
) -> Vec<(f64, i32)> {
    let mut peaks = LagPeaks::default();
    for (index, span) in spans.iter().enumerate() {
        let series = Vec::from_iter(
            channels
                .iter()
                .map(|channel| channel[span.clone()].to_vec()),
        );
        let peaks = (index + 1 == spans.len()).then_some(&mut peaks);
        correlator.add_span(&series, peaks, &|| Ok(())).unwrap();
    }
    peaks.correlations.into_iter().zip(peaks.lags).collect()
}

#[test]
fn merged_spans_equal_direct_sums_and_a_shared_span_changes_nothing() {
    const SPAN_FRAMES: usize = 90;
    for (shape, max_lag, span_count) in [
        (TileShape::from(19), 0, 2),
        (35.into(), 7, 1),
        (35.into(), 12, 3),
        (TileShape::between(32, 7), 5, 2),
        (3.into(), 30, 128),
    ] {
        let frame_count = span_count * SPAN_FRAMES - 1;
        let mut channels = generate_channels(2, shape.channel_count(), frame_count);
        // The spans differ in their means and their variances, and one is constant.
        for (frame, sample) in channels[0].iter_mut().enumerate() {
            *sample = *sample * (frame / SPAN_FRAMES + 1) as f32 + 100.0 + frame as f32 / 500.0;
        }
        channels[2][..SPAN_FRAMES.min(frame_count / 2 + 1)].fill(0.1);
        let starts = (0..frame_count).step_by(SPAN_FRAMES);
        let spans = Vec::from_iter(starts.map(|start| start..frame_count.min(start + SPAN_FRAMES)));
        let plan = LagPlan::new(shape.channel_count(), SPAN_FRAMES, max_lag, Sign::Positive);
        let create_correlator = |isa| SpanLagCorrelator::new(plan.with_shape(shape), isa);

        let peaks = search_spans(
            &mut create_correlator(Isa::detect_fastest()),
            &channels,
            &spans,
        );
        for (row, columns, first_pair) in shape.rows() {
            for (&(value, lag), column) in peaks[first_pair..].iter().zip(columns) {
                let correlate_at = |lag| correlate_overlap(&channels[row], &channels[column], lag);
                let lags = -(max_lag as i32)..=max_lag as i32;
                let expected = lags.map(correlate_at).fold(f64::MIN, f64::max);
                let error = (value - expected)
                    .abs()
                    .max((correlate_at(lag) - expected).abs());
                assert!(
                    error < 1e-6,
                    "error {error} for {row}, {column} in {span_count} spans"
                );
            }
        }
        for isa in Isa::list_available() {
            let mut correlator = create_correlator(isa);
            let mut actual = search_spans(&mut correlator, &channels, &spans[..1]);
            if span_count > 1 {
                // A window of two spans ends with the first span of this one.
                search_spans(&mut correlator, &channels, &spans[1..2]);
                search_spans(&mut correlator, &channels, &spans[..1]);
                actual = search_spans(&mut correlator, &channels, &spans[1..]);
            }
            assert_eq!(actual, peaks, "{shape:?}, {isa:?}");
        }
    }
}
