//! The data of `spectra.js`: the matrix at each frequency, averaged over the windows.

use anyhow::Result;
use corral_common::format_thousands;
use corral_results::{RunResults, SpectraResults};
use serde_json::{Value, json};

use super::timeline::compute_defined_mean;
use crate::encoding::{FixedPoint, ValueRange, sample_indices};
use crate::mean_matrix::{MeanMatrix, choose_row_limit, count_fitting_matrices};

/// An upper bound on the JSON of a bin, apart from its matrix's values.
const BIN_OVERHEAD_BYTES: usize = 110;

/// Returns null if the run kept no spectra.
pub fn collect_spectra(
    results: &RunResults,
    max_bytes: usize,
    notes: &mut Vec<String>,
) -> Result<Value> {
    let Some(spectra) = SpectraResults::open(results)? else {
        return Ok(Value::Null);
    };
    let bin_count = spectra.frequencies_hz.len();
    let bin_indices = sample_indices(
        bin_count,
        count_fitting_matrices(max_bytes, BIN_OVERHEAD_BYTES),
    );
    if bin_indices.len() < bin_count {
        let [kept, total] =
            [bin_indices.len(), bin_count].map(|count| format_thousands(count as u64));
        notes.push(format!(
            "The spectra have {kept} of the {total} frequencies, evenly spaced."
        ));
    }
    let channel_count = results.channels.len();
    let matrix_bytes = (max_bytes / bin_indices.len().max(1)).saturating_sub(BIN_OVERHEAD_BYTES);
    let row_limit = choose_row_limit(channel_count, matrix_bytes);
    let fixed_point = FixedPoint::for_quantity(&results.metadata.quantity);
    let convert_value = |&value: &f32| {
        f64::from(if results.metadata.is_antisymmetric {
            value.abs()
        } else {
            value
        })
    };
    let mut range = ValueRange::default();
    let mut bins = Vec::new();
    for bin_index in bin_indices {
        let mut matrix = MeanMatrix::new(channel_count, row_limit);
        let mut window_means = Vec::new();
        for window_index in 0..results.windows.len() {
            let values = spectra.read_matrix(window_index, bin_index)?;
            matrix.add_correlations(&values);
            window_means.push(compute_defined_mean(values.iter().map(convert_value)));
        }
        bins.push(json!({
            "frequency": spectra.frequencies_hz[bin_index],
            "mean": compute_defined_mean(window_means.into_iter()),
            "matrix": matrix.encode_means(fixed_point, &mut range),
        }));
    }
    Ok(json!({ "bins": bins, "range": range }))
}
