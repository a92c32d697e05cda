//! The STTC of many circularly shifted copies of a window, without sorting each copy.
//!
//! The window is divided into [`SHIFT_COUNT`] equal segments, and a train is shifted by a whole
//! number of them. That changes the segment of a spike but not its offset in the segment. So the
//! spikes and the bounds of their tiles are sorted by offset once, and one sweep over the offsets
//! evaluates a copy. For each segment, it keeps a bit mask of the channels whose tiles cover the
//! current offset.
//!
//! Positions are in units of `1 / SHIFT_COUNT` frames, so a segment has `window_length` of them. A
//! spike is at the center of its frame, which rounds the shift between two trains to whole frames.

use std::array::from_fn;
use std::ops::Range;

use corral_common::TileShape;
use corral_simd::Isa;

use crate::spike::Spike;
use crate::sttc::{TrainStats, compute_sttc_term};

/// The number of distinct shifts. It is a prime, so that they do not coincide with the period of a
/// stimulus, and the masks of one copy take 16 KiB.
pub const SHIFT_COUNT: u64 = 2039;
/// The number of copies that one sweep evaluates. They share its branches.
pub const COPIES_PER_SWEEP: usize = 8;
/// The channels on each side of a block. More would move the counters out of the L2 cache.
const BLOCK_CHANNELS: usize = 256;
const MASK_BITS: usize = u64::BITS as usize;
/// A power of two, so that an index needs no bounds check.
const MASK_SLOTS: usize = SHIFT_COUNT.next_power_of_two() as usize;

/// One value for each copy of a sweep.
type PerCopy<T> = [T; COPIES_PER_SWEEP];
/// For each copy and segment, the channels of a [`TileGroup`] that cover the sweep's offset.
type CoverageMasks = PerCopy<[u64; MASK_SLOTS]>;

/// Divides the pairs of `shape` into blocks of rows and columns. A block on the diagonal has equal
/// ranges, and only its pairs with `row < column` belong to `shape`.
pub fn list_pair_blocks(shape: TileShape) -> Vec<[Range<usize>; 2]> {
    let row_count = shape.row_block_len().unwrap_or(shape.channel_count());
    let mut blocks = Vec::new();
    for rows in split_channels(0..row_count, BLOCK_CHANNELS) {
        let first_column = shape.row_block_len().unwrap_or(rows.start);
        for columns in split_channels(first_column..shape.channel_count(), BLOCK_CHANNELS) {
            blocks.push([rows.clone(), columns]);
        }
    }
    blocks
}

fn split_channels(channels: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let end = channels.end;
    channels
        .step_by(len)
        .map(move |start| start..end.min(start + len))
}

/// Computes the STTC of one block of pairs in shifted copies. A train's tiles are truncated at the
/// ends of the unshifted window and move with it, so equal shifts give the value of
/// [`compute_sttc`](crate::compute_sttc).
pub struct ShiftedSttc {
    /// The spikes of the rows against the tiles of the columns, and then the reverse, unless the
    /// block is on the diagonal.
    counters: Vec<CoincidenceCounter>,
    masks: Box<CoverageMasks>,
    /// For each channel of the window: its spike count, and the fraction that its tiles cover.
    trains: Vec<(f64, f64)>,
}

impl ShiftedSttc {
    /// The longest window, in frames, whose positions fit 64 bits.
    pub const MAX_WINDOW_LENGTH: u64 = u64::MAX / SHIFT_COUNT;

    /// Sorts the spikes and tiles of `block`, which is from [`list_pair_blocks`]. The other
    /// arguments are as for [`compute_sttc`](crate::compute_sttc).
    pub fn new(
        spikes: &[Spike],
        [rows, columns]: &[Range<usize>; 2],
        window_length: u64,
        tolerance: u64,
    ) -> Self {
        let tolerance = tolerance.min(window_length);
        let mut times = vec![Vec::new(); columns.end];
        let mut stats = vec![TrainStats::default(); columns.end];
        for &[time, channel] in spikes {
            let channel = channel as usize;
            if rows.contains(&channel) || columns.contains(&channel) {
                times[channel].push(time);
                stats[channel].add_spike(time, tolerance, window_length);
            }
        }
        let create_counter = |spike_channels: &Range<usize>, tile_channels: &Range<usize>| {
            let tile_groups = split_channels(tile_channels.clone(), MASK_BITS)
                .map(|channels| TileGroup::new(&times, channels, window_length, tolerance))
                .collect();
            CoincidenceCounter {
                spikes: sort_spikes_by_offset(&times, spike_channels.clone(), window_length),
                spike_channels: spike_channels.clone(),
                tile_channels: tile_channels.clone(),
                tile_groups,
                counts: vec![[0; COPIES_PER_SWEEP]; spike_channels.len() * tile_channels.len()],
            }
        };
        let mut counters = vec![create_counter(rows, columns)];
        if rows != columns {
            counters.push(create_counter(columns, rows));
        }
        let summarize = |train: &TrainStats| {
            let tiled_fraction = train.tiled_frames as f64 / window_length as f64;
            (f64::from(train.spike_count), tiled_fraction)
        };
        Self {
            counters,
            masks: Box::new([[0; MASK_SLOTS]; COPIES_PER_SWEEP]),
            trains: stats.iter().map(summarize).collect(),
        }
    }

