//! Compares filters with their closed-form frequency responses.

use std::f64::consts::{PI, TAU};
use std::ops::Range;

use corral_signal::{
    Band, ChannelScale, Filter, FloatBandPass, InputFrames, RawSample, ZeroPhaseFilter,
};
use corral_simd::Isa;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const DC_OFFSET: f64 = 1e4;
const OUTPUT_FRAME_COUNT: usize = 50;
const UNIT_SCALE: ChannelScale = ChannelScale {
    baseline: 0.0,
    gain: 1.0,
    physical_offset: 0.0,
};

/// Returns some `frames` of a recording's `samples`.
fn select_frames<'a, T>(
    samples: &'a [T],
    frames: &Range<u64>,
    channel_count: usize,
) -> InputFrames<'a, T> {
    InputFrames {
        samples: &samples
            [frames.start as usize * channel_count..frames.end as usize * channel_count],
        first_frame: frames.start,
    }
}

/// Settles `filter` on the `padded` frames of `samples`, and outputs `block` from only the frames that
/// it needs.
fn apply_filter<T: RawSample>(
    filter: &mut ZeroPhaseFilter,
    samples: &[T],
    padded: Range<u64>,
    block: Range<u64>,
) -> Vec<f32> {
    let channel_count = filter.scales().len();
    let settled = filter.settle_block(select_frames(samples, &padded, channel_count), &block);
    let input = select_frames(samples, &settled.find_input_frames(&block), channel_count);
    let mut output = Vec::new();
    filter.filter_frames(&settled, input, block, 1, &mut output);
    output
}

/// Filters a sine wave with a DC offset. Returns the output's largest deviation from the same wave
/// multiplied by `expected_gain`, and asserts that it is identical on every instruction set.
fn measure_max_error(
    filter: &Filter,
    frequency: f64,
    expected_gain: f64,
    channel_count: usize,
) -> f64 {
    let margin = filter.margin_frames as usize;
    let sine = |sample_index: usize| {
        let frame = sample_index / channel_count;
        let phase = sample_index % channel_count;
        (TAU * frequency * frame as f64 + phase as f64).sin()
    };
    let sample_count = (2 * margin + OUTPUT_FRAME_COUNT) * channel_count;
    let frames: Vec<f64> = (0..sample_count)
        .map(|index| DC_OFFSET + sine(index))
        .collect();
    let scales = vec![
        ChannelScale {
            baseline: DC_OFFSET,
            gain: 1.0,
            physical_offset: 0.0
        };
        channel_count
    ];
    let filter_on = |isa| {
        let block = margin as u64..(margin + OUTPUT_FRAME_COUNT) as u64;
        let padded = 0..block.end + margin as u64;
        let mut filter = ZeroPhaseFilter::new(filter, scales.clone(), isa);
        apply_filter(&mut filter, &frames, padded, block)
    };

    let output = filter_on(Isa::detect_fastest());
    for isa in Isa::list_available() {
        assert_eq!(filter_on(isa), output, "{isa:?}");
    }
    (margin * channel_count..)
        .zip(output)
        .map(|(index, sample)| (f64::from(sample) - expected_gain * sine(index)).abs())
        .fold(0.0, f64::max)
}

/// Returns the squared magnitude of a Butterworth filter's response, which is its two-pass gain.
fn compute_butterworth_gain(band: Band, order: usize, frequency: f64) -> f64 {
    let prewarp = |frequency: f64| (PI * frequency).tan();
    let omega = prewarp(frequency);
    let prototype_frequency = match band {
        Band::LowPass(cutoff) => omega / prewarp(cutoff),
        Band::HighPass(cutoff) => prewarp(cutoff) / omega,
        Band::BandPass(low, high) => {
            (omega * omega - prewarp(low) * prewarp(high))
                / (omega * (prewarp(high) - prewarp(low)))
        }
    };
    1.0 / (1.0 + prototype_frequency.powi(2 * order as i32))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(2009),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn butterworth_filter_has_its_textbook_gain_and_zero_phase(
        low in 0.005..0.2,
        high in 0.21..0.49,
        frequency in 0.001..0.499,
        order in 1..=8usize,
        channel_count in 1..40usize,
    ) {
        for band in [Band::LowPass(low), Band::HighPass(high), Band::BandPass(low, high)] {
            let mut filter = Filter::default();
            filter.add_butterworth(band, order);
            let gain = compute_butterworth_gain(band, order, frequency);
            let error = measure_max_error(&filter, frequency, gain, channel_count);
            prop_assert!(error < 1e-6, "{band:?} has an error of {error}");
        }
    }

    #[test]
    fn block_depends_on_neither_its_extent_nor_the_previous_block(
        start in 0..3000u64,
        frame_count in 8000..10_000u64,
        channel_count in prop::sample::select(&[1, 19]),
        offsets in prop::array::uniform2(0..4000u64),
        gap in (0..3000usize, 0..3000usize),
    ) {
        let mut notch = Filter::default();
        notch.add_notch(0.002);
        let mut samples: Vec<f32> =
            (0..13_000 * channel_count).map(|index| (index * index % 7919) as f32).collect();
        samples[gap.0 * channel_count..][..gap.1 * channel_count].fill(f32::NAN);
        let create_filter = || {
            ZeroPhaseFilter::new(&notch, vec![UNIT_SCALE; channel_count], Isa::detect_fastest())
        };
        let padded = start..start + frame_count;
        let whole = apply_filter(&mut create_filter(), &samples, padded.clone(), padded.clone());

        let mut filter = create_filter();
        apply_filter(&mut filter, &samples, 0..9000, 0..1);
        let block = start + offsets[0]..padded.end - offsets[1];
        let part = apply_filter(&mut filter, &samples, padded, block);
        prop_assert!(part == whole[offsets[0] as usize * channel_count..][..part.len()]);
    }

    #[test]
    fn notch_removes_its_frequency_and_passes_distant_ones(frequency in 0.02..0.1) {
        let mut filter = Filter::default();
        filter.add_notch(frequency);
        prop_assert!(measure_max_error(&filter, frequency, 0.0, 3) < 1e-6);
        prop_assert!(measure_max_error(&filter, 0.4, 1.0, 3) < 1e-4);
    }
}

