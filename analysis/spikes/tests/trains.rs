//! Tests spike detection and the STTC against brute force.

use corral_common::{Sign, TileShape, count_pairs, iterate_pairs};
use corral_simd::Isa;
use corral_spikes::{
    COPIES_PER_SWEEP, SHIFT_COUNT, ShiftedSttc, Spike, SpikeDetector, Threshold, WaveformExtent,
    compute_sttc, list_pair_blocks,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const WINDOW_LENGTH: u64 = 200;
const CHANNEL_COUNT: usize = 5;

#[test]
fn deeper_of_close_troughs_is_kept_and_flat_trough_is_reported_at_its_midpoint() {
    let samples: [i16; _] = [-9, 0, -4, 0, -6, -5, 0, 0, 0, -3, -3, -3, 0, -2, 0, 0, -8];
    let mut detector = SpikeDetector::new(&[Threshold::new(0.0, 3.0, Sign::Negative)], None, 100);
    detector.push_frames(&samples, Isa::detect_fastest());
    assert_eq!(detector.find_spikes(3, 0..999), [[104, 0], [110, 0]]);
    assert_eq!(detector.find_spikes(2, 0..110), [[102, 0], [104, 0]]);
}

fn extract_train(spikes: &[Spike], channel: usize) -> Vec<u64> {
    spikes
        .iter()
        .filter(|&&[_, spike_channel]| spike_channel == channel as u64)
        .map(|&[time, _]| time)
        .collect()
}

/// Returns one of the STTC's two terms, by testing every spike and every frame.
fn compute_term_by_brute_force(train: &[u64], other_train: &[u64], tolerance: u64) -> f64 {
    let is_coincident = |time: &&u64| {
        other_train
            .iter()
            .any(|other| time.abs_diff(*other) <= tolerance)
    };
    let is_tiled = |&frame: &u64| {
        other_train
            .iter()
            .any(|&time| time <= frame + tolerance && frame < time + tolerance)
    };
    let coincident = train.iter().filter(is_coincident).count() as f64 / train.len() as f64;
    let tiled = (0..WINDOW_LENGTH).filter(is_tiled).count() as f64 / WINDOW_LENGTH as f64;
    if coincident == 1.0 && tiled == 1.0 {
        1.0
    } else {
        (coincident - tiled) / (1.0 - coincident * tiled)
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn detector_matches_brute_force_for_any_division_of_the_frames(
        samples in prop::collection::vec(-1.0..1.0_f32, 2100),
        channel_count in prop::sample::select(vec![3, 21, 35]),
        sign in prop::sample::select(vec![Sign::Negative, Sign::Positive, Sign::Both]),
        frames_per_push in 1..40_usize,
    ) {
        let extent = WaveformExtent { leading_frames: 3, trailing_frames: 5 };
        let thresholds = vec![Threshold::new(0.0, 0.875, sign); channel_count];
        let mut detector = SpikeDetector::new(&thresholds, Some(extent), 100);
        for frames in samples.chunks(frames_per_push * channel_count) {
            detector.push_frames(frames, Isa::detect_fastest());
        }
        let frame_count = samples.len() / channel_count;
        let mut expected = Vec::new();
        for index in channel_count..samples.len() - channel_count {
            let [previous, current, next] = [index - channel_count, index, index + channel_count]
                .map(|index| sign.strength(samples[index]));
            if current >= 0.875 && current > previous.max(next) {
                let frame = index / channel_count;
                let spike = [100 + frame as u64, (index % channel_count) as u64];
                let waveform = (3..frame_count - 5).contains(&frame).then(|| {
                    let series = samples[index - 3 * channel_count..].iter().step_by(channel_count);
                    Vec::from_iter(series.copied().take(9))
                });
                prop_assert_eq!(detector.get_waveform(spike), waveform.as_deref());
                expected.push(spike);
            }
        }
        prop_assert_eq!(detector.find_spikes(1, 0..999), expected);
    }

    #[test]
    fn sttc_matches_brute_force(
        mut spikes in prop::collection::vec([0..WINDOW_LENGTH, 0..CHANNEL_COUNT as u64], 0..60),
        tolerance in 0..70_u64,
    ) {
        spikes.sort_unstable();
        let mut coefficients = vec![0.0; count_pairs(CHANNEL_COUNT)];
        compute_sttc(&spikes, CHANNEL_COUNT.into(), WINDOW_LENGTH, tolerance, &mut coefficients);
        for (pair, actual) in iterate_pairs(CHANNEL_COUNT).zip(coefficients) {
            let [a, b] = pair.map(|channel| extract_train(&spikes, channel));
            let forward = compute_term_by_brute_force(&a, &b, tolerance);
            let backward = compute_term_by_brute_force(&b, &a, tolerance);
            let expected = (forward + backward) / 2.0;
            let is_close = (actual - expected).abs() < 1e-12;
            let both_nan = actual.is_nan() && expected.is_nan();
            prop_assert!(is_close || both_nan, "pair {pair:?} is {actual}, expected {expected}");
        }
    }
}

/// Returns the term of the spikes of `train` after a circular `shift`, against those of `other`.
fn compute_shifted_term(
    train: &[u64],
    other: &[u64],
    shift: u64,
    length: u64,
    tolerance: u64,
) -> f64 {
    let is_coincident = |time: &&u64| {
        let shifted = (*time + shift) % length;
        other
            .iter()
            .any(|other_time| other_time.abs_diff(shifted) <= tolerance)
    };
    let coincident = train.iter().filter(is_coincident).count() as f64 / train.len() as f64;
    let mut tiled_frames = Vec::new();
    for time in other {
        tiled_frames.extend(time.saturating_sub(tolerance)..length.min(time + tolerance));
    }
    tiled_frames.sort_unstable();
    tiled_frames.dedup();
    let tiled = tiled_frames.len() as f64 / length as f64;
    if coincident * tiled == 1.0 {
        1.0
    } else {
        (coincident - tiled) / (1.0 - coincident * tiled)
    }
}

#[test]
fn shifted_sttc_matches_brute_force_in_every_block() {
    let scramble = |value: u64| value.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) >> 8;
    // The cases have: more spikes than a byte counts, tiles that cover the window, several masks and
    // blocks, and a rectangle.
    for (shape, spike_count, length, tolerance) in [
        (TileShape::from(2), 300, 2 * SHIFT_COUNT, 9),
        (TileShape::from(4), 3, 7, 50),
        (TileShape::from(3), 20, 100, 0),
        (TileShape::from(330), 4, 60, 2),
        (TileShape::between(80, 70), 6, 5003, 40),
    ] {
        let channel_count = shape.channel_count() as u64;
        let create_spike = |index| [scramble(index) % length, index % channel_count];
        let mut spikes = Vec::from_iter((0..spike_count * channel_count).map(create_spike));
        spikes.sort_unstable();
        let create_shifts = |channel| {
            std::array::from_fn(|copy| (scramble(channel * copy as u64) % SHIFT_COUNT) as u16)
        };
        let shifts: Vec<[u16; COPIES_PER_SWEEP]> = (0..channel_count).map(create_shifts).collect();
        let mut pair_count = 0;
        for block @ [rows, columns] in &list_pair_blocks(shape) {
            let mut sttc = ShiftedSttc::new(&spikes, block, length, tolerance);
            sttc.sweep_copies(&shifts, Isa::detect_fastest());
            let list_pairs = |row| columns.clone().map(move |column| (row, column));
            let pairs = Vec::from_iter(
                rows.clone()
                    .flat_map(list_pairs)
                    .filter(|(row, column)| row < column),
            );
            pair_count += pairs.len();
            for &(row, column) in pairs.iter().step_by(1 + pairs.len() / 150) {
                let [first, second] = [row, column].map(|channel| extract_train(&spikes, channel));
                for (copy, actual) in sttc
                    .compute_coefficients(row, column)
                    .into_iter()
                    .enumerate()
                {
                    let segments = (SHIFT_COUNT + u64::from(shifts[row][copy])
                        - u64::from(shifts[column][copy]))
                        % SHIFT_COUNT;
                    let shift = ((segments * length) as f64 / SHIFT_COUNT as f64).round() as u64;
                    let expected =
                        (compute_shifted_term(&first, &second, shift, length, tolerance)
                            + compute_shifted_term(
                                &second,
                                &first,
                                length - shift,
                                length,
                                tolerance,
                            ))
                            / 2.0;
                    assert_eq!(
                        actual, expected,
                        "{shape:?}: ({row}, {column}), copy {copy}"
                    );
                }
            }
        }
        assert_eq!(pair_count, shape.pair_count());
    }
}
