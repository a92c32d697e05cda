//! The input of screening: all frames of one window, for one block of channels.

use bytemuck::cast_vec;
use corral_simd::Isa;

use crate::adaptive::{self, WideSample, narrow_samples};

/// Frames in time-major order, in the type in which a back end would sum them.
pub(super) enum Frames {
    Integer(Vec<i16>),
    F32(Vec<f32>),
    F64(Vec<f64>),
}

/// One window of a block of channels.
pub struct ChannelBlock {
    pub(super) frames: Frames,
    pub(super) channel_count: usize,
    /// The lengths of the spans in which a back end would receive the frames.
    pub(super) span_frame_counts: Vec<usize>,
    /// Whether a back end would sum the first frames as integers, and the others as floats.
    pub(super) starts_as_integers: bool,
    /// The channels whose pairs count as NaN, whatever their samples.
    pub(super) invalid_channels: Vec<usize>,
}

impl ChannelBlock {
    /// Creates the block for [`Device::create_f32_backend`](crate::Device::create_f32_backend),
    /// which would receive `frames` in spans of `span_frame_counts`. The pairs of
    /// `invalid_channels` count as NaN.
    pub fn from_preprocessed(
        frames: Vec<f32>,
        span_frame_counts: Vec<usize>,
        channel_count: usize,
        invalid_channels: Vec<usize>,
    ) -> Self {
        Self {
            frames: Frames::F32(frames),
            channel_count,
            span_frame_counts,
            starts_as_integers: false,
            invalid_channels,
        }
    }

    fn from_one_span(frames: Frames, sample_count: usize, channel_count: usize) -> Self {
        Self {
            frames,
            channel_count,
            span_frame_counts: vec![sample_count / channel_count],
            starts_as_integers: false,
            invalid_channels: Vec::new(),
        }
    }

    pub(super) fn frame_count(&self) -> usize {
        self.span_frame_counts.iter().sum()
    }
}

/// A type of raw sample that can be screened.
pub trait ScreenedSample: Sized {
    /// Creates the block for the back end of [`BackendSample`](crate::BackendSample), which would
    /// receive `frames` as one span. `zero_offset` is as in [`Precision`](crate::Precision).
    fn create_block(
        frames: &[Self],
        channel_count: usize,
        zero_offset: i32,
        isa: Isa,
    ) -> ChannelBlock;
}

impl ScreenedSample for i16 {
    fn create_block(frames: &[i16], channel_count: usize, _: i32, _: Isa) -> ChannelBlock {
        ChannelBlock::from_one_span(
            Frames::Integer(frames.to_vec()),
            frames.len(),
            channel_count,
        )
    }
}

impl<T: WideSample> ScreenedSample for T {
    fn create_block(
        frames: &[T],
        channel_count: usize,
        zero_offset: i32,
        isa: Isa,
    ) -> ChannelBlock {
        let mut integers = vec![0; frames.len()];
        let (head, tail) =
            frames.split_at(frames.len().min(adaptive::BLOCK_FRAMES * channel_count));
        let starts_as_integers = narrow_samples(head, zero_offset, &mut integers, isa);
        if starts_as_integers && narrow_samples(tail, zero_offset, &mut integers[head.len()..], isa)
        {
            let integers = Frames::Integer(integers);
            return ChannelBlock::from_one_span(integers, frames.len(), channel_count);
        }
        let floats = T::convert_to_real(frames, &mut Vec::new()).to_vec();
        let floats = if size_of::<T::Real>() == size_of::<f32>() {
            Frames::F32(cast_vec(floats))
        } else {
            Frames::F64(cast_vec(floats))
        };
        ChannelBlock {
            starts_as_integers,
            ..ChannelBlock::from_one_span(floats, frames.len(), channel_count)
        }
    }
}
