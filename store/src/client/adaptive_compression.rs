//! Decides whether to compress the packets on one link.
//!
//! On a fast link, compression may be the bottleneck. It is then disabled for a trial interval, and
//! stays disabled for as long as the throughput is higher without it.

use std::time::{Duration, Instant};

/// The interval over which throughput is measured.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// Below this rate in bytes per second (just over 1 Gbit/s), the link is assumed to be the
/// bottleneck and compression stays enabled.
const FAST_LINK_RATE: f64 = 130e6;
/// The number of intervals between a trial that lowered the throughput and the next trial.
const BACKOFF_INTERVALS: u32 = 25;

/// Measures the throughput in one direction of a link, and enables or disables compression.
#[derive(Default)]
pub struct AdaptiveCompression {
    is_disabled: bool,
    /// `None` until the first packet.
    interval: Option<Interval>,
    /// The decoded bytes per second in the last interval with compression.
    compressed_throughput: f64,
    intervals_until_trial: u32,
}

/// The traffic in the current measurement interval.
struct Interval {
    start_time: Instant,
    decoded_bytes: u64,
    wire_bytes: u64,
}

impl Interval {
    fn new(start_time: Instant) -> Self {
        Self {
            start_time,
            decoded_bytes: 0,
            wire_bytes: 0,
        }
    }
}

impl AdaptiveCompression {
    /// Returns true if the next packet should be compressed.
    pub fn is_enabled(&self) -> bool {
        !self.is_disabled
    }

    /// Records a packet whose transfer completed at `now`.
    pub fn record_packet(&mut self, decoded_bytes: u64, wire_bytes: u64, now: Instant) {
        let Some(interval) = &mut self.interval else {
            self.interval = Some(Interval::new(now));
            return;
        };
        interval.decoded_bytes += decoded_bytes;
        interval.wire_bytes += wire_bytes;
        let elapsed = now - interval.start_time;
        if elapsed < PROBE_INTERVAL {
            return;
        }
        let throughput = interval.decoded_bytes as f64 / elapsed.as_secs_f64();
        let wire_rate = interval.wire_bytes as f64 / elapsed.as_secs_f64();
        *interval = Interval::new(now);

        if self.is_enabled() {
            self.compressed_throughput = throughput;
            self.is_disabled = wire_rate > FAST_LINK_RATE && self.intervals_until_trial == 0;
            self.intervals_until_trial = self.intervals_until_trial.saturating_sub(1);
        } else if throughput < self.compressed_throughput {
            self.is_disabled = false;
            self.intervals_until_trial = BACKOFF_INTERVALS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes per second that the simulated compressor consumes. It halves their size.
    const COMPRESSOR_RATE: f64 = 800e6;
    const PACKET_BYTES: u64 = 1_000_000;
    const PACKET_COUNT: u64 = 20_000;

    /// Returns the mean throughput of a simulated transfer, in decoded bytes per second.
    fn simulate_throughput(link_rate: f64) -> f64 {
        let mut compression = AdaptiveCompression::default();
        let start_time = Instant::now();
        let mut elapsed_seconds = 0.0;
        for _ in 0..PACKET_COUNT {
            let mut wire_bytes = PACKET_BYTES;
            let mut compression_seconds = 0.0;
            if compression.is_enabled() {
                wire_bytes /= 2;
                compression_seconds = PACKET_BYTES as f64 / COMPRESSOR_RATE;
            }
            elapsed_seconds += (wire_bytes as f64 / link_rate).max(compression_seconds);
            let now = start_time + Duration::from_secs_f64(elapsed_seconds);
            compression.record_packet(PACKET_BYTES, wire_bytes, now);
        }
        (PACKET_COUNT * PACKET_BYTES) as f64 / elapsed_seconds
    }

    #[test]
    fn throughput_is_within_four_percent_of_the_better_fixed_choice() {
        for link_rate in [25e6_f64, 117e6, 300e6, 1.2e9, 3e9] {
            let best = (2.0 * link_rate).min(COMPRESSOR_RATE).max(link_rate);
            let actual = simulate_throughput(link_rate);
            assert!(
                1.04 * actual > best,
                "{actual} B/s on a link of {link_rate}: best is {best}"
            );
        }
    }
}
