//! Compares the CPU back end and the sliding aggregator with `i128` and two-pass `f64` arithmetic.

use std::ops::Range;

use anyhow::Result;
use corral_common::{TileShape, iterate_pairs};
use corral_correlator::{
    Backend, BackendSample, ChannelDefect, CpuDevice, Device, Epilogue, FrameReader, MemoryReader,
    Precision, SlidingAggregator, SpanAccumulator, Sums, Windowing, count_sliding_sums,
    run_self_test,
};
use corral_simd::{Isa, RealSliceMut};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Half a unit in the last place of an `f32` below 1, which is the only rounding of exact sums.
const INTEGER_TOLERANCE: f64 = 3.1e-8;
const FLOAT_TOLERANCE: f64 = 1e-6;

/// Returns the expected correlations of frames with the given channel count.
type Oracle<T> = fn(&[T], usize) -> Vec<f64>;

fn extract_channel<T: Copy>(frames: &[T], channel_count: usize, channel: usize) -> Vec<T> {
    frames
        .iter()
        .skip(channel)
        .step_by(channel_count)
        .copied()
        .collect()
}

/// Returns each pair's correlation. `covariance` may return any fixed multiple of the covariance.
fn normalize_covariances(
    channel_count: usize,
    covariance: impl Fn(usize, usize) -> f64,
) -> Vec<f64> {
    let norms: Vec<f64> = (0..channel_count)
        .map(|i| covariance(i, i).sqrt())
        .collect();
    iterate_pairs(channel_count)
        .map(|[i, j]| covariance(i, j) / norms[i] / norms[j])
        .collect()
}

fn correlate_in_i128(frames: &[i16], channel_count: usize) -> Vec<f64> {
    let frame_count = (frames.len() / channel_count) as i128;
    let channels: Vec<Vec<i16>> = (0..channel_count)
        .map(|channel| extract_channel(frames, channel_count, channel))
        .collect();
    let sums: Vec<i128> = channels
        .iter()
        .map(|samples| samples.iter().copied().map(i128::from).sum())
        .collect();
    normalize_covariances(channel_count, |i, j| {
        let products = channels[i]
            .iter()
            .zip(&channels[j])
            .map(|(&x, &y)| i128::from(x) * i128::from(y));
        (frame_count * products.sum::<i128>() - sums[i] * sums[j]) as f64
    })
}

fn correlate_in_f64<T: Copy + Into<f64>>(frames: &[T], channel_count: usize) -> Vec<f64> {
    let center_channel = |channel| -> Vec<f64> {
        let samples = extract_channel(frames, channel_count, channel);
        let differences: Vec<f64> = samples
            .iter()
            .map(|&x| x.into() - samples[0].into())
            .collect();
        let mean = differences.iter().sum::<f64>() / differences.len() as f64;
        differences.iter().map(|x| x - mean).collect()
    };
    let channels: Vec<Vec<f64>> = (0..channel_count).map(center_channel).collect();
    normalize_covariances(channel_count, |i, j| {
        channels[i]
            .iter()
            .zip(&channels[j])
            .map(|(x, y)| x * y)
            .sum()
    })
}

fn assert_close(actual: &[f32], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (pair, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
        let is_close = (f64::from(actual) - expected).abs() <= tolerance && actual.abs() <= 1.0;
        let both_nan = actual.is_nan() && expected.is_nan();
        assert!(
            is_close || both_nan,
            "pair {pair} is {actual}, expected {expected}"
        );
    }
}

fn to_bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn to_f32(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

/// The CPU back end, joined to frames in memory.
struct TestAccumulator<'a, T: BackendSample> {
    backend: Box<dyn Backend<T>>,
    reader: MemoryReader<'a, T>,
    shape: TileShape,
}

impl<'a, T: BackendSample> TestAccumulator<'a, T> {
    fn new(frames: &'a [T], channel_count: usize) -> Self {
        Self::with_isa(frames, channel_count, Isa::detect_fastest())
    }

