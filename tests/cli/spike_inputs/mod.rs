//! The observed span, trials and wells of spike times, and the formats that state them.

mod detected;
mod nwb;
mod phy;
mod plates;
mod span;
mod tables;

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::harness::TestDirectory;
use crate::oracle::iter_pairs;

/// The default `--dt`, in seconds.
const TOLERANCE: f64 = 0.005;

/// Returns sorted, independent trains of times in `span`, in seconds.
fn generate_trains(train_count: usize, spike_count: usize, span: Range<f64>) -> Vec<Vec<f64>> {
    let mut rng = SmallRng::seed_from_u64(span.end.to_bits());
    let generate_train = |_| {
        let times = (0..spike_count).map(|_| rng.random_range(span.clone()));
        let mut times: Vec<f64> = times.collect();
        times.sort_by(f64::total_cmp);
        times
    };
    (0..train_count).map(generate_train).collect()
}

/// Formats one row for each spike. `format_row` takes a train's index and a time.
fn format_rows(trains: &[Vec<f64>], format_row: impl Fn(usize, f64) -> String) -> String {
    let mut text = String::new();
    for (index, times) in trains.iter().enumerate() {
        for &time in times {
            text += &format_row(index, time);
            text.push('\n');
        }
    }
    text
}

/// Returns the times of the first and the last spike.
fn find_extent(trains: &[Vec<f64>]) -> Range<f64> {
    let times = trains.iter().flatten().copied();
    times.clone().fold(f64::MAX, f64::min)..times.fold(f64::MIN, f64::max)
}

/// Returns each pair's STTC in the closed interval `span`, by Cutts and Eglen's definition.
fn compute_sttc(trains: &[Vec<f64>], span: Range<f64>, tolerance: f64) -> Vec<f64> {
    let mut trains = trains.to_vec();
    for times in &mut trains {
        times.retain(|time| (span.start..=span.end).contains(time));
    }
    let compute_term = |first: &[f64], second: &[f64]| {
        let mut tiled_seconds = 0.0;
        let mut previous_end = span.start;
        for time in second {
            let end = span.end.min(time + tolerance);
            tiled_seconds += end - previous_end.max(time - tolerance);
            previous_end = end;
        }
        let tiled = tiled_seconds / (span.end - span.start);
        let coincides = |a: &&f64| second.iter().any(|b| (*a - b).abs() <= tolerance + 1e-10);
        let coincident = first.iter().filter(coincides).count() as f64 / first.len() as f64;
        (coincident - tiled) / (1.0 - coincident * tiled)
    };
    iter_pairs(trains.len())
        .map(|[i, j]| {
            compute_term(&trains[i], &trains[j]).midpoint(compute_term(&trains[j], &trains[i]))
        })
        .collect()
}

#[track_caller]
fn read_info(directory: &TestDirectory, arguments: &str) -> Value {
    let output = directory.run_corral(&format!("info {arguments} --json"));
    serde_json::from_str(&output.stdout).unwrap()
}

#[track_caller]
fn assert_close(actual: impl IntoIterator<Item: Into<f64>>, expected: &[f64], tolerance: f64) {
    let actual: Vec<f64> = actual.into_iter().map(Into::into).collect();
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance || (a.is_nan() && b.is_nan());
    assert!(
        actual.len() == expected.len() && actual.iter().zip(expected).all(is_close),
        "{actual:?} differs from {expected:?}"
    );
}

#[test]
fn unreadable_format_gets_the_same_advice_for_spikes_as_for_a_signal() {
    let directory = TestDirectory::new();
    for (name, contents) in [
        ("spikes.xlsx", &b"PK\x03\x04\x14\0\0\0"[..]),
        ("renamed.csv", b"PK\x03\x04\x14\0\0\0"),
        ("spikes.csv.gz", b"\x1f\x8b\x08\0\0\0\0\0"),
    ] {
        directory.write(name, contents);
        let [signal_error, spike_error] = ["", "--measure sttc"].map(|flags| {
            let process = directory.spawn_corral(&format!("correlate {name} {flags} --out out"));
            process.expect_exit(1).stderr
        });
        assert!(signal_error.contains("help:"), "{signal_error}");
        assert_eq!(spike_error, signal_error);
    }
}
