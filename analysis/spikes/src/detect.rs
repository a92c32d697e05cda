//! Threshold detection of spikes. It finds peaks as `scipy.signal.find_peaks` does.

use std::ops::Range;

use corral_common::{Sign, median};
use corral_simd::{Isa, LANES};

use crate::spike::Spike;
use crate::waveform::{WaveformExtent, WaveformRecorder};

/// The median absolute deviation of a standard normal distribution.
const NORMAL_MAD: f64 = 0.6745;
/// Frames whose extremes are tested before any of them is examined individually.
const FRAMES_PER_TEST: usize = 16;

/// Returns a channel's median, and the standard deviation of its noise. That is estimated from the
/// median absolute deviation, which is robust to spikes. Overwrites `samples`.
pub fn estimate_noise(samples: &mut [f64]) -> [f64; 2] {
    let baseline = median(samples);
    for sample in samples.iter_mut() {
        *sample = (*sample - baseline).abs();
    }
    [baseline, median(samples) / NORMAL_MAD]
}

/// The values at which one channel's samples may be spikes.
#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    baseline: f64,
    /// NaN if troughs are not spikes.
    lower_limit: f64,
    /// NaN if peaks are not spikes.
    upper_limit: f64,
}

impl Threshold {
    /// Creates a threshold at `height` from `baseline`, on the sides that `sign` selects. A height
    /// of NaN detects nothing.
    pub fn new(baseline: f64, height: f64, sign: Sign) -> Self {
        let get_height_unless = |excluded| if sign == excluded { f64::NAN } else { height };
        Self {
            baseline,
            lower_limit: baseline - get_height_unless(Sign::Positive),
            upper_limit: baseline + get_height_unless(Sign::Negative),
        }
    }

    /// Returns `sample` if it reaches the lower limit, and its reflection about the baseline if it
    /// reaches the upper limit. Every spike is then a trough.
    fn reflect_crossing(self, sample: f64) -> Option<f64> {
        if sample <= self.lower_limit {
            Some(sample)
        } else if sample >= self.upper_limit {
            Some(2.0 * self.baseline - sample)
        } else {
            None
        }
    }
}

/// One sample of one channel.
#[derive(Clone, Copy)]
struct TimedSample {
    time: u64,
    value: f64,
}

/// A streaming spike detector. It stores only the few samples at or near a threshold crossing.
pub struct SpikeDetector {
    thresholds: Vec<Threshold>,
    /// Each channel's limits in `f32`. Rounding is monotonic, so a sample that reaches a limit also
    /// does so in `f32`.
    lower_limits: Vec<f32>,
    upper_limits: Vec<f32>,
    /// For each channel, the results of [`Threshold::reflect_crossing`].
    candidates: Vec<Vec<TimedSample>>,
    /// The time and the channel of each candidate in the latest frames.
    latest_crossings: Vec<(u64, usize)>,
    recorder: Option<WaveformRecorder>,
    /// The times of the frames pushed so far.
    span: Range<u64>,
}

impl SpikeDetector {
    /// Creates a detector whose first frame is at `start_time`. `thresholds` has one entry per
    /// channel. Waveforms are recorded if there is a `waveform_extent`.
    pub fn new(
        thresholds: &[Threshold],
        waveform_extent: Option<WaveformExtent>,
        start_time: u64,
    ) -> Self {
        let create_recorder = |extent| {
            let baselines = thresholds.iter().map(|threshold| threshold.baseline);
            WaveformRecorder::new(extent, baselines.collect(), start_time)
        };
        let round_limits = |get_limit: fn(&Threshold) -> f64| {
            let limits = thresholds.iter().map(get_limit);
            limits.map(|limit| limit as f32).collect()
        };
        Self {
            thresholds: thresholds.to_vec(),
            lower_limits: round_limits(|threshold| threshold.lower_limit),
            upper_limits: round_limits(|threshold| threshold.upper_limit),
            candidates: vec![Vec::new(); thresholds.len()],
            latest_crossings: Vec::new(),
            recorder: waveform_extent.map(create_recorder),
            span: start_time..start_time,
        }
    }

