//! Generic code over `f32` and `f64`.

use std::ops::{Add, Mul, Sub};

use bytemuck::Pod;

/// A mutable slice of either floating-point type, for interfaces that cannot be generic.
pub enum RealSliceMut<'a> {
    /// Single precision.
    F32(&'a mut [f32]),
    /// Double precision.
    F64(&'a mut [f64]),
}

/// A floating-point type: `f32` or `f64`.
pub trait Real:
    Pod + Send + PartialOrd + Into<f64> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    /// The exponent of the largest power of two whose reciprocal is also a normal number.
    const MAX_EXPONENT: i32;
    /// The canonical NaN, which has the same bits on every CPU.
    const NAN: Self;

    /// Rounds `value` to this type.
    fn from_f64(value: f64) -> Self;

    /// Rounds the value to `f32`.
    fn to_f32(self) -> f32;

    /// Tags `values` with their type.
    fn wrap_slice(values: &mut [Self]) -> RealSliceMut<'_>;
}

impl Real for f32 {
    const MAX_EXPONENT: i32 = 126;
    const NAN: Self = Self::NAN;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }

    fn wrap_slice(values: &mut [Self]) -> RealSliceMut<'_> {
        RealSliceMut::F32(values)
    }
}

impl Real for f64 {
    const MAX_EXPONENT: i32 = 1022;
    const NAN: Self = Self::NAN;

    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn to_f32(self) -> f32 {
        self as f32
    }

    fn wrap_slice(values: &mut [Self]) -> RealSliceMut<'_> {
        RealSliceMut::F64(values)
    }
}
