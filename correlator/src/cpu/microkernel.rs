//! The matrix-multiplication micro-kernel, and the traversal that covers a tile with it.
//!
//! A block of frames is first packed into *panels* of 16 channels. A *micro-tile* multiplies a few
//! channels of one panel (its rows) with a few whole panels (its columns), and keeps the sums in
//! registers. A *panel tile* is all the micro-tiles that have the same row and column panels.

use std::array::from_fn;
use std::iter::once;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast};
use corral_common::TileShape;
use corral_simd::{CACHE_LINE_BYTES, LANES, SimdOps, prefetch};

// A rectangular tile's rows must fill whole panels.
const _: () = assert!(TileShape::CHANNEL_ALIGNMENT.is_multiple_of(LANES));

/// The largest micro-tile of any instruction set.
pub(crate) const MAX_ROWS: usize = 8;
pub(crate) const MAX_PANELS: usize = 3;
/// Column panels that stay in L2 together. It is a multiple of every micro-tile's width.
const GROUP_PANELS: usize = 6;
/// Consecutive frames packed per panel: few enough that all their cache lines stay in L1.
const PACKING_CHUNK_FRAMES: usize = 32;

/// One value for each channel of a panel, aligned to a cache line.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct SimdVector<T>(pub [T; LANES]);

#[allow(unsafe_code)]
impl<T: Pod> SimdVector<T> {
    #[inline(always)]
    pub fn flatten(vectors: &[Self]) -> &[T] {
        const { assert!(size_of::<Self>() == LANES * size_of::<T>()) };
        // SAFETY: a vector is `LANES` values without padding, as asserted above.
        unsafe { std::slice::from_raw_parts(vectors.as_ptr().cast(), vectors.len() * LANES) }
    }

    #[inline(always)]
    pub fn flatten_mut(vectors: &mut [Self]) -> &mut [T] {
        const { assert!(size_of::<Self>() == LANES * size_of::<T>()) };
        // SAFETY: a vector is `LANES` values without padding, as asserted above.
        unsafe {
            std::slice::from_raw_parts_mut(vectors.as_mut_ptr().cast(), vectors.len() * LANES)
        }
    }
}

#[inline(always)]
pub(crate) fn count_panels(channel_count: usize) -> usize {
    channel_count.div_ceil(LANES)
}

/// A block of frames in time-major order, before packing.
#[derive(Clone, Copy)]
pub(crate) struct FrameBlock<'a, T> {
    pub frames: &'a [T],
    pub channel_count: usize,
}

impl<T: Pod> FrameBlock<'_, T> {
    pub fn frame_count(&self) -> usize {
        self.frames.len() / self.channel_count
    }

    /// Yields panel indices and frame ranges that cover the block in a cache-friendly order.
    #[inline(always)]
    pub fn iterate_packing_order(&self) -> impl Iterator<Item = (usize, Range<usize>)> + use<T> {
        let frame_count = self.frame_count();
        let panel_count = count_panels(self.channel_count);
        (0..frame_count)
            .step_by(PACKING_CHUNK_FRAMES)
            .map(move |start| start..frame_count.min(start + PACKING_CHUNK_FRAMES))
            .flat_map(move |frames| (0..panel_count).map(move |panel| (panel, frames.clone())))
    }

    /// Returns one panel of one frame. Lanes past the last channel hold the start of the next
    /// frame, which is cheaper than masking them. Samples past the end of the block are zero.
    #[inline(always)]
    pub fn load_vector(&self, frame: usize, panel: usize) -> [T; LANES] {
        let start = frame * self.channel_count + panel * LANES;
        match self.frames.get(start..start + LANES) {
            Some(samples) => samples.try_into().expect("the range has LANES elements"),
            None => self.load_zero_padded(start),
        }
    }

    /// Calls `visit` with one panel of each `N` consecutive frames, as [`Self::load_vector`] would
    /// return them, and with the index of the first. It is faster than calling that in a loop.
    #[inline(always)]
    pub fn visit_vectors<const N: usize>(
        &self,
        panel: usize,
        frames: Range<usize>,
        mut visit: impl FnMut(usize, [[T; LANES]; N]),
    ) {
        let mut frame = frames.start;
        let mut remaining = &self.frames[frame * self.channel_count + panel * LANES..];
        let group_len = N * self.channel_count;
        let mut vectors = [[T::zeroed(); LANES]; N];
        // Each panel prefetches its share of the next chunk, so that it is fetched in address order.
        let share_start = frames.end * self.channel_count + panel * frames.len() * LANES;
        let mut upcoming = self.frames.get(share_start..).unwrap_or_default();
        while frame < frames.end && remaining.len() >= group_len + LANES {
            if let Some(share) = upcoming.split_off(..N * LANES) {
                share
                    .chunks(CACHE_LINE_BYTES / size_of::<T>())
                    .for_each(prefetch);
            }
            for (index, vector) in vectors.iter_mut().enumerate() {
                vector.copy_from_slice(&remaining[index * self.channel_count..][..LANES]);
            }
            visit(frame, vectors);
            remaining = &remaining[group_len..];
            frame += N;
        }
        while frame < frames.end {
            visit(
                frame,
                from_fn(|index| self.load_vector(frame + index, panel)),
            );
            frame += N;
        }
    }

    #[cold]
    fn load_zero_padded(&self, start: usize) -> [T; LANES] {
        from_fn(|lane| {
            self.frames
                .get(start + lane)
                .copied()
                .unwrap_or(T::zeroed())
        })
    }
}

