//! The options of `corral correlate`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Arg, Args};
use corral_common::bail_usage;
use corral_dataset::BorrowedInput;
use corral_jobs::JobSettings;
use corral_jobs::correlate::{CorrelateSettings, Length, Polarity};
use corral_jobs::study::{StudySettings, StudyTemplate};
use serde::Deserialize;

use super::options::JobOptions;
use crate::options::bursts::BurstDetectionOptions;
use crate::options::checks::{build_missing_error, check_positive, check_required_by};
use crate::options::cleaning::SeriesOptions;
use crate::options::events::TrialOptions;
use crate::options::from_text::parse_option;
use crate::options::input::InputOptions;
use crate::options::measure::PairMeasureOptions;
use crate::options::network::{GraphOptions, build_missing_rule_error};
use crate::options::preprocess::FilterOptions;
use crate::options::run::RunOptions;
use crate::options::significance::Correction;
use crate::options::values::{Micrometres, TimeSpan};

const DEFAULT_FOLLOW_TIMEOUT_SECONDS: f64 = 10.0;

/// The flags that `-h` shows. `--help` shows all.
const COMMON_FLAGS: [&str; 12] = [
    "window",
    "step",
    "dtype",
    "channels",
    "rate",
    "band",
    "measure",
    "threshold",
    "density",
    "out",
    "dry-run",
    "pool",
];

/// Compute Pearson's r, or another measure, for every channel pair in every window
#[derive(Args, Debug, Default, Deserialize)]
#[command(
    before_help = "Example: corral correlate retina.h5 --band 300-3000 --window 0.8s --step 0.4s --out results",
    override_usage = "corral correlate [OPTIONS] --out <DIR> <INPUT>...\n       corral correlate [OPTIONS] --out <DIR> --manifest <FILE>",
    after_help = "These are the most common options. `corral correlate --help` lists all of them.",
    after_long_help = "",
    mut_args = hide_uncommon_flag
)]
pub struct CorrelateOptions {
    /// A recording: a file or a directory. Several recordings, or a directory of them, form a study
    pub input: Vec<PathBuf>,
    /// A CSV or TSV file that lists a study's recordings in its column `path`. The columns stream, drop_labels, start, duration, ranges, events, confounds and layout set those flags for one recording, and all others are factors
    #[arg(long, value_name = "FILE", conflicts_with_all = ["input", "follow"])]
    pub manifest: Option<PathBuf>,
    /// Analyse the recording while it is being written. The input may then be - for stdin
    #[arg(long)]
    pub follow: bool,
    /// With --follow, finish when the file has not grown for this long [default: 10s, and no local process has it open for writing]
    #[arg(long, value_name = "TIME")]
    pub follow_timeout: Option<TimeSpan>,
    /// Window length: samples, or a time such as 0.8s or 400ms [default: the whole recording]
    #[arg(long, value_name = "LENGTH")]
    #[serde(deserialize_with = "parse_option")]
    pub window: Option<Length>,
    /// Interval between the starts of consecutive windows [default: half the window]
    #[arg(long, value_name = "LENGTH")]
    #[serde(deserialize_with = "parse_option")]
    pub step: Option<Length>,
    /// A file of windows: a start and an end on each line, as samples or times; a BIDS events.tsv; or NWB trials. --window slides within each
    #[arg(long, value_name = "FILE")]
    pub ranges: Option<PathBuf>,
    /// Compute each matrix in tiles of about this many channels per side [default: up to 2000, above 3072 channels or if a window needs over 1 GB]
    #[arg(long, value_name = "N")]
    pub tile: Option<usize>,
    /// Which events to place the windows around.
    #[command(flatten)]
    pub trials: TrialOptions,
    /// How to read the recording.
    #[command(flatten)]
    pub reading: InputOptions,
    /// Distance between adjacent electrodes or pixels, in micrometres: 200. It multiplies the positions, and so gives distances and wave speeds a unit
    #[arg(long, value_name = "UM", help_heading = "Input")]
    pub pitch: Option<Micrometres>,
    /// How to preprocess it.
    #[command(flatten)]
    pub filters: FilterOptions,
    /// How to clean it.
    #[command(flatten)]
    pub series: SeriesOptions,
    /// What to compute for each pair.
    #[command(flatten)]
    pub pair_measure: PairMeasureOptions,
    /// How to detect bursts.
    #[command(flatten)]
    pub burst_detection: BurstDetectionOptions,
    /// Which networks to build.
    #[command(flatten)]
    pub graph: GraphOptions,
    /// Store only the edges and the metrics, not the matrices
    #[arg(long, help_heading = "Networks")]
    pub no_matrices: bool,
    /// The options that every job has.
    #[command(flatten)]
    pub run: RunOptions,
}

