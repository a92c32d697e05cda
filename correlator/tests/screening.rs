//! Screening selects exactly the pairs, with exactly the values, that a back end gives.

use corral_common::{Sign, TileShape};
use corral_correlator::{
    Backend, BackendSample, ChannelBlock, CpuDevice, Device, Epilogue, MemoryReader, PairScreener,
    Precision, PreparedBlock, ScreenedSample, SelectedPair, StandardizedSum,
};
use corral_simd::{Isa, RealSliceMut};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const ROW_COUNT: usize = 192;
const COLUMN_COUNT: usize = 53;
const CHANNEL_COUNT: usize = ROW_COUNT + COLUMN_COUNT;
/// Covers partial steps, and the boundaries of segments, partial sums and blocks.
const FRAME_COUNTS: [usize; 9] = [17, 32, 61, 160, 163, 300, 513, 1024, 1200];
const SIGNS: [Sign; 3] = [Sign::Positive, Sign::Negative, Sign::Both];

/// Returns frames in [-1, 1]. Each column is a noisy copy of one row, or of its negative. The
/// waveforms include those that bring bytes and 16-bit sums to their limits.
fn generate_frames(frame_count: usize, seed: u64) -> Vec<f64> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut frames = Vec::new();
    for frame in 0..frame_count {
        let start = frames.len();
        for row in 0..ROW_COUNT {
            let noise: f64 = rng.random_range(-1.0..1.0);
            frames.push(match row % 24 {
                0 => noise.signum(),
                1 => noise.powi(15),
                2 if frame % 4 >= 2 => 0.0,
                3 if frame > frame_count / 4 => 0.01 * noise,
                _ if row == 4 => frame as f64 / frame_count as f64,
                _ if row == 5 => f64::from(frame == 0),
                _ if row == 6 => 0.25,
                _ => noise,
            });
        }
        for column in 0..COLUMN_COUNT {
            let noise_weight = (column % 7) as f64 / 10.0;
            let gain = if column % 3 == 0 { -1.0 } else { 1.0 } * (1.0 - noise_weight);
            let source = frames[start + column % ROW_COUNT];
            frames.push(gain * source + noise_weight * rng.random_range(-1.0..1.0));
        }
    }
    frames
}

/// Converts each sample with `convert`, which also receives its frame and channel.
fn convert_frames<T>(frames: &[f64], convert: impl Fn(f64, usize, usize) -> T) -> Vec<T> {
    let samples = frames.iter().enumerate();
    samples
        .map(|(index, &sample)| convert(sample, index / CHANNEL_COUNT, index % CHANNEL_COUNT))
        .collect()
}

fn split_blocks<T: Copy>(frames: &[T]) -> [(Vec<T>, usize); 2] {
    [0..ROW_COUNT, ROW_COUNT..CHANNEL_COUNT].map(|channels| {
        let frames = frames.chunks(CHANNEL_COUNT);
        let samples = frames.flat_map(|frame| frame[channels.clone()].to_vec());
        (samples.collect(), channels.len())
    })
}

fn correlate_tile<T>(backend: &mut dyn Backend<T>, frames: &[T], spans: &[usize]) -> Vec<f32> {
    let shape = TileShape::between(ROW_COUNT, COLUMN_COUNT);
    let mut sums = backend.create_sums(shape).unwrap();
    let mut reader = MemoryReader {
        frames,
        channel_count: CHANNEL_COUNT,
    };
    let mut start = 0;
    for &frame_count in spans {
        let end = start + frame_count as u64;
        backend
            .accumulate_span(&mut reader, start..end, &mut sums)
            .unwrap();
        start = end;
    }
    let mut values = vec![0.0; shape.pair_count()];
    let output = RealSliceMut::F32(&mut values);
    backend
        .apply_epilogue(Epilogue::Correlation, &mut sums, output)
        .unwrap();
    values
}

