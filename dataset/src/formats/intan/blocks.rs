//! The layout with one file. Each block has its timestamps, and then each channel's samples.

use std::sync::Arc;

use anyhow::Result;

use super::extended_table::{Decoding, ExtraColumn, create_stream};
use super::header::{ChannelHeader, Header};
use super::signal_type::SignalType;
use crate::dtype::{Dtype, Encoding};
use crate::formats::candidate::Candidate;
use crate::formats::frame_size::warn_if_incomplete;
use crate::storage::{ChunkedTable, ReadAt, SampleOrder, StoredArray, Table, TableLayout};
use crate::stream::Stream;

pub fn open_stream(file: &Candidate, source: Arc<dyn ReadAt>, header: &Header) -> Result<Stream> {
    let create_layout = |column_count, dtype| TableLayout {
        row_count: header.frames_per_block,
        column_count,
        encoding: Encoding::little_endian(dtype),
    };
    let mut field_layouts = vec![
        create_layout(1, Dtype::Int32),
        create_layout(header.amplifiers.len(), Dtype::Uint16),
    ];
    for group in header.group_other_channels() {
        let is_digital = group[0].signal_type.is_digital();
        let layout = create_layout(if is_digital { 1 } else { group.len() }, Dtype::Uint16);
        let word_count = header.frames_per_block / count_frames_per_word(&group[0], header);
        field_layouts.push(layout.with_row_count(word_count));
    }

    let count_bytes = |layout: &TableLayout| layout.row_count * layout.frame_bytes();
    let block_bytes: u64 = field_layouts.iter().map(count_bytes).sum();
    let data_bytes = source.size() - header.size_bytes;
    let mut fields: Vec<Arc<dyn Table>> = Vec::new();
    let mut offset = header.size_bytes;
    for layout in field_layouts {
        let first_block =
            StoredArray::new(source.clone(), offset, layout, SampleOrder::ChannelMajor);
        let table = ChunkedTable::from_records(first_block, data_bytes / block_bytes, block_bytes);
        fields.push(Arc::new(table));
        offset += count_bytes(&layout);
    }

    let mut extra_columns = Vec::new();
    for (group, table) in header.group_other_channels().zip(&fields[2..]) {
        extra_columns.extend(
            group
                .iter()
                .enumerate()
                .map(|(index, channel)| ExtraColumn {
                    channel: channel.clone(),
                    table: table.clone(),
                    column: if channel.signal_type.is_digital() {
                        0
                    } else {
                        index
                    },
                    frames_per_word: count_frames_per_word(channel, header),
                    decoding: Decoding::for_channel(channel),
                }),
        );
    }
    let mut stream = create_stream(header, fields[1].clone(), extra_columns, Some(&*fields[0]))?;
    warn_if_incomplete(&mut stream, file, data_bytes % block_bytes, "block");
    Ok(stream)
}

fn count_frames_per_word(channel: &ChannelHeader, header: &Header) -> u64 {
    match channel.signal_type {
        SignalType::AuxiliaryInput => 4,
        SignalType::SupplyVoltage | SignalType::Temperature => header.frames_per_block,
        _ => 1,
    }
}
