//! AVX2 with FMA: a vector is two registers, and a 4 x 16 micro-tile uses 8 of the 16 registers.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use crate::kernel::SimdKernel;
use crate::ops::{ByteOps, LANES, SimdOps};
use crate::quantized::{MAX_QUANTIZED_SAMPLE, ProductComparison, QuantizedOps};

/// Proof that the CPU has AVX2, FMA, BMI1 and POPCNT.
#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let is_supported = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt");
        is_supported.then_some(Self(()))
    }

    pub fn run_kernel(self, kernel: impl SimdKernel) {
        #[target_feature(enable = "avx2,bmi1,fma,popcnt")]
        fn run_with_features(simd: Avx2, kernel: impl SimdKernel) {
            kernel.run(simd);
        }
        // SAFETY: only `detect` creates `self`, after it has verified these features.
        unsafe { run_with_features(self, kernel) }
    }
}

impl SimdOps<i32> for Avx2 {
    const MICRO_TILE_ROWS: usize = 4;
    const MICRO_TILE_PANELS: usize = 1;
    type Vector = [__m256i; 2];

    #[inline(always)]
    fn multiply_add(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: `self` proves that the CPU has these instructions.
        unsafe {
            [
                _mm256_add_epi32(sums[0], _mm256_madd_epi16(a[0], b[0])),
                _mm256_add_epi32(sums[1], _mm256_madd_epi16(a[1], b[1])),
            ]
        }
    }

    #[inline(always)]
    fn byte_ops(self) -> Option<impl ByteOps> {
        Some(Avx2Bytes(self))
    }
}

/// The byte dot product with 16-bit sums.
#[derive(Clone, Copy)]
struct Avx2Bytes(Avx2);

impl SimdOps<i32> for Avx2Bytes {
    const MICRO_TILE_ROWS: usize = <Avx2 as SimdOps<i32>>::MICRO_TILE_ROWS;
    const MICRO_TILE_PANELS: usize = <Avx2 as SimdOps<i32>>::MICRO_TILE_PANELS;
    type Vector = [__m256i; 2];

    #[inline(always)]
    fn multiply_add(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        self.0.add_byte_products(sums, b, a)
    }
}

impl ByteOps for Avx2Bytes {
    const HAS_16_BIT_SUMS: bool = true;

    #[inline(always)]
    fn widen_sums(self, sums: Self::Vector) -> Self::Vector {
        self.0.widen_sums(sums)
    }
}

impl SimdOps<f32> for Avx2 {
    const MICRO_TILE_ROWS: usize = 4;
    const MICRO_TILE_PANELS: usize = 1;
    type Vector = [__m256; 2];

    #[inline(always)]
    fn multiply_add(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe {
            [
                _mm256_fmadd_ps(a[0], b[0], sums[0]),
                _mm256_fmadd_ps(a[1], b[1], sums[1]),
            ]
        }
    }
}

impl QuantizedOps for Avx2 {
    const QUANTIZED_ROWS: usize = 6;
    const QUANTIZED_PANELS: usize = 1;
    const BYTE_OFFSET: i8 = MAX_QUANTIZED_SAMPLE;
    type Bytes = [__m256i; 2];

    #[inline(always)]
    fn add_byte_products(self, sums: Self::Bytes, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes {
        // SAFETY: `self` proves that the CPU has these instructions.
        unsafe {
            [
                _mm256_add_epi16(sums[0], _mm256_maddubs_epi16(a[0], b[0])),
                _mm256_add_epi16(sums[1], _mm256_maddubs_epi16(a[1], b[1])),
            ]
        }
    }

    #[inline(always)]
    fn widen_sums(self, sums: Self::Bytes) -> Self::Bytes {
        // SAFETY: `self` proves that the CPU has these instructions.
        unsafe {
            let ones = _mm256_set1_epi16(1);
            [
                _mm256_madd_epi16(sums[0], ones),
                _mm256_madd_epi16(sums[1], ones),
            ]
        }
    }

    #[inline(always)]
    fn compare_products(
        self,
        products: &[i32; LANES],
        units: &[f32; LANES],
        margins: &[f32; LANES],
        comparison: ProductComparison,
    ) -> u16 {
        let products: [__m256i; 2] = cast(*products);
        let units: [__m256; 2] = cast(*units);
        let margins: [__m256; 2] = cast(*margins);
        let mut mask = 0;
        for half in 0..2 {
            // SAFETY: `self` proves that the CPU has these instructions.
            let bits = unsafe {
                let scales = _mm256_mul_ps(units[half], _mm256_set1_ps(comparison.scale));
                let values = _mm256_mul_ps(_mm256_cvtepi32_ps(products[half]), scales);
                let values = _mm256_and_ps(values, cast([comparison.get_value_mask(); 8]));
                let bounds = _mm256_add_ps(values, margins[half]);
                let limits = _mm256_set1_ps(comparison.limit);
                _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(bounds, limits))
            };
            mask |= (bits as u16) << (8 * half);
        }
        mask
    }
}
