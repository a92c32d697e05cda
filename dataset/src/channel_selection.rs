//! Channel selection with `--pick`, `--drop`, `--pick-labels` and `--drop-labels`.

use anyhow::{Result, ensure};
use corral_common::bail_usage;

use crate::channel::{Channel, ChannelKind};
use crate::read_options::ReadOptions;

/// Returns the indices of the picked channels in the order given, without the dropped channels.
/// If no channel is picked, the good neural channels are. A stream of auxiliary channels has none,
/// so all its good channels are.
pub fn select_channels(channels: &[Channel], options: &ReadOptions) -> Result<Vec<usize>> {
    let channel_count = channels.len();
    let mut picked = Vec::new();
    if let Some(list) = &options.pick {
        // `channel_count + 1` indices are certain to include a duplicate, which is reported below.
        picked.extend(
            list.resolve_indices("--pick", "channel", channel_count)?
                .take(channel_count + 1),
        );
    }
    for label in &options.pick_labels {
        picked.extend(find_channels_by_label(channels, label, "--pick-labels")?);
    }
    if picked.is_empty() {
        picked = select_default_channels(channels);
        ensure!(
            !picked.is_empty(),
            "the file marks all of its {channel_count} channels as bad\n  help: choose channels with --pick"
        );
    }

    let mut is_selected = vec![false; channel_count];
    for &index in &picked {
        if is_selected[index] {
            bail_usage!("--pick names channel {index} twice");
        }
        is_selected[index] = true;
    }
    for index in list_dropped_channels(channels, options)? {
        is_selected[index] = false;
    }

    let picked_count = picked.len();
    picked.retain(|&index| is_selected[index]);
    if picked.is_empty() {
        bail_usage!("--drop leaves no channels: it removes all {picked_count}");
    }
    Ok(picked)
}

/// Returns the indices of the good neural channels that are neither `selected` nor dropped.
pub fn select_reference_only_channels(
    channels: &[Channel],
    selected: &[usize],
    options: &ReadOptions,
) -> Result<Vec<usize>> {
    let mut is_needed: Vec<bool> = channels.iter().map(Channel::is_good_neural).collect();
    for &index in selected
        .iter()
        .chain(&list_dropped_channels(channels, options)?)
    {
        is_needed[index] = false;
    }
    Ok((0..channels.len())
        .filter(|&index| is_needed[index])
        .collect())
}

fn list_dropped_channels(channels: &[Channel], options: &ReadOptions) -> Result<Vec<usize>> {
    let mut dropped = Vec::new();
    if let Some(list) = &options.drop {
        dropped.extend(list.resolve_indices("--drop", "channel", channels.len())?);
    }
    for label in &options.drop_labels {
        dropped.extend(find_channels_by_label(channels, label, "--drop-labels")?);
    }
    Ok(dropped)
}

/// Returns the indices of the channels that are selected without `--pick` and `--drop`.
pub fn select_default_channels(channels: &[Channel]) -> Vec<usize> {
    let has_neural_channels = channels
        .iter()
        .any(|channel| channel.kind == ChannelKind::Neural);
    channels
        .iter()
        .filter(|channel| !channel.is_bad)
        .filter(|channel| channel.kind == ChannelKind::Neural || !has_neural_channels)
        .map(|channel| channel.index)
        .collect()
}

/// Returns the channels that have exactly this label or, if none has, that have it in another case.
fn find_channels_by_label(channels: &[Channel], label: &str, flag: &str) -> Result<Vec<usize>> {
    for labels_match in [str::eq, str::eq_ignore_ascii_case] {
        let indices: Vec<usize> = channels
            .iter()
            .filter(|channel| labels_match(&channel.label, label.trim()))
            .map(|channel| channel.index)
            .collect();
        if !indices.is_empty() {
            return Ok(indices);
        }
    }
    bail_usage!(
        "{flag} names {label:?}, but no channel has that label\n  help: `corral info` lists the labels"
    )
}
