//! Opens the recordings that the manifest's rows name.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use corral_common::bail_usage;
use corral_dataset::{AmbiguousStreamError, Source, StreamInfo, find_stream_index};
use rayon::prelude::*;

use super::columns::STREAM_COLUMN;
use super::files::check_files_exist;
use super::repeats::assign_repeat_indices;
use super::row_setting::RowSetting;
use super::rows::{DesignRow, StudyDesign};
use crate::correlate::CorrelateSettings;
use crate::placement::Planner;
use crate::study::discovery::{DiscoveredRecording, discover_recordings};
use crate::study::history::list_finished_recordings;
use crate::study::settings::{StudyTemplate, TEMPLATE_KEY};
use crate::study::well_labels::remove_labels_of_other_wells;

/// The names of all streams of each file for which a row names one.
type StreamNames = HashMap<PathBuf, Vec<String>>;

/// Returns the recordings of every row, each with the job for `shared_settings` and its row's own.
/// Fails if a file or a stream is missing, or if rows contradict each other.
pub fn discover_design_recordings(
    design: &StudyDesign,
    shared_settings: &CorrelateSettings,
    output_directory: &Path,
    planner: &Planner,
) -> Result<Vec<DiscoveredRecording>> {
    check_files_exist(design, &planner.stores)?;
    let mut rows = design.rows.clone();
    for row in &mut rows {
        row.path = Source::new(&row.path, Default::default())?.path;
    }
    let stream_names = resolve_stream_names(&mut rows, design, shared_settings, planner)?;
    let rows = inherit_from_plate_rows(&rows, &stream_names);
    if shared_settings.cleaning.confounds.is_none() {
        check_confounds_column(&rows, design)?;
    }
    let named_streams: HashSet<_> = rows
        .iter()
        .filter(|row| row.stream.is_some())
        .map(|row| (&row.path, &row.stream))
        .collect();

    let discover_row = |row: &DesignRow| {
        let template = build_row_template(row, shared_settings, &stream_names);
        let paths = std::slice::from_ref(&row.path);
        let mut recordings = discover_recordings(paths, &template, output_directory, planner);
        recordings.retain(|DiscoveredRecording { source, .. }| {
            let has_own_row = named_streams.contains(&(&source.path, &source.options.stream));
            source.path != design.path && (row.stream.is_some() || !has_own_row)
        });
        recordings
    };
    let row_recordings: Vec<_> = rows.par_iter().map(discover_row).collect();

    let template = StudyTemplate::Correlate(shared_settings.clone().into()).encode_json();
    let mut rows_by_source = HashMap::<_, Vec<&DesignRow>>::new();
    let mut recordings = Vec::new();
    for (row, discovered) in rows.iter().zip(row_recordings) {
        for mut recording in discovered {
            let earlier_rows = rows_by_source
                .entry(identify_source(&recording))
                .or_default();
            if is_duplicate_row(row, earlier_rows, &recording.source, design)? {
                continue;
            }
            recording.factors = row.factors.clone();
            earlier_rows.push(row);
            if let Ok(job) = &mut recording.job {
                job.plan.settings[TEMPLATE_KEY] = template.clone();
            }
            recordings.push(recording);
        }
    }
    let finished = list_finished_recordings(output_directory, &template);
    assign_repeat_indices(&mut recordings, &finished);
    Ok(recordings)
}

/// Fails if only some of `rows` have confounds, since the others' results would not be comparable.
fn check_confounds_column(rows: &[DesignRow], design: &StudyDesign) -> Result<()> {
    let has_confounds = |row: &&DesignRow| {
        let mut settings = row.settings.iter();
        settings.any(|setting| matches!(setting, RowSetting::Confounds(_)))
    };
    if let Some(filled_row) = rows.iter().find(has_confounds)
        && let Some(empty_row) = rows.iter().find(|row| !has_confounds(row))
    {
        bail_usage!(
            "line {} of {} has no confounds, but line {} has, so only some recordings would be cleaned\n  \
             help: fill in that cell, or remove the row",
            empty_row.line_number,
            design.path.display(),
            filled_row.line_number
        );
    }
    Ok(())
}

fn build_row_template(
    row: &DesignRow,
    shared_settings: &CorrelateSettings,
    stream_names: &StreamNames,
) -> StudyTemplate {
    let mut settings = shared_settings.clone();
    if let Some(stream) = &row.stream {
        let options = &mut settings.source.options;
        options.stream = Some(stream.clone());
        if let Some(names) = stream_names.get(&row.path) {
            remove_labels_of_other_wells(&mut options.drop_labels, stream, names);
        }
    }
    for setting in &row.settings {
        setting.apply_to(&mut settings);
    }
    StudyTemplate::Correlate(settings.into())
}

