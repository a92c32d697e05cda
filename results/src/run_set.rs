//! The ordinary runs in a study or in a run with variants, and the columns that identify each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corral_common::read_manifest;
use serde::Deserialize;
use serde_json::Value;

use crate::table::escape_label;
use crate::variants::{VariantRecord, read_variants};

/// A study's table of the recordings that have results.
pub const RECORDINGS_FILE: &str = "recordings.csv";
/// A study's table of the recordings that have no results. It exists only if there are any.
pub const FAILURES_FILE: &str = "failures.csv";
/// A study's table with a row for each recording and variant.
pub const SUMMARY_FILE: &str = "summary.csv";
/// The column that holds the name of a recording's subdirectory.
pub const RECORDING_COLUMN: &str = "recording";
/// Precedes the name of a factor if a result column has that name.
pub const FACTOR_PREFIX: &str = "factor_";

/// A run that has result files of its own, rather than variants.
pub struct LeafRun {
    /// The run directory.
    pub directory: PathBuf,
    /// The name of its recording, if it is part of a study.
    pub recording: Option<String>,
    /// The recording's value for each of [`RunSet::factor_names`].
    pub factors: Vec<String>,
    /// The variants that lead to it, from the outermost.
    pub variants: Vec<VariantRecord>,
    /// The names of its result files.
    pub result_names: Vec<String>,
    /// The CRC-32 of each result. A run of the first release has none.
    pub checksums: BTreeMap<String, u32>,
}

impl LeafRun {
    /// Lists the run in `directory`, or its variants at any depth if it has any.
    pub fn list(directory: &Path) -> Result<Vec<Self>> {
        #[derive(Deserialize)]
        struct Manifest {
            results: Vec<String>,
            #[serde(default)]
            checksums: BTreeMap<String, u32>,
        }
        let variants = read_variants(directory)?;
        if variants.is_empty() {
            let manifest: Manifest = read_manifest(directory)?;
            return Ok(vec![Self {
                directory: directory.to_owned(),
                recording: None,
                factors: Vec::new(),
                variants: Vec::new(),
                result_names: manifest.results,
                checksums: manifest.checksums,
            }]);
        }
        let mut runs = Vec::new();
        for variant in variants {
            for mut run in Self::list(&directory.join(&variant.directory))? {
                run.variants.insert(0, variant.clone());
                runs.push(run);
            }
        }
        Ok(runs)
    }

    /// Returns the path of the run within its recording's directory, such as `dt-10ms/density-0.1`.
    pub fn format_variant_path(&self) -> String {
        let names = self
            .variants
            .iter()
            .map(|variant| variant.directory.as_str());
        Vec::from_iter(names).join("/")
    }

    /// Returns whether the run wrote the file `name`.
    pub fn has_result(&self, name: &str) -> bool {
        self.result_names.iter().any(|result| result == name)
    }

    /// Returns the run's cells in [`RunSet::list_leading_columns`], escaped for a CSV file.
    pub fn format_leading_cells(&self) -> Vec<String> {
        let labels = self.recording.iter().chain(&self.factors);
        let values = self.variants.iter().map(|variant| match &variant.value {
            Value::String(text) => escape_label(text),
            value => value.to_string(),
        });
        labels
            .map(|label| escape_label(label))
            .chain(values)
            .collect()
    }
}

/// Runs whose results go in one table. All have the same factors and variant parameters.
#[derive(Default)]
pub struct RunSet {
    /// The names of the study's factors.
    pub factor_names: Vec<String>,
    /// The runs, by recording and then by variant.
    pub runs: Vec<LeafRun>,
}

impl RunSet {
    /// Returns the heading of each parameter in which the variants differ.
    pub fn list_parameter_columns(&self) -> Vec<String> {
        let variants = self.runs.first().into_iter().flat_map(|run| &run.variants);
        let columns = variants.map(|variant| match variant.parameter.as_str() {
            // The metric `density` is the one that the network has, which rounding and ties change.
            "density" => "target_density",
            parameter => parameter,
        });
        columns.map(str::to_owned).collect()
    }

    /// Returns the heading of each factor beside `result_columns`, escaped for a CSV file.
    pub fn list_factor_columns(&self, result_columns: &[&str]) -> Vec<String> {
        let parameter_columns = self.list_parameter_columns();
        let is_reserved = |name: &str| {
            let parameters = parameter_columns.iter().map(String::as_str);
            let mut columns = result_columns.iter().copied().chain(parameters);
            name.eq_ignore_ascii_case(RECORDING_COLUMN)
                || columns.any(|column| column.eq_ignore_ascii_case(name))
        };
        let mut columns = Vec::new();
        for name in &self.factor_names {
            let mut column = name.clone();
            while is_reserved(&column) || (column != *name && self.factor_names.contains(&column)) {
                column.insert_str(0, FACTOR_PREFIX);
            }
            columns.push(escape_label(&column));
        }
        columns
    }

    /// Returns the columns that precede `result_columns`: the recording in a study, the factors,
    /// and the variants' parameters.
    pub fn list_leading_columns(&self, result_columns: &[&str]) -> Vec<String> {
        let mut columns = Vec::new();
        if self.runs.iter().all(|run| run.recording.is_some()) {
            columns.push(RECORDING_COLUMN.to_owned());
        }
        columns.extend(self.list_factor_columns(result_columns));
        columns.extend(self.list_parameter_columns());
        columns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn factor_columns_differ_from_result_columns_and_from_each_other() {
        let names = ["age", "Density", "recording", "factor_recording", "=x"];
        let runs = RunSet {
            factor_names: names.map(str::to_owned).into(),
            runs: Vec::new(),
        };
        assert_eq!(
            runs.list_factor_columns(&["density"]),
            [
                "age",
                "factor_Density",
                "factor_factor_recording",
                "factor_recording",
                "'=x"
            ]
        );
    }
}
