//! The sample types that filters and quality checks accept.

use std::ops::Sub;

use bytemuck::Pod;

/// A sample before preprocessing: `i16`, `i32`, `f32` or `f64`.
pub trait RawSample: Pod + Send + PartialOrd + Into<f64> {
    /// The smallest finite value.
    const MIN: Self;
    /// The largest finite value.
    const MAX: Self;

    /// Returns whether the sample is neither NaN nor infinite.
    fn is_finite(self) -> bool;

    /// Returns `self - other`, saturating if the type is an integer.
    fn saturating_sub(self, other: Self) -> Self;
}

macro_rules! impl_raw_sample {
    ($type:ty, is_finite: $is_finite:expr, saturating_sub: $saturating_sub:expr) => {
        impl RawSample for $type {
            const MIN: Self = <$type>::MIN;
            const MAX: Self = <$type>::MAX;

            #[inline(always)]
            fn is_finite(self) -> bool {
                $is_finite(self)
            }

            #[inline(always)]
            fn saturating_sub(self, other: Self) -> Self {
                $saturating_sub(self, other)
            }
        }
    };
}
impl_raw_sample!(i16, is_finite: |_| true, saturating_sub: i16::saturating_sub);
impl_raw_sample!(i32, is_finite: |_| true, saturating_sub: i32::saturating_sub);
impl_raw_sample!(f32, is_finite: f32::is_finite, saturating_sub: Sub::sub);
impl_raw_sample!(f64, is_finite: f64::is_finite, saturating_sub: Sub::sub);
