//! Encodes bytes as compressed packets with checksums, and decodes them.
//!
//! zstd alone barely compresses a raw recording, so samples are transformed first:
//!
//! 1. Each sample is replaced by its difference from the previous sample of its channel
//!    (`differences`).
//! 2. The differences are split into planes, one for each bit or each byte of a sample (`planes`).
//! 3. The first frame and the planes are compressed in separate sections (`sections`).
//!
//! Bit planes are faster, because most of them are noise or zero and bypass zstd.
//! But they lose the dependence between a sample's bits, so a trial selects the [`Strategy`].

mod differences;
mod planes;
mod sections;

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use self::planes::{PlaneBuffer, PlaneKind, PlaneLayout};
use self::sections::{EncodedSections, Method, SectionDecoder, SectionEncoder, SelectMethodFn};
use crate::{DeltaLayout, Packet};

/// The default size of a packet before compression.
pub const PACKET_BYTES: usize = 512 << 10;
/// The maximum size of a packet before compression. One frame of the widest recording fits.
pub const MAX_PACKET_BYTES: usize = 4 << 20;
/// A trial encodes this many bytes after the first frame, with each strategy.
const TRIAL_BYTES: usize = 64 << 10;
/// The results of all trials expire after this many packets.
const TRIAL_INTERVAL_PACKETS: u32 = 32;
/// The fastest strategy is selected whose trial is at most this much larger than the smallest.
const SIZE_TOLERANCE_PERCENT: usize = 4;

/// How a packet is compressed.
#[derive(Clone, Copy)]
enum Strategy {
    /// The bytes as they are, in one section.
    Plain,
    /// Planes of differences, each with the method that the function selects.
    Planes(DeltaLayout, PlaneKind, SelectMethodFn),
}

/// Encodes and decodes packets. It reuses its buffers and trials, so keep it between packets.
#[derive(Default)]
pub struct Codec {
    encoder: SectionEncoder,
    decoder: SectionDecoder,
    planes: PlaneBuffer,
    /// The results of recent trials, by the packet's layout and the logarithm of its size.
    strategies: HashMap<(DeltaLayout, u32), Strategy>,
    /// The number of packets since `strategies` was cleared.
    packet_count: u32,
}

impl Packet {
    /// Creates a packet that holds `bytes` without compression.
    pub fn uncompressed(bytes: &[u8]) -> Self {
        Self {
            decoded_bytes: bytes.len() as u32,
            checksum: xxh3_64(bytes),
            data: bytes.to_vec().into(),
            ..Self::default()
        }
    }
}

impl Codec {
    /// Encodes `bytes` as one packet.
    ///
    /// `delta_layout` is a hint: it is used only if delta encoding improves compression. The packet
    /// is uncompressed if compression would save no more than 1/32 of its size.
    pub fn encode(&mut self, bytes: &[u8], delta_layout: Option<DeltaLayout>) -> Result<Packet> {
        let strategy = match delta_layout {
            Some(layout) if layout.is_valid_for(bytes.len()) => {
                self.select_strategy(bytes, layout)?
            }
            _ => Strategy::Plain,
        };
        let EncodedSections { data, sections } = self.encode_sections(bytes, strategy)?;
        if !is_worth_compressing(data.len(), bytes.len()) {
            return Ok(Packet::uncompressed(bytes));
        }
        let mut packet = Packet {
            data: data.into(),
            decoded_bytes: bytes.len() as u32,
            checksum: xxh3_64(bytes),
            sections,
            ..Packet::default()
        };
        if let Strategy::Planes(layout, kind, _) = strategy {
            packet.delta_layout = Some(layout);
            packet.has_bit_planes = kind == PlaneKind::Bits;
        }
        Ok(packet)
    }

    /// Decodes `packet` into `output`, replacing its contents. No field of `packet` is trusted.
    pub fn decode(&mut self, packet: &Packet, output: &mut Vec<u8>) -> Result<()> {
        let expected_bytes = packet.decoded_bytes as usize;
        ensure!(
            expected_bytes <= MAX_PACKET_BYTES,
            "a packet declares {expected_bytes} bytes, over the limit of {MAX_PACKET_BYTES}"
        );
        if packet.sections.is_empty() {
            ensure!(
                packet.data.len() == expected_bytes,
                "a packet declares {expected_bytes} bytes but holds {}",
                packet.data.len()
            );
            output.clear();
            output.extend_from_slice(&packet.data);
        } else {
            output.resize(expected_bytes, 0);
            self.decode_sections(packet, output)
                .with_context(|| format!("a packet of {expected_bytes} bytes is damaged"))?;
        }
        let checksum = xxh3_64(output);
        ensure!(
            checksum == packet.checksum,
            "a packet does not match its checksum: expected {:016x}, computed {checksum:016x}",
            packet.checksum
        );
        Ok(())
    }

