//! Tests quality flags, line-noise estimates and re-referencing on signals with known answers.

use std::f64::consts::TAU;

use corral_signal::{ChannelRange, ChannelScale, LineNoiseEstimator, QualityFlag, Reference};
use corral_simd::Isa;

fn detect_flag(samples: &[f32], saturation_limits: Option<[f64; 2]>) -> Option<QualityFlag> {
    let mut range = ChannelRange::new(1);
    range.add_frames(samples, Isa::detect_fastest());
    range
        .detect_quality_flags(saturation_limits)
        .next()
        .map(|(_, flag)| flag)
}

#[test]
fn non_finite_sample_flags_only_its_channel_at_any_position_on_every_isa() {
    let frame_count = 7;
    for isa in Isa::list_available() {
        for value in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            for channel_count in [3, 9, 21] {
                for index in 0..frame_count * channel_count {
                    // Finite samples of both extremes, whose differences overflow.
                    let mut frames: Vec<f32> = (0..frame_count * channel_count)
                        .map(|index| [f32::MAX / 1.5, f32::MIN / 1.5][index % 2])
                        .collect();
                    frames[index] = value;
                    let mut range = ChannelRange::new(channel_count);
                    range.add_frames(&frames, isa);
                    let flags: Vec<_> = range.detect_quality_flags(None).collect();
                    assert_eq!(flags, [(index % channel_count, QualityFlag::NonFinite)]);
                }
            }
        }
    }
}

#[test]
fn flat_non_finite_and_saturated_channels_are_flagged() {
    assert_eq!(detect_flag(&[3.0; 5], None), Some(QualityFlag::Flat));
    assert_eq!(
        detect_flag(&[1.0, f32::NAN, 2.0], None),
        Some(QualityFlag::NonFinite)
    );
    assert_eq!(
        detect_flag(&[1.0, 7.0, 2.0], Some([-8.0, 7.0])),
        Some(QualityFlag::Clipped)
    );
    assert_eq!(detect_flag(&[1.0, 6.0, 2.0], Some([-8.0, 7.0])), None);
}

#[test]
fn plateau_at_the_maximum_is_clipping_only_if_the_signal_is_steep() {
    let steep = [0.0, 30.0, 60.0, 90.0, 100.0, 100.0, 100.0, 100.0];
    assert_eq!(detect_flag(&steep, None), Some(QualityFlag::Clipped));
    let smooth = [96.0, 97.0, 98.0, 99.0, 100.0, 100.0, 100.0, 100.0];
    assert_eq!(detect_flag(&smooth, None), None);
}

#[test]
fn line_noise_fraction_is_its_part_of_the_variance() {
    let mut estimator = LineNoiseEstimator::new(2);
    for frame in 0..1000 {
        let time = f64::from(frame) / 1000.0;
        let sample = 500.0 + (TAU * 50.0 * time).sin() + 2.0 * (TAU * 7.0 * time).sin();
        estimator.add_frame(time, &mut [sample, 1.0]);
    }
    let [at_50_hz, at_60_hz] = estimator.compute_variance_fractions(0).unwrap();
    assert!((at_50_hz - 0.2).abs() < 1e-9, "{at_50_hz}");
    assert!(at_60_hz < 1e-9, "{at_60_hz}");
    assert_eq!(estimator.compute_variance_fractions(1), None);
}

#[test]
fn reference_is_computed_from_valid_channels_only() {
    let scales = [ChannelScale {
        baseline: 0.0,
        gain: 1.0,
        physical_offset: 0.0,
    }; 4];
    let is_valid = [true, true, true, false];
    for (reference, expected) in [
        (Reference::Average, [-3.0, -2.0, 5.0, 96.0]),
        (Reference::Median, [-1.0, 0.0, 7.0, 98.0]),
    ] {
        let mut frame = [1.0, 2.0, 9.0, 100.0];
        reference.subtract_from_frames(&mut frame, &is_valid, &scales, Isa::detect_fastest());
        assert_eq!(frame, expected, "{reference:?}");
    }
}
