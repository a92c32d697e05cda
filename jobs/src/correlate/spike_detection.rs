//! The parameters and blob formats of spike detection.
//!
//! The noise stage measures each channel's noise in a few spans. The detection stage then finds
//! the peaks that exceed a multiple of that noise.

use anyhow::{Result, ensure};
use corral_common::median;
use corral_dataset::Channel;
use corral_signal::QualityFlag;
use corral_spikes::Spike;

use super::span::Span;

/// The minimum time between two spikes of one channel.
const DEAD_TIME_SECONDS: f64 = 0.001;
/// The length of a span in which the noise is measured, in dead times.
pub const NOISE_SPAN_DEAD_TIMES: u64 = 500;
/// How far beyond its span a detection task searches, in dead times. A trough can be suppressed
/// only through a chain of ever deeper troughs, and no chain is this long.
pub const DETECTION_MARGIN_DEAD_TIMES: u64 = 50;
const MAX_NOISE_SPANS: u64 = 20;
/// The noise is not measured in a segment that is this many times shorter than a span could be.
const MAX_NOISE_SPAN_SHORTENING: u64 = 10;

/// Returns the dead time in frames.
pub fn count_dead_time_frames(sample_rate: Option<f64>) -> u64 {
    sample_rate.map_or(1, |rate| {
        (rate * DEAD_TIME_SECONDS).round().clamp(1.0, 1e9) as u64
    })
}

/// Chooses the spans in which the noise is measured, evenly spread over `segments`.
pub fn choose_noise_spans(segments: &[Span], dead_time_frames: u64) -> Vec<Span> {
    let length = NOISE_SPAN_DEAD_TIMES * dead_time_frames;
    let longest_segment = segments.iter().map(Span::frame_count).max().unwrap_or(0);
    let min_length = length.min(longest_segment) / MAX_NOISE_SPAN_SHORTENING;
    let count_candidates = |segment: &Span| {
        (segment.frame_count() / length).max(u64::from(segment.frame_count() >= min_length))
    };
    let candidate_count: u64 = segments.iter().map(count_candidates).sum();
    let span_count = candidate_count.min(MAX_NOISE_SPANS);
    let mut spans = Vec::new();
    let mut first_candidate = 0;
    for segment in segments {
        let candidates = first_candidate..first_candidate + count_candidates(segment);
        for index in 0..span_count {
            // The middle candidate of the `index`th of `span_count` equal parts.
            let candidate = (2 * index + 1) * candidate_count / (2 * span_count);
            if candidates.contains(&candidate) {
                let start = (candidate - candidates.start) * length;
                spans.push(segment.subspan(start..segment.frame_count().min(start + length)));
            }
        }
        first_candidate = candidates.end;
    }
    spans
}

/// Returns the noise deviations that replace the measured ones, if the file stores only snippets.
/// They are in sample steps, or in each channel's unit if `is_preprocessed`.
pub fn list_recorded_noise(
    channels: &[Channel],
    is_preprocessed: bool,
) -> Result<Option<Vec<f64>>> {
    let mut deviations = Vec::new();
    for channel in channels {
        let Some(deviation) = channel.recorded_noise else {
            return Ok(None);
        };
        ensure!(
            deviation > 0.0,
            "--spike-threshold needs the noise of {}, but the file stores only snippets and no noise level\n  \
             help: export the detected spike times from the recording software, and give those",
            channel.label
        );
        deviations.push(
            deviation
                / if is_preprocessed {
                    1.0
                } else {
                    channel.gain.abs()
                },
        );
    }
    Ok(Some(deviations))
}

/// Returns the channels whose stored samples have the opposite sign of their physical values.
pub fn list_inverted_channels(channels: &[Channel]) -> Vec<usize> {
    (0..channels.len())
        .filter(|&index| channels[index].gain < 0.0)
        .collect()
}

/// One channel's noise. The blob of a noise task has one for each channel.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct NoiseLevel {
    /// The median sample.
    pub baseline: f64,
    /// The standard deviation that the channel would have without spikes.
    pub deviation: f64,
}

impl NoiseLevel {
    /// The level of a channel that is flat or not finite.
    pub const INVALID: Self = Self {
        baseline: f64::NAN,
        deviation: f64::NAN,
    };
}

