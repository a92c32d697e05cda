//! One array of a store. zarrs interprets its metadata and decodes its chunks.

use std::borrow::Cow;
use std::sync::{Arc, Once};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use zarrs::array::{
    Array, ArrayBytes, ArrayMetadata, ArrayShardedExt, ArrayShardedReadableExt,
    ArrayShardedReadableExtCache, ArraySubset, BytesRepresentation, CodecOptions,
};
use zarrs::plugin::ExtensionName;

use super::compressors::register_decompressors;
use super::delta::register_delta_filter;
use super::metadata::Node;
use super::store::ZarrStore;
use crate::dtype::{Dtype, Encoding};
use crate::formats::codecs::decode_blosc;
use crate::storage::{DecodedChunk, ReadAt, take_chunk_buffer};

const MAX_CHUNK_BYTES: u64 = 512 << 20;
/// Limits an array that is read whole, such as a column of a table.
const MAX_SMALL_ARRAY_ELEMENTS: u64 = 8 << 20;
/// The size of a chunk's entry in the index of its shard.
const SHARD_INDEX_ENTRY_BYTES: u64 = 16;

/// How a chunk's file holds its elements. zarrs would read the whole file into a new buffer.
#[derive(Clone, Copy, PartialEq)]
enum ChunkFormat {
    /// Plain little-endian elements.
    Raw,
    /// A Blosc frame of those.
    Blosc,
    /// Any format that only zarrs decodes.
    Other,
}

pub struct ZarrArray {
    pub node: Node,
    /// The shape of the unit of decoding. A file holds one chunk, or else a shard of several.
    pub chunk_shape: Vec<u64>,
    /// Whether the metadata leaves the value of a chunk that is not stored undefined, or makes it NaN.
    pub has_undefined_fill: bool,
    chunk_format: ChunkFormat,
    array: Array<ZarrStore>,
    /// `None` unless the chunks of a shard can be read one at a time.
    shard_indices: Option<ArrayShardedReadableExtCache>,
}

/// Returns the number of elements in `shape`. Saturates, because it may be corrupt.
pub fn count_elements(shape: &[u64]) -> u64 {
    shape.iter().copied().fold(1, u64::saturating_mul)
}

/// Decoding stays on the calling thread, since other threads decode other chunks.
fn create_codec_options() -> CodecOptions {
    CodecOptions::default()
        .with_concurrent_target(1)
        .with_chunk_concurrent_minimum(1)
}

impl ZarrArray {
    pub fn open(node: Node) -> Result<Self> {
        static REGISTRATION: Once = Once::new();
        REGISTRATION.call_once(|| {
            register_decompressors();
            register_delta_filter();
        });
        let json = node.read_array_metadata()?.context("it is a group")?;
        let has_undefined_fill = json["fill_value"].is_null() || json["fill_value"] == "NaN";
        let path = format!("/{}", node.prefix.trim_end_matches('/'));
        let array = Array::new_with_metadata(node.store.clone(), &path, parse_metadata(json)?)
            .map_err(|error| {
                anyhow!(
                    "{error}\n  help: corral decodes numbers with Blosc, zstd, gzip, zlib, LZ4 and the \
                     delta filter; save the array with one of those"
                )
            })?;

        let origin = vec![0; array.dimensionality()];
        let grid_name = array.chunk_grid().metadata().name().to_owned();
        ensure!(
            grid_name == "regular",
            "its chunk grid is {grid_name}, but corral reads only regular ones"
        );
        let file_shape = array.chunk_shape(&origin)?;
        let file_shape: Vec<u64> = file_shape.iter().map(|length| length.get()).collect();
        let mut chunk_shape = file_shape.clone();
        let mut shard_indices = None;
        if let Some(inner_shape) = array.subchunk_shape() {
            let inner_shape: Vec<u64> = inner_shape.iter().map(|length| length.get()).collect();
            let index_entry_count = count_elements(&file_shape) / count_elements(&inner_shape);
            ensure!(
                inner_shape.len() == file_shape.len()
                    && index_entry_count <= MAX_CHUNK_BYTES / SHARD_INDEX_ENTRY_BYTES
                    && std::iter::zip(&file_shape, &inner_shape).all(|(a, b)| a % b == 0),
                "its shards of shape {file_shape:?} cannot hold chunks of shape {inner_shape:?}"
            );
            if array.is_exclusively_sharded() {
                chunk_shape = inner_shape;
                shard_indices = Some(ArrayShardedReadableExtCache::new(&array));
            }
        }
        let element_bytes = array.data_type().fixed_size().unwrap_or(size_of::<usize>());
        ensure!(
            count_elements(&chunk_shape).saturating_mul(element_bytes as u64) <= MAX_CHUNK_BYTES,
            "its chunks of shape {chunk_shape:?} have over 512 MiB\n  help: save it with smaller chunks"
        );
        Ok(Self {
            node,
            chunk_shape,
            has_undefined_fill,
            chunk_format: detect_chunk_format(&array),
            array,
            shard_indices,
        })
    }

