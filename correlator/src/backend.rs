//! The interface between the measures and the device that does their arithmetic.

use std::any::Any;
use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use corral_common::TileShape;
use corral_simd::RealSliceMut;

use crate::frame_reader::FrameReader;

/// The conversion from a tile's sums to one value per pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Epilogue {
    /// Pearson's r.
    Correlation,
    /// `Σxy / sqrt(Σx² Σy²)`, for samples that the caller has already centered and weighted. It
    /// requires floating-point sums.
    UncenteredCorrelation,
}

/// The reason why a channel's correlations are NaN in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelDefect {
    /// The variance is zero.
    Constant,
    /// The variance is NaN or infinite.
    NonFinite,
}

/// The sums of one tile over a set of frames. They are opaque, so they can stay in device memory.
pub struct Sums(Box<dyn Any>);

impl Sums {
    /// Wraps a back end's own representation.
    pub fn new(representation: impl Any) -> Self {
        Self(Box::new(representation))
    }

    /// Returns the representation. Panics unless it is an `S`.
    pub fn get<S: Any>(&self) -> &S {
        self.0
            .downcast_ref()
            .expect("sums are passed only to the back end that created them")
    }

    /// Returns the representation. Panics unless it is an `S`.
    pub fn get_mut<S: Any>(&mut self) -> &mut S {
        self.0
            .downcast_mut()
            .expect("sums are passed only to the back end that created them")
    }
}

/// Fills its argument with the next bytes of a stream.
pub type ReadExact<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;

/// Computes Gram matrices of samples of type `T`: each channel's sum and each pair's sum of products.
///
/// Only frames, final values and exported sums pass through the host. Results are compared by
/// checksum across agents, so every back end must produce the same bytes for the same sequence of
/// calls.
pub trait Backend<T> {
    /// Creates the sums of zero frames.
    fn create_sums(&mut self, shape: TileShape) -> Result<Sums>;

    /// Resets `sums` to zero frames.
    fn clear_sums(&mut self, sums: &mut Sums) -> Result<()>;

    /// Adds the frames in `span` to `sums`. The back end chooses the length of each read.
    fn accumulate_span(
        &mut self,
        reader: &mut dyn FrameReader<T>,
        span: Range<u64>,
        sums: &mut Sums,
    ) -> Result<()>;

    /// Adds `source` to `target`, which must have the same shape.
    fn merge_sums(&mut self, source: &Sums, target: &mut Sums) -> Result<()>;

    /// Writes one value per pair to `output`. Returns the channels whose pairs are NaN, in
    /// ascending order. `sums` must be cleared before they are used again.
    fn apply_epilogue(
        &mut self,
        epilogue: Epilogue,
        sums: &mut Sums,
        output: RealSliceMut,
    ) -> Result<Vec<(usize, ChannelDefect)>>;

    /// Serializes `sums`. It may canonicalize their representation, but does not change their
    /// value.
    fn export_sums(&mut self, sums: &mut Sums, writer: &mut dyn Write) -> Result<()>;

    /// Replaces `sums` with exported sums of the same shape.
    fn import_sums(&mut self, read_exact: ReadExact, sums: &mut Sums) -> Result<()>;
}

/// A back end for floating-point samples, which can continue sums that began as integers.
pub trait FloatBackend<T>: Backend<T> {
    /// Converts the sums of the same device's integer back end, whose samples had `zero_offset`
    /// subtracted.
    fn convert_integer_sums(&mut self, sums: &Sums, zero_offset: i32) -> Result<Sums>;
}
