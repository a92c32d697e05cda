//! Which channels form the common reference, and from which it is subtracted.

use anyhow::Result;
use corral_common::bail_usage;
use corral_dataset::{Channel, ChannelKind, RecordingInfo};
use corral_signal::{ChannelRange, ChannelScale, QualityFlag, RawSample, Reference};
use corral_simd::Isa;
use serde::{Deserialize, Serialize};

/// The common reference of one recording. Its columns are the selected channels, and then those
/// that only the reference needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReferencePlan {
    statistic: Reference,
    /// Whether each column is part of the reference.
    pub is_member: Vec<bool>,
    /// The columns that are no electrodes, and so keep their values.
    unreferenced_columns: Vec<usize>,
}

impl ReferencePlan {
    /// Uses the good neural channels or, if there are none, all channels.
    pub fn new(statistic: Reference, info: &RecordingInfo) -> Result<Self> {
        let columns: Vec<&Channel> = info
            .channels
            .iter()
            .chain(&info.reference_only_channels)
            .collect();
        let uses_all = !columns.iter().any(|channel| channel.is_good_neural());
        let is_member = |channel: &Channel| uses_all || channel.is_good_neural();
        let mut calibrated = columns
            .iter()
            .filter(|channel| is_member(channel) && !channel.unit.is_empty());
        if let Some(first) = calibrated.next()
            && let Some(other) = calibrated.find(|channel| channel.unit != first.unit)
        {
            bail_usage!(
                "--reference cannot combine channel {:?} in {:?} with channel {:?} in {:?}\n  \
                 help: exclude the channels of one unit with --drop or --drop-labels",
                first.label,
                first.unit,
                other.label,
                other.unit
            );
        }
        let is_electrode = |channel: &Channel| {
            matches!(channel.kind, ChannelKind::Neural | ChannelKind::Reference)
        };
        Ok(Self {
            statistic,
            is_member: columns.iter().map(|channel| is_member(channel)).collect(),
            unreferenced_columns: (0..columns.len())
                .filter(|&column| !uses_all && !is_electrode(columns[column]))
                .collect(),
        })
    }

    /// Subtracts the statistic of the columns for which `is_valid` is true from the electrodes.
    /// Returns its value in each frame.
    pub fn subtract_from_frames(
        &self,
        frames: &mut [f32],
        is_valid: &[bool],
        scales: &[ChannelScale],
        isa: Isa,
    ) -> Vec<f64> {
        let kept_indices = (0..frames.len())
            .step_by(scales.len())
            .flat_map(|frame_start| {
                self.unreferenced_columns
                    .iter()
                    .map(move |column| frame_start + column)
            });
        let kept_samples: Vec<(usize, f32)> =
            kept_indices.map(|index| (index, frames[index])).collect();
        let values = self
            .statistic
            .subtract_from_frames(frames, is_valid, scales, isa);
        for (index, sample) in kept_samples {
            frames[index] = sample;
        }
        values
    }

    /// Repeats [`Self::subtract_from_frames`], which returned `values`, on `frames` that hold only
    /// these `columns`. Overwrites `output` with the result.
    pub fn subtract_values(
        &self,
        frames: &[f32],
        columns: &[usize],
        values: &[f64],
        output: &mut Vec<f32>,
    ) {
        let kept_indices: Vec<usize> = self
            .unreferenced_columns
            .iter()
            .filter_map(|column| columns.binary_search(column).ok())
            .collect();
        output.clear();
        for (frame, value) in frames.chunks_exact(columns.len()).zip(values) {
            let start = output.len();
            output.extend(
                frame
                    .iter()
                    .map(|&sample| (f64::from(sample) - value) as f32),
            );
            for &index in &kept_indices {
                output[start + index] = frame[index];
            }
        }
    }
}

/// Clears `is_valid` for each column that is flat or not finite in the `raw` frames of one cell.
pub fn exclude_invalid_columns<T: RawSample>(raw: &[T], is_valid: &mut [bool], isa: Isa) {
    let mut ranges = ChannelRange::new(is_valid.len());
    ranges.add_frames(raw, isa);
    for (column, flag) in ranges.detect_quality_flags(None) {
        is_valid[column] &= flag == QualityFlag::Clipped;
    }
}
