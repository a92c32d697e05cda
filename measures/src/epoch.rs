//! One window's samples in channel-major order, for measures that are not additive over spans.

use std::array::from_fn;
use std::ops::Range;

use anyhow::Result;
use corral_correlator::{ChannelDefect, FrameReader, sum_terms};
use corral_simd::{Isa, Real};
use wide::f32x4;

/// Frames transposed at a time: few enough that their cache lines stay in L1.
const TRANSPOSE_CHUNK_FRAMES: usize = 256;
/// Frames that are transposed together in registers.
const TRANSPOSE_BLOCK_FRAMES: usize = 8;
/// Channels that are transposed together in registers. A view transposes squares of this side.
const TRANSPOSE_SIDE: usize = 4;

/// The samples of one window.
pub struct Epoch<V> {
    /// One time series per channel, all of the same length.
    pub series: Vec<Vec<V>>,
}

impl<V: Real> Epoch<V> {
    /// Creates an epoch of zero frames.
    pub fn new(channel_count: usize) -> Self {
        Self {
            series: vec![Vec::new(); channel_count],
        }
    }

    /// The length of each channel's series.
    pub fn frame_count(&self) -> usize {
        self.series[0].len()
    }

    /// Removes all frames, and reserves capacity for `frame_capacity` new ones.
    pub fn clear(&mut self, frame_capacity: usize) {
        for series in &mut self.series {
            series.clear();
            series.reserve_exact(frame_capacity);
        }
    }

    /// Appends `frames`, which are in time-major order.
    pub fn push_frames<T: Copy + Into<f64>>(&mut self, frames: &[T], isa: Isa) {
        let channel_count = self.series.len();
        for chunk in frames.chunks(TRANSPOSE_CHUNK_FRAMES * channel_count) {
            let frame_count = self.frame_count() + chunk.len() / channel_count;
            let groups = self.series.as_chunks_mut().0;
            isa.dispatch_simd(
                #[inline(always)]
                || {
                    for (index, group) in groups.iter_mut().enumerate() {
                        append_blocks(chunk, channel_count, index * TRANSPOSE_SIDE, group);
                    }
                },
            );
            // What remains is the last few frames, and all frames of the last few channels.
            for (channel, series) in self.series.iter_mut().enumerate() {
                let remaining_len = (frame_count - series.len()) * channel_count;
                let remaining = chunk[chunk.len() - remaining_len..].chunks_exact(channel_count);
                series.extend(remaining.map(|frame| V::from_f64(frame[channel].into())));
            }
        }
    }

    /// Scales each channel to zero mean and unit norm. Returns the channels for which that is
    /// impossible, which are filled with zeros.
    pub(crate) fn standardize_channels(&mut self, isa: Isa) -> Vec<(usize, ChannelDefect)> {
        let mut defects = Vec::new();
        for (channel, series) in self.series.iter_mut().enumerate() {
            if let Some(defect) = standardize_series(series, isa) {
                defects.push((channel, defect));
            }
        }
        defects
    }

    /// Writes the samples of `channel`, circularly shifted as by `numpy.roll`.
    pub(crate) fn copy_shifted(&self, channel: usize, shift: usize, output: &mut [f32]) {
        let series = &self.series[channel];
        let (head, tail) = series.split_at(series.len() - shift);
        let (tail_output, head_output) = output.split_at_mut(shift);
        for (targets, values) in [(tail_output, tail), (head_output, head)] {
            for (target, value) in targets.iter_mut().zip(values) {
                *target = value.to_f32();
            }
        }
    }

    /// Returns a reader of the frames, with each channel circularly shifted as by `numpy.roll`.
    pub(crate) fn view<'a>(&'a self, shifts: &'a [u64]) -> EpochView<'a, V> {
        EpochView {
            series: &self.series,
            shifts,
            channel_buffers: Default::default(),
            frames: Vec::new(),
        }
    }
}

/// Appends the channels from `first_channel` to the series of `group`, for as many whole blocks of
/// [`TRANSPOSE_BLOCK_FRAMES`] as `frames` has.
#[inline(always)]
fn append_blocks<T: Copy + Into<f64>, V: Real>(
    frames: &[T],
    channel_count: usize,
    first_channel: usize,
    group: &mut [Vec<V>; TRANSPOSE_SIDE],
) {
    let blocks = frames.chunks_exact(TRANSPOSE_BLOCK_FRAMES * channel_count);
    let targets = group.each_mut().map(|series| {
        let start = series.len();
        series.resize(start + blocks.len() * TRANSPOSE_BLOCK_FRAMES, V::zeroed());
        series[start..].as_chunks_mut::<TRANSPOSE_BLOCK_FRAMES>().0
    });
    for (index, block) in blocks.enumerate() {
        let rows: [&[T]; TRANSPOSE_BLOCK_FRAMES] =
            from_fn(|frame| &block[frame * channel_count + first_channel..][..TRANSPOSE_SIDE]);
        for column in 0..TRANSPOSE_SIDE {
            targets[column][index] = from_fn(|frame| V::from_f64(rows[frame][column].into()));
        }
    }
}

