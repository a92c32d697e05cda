//! Tests of the cleaning steps together, against closed forms.

use std::f64::consts::TAU;

use corral_simd::{Isa, LANES};

use super::*;
use crate::design::{Band, Filter};

fn get_isa() -> Isa {
    Isa::detect_fastest()
}

fn create_filter(band: Band) -> Filter {
    let mut filter = Filter::default();
    filter.add_butterworth(band, 3);
    filter
}

/// Cleans one channel, in as many chunks as `steps` give.
fn clean_series(
    steps: &CleaningSteps,
    samples: &[f64],
    censored: &[usize],
    confounds: &[&[f64]],
) -> Vec<f64> {
    let create_cleaner =
        |basis| SegmentCleaner::new(steps, samples.len(), censored.to_vec(), basis, get_isa());
    let basis = create_cleaner(Vec::new()).build_basis(confounds);
    let mut cleaner = create_cleaner(basis.interleave_pairs());
    let mut group = cleaner.create_group(&[[1.0, 0.0]]);
    let read_chunk = |chunk: &Chunk| {
        let samples = samples[chunk.input_frames.clone()].iter();
        Vec::from_iter(samples.map(|&sample| [sample; LANES]))
    };
    let chunks = steps.list_chunks(samples.len());
    for chunk in &chunks {
        cleaner.fit_trend(chunk, &mut read_chunk(chunk), &mut group);
    }
    let mut cleaned = Vec::new();
    for chunk in &chunks {
        let mut series = read_chunk(chunk);
        cleaner.clean_chunk(chunk, &mut series, &mut group);
        cleaned.extend(series.iter().map(|frame| frame[0]));
    }
    cleaned
}

fn generate_series(frame_count: usize, get_sample: impl Fn(f64) -> f64) -> Vec<f64> {
    Vec::from_iter((0..frame_count).map(|frame| get_sample(frame as f64)))
}

/// Returns a cosine that is orthogonal to a line, and to the cosines of other cycle counts.
fn generate_cosine(frame_count: usize, cycle_count: f64) -> Vec<f64> {
    generate_series(frame_count, |frame| {
        (TAU * cycle_count * (frame + 0.5) / frame_count as f64).cos()
    })
}

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (frame, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= tolerance || (actual.is_nan() && expected.is_nan()),
            "frame {frame}: {actual}, expected {expected}"
        );
    }
}

#[test]
fn regression_leaves_the_component_that_is_orthogonal_to_trend_and_confounds() {
    let [signal, first, second] = [3.0, 5.0, 8.0].map(|cycles| generate_cosine(64, cycles));
    let ramp = generate_series(64, |frame| 0.1 * frame);
    let mixed = generate_series(64, |frame| {
        first[frame as usize] - 2.0 * second[frame as usize] + frame
    });
    let samples = generate_series(64, |frame| {
        let index = frame as usize;
        900.0 - 0.4 * frame + signal[index] + 7.0 * first[index] + 3.0 * second[index]
    });
    let steps = CleaningSteps {
        removes_trend: true,
        ..CleaningSteps::default()
    };
    let confounds: [&[f64]; 6] = [&first, &ramp, &[4.0; 64], &mixed, &second, &[0.0; 64]];
    assert_close(
        &clean_series(&steps, &samples, &[], &confounds),
        &signal,
        1e-10,
    );
    let mut cleaner = SegmentCleaner::new(&steps, 64, Vec::new(), Vec::new(), get_isa());
    assert_eq!(cleaner.build_basis(&confounds).rank(), 2);
}

#[test]
fn confounds_are_filtered_like_the_signal_so_that_regression_restores_no_band() {
    let confound = generate_series(300, |frame| (0.2 * frame).sin() + (2.5 * frame).sin());
    let samples = generate_series(300, |frame| 5.0 * confound[frame as usize]);
    let steps = CleaningSteps {
        filter: create_filter(Band::BandPass(0.02, 0.1)),
        ..CleaningSteps::default()
    };
    let cleaned = clean_series(&steps, &samples, &[0, 40, 41, 299], &[&confound]);
    assert_close(&cleaned, &[cleaned[0]; 296], 1e-10);
}

