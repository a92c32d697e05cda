//! Axion's `.spk`: a channel table, and one fixed-size record for each spike. All is little-endian.
//!
//! The header lists the type and length of each *entry*. The entries follow one another, and a
//! further list follows the last entry of a list that has no terminator.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use corral_common::{format_count, format_thousands};
use foldhash::fast::RandomState;

use super::axion_list::apply_section;
use super::grouping::{ListedTrain, SpikeStream, TrainKey, group_trains};
use crate::file_system::natural_sort_key;
use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::spike_file::find_extent;
use crate::storage::ReadAt;
use crate::time::TimeUnit;

const SIGNATURE: &[u8] = b"AxionBio";
/// The data type of spikes, in the file's header and in a data set's.
const SPIKE_DATA_TYPE: u16 = 1;
/// The name of a data set of spikes. `LFP Events` have the same data type.
const SPIKE_SET_NAME: &[u8] = b"Spikes";
/// The bytes of the file's header that hold its list of entries. A CRC-32 follows.
const FIRST_LIST_BYTES: Range<usize> = 34..1018;
/// The same for a further list, which takes [`FURTHER_LIST_SIZE`] bytes in all.
const FURTHER_LIST_BYTES: Range<usize> = 8..1016;
const FURTHER_LIST_SIZE: u64 = 1024;
/// The length of an entry that extends to the end of the file.
const UNBOUNDED_LENGTH: u64 = (1 << 56) - 1;

const TERMINATOR_ENTRY: u8 = 0;
const CHANNEL_TABLE_ENTRY: u8 = 2;
const LEGACY_HEADER_ENTRY: u8 = 3;
const RECORDS_ENTRY: u8 = 4;
const COMBINED_HEADER_ENTRY: u8 = 7;

/// A record's first sample, channel, trigger offset, noise level and threshold.
const MIN_RECORD_HEADER_BYTES: u32 = 30;
const READ_BYTES: u64 = 256 << 10;

pub fn is_axion_spike_file(file: &Candidate) -> bool {
    let rest = file.head.strip_prefix(SIGNATURE);
    rest.is_some_and(|rest| rest.starts_with(&SPIKE_DATA_TYPE.to_le_bytes()))
}

/// Returns one stream for each well. Electrodes without spikes are included.
pub fn read_axion_spike_file(file: &Candidate) -> Result<Vec<SpikeStream>> {
    let source = &*file.source;
    let entries = list_entries(source, &file.head)?;
    let set = find_spike_set(source, &entries)?;
    let table = entries
        .iter()
        .find(|entry| entry.kind == CHANNEL_TABLE_ENTRY)
        .context("it has no channel table")?;
    let mut electrodes = parse_channel_table(&table.read_bytes(source)?)?;
    if let Some(ids) = &set.channel_ids {
        electrodes.retain(|(id, _)| ids.binary_search(id).is_ok());
    }
    electrodes.sort_by_cached_key(|(_, train)| natural_sort_key(&train.key.label));

    let records = entries
        .iter()
        .find(|entry| entry.kind == RECORDS_ENTRY && entry.offset == set.records_offset)
        .with_context(|| format!("it has no spike records at offset {}", set.records_offset))?;
    let stored_bytes = records.length.min(source.size() - records.offset);
    let record_count = stored_bytes / set.record_bytes;
    let is_truncated = records.length != UNBOUNDED_LENGTH && stored_bytes < records.length;
    ensure!(
        records.length == UNBOUNDED_LENGTH || records.length % set.record_bytes == 0,
        "its {} bytes of spikes are not a whole number of {}-byte records",
        format_thousands(records.length),
        set.record_bytes
    );
    let is_complete = !is_truncated && stored_bytes % set.record_bytes == 0;
    read_records(source, &set, record_count, &mut electrodes)?;

    let trains: Vec<_> = electrodes.into_iter().map(|(_, train)| train).collect();
    // A spike may come from the buffer that precedes the recording.
    let times = trains.iter().flat_map(|train| &train.times).copied();
    let extent = find_extent(times.filter(|&time| time >= 0.0));
    let mut streams = group_trains(trains, Some(TimeUnit::Samples))?;
    for SpikeStream { spikes, .. } in &mut streams {
        spikes.sample_rate = Some(set.sample_rate);
        spikes.trial_extents = vec![extent.clone()];
        if !is_complete {
            let message = format!(
                "the file is truncated after {}",
                format_count(record_count, "spike")
            );
            spikes.add_finding(FindingKind::Truncated, message);
        } else if let Some(seconds) = set.duration_seconds {
            apply_section(spikes, &(0.0..seconds), set.sample_rate);
        }
    }
    Ok(streams)
}

struct Entry {
    kind: u8,
    /// At most the size of the file.
    offset: u64,
    length: u64,
}

impl Entry {
    fn read_bytes(&self, source: &dyn ReadAt) -> Result<Vec<u8>> {
        source.read_to_vec(self.offset, self.length)
    }
}

