//! Splits the differences of a packet's samples into byte planes or bit planes, and merges them.
//!
//! Bit planes are made from byte planes, one *group* of samples at a time. A group has eight rows
//! of equal length, and byte `i` of bit plane `k` holds bit `k` of sample `i` of each row. Except in
//! the last group, a row is a whole number of frames. The bits of one byte then belong to one
//! channel, so zstd can exploit that some channels are quieter than others.

use std::ops::Range;

use anyhow::{Result, ensure};
use corral_simd::Isa;

use super::differences::DifferenceCoder;
use crate::DeltaLayout;

/// The number of rows in a group, which is the number of bits in a byte.
const GROUP_ROWS: usize = 8;
/// A row has at least this many samples, except in the last group.
const MIN_ROW_SAMPLES: usize = 512;
/// The bytes of each row that are transposed at once. The last group's rows are padded to this.
const VECTOR_BYTES: usize = 32;

/// Whether a packet has one plane for each bit of a sample, or for each byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlaneKind {
    Bits,
    Bytes,
}

impl DeltaLayout {
    pub(super) fn frame_bytes(&self) -> usize {
        self.stride as usize * self.sample_bytes as usize
    }

    /// Returns true if `size_bytes` is a whole number of samples, and more than `stride` of them.
    pub(super) fn is_valid_for(&self, size_bytes: usize) -> bool {
        let sample_bytes = self.sample_bytes as usize;
        sample_bytes > 0
            && size_bytes.is_multiple_of(sample_bytes)
            && (1..size_bytes / sample_bytes).contains(&(self.stride as usize))
    }
}

/// The number and size of one packet's planes.
pub struct PlaneLayout {
    kind: PlaneKind,
    coder: DifferenceCoder,
    sample_bytes: usize,
    stride: usize,
    /// The number of samples after the first frame.
    difference_count: usize,
}

/// The differences that are transposed together.
struct Group {
    /// The group's samples in the packet, and the frame before them.
    bytes: Range<usize>,
    /// The group's bytes in each bit plane. Their number is the length of a row.
    columns: Range<usize>,
}

impl PlaneLayout {
    /// Fails unless `size_bytes` holds more than one frame of `layout`.
    pub fn new(layout: DeltaLayout, kind: PlaneKind, size_bytes: usize) -> Result<Self> {
        let sample_bytes = layout.sample_bytes as usize;
        let stride = layout.stride as usize;
        ensure!(
            layout.is_valid_for(size_bytes),
            "it cannot hold {sample_bytes}-byte samples with a stride of {stride}"
        );
        Ok(Self {
            kind,
            coder: DifferenceCoder::new(sample_bytes)?,
            sample_bytes,
            stride,
            difference_count: size_bytes / sample_bytes - stride,
        })
    }

    fn plane_count(&self) -> usize {
        match self.kind {
            PlaneKind::Bits => GROUP_ROWS * self.sample_bytes,
            PlaneKind::Bytes => self.sample_bytes,
        }
    }

    pub fn plane_bytes(&self) -> usize {
        match self.kind {
            PlaneKind::Bits => self.iterate_groups().map(|group| group.columns.len()).sum(),
            PlaneKind::Bytes => self.difference_count,
        }
    }

    fn iterate_groups(&self) -> impl Iterator<Item = Group> {
        let group_samples = GROUP_ROWS * MIN_ROW_SAMPLES.next_multiple_of(self.stride);
        let starts = (0..self.difference_count).step_by(group_samples);
        starts.map(move |start| {
            let end = self.difference_count.min(start + group_samples);
            let first_column = start / GROUP_ROWS;
            let column_count = (end - start).div_ceil(GROUP_ROWS).max(VECTOR_BYTES);
            Group {
                bytes: start * self.sample_bytes..(self.stride + end) * self.sample_bytes,
                columns: first_column..first_column + column_count,
            }
        })
    }
}

