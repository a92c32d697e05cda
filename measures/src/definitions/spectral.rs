//! The measures that are a statistic of the cross-spectra of a window's epochs.

use corral_spectral::Estimator;

use crate::measure::{Measure, MeasureParameters, Product};
use crate::polarity::Polarity;

pub struct SpectralMeasure {
    name: &'static str,
    description: &'static str,
    quantity: &'static str,
    estimator: Estimator,
}

pub const COHERENCE: SpectralMeasure = SpectralMeasure {
    name: "coherence",
    description: "coherence",
    quantity: "coherence",
    estimator: Estimator::Coherence,
};

pub const IMAGINARY_COHERENCE: SpectralMeasure = SpectralMeasure {
    name: "imaginary-coherence",
    description: "the imaginary part of the coherency",
    quantity: "imaginary coherence",
    estimator: Estimator::ImaginaryCoherence,
};

pub const PLV: SpectralMeasure = SpectralMeasure {
    name: "plv",
    description: "the phase locking value",
    quantity: "PLV",
    estimator: Estimator::PhaseLockingValue,
};

pub const PLI: SpectralMeasure = SpectralMeasure {
    name: "pli",
    description: "the phase lag index",
    quantity: "PLI",
    estimator: Estimator::PhaseLagIndex,
};

pub const WPLI: SpectralMeasure = SpectralMeasure {
    name: "wpli",
    description: "the weighted phase lag index",
    quantity: "wPLI",
    estimator: Estimator::WeightedPhaseLagIndex,
};

pub const DEBIASED_WPLI: SpectralMeasure = SpectralMeasure {
    name: "debiased-wpli",
    description: "the debiased square of the weighted phase lag index",
    quantity: "debiased wPLI",
    estimator: Estimator::DebiasedWeightedPhaseLagIndex,
};

impl Measure for SpectralMeasure {
    fn name(&self) -> &'static str {
        self.name
    }

    fn describe(&self, _: &MeasureParameters) -> String {
        self.description.to_owned()
    }

    fn quantity(&self) -> &'static str {
        self.quantity
    }

    fn product(&self) -> Product {
        Product::CrossSpectrum(self.estimator)
    }

    fn polarity(&self) -> Polarity {
        match self.estimator {
            Estimator::ImaginaryCoherence => Polarity::Antisymmetric,
            _ => Polarity::Unsigned,
        }
    }

    fn has_zero_diagonal(&self) -> bool {
        !matches!(
            self.estimator,
            Estimator::Coherence | Estimator::PhaseLockingValue
        )
    }

    fn supports_fisher_z(&self) -> bool {
        matches!(
            self.estimator,
            Estimator::Coherence | Estimator::ImaginaryCoherence
        )
    }
}
