//! The amplifiers' table, extended by a column for each other channel.
//!
//! The other channels have their own rates and encodings. They are converted to the amplifiers'
//! only if they are picked.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::header::{ChannelHeader, Header};
use super::signal_type::SignalType;
use crate::channel::{Channel, ChannelKind};
use crate::dtype::Dtype;
use crate::storage::{ColumnRun, FrameBuffer, Table, TableLayout};
use crate::stream::Stream;
use crate::timeline::find_gaps_in_timestamps;

const AMPLIFIER_MICROVOLTS_PER_STEP: f64 = 0.195;
/// Zero in offset binary. Toggling this bit converts to and from two's complement.
const MIDSCALE: u16 = 0x8000;

/// How a stored word becomes an unsigned sample.
#[derive(Clone, Copy)]
pub enum Decoding {
    Unsigned,
    Signed,
    /// Whether any bit of this mask is set.
    Digital(u16),
    /// A magnitude of 8 bits, a sign bit, and flags.
    Stimulation,
}

impl Decoding {
    /// Returns the decoding of `channel` in a block, or in the file of its signal type.
    pub fn for_channel(channel: &ChannelHeader) -> Self {
        match channel.signal_type {
            SignalType::Stimulation => Self::Stimulation,
            SignalType::Temperature => Self::Signed,
            SignalType::DigitalInput | SignalType::DigitalOutput => {
                Self::Digital(1_u16.unbounded_shl(channel.native_order.into()))
            }
            _ => Self::Unsigned,
        }
    }

    fn decode_word(self, word: u16) -> u16 {
        match self {
            Self::Unsigned => word,
            Self::Signed => word ^ MIDSCALE,
            Self::Digital(mask) => MIDSCALE + u16::from(word & mask != 0),
            Self::Stimulation if word & 0x100 != 0 => MIDSCALE - (word & 0xFF),
            Self::Stimulation => MIDSCALE + (word & 0xFF),
        }
    }
}

/// Where the 16-bit words of a channel that is not an amplifier are.
pub struct ExtraColumn {
    pub channel: ChannelHeader,
    pub table: Arc<dyn Table>,
    pub column: usize,
    /// Each word is repeated for this many frames.
    pub frames_per_word: u64,
    pub decoding: Decoding,
}

struct ExtendedTable {
    amplifiers: Arc<dyn Table>,
    extra_columns: Vec<ExtraColumn>,
}

impl ExtendedTable {
    /// Returns the table's sample for an unsigned sample of zero, as a bit pattern.
    fn get_sign_mask(&self) -> u16 {
        if self.amplifiers.layout().encoding.dtype == Dtype::Int16 {
            MIDSCALE
        } else {
            0
        }
    }

    fn read_extra_column(
        &self,
        extra: &ExtraColumn,
        rows: Range<u64>,
        target_column: usize,
        output: FrameBuffer,
    ) -> Result<()> {
        let first_word = rows.start / extra.frames_per_word;
        let end_word = rows.end.div_ceil(extra.frames_per_word);
        let mut words = vec![[0; 2]; (end_word - first_word) as usize];
        let buffer = FrameBuffer {
            bytes: words.as_flattened_mut(),
            row_bytes: 2,
        };
        let run = ColumnRun::single(extra.column);
        extra
            .table
            .read_rows(first_word..end_word, &[run], buffer)?;
        let sign_mask = self.get_sign_mask();
        for (row, frame) in rows.zip(output.bytes.chunks_exact_mut(output.row_bytes)) {
            let word = words[(row / extra.frames_per_word - first_word) as usize];
            let sample = extra.decoding.decode_word(u16::from_le_bytes(word)) ^ sign_mask;
            frame[2 * target_column..][..2].copy_from_slice(&sample.to_le_bytes());
        }
        Ok(())
    }
}

impl Table for ExtendedTable {
    fn layout(&self) -> TableLayout {
        let mut layout = self.amplifiers.layout();
        layout.column_count += self.extra_columns.len();
        layout
    }