/// Holds the planes of one packet.
pub struct PlaneBuffer {
    isa: Isa,
    planes: Vec<u8>,
    /// Scratch space for the byte planes of one group.
    group_planes: Vec<u8>,
}

impl Default for PlaneBuffer {
    fn default() -> Self {
        Self {
            isa: Isa::detect_fastest(),
            planes: Vec::new(),
            group_planes: Vec::new(),
        }
    }
}

impl PlaneBuffer {
    /// Returns the planes of `layout`, with unspecified contents.
    pub fn allocate_planes(&mut self, layout: &PlaneLayout) -> &mut [u8] {
        self.planes
            .resize(layout.plane_count() * layout.plane_bytes(), 0);
        &mut self.planes
    }

    /// Returns the planes of `samples`, least significant first.
    pub fn split_samples(&mut self, layout: &PlaneLayout, samples: &[u8]) -> &[u8] {
        let encode = layout.coder.encode;
        self.allocate_planes(layout);
        if layout.kind == PlaneKind::Bytes {
            encode(self.isa, samples, layout.stride, &mut self.planes);
            return &self.planes;
        }
        let plane_bytes = layout.plane_bytes();
        for Group { bytes, columns } in layout.iterate_groups() {
            let row_bytes = columns.len();
            if bytes.end == samples.len() {
                // The last group's padding must be zero.
                self.group_planes.clear();
            }
            self.group_planes
                .resize(layout.plane_count() * row_bytes, 0);
            let rows = &mut self.group_planes;
            encode(self.isa, &samples[bytes], layout.stride, rows);
            let source = Matrix::new(&rows[..], row_bytes);
            let target = Matrix::new(&mut self.planes[columns.start..], plane_bytes);
            transpose_bits(self.isa, source, target, layout.plane_count(), row_bytes);
        }
        &self.planes
    }

    /// Restores `samples` from their first frame, which they hold already, and from the planes that
    /// [`Self::allocate_planes`] returned.
    pub fn merge_samples(&mut self, layout: &PlaneLayout, samples: &mut [u8]) {
        let decode = layout.coder.decode;
        if layout.kind == PlaneKind::Bytes {
            return decode(self.isa, &self.planes, layout.stride, samples);
        }
        let plane_bytes = layout.plane_bytes();
        for Group { bytes, columns } in layout.iterate_groups() {
            let row_bytes = columns.len();
            self.group_planes
                .resize(layout.plane_count() * row_bytes, 0);
            let rows = &mut self.group_planes;
            let source = Matrix::new(&self.planes[columns.start..], plane_bytes);
            let target = Matrix::new(&mut rows[..], row_bytes);
            transpose_bits(self.isa, source, target, layout.plane_count(), row_bytes);
            decode(self.isa, rows, layout.stride, &mut samples[bytes]);
        }
    }
}

/// Rows of bytes that start `row_stride` bytes apart.
struct Matrix<T> {
    bytes: T,
    row_stride: usize,
}

impl<T> Matrix<T> {
    fn new(bytes: T, row_stride: usize) -> Self {
        Self { bytes, row_stride }
    }
}

/// Transposes the 8 x 8 bits in each column of each eight rows. This is its own inverse.
/// `column_count` must be at least [`VECTOR_BYTES`].
fn transpose_bits(
    isa: Isa,
    source: Matrix<&[u8]>,
    target: Matrix<&mut [u8]>,
    row_count: usize,
    column_count: usize,
) {
    isa.dispatch_simd(
        #[inline(always)]
        || {
            for first_row in (0..row_count).step_by(GROUP_ROWS) {
                for column in (0..column_count).step_by(VECTOR_BYTES) {
                    // The last vector overlaps the one before it.
                    let column = column.min(column_count - VECTOR_BYTES);
                    let mut vectors = [[0; VECTOR_BYTES]; GROUP_ROWS];
                    for (row, vector) in (first_row..).zip(&mut vectors) {
                        let start = row * source.row_stride + column;
                        vector.copy_from_slice(&source.bytes[start..][..VECTOR_BYTES]);
                    }
                    swap_blocks::<4>(&mut vectors, 0b0000_1111);
                    swap_blocks::<2>(&mut vectors, 0b0011_0011);
                    swap_blocks::<1>(&mut vectors, 0b0101_0101);
                    for (row, vector) in (first_row..).zip(&vectors) {
                        let start = row * target.row_stride + column;
                        target.bytes[start..][..VECTOR_BYTES].copy_from_slice(vector);
                    }
                }
            }
        },
    );
}

