//! A moving average of partition durations.

/// For short partitions, the average covers about this much time.
const WINDOW_SECONDS: f64 = 0.5;
/// The limits on the weight of one new sample.
const MIN_WEIGHT: f64 = 0.02;
const MAX_WEIGHT: f64 = 0.3;
/// Keeps the average positive, since it is used as a divisor.
const MIN_SECONDS: f64 = 1e-6;

/// An exponential moving average of the seconds per partition.
///
/// It follows the last few partitions if they are long. If they are short, their results arrive in
/// bursts, so it averages over about [`WINDOW_SECONDS`].
#[derive(Clone, Copy, Default)]
pub struct DurationAverage {
    seconds: f64,
    pub sample_count: u64,
}

impl DurationAverage {
    pub fn add_sample(&mut self, seconds: f64) {
        self.sample_count += 1;
        let weight = (self.seconds / WINDOW_SECONDS)
            .clamp(MIN_WEIGHT, MAX_WEIGHT)
            .max(1.0 / self.sample_count as f64);
        self.seconds += weight * (seconds - self.seconds);
    }

    /// The average, or `None` before the first sample.
    pub fn seconds(&self) -> Option<f64> {
        (self.sample_count > 0).then_some(self.seconds.max(MIN_SECONDS))
    }
}
