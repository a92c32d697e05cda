//! Any numeric array of a store.

use anyhow::{Context, Result};
use corral_common::bail_usage;

use super::array::{ZarrArray, count_elements};
use super::coverage::MissingChunks;
use super::reader::ZarrReader;
use super::samples::open_samples;
use crate::formats::candidate::Candidate;
use crate::formats::header_text::format_shape;
use crate::formats::hierarchy::{Hierarchy, SAMPLE_RATE_ATTRIBUTES};
use crate::stream::{Stream, StreamInfo};

pub fn read_stream(file: &Candidate, reader: &ZarrReader) -> Result<Stream> {
    if reader.find_node("")?.read_array_metadata()?.is_some() {
        return read_array(file, reader, "");
    }
    let path = file.select_stream(list_arrays(reader)?)?;
    read_array(file, reader, &path).with_context(|| format!("cannot read {path}"))
}

/// Includes the arrays that cannot be decoded, so that no other is taken for the recording. A
/// vector is plausible if it is larger than every matrix, which may then hold only coordinates.
fn list_arrays(reader: &ZarrReader) -> Result<Vec<(StreamInfo, String)>> {
    let mut arrays = Vec::new();
    for (path, is_array) in reader.list_nodes()? {
        if is_array {
            arrays.push((reader.read_shape(&path).ok(), path));
        }
    }
    let is_matrix = |shape: &[u64]| shape.iter().filter(|&&length| length > 1).count() > 1;
    let shapes = arrays.iter().filter_map(|(shape, _)| shape.as_deref());
    let largest_matrix = shapes
        .filter(|shape| is_matrix(shape))
        .map(count_elements)
        .max();
    let describe_array = |(shape, path): (Option<Vec<u64>>, String)| {
        let Some(shape) = shape else {
            return (StreamInfo::new(&path, "unreadable", true), path);
        };
        let is_largest = largest_matrix.is_some_and(|count| count_elements(&shape) > count);
        let is_plausible = is_matrix(&shape) || is_largest;
        (
            StreamInfo::new(&path, format_shape(&shape), is_plausible),
            path,
        )
    };
    Ok(arrays.into_iter().map(describe_array).collect())
}

fn read_array(file: &Candidate, reader: &ZarrReader, path: &str) -> Result<Stream> {
    let array = reader.open_array(path)?;
    let time_axis = find_time_axis(file, &array)?;
    let attributes = array.node.read_attributes()?;
    let mut stream = open_samples(array, time_axis, MissingChunks::AreFill, file.options)?;
    stream.sample_rate = SAMPLE_RATE_ATTRIBUTES
        .iter()
        .find_map(|name| attributes[name].as_f64());
    Ok(stream)
}

/// `--time-axis` takes precedence over an axis that is named `time`.
fn find_time_axis(file: &Candidate, array: &ZarrArray) -> Result<usize> {
    let metadata = array.node.read_array_metadata()?.unwrap_or_default();
    let attributes = array.node.read_attributes()?;
    // xarray names the axes of a version 2 array in an attribute.
    let named_axis = [
        &metadata["dimension_names"],
        &attributes["_ARRAY_DIMENSIONS"],
    ]
    .into_iter()
    .find_map(|names| names.as_array()?.iter().position(|name| name == "time"));
    let stated_axis = file.options.time_axis.map(usize::from).or(named_axis);
    match (array.shape(), stated_axis) {
        ([] | [_], None) | (_, Some(0)) => Ok(0),
        ([_, _], Some(1)) => Ok(1),
        (&[row_count, column_count], None) => {
            Ok(usize::from(!file.is_time_first(row_count, column_count)?))
        }
        (shape, _) => bail_usage!(
            "it is {}, and time must be the first axis, or the second of two\n  \
             help: if it is a series of images, give --time-axis 0",
            format_shape(shape)
        ),
    }
}
