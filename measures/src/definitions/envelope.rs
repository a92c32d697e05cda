//! Amplitude envelope correlation: Pearson's r of the magnitudes of the analytic signals.

use crate::measure::{Measure, MeasureParameters};

pub struct EnvelopeCorrelation;

impl Measure for EnvelopeCorrelation {
    fn name(&self) -> &'static str {
        "envelope"
    }

    fn describe(&self, _: &MeasureParameters) -> String {
        "r of the envelopes".to_owned()
    }

    fn uses_envelopes(&self) -> bool {
        true
    }

    fn is_additive(&self) -> bool {
        true
    }
}
