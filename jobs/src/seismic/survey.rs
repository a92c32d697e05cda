//! Opens the SEG-Y files of a survey, and answers questions about them as a whole.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use corral_common::{bail_usage, format_count};
use corral_dataset::segy::{SegyLayout, Shot, Survey, TraceCode, is_swath, list_segy_files};
use corral_dataset::{Finding, FindingKind, ReadOptions, Source};
use corral_proto::RowRange;
use corral_store::{DatasetKind, Input};
use rayon::prelude::*;

use super::settings::SeismicSettings;
use super::spec::{TraceFile, TracePosition};
use crate::placement::Planner;

/// In metres. At 2000 m/s, this delays a reflection by a quarter of a period of 25 Hz.
const MAX_NEGLIGIBLE_ELEVATION_DIFFERENCE: f64 = 10.0;

/// All the files of a survey.
pub struct SurveyFiles {
    /// Sorted by site, and never empty. A file's index here is its input index.
    pub files: Vec<SurveyFile>,
    /// The geometry of all files together, without the list of shots.
    pub merged: Survey,
    /// Whether every trace is read as stored, rather than conditioned by a virtual SEG-Y file.
    pub is_unconditioned: bool,
    /// The findings about each file, and about the survey as a whole.
    pub findings: Vec<Finding>,
}

/// One opened SEG-Y file.
pub struct SurveyFile {
    pub path: PathBuf,
    pub input: Input,
    pub layout: SegyLayout,
    pub survey: Survey,
    findings: Vec<Finding>,
}

/// A shot, with the location of its traces.
pub struct ShotTraces<'a> {
    pub shot: &'a Shot,
    pub traces: RowRange,
}

impl SurveyFile {
    fn open(path: PathBuf, options: &ReadOptions, planner: &Planner) -> Result<Self> {
        let source = Source {
            path,
            options: options.clone(),
        };
        let (recording, input) = planner.open_recording(&source, DatasetKind::Survey)?;
        let (layout, survey) = recording
            .survey
            .with_context(|| format!("{} has no traces", source.path.display()))?;
        Ok(Self {
            findings: name_findings(&source.path, recording.info.findings),
            path: source.path,
            // Adjacent traces differ too much for delta encoding to help.
            input: input.with_delta_layout(None),
            layout,
            survey,
        })
    }
}

impl SurveyFiles {
    /// Opens the files, and makes the paths in `settings` independent of the working directory.
    pub fn open<M>(settings: &mut SeismicSettings<M>, planner: &Planner) -> Result<Self> {
        for path in &mut settings.paths {
            let source = Source::new(path, settings.read_options.clone())?;
            *path = source.path;
            settings.read_options = source.options;
        }
        let options = &settings.read_options;
        // Collecting all results first makes the reported error that of the first bad file.
        let results: Vec<_> = list_segy_files(&settings.paths, &planner.stores)?
            .into_par_iter()
            .map(|path| SurveyFile::open(path, options, planner))
            .collect();
        let mut files = results.into_iter().collect::<Result<Vec<_>>>()?;
        files.sort_by(|left, right| left.input.site().cmp(&right.input.site()));
        check_sample_intervals(&files)?;

        let merged = files
            .iter()
            .map(|file| Survey {
                shots: Vec::new(),
                ..file.survey.clone()
            })
            .reduce(Survey::merge)
            .expect("list_segy_files returns at least one file");
        check_trace_codes(&merged)?;
        let findings = files
            .iter()
            .flat_map(|file| file.findings.clone())
            .chain(describe_elevations(&merged))
            .collect();
        let is_unconditioned = options.virtual_segy.is_none()
            && files.iter().all(|file| file.input.files().len() == 1);
        Ok(Self {
            files,
            merged,
            is_unconditioned,
            findings,
        })
    }

    /// Returns each site that holds a file, where `None` is this machine.
    pub fn list_sites(&self) -> Vec<Option<&str>> {
        let mut sites: Vec<_> = self.files.iter().map(|file| file.input.site()).collect();
        sites.dedup();
        sites
    }

