//! FieldTrip's raw data structure. `trial` has a channels x samples matrix for each trial, `time`
//! the times of its samples, and `label` the names of the channels.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use corral_common::bail_usage;

use super::trials::concatenate_trials;
use super::value::{Record, TimeAxis, Value};
use crate::channel::Channel;
use crate::formats::candidate::Candidate;
use crate::formats::channel_types::classify_channel;
use crate::formats::header_text::format_shape;
use crate::storage::Table;
use crate::stream::Stream;
use crate::timeline::{SegmentStart, find_gaps_in_timestamps, infer_rate_and_gaps};

/// The largest relative difference between `fsample` and the rate of `time`.
const RATE_TOLERANCE: f64 = 0.01;

pub fn is_raw_data(record: &Record) -> bool {
    !record.get_cells("trial").is_empty() && record.get_value("label").is_some()
}

struct Trial {
    /// The index in `trial`.
    index: usize,
    samples: Arc<dyn Table>,
    /// The times relative to the trial's trigger, in seconds.
    times: Option<Arc<dyn Table>>,
}

impl Trial {
    fn frame_count(&self) -> u64 {
        self.samples.layout().row_count
    }

    fn read_start_time(&self) -> Result<Option<f64>> {
        match &self.times {
            Some(times) => Ok(times.read_column_f64(0..1, 0)?.pop()),
            None => Ok(None),
        }
    }
}

/// Opens the trial with `trial_index`, or else all trials. Each is a segment.
pub fn open_trials(file: &Candidate, data: &Record, trial_index: Option<usize>) -> Result<Stream> {
    file.check_time_axis(&[1])?;
    let channels = list_channels(data)?;
    let indices = trial_index.map_or(0..data.get_cells("trial").len(), |index| index..index + 1);
    let mut trials = Vec::new();
    for index in indices {
        trials.extend(open_trial(data, index, channels.len())?);
    }
    ensure!(!trials.is_empty(), "all of its trials are empty");
    let tables = trials.iter().map(|trial| trial.samples.clone());
    let mut stream = Stream {
        channels: Some(channels),
        saturation_limits: None,
        ..Stream::new(concatenate_trials(tables.collect())?)
    };
    stream.sample_rate = find_sample_rate(file, data, &trials[0])?;
    set_segments(&mut stream, data, &trials)?;
    Ok(stream)
}

/// Takes the kinds from the descriptions of the original recording and of its sensors.
fn list_channels(data: &Record) -> Result<Vec<Channel>> {
    let mut types_by_label = HashMap::new();
    for field in ["hdr", "elec", "grad"] {
        for description in data.get_records(field) {
            let labels = description.get_cells("label").iter().map(Value::as_text);
            let types = description.get_cells("chantype").iter().map(Value::as_text);
            let entries = labels.zip(types);
            types_by_label.extend(entries.filter(|&(_, name)| name != Some("unknown")));
        }
    }
    let labels = match data.get_value("label") {
        Some(label @ Value::Text(_)) => std::slice::from_ref(label),
        _ => data.get_cells("label"),
    };
    ensure!(!labels.is_empty(), "its field label is not a cell array");
    let channels = labels.iter().enumerate().map(|(column, label)| {
        let label = label.as_text();
        let channel_type = types_by_label.get(&label).copied().flatten();
        Channel {
            kind: classify_channel(label.unwrap_or_default(), channel_type.unwrap_or_default()),
            ..Channel::new(column, label.map_or(column.to_string(), str::to_owned))
        }
    });
    Ok(channels.collect())
}