    /// Returns the result of a recent trial of `layout`, or of a new one on the start of `bytes`.
    fn select_strategy(&mut self, bytes: &[u8], layout: DeltaLayout) -> Result<Strategy> {
        if self.packet_count == TRIAL_INTERVAL_PACKETS {
            self.packet_count = 0;
            self.strategies.clear();
        }
        self.packet_count += 1;
        let key = (layout, bytes.len().ilog2());
        if let Some(&strategy) = self.strategies.get(&key) {
            return Ok(strategy);
        }
        let trial_bytes = bytes.len().min(layout.frame_bytes() + TRIAL_BYTES);
        let strategy = self.run_trial(&bytes[..trial_bytes], layout)?;
        self.strategies.insert(key, strategy);
        Ok(strategy)
    }

    /// Returns the fastest strategy that compresses `bytes` nearly as well as any.
    fn run_trial(&mut self, bytes: &[u8], layout: DeltaLayout) -> Result<Strategy> {
        let fastest_first = [
            Strategy::Planes(layout, PlaneKind::Bits, Method::select_for_bit_plane),
            Strategy::Planes(layout, PlaneKind::Bytes, Method::select_for_byte_plane),
            Strategy::Planes(layout, PlaneKind::Bytes, |_| Method::MatchSearch),
            Strategy::Plain,
        ];
        let mut sizes = Vec::new();
        let mut min_size = bytes.len();
        for strategy in fastest_first {
            let size = self.encode_sections(bytes, strategy)?.data.len();
            sizes.push(size);
            min_size = min_size.min(size);
        }
        let max_size = min_size + min_size * SIZE_TOLERANCE_PERCENT / 100;
        let is_acceptable = |size| size <= max_size && is_worth_compressing(size, bytes.len());
        let index = sizes.into_iter().position(is_acceptable);
        Ok(index.map_or(Strategy::Plain, |index| fastest_first[index]))
    }

    fn encode_sections(&mut self, bytes: &[u8], strategy: Strategy) -> Result<EncodedSections> {
        let mut output = EncodedSections {
            data: Vec::with_capacity(bytes.len()),
            sections: Vec::new(),
        };
        let Strategy::Planes(delta_layout, kind, select_method) = strategy else {
            self.encoder
                .append_section(bytes, Method::MatchSearch, &mut output)?;
            return Ok(output);
        };
        let layout = PlaneLayout::new(delta_layout, kind, bytes.len())?;
        let first_frame = &bytes[..delta_layout.frame_bytes()];
        self.encoder
            .append_section(first_frame, Method::MatchSearch, &mut output)?;
        let planes = self.planes.split_samples(&layout, bytes);
        self.encoder
            .append_planes(planes, layout.plane_bytes(), select_method, &mut output)?;
        Ok(output)
    }

    /// Decodes the sections of `packet` into `output`, which has the packet's declared size.
    fn decode_sections(&mut self, packet: &Packet, output: &mut [u8]) -> Result<()> {
        let Some(delta_layout) = packet.delta_layout else {
            return self.decoder.decode_sections(packet, [output]);
        };
        let kind = if packet.has_bit_planes {
            PlaneKind::Bits
        } else {
            PlaneKind::Bytes
        };
        let layout = PlaneLayout::new(delta_layout, kind, output.len())?;
        let first_frame = &mut output[..delta_layout.frame_bytes()];
        let planes = self.planes.allocate_planes(&layout);
        self.decoder
            .decode_sections(packet, [first_frame, planes])?;
        self.planes.merge_samples(&layout, output);
        Ok(())
    }
}

fn is_worth_compressing(encoded_bytes: usize, decoded_bytes: usize) -> bool {
    encoded_bytes < decoded_bytes - decoded_bytes / 32
}
