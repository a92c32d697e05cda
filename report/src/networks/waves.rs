//! The data of `waves.js`: each window's plane wave, and the values against distance.

use anyhow::{Result, ensure};
use corral_results::table::read_columns;
use corral_results::{DISTANCE_FILE, RunResults, WAVES_FILE};
use serde_json::{Value, json};

use super::timeline::{Column, get_column};
use super::window_reader::WindowReader;

/// The number of sectors in the histogram of directions. The first is centred on 0°.
const SECTOR_COUNT: usize = 24;

/// Adds each window's speed, direction and fit to `columns`, and returns their summary. Returns null
/// if the run has no waves, or if the page does not draw the networks to which they were fitted.
pub fn collect_waves(reader: &WindowReader, columns: &mut Vec<Column>) -> Result<Value> {
    let results = reader.results;
    let path = results.directory.join(WAVES_FILE);
    if !reader.reads_stored_networks() || !path.exists() {
        return Ok(Value::Null);
    }
    let table = read_columns(&path)?;
    let window_indices = (0..results.windows.len()).map(|index| index as f64);
    for name in ["speed", "direction_deg", "r_squared"] {
        let values = get_column(&table, name);
        ensure!(
            values.len() == results.windows.len()
                && window_indices
                    .clone()
                    .eq(get_column(&table, "window").iter().copied()),
            "{} was sorted or edited: its column {name} does not have each window in order\n  \
             help: repeat the run's command to restore it",
            path.display()
        );
        columns.push((name.to_owned(), values.to_vec()));
    }
    let mut sector_counts = [0; SECTOR_COUNT];
    for degrees in get_column(&table, "direction_deg")
        .iter()
        .filter(|degrees| degrees.is_finite())
    {
        let sector = (degrees / 360.0 * SECTOR_COUNT as f64).round();
        sector_counts[sector.rem_euclid(SECTOR_COUNT as f64) as usize] += 1;
    }
    let mut speeds = get_column(&table, "speed").to_vec();
    speeds.retain(|speed| speed.is_finite());
    speeds.sort_unstable_by(f64::total_cmp);
    let median_speed = (!speeds.is_empty())
        .then(|| speeds[(speeds.len() - 1) / 2].midpoint(speeds[speeds.len() / 2]));
    Ok(json!({
        "sectorCounts": sector_counts,
        "medianSpeed": median_speed,
        "speedUnit": results.metadata.speed_unit,
    }))
}

/// Returns null if the run has no table of distances.
pub fn collect_distances(results: &RunResults) -> Result<Value> {
    let path = results.directory.join(DISTANCE_FILE);
    if !path.exists() {
        return Ok(Value::Null);
    }
    let table = read_columns(&path)?;
    let columns = ["mean_distance", "mean_r"].map(|name| get_column(&table, name));
    let bins = columns[0]
        .iter()
        .zip(columns[1])
        .filter(|(distance, _)| distance.is_finite());
    Ok(json!(Vec::from_iter(bins)))
}
