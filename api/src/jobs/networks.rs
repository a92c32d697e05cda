//! The options of `corral networks`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use corral_jobs::JobSettings;
use corral_jobs::network::NetworksSettings;
use serde::Deserialize;

use super::options::JobOptions;
use crate::options::checks::build_missing_error;
use crate::options::network::{GraphOptions, build_missing_rule_error};
use crate::options::run::RunOptions;

/// Build networks and their metrics from the matrices of a finished run
#[derive(Args, Debug, Default, Deserialize)]
#[command(
    before_help = "Example: corral networks results --density 0.1 --metrics all --out sparse",
    override_usage = "corral networks [OPTIONS] --out <DIR> <DIR>"
)]
pub struct NetworksOptions {
    /// The output directory of a finished `corral correlate`, which may be a study
    #[arg(id = "folder", value_name = "DIR")]
    #[serde(rename = "folder")]
    pub directory: Option<PathBuf>,
    /// Which networks to build.
    #[command(flatten)]
    pub graph: GraphOptions,
    /// The options that every job has.
    #[command(flatten)]
    pub run: RunOptions,
}

impl JobOptions for NetworksOptions {
    const COMMAND_NAME: &str = "networks";

    fn resolve_settings(&self) -> Result<JobSettings> {
        let path = self.directory.clone().ok_or_else(|| {
            build_missing_error("<DIR>", "the output directory of `corral correlate`")
        })?;
        let network = self
            .graph
            .resolve_network(false)?
            .ok_or_else(build_missing_rule_error)?;
        let mut densities = self.graph.edges.sort_densities();
        if densities.len() == 1 {
            densities.clear();
        }
        Ok(JobSettings::Networks(Box::new(NetworksSettings {
            path,
            network,
            densities,
            has_explicit_sign: self.graph.edges.sign.is_some(),
        })))
    }

    fn into_run_options(self) -> RunOptions {
        self.run
    }
}
