//! The statistics of one frequency bin's cross-spectra over a window's epochs.

use corral_simd::Isa;

use crate::lanes::{ComplexLanes, Lanes, PANEL_CHANNELS};
use crate::pair_block::BlockValues;

/// A statistic of the cross-spectrum S = Y conj(X), where X is the pair's first channel. E is the
/// mean over the epochs. A ratio whose divisor is 0 is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Estimator {
    /// `|E[S]| / sqrt(E[|X|²] E[|Y|²])`.
    Coherence,
    /// `Im E[S] / sqrt(E[|X|²] E[|Y|²])`. It is positive if Y leads.
    ImaginaryCoherence,
    /// `|E[S / |S|]|`.
    PhaseLockingValue,
    /// `|E[sign Im S]|`.
    PhaseLagIndex,
    /// `|E[Im S]| / E[|Im S|]`.
    WeightedPhaseLagIndex,
    /// Vinck's estimator of the square of that, from the products of different epochs.
    DebiasedWeightedPhaseLagIndex,
}

/// The coefficients of two panels at one bin, each indexed by epoch and then by taper.
#[derive(Clone, Copy)]
pub(crate) struct BinCoefficients<'a> {
    pub rows: &'a [ComplexLanes],
    pub columns: &'a [ComplexLanes],
    pub taper_count: usize,
}

impl Estimator {
    /// Whether the tapers of one epoch count as separate observations, so that one epoch may suffice.
    pub fn pools_tapers(self) -> bool {
        matches!(self, Self::Coherence | Self::ImaginaryCoherence)
    }

    /// Whether each coefficient must be scaled to a magnitude of 1. With one taper, the phase locking
    /// value is then a sum of products.
    pub(crate) fn needs_unit_phasors(self, taper_count: usize) -> bool {
        self == Self::PhaseLockingValue && taper_count == 1
    }

    /// Writes the estimate of each pair of two panels. The squared magnitudes of each channel's
    /// coefficients must add up to 1, unless the estimator [`Self::needs_unit_phasors`].
    pub(crate) fn estimate_block(self, bin: BinCoefficients, values: &mut BlockValues, isa: Isa) {
        match self {
            Self::Coherence => reduce_block::<CrossSpectrumSum>(bin, values, isa),
            Self::ImaginaryCoherence => reduce_block::<ImaginarySum>(bin, values, isa),
            Self::PhaseLockingValue => {
                if self.needs_unit_phasors(bin.taper_count) {
                    reduce_block::<CrossSpectrumSum>(bin, values, isa);
                } else {
                    reduce_block::<PhasorSum>(bin, values, isa);
                }
                divide_by_epoch_count(values, bin);
            }
            Self::PhaseLagIndex => {
                reduce_block::<SignSum>(bin, values, isa);
                divide_by_epoch_count(values, bin);
            }
            Self::WeightedPhaseLagIndex => reduce_block::<LagSums>(bin, values, isa),
            Self::DebiasedWeightedPhaseLagIndex => reduce_block::<SquaredLagSums>(bin, values, isa),
        }
    }
}

fn divide_by_epoch_count(values: &mut BlockValues, bin: BinCoefficients) {
    let scale = Lanes::splat(bin.taper_count as f64 / bin.rows.len() as f64);
    for row in values {
        *row = *row * scale;
    }
}

/// What is summed over the epochs, for one row and a panel of columns.
trait EpochSums: Copy {
    const ZERO: Self;

    /// Adds the coefficients of one taper, if the sums are linear in the cross-spectrum.
    #[inline(always)]
    fn add_taper(self, _row: ComplexLanes, _columns: ComplexLanes) -> Self {
        self
    }

    /// Adds the cross-spectrum of one epoch, if they are not.
    #[inline(always)]
    fn add_epoch(self, _cross_spectrum: ComplexLanes) -> Self {
        self
    }

    fn compute_estimate(self) -> Lanes;
}

/// Writes the estimates of `S`, for two rows at a time. The compiler removes what `S` does not use.
fn reduce_block<S: EpochSums>(bin: BinCoefficients, values: &mut BlockValues, isa: Isa) {
    isa.dispatch_simd(
        #[inline(always)]
        || {
            for lane in (0..PANEL_CHANNELS).step_by(2) {
                // A constant taper count removes the inner loop.
                let [first, second] = match bin.taper_count {
                    1 => sum_epochs::<S>(bin, 1, lane),
                    taper_count => sum_epochs::<S>(bin, taper_count, lane),
                };
                values[lane] = first.compute_estimate();
                values[lane + 1] = second.compute_estimate();
            }
        },
    );
}

