//! Prefetches a few columns of consecutive frames, whose stride the CPU does not predict.

use bytemuck::{Pod, cast_slice};
use corral_simd::prefetch;

/// The remaining rows to prefetch. The default has none.
#[derive(Clone, Copy, Default)]
pub(crate) struct RowPrefetcher<'a> {
    /// From the first byte of the next row.
    remaining: &'a [u8],
    /// The offset of a row's last byte.
    last_offset: usize,
    stride_bytes: usize,
}

impl<'a> RowPrefetcher<'a> {
    /// A row is the first `row_len` of every `stride` of `samples`.
    pub fn new<T: Pod>(samples: &'a [T], row_len: usize, stride: usize) -> Self {
        Self {
            remaining: cast_slice(samples),
            last_offset: row_len * size_of::<T>() - 1,
            stride_bytes: stride * size_of::<T>(),
        }
    }

    /// Prefetches both ends of the next row, if there is one.
    #[inline(always)]
    pub fn prefetch_row(&mut self) {
        if self.last_offset < self.remaining.len() {
            prefetch(self.remaining);
            prefetch(&self.remaining[self.last_offset..]);
            self.remaining = self.remaining.get(self.stride_bytes..).unwrap_or_default();
        }
    }
}
