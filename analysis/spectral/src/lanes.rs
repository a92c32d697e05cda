//! Arithmetic on one `f64` for each channel of a panel. The compiler vectorizes it.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::{Pod, Zeroable};

/// The number of channels in a panel. It divides the alignment of a tile's blocks.
pub const PANEL_CHANNELS: usize = 8;

/// Returns the number of panels that hold `channel_count` channels.
pub fn count_panels(channel_count: usize) -> usize {
    channel_count.div_ceil(PANEL_CHANNELS)
}

/// One real value for each channel of a panel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Lanes(pub [f64; PANEL_CHANNELS]);

/// One complex value for each channel of a panel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ComplexLanes {
    pub(crate) re: Lanes,
    pub(crate) im: Lanes,
}

impl Lanes {
    pub const ZERO: Self = Self::splat(0.0);

    #[inline(always)]
    pub const fn splat(value: f64) -> Self {
        Self([value; PANEL_CHANNELS])
    }

    /// Converts the first [`PANEL_CHANNELS`] of `samples`, and pads them with zeros if there are fewer.
    #[inline(always)]
    pub fn load<T: Copy + Into<f64>>(samples: &[T]) -> Self {
        let mut lanes = Self::ZERO;
        match samples.first_chunk::<PANEL_CHANNELS>() {
            Some(samples) => {
                for (lane, &sample) in lanes.0.iter_mut().zip(samples) {
                    *lane = sample.into();
                }
                lanes
            }
            None => Self::load_partial(samples),
        }
    }

    #[inline(never)]
    fn load_partial<T: Copy + Into<f64>>(samples: &[T]) -> Self {
        let mut lanes = Self::ZERO;
        for (lane, &sample) in lanes.0.iter_mut().zip(samples) {
            *lane = sample.into();
        }
        lanes
    }

    #[inline(always)]
    pub fn map(mut self, operation: impl Fn(f64) -> f64) -> Self {
        for value in &mut self.0 {
            *value = operation(*value);
        }
        self
    }

    #[inline(always)]
    pub fn zip_with(mut self, other: Self, operation: impl Fn(f64, f64) -> f64) -> Self {
        for lane in 0..PANEL_CHANNELS {
            self.0[lane] = operation(self.0[lane], other.0[lane]);
        }
        self
    }

    /// Returns `self + a * b`, rounded once.
    #[inline(always)]
    pub fn add_product(mut self, a: Self, b: Self) -> Self {
        for lane in 0..PANEL_CHANNELS {
            self.0[lane] = a.0[lane].mul_add(b.0[lane], self.0[lane]);
        }
        self
    }

    /// Returns `self - a * b`, rounded once.
    #[inline(always)]
    pub fn sub_product(self, a: Self, b: Self) -> Self {
        self.add_product(a.map(|value| -value), b)
    }

    /// Returns `self / divisor`, or 0 where `divisor` is 0.
    #[inline(always)]
    pub fn divide_or_zero(self, divisor: Self) -> Self {
        let select = |quotient, divisor| if divisor == 0.0 { 0.0 } else { quotient };
        (self / divisor).zip_with(divisor, select)
    }
}

macro_rules! implement_operators {
    ($($name:ident::$method:ident),+) => {$(
        impl $name for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip_with(other, $name::$method)
            }
        }
    )+};
}
implement_operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl ComplexLanes {
    pub(crate) const ZERO: Self = Self::splat([0.0; 2]);

    #[inline(always)]
    pub(crate) const fn splat([re, im]: [f64; 2]) -> Self {
        Self {
            re: Lanes::splat(re),
            im: Lanes::splat(im),
        }
    }

    /// Returns the real and the imaginary part of one channel.
    #[inline(always)]
    pub fn get_lane(&self, lane: usize) -> [f64; 2] {
        [self.re.0[lane], self.im.0[lane]]
    }

    /// Sets the real and the imaginary part of one channel.
    #[inline(always)]
    pub fn set_lane(&mut self, lane: usize, [re, im]: [f64; 2]) {
        self.re.0[lane] = re;
        self.im.0[lane] = im;
    }

    #[inline(always)]
    pub(crate) fn square_magnitude(self) -> Lanes {
        self.re * self.re + self.im * self.im
    }

    #[inline(always)]
    pub(crate) fn scale(self, factors: Lanes) -> Self {
        Self {
            re: self.re * factors,
            im: self.im * factors,
        }
    }

    /// Returns the value with a magnitude of 1 and the same phase, or 0 where there is no phase.
    #[inline(always)]
    pub(crate) fn normalize(self) -> Self {
        self.scale(Lanes::splat(1.0).divide_or_zero(self.square_magnitude().map(f64::sqrt)))
    }

    /// Returns `self` times the conjugate of `other`. It is not fused, so the imaginary part is
    /// exactly 0 if the two are equal.
    #[inline(always)]
    pub(crate) fn mul_conjugate(self, other: Self) -> Self {
        Self {
            re: self.re * other.re + self.im * other.im,
            im: self.im * other.re - self.re * other.im,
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