    pub fn shape(&self) -> &[u64] {
        self.array.shape()
    }

    /// Returns the name that version 3 gives the type of the elements.
    pub fn get_type_name(&self) -> Cow<'static, str> {
        self.array.data_type().name_v3().unwrap_or_default()
    }

    /// Returns the encoding of decoded elements. That of `float16` is the one of its bits.
    pub fn get_encoding(&self) -> Result<Encoding> {
        match &*self.get_type_name() {
            "bool" => Ok(Encoding::little_endian(Dtype::Uint8)),
            "float16" => Ok(Encoding::little_endian(Dtype::Uint16)),
            name => name
                .parse()
                .map_err(|_| anyhow!("it holds {name} values, not plain numbers")),
        }
    }

    /// Returns the decoded element that stands for those which were not written.
    pub fn get_fill_value(&self) -> &[u8] {
        self.array.fill_value().as_ne_bytes()
    }

    /// Returns the grid position of each chunk that is stored and within the array.
    pub fn list_stored_chunks(&self) -> Result<Vec<Vec<u64>>> {
        let is_inside = |position: &[u64]| {
            let mut axes = position.iter().zip(&self.chunk_shape).zip(self.shape());
            axes.all(|((index, chunk), length)| *index < length.div_ceil(*chunk))
        };
        let mut positions = Vec::new();
        for key in self.node.store.list_keys(&self.node.prefix) {
            let Some(position) = self.parse_chunk_key(key).filter(|file| is_inside(file)) else {
                continue;
            };
            let Some(shard_indices) = &self.shard_indices else {
                positions.push(position);
                continue;
            };
            let Ok(shard) = self.array.chunk_subset_bounded(&position) else {
                continue;
            };
            let ranges = std::iter::zip(shard.to_ranges(), &self.chunk_shape)
                .map(|(range, length)| range.start / length..range.end.div_ceil(*length));
            for chunk in &ArraySubset::from(ranges).indices() {
                let location = self.array.subchunk_byte_range(shard_indices, &chunk);
                if location
                    .with_context(|| format!("its shard {key} is corrupt"))?
                    .is_some()
                {
                    positions.push(chunk.to_vec());
                }
            }
        }
        Ok(positions)
    }

    /// Returns the grid position of the file `key`, or `None` if it is another file.
    fn parse_chunk_key(&self, key: &str) -> Option<Vec<u64>> {
        let parts = key.split(['.', '/']).skip_while(|&part| part == "c");
        let position: Vec<u64> = parts.map(|part| part.parse().ok()).collect::<Option<_>>()?;
        let is_chunk = position.len() == self.shape().len()
            && self.array.chunk_key(&position).as_str()[self.node.prefix.len()..] == *key;
        is_chunk.then_some(position)
    }

    /// Returns whether reading a chunk needs no decoding.
    pub fn is_raw(&self) -> bool {
        self.chunk_format == ChunkFormat::Raw
    }

    /// Returns the little-endian elements of a chunk in row-major order, or its fill value if it is
    /// not stored. A chunk at the edge of the array has the full shape too.
    pub fn read_chunk(&self, position: &[u64]) -> Result<Arc<dyn ReadAt>> {
        if self.chunk_format != ChunkFormat::Other
            && let Some(file) = self
                .node
                .store
                .open_file(self.array.chunk_key(position).as_str())?
        {
            if self.is_raw() {
                return Ok(file);
            }
            let max_bytes =
                count_elements(&self.chunk_shape) as usize * self.get_fill_value().len();
            let mut bytes = take_chunk_buffer();
            decode_blosc(&*file, &mut bytes, max_bytes)?;
            return Ok(Arc::new(DecodedChunk(bytes)));
        }
        let options = create_codec_options();
        let bytes: ArrayBytes = match &self.shard_indices {
            Some(indices) => self
                .array
                .retrieve_subchunk_opt(indices, position, &options),
            None => self.array.retrieve_chunk_opt(position, &options),
        }?;
        Ok(Arc::new(DecodedChunk(bytes.into_fixed()?.into_owned())))
    }

    fn check_small(&self) -> Result<usize> {
        let element_count = count_elements(self.shape());
        let element_bytes = self.array.data_type().fixed_size().unwrap_or(1) as u64;
        ensure!(
            element_count <= MAX_SMALL_ARRAY_ELEMENTS
                && element_count.saturating_mul(element_bytes) <= MAX_CHUNK_BYTES,
            "its shape {:?} is too large for metadata",
            self.shape()
        );
        Ok(element_count as usize)
    }

    fn read_all_bytes(&self) -> Result<Vec<u8>> {
        self.check_small()?;
        let bytes: ArrayBytes = self
            .array
            .retrieve_array_subset_opt(&self.array.subset_all(), &create_codec_options())?;
        Ok(bytes.into_fixed()?.into_owned())
    }

    /// Reads a small array of numbers or booleans.
    pub fn read_numbers(&self) -> Result<Vec<f64>> {
        let encoding = self.get_encoding()?;
        ensure!(
            self.get_type_name() != "float16",
            "it holds float16 values, which corral reads only as samples"
        );
        Ok(encoding.decode_f64(&self.read_all_bytes()?))
    }

    /// Reads a small array of strings.
    pub fn read_strings(&self) -> Result<Vec<String>> {
        let type_name = self.get_type_name();
        if let Some(string_bytes) = self.array.data_type().fixed_size() {
            ensure!(
                type_name == "fixed_length_utf32",
                "it holds {type_name} values, not strings"
            );
            let bytes = self.read_all_bytes()?;
            return Ok(bytes.chunks(string_bytes).map(decode_utf32).collect());
        }
        let string_count = self.check_small()?;
        let [chunk_length] = self.chunk_shape[..] else {
            bail!("its strings have the shape {:?}", self.shape());
        };
        let mut strings = Vec::new();
        for index in 0..(string_count as u64).div_ceil(chunk_length) {
            strings.extend(self.read_string_chunk(index)?);
            strings.resize(
                string_count.min(((index + 1) * chunk_length) as usize),
                String::new(),
            );
        }
        Ok(strings)
    }

    /// Returns no string if the chunk is not stored. The strings are split here, because zarrs
    /// panics on a corrupt length.
    fn read_string_chunk(&self, index: u64) -> Result<Vec<String>> {
        let Some(bytes) = self.array.retrieve_encoded_chunk(&[index])? else {
            return Ok(Vec::new());
        };
        let mut bytes = Cow::from(bytes);
        for codec in self.array.codecs().bytes_to_bytes_codecs().iter().rev() {
            let size = BytesRepresentation::UnboundedSize;
            bytes = codec.decode(bytes, &size, &create_codec_options())?;
        }
        split_strings(&bytes).with_context(|| format!("its chunk {index} is corrupt"))
    }
}

