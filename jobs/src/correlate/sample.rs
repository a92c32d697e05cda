//! The sample types that the kernels compute with, and the conversion from stored types.

use corral_correlator::BackendSample;
use corral_dataset::{Dtype, convert_samples};
use corral_signal::RawSample;
use corral_simd::Real;

/// A sample type that the kernels compute with.
pub trait Sample: RawSample + BackendSample {
    /// The stored type that is read without conversion.
    const DTYPE: Dtype;
    /// The smallest float type that holds every value exactly.
    type Real: Real + BackendSample;

    /// Converts `bytes` of another `dtype`, and subtracts its [`get_conversion_offset`].
    fn convert_from(dtype: Dtype, _bytes: &[u8], _samples: &mut [Self]) {
        unreachable!("{dtype} is never read as {}", Self::DTYPE)
    }
}

/// Returns the offset that is subtracted from stored samples so that they fit their [`Sample`]
/// type. It does not affect a correlation.
pub fn get_conversion_offset(dtype: Dtype) -> f64 {
    if dtype == Dtype::Uint16 { 32768.0 } else { 0.0 }
}

impl Sample for i16 {
    const DTYPE: Dtype = Dtype::Int16;
    type Real = f32;

    fn convert_from(dtype: Dtype, bytes: &[u8], samples: &mut [i16]) {
        match dtype {
            Dtype::Int8 => convert_samples::<i8, _>(bytes, samples, i16::from),
            Dtype::Uint8 => convert_samples::<u8, _>(bytes, samples, i16::from),
            _ => convert_samples(bytes, samples, |sample: u16| (sample ^ 0x8000) as i16),
        }
    }
}

impl Sample for i32 {
    const DTYPE: Dtype = Dtype::Int32;
    type Real = f64;
}

impl Sample for f32 {
    const DTYPE: Dtype = Dtype::Float32;
    type Real = f32;
}

impl Sample for f64 {
    const DTYPE: Dtype = Dtype::Float64;
    type Real = f64;

    fn convert_from(dtype: Dtype, bytes: &[u8], samples: &mut [f64]) {
        dtype.convert_to_f64(bytes, samples);
    }
}

/// Evaluates `$body` with `$sample` as an alias of the [`Sample`] type that `$dtype` is read as.
macro_rules! with_sample_type {
    ($dtype:expr, $sample:ident => $body:expr) => {{
        use corral_dataset::Dtype;
        match $dtype {
            Dtype::Int8 | Dtype::Uint8 | Dtype::Int16 | Dtype::Uint16 => {
                type $sample = i16;
                $body
            }
            Dtype::Int32 => {
                type $sample = i32;
                $body
            }
            Dtype::Float32 => {
                type $sample = f32;
                $body
            }
            _ => {
                type $sample = f64;
                $body
            }
        }
    }};
}
pub(super) use with_sample_type;