#[test]
fn high_pass_filter_with_long_margins_halves_its_cutoff_frequency() {
    let cutoff = 0.0005;
    let mut filter = Filter::default();
    filter.add_butterworth(Band::HighPass(cutoff), 2);
    assert!(filter.margin_frames > 8000);
    assert!(measure_max_error(&filter, cutoff, 0.5, 17) < 1e-6);
}

#[test]
fn very_low_cutoff_and_harmonic_notches_keep_their_accuracy() {
    let band = Band::HighPass(2e-5);
    let mut filter = Filter::default();
    filter.add_butterworth(band, 4);
    let error = measure_max_error(&filter, 3e-5, compute_butterworth_gain(band, 4, 3e-5), 1);
    assert!(error < 1e-6, "{error}");

    let mut filter = Filter::default();
    for harmonic in 1..=5 {
        filter.add_notch(0.002 * f64::from(harmonic));
    }
    for frequency in [0.002, 0.006] {
        let error = measure_max_error(&filter, frequency, 0.0, 1);
        assert!(error < 1e-6, "{error} at {frequency}");
    }
}

#[test]
fn non_finite_samples_take_the_preceding_value_however_many_there_are() {
    let mut frames = vec![f32::NAN; 10_000];
    frames[2000] = 3.0;
    frames[5000] = 7.0;
    frames[9000] = f32::INFINITY;
    let identity = Filter::default();
    let mut filter = ZeroPhaseFilter::new(&identity, vec![UNIT_SCALE], Isa::detect_fastest());
    let output = apply_filter(&mut filter, &frames, 0..10_000, 0..10_000);
    let output: Vec<f32> = output.into_iter().step_by(1000).collect();
    assert_eq!(output, [3.0, 3.0, 3.0, 3.0, 3.0, 7.0, 7.0, 7.0, 7.0, 7.0]);
}

#[test]
fn float_band_pass_matches_the_general_filter_on_every_instruction_set() {
    const AMPLITUDE: f64 = 1000.0;
    for (sample_rate, channel_count) in [(25_000.0, 35), (7000.0, 32), (50_000.0, 3)] {
        let mut filter = Filter::default();
        filter.add_butterworth(Band::BandPass(300.0 / sample_rate, 3000.0 / sample_rate), 3);
        let margin = filter.margin_frames;
        let block = margin..margin + 300;
        let segment = 0..block.end + margin;
        // A slow wave and a chirp, on a DC offset.
        let samples: Vec<i16> = (0..segment.end as usize * channel_count)
            .map(|index| {
                let frame = (index / channel_count) as f64;
                let slow_wave = (frame / 500.0).sin();
                let chirp = (frame * frame / 9000.0 + (index % channel_count) as f64).sin();
                (DC_OFFSET + AMPLITUDE * (0.7 * slow_wave + 0.3 * chirp)) as i16
            })
            .collect();
        let scales: Vec<ChannelScale> = (0..channel_count)
            .map(|channel| ChannelScale {
                gain: 1.0 - channel as f64 / 20.0,
                ..UNIT_SCALE
            })
            .collect();
        let mut general = ZeroPhaseFilter::new(&filter, scales.clone(), Isa::detect_fastest());
        let expected = apply_filter(&mut general, &samples, segment.clone(), block.clone());

        let mut first_output = None;
        for isa in Isa::list_available() {
            let mut band_pass = FloatBandPass::new(&filter, isa).unwrap();
            assert_eq!(band_pass.find_input_frames(&block, &(0..block.end)), None);
            let frames = band_pass.find_input_frames(&block, &segment).unwrap();
            let mut actual = Vec::new();
            let input = select_frames(&samples, &frames, channel_count);
            band_pass.filter_frames(input.samples, &scales, &mut actual);
            assert_eq!(actual.len(), expected.len());
            for (actual, expected) in actual.iter().zip(&expected) {
                let error = f64::from(actual - expected).abs();
                assert!(
                    error < 1e-6 * AMPLITUDE,
                    "{actual} and {expected} at {sample_rate} Hz"
                );
            }
            assert_eq!(&actual, first_output.get_or_insert(actual.clone()));
        }
    }
}
