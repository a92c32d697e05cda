use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::*;
use crate::dtype::{Dtype, Encoding};
use crate::storage::{SampleOrder, StoredArray, TableLayout};

fn create_table(times: &[f64]) -> StoredArray {
    let layout = TableLayout {
        row_count: times.len() as u64,
        column_count: 1,
        encoding: Encoding::little_endian(Dtype::Float64),
    };
    let bytes = bytemuck::cast_slice::<f64, u8>(times).to_vec();
    StoredArray::from_bytes(bytes, layout, SampleOrder::TimeMajor)
}

/// Returns the rate and the first frame after each gap.
fn infer_timing(seconds: impl Iterator<Item = f64>) -> (f64, Vec<u64>) {
    let seconds: Vec<f64> = seconds.collect();
    let (sample_rate, starts) = infer_rate_and_gaps(&create_table(&seconds)).unwrap();
    let frames = starts.iter().map(|start| start.frame).collect();
    (sample_rate.unwrap(), frames)
}

/// Returns a reproducible number between 0 and 1.
fn draw_uniform(seed: u64, index: u32) -> f64 {
    xxh3_64_with_seed(&index.to_le_bytes(), seed) as f64 / u64::MAX as f64
}

#[test]
fn timestamps_give_the_rate_and_each_gap() {
    let table = create_table(&[10.0, 10.25, 10.5, 10.75, 12.0, 12.25, 15.0]);
    let (sample_rate, segment_starts) = infer_rate_and_gaps(&table).unwrap();
    assert_eq!(sample_rate, Some(4.0));
    let expected = [(4, 2.0), (6, 5.0)].map(|(frame, seconds)| SegmentStart {
        frame,
        seconds: Some(seconds),
    });
    assert_eq!(segment_starts, expected);
}

#[test]
fn batches_are_not_gaps_but_a_lost_batch_is() {
    for step_in_batch in [0.0, 2e-5] {
        let get_arrival = |frame: u32| {
            1.6e9 + f64::from(frame / 120) * 0.48 + f64::from(frame % 120) * step_in_batch
        };
        assert_eq!(infer_timing((0..2000).map(get_arrival)), (250.0, vec![]));
        let frames = (0..2400).chain(2520..6000);
        assert_eq!(infer_timing(frames.map(get_arrival)), (250.0, vec![2400]));
    }
}

#[test]
fn missing_first_timestamp_is_extrapolated() {
    let mut seconds: Vec<f64> = (0..1000)
        .map(|frame| 5.0 + f64::from(frame) / 4.0)
        .collect();
    seconds[0] = f64::NAN;
    assert_eq!(find_start_time(&create_table(&seconds), 0.25).unwrap(), 5.0);
    assert_eq!(infer_timing(seconds.into_iter()), (4.0, vec![]));
}

#[test]
fn evenly_spaced_trials_are_segments() {
    for period_seconds in [0.11, 0.5, 30.0] {
        let seconds = (0..2000)
            .map(|frame| f64::from(frame / 100) * period_seconds + f64::from(frame % 100) / 1000.0);
        let expected_frames = (1..20).map(|trial| trial * 100).collect();
        assert_eq!(infer_timing(seconds), (1000.0, expected_frames));
    }
}

#[test]
fn stalled_host_and_rounded_timestamps_are_not_gaps() {
    let stalled = (0..5000).map(|frame| match frame {
        2400..2700 => 2.7,
        _ => f64::from(frame) / 1000.0,
    });
    assert_eq!(infer_timing(stalled).1, [0; 0]);
    let single_precision = (0..50_000).map(|frame| (3000.0 + f64::from(frame) / 30_000.0) as f32);
    assert_eq!(
        infer_timing(single_precision.map(f64::from)),
        (30_000.0, vec![])
    );
}

#[test]
fn clock_with_a_tick_longer_than_the_period_gives_the_rate_and_only_the_gap() {
    for (sample_rate, ticks_per_second) in
        [(1024.0, 1000.0), (1250.0, 1000.0), (30_000.0, 16_384.0)]
    {
        let seconds = (0..12_000).chain(12_500..20_000).map(|frame| {
            (f64::from(frame) / sample_rate * ticks_per_second).round() / ticks_per_second
        });
        assert_eq!(infer_timing(seconds), (sample_rate, vec![12_000]));
    }
}

/// Returns the mean step and the gaps that a text table's finder gives.
fn stream_timing(times: &[f64]) -> (f64, Vec<u64>) {
    let mut finder = GapFinder::new(ClockHints::default());
    times.iter().for_each(|&time| finder.add_row(time).unwrap());
    let timing = finder.finish().unwrap().unwrap();
    let frames = timing.segment_starts.iter().map(|start| start.frame);
    (timing.step, frames.collect())
}

