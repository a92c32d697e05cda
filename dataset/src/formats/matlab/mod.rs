//! Finds the recording among the variables of a MATLAB file of any version.

mod eeglab;
mod fieldtrip;
mod plain_array;
mod trials;
mod value;

use anyhow::{Result, bail};
use corral_common::format_count;

pub use self::eeglab::SAMPLE_FILE_FORMAT;
pub use self::value::{
    Array, MAX_TEXT_LENGTH, OpenArrayFn, Record, TimeAxis, TraversalLimits, Value,
};
use super::candidate::Candidate;
use super::header_text::format_shape;
use super::suite2p;
use crate::stream::{Stream, StreamInfo};

/// How a variable is read.
#[derive(Clone, Copy)]
enum Reader<'r, 'a> {
    /// The samples of an EEGLAB dataset.
    Eeglab(&'r Record<'a>),
    /// The component activations of an EEGLAB dataset.
    EeglabComponents(&'r Record<'a>, &'r Array<'a>),
    /// All trials of a FieldTrip structure, or the one with this index.
    FieldTrip(&'r Record<'a>, Option<usize>),
    /// Traces in suite2p's `Fall.mat`, and the name of their field.
    Suite2p(&'r Record<'a>, &'r Array<'a>, &'r str),
    /// An array, and the struct that contains it.
    Plain(&'r Record<'a>, &'r Array<'a>),
    Unsupported(&'r str),
}

/// A value that `--stream` can select.
struct Variable<'r, 'a> {
    /// A MATLAB expression, such as `data.trial{1}`.
    name: String,
    description: String,
    /// `None` if the file does not state it.
    shape: Option<&'r [u64]>,
    /// Whether a toolbox's conventions identify it as a recording.
    is_toolbox_recording: bool,
    reader: Reader<'r, 'a>,
}

impl Variable<'_, '_> {
    fn count_long_axes(&self) -> Option<usize> {
        Some(self.shape?.iter().filter(|&&length| length > 1).count())
    }

    fn count_elements(&self) -> u64 {
        let lengths = self.shape.unwrap_or_default().iter().copied();
        lengths.fold(1, u64::saturating_mul)
    }
}

/// Opens the variable that `--stream` selects, or else the only one that can be the recording.
pub fn open_recording(file: &Candidate, root: &Record) -> Result<Stream> {
    let mut variables = Vec::new();
    collect_fields("", root, &mut variables);
    variables.retain(|variable| variable.count_long_axes() != Some(0));
    variables.sort_by(|left, right| left.name.cmp(&right.name));

    let variable = file.select_stream(list_streams(&variables))?;
    let name = &variable.name;
    match variable.reader {
        Reader::Eeglab(dataset) => eeglab::open_samples(file, dataset),
        Reader::EeglabComponents(dataset, array) => eeglab::open_components(file, dataset, array),
        Reader::FieldTrip(data, trial_index) => fieldtrip::open_trials(file, data, trial_index),
        Reader::Suite2p(parent, array, field) => open_suite2p_traces(file, parent, array, field),
        Reader::Plain(parent, array) => plain_array::open_array(file, name, parent, array),
        Reader::Unsupported(description) => bail!(
            "{name} is a {description}, which corral cannot read\n  \
             help: save it as a full, real matrix"
        ),
    }
}

/// Marks each variable that may be the recording as plausible, whether or not corral can read it,
/// so that another array never takes its place.
fn list_streams<'v, 'r, 'a>(
    variables: &'v [Variable<'r, 'a>],
) -> Vec<(StreamInfo, &'v Variable<'r, 'a>)> {
    let has_toolbox_recording = variables
        .iter()
        .any(|variable| variable.is_toolbox_recording);
    let largest_matrix_size = variables
        .iter()
        .filter(|variable| variable.count_long_axes() > Some(1))
        .map(Variable::count_elements)
        .max();
    let streams = variables.iter().map(|variable| {
        let is_plausible = match variable.count_long_axes() {
            _ if has_toolbox_recording => variable.is_toolbox_recording,
            // Channels that are saved as vectors are larger than a matrix of their coordinates.
            Some(1) => largest_matrix_size.is_some_and(|size| variable.count_elements() > size),
            _ => true,
        };
        let stream = StreamInfo::new(&variable.name, &variable.description, is_plausible);
        (stream, variable)
    });
    streams.collect()
}

/// Appends the variables in `record`. `prefix` is empty or ends with a dot.
fn collect_fields<'r, 'a>(
    prefix: &str,
    record: &'r Record<'a>,
    variables: &mut Vec<Variable<'r, 'a>>,
) {
    let is_eeglab = eeglab::is_dataset(record);
    let is_fieldtrip = fieldtrip::is_raw_data(record);
    let is_suite2p = ["F", "Fneu", "iscell"]
        .iter()
        .all(|field| record.get_array(field).is_some());
    for (field, value) in &record.fields {
        if matches!(value, Value::Text(_) | Value::Empty) && !is_eeglab {
            continue;
        }
        let name = format!("{prefix}{field}");
        match (&**field, value) {
            ("data", _) if is_eeglab => variables.push(Variable {
                name,
                description: "EEGLAB dataset".to_owned(),
                shape: None,
                is_toolbox_recording: true,
                reader: Reader::Eeglab(record),
            }),
            ("icaact", Value::Array(array)) if is_eeglab => {
                let reader = Reader::EeglabComponents(record, array);
                variables.push(describe_array(name, array, reader));
            }
            ("trial", Value::Cell(trials)) if is_fieldtrip => {
                collect_trials(name, record, trials, variables);
            }
            (_, Value::Array(array)) if is_suite2p && suite2p::TRACE_NAMES.contains(&&**field) => {
                variables.push(Variable {
                    is_toolbox_recording: &**field == "F",
                    ..describe_array(name, array, Reader::Suite2p(record, array, field))
                });
            }
            _ => collect_value(name, value, record, variables),
        }
    }
}

fn collect_value<'r, 'a>(
    name: String,
    value: &'r Value<'a>,
    parent: &'r Record<'a>,
    variables: &mut Vec<Variable<'r, 'a>>,
) {
    match value {
        Value::Array(array) if array.shape != [1, 1] => {
            variables.push(describe_array(name, array, Reader::Plain(parent, array)));
        }
        Value::Cell(cells) => {
            for (number, cell) in (1_usize..).zip(cells) {
                collect_value(format!("{name}{{{number}}}"), cell, parent, variables);
            }
        }
        Value::Struct(records) if let [record] = &records[..] => {
            collect_fields(&format!("{name}."), record, variables);
        }
        Value::Struct(records) => {
            for (number, record) in (1_usize..).zip(records) {
                collect_fields(&format!("{name}({number})."), record, variables);
            }
        }
        Value::Unsupported { description, shape } => variables.push(Variable {
            name,
            description: format!("{description}, which corral cannot read"),
            shape: shape.as_deref(),
            is_toolbox_recording: false,
            reader: Reader::Unsupported(description),
        }),
        Value::Array(_) | Value::Text(_) | Value::Empty => {}
    }
}

/// Appends the trials of a FieldTrip structure: all as one recording, and each by itself.
fn collect_trials<'r, 'a>(
    name: String,
    data: &'r Record<'a>,
    trials: &'r [Value<'a>],
    variables: &mut Vec<Variable<'r, 'a>>,
) {
    for (index, trial) in trials.iter().enumerate() {
        if let Value::Array(array) = trial {
            let trial_name = format!("{name}{{{}}}", index + 1);
            let reader = Reader::FieldTrip(data, Some(index));
            variables.push(describe_array(trial_name, array, reader));
        }
    }
    variables.push(Variable {
        name,
        description: format_count(trials.len() as u64, "trial"),
        shape: None,
        is_toolbox_recording: true,
        reader: Reader::FieldTrip(data, None),
    });
}

fn describe_array<'r, 'a>(
    name: String,
    array: &'r Array<'a>,
    reader: Reader<'r, 'a>,
) -> Variable<'r, 'a> {
    Variable {
        name,
        description: format_shape(&array.shape),
        shape: Some(&array.shape),
        is_toolbox_recording: false,
        reader,
    }
}

fn open_suite2p_traces(
    file: &Candidate,
    root: &Record,
    traces: &Array,
    trace_name: &str,
) -> Result<Stream> {
    file.check_time_axis(&[1])?;
    let mut stream = Stream::new((traces.open)(TimeAxis::Last)?);
    if let Some(classification) = root.get_array("iscell") {
        suite2p::set_roi_channels(&mut stream, &classification.read_column(0)?, &[])?;
    }
    suite2p::exclude_padding(&mut stream, trace_name)?;
    if let [options] = root.get_records("ops") {
        stream.sample_rate = options.read_scalar("fs")?;
        if let Some(frame_counts) = options.get_array(suite2p::SESSION_LENGTHS_KEY) {
            suite2p::split_sessions(&mut stream, &frame_counts.read_vector()?);
        }
    }
    Ok(stream)
}
