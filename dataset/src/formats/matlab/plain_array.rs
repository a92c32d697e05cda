//! An array that follows no toolbox's conventions.

use anyhow::Result;
use corral_common::bail_usage;

use super::value::{Array, Record, TimeAxis};
use crate::channel::Channel;
use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::formats::header_text::format_shape;
use crate::image::ImageGrid;
use crate::stream::Stream;

const SAMPLE_RATE_NAMES: [&str; 10] = [
    "fsample",
    "srate",
    "fs",
    "Fs",
    "FS",
    "sfreq",
    "sampling_rate",
    "samplingRate",
    "sample_rate",
    "SampleRate",
];

/// Opens `array`, with the rate and the labels in `parent`, the struct that contains it.
pub fn open_array(file: &Candidate, name: &str, parent: &Record, array: &Array) -> Result<Stream> {
    let time_axis = find_time_axis(file, name, &array.shape)?;
    let mut stream = Stream::new((array.open)(time_axis)?);
    stream.warn_if_truncated(match time_axis {
        TimeAxis::First => array.shape[0],
        TimeAxis::Last => array.shape[array.shape.len() - 1],
    });
    if !array.has_integer_class {
        stream.saturation_limits = None;
    }
    if file.options.sample_rate.is_none() {
        set_sample_rate(&mut stream, parent)?;
    }

    let labels = parent.get_cells("label");
    if let [image_shape @ .., _] = &array.shape[..]
        && image_shape.len() > 1
    {
        let size = image_shape.iter().map(|&length| length as usize);
        stream.image = Some(ImageGrid::from_size(size.collect()));
    } else if labels.len() == stream.table.layout().column_count {
        stream.channels = labels
            .iter()
            .enumerate()
            .map(|(column, label)| Some(Channel::new(column, label.as_text()?)))
            .collect();
    }
    Ok(stream)
}

fn find_time_axis(file: &Candidate, name: &str, shape: &[u64]) -> Result<TimeAxis> {
    let requested_axis = file.options.time_axis.map(usize::from);
    let last_axis = shape.len().saturating_sub(1);
    match *shape {
        [1, _] if requested_axis.is_none() => Ok(TimeAxis::Last),
        [row_count, column_count] if file.is_time_first(row_count, column_count)? => {
            Ok(TimeAxis::First)
        }
        [_, _] => Ok(TimeAxis::Last),
        [_, _, _, ..] if requested_axis == Some(last_axis) => Ok(TimeAxis::Last),
        _ => bail_usage!(
            "{name} in {} is {}\n  \
             help: if it is a series of images, give --time-axis {last_axis}; save trials as a FieldTrip structure",
            file.path.display(),
            format_shape(shape)
        ),
    }
}

/// Sets the rate, unless `parent` has none or several different ones.
fn set_sample_rate(stream: &mut Stream, parent: &Record) -> Result<()> {
    let mut rates = Vec::new();
    for name in SAMPLE_RATE_NAMES {
        rates.extend(parent.read_scalar(name)?.map(|rate| (name, rate)));
    }
    let Some(&(first_name, first_rate)) = rates.first() else {
        return Ok(());
    };
    match rates.iter().find(|&&(_, rate)| rate != first_rate) {
        None => stream.sample_rate = Some(first_rate),
        Some((name, rate)) => stream.add_finding(
            FindingKind::Inconsistent,
            format!(
                "{first_name} is {first_rate} and {name} is {rate}, so the rate is not known: give --rate"
            ),
        ),
    }
    Ok(())
}
