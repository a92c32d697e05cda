//! Ranks a long window of 16-bit samples in two passes, without keeping its samples.

use std::ops::Range;

use anyhow::Result;
use corral_correlator::{FrameReader, split_into_blocks};
use corral_simd::LANES;

use crate::ranker::replace_counts_with_ranks;

/// One bin for each 16-bit value, and one more cache line so that channels use different cache sets.
pub(crate) type Histogram = [u32; (1 << 16) + 16];

/// Frames that are processed for one group of channels before the next, so that its bins stay in L1.
const BLOCK_FRAMES: usize = 512;

/// The rank of every 16-bit value in each channel of one window.
#[derive(Default)]
pub(crate) struct RankTable {
    /// Each bin holds the bits of an `f32` rank, once the samples are counted.
    histograms: Vec<Histogram>,
    /// The latest ranks that were read.
    ranks: Vec<f32>,
}

impl RankTable {
    /// Counts the samples of `frames`. Returns a reader of their ranks, which reads them again.
    pub fn rank_frames<'a>(
        &'a mut self,
        reader: &'a mut dyn FrameReader<i16>,
        frames: Range<u64>,
        channel_count: usize,
    ) -> Result<impl FrameReader<f32>> {
        self.histograms.clear();
        self.histograms.reserve_exact(channel_count);
        self.histograms.resize(channel_count, [0; _]);
        for block in split_into_blocks(frames.clone(), BLOCK_FRAMES) {
            let samples = reader.read_frames(block)?;
            for (group, histograms) in self.histograms.chunks_mut(LANES).enumerate() {
                for frame in samples.chunks_exact(channel_count) {
                    for (histogram, &sample) in histograms.iter_mut().zip(&frame[group * LANES..]) {
                        histogram[find_bin(sample)] += 1;
                    }
                }
            }
        }
        let frame_count = (frames.end - frames.start) as usize;
        for histogram in &mut self.histograms {
            replace_counts_with_ranks(histogram, frame_count, |rank| (rank as f32).to_bits());
        }
        Ok(RankReader {
            table: self,
            reader,
            first_frame: frames.start,
        })
    }
}

/// Reads ranks. Its frames are counted from the start of the window.
struct RankReader<'a> {
    table: &'a mut RankTable,
    reader: &'a mut dyn FrameReader<i16>,
    first_frame: u64,
}

impl FrameReader<f32> for RankReader<'_> {
    fn read_frames(&mut self, span: Range<u64>) -> Result<&[f32]> {
        let RankTable { histograms, ranks } = &mut *self.table;
        let channel_count = histograms.len();
        let samples = self
            .reader
            .read_frames(self.first_frame + span.start..self.first_frame + span.end)?;
        ranks.resize(samples.len(), 0.0);
        for (group, histograms) in histograms.chunks(LANES).enumerate() {
            let frames = samples.chunks_exact(channel_count);
            for (frame, targets) in frames.zip(ranks.chunks_exact_mut(channel_count)) {
                let columns = histograms.iter().zip(&frame[group * LANES..]);
                for ((histogram, &sample), target) in columns.zip(&mut targets[group * LANES..]) {
                    *target = f32::from_bits(histogram[find_bin(sample)]);
                }
            }
        }
        Ok(ranks)
    }
}

fn find_bin(sample: i16) -> usize {
    sample.abs_diff(i16::MIN).into()
}
