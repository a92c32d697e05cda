//! The steps that signals and spike times share: limits, layout and channel selection.

use std::path::Path;

use anyhow::{Result, ensure};
use corral_common::{format_count, format_thousands};

use crate::channel::Channel;
use crate::channel_selection::{
    select_channels, select_default_channels, select_reference_only_channels,
};
use crate::electrode_layout::apply_layout;
use crate::file_opener::FileOpener;
use crate::finding::{Finding, FindingKind};
use crate::read_options::ReadOptions;

/// The most channels that a recording can describe individually.
pub const MAX_CHANNELS: usize = 500_000;
/// The most stored columns. A mask or an atlas can reduce them to [`MAX_CHANNELS`].
pub const MAX_COLUMNS: usize = 1 << 25;

pub struct SelectedChannels {
    pub channels: Vec<Channel>,
    /// Empty unless [`ReadOptions::reads_reference_channels`] is set.
    pub reference_only_channels: Vec<Channel>,
    /// The channels that are excluded by default, and were not picked.
    pub excluded_channels: Vec<Channel>,
    /// The orientation of the `--layout`, if there is one.
    pub y_points_up: Option<bool>,
    /// Counts the selected channels that the `--layout` leaves without a position.
    pub layout_finding: Option<Finding>,
}

/// Assigns indices to `channels`, applies the layout, and returns the selected ones.
pub fn set_up_channels(
    path: &Path,
    options: &ReadOptions,
    opener: &FileOpener,
    mut channels: Vec<Channel>,
) -> Result<SelectedChannels> {
    check_channel_count(path, channels.len(), MAX_CHANNELS)?;
    for (index, channel) in channels.iter_mut().enumerate() {
        channel.index = index;
    }
    let default_indices = select_default_channels(&channels);
    let y_points_up = match &options.layout {
        Some(layout) => Some(apply_layout(layout, &mut channels, opener)?),
        None => None,
    };
    let indices = select_channels(&channels, options)?;
    let mut is_excluded = vec![true; channels.len()];
    for &index in default_indices.iter().chain(&indices) {
        is_excluded[index] = false;
    }
    let mut reference_only_channels = Vec::new();
    if options.reads_reference_channels {
        for index in select_reference_only_channels(&channels, &indices, options)? {
            reference_only_channels.push(channels[index].clone());
        }
    }
    let mut layout_finding = None;
    if options.layout.is_some() {
        layout_finding = describe_missing_positions(indices.iter().map(|&index| &channels[index]));
    }
    Ok(SelectedChannels {
        layout_finding,
        reference_only_channels,
        excluded_channels: channels
            .iter()
            .filter(|channel| is_excluded[channel.index])
            .cloned()
            .collect(),
        channels: indices
            .into_iter()
            .map(|index| channels[index].clone())
            .collect(),
        y_points_up,
    })
}

fn describe_missing_positions<'a>(channels: impl Iterator<Item = &'a Channel>) -> Option<Finding> {
    let mut unpositioned = channels.filter(|channel| channel.position.is_none());
    let first_label = &unpositioned.next()?.label;
    let message = format!(
        "--layout has no position for {}, the first of which is {first_label:?}",
        format_count(1 + unpositioned.count() as u64, "channel")
    );
    Some(Finding::new(FindingKind::Inconsistent, message))
}

/// Fails unless `channel_count` is between 1 and `max_count`.
pub fn check_channel_count(path: &Path, channel_count: usize, max_count: usize) -> Result<()> {
    let help = if channel_count > max_count {
        "\n  help: check --time-axis, or choose an image's voxels with --mask or --atlas"
    } else {
        ""
    };
    ensure!(
        (1..=max_count).contains(&channel_count),
        "{} has {} channels; corral reads 1 to {}{help}",
        path.display(),
        format_thousands(channel_count as u64),
        format_thousands(max_count as u64)
    );
    Ok(())
}

/// Rejects the zero, negative and non-finite rates that a corrupt or incomplete header gives.
pub fn is_valid_sample_rate(sample_rate: &f64) -> bool {
    sample_rate.is_normal() && *sample_rate > 0.0
}
