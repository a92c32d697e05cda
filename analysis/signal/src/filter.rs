//! Zero-phase filtering, equivalent to `scipy.signal.sosfiltfilt`, vectorized across channels.
//!
//! The backward pass needs the output of the forward pass, which does not fit in a cache if the
//! margins are long. A long block is therefore divided into *batches*, and
//! [`ZeroPhaseFilter::settle_block`] finds only the state with which each pass enters each batch. From
//! those states, [`ZeroPhaseFilter::filter_frames`] computes any part of the output.

use std::array::from_fn;
use std::collections::BTreeMap;
use std::ops::Range;

use corral_simd::{CACHE_LINE_BYTES, Isa, LANES};
use serde::{Deserialize, Serialize};

use crate::batch_grid::BatchGrid;
use crate::batch_response::{BatchResponse, BatchSummary};
use crate::cascade::{CHUNK_FRAMES, CascadeState, Direction, Vector};
use crate::channel_group::ChannelGroup;
use crate::design::Filter;
use crate::raw_sample::RawSample;

/// The length of a batch, unless the filter's padding is longer.
const BATCH_FRAMES: usize = 512;

/// The conversion of one channel's filtered samples to output: `(sample - baseline) * gain`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ChannelScale {
    /// The channel's typical raw value. Subtracting it preserves precision in `f32`.
    pub baseline: f64,
    /// Physical units per raw unit.
    pub gain: f64,
    /// The value to add to the output to obtain the physical value.
    pub physical_offset: f64,
}

/// Consecutive raw frames of a recording.
#[derive(Clone, Copy)]
pub struct InputFrames<'a, T> {
    /// The samples, in time-major order.
    pub samples: &'a [T],
    /// The index of the first of them in the recording.
    pub first_frame: u64,
}

impl<'a, T> InputFrames<'a, T> {
    /// Returns the samples from the start of `frame` on.
    fn skip_to(&self, frame: u64, channel_count: usize) -> &'a [T] {
        &self.samples[(frame - self.first_frame) as usize * channel_count..]
    }
}

/// The vectors of the batch that is being filtered.
#[derive(Default)]
struct Scratch(Vec<Vector>);

impl Scratch {
    /// Returns `count` vectors, each of which starts a cache line: others take twice as long to store.
    fn get_vectors(&mut self, count: usize) -> &mut [Vector] {
        if self.0.len() <= count {
            self.0.resize(count + 1, [0.0; LANES]);
        }
        let values = self.0.as_flattened_mut();
        let aligned_start = values.as_ptr().align_offset(CACHE_LINE_BYTES) % LANES;
        &mut values[aligned_start..].as_chunks_mut().0[..count]
    }
}

/// The states of both passes over one group of channels.
#[derive(Clone)]
struct GroupState {
    group: ChannelGroup,
    /// The values that replace non-finite samples.
    last_finite: Vector,
    forward: CascadeState,
    backward: CascadeState,
}

/// The states from which any frames of one block can be filtered.
pub struct SettledBlock {
    grid: BatchGrid,
    /// The index of the first batch that has output.
    first_batch: usize,
    /// For each batch that has output, the states with which the passes enter it.
    checkpoints: Vec<Vec<GroupState>>,
}

impl SettledBlock {
    /// Returns the frames from which `output_frames` are computed.
    pub fn find_input_frames(&self, output_frames: &Range<u64>) -> Range<u64> {
        let batches = self.grid.find_batches(output_frames);
        self.grid.find_boundary(batches.start)..self.grid.find_boundary(batches.end)
    }
}

impl Filter {
    /// Returns the size of the states, or of the summaries, of the batches in `frame_count` frames.
    pub fn estimate_state_bytes(&self, frame_count: u64, channel_count: usize) -> u64 {
        let batch_count = self.divide_frames(0..frame_count).batch_count + 1;
        let state_bytes = size_of::<GroupState>() + 4 * self.sections.len() * size_of::<Vector>();
        (batch_count * channel_count.div_ceil(LANES) * state_bytes) as u64
    }

    /// Returns whether a block of `frame_count` frames, including its margins, costs as much to
    /// filter in part as in full.
    pub fn is_single_batch(&self, frame_count: u64) -> bool {
        self.divide_frames(0..frame_count).batch_count == 1
    }

    fn get_batch_frames(&self) -> usize {
        BATCH_FRAMES.max(self.padding_frames() + 1)
    }

