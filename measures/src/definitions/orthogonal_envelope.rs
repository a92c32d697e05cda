//! Envelope correlation without the part of each signal that is in phase with the other.

use crate::measure::{Measure, MeasureParameters, Product};
use crate::polarity::Polarity;

pub struct OrthogonalEnvelope;

impl Measure for OrthogonalEnvelope {
    fn name(&self) -> &'static str {
        "orthogonal-envelope"
    }

    fn describe(&self, _: &MeasureParameters) -> String {
        "|r| of the orthogonalised envelopes".to_owned()
    }

    fn quantity(&self) -> &'static str {
        "orthogonal r"
    }

    fn uses_envelopes(&self) -> bool {
        true
    }

    fn product(&self) -> Product {
        Product::Orthogonal
    }

    fn polarity(&self) -> Polarity {
        Polarity::Unsigned
    }

    fn has_zero_diagonal(&self) -> bool {
        true
    }
}
