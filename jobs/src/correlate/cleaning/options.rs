//! The user's options for cleaning.

use std::path::PathBuf;

use corral_dataset::Sphere;
use serde::{Deserialize, Serialize};

use crate::correlate::length::Length;

/// The cleaning that the user requested, and the results that need it. The default does nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CleaningOptions {
    /// For ΔF/F: the length of the running minimum and maximum that give the baseline.
    pub dff_window: Option<Length>,
    /// Whether each channel's least-squares line is subtracted.
    pub detrend: bool,
    /// The path of the `--confounds` table, and a hash of its used values that the job fills in.
    pub confounds: Option<(PathBuf, u64)>,
    /// The names or patterns of the table's columns to regress out. Empty for the default ones.
    pub confound_columns: Vec<String>,
    /// The framewise displacement, in millimetres, above which a sample is censored.
    pub scrub: Option<f64>,
    /// Whether the cleaned series are a result.
    pub keep_series: bool,
    /// If set, the result is each voxel's correlation with the mean of this sphere, not a matrix.
    pub seed_sphere: Option<Sphere>,
}

impl CleaningOptions {
    /// Returns whether the job has no cleaning stage.
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Returns whether a trend in the raw samples may be gone after cleaning.
    pub(in crate::correlate) fn may_remove_drift(&self) -> bool {
        self.dff_window.is_some() || self.detrend || self.confounds.is_some()
    }

    /// Returns the first flag that is set.
    pub(super) fn find_first_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--dff", self.dff_window.is_some()),
            ("--detrend", self.detrend),
            ("--confounds", self.confounds.is_some()),
            ("--confound-columns", !self.confound_columns.is_empty()),
            ("--scrub", self.scrub.is_some()),
            ("--keep-series", self.keep_series),
            ("--seed-sphere", self.seed_sphere.is_some()),
        ];
        let mut flags = flags.into_iter();
        flags.find_map(|(flag, is_set)| is_set.then_some(flag))
    }
}