/// Asserts the rate, to within 0.02%, and the gaps of `seconds` as a binary and as a text column.
#[track_caller]
fn assert_timing(seconds: &[f64], expected_rate: f64, expected_frames: &[u64]) {
    let (step, text_frames) = stream_timing(seconds);
    let binary_timing = infer_timing(seconds.iter().copied());
    for (sample_rate, frames) in [binary_timing, (step.recip(), text_frames)] {
        assert_eq!(frames, expected_frames, "{expected_rate} Hz");
        let error = (sample_rate / expected_rate - 1.0).abs();
        assert!(error < 2e-4, "{sample_rate} Hz, expected {expected_rate}");
    }
}

#[test]
fn rounding_to_milliseconds_gives_the_rate_and_only_the_gap() {
    let sample_rates = (500..1000).step_by(23).chain([700, 990, 999, 1001, 1010]);
    for sample_rate in sample_rates.map(f64::from) {
        let round_time = |frame: u32| (f64::from(frame) / sample_rate * 1e3).round() / 1e3;
        let contiguous: Vec<f64> = (0..12_000).map(round_time).collect();
        assert_timing(&contiguous, sample_rate, &[]);
        let paused: Vec<f64> = (0..5000).chain(5020..16_000).map(round_time).collect();
        assert_timing(&paused, sample_rate, &[5000]);

        let table = create_table(&paused);
        let starts = find_gaps_in_timestamps(&table, sample_rate.recip(), sample_rate).unwrap();
        let frames: Vec<u64> = starts.iter().map(|start| start.frame).collect();
        assert_eq!(frames, [5000], "stated rate of {sample_rate} Hz");
    }
}

#[test]
fn jitter_before_rounding_is_no_gap() {
    for sample_rate in [750.0, 900.0, 960.0, 990.0] {
        for jitter_milliseconds in [0.05, 0.3, 0.8] {
            let seconds: Vec<f64> = (0..16_000)
                .map(|frame| {
                    let delay = jitter_milliseconds * draw_uniform(1, frame);
                    (f64::from(frame) / sample_rate * 1e3 + delay).round() / 1e3
                })
                .collect();
            assert_timing(&seconds, sample_rate, &[]);
        }
    }
}

#[test]
fn randomly_lost_frames_are_not_rounding() {
    for lost_share in [0.001, 0.01, 0.08, 0.2] {
        let frames: Vec<u32> = (0..8000)
            .filter(|&frame| draw_uniform(2, frame) >= lost_share)
            .collect();
        let gap_frames: Vec<u64> = (1..frames.len())
            .filter(|&index| frames[index] > frames[index - 1] + 1)
            .map(|index| index as u64)
            .collect();
        let seconds: Vec<f64> = frames.iter().map(|&frame| f64::from(frame) / 1e3).collect();
        assert_timing(&seconds, 1000.0, &gap_frames);
    }
}

#[test]
fn wrong_timestamp_is_no_gap() {
    for wrong_seconds in [0.0, 1e4] {
        let mut seconds: Vec<f64> = (0..600)
            .chain(700..1000)
            .map(|frame| 5.0 + f64::from(frame) / 4.0)
            .collect();
        seconds[500] = wrong_seconds;
        assert_eq!(infer_timing(seconds.iter().copied()).1, [600]);
        assert_eq!(stream_timing(&seconds).1, [600]);
    }
}

#[test]
fn gap_after_counter_overflow_has_its_true_time() {
    let counter: Vec<f64> = (0..700)
        .chain(800..1000)
        .map(|frame| f64::from((i32::MAX - 100).wrapping_add(frame)))
        .collect();
    let expected = SegmentStart {
        frame: 700,
        seconds: Some(8.0),
    };
    let actual = find_gaps_in_timestamps(&create_table(&counter), 1.0, 100.0).unwrap();
    assert_eq!(actual, [expected]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn only_the_gap_is_found_among_jitter(
        seed: u64,
        jitter_frames in 0.0..3.0,
        is_exponential: bool,
        gap_frame in 500..2500_u32,
    ) {
        let seconds = (0..3000).map(|frame| {
            let uniform = draw_uniform(seed, frame);
            let delay = if is_exponential { -uniform.ln() / 2.0 } else { uniform };
            let gap_frames = if frame < gap_frame { 0.0 } else { 40.0 };
            (f64::from(frame) + gap_frames + delay * jitter_frames) / 500.0
        });
        prop_assert_eq!(infer_timing(seconds), (500.0, vec![u64::from(gap_frame)]));
    }

    #[test]
    fn every_lost_frame_of_a_counter_is_a_gap(
        gap_frames in prop::collection::btree_set(1..3000_u64, 0..200),
    ) {
        let counter: Vec<f64> = (0..3000)
            .map(|frame| (frame + gap_frames.range(..=frame).count() as u64) as f64)
            .collect();
        let starts = find_gaps_in_timestamps(&create_table(&counter), 1.0, 1.0).unwrap();
        prop_assert!(starts.iter().map(|start| start.frame).eq(gap_frames));
    }
}
