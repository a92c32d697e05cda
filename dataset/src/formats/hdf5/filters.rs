//! Decodes the filter pipeline of a chunk.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use hdf5_reader::FilterRegistry;
use hdf5_reader::error::Error;
use hdf5_reader::messages::filter_pipeline::FilterDescription;

use crate::formats::codecs::{VECTORISED_SAMPLE_BYTES, decode_blosc, decode_lzf, unshuffle_bytes};
use crate::storage::{reserve_prefix, take_chunk_buffer, with_chunk_scratch};

const SHUFFLE_FILTER: u16 = 2;
const MAXWELL_FILTER: u16 = 401;
const LZF_FILTER: u16 = 32000;
const BLOSC_FILTER: u16 = 32001;
const LZ4_FILTER: u16 = 32004;
const ZSTD_FILTER: u16 = 32015;
/// Deflate, shuffle, Fletcher-32, szip, n-bit and scale-offset, which `hdf5_reader` decodes.
const LIBRARY_FILTERS: [u16; 6] = [1, SHUFFLE_FILTER, 3, 4, 5, 6];
const PLUGIN_FILTERS: [u16; 4] = [LZF_FILTER, BLOSC_FILTER, LZ4_FILTER, ZSTD_FILTER];

/// Returns the filters for the small datasets that `hdf5_reader` reads itself.
pub fn create_filter_registry(max_bytes: usize) -> FilterRegistry {
    let mut registry = FilterRegistry::new();
    for id in PLUGIN_FILTERS {
        let decode = move |filter: &FilterDescription, bytes: &[u8], sample_bytes| {
            reverse_filters(&[filter], bytes, sample_bytes, max_bytes)
                .map_err(|error| Error::DecompressionError(error.to_string()))
        };
        registry.register(id, Box::new(decode));
    }
    registry
}

/// Fails unless corral can decode `filter`.
pub fn check_filter(filter: &FilterDescription) -> Result<()> {
    let id = filter.id;
    if PLUGIN_FILTERS.contains(&id) || LIBRARY_FILTERS.contains(&id) {
        return Ok(());
    }
    let name = filter
        .name
        .as_deref()
        .filter(|name| !name.is_empty())
        .unwrap_or("no name")
        .escape_debug();
    let plugin = if id == MAXWELL_FILTER {
        "MaxWell's own compression plug-in"
    } else {
        "that filter's plug-in"
    };
    bail!(
        "its samples are compressed with HDF5 filter {id} ({name}), which corral cannot decode\n  \
         help: with {plugin} on HDF5_PLUGIN_PATH, run: h5repack -f GZIP=1 IN.h5 OUT.h5"
    )
}

/// Reverses `filters`, except those whose bit is set in `skip_mask`.
pub fn decode_chunk(
    stored: &[u8],
    filters: &[FilterDescription],
    skip_mask: u32,
    sample_bytes: usize,
    chunk_bytes: usize,
) -> Result<Vec<u8>> {
    // An intermediate result may be slightly larger than the decoded chunk.
    let max_bytes = chunk_bytes + chunk_bytes / 8 + 1024;
    let applied_filters: Vec<&FilterDescription> = (0..)
        .zip(filters)
        .filter(|&(index, _)| skip_mask.unbounded_shr(index) & 1 == 0)
        .map(|(_, filter)| filter)
        .collect();
    let bytes = reverse_filters(&applied_filters, stored, sample_bytes, max_bytes)?;
    ensure!(
        bytes.len() == chunk_bytes,
        "it has {} bytes instead of {chunk_bytes}",
        bytes.len()
    );
    Ok(bytes)
}

/// The intermediate results are in scratch buffers.
fn reverse_filters(
    filters: &[&FilterDescription],
    bytes: &[u8],
    sample_bytes: usize,
    max_bytes: usize,
) -> Result<Vec<u8>> {
    match filters {
        [] => Ok(bytes.to_vec()),
        [filter] => {
            let mut output = take_chunk_buffer();
            let length = reverse_filter(filter, bytes, &mut output, sample_bytes, max_bytes)?;
            output.truncate(length);
            Ok(output)
        }
        [earlier_filters @ .., filter] => with_chunk_scratch(|buffer| {
            let length = reverse_filter(filter, bytes, buffer, sample_bytes, max_bytes)?;
            reverse_filters(earlier_filters, &buffer[..length], sample_bytes, max_bytes)
        }),
    }
}

/// Decodes `bytes` to the start of `buffer`, and returns the decoded size.
fn reverse_filter(
    filter: &FilterDescription,
    bytes: &[u8],
    buffer: &mut Vec<u8>,
    sample_bytes: usize,
    max_bytes: usize,
) -> Result<usize> {
    static LIBRARY: LazyLock<FilterRegistry> = LazyLock::new(FilterRegistry::new);
    match filter.id {
        LZF_FILTER => return decode_lzf(bytes, buffer, max_bytes),
        LZ4_FILTER => return decode_lz4(bytes, buffer, max_bytes),
        SHUFFLE_FILTER if VECTORISED_SAMPLE_BYTES.contains(&sample_bytes) => {
            buffer.clear();
            unshuffle_bytes(bytes, sample_bytes, buffer);
        }
        BLOSC_FILTER => decode_blosc(&bytes, buffer, max_bytes)?,
        ZSTD_FILTER => *buffer = zstd::bulk::decompress(bytes, max_bytes)?,
        _ => *buffer = LIBRARY.apply_with_limit(filter, bytes, sample_bytes, Some(max_bytes))?,
    }
    Ok(buffer.len())
}

/// The total size and the block size are followed by each block's stored size and bytes.
/// `hdf5_reader` expects the block size before every block.
fn decode_lz4(mut input: &[u8], buffer: &mut Vec<u8>, max_bytes: usize) -> Result<usize> {
    let mut take_bytes = |length: usize| {
        let bytes = input.split_off(..length);
        bytes.context("its LZ4 data is truncated")
    };
    let total_bytes = u64::from_be_bytes(take_bytes(8)?.try_into()?);
    let block_bytes = u32::from_be_bytes(take_bytes(4)?.try_into()?);
    ensure!(
        total_bytes <= max_bytes as u64 && block_bytes > 0,
        "its LZ4 header declares {total_bytes} bytes in blocks of {block_bytes}, but at most {max_bytes} are expected"
    );
    let output = reserve_prefix(buffer, total_bytes as usize);
    for block in output.chunks_mut(block_bytes as usize) {
        let stored_bytes = u32::from_be_bytes(take_bytes(4)?.try_into()?);
        let stored = take_bytes(stored_bytes as usize)?;
        if stored.len() == block.len() {
            block.copy_from_slice(stored);
            continue;
        }
        let decoded_bytes = lz4_flex::decompress_into(stored, block)
            .map_err(|error| anyhow::anyhow!("an LZ4 block is corrupt: {error}"))?;
        ensure!(
            decoded_bytes == block.len(),
            "an LZ4 block has {decoded_bytes} bytes instead of {}",
            block.len()
        );
    }
    Ok(output.len())
}
