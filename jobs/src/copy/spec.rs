//! Maps each partition of a copy to the bytes that it reads and writes.
//!
//! An *extent* is a byte range of the copy, addressed as if the copy were a single file.

use std::ops::Range;

use corral_dataset::{Shape, Striping};
use corral_proto::RowRange;
use serde::{Deserialize, Serialize};

/// The bytes that one partition copies.
pub const PARTITION_BYTES: u64 = 4 << 20;

/// The job spec of a copy. The inputs, targets and partitions of its files are consecutive.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CopySpec {
    pub(super) files: Vec<FileSpec>,
}

impl CopySpec {
    pub(super) fn count_partitions(&self) -> u64 {
        self.files.last().map_or(0, |file| file.partition_ids().end)
    }

    /// Returns the file that the job's partition `id` copies, and the partition's index in that file.
    pub(super) fn locate_partition(&self, id: u64) -> Option<(&FileSpec, u64)> {
        let file_index = self
            .files
            .partition_point(|file| file.partition_ids().end <= id);
        let file = self.files.get(file_index)?;
        Some((file, id - file.first_partition_id))
    }
}

/// How one file is copied. Its methods take a partition's index within the file.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileSpec {
    pub source_layout: SourceLayout,
    pub target_striping: Striping,
    /// The job's index for the first input of `source_layout`.
    pub first_input_index: u32,
    /// The job's target index for the first stripe.
    pub first_target_index: u32,
    pub first_partition_id: u64,
}

/// How the source's data is arranged in the job's inputs. Stored in `run.json`.
#[derive(Clone, Serialize, Deserialize)]
pub enum SourceLayout {
    /// Bytes to copy unchanged. Each stripe is one input.
    Bytes {
        striping: Striping,
        #[serde(rename = "size")]
        size_bytes: u64,
    },
    /// A recording to write in channel-major order.
    Frames(TransposeLayout),
}

impl SourceLayout {
    /// Returns the total size of the copy.
    pub fn output_bytes(&self) -> u64 {
        match self {
            Self::Bytes { size_bytes, .. } => *size_bytes,
            Self::Frames(TransposeLayout { shape, header, .. }) => {
                header.len() as u64 + shape.row_count * shape.row_bytes() as u64
            }
        }
    }
}

/// A recording to transpose. It is the only file of its copy.
///
/// Input 0 is the whole recording. If it has more than `channels_per_block` channels, one input per
/// channel block follows.
#[derive(Clone, Serialize, Deserialize)]
pub struct TransposeLayout {
    pub shape: Shape,
    #[serde(rename = "side")]
    pub channels_per_block: usize,
    /// The bytes that precede the samples in the copy. Partition 0 writes them.
    pub header: Vec<u8>,
}

/// The samples that one partition transposes.
pub struct FrameBlock {
    pub input_index: u32,
    pub channels: Range<usize>,
    pub frames: Range<u64>,
}

impl TransposeLayout {
    fn frames_per_partition(&self) -> u64 {
        let block_row_bytes = self.channels_per_block * self.shape.dtype.size_bytes();
        (PARTITION_BYTES / block_row_bytes as u64).max(1)
    }

    fn channel_block_count(&self) -> u64 {
        self.shape.column_count.div_ceil(self.channels_per_block) as u64
    }

    /// Returns the samples of a partition. The channel blocks of the same frames are consecutive
    /// partitions, because they share pages of the source file.
    pub fn locate_block(&self, partition_index: u64) -> FrameBlock {
        let block_count = self.channel_block_count();
        let block_index = (partition_index % block_count) as usize;
        let first_channel = block_index * self.channels_per_block;
        let first_frame = partition_index / block_count * self.frames_per_partition();
        FrameBlock {
            input_index: if block_count > 1 {
                block_index as u32 + 1
            } else {
                0
            },
            channels: first_channel
                ..self
                    .shape
                    .column_count
                    .min(first_channel + self.channels_per_block),
            frames: first_frame
                ..self
                    .shape
                    .row_count
                    .min(first_frame + self.frames_per_partition()),
        }
    }

    fn list_extents(&self, partition_index: u64) -> Vec<Range<u64>> {
        let FrameBlock {
            channels, frames, ..
        } = self.locate_block(partition_index);
        let header_bytes = self.header.len() as u64;
        let sample_bytes = self.shape.dtype.size_bytes() as u64;
        let mut extents = Vec::new();
        if partition_index == 0 {
            extents.push(0..header_bytes);
        }
        for channel in channels {
            let channel_offset =
                header_bytes + channel as u64 * self.shape.row_count * sample_bytes;
            extents.push(
                channel_offset + frames.start * sample_bytes
                    ..channel_offset + frames.end * sample_bytes,
            );
        }
        extents
    }
}

