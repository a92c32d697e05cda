//! Keeps the samples around each threshold crossing, so that spike waveforms need no second pass.

use std::ops::Range;

/// The extent of a waveform around its peak.
#[derive(Clone, Copy, Debug)]
pub struct WaveformExtent {
    /// The number of frames before the peak.
    pub leading_frames: u64,
    /// The number of frames after the peak.
    pub trailing_frames: u64,
}

impl WaveformExtent {
    /// Returns the number of samples in a waveform, including its peak.
    pub fn sample_count(self) -> usize {
        (self.leading_frames + 1 + self.trailing_frames) as usize
    }
}

/// The recorded samples of one channel.
#[derive(Clone, Default)]
struct Excerpts {
    /// For each run of consecutive samples, its first time and its first index in `samples`.
    runs: Vec<(u64, usize)>,
    samples: Vec<f32>,
    /// The times that the last run still lacks.
    pending_times: Range<u64>,
}

impl Excerpts {
    /// Appends the pending samples that precede `end_time`.
    fn append_pending(&mut self, end_time: u64, get_sample: impl Fn(u64) -> f32) {
        let times = self.pending_times.start..self.pending_times.end.min(end_time);
        self.pending_times.start = times.end;
        self.samples.extend(times.map(get_sample));
    }
}

/// Records excerpts of a stream of frames, relative to each channel's baseline.
pub(crate) struct WaveformRecorder {
    extent: WaveformExtent,
    baselines: Vec<f64>,
    channels: Vec<Excerpts>,
    /// Up to `extent.leading_frames` of the latest frames, in time-major order.
    history: Vec<f64>,
    /// The times of the frames pushed so far.
    span: Range<u64>,
}

impl WaveformRecorder {
    /// Creates a recorder whose first frame is at `start_time`.
    pub fn new(extent: WaveformExtent, baselines: Vec<f64>, start_time: u64) -> Self {
        Self {
            extent,
            channels: vec![Excerpts::default(); baselines.len()],
            baselines,
            history: Vec::new(),
            span: start_time..start_time,
        }
    }

    /// Appends `frames`, and records the samples around each of `crossings`. Those are times and
    /// channels within `frames`, and each channel's are in time order.
    pub fn push_frames<T: Copy + Into<f64>>(&mut self, frames: &[T], crossings: &[(u64, usize)]) {
        let channel_count = self.channels.len();
        let start_time = self.span.end;
        self.span.end += (frames.len() / channel_count) as u64;
        let get_sample = |time: u64, channel: usize| {
            let frame_offset = time.abs_diff(start_time) as usize * channel_count;
            let sample = if time >= start_time {
                frames[frame_offset + channel].into()
            } else {
                self.history[self.history.len() - frame_offset + channel]
            };
            (sample - self.baselines[channel]) as f32
        };
        for (channel, excerpts) in self.channels.iter_mut().enumerate() {
            excerpts.append_pending(self.span.end, |time| get_sample(time, channel));
        }
        for &(time, channel) in crossings {
            let excerpts = &mut self.channels[channel];
            let first_time = time.saturating_sub(self.extent.leading_frames);
            let first_time = first_time.max(self.span.start);
            if excerpts.runs.is_empty() || first_time > excerpts.pending_times.start {
                excerpts.runs.push((first_time, excerpts.samples.len()));
                excerpts.pending_times.start = first_time;
            }
            excerpts.pending_times.end = time + self.extent.trailing_frames + 1;
            excerpts.append_pending(self.span.end, |time| get_sample(time, channel));
        }

        let history_len = self.extent.leading_frames as usize * channel_count;
        let latest = &frames[frames.len().saturating_sub(history_len)..];
        let expired_count = (self.history.len() + latest.len()).saturating_sub(history_len);
        self.history.drain(..expired_count);
        self.history
            .extend(latest.iter().map(|&sample| sample.into()));
    }

    /// Returns the waveform around a crossing, or `None` if it extends beyond the pushed frames.
    pub fn get_waveform(&self, time: u64, channel: usize) -> Option<&[f32]> {
        let first_time = time.checked_sub(self.extent.leading_frames)?;
        let Excerpts { runs, samples, .. } = &self.channels[channel];
        let run_count = runs.partition_point(|&(run_time, _)| run_time <= first_time);
        let (run_time, run_index) = runs[..run_count].last()?;
        let first_index = run_index + (first_time - run_time) as usize;
        samples.get(first_index..first_index + self.extent.sample_count())
    }
}
