//! Code that runs on any instruction set.

use crate::ops::SimdOps;
use crate::quantized::QuantizedOps;
use crate::register::RegisterOps;

/// Code that is compiled once for each instruction set.
pub trait SimdKernel {
    /// Runs the code. This method and everything in its hot loops must be `#[inline(always)]`,
    /// because only inlined code is compiled with the instruction set's target features.
    fn run<S: SimdOps<i32> + SimdOps<f32> + QuantizedOps + RegisterOps>(self, simd: S);
}

/// Scalar loops need no [`SimdOps`]: the compiler vectorizes them with the enabled target features.
impl<F: FnOnce()> SimdKernel for F {
    #[inline(always)]
    fn run<S>(self, _: S) {
        self();
    }
}
