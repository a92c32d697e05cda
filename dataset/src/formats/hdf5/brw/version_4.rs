//! BRW version 4, which has a group for each well.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use corral_common::format_thousands;

use super::common::{EXPORT_HELP, create_channels, open_dense_samples};
use super::settings::Settings;
use super::sparse::{SPARSE_DATASET, open_sparse_samples};
use crate::finding::FindingKind;
use crate::formats::hdf5::file::Hdf5Reader;
use crate::stream::{Stream, StreamInfo};
use crate::timeline::{FrameTime, find_gaps_between_blocks};

const WAVELET_DATASET: &str = "WaveletBasedEncodedRaw";
/// Electrodes are numbered row by row and well after well. A well is usually a square of this width.
const DEFAULT_WELL_WIDTH: usize = 64;
/// The widths of the smaller wells of multi-well plates.
const SMALL_WELL_WIDTHS: [usize; 2] = [32, 48];

pub fn list_wells(reader: &Hdf5Reader) -> Vec<String> {
    reader.list_subgroups("", "Well_")
}

pub fn read_stream(reader: &Hdf5Reader) -> Result<Stream> {
    let wells = list_wells(reader);
    let streams = wells.iter().enumerate().map(|(index, well)| {
        let info = match wells.len() {
            1 => StreamInfo::new(well, "a well", true),
            _ => StreamInfo::new_separate_recording(well, "a well"),
        };
        (info, index)
    });
    let well_index = reader.candidate.select_stream(streams.collect())?;
    reader.reject_time_axis()?;
    let well = &wells[well_index];
    let has_member = |name: &str| reader.has_member(&format!("{well}/{name}"));
    let is_sparse = !has_member("Raw") && has_member(SPARSE_DATASET);
    if !has_member("Raw") && has_member(WAVELET_DATASET) {
        bail!(
            "it holds wavelet coefficients ({WAVELET_DATASET}), which corral cannot decode\n  help: {EXPORT_HELP}"
        );
    }

    let settings = Settings::read(reader)?;
    let blocks = read_blocks(reader)?;
    let electrodes = read_electrodes(reader, &settings, &wells, well_index)?;
    let width = infer_well_width(&electrodes, wells.len());
    let positions = electrodes
        .iter()
        .map(|index| (index / width % width + 1, index % width + 1));
    let mut channels = create_channels(positions, settings.gain, settings.offset);
    let mut stream = if is_sparse {
        open_sparse_samples(reader, well, &settings, &blocks, &electrodes, &mut channels)?
    } else {
        open_well_samples(reader, well, channels.len(), &blocks)?
    };

    let mut block_starts = Vec::new();
    let mut frame = 0;
    for block in blocks.iter().filter(|block| !block.is_empty()) {
        let time = block.start as f64 / settings.sample_rate;
        block_starts.push(FrameTime { frame, time });
        frame += block.end - block.start;
    }
    stream.start_seconds = block_starts.first().map_or(0.0, |start| start.time);
    stream.segment_starts = find_gaps_between_blocks(&block_starts, settings.sample_rate);
    stream.sample_rate = Some(settings.sample_rate);
    stream.channels = Some(channels);
    stream.saturation_limits = settings.gain.is_finite().then_some(settings.digital_limits);
    Ok(stream)
}

/// `/TOC` has the frame range of each block, on a clock that keeps running during pauses.
fn read_blocks(reader: &Hdf5Reader) -> Result<Vec<Range<u64>>> {
    let bounds = reader.read_optional_numbers("/TOC")?;
    let blocks = bounds.as_chunks().0.iter().map(|&[start, end]| {
        ensure!(
            0.0 <= start && start <= end && end - start <= f64::from(u32::MAX),
            "its /TOC has the invalid frame range {start} to {end}"
        );
        Ok(start as u64..end as u64)
    });
    blocks.collect()
}

/// Returns the plate-wide index of each stored electrode of a well.
fn read_electrodes(
    reader: &Hdf5Reader,
    settings: &Settings,
    wells: &[String],
    well_index: usize,
) -> Result<Vec<usize>> {
    let well = &wells[well_index];
    let to_indices = |indices: &[f64]| indices.iter().map(|&index| index as usize).collect();
    for name in ["StoredChIdxs", "StoredPlateElIdxs"] {
        let path = format!("{well}/{name}");
        if reader.has_member(&path) {
            return Ok(to_indices(&reader.read_numbers(&path)?));
        }
    }
    let indices = settings.plate_electrodes.as_deref();
    let indices = indices.with_context(|| format!("it does not list the electrodes of {well}"))?;
    // The list does not say where a well ends, so the wells must be of one size.
    let count_samples = |well: &String| {
        let dataset = reader.open_dataset(&format!("{well}/Raw")).ok()?;
        dataset.num_elements().ok()
    };
    ensure!(
        indices.len().is_multiple_of(wells.len())
            && wells
                .iter()
                .all(|other| count_samples(other) == count_samples(well)),
        "its {} wells differ in size, and it does not say which of its {} electrodes are in {well}\n  \
         help: export one well in BrainWave",
        wells.len(),
        indices.len()
    );
    let count = indices.len() / wells.len();
    Ok(to_indices(&indices[well_index * count..][..count]))
}

/// A smaller well is recognised if all of its electrodes are stored.
fn infer_well_width(electrodes: &[usize], well_count: usize) -> usize {
    let count = electrodes.len();
    let is_whole_well = well_count > 1
        && (0..)
            .zip(electrodes)
            .all(|(position, index)| index % count == position);
    SMALL_WELL_WIDTHS
        .into_iter()
        .find(|width| is_whole_well && width * width == count)
        .unwrap_or(DEFAULT_WELL_WIDTH)
}

fn open_well_samples(
    reader: &Hdf5Reader,
    well: &str,
    channel_count: usize,
    blocks: &[Range<u64>],
) -> Result<Stream> {
    let declared_frames = blocks.iter().map(|block| block.end - block.start).sum();
    let path = format!("{well}/Raw");
    let mut stream = open_dense_samples(reader, &path, channel_count, declared_frames)?;
    let frame_count = stream.table.layout().row_count;
    if frame_count > declared_frames && !blocks.is_empty() {
        let message = format!(
            "{path} holds {} samples, but /TOC lists {}; all are read, and the rest are assumed to have no gap",
            format_thousands(frame_count),
            format_thousands(declared_frames)
        );
        stream.add_finding(FindingKind::Inconsistent, message);
    }
    Ok(stream)
}
