//! Sums over consecutive overlapping windows, at a cost that is independent of the overlap.
//!
//! Time is divided into *strides* of one step. A window consists of `q` whole strides and the
//! *head* of the next. Every `q`th stride boundary is an *anchor*, so each window contains one:
//!
//! ```text
//!              anchor                  anchor
//!   strides    |  0  |  1  |  2  |  3  |  4  |  5  |  6  |
//!   window 2               [- suffix --|-- prefix -|h]
//! ```
//!
//! The prefix grows by one stride per window. The suffixes are summed backward from the anchor,
//! and each window consumes one. Nothing is subtracted, and the order of the additions depends only
//! on the window index. A window's bytes are therefore the same whether or not the preceding
//! windows were computed.
//!
//! If `q` suffixes would take too much memory, strides are summed in *groups* of `sqrt(q)`, and
//! only the suffixes that start a group are stored. The others are recomputed when needed.

use std::ops::Range;

use anyhow::Result;

use crate::windowing::Windowing;

/// Up to this overlap, multiplying the frames again is cheaper than merging matrices.
const MAX_RECOMPUTED_OVERLAP: u64 = 128;
/// All suffixes are stored if there are at most this many, or if they fit in [`MAX_SUFFIX_BYTES`].
const ALWAYS_STORED_SUFFIX_COUNT: u64 = 8;
const MAX_SUFFIX_BYTES: u64 = 32 << 20;

/// The operations on the sums that a [`SlidingAggregator`] combines. An implementation typically
/// joins a [`Backend`](crate::Backend) to a source of frames.
pub trait SpanAccumulator {
    /// Statistics of a set of frames.
    type Sums;

    /// Creates the sums of zero frames.
    fn create_sums(&mut self) -> Result<Self::Sums>;

    /// Resets `sums` to zero frames.
    fn clear_sums(&mut self, sums: &mut Self::Sums) -> Result<()>;

    /// Adds the frames in `span`, which may be empty, to `sums`.
    fn accumulate_span(&mut self, span: Range<u64>, sums: &mut Self::Sums) -> Result<()>;

    /// Adds `source` to `target`.
    fn merge_sums(&mut self, source: &Self::Sums, target: &mut Self::Sums) -> Result<()>;
}

type Accumulator<'a, S> = &'a mut dyn SpanAccumulator<Sums = S>;

/// Computes each window's sums by merging the sums of strides that overlapping windows share.
pub struct SlidingAggregator<S> {
    windowing: Windowing,
    /// `None` if each window is computed directly from its frames.
    layout: Option<StrideLayout>,
    /// The window that the sums below belong to.
    previous_window: Option<u64>,
    /// A stack of the suffixes that start a group, with the next one on top.
    group_suffixes: Vec<S>,
    /// A stack of the suffixes inside the current group, with the next one on top.
    stride_suffixes: Vec<S>,
    /// The whole strides since the last anchor. `None` until the first is added.
    prefix: Option<S>,
    /// The prefix's strides summed by group. They become the next anchor's suffixes.
    groups: Vec<S>,
    /// The partial stride at the end of the previous window.
    head: Option<S>,
    /// Allocations for reuse.
    free_list: Vec<S>,
}

/// The positions of anchors and groups.
#[derive(Clone, Copy)]
struct StrideLayout {
    /// The whole strides in a window, which is also the distance between anchors.
    anchor_period: u64,
    strides_per_group: u64,
}

impl StrideLayout {
    /// Returns `None` if the overlap is too short to be worth sharing.
    fn new(windowing: Windowing, matrix_bytes: u64) -> Option<Self> {
        let overlap = windowing.length().saturating_sub(windowing.step());
        if overlap <= MAX_RECOMPUTED_OVERLAP {
            return None;
        }
        let anchor_period = windowing.length() / windowing.step();
        let max_suffix_count = ALWAYS_STORED_SUFFIX_COUNT.max(MAX_SUFFIX_BYTES / matrix_bytes);
        let strides_per_group = if anchor_period <= max_suffix_count {
            1
        } else {
            anchor_period.isqrt()
        };
        Some(Self {
            anchor_period,
            strides_per_group,
        })
    }

    fn is_anchor(self, stride: u64) -> bool {
        stride.is_multiple_of(self.anchor_period)
    }

    /// Returns the first anchor after `stride`.
    fn find_next_anchor(self, stride: u64) -> u64 {
        (stride / self.anchor_period + 1) * self.anchor_period
    }

