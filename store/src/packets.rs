//! Helpers for the code that creates and decodes packets, on both clients and servers.

use std::ops::Range;

use corral_dataset::Shape;
use corral_proto::{Codec, DeltaLayout, RowRange};
use corral_system::retain_freed_memory;
use parking_lot::Mutex;

/// The size of a packet of input rows. Each costs a call, several thread switches and Huffman tables.
const ROW_PACKET_BYTES: usize = 1 << 20;
/// Processing fewer bytes than this is cheaper than passing them to a blocking thread.
pub(crate) const MIN_OFFLOAD_BYTES: u64 = 16 << 10;

/// The codecs and scratch buffers that are not in use. Blocking threads take turns, so the last one
/// here is more likely to be in the cache than one that belongs to the thread.
static IDLE_CODECS: Mutex<Vec<(Codec, Vec<u8>)>> = Mutex::new(Vec::new());

/// Calls `operation` with the most recently used idle codec and its scratch buffer, or with new ones.
pub(crate) fn with_pooled_codec<T>(operation: impl FnOnce(&mut Codec, &mut Vec<u8>) -> T) -> T {
    retain_freed_memory();
    let idle_codec = IDLE_CODECS.lock().pop();
    let (mut codec, mut buffer) = idle_codec.unwrap_or_default();
    let result = operation(&mut codec, &mut buffer);
    IDLE_CODECS.lock().push((codec, buffer));
    result
}

/// Returns the number of rows that fit in [`ROW_PACKET_BYTES`], and at least one.
pub(crate) fn get_rows_per_packet(shape: Shape) -> u64 {
    (ROW_PACKET_BYTES / shape.row_bytes().max(1)).max(1) as u64
}

/// Returns the layout in which each column of `shape` is one channel.
pub(crate) fn get_delta_layout(shape: Shape) -> DeltaLayout {
    DeltaLayout {
        sample_bytes: shape.dtype.size_bytes() as u32,
        stride: shape.column_count as u32,
    }
}

/// Converts byte ranges of one target to their wire form.
pub(crate) fn to_row_ranges(target_index: u32, ranges: &[Range<u64>]) -> Vec<RowRange> {
    ranges
        .iter()
        .map(|range| RowRange::new(target_index, range.clone()))
        .collect()
}
