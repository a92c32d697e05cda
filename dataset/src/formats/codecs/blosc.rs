//! Blosc compression, which HDF5 and Zarr both use.
//!
//! A frame has a header, the offset of each block, and the blocks. A block is shuffled, and then
//! compressed as one stream, or as one for each byte of a sample. This module decodes the usual
//! frames, which have LZ4 or zstd streams, and passes the others to the slower `blusc`.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};

use super::shuffle::{VECTORISED_SAMPLE_BYTES, unshuffle_bits, unshuffle_bytes};
use crate::storage::{ReadAt, reserve_prefix, with_chunk_scratch};

const HEADER_BYTES: usize = 16;
/// The format of Blosc 1.
const FORMAT_VERSION: u8 = 2;
const BYTE_SHUFFLE_FLAG: u8 = 0x01;
const BIT_SHUFFLE_FLAG: u8 = 0x04;
const UNSPLIT_FLAG: u8 = 0x10;
/// The bits that give the codec, or that mark a frame as uncompressed or as one of a later format.
const CODEC_MASK: u8 = 0xea;
const LZ4_CODEC: u8 = 1 << 5;
const ZSTD_CODEC: u8 = 4 << 5;
/// A block with fewer samples is never split into streams.
const MIN_SPLIT_SAMPLES: usize = 128;

/// Replaces `output` with a decoded frame. Fails if it declares more than `max_bytes` decoded bytes.
///
/// A frame in a file is read one block at a time, so that the block stays in the CPU cache.
pub fn decode_blosc(frame: &dyn ReadAt, output: &mut Vec<u8>, max_bytes: usize) -> Result<()> {
    let header = Header::parse(&frame.read_to_vec(0, frame.size().min(HEADER_BYTES as u64))?)?;
    let decoded_bytes = header.decoded_bytes;
    ensure!(
        decoded_bytes <= max_bytes,
        "its Blosc header declares {decoded_bytes} bytes, but at most {max_bytes} are expected"
    );
    output.truncate(decoded_bytes);
    output.reserve_exact(decoded_bytes - output.len());
    if let Some(mut codec) = header.create_codec()? {
        return with_chunk_scratch(|stored_buffer| {
            with_chunk_scratch(|buffer| {
                decode_blocks(frame, &header, &mut codec, [stored_buffer, buffer], output)
            })
        });
    }
    output.resize(decoded_bytes, 0);
    let status = blusc::api::blosc1_decompress(&frame.read_to_vec(0, frame.size())?, output);
    ensure!(
        usize::try_from(status) == Ok(decoded_bytes),
        "its Blosc frame does not decode to the declared {decoded_bytes} bytes"
    );
    Ok(())
}

struct Header {
    version: u8,
    flags: u8,
    sample_bytes: usize,
    decoded_bytes: usize,
    block_bytes: usize,
}

impl Header {
    fn parse(frame: &[u8]) -> Result<Self> {
        ensure!(
            frame.len() >= HEADER_BYTES,
            "{} bytes are too few for a Blosc header",
            frame.len()
        );
        Ok(Self {
            version: frame[0],
            flags: frame[2],
            sample_bytes: frame[3].into(),
            decoded_bytes: read_size(frame, 4)?,
            block_bytes: read_size(frame, 8)?,
        })
    }

    /// Returns `None` unless [`decode_blocks`] supports the frame.
    fn create_codec(&self) -> Result<Option<Codec>> {
        let is_supported = self.version == FORMAT_VERSION
            && self.block_bytes > 0
            && VECTORISED_SAMPLE_BYTES.contains(&self.sample_bytes);
        Ok(match self.flags & CODEC_MASK {
            LZ4_CODEC if is_supported => Some(Codec::Lz4),
            ZSTD_CODEC if is_supported => Some(Codec::Zstd(zstd::bulk::Decompressor::new()?)),
            _ => None,
        })
    }

    /// Returns the decoded size of each stream in a block of `block_bytes`.
    fn get_stream_bytes(&self, block_bytes: usize) -> usize {
        let sample_count = block_bytes / self.sample_bytes;
        let is_split = self.flags & UNSPLIT_FLAG == 0
            && block_bytes == self.block_bytes
            && sample_count >= MIN_SPLIT_SAMPLES;
        if is_split { sample_count } else { block_bytes }
    }
}