    fn divide_frames(&self, frames: Range<u64>) -> BatchGrid {
        BatchGrid::new(frames, self.get_batch_frames() as u64)
    }
}

/// One thread's filter of the channels of one recording.
///
/// A non-finite sample is replaced with the preceding finite one in its block and margins, or with
/// the first finite one if none precedes it, so that it does not propagate.
pub struct ZeroPhaseFilter<'a> {
    filter: &'a Filter,
    /// One for each channel.
    scales: Vec<ChannelScale>,
    isa: Isa,
    scratch: Scratch,
    /// Measured when the first block with several batches is settled.
    response: Option<BatchResponse>,
    /// The summaries of the latest block's batches, by first frame and first channel. They save
    /// time in the next block, and never affect a result.
    summaries: BTreeMap<(u64, usize), BatchSummary>,
}

impl<'a> ZeroPhaseFilter<'a> {
    /// Creates a filter for frames that have one sample for each of `scales`.
    pub fn new(filter: &'a Filter, scales: Vec<ChannelScale>, isa: Isa) -> Self {
        Self {
            filter,
            scales,
            isa,
            scratch: Scratch::default(),
            response: None,
            summaries: BTreeMap::new(),
        }
    }

    /// The scale of each channel.
    pub fn scales(&self) -> &[ChannelScale] {
        &self.scales
    }

    /// Prepares to output the frames of `block`, which must not be empty. `input` is the block and
    /// its margins.
    pub fn settle_block<T: RawSample>(
        &mut self,
        input: InputFrames<T>,
        block: &Range<u64>,
    ) -> SettledBlock {
        let frame_count = (input.samples.len() / self.scales.len()) as u64;
        let frames = input.first_frame..input.first_frame + frame_count;
        self.summaries
            .retain(|(start, _), _| frames.contains(start));
        let grid = self.filter.divide_frames(frames);
        let output_batches = grid.find_batches(block);
        let mut settled = SettledBlock {
            grid,
            first_batch: output_batches.start,
            checkpoints: Vec::new(),
        };
        self.record_forward_states(input, &mut settled);
        self.record_backward_states(input, &mut settled);
        settled.checkpoints.truncate(output_batches.len());
        settled
    }

    /// Replaces `output` with one in every `step` of the filtered `output_frames` of `block`. `input`
    /// must include [`SettledBlock::find_input_frames`].
    pub fn filter_frames<T: RawSample>(
        &mut self,
        block: &SettledBlock,
        input: InputFrames<T>,
        output_frames: Range<u64>,
        step: usize,
        output: &mut Vec<f32>,
    ) {
        let channel_count = self.scales.len();
        let count_rows_before = |frame: u64| {
            let clamped = frame
                .min(output_frames.end)
                .saturating_sub(output_frames.start);
            (clamped as usize).div_ceil(step)
        };
        let row_count = count_rows_before(output_frames.end);
        output.resize(row_count * channel_count, 0.0);
        if row_count == 0 {
            return;
        }
        let first = output_frames.start;
        let last = first + ((row_count - 1) * step) as u64;
        for index in block.grid.find_batches(&(first..last + 1)) {
            let batch = block.grid.locate_batch(index);
            let first_frame = batch.start.max(first);
            for checkpoint in &block.checkpoints[index - block.first_batch] {
                let mut state = checkpoint.clone();
                let filtered = self.filter_forward(input, &block.grid, index, &mut state);
                let vectors = &mut self.scratch.get_vectors(filtered.end)[filtered]
                    [(first_frame - batch.start) as usize..];
                let mut output_scales = None;
                // Each chunk is stored while it is in L1.
                for (index, chunk) in vectors.chunks_mut(CHUNK_FRAMES).enumerate().rev() {
                    let chunk_start = first_frame + (index * CHUNK_FRAMES) as u64;
                    let rows = [chunk_start, chunk_start + chunk.len() as u64]
                        .map(|frame| count_rows_before(frame.min(batch.end)));
                    let targets = &mut output[rows[0] * channel_count..rows[1] * channel_count];
                    let prefetcher = state.group.create_prefetcher(targets);
                    let sections = &self.filter.sections;
                    state
                        .backward
                        .filter_and_prefetch(sections, chunk, prefetcher, self.isa);
                    if targets.is_empty() {
                        continue;
                    }
                    let scales = *output_scales.get_or_insert_with(|| {
                        state.compute_output_scales(self.filter, &self.scales)
                    });
                    let skipped_count = (first + (rows[0] * step) as u64 - chunk_start) as usize;
                    let selected = chunk[skipped_count..]
                        .iter()
                        .step_by(step)
                        .take(rows[1] - rows[0]);
                    state.store_frames(selected, scales, targets, self.isa);
                }
            }
        }
    }

