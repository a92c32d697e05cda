//! Opens an array whose columns are not channels, such as a velocity model.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_common::bail_usage;

use super::channel_setup::{MAX_COLUMNS, check_channel_count};
use super::traces::create_segy_recording;
use crate::file_opener::FileOpener;
use crate::formats::open_stream;
use crate::read_options::ReadOptions;
use crate::recording::Recording;
use crate::segy::{ModelTable, Survey, has_segy_extension, read_layout};
use crate::storage::{ColumnSelection, ReadAt, TableLayout};

pub fn open_array(path: &Path, options: &ReadOptions, opener: FileOpener) -> Result<Recording> {
    if options.borrowed_input.is_none() && !path.is_dir() {
        let file = opener.open_with_name(path)?;
        if has_segy_extension(&file.logical_name) {
            return open_segy_model(path, file.source, options, opener);
        }
    }
    let options = ReadOptions {
        time_axis: Some(0),
        ..options.clone()
    };
    let opened = open_stream(&opener, path, &options)?;
    let stream = opened.stream;
    if let Some(finding) = stream.find_truncation() {
        anyhow::bail!("{} is truncated: {finding}", path.display());
    }
    let TableLayout {
        row_count,
        column_count,
        ..
    } = stream.table.layout();
    let axis_count = 1 + stream.image.as_ref().map_or(1, |grid| grid.size.len());
    ensure!(
        row_count > 0 && column_count > 0,
        "{} is empty: it has {row_count} x {column_count} values",
        path.display()
    );
    ensure!(
        axis_count <= 3,
        "{} has more than three axes: it has {axis_count}",
        path.display()
    );
    check_channel_count(path, column_count, MAX_COLUMNS)?;

    let dataset = Arc::new(ColumnSelection::from_table(stream.table));
    let mut recording =
        Recording::from_dataset(dataset, opened.format_name, opener.into_opened_paths());
    recording.image = stream.image;
    recording.info.findings = stream.findings;
    Ok(recording)
}

fn open_segy_model(
    path: &Path,
    source: Arc<dyn ReadAt>,
    options: &ReadOptions,
    opener: FileOpener,
) -> Result<Recording> {
    if let Some(name) = &options.stream {
        bail_usage!(
            "{} holds only one model\n  help: leave out --model-stream {name}",
            path.display()
        );
    }
    let inputs = opener.take_virtual_inputs();
    if inputs.is_in_feet {
        bail_usage!(
            "{} is a virtual dataset of a model in feet, whose depths it does not convert\n  help: give the SEG-Y file itself as --velocity",
            path.display()
        );
    }
    let error_context = || format!("cannot read {} (SEG-Y)", path.display());
    let layout = read_layout(&*source, &options.trace_fields).with_context(error_context)?;
    check_channel_count(path, layout.trace_count as usize, MAX_COLUMNS)?;
    let first_trace = Survey::read_first_trace(&layout, &*source).with_context(error_context)?;
    let table = ModelTable { source, layout };
    let grid = table.infer_grid().with_context(error_context)?;
    let dataset = Arc::new(ColumnSelection::from_table(Arc::new(table)));
    Ok(Recording {
        image: Some(grid),
        ..create_segy_recording(dataset, layout, Some(first_trace), inputs, opener)
    })
}