/// A packed block. Each panel is a contiguous sequence of vectors, one per step of the dot product.
pub(crate) struct PackedPanels<E> {
    vectors: Vec<SimdVector<E>>,
    panel_count: usize,
    step_count: usize,
}

impl<E: Pod> PackedPanels<E> {
    pub fn new(channel_count: usize) -> Self {
        Self {
            vectors: Vec::new(),
            panel_count: count_panels(channel_count),
            step_count: 0,
        }
    }

    /// Resizes every panel to `step_count` vectors, which hold stale values until overwritten.
    pub fn resize(&mut self, step_count: usize) {
        self.step_count = step_count;
        let vector_count = self.panel_count * self.stride();
        if self.vectors.len() < vector_count {
            self.vectors.resize(vector_count, SimdVector::zeroed());
        }
    }

    #[inline(always)]
    pub fn panel(&self, panel: usize) -> &[SimdVector<E>] {
        &self.vectors[panel * self.stride()..][..self.step_count]
    }

    #[inline(always)]
    pub fn panel_mut(&mut self, panel: usize) -> &mut [SimdVector<E>] {
        let start = panel * self.stride();
        &mut self.vectors[start..][..self.step_count]
    }

    /// The distance between panels. It is odd, so that adjacent panels use different cache sets.
    #[inline(always)]
    fn stride(&self) -> usize {
        self.step_count | 1
    }
}

/// The sums of products of a panel tile, indexed by panel and then by row.
pub(crate) type PanelTileSums<E> = [[SimdVector<E>; LANES]; MAX_PANELS];

/// The pairs of one row panel with as many column panels as a micro-tile has.
#[derive(Clone)]
pub(crate) struct PanelTile {
    /// Channel indices, from the start of a panel to the end of a micro-tile.
    pub rows: Range<usize>,
    /// The panels that hold the columns.
    pub panels: Range<usize>,
}

/// Yields the panel tiles that cover the pairs of `shape` and its diagonal. A group of column
/// panels stays in L2 while all rows are multiplied with it.
#[inline(always)]
pub(crate) fn iterate_panel_tiles<E, S: SimdOps<E>>(
    _: S,
    shape: TileShape,
) -> impl Iterator<Item = PanelTile> {
    let channel_count = shape.channel_count();
    let panel_count = count_panels(channel_count);
    let row_block_len = shape.row_block_len();
    let first_column_panel = row_block_len.unwrap_or(0) / LANES;
    let row_end = channel_count.next_multiple_of(S::MICRO_TILE_ROWS);
    let create_tile = move |row_panel: usize, panels| PanelTile {
        rows: row_panel * LANES..row_end.min((row_panel + 1) * LANES),
        panels,
    };

    let group_ends = (first_column_panel + 1..=panel_count)
        .rev()
        .step_by(GROUP_PANELS);
    let pair_tiles = group_ends.flat_map(move |group_end| {
        let group_start = group_end
            .saturating_sub(GROUP_PANELS)
            .max(first_column_panel);
        (0..row_block_len.map_or(group_end, count_panels)).flat_map(move |row_panel| {
            (group_start.max(row_panel)..group_end)
                .step_by(S::MICRO_TILE_PANELS)
                .map(move |start| {
                    create_tile(
                        row_panel,
                        start..group_end.min(start + S::MICRO_TILE_PANELS),
                    )
                })
        })
    });

    // A triangle's tiles already include the diagonal. A rectangle's do not.
    let diagonal_panel_count = row_block_len.map_or(0, |_| panel_count);
    let diagonal_tiles =
        (0..diagonal_panel_count).map(move |panel| create_tile(panel, panel..panel + 1));
    pair_tiles.chain(diagonal_tiles)
}

/// The operands of a product whose steps are divided into *runs*. A run is summed in registers, and
/// its sums are then added to totals in memory.
pub(crate) trait RunOperands<E>: Copy {
    /// The multiply-add.
    type Simd: SimdOps<E>;
    /// The steps in each run except the last.
    const RUN_STEPS: usize;

    fn simd(self) -> Self::Simd;

    fn row_panels(&self) -> &PackedPanels<E>;

    #[inline(always)]
    fn column_panels(&self) -> &PackedPanels<E> {
        self.row_panels()
    }

