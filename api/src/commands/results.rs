//! `corral report` and `corral export`, which read a finished run.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use corral_common::bail_usage;
use corral_coordinator::RunDirectory;
use corral_dataset::IndexList;
use corral_jobs::study::StudyContents;
use corral_results::export::{self, ExportFormat, ExportTarget};
use corral_results::states::STATES_COMMAND;
use corral_results::{LeafRun, RunResults, RunSet, list_variant_directories};

use crate::options::network::EdgeOptions;
use crate::options::significance::SignificanceLevels;

/// The options of `corral report`.
#[derive(Args, Debug)]
pub struct ReportOptions {
    /// The output directory of a run or a study
    #[arg(value_name = "DIR", default_value = ".")]
    pub directory: PathBuf,
    /// The edges to draw, instead of the run's own.
    #[command(flatten)]
    pub edges: EdgeOptions,
}

/// Writes the HTML report of a run or a study, and returns its path.
pub fn write_report(options: &ReportOptions) -> Result<PathBuf> {
    options.edges.check_single_density()?;
    let rule = options.edges.resolve_rule(SignificanceLevels::default());
    if rule.is_none() && options.edges.sign.is_some() {
        bail_usage!("--sign needs --threshold or --density");
    }
    let Some(study) = StudyContents::read_finished(&options.directory)? else {
        RunDirectory::new(&options.directory).verify_result_arrays()?;
        return corral_report::write_report(&options.directory, rule);
    };
    if rule.is_some() {
        bail_usage!(
            "{0} holds a study, whose metrics would not match the edges of --threshold or --density\n  \
             help: pass that flag to `corral networks {0} --out NEW`, and then run `corral report NEW`",
            options.directory.display()
        );
    }
    let runs = study.list_runs()?;
    for run in &runs.runs {
        RunDirectory::new(&run.directory).verify_result_arrays()?;
    }
    corral_report::write_study_report(&options.directory, &runs)
}

/// The options of `corral export`.
#[derive(Args)]
pub struct ExportOptions {
    /// The output directory of a run or a study
    #[arg(value_name = "DIR", default_value = ".")]
    pub directory: PathBuf,
    /// The format. A GraphML or GEXF file holds one window, so several windows make a directory. A study makes one CSV file, or else a directory
    #[arg(long, value_name = "hdf5|mat|csv|graphml|gexf")]
    pub to: ExportFormat,
    /// Export only these windows, indexed from 0: 0-3,7 [default: all]
    #[arg(long, value_name = "LIST")]
    pub windows: Option<IndexList>,
    /// The output path [default: DIR/export.h5 and so on]
    #[arg(long, value_name = "PATH")]
    pub out: Option<PathBuf>,
    /// Overwrite an existing export
    #[arg(long)]
    pub force: bool,
}

/// Converts the results of a run or a study to another format, and returns the path that it wrote.
pub fn export_results(options: ExportOptions) -> Result<PathBuf> {
    let directory = RunDirectory::new(&options.directory);
    let select_windows = |window_count| match &options.windows {
        Some(list) => list.resolve_distinct("--windows", "window", window_count),
        None => Ok((0..window_count).collect()),
    };
    let target = ExportTarget {
        format: options.to,
        path: options.out,
        overwrite: options.force,
    };
    let manifest = directory.read_manifest();
    let export = if manifest.is_ok_and(|manifest| manifest.command() == STATES_COMMAND) {
        if options.windows.is_some() {
            bail_usage!("--windows does not apply to states, whose export has every window");
        }
        let runs = list_variant_runs(directory.path())?;
        verify_runs(&runs)?;
        export::export_states(&runs, directory.path(), &target)?
    } else if let Some(runs) = list_nested_runs(directory.path())? {
        verify_runs(&runs)?;
        export::export_run_set(&runs, directory.path(), &target, &select_windows)?
    } else {
        directory.verify_result_arrays()?;
        let results = RunResults::open(directory.path())?;
        export::export_results(&results, &select_windows(results.windows.len())?, &target)?
    };
    if target.path.is_none() {
        directory.record_exports(&export.files)?;
    }
    Ok(export.path)
}

/// Returns `None` unless `directory` holds a study, or a finished run with variants.
fn list_nested_runs(directory: &Path) -> Result<Option<RunSet>> {
    if let Some(study) = StudyContents::read_finished(directory)? {
        return study.list_runs().map(Some);
    }
    if list_variant_directories(directory)?.is_empty() {
        return Ok(None);
    }
    list_variant_runs(directory).map(Some)
}

/// Lists the variants of the run in `directory`, or that run if it has none.
fn list_variant_runs(directory: &Path) -> Result<RunSet> {
    Ok(RunSet {
        factor_names: Vec::new(),
        runs: LeafRun::list(directory)?,
    })
}

fn verify_runs(runs: &RunSet) -> Result<()> {
    for run in &runs.runs {
        RunDirectory::new(&run.directory).verify_result_arrays()?;
    }
    Ok(())
}