    /// Returns the shots of the files at `site`, in file order.
    pub fn list_shots(&self, site: Option<&str>) -> Vec<ShotTraces<'_>> {
        let mut shots = Vec::new();
        for (input_index, file) in (0..).zip(&self.files) {
            if file.input.site() == site {
                shots.extend(file.survey.shots.iter().map(|shot| ShotTraces {
                    shot,
                    traces: RowRange::new(input_index, shot.traces.clone()),
                }));
            }
        }
        shots
    }

    /// Returns whether the traces' `position`s form a 2-D line along x.
    pub fn is_line(&self, position: TracePosition) -> bool {
        let shot_sources = self
            .files
            .iter()
            .filter(|file| file.survey.has_sources)
            .flat_map(|file| &file.survey.shots)
            .map(|shot| shot.source);
        position.get_extent(&self.merged).is_line()
            && !self.merged.is_swath
            && !is_swath(shot_sources)
    }

    /// Returns the number of traces, live or dead.
    pub fn count_traces(&self) -> u64 {
        self.files.iter().map(|file| file.layout.trace_count).sum()
    }

    /// Returns the sample interval, which all files share.
    pub fn interval_seconds(&self) -> f64 {
        self.files[0].layout.interval_seconds()
    }

    /// Returns the same interval as the headers give it.
    pub fn interval_microseconds(&self) -> f64 {
        self.files[0].layout.interval
    }

    /// Returns the number of samples from `start_seconds` to the end of the latest trace.
    pub fn count_samples_from(&self, start_seconds: f64) -> usize {
        let count_file_samples = |file: &SurveyFile| {
            let [_, max_delay_seconds] = file.survey.delay_range;
            let delay_samples =
                (max_delay_seconds - start_seconds) / file.layout.interval_seconds();
            let delay_sample_count = (delay_samples - 1e-6).ceil().max(0.0) as usize;
            file.layout.sample_count.saturating_add(delay_sample_count)
        };
        self.files.iter().map(count_file_samples).max().unwrap_or(1)
    }

    /// Fails if all the traces of a file have the same `position`, which means that the header
    /// fields were never set. `noun` names those positions in the error.
    pub fn check_coordinates(&self, position: TracePosition, noun: &str) -> Result<()> {
        for SurveyFile { path, survey, .. } in &self.files {
            if survey.live_trace_count > 1 && position.get_extent(survey).lengths() == [0.0; 2] {
                bail_usage!(
                    "the coordinates of the {noun} are missing from {}: all its traces have the same values\n  help: if they are in other header fields, give --header-byte",
                    path.display()
                );
            }
        }
        Ok(())
    }

    /// Fails if there are several shots and none has source coordinates.
    pub fn check_sources(&self) -> Result<()> {
        let shot_count: usize = self
            .files
            .iter()
            .filter(|file| file.survey.simultaneous_sources.is_empty())
            .map(|file| file.survey.shots.len())
            .sum();
        if self.merged.sources.is_unset() && shot_count > 1 {
            bail_usage!(
                "the coordinates of the sources are missing: all {shot_count} shots are at 0\n  help: if they are in other header fields, give --header-byte"
            );
        }
        Ok(())
    }

    /// Returns the files as the job spec describes them.
    pub fn list_trace_files(&self) -> Vec<TraceFile> {
        self.files
            .iter()
            .map(|file| TraceFile {
                path: file.path.clone(),
                layout: file.layout,
                simultaneous_sources: file.survey.simultaneous_sources.clone(),
            })
            .collect()
    }

    /// Returns the summary line about the survey.
    pub fn describe_survey(&self) -> String {
        let shot_count: usize = self.files.iter().map(|file| file.survey.shots.len()).sum();
        let max_sample_count = self
            .files
            .iter()
            .map(|file| file.layout.sample_count)
            .max()
            .unwrap_or(0);
        format!(
            "{} in {}: {} of {}, one every {} ms",
            format_count(shot_count as u64, "shot"),
            format_count(self.files.len() as u64, "file"),
            format_count(self.count_traces(), "trace"),
            format_count(max_sample_count as u64, "sample"),
            self.interval_seconds() * 1e3
        )
    }
}

/// Starts each message with the name of its file, since a seismic job has several.
pub fn name_findings(path: &Path, mut findings: Vec<Finding>) -> Vec<Finding> {
    for finding in &mut findings {
        finding.message = format!("{}: {}", path.display(), finding.message);
    }
    findings
}

/// Returns a finding if the elevations differ enough to need static corrections.
fn describe_elevations(survey: &Survey) -> Option<Finding> {
    let [min, max] = survey.elevations.0?;
    let message = format!(
        "the sources and receivers have elevations from {min:.1} to {max:.1} m, and all are taken to be at depth 0"
    );
    (max - min > MAX_NEGLIGIBLE_ELEVATION_DIFFERENCE)
        .then(|| Finding::new(FindingKind::Assumption, message))
}

/// Fails unless the live traces measure one quantity over time, so that they can be summed.
fn check_trace_codes(survey: &Survey) -> Result<()> {
    let codes = &survey.trace_codes;
    if codes.len() > 1 {
        bail_usage!(
            "the traces have the identification codes {:?}, so they are different components or quantities\n  \
             help: choose those to sum with --trace-codes, or with trace-codes in a virtual dataset",
            Vec::from_iter(codes)
        );
    }
    let depth_code = TraceCode::DEPTH_DOMAIN.number();
    if codes.contains(&depth_code) {
        bail_usage!(
            "the traces have the identification code {depth_code}, so their samples are depths and not times\n  \
             help: to read them as times, give --trace-codes {depth_code}"
        );
    }
    Ok(())
}

/// Fails unless all `files` have the same positive sample interval.
fn check_sample_intervals(files: &[SurveyFile]) -> Result<()> {
    let first_path = files[0].path.display();
    let expected_interval = files[0].layout.interval;
    ensure!(
        expected_interval > 0.0,
        "{first_path} does not give its sample interval"
    );
    for file in files {
        let interval = file.layout.interval;
        if interval != expected_interval {
            bail_usage!(
                "the sample intervals are mixed: {first_path} has {expected_interval} µs, and {} has {interval}\n  help: resample them to one with --interval",
                file.path.display()
            );
        }
    }
    Ok(())
}