    /// Returns the value at which the sums of each row of `row_panel` start in `run`.
    /// `None` means zero.
    #[inline(always)]
    fn get_initial_sums(&self, _row_panel: usize, _run: usize) -> Option<&[E; LANES]> {
        None
    }

    /// Adds the `sums` of one run to `totals`.
    fn add_run(self, totals: &mut [E; LANES], sums: <Self::Simd as SimdOps<E>>::Vector);
}

impl PanelTile {
    /// The panel that contains the rows.
    #[inline(always)]
    pub fn row_panel(&self) -> usize {
        self.rows.start / LANES
    }

    /// Yields the row panel, and then the column panels.
    #[inline(always)]
    pub fn iterate_operand_panels(&self) -> impl Iterator<Item = usize> + use<> {
        once(self.row_panel()).chain(self.panels.clone())
    }

    /// Sets the tile's part of `totals` to zero.
    #[inline(always)]
    pub fn clear_sums<E: Pod>(&self, totals: &mut PanelTileSums<E>) {
        for vectors in &mut totals[..self.panels.len()] {
            *vectors = Zeroable::zeroed();
        }
    }

    /// Adds the sums of products over all steps of `operands` to `totals`.
    #[inline(always)]
    pub fn add_products<E: Pod, O: RunOperands<E>>(
        &self,
        operands: O,
        totals: &mut PanelTileSums<E>,
    ) {
        // The guards are `const`, so unreachable widths are never instantiated.
        if const { O::Simd::MICRO_TILE_PANELS >= 3 } && self.panels.len() == 3 {
            self.multiply_runs::<E, O, 3>(operands, totals);
        } else if const { O::Simd::MICRO_TILE_PANELS >= 2 } && self.panels.len() == 2 {
            self.multiply_runs::<E, O, 2>(operands, totals);
        } else {
            self.multiply_runs::<E, O, 1>(operands, totals);
        }
    }

    /// Multiplies a run in every micro-tile before the next run, so that it stays in L1.
    #[expect(
        clippy::needless_range_loop,
        reason = "index loops with constant bounds unroll into registers"
    )]
    #[inline(always)]
    fn multiply_runs<E: Pod, O: RunOperands<E>, const PANEL_COUNT: usize>(
        &self,
        operands: O,
        totals: &mut PanelTileSums<E>,
    ) {
        let row_count = O::Simd::MICRO_TILE_ROWS;
        let micro_tile_count = self.rows.len().min(LANES) / row_count;
        let row_panel = operands.row_panels().panel(self.row_panel());
        let mut column_panels = [row_panel; PANEL_COUNT];
        for panel in 0..PANEL_COUNT {
            column_panels[panel] = operands.column_panels().panel(self.panels.start + panel);
        }
        for (run, row_vectors) in row_panel.chunks(O::RUN_STEPS).enumerate() {
            let mut column_vectors = column_panels;
            for vectors in &mut column_vectors {
                *vectors = &vectors[run * O::RUN_STEPS..][..row_vectors.len()];
            }
            let initial_sums = operands.get_initial_sums(self.row_panel(), run);
            for micro_tile in 0..micro_tile_count {
                let first_lane = micro_tile * row_count;
                let mut sums = [[Zeroable::zeroed(); PANEL_COUNT]; MAX_ROWS];
                if let Some(initial_sums) = initial_sums {
                    for row in 0..row_count {
                        sums[row] = [cast([initial_sums[first_lane + row]; LANES]); PANEL_COUNT];
                    }
                }
                multiply_in_registers(
                    operands.simd(),
                    row_vectors,
                    first_lane,
                    column_vectors,
                    &mut sums,
                );
                for row in 0..row_count {
                    for panel in 0..PANEL_COUNT {
                        operands.add_run(&mut totals[panel][first_lane + row].0, sums[row][panel]);
                    }
                }
            }
        }
    }
}

/// The micro-kernel. Adds to `sums` the products of the lanes of `row_vectors` that start at
/// `first_lane` with all lanes of `column_vectors`, whose slices are as long as `row_vectors`.
#[inline(always)]
fn multiply_in_registers<E: Pod, S: SimdOps<E>, const PANEL_COUNT: usize>(
    simd: S,
    row_vectors: &[SimdVector<E>],
    first_lane: usize,
    column_vectors: [&[SimdVector<E>]; PANEL_COUNT],
    sums: &mut [[S::Vector; PANEL_COUNT]; MAX_ROWS],
) {
    for step in 0..row_vectors.len() {
        let mut columns = [S::Vector::zeroed(); PANEL_COUNT];
        for panel in 0..PANEL_COUNT {
            columns[panel] = cast(column_vectors[panel][step].0);
        }
        for row in 0..S::MICRO_TILE_ROWS {
            let broadcast = cast([row_vectors[step].0[first_lane + row]; LANES]);
            for panel in 0..PANEL_COUNT {
                sums[row][panel] = simd.multiply_add(sums[row][panel], broadcast, columns[panel]);
            }
        }
    }
}