    /// Adds a checkpoint with the forward states for every batch from the first with output.
    fn record_forward_states<T: RawSample>(
        &mut self,
        input: InputFrames<T>,
        block: &mut SettledBlock,
    ) {
        let section_count = self.filter.sections.len();
        let create_state = |group: ChannelGroup| GroupState {
            group,
            last_finite: group.find_first_finite(input.samples),
            forward: CascadeState::new(Direction::Forward, section_count),
            backward: CascadeState::new(Direction::Backward, section_count),
        };
        let mut states: Vec<GroupState> = ChannelGroup::iterate_all(self.scales.len())
            .map(create_state)
            .collect();
        for index in 0..block.grid.batch_count - 1 {
            if index >= block.first_batch {
                block.checkpoints.push(states.clone());
            }
            for state in &mut states {
                if index == 0 {
                    self.filter_forward(input, &block.grid, index, state);
                } else {
                    self.skip_forward(input, block.grid.locate_batch(index), state);
                }
            }
        }
        block.checkpoints.push(states);
    }

    /// Completes the checkpoints with the backward states.
    fn record_backward_states<T: RawSample>(
        &mut self,
        input: InputFrames<T>,
        block: &mut SettledBlock,
    ) {
        for index in (block.first_batch + 1..block.grid.batch_count).rev() {
            let start = block.grid.find_boundary(index);
            let (earlier, later) = block.checkpoints.split_at_mut(index - block.first_batch);
            for (state, target) in later[0].iter().zip(&mut earlier[earlier.len() - 1]) {
                let mut state = state.clone();
                if index + 1 == block.grid.batch_count {
                    let filtered = self.filter_forward(input, &block.grid, index, &mut state);
                    let vectors = &mut self.scratch.get_vectors(filtered.end)[filtered];
                    state
                        .backward
                        .filter_vectors(&self.filter.sections, vectors, self.isa);
                } else {
                    let response = self
                        .response
                        .as_ref()
                        .expect("the forward pass measured it");
                    let summary = &self.summaries[&(start, state.group.channels().start)];
                    response.advance_backward(summary, &state.forward, &mut state.backward);
                }
                target.backward = state.backward;
            }
        }
    }

    /// Advances the forward pass over `batch`, which is neither the first nor the last.
    fn skip_forward<T: RawSample>(
        &mut self,
        input: InputFrames<T>,
        batch: Range<u64>,
        state: &mut GroupState,
    ) {
        let channel_count = self.scales.len();
        let batch_frames = self.filter.get_batch_frames();
        let samples = input.skip_to(batch.start, channel_count);
        let response = self.response.get_or_insert_with(|| {
            BatchResponse::new(&self.filter.sections, batch_frames, self.isa)
        });
        // Where the first frame is not finite, its replacement may differ from the previous block's.
        let mut first_frame = [[0.0; LANES]];
        state.load_frames(&samples[..channel_count], &[], &mut first_frame, self.isa);
        let key = (batch.start, state.group.channels().start);
        let summary = self.summaries.get(&key);
        if summary.is_none_or(|summary| [summary.first_frame] != first_frame) {
            let vectors = self.scratch.get_vectors(batch_frames);
            let upcoming = state.group.select_upcoming_share(samples, batch_frames);
            state.load_frames(samples, upcoming, vectors, self.isa);
            self.summaries
                .insert(key, response.summarize_batch(vectors));
        }
        let summary = &self.summaries[&key];
        state.last_finite = summary.last_frame;
        response.advance_forward(summary, &mut state.forward);
    }