/// Screens `blocks` at thresholds that equal, or are just below, the strengths in `values`. Returns
/// the fraction of those thresholds for which the screener gave a result.
fn compare_selections(blocks: &[ChannelBlock; 2], values: &[f32], isa: Isa) -> f64 {
    let [rows, columns] = blocks
        .each_ref()
        .map(|block| PreparedBlock::new(block, isa));
    let mut screener = PairScreener::new(isa);
    let mut has_results = Vec::new();
    for sign in SIGNS {
        let mut strengths: Vec<f32> = values.iter().map(|&r| sign.strength(r)).collect();
        strengths.retain(|strength| !strength.is_nan());
        strengths.sort_by(|a, b| b.total_cmp(a));
        let ties = strengths[..14].iter().step_by(2);
        for threshold in ties.flat_map(|&tie| [tie, tie.next_down()]) {
            let expected: Vec<SelectedPair> = (0_u32..)
                .zip(values)
                .filter(|&(_, &value)| sign.strength(value) > threshold)
                .map(|(index, &value)| SelectedPair {
                    channels: [
                        index / COLUMN_COUNT as u32,
                        ROW_COUNT as u32 + index % COLUMN_COUNT as u32,
                    ],
                    value,
                })
                .collect();
            let actual = screener.select_pairs(&rows, &columns, sign, threshold);
            has_results.push(f64::from(actual.is_some()));
            if let Some(actual) = actual {
                assert_eq!(actual, expected, "{sign:?} > {threshold} on {}", isa.name());
            }
        }
    }
    has_results.iter().sum::<f64>() / has_results.len() as f64
}

fn compare_raw_selections<T>(frames: &[T], zero_offset: i32, isa: Isa) -> f64
where
    T: BackendSample + ScreenedSample + Copy,
{
    let precision = Precision {
        zero_offset,
        uses_f64: false,
    };
    let mut backend = T::create_backend(&CpuDevice(isa), precision, isa);
    let values = correlate_tile(&mut *backend, frames, &[frames.len() / CHANNEL_COUNT]);
    let blocks = split_blocks(frames)
        .map(|(frames, channel_count)| T::create_block(&frames, channel_count, zero_offset, isa));
    compare_selections(&blocks, &values, isa)
}

/// Returns the instruction set that `CORRAL_ISA` names, or else all that are available.
fn list_tested_isas() -> Vec<Isa> {
    match std::env::var("CORRAL_ISA") {
        Ok(name) => vec![Isa::select_by_name(Some(&name)).unwrap()],
        Err(_) => Isa::list_available(),
    }
}

/// Checks every frame count on every tested instruction set, and that screening rarely gives up.
fn assert_screening_is_exact<T>(zero_offset: i32, convert: impl Fn(f64, usize, usize) -> T)
where
    T: BackendSample + ScreenedSample + Copy,
{
    for (seed, frame_count) in (0..).zip(FRAME_COUNTS) {
        let frames = convert_frames(&generate_frames(frame_count, seed), &convert);
        for isa in list_tested_isas() {
            let fraction = compare_raw_selections(&frames, zero_offset, isa);
            assert!(
                fraction > 0.7,
                "{fraction} screened with {frame_count} frames"
            );
        }
    }
}

#[test]
fn integer_pairs_equal_those_of_the_backend() {
    assert_screening_is_exact(0, |sample, _, _| (sample * 32768.0) as i16);
    assert_screening_is_exact(0, |sample, _, _| (sample * 5.0 - 30_000.0) as i16);
    assert_screening_is_exact(32768, |sample, _, _| {
        (sample * 900.0 + 40_000.0).round() as f32
    });
    assert_screening_is_exact(0, |sample, _, _| (sample * 2e9) as i32);
}

#[test]
fn float_pairs_equal_those_of_the_backend() {
    assert_screening_is_exact(0, |sample, _, _| (sample + 1000.1) as f32);
    assert_screening_is_exact(0, |sample, _, _| (sample * 1e-6 + 1.1) as f32);
    assert_screening_is_exact(0, |sample, _, _| sample * 1e-9 + 0.1);
}

#[test]
fn non_finite_and_extreme_channels_are_handled_as_by_the_backend() {
    assert_screening_is_exact(0, |sample, frame, channel| match (channel, frame) {
        (7, 3) | (204, 0) => f32::NAN,
        (9, 0) | (244, 16) => f32::INFINITY,
        (21, _) => (sample * 3e38) as f32,
        _ => sample as f32,
    });
    assert_screening_is_exact(0, |sample, _, channel| match channel {
        14 => (sample * 1e-43) as f32,
        _ => sample as f32,
    });
    assert_screening_is_exact(0, |sample, _, channel| match channel {
        7 => sample * 1e200,
        14 => sample * 1e-161,
        ROW_COUNT => sample * 1e-200,
        _ => sample,
    });
}