enum Codec {
    Lz4,
    Zstd(zstd::bulk::Decompressor<'static>),
}

impl Codec {
    /// Fills `output` from streams that each follow their stored size, and decode to `stream_bytes`.
    fn decode_block(
        &mut self,
        stored: &[u8],
        stream_bytes: usize,
        output: &mut [u8],
    ) -> Result<()> {
        let mut offset = 0;
        for target in output.chunks_mut(stream_bytes) {
            let stream = read_bytes(
                stored,
                offset + size_of::<u32>(),
                read_size(stored, offset)?,
            )?;
            offset += size_of::<u32>() + stream.len();
            self.decode_stream(stream, target)?;
        }
        Ok(())
    }

    /// Fills `output`. A stream that did not compress is stored as it is.
    fn decode_stream(&mut self, stored: &[u8], output: &mut [u8]) -> Result<()> {
        if stored.len() == output.len() {
            output.copy_from_slice(stored);
            return Ok(());
        }
        let decoded_bytes = match self {
            Self::Lz4 => {
                lz4_flex::decompress_into(stored, output).map_err(|error| anyhow!("{error}"))?
            }
            Self::Zstd(decompressor) => decompressor.decompress_to_buffer(stored, output)?,
        };
        ensure!(
            decoded_bytes == output.len(),
            "a stream has {decoded_bytes} bytes instead of {}",
            output.len()
        );
        Ok(())
    }
}

fn decode_blocks(
    frame: &dyn ReadAt,
    header: &Header,
    codec: &mut Codec,
    [stored_buffer, buffer]: [&mut Vec<u8>; 2],
    output: &mut Vec<u8>,
) -> Result<()> {
    let sample_bytes = header.sample_bytes;
    for (index, stored_range) in locate_blocks(frame, header)?.into_iter().enumerate() {
        let start = index * header.block_bytes;
        let block_bytes = header.block_bytes.min(header.decoded_bytes - start);
        let block = reserve_prefix(buffer, block_bytes);
        let stored_block = frame.view_range(stored_range, stored_buffer)?;
        codec
            .decode_block(stored_block, header.get_stream_bytes(block_bytes), block)
            .with_context(|| format!("its Blosc block {index} is corrupt"))?;
        // Blosc shuffles the bits of a block only if each row then has whole bytes.
        let has_whole_rows = (block_bytes / sample_bytes).is_multiple_of(8);
        if header.flags & BYTE_SHUFFLE_FLAG != 0 {
            output.truncate(start);
            unshuffle_bytes(block, sample_bytes, output);
            continue;
        }
        let target = &mut reserve_prefix(output, start + block_bytes)[start..];
        if header.flags & BIT_SHUFFLE_FLAG != 0 && has_whole_rows {
            unshuffle_bits(block, sample_bytes, target);
        } else {
            target.copy_from_slice(block);
        }
    }
    Ok(())
}

/// Returns the range of `frame` that holds each block. The blocks may be stored in any order.
fn locate_blocks(frame: &dyn ReadAt, header: &Header) -> Result<Vec<Range<u64>>> {
    let block_count = header.decoded_bytes.div_ceil(header.block_bytes);
    let table = frame.read_to_vec(HEADER_BYTES as u64, (block_count * size_of::<u32>()) as u64)?;
    let (entries, _) = table.as_chunks();
    let offsets = entries
        .iter()
        .map(|&entry| u32::from_le_bytes(entry).into());
    let mut sorted_offsets: Vec<u64> = offsets.clone().collect();
    sorted_offsets.sort_unstable();
    // Each stream has its size before it, and is stored as it is unless that is larger.
    let max_stored_bytes = (header.block_bytes + header.sample_bytes * size_of::<u32>()) as u64;
    let locate_block = |offset: u64| {
        let next_index = sorted_offsets.partition_point(|&other| other <= offset);
        let next_offset = sorted_offsets.get(next_index).copied().unwrap_or(u64::MAX);
        let end = next_offset.min(offset + max_stored_bytes).min(frame.size());
        offset.min(end)..end
    };
    Ok(offsets.map(locate_block).collect())
}

fn read_bytes(stored: &[u8], offset: usize, length: usize) -> Result<&[u8]> {
    stored.get(offset..offset + length).with_context(|| {
        format!(
            "it is truncated: {length} bytes are needed at offset {offset}, but it has {}",
            stored.len()
        )
    })
}

fn read_size(stored: &[u8], offset: usize) -> Result<usize> {
    let bytes = read_bytes(stored, offset, size_of::<u32>())?;
    Ok(u32::from_le_bytes(bytes.try_into()?) as usize)
}
