//! Compares each measure and option with its textbook formula.

use std::f64::consts::PI;
use std::sync::Arc;

use corral_common::{Sign, iterate_pairs};
use corral_correlator::{CpuDevice, MemoryReader};
use corral_measures::{
    Evaluator, MeasureKind, QualityFlags, RankedWindow, ResolvedMeasure, SignalWindow, SpikeWindow,
    SurrogateBatch, Taper, TaperedWindow, WindowData,
};
use corral_signal::QualityFlag;
use corral_simd::Isa;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

fn create_measure(name: &str) -> ResolvedMeasure {
    ResolvedMeasure {
        kind: name.parse().unwrap(),
        ..ResolvedMeasure::default()
    }
}

/// Evaluates `measure` on one window of `channels`, including all of its surrogates.
fn evaluate_signals<'a>(
    measure: &'a ResolvedMeasure,
    channels: &[Vec<f64>],
    isa: Isa,
) -> Evaluator<'a> {
    let mut window = SignalWindow::new(measure, channels.len(), 1, Arc::new(CpuDevice(isa)), isa);
    window.epoch_mut().series = channels.to_vec();
    let mut flags = QualityFlags::new();
    window.prepare(&mut flags, &|| Ok(())).unwrap();
    evaluate_window(Evaluator::new(measure, isa), measure, &mut window, flags)
}

fn evaluate_window<'a>(
    mut evaluator: Evaluator<'a>,
    measure: &ResolvedMeasure,
    window: &mut dyn WindowData,
    flags: QualityFlags,
) -> Evaluator<'a> {
    evaluator
        .evaluate_window(window, flags, &|| Ok(()))
        .unwrap();
    if measure.surrogate_count > 0 {
        let channels = Vec::from_iter(0..window.shape().channel_count());
        let tally = evaluator
            .tally_surrogates(window, 0, &channels, SurrogateBatch::WHOLE, &|| Ok(()))
            .unwrap();
        let pairs = evaluator.rank_pairs(window, tally);
        evaluator.set_p_values(&pairs, &pairs.pool);
    }
    evaluator
}

fn compute_first_value(measure: &ResolvedMeasure, channels: &[Vec<f64>]) -> f64 {
    evaluate_signals(measure, channels, Isa::detect_fastest())
        .result()
        .values[0]
        .into()
}

#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    assert!(
        (actual - expected).abs() < 1e-5,
        "got {actual}, expected {expected}"
    );
}

fn compute_dot_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn subtract_mean(values: &[f64]) -> Vec<f64> {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    values.iter().map(|value| value - mean).collect()
}

fn compute_pearson(a: &[f64], b: &[f64]) -> f64 {
    let a = subtract_mean(a);
    let b = subtract_mean(b);
    compute_dot_product(&a, &b) / (compute_dot_product(&a, &a) * compute_dot_product(&b, &b)).sqrt()
}

/// Returns the correlation of the samples that overlap when `b` follows `a` by `lag`.
fn compute_lagged_pearson(a: &[f64], b: &[f64], lag: i32) -> f64 {
    if lag < 0 {
        return compute_lagged_pearson(b, a, -lag);
    }
    compute_pearson(&a[..a.len() - lag as usize], &b[lag as usize..])
}

/// Returns the correlation of the first two channels after regressing out all others.
fn correlate_residuals(channels: &[Vec<f64>]) -> f64 {
    let mut residuals: Vec<Vec<f64>> = channels
        .iter()
        .map(|channel| subtract_mean(channel))
        .collect();
    while residuals.len() > 2 {
        let regressor = residuals.pop().unwrap();
        for residual in &mut residuals {
            let slope = compute_dot_product(residual, &regressor)
                / compute_dot_product(&regressor, &regressor);
            for (value, regressor_value) in residual.iter_mut().zip(&regressor) {
                *value -= slope * regressor_value;
            }
        }
    }
    compute_pearson(&residuals[0], &residuals[1])
}

