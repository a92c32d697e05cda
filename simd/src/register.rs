//! `f32` arithmetic on one register, for code that would run out of registers with whole vectors.

#![allow(unsafe_code)]

use std::array::from_fn;

use bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};

use crate::ops::LANES;

/// Lane-wise operations on a register of `f32`. Each rounds once, so the results are the same on
/// every instruction set. A value of the implementing type proves that the CPU supports them.
pub trait RegisterOps: Copy {
    /// The native register.
    type Register: Pod;
    /// The number of registers that hold a vector of [`LANES`] values.
    const REGISTERS_PER_VECTOR: usize = size_of::<[f32; LANES]>() / size_of::<Self::Register>();

    /// Returns `a + b`.
    fn add(self, a: Self::Register, b: Self::Register) -> Self::Register;

    /// Returns `a - b`.
    fn sub(self, a: Self::Register, b: Self::Register) -> Self::Register;

    /// Returns `a * b`.
    fn mul(self, a: Self::Register, b: Self::Register) -> Self::Register;

    /// Returns `sum + a * b`.
    fn add_product(
        self,
        sum: Self::Register,
        a: Self::Register,
        b: Self::Register,
    ) -> Self::Register;

    /// Returns `sum - a * b`.
    fn sub_product(
        self,
        sum: Self::Register,
        a: Self::Register,
        b: Self::Register,
    ) -> Self::Register;

    /// Returns `x` in the lanes where `a > b`, and `y` in the others.
    fn select_if_greater(
        self,
        a: Self::Register,
        b: Self::Register,
        x: Self::Register,
        y: Self::Register,
    ) -> Self::Register;

    /// Returns `value` in every lane.
    #[inline(always)]
    fn splat(self, value: f32) -> Self::Register {
        self.load_register(&[value; LANES], 0)
    }

    /// Returns the register at index `part` of `vector`.
    #[inline(always)]
    fn load_register(self, vector: &[f32; LANES], part: usize) -> Self::Register {
        let size = size_of::<Self::Register>();
        pod_read_unaligned(&cast_slice(vector)[part * size..][..size])
    }

    /// Overwrites the register at index `part` of `vector`.
    #[inline(always)]
    fn store_register(self, vector: &mut [f32; LANES], part: usize, value: Self::Register) {
        let size = size_of::<Self::Register>();
        cast_slice_mut(vector)[part * size..][..size].copy_from_slice(bytes_of(&value));
    }
}

/// Implements [`RegisterOps`] with one expression of intrinsics for each method.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! implement_register_ops {
    ($isa:ty, $register:ty, $($method:ident($($operand:ident),+) => $body:expr,)+) => {
        impl RegisterOps for $isa {
            type Register = $register;
            $(
                #[inline(always)]
                fn $method(self, $($operand: $register),+) -> $register {
                    // SAFETY: `self` proves that the CPU has the instruction.
                    unsafe { $body }
                }
            )+
        }
    };
}

cfg_select! {
    target_arch = "x86_64" => {
        use std::arch::x86_64::*;

        implement_register_ops!(
            crate::avx2::Avx2, __m256,
            add(a, b) => _mm256_add_ps(a, b),
            sub(a, b) => _mm256_sub_ps(a, b),
            mul(a, b) => _mm256_mul_ps(a, b),
            add_product(sum, a, b) => _mm256_fmadd_ps(a, b, sum),
            sub_product(sum, a, b) => _mm256_fnmadd_ps(a, b, sum),
            select_if_greater(a, b, x, y) => _mm256_blendv_ps(y, x, _mm256_cmp_ps::<_CMP_GT_OQ>(a, b)),
        );
        implement_register_ops!(
            crate::avx512::Avx512, __m512,
            add(a, b) => _mm512_add_ps(a, b),
            sub(a, b) => _mm512_sub_ps(a, b),
            mul(a, b) => _mm512_mul_ps(a, b),
            add_product(sum, a, b) => _mm512_fmadd_ps(a, b, sum),
            sub_product(sum, a, b) => _mm512_fnmadd_ps(a, b, sum),
            select_if_greater(a, b, x, y) =>
                _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, b), y, x),
        );
    }
    target_arch = "aarch64" => {
        use std::arch::aarch64::*;

        implement_register_ops!(
            crate::neon::Neon, float32x4_t,
            add(a, b) => vaddq_f32(a, b),
            sub(a, b) => vsubq_f32(a, b),
            mul(a, b) => vmulq_f32(a, b),
            add_product(sum, a, b) => vfmaq_f32(sum, a, b),
            sub_product(sum, a, b) => vfmsq_f32(sum, a, b),
            select_if_greater(a, b, x, y) => vbslq_f32(vcgtq_f32(a, b), x, y),
        );
    }
    _ => {}
}

/// A whole vector is one register, so the tests on any CPU cover the indexing that AVX-512 uses.
impl RegisterOps for crate::portable::Portable {
    type Register = [f32; LANES];

    #[inline(always)]
    fn add(self, a: Self::Register, b: Self::Register) -> Self::Register {
        from_fn(|lane| a[lane] + b[lane])
    }

    #[inline(always)]
    fn sub(self, a: Self::Register, b: Self::Register) -> Self::Register {
        from_fn(|lane| a[lane] - b[lane])
    }

    #[inline(always)]
    fn mul(self, a: Self::Register, b: Self::Register) -> Self::Register {
        from_fn(|lane| a[lane] * b[lane])
    }

    // Not inlined: an unrolled copy of 16 calls to `fmaf` for each use would lengthen the build.
    #[inline(never)]
    fn add_product(
        self,
        sum: Self::Register,
        a: Self::Register,
        b: Self::Register,
    ) -> Self::Register {
        from_fn(|lane| a[lane].mul_add(b[lane], sum[lane]))
    }

    #[inline(always)]
    fn sub_product(
        self,
        sum: Self::Register,
        a: Self::Register,
        b: Self::Register,
    ) -> Self::Register {
        self.add_product(sum, a.map(|value| -value), b)
    }

    #[inline(always)]
    fn select_if_greater(
        self,
        a: Self::Register,
        b: Self::Register,
        x: Self::Register,
        y: Self::Register,
    ) -> Self::Register {
        from_fn(|lane| if a[lane] > b[lane] { x[lane] } else { y[lane] })
    }
}
