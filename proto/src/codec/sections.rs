//! Compresses bytes as consecutive [`Section`]s, each with the method that suits its contents.

use anyhow::{Context, Result, ensure};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{CParameter, ParamSwitch, compress_bound};

use crate::{Packet, Section};

const ZSTD_LEVEL: i32 = 1;
/// At level 1, zstd's target length is the step of its match search. This is the largest.
const MAX_SEARCH_STEP: u32 = 128 << 10;
/// This is level 1's value for a whole packet. For a small section it would be lower, and slower.
const MIN_MATCH_BYTES: u32 = 7;
/// Smaller sections are not compressed.
const MIN_COMPRESSED_BYTES: usize = 256;
/// A bit plane is noise if fewer than one in this many of its bytes are zero. If its bits are
/// independent, compression would then save under a sixth of a bit for each sample.
const NOISE_BYTES_PER_ZERO: usize = 12;
/// A plane is sparse if fewer than one in this many of its bytes are not zero.
const SPARSE_BYTES_PER_NONZERO: usize = 20;

/// How a section is encoded.
#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// As nothing, because all its bytes are zero.
    Omit,
    /// As it is.
    Store,
    /// With only zstd's Huffman coding, which takes at least one bit for each byte.
    Huffman,
    /// With zstd's match search too. That is slow if the matches are many and short.
    MatchSearch,
    /// Like `MatchSearch`, for bytes that are nearly all zero.
    Sparse,
}

/// Selects the method for one plane.
pub type SelectMethodFn = fn(&[u8]) -> Method;

impl Method {
    pub fn select_for_bit_plane(plane: &[u8]) -> Self {
        match count_zero_bytes(plane) {
            zero_count if zero_count < plane.len() / NOISE_BYTES_PER_ZERO => Self::Store,
            zero_count => Self::select_by_density(plane.len() - zero_count, plane.len()),
        }
    }

    /// A byte plane can have few zeros without being noise, so it is never just stored.
    pub fn select_for_byte_plane(plane: &[u8]) -> Self {
        Self::select_by_density(plane.len() - count_zero_bytes(plane), plane.len())
    }

    fn select_by_density(nonzero_count: usize, plane_bytes: usize) -> Self {
        if nonzero_count == 0 {
            Self::Omit
        } else if nonzero_count < plane_bytes / SPARSE_BYTES_PER_NONZERO {
            Self::Sparse
        } else {
            Self::Huffman
        }
    }
}

fn count_zero_bytes(bytes: &[u8]) -> usize {
    // Counting in `u8` lets the loop vectorise.
    let count_chunk = |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(byte == 0)).sum::<u8>();
    let (chunks, remainder) = bytes.as_chunks::<128>();
    let counts = chunks.iter().map(|chunk| usize::from(count_chunk(chunk)));
    counts.sum::<usize>() + usize::from(count_chunk(remainder))
}

/// The `data` and `sections` of a [`Packet`] that is being encoded.
pub struct EncodedSections {
    pub data: Vec<u8>,
    pub sections: Vec<Section>,
}

/// Appends to [`EncodedSections`].
#[derive(Default)]
pub struct SectionEncoder {
    compressor: Compressor<'static>,
    /// Scratch space for one zstd frame.
    frame: Vec<u8>,
}

impl SectionEncoder {
    /// Appends consecutive `planes` of `plane_bytes` each.
    pub fn append_planes(
        &mut self,
        mut planes: &[u8],
        plane_bytes: usize,
        select_method: SelectMethodFn,
        output: &mut EncodedSections,
    ) -> Result<()> {
        let methods: Vec<Method> = planes.chunks(plane_bytes).map(select_method).collect();
        // A dense plane needs its own Huffman table.
        let can_share = |left: &Method, right: &Method| {
            left == right && !matches!(left, Method::Huffman | Method::MatchSearch)
        };
        for run in methods.chunk_by(can_share) {
            let (section, remainder) = planes.split_at(run.len() * plane_bytes);
            self.append_section(section, run[0], output)?;
            planes = remainder;
        }
        Ok(())
    }

    /// Appends `bytes` as one section. They are stored if `method` does not make them smaller.
    pub fn append_section(
        &mut self,
        bytes: &[u8],
        method: Method,
        output: &mut EncodedSections,
    ) -> Result<()> {
        let encoded = match method {
            Method::Omit => &[],
            Method::Store => bytes,
            Method::Huffman => self.compress_bytes(bytes, MAX_SEARCH_STEP)?,
            Method::MatchSearch | Method::Sparse => self.compress_bytes(bytes, 0)?,
        };
        output.data.extend_from_slice(encoded);
        output.sections.push(Section {
            decoded_bytes: bytes.len() as u32,
            encoded_bytes: encoded.len() as u32,
        });
        Ok(())
    }

    /// Returns a zstd frame, or `bytes` unless that is smaller. A `search_step` of 0 is the default.
    fn compress_bytes<'a>(&'a mut self, bytes: &'a [u8], search_step: u32) -> Result<&'a [u8]> {
        if bytes.len() < MIN_COMPRESSED_BYTES {
            return Ok(bytes);
        }
        for parameter in [
            CParameter::CompressionLevel(ZSTD_LEVEL),
            CParameter::MinMatch(MIN_MATCH_BYTES),
            CParameter::TargetLength(search_step),
            // By default, any search step disables Huffman coding.
            CParameter::LiteralCompressionMode(ParamSwitch::Enable),
        ] {
            self.compressor.set_parameter(parameter)?;
        }
        self.frame.clear();
        self.frame.reserve(compress_bound(bytes.len()));
        let frame_bytes = self.compressor.compress_to_buffer(bytes, &mut self.frame)?;
        if frame_bytes < bytes.len() {
            Ok(&self.frame)
        } else {
            Ok(bytes)
        }
    }
}

/// Decodes the sections of packets.
#[derive(Default)]
pub struct SectionDecoder {
    decompressor: Decompressor<'static>,
}

impl SectionDecoder {
    /// Fills `destinations` in order from the sections of `packet`. Fails unless each of them ends
    /// where a section does, and nothing is left over.
    pub fn decode_sections<const COUNT: usize>(
        &mut self,
        packet: &Packet,
        destinations: [&mut [u8]; COUNT],
    ) -> Result<()> {
        let mut data = &packet.data[..];
        let mut sections = packet.sections.iter();
        for mut destination in destinations {
            while !destination.is_empty() {
                let section = sections.next().context("it has too few sections")?;
                let source = data.split_off(..section.encoded_bytes as usize);
                let target = destination.split_off_mut(..section.decoded_bytes as usize);
                let (source, target) = source
                    .zip(target)
                    .with_context(|| format!("{section:?} is too large"))?;
                self.decode_section(source, target)?;
            }
        }
        ensure!(
            sections.len() == 0 && data.is_empty(),
            "{} sections and {} bytes are left over",
            sections.len(),
            data.len()
        );
        Ok(())
    }

    fn decode_section(&mut self, source: &[u8], target: &mut [u8]) -> Result<()> {
        let expected_bytes = target.len();
        if source.is_empty() {
            target.fill(0);
        } else if source.len() == expected_bytes {
            target.copy_from_slice(source);
        } else {
            let actual_bytes = self.decompressor.decompress_to_buffer(source, target)?;
            ensure!(
                actual_bytes == expected_bytes,
                "a section declares {expected_bytes} bytes but holds {actual_bytes}"
            );
        }
        Ok(())
    }
}