fn generate_channels(
    max_channel_count: usize,
    frame_counts: std::ops::Range<usize>,
) -> impl Strategy<Value = Vec<Vec<f64>>> {
    (2..=max_channel_count, frame_counts).prop_flat_map(|(channel_count, frame_count)| {
        prop::collection::vec(prop::collection::vec(5.0..7.0, frame_count), channel_count)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn lagged_value_is_the_largest_r_of_any_overlap_on_every_isa(
        channels in generate_channels(55, 12..90),
        lag_fraction in 0.0..0.7,
    ) {
        let max_lag = (lag_fraction * channels[0].len() as f64) as i32;
        let measure =
            ResolvedMeasure { max_lag: Some(max_lag as u64), ..create_measure("pearson") };
        let evaluator = evaluate_signals(&measure, &channels, Isa::detect_fastest());
        let result = evaluator.result();
        for isa in Isa::list_available() {
            let other = evaluate_signals(&measure, &channels, isa);
            prop_assert!(other.result().output_bytes().eq(result.output_bytes()), "{isa:?}");
        }
        for (pair, [i, j]) in iterate_pairs(channels.len()).enumerate() {
            let correlate_at = |lag| compute_lagged_pearson(&channels[i], &channels[j], lag);
            let expected = (-max_lag..=max_lag).map(correlate_at).fold(f64::MIN, f64::max);
            assert_close(result.values[pair].into(), expected);
            assert_close(correlate_at(result.lags[pair]), expected);
        }
    }

    #[test]
    fn partial_correlation_is_the_correlation_of_regression_residuals(
        channels in generate_channels(79, 100..120),
    ) {
        let actual = compute_first_value(&create_measure("partial"), &channels);
        assert_close(actual, correlate_residuals(&channels));
    }
}

#[test]
fn spearman_is_the_correlation_of_mean_ranks() {
    let channels = [vec![0.1, 7.0, 7.0, 900.0], vec![4.0, 1.0, 2.0, 3.0]];
    let expected = compute_pearson(&[1.0, 2.5, 2.5, 4.0], &channels[1]);
    assert_close(
        compute_first_value(&create_measure("spearman"), &channels),
        expected,
    );
}

#[test]
fn ranked_window_has_the_bytes_of_a_signal_window() {
    const FIRST_FRAME: usize = 3;
    let measure = create_measure("spearman");
    let mut rng = SmallRng::seed_from_u64(19);
    // Constant, dense, too wide to share the bins with every other lane, and too sparse to count.
    let amplitudes = [0, 1, 40, 40, 9000, i16::MAX];
    for (channel_count, frame_count, amplitude_count) in [
        (2, 2, 2),
        (37, 300, 4),
        (37, 300, 6),
        (18, 32_768, 6),
        (18, 32_769, 6),
        (3, 40_000, 2),
    ] {
        let frames: Vec<i16> = (0..(FIRST_FRAME + frame_count) * channel_count)
            .map(|index| amplitudes[index % channel_count % amplitude_count])
            .map(|amplitude| rng.random_range(-amplitude - amplitude.signum()..=amplitude))
            .collect();
        let read_channel = |channel: usize| {
            let samples = frames[FIRST_FRAME * channel_count + channel..].iter();
            Vec::from_iter(samples.step_by(channel_count).map(|&sample| sample.into()))
        };
        let channels = Vec::from_iter((0..channel_count).map(read_channel));
        let expected = evaluate_signals(&measure, &channels, Isa::detect_fastest());
        for isa in Isa::list_available() {
            let mut window = RankedWindow::new(&measure, channel_count, &CpuDevice(isa), isa);
            let mut reader = MemoryReader {
                frames: &frames,
                channel_count,
            };
            let span = FIRST_FRAME as u64..(FIRST_FRAME + frame_count) as u64;
            window.load_frames(&mut reader, span).unwrap();
            let evaluator = Evaluator::new(&measure, isa);
            let actual = evaluate_window(evaluator, &measure, &mut window, QualityFlags::new());
            assert!(
                actual
                    .result()
                    .output_bytes()
                    .eq(expected.result().output_bytes()),
                "{channel_count} x {frame_count} on {isa:?}"
            );
        }
    }
}

#[test]
fn integer_taper_weights_equal_repeated_samples() {
    let measure = ResolvedMeasure {
        taper: Some(Taper::Weights(vec![1.0, 2.0, 0.0, 1.0])),
        ..create_measure("pearson")
    };
    let channels = [vec![1.0, 2.0, 50.0, 6.0], vec![3.0, 1.0, -50.0, 4.0]];
    let expected = compute_pearson(&[1.0, 2.0, 2.0, 6.0], &[3.0, 1.0, 1.0, 4.0]);
    assert_close(compute_first_value(&measure, &channels), expected);
}

/// Returns the weighted correlation of the two channels of `frames`, by the two-pass formula.
fn compute_weighted_pearson(frames: &[[f64; 2]], weights: &[f64]) -> f64 {
    let compute_mean = |term: &dyn Fn([f64; 2]) -> f64| {
        let terms = frames
            .iter()
            .zip(weights)
            .map(|(&frame, weight)| weight * term(frame));
        terms.sum::<f64>() / weights.iter().sum::<f64>()
    };
    let means = [0, 1].map(|channel| compute_mean(&|frame| frame[channel]));
    let compute_covariance = |first: usize, second: usize| {
        compute_mean(&|frame| (frame[first] - means[first]) * (frame[second] - means[second]))
    };
    compute_covariance(0, 1) / (compute_covariance(0, 0) * compute_covariance(1, 1)).sqrt()
}

#[test]
fn streamed_taper_matches_the_two_pass_formula_despite_an_offset_and_a_step() {
    let isa = Isa::detect_fastest();
    let measure = create_measure("pearson");
    let mut window = TaperedWindow::<f32>::new(&measure, &Taper::Hann, &CpuDevice(isa), isa);
    // The longest window has more frames than are cached. Repeating a length reuses the cache.
    for (frame_count, push_frames) in [
        (5, 2),
        (1500, 1500),
        (1500, 77),
        (270_000, 999),
        (270_000, 4096),
    ] {
        let create_frame = |frame: usize| {
            let noise = ((frame * frame) as f64).sin();
            let step = if 3 * frame > frame_count { 2.0 } else { 0.0 };
            [1e7 + noise + step, (frame as f64).cos() + noise - step]
        };
        let frames: Vec<[f64; 2]> = (0..frame_count).map(create_frame).collect();
        window.start_window(2.into(), frame_count).unwrap();
        for part in frames.chunks(push_frames) {
            window.push_frames(part.as_flattened()).unwrap();
        }
        window.finish_window(&mut QualityFlags::new()).unwrap();
        let mut values = [0.0];
        window
            .compute_products(&[0, 0], &mut values, &mut [], &|| Ok(()))
            .unwrap();

        let compute_weight = |frame| (PI * frame as f64 / (frame_count - 1) as f64).sin().powi(2);
        let weights: Vec<f64> = (0..frame_count).map(compute_weight).collect();
        assert_close(values[0], compute_weighted_pearson(&frames, &weights));
    }
}

#[test]
fn huge_sample_with_zero_weight_has_no_effect() {
    let isa = Isa::detect_fastest();
    let taper = Taper::Weights(vec![0.0, 1.0, 1.0, 1.0]);
    let measure = create_measure("pearson");
    let mut window = TaperedWindow::<f32>::new(&measure, &taper, &CpuDevice(isa), isa);
    window.start_window(2.into(), 4).unwrap();
    let frames = [[1e20, 0.0], [1.0, 1.0], [2.0, 3.0], [3.0, 2.0]];
    window.push_frames::<f64>(frames.as_flattened()).unwrap();
    window.finish_window(&mut QualityFlags::new()).unwrap();
    let mut values = [0.0];
    window
        .compute_products(&[0, 0], &mut values, &mut [], &|| Ok(()))
        .unwrap();
    assert_close(values[0], 0.5);
}

#[test]
fn channel_that_varies_only_where_the_weight_is_zero_is_flat() {
    let isa = Isa::detect_fastest();
    let taper = Taper::Weights(vec![0.0, 0.3, 0.7, 0.0, 0.1]);
    let measure = create_measure("pearson");
    let mut window = TaperedWindow::<f32>::new(&measure, &taper, &CpuDevice(isa), isa);
    window.start_window(2.into(), 5).unwrap();
    let frames = [[9.7, 1.0], [0.1, 5.0], [0.1, 2.0], [-3.0, 8.0], [0.1, 3.0]];
    window.push_frames::<f64>(frames.as_flattened()).unwrap();
    let mut flags = QualityFlags::new();
    window.finish_window(&mut flags).unwrap();
    assert_eq!(flags, QualityFlags::from([(0, QualityFlag::Flat)]));
}

#[test]
fn fisher_z_is_atanh_of_the_correlation() {
    let measure = ResolvedMeasure {
        fisher_z: true,
        ..create_measure("pearson")
    };
    let channels = [vec![1.0, 2.0, 3.0, 4.0], vec![1.0, 3.0, 2.0, 4.0]];
    assert_close(compute_first_value(&measure, &channels), 0.8_f64.atanh());
}

#[test]
fn duplicate_channel_makes_partial_correlation_singular() {
    let measure = create_measure("partial");
    let channel = vec![1.0, 5.0, 2.0, 8.0, 3.0];
    let channels = [channel.clone(), vec![2.0, 1.0, 7.0, 3.0, 3.0], channel];
    let evaluator = evaluate_signals(&measure, &channels, Isa::detect_fastest());
    assert!(evaluator.result().is_singular);
    assert!(evaluator.result().values.iter().all(|value| value.is_nan()));
}

#[test]
fn surrogate_p_value_depends_on_the_sign_and_is_nan_for_a_flat_channel() {
    let noise: Vec<f64> = (0..5000)
        .map(|frame| f64::from(frame * frame).sin())
        .collect();
    let channels = [noise.clone(), noise, vec![1.0; 5000]];
    for (sign, expected) in [(Sign::Positive, 0.05), (Sign::Negative, 1.0)] {
        let measure = ResolvedMeasure {
            surrogate_count: 19,
            sign,
            ..create_measure("pearson")
        };
        let evaluator = evaluate_signals(&measure, &channels, Isa::detect_fastest());
        let result = evaluator.result();
        assert_eq!(result.p_values[0], expected);
        assert!(result.p_values[1].is_nan() && result.p_values[2].is_nan());
        assert_eq!(result.flags, QualityFlags::from([(2, QualityFlag::Flat)]));
        assert_eq!(
            result.output_bytes().count(),
            measure.describe_outputs().len()
        );
    }
}

#[test]
fn spike_measures_match_their_formulas_and_flag_channels_without_spikes() {
    let spikes = [[10, 0], [12, 1], [50, 0], [90, 1]];
    // Each train has one of its two spikes near the other's, and tiles 40% of the window.
    let expected_sttc = (0.5 - 0.4) / (1.0 - 0.5 * 0.4);
    let expected_binned = compute_pearson(&[1.0, 0.0, 1.0, 0.0, 0.0], &[1.0, 0.0, 0.0, 0.0, 1.0]);
    for (name, width, expected) in [("sttc", 10, expected_sttc), ("binned", 20, expected_binned)] {
        let measure = ResolvedMeasure {
            width: Some(width),
            ..create_measure(name)
        };
        let isa = Isa::detect_fastest();
        let mut window = SpikeWindow::new(&measure, 3, isa);
        let mut flags = QualityFlags::new();
        window.load(spikes.into_iter(), 100, &mut flags);
        let evaluator =
            evaluate_window(Evaluator::new(&measure, isa), &measure, &mut window, flags);
        let result = evaluator.result();
        assert_close(result.values[0].into(), expected);
        assert!(result.values[1].is_nan() && result.values[2].is_nan());
        assert_eq!(result.flags, QualityFlags::from([(2, QualityFlag::Silent)]));
    }
}

#[test]
fn lagged_binned_correlation_is_the_peak_r_of_the_overlapping_counts() {
    const BIN_FRAMES: u64 = 10;
    const MAX_LAG_BINS: i32 = 6;
    let measure = ResolvedMeasure {
        width: Some(BIN_FRAMES),
        max_lag: Some(MAX_LAG_BINS as u64 * BIN_FRAMES),
        ..create_measure("binned")
    };
    let isa = Isa::detect_fastest();
    let mut rng = SmallRng::seed_from_u64(3);
    let mut window = SpikeWindow::new(&measure, 4, isa);
    for frame_count in [305, 407] {
        // The only spike of channel 2 is outside the overlap at some lags. Channel 3 is silent.
        let mut spikes = vec![[12, 2]];
        spikes.extend((0..90).map(|index| [rng.random_range(0..frame_count), index % 2]));
        spikes.sort_unstable();
        let bin_count = (frame_count / BIN_FRAMES) as usize;
        let mut counts = vec![vec![0.0; bin_count + 1]; 4];
        for &[time, channel] in &spikes {
            counts[channel as usize][(time / BIN_FRAMES) as usize] += 1.0;
        }
        let mut flags = QualityFlags::new();
        window.load(spikes.into_iter(), frame_count, &mut flags);
        let evaluator =
            evaluate_window(Evaluator::new(&measure, isa), &measure, &mut window, flags);
        let result = evaluator.result();
        for (pair, [i, j]) in iterate_pairs(4).enumerate() {
            if j == 3 {
                assert!(result.values[pair].is_nan() && result.lags[pair] == 0);
                continue;
            }
            let correlate_at =
                |lag| compute_lagged_pearson(&counts[i][..bin_count], &counts[j][..bin_count], lag);
            let expected = (-MAX_LAG_BINS..=MAX_LAG_BINS)
                .map(correlate_at)
                .fold(f64::MIN, f64::max);
            assert_close(result.values[pair].into(), expected);
            assert_close(
                correlate_at(result.lags[pair] / BIN_FRAMES as i32),
                expected,
            );
        }
    }
}

#[test]
fn every_registered_measure_is_consistent() {
    for kind in MeasureKind::iterate_all() {
        let name = kind.name();
        assert_eq!(
            MeasureKind::iterate_all()
                .filter(|&other| other == kind)
                .count(),
            1,
            "{name}"
        );
        assert_eq!(name.to_uppercase().parse(), Ok(kind));
        assert_eq!(serde_json::to_value(kind).unwrap(), name);
        assert_eq!(
            serde_json::from_value::<MeasureKind>(name.into()).unwrap(),
            kind
        );
        assert_eq!(kind.uses_spikes(), kind.width_option().is_some(), "{name}");
        if kind.is_additive() {
            assert!(!kind.uses_spikes() && !kind.uses_ranks(), "{name}");
        }
    }
}

#[test]
fn default_measure_follows_from_the_spike_flags() {
    let select_name = |detects_spikes, width_flag| {
        MeasureKind::select(None, detects_spikes, width_flag)
            .map(|kind| kind.name())
            .map_err(|error| error.0)
    };
    assert_eq!(select_name(false, None), Ok("pearson"));
    assert_eq!(select_name(true, None), Ok("sttc"));
    assert_eq!(select_name(true, Some("--bin")), Ok("binned"));
    assert_eq!(
        select_name(false, Some("--dt")).unwrap_err(),
        "--dt needs --measure sttc, but the measure is pearson"
    );
}

#[test]
fn inapplicable_option_is_rejected_with_the_measures_that_accept_it() {
    let measure = ResolvedMeasure {
        max_lag: Some(3),
        ..create_measure("partial")
    };
    assert_eq!(
        measure.check_compatibility().unwrap_err().to_string(),
        "--max-lag needs --measure pearson, spearman, envelope or binned, but the measure is partial"
    );
}

#[test]
fn channel_that_only_the_arithmetic_finds_constant_is_flagged() {
    let mut measure = create_measure("pearson");
    measure.surrogate_count = 3;
    for unit in [1.0, 0.3] {
        let channels = [
            vec![1.0, 2.0, 4.0 * unit],
            vec![5.0; 3],
            vec![3.0, 1.0, 2.0],
        ];
        let evaluator = evaluate_signals(&measure, &channels, Isa::detect_fastest());
        assert_eq!(
            evaluator.result().flags,
            QualityFlags::from([(1, QualityFlag::Flat)])
        );
    }
}
