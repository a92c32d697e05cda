//! Comparisons with closed forms, and with naive implementations on random input.

use std::f64::consts::TAU;

use corral_fmri::Feature::{self, *};
use corral_fmri::{
    Aligner, FeatureExtractor, FeatureValues, LANES, Smoother, VoxelGrid, compute_clip_level,
};
use corral_simd::Isa;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// The number of samples in a series.
const N: f64 = 300.0;
const REPETITION_SECONDS: f64 = 2.0;

fn extract_features(series: impl Iterator<Item = f64>, isa: Isa) -> Option<FeatureValues> {
    let lane_series: Vec<_> = series
        .map(|value| std::array::from_fn::<_, LANES, _>(|lane| if lane == 3 { value } else { 0.0 }))
        .collect();
    FeatureExtractor::new(lane_series.len(), REPETITION_SECONDS, None)
        .extract_features(&lane_series, isa)[3]
}

#[track_caller]
fn assert_features(series: impl Fn(f64) -> f64, expected: &[(Feature, f64)]) {
    for isa in Isa::list_available() {
        let values = extract_features((0..N as u32).map(f64::from).map(&series), isa).unwrap();
        for &(feature, expected) in expected {
            let actual = f64::from(values[feature as usize]);
            assert!(
                (actual - expected).abs() <= 1e-6 * (1.0 + expected.abs()),
                "{feature:?} is {actual}, expected {expected}"
            );
        }
    }
}

#[test]
fn cosine_ramp_spike_and_constant_match_closed_forms() {
    let cosine = [
        (Variance, 49.0 * N / (2.0 * (N - 1.0))),
        (Skewness, 0.0),
        (Kurtosis, -1.5),
        (Crossings, 20.0),
        (PeakFrequency, 1.0 / (30.0 * REPETITION_SECONDS)),
    ];
    assert_features(|index| 1000.0 + 7.0 * (TAU * index / 30.0).cos(), &cosine);
    assert_features(
        |index| 1000.0 + 0.2 * index,
        &[
            (Trend, 0.1),
            (Crossings, 1.0),
            (Kurtosis, -1.2 * (N * N + 1.0) / (N * N - 1.0)),
            (Entropy, 0.0),
        ],
    );
    assert_features(
        |index| if index == 17.0 { 1120.0 } else { 1000.0 },
        &[(Skewness, (N - 2.0) / (N - 1.0).sqrt()), (Outliers, 0.0)],
    );
    assert_features(
        |_| 0.1,
        &Feature::ALL.map(|(feature, _)| (feature, if feature == Mean { 0.1 } else { 0.0 })),
    );
    assert!(
        extract_features(
            [1.0, 2.0, f64::INFINITY, 4.0, 5.0].into_iter(),
            Isa::detect_fastest()
        )
        .is_none()
    );
}

#[test]
fn outlier_count_matches_naive_median_at_every_length() {
    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
    };
    let mut rng = SmallRng::seed_from_u64(0);
    for length in (5..140).chain([300, 1025]) {
        let series: Vec<f64> = (0..length)
            .map(|_| (9.0 * (3.1 * (rng.random::<f64>() - 0.5)).tan()).round())
            .collect();
        let centre = median(series.clone());
        let deviation = median(series.iter().map(|value| (value - centre).abs()).collect())
            * (TAU / 4.0).sqrt();
        let is_outlier = |value: &&f64| {
            deviation > 0.0
                && libm::erfc((*value - centre).abs() / deviation / 2f64.sqrt()) / 2.0
                    < 0.001 / f64::from(length)
        };
        let expected = series.iter().filter(is_outlier).count() as f32;
        assert_eq!(
            extract_features(series.into_iter(), Isa::detect_fastest()).unwrap()[Outliers as usize],
            expected,
            "{length}"
        );
    }
}

#[test]
fn clip_level_is_half_head_intensity_regardless_of_background() {
    let means: Vec<f64> = (0..1000)
        .map(|index| if index % 5 == 0 { 1000.0 } else { 18.0 })
        .chain([f64::NAN, -5.0])
        .collect();
    assert_eq!(
        [compute_clip_level(&means), compute_clip_level(&[0.0, -1.0])],
        [Some(500.0), None]
    );
}

#[test]
fn smoothing_preserves_sum_and_has_requested_fwhm() {
    let mut point = vec![0.0; 21 * 21 * 21];
    let mut corner = vec![0.0; 2 * 3 * 5];
    point[21 * 21 * 21 / 2] = 1.0;
    corner[0] = 1.0;
    Smoother::new([21; 3], [2.0, 4.0, 6.0]).smooth_volume(&mut point, Isa::detect_fastest());
    for offset in [1, 2 * 21, 3 * 21 * 21] {
        assert!((point[point.len() / 2 + offset] / point[point.len() / 2] - 0.5).abs() < 1e-6);
    }
    Smoother::new([2, 3, 5], [7.0; 3]).smooth_volume(&mut corner, Isa::detect_fastest());
    assert!((corner.iter().sum::<f32>() - 1.0).abs() < 1e-6);
}

#[test]
fn translation_and_rotation_are_recovered_on_mirrored_grid() {
    let grid = VoxelGrid {
        size: [40, 36, 30],
        affine: [
            [-3.0, 0.0, 0.0, 9.0],
            [0.0, 3.0, 0.0, 0.0],
            [0.0, 0.0, 3.5, 7.0],
        ],
    };
    let mut rng = SmallRng::seed_from_u64(0);
    let blobs: Vec<[f64; 3]> = (0..12)
        .map(|_| std::array::from_fn(|_| rng.random_range(-30.0..30.0)))
        .collect();
    let volume = |shift: f64, (sin, cos): (f64, f64)| {
        let value = |index: usize| {
            let position = [
                -3.0 * ((index % 40) as f64 - 19.5),
                3.0 * ((index / 40 % 36) as f64 - 17.5),
                3.5 * ((index / 1440) as f64 - 14.5),
            ];
            let moved = blobs
                .iter()
                .map(|[x, y, z]| [cos * x - sin * y + shift, sin * x + cos * y, *z]);
            moved
                .map(|blob| {
                    (-(0..3)
                        .map(|axis| (blob[axis] - position[axis]).powi(2))
                        .sum::<f64>()
                        / 128.0)
                        .exp()
                })
                .sum::<f64>() as f32
        };
        (0..40 * 36 * 30).map(value).collect::<Vec<f32>>()
    };
    let reference = volume(0.0, (0.0, 1.0));
    let mut moved = volume(7.0, 4.25_f64.to_radians().sin_cos());
    let motion = Aligner::new(grid, &reference, Isa::detect_fastest())
        .align_volume(&mut moved, Isa::detect_fastest());
    assert!(
        motion
            .iter()
            .zip([7.0, 0.0, 0.0, 0.0, 0.0, 4.25])
            .all(|(actual, expected)| (actual - expected).abs() < 0.01),
        "{motion:?}"
    );
    assert!(
        moved
            .iter()
            .zip(&reference)
            .all(|(a, b)| (a - b).abs() < 0.02)
    );
    assert_eq!(
        Aligner::new(grid, &vec![5.0; moved.len()], Isa::detect_fastest())
            .align_volume(&mut moved, Isa::detect_fastest()),
        [0.0; 6]
    );
}
