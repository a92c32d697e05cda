//! AVX-512 with VNNI: a vector is one register, and an 8 x 48 micro-tile uses 24 of the 32.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use crate::kernel::SimdKernel;
use crate::ops::{ByteOps, LANES, SimdOps};
use crate::quantized::{MAX_QUANTIZED_SAMPLE, ProductComparison, QuantizedOps};

/// Proof that the CPU has AVX-512 BW, DQ, VL and VNNI, and everything that AVX2 requires.
#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let is_supported = crate::avx2::Avx2::detect().is_some()
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        is_supported.then_some(Self(()))
    }

    pub fn run_kernel(self, kernel: impl SimdKernel) {
        #[target_feature(enable = "avx512bw,avx512dq,avx512vl,avx512vnni,bmi1,popcnt")]
        fn run_with_features(simd: Avx512, kernel: impl SimdKernel) {
            kernel.run(simd);
        }
        // SAFETY: only `detect` creates `self`, after it has verified these features.
        unsafe { run_with_features(self, kernel) }
    }
}

impl SimdOps<i32> for Avx512 {
    const MICRO_TILE_ROWS: usize = 8;
    const MICRO_TILE_PANELS: usize = 3;
    type Vector = __m512i;

    #[inline(always)]
    fn multiply_add(self, sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { _mm512_dpwssd_epi32(sums, a, b) }
    }

    #[inline(always)]
    fn byte_ops(self) -> Option<impl ByteOps> {
        Some(Avx512Bytes(self))
    }
}

/// The VNNI byte dot product.
#[derive(Clone, Copy)]
struct Avx512Bytes(Avx512);

impl SimdOps<i32> for Avx512Bytes {
    const MICRO_TILE_ROWS: usize = <Avx512 as SimdOps<i32>>::MICRO_TILE_ROWS;
    const MICRO_TILE_PANELS: usize = <Avx512 as SimdOps<i32>>::MICRO_TILE_PANELS;
    type Vector = __m512i;

    #[inline(always)]
    fn multiply_add(self, sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
        self.0.add_byte_products(sums, b, a)
    }
}

impl ByteOps for Avx512Bytes {
    const HAS_16_BIT_SUMS: bool = false;

    #[inline(always)]
    fn widen_sums(self, sums: __m512i) -> __m512i {
        sums
    }
}

impl SimdOps<f32> for Avx512 {
    const MICRO_TILE_ROWS: usize = 8;
    const MICRO_TILE_PANELS: usize = 3;
    type Vector = __m512;

    #[inline(always)]
    fn multiply_add(self, sums: __m512, a: __m512, b: __m512) -> __m512 {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { _mm512_fmadd_ps(a, b, sums) }
    }
}

impl QuantizedOps for Avx512 {
    const QUANTIZED_ROWS: usize = 8;
    const QUANTIZED_PANELS: usize = 3;
    const BYTE_OFFSET: i8 = MAX_QUANTIZED_SAMPLE;
    type Bytes = __m512i;

    #[inline(always)]
    fn add_byte_products(self, sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the instruction.
        unsafe { _mm512_dpbusd_epi32(sums, a, b) }
    }

    #[inline(always)]
    fn widen_sums(self, sums: __m512i) -> __m512i {
        sums
    }

    #[inline(always)]
    fn compare_products(
        self,
        products: &[i32; LANES],
        units: &[f32; LANES],
        margins: &[f32; LANES],
        comparison: ProductComparison,
    ) -> u16 {
        // SAFETY: `self` proves that the CPU has these instructions.
        unsafe {
            let scales = _mm512_mul_ps(cast(*units), _mm512_set1_ps(comparison.scale));
            let values = _mm512_mul_ps(_mm512_cvtepi32_ps(cast(*products)), scales);
            let values = _mm512_and_ps(values, cast([comparison.get_value_mask(); LANES]));
            let bounds = _mm512_add_ps(values, cast(*margins));
            _mm512_cmp_ps_mask::<_CMP_GT_OQ>(bounds, _mm512_set1_ps(comparison.limit))
        }
    }
}