/// Returns each channel's median noise over the spans in which it was valid. `span_levels` holds
/// the blob of each noise task.
pub fn combine_noise_levels(
    span_levels: &[Vec<NoiseLevel>],
    channel_count: usize,
) -> Vec<NoiseLevel> {
    let find_median = |channel: usize, field: fn(NoiseLevel) -> f64| {
        let mut values: Vec<f64> = span_levels
            .iter()
            .map(|levels| field(levels[channel]))
            .filter(|value| !value.is_nan())
            .collect();
        median(&mut values)
    };
    let combine = |channel| NoiseLevel {
        baseline: find_median(channel, |level| level.baseline),
        deviation: find_median(channel, |level| level.deviation),
    };
    (0..channel_count).map(combine).collect()
}

/// The flags that markers have. A marker stores its flag's index plus 1.
const MARKER_FLAGS: [QualityFlag; 4] = [
    QualityFlag::NonFinite,
    QualityFlag::Clipped,
    QualityFlag::Flat,
    QualityFlag::Inactive,
];

/// Encodes one of [`MARKER_FLAGS`] as an entry of a spike list. The flag is stored in the high 32
/// bits of the channel.
pub fn encode_quality_marker(frame: u64, channel: usize, flag: QualityFlag) -> Spike {
    let index = MARKER_FLAGS.iter().position(|&other| other == flag);
    let code = index.expect("the flag has a marker") as u64 + 1;
    [frame, channel as u64 | code << 32]
}

/// Returns the channel and flag of a quality marker, or `None` for a real spike.
pub fn decode_quality_marker([_, channel]: Spike) -> Option<(usize, QualityFlag)> {
    let index = (channel >> 32).checked_sub(1)?;
    Some((channel as u32 as usize, *MARKER_FLAGS.get(index as usize)?))
}

/// Replaces the channel of a spike or a quality marker with the result of `find_index`. Returns
/// `None` if that does.
pub fn renumber_entry(
    [frame, word]: Spike,
    find_index: impl Fn(usize) -> Option<usize>,
) -> Option<Spike> {
    let channel = word as u32;
    let index = find_index(channel as usize)?;
    Some([frame, word - u64::from(channel) + index as u64])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_spans_are_spread_evenly_over_a_long_segment() {
        let spans = choose_noise_spans(&[Span::from_segment(0..100_000)], 1);
        let starts: Vec<u64> = spans.iter().map(|span| span.frames.start).collect();
        assert_eq!(starts, Vec::from_iter((2500..100_000).step_by(5000)));
    }

    #[test]
    fn short_segment_is_one_noise_span() {
        let spans = choose_noise_spans(&[0..300, 300..1400].map(Span::from_segment), 1);
        let frames: Vec<_> = spans.into_iter().map(|span| span.frames).collect();
        assert_eq!(frames, [0..300, 300..800, 800..1300]);
    }

    #[test]
    fn fragments_between_invalid_frames_are_not_noise_spans() {
        let fragments = (0..30).map(|index| 10 * index..10 * index + 3);
        let segments = fragments
            .chain([300..800, 900..1400])
            .map(Span::from_segment);
        let spans = choose_noise_spans(&Vec::from_iter(segments), 1);
        let frames: Vec<_> = spans.into_iter().map(|span| span.frames).collect();
        assert_eq!(frames, [300..800, 900..1400]);
    }

    #[test]
    fn invalid_spans_do_not_affect_the_combined_noise() {
        let level = |deviation| {
            vec![NoiseLevel {
                baseline: 1.0,
                deviation,
            }]
        };
        let spans = [
            level(2.0),
            vec![NoiseLevel::INVALID],
            level(9.0),
            level(3.0),
        ];
        assert_eq!(combine_noise_levels(&spans, 1), level(3.0));
    }

    #[test]
    fn quality_marker_is_distinguished_from_a_spike() {
        for flag in MARKER_FLAGS {
            let marker = encode_quality_marker(7, 3, flag);
            assert_eq!(decode_quality_marker(marker), Some((3, flag)));
        }
        assert_eq!(decode_quality_marker([7, 3]), None);
    }
}
