//! Pearson's r of binned spike counts.

use anyhow::Result;
use corral_common::bail_usage;

use crate::measure::{Measure, MeasureParameters, Product, WidthOption};

pub struct BinnedCorrelation;

impl Measure for BinnedCorrelation {
    fn name(&self) -> &'static str {
        "binned"
    }

    fn describe(&self, parameters: &MeasureParameters) -> String {
        let bin_width = (parameters.format_frames)(parameters.width_frames);
        format!("r of spike counts, in bins of {bin_width}")
    }

    fn product(&self) -> Product {
        Product::BinnedGram
    }

    fn width_option(&self) -> Option<WidthOption> {
        Some(WidthOption {
            flag: "--bin",
            default_seconds: 0.01,
        })
    }

    fn check_window(
        &self,
        frame_count: u64,
        _: usize,
        parameters: &MeasureParameters,
    ) -> Result<()> {
        let &MeasureParameters {
            width_frames,
            format_frames,
            ..
        } = parameters;
        if width_frames == 0 || frame_count / width_frames < 2 {
            bail_usage!(
                "--bin must be at least one sample, and at most half of the window of {}, \
                 but it is {}",
                format_frames(frame_count),
                format_frames(width_frames)
            );
        }
        Ok(())
    }
}
