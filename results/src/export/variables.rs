//! Presents a run's results as named arrays, for the HDF5 and MATLAB writers.

use std::io::Write;

use anyhow::Result;
use bytemuck::cast_slice;
use corral_network::{Edge, RICH_CLUB_NAME};

use super::matrices::{expand_matrix, expand_triangle};
use super::spatial::collect_spatial_variables;
use super::variable::{AxisOrder, Element, ElementType, Variable};
use crate::npy::NpyFile;
use crate::{ConditionResults, FREQUENCY_COLUMN, RunResults, SpectraResults};

/// Returns the variables that describe the windows `window_indices`. Large arrays are read only
/// when they are written.
pub fn collect_variables<'a>(
    results: &'a RunResults,
    window_indices: &'a [usize],
    axis_order: AxisOrder,
) -> Result<Vec<Variable<'a>>> {
    let mut list = VariableList {
        results,
        window_indices,
        variables: Vec::new(),
    };
    list.add_channel_table();
    list.add_window_table();
    list.add_matrices(axis_order);
    if results.has_edges() {
        list.add_edges()?;
    }
    list.add_metrics()?;
    list.variables
        .extend(collect_spatial_variables(results, window_indices)?);
    list.add_spectra(axis_order)?;
    list.add_conditions(axis_order)?;
    list.add_series();
    list.add_findings()?;
    Ok(list.variables)
}

/// Builds the result of [`collect_variables`].
struct VariableList<'a> {
    results: &'a RunResults,
    window_indices: &'a [usize],
    variables: Vec<Variable<'a>>,
}

impl<'a> VariableList<'a> {
    fn add_channel_table(&mut self) {
        let channels = &self.results.channels;
        self.add_strings(
            "labels",
            channels.iter().map(|channel| channel.label.clone()),
        );
        self.add_vector(
            "x",
            channels.iter().map(|channel| channel.x.unwrap_or(f64::NAN)),
        );
        self.add_vector(
            "y",
            channels.iter().map(|channel| channel.y.unwrap_or(f64::NAN)),
        );
    }

    fn add_window_table(&mut self) {
        let indices = self.window_indices;
        let windows: Vec<_> = indices
            .iter()
            .map(|&index| &self.results.windows[index])
            .collect();
        self.add_vector("window", indices.iter().map(|&index| index as i64));
        self.add_vector("start", windows.iter().map(|window| window.start as i64));
        self.add_vector("stop", windows.iter().map(|window| window.end as i64));
        self.add_vector(
            "start_s",
            windows
                .iter()
                .map(|window| window.start_seconds.unwrap_or(f64::NAN)),
        );
        self.add_vector(
            "stop_s",
            windows
                .iter()
                .map(|window| window.end_seconds.unwrap_or(f64::NAN)),
        );
        if self.results.has_window_labels() {
            let labels = windows.iter().map(|window| window.label.clone());
            self.add_strings("window_labels", labels.map(Option::unwrap_or_default));
        }
    }

    /// Adds the event of each window, and all rows of `conditions.csv` with their mean matrices.
    fn add_conditions(&mut self, axis_order: AxisOrder) -> Result<()> {
        let results = self.results;
        let Some(ConditionResults { rows, means }) = ConditionResults::open(results)? else {
            return Ok(());
        };
        let windows = self
            .window_indices
            .iter()
            .map(|&index| &results.windows[index]);
        let events = windows.clone().map(|window| window.event);
        self.add_vector(
            "event",
            events.map(|event| event.map_or(-1, |index| index as i64)),
        );
        let conditions = windows.clone().map(|window| window.condition.clone());
        self.add_strings(
            "window_conditions",
            conditions.map(Option::unwrap_or_default),
        );
        let times = windows.map(|window| window.event_time_seconds);
        self.add_vector("event_time_s", times.map(|time| time.unwrap_or(f64::NAN)));

        self.add_strings("conditions", rows.iter().map(|row| row.condition.clone()));
        let times = rows.iter().map(|row| row.event_time_seconds);
        self.add_vector(
            "condition_time_s",
            times.map(|time| time.unwrap_or(f64::NAN)),
        );
        let counts = rows.iter().map(|row| row.window_count as i64);
        self.add_vector("condition_window_count", counts);
        if let Some(means) = means {
            let channel_count = results.channels.len();
            let shape = [rows.len(), channel_count, channel_count];
            self.add_array(
                "condition_means",
                ElementType::Float32,
                &shape,
                move |output| {
                    for index in 0..rows.len() {
                        let matrix = expand_values(results, &means.read_row(index)?, axis_order);
                        output.write_all(cast_slice(&matrix))?;
                    }
                    Ok(())
                },
            );
        }
        Ok(())
    }