    fn read_rows(
        &self,
        rows: Range<u64>,
        runs: &[ColumnRun],
        mut output: FrameBuffer,
    ) -> Result<()> {
        let amplifier_count = self.amplifiers.layout().column_count;
        let amplifier_runs: Vec<ColumnRun> = runs
            .iter()
            .filter(|run| run.source_column < amplifier_count)
            .map(|&run| ColumnRun {
                column_count: run.column_count.min(amplifier_count - run.source_column),
                ..run
            })
            .collect();
        if !amplifier_runs.is_empty() {
            self.amplifiers
                .read_rows(rows.clone(), &amplifier_runs, output.reborrow())?;
        }
        for run in runs {
            for column in run.source_column.max(amplifier_count)..run.source_columns().end {
                let extra = &self.extra_columns[column - amplifier_count];
                let target_column = run.target_column + column - run.source_column;
                self.read_extra_column(extra, rows.clone(), target_column, output.reborrow())?;
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        self.amplifiers.efficient_row_count()
    }
}

/// Creates the stream of all channels. The first columns of `amplifiers` are the header's amplifiers.
pub fn create_stream(
    header: &Header,
    amplifiers: Arc<dyn Table>,
    extra_columns: Vec<ExtraColumn>,
    timestamps: Option<&(dyn Table + 'static)>,
) -> Result<Stream> {
    let first_extra_column = amplifiers.layout().column_count;
    let table = ExtendedTable {
        amplifiers,
        extra_columns,
    };
    let extra_channels = table.extra_columns.iter().map(|extra| &extra.channel);
    let columns = (0..).zip(&header.amplifiers);
    let channels = columns
        .chain((first_extra_column..).zip(extra_channels))
        .map(|(column, channel)| create_channel(header, channel, column, table.get_sign_mask()))
        .collect();
    let mut stream = Stream {
        sample_rate: Some(header.sample_rate),
        channels: Some(channels),
        ..Stream::new(Arc::new(table))
    };
    if let Some(timestamps) = timestamps
        && timestamps.layout().row_count > 0
    {
        stream.start_seconds = timestamps.read_column_f64(0..1, 0)?[0] / header.sample_rate;
        stream.segment_starts = find_gaps_in_timestamps(timestamps, 1.0, header.sample_rate)?;
    }
    Ok(stream)
}

fn create_channel(
    header: &Header,
    channel: &ChannelHeader,
    column: usize,
    sign_mask: u16,
) -> Channel {
    let (gain, zero_level, unit) = match channel.signal_type {
        SignalType::Amplifier => (AMPLIFIER_MICROVOLTS_PER_STEP, MIDSCALE, "uV"),
        SignalType::DcAmplifier => (-19.23, 512, "mV"),
        SignalType::Stimulation => (header.stimulation_step_amperes, MIDSCALE, "A"),
        SignalType::AuxiliaryInput => (37.4, 0, "uV"),
        SignalType::SupplyVoltage => (74.8, 0, "uV"),
        SignalType::Temperature => (0.01, MIDSCALE, "°C"),
        SignalType::AnalogInput | SignalType::AnalogOutput => match header.board_mode {
            0 => (50.354, 0, "uV"),
            1 => (152.59, MIDSCALE, "uV"),
            13 => (312.5, MIDSCALE, "uV"),
            _ => (1.0, 0, ""),
        },
        SignalType::DigitalInput | SignalType::DigitalOutput => (1.0, MIDSCALE, ""),
    };
    let kind = match channel.signal_type {
        SignalType::Amplifier if channel.native_name == header.reference_name => {
            ChannelKind::Reference
        }
        SignalType::Amplifier => ChannelKind::Neural,
        _ => ChannelKind::Auxiliary,
    };
    let offset = (f64::from(sign_mask) - f64::from(zero_level)) * gain;
    Channel {
        kind,
        ..Channel::new(column, &channel.custom_name).with_calibration(gain, offset, unit)
    }
}
