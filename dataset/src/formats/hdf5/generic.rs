//! Any numeric dataset of an HDF5 file.

use anyhow::Result;
use corral_common::bail_usage;
use hdf5_reader::Datatype;

use super::file::{Hdf5Reader, parse_number_attribute};
use super::object::{Object, UnreadableDatasetError};
use super::samples::{get_image_grid, open_samples};
use crate::formats::header_text::format_shape;
use crate::formats::hierarchy::SAMPLE_RATE_ATTRIBUTES;
use crate::stream::{Stream, StreamInfo};

/// A dataset that may hold the signal. One that corral cannot read is listed too, so that another
/// is never read in its place.
struct ListedArray {
    path: String,
    /// `None` if it cannot be determined.
    shape: Option<Vec<u64>>,
    /// More than one if the elements are records or arrays.
    values_per_element: u64,
}

impl ListedArray {
    fn count_long_axes(&self) -> Option<usize> {
        let shape = self.shape.as_ref()?;
        Some(shape.iter().filter(|&&length| length > 1).count())
    }

    fn count_values(&self) -> u64 {
        let lengths = self.shape.iter().flatten().copied();
        lengths.fold(self.values_per_element, u64::saturating_mul)
    }
}

pub fn read_stream(reader: &Hdf5Reader) -> Result<Stream> {
    let file = reader.candidate;
    let path = file.select_stream(describe_arrays(list_arrays(reader)?))?;
    let dataset = reader.open_dataset(&path)?;
    let is_time_first = match *dataset.shape() {
        [_] => true,
        [row_count, column_count] => file.is_time_first(row_count, column_count)?,
        _ if file.options.time_axis == Some(0) => true,
        _ => bail_usage!(
            "{path} is {}\n  help: if it is a series of images, give --time-axis 0",
            format_shape(dataset.shape())
        ),
    };
    Ok(Stream {
        sample_rate: SAMPLE_RATE_ATTRIBUTES
            .iter()
            .find_map(|name| parse_number_attribute(dataset.attribute(name))),
        image: get_image_grid(&dataset),
        ..open_samples(reader, &dataset, is_time_first)?
    })
}

/// A matrix is plausible. So is a vector that is larger than every matrix, since the matrices are
/// then probably coordinates or parameters of its signal.
fn describe_arrays(mut arrays: Vec<ListedArray>) -> Vec<(StreamInfo, String)> {
    arrays.retain(|array| array.count_long_axes() != Some(0));
    let is_matrix = |array: &ListedArray| array.count_long_axes().is_none_or(|count| count > 1);
    let matrices = arrays.iter().filter(|array| is_matrix(array));
    let largest_matrix = matrices
        .filter(|array| array.shape.is_some())
        .map(ListedArray::count_values)
        .max();
    let describe = |array: ListedArray| {
        let is_plausible =
            is_matrix(&array) || largest_matrix.is_some_and(|count| array.count_values() > count);
        let description = match &array.shape {
            Some(shape) => format_shape(shape),
            None => "cannot be opened".to_owned(),
        };
        let info = StreamInfo::new(&array.path, description, is_plausible);
        (info, array.path)
    };
    arrays.into_iter().map(describe).collect()
}

/// Returns the dataset whose path is `--stream`, or else all datasets.
fn list_arrays(reader: &Hdf5Reader) -> Result<Vec<ListedArray>> {
    if let Some(path) = &reader.candidate.options.stream
        && let Some(object) = reader.tree.find_object(path).transpose()
        && let Some(array) = inspect_object(path.clone(), object)
    {
        return Ok(vec![array]);
    }
    let mut arrays = Vec::new();
    reader.tree.visit_members(|member| {
        if !member.is_alias() {
            arrays.extend(inspect_object(member.path, member.object));
        }
    })?;
    Ok(arrays)
}

/// Returns `None` if `object` is known to hold no numbers.
fn inspect_object(path: String, object: Result<Object>) -> Option<ListedArray> {
    let (shape, values_per_element) = match object {
        Ok(Object::Dataset(dataset)) => {
            let value_count = Some(count_numbers(dataset.dtype())).filter(|&count| count > 0)?;
            (Some(dataset.shape().to_vec()), value_count)
        }
        Ok(_) => return None,
        Err(error) => {
            let dataset = error.downcast::<UnreadableDatasetError>().ok();
            (dataset.map(|dataset| dataset.shape), 1)
        }
    };
    Some(ListedArray {
        path,
        shape,
        values_per_element,
    })
}

/// Returns how many numbers one element of `datatype` holds.
fn count_numbers(datatype: &Datatype) -> u64 {
    match datatype {
        Datatype::FixedPoint { .. }
        | Datatype::FloatingPoint { .. }
        | Datatype::Bitfield { .. }
        | Datatype::Enum { .. } => 1,
        Datatype::Compound { fields, .. } => fields
            .iter()
            .map(|field| count_numbers(&field.datatype))
            .fold(0, u64::saturating_add),
        Datatype::Array { base, dims } => {
            let lengths = dims.iter().copied();
            lengths.fold(count_numbers(base), u64::saturating_mul)
        }
        _ => 0,
    }
}
