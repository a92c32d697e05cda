//! Estimates how much of each channel's variance is line noise, from a few short spans.
//!
//! The stage has one partition. Its blob is an encoded [`LineNoise`].

use std::io::Read;
use std::io::Write;
use std::ops::Range;

use anyhow::{Context, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use corral_agent::TaskContext;
use corral_coordinator::{LocalityConstraint, ResourceRequest};
use corral_dataset::{Dtype, Recording};
use corral_proto::RowRange;
use corral_signal::{LINE_FREQUENCIES_HZ, LineNoiseEstimator};
use corral_store::TaskOutput;
use serde::{Deserialize, Serialize};

use crate::correlate::inputs::RECORDING_INPUT;
use crate::pipeline::{Stage, StageKernel, Task, TaskInputs, TaskPlan};

/// The spans cover about one frame in this many, unless the recording is short.
const FRAMES_PER_SAMPLED_FRAME: u64 = 50;
const MAX_SPAN_COUNT: u64 = 8;
/// A span is a whole number of tenths of a second, since those hold whole cycles at both 50 and
/// 60 Hz. These are the limits of that number.
const MIN_SPAN_TENTHS: f64 = 2.0;
const MAX_SPAN_TENTHS: f64 = 5.0;
const MIN_SPAN_FRAMES: f64 = 50.0;
/// Frames are skipped to reach about this rate.
const TARGET_RATE_HZ: f64 = 1000.0;
const BYTES_PER_READ: usize = 256 << 10;

/// Fills a buffer with stored rows of the recording.
type ReadRows<'a> = &'a mut dyn FnMut(Range<u64>, &mut [u8]) -> Result<()>;

/// The line noise of a recording.
#[derive(Debug, PartialEq)]
pub struct LineNoise {
    /// Whichever of 50 and 60 Hz is stronger over all channels.
    pub frequency_hz: f64,
    /// The fraction of each channel's variance at that frequency. `None` if the channel is flat or
    /// not finite in every span.
    pub variance_fractions: Vec<Option<f64>>,
}

impl LineNoise {
    /// Encodes the frequency and then the fractions, with NaN for `None`.
    fn encode(&self) -> Vec<f64> {
        let mut values = vec![self.frequency_hz];
        values.extend(
            self.variance_fractions
                .iter()
                .map(|fraction| fraction.unwrap_or(f64::NAN)),
        );
        values
    }

    /// Reads the stage's blob.
    pub fn read_from(mut blob: impl Read, channel_count: usize) -> Result<Self> {
        let mut values = vec![0.0_f64; 1 + channel_count];
        blob.read_exact(cast_slice_mut(&mut values))
            .with_context(|| format!("cannot read the line noise of {channel_count} channels"))?;
        let decode_fraction = |&value: &f64| if value.is_nan() { None } else { Some(value) };
        Ok(Self {
            frequency_hz: values[0],
            variance_fractions: values[1..].iter().map(decode_fraction).collect(),
        })
    }
}

/// The frames from which a recording's line noise is estimated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineNoiseSampling {
    /// Ordered from the end of the recording, which is the most likely to be in a cache.
    spans: Vec<Range<u64>>,
    /// One frame in this many is used.
    stride: usize,
    sample_rate: f64,
    dtype: Dtype,
    channel_count: usize,
}

impl LineNoiseSampling {
    /// Returns `None` if the sample rate is unknown or too low, or if the recording is too short.
    pub fn new(recording: &Recording) -> Option<Self> {
        let sample_rate = recording
            .sample_rate
            .filter(|&rate| rate > 2.0 * LINE_FREQUENCIES_HZ[1])?;
        let segment = recording
            .info
            .segments
            .iter()
            .map(|segment| &segment.frames)
            .max_by_key(|frames| frames.end - frames.start)?;
        let segment_frames = segment.end - segment.start;
        let tenths = (segment_frames as f64 / sample_rate * 10.0)
            .floor()
            .min(MAX_SPAN_TENTHS);
        let exact_span_frames = tenths * sample_rate / 10.0;
        if tenths < MIN_SPAN_TENTHS || exact_span_frames < MIN_SPAN_FRAMES {
            return None;
        }
        let dataset = &recording.dataset;
        let span_frames = (exact_span_frames.round() as u64).min(segment_frames);
        let decoded_frames_per_span = span_frames.max(dataset.chunk_rows());
        let span_count = (segment_frames / FRAMES_PER_SAMPLED_FRAME / decoded_frames_per_span)
            .clamp(1, MAX_SPAN_COUNT);
        let span_ends =
            (0..span_count).map(|index| segment.end - index * (segment_frames / span_count));
        let stride = (sample_rate / TARGET_RATE_HZ).max(1.0) as usize;
        let shape = dataset.shape();
        Some(Self {
            spans: span_ends.map(|end| end - span_frames..end).collect(),
            stride,
            sample_rate,
            dtype: shape.dtype,
            channel_count: shape.column_count,
        })
    }

