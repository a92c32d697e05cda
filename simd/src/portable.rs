//! The fallback without intrinsics, for any CPU.

use std::array::from_fn;

use crate::ops::{LANES, SimdOps};
use crate::quantized::QuantizedOps;

/// Multiply-adds written as scalar loops.
#[derive(Clone, Copy)]
pub struct Portable;

impl SimdOps<i32> for Portable {
    const MICRO_TILE_ROWS: usize = 2;
    const MICRO_TILE_PANELS: usize = 1;
    type Vector = [i32; LANES];

    #[inline(always)]
    fn multiply_add(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        from_fn(|lane| {
            let first = i32::from(a[lane] as i16) * i32::from(b[lane] as i16);
            let second = (a[lane] >> 16) * (b[lane] >> 16);
            sums[lane].wrapping_add(first.wrapping_add(second))
        })
    }
}

/// Used on every instruction set: the compiler vectorizes it with the enabled target features.
impl SimdOps<f64> for Portable {
    const MICRO_TILE_ROWS: usize = 4;
    const MICRO_TILE_PANELS: usize = 1;
    type Vector = [f64; LANES];

    #[inline(always)]
    fn multiply_add(
        self,
        mut sums: Self::Vector,
        a: Self::Vector,
        b: Self::Vector,
    ) -> Self::Vector {
        for lane in 0..LANES {
            sums[lane] = a[lane].mul_add(b[lane], sums[lane]);
        }
        sums
    }
}

impl SimdOps<f32> for Portable {
    const MICRO_TILE_ROWS: usize = 2;
    const MICRO_TILE_PANELS: usize = 1;
    type Vector = [f32; LANES];

    #[inline(always)]
    fn multiply_add(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
        // Fused even where the CPU must emulate it, so that rounding is identical on every machine.
        from_fn(|lane| a[lane].mul_add(b[lane], sums[lane]))
    }
}

impl QuantizedOps for Portable {
    const QUANTIZED_ROWS: usize = 2;
    const QUANTIZED_PANELS: usize = 1;
    const BYTE_OFFSET: i8 = 0;
    type Bytes = [i16; 2 * LANES];

    #[inline(always)]
    fn add_byte_products(self, sums: Self::Bytes, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes {
        from_fn(|half| {
            let first = i16::from(a[half] as i8) * i16::from(b[half] as i8);
            let second = (a[half] >> 8) * (b[half] >> 8);
            sums[half].wrapping_add(first + second)
        })
    }

    #[inline(always)]
    fn widen_sums(self, sums: Self::Bytes) -> Self::Bytes {
        let widened: [i32; LANES] =
            from_fn(|lane| i32::from(sums[2 * lane]) + i32::from(sums[2 * lane + 1]));
        bytemuck::cast(widened)
    }
}
