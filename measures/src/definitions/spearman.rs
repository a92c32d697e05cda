//! Spearman's rank correlation: Pearson's r of the ranks. Tied values get their mean rank.

use crate::measure::{Measure, MeasureParameters};

pub struct Spearman;

impl Measure for Spearman {
    fn name(&self) -> &'static str {
        "spearman"
    }

    fn describe(&self, _: &MeasureParameters) -> String {
        "Spearman's r".to_owned()
    }

    fn uses_ranks(&self) -> bool {
        true
    }
}
