//! The timestamped packets of frames in an NSx file of version 2.2 or later.

use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_common::format_count;

use crate::dtype::{Dtype, Encoding};
use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::formats::frame_size::warn_if_incomplete;
use crate::storage::{
    CachePolicy, ChunkedTable, ReadAt, RowBands, SampleOrder, StoredArray, TableLayout,
};
use crate::stream::Stream;
use crate::timeline::{FrameTime, find_gaps_between_blocks, find_gaps_in_timestamps};

const INT16: Encoding = Encoding::little_endian(Dtype::Int16);
const UINT32: Encoding = Encoding::little_endian(Dtype::Uint32);
const MAX_PACKETS: usize = 1_000_000;
/// Samples that are misread as a packet header rarely give a time this close to the previous one.
const MAX_PLAUSIBLE_PAUSE_SECONDS: f64 = 3600.0;

struct PacketHeader {
    seconds: f64,
    frame_count: u64,
}

pub struct PacketReader {
    pub source: Arc<dyn ReadAt>,
    pub first_offset: u64,
    pub timestamp_encoding: Encoding,
    pub channel_count: usize,
    pub sample_rate: f64,
    /// Timestamp ticks per second.
    pub timestamp_rate: f64,
}

impl PacketReader {
    /// Opens the frames of all packets. The stream starts at the first packet's timestamp.
    pub fn open_stream(&self, file: &Candidate) -> Result<Stream> {
        // Files with a nanosecond clock have one packet per frame.
        let mut stream = match self.read_header(self.first_offset) {
            Ok(header) if header.frame_count == 1 && self.timestamp_rate > 1e6 => Stream {
                start_seconds: header.seconds,
                ..self.open_single_frame_packets(file)?
            },
            _ => self.open_variable_packets(file)?,
        };
        stream.sample_rate = Some(self.sample_rate);
        Ok(stream)
    }

    /// A packet header is the byte 1, a timestamp and a 32-bit frame count.
    fn header_bytes(&self) -> u64 {
        1 + self.timestamp_encoding.dtype.size_bytes() as u64 + 4
    }

    fn frame_bytes(&self) -> u64 {
        2 * self.channel_count as u64
    }

    fn create_layout(&self, row_count: u64) -> TableLayout {
        TableLayout {
            row_count,
            column_count: self.channel_count,
            encoding: INT16,
        }
    }

    fn read_header(&self, offset: u64) -> Result<PacketHeader> {
        let header = self.source.read_to_vec(offset, self.header_bytes())?;
        ensure!(
            header[0] == 1,
            "it has no packet at byte {offset}, where one should start"
        );
        Ok(PacketHeader {
            seconds: self.timestamp_encoding.decode_field(&header, 1)? / self.timestamp_rate,
            frame_count: UINT32.decode_field(&header, header.len() - 4)? as u64,
        })
    }

    /// Returns whether another packet starts at `offset`, after a header with a frame count of 0.
    /// Otherwise the recorder crashed before it wrote the count, and samples follow.
    fn is_packet_start(&self, offset: u64, previous: &PacketHeader) -> bool {
        let Ok(header) = self.read_header(offset) else {
            return false;
        };
        let end_offset = offset + self.header_bytes() + header.frame_count * self.frame_bytes();
        let has_valid_end =
            end_offset == self.source.size() || self.read_header(end_offset).is_ok();
        let has_whole_frames = (self.source.size() - offset).is_multiple_of(self.frame_bytes());
        let has_plausible_time =
            (header.seconds - previous.seconds).abs() < MAX_PLAUSIBLE_PAUSE_SECONDS;
        (has_valid_end && header.frame_count > 0) || (has_plausible_time && !has_whole_frames)
    }

    /// Returns whether the file was allocated, but not written, at `offset`.
    fn is_padding(&self, offset: u64) -> Result<bool> {
        let bytes = self
            .source
            .read_to_vec(offset, self.header_bytes() + self.frame_bytes())?;
        Ok(bytes.iter().all(|&byte| byte == 0))
    }

    fn open_single_frame_packets(&self, file: &Candidate) -> Result<Stream> {
        let packet_bytes = self.header_bytes() + self.frame_bytes();
        let data_bytes = self.source.size() - self.first_offset;
        let row_count = data_bytes / packet_bytes;
        let open_field = |offset_in_packet: u64, layout: TableLayout| {
            let offset = self.first_offset + offset_in_packet;
            StoredArray::new(
                self.source.clone(),
                offset,
                layout,
                SampleOrder::Strided(packet_bytes),
            )
            .into_table()
        };
        let timestamps = open_field(
            1,
            TableLayout {
                row_count,
                column_count: 1,
                encoding: self.timestamp_encoding,
            },
        )?;
        let ticks_per_frame = self.timestamp_rate / self.sample_rate;
        let segment_starts =
            find_gaps_in_timestamps(&*timestamps, ticks_per_frame, self.sample_rate)?;
        let samples = open_field(self.header_bytes(), self.create_layout(row_count))?;
        let mut stream = Stream::new(samples);
        stream.segment_starts = segment_starts;
        warn_if_incomplete(&mut stream, file, data_bytes % packet_bytes, "packet");
        Ok(stream)
    }

    fn open_variable_packets(&self, file: &Candidate) -> Result<Stream> {
        let frame_bytes = self.frame_bytes();
        let mut offset = self.first_offset;
        let mut frame_count = 0;
        let mut declared_frame_count = 0;
        let mut packet_starts = Vec::new();
        let mut packets = Vec::new();
        while offset + self.header_bytes() + frame_bytes <= self.source.size() {
            let header = match self.read_header(offset) {
                Err(_) if frame_count > 0 && self.is_padding(offset)? => break,
                result => result?,
            };
            offset += self.header_bytes();
            let available_frames = (self.source.size() - offset) / frame_bytes;
            let packet_frames = match header.frame_count {
                0 if self.is_packet_start(offset, &header) => continue,
                0 => available_frames,
                count => count.min(available_frames),
            };

            packet_starts.push(FrameTime {
                frame: frame_count,
                time: header.seconds,
            });
            let layout = self.create_layout(packet_frames);
            packets.push(StoredArray::new(
                self.source.clone(),
                offset,
                layout,
                SampleOrder::TimeMajor,
            ));
            ensure!(
                packets.len() < MAX_PACKETS,
                "it has a million packets by byte {offset}, which is the limit"
            );
            offset += packet_frames * frame_bytes;
            frame_count += packet_frames;
            declared_frame_count += header.frame_count;
        }

        let bands = RowBands::Explicit(packet_starts.iter().map(|start| start.frame).collect());
        let table = ChunkedTable::new(
            self.create_layout(frame_count),
            bands,
            CachePolicy::None,
            move |packet_index, _| Ok(Arc::new(packets[packet_index].clone())),
        );
        let mut stream = Stream::new(Arc::new(table));
        stream.segment_starts = find_gaps_between_blocks(&packet_starts, self.sample_rate);
        stream.start_seconds = packet_starts.first().map_or(0.0, |start| start.time);
        if frame_count == declared_frame_count {
            let trailing_bytes = self.source.size().saturating_sub(offset);
            warn_if_incomplete(&mut stream, file, trailing_bytes, "packet");
        } else if frame_count > declared_frame_count && !file.options.is_growing {
            let message = format!(
                "the recorder did not finish the last packet; its {} are read",
                format_count(frame_count - declared_frame_count, "sample")
            );
            stream.add_finding(FindingKind::Truncated, message);
        }
        stream.warn_if_truncated(declared_frame_count);
        Ok(stream)
    }
}
