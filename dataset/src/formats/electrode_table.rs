//! A group with one array per property of the electrodes, as NWB and SpikeInterface store it.
//!
//! Neither standardises the columns for quality and type, so these are the names that their
//! converters and large public datasets use.

use anyhow::{Context, Result};

use super::channel_types::classify_channel;
use super::hierarchy::Hierarchy;
use crate::channel::{Channel, ChannelKind};

/// Boolean columns that are true for a bad electrode.
const BAD_FLAG_COLUMNS: [&str; 4] = ["bad", "is_bad", "bad_channel", "is_bad_channel"];
/// Boolean columns that are false for a bad electrode.
const GOOD_FLAG_COLUMNS: [&str; 4] = ["good", "is_good", "good_channel", "valid_data"];
const STATUS_COLUMNS: [&str; 4] = ["status", "quality", "channel_quality", "channel_labels"];
/// BIDS's value, and those of SpikeInterface's `detect_bad_channels`.
const BAD_STATUSES: [&str; 4] = ["bad", "dead", "noise", "out"];
const REFERENCE_FLAG_COLUMNS: [&str; 2] = ["is_reference", "is_internal_reference"];
/// These hold the channel types of BIDS or MNE.
const TYPE_COLUMNS: [&str; 2] = ["channel_type", "type"];
/// With a number, these are the names of Open Ephys's and SpikeGLX's auxiliary inputs.
const AUXILIARY_NAME_PREFIXES: [&str; 5] = ["ADC", "AUX", "SY", "XA", "XD"];

/// The columns in the group `path`.
pub struct ElectrodeTable<'a> {
    pub hierarchy: &'a dyn Hierarchy,
    pub path: &'a str,
}

impl ElectrodeTable<'_> {
    /// Returns `None` if the table has no such column.
    pub fn read_numbers(&self, column: &str) -> Result<Option<Vec<f64>>> {
        self.hierarchy
            .read_optional_numbers(&format!("{}/{column}", self.path))
    }

    /// Reads the first of `columns` that the table has, as text. Returns no row if it has none.
    pub fn read_labels(&self, columns: &[&str]) -> Result<Vec<String>> {
        let mut paths = columns.iter().map(|name| format!("{}/{name}", self.path));
        let Some(path) = paths.find(|path| self.hierarchy.contains(path)) else {
            return Ok(Vec::new());
        };
        self.hierarchy
            .read_labels(&path)
            .with_context(|| format!("cannot read {path}"))
    }

    /// Sets the kind and the bad flag of `channels`, which has one channel for each row.
    pub fn classify_channels(&self, channels: &mut [Channel]) -> Result<()> {
        classify_electrodes(channels, &|columns| self.read_labels(columns))
    }
}

/// Behaves as [`ElectrodeTable::read_labels`] does.
type ReadLabelsFn<'a> = dyn Fn(&[&str]) -> Result<Vec<String>> + 'a;

/// Sets the kind and the bad flag of `channels`, from columns with one row for each of them.
pub fn classify_electrodes(channels: &mut [Channel], read_labels: &ReadLabelsFn) -> Result<()> {
    let types = read_labels(&TYPE_COLUMNS)?;
    for (row, channel) in channels.iter_mut().enumerate() {
        channel.kind = if is_auxiliary_name(&channel.label) {
            ChannelKind::Auxiliary
        } else {
            classify_channel(&channel.label, types.get(row).map_or("", String::as_str))
        };
    }
    let mut apply = |columns: &[&str], values: &[&str], update: fn(&mut Channel)| {
        for column in columns {
            for (channel, cell) in channels.iter_mut().zip(read_labels(&[column])?) {
                if values.contains(&cell.trim().to_lowercase().as_str()) {
                    update(channel);
                }
            }
        }
        anyhow::Ok(())
    };
    let mark_bad = |channel: &mut Channel| channel.is_bad = true;
    let mark_reference = |channel: &mut Channel| channel.kind = ChannelKind::Reference;
    apply(&BAD_FLAG_COLUMNS, &["1", "true"], mark_bad)?;
    apply(&GOOD_FLAG_COLUMNS, &["0", "false"], mark_bad)?;
    apply(&STATUS_COLUMNS, &BAD_STATUSES, mark_bad)?;
    apply(&REFERENCE_FLAG_COLUMNS, &["1", "true"], mark_reference)
}

/// Recognises names such as `ADC1`, `A-AUX2`, `imec0.ap#SY0` and `AP_SYNC`.
fn is_auxiliary_name(name: &str) -> bool {
    let last_word = name.rsplit(['#', '-', '_']).next().unwrap_or(name);
    let prefix = last_word.trim_end_matches(|c: char| c.is_ascii_digit());
    last_word == "SYNC" || (prefix != last_word && AUXILIARY_NAME_PREFIXES.contains(&prefix))
}
