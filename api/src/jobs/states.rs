//! The options of `corral states`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use clap::{ArgAction, Args};
use corral_jobs::JobSettings;
use corral_jobs::states::{MAX_RESTART_COUNT, MAX_STATE_COUNT, StatesSettings};
use serde::Deserialize;

use super::options::JobOptions;
use crate::options::checks::{build_missing_error, check_range};
use crate::options::from_text::deserialize_from_str;
use crate::options::run::RunOptions;

/// Cluster the windows of a finished run or study into recurring connectivity states
#[derive(Args, Debug, Default, Deserialize)]
#[command(
    before_help = "Example: corral states results --states 5 --out states",
    override_usage = "corral states [OPTIONS] --states <K> --out <DIR> <DIR>"
)]
pub struct StatesOptions {
    /// The output directory of a finished `corral correlate`, which may be a study
    #[arg(id = "folder", value_name = "DIR")]
    #[serde(rename = "folder")]
    pub directory: Option<PathBuf>,
    /// Number of states. A range or a list, such as 2-10 or 4,8, gives a subdirectory for each and comparison.csv
    #[arg(long, value_name = "K", value_delimiter = ',', action = ArgAction::Set)]
    pub states: Vec<StateCounts>,
    /// Number of initialisations of k-means, of which the best is kept [default: 20, or up to 100 for few windows]
    #[arg(long, value_name = "N")]
    pub restarts: Option<u32>,
    /// Seed for the initial centroids [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The options that every job has.
    #[command(flatten)]
    pub run: RunOptions,
}

impl JobOptions for StatesOptions {
    const COMMAND_NAME: &str = "states";

    fn resolve_settings(&self) -> Result<JobSettings> {
        let path = self.directory.clone().ok_or_else(|| {
            build_missing_error("<DIR>", "the output directory of `corral correlate`")
        })?;
        check_range("--restarts", self.restarts, 1..=MAX_RESTART_COUNT)?;
        let mut state_counts: Vec<u8> = self
            .states
            .iter()
            .flat_map(|counts| counts.0.clone())
            .collect();
        state_counts.sort_unstable();
        state_counts.dedup();
        if state_counts.is_empty() {
            let description = "a number of states, such as 5, or 2-10 to compare several";
            return Err(build_missing_error("--states <K>", description).into());
        }
        Ok(JobSettings::States(Box::new(StatesSettings {
            path,
            source_variant: Vec::new(),
            state_counts,
            restart_count: self.restarts,
            seed: self.seed.unwrap_or_default(),
        })))
    }

    fn into_run_options(self) -> RunOptions {
        self.run
    }
}

deserialize_from_str!(StateCounts);

/// One number of states, or a range of them, written as `5` or `2-10`.
#[derive(Clone, Debug)]
pub struct StateCounts(RangeInclusive<u8>);

impl FromStr for StateCounts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match [first, last].map(|count| count.trim().parse()) {
            [Ok(first @ 1..), Ok(last @ ..=MAX_STATE_COUNT)] if first <= last => {
                Ok(Self(first..=last))
            }
            _ => Err(format!(
                "write a number from 1 to {MAX_STATE_COUNT}, or an ascending range such as 2-10"
            )),
        }
    }
}