    fn with_isa(frames: &'a [T], channel_count: usize, isa: Isa) -> Self {
        Self {
            backend: T::create_backend(&CpuDevice(isa), Precision::default(), isa),
            reader: MemoryReader {
                frames,
                channel_count,
            },
            shape: channel_count.into(),
        }
    }

    fn frame_count(&self) -> u64 {
        (self.reader.frames.len() / self.reader.channel_count) as u64
    }

    fn sum_span(&mut self, span: Range<u64>) -> Sums {
        let mut sums = self.create_sums().unwrap();
        self.accumulate_span(span, &mut sums).unwrap();
        sums
    }

    fn export_span(&mut self, span: Range<u64>) -> Vec<u8> {
        let mut sums = self.sum_span(span);
        let mut bytes = Vec::new();
        self.backend.export_sums(&mut sums, &mut bytes).unwrap();
        bytes
    }

    fn correlate_sums(&mut self, sums: &mut Sums) -> (Vec<f32>, Vec<(usize, ChannelDefect)>) {
        let mut correlations = vec![0.0; self.shape.pair_count()];
        let output = RealSliceMut::F32(&mut correlations);
        let defects = self
            .backend
            .apply_epilogue(Epilogue::Correlation, sums, output)
            .unwrap();
        (correlations, defects)
    }

    fn correlate_all_frames(&mut self) -> Vec<f32> {
        let mut sums = self.sum_span(0..self.frame_count());
        self.correlate_sums(&mut sums).0
    }

    fn correlate_window(
        &mut self,
        aggregator: &mut SlidingAggregator<Sums>,
        window_index: u64,
    ) -> Vec<f32> {
        let sums = aggregator.aggregate_window(window_index, self).unwrap();
        self.correlate_sums(sums).0
    }
}

impl<T: BackendSample> SpanAccumulator for TestAccumulator<'_, T> {
    type Sums = Sums;

    fn create_sums(&mut self) -> Result<Sums> {
        self.backend.create_sums(self.shape)
    }

    fn clear_sums(&mut self, sums: &mut Sums) -> Result<()> {
        self.backend.clear_sums(sums)
    }

    fn accumulate_span(&mut self, span: Range<u64>, sums: &mut Sums) -> Result<()> {
        self.backend.accumulate_span(&mut self.reader, span, sums)
    }

    fn merge_sums(&mut self, source: &Sums, target: &mut Sums) -> Result<()> {
        self.backend.merge_sums(source, target)
    }
}

/// Generates channels with amplitudes of up to `max_amplitude_bits` bits. Some are constant at a
/// limit of `i16`, and some alternate between both limits.
fn generate_integers(
    seed: u64,
    channel_count: usize,
    frame_count: usize,
    max_amplitude_bits: u32,
) -> Vec<i16> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut frames = vec![0; channel_count * frame_count];
    for channel in 0..channel_count {
        let waveform = rng.random_range(0..40);
        let offset = i32::from(rng.random::<i16>());
        let amplitude: i32 = 1 << rng.random_range(0..=max_amplitude_bits);
        for frame in 0..frame_count {
            frames[frame * channel_count + channel] = match waveform {
                0 => i16::MIN,
                1 => i16::MAX,
                2..6 if max_amplitude_bits > 14 => [i16::MIN, i16::MAX][frame / 3 % 2],
                _ => {
                    (offset + rng.random_range(-amplitude..=amplitude)).clamp(-32768, 32767) as i16
                }
            };
        }
    }
    frames
}

/// Generates strongly correlated channels with large offsets, multiplied by `unit`.
fn generate_floats(seed: u64, channel_count: usize, frame_count: usize, unit: f64) -> Vec<f64> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let offsets: Vec<f64> = (0..channel_count)
        .map(|_| rng.random_range(-8000.0..8000.0))
        .collect();
    let mut random_walk = 0.0;
    let mut frames = Vec::new();
    for _ in 0..frame_count {
        random_walk += rng.random_range(-1.0..1.0);
        for offset in &offsets {
            frames.push(unit * (offset + random_walk * offset.cos() + rng.random::<f64>()));
        }
    }
    frames
}

