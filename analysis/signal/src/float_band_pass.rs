//! A zero-phase band-pass of order 3 on 16-bit samples, in `f32`. It is faster than the
//! general filter, and its error is below 1e-6 of the input's amplitude.
//!
//! Each section is in delta form, which keeps its precision when the poles are near 1.

use std::array::from_fn;
use std::ops::Range;

use corral_simd::{Isa, prefetch};

use crate::design::{Biquad, Filter};
use crate::filter::ChannelScale;

const SECTION_COUNT: usize = 3;
/// With longer margins, the general filter is faster, because it does not filter through them.
const MAX_MARGIN_FRAMES: u64 = 2048;
/// Channels that are filtered together: enough to hide the latency of a section's recurrence.
const GROUP_CHANNELS: usize = 32;
/// Frames that pass through all sections together: few enough that they stay in L1.
const CHUNK_FRAMES: usize = 64;
/// How far ahead the input is prefetched.
const PREFETCH_FRAMES: usize = 32;

/// One frame of a group of channels.
type Vector = [f32; GROUP_CHANNELS];

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct AlignedVector(Vector);

/// A biquad whose zeros are 1 and -1, and its state in one pass over one group.
///
/// In direct form II its intermediate value would be `level + step`, and the previous one `level`.
#[derive(Clone, Copy)]
struct DeltaSection {
    level_factor: f32,
    step_factor: f32,
    level: Vector,
    step: Vector,
}

impl DeltaSection {
    fn new(Biquad { a, .. }: Biquad) -> Self {
        Self {
            level_factor: -(1.0 + a[0] + a[1]) as f32,
            step_factor: -(1.0 + a[0]) as f32,
            level: Vector::default(),
            step: Vector::default(),
        }
    }

    /// Filters the next frame.
    #[inline(always)]
    fn filter_vector(&mut self, mut samples: Vector) -> Vector {
        let lanes = samples.iter_mut().zip(&mut self.level).zip(&mut self.step);
        for ((sample, level), step) in lanes {
            let input = level.mul_add(self.level_factor, *sample);
            let next_step = step.mul_add(self.step_factor, input);
            *sample = next_step + *step;
            *level += *step;
            *step = next_step;
        }
        samples
    }

    /// Replaces each of `vectors` with its filtered value.
    #[inline(always)]
    fn filter_in_place<'a>(&mut self, vectors: impl Iterator<Item = &'a mut AlignedVector>) {
        // A local copy stays in registers.
        let mut section = *self;
        for AlignedVector(vector) in vectors {
            *vector = section.filter_vector(*vector);
        }
        *self = section;
    }
}

/// One thread's filter. It does not pad, so it cannot filter the ends of a segment.
pub struct FloatBandPass {
    sections: [DeltaSection; SECTION_COUNT],
    /// The factor by which the output of both passes must be multiplied.
    gain: f64,
    margin_frames: u64,
    isa: Isa,
    /// The forward pass's output for one group of channels.
    forward_output: Vec<AlignedVector>,
}

impl FloatBandPass {
    /// Returns `None` unless `filter` is only a band-pass of order 3 with short margins.
    pub fn new(filter: &Filter, isa: Isa) -> Option<Self> {
        let biquads: [Biquad; SECTION_COUNT] = filter.sections[..].try_into().ok()?;
        let is_band_pass = biquads.iter().all(|biquad| biquad.b == [0.0, -1.0]);
        if !is_band_pass || filter.margin_frames > MAX_MARGIN_FRAMES {
            return None;
        }
        let mut sections = biquads.map(DeltaSection::new);
        // The section that amplifies slow waves least is the one to remove them.
        sections.sort_by(|a, b| a.level_factor.total_cmp(&b.level_factor));
        Some(Self {
            sections,
            gain: filter.gain * filter.gain,
            // A transient decays to 1e-8 in the whole margin, and so to 1e-6 in this part of it.
            margin_frames: filter.margin_frames * 3 / 4,
            isa,
            forward_output: Vec::new(),
        })
    }

    /// Returns the frames from which `output_frames` are computed, unless they exceed `segment`.
    pub fn find_input_frames(
        &self,
        output_frames: &Range<u64>,
        segment: &Range<u64>,
    ) -> Option<Range<u64>> {
        let start = output_frames.start.checked_sub(self.margin_frames)?;
        let end = output_frames.end + self.margin_frames;
        (segment.start <= start && end <= segment.end).then_some(start..end)
    }

