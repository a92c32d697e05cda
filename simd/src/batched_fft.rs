//! A batched FFT of 16 signals, one per SIMD lane.
//!
//! A library FFT would need two transpositions, and its rounding would depend on the CPU.
//!
//! The transform evaluates a polynomial at the roots of `z^size = i`. It splits the polynomial
//! recursively into its remainders modulo the factors of `z^size - i`. This has three advantages
//! over the roots of unity:
//!
//! - No root is the conjugate of another. A real signal `x` of twice the size, given as
//!   `x[n] + i x[n + size]`, yields exactly its non-redundant frequencies.
//! - All butterflies of one split share their twiddle factors.
//! - No permutation is needed. The roots are in an order that only the inverse must know.

use std::f64::consts::{FRAC_PI_2, PI};

use bytemuck::Zeroable;

use crate::isa::Isa;
use crate::kernel::SimdKernel;
use crate::ops::LANES;
use crate::prefetch::prefetch;
use crate::register::RegisterOps;

/// One real value per lane.
pub type RealVector = [f32; LANES];

/// One complex value per lane.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
pub struct ComplexVector {
    /// The real parts.
    pub re: RealVector,
    /// The imaginary parts.
    pub im: RealVector,
}

/// The lanes of a [`ComplexVector`] that fit in a pair of registers.
#[derive(Clone, Copy)]
pub struct ComplexRegister<S: RegisterOps> {
    simd: S,
    /// The real parts.
    pub re: S::Register,
    /// The imaginary parts.
    pub im: S::Register,
}

impl ComplexVector {
    /// Returns the registers at index `part`.
    #[inline(always)]
    pub fn load_part<S: RegisterOps>(&self, simd: S, part: usize) -> ComplexRegister<S> {
        ComplexRegister::new(
            simd,
            simd.load_register(&self.re, part),
            simd.load_register(&self.im, part),
        )
    }

    /// Overwrites the registers at index `part`.
    #[inline(always)]
    pub fn store_part<S: RegisterOps>(&mut self, part: usize, value: ComplexRegister<S>) {
        value.simd.store_register(&mut self.re, part, value.re);
        value.simd.store_register(&mut self.im, part, value.im);
    }
}

/// Prefetches both cache lines of each of `vectors`.
#[inline(always)]
pub fn prefetch_vectors(vectors: &[ComplexVector]) {
    for vector in vectors {
        prefetch(&vector.re);
        prefetch(&vector.im);
    }
}

#[expect(
    clippy::should_implement_trait,
    reason = "the methods are named after those of `RegisterOps`"
)]
impl<S: RegisterOps> ComplexRegister<S> {
    /// Returns `re + i * im`.
    #[inline(always)]
    pub fn new(simd: S, re: S::Register, im: S::Register) -> Self {
        Self { simd, re, im }
    }

    #[inline(always)]
    fn splat(simd: S, [re, im]: [f32; 2]) -> Self {
        Self::new(simd, simd.splat(re), simd.splat(im))
    }

    /// Returns `self + other`.
    #[inline(always)]
    pub fn add(self, other: Self) -> Self {
        let Self { simd, re, im } = self;
        Self::new(simd, simd.add(re, other.re), simd.add(im, other.im))
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        let Self { simd, re, im } = self;
        Self::new(simd, simd.sub(re, other.re), simd.sub(im, other.im))
    }

    /// Returns `self + i * other`.
    #[inline(always)]
    fn add_rotated(self, other: Self) -> Self {
        let Self { simd, re, im } = self;
        Self::new(simd, simd.sub(re, other.im), simd.add(im, other.re))
    }

    /// Returns `self - i * other`.
    #[inline(always)]
    fn sub_rotated(self, other: Self) -> Self {
        let Self { simd, re, im } = self;
        Self::new(simd, simd.add(re, other.im), simd.sub(im, other.re))
    }

    /// Returns `self * other`.
    #[inline(always)]
    pub fn mul(self, other: Self) -> Self {
        let Self { simd, re, im } = self;
        Self::new(
            simd,
            simd.sub_product(simd.mul(re, other.re), im, other.im),
            simd.add_product(simd.mul(im, other.re), re, other.im),
        )
    }