fn hide_uncommon_flag(option: Arg) -> Arg {
    let is_uncommon = option
        .get_long()
        .is_some_and(|flag| !COMMON_FLAGS.contains(&flag));
    option.hide_short_help(is_uncommon)
}

impl CorrelateOptions {
    /// Returns the settings for a study of `input` or `manifest`, even if that is one recording.
    pub(crate) fn resolve_study(&self) -> Result<JobSettings> {
        // The template has a placeholder path, so that the study reports a missing file as it does
        // any other invalid recording.
        let template = self.resolve_recording(Path::new("."), None)?;
        Ok(JobSettings::Study(Box::new(StudySettings {
            paths: self.input.clone(),
            design_path: self.manifest.clone(),
            template: StudyTemplate::Correlate(Box::new(template)),
        })))
    }

    /// Returns the settings for one recording: `borrowed_input` if there is one, or else `path`.
    pub fn resolve_recording(
        &self,
        path: &Path,
        borrowed_input: Option<BorrowedInput>,
    ) -> Result<CorrelateSettings> {
        check_positive("--tile", self.tile)?;
        check_required_by(
            "--window",
            self.window.is_some(),
            &[("--step", self.step.is_some())],
        )?;
        check_required_by(
            "--follow",
            self.follow,
            &[("--follow-timeout", self.follow_timeout.is_some())],
        )?;

        self.graph.edges.check_single_density()?;
        let mut dt_values = self.pair_measure.sort_dt_values();
        if dt_values.len() == 1 {
            dt_values.clear();
        }
        if self.follow && !dt_values.is_empty() {
            bail_usage!(
                "--follow takes one value of --dt, and {} were given",
                dt_values.len()
            );
        }

        let bands = self.pair_measure.spectral.list_variant_bands();
        if self.follow && !bands.is_empty() {
            bail_usage!(
                "--follow takes one band of --frequencies, and {} were given",
                bands.len()
            );
        }

        let detects_spikes = self.pair_measure.spike_threshold.is_some();
        let conditioning = self.filters.resolve_preprocessing(detects_spikes)?;
        let is_corrected = self.graph.significance.correction != Some(Correction::None);
        let measure = self.pair_measure.resolve_measure(
            self.graph.edges.sign,
            self.graph.seed.unwrap_or_default(),
            is_corrected,
        )?;
        if let Some(band) = &measure.spectral.band
            && measure.kind.uses_envelopes()
            && conditioning.highpass.or(conditioning.lowpass).is_some()
        {
            bail_usage!(
                "--frequencies {band} is the filter of --measure {}, so it cannot be used with --band, --highpass or --lowpass",
                measure.kind
            );
        }
        let mut network = self
            .graph
            .resolve_network(self.pair_measure.surrogates.is_some())?;
        let events = self.trials.resolve_events(self.manifest.is_some())?;
        if let Some(network) = &mut network {
            let is_windowed =
                self.window.is_some() || self.ranges.is_some() || events.is_some() || self.follow;
            network.may_extend_metrics &= measure.uses_spikes() && !is_windowed;
            if measure.kind.polarity() == Polarity::Antisymmetric {
                network.ignore_direction();
            }
        }
        if self.no_matrices && network.is_none() {
            return Err(build_missing_rule_error().into());
        }
        let follow_timeout_seconds = self
            .follow_timeout
            .map_or(DEFAULT_FOLLOW_TIMEOUT_SECONDS, TimeSpan::seconds);
        let settings = CorrelateSettings {
            source: self.reading.resolve_source(path, borrowed_input)?,
            follow: self.follow.then_some(follow_timeout_seconds),
            waits_for_writer: self.follow && self.follow_timeout.is_none(),
            window: self.window,
            step: self.step,
            conditioning,
            cleaning: self.series.resolve_cleaning()?,
            // The job replaces the 0 with the hash of the file's contents.
            ranges: self.ranges.clone().map(|path| (path, 0)),
            events,
            across_trials: self.trials.resolve_across_trials(measure.kind)?,
            bursts: self.burst_detection.resolve_bursts(measure.uses_spikes())?,
            measure,
            dt_values,
            bands,
            network,
            tile: self.tile,
            matrices: !self.no_matrices,
            pitch: self.pitch.map(|pitch| pitch.value),
        };
        settings.check_cleaning()?;
        Ok(settings)
    }
}

impl JobOptions for CorrelateOptions {
    const COMMAND_NAME: &str = "correlate";

    fn resolve_settings(&self) -> Result<JobSettings> {
        match self.input.as_slice() {
            [] if self.manifest.is_none() => {
                Err(build_missing_error("<INPUT>", "the path of a recording, or --manifest").into())
            }
            [path] => Ok(JobSettings::Correlate(Box::new(
                self.resolve_recording(path, None)?,
            ))),
            _ => self.resolve_study(),
        }
    }

    fn into_run_options(self) -> RunOptions {
        self.run
    }
}