/// Lists the entries that start within the file.
fn list_entries(source: &dyn ReadAt, head: &[u8]) -> Result<Vec<Entry>> {
    let mut fields = FieldReader::new(head);
    fields.skip_bytes(SIGNATURE.len() + 2)?;
    let [major, minor] = [fields.read_u16()?, fields.read_u16()?];
    ensure!(
        major == 1,
        "it has version {major}.{minor}, and corral reads version 1\n  help: export a spike list from AxIS"
    );
    fields.skip_bytes(12)?;
    let mut offset = fields.read_u64()?;

    let mut entries = Vec::new();
    let mut slots = parse_entry_list(head, FIRST_LIST_BYTES)?;
    loop {
        for slot in slots {
            let kind = (slot >> 56) as u8;
            if kind == TERMINATOR_ENTRY || offset > source.size() {
                return Ok(entries);
            }
            let length = slot & UNBOUNDED_LENGTH;
            entries.push(Entry {
                kind,
                offset,
                length,
            });
            offset += length;
        }
        if offset + FURTHER_LIST_SIZE > source.size() {
            return Ok(entries);
        }
        let bytes = source.read_to_vec(offset, FURTHER_LIST_SIZE)?;
        slots = parse_entry_list(&bytes, FURTHER_LIST_BYTES)?;
        offset += FURTHER_LIST_SIZE;
    }
}

fn parse_entry_list(bytes: &[u8], list_bytes: Range<usize>) -> Result<Vec<u64>> {
    let mut fields = FieldReader::new(bytes);
    fields.skip_bytes(list_bytes.end)?;
    fields.verify_checksum()?;
    let (slots, _) = bytes[list_bytes].as_chunks();
    Ok(slots.iter().copied().map(u64::from_le_bytes).collect())
}

/// The header of a data set of spikes.
struct SpikeSet {
    sample_rate: f64,
    duration_seconds: Option<f64>,
    records_offset: u64,
    record_bytes: u64,
    /// The recorded channels, sorted. `None` stands for all of the channel table.
    channel_ids: Option<Vec<u16>>,
}

fn find_spike_set(source: &dyn ReadAt, entries: &[Entry]) -> Result<SpikeSet> {
    let mut sets = Vec::new();
    for entry in entries {
        match entry.kind {
            LEGACY_HEADER_ENTRY => sets.push(parse_legacy_header(&entry.read_bytes(source)?)?),
            COMBINED_HEADER_ENTRY => {
                sets.extend(parse_combined_header(&entry.read_bytes(source)?)?)
            }
            _ => {}
        }
    }
    ensure!(
        sets.len() == 1,
        "it has {} data sets of spikes, and corral reads exactly 1\n  help: export a spike list from AxIS",
        sets.len()
    );
    Ok(sets.remove(0))
}

fn parse_legacy_header(bytes: &[u8]) -> Result<SpikeSet> {
    let mut fields = FieldReader::new(bytes);
    let sample_rate = fields.read_f64()?;
    // The voltage scale and two dates.
    fields.skip_bytes(8 + 2 * 14)?;
    let records_offset = fields.read_u64()?;
    let waveform_count = u64::from(fields.read_u32()?);
    let sample_count = fields.read_u32()?;
    Ok(SpikeSet {
        sample_rate,
        duration_seconds: None,
        records_offset,
        record_bytes: compute_record_bytes(waveform_count, sample_count, fields.read_u32()?)?,
        channel_ids: None,
    })
}

/// Returns `None` for a data set of anything but spikes.
fn parse_combined_header(bytes: &[u8]) -> Result<Option<SpikeSet>> {
    let mut fields = FieldReader::new(bytes);
    let version = [fields.read_u16()?, fields.read_u16()?];
    if fields.read_u16()? != SPIKE_DATA_TYPE {
        return Ok(None);
    }
    let sample_type = fields.read_u16()?;
    let sample_rate = fields.read_f64()?;
    // The voltage scale.
    fields.skip_bytes(8)?;
    let waveform_count = u64::from(fields.read_u32()?) * u64::from(fields.read_u32()?);
    let sample_count = fields.read_u32()?;
    fields.skip_bytes(4)?;
    let header_bytes = fields.read_u32()?;
    // Four dates.
    fields.skip_bytes(4 * 14)?;
    let mut duration_seconds = None;
    if version[0] > 1 || version[1] > 0 {
        duration_seconds = Some(fields.read_f64()?).filter(|&seconds| seconds > 0.0);
    }
    let _name = fields.read_list(1)?;
    let _description = fields.read_list(1)?;
    let records_offset = fields.read_u64()?;
    let _records_length = fields.read_u64()?;
    fields.verify_checksum()?;

    let (ids, _) = fields.read_list(2)?.as_chunks();
    let set_name = fields.read_list(1)?;
    fields.verify_checksum()?;
    if set_name != SPIKE_SET_NAME {
        return Ok(None);
    }
    ensure!(
        sample_type == 0,
        "its waveforms have sample type {sample_type}, and corral reads type 0, which is int16"
    );
    let mut channel_ids: Vec<u16> = ids.iter().copied().map(u16::from_le_bytes).collect();
    channel_ids.sort_unstable();
    Ok(Some(SpikeSet {
        sample_rate,
        duration_seconds,
        records_offset,
        record_bytes: compute_record_bytes(waveform_count, sample_count, header_bytes)?,
        channel_ids: Some(channel_ids),
    }))
}