/// Returns the only extent of a partition of a byte-for-byte copy.
fn locate_byte_extent(size_bytes: u64, partition_index: u64) -> Range<u64> {
    let start = partition_index * PARTITION_BYTES;
    start..size_bytes.min(start + PARTITION_BYTES)
}

impl FileSpec {
    /// Returns the job's partitions that copy this file.
    pub(super) fn partition_ids(&self) -> Range<u64> {
        self.first_partition_id..self.first_partition_id + self.count_partitions()
    }

    fn count_partitions(&self) -> u64 {
        match &self.source_layout {
            SourceLayout::Bytes { size_bytes, .. } => size_bytes.div_ceil(PARTITION_BYTES).max(1),
            SourceLayout::Frames(layout) => {
                layout
                    .shape
                    .row_count
                    .div_ceil(layout.frames_per_partition())
                    * layout.channel_block_count()
            }
        }
    }

    /// Returns the number of partial CRCs in a task output: one per target stripe, and then one per
    /// source stripe.
    pub(super) fn count_crcs(&self) -> usize {
        let source_stripe_count = match self.source_layout {
            SourceLayout::Bytes { striping, .. } => striping.stripe_count(),
            SourceLayout::Frames(_) => 0,
        };
        self.target_striping.stripe_count() + source_stripe_count
    }

    /// Returns the extents that a partition writes, in ascending order.
    pub(super) fn list_extents(&self, partition_index: u64) -> Vec<Range<u64>> {
        match &self.source_layout {
            SourceLayout::Bytes { size_bytes, .. } => {
                vec![locate_byte_extent(*size_bytes, partition_index)]
            }
            SourceLayout::Frames(layout) => layout.list_extents(partition_index),
        }
    }

    /// Returns the non-empty byte ranges that `extents` occupy in one target stripe.
    pub(super) fn map_extents_to_stripe(
        &self,
        stripe_index: usize,
        extents: &[Range<u64>],
    ) -> Vec<Range<u64>> {
        extents
            .iter()
            .map(|extent| self.target_striping.stripe_range(stripe_index, extent))
            .filter(|range| !range.is_empty())
            .collect()
    }

    /// Returns the row ranges that a partition reads.
    pub(super) fn list_input_ranges(&self, partition_index: u64) -> Vec<RowRange> {
        match &self.source_layout {
            SourceLayout::Bytes {
                striping,
                size_bytes,
            } => {
                let extent = locate_byte_extent(*size_bytes, partition_index);
                (0..striping.stripe_count())
                    .map(|stripe_index| {
                        RowRange::new(
                            self.first_input_index + stripe_index as u32,
                            striping.stripe_range(stripe_index, &extent),
                        )
                    })
                    .filter(|range| range.start < range.end)
                    .collect()
            }
            SourceLayout::Frames(layout) => {
                let block = layout.locate_block(partition_index);
                vec![RowRange::new(block.input_index, block.frames)]
            }
        }
    }

    /// Returns, for each stripe that a partition writes, the byte range that encloses its writes.
    pub(super) fn list_target_ranges(&self, partition_index: u64) -> Vec<RowRange> {
        let extents = self.list_extents(partition_index);
        (0..self.target_striping.stripe_count())
            .filter_map(|stripe_index| {
                let ranges = self.map_extents_to_stripe(stripe_index, &extents);
                Some(RowRange::new(
                    self.first_target_index + stripe_index as u32,
                    ranges.first()?.start..ranges.last()?.end,
                ))
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use corral_dataset::Dtype;

    use super::*;

    fn create_transpose_spec() -> FileSpec {
        FileSpec {
            source_layout: SourceLayout::Frames(TransposeLayout {
                shape: Shape {
                    row_count: 5000,
                    column_count: 1500,
                    dtype: Dtype::Int16,
                },
                channels_per_block: 750,
                header: vec![0; 2],
            }),
            target_striping: Striping::UNSTRIPED,
            first_input_index: 0,
            first_target_index: 0,
            first_partition_id: 0,
        }
    }

    #[test]
    fn transpose_extents_cover_every_byte_once() {
        let spec = create_transpose_spec();
        assert_eq!(spec.count_partitions(), 4);
        let mut extents: Vec<_> = (0..4).flat_map(|index| spec.list_extents(index)).collect();
        extents.sort_by_key(|extent| extent.start);
        let mut end = 0;
        for extent in extents {
            assert_eq!(extent.start, end);
            end = extent.end;
        }
        assert_eq!(end, 2 + 5000 * 1500 * 2);
    }

    #[test]
    fn transpose_layout_keeps_its_stored_keys() {
        let json = serde_json::to_value(create_transpose_spec().source_layout).unwrap();
        assert_eq!(json["Frames"]["side"], 750);
        assert_eq!(json["Frames"]["header"], serde_json::json!([0, 0]));
    }
}