/// Asserts that the correlations match `oracle`, and that they and the exported sums are identical
/// on every instruction set.
fn assert_correct_on_every_isa<T: BackendSample>(
    frames: &[T],
    channel_count: usize,
    oracle: Oracle<T>,
    tolerance: f64,
) {
    let mut fastest = TestAccumulator::<T>::new(frames, channel_count);
    let span = 0..fastest.frame_count();
    let correlations = fastest.correlate_all_frames();
    let exported = fastest.export_span(span.clone());
    assert_close(&correlations, &oracle(frames, channel_count), tolerance);
    for isa in Isa::list_available().into_iter().skip(1) {
        let mut accumulator = TestAccumulator::<T>::with_isa(frames, channel_count, isa);
        assert_eq!(
            to_bits(&accumulator.correlate_all_frames()),
            to_bits(&correlations),
            "{isa:?}"
        );
        assert!(
            accumulator.export_span(span.clone()) == exported,
            "exported sums differ on {isa:?}"
        );
    }
}

/// Slides over every window. Asserts that a sample of them match `oracle`, and are identical when
/// the preceding windows are skipped.
fn assert_sliding_is_correct<T: BackendSample>(
    frames: &[T],
    channel_count: usize,
    windowing: Windowing,
    oracle: Oracle<T>,
    tolerance: f64,
) {
    let mut accumulator = TestAccumulator::<T>::new(frames, channel_count);
    let sums_bytes = T::compute_sums_bytes(channel_count.into()) as u64;
    let mut consecutive = SlidingAggregator::new(windowing, sums_bytes);
    let mut skipping = SlidingAggregator::new(windowing, sums_bytes);
    let sampling_period = 1 + windowing.window_count() / 12;
    for window_index in 0..windowing.window_count() {
        let correlations = accumulator.correlate_window(&mut consecutive, window_index);
        if window_index % sampling_period >= 2 {
            continue;
        }
        let window_frames = accumulator
            .reader
            .read_frames(windowing.span(window_index))
            .unwrap();
        assert_close(
            &correlations,
            &oracle(window_frames, channel_count),
            tolerance,
        );
        let after_skipping = accumulator.correlate_window(&mut skipping, window_index);
        assert_eq!(
            to_bits(&correlations),
            to_bits(&after_skipping),
            "window {window_index}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(2009),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn integer_results_match_i128_and_are_identical_on_every_isa(
        seed: u64,
        channel_count in 1..=200usize,
        frame_count in 2..2600usize,
        amplitude_bits in 0..=16u32,
    ) {
        let frames = generate_integers(seed, channel_count, frame_count, amplitude_bits);
        assert_correct_on_every_isa::<i16>(
            &frames, channel_count, correlate_in_i128, INTEGER_TOLERANCE,
        );
    }

    #[test]
    fn float_results_in_any_unit_match_f64_and_are_identical_on_every_isa(
        seed: u64,
        channel_count in 1..=70usize,
        frame_count in 2..2600usize,
        unit_exponent in -30..30i32,
    ) {
        let frames = generate_floats(seed, channel_count, frame_count, 10f64.powi(unit_exponent));
        assert_correct_on_every_isa::<f64>(
            &frames, channel_count, correlate_in_f64, FLOAT_TOLERANCE,
        );
        assert_correct_on_every_isa::<f32>(
            &to_f32(&frames), channel_count, correlate_in_f64, FLOAT_TOLERANCE,
        );
    }

    #[test]
    fn window_is_correct_and_independent_of_where_sliding_started(
        seed: u64,
        channel_count in 2..20usize,
        length in 2..1500u64,
        step in prop_oneof![1..40u64, 1..2000u64],
    ) {
        let frame_count = length + (45 * step).max(2 * length).min(9000);
        let windowing = Windowing::new(length, step, frame_count).unwrap();
        let frames = generate_integers(seed, channel_count, frame_count as usize, 16);
        assert_sliding_is_correct::<i16>(
            &frames, channel_count, windowing, correlate_in_i128, INTEGER_TOLERANCE,
        );
        let frames = generate_floats(seed, channel_count, frame_count as usize, 1e-7);
        assert_sliding_is_correct::<f64>(
            &frames, channel_count, windowing, correlate_in_f64, FLOAT_TOLERANCE,
        );
    }
}

#[test]
fn windows_are_correct_when_suffixes_are_recomputed() {
    let channel_count = 150;
    let windowing = Windowing::new(1003, 2, 3100).unwrap();
    let sums_bytes = i16::compute_sums_bytes(channel_count.into()) as u64;
    let sums_count = count_sliding_sums(windowing, sums_bytes);
    assert!(
        sums_count < 3 * (windowing.length() / windowing.step()).isqrt(),
        "{sums_count} sums are stored"
    );

    let frames = generate_integers(1, channel_count, 3100, 16);
    assert_sliding_is_correct::<i16>(
        &frames,
        channel_count,
        windowing,
        correlate_in_i128,
        INTEGER_TOLERANCE,
    );
    let frames = generate_floats(1, channel_count, 3100, 1.0);
    assert_sliding_is_correct::<f64>(
        &frames,
        channel_count,
        windowing,
        correlate_in_f64,
        FLOAT_TOLERANCE,
    );
}

/// An accumulator whose sums are frame counts.
#[derive(Default)]
struct FrameCounter {
    read_frame_count: u64,
    allocation_count: u64,
}

impl SpanAccumulator for FrameCounter {
    type Sums = u64;

    fn create_sums(&mut self) -> Result<u64> {
        self.allocation_count += 1;
        Ok(0)
    }

    fn clear_sums(&mut self, sums: &mut u64) -> Result<()> {
        *sums = 0;
        Ok(())
    }

    fn accumulate_span(&mut self, span: Range<u64>, sums: &mut u64) -> Result<()> {
        self.read_frame_count += span.end - span.start;
        *sums += span.end - span.start;
        Ok(())
    }

    fn merge_sums(&mut self, source: &u64, target: &mut u64) -> Result<()> {
        *target += source;
        Ok(())
    }
}

#[test]
fn sliding_reads_each_frame_at_most_twice_and_stays_within_its_memory_estimate() {
    let sums_bytes = i16::compute_sums_bytes(60.into()) as u64;
    for (step, max_reads_per_frame) in [(7000, 1), (1000, 1), (3, 2)] {
        let windowing = Windowing::new(20_000, step, 50_000).unwrap();
        let mut aggregator = SlidingAggregator::new(windowing, sums_bytes);
        let mut counter = FrameCounter::default();
        for window_index in 0..windowing.window_count() {
            assert_eq!(
                *aggregator
                    .aggregate_window(window_index, &mut counter)
                    .unwrap(),
                20_000
            );
        }
        let FrameCounter {
            read_frame_count,
            allocation_count,
        } = counter;
        assert!(
            read_frame_count <= max_reads_per_frame * 50_000,
            "step {step}: {read_frame_count} frames read"
        );
        assert!(
            allocation_count <= count_sliding_sums(windowing, sums_bytes),
            "step {step}: {allocation_count} sums allocated"
        );
    }
}

#[test]
fn rectangular_tile_equals_the_same_pairs_of_the_whole_matrix() {
    let frames = generate_floats(6, 53, 700, 1.0);
    let mut accumulator = TestAccumulator::<f64>::new(&frames, 53);
    let whole = accumulator.correlate_all_frames();
    let expected: Vec<f32> = iterate_pairs(53)
        .zip(whole)
        .filter(|&([row, column], _)| row < 32 && column >= 32)
        .map(|(_, value)| value)
        .collect();
    accumulator.shape = TileShape::between(32, 21);
    assert_eq!(
        to_bits(&accumulator.correlate_all_frames()),
        to_bits(&expected)
    );
}

#[test]
fn wide_samples_that_fit_in_16_bits_give_the_integer_result() {
    let samples = generate_integers(4, 7, 9000, 16);
    let expected = TestAccumulator::<i16>::new(&samples, 7).correlate_all_frames();

    let as_i32: Vec<i32> = samples.iter().copied().map(i32::from).collect();
    let actual = TestAccumulator::<i32>::new(&as_i32, 7).correlate_all_frames();
    assert_eq!(to_bits(&actual), to_bits(&expected));

    let as_f32: Vec<f32> = samples.iter().copied().map(f32::from).collect();
    let actual = TestAccumulator::<f32>::new(&as_f32, 7).correlate_all_frames();
    assert_eq!(to_bits(&actual), to_bits(&expected));
}

/// Returns 9,000 frames of 7 channels in which only `outlier` is not a 16-bit integer.
fn generate_frames_with_outlier<T: From<i16>>(outlier: T) -> Vec<T> {
    let mut frames: Vec<T> = generate_integers(4, 7, 9000, 16)
        .into_iter()
        .map(T::from)
        .collect();
    frames[4000 * 7 + 2] = outlier;
    frames
}

#[test]
fn windows_are_correct_around_a_sample_that_exceeds_16_bits() {
    let windowing = Windowing::new(2500, 700, 9000).unwrap();
    for outlier in [32768, -32769, 65536 + 5, i32::MIN] {
        let frames = generate_frames_with_outlier(outlier);
        assert_sliding_is_correct::<i32>(&frames, 7, windowing, correlate_in_f64, FLOAT_TOLERANCE);
    }
    for outlier in [0.5, 65541.0, f64::NAN] {
        let frames = generate_frames_with_outlier(outlier);
        assert_sliding_is_correct::<f64>(&frames, 7, windowing, correlate_in_f64, FLOAT_TOLERANCE);
    }
}

#[test]
fn exported_sums_of_either_representation_can_be_imported_and_merged() {
    for outlier in [0.5, 65541.0, f64::NAN] {
        let frames = generate_frames_with_outlier(outlier);
        let mut accumulator = TestAccumulator::<f64>::new(&frames, 7);
        let mut total = accumulator.create_sums().unwrap();
        let mut imported = accumulator.create_sums().unwrap();
        // Only the middle span contains the outlier, so only its sums are floating-point.
        for span in [0..3000, 3000..6000, 6000..9000] {
            let bytes = accumulator.export_span(span);
            assert_eq!(bytes.len(), f64::compute_sums_bytes(7.into()));
            let mut remaining = &bytes[..];
            let mut read_exact =
                |buffer: &mut [u8]| Ok(std::io::Read::read_exact(&mut remaining, buffer)?);
            accumulator
                .backend
                .import_sums(&mut read_exact, &mut imported)
                .unwrap();
            accumulator.merge_sums(&imported, &mut total).unwrap();
        }
        let (correlations, _) = accumulator.correlate_sums(&mut total);
        assert_close(
            &correlations,
            &correlate_in_f64(&frames, 7),
            FLOAT_TOLERANCE,
        );
    }
}

#[test]
fn worst_case_samples_for_the_coarse_estimates_remain_exact() {
    // Each sample is at one end of its high byte's range, on the side where all errors accumulate.
    for high_byte in [127, 90, 64, 45, 32, 20] {
        let mut frames = Vec::new();
        for frame in 0..5003 {
            for channel in 0..4 {
                let is_positive = frame % 2 == channel % 2;
                let mut sample = if is_positive {
                    256 * high_byte
                } else {
                    -256 * high_byte - 256
                };
                if is_positive == (channel < 2) {
                    sample += 255;
                }
                if frame % 1000 == channel {
                    sample += if is_positive { -9000 } else { 9000 };
                }
                frames.push(sample as i16);
            }
        }
        assert_correct_on_every_isa::<i16>(&frames, 4, correlate_in_i128, 1e-7);
    }
}

#[test]
fn covariances_that_overflow_64_bits_remain_exact() {
    // Full-scale square waves, whose variance times n² is about 2^66.
    let frames: Vec<i16> = (0..300_001)
        .flat_map(|frame| [3, 5, 9].map(|period| [i16::MIN, i16::MAX][frame / period % 2]))
        .collect();
    let correlations = TestAccumulator::<i16>::new(&frames, 3).correlate_all_frames();
    assert_close(
        &correlations,
        &correlate_in_i128(&frames, 3),
        INTEGER_TOLERANCE,
    );
}

#[test]
fn extreme_sample_affects_only_its_own_channel_and_windows() {
    let windowing = Windowing::new(1000, 300, 6000).unwrap();
    for extreme in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, f32::MAX] {
        let mut frames = to_f32(&generate_floats(3, 4, 6000, 1.0));
        frames[2500 * 4 + 1] = extreme;
        assert_sliding_is_correct::<f32>(&frames, 4, windowing, correlate_in_f64, FLOAT_TOLERANCE);
    }
}