/// One step of the transposition: divides each column's bits into square blocks of side `SIZE`, and
/// swaps the two off-diagonal blocks of every 2 x 2. `mask` selects the lower block of each pair.
#[inline(always)]
fn swap_blocks<const SIZE: usize>(vectors: &mut [[u8; VECTOR_BYTES]; GROUP_ROWS], mask: u8) {
    for rows in vectors.chunks_exact_mut(2 * SIZE) {
        let (upper_rows, lower_rows) = rows.split_at_mut(SIZE);
        let upper_bytes = upper_rows.as_flattened_mut();
        for (upper, lower) in upper_bytes.iter_mut().zip(lower_rows.as_flattened_mut()) {
            let changed_bits = (*upper >> SIZE ^ *lower) & mask;
            *upper ^= changed_bits << SIZE;
            *lower ^= changed_bits;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn create_layout(
        kind: PlaneKind,
        sample_bytes: usize,
        stride: usize,
        bytes: &[u8],
    ) -> PlaneLayout {
        let layout = DeltaLayout {
            sample_bytes: sample_bytes as u32,
            stride: stride as u32,
        };
        PlaneLayout::new(layout, kind, bytes.len()).unwrap()
    }

    #[test]
    fn bit_planes_hold_the_sign_and_magnitude_of_each_difference() {
        // The only differences are -5 at sample 3 of row 0, and 5 at sample 3 of row 1.
        let mut samples = [100_u8; 1 + GROUP_ROWS * VECTOR_BYTES];
        samples[1 + 3..][..VECTOR_BYTES].fill(95);
        let layout = create_layout(PlaneKind::Bits, 1, 1, &samples);
        let mut expected = [[0; VECTOR_BYTES]; 8];
        expected[0][3] = 0b01;
        expected[1][3] = 0b11;
        expected[3][3] = 0b11;
        let mut buffer = PlaneBuffer::default();
        assert_eq!(
            buffer.split_samples(&layout, &samples),
            expected.as_flattened()
        );
    }

    #[test]
    fn planes_of_every_shape_round_trip_between_instruction_sets() {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut encoder = PlaneBuffer::default();
        let mut decoder = PlaneBuffer {
            isa: Isa::select_by_name(Some("portable")).unwrap(),
            ..PlaneBuffer::default()
        };
        // The last group is full, has one sample, is padded, or is the only group.
        let shapes = [(16, 513), (1, 4098), (3, 1500), (601, 12), (17, 2)];
        for (stride, frame_count) in shapes {
            for sample_bytes in [1, 2, 4, 8] {
                let frame_bytes = stride * sample_bytes;
                let mut samples = vec![0_u8; frame_count * frame_bytes];
                rng.fill(&mut samples[..]);
                // The most negative difference has no positive counterpart.
                samples.copy_within(..sample_bytes, frame_bytes);
                samples[frame_bytes + sample_bytes - 1] ^= 0x80;

                for kind in [PlaneKind::Bits, PlaneKind::Bytes] {
                    let layout = create_layout(kind, sample_bytes, stride, &samples);
                    let planes = encoder.split_samples(&layout, &samples);
                    decoder.allocate_planes(&layout).copy_from_slice(planes);
                    let mut decoded = samples.clone();
                    decoded[frame_bytes..].fill(0);
                    decoder.merge_samples(&layout, &mut decoded);
                    assert!(
                        decoded == samples,
                        "{kind:?}, {stride} x {sample_bytes} bytes"
                    );
                }
            }
        }
    }
}
