//! Presents a run's plane waves and its r against distance as named arrays.

use anyhow::Result;

use super::variable::Variable;
use crate::RunResults;

/// Returns the waves of the windows `window_indices`, the distance bins of all windows, and their
/// units. What the run lacks is left out.
pub fn collect_spatial_variables(
    results: &RunResults,
    window_indices: &[usize],
) -> Result<Vec<Variable<'static>>> {
    let mut variables = Vec::new();
    if let Some(unit) = &results.metadata.position_unit {
        variables.push(Variable::from_strings("position_unit", [unit.clone()]));
    }
    if let Some(all_waves) = results.read_waves()? {
        let waves = || window_indices.iter().map(|&index| &all_waves[index]);
        variables.extend([
            Variable::from_strings("speed_unit", results.metadata.speed_unit.clone()),
            Variable::from_vector("wave_speed", waves().map(|wave| wave.speed)),
            Variable::from_vector(
                "wave_direction_deg",
                waves().map(|wave| wave.direction_degrees),
            ),
            Variable::from_vector("wave_r_squared", waves().map(|wave| wave.r_squared)),
            Variable::from_vector(
                "wave_edge_count",
                waves().map(|wave| wave.edge_count as i64),
            ),
        ]);
    }
    if let Some(bins) = results.read_distance_bins()? {
        variables.extend([
            Variable::from_vector("distance_min", bins.iter().map(|bin| bin.min_distance)),
            Variable::from_vector("distance_max", bins.iter().map(|bin| bin.max_distance)),
            Variable::from_vector("distance_mean", bins.iter().map(|bin| bin.mean_distance)),
            Variable::from_vector(
                "distance_pair_count",
                bins.iter().map(|bin| bin.pair_count as i64),
            ),
            Variable::from_vector("distance_mean_r", bins.iter().map(|bin| bin.mean_r)),
            Variable::from_vector("distance_sd_r", bins.iter().map(|bin| bin.sd_r)),
        ]);
    }
    Ok(variables)
}
