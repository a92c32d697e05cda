//! Compares the counts from estimated surrogates with those from one product for each surrogate.

use std::sync::Arc;

use anyhow::Result;
use corral_common::{Sign, TileShape};
use corral_correlator::{CancelCheck, CpuDevice};
use corral_measures::{QualityFlags, ResolvedMeasure, SignalWindow, WindowData};
use corral_simd::Isa;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::compute_p_values;

const CHANNEL_COUNT: usize = 9;

/// A window without its estimator.
struct DirectWindow<'a>(&'a mut dyn WindowData);

impl WindowData for DirectWindow<'_> {
    fn shape(&self) -> TileShape {
        self.0.shape()
    }

    fn frame_count(&self) -> u64 {
        self.0.frame_count()
    }

    fn compute_products(
        &mut self,
        shifts: &[u64],
        values: &mut [f64],
        lags: &mut [i32],
        check_cancelled: CancelCheck,
    ) -> Result<()> {
        self.0
            .compute_products(shifts, values, lags, check_cancelled)
    }
}

/// Returns a constant channel, and pairs of channels of noise, sparse rasters, periodic pulses and
/// noise with one outlier. All but the noise give many ties or near ties.
fn generate_channels(seed: u64, frame_count: usize, unit: f32) -> Vec<Vec<f32>> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut generate_sample = |channel: usize, frame: usize| -> i16 {
        match channel / 2 {
            0 => rng.random_range(-500..500),
            1 => (frame == channel || rng.random_ratio(1, 200)).into(),
            2 => frame.is_multiple_of(4).into(),
            3 if frame == 50 * channel => 30_000,
            3 => rng.random_range(0..2),
            _ => 5,
        }
    };
    (0..CHANNEL_COUNT)
        .map(|channel| {
            (0..frame_count)
                .map(|frame| unit * f32::from(generate_sample(channel, frame)))
                .collect()
        })
        .collect()
}

/// Returns the largest difference between the two methods' counts, over consecutive windows.
fn compare_methods(name: &str, sign: Sign, surrogate_count: u32, unit: f32) -> f32 {
    let measure = ResolvedMeasure {
        kind: name.parse().unwrap(),
        sign,
        surrogate_count,
        ..ResolvedMeasure::default()
    };
    let isa = Isa::detect_fastest();
    let mut window = SignalWindow::new(&measure, CHANNEL_COUNT, 1, Arc::new(CpuDevice(isa)), isa);
    let mut max_difference = 0.0_f32;
    for (seed, frame_count, batch_count) in [(1, 1000, 1), (2, 1000, 3), (3, 1531, 50)] {
        window.epoch_mut().series = generate_channels(seed, frame_count, unit);
        window
            .prepare(&mut QualityFlags::new(), &|| Ok(()))
            .unwrap();
        assert!(window.as_shift_estimator().is_some());
        let actual = compute_p_values(&measure, &mut window, batch_count);
        let expected = compute_p_values(&measure, &mut DirectWindow(&mut window), 2);
        for (actual, expected) in actual.into_iter().zip(expected) {
            assert_eq!(actual.is_nan(), expected.is_nan());
            max_difference = max_difference.max((actual - expected).abs());
        }
    }
    (max_difference * surrogate_count as f32).round()
}

#[test]
fn estimates_give_the_same_p_values_for_integers_in_any_number_of_batches() {
    for (name, sign, surrogate_count) in [
        ("pearson", Sign::Positive, 400),
        ("pearson", Sign::Negative, 2100),
        ("pearson", Sign::Both, 400),
        ("spearman", Sign::Positive, 400),
    ] {
        assert_eq!(
            compare_methods(name, sign, surrogate_count, 1.0),
            0.0,
            "{name}, {sign:?}"
        );
    }
}

#[test]
fn estimates_give_the_same_p_values_for_floats_up_to_the_rounding_of_one_surrogate() {
    let difference = compare_methods("pearson", Sign::Positive, 400, 0.37);
    assert!(difference <= 1.0, "the counts differ by {difference}");
}