/// Replaces each row's stream by the file's own spelling of it, such as `A1` for `a1`.
fn resolve_stream_names(
    rows: &mut [DesignRow],
    design: &StudyDesign,
    shared_settings: &CorrelateSettings,
    planner: &Planner,
) -> Result<StreamNames> {
    let stream_rows = rows.iter().filter(|row| row.stream.is_some());
    let paths: BTreeSet<PathBuf> = stream_rows.map(|row| row.path.clone()).collect();
    let streams_by_path: HashMap<_, _> = paths
        .into_par_iter()
        .filter_map(|path| Some((path.clone(), list_streams(path, shared_settings, planner)?)))
        .collect();
    let mut problems = Vec::new();
    for row in rows {
        let (Some(name), Some(streams)) = (&mut row.stream, streams_by_path.get(&row.path)) else {
            continue;
        };
        match find_stream_index(streams, Some(name)) {
            Some(index) => *name = streams[index].name.clone(),
            None => problems.push(format!(
                "  line {}: {name:?} in {}",
                row.line_number,
                row.path.display()
            )),
        }
    }
    if !problems.is_empty() {
        bail_usage!(
            "{} names streams that cannot be found:\n{}\n  help: `corral info` lists a file's streams",
            design.path.display(),
            problems.join("\n")
        );
    }
    let mut stream_names = StreamNames::new();
    for (path, streams) in streams_by_path {
        stream_names.insert(
            path,
            streams.into_iter().map(|stream| stream.name).collect(),
        );
    }
    Ok(stream_names)
}

/// Returns `None` unless the file at `path` has several streams and no default.
fn list_streams(
    path: PathBuf,
    shared_settings: &CorrelateSettings,
    planner: &Planner,
) -> Option<Vec<StreamInfo>> {
    let mut settings = shared_settings.clone();
    settings.source.path = path;
    settings.source.options.stream = None;
    let error = settings.open_recording(planner).err()?;
    Some(error.downcast::<AmbiguousStreamError>().ok()?.streams)
}

/// Fills the empty cells of each row that has a stream from its file's row without one. If the file
/// has several such rows, the stream gets a row for each.
fn inherit_from_plate_rows(rows: &[DesignRow], stream_names: &StreamNames) -> Vec<DesignRow> {
    let mut plate_rows = HashMap::<&Path, Vec<&DesignRow>>::new();
    for row in rows.iter().filter(|row| row.stream.is_none()) {
        plate_rows.entry(&row.path).or_default().push(row);
    }
    let mut merged_rows = Vec::new();
    for row in rows {
        let (Some(stream), Some(plate_rows)) = (&row.stream, plate_rows.get(row.path.as_path()))
        else {
            merged_rows.push(row.clone());
            continue;
        };
        for plate_row in plate_rows {
            let mut merged_row = row.clone();
            merged_row.settings = plate_row.settings.clone();
            for setting in &mut merged_row.settings {
                if let RowSetting::DropLabels(labels) = setting
                    && let Some(names) = stream_names.get(&row.path)
                {
                    remove_labels_of_other_wells(labels, stream, names);
                }
            }
            merged_row.settings.extend_from_slice(&row.settings);
            for (value, plate_value) in merged_row.factors.iter_mut().zip(&plate_row.factors) {
                if value.is_empty() {
                    value.clone_from(plate_value);
                }
            }
            merged_rows.push(merged_row);
        }
    }
    merged_rows
}

/// Returns the files and the stream of a recording. They are equal for a header and its data file.
fn identify_source(recording: &DiscoveredRecording) -> (Vec<PathBuf>, Option<String>) {
    let source = &recording.source;
    let mut paths = match &recording.job {
        Ok(job) => job.list_input_paths(),
        Err(_) => vec![source.path.clone()],
    };
    paths.retain(|path| Some(path) != source.options.layout.as_ref());
    paths.dedup();
    (paths, source.options.stream.clone())
}

/// Returns whether `row` equals one of `earlier_rows`, which also name `source`. Fails if it differs
/// from one that selects the same time.
fn is_duplicate_row(
    row: &DesignRow,
    earlier_rows: &[&DesignRow],
    source: &Source,
    design: &StudyDesign,
) -> Result<bool> {
    let list_time_settings = |row: &DesignRow| {
        let mut settings = row.settings.clone();
        settings.retain(|setting| setting.selects_time());
        settings
    };
    let Some(earlier_row) = earlier_rows
        .iter()
        .find(|earlier_row| list_time_settings(earlier_row) == list_time_settings(row))
    else {
        return Ok(false);
    };
    let stream = source.options.stream.as_ref();
    let description = format!(
        "{}: lines {} and {} both name {}{}",
        design.path.display(),
        earlier_row.line_number,
        row.line_number,
        stream.map_or_default(|name| format!("the stream {name} of ")),
        source.path.display()
    );
    if earlier_row.factors != row.factors || earlier_row.settings != row.settings {
        bail_usage!(
            "{description}, with different factors or settings\n  \
             help: remove one row, or make them differ in {STREAM_COLUMN}, start, duration, ranges or events"
        );
    }
    tracing::warn!("{description}, so it is analysed once");
    Ok(true)
}
