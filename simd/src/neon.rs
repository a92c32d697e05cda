//! NEON: a vector is four registers, and a 4 x 16 micro-tile uses 16 of the 32 registers.

#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::array::from_fn;

use crate::ops::SimdOps;
use crate::quantized::QuantizedOps;

/// Needs no detection, because every AArch64 CPU has NEON.
#[derive(Clone, Copy, Debug)]
pub struct Neon;

impl SimdOps<i32> for Neon {
    const MICRO_TILE_ROWS: usize = 4;
    const MICRO_TILE_PANELS: usize = 1;
    type Vector = [int32x4_t; 4];

    #[inline(always)]
    fn multiply_add(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: NEON is part of AArch64.
        from_fn(|index| unsafe {
            // A micro-tile reuses each operand, so the compiler splits it into halves only once.
            let first = vmlal_s16(sums[index], vmovn_s32(a[index]), vmovn_s32(b[index]));
            vmlal_s16(
                first,
                vshrn_n_s32::<16>(a[index]),
                vshrn_n_s32::<16>(b[index]),
            )
        })
    }
}

impl SimdOps<f32> for Neon {
    const MICRO_TILE_ROWS: usize = 4;
    const MICRO_TILE_PANELS: usize = 1;
    type Vector = [float32x4_t; 4];

    #[inline(always)]
    fn multiply_add(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // SAFETY: NEON is part of AArch64.
        from_fn(|index| unsafe { vfmaq_f32(sums[index], a[index], b[index]) })
    }
}

impl QuantizedOps for Neon {
    const QUANTIZED_ROWS: usize = 4;
    const QUANTIZED_PANELS: usize = 1;
    const BYTE_OFFSET: i8 = 0;
    type Bytes = [int16x8_t; 4];

    #[inline(always)]
    fn add_byte_products(self, sums: Self::Bytes, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes {
        // SAFETY: NEON is part of AArch64.
        from_fn(|index| unsafe {
            let first = vmlal_s8(sums[index], vmovn_s16(a[index]), vmovn_s16(b[index]));
            vmlal_s8(
                first,
                vshrn_n_s16::<8>(a[index]),
                vshrn_n_s16::<8>(b[index]),
            )
        })
    }

    #[inline(always)]
    fn widen_sums(self, sums: Self::Bytes) -> Self::Bytes {
        // SAFETY: NEON is part of AArch64.
        from_fn(|index| unsafe { vreinterpretq_s16_s32(vpaddlq_s16(sums[index])) })
    }
}