    /// Returns `self` times the conjugate of `other`.
    #[inline(always)]
    pub fn mul_conjugate(self, other: Self) -> Self {
        let Self { simd, re, im } = self;
        Self::new(
            simd,
            simd.add_product(simd.mul(re, other.re), im, other.im),
            simd.sub_product(simd.mul(im, other.re), re, other.im),
        )
    }
}

/// Returns the cosine and sine of `angle`, which are the same on every CPU.
pub fn compute_phasor(angle: f64) -> [f64; 2] {
    let (sin, cos) = libm::sincos(angle);
    [cos, sin]
}

/// One radix-4 step of the recursion.
struct Split {
    /// The index of its first point.
    start: usize,
    /// A quarter of its number of points.
    quarter_len: usize,
    /// The first three powers of the fourth root of its modulus's constant.
    twiddles: [[f32; 2]; 3],
}

/// The tables of an in-place FFT of one size.
pub struct Fft {
    /// Whether a radix-2 step precedes `splits`, because the size is an odd power of two.
    has_radix_2_step: bool,
    /// In depth-first order, so that most steps find their points in L1.
    splits: Vec<Split>,
}

impl Fft {
    /// The square root of `i`, which is the twiddle factor of the radix-2 step.
    const RADIX_2_TWIDDLE: [f32; 2] = [std::f32::consts::FRAC_1_SQRT_2; 2];

    /// `size` must be a power of two.
    pub fn new(size: usize) -> Self {
        let mut fft = Self {
            has_radix_2_step: size.ilog2() % 2 == 1,
            splits: Vec::new(),
        };
        if fft.has_radix_2_step {
            fft.plan_splits(size / 2, size / 2, FRAC_PI_2 / 2.0 + PI);
            fft.plan_splits(0, size / 2, FRAC_PI_2 / 2.0);
        } else {
            fft.plan_splits(0, size, FRAC_PI_2);
        }
        fft
    }

    /// Appends the steps for the `len` points from `start`, which hold a polynomial modulo
    /// `z^len - exp(i angle)`.
    fn plan_splits(&mut self, start: usize, len: usize, angle: f64) {
        if len == 1 {
            return;
        }
        let quarter_len = len / 4;
        let root_angle = angle / 4.0;
        let compute_twiddle = |power: f64| compute_phasor(power * root_angle).map(|x| x as f32);
        self.splits.push(Split {
            start,
            quarter_len,
            twiddles: [1.0, 2.0, 3.0].map(compute_twiddle),
        });
        // The inverse takes the steps in reverse, so it reads its input in ascending order.
        for index in (0..4).rev() {
            let factor_angle = root_angle + index as f64 * FRAC_PI_2;
            self.plan_splits(start + index * quarter_len, quarter_len, factor_angle);
        }
    }

    /// Runs [`Self::compute_forward`] as a kernel of its own.
    pub fn run_forward(&self, points: &mut [ComplexVector], isa: Isa) {
        isa.run_kernel(Transform::<false> { fft: self, points });
    }

    /// Runs [`Self::compute_inverse`] as a kernel of its own.
    pub fn run_inverse(&self, points: &mut [ComplexVector], isa: Isa) {
        isa.run_kernel(Transform::<true> { fft: self, points });
    }

    /// Replaces coefficients with the polynomial's values.
    #[inline(always)]
    pub fn compute_forward<S: RegisterOps>(&self, simd: S, points: &mut [ComplexVector]) {
        if self.has_radix_2_step {
            let twiddle = ComplexRegister::splat(simd, Self::RADIX_2_TWIDDLE);
            let (low, high) = points.split_at_mut(points.len() / 2);
            for (p0, p1) in low.iter_mut().zip(high) {
                for part in 0..S::REGISTERS_PER_VECTOR {
                    let x0 = p0.load_part(simd, part);
                    let x1 = p1.load_part(simd, part).mul(twiddle);
                    p0.store_part(part, x0.add(x1));
                    p1.store_part(part, x0.sub(x1));
                }
            }
        }
        for split in &self.splits {
            let [w1, w2, w3] = split.splat_twiddles(simd);
            for [p0, p1, p2, p3] in split.iterate_butterflies(points) {
                for part in 0..S::REGISTERS_PER_VECTOR {
                    let x1 = p1.load_part(simd, part).mul(w1);
                    let x3 = p3.load_part(simd, part).mul(w3);
                    let odd_sum = x1.add(x3);
                    let odd_difference = x1.sub(x3);
                    let x0 = p0.load_part(simd, part);
                    let x2 = p2.load_part(simd, part).mul(w2);
                    let even_sum = x0.add(x2);
                    let even_difference = x0.sub(x2);
                    p0.store_part(part, even_sum.add(odd_sum));
                    p2.store_part(part, even_sum.sub(odd_sum));
                    p1.store_part(part, even_difference.add_rotated(odd_difference));
                    p3.store_part(part, even_difference.sub_rotated(odd_difference));
                }
            }
        }
    }

