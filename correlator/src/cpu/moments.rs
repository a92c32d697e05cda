//! The sufficient statistics for Pearson's r over a span of frames.

use std::ops::Range;

use anyhow::Result;
use bytemuck::Pod;
use corral_common::TileShape;
use corral_simd::{Isa, Real};

use crate::backend::ChannelDefect;
use crate::frame_reader::FrameReader;

/// Receives each part of a serialized form in order. It reads the part to serialize, or
/// overwrites it to deserialize.
pub type ByteVisitor<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;

/// The CPU's representation of each channel's sum and each pair's sum of products.
pub trait Moments: Sized + Send + 'static {
    /// The type of the input samples.
    type Sample: Pod + Send;
    /// Buffers that [`Moments::accumulate_span`] reuses. Their contents never affect a result.
    type Workspace: Send;

    /// Creates the moments of zero frames.
    fn new(shape: TileShape) -> Self;

    /// The size in memory, which is also the serialized size.
    fn size_bytes(shape: TileShape) -> usize;

    /// Allocates a workspace for frames of `channel_count` channels.
    fn create_workspace(channel_count: usize, uses_f64: bool, isa: Isa) -> Self::Workspace;

    /// The pairs that the moments cover.
    fn shape(&self) -> TileShape;

    /// Resets the moments to zero frames.
    fn clear(&mut self);

    /// Reads the frames in `span` and adds them to the sums.
    fn accumulate_span(
        &mut self,
        workspace: &mut Self::Workspace,
        reader: &mut dyn FrameReader<Self::Sample>,
        span: Range<u64>,
    ) -> Result<()>;

    /// Adds the frames that `other` has accumulated.
    fn merge(&mut self, other: &Self, isa: Isa);

    /// Serializes or deserializes the moments, depending on `visitor`.
    fn visit_bytes(&mut self, visitor: ByteVisitor) -> Result<()>;

    /// Makes [`Moments::compute_correlations`] use products about zero instead of about the means.
    fn uncenter_products(&mut self) -> Result<()>;

    /// Writes Pearson's r for each pair of the tile. Returns the channels whose pairs are NaN.
    fn compute_correlations<V: Real>(
        &self,
        correlations: &mut [V],
        isa: Isa,
    ) -> Vec<(usize, ChannelDefect)>;
}
