//! Derives the quality flags of a window of spikes from the markers among them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use corral_measures::QualityFlags;
use corral_signal::QualityFlag;
use corral_spikes::Spike;

use super::spike_detection::decode_quality_marker;

/// Returns the channels that have spikes, but fewer than `min_spike_count`. The others without
/// enough are silent in every window.
pub fn list_inactive_channels(spike_counts: &[u64], min_spike_count: u64) -> Vec<usize> {
    (0..spike_counts.len())
        .filter(|&channel| (1..min_spike_count).contains(&spike_counts[channel]))
        .collect()
}

/// Returns the flags of a window whose spikes and markers are `entries`, other than flat and silent.
pub fn collect_marked_flags(
    entries: &[Spike],
    inactive_channels: &BTreeSet<usize>,
) -> QualityFlags {
    let mut flags: QualityFlags = inactive_channels
        .iter()
        .map(|&channel| (channel, QualityFlag::Inactive))
        .collect();
    for (channel, flag) in entries.iter().copied().filter_map(decode_quality_marker) {
        // Clipping is the mildest flag, so it never replaces another.
        let is_first_clipping = flag == QualityFlag::Clipped && !flags.contains_key(&channel);
        if flag == QualityFlag::NonFinite || is_first_clipping {
            flags.insert(channel, flag);
        }
    }
    flags
}

/// Flags as flat each silent or inactive channel whose flat cells cover `window`.
///
/// A flat cell of `cell_frames` has a marker at its midpoint. Cells are not aligned with windows or
/// across detection tasks, so any distance below two cells between markers counts as covered.
pub fn flag_flat_channels(
    entries: &[Spike],
    window: &Range<u64>,
    cell_frames: u64,
    flags: &mut QualityFlags,
) {
    let max_distance = 2 * cell_frames;
    // For each channel, the last marker that is connected to the start of the window.
    let mut covered_frames = BTreeMap::new();
    for &entry @ [frame, _] in entries {
        if let Some((channel, QualityFlag::Flat)) = decode_quality_marker(entry)
            && frame - covered_frames.get(&channel).unwrap_or(&window.start) < max_distance
        {
            covered_frames.insert(channel, frame);
        }
    }
    for (channel, frame) in covered_frames {
        if window.end - frame < max_distance
            && let Some(flag @ (QualityFlag::Silent | QualityFlag::Inactive)) =
                flags.get_mut(&channel)
        {
            *flag = QualityFlag::Flat;
        }
    }
}
