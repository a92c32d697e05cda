//! Correlations of many circularly shifted copies of a window, from one transform per pair.
//!
//! Shifting two channels only changes the lag between them, so every copy's value is a point of the
//! pair's circular cross-correlation. The transform estimates those points in `f32`, within a proven
//! bound. A caller that needs more can have any single point computed exactly.

mod exact;
mod plan;
mod transform;

use std::ops::Range;

use anyhow::Result;
use bytemuck::{Zeroable, zeroed_vec};
use corral_common::TileShape;
use corral_simd::batched_fft::ComplexVector;
use corral_simd::{Isa, Real};

use self::exact::ChannelStats;
use self::plan::BAND_ROWS;
pub use self::plan::{CircularPlan, GramSpeed};
use self::transform::{ForwardTransform, InverseBuffers, InverseTransform, RowFactor, Transform};
use crate::device::CancelCheck;

/// The pairs and the shifts of one pass.
pub struct ShiftedPairs<'a> {
    /// The tile whose channels the window has.
    pub shape: TileShape,
    /// The rows of `shape` whose pairs are estimated.
    pub rows: Range<usize>,
    /// For each channel, its shift in each set, as for `numpy.roll`. A shift is less than the
    /// window length.
    pub shifts: &'a [Vec<u32>],
}

/// One pair's correlation in each set of shifts.
pub struct PairEstimates<'a> {
    /// The pair's index in the tile.
    pub pair: usize,
    /// The estimates, which are the same on every CPU and in every tile. They are NaN if a channel
    /// is constant.
    pub estimates: &'a [f32],
    /// No estimate differs from the exact value by more than this.
    pub error_bound: f32,
    /// Returns the exact value for an index in `estimates`. For 16-bit integers it equals that of a
    /// [`ShiftCorrelator`](crate::ShiftCorrelator), and otherwise it is accurate to `f64`.
    pub compute_exact: &'a dyn Fn(usize) -> f64,
}

/// Keeps the spectra of one window, and estimates correlations of shifted copies of it.
pub struct CircularCorrelator {
    plan: CircularPlan,
    isa: Isa,
    transform: Transform,
    wrapping_factor: Vec<ComplexVector>,
    /// One spectrum after another, by channel.
    spectra: Vec<ComplexVector>,
    stats: ChannelStats,
}

impl CircularCorrelator {
    /// Creates a correlator that holds no window.
    pub fn new(plan: CircularPlan, isa: Isa) -> Self {
        let transform = Transform::new(plan);
        let mut impulses = vec![0.0; plan.frame_count + 1];
        impulses[0] = 1.0;
        impulses[plan.frame_count] = 1.0;
        let mut wrapping_factor = zeroed_vec(plan.spectrum_len());
        isa.run_kernel(ForwardTransform {
            transform: &transform,
            series: &impulses,
            spectrum: &mut wrapping_factor,
        });
        Self {
            plan,
            isa,
            transform,
            wrapping_factor,
            spectra: Vec::new(),
            stats: ChannelStats::default(),
        }
    }

    /// The plan that the correlator was created with.
    pub fn plan(&self) -> CircularPlan {
        self.plan
    }

    /// Replaces the window with one series per channel, of the plan's length.
    /// `has_integer_samples` states that all samples are 16-bit integers. Otherwise no channel's
    /// mean may be much larger than its standard deviation.
    pub fn load_window<V: Real>(
        &mut self,
        all_series: &[Vec<V>],
        has_integer_samples: bool,
        check_cancelled: CancelCheck,
    ) -> Result<()> {
        self.stats = ChannelStats::new(all_series, has_integer_samples, self.isa);
        let spectrum_len = self.plan.spectrum_len();
        self.spectra.clear();
        self.spectra.reserve_exact(all_series.len() * spectrum_len);
        let mut standardized = vec![0.0; self.plan.frame_count];
        for (channel, series) in all_series.iter().enumerate() {
            check_cancelled()?;
            self.stats
                .standardize_series(channel, series, &mut standardized);
            self.spectra
                .resize((channel + 1) * spectrum_len, ComplexVector::zeroed());
            self.isa.run_kernel(ForwardTransform {
                transform: &self.transform,
                series: &standardized,
                spectrum: &mut self.spectra[channel * spectrum_len..],
            });
        }
        Ok(())
    }

    /// Calls `visit` once for each of `pairs`, in no particular order. `all_series` must be the
    /// window that was loaded last.
    pub fn estimate_pairs<V: Real>(
        &self,
        all_series: &[Vec<V>],
        pairs: &ShiftedPairs,
        visit: &mut dyn FnMut(PairEstimates),
        check_cancelled: CancelCheck,
    ) -> Result<()> {
        let spectrum_len = self.plan.spectrum_len();
        let get_spectrum = |channel: usize| &self.spectra[channel * spectrum_len..][..spectrum_len];
        let error_bound = self.plan.compute_error_bound();
        let shift_set_count = pairs.shifts[0].len();
        let mut lags = vec![0; shift_set_count];
        let mut estimates = vec![0.0; shift_set_count];
        let mut buffers = InverseBuffers::new(self.plan, shift_set_count);
        let mut row_factors = zeroed_vec(BAND_ROWS.min(pairs.rows.len()) * spectrum_len);

        for first_row in pairs.rows.clone().step_by(BAND_ROWS) {
            let band = first_row..pairs.rows.end.min(first_row + BAND_ROWS);
            for (row, row_factor) in band.clone().zip(row_factors.chunks_mut(spectrum_len)) {
                self.isa.run_kernel(RowFactor {
                    spectrum: get_spectrum(row),
                    wrapping_factor: &self.wrapping_factor,
                    row_factor,
                });
            }
            for column in pairs.shape.get_row(first_row).0 {
                check_cancelled()?;
                let rows = band.start..band.end.min(column);
                for (row, row_factor) in rows.zip(row_factors.chunks(spectrum_len)) {
                    self.compute_lags(&pairs.shifts[row], &pairs.shifts[column], &mut lags);
                    self.isa.run_kernel(InverseTransform {
                        transform: &self.transform,
                        row_factor,
                        column_spectrum: get_spectrum(column),
                        lags: &lags,
                        buffers: &mut buffers,
                        estimates: &mut estimates,
                    });
                    let (columns, first_pair) = pairs.shape.get_row(row);
                    visit(PairEstimates {
                        pair: first_pair + column - columns.start,
                        estimates: &estimates,
                        error_bound,
                        compute_exact: &|index| {
                            let lag = lags[index] as usize;
                            self.stats
                                .correlate_pair(all_series, [row, column], lag, self.isa)
                        },
                    });
                }
            }
        }
        Ok(())
    }

    /// Writes the lag between the unshifted samples that each pair of shifts aligns.
    fn compute_lags(&self, row_shifts: &[u32], column_shifts: &[u32], lags: &mut [u32]) {
        let period = self.plan.frame_count as u32;
        for ((lag, &row_shift), &column_shift) in lags.iter_mut().zip(row_shifts).zip(column_shifts)
        {
            let wrap = if row_shift < column_shift { period } else { 0 };
            *lag = row_shift + wrap - column_shift;
        }
    }
}
