//! Options for cleaning whole series, and for the results that come from them.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use corral_common::bail_usage;
use corral_dataset::Sphere;
use corral_jobs::correlate::{CleaningOptions, Length};
use serde::Deserialize;

use super::checks::check_required_by;
use super::from_text::parse_option;

/// suite2p's default.
const DEFAULT_DFF_WINDOW: Length = Length::Time { seconds: 60.0 };

/// The steps that are applied to each channel's whole series.
#[derive(Args, Debug, Default, Deserialize)]
#[command(next_help_heading = "Cleaning")]
pub struct SeriesOptions {
    /// Convert fluorescence to dF/F, relative to a running baseline
    #[arg(long)]
    pub dff: bool,
    /// Length of the running minimum and maximum that give that baseline: samples, or a time [default: 60s]
    #[arg(long, value_name = "LENGTH")]
    #[serde(deserialize_with = "parse_option")]
    pub dff_window: Option<Length>,
    /// Subtract each channel's linear trend
    #[arg(long)]
    pub detrend: bool,
    /// Regress out the columns of this table, which has a row for each sample: fMRIPrep's confounds, motion.csv, or your own
    #[arg(long, value_name = "FILE")]
    pub confounds: Option<PathBuf>,
    /// The columns to regress out: names or patterns, such as csf,trans_*, or none [default: the six motion parameters, white_matter, csf and non_steady_state_outlier*; in a table without motion parameters, all numeric ones but framewise_displacement]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub confound_columns: Vec<String>,
    /// Leave out the samples whose framewise displacement in --confounds is over this many millimetres, such as 0.5
    #[arg(long, value_name = "MM", allow_negative_numbers = true)]
    pub scrub: Option<f64>,
    /// Also write each channel's or region's cleaned series, to series.npy
    #[arg(long)]
    pub keep_series: bool,
    /// Instead of a matrix, write a NIfTI map of each voxel's r with the mean of this sphere, in millimetres: 0,-52,26,8
    #[arg(long, value_name = "X,Y,Z,RADIUS", allow_hyphen_values = true)]
    #[serde(deserialize_with = "parse_option")]
    pub seed_sphere: Option<Sphere>,
}

impl SeriesOptions {
    /// Validates the options and applies their defaults.
    pub fn resolve_cleaning(&self) -> Result<CleaningOptions> {
        check_required_by(
            "--dff",
            self.dff,
            &[("--dff-window", self.dff_window.is_some())],
        )?;
        if let Some(limit) = self.scrub
            && !(limit > 0.0 && limit.is_finite())
        {
            bail_usage!(
                "invalid value '{limit}' for '--scrub': write millimetres above 0, such as 0.5"
            );
        }
        // A study may be resumed from another directory.
        let confounds_path = self
            .confounds
            .as_deref()
            .map(std::path::absolute)
            .transpose()?;
        Ok(CleaningOptions {
            dff_window: self
                .dff
                .then(|| self.dff_window.unwrap_or(DEFAULT_DFF_WINDOW)),
            detrend: self.detrend,
            // The job replaces the 0 with the hash of the values that it uses.
            confounds: confounds_path.map(|path| (path, 0)),
            confound_columns: self.confound_columns.clone(),
            scrub: self.scrub,
            keep_series: self.keep_series,
            seed_sphere: self.seed_sphere,
        })
    }
}