    /// Adds the frequencies, and a square matrix for each of them in each window.
    fn add_spectra(&mut self, axis_order: AxisOrder) -> Result<()> {
        let results = self.results;
        let Some(spectra) = SpectraResults::open(results)? else {
            return Ok(());
        };
        self.add_vector(FREQUENCY_COLUMN, spectra.frequencies_hz.clone());
        let window_indices = self.window_indices;
        let bin_count = spectra.frequencies_hz.len();
        let channel_count = results.channels.len();
        let shape = [
            window_indices.len(),
            bin_count,
            channel_count,
            channel_count,
        ];
        self.add_array("spectra", ElementType::Float32, &shape, move |output| {
            for &window_index in window_indices {
                for bin_index in 0..bin_count {
                    let triangle = spectra.read_matrix(window_index, bin_index)?;
                    output.write_all(cast_slice(&expand_values(results, &triangle, axis_order)))?;
                }
            }
            Ok(())
        });
        Ok(())
    }

    fn add_findings(&mut self) -> Result<()> {
        let findings = self.results.read_findings()?;
        if !findings.is_empty() {
            self.add_strings(
                "finding_kinds",
                findings.iter().map(|finding| finding.kind.clone()),
            );
            self.add_strings(
                "findings",
                findings.into_iter().map(|finding| finding.message),
            );
        }
        Ok(())
    }

    /// Adds the correlations, lags and p-values, as one square matrix for each window.
    fn add_matrices(&mut self, axis_order: AxisOrder) {
        let results = self.results;
        let channel_count = results.channels.len();
        let shape = [self.window_indices.len(), channel_count, channel_count];
        if let Some(correlations) = &results.matrices {
            self.add_windowed_array("correlations", &shape, move |window_index| {
                Ok(expand_values(
                    results,
                    &correlations.read_row(window_index)?,
                    axis_order,
                ))
            });
        }
        if let Some(lags) = &results.lags {
            self.add_windowed_array("lags", &shape, move |window_index| {
                let mut triangle: Vec<i32> = lags.read_row(window_index)?;
                // The matrix is antisymmetric, so negating it transposes it.
                if axis_order == AxisOrder::ColumnMajor {
                    for lag in &mut triangle {
                        *lag = lag.wrapping_neg();
                    }
                }
                Ok(expand_triangle(
                    &triangle,
                    channel_count,
                    0,
                    i32::wrapping_neg,
                ))
            });
        }
        if let Some(p_values) = &results.p_values {
            self.add_windowed_array("p_values", &shape, move |window_index| {
                let triangle = p_values.read_row(window_index)?;
                Ok(expand_triangle(&triangle, channel_count, f32::NAN, |p| p))
            });
        }
    }

    /// Adds the edges of all windows, concatenated, and the index of each window's first edge.
    fn add_edges(&mut self) -> Result<()> {
        let results = self.results;
        let mut edge_count = 0;
        let mut offsets = vec![0];
        for &window_index in self.window_indices {
            edge_count += results.read_edges_or_pairs(window_index)?.len();
            offsets.push(edge_count as i64);
        }
        self.add_edge_field("edge_i", edge_count, |edge| edge.endpoints[0] as i32);
        self.add_edge_field("edge_j", edge_count, |edge| edge.endpoints[1] as i32);
        self.add_edge_field("edge_r", edge_count, |edge| edge.r);
        if results.has_lags() {
            self.add_windowed_array("edge_lag", &[edge_count], |window_index| {
                results.read_edge_lags(window_index, &results.read_edges_or_pairs(window_index)?)
            });
        }
        self.add_vector("edge_offsets", offsets);
        Ok(())
    }

