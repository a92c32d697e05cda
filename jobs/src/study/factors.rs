//! The factors of a study's recordings, as its `run.json` stores them.

use std::collections::BTreeMap;

use corral_coordinator::{Manifest, RunState};
use corral_dataset::natural_sort_key;
use serde::{Deserialize, Serialize};

/// The key of the [`StudyFactors`] in the study's `job`.
pub const FACTORS_KEY: &str = "factors";
/// The key of the factor names in the tables that the previous command published.
pub const PREVIOUS_FACTORS_KEY: &str = "previous_factors";
/// The description of a factor with more values gives only their number.
const MAX_LISTED_VALUES: usize = 8;

/// The recordings of a study that a manifest or another study defines. Its tables have no others.
#[derive(Serialize, Deserialize)]
pub struct StudyFactors {
    pub names: Vec<String>,
    /// A value for each of `names`, by the name of the recording's subdirectory.
    pub recordings: BTreeMap<String, Vec<String>>,
}

impl StudyFactors {
    /// Returns `None` for a study of paths, which has every recording that any command named.
    pub fn read(manifest: &Manifest) -> Option<Self> {
        Self::deserialize(&manifest.job[FACTORS_KEY]).ok()
    }

    /// Returns a line for each factor, with the number of recordings that have each value.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (index, name) in self.names.iter().enumerate() {
            let mut counts = BTreeMap::<&str, usize>::new();
            for value in self
                .recordings
                .values()
                .filter_map(|values| values.get(index))
            {
                let value = if value.is_empty() { "no value" } else { value };
                *counts.entry(value).or_default() += 1;
            }
            let mut levels = Vec::from_iter(counts);
            levels.sort_by_cached_key(|(value, _)| natural_sort_key(value));
            let description = if levels.len() > MAX_LISTED_VALUES {
                format!("{} values", levels.len())
            } else {
                let levels = levels
                    .iter()
                    .map(|(value, count)| format!("{value} ({count})"));
                Vec::from_iter(levels).join(", ")
            };
            let line = format!("factor {name}: {description}");
            lines.push(line.replace(char::is_control, " "));
        }
        lines
    }
}

/// Returns the names of the factors in the tables that are in the directory of `manifest`.
pub fn list_published_factors(manifest: &Manifest) -> Vec<String> {
    if manifest.status.state == RunState::Done {
        return StudyFactors::read(manifest).map_or_default(|factors| factors.names);
    }
    Vec::deserialize(&manifest.job[PREVIOUS_FACTORS_KEY]).unwrap_or_default()
}