    fn is_group_start(self, stride: u64) -> bool {
        (stride % self.anchor_period).is_multiple_of(self.strides_per_group)
    }

    /// Returns the first stride at or after `stride` that starts a group.
    fn find_group_start(self, stride: u64) -> u64 {
        let offset = stride % self.anchor_period;
        stride - offset
            + offset
                .next_multiple_of(self.strides_per_group)
                .min(self.anchor_period)
    }
}

/// Returns the largest number of sums that a [`SlidingAggregator`] with these parameters holds.
pub fn count_sliding_sums(windowing: Windowing, untiled_sums_bytes: u64) -> u64 {
    let Some(layout) = StrideLayout::new(windowing, untiled_sums_bytes) else {
        return 1;
    };
    let group_count = layout.anchor_period.div_ceil(layout.strides_per_group);
    group_count + layout.strides_per_group + 3
}

impl<S> SlidingAggregator<S> {
    /// Creates an aggregator. `untiled_sums_bytes` is the size of the sums of the whole matrix,
    /// even if this aggregator computes one tile. It determines the order of additions, so tiled
    /// and untiled results are identical.
    pub fn new(windowing: Windowing, untiled_sums_bytes: u64) -> Self {
        Self {
            windowing,
            layout: StrideLayout::new(windowing, untiled_sums_bytes),
            previous_window: None,
            group_suffixes: Vec::new(),
            stride_suffixes: Vec::new(),
            prefix: None,
            groups: Vec::new(),
            head: None,
            free_list: Vec::new(),
        }
    }

    /// Invalidates the shared sums but keeps their allocations. Call it when the source of the
    /// frames changes.
    pub fn reset(&mut self) {
        self.previous_window = None;
    }

    /// Returns the sums of the window at `window_index`, which the caller may modify. Consecutive
    /// indices are fastest.
    pub fn aggregate_window(
        &mut self,
        window_index: u64,
        accumulator: &mut dyn SpanAccumulator<Sums = S>,
    ) -> Result<&mut S> {
        let sums = match self.layout {
            Some(layout) => self.slide_to_window(window_index, layout, accumulator)?,
            None => self.sum_span(self.windowing.span(window_index), accumulator)?,
        };
        Ok(self.free_list.push_mut(sums))
    }

    fn slide_to_window(
        &mut self,
        window: u64,
        layout: StrideLayout,
        accumulator: Accumulator<S>,
    ) -> Result<S> {
        // `take` invalidates the shared sums if a read fails below.
        if self
            .previous_window
            .take()
            .is_some_and(|previous| previous + 1 == window)
        {
            self.complete_last_stride(window, layout, accumulator)?;
        } else {
            self.rebuild_shared_sums(window, layout, accumulator)?;
        }
        let (head_span, _) = self.split_stride(window + layout.anchor_period);
        let head = self.sum_span(head_span.clone(), accumulator)?;

        let mut sums = self.take_suffix(window, layout, accumulator)?;
        if let Some(prefix) = &self.prefix
            && !layout.is_anchor(window)
        {
            accumulator.merge_sums(prefix, &mut sums)?;
        }
        if !head_span.is_empty() {
            accumulator.merge_sums(&head, &mut sums)?;
        }
        self.head = Some(head);
        self.previous_window = Some(window);
        Ok(sums)
    }

    /// Completes the stride whose head ended the previous window.
    fn complete_last_stride(
        &mut self,
        window: u64,
        layout: StrideLayout,
        accumulator: Accumulator<S>,
    ) -> Result<()> {
        let stride = window + layout.anchor_period - 1;
        let (_, tail_span) = self.split_stride(stride);
        let mut sums = self
            .head
            .take()
            .expect("the previous window stored its head");
        accumulator.accumulate_span(tail_span, &mut sums)?;
        if !layout.is_anchor(window) {
            self.extend_prefix(stride, &sums, layout, accumulator)?;
        }
        self.push_stride(stride, sums, layout, accumulator)
    }

