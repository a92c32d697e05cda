//! The header of `.rhd` and `.rhs` files.

use std::io::{BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::signal_type::SignalType;
use crate::storage::{ReadAt, SequentialReader};

pub const RHD_SIGNATURE: [u8; 4] = 0xC691_2702u32.to_le_bytes();
pub const RHS_SIGNATURE: [u8; 4] = 0xD691_27ACu32.to_le_bytes();
const MAX_STRING_BYTES: u32 = 1 << 20;
/// The board mode of the recording controller, whose analog range `.rhs` systems share.
const CONTROLLER_BOARD_MODE: u16 = 13;

/// The description of one enabled channel.
#[derive(Clone)]
pub struct ChannelHeader {
    /// The name that the hardware assigns.
    pub native_name: String,
    /// The name that the user assigns.
    pub custom_name: String,
    /// For a digital channel, the index of its bit.
    pub native_order: u16,
    pub signal_type: SignalType,
}

#[derive(Default)]
pub struct Header {
    pub size_bytes: u64,
    pub sample_rate: f64,
    pub frames_per_block: u64,
    /// Determines the range of the analog inputs.
    pub board_mode: u16,
    pub stimulation_step_amperes: f64,
    /// The native name of the amplifier that the software subtracted from the others, if any.
    pub reference_name: String,
    pub amplifiers: Vec<ChannelHeader>,
    /// The other channels, in the order of their types.
    pub other_channels: Vec<ChannelHeader>,
}

impl Header {
    pub fn read(source: Arc<dyn ReadAt>) -> Result<Self> {
        let mut reader = FieldReader {
            stream: BufReader::new(SequentialReader::new(source)),
            position: 0,
        };
        let is_rhs = reader.read_bytes()? == RHS_SIGNATURE;
        let version = (reader.read_u16()?, reader.read_u16()?);
        let mut header = Self {
            sample_rate: reader.read_f32()?,
            ..Self::default()
        };
        if is_rhs {
            header.read_rhs_fields(&mut reader)?;
        } else {
            header.read_rhd_fields(&mut reader, version)?;
        }
        header
            .other_channels
            .sort_by_key(|channel| channel.signal_type);
        header.size_bytes = reader.position;
        Ok(header)
    }

    fn read_rhd_fields(&mut self, reader: &mut FieldReader, version: (u16, u16)) -> Result<()> {
        self.frames_per_block = if version < (2, 0) { 60 } else { 128 };
        let _filter_settings = reader.read_bytes::<36>()?;
        reader.skip_notes()?;
        if version >= (1, 1) {
            let sensors = (0..reader.read_u16()?).map(|index| ChannelHeader {
                native_name: String::new(),
                custom_name: format!("temperature_{index}"),
                native_order: index,
                signal_type: SignalType::Temperature,
            });
            self.other_channels.extend(sensors);
        }
        if version >= (1, 3) {
            self.board_mode = reader.read_u16()?;
        }
        if version >= (2, 0) {
            self.reference_name = reader.read_string()?;
        }
        self.read_channels(reader, false)
    }

    fn read_rhs_fields(&mut self, reader: &mut FieldReader) -> Result<()> {
        self.frames_per_block = 128;
        self.board_mode = CONTROLLER_BOARD_MODE;
        let _filter_and_recovery_settings = reader.read_bytes::<48>()?;
        self.stimulation_step_amperes = reader.read_f32()?;
        let _recovery_limits = reader.read_bytes::<8>()?;
        reader.skip_notes()?;
        let has_dc_amplifiers = reader.read_u16()? != 0;
        let _board_mode = reader.read_u16()?;
        self.reference_name = reader.read_string()?;
        self.read_channels(reader, true)?;
        if has_dc_amplifiers {
            self.add_channel_per_amplifier(SignalType::DcAmplifier, "DC");
        }
        self.add_channel_per_amplifier(SignalType::Stimulation, "STIM");
        Ok(())
    }

    fn add_channel_per_amplifier(&mut self, signal_type: SignalType, suffix: &str) {
        let channels = self.amplifiers.iter().map(|amplifier| ChannelHeader {
            custom_name: format!("{}_{suffix}", amplifier.custom_name),
            signal_type,
            ..amplifier.clone()
        });
        self.other_channels.extend(channels);
    }

    fn read_channels(&mut self, reader: &mut FieldReader, is_rhs: bool) -> Result<()> {
        let group_count = reader.read_u16()?;
        for _ in 0..group_count {
            let _group_name = reader.read_string()?;
            let _group_prefix = reader.read_string()?;
            let is_group_enabled = reader.read_u16()? != 0;
            let channel_count = reader.read_u16()?;
            let _amplifier_count = reader.read_u16()?;
            if !is_group_enabled {
                continue;
            }
            for _ in 0..channel_count {
                match reader.read_channel(is_rhs)? {
                    Some(channel) if channel.signal_type == SignalType::Amplifier => {
                        self.amplifiers.push(channel);
                    }
                    channel => self.other_channels.extend(channel),
                }
            }
        }
        Ok(())
    }

    /// Returns the other channels in groups of one type.
    pub fn group_other_channels(&self) -> impl Iterator<Item = &[ChannelHeader]> {
        self.other_channels
            .chunk_by(|a, b| a.signal_type == b.signal_type)
    }
}

/// Reads consecutive little-endian header fields.
struct FieldReader {
    stream: BufReader<SequentialReader>,
    position: u64,
}

impl FieldReader {
    fn read_bytes<const LENGTH: usize>(&mut self) -> Result<[u8; LENGTH]> {
        let mut bytes = [0; LENGTH];
        self.stream.read_exact(&mut bytes)?;
        self.position += LENGTH as u64;
        Ok(bytes)
    }

    fn read_u16(&mut self) -> Result<u16> {
        self.read_bytes().map(u16::from_le_bytes)
    }

    fn read_f32(&mut self) -> Result<f64> {
        Ok(f32::from_le_bytes(self.read_bytes()?).into())
    }

    /// Reads a Qt string: its size in bytes, or all ones for a null string, followed by UTF-16.
    fn read_string(&mut self) -> Result<String> {
        let size_bytes = u32::from_le_bytes(self.read_bytes()?);
        if size_bytes == u32::MAX {
            return Ok(String::new());
        }
        ensure!(
            size_bytes <= MAX_STRING_BYTES,
            "a name has {size_bytes} bytes"
        );
        let code_units = (0..size_bytes / 2)
            .map(|_| self.read_u16())
            .collect::<Result<Vec<_>>>()?;
        Ok(String::from_utf16_lossy(&code_units))
    }

    fn skip_notes(&mut self) -> Result<()> {
        for _ in 0..3 {
            self.read_string()?;
        }
        Ok(())
    }

    /// Returns `None` for a disabled channel, which has no samples.
    fn read_channel(&mut self, is_rhs: bool) -> Result<Option<ChannelHeader>> {
        let native_name = self.read_string()?;
        let custom_name = self.read_string()?;
        let native_order = self.read_u16()?;
        let _custom_order = self.read_u16()?;
        let code = self.read_u16()?;
        let signal_type = SignalType::from_code(code, is_rhs).with_context(|| {
            format!("channel {custom_name:?} has the unknown signal type {code}")
        })?;
        let is_enabled = self.read_u16()? != 0;
        if is_rhs {
            let _command_stream = self.read_u16()?;
        }
        let _trigger_and_impedance = self.read_bytes::<20>()?;
        Ok(is_enabled.then_some(ChannelHeader {
            native_name,
            custom_name,
            native_order,
            signal_type,
        }))
    }
}
