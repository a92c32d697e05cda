//! The `.meta` file of SpikeGLX, which describes a `.bin` or a `.cbin` file.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::channel_kinds::mark_auxiliary;
use super::header_text::{find_setting, parse_setting};
use super::neuropixels::{ImroFormat, Probe, Site};
use crate::channel::{Channel, ChannelKind};
use crate::storage::Table;
use crate::stream::Stream;

/// The prefixes of the keys of each device type: imec probes, NI-DAQ and OneBox.
const DEVICE_PREFIXES: [&str; 3] = ["im", "ni", "ob"];
/// The channel types of electrodes: a probe's two bands, and multiplexed NI-DAQ inputs.
const NEURAL_TYPES: [&str; 3] = ["AP", "LF", "MN"];
/// The channel types of bit fields: sync words and digital inputs.
const DIGITAL_TYPES: [&str; 2] = ["SY", "XD"];
/// The values of `imDatPrb_type` whose channel [`REFERENCE_CHANNEL`] is a reference in every bank.
const TYPES_WITH_REFERENCE_CHANNEL: [u32; 3] = [0, 1020, 1030];
const REFERENCE_CHANNEL: u16 = 191;

/// Returns the number of frames that were written, which `meta` lacks until the recording ends.
pub fn find_declared_frame_count(meta: &str) -> Option<u64> {
    let size_bytes: u64 = parse_setting(meta, "fileSizeBytes").ok()?;
    let column_count = parse_setting(meta, "nSavedChans").ok()?;
    (size_bytes / 2).checked_div(column_count)
}

/// Returns `table` with the channels, gains, positions and sample rate in `meta`.
pub fn apply_meta(table: Arc<dyn Table>, meta: &str) -> Result<Stream> {
    let channel_map = parse_entries(meta, "snsChanMap");
    let labels: Vec<&str> = channel_map
        .iter()
        .skip(1)
        .filter_map(|entry| entry.split(';').next())
        .collect();
    let column_count = table.layout().column_count;
    ensure!(
        labels.len() == column_count,
        "its .meta names {} of {column_count} channels",
        labels.len()
    );

    let device = Device::from_meta(meta)?;
    let full_scale = device.get_full_scale();
    let range_volts = device.get_number("AiRangeMax");
    let mut channels = Vec::with_capacity(column_count);
    for (column, label) in labels.into_iter().enumerate() {
        let mut channel = Channel::new(column, label);
        if let Some(range_volts) = range_volts
            && let Some(amplifier_gain) = device.find_amplifier_gain(label)
        {
            channel = channel.with_calibration(range_volts / full_scale / amplifier_gain, 0.0, "V");
        }
        channels.push(channel);
    }
    let electrode_count = channels
        .iter()
        .take_while(|channel| is_electrode(channel))
        .count();
    device.describe_sites(&mut channels[..electrode_count]);

    let mut stream = Stream {
        sample_rate: device.get_number("SampRate"),
        saturation_limits: Some([-full_scale, full_scale - 1.0]),
        y_points_up: true,
        ..Stream::new(table)
    };
    stream.set_channels(channels, |channel| {
        !DIGITAL_TYPES.contains(&get_channel_type(&channel.label))
    });
    if let Some(channels) = &mut stream.channels {
        mark_auxiliary(channels, |channel| !is_electrode(channel));
    }
    Ok(stream)
}

/// Returns the first two letters of a label such as `AP12` or `MN0C3`.
fn get_channel_type(label: &str) -> &str {
    label.get(..2).unwrap_or_default()
}

/// Returns the number of a probe's channel, which is not its column if only some were saved.
fn parse_channel_number(label: &str) -> Option<u16> {
    label.get(2..)?.parse().ok()
}

fn is_electrode(channel: &Channel) -> bool {
    NEURAL_TYPES.contains(&get_channel_type(&channel.label))
}

/// The settings of the device that recorded the file.
struct Device<'a> {
    meta: &'a str,
    prefix: &'static str,
    probe_type: u32,
    /// `None` for other devices, and for a model that corral does not know.
    probe: Option<Probe>,
    imro_table: Vec<&'a str>,
}

impl<'a> Device<'a> {
    fn from_meta(meta: &'a str) -> Result<Self> {
        let prefix = DEVICE_PREFIXES
            .into_iter()
            .find(|prefix| find_setting(meta, &format!("{prefix}SampRate")).is_some())
            .context("its .meta gives no rate: it has no imSampRate, niSampRate or obSampRate")?;
        let probe_type = parse_setting::<f64>(meta, "imDatPrb_type").unwrap_or(0.0) as u32;
        let probe = match prefix {
            "im" => find_setting(meta, "imDatPrb_pn")
                .and_then(Probe::from_part_number)
                .or_else(|| Probe::from_type_code(probe_type)),
            _ => None,
        };
        Ok(Self {
            meta,
            prefix,
            probe_type,
            probe,
            imro_table: parse_entries(meta, "imroTbl"),
        })
    }