#[test]
fn blocks_that_are_partly_integers_are_left_to_the_backend() {
    let frames = generate_frames(1200, 1);
    let is_integer_predicates: [fn(usize, usize) -> bool; 2] =
        [|frame, _| frame < 1024, |_, channel| channel < ROW_COUNT];
    for is_integer in is_integer_predicates {
        let frames = convert_frames(&frames, |sample, frame, channel| {
            let sample = (sample * 1000.0) as f32;
            if is_integer(frame, channel) {
                sample.round()
            } else {
                sample + 0.1
            }
        });
        assert_eq!(
            compare_raw_selections(&frames, 0, Isa::detect_fastest()),
            0.0
        );
    }
}

#[test]
fn preprocessed_spans_round_as_in_the_backend_and_invalid_channels_have_no_pairs() {
    let spans = [700, 1, 45, 154];
    let frames = convert_frames(&generate_frames(900, 2), |sample, _, _| sample as f32);
    for isa in Isa::list_available() {
        let mut backend = CpuDevice(isa).create_f32_backend(false);
        let mut values = correlate_tile(&mut *backend, &frames, &spans);
        for channel in [7, ROW_COUNT + 7] {
            TileShape::between(ROW_COUNT, COLUMN_COUNT).fill_nan(&mut values, channel);
        }
        let blocks = split_blocks(&frames).map(|(frames, channel_count)| {
            ChannelBlock::from_preprocessed(frames, spans.to_vec(), channel_count, vec![7])
        });
        assert_eq!(compare_selections(&blocks, &values, isa), 1.0);
    }
}

#[test]
fn low_threshold_is_left_to_the_backend() {
    let isa = Isa::detect_fastest();
    let [rows, columns] = split_blocks(&generate_frames(300, 3)).map(|(frames, channel_count)| {
        PreparedBlock::new(&f64::create_block(&frames, channel_count, 0, isa), isa)
    });
    assert!(rows.size_bytes() <= PreparedBlock::estimate_size_bytes(ROW_COUNT, 300));
    let pairs = PairScreener::new(isa).select_pairs(&rows, &columns, Sign::Positive, 0.0);
    assert_eq!(pairs, None);
}

/// Pearson's r by its definition.
fn compute_pearson(frames: &[f64], channels: [usize; 2]) -> f64 {
    let [x, y] = channels.map(|channel| {
        let series: Vec<f64> = frames
            .chunks(CHANNEL_COUNT)
            .map(|frame| frame[channel])
            .collect();
        let mean = series.iter().sum::<f64>() / series.len() as f64;
        Vec::from_iter(series.iter().map(|sample| sample - mean))
    });
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    dot(&x, &y) / (dot(&x, &x) * dot(&y, &y)).sqrt()
}

#[test]
fn correlation_sums_match_their_definition_for_any_division_into_blocks() {
    let frames = generate_frames(64, 4);
    let fastest = Isa::detect_fastest();
    let whole = f64::create_block(&frames, CHANNEL_COUNT, 0, fastest);
    let total = StandardizedSum::from_block(&whole, fastest);
    assert_eq!(total.channel_count, CHANNEL_COUNT as u64 - 1);
    let sums = total.sum_correlations(&whole, fastest);
    for (channel, sum) in sums.iter().enumerate() {
        let expected: f64 = (0..CHANNEL_COUNT)
            .filter(|&other| other != channel)
            .map(|other| compute_pearson(&frames, [channel, other]))
            .filter(|r| !r.is_nan())
            .sum();
        assert!(
            (sum - expected).abs() < 1e-7,
            "channel {channel}: {sum} != {expected}"
        );
    }
    for isa in Isa::list_available() {
        let blocks = split_blocks(&frames)
            .map(|(frames, channel_count)| f64::create_block(&frames, channel_count, 0, isa));
        let mut merged = StandardizedSum::default();
        for block in &blocks {
            merged.merge(&StandardizedSum::from_block(block, isa));
        }
        assert_eq!(merged, total);
        assert_eq!(
            blocks
                .map(|block| merged.sum_correlations(&block, isa))
                .concat(),
            sums
        );
    }
}
