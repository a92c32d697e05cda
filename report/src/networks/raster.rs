//! The spike times of a raster plot: each spike if they fit in the page, and otherwise counts in bins.

use anyhow::{Result, ensure};
use corral_dataset::{LocalFileSystem, ReadOptions, Recording, Source};
use serde::Deserialize;
use serde_json::{Value, json};

use super::nodes::MAX_NODES;
use super::origin::OriginRun;
use crate::encoding::encode_base64;
use crate::mean_matrix::find_block;

const MAX_LISTED_SPIKES: usize = 400_000;
const MAX_BINNED_ROWS: usize = 128;
/// The limit on the number of rows times the number of bins.
const MAX_BINNED_CELLS: usize = 600_000;
/// A listed spike's time is the index of one of this many bins.
const LISTED_BIN_COUNT: usize = i32::MAX as usize;

/// Returns the data of `raster.js`. `expected_counts` has each channel's spikes according to the run.
pub fn collect_raster(origin: &OriginRun, expected_counts: &[f64]) -> Result<Value> {
    let source = if origin.get_settings()["measure"]["spike_threshold"].is_null() {
        Source::deserialize(origin.get_settings())?
    } else {
        Source::new(&origin.directory.join("spikes.csv"), ReadOptions::default())?
    };
    let recording = source.open_spikes(&LocalFileSystem)?;
    let spikes = read_spikes(&recording)?;
    let mut counts = vec![0.0; recording.info.channels.len()];
    for &(_, channel) in &spikes {
        counts[channel] += 1.0;
    }
    ensure!(
        counts == expected_counts,
        "{} no longer holds the spikes that the run analysed",
        source.path.display()
    );
    let sample_rate = recording.sample_rate.unwrap_or(1.0);
    let segments = recording.info.segments.iter().map(|segment| {
        [segment.frames.start, segment.frames.end]
            .map(|frame| segment.seconds_at(frame, sample_rate))
    });
    Ok(encode_raster(
        &spikes,
        counts.len(),
        &Vec::from_iter(segments),
    ))
}

/// Returns the time in seconds and the channel of each spike.
fn read_spikes(recording: &Recording) -> Result<Vec<(f64, usize)>> {
    let spike_count = recording.dataset.shape().row_count;
    let mut rows = vec![[0_u64; 2]; spike_count as usize];
    recording
        .dataset
        .read_rows(0..spike_count, bytemuck::cast_slice_mut(&mut rows))?;
    let segments = &recording.info.segments;
    let sample_rate = recording.sample_rate.unwrap_or(1.0);
    let spikes = rows.into_iter().map(|[frame, channel]| {
        let later_index = segments.partition_point(|segment| segment.frames.start <= frame);
        (
            segments[later_index - 1].seconds_at(frame, sample_rate),
            channel as usize,
        )
    });
    Ok(spikes.collect())
}

fn encode_raster(spikes: &[(f64, usize)], channel_count: usize, segments: &[[f64; 2]]) -> Value {
    let bounds = segments.as_flattened().iter().copied();
    let start = bounds.clone().fold(f64::INFINITY, f64::min);
    let end = bounds.fold(f64::NEG_INFINITY, f64::max);
    let is_listed = spikes.len() <= MAX_LISTED_SPIKES;
    let row_count = channel_count.min(if is_listed {
        MAX_NODES
    } else {
        MAX_BINNED_ROWS
    });
    let bin_count = if is_listed {
        LISTED_BIN_COUNT
    } else {
        MAX_BINNED_CELLS / row_count
    };
    let cells = spikes.iter().map(|&(seconds, channel)| {
        let bin = ((seconds - start) / (end - start) * bin_count as f64) as usize;
        (
            find_block(channel, channel_count, row_count),
            bin.min(bin_count - 1),
        )
    });
    let mut data = json!({
        "extent": [start, end],
        "segments": encode_base64(segments),
        "rowCount": row_count,
        "binCount": bin_count,
    });
    if is_listed {
        let (rows, bins): (Vec<i16>, Vec<i32>) =
            cells.map(|(row, bin)| (row as i16, bin as i32)).unzip();
        data["rows"] = encode_base64(&rows).into();
        data["bins"] = encode_base64(&bins).into();
    } else {
        let mut counts = vec![0_i32; row_count * bin_count];
        for (row, bin) in cells {
            counts[row * bin_count + bin] += 1;
        }
        data["counts"] = encode_base64(&counts).into();
    }
    data
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_spikes_are_counted_in_bins() {
        let mut spikes = vec![(10.0, 0); MAX_LISTED_SPIKES];
        spikes.extend([(15.0, 2), (20.0, 255)]);
        let data = encode_raster(&spikes, 256, &[[10.0, 12.0], [14.0, 20.0]]);
        assert_eq!(data["extent"], json!([10.0, 20.0]));
        assert_eq!(data["rowCount"], 128);

        let bin_count = MAX_BINNED_CELLS / 128;
        let mut expected = vec![0; 128 * bin_count];
        expected[0] = MAX_LISTED_SPIKES as i32;
        expected[bin_count + bin_count / 2] = 1;
        expected[128 * bin_count - 1] = 1;
        assert!(data["counts"] == encode_base64(&expected));
    }
}