    /// Replaces values with the polynomial's coefficients, multiplied by the size.
    #[inline(always)]
    pub fn compute_inverse<S: RegisterOps>(&self, simd: S, points: &mut [ComplexVector]) {
        for split in self.splits.iter().rev() {
            let [w1, w2, w3] = split.splat_twiddles(simd);
            for [p0, p1, p2, p3] in split.iterate_butterflies(points) {
                for part in 0..S::REGISTERS_PER_VECTOR {
                    let y0 = p0.load_part(simd, part);
                    let y2 = p2.load_part(simd, part);
                    let even_sum = y0.add(y2);
                    let even_difference = y0.sub(y2);
                    let y1 = p1.load_part(simd, part);
                    let y3 = p3.load_part(simd, part);
                    let odd_sum = y1.add(y3);
                    let odd_difference = y1.sub(y3);
                    p0.store_part(part, even_sum.add(odd_sum));
                    p2.store_part(part, even_sum.sub(odd_sum).mul_conjugate(w2));
                    let x1 = even_difference.sub_rotated(odd_difference);
                    p1.store_part(part, x1.mul_conjugate(w1));
                    let x3 = even_difference.add_rotated(odd_difference);
                    p3.store_part(part, x3.mul_conjugate(w3));
                }
            }
        }
        if self.has_radix_2_step {
            let twiddle = ComplexRegister::splat(simd, Self::RADIX_2_TWIDDLE);
            let (low, high) = points.split_at_mut(points.len() / 2);
            for (p0, p1) in low.iter_mut().zip(high) {
                for part in 0..S::REGISTERS_PER_VECTOR {
                    let y0 = p0.load_part(simd, part);
                    let y1 = p1.load_part(simd, part);
                    p0.store_part(part, y0.add(y1));
                    p1.store_part(part, y0.sub(y1).mul_conjugate(twiddle));
                }
            }
        }
    }
}

/// The SIMD kernel of one transform.
struct Transform<'a, const IS_INVERSE: bool> {
    fft: &'a Fft,
    points: &'a mut [ComplexVector],
}

impl<const IS_INVERSE: bool> SimdKernel for Transform<'_, IS_INVERSE> {
    #[inline(always)]
    fn run<S: RegisterOps>(self, simd: S) {
        if IS_INVERSE {
            self.fft.compute_inverse(simd, self.points);
        } else {
            self.fft.compute_forward(simd, self.points);
        }
    }
}

impl Split {
    #[inline(always)]
    fn splat_twiddles<S: RegisterOps>(&self, simd: S) -> [ComplexRegister<S>; 3] {
        [
            ComplexRegister::splat(simd, self.twiddles[0]),
            ComplexRegister::splat(simd, self.twiddles[1]),
            ComplexRegister::splat(simd, self.twiddles[2]),
        ]
    }

    /// Yields the four points of each butterfly.
    #[inline(always)]
    fn iterate_butterflies<'a>(
        &self,
        points: &'a mut [ComplexVector],
    ) -> impl Iterator<Item = [&'a mut ComplexVector; 4]> {
        let (first, rest) = points[self.start..].split_at_mut(self.quarter_len);
        let (second, rest) = rest.split_at_mut(self.quarter_len);
        let (third, rest) = rest.split_at_mut(self.quarter_len);
        let quarters = first.iter_mut().zip(second).zip(third).zip(rest);
        quarters.map(|(((p0, p1), p2), p3)| [p0, p1, p2, p3])
    }
}
