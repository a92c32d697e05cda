//! Gives zarrs the decompressors that corral links anyway.

use std::any::Any;
use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use anyhow::Result;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use zarrs::array::codec::api::{
    CodecRuntimePluginV2, CodecRuntimePluginV3, PartialDecoderCapability, PartialEncoderCapability,
    register_codec_v2, register_codec_v3,
};
use zarrs::array::{
    ArrayBytesRaw, BytesRepresentation, BytesToBytesCodecTraits, Codec, CodecError,
    CodecMetadataOptions, CodecOptions, CodecTraits, RecommendedConcurrency,
};
use zarrs::metadata::Configuration;
use zarrs::plugin::{ExtensionName, ZarrVersion};

use crate::formats::codecs::decode_blosc;
use crate::storage::take_chunk_buffer;

/// Limits a chunk whose size its metadata does not give, such as one of strings.
const MAX_UNSIZED_CHUNK_BYTES: u64 = 64 << 20;

/// A decoder that needs no configuration, because its streams describe themselves.
#[derive(Clone, Copy, Debug)]
struct Decompressor {
    name: &'static str,
    /// Takes the largest size that the output may have.
    decompress: fn(&[u8], usize) -> Result<Vec<u8>>,
}

const DECOMPRESSORS: [Decompressor; 5] = [
    Decompressor {
        name: "lz4",
        decompress: decode_lz4,
    },
    Decompressor {
        name: "blosc",
        decompress: |bytes, max_bytes| {
            let mut output = take_chunk_buffer();
            decode_blosc(&bytes, &mut output, max_bytes)?;
            Ok(output)
        },
    },
    Decompressor {
        name: "zstd",
        decompress: |bytes, max_bytes| Ok(zstd::bulk::decompress(bytes, max_bytes)?),
    },
    Decompressor {
        name: "gzip",
        decompress: |bytes, max_bytes| read_limited(MultiGzDecoder::new(bytes), max_bytes),
    },
    Decompressor {
        name: "zlib",
        decompress: |bytes, max_bytes| read_limited(ZlibDecoder::new(bytes), max_bytes),
    },
];

/// Decodes one block, which follows its decoded size.
fn decode_lz4(bytes: &[u8], max_bytes: usize) -> Result<Vec<u8>> {
    let block = bytes.get(size_of::<u32>()..).unwrap_or_default();
    let mut output = vec![0; max_bytes];
    let decoded_bytes = lz4_flex::decompress_into(block, &mut output)?;
    output.truncate(decoded_bytes);
    Ok(output)
}

/// Reads one byte more than `max_bytes` if there is one, so that zarrs rejects the chunk's size.
fn read_limited(decoder: impl Read, max_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(max_bytes + 1);
    decoder.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Registers each decompressor under its own name, and under that of its `numcodecs` wrapper.
pub fn register_decompressors() {
    for decompressor in DECOMPRESSORS {
        let matches_name =
            move |name: &str| name.trim_start_matches("numcodecs.") == decompressor.name;
        let create_codec = move || Ok(Codec::BytesToBytes(Arc::new(decompressor)));
        register_codec_v2(CodecRuntimePluginV2::new(matches_name, move |_| {
            create_codec()
        }));
        register_codec_v3(CodecRuntimePluginV3::new(matches_name, move |_| {
            create_codec()
        }));
    }
}

impl ExtensionName for Decompressor {
    fn name(&self, _: ZarrVersion) -> Option<Cow<'static, str>> {
        Some(self.name.into())
    }
}

impl CodecTraits for Decompressor {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn configuration(&self, _: ZarrVersion, _: &CodecMetadataOptions) -> Option<Configuration> {
        Some(Configuration::default())
    }

    fn partial_decoder_capability(&self) -> PartialDecoderCapability {
        PartialDecoderCapability {
            partial_read: false,
            partial_decode: false,
        }
    }

    fn partial_encoder_capability(&self) -> PartialEncoderCapability {
        PartialEncoderCapability {
            partial_encode: false,
        }
    }
}

impl BytesToBytesCodecTraits for Decompressor {
    fn into_dyn(self: Arc<Self>) -> Arc<dyn BytesToBytesCodecTraits> {
        self
    }

    fn recommended_concurrency(
        &self,
        _: &BytesRepresentation,
    ) -> Result<RecommendedConcurrency, CodecError> {
        Ok(RecommendedConcurrency::new_maximum(1))
    }

    /// Incompressible data grows by less than this in each format.
    fn encoded_representation(&self, decoded: &BytesRepresentation) -> BytesRepresentation {
        match decoded.size() {
            Some(size) => BytesRepresentation::BoundedSize(size.saturating_add(size / 64 + 1024)),
            None => BytesRepresentation::UnboundedSize,
        }
    }

    fn encode<'a>(
        &self,
        _: ArrayBytesRaw<'a>,
        _: &CodecOptions,
    ) -> Result<ArrayBytesRaw<'a>, CodecError> {
        Err(CodecError::Other("corral does not write Zarr".to_owned()))
    }

    fn decode<'a>(
        &self,
        bytes: ArrayBytesRaw<'a>,
        decoded: &BytesRepresentation,
        _: &CodecOptions,
    ) -> Result<ArrayBytesRaw<'a>, CodecError> {
        let max_bytes = decoded.size().unwrap_or(MAX_UNSIZED_CHUNK_BYTES);
        (self.decompress)(&bytes, max_bytes as usize)
            .map(Cow::Owned)
            .map_err(|error| CodecError::Other(format!("{}: {error:#}", self.name)))
    }
}
