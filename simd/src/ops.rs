//! The traits between instruction sets and the code that runs on them.

use bytemuck::Pod;

/// Lanes per vector. It is the same on every instruction set, so that data layouts and the order
/// of floating-point sums are too.
pub const LANES: usize = 16;

/// The multiply-add of [`LANES`] elements of type `E`. A value of the implementing type proves
/// that the CPU supports the instructions.
///
/// For floats, a lane is one sample and the operation is fused. For `E = i32`, a lane is two 16-bit
/// samples, whose two products are added to one wrapping 32-bit sum.
pub trait SimdOps<E>: Copy {
    /// The rows of the largest block of sums that fits in the registers. It divides [`LANES`].
    const MICRO_TILE_ROWS: usize;
    /// The vectors in each row of that block.
    const MICRO_TILE_PANELS: usize;
    /// The register, or array of registers, that holds one vector.
    type Vector: Pod;

    /// Returns `sums + a * b` for each lane.
    fn multiply_add(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Returns the byte dot product, if the CPU has one as fast as [`Self::multiply_add`].
    #[inline(always)]
    fn byte_ops(self) -> Option<impl ByteOps> {
        None::<NoByteOps>
    }
}

/// The byte dot product. In its [`SimdOps::multiply_add`], a lane of `a` is four signed bytes, and
/// a lane of `b` is four unsigned bytes. Its micro-tile is that of the 16-bit multiply-add.
pub trait ByteOps: SimdOps<i32> {
    /// If true, a lane of sums is two wrapping 16-bit sums: one for the first two products, and one
    /// for the last two. Two products are added with saturation before they are accumulated.
    /// If false, a lane is one wrapping 32-bit sum.
    const HAS_16_BIT_SUMS: bool;

    /// Converts each lane of `sums` to one 32-bit sum.
    fn widen_sums(self, sums: Self::Vector) -> Self::Vector;
}

/// The byte dot product of a CPU that has none. It has no values.
#[derive(Clone, Copy)]
enum NoByteOps {}

impl SimdOps<i32> for NoByteOps {
    const MICRO_TILE_ROWS: usize = 1;
    const MICRO_TILE_PANELS: usize = 1;
    type Vector = [i32; LANES];

    fn multiply_add(self, _: Self::Vector, _: Self::Vector, _: Self::Vector) -> Self::Vector {
        match self {}
    }
}

impl ByteOps for NoByteOps {
    const HAS_16_BIT_SUMS: bool = false;

    fn widen_sums(self, _: Self::Vector) -> Self::Vector {
        match self {}
    }
}
