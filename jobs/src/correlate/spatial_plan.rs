//! Decides which of the results that need positions a job has.

use corral_dataset::Recording;
use corral_measures::Polarity;

use super::spec::CorrelateSpec;
use crate::spatial::{DistanceSettings, SpatialAnalysis, WaveSettings, list_plane_positions};

/// Returns the largest lag that is searched, if the lags can be fitted with a wave.
pub fn find_wave_lag_limit(spec: &CorrelateSpec) -> Option<u32> {
    let limit = u32::try_from(spec.compute_lag_limit()).ok()?;
    (spec.has_positions && limit > 0).then_some(limit)
}

/// Returns waves for networks with lags, and r against distance for stored matrices.
pub fn plan_spatial_analysis(spec: &CorrelateSpec, recording: &Recording) -> SpatialAnalysis {
    let Some(positions) = list_plane_positions(recording) else {
        return SpatialAnalysis::default();
    };
    let mut analysis = SpatialAnalysis::default();
    if let (Some(network), Some(lag_limit)) = (&spec.network, find_wave_lag_limit(spec)) {
        analysis.waves = Some(WaveSettings::new(positions.clone(), lag_limit, network));
    }
    analysis.distance = spec.keeps_matrices.then_some(DistanceSettings {
        positions,
        is_antisymmetric: spec.measure.kind.polarity() == Polarity::Antisymmetric,
    });
    analysis
}