/// Returns `None` if the trial is empty.
fn open_trial(data: &Record, index: usize, channel_count: usize) -> Result<Option<Trial>> {
    let number = index + 1;
    let array = match &data.get_cells("trial")[index] {
        Value::Array(array) => array,
        Value::Empty => return Ok(None),
        _ => bail!("trial{{{number}}} is not a full, real matrix"),
    };
    ensure!(
        array.shape.len() == 2 && array.shape[0] == channel_count as u64,
        "trial{{{number}}} is {}, but there are {channel_count} labels",
        format_shape(&array.shape)
    );
    let samples = (array.open)(TimeAxis::Last)?;
    let frame_count = samples.layout().row_count;
    ensure!(
        frame_count == array.shape[1],
        "trial{{{number}}} has only {frame_count} of its {} samples",
        array.shape[1]
    );
    let times = match data.get_cells("time").get(index) {
        Some(Value::Array(times)) => Some(times.open_vector()?),
        _ => None,
    };
    let time_count = times
        .as_ref()
        .map_or(frame_count, |times| times.layout().row_count);
    ensure!(
        time_count == frame_count,
        "trial{{{number}}} has {frame_count} samples, but time{{{number}}} has {time_count}"
    );
    Ok(Some(Trial {
        index,
        samples,
        times,
    }))
}

/// Returns `fsample`, or else the rate of the trial's times.
fn find_sample_rate(file: &Candidate, data: &Record, trial: &Trial) -> Result<Option<f64>> {
    let declared_rate = data.read_scalar("fsample")?;
    let Some(times) = &trial.times else {
        return Ok(declared_rate);
    };
    let (Some(measured_rate), _) = infer_rate_and_gaps(&**times)? else {
        return Ok(declared_rate);
    };
    match declared_rate {
        Some(rate) if (rate / measured_rate - 1.0).abs() <= RATE_TOLERANCE => Ok(Some(rate)),
        None => Ok(Some(measured_rate)),
        Some(_) if file.options.sample_rate.is_some() => Ok(None),
        Some(rate) => bail_usage!(
            "fsample in {} is {rate} Hz, but its times have a rate of {measured_rate} Hz\n  \
             help: give --rate in Hz",
            file.path.display()
        ),
    }
}

/// Starts a segment at each trial, and at each jump in a trial's times.
fn set_segments(stream: &mut Stream, data: &Record, trials: &[Trial]) -> Result<()> {
    let recorded_starts = read_recorded_start_times(data, trials, stream.sample_rate)?;
    let mut first_frame = 0;
    for (position, trial) in trials.iter().enumerate() {
        let start_seconds = match &recorded_starts {
            Some(start_times) => Some(start_times[position]),
            None => trial.read_start_time()?,
        };
        if position == 0 {
            stream.start_seconds = start_seconds.unwrap_or(0.0);
        }
        let mut starts = vec![SegmentStart {
            frame: 0,
            seconds: Some(0.0),
        }];
        if let (Some(times), Some(rate)) = (&trial.times, stream.sample_rate) {
            starts.extend(find_gaps_in_timestamps(&**times, rate.recip(), rate)?);
        }
        for start in starts {
            let times = start_seconds.zip(start.seconds);
            stream.segment_starts.push(SegmentStart {
                frame: first_frame + start.frame,
                seconds: times.map(|(origin, offset)| origin + offset - stream.start_seconds),
            });
        }
        first_frame += trial.frame_count();
    }
    // The first frame does not follow a gap.
    stream.segment_starts.remove(0);
    Ok(())
}

/// Returns the time of each trial in the original recording. `sampleinfo` has its first and last
/// sample there, from 1, unless resampling has made that obsolete.
fn read_recorded_start_times(
    data: &Record,
    trials: &[Trial],
    sample_rate: Option<f64>,
) -> Result<Option<Vec<f64>>> {
    let trial_count = data.get_cells("trial").len() as u64;
    let (Some(bounds), Some(sample_rate)) = (data.get_array("sampleinfo"), sample_rate) else {
        return Ok(None);
    };
    if bounds.shape != [trial_count, 2] {
        return Ok(None);
    }
    let first_samples = bounds.read_column(0)?;
    let last_samples = bounds.read_column(1)?;
    let start_times = trials.iter().map(|trial| {
        let first_sample = first_samples.get(trial.index)?;
        let length = last_samples.get(trial.index)? - first_sample + 1.0;
        (length == trial.frame_count() as f64).then(|| (first_sample - 1.0) / sample_rate)
    });
    Ok(start_times.collect())
}