    /// Counts the coincidences in the copies in which each channel of the window is delayed by its
    /// `shifts`. Those are numbers of segments, below [`SHIFT_COUNT`].
    pub fn sweep_copies(&mut self, shifts: &[PerCopy<u16>], isa: Isa) {
        for counter in &mut self.counters {
            isa.dispatch_simd(
                #[inline(always)]
                || counter.count_coincidences(shifts, &mut self.masks),
            );
        }
    }

    /// Returns one pair's STTC in each copy of the latest sweep.
    #[inline]
    pub fn compute_coefficients(&self, row: usize, column: usize) -> PerCopy<f64> {
        let row_counts = self.counters[0].get_counts(row, column);
        let column_counts = self.counters[self.counters.len() - 1].get_counts(column, row);
        let (row_spike_count, row_tiled) = self.trains[row];
        let (column_spike_count, column_tiled) = self.trains[column];
        from_fn(|copy| {
            let row_coincident = f64::from(row_counts[copy]) / row_spike_count;
            let column_coincident = f64::from(column_counts[copy]) / column_spike_count;
            (compute_sttc_term(row_coincident, column_tiled)
                + compute_sttc_term(column_coincident, row_tiled))
                / 2.0
        })
    }
}

/// A spike, or a bound of a tile.
#[derive(Clone, Copy)]
struct Event {
    offset: u64,
    segment: u16,
    /// Counted from the first channel of the event's list.
    channel: u16,
}

impl Event {
    fn new(position: u64, window_length: u64, channel: usize) -> Self {
        Self {
            offset: position % window_length,
            segment: (position / window_length) as u16,
            channel: channel as u16,
        }
    }
}

/// Returns the index of the mask of `segment` in each copy.
#[inline(always)]
fn shift_segment(segment: u16, shifts: &PerCopy<u16>) -> PerCopy<u16> {
    let mut indices = *shifts;
    for index in &mut indices {
        let shifted = index.wrapping_add(segment);
        *index = shifted.min(shifted.wrapping_sub(SHIFT_COUNT as u16));
    }
    indices
}

/// Inverts the bit of `channel` in the mask of `segment` in each copy.
#[inline(always)]
fn toggle_coverage(masks: &mut CoverageMasks, segment: u16, channel: u16, shifts: &[PerCopy<u16>]) {
    let indices = shift_segment(segment, &shifts[usize::from(channel)]);
    for copy in 0..COPIES_PER_SWEEP {
        masks[copy][usize::from(indices[copy]) % MASK_SLOTS] ^= 1 << channel;
    }
}

fn sort_spikes_by_offset(
    times: &[Vec<u64>],
    channels: Range<usize>,
    window_length: u64,
) -> Vec<Event> {
    let mut spikes = Vec::with_capacity(times[channels.clone()].iter().map(Vec::len).sum());
    for (channel, train) in times[channels].iter().enumerate() {
        for time in train {
            let position = time * SHIFT_COUNT + SHIFT_COUNT / 2;
            spikes.push(Event::new(position, window_length, channel));
        }
    }
    spikes.sort_unstable_by_key(|spike| spike.offset);
    spikes
}

/// The tiles of up to [`MASK_BITS`] channels. Overlapping tiles of one channel are merged.
struct TileGroup {
    channels: Range<usize>,
    /// The starts and ends of the tiles, sorted by offset.
    bounds: Vec<Event>,
    /// Each segment that starts within a tile, with that tile's channel.
    covered_starts: Vec<(u16, u16)>,
}