    /// Appends `frames`, which are in time-major order.
    pub fn push_frames<T: Copy + Into<f64>>(&mut self, frames: &[T], isa: Isa) {
        let channel_count = self.thresholds.len();
        self.latest_crossings.clear();
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for group in frames.chunks(FRAMES_PER_TEST * channel_count) {
                    self.scan_group(group);
                    self.span.end += (group.len() / channel_count) as u64;
                }
            },
        );
        if let Some(recorder) = &mut self.recorder {
            recorder.push_frames(frames, &self.latest_crossings);
        }
    }

    /// Collects the candidates of all channels in the frames of `group`.
    #[inline(always)]
    fn scan_group<T: Copy + Into<f64>>(&mut self, group: &[T]) {
        let channel_count = self.thresholds.len();
        let Some(last_start) = channel_count.checked_sub(LANES) else {
            for channel in 0..channel_count {
                self.collect_candidates(group, channel);
            }
            return;
        };
        for first_channel in (0..channel_count).step_by(LANES) {
            // The last channels overlap the preceding ones to fill the lanes.
            let start = first_channel.min(last_start);
            let mut minima = [f32::INFINITY; LANES];
            let mut maxima = [f32::NEG_INFINITY; LANES];
            for offset in (start..group.len()).step_by(channel_count) {
                let samples = &group[offset..offset + LANES];
                for lane in 0..LANES {
                    // Unlike `f32::min`, each comparison is one instruction. It ignores NaN.
                    let sample = samples[lane].into() as f32;
                    minima[lane] = if sample < minima[lane] {
                        sample
                    } else {
                        minima[lane]
                    };
                    maxima[lane] = if sample > maxima[lane] {
                        sample
                    } else {
                        maxima[lane]
                    };
                }
            }
            let lower_limits = &self.lower_limits[start..start + LANES];
            let upper_limits = &self.upper_limits[start..start + LANES];
            let mut may_cross = [false; LANES];
            for lane in 0..LANES {
                may_cross[lane] =
                    (minima[lane] <= lower_limits[lane]) | (maxima[lane] >= upper_limits[lane]);
            }
            if may_cross == [false; LANES] {
                continue;
            }
            for channel in first_channel..start + LANES {
                if may_cross[channel - start] {
                    self.collect_candidates(group, channel);
                }
            }
        }
    }

    /// Appends each sample of `channel` in `group` that reaches its threshold to the candidates.
    #[inline(never)]
    fn collect_candidates<T: Copy + Into<f64>>(&mut self, group: &[T], channel: usize) {
        let threshold = self.thresholds[channel];
        let samples = group[channel..].iter().step_by(self.thresholds.len());
        for (time, &sample) in (self.span.end..).zip(samples) {
            if let Some(value) = threshold.reflect_crossing(sample.into()) {
                self.candidates[channel].push(TimedSample { time, value });
                self.latest_crossings.push((time, channel));
            }
        }
    }

    /// Returns the samples around `spike`, minus the baseline. Returns `None` if waveforms are not
    /// recorded, or if this one extends beyond the pushed frames.
    pub fn get_waveform(&self, [time, channel]: Spike) -> Option<&[f32]> {
        self.recorder.as_ref()?.get_waveform(time, channel as usize)
    }

    /// Returns the spikes in `span`, sorted by time and channel. Of two peaks less than
    /// `min_distance` apart, the one farther from the baseline is kept, or the later if they tie.
    pub fn find_spikes(&self, min_distance: u64, span: Range<u64>) -> Vec<Spike> {
        let mut spikes = Vec::new();
        for (channel, candidates) in (0..).zip(&self.candidates) {
            let troughs = self.find_troughs(candidates);
            for time in select_by_distance(&troughs, min_distance) {
                if span.contains(&time) {
                    spikes.push([time, channel]);
                }
            }
        }
        spikes.sort_unstable();
        spikes
    }

    /// Returns the local minima among `candidates`. A flat minimum is reported at its midpoint. One
    /// that includes the first or the last frame is ignored.
    fn find_troughs(&self, candidates: &[TimedSample]) -> Vec<TimedSample> {
        let mut troughs = Vec::new();
        for excursion in candidates.chunk_by(|a, b| a.time + 1 == b.time) {
            let plateaus: Vec<&[TimedSample]> =
                excursion.chunk_by(|a, b| a.value == b.value).collect();
            for (index, plateau) in plateaus.iter().enumerate() {
                let TimedSample {
                    time: first_time,
                    value,
                } = plateau[0];
                let last_time = plateau[plateau.len() - 1].time;
                // A missing neighbor does not reach the threshold, and is therefore higher.
                let is_higher = |neighbor: Option<&&[TimedSample]>| {
                    neighbor.is_none_or(|samples| samples[0].value > value)
                };
                let is_minimum =
                    is_higher(plateaus[..index].last()) && is_higher(plateaus.get(index + 1));
                let is_interior = first_time > self.span.start && last_time + 1 < self.span.end;
                if is_minimum && is_interior {
                    troughs.push(TimedSample {
                        time: first_time.midpoint(last_time),
                        value,
                    });
                }
            }
        }
        troughs
    }
}

/// Returns the times of the troughs that no deeper selected trough within `min_distance`
/// suppresses.
fn select_by_distance(troughs: &[TimedSample], min_distance: u64) -> Vec<u64> {
    // The sort is stable, so the later of two equal troughs comes first.
    let mut deepest_first: Vec<usize> = (0..troughs.len()).rev().collect();
    deepest_first.sort_by(|&a, &b| troughs[a].value.total_cmp(&troughs[b].value));

    let mut is_suppressed = vec![false; troughs.len()];
    let mut times = Vec::new();
    for index in deepest_first {
        if is_suppressed[index] {
            continue;
        }
        let time = troughs[index].time;
        let is_too_close = |&neighbor: &usize| troughs[neighbor].time.abs_diff(time) < min_distance;
        let preceding = (0..index).rev().take_while(is_too_close);
        let following = (index + 1..troughs.len()).take_while(is_too_close);
        for neighbor in preceding.chain(following) {
            is_suppressed[neighbor] = true;
        }
        times.push(time);
    }
    times
}
