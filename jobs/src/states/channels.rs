//! Matches the channels of several recordings by label.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use corral_common::{bail_usage, format_count};
use corral_results::ChannelRecord;

/// A channel of at least one recording.
pub struct CommonChannel {
    /// The channel in the first recording that has it, starting with the widest.
    pub record: ChannelRecord,
    pub recording_count: usize,
}

/// The union of the recordings' channels.
pub struct ChannelUnion {
    pub channels: Vec<CommonChannel>,
    /// For each recording, the index in `channels` of each of its own.
    pub indices: Vec<Vec<usize>>,
}

/// Matches the channels of `recordings`, each of which has a name. There must be at least one.
pub fn match_channels(recordings: &[(&str, &[ChannelRecord])]) -> Result<ChannelUnion> {
    let max_count = recordings.iter().map(|(_, channels)| channels.len()).max();
    let (widest_name, widest) = *recordings
        .iter()
        .find(|(_, channels)| Some(channels.len()) == max_count)
        .expect("there is at least one recording");
    let mut union = widest.to_vec();
    let mut indices = vec![Vec::from_iter(0..widest.len()); recordings.len()];
    let has_other_labels =
        |(_, channels): &(&str, &[ChannelRecord])| !list_labels(channels).eq(list_labels(widest));
    if recordings.iter().any(has_other_labels) {
        let widest_labels: HashSet<&str> = list_labels(widest).collect();
        for &(name, channels) in recordings {
            check_distinct_labels(name, channels)?;
            let labels = list_labels(channels);
            let shared_count = labels.filter(|label| widest_labels.contains(label)).count();
            if 2 * shared_count < channels.len() {
                bail_usage!(
                    "{widest_name} has the labels of only {shared_count} of the {} of {name}, so their matrices cannot be compared\n  \
                     help: give corresponding channels the same label, or cluster such recordings separately",
                    format_count(channels.len() as u64, "channel")
                );
            }
            insert_new_channels(&mut union, channels);
        }
        let union_indices: HashMap<&str, usize> = list_labels(&union).zip(0..).collect();
        for (indices, (_, channels)) in indices.iter_mut().zip(recordings) {
            *indices = Vec::from_iter(list_labels(channels).map(|label| union_indices[label]));
        }
    }
    let create_channel = |record| CommonChannel {
        record,
        recording_count: 0,
    };
    let mut channels: Vec<CommonChannel> = union.into_iter().map(create_channel).collect();
    for &index in indices.iter().flatten() {
        channels[index].recording_count += 1;
    }
    Ok(ChannelUnion { channels, indices })
}

fn list_labels(channels: &[ChannelRecord]) -> impl Iterator<Item = &str> {
    channels.iter().map(|channel| channel.label.as_str())
}

fn check_distinct_labels(name: &str, channels: &[ChannelRecord]) -> Result<()> {
    let mut labels = HashSet::new();
    if let Some(label) = list_labels(channels).find(|&label| !labels.insert(label)) {
        bail_usage!(
            "the recordings have different channels, and {name} has several with the label {label:?}, so they cannot be matched\n  \
             help: exclude all but one of them from `corral correlate` with --drop"
        );
    }
    Ok(())
}

/// Inserts each of `channels` that `union` lacks after the one that precedes it in `channels`.
fn insert_new_channels(union: &mut Vec<ChannelRecord>, channels: &[ChannelRecord]) {
    let known_labels: HashSet<String> = list_labels(union).map(str::to_owned).collect();
    for (index, channel) in channels.iter().enumerate() {
        if known_labels.contains(&channel.label) {
            continue;
        }
        let previous_label = list_labels(&channels[..index]).last();
        let previous_index = list_labels(union).position(|label| Some(label) == previous_label);
        union.insert(previous_index.map_or(0, |index| index + 1), channel.clone());
    }
}