#[test]
fn censored_samples_affect_no_other_sample() {
    let samples = generate_series(120, |frame| (0.3 * frame).sin() + 0.01 * frame);
    let censored = [0, 17, 18, 60, 119];
    let mut corrupted = samples.clone();
    for (frame, value) in censored.into_iter().zip([1e6, f64::NAN, -1e6, 3e4, 1e9]) {
        corrupted[frame] = value;
    }
    for filter in [Filter::default(), create_filter(Band::LowPass(0.2))] {
        let steps = CleaningSteps {
            removes_trend: true,
            filter,
            ..CleaningSteps::default()
        };
        let cleaned = clean_series(&steps, &corrupted, &censored, &[]);
        assert_eq!(cleaned.len(), 115);
        assert_eq!(cleaned, clean_series(&steps, &samples, &censored, &[]));
    }
}

#[test]
fn low_pass_filter_scales_a_sine_by_its_response_and_keeps_the_mean() {
    let filter = create_filter(Band::LowPass(0.1));
    // A Butterworth filter passes half the power at its cutoff, and runs twice.
    let expected = generate_series(400, |frame| 50.0 + 0.5 * (TAU * 0.1 * frame).sin());
    let samples = generate_series(400, |frame| 50.0 + (TAU * 0.1 * frame).sin());
    let steps = CleaningSteps {
        filter,
        ..CleaningSteps::default()
    };
    let cleaned = clean_series(&steps, &samples, &[], &[]);
    assert_close(&cleaned[100..300], &expected[100..300], 1e-8);
}

#[test]
fn relative_change_is_the_height_of_a_transient_over_the_baseline() {
    let get_change = |frame: f64| {
        if (200.0..210.0).contains(&frame) {
            0.5
        } else {
            0.0
        }
    };
    let samples = generate_series(500, |frame| 80.0 * (1.0 + get_change(frame)));
    let steps = CleaningSteps {
        baseline_frames: Some(150),
        ..CleaningSteps::default()
    };
    let cleaned = clean_series(&steps, &samples, &[], &[]);
    assert_close(&cleaned, &generate_series(500, get_change), 1e-12);
    let negative = generate_series(50, |frame| frame.sin() - 3.0);
    assert_close(
        &clean_series(&steps, &negative, &[], &[]),
        &[f64::NAN; 50],
        0.0,
    );
}

#[test]
fn chunks_give_the_values_of_a_whole_segment() {
    let mut samples = generate_series(2000, |frame| 100.0 - 0.01 * frame + (0.37 * frame).sin());
    samples[700] = f64::INFINITY;
    let mut steps = CleaningSteps {
        baseline_frames: Some(31),
        removes_trend: true,
        filter: create_filter(Band::LowPass(0.2)),
        ..CleaningSteps::default()
    };
    let whole = clean_series(&steps, &samples, &[], &[]);
    assert_eq!(whole.iter().filter(|value| value.is_nan()).count(), 1);
    steps.min_chunk_frames = Some(1);
    assert!(steps.list_chunks(2000).len() > 3);
    assert_close(&clean_series(&steps, &samples, &[], &[]), &whole, 1e-9);
}

#[test]
fn flat_run_stays_flat_across_chunks() {
    let mut samples = generate_series(400, |frame| 0.3 * frame + frame.sin());
    samples[90..310].fill(7.0);
    for min_chunk_frames in [None, Some(100)] {
        let steps = CleaningSteps {
            removes_trend: true,
            min_flat_frames: Some(20),
            min_chunk_frames,
            ..CleaningSteps::default()
        };
        let cleaned = clean_series(&steps, &samples, &[], &[]);
        assert_eq!(cleaned[90..310], [cleaned[90]; 220]);
        assert_ne!(cleaned[310], cleaned[90]);
    }
}

#[test]
fn seed_correlation_is_the_cosine_of_the_mixing_angle() {
    let [seed, other] = [2.0, 7.0].map(|cycles| generate_cosine(50, cycles));
    let mix_frame = |frame: usize| {
        let mut samples: [f64; LANES] = std::array::from_fn(|lane| {
            1e4 + (lane as f64).cos() * seed[frame] + (lane as f64).sin() * other[frame]
        });
        samples[14] = 0.1;
        samples[15] = if frame == 9 { f64::NAN } else { seed[frame] };
        samples
    };
    let results = correlate_with_seed(&Vec::from_iter((0..50).map(mix_frame)), &seed, get_isa());
    for (lane, result) in results[..14].iter().enumerate() {
        let is_close =
            matches!(result, SeedCorrelation::Value(r) if (r - (lane as f64).cos()).abs() < 1e-10);
        assert!(is_close, "lane {lane}: {result:?}");
    }
    assert_eq!(
        results[14..],
        [SeedCorrelation::Flat, SeedCorrelation::NonFinite]
    );
}
