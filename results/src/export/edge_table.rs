//! Exports edges as CSV.

use std::io::Write;

use anyhow::Result;

use crate::table::escape_label;
use crate::{RunResults, WINDOW_EVENT_COLUMNS};

const COLUMN_NAMES: [&str; 14] = [
    "window", "start", "end", "start_s", "end_s", "i", "label_i", "x_i", "y_i", "j", "label_j",
    "x_j", "y_j", "r",
];
/// The label of the first end of each row of a seed map. It has no index or position.
const SEED_LABEL: &str = "seed";

/// Writes one row for each edge in each window of one run.
pub fn write_edge_table(
    results: &RunResults,
    window_indices: &[usize],
    output: &mut impl Write,
) -> Result<()> {
    let mut table = EdgeTable::default();
    table.add_optional_columns(results);
    let mut writer = table.write_header(&[], output)?;
    table.write_rows(&[], results, window_indices, &mut writer)?;
    Ok(writer.flush()?)
}

/// The columns of a table of edges. The lag, the window's label and its event are the last, if a run
/// has them.
#[derive(Default)]
pub struct EdgeTable {
    has_lags: bool,
    has_window_labels: bool,
    has_conditions: bool,
}

impl EdgeTable {
    /// Adds the columns that `results` need.
    pub fn add_optional_columns(&mut self, results: &RunResults) {
        self.has_lags |= results.has_lags();
        self.has_window_labels |= results.has_window_labels();
        self.has_conditions |= results.has_conditions();
    }

    pub fn list_columns(&self) -> Vec<&'static str> {
        let mut columns = COLUMN_NAMES.to_vec();
        columns.extend(self.has_lags.then_some("lag"));
        columns.extend(self.has_window_labels.then_some("window_label"));
        if self.has_conditions {
            columns.extend(WINDOW_EVENT_COLUMNS);
        }
        columns
    }

    /// Writes `leading_columns` and the table's own, and returns the writer for the rows.
    pub fn write_header<'a>(
        &self,
        leading_columns: &[String],
        output: &'a mut dyn Write,
    ) -> Result<csv::Writer<&'a mut dyn Write>> {
        let mut writer = csv::WriterBuilder::new()
            .has_headers(false)
            .from_writer(output);
        let leading_columns = leading_columns.iter().map(String::as_str);
        writer.write_record(leading_columns.chain(self.list_columns()))?;
        Ok(writer)
    }

    /// Writes one row for each edge in each window, starting with `leading_cells`.
    pub fn write_rows(
        &self,
        leading_cells: &[String],
        results: &RunResults,
        window_indices: &[usize],
        writer: &mut csv::Writer<&mut dyn Write>,
    ) -> Result<()> {
        let channel_cells: Vec<_> = results
            .channels
            .iter()
            .enumerate()
            .map(|(index, channel)| (index, escape_label(&channel.label), channel.x, channel.y))
            .collect();
        for &window_index in window_indices {
            let window = &results.windows[window_index];
            let window_cells = (
                window_index,
                window.start,
                window.end,
                window.start_seconds,
                window.end_seconds,
            );
            let label = self
                .has_window_labels
                .then(|| escape_label(window.label.as_deref().unwrap_or("")));
            let event_cells = self.has_conditions.then(|| {
                let condition = window.condition.as_deref().map(escape_label);
                (window.event, condition, window.event_time_seconds)
            });
            if let Some(seed_map) = &results.series.seed_map {
                let seed_cells = ("", SEED_LABEL, "", "");
                for (cells, r) in channel_cells
                    .iter()
                    .zip(seed_map.read_row::<f32>(window_index)?)
                {
                    if !r.is_nan() {
                        let label = label.as_slice();
                        writer.serialize((
                            leading_cells,
                            window_cells,
                            seed_cells,
                            cells,
                            r,
                            label,
                        ))?;
                    }
                }
                continue;
            }
            let edges = results.read_edges_or_pairs(window_index)?;
            let lags = results.read_edge_lags(window_index, &edges)?;
            for (edge_index, edge) in edges.iter().enumerate() {
                let endpoint_cells = edge
                    .endpoints
                    .map(|channel| &channel_cells[channel as usize]);
                // An empty slice adds no cell, whereas `None` would add an empty one.
                let lag = self.has_lags.then(|| lags.get(edge_index));
                writer.serialize((
                    leading_cells,
                    window_cells,
                    endpoint_cells,
                    edge.r,
                    lag.as_slice(),
                    label.as_slice(),
                    event_cells.as_slice(),
                ))?;
            }
        }
        Ok(())
    }
}
