//! The layouts with one file per signal type, and with one file per channel.
//!
//! Every file has one value per frame. Slower signals are repeated.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use corral_common::format_thousands;

use super::extended_table::{Decoding, ExtraColumn, create_stream};
use super::header::{ChannelHeader, Header};
use super::signal_type::SignalType;
use crate::dtype::{Dtype, Encoding};
use crate::file_system::check_file_count;
use crate::formats::candidate::Candidate;
use crate::formats::directory::{TableColumn, join_columns};
use crate::formats::frame_size::{
    check_column_count, read_leading_samples, warn_if_incomplete, warn_if_length_differs,
};
use crate::formats::raw::open_frames;
use crate::storage::{ReadAt, SampleOrder, StoredArray, Table, TableLayout};
use crate::stream::Stream;

const INT16: Encoding = Encoding::little_endian(Dtype::Int16);

struct SplitFiles<'a> {
    file: &'a Candidate<'a>,
    header_path: &'a Path,
    header: &'a Header,
}

/// The amplifiers' samples.
struct AmplifierTable {
    table: Arc<dyn Table>,
    /// The size of an incomplete last frame.
    trailing_bytes: u64,
}

pub fn open_stream(file: &Candidate, header_path: &Path, header: &Header) -> Result<Stream> {
    let files = SplitFiles {
        file,
        header_path,
        header,
    };
    let timestamps = files.open_optional_table("time", 1, Encoding::little_endian(Dtype::Int32))?;
    let timestamp_count = timestamps.as_ref().map(|table| table.layout().row_count);
    let amplifiers = if files.locate_file("amplifier").exists() {
        files.open_amplifier_file(timestamp_count)?
    } else {
        files.open_channel_files()?
    };

    let mut extra_columns = Vec::new();
    let mut excluded_channels = Vec::new();
    for group in header.group_other_channels() {
        let columns = files.open_group(group, &amplifiers.table)?;
        for (channel, column) in group.iter().zip(columns) {
            match column {
                Some(column) => extra_columns.push(column),
                None => excluded_channels.push(channel.custom_name.clone()),
            }
        }
    }
    let mut stream = Stream {
        excluded_channels,
        ..create_stream(
            header,
            amplifiers.table,
            extra_columns,
            timestamps.as_deref(),
        )?
    };
    let is_reported = timestamp_count
        .is_some_and(|count| warn_if_length_differs(&mut stream, file, count, "time.dat"));
    if !is_reported {
        warn_if_incomplete(&mut stream, file, amplifiers.trailing_bytes, "frame");
    }
    Ok(stream)
}

fn get_channel_stem(prefix: &str, channel: &ChannelHeader) -> String {
    format!("{prefix}-{}", channel.native_name.replace('/', ""))
}

