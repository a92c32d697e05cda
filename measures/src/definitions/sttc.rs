//! Cutts and Eglen's spike time tiling coefficient.

use crate::measure::{Measure, MeasureParameters, Product, WidthOption};

pub struct Sttc;

impl Measure for Sttc {
    fn name(&self) -> &'static str {
        "sttc"
    }

    fn describe(&self, parameters: &MeasureParameters) -> String {
        let tolerance = (parameters.format_frames)(parameters.width_frames);
        format!("the spike time tiling coefficient, with a dt of {tolerance}")
    }

    fn quantity(&self) -> &'static str {
        "STTC"
    }

    fn product(&self) -> Product {
        Product::Coincidence
    }

    fn width_option(&self) -> Option<WidthOption> {
        Some(WidthOption {
            flag: "--dt",
            default_seconds: 0.005,
        })
    }
}
