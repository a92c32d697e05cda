//! Dot products of samples that are quantized to one byte.

use bytemuck::Pod;

use crate::LANES;

/// The largest magnitude of a quantized sample. AVX2 adds two products of an unsigned and a signed
/// byte with saturation, and 2 · (90 + 90) · 90 is just under 2¹⁵.
pub const MAX_QUANTIZED_SAMPLE: i8 = 90;

/// The parameters of [`QuantizedOps::compare_products`] that all lanes share.
#[derive(Clone, Copy)]
pub struct ProductComparison {
    /// A factor of every product.
    pub scale: f32,
    /// Whether the sign of a scaled product is ignored.
    pub is_absolute: bool,
    /// The value to exceed. Nothing exceeds NaN.
    pub limit: f32,
}

impl ProductComparison {
    /// Returns the bits of an `f32` that are compared.
    #[inline(always)]
    pub(crate) fn get_value_mask(self) -> u32 {
        u32::MAX >> u32::from(self.is_absolute)
    }
}

/// The multiply-add of [`LANES`] lanes of four quantized samples each.
///
/// A lane's sum may be kept in two wrapping 16-bit halves: one for its first two samples, and one
/// for its last two. So the final sum of each half must fit in an `i16`.
pub trait QuantizedOps: Copy {
    /// The rows of the largest block of sums that fits in the registers. It divides 24, and is at
    /// most 8.
    const QUANTIZED_ROWS: usize;
    /// The vectors in each row of that block: 1 or 3.
    const QUANTIZED_PANELS: usize;
    /// What the caller adds to each sample of `a`, if the instruction needs unsigned bytes there.
    const BYTE_OFFSET: i8;
    /// The register, or array of registers, that holds one vector of samples or of sums.
    type Bytes: Pod;

    /// Adds each lane's four products of `a` and `b` to `sums`.
    fn add_byte_products(self, sums: Self::Bytes, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;

    /// Converts each lane of `sums` to one `i32`.
    fn widen_sums(self, sums: Self::Bytes) -> Self::Bytes;

    /// Returns a bit for each lane, set if `product * unit * comparison.scale + margin` exceeds
    /// `comparison.limit`. The first term is replaced by its magnitude if `comparison.is_absolute`.
    #[inline(always)]
    fn compare_products(
        self,
        products: &[i32; LANES],
        units: &[f32; LANES],
        margins: &[f32; LANES],
        comparison: ProductComparison,
    ) -> u16 {
        let mut bounds = [0.0; LANES];
        for lane in 0..LANES {
            let value = products[lane] as f32 * units[lane] * comparison.scale;
            bounds[lane] =
                f32::from_bits(value.to_bits() & comparison.get_value_mask()) + margins[lane];
        }
        let results = bounds.map(|bound| bound > comparison.limit);
        if results == [false; LANES] {
            return 0;
        }
        let bits = results.into_iter().rev().map(u16::from);
        bits.fold(0, |mask, bit| mask << 1 | bit)
    }
}