#[test]
fn constant_and_non_finite_channels_are_distinguished() {
    let frames: Vec<f32> = (0..2000_i16)
        .map(f32::from)
        .flat_map(|time| [time, 0.1, 1.0 / (time - 7.0), -time])
        .collect();
    let mut accumulator = TestAccumulator::<f32>::new(&frames, 4);
    let mut sums = accumulator.sum_span(0..2000);
    let (correlations, defects) = accumulator.correlate_sums(&mut sums);
    assert_eq!(
        defects,
        [(1, ChannelDefect::Constant), (2, ChannelDefect::NonFinite)]
    );
    let mut expected = [f64::NAN; 6];
    expected[2] = -1.0;
    assert_close(&correlations, &expected, 1e-7);
}

#[test]
fn shifted_window_equals_its_rotated_frames() {
    let device = CpuDevice(Isa::detect_fastest());
    let mut rng = SmallRng::seed_from_u64(5);
    for (channel_count, frame_count) in [(2, 3), (7, 129), (8, 128), (19, 2500)] {
        let mut series: Vec<Vec<i16>> = (0..channel_count)
            .map(|_| (0..frame_count).map(|_| rng.random()).collect())
            .collect();
        let shifts: Vec<u64> = series
            .iter()
            .map(|_| rng.random_range(0..frame_count as u64))
            .collect();
        let mut correlator = device.create_shift_correlator(channel_count.into());
        let mut copy_series = |channel: usize, target: &mut [i16]| {
            target.copy_from_slice(&series[channel]);
            true
        };
        assert!(
            correlator
                .load_window(frame_count, &mut copy_series)
                .unwrap()
        );
        let mut actual = vec![0.0; iterate_pairs(channel_count).count()];
        correlator
            .correlate_shifted(&shifts, &mut actual, &|| Ok(()))
            .unwrap();

        for (samples, &shift) in series.iter_mut().zip(&shifts) {
            samples.rotate_right(shift as usize);
        }
        let frames: Vec<i16> = (0..frame_count)
            .flat_map(|frame| series.iter().map(move |samples| samples[frame]))
            .collect();
        assert_close(
            &to_f32(&actual),
            &correlate_in_i128(&frames, channel_count),
            INTEGER_TOLERANCE,
        );
    }
}

#[test]
fn every_isa_passes_the_self_test() {
    for isa in Isa::list_available() {
        assert!(run_self_test(isa), "{isa:?}");
    }
}