    /// Replaces `output` with the filtered `input`, without its margins. `input` is the frames of
    /// [`Self::find_input_frames`], which have one sample for each of `scales`.
    pub fn filter_frames(&mut self, input: &[i16], scales: &[ChannelScale], output: &mut Vec<f32>) {
        let channel_count = scales.len();
        let frame_count = input.len() / channel_count;
        let margin_frames = self.margin_frames as usize;
        self.forward_output
            .resize(frame_count, AlignedVector::default());
        output.resize((frame_count - 2 * margin_frames) * channel_count, 0.0);
        for nominal_start in (0..channel_count).step_by(GROUP_CHANNELS) {
            // The last group overlaps the preceding one to fill its lanes, if possible.
            let first_channel = nominal_start.min(channel_count.saturating_sub(GROUP_CHANNELS));
            let factors: Vector = from_fn(|lane| {
                let scale = scales.get(first_channel + lane);
                scale.map_or(0.0, |scale| (self.gain * scale.gain) as f32)
            });
            let pass = Pass {
                sections: self.sections,
                first_channel,
                channel_count,
            };
            let vectors = &mut self.forward_output[..];
            self.isa.dispatch_simd(
                #[inline(always)]
                || {
                    pass.filter_forward(input, vectors);
                    pass.filter_backward(&mut vectors[margin_frames..], factors, output);
                },
            );
        }
    }
}

/// One pass over one group of channels, from zero state.
#[derive(Clone, Copy)]
struct Pass {
    sections: [DeltaSection; SECTION_COUNT],
    first_channel: usize,
    /// The number of samples in a frame.
    channel_count: usize,
}

impl Pass {
    /// Fills `vectors` with the filtered frames of `input`.
    #[inline(always)]
    fn filter_forward(mut self, input: &[i16], vectors: &mut [AlignedVector]) {
        let [first, second, third] = &mut self.sections;
        let samples = &input[self.first_channel..];
        // Filtering `x - x[0]` from zero state equals filtering `x` from steady state.
        let origin = load_vector(samples);
        let mut offset = 0;
        for chunk in vectors.chunks_mut(CHUNK_FRAMES) {
            let mut section = *first;
            for AlignedVector(vector) in chunk.iter_mut() {
                prefetch_vector(samples, offset + PREFETCH_FRAMES * self.channel_count);
                let mut centered = load_vector(&samples[offset..]);
                for lane in 0..GROUP_CHANNELS {
                    centered[lane] -= origin[lane];
                }
                *vector = section.filter_vector(centered);
                offset += self.channel_count;
            }
            *first = section;
            second.filter_in_place(chunk.iter_mut());
            third.filter_in_place(chunk.iter_mut());
        }
    }

    /// Filters `vectors` from the last to the first, and writes those that `output` has frames for,
    /// multiplied by `factors`.
    #[inline(always)]
    fn filter_backward(
        mut self,
        vectors: &mut [AlignedVector],
        factors: Vector,
        output: &mut [f32],
    ) {
        let (vectors, margin) = vectors.split_at_mut(output.len() / self.channel_count);
        for section in &mut self.sections {
            section.filter_in_place(margin.iter_mut().rev());
        }
        let [first, second, third] = &mut self.sections;
        let lane_count = self.channel_count.min(GROUP_CHANNELS);
        let mut offset = output.len() + self.first_channel;
        for chunk in vectors.rchunks_mut(CHUNK_FRAMES) {
            first.filter_in_place(chunk.iter_mut().rev());
            second.filter_in_place(chunk.iter_mut().rev());
            third.filter_in_place(chunk.iter_mut().rev());
            for AlignedVector(vector) in chunk.iter().rev() {
                offset -= self.channel_count;
                prefetch_vector(
                    output,
                    offset.saturating_sub(CHUNK_FRAMES * self.channel_count),
                );
                // With a constant length, the loop is unrolled.
                if lane_count == GROUP_CHANNELS {
                    store_scaled(vector, &factors, &mut output[offset..][..GROUP_CHANNELS]);
                } else {
                    store_scaled(vector, &factors, &mut output[offset..][..lane_count]);
                }
            }
        }
    }
}

/// Converts the first [`GROUP_CHANNELS`] of `samples`. If there are fewer, the other lanes are 0.
#[inline(always)]
fn load_vector(samples: &[i16]) -> Vector {
    let mut padded = [0; GROUP_CHANNELS];
    let lanes: &[i16; GROUP_CHANNELS] = match samples.first_chunk() {
        Some(lanes) => lanes,
        None => {
            padded[..samples.len()].copy_from_slice(samples);
            &padded
        }
    };
    let mut vector = Vector::default();
    for lane in 0..GROUP_CHANNELS {
        vector[lane] = lanes[lane].into();
    }
    vector
}

/// Fills `targets` with the first lanes of `vector * factors`.
#[inline(always)]
fn store_scaled(vector: &Vector, factors: &Vector, targets: &mut [f32]) {
    for lane in 0..targets.len() {
        targets[lane] = vector[lane] * factors[lane];
    }
}

/// Prefetches [`GROUP_CHANNELS`] samples from `start`, if they exist. The CPU does not predict
/// their stride.
#[inline(always)]
fn prefetch_vector<T>(samples: &[T], start: usize) {
    if let Some(lanes) = samples.get(start..start + GROUP_CHANNELS) {
        prefetch(lanes);
        prefetch(&lanes[GROUP_CHANNELS / 2..]);
    }
}