fn compute_record_bytes(waveform_count: u64, sample_count: u32, header_bytes: u32) -> Result<u64> {
    ensure!(
        waveform_count == 1 && header_bytes >= MIN_RECORD_HEADER_BYTES,
        "its records have {waveform_count} waveforms and a header of {header_bytes} bytes, \
         but a spike has 1 and at least {MIN_RECORD_HEADER_BYTES}"
    );
    Ok(u64::from(header_bytes) + 2 * u64::from(sample_count))
}

/// Returns each electrode's channel id, which is its amplifier and input, and its empty train.
fn parse_channel_table(bytes: &[u8]) -> Result<Vec<(u16, ListedTrain)>> {
    let mut fields = FieldReader::new(bytes);
    let _plate_type = fields.read_u32()?;
    let (mappings, _) = fields.read_list(8)?.as_chunks::<8>();
    ensure!(
        mappings.len() <= 1 << 16,
        "its channel table has {} entries, which exceeds the 65,536 channel ids",
        mappings.len()
    );
    let mut electrodes = Vec::new();
    for &[well_column, well_row, column, row, amplifier, input, ..] in mappings {
        // An input that is not connected to a well has 255 there.
        let Some(row_letter) = ('A'..='Z').nth(usize::from(well_row.wrapping_sub(1))) else {
            continue;
        };
        let well = format!("{row_letter}{well_column}");
        let key = TrainKey {
            label: format!("{well}_{column}{row}"),
            well,
            ..TrainKey::default()
        };
        let times = Vec::new();
        electrodes.push((
            u16::from_le_bytes([input, amplifier]),
            ListedTrain { key, times },
        ));
    }
    Ok(electrodes)
}

/// Appends to each electrode's train the samples at which its spikes triggered the detector.
fn read_records(
    source: &dyn ReadAt,
    set: &SpikeSet,
    record_count: u64,
    electrodes: &mut [(u16, ListedTrain)],
) -> Result<()> {
    let mut times_by_id: HashMap<u16, &mut Vec<f64>, RandomState> = electrodes
        .iter_mut()
        .map(|(id, train)| (*id, &mut train.times))
        .collect();
    let records_per_read = (READ_BYTES / set.record_bytes).max(1);
    for first_record in (0..record_count).step_by(records_per_read as usize) {
        let read_count = records_per_read.min(record_count - first_record);
        let offset = set.records_offset + first_record * set.record_bytes;
        let bytes = source.read_to_vec(offset, read_count * set.record_bytes)?;
        for record in bytes.chunks_exact(set.record_bytes as usize) {
            let mut fields = FieldReader::new(record);
            let first_sample = fields.read_u64()?.cast_signed();
            let id = fields.read_u16()?;
            let trigger_offset = fields.read_u32()?.cast_signed();
            let Some(times) = times_by_id.get_mut(&id) else {
                let [input, amplifier] = id.to_le_bytes();
                bail!(
                    "it has a spike on input {input} of amplifier {amplifier}, which is not a recorded electrode"
                );
            };
            times.push(first_sample as f64 + f64::from(trigger_offset));
        }
    }
    Ok(())
}

/// Reads consecutive fields.
struct FieldReader<'a> {
    /// Starts after the last checksum.
    bytes: &'a [u8],
    position: usize,
}

impl<'a> FieldReader<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// Returns the skipped bytes.
    fn skip_bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        let rest = &self.bytes[self.position..];
        let field = rest.get(..length).with_context(|| {
            format!(
                "its header is corrupt: a field needs {length} bytes, and {} remain",
                rest.len()
            )
        })?;
        self.position += length;
        Ok(field)
    }

    fn read_u16(&mut self) -> Result<u16> {
        self.skip_bytes(2).map(bytemuck::pod_read_unaligned)
    }

    fn read_u32(&mut self) -> Result<u32> {
        self.skip_bytes(4).map(bytemuck::pod_read_unaligned)
    }

    fn read_u64(&mut self) -> Result<u64> {
        self.skip_bytes(8).map(bytemuck::pod_read_unaligned)
    }

    fn read_f64(&mut self) -> Result<f64> {
        self.read_u64().map(f64::from_bits)
    }

    /// Reads a count, and returns that many items of `item_bytes` each.
    fn read_list(&mut self, item_bytes: usize) -> Result<&'a [u8]> {
        let item_count = self.read_u32()? as usize;
        self.skip_bytes(item_count * item_bytes)
    }

    /// Reads a CRC-32, and compares it with that of the bytes since the previous one.
    fn verify_checksum(&mut self) -> Result<()> {
        let actual = crc32fast::hash(&self.bytes[..self.position]);
        let expected = self.read_u32()?;
        ensure!(
            actual == expected,
            "its header is corrupt: the CRC-32 is {actual:08x}, but {expected:08x} is stored"
        );
        *self = Self::new(&self.bytes[self.position..]);
        Ok(())
    }
}
