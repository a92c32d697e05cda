//! Converts the descriptions in `corral._inputs.description` to borrowed inputs.

use std::path::PathBuf;
use std::sync::Arc;

use corral_api::borrowed::{
    BorrowedArray, BorrowedInput, BorrowedSamples, BorrowedSignal, BorrowedSpikes, BorrowedTable,
    ChannelMetadata, ColumnValues, EventMetadata, Metadata, SegmentMetadata, SpikeTrial,
    TableColumn, TimeCoordinate,
};
use corral_api::embedded::RecordingInput;
use pyo3::buffer::{Element, PyBuffer};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::array::borrow_array;
use crate::chunk_reader::extract_chunked_samples;

/// Converts what `convert_inputs` yields: `None`, a path or a description.
pub fn extract_input(source: &Bound<PyAny>) -> PyResult<Option<RecordingInput>> {
    if let Ok(path) = source.extract::<Option<PathBuf>>() {
        return Ok(path.map(RecordingInput::Path));
    }
    let input = match source.get_type().name()?.to_str()? {
        "ArrayInput" => BorrowedInput::Array(Arc::new(BorrowedArray {
            labels: source.getattr("labels")?.extract()?,
            ..borrow_array(&source.getattr("samples")?)?
        })),
        "TableInput" => BorrowedInput::Table(Arc::new(extract_table(source)?)),
        "SignalInput" => BorrowedInput::Signal(Arc::new(extract_signal(source)?)),
        _ => BorrowedInput::Spikes(Arc::new(extract_spikes(source)?)),
    };
    Ok(Some(RecordingInput::Borrowed(input)))
}

type ExtractFn<T> = fn(&Bound<PyAny>) -> PyResult<T>;

/// Converts each item of the attribute `name`.
fn extract_list<T>(owner: &Bound<PyAny>, name: &str, extract: ExtractFn<T>) -> PyResult<Vec<T>> {
    let items = owner.getattr(name)?.try_iter()?;
    items.map(|item| extract(&item?)).collect()
}

/// Converts the attribute `name`, unless it is `None`.
fn extract_optional<T>(
    owner: &Bound<PyAny>,
    name: &str,
    extract: ExtractFn<T>,
) -> PyResult<Option<T>> {
    let value = owner.getattr(name)?;
    (!value.is_none()).then(|| extract(&value)).transpose()
}

fn copy_vector<T: Element>(array: &Bound<PyAny>) -> PyResult<Vec<T>> {
    PyBuffer::get(array)?.to_vec(array.py())
}

fn extract_samples(samples: &Bound<PyAny>) -> PyResult<BorrowedSamples> {
    if samples.hasattr("read_chunk")? {
        return extract_chunked_samples(samples).map(BorrowedSamples::Chunked);
    }
    let arrays = samples.try_iter()?.map(|array| borrow_array(&array?));
    Ok(BorrowedSamples::InMemory(arrays.collect::<PyResult<_>>()?))
}

fn extract_table(table: &Bound<PyAny>) -> PyResult<BorrowedTable> {
    Ok(BorrowedTable {
        row_count: table.getattr("row_count")?.extract()?,
        columns: extract_list(table, "columns", extract_column)?,
        samples: extract_optional(table, "samples", extract_samples)?,
    })
}

fn extract_column(column: &Bound<PyAny>) -> PyResult<TableColumn> {
    let values = column.getattr("values")?;
    let values = match column.getattr("categories")?.extract()? {
        Some(categories) => ColumnValues::Text {
            codes: copy_vector(&values)?,
            categories,
        },
        None if values.hasattr("dtype")? => ColumnValues::Numbers(copy_vector(&values)?),
        None => ColumnValues::Samples(values.extract()?),
    };
    Ok(TableColumn {
        heading: column.getattr("heading")?.extract()?,
        values,
    })
}

fn extract_signal(signal: &Bound<PyAny>) -> PyResult<BorrowedSignal> {
    let extract_coordinate = |coordinate: &Bound<PyAny>| {
        Ok(TimeCoordinate {
            times: copy_vector(&coordinate.getattr("times")?)?,
            unit: coordinate.getattr("unit")?.extract()?,
        })
    };
    Ok(BorrowedSignal {
        samples: extract_samples(&signal.getattr("samples")?)?,
        metadata: extract_metadata(&signal.getattr("metadata")?)?,
        time_coordinate: extract_optional(signal, "time_coordinate", extract_coordinate)?,
    })
}

fn extract_spikes(spikes: &Bound<PyAny>) -> PyResult<BorrowedSpikes> {
    let extract_trial = |trial: &Bound<PyAny>| {
        Ok(SpikeTrial {
            trains: extract_list(trial, "trains", copy_vector)?,
            observed_interval: trial.getattr("observed_interval")?.extract()?,
        })
    };
    let parse_unit = |unit: &Bound<PyAny>| {
        let name: String = unit.extract()?;
        name.parse().map_err(PyValueError::new_err::<&str>)
    };
    Ok(BorrowedSpikes {
        trials: extract_list(spikes, "trials", extract_trial)?,
        time_unit: extract_optional(spikes, "time_unit", parse_unit)?,
        metadata: extract_metadata(&spikes.getattr("metadata")?)?,
    })
}

fn extract_metadata(metadata: &Bound<PyAny>) -> PyResult<Metadata> {
    Ok(Metadata {
        sample_rate: metadata.getattr("sample_rate")?.extract()?,
        channels: extract_list(metadata, "channels", extract_channel)?,
        properties: metadata.getattr("properties")?.extract()?,
        segments: extract_list(metadata, "segments", extract_segment)?,
        events: extract_list(metadata, "events", extract_event)?,
    })
}

fn extract_channel(channel: &Bound<PyAny>) -> PyResult<ChannelMetadata> {
    Ok(ChannelMetadata {
        label: channel.getattr("label")?.extract()?,
        channel_type: channel.getattr("channel_type")?.extract()?,
        is_bad: channel.getattr("is_bad")?.extract()?,
        position: channel.getattr("position")?.extract()?,
        gain: channel.getattr("gain")?.extract()?,
        offset: channel.getattr("offset")?.extract()?,
        unit: channel.getattr("unit")?.extract()?,
    })
}

fn extract_segment(segment: &Bound<PyAny>) -> PyResult<SegmentMetadata> {
    Ok(SegmentMetadata {
        frame_count: segment.getattr("frame_count")?.extract()?,
        start_seconds: segment.getattr("start_seconds")?.extract()?,
        timestamps: extract_optional(segment, "timestamps", extract_samples)?,
    })
}

fn extract_event(event: &Bound<PyAny>) -> PyResult<EventMetadata> {
    Ok(EventMetadata {
        onset_seconds: event.getattr("onset_seconds")?.extract()?,
        duration_seconds: event.getattr("duration_seconds")?.extract()?,
        label: event.getattr("label")?.extract()?,
        is_invalid: event.getattr("is_invalid")?.extract()?,
    })
}
