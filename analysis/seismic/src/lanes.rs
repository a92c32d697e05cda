//! Arithmetic on [`LANES`] frequencies at once, one in each SIMD lane. Frequencies are independent,
//! so even a sequential tridiagonal solve vectorises.

use std::array::from_fn;
use std::f32::consts::PI;
use std::ops::{Add, Mul, Sub};

use rustfft::num_complex::Complex32;

/// The number of frequencies that are migrated together.
pub const LANES: usize = 16;

/// One real number for each lane.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct RealLanes(pub [f32; LANES]);

/// One complex number for each lane.
#[derive(Clone, Copy, Default)]
pub struct ComplexLanes {
    pub re: RealLanes,
    pub im: RealLanes,
}

/// Implements an operator lane by lane, with `RealLanes` or `f32` on the right.
macro_rules! impl_lanewise_operator {
    ($trait:ident, $method:ident, $assign_operator:tt) => {
        impl $trait for RealLanes {
            type Output = Self;

            #[inline(always)]
            fn $method(mut self, other: Self) -> Self {
                for lane in 0..LANES {
                    self.0[lane] $assign_operator other.0[lane];
                }
                self
            }
        }

        impl $trait<f32> for RealLanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(Self([other; LANES]))
            }
        }
    };
}
impl_lanewise_operator!(Add, add, +=);
impl_lanewise_operator!(Sub, sub, -=);
impl_lanewise_operator!(Mul, mul, *=);

impl RealLanes {
    pub fn from_fn(value: impl FnMut(usize) -> f32) -> Self {
        Self(from_fn(value))
    }

    #[inline(always)]
    fn recip(mut self) -> Self {
        for value in &mut self.0 {
            *value = value.recip();
        }
        self
    }

    /// Sums the lanes pairwise, in a fixed order.
    #[inline(always)]
    pub fn sum(mut self) -> f32 {
        for half in [8, 4, 2, 1] {
            for lane in 0..half {
                self.0[lane] += self.0[lane + half];
            }
        }
        self.0[0]
    }
}

/// Returns the sine and cosine of an angle in `cycles`, without a branch or a call. `T` is `f32`
/// or [`RealLanes`].
#[inline(always)]
pub fn compute_sin_cos<T>(cycles: T) -> (T, T)
where
    T: Copy
        + Add<f32, Output = T>
        + Sub<f32, Output = T>
        + Mul<f32, Output = T>
        + Sub<Output = T>
        + Mul<Output = T>,
{
    // Adding this and subtracting it again rounds to an integer.
    const ROUNDING_BIAS: f32 = 1.5 / f32::EPSILON;
    let whole_cycles = cycles + ROUNDING_BIAS - ROUNDING_BIAS;
    let half_angle = (cycles - whole_cycles) * PI;
    let square = half_angle * half_angle;

    // Taylor series for the half angle, in Horner form.
    let mut sine = square * (-1.0 / 39_916_800.0) + 1.0 / 362_880.0;
    sine = sine * square - 1.0 / 5040.0;
    sine = sine * square + 1.0 / 120.0;
    sine = sine * square - 1.0 / 6.0;
    sine = (sine * square + 1.0) * half_angle;
    let mut cosine = square * (1.0 / 479_001_600.0) - 1.0 / 3_628_800.0;
    cosine = cosine * square + 1.0 / 40_320.0;
    cosine = cosine * square - 1.0 / 720.0;
    cosine = cosine * square + 1.0 / 24.0;
    cosine = cosine * square - 0.5;
    cosine = cosine * square + 1.0;

    // The double-angle formulas.
    (sine * cosine * 2.0, cosine * cosine - sine * sine)
}

impl ComplexLanes {
    #[inline(always)]
    pub fn lane(&self, lane: usize) -> Complex32 {
        Complex32::new(self.re.0[lane], self.im.0[lane])
    }
    #[inline(always)]
    pub fn conj(self) -> Self {
        Self {
            re: self.re,
            im: RealLanes::default() - self.im,
        }
    }

    #[inline(always)]
    pub fn norm_sqr(self) -> RealLanes {
        self.re * self.re + self.im * self.im
    }

    #[inline(always)]
    pub fn recip(self) -> Self {
        let scale = self.norm_sqr().recip();
        let Self { re, im } = self.conj();
        Self {
            re: re * scale,
            im: im * scale,
        }
    }
}

impl Add for ComplexLanes {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self {
            re: self.re + other.re,
            im: self.im + other.im,
        }
    }
}

impl Sub for ComplexLanes {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self {
            re: self.re - other.re,
            im: self.im - other.im,
        }
    }
}

impl Mul for ComplexLanes {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self {
            re: self.re * other.re - self.im * other.im,
            im: self.re * other.im + self.im * other.re,
        }
    }
}
