//! SIMD instruction sets, selected at run time.
//!
//! An [`Isa`] is an instruction set that this CPU supports. [`Isa::dispatch_simd`] runs scalar
//! loops that the compiler vectorizes for it, and [`Isa::run_kernel`] runs code that uses its
//! multiply-add explicitly. Every instruction set gives bit-identical results, except in an
//! FFT from [`FftPlanner`].

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub mod batched_fft;
mod fft;
mod isa;
mod kernel;
#[cfg(target_arch = "aarch64")]
mod neon;
mod ops;
mod panel_buffer;
mod portable;
mod prefetch;
mod quantized;
mod real;
mod register;

pub use fft::FftPlanner;
pub use isa::{Isa, UnknownIsaError};
pub use kernel::SimdKernel;
pub use ops::{ByteOps, LANES, SimdOps};
pub use panel_buffer::PanelBuffer;
pub use portable::Portable;
pub use prefetch::{CACHE_LINE_BYTES, prefetch};
pub use quantized::{MAX_QUANTIZED_SAMPLE, ProductComparison, QuantizedOps};
pub use real::{Real, RealSliceMut};
pub use register::RegisterOps;
