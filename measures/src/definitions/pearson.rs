//! Pearson's correlation coefficient.

use crate::measure::{Measure, MeasureParameters};

pub struct Pearson;

impl Measure for Pearson {
    fn name(&self) -> &'static str {
        "pearson"
    }

    fn describe(&self, _: &MeasureParameters) -> String {
        "Pearson's r".to_owned()
    }

    fn is_additive(&self) -> bool {
        true
    }
}