    /// Runs the forward pass over batch `index`. Returns the range of the scratch vectors that holds
    /// its filtered frames, followed by the padding if the batch is the last.
    fn filter_forward<T: RawSample>(
        &mut self,
        input: InputFrames<T>,
        grid: &BatchGrid,
        index: usize,
        state: &mut GroupState,
    ) -> Range<usize> {
        let batch = grid.locate_batch(index);
        let frame_count = (batch.end - batch.start) as usize;
        let padding = self.filter.padding_frames().min(frame_count - 1);
        let leading_count = if index == 0 { padding } else { 0 };
        let is_last = index + 1 == grid.batch_count;
        let trailing_count = if is_last { padding } else { 0 };
        let vectors = self
            .scratch
            .get_vectors(leading_count + frame_count + trailing_count);
        let channel_count = self.scales.len();
        let samples = input.skip_to(batch.start, channel_count);
        let upcoming = state.group.select_upcoming_share(samples, frame_count);
        // Each chunk is filtered while it is in L1. The first and the last have the frames that are
        // reflected.
        let chunk_frames = CHUNK_FRAMES.max(padding + 1);
        let chunk_count = (frame_count / chunk_frames).max(1);
        let mut remaining = &mut vectors[..];
        for index in 0..chunk_count {
            let start = index * chunk_frames;
            let chunk_leading_count = if index == 0 { leading_count } else { 0 };
            let mut end = start + chunk_frames;
            let mut chunk_trailing_count = 0;
            if index + 1 == chunk_count {
                end = frame_count;
                chunk_trailing_count = trailing_count;
            }
            let loaded = chunk_leading_count..chunk_leading_count + end - start;
            let chunk;
            (chunk, remaining) = remaining.split_at_mut(loaded.end + chunk_trailing_count);
            state.load_frames(
                &samples[start * channel_count..],
                upcoming.get(start * LANES..).unwrap_or_default(),
                &mut chunk[loaded],
                self.isa,
            );
            fill_odd_extension(chunk, chunk_leading_count, chunk_trailing_count);
            let prefetcher = state
                .group
                .create_prefetcher(&samples[end * channel_count..frame_count * channel_count]);
            state
                .forward
                .filter_and_prefetch(&self.filter.sections, chunk, prefetcher, self.isa);
        }
        leading_count..vectors.len()
    }
}

impl GroupState {
    /// Returns the factors and the offsets that apply the gains, and restore the passes' origins.
    fn compute_output_scales(&self, filter: &Filter, scales: &[ChannelScale]) -> [Vector; 2] {
        let gain = filter.gain;
        let dc_gain = if filter.passes_dc { 1.0 } else { 0.0 };
        let forward_origin = self.forward.get_origin();
        let backward_origin = self.backward.get_origin();
        let mut factors = [0.0; LANES];
        let mut offsets = [0.0; LANES];
        for (lane, scale) in scales[self.group.channels()].iter().enumerate() {
            let constant = forward_origin[lane] - scale.baseline + gain * backward_origin[lane];
            factors[lane] = gain * gain * scale.gain;
            offsets[lane] = dc_gain * constant * scale.gain;
        }
        [factors, offsets]
    }

    /// Writes `vectors`, converted by [`Self::compute_output_scales`], to `frames`.
    fn store_frames<'a>(
        &self,
        vectors: impl Iterator<Item = &'a Vector>,
        [factors, offsets]: [Vector; 2],
        frames: &mut [f32],
        isa: Isa,
    ) {
        isa.dispatch_simd(
            #[inline(always)]
            || self.group.store_frames(vectors, factors, offsets, frames),
        );
    }

    /// Fills `vectors` with the first frames of `samples`, and prefetches as many of `upcoming`.
    fn load_frames<T: RawSample>(
        &mut self,
        samples: &[T],
        upcoming: &[T],
        vectors: &mut [Vector],
        isa: Isa,
    ) {
        isa.dispatch_simd(
            #[inline(always)]
            || {
                self.group
                    .load_frames(samples, upcoming, &mut self.last_finite, vectors)
            },
        );
    }
}

/// Fills the leading and the trailing vectors with the signal's point reflection about its end.
fn fill_odd_extension(vectors: &mut [Vector], leading_count: usize, trailing_count: usize) {
    let first = leading_count;
    for distance in 1..=leading_count {
        vectors[first - distance] =
            from_fn(|lane| 2.0 * vectors[first][lane] - vectors[first + distance][lane]);
    }
    let last = vectors.len() - 1 - trailing_count;
    for distance in 1..=trailing_count {
        vectors[last + distance] =
            from_fn(|lane| 2.0 * vectors[last][lane] - vectors[last - distance][lane]);
    }
}
