//! The peak correlations of binned spike counts over a range of lags.

use anyhow::Result;
use corral_correlator::{CancelCheck, CpuDevice, Device, LagCorrelator, LagPlan};
use corral_simd::Isa;
use corral_spikes::Spike;

/// Searches the lags of windows whose `plan` counts bins as its frames.
pub(crate) struct BinnedLagCorrelator {
    pub plan: LagPlan,
    /// The width of a bin, in frames of the input.
    bin_frames: u64,
    correlator: Box<dyn LagCorrelator>,
}

impl BinnedLagCorrelator {
    pub fn new(plan: LagPlan, bin_frames: u64, isa: Isa) -> Self {
        Self {
            plan,
            bin_frames,
            correlator: CpuDevice(isa).create_lag_correlator(plan),
        }
    }

    /// Writes each pair's peak to `values`, and its lag in frames of the input to `lags`.
    pub fn find_peak_correlations(
        &mut self,
        spikes: &[Spike],
        values: &mut [f64],
        lags: &mut [i32],
        check_cancelled: CancelCheck,
    ) -> Result<()> {
        let mut bin_indices = vec![Vec::new(); self.plan.shape.channel_count()];
        for &[time, channel] in spikes {
            let bin_index = (time / self.bin_frames) as usize;
            // An incomplete last bin is dropped.
            if bin_index < self.plan.frame_count {
                bin_indices[channel as usize].push(bin_index);
            }
        }
        let read_series = |channel: usize, series: &mut [f32]| {
            write_standardized_counts(&bin_indices[channel], series);
        };
        self.correlator
            .find_peak_correlations(&read_series, values, lags, check_cancelled)?;
        for lag in lags {
            *lag *= self.bin_frames as i32;
        }
        Ok(())
    }
}

/// Fills `series` with each bin's count in `bin_indices`, scaled to zero mean and a norm of 1.
/// Constant counts become zeros.
fn write_standardized_counts(bin_indices: &[usize], series: &mut [f32]) {
    series.fill(0.0);
    for &bin_index in bin_indices {
        series[bin_index] += 1.0;
    }
    let mean = bin_indices.len() as f64 / series.len() as f64;
    let deviations = series.iter().map(|&count| f64::from(count) - mean);
    let square_sum: f64 = deviations.map(|deviation| deviation * deviation).sum();
    let scale = if square_sum > 0.0 {
        square_sum.sqrt().recip()
    } else {
        0.0
    };
    for count in series {
        *count = ((f64::from(*count) - mean) * scale) as f32;
    }
}
