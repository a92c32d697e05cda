//! BRW version 3, which has one chip.

use anyhow::{Result, ensure};

use super::common::{EXPORT_HELP, create_channels, open_dense_samples};
use crate::channel::ChannelKind;
use crate::event::Event;
use crate::formats::hdf5::file::Hdf5Reader;
use crate::stream::{Stream, StreamInfo};

const VARIABLES: &str = "/3BRecInfo/3BRecVars";
const CHANNELS: &str = "/3BRecInfo/3BMeaStreams/Raw/Chs";
/// The positions that carry the calibration signal instead of an electrode's.
const SYSTEM_CHANNELS: &str = "/3BRecInfo/3BMeaChip/SysChs";
const MARKERS: &str = "/3BUserInfo/ExpMarkers";
const SAMPLES: &str = "/3BData/Raw";

pub fn is_version_3(reader: &Hdf5Reader) -> bool {
    reader.open_object(VARIABLES).is_ok()
}

pub fn read_stream(reader: &Hdf5Reader) -> Result<Stream> {
    let info = StreamInfo::new(SAMPLES, "the electrodes", true);
    reader.candidate.select_stream(vec![(info, ())])?;
    reader.reject_time_axis()?;
    ensure!(
        reader.has_member(SAMPLES),
        "it holds only events or encoded samples, which corral cannot decode\n  help: {EXPORT_HELP}"
    );

    let read_variable = |name| reader.read_scalar(&format!("{VARIABLES}/{name}"));
    let level_count = read_variable("BitDepth")?.exp2();
    let mut offset = read_variable("MinVolt")?;
    let mut gain = (read_variable("MaxVolt")? - offset) / level_count;
    if read_variable("SignalInversion")? < 0.0 {
        offset += level_count * gain;
        gain = -gain;
    }
    let electrodes = read_electrodes(reader, CHANNELS)?;
    let mut channels = create_channels(electrodes.iter().copied(), gain, offset);
    if reader.has_member(SYSTEM_CHANNELS) {
        let mut system_electrodes = read_electrodes(reader, SYSTEM_CHANNELS)?;
        system_electrodes.sort_unstable();
        for (channel, electrode) in channels.iter_mut().zip(&electrodes) {
            if system_electrodes.binary_search(electrode).is_ok() {
                channel.kind = ChannelKind::Reference;
            }
        }
    }

    let sample_rate = read_variable("SamplingRate")?;
    let declared_frames = read_variable("NRecFrames").unwrap_or(0.0) as u64;
    let mut stream = open_dense_samples(reader, SAMPLES, channels.len(), declared_frames)?;
    stream.sample_rate = Some(sample_rate);
    stream.channels = Some(channels);
    stream.saturation_limits = Some([0.0, level_count - 1.0]);
    reader.add_events(&mut stream, MARKERS, || read_markers(reader, sample_rate));
    Ok(stream)
}

/// Reads a table of one-based rows and columns.
fn read_electrodes(reader: &Hdf5Reader, path: &str) -> Result<Vec<(usize, usize)>> {
    let rows = reader.read_number_field(path, "Row")?;
    let columns = reader.read_number_field(path, "Col")?;
    let electrodes = std::iter::zip(rows, columns);
    Ok(electrodes
        .map(|(row, column)| (row as usize, column as usize))
        .collect())
}

fn read_markers(reader: &Hdf5Reader, sample_rate: f64) -> Result<Vec<Event>> {
    let start_frames = reader.read_number_field(MARKERS, "MarkIn")?;
    let end_frames = reader.read_number_field(MARKERS, "MarkOut")?;
    let labels = reader.read_string_field(MARKERS, "Desc")?;
    let markers = std::iter::zip(start_frames, end_frames).zip(labels);
    let events = markers.map(|((start, end), label)| {
        let frame_count = (end - start).max(0.0);
        Event::new(start / sample_rate, frame_count / sample_rate, &label)
    });
    Ok(events.collect())
}
