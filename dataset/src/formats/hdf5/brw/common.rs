//! The channels and the dense samples, which are alike in both versions of BRW.

use anyhow::{Result, ensure};

use crate::channel::Channel;
use crate::formats::hdf5::file::Hdf5Reader;
use crate::formats::hdf5::samples::{open_interleaved_samples, open_samples};
use crate::stream::Stream;

pub const EXPORT_HELP: &str = "record or export it as plain raw data in BrainWave";

/// `electrodes` has the one-based row and column of each channel.
pub fn create_channels(
    electrodes: impl Iterator<Item = (usize, usize)>,
    gain: f64,
    offset: f64,
) -> Vec<Channel> {
    let channels = electrodes.enumerate().map(|(index, (row, column))| {
        Channel::new(index, format!("ch{row}-{column}"))
            .with_position(Some([column as f64 - 1.0, row as f64 - 1.0]))
            .with_calibration(gain, offset, "uV")
    });
    channels.collect()
}

/// Opens a dataset that has every sample, of which the metadata declares `declared_frames`.
pub fn open_dense_samples(
    reader: &Hdf5Reader,
    path: &str,
    channel_count: usize,
    declared_frames: u64,
) -> Result<Stream> {
    let dataset = reader.open_dataset(path)?;
    if dataset.ndim() == 1 {
        return open_interleaved_samples(reader, &dataset, channel_count, declared_frames);
    }
    let mut stream = open_samples(reader, &dataset, true)?;
    let layout = stream.table.layout();
    ensure!(
        layout.column_count == channel_count,
        "{path} has {} channels, but the file lists {channel_count}",
        layout.column_count
    );
    if layout.row_count == dataset.shape()[0] {
        stream.warn_if_truncated(declared_frames);
    }
    Ok(stream)
}
