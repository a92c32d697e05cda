//! `windows.csv` and `channels.csv` of a seed map, and its findings on signal quality.

use anyhow::{Result, ensure};
use corral_common::format_count;
use corral_coordinator::CommittedOutputs;
use corral_dataset::{Finding, FindingKind, Recording};
use corral_results::table::{CsvWriter, escape_label};
use corral_results::{CHANNELS_FILE, WINDOWS_FILE};

use super::kernels::{DefectCounts, SeedMapQuality};
use crate::correlate::cleaning::censoring::CensoredFrames;
use crate::correlate::tables::{CENSORED_COLUMN, CHANNEL_COLUMNS, WINDOW_COLUMNS};
use crate::correlate::windows::Windows;

/// The undefined correlations of each voxel and of each window.
pub struct SeedMapTables {
    channels: Vec<DefectCounts>,
    windows: Vec<DefectCounts>,
}

impl SeedMapTables {
    /// Adds up the counts of all `blocks`.
    pub fn new(
        blocks: &[SeedMapQuality],
        recording: &Recording,
        windows: &Windows,
    ) -> Result<Self> {
        let mut tables = Self {
            channels: Vec::new(),
            windows: vec![DefectCounts::default(); windows.window_count() as usize],
        };
        for block in blocks {
            tables.channels.extend_from_slice(&block.channels);
            for (total, counts) in tables.windows.iter_mut().zip(&block.windows) {
                total.flat_count = total.flat_count.saturating_add(counts.flat_count);
                total.non_finite_count = total
                    .non_finite_count
                    .saturating_add(counts.non_finite_count);
            }
        }
        ensure!(
            tables.channels.len() == recording.info.channels.len(),
            "agents sent the quality of {} voxels instead of {}",
            tables.channels.len(),
            recording.info.channels.len()
        );
        Ok(tables)
    }

    /// Writes the table of windows. `censored` is set if the job has `--scrub`.
    pub fn write_windows(
        &self,
        outputs: &CommittedOutputs,
        recording: &Recording,
        windows: &Windows,
        censored: Option<&CensoredFrames>,
    ) -> Result<()> {
        let mut columns = WINDOW_COLUMNS.to_vec();
        columns.extend(censored.map(|_| CENSORED_COLUMN));
        columns.extend(windows.has_labels().then_some("label"));
        let mut table = CsvWriter::create(&outputs.result_path(WINDOWS_FILE), columns)?;
        for (window, counts) in (0..).zip(&self.windows) {
            let series = windows.find_series(window);
            let frames = windows.window_span(window).frames;
            let bounds = [frames.start, frames.end];
            let to_seconds = |frame| Some(series.segment.seconds_at(frame, recording.sample_rate?));
            table.write_row((
                window,
                bounds,
                bounds.map(to_seconds),
                counts.flat_count.saturating_add(counts.non_finite_count),
                counts.flat_count,
                0,
                censored
                    .map(|censored| censored.select_within(&frames).len())
                    .as_slice(),
                series.label.as_deref().map(escape_label).as_slice(),
            ))?;
        }
        table.flush()
    }

    /// Writes the table of voxels.
    pub fn write_channels(&self, outputs: &CommittedOutputs, recording: &Recording) -> Result<()> {
        let mut table = CsvWriter::create(&outputs.result_path(CHANNELS_FILE), CHANNEL_COLUMNS)?;
        let channels = recording.info.channels.iter().zip(&self.channels);
        for (index, (channel, counts)) in channels.enumerate() {
            table.write_row((
                index,
                channel.index,
                escape_label(&channel.label),
                [0, 1].map(|axis| channel.position.map(|position| position[axis])),
                escape_label(&channel.unit),
                [counts.flat_count, counts.non_finite_count, 0],
                "",
            ))?;
        }
        table.flush()
    }

    /// Returns a finding for each reason for which some voxels have no value.
    pub fn list_findings(&self) -> Vec<Finding> {
        let describe = |kind, reason: &str, get_count: fn(&DefectCounts) -> u32| {
            let voxels = self.channels.iter().filter(|counts| get_count(counts) > 0);
            let voxel_count = voxels.count() as u64;
            let voxels = format_count(voxel_count, "voxel");
            let message = format!("NaN, and 0 in the image, where {reason}: {voxels}");
            (voxel_count > 0).then(|| Finding::new(kind, message))
        };
        let findings = [
            describe(FindingKind::FlatChannels, "constant", |counts| {
                counts.flat_count
            }),
            describe(FindingKind::NonFiniteChannels, "not finite", |counts| {
                counts.non_finite_count
            }),
        ];
        findings.into_iter().flatten().collect()
    }
}
