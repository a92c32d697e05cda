//! The dimensions of the circular correlator's transform, its error bound and its cost.

use corral_simd::LANES;
use corral_simd::batched_fft::ComplexVector;

/// The rows that share one reading of each column's spectrum from memory.
pub const BAND_ROWS: usize = 8;
/// Up to this length, sums of products of 16-bit integers are exact in `f64`.
const MAX_FRAME_COUNT: usize = 1 << 22;
/// The samples whose spectra a thread is assumed to hold. Longer windows have smaller tiles, in which
/// each channel's transform serves fewer pairs.
const MAX_TILE_SAMPLES: usize = 1 << 25;
const MIN_FFT_EXPONENT: u32 = 4;
const MAX_FFT_EXPONENT: u32 = 12;

/// The dimensions of the transform for windows of one length. They determine its rounding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CircularPlan {
    pub(super) frame_count: usize,
    /// The points of each FFT.
    pub(super) fft_size: usize,
    /// The number of slices in a spectrum. A slice is one FFT in each lane.
    pub(super) slice_count: usize,
}

impl CircularPlan {
    /// The largest number of shift sets that one pass over the pairs should estimate. It limits
    /// the memory of the shifts, and a pass's fixed cost is small in comparison.
    pub const MAX_SHIFT_SETS_PER_PASS: usize = 2048;

    /// Returns the fastest plan for `shift_set_count` shifted copies of a window, or `None` if one
    /// Gram matrix for each copy is faster. The choice is the same on every CPU.
    pub fn choose(
        channel_count: usize,
        frame_count: usize,
        shift_set_count: usize,
        gram_speed: GramSpeed,
    ) -> Option<Self> {
        if frame_count > MAX_FRAME_COUNT {
            return None;
        }
        let channel_count = channel_count.min(MAX_TILE_SAMPLES / frame_count);
        let estimate_cycles = |plan: &Self| plan.estimate_cycles(channel_count, shift_set_count);
        let plan = (MIN_FFT_EXPONENT..=MAX_FFT_EXPONENT)
            .map(|exponent| Self::new(frame_count, 1 << exponent))
            .min_by_key(estimate_cycles)?;
        let gram_cycles =
            shift_set_count as u64 * gram_speed.estimate_cycles(channel_count, frame_count);
        (estimate_cycles(&plan) < gram_cycles).then_some(plan)
    }

    /// Returns the plan with FFTs of `fft_size` points, which must be a power of two. `frame_count`
    /// must be at most 2²².
    pub fn new(frame_count: usize, fft_size: usize) -> Self {
        Self {
            frame_count,
            fft_size,
            slice_count: frame_count.div_ceil(LANES * fft_size),
        }
    }

    /// The vectors in one channel's spectrum.
    #[inline(always)]
    pub(super) fn spectrum_len(self) -> usize {
        self.slice_count * self.fft_size
    }

    /// The number of segments of `fft_size` samples in a series of `frame_count + 1` samples.
    #[inline(always)]
    pub(super) fn segment_count(self) -> usize {
        self.frame_count / self.fft_size + 1
    }

    /// Returns a bound on the difference between an estimate and the exact correlation, which may
    /// be rounded to `f32`.
    ///
    /// In units of the roundoff `u` of `f32`, a complex product has a relative error of at most 2,
    /// and a rounded factor adds 1. A step of an FFT has one such product and at most two sums, so
    /// it adds 5 to the error of the spectrum's norm, and also to that of each path from an input
    /// to an output. An estimate is a sum of terms whose magnitudes add up to at most 2, by the
    /// Cauchy-Schwarz inequality and because the wrapping factor is at most 2. So its error is at
    /// most twice the sum of the relative errors below.
    pub fn compute_error_bound(self) -> f32 {
        let fft = 5 * self.fft_size.ilog2().div_ceil(2) as usize;
        // The roundings of the sample and of the remainder, the twist, and the FFT.
        let spectrum = 1 + 1 + 3 + fft;
        // Both channels and the wrapping factor are spectra, which two products combine.
        let cross_spectrum = 3 * spectrum + 2 * 2;
        // The product of two rounded factors, the sums over slices and lanes, and the scale.
        let evaluation = 4 + 2 * self.slice_count + LANES.ilog2() as usize + 2;
        // Terms of second order, errors in `f64`, and the rounding of the exact value.
        let margin = 4;
        let unit_roundoff = f32::EPSILON / 2.0;
        2.0 * (cross_spectrum + fft + evaluation + margin) as f32 * unit_roundoff
    }

    /// Returns the memory of a correlator of `channel_count` channels, including one pass's shifts.
    pub fn estimate_memory_bytes(self, channel_count: usize) -> u64 {
        // The twists, the wrapping factor, the buffers of the FFTs and a band's rows are like spectra.
        let spectrum_count = channel_count + 4 + BAND_ROWS;
        // The powers are stored in `f32` and in `f64`.
        let power_count = 3 * self.slice_count * self.segment_count();
        let vector_count = spectrum_count * self.spectrum_len() + power_count;
        let shift_count = Self::MAX_SHIFT_SETS_PER_PASS;
        let index_count = self.frame_count / super::exact::MIN_SPARSITY;
        (vector_count * size_of::<ComplexVector>()
            + channel_count * (shift_count + index_count) * size_of::<u32>()) as u64
    }

    /// Returns the CPU cycles per channel. The weights are fitted to measurements with AVX2.
    fn estimate_cycles(self, channel_count: usize, shift_set_count: usize) -> u64 {
        let slice_count = self.slice_count as u64;
        let pass_count = shift_set_count.div_ceil(Self::MAX_SHIFT_SETS_PER_PASS) as u64;
        let fft_cycles = self.spectrum_len() as u64 * (3 * u64::from(self.fft_size.ilog2()) + 16);
        let evaluation_cycles = shift_set_count as u64 * (17 * slice_count + 16);
        let pair_cycles = pass_count * (fft_cycles + 200) + evaluation_cycles;
        let channel_cycles = self.frame_count as u64 * (6 * slice_count + 20) + 2 * fft_cycles;
        let table_cycles = 250 * self.frame_count as u64 / channel_count as u64;
        channel_count as u64 * pair_cycles / 2 + channel_cycles + table_cycles
    }
}

/// The speed at which a window's Gram matrix is computed.
#[derive(Clone, Copy, Debug)]
pub enum GramSpeed {
    /// That of integers that mostly fit in bytes. Other raw integers are assumed to be as fast.
    Bytes,
    /// That of floating-point samples, and of ranks.
    Floats,
}

impl GramSpeed {
    /// Returns the CPU cycles per channel of one shifted Gram matrix, with AVX2 at its peak rate.
    fn estimate_cycles(self, channel_count: usize, frame_count: usize) -> u64 {
        let products_per_cycle = match self {
            Self::Bytes => 48,
            Self::Floats => 16,
        };
        let frame_count = frame_count as u64;
        let pair_cycles = frame_count / products_per_cycle + 10;
        (channel_count + LANES) as u64 * pair_cycles / 2 + frame_count / 2
    }
}