impl SplitFiles<'_> {
    fn locate_file(&self, stem: &str) -> PathBuf {
        self.header_path.with_file_name(format!("{stem}.dat"))
    }

    fn open_optional_table(
        &self,
        stem: &str,
        column_count: usize,
        encoding: Encoding,
    ) -> Result<Option<Arc<dyn Table>>> {
        let path = self.locate_file(stem);
        if !path.exists() {
            return Ok(None);
        }
        open_frames(self.file.open_file(&path)?, 0, column_count, encoding).map(Some)
    }

    fn open_amplifier_file(&self, timestamp_count: Option<u64>) -> Result<AmplifierTable> {
        let source = self.file.open_file(&self.locate_file("amplifier"))?;
        let column_count = self.count_amplifier_file_columns(&source, timestamp_count)?;
        if let Some(frame_count) = timestamp_count
            && !self.file.options.is_growing
        {
            check_column_count(&source, column_count, frame_count)?;
        }
        Ok(AmplifierTable {
            trailing_bytes: source.size() % (2 * column_count as u64),
            table: open_frames(source, 0, column_count, INT16)?,
        })
    }

    /// An option of Intan's software appends the auxiliary inputs to each frame of `amplifier.dat`,
    /// instead of writing `auxiliary.dat`. The header does not record it.
    fn count_amplifier_file_columns(
        &self,
        source: &Arc<dyn ReadAt>,
        timestamp_count: Option<u64>,
    ) -> Result<usize> {
        let amplifier_count = self.header.amplifiers.len();
        let auxiliary_count = self
            .header
            .other_channels
            .iter()
            .filter(|channel| channel.signal_type == SignalType::AuxiliaryInput)
            .count();
        if auxiliary_count == 0 || self.locate_file("auxiliary").exists() {
            return Ok(amplifier_count);
        }
        let combined_count = amplifier_count + auxiliary_count;
        for column_count in [amplifier_count, combined_count] {
            if timestamp_count.map(|count| count * 2 * column_count as u64) == Some(source.size()) {
                return Ok(column_count);
            }
        }

        // An auxiliary input is sampled at every fourth frame, so 3 of 4 values are repetitions.
        let samples = read_leading_samples(source)?;
        let is_repetitive = |column: usize| {
            let series = samples.iter().skip(column).step_by(combined_count);
            let pairs = series.clone().zip(series.skip(1));
            let pair_count = pairs.len();
            3 * pairs.filter(|(previous, next)| previous == next).count() >= 2 * pair_count
        };
        if !(amplifier_count..combined_count).all(is_repetitive) {
            return Ok(amplifier_count);
        }
        if (0..amplifier_count).all(is_repetitive) {
            bail!(
                "amplifier.dat has {} bytes, and neither time.dat nor its samples show whether a frame has {amplifier_count} channels, or {combined_count} with the auxiliary inputs\n  \
                 help: give amplifier.dat with --dtype int16, --channels and --rate",
                format_thousands(source.size())
            );
        }
        Ok(combined_count)
    }

    /// Opens the frames that all amplifiers' files have. They differ in length after a crash.
    fn open_channel_files(&self) -> Result<AmplifierTable> {
        check_file_count(self.header.amplifiers.len())?;
        let mut sources = Vec::new();
        for amplifier in &self.header.amplifiers {
            let path = self.locate_file(&get_channel_stem("amp", amplifier));
            sources.push(self.file.open_file(&path)?);
        }
        let sizes = sources.iter().map(|source| source.size());
        let layout = TableLayout {
            row_count: sizes.clone().min().unwrap_or(0) / 2,
            column_count: 1,
            encoding: INT16,
        };
        let trailing_bytes = sizes.map(|size| size - 2 * layout.row_count).sum();
        let columns = sources.into_iter().map(|source| TableColumn {
            table: Arc::new(StoredArray::new(source, 0, layout, SampleOrder::TimeMajor)),
            column: 0,
        });
        Ok(AmplifierTable {
            table: join_columns(columns.collect())?,
            trailing_bytes,
        })
    }

    /// Returns the column of each channel of one signal type, if it is available.
    fn open_group(
        &self,
        group: &[ChannelHeader],
        amplifiers: &Arc<dyn Table>,
    ) -> Result<Vec<Option<ExtraColumn>>> {
        let signal_type = group[0].signal_type;
        let amplifier_count = self.header.amplifiers.len();
        let is_in_amplifier_file = signal_type == SignalType::AuxiliaryInput
            && amplifiers.layout().column_count > amplifier_count;
        // Each opened file is an input of the run, and these can be larger than the amplifiers'.
        let options = self.file.options;
        let may_be_picked = options.pick.is_some() || !options.pick_labels.is_empty();
        let file_names = signal_type.get_file_names().filter(|_| may_be_picked);
        let shared_table = match file_names {
            Some((stem, _)) if signal_type.is_digital() => {
                self.open_optional_table(stem, 1, INT16)?
            }
            Some((stem, _)) => self.open_optional_table(stem, group.len(), INT16)?,
            None => None,
        };

        let mut columns = Vec::new();
        for (index, channel) in group.iter().enumerate() {
            let mut decoding = Decoding::for_channel(channel);
            let mut column = 0;
            let table = if is_in_amplifier_file {
                decoding = Decoding::Signed;
                column = amplifier_count + index;
                Some(amplifiers.clone())
            } else if shared_table.is_some() {
                column = if signal_type.is_digital() { 0 } else { index };
                shared_table.clone()
            } else if let Some((_, prefix)) = file_names {
                if signal_type.is_digital() {
                    decoding = Decoding::Digital(u16::MAX);
                }
                self.open_optional_table(&get_channel_stem(prefix, channel), 1, INT16)?
            } else {
                None
            };
            let table =
                table.filter(|table| table.layout().row_count >= amplifiers.layout().row_count);
            columns.push(table.map(|table| ExtraColumn {
                channel: channel.clone(),
                table,
                column,
                frames_per_word: 1,
                decoding,
            }));
        }
        Ok(columns)
    }
}