/// Scales `series` to zero mean and unit norm, or fills it with zeros and returns the defect.
pub(crate) fn standardize_series<V: Real>(series: &mut [V], isa: Isa) -> Option<ChannelDefect> {
    let mut defect = None;
    isa.dispatch_simd(
        #[inline(always)]
        || {
            // Subtracting the first sample makes a constant channel exactly zero.
            let first: f64 = series[0].into();
            let mean = sum_terms(series, |value| value - first) / series.len() as f64;
            let center = |value: f64| value - first - mean;
            let sum_of_squares = sum_terms(series, |value| center(value) * center(value));
            if sum_of_squares == 0.0 {
                defect = Some(ChannelDefect::Constant);
            } else if !sum_of_squares.is_finite() {
                defect = Some(ChannelDefect::NonFinite);
            } else {
                let scale = sum_of_squares.sqrt().recip();
                for value in series.iter_mut() {
                    *value = V::from_f64(center((*value).into()) * scale);
                }
            }
        },
    );
    if defect.is_some() {
        series.fill(V::zeroed());
    }
    defect
}

/// A reader of an [`Epoch`] as time-major `f32` frames. See [`Epoch::view`].
pub(crate) struct EpochView<'a, V> {
    series: &'a [Vec<V>],
    shifts: &'a [u64],
    /// The shifted samples of the channels that are being transposed.
    channel_buffers: [Vec<f32>; TRANSPOSE_SIDE],
    frames: Vec<f32>,
}

impl<V: Real> EpochView<'_, V> {
    /// Writes the shifted samples of `channel` in `span` to a channel buffer.
    fn load_channel(&mut self, channel: usize, span: Range<usize>) {
        let series = &self.series[channel];
        let start = (span.start + series.len() - self.shifts[channel] as usize) % series.len();
        let wrap_offset = span.len().min(series.len() - start);
        let before_wrap = &series[start..start + wrap_offset];
        let after_wrap = &series[..span.len() - wrap_offset];

        let buffer = &mut self.channel_buffers[channel % TRANSPOSE_SIDE];
        for (offset, values) in [(0, before_wrap), (wrap_offset, after_wrap)] {
            for (target, value) in buffer[offset..].iter_mut().zip(values) {
                *target = value.to_f32();
            }
        }
    }

    /// Transposes the channel buffers into the frames' columns from `first_channel`.
    fn transpose_buffers(&mut self, first_channel: usize) {
        let channel_count = self.series.len();
        let [a, b, c, d] = self
            .channel_buffers
            .each_ref()
            .map(|buffer| buffer.as_chunks::<TRANSPOSE_SIDE>().0);
        for (block_index, (((a, b), c), d)) in a.iter().zip(b).zip(c).zip(d).enumerate() {
            let rows = f32x4::transpose([*a, *b, *c, *d].map(f32x4::from_array));
            for (row_index, row) in rows.into_iter().enumerate() {
                let frame = TRANSPOSE_SIDE * block_index + row_index;
                self.frames[frame * channel_count + first_channel..][..TRANSPOSE_SIDE]
                    .copy_from_slice(row.as_array());
            }
        }
    }
}

impl<V: Real> FrameReader<f32> for EpochView<'_, V> {
    fn read_frames(&mut self, span: Range<u64>) -> Result<&[f32]> {
        let span = span.start as usize..span.end as usize;
        let channel_count = self.series.len();
        let padded_frame_count = span.len().next_multiple_of(TRANSPOSE_SIDE);
        self.frames
            .resize(padded_frame_count * channel_count + TRANSPOSE_SIDE, 0.0);
        for buffer in &mut self.channel_buffers {
            buffer.resize(padded_frame_count, 0.0);
        }
        // Lanes past the last channel overwrite the start of the next frame, so go in reverse.
        for first_channel in (0..channel_count).step_by(TRANSPOSE_SIDE).rev() {
            for channel in first_channel..channel_count.min(first_channel + TRANSPOSE_SIDE) {
                self.load_channel(channel, span.clone());
            }
            self.transpose_buffers(first_channel);
        }
        Ok(&self.frames[..span.len() * channel_count])
    }
}