/// Deserializes the version that `json` declares, so that an error names the field.
fn parse_metadata(json: Value) -> Result<ArrayMetadata> {
    let metadata = if json["zarr_format"] == 2 {
        serde_json::from_value(json).map(ArrayMetadata::V2)
    } else {
        serde_json::from_value(json).map(ArrayMetadata::V3)
    };
    metadata.context("its metadata is invalid")
}

fn detect_chunk_format(array: &Array<ZarrStore>) -> ChunkFormat {
    let codecs = array.codecs().create_metadatas(&Default::default());
    let (codec, format) = match &codecs[..] {
        [codec] => (codec, ChunkFormat::Raw),
        [codec, compressor] if compressor.name() == "blosc" => (codec, ChunkFormat::Blosc),
        _ => return ChunkFormat::Other,
    };
    let byte_order = codec
        .configuration()
        .and_then(|fields| fields.get("endian"));
    if codec.name() == "bytes" && byte_order.is_none_or(|order| order != "big") {
        format
    } else {
        ChunkFormat::Other
    }
}

/// Decodes a string that is padded with zeros.
fn decode_utf32(bytes: &[u8]) -> String {
    let codes = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    codes
        .take_while(|&code| code != 0)
        .map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}

/// Decodes `vlen-utf8`: the number of strings, and then the length and the bytes of each.
fn split_strings(bytes: &[u8]) -> Option<Vec<String>> {
    let (count, mut rest) = bytes.split_first_chunk()?;
    let mut strings = Vec::new();
    for _ in 0..u32::from_le_bytes(*count) {
        let (length, tail) = rest.split_first_chunk()?;
        let (text, tail) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        strings.push(String::from_utf8_lossy(text).into_owned());
        rest = tail;
    }
    Some(strings)
}