/// Returns the sums of the rows `lane` and `lane + 1`.
#[inline(always)]
fn sum_epochs<S: EpochSums>(bin: BinCoefficients, taper_count: usize, lane: usize) -> [S; 2] {
    let mut sums = [S::ZERO; 2];
    let column_epochs = bin.columns.chunks_exact(taper_count);
    for (rows, columns) in bin.rows.chunks_exact(taper_count).zip(column_epochs) {
        let mut cross_spectra = [ComplexLanes::splat([-0.0; 2]); 2];
        for (rows, &columns) in rows.iter().zip(columns) {
            for index in 0..2 {
                let row = ComplexLanes::splat(rows.get_lane(lane + index));
                sums[index] = sums[index].add_taper(row, columns);
                cross_spectra[index] = cross_spectra[index] + columns.mul_conjugate(row);
            }
        }
        for index in 0..2 {
            sums[index] = sums[index].add_epoch(cross_spectra[index]);
        }
    }
    sums
}

/// The sum of S.
#[derive(Clone, Copy)]
struct CrossSpectrumSum(ComplexLanes);

impl EpochSums for CrossSpectrumSum {
    const ZERO: Self = Self(ComplexLanes::ZERO);

    #[inline(always)]
    fn add_taper(self, row: ComplexLanes, columns: ComplexLanes) -> Self {
        let re = self.0.re.add_product(columns.re, row.re);
        Self(ComplexLanes {
            re: re.add_product(columns.im, row.im),
            im: ImaginarySum(self.0.im).add_taper(row, columns).0,
        })
    }

    #[inline(always)]
    fn compute_estimate(self) -> Lanes {
        self.0.square_magnitude().map(f64::sqrt)
    }
}

/// The sum of Im S.
#[derive(Clone, Copy)]
struct ImaginarySum(Lanes);

impl EpochSums for ImaginarySum {
    const ZERO: Self = Self(Lanes::ZERO);

    #[inline(always)]
    fn add_taper(self, row: ComplexLanes, columns: ComplexLanes) -> Self {
        let sum = self.0.add_product(columns.im, row.re);
        Self(sum.sub_product(columns.re, row.im))
    }

    #[inline(always)]
    fn compute_estimate(self) -> Lanes {
        self.0
    }
}

/// The sum of S / |S|.
#[derive(Clone, Copy)]
struct PhasorSum(ComplexLanes);

impl EpochSums for PhasorSum {
    const ZERO: Self = Self(ComplexLanes::ZERO);

    #[inline(always)]
    fn add_epoch(self, cross_spectrum: ComplexLanes) -> Self {
        Self(self.0 + cross_spectrum.normalize())
    }

    #[inline(always)]
    fn compute_estimate(self) -> Lanes {
        CrossSpectrumSum(self.0).compute_estimate()
    }
}

/// The sum of the sign of Im S.
#[derive(Clone, Copy)]
struct SignSum(Lanes);

impl EpochSums for SignSum {
    const ZERO: Self = Self(Lanes::ZERO);

    #[inline(always)]
    fn add_epoch(self, cross_spectrum: ComplexLanes) -> Self {
        let get_sign = |value: f64| {
            if value == 0.0 {
                0.0
            } else {
                1.0_f64.copysign(value)
            }
        };
        Self(self.0 + cross_spectrum.im.map(get_sign))
    }

    #[inline(always)]
    fn compute_estimate(self) -> Lanes {
        self.0.map(f64::abs)
    }
}

/// The sums of Im S and of its magnitude.
#[derive(Clone, Copy)]
struct LagSums {
    signed: Lanes,
    magnitude: Lanes,
}

impl EpochSums for LagSums {
    const ZERO: Self = Self {
        signed: Lanes::ZERO,
        magnitude: Lanes::ZERO,
    };

    #[inline(always)]
    fn add_epoch(self, cross_spectrum: ComplexLanes) -> Self {
        Self {
            signed: self.signed + cross_spectrum.im,
            magnitude: self.magnitude + cross_spectrum.im.map(f64::abs),
        }
    }

    #[inline(always)]
    fn compute_estimate(self) -> Lanes {
        self.signed.map(f64::abs).divide_or_zero(self.magnitude)
    }
}

/// Those sums, and that of the square of Im S.
#[derive(Clone, Copy)]
struct SquaredLagSums {
    linear: LagSums,
    square: Lanes,
}

impl EpochSums for SquaredLagSums {
    const ZERO: Self = Self {
        linear: LagSums::ZERO,
        square: Lanes::ZERO,
    };

    #[inline(always)]
    fn add_epoch(self, cross_spectrum: ComplexLanes) -> Self {
        Self {
            linear: self.linear.add_epoch(cross_spectrum),
            square: self
                .square
                .add_product(cross_spectrum.im, cross_spectrum.im),
        }
    }

    #[inline(always)]
    fn compute_estimate(self) -> Lanes {
        let LagSums { signed, magnitude } = self.linear;
        (signed * signed - self.square).divide_or_zero(magnitude * magnitude - self.square)
    }
}
