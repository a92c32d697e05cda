//! Presents the results of `corral states` as named arrays.

use anyhow::Result;
use bytemuck::cast_slice;
use corral_common::iterate_pairs;

use super::matrices::expand_matrix;
use super::variable::{AxisOrder, Element, ElementType, Variable};
use crate::states::{SCORES_FILE, StateOccupancy, StatesResults};
use crate::table::read_columns;

/// Returns every variable. The centroids are read only when they are written.
pub fn collect_state_variables(
    results: &StatesResults,
    axis_order: AxisOrder,
) -> Result<Vec<Variable<'_>>> {
    let channels = &results.channels;
    let shape = [results.state_count, channels.len(), channels.len()];
    let mut variables = vec![
        Variable::from_strings(
            "labels",
            channels.iter().map(|channel| channel.label.clone()),
        ),
        Variable::from_vector(
            "x",
            channels.iter().map(|channel| channel.x.unwrap_or(f64::NAN)),
        ),
        Variable::from_vector(
            "y",
            channels.iter().map(|channel| channel.y.unwrap_or(f64::NAN)),
        ),
        Variable::from_writer("centroids", ElementType::Float32, &shape, move |output| {
            for state in 0..results.state_count {
                let triangle = results.centroids.read_row(state)?;
                let matrix = expand_matrix(
                    &triangle,
                    channels.len(),
                    &results.metadata.matrices,
                    axis_order,
                );
                output.write_all(cast_slice(&matrix))?;
            }
            Ok(())
        }),
    ];
    variables.extend(collect_recordings(results));
    variables.extend(collect_windows(results)?);
    variables.extend(collect_occupancy(results)?);
    variables.extend([
        create_transition_variable(
            "transitions",
            results.read_transitions()?,
            results,
            axis_order,
        ),
        create_transition_variable(
            "transition_counts",
            results.read_transition_counts()?,
            results,
            axis_order,
        ),
    ]);
    for (name, values) in read_columns(&results.directory.join(SCORES_FILE))? {
        variables.push(Variable::from_vector(&name, values));
    }
    Ok(variables)
}

/// A factor's name need not be a valid variable name, so its variable has its index.
fn collect_recordings(results: &StatesResults) -> Vec<Variable<'static>> {
    let mut variables = vec![Variable::from_strings(
        "recordings",
        results.metadata.recordings.clone(),
    )];
    let factors = &results.factors;
    if !factors.names.is_empty() {
        variables.push(Variable::from_strings(
            "factor_names",
            factors.names.clone(),
        ));
    }
    for index in 0..factors.names.len() {
        let values = factors
            .values
            .iter()
            .map(|values| values.get(index).cloned().unwrap_or_default());
        variables.push(Variable::from_strings(&format!("factor_{index}"), values));
    }
    variables
}

fn collect_windows(results: &StatesResults) -> Result<[Variable<'static>; 6]> {
    let groups = results.read_windows()?;
    let recording_indices = (0_i64..)
        .zip(&groups)
        .flat_map(|(index, rows)| vec![index; rows.len()]);
    let windows = || groups.iter().flatten();
    Ok([
        Variable::from_vector("recording", recording_indices),
        Variable::from_vector("window", windows().map(|row| row.window as i64)),
        Variable::from_vector(
            "start_s",
            windows().map(|row| row.start_seconds.unwrap_or(f64::NAN)),
        ),
        Variable::from_vector(
            "stop_s",
            windows().map(|row| row.end_seconds.unwrap_or(f64::NAN)),
        ),
        Variable::from_vector(
            "state",
            windows().map(|row| row.state.map_or(-1, i64::from)),
        ),
        Variable::from_vector(
            "visit",
            windows().map(|row| row.visit.map_or(-1, |visit| visit as i64)),
        ),
    ])
}

fn collect_occupancy(results: &StatesResults) -> Result<[Variable<'static>; 4]> {
    let groups = results.read_occupancy()?;
    let shape = [groups.len(), results.state_count];
    let create_variable = |name, get_value: fn(&StateOccupancy) -> f64| {
        Variable::from_array(
            name,
            &shape,
            groups.iter().flatten().map(get_value).collect(),
        )
    };
    Ok([
        create_variable("occupancy", |row| row.occupancy),
        create_variable("visit_count", |row| row.visit_count as f64),
        create_variable("mean_dwell_windows", |row| row.mean_dwell_windows),
        create_variable("mean_dwell_s", |row| row.mean_dwell_seconds),
    ])
}

/// A row is the previous state, and a column the next, in either order of the axes.
fn create_transition_variable<T: Element>(
    name: &str,
    mut values: Vec<T>,
    results: &StatesResults,
    axis_order: AxisOrder,
) -> Variable<'static> {
    let state_count = results.state_count;
    if axis_order == AxisOrder::ColumnMajor {
        for matrix in values.chunks_exact_mut(state_count * state_count) {
            for [i, j] in iterate_pairs(state_count) {
                matrix.swap(i * state_count + j, j * state_count + i);
            }
        }
    }
    let shape = [results.metadata.recordings.len(), state_count, state_count];
    Variable::from_array(name, &shape, values)
}