impl TileGroup {
    fn new(times: &[Vec<u64>], channels: Range<usize>, window_length: u64, tolerance: u64) -> Self {
        let mut bounds = Vec::new();
        let mut covered_starts = Vec::new();
        for (channel, train) in times[channels.clone()].iter().enumerate() {
            for run in train.chunk_by(|earlier, later| later - earlier <= 2 * tolerance) {
                let start_frame = run[0].saturating_sub(tolerance);
                let end_frame = window_length.min(run[run.len() - 1] + tolerance + 1);
                let start = Event::new(start_frame * SHIFT_COUNT, window_length, channel);
                let end = Event::new(end_frame * SHIFT_COUNT, window_length, channel);
                bounds.extend([start, end]);
                let segments = start.segment + 1..=end.segment;
                covered_starts.extend(segments.map(|segment| (segment, start.channel)));
            }
        }
        bounds.sort_unstable_by_key(|bound| bound.offset);
        Self {
            channels,
            bounds,
            covered_starts,
        }
    }
}

/// Counts the spikes of each of `spike_channels` that lie in a tile of each of `tile_channels`.
struct CoincidenceCounter {
    spike_channels: Range<usize>,
    tile_channels: Range<usize>,
    /// Sorted by offset.
    spikes: Vec<Event>,
    tile_groups: Vec<TileGroup>,
    /// One row for each of `spike_channels`.
    counts: Vec<PerCopy<u32>>,
}

impl CoincidenceCounter {
    #[inline(always)]
    fn get_counts(&self, spike_channel: usize, tile_channel: usize) -> &PerCopy<u32> {
        let row = spike_channel - self.spike_channels.start;
        &self.counts[row * self.tile_channels.len() + tile_channel - self.tile_channels.start]
    }

    #[inline(always)]
    fn count_coincidences(&mut self, shifts: &[PerCopy<u16>], masks: &mut CoverageMasks) {
        self.counts.fill([0; COPIES_PER_SWEEP]);
        let spike_shifts = &shifts[self.spike_channels.clone()];
        let mut accumulators = vec![BitCounts::default(); spike_shifts.len()];
        for group in &self.tile_groups {
            let tile_shifts = &shifts[group.channels.clone()];
            let locate_counts = |row: usize| {
                let start = row * self.tile_channels.len() + group.channels.start
                    - self.tile_channels.start;
                start..start + group.channels.len()
            };
            masks.as_flattened_mut().fill(0);
            for &(segment, channel) in &group.covered_starts {
                toggle_coverage(masks, segment, channel, tile_shifts);
            }
            let mut bounds = group.bounds.as_slice();
            for spike in &self.spikes {
                while let [bound, remaining @ ..] = bounds
                    && bound.offset <= spike.offset
                {
                    toggle_coverage(masks, bound.segment, bound.channel, tile_shifts);
                    bounds = remaining;
                }
                let row = usize::from(spike.channel);
                let indices = shift_segment(spike.segment, &spike_shifts[row]);
                let mut covering = [0; COPIES_PER_SWEEP];
                for copy in 0..COPIES_PER_SWEEP {
                    covering[copy] = masks[copy][usize::from(indices[copy]) % MASK_SLOTS];
                }
                let accumulator = &mut accumulators[row];
                accumulator.add_masks(covering);
                if accumulator.mask_count == u8::MAX {
                    accumulator.drain_into(&mut self.counts[locate_counts(row)]);
                }
            }
            for (row, accumulator) in accumulators.iter_mut().enumerate() {
                accumulator.drain_into(&mut self.counts[locate_counts(row)]);
            }
        }
    }
}

/// For each bit position and copy, how many of up to 255 masks had the bit set.
#[derive(Clone, Default)]
#[repr(align(64))]
struct BitCounts {
    /// Byte `i` of word `j` counts bit `8 * i + j`.
    words: [PerCopy<u64>; 8],
    mask_count: u8,
}

impl BitCounts {
    #[inline(always)]
    fn add_masks(&mut self, masks: PerCopy<u64>) {
        const LOW_BITS: u64 = 0x0101_0101_0101_0101;
        for (bit, words) in self.words.iter_mut().enumerate() {
            for copy in 0..COPIES_PER_SWEEP {
                words[copy] = words[copy].wrapping_add(masks[copy] >> bit & LOW_BITS);
            }
        }
        self.mask_count += 1;
    }

    /// Adds the counts to `totals`, which has one element for each bit in use, and resets them.
    #[inline(always)]
    fn drain_into(&mut self, totals: &mut [PerCopy<u32>]) {
        for (bit, totals) in totals.iter_mut().enumerate() {
            for (total, word) in totals.iter_mut().zip(self.words[bit % 8]) {
                *total += (word >> (bit / 8 * 8)) as u32 & 0xff;
            }
        }
        *self = Self::default();
    }
}