    /// Estimates the line noise. `min_read_frames` affects only the speed.
    pub fn estimate_line_noise(
        &self,
        min_read_frames: u64,
        read_rows: ReadRows,
    ) -> Result<LineNoise> {
        let frames_per_read = (BYTES_PER_READ / self.row_bytes())
            .max(min_read_frames as usize)
            .next_multiple_of(self.stride);
        // For each channel: its fractions at both frequencies, summed over the spans where it is
        // valid.
        let mut fraction_sums = vec![[0.0; 2]; self.channel_count];
        let mut valid_span_counts = vec![0_u32; self.channel_count];
        for span in &self.spans {
            let estimator = self.accumulate_span(span, frames_per_read, read_rows)?;
            for (channel, sums) in fraction_sums.iter_mut().enumerate() {
                if let Some(fractions) = estimator.compute_variance_fractions(channel) {
                    sums[0] += fractions[0];
                    sums[1] += fractions[1];
                    valid_span_counts[channel] += 1;
                }
            }
        }
        let sum_channels = |frequency: usize| {
            fraction_sums
                .iter()
                .map(|sums| sums[frequency])
                .sum::<f64>()
        };
        let frequency = usize::from(sum_channels(1) > sum_channels(0));
        let average = |(sums, count): (&[f64; 2], u32)| {
            (count > 0).then(|| sums[frequency] / f64::from(count))
        };
        Ok(LineNoise {
            frequency_hz: LINE_FREQUENCIES_HZ[frequency],
            variance_fractions: fraction_sums
                .iter()
                .zip(valid_span_counts)
                .map(average)
                .collect(),
        })
    }

    fn accumulate_span(
        &self,
        span: &Range<u64>,
        frames_per_read: usize,
        read_rows: ReadRows,
    ) -> Result<LineNoiseEstimator> {
        let row_bytes = self.row_bytes();
        let mut estimator = LineNoiseEstimator::new(self.channel_count);
        let mut bytes = Vec::new();
        let mut frame = vec![0.0; self.channel_count];
        for start in span.clone().step_by(frames_per_read) {
            let rows = start..span.end.min(start + frames_per_read as u64);
            bytes.resize((rows.end - start) as usize * row_bytes, 0);
            read_rows(rows.clone(), &mut bytes)?;
            for (row, stored) in rows.zip(bytes.chunks_exact(row_bytes)).step_by(self.stride) {
                self.dtype.convert_to_f64(stored, &mut frame);
                estimator.add_frame((span.end - row) as f64 / self.sample_rate, &mut frame);
            }
        }
        Ok(estimator)
    }

    fn row_bytes(&self) -> usize {
        self.channel_count * self.dtype.size_bytes()
    }
}

/// Estimates the line noise from the frames of `sampling`.
#[derive(Debug, Serialize, Deserialize)]
pub struct LineNoiseTask {
    sampling: LineNoiseSampling,
}

impl Task for LineNoiseTask {
    const STAGE_NAME: &'static str = "line-noise";
}

/// Plans the single task.
pub struct LineNoiseStage {
    /// The frames to read.
    pub sampling: LineNoiseSampling,
}

impl Stage for LineNoiseStage {
    type Task = LineNoiseTask;

    fn count_partitions(&self) -> u64 {
        1
    }

    fn request_resources(&self) -> ResourceRequest {
        ResourceRequest::default()
    }

    fn max_blob_bytes(&self) -> u64 {
        ((1 + self.sampling.channel_count) * size_of::<f64>()) as u64
    }

    fn plan_task(&self, _index: u64) -> TaskPlan<LineNoiseTask> {
        let mut inputs = TaskInputs::default();
        inputs.add_ranges(
            self.sampling
                .spans
                .iter()
                .map(|span| RowRange::new(RECORDING_INPUT, span.clone())),
        );
        TaskPlan::new(
            LineNoiseTask {
                sampling: self.sampling.clone(),
            },
            inputs,
        )
    }

    /// The estimator uses the platform's sine and cosine, so different machines could disagree in
    /// the last bit, and verification would quarantine one of them.
    fn list_locality_constraints(&self) -> Vec<(Range<u64>, LocalityConstraint)> {
        vec![(0..1, LocalityConstraint::AtCoordinator)]
    }

    fn is_summary(&self) -> bool {
        true
    }
}

/// Runs the [`LineNoiseTask`].
pub struct LineNoiseKernel;

impl StageKernel for LineNoiseKernel {
    type Task = LineNoiseTask;

    fn run_task(
        &mut self,
        task: LineNoiseTask,
        context: &mut TaskContext,
        output: &mut TaskOutput,
    ) -> Result<()> {
        let min_read_frames = context.efficient_row_count(RECORDING_INPUT);
        let line_noise = task
            .sampling
            .estimate_line_noise(min_read_frames, &mut |rows, bytes| {
                context.read_rows(RECORDING_INPUT, rows, bytes)
            })?;
        Ok(output.write_all(cast_slice(&line_noise.encode()))?)
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    #[test]
    fn pure_60_hz_channel_is_all_line_noise_and_flat_channel_has_no_estimate() {
        let sampling = LineNoiseSampling {
            spans: vec![500..1000, 0..500],
            stride: 1,
            sample_rate: 1000.0,
            dtype: Dtype::Float64,
            channel_count: 2,
        };
        let frames: Vec<[f64; 2]> = (0..1000)
            .map(|frame| [(TAU * 0.06 * f64::from(frame)).sin(), 3.0])
            .collect();
        let mut read_rows = |rows: Range<u64>, bytes: &mut [u8]| {
            bytes.copy_from_slice(cast_slice(&frames[rows.start as usize..rows.end as usize]));
            Ok(())
        };
        let line_noise = sampling.estimate_line_noise(1, &mut read_rows).unwrap();
        assert_eq!(line_noise.frequency_hz, 60.0);
        assert!(line_noise.variance_fractions[0].unwrap() > 0.999_999);
        assert_eq!(line_noise.variance_fractions[1], None);

        let blob = line_noise.encode();
        assert_eq!(
            LineNoise::read_from(cast_slice::<f64, u8>(&blob), 2).unwrap(),
            line_noise
        );
    }
}