    fn get_number(&self, key: &str) -> Option<f64> {
        parse_setting(self.meta, &format!("{}{key}", self.prefix)).ok()
    }

    /// Returns the sample that stands for the highest voltage.
    fn get_full_scale(&self) -> f64 {
        let default = match self.probe.map(|probe| probe.imro_format) {
            _ if self.prefix != "im" => 32768.0,
            Some(ImroFormat::Electrodes { .. }) => 8192.0,
            _ => 512.0,
        };
        self.get_number("MaxInt").unwrap_or(default)
    }

    fn find_amplifier_gain(&self, label: &str) -> Option<f64> {
        let channel_type = get_channel_type(label);
        let get_declared_gain = || self.get_number(&format!("Chan0{channel_type}Gain"));
        match channel_type {
            "AP" | "LF" => {
                let Some(probe) = self.probe else {
                    return get_declared_gain();
                };
                let number = parse_channel_number(label)?;
                let gain = probe.find_gain(&self.imro_table, number, channel_type == "AP");
                match probe.imro_format {
                    ImroFormat::Electrodes { .. } => get_declared_gain().or(gain),
                    ImroFormat::Banks | ImroFormat::Groups => gain,
                }
            }
            "MN" | "MA" => self.get_number(&format!("{channel_type}Gain")),
            "XA" => Some(1.0),
            _ => None,
        }
    }

    /// Sets the position of each electrode, and marks those that record nothing.
    fn describe_sites(&self, electrodes: &mut [Channel]) {
        let sites = self.parse_site_map();
        let imro_positions = self.find_imro_positions(electrodes);
        for (index, electrode) in electrodes.iter_mut().enumerate() {
            let site = sites.get(index);
            electrode.position = match &imro_positions {
                Some(positions) => Some(positions[index]),
                None => site.and_then(|site| site.position),
            };
            electrode.is_bad = site.is_some_and(|site| !site.is_used);
            if self.prefix == "im"
                && TYPES_WITH_REFERENCE_CHANNEL.contains(&self.probe_type)
                && parse_channel_number(&electrode.label) == Some(REFERENCE_CHANNEL)
                && site.is_none_or(|site| !site.is_used)
            {
                electrode.kind = ChannelKind::Reference;
                electrode.is_bad = false;
            }
        }
    }

    /// Returns `None` unless the probe is known and its table has every one of `electrodes`.
    fn find_imro_positions(&self, electrodes: &[Channel]) -> Option<Vec<[f64; 2]>> {
        let probe = self.probe?;
        let find_position = |electrode: &Channel| {
            let site =
                probe.find_site(&self.imro_table, parse_channel_number(&electrode.label)?)?;
            Some(probe.compute_position(&site))
        };
        electrodes.iter().map(find_position).collect()
    }

    /// Parses the geometry map, whose entries are `shank:x:y:used`, or else the older shank map,
    /// whose entries are `shank:column:row:used`. Both have one entry per saved electrode.
    fn parse_site_map(&self) -> Vec<MappedSite> {
        let geometry_map = parse_entries(self.meta, "snsGeomMap");
        let shank_pitch: Option<f64> = geometry_map
            .first()
            .and_then(|header| header.split(',').nth(2)?.parse().ok());
        let entries = match shank_pitch {
            Some(_) => geometry_map,
            None => parse_entries(self.meta, "snsShankMap"),
        };
        let parse_site = |entry: &&str| {
            let mut numbers = entry.split(':').map_while(|text| text.parse::<f64>().ok());
            let [shank, x, y] = [numbers.next()?, numbers.next()?, numbers.next()?];
            let position = match shank_pitch {
                Some(shank_pitch) => Some([shank * shank_pitch + x, y]),
                None => self.probe.map(|probe| {
                    let [shank, column, row] = [shank, x, y].map(|index| index as u32);
                    probe.compute_position(&Site { shank, column, row })
                }),
            };
            let is_used = numbers.next() != Some(0.0);
            Some(MappedSite { position, is_used })
        };
        entries.iter().skip(1).map_while(parse_site).collect()
    }
}

/// An entry of the geometry map or the shank map.
struct MappedSite {
    position: Option<[f64; 2]>,
    /// False for a reference, and for an electrode that the user switched off.
    is_used: bool,
}

/// Splits a value of the form `(header)(entry)(entry)`. Some programs drop the `~` before its key.
fn parse_entries<'a>(meta: &'a str, key: &str) -> Vec<&'a str> {
    let value = find_setting(meta, &format!("~{key}")).or_else(|| find_setting(meta, key));
    value
        .unwrap_or_default()
        .split(['(', ')'])
        .filter(|entry| !entry.is_empty())
        .collect()
}
