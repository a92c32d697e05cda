//! Opens a SEG-Y file as rows of undecoded traces.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::dataset::Dataset;
use crate::dtype::{Dtype, Encoding};
use crate::file_opener::FileOpener;
use crate::read_options::ReadOptions;
use crate::recording::Recording;
use crate::segy::{
    SegyFile, SegyLayout, Survey, VirtualInputSummary, VirtualSegySpec, read_layout,
};
use crate::storage::{ColumnSelection, SampleOrder, StoredArray, TableLayout};

pub fn open_traces(
    path: &Path,
    options: &ReadOptions,
    opener: FileOpener,
    with_survey: bool,
) -> Result<Recording> {
    let mut source = opener.open_file(path)?;
    let mut relocated_fields = options.trace_fields.clone();
    if let Some(spec) = options.virtual_segy.as_deref() {
        let spec = VirtualSegySpec {
            header_bytes: relocated_fields,
            ..spec.clone()
        };
        source = opener.open_virtual_segy(
            &spec,
            vec![SegyFile {
                path: path.to_owned(),
                source,
            }],
        )?;
        // A virtual file has every field at its standard position.
        relocated_fields = BTreeMap::new();
    }

    let error_context = || format!("cannot read {} (SEG-Y)", path.display());
    let segy_layout = read_layout(&*source, &relocated_fields).with_context(error_context)?;
    let survey = if with_survey {
        Some(Survey::scan_file(&segy_layout, &*source).with_context(error_context)?)
    } else {
        None
    };

    let layout = TableLayout {
        row_count: segy_layout.trace_count,
        column_count: segy_layout.trace_bytes(),
        encoding: Encoding::little_endian(Dtype::Uint8),
    };
    let traces = StoredArray::new(
        source,
        segy_layout.first_trace_offset,
        layout,
        SampleOrder::TimeMajor,
    );
    let dataset = Arc::new(ColumnSelection::from_table(Arc::new(traces)));
    let inputs = opener.take_virtual_inputs();
    Ok(create_segy_recording(
        dataset,
        segy_layout,
        survey,
        inputs,
        opener,
    ))
}

/// Returns the recording of a SEG-Y file that `opener` has opened. If the file is virtual, the
/// findings and the survey include its `inputs`.
pub fn create_segy_recording(
    dataset: Arc<dyn Dataset>,
    layout: SegyLayout,
    survey: Option<Survey>,
    inputs: VirtualInputSummary,
    opener: FileOpener,
) -> Recording {
    let mut recording = Recording::from_dataset(dataset, "segy", opener.into_opened_paths());
    recording.info.findings = [layout.list_findings(), inputs.findings].concat();
    if let Some(mut survey) = survey {
        survey.elevations = survey.elevations.union(inputs.elevations);
        survey.reading_version = survey.reading_version.max(inputs.reading_version);
        recording.survey = Some((layout, survey));
    }
    recording
}