    /// Recomputes the suffixes and the prefix of `window` from its frames.
    fn rebuild_shared_sums(
        &mut self,
        window: u64,
        layout: StrideLayout,
        accumulator: Accumulator<S>,
    ) -> Result<()> {
        self.free_list.append(&mut self.group_suffixes);
        self.free_list.append(&mut self.stride_suffixes);
        self.free_list.append(&mut self.groups);
        self.free_list.extend(self.head.take());
        for stride in layout.find_group_start(window)..window + layout.anchor_period {
            let sums = self.sum_stride(stride, accumulator)?;
            if stride >= layout.find_next_anchor(window) {
                self.extend_prefix(stride, &sums, layout, accumulator)?;
            }
            self.push_stride(stride, sums, layout, accumulator)?;
        }
        Ok(())
    }

    /// Adds a stride to the prefix, which restarts at each anchor.
    fn extend_prefix(
        &mut self,
        stride: u64,
        sums: &S,
        layout: StrideLayout,
        accumulator: Accumulator<S>,
    ) -> Result<()> {
        let prefix = match &mut self.prefix {
            Some(prefix) => prefix,
            None => self.prefix.insert(accumulator.create_sums()?),
        };
        if layout.is_anchor(stride) {
            accumulator.clear_sums(prefix)?;
        }
        accumulator.merge_sums(sums, prefix)
    }

    /// Adds a stride to its group. At an anchor, the groups become suffixes.
    fn push_stride(
        &mut self,
        stride: u64,
        sums: S,
        layout: StrideLayout,
        accumulator: Accumulator<S>,
    ) -> Result<()> {
        match self.groups.last_mut() {
            Some(group) if !layout.is_group_start(stride) => {
                accumulator.merge_sums(&sums, group)?;
                self.free_list.push(sums);
            }
            _ => self.groups.push(sums),
        }
        if layout.is_anchor(stride + 1) {
            let groups = std::mem::take(&mut self.groups);
            self.group_suffixes = compute_suffix_sums(groups, None, accumulator)?;
        }
        Ok(())
    }

    /// Removes and returns the sums from the start of `window` to the next anchor.
    fn take_suffix(
        &mut self,
        window: u64,
        layout: StrideLayout,
        accumulator: Accumulator<S>,
    ) -> Result<S> {
        if layout.is_group_start(window) {
            return Ok(self
                .group_suffixes
                .pop()
                .expect("every group before the anchor has a suffix"));
        }
        if self.stride_suffixes.is_empty() {
            let mut strides = Vec::new();
            for stride in window..layout.find_group_start(window) {
                strides.push(self.sum_stride(stride, accumulator)?);
            }
            self.stride_suffixes =
                compute_suffix_sums(strides, self.group_suffixes.last(), accumulator)?;
        }
        Ok(self
            .stride_suffixes
            .pop()
            .expect("the window's first stride has a suffix"))
    }

    /// Sums the head and then the tail, so that the rounding matches that of sliding.
    fn sum_stride(&mut self, stride: u64, accumulator: Accumulator<S>) -> Result<S> {
        let (head_span, tail_span) = self.split_stride(stride);
        let mut sums = self.sum_span(head_span, accumulator)?;
        accumulator.accumulate_span(tail_span, &mut sums)?;
        Ok(sums)
    }

    /// Sums `span` into an allocation from the free list, or into a new one.
    fn sum_span(&mut self, span: Range<u64>, accumulator: Accumulator<S>) -> Result<S> {
        let mut sums = match self.free_list.pop() {
            Some(mut sums) => {
                accumulator.clear_sums(&mut sums)?;
                sums
            }
            None => accumulator.create_sums()?,
        };
        accumulator.accumulate_span(span, &mut sums)?;
        Ok(sums)
    }

    /// Splits a stride's frames into its head and its tail, at the frame where a window ends.
    fn split_stride(&self, stride: u64) -> (Range<u64>, Range<u64>) {
        let step = self.windowing.step();
        let start = stride * step;
        let window_end = start + self.windowing.length() % step;
        (start..window_end, window_end..start + step)
    }
}

/// Returns, for each of `parts`, the sum of that part, all parts after it and `remainder`. The
/// longest suffix is last.
fn compute_suffix_sums<S>(
    parts: Vec<S>,
    remainder: Option<&S>,
    accumulator: Accumulator<S>,
) -> Result<Vec<S>> {
    let mut suffixes: Vec<S> = Vec::with_capacity(parts.len());
    for mut part in parts.into_iter().rev() {
        if let Some(next_suffix) = suffixes.last().or(remainder) {
            accumulator.merge_sums(next_suffix, &mut part)?;
        }
        suffixes.push(part);
    }
    Ok(suffixes)
}
