//! The floating-point types in which the micro-kernel multiplies.

use std::ops::AddAssign;

use corral_simd::{Portable, Real, SimdOps};

/// The type of packed samples and of their products. It is independent of the input's sample type.
pub(super) trait ProductType: Real + AddAssign {
    /// Returns `sample * scale - scaled_center` in this type.
    fn center_sample<T: Real>(sample: T, scale: T, scaled_center: T) -> Self;

    /// Returns the multiply-add for this type, given the CPU's multiply-add for `f32`.
    fn select_simd_ops(f32_ops: impl SimdOps<f32>) -> impl SimdOps<Self>;
}

impl ProductType for f32 {
    #[inline(always)]
    fn center_sample<T: Real>(sample: T, scale: T, scaled_center: T) -> Self {
        (sample * scale - scaled_center).to_f32()
    }

    #[inline(always)]
    fn select_simd_ops(f32_ops: impl SimdOps<f32>) -> impl SimdOps<Self> {
        f32_ops
    }
}

impl ProductType for f64 {
    #[inline(always)]
    fn center_sample<T: Real>(sample: T, scale: T, scaled_center: T) -> Self {
        (sample * scale).into() - scaled_center.into()
    }

    #[inline(always)]
    fn select_simd_ops(_: impl SimdOps<f32>) -> impl SimdOps<Self> {
        Portable
    }
}
