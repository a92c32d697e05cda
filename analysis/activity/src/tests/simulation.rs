//! Simulated cultures, and the comparison of detected bursts with the planted ones.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::{Activity, ActivitySettings, BurstSettings, NetworkBurst, SpikeList, analyze_activity};

/// Returns the command's default settings.
pub fn create_settings(sample_rate: f64) -> ActivitySettings {
    ActivitySettings {
        sample_rate,
        min_spike_count: 1,
        bursts: BurstSettings {
            spike_count: None,
            threshold: None,
            merge_interval: (0.02 * sample_rate) as u64,
            min_channel_count: 3,
            channel_spike_count: 5,
            channel_threshold: None,
            max_threshold: (0.1 * sample_rate) as u64,
            min_rate_ratio: 1.5,
            fdr: 0.02,
        },
    }
}

/// How the spike times of a burst are distributed.
#[derive(Clone, Copy, Debug)]
pub enum Envelope {
    Uniform,
    /// An exponential decay, whose time constant is a third of the duration.
    Decay,
    /// A symmetric rise and fall.
    Triangle,
    /// Each channel fires for a third of the duration, and starts after the previous channel.
    Wave,
}

/// The parameters of a planted burst.
#[derive(Clone, Copy, Debug)]
pub struct BurstShape {
    pub envelope: Envelope,
    pub duration_seconds: f64,
    /// The fraction of the channels that take part.
    pub participation: f64,
    /// The number of spikes of each of those channels.
    pub spike_count: usize,
}

/// Spikes as times in seconds and channels.
pub struct Culture {
    rng: SmallRng,
    channel_count: usize,
    duration_seconds: f64,
    pub spikes: Vec<(f64, usize)>,
    /// The times of the planted network bursts.
    pub bursts: Vec<Range<f64>>,
}

impl Culture {
    pub fn new(channel_count: usize, duration_seconds: f64, seed: u64) -> Self {
        Self {
            rng: SmallRng::seed_from_u64(seed),
            channel_count,
            duration_seconds,
            spikes: Vec::new(),
            bursts: Vec::new(),
        }
    }

    /// Returns the times of a Poisson process.
    fn sample_poisson_times(&mut self, rate_hz: f64) -> Vec<f64> {
        let mut times = Vec::new();
        let mut time = 0.0;
        loop {
            time -= (1.0 - self.rng.random::<f64>()).ln() / rate_hz;
            if time >= self.duration_seconds {
                return times;
            }
            times.push(time);
        }
    }

    /// Adds independent Poisson trains with a mean rate of `rate_hz`. With an `inequality` of 1 their
    /// rates are equal. With 3, the fastest eighth of the channels has half of the spikes.
    pub fn add_background(&mut self, rate_hz: f64, inequality: i32) {
        for time in self.sample_poisson_times(rate_hz * self.channel_count as f64) {
            let position = self.rng.random::<f64>().powi(inequality);
            let channel = (position * self.channel_count as f64) as usize;
            self.spikes.push((time, channel));
        }
    }

    /// Adds bursts of `spike_count` spikes in `duration_seconds` to each channel independently.
    pub fn add_channel_bursts(&mut self, rate_hz: f64, spike_count: usize, duration_seconds: f64) {
        for start in self.sample_poisson_times(rate_hz * self.channel_count as f64) {
            let channel = self.rng.random_range(0..self.channel_count);
            for _ in 0..spike_count {
                let time = start + self.rng.random_range(0.0..duration_seconds);
                self.spikes.push((time, channel));
            }
        }
    }

    /// Adds `burst_count` network bursts at jittered intervals. They take the `shapes` in turn.
    pub fn add_network_bursts(&mut self, burst_count: usize, shapes: &[BurstShape]) {
        let period = self.duration_seconds / burst_count as f64;
        for (index, shape) in (0..burst_count).zip(shapes.iter().cycle()) {
            let start = period * (index as f64 + self.rng.random_range(0.05..0.35));
            self.bursts.push(start..start + shape.duration_seconds);
            let participant_count = (shape.participation * self.channel_count as f64).ceil();
            let first_channel = self.rng.random_range(0..self.channel_count);
            for offset in 0..participant_count as usize {
                let channel = (first_channel + offset) % self.channel_count;
                for _ in 0..shape.spike_count {
                    let uniform: f64 = self.rng.random();
                    let fraction = match shape.envelope {
                        Envelope::Uniform => uniform,
                        Envelope::Decay => -(1.0 - uniform).ln() / 3.0,
                        Envelope::Triangle => uniform.midpoint(self.rng.random()),
                        Envelope::Wave => (uniform + 2.0 * offset as f64 / participant_count) / 3.0,
                    };
                    let time = start + fraction * shape.duration_seconds;
                    self.spikes.push((time, channel));
                }
            }
        }
    }

    /// Rounds the times to frames of one segment.
    pub fn sample_spikes(&self, sample_rate: f64) -> SpikeList<'static> {
        let frame_count = (self.duration_seconds * sample_rate) as u64;
        let mut spikes: Vec<(u64, usize)> = self
            .spikes
            .iter()
            .map(|&(time, channel)| ((time * sample_rate) as u64, channel))
            .filter(|&(frame, _)| frame < frame_count)
            .collect();
        spikes.sort_by_key(|&(frame, _)| frame);
        let segments = Vec::from_iter(Some(0..frame_count));
        let frames = spikes.iter().map(|&(frame, _)| frame).collect();
        let channels = spikes.iter().map(|&(_, channel)| channel as u32).collect();
        SpikeList::new(frames, channels, self.channel_count, segments).unwrap()
    }

    /// Returns the F1 score of `detected`. A detected burst matches a planted one that it overlaps,
    /// and neither has a second match, so fragments and merged bursts are errors.
    pub fn compute_f1(&self, detected: &[NetworkBurst], sample_rate: f64) -> f64 {
        let mut unmatched = self.bursts.clone();
        for NetworkBurst { burst, .. } in detected {
            let first = burst.first_frame as f64 / sample_rate;
            let last = burst.last_frame as f64 / sample_rate;
            let overlaps = |times: &Range<f64>| times.start <= last && first <= times.end;
            if let Some(index) = unmatched.iter().position(overlaps) {
                unmatched.remove(index);
            }
        }
        let match_count = self.bursts.len() - unmatched.len();
        2.0 * match_count as f64 / (self.bursts.len() + detected.len()) as f64
    }
}

/// Calls [`analyze_activity`] with a scratch buffer in memory.
pub fn analyze_spikes(spikes: &SpikeList, settings: &ActivitySettings) -> Activity {
    analyze_activity(spikes, settings, &mut vec![0; spikes.frames.len()])
}