    fn add_edge_field<T: Element>(
        &mut self,
        name: &str,
        edge_count: usize,
        get_field: fn(&Edge) -> T,
    ) {
        let results = self.results;
        self.add_windowed_array(name, &[edge_count], move |window_index| {
            Ok(results
                .read_edges_or_pairs(window_index)?
                .iter()
                .map(get_field)
                .collect())
        });
    }

    /// Adds the metrics of each network, those of each node, and the rich club.
    fn add_metrics(&mut self) -> Result<()> {
        for (name, values) in self.results.read_metrics()? {
            self.add_vector(
                &name,
                self.window_indices.iter().map(|&index| values[index]),
            );
        }
        let shape = [self.window_indices.len(), self.results.channels.len()];
        for (name, array) in self.results.open_node_metrics()? {
            self.add_windowed_array(&format!("node_{name}"), &shape, move |window_index| {
                array.read_row::<f32>(window_index)
            });
        }
        if let Some(array) = self.results.open_rich_club()? {
            self.add_windowed_array(RICH_CLUB_NAME, &shape, move |window_index| {
                array.read_row::<f32>(window_index)
            });
        }
        Ok(())
    }

    /// Adds the censored samples' counts, the cleaned series and the seed map.
    fn add_series(&mut self) {
        let results = self.results;
        let get_count = |&index: &usize| Some(results.windows[index].censored_sample_count? as i64);
        if let Some(counts) = self
            .window_indices
            .iter()
            .map(get_count)
            .collect::<Option<Vec<_>>>()
        {
            self.add_vector("censored_samples", counts);
        }
        self.add_whole_array::<f32>("series", &results.series.series);
        self.add_whole_array::<i64>("series_samples", &results.series.samples);
        self.add_whole_array::<f32>("seed_series", &results.series.seed_series);
        if let Some(array) = &results.series.seed_map {
            let shape = [self.window_indices.len(), results.channels.len()];
            self.add_windowed_array("seed_map", &shape, |index| array.read_row::<f32>(index));
        }
    }

    /// Adds an array whose first axis is not that of the windows, if the run has it.
    fn add_whole_array<T: Element>(&mut self, name: &str, array: &'a Option<NpyFile>) {
        const VALUES_PER_READ: u64 = 1 << 18;
        let Some(array) = array else {
            return;
        };
        let shape = Vec::from_iter(array.shape.iter().map(|&length| length as usize));
        let value_count: u64 = array.shape.iter().product();
        self.add_array(name, T::TYPE, &shape, move |output| {
            for start in (0..value_count).step_by(VALUES_PER_READ as usize) {
                let indices = start..value_count.min(start + VALUES_PER_READ);
                output.write_all(cast_slice(&array.read_values::<T>(indices)?))?;
            }
            Ok(())
        });
    }

    fn add_strings(&mut self, name: &str, strings: impl Iterator<Item = String>) {
        self.variables.push(Variable::from_strings(name, strings));
    }

    /// Adds an array with one axis, which is held in memory.
    fn add_vector<T: Element>(&mut self, name: &str, values: impl IntoIterator<Item = T>) {
        self.variables.push(Variable::from_vector(name, values));
    }

    /// Adds an array that is the concatenation of `read_window` over the selected windows.
    fn add_windowed_array<T: Element>(
        &mut self,
        name: &str,
        shape: &[usize],
        read_window: impl Fn(usize) -> Result<Vec<T>> + 'a,
    ) {
        let window_indices = self.window_indices;
        self.add_array(name, T::TYPE, shape, move |output| {
            for &window_index in window_indices {
                output.write_all(cast_slice(&read_window(window_index)?))?;
            }
            Ok(())
        });
    }

    fn add_array(
        &mut self,
        name: &str,
        element_type: ElementType,
        shape: &[usize],
        write_values: impl Fn(&mut dyn Write) -> Result<()> + 'a,
    ) {
        self.variables.push(Variable::from_writer(
            name,
            element_type,
            shape,
            write_values,
        ));
    }
}

/// Expands a row of the run's measure to a square matrix.
fn expand_values(results: &RunResults, triangle: &[f32], axis_order: AxisOrder) -> Vec<f32> {
    expand_matrix(
        triangle,
        results.channels.len(),
        &results.metadata,
        axis_order,
    )
}
