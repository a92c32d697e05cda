//! Spearman's r of 16-bit samples, which are ranked without conversion to floats or transposition.
//!
//! The results have the same bytes as those of a [`SignalWindow`](crate::SignalWindow).

use std::ops::Range;

use anyhow::Result;
use corral_common::TileShape;
use corral_correlator::{
    BackendSample, CancelCheck, Device, FrameReader, Precision, split_into_blocks,
};
use corral_simd::{Isa, LANES, PanelBuffer};

use crate::options::ResolvedMeasure;
use crate::panel_ranker::{MAX_PANEL_FRAMES, PanelRanker};
use crate::rank_table::{Histogram, RankTable};
use crate::window_data::{CancellableReader, GramCorrelator, WindowData};

/// The number of frames of a short window that are read at a time.
const READ_BLOCK_FRAMES: usize = 256;

/// One window of a measure for which [`ResolvedMeasure::is_plain_rank_correlation`] is true.
pub struct RankedWindow {
    isa: Isa,
    shape: TileShape,
    frame_count: u64,
    /// The ranks of a short window, which fit in 16 bits.
    short_ranks: PanelBuffer<i16>,
    panel_ranker: PanelRanker,
    short_correlator: GramCorrelator<i16>,
    /// The ranks of a long window's values.
    rank_table: RankTable,
    long_correlator: GramCorrelator<f32>,
    /// A long window is correlated while it is read.
    long_correlations: Vec<f64>,
}

impl RankedWindow {
    /// Creates an empty window for the whole matrix of `channel_count` channels.
    pub fn new(
        measure: &ResolvedMeasure,
        channel_count: usize,
        device: &dyn Device,
        isa: Isa,
    ) -> Self {
        let precision = Precision {
            zero_offset: 0,
            uses_f64: measure.needs_f64(),
        };
        let float_backend = f32::create_backend(device, precision, isa);
        Self {
            isa,
            shape: channel_count.into(),
            frame_count: 0,
            short_ranks: PanelBuffer::new(channel_count),
            panel_ranker: PanelRanker::new(),
            short_correlator: GramCorrelator::new(device.create_integer_backend(), channel_count),
            rank_table: RankTable::default(),
            long_correlator: GramCorrelator::new(float_backend, channel_count),
            long_correlations: Vec::new(),
        }
    }

    /// Returns the memory for the ranks of windows of up to `frame_count` frames.
    pub fn estimate_memory_bytes(channel_count: usize, frame_count: u64) -> u64 {
        let mut bytes_per_channel = frame_count.min(MAX_PANEL_FRAMES) as usize * size_of::<i16>();
        if frame_count > MAX_PANEL_FRAMES {
            bytes_per_channel += size_of::<Histogram>();
        }
        (channel_count.next_multiple_of(LANES) * bytes_per_channel) as u64
    }

    /// Makes later windows hold only the channels of a tile with this `shape`.
    pub fn select_shape(&mut self, shape: TileShape) {
        if shape != self.shape {
            self.shape = shape;
            self.short_ranks = PanelBuffer::new(shape.channel_count());
            self.short_correlator.select_shape(shape);
            self.long_correlator.select_shape(shape);
        }
    }

    /// Replaces the window with `frames` of `reader`. A long window is read twice.
    pub fn load_frames(
        &mut self,
        reader: &mut dyn FrameReader<i16>,
        frames: Range<u64>,
    ) -> Result<()> {
        let channel_count = self.shape.channel_count();
        self.frame_count = frames.end - frames.start;
        if self.frame_count > MAX_PANEL_FRAMES {
            let mut ranks = self.rank_table.rank_frames(reader, frames, channel_count)?;
            self.long_correlations.resize(self.shape.pair_count(), 0.0);
            return self.long_correlator.correlate_frames(
                &mut ranks,
                self.frame_count,
                &mut self.long_correlations,
            );
        }
        self.short_ranks
            .keep_last_frames(0, self.frame_count as usize);
        for block in split_into_blocks(frames, READ_BLOCK_FRAMES) {
            self.short_ranks
                .push_frames(reader.read_frames(block)?, self.isa);
        }
        for (index, panel) in self.short_ranks.iterate_panels().enumerate() {
            let lane_count = LANES.min(channel_count - index * LANES);
            self.panel_ranker
                .replace_with_ranks(panel, lane_count, self.isa);
        }
        Ok(())
    }
}

impl WindowData for RankedWindow {
    fn shape(&self) -> TileShape {
        self.shape
    }

    fn frame_count(&self) -> u64 {
        self.frame_count
    }

    /// The measure has no surrogates and no lags, so every shift is 0.
    fn compute_products(
        &mut self,
        _shifts: &[u64],
        values: &mut [f64],
        _lags: &mut [i32],
        check_cancelled: CancelCheck,
    ) -> Result<()> {
        if self.frame_count > MAX_PANEL_FRAMES {
            values.copy_from_slice(&self.long_correlations);
            return Ok(());
        }
        let mut reader = CancellableReader {
            reader: PanelReader {
                panels: &self.short_ranks,
                frames: Vec::new(),
                isa: self.isa,
            },
            check_cancelled,
        };
        self.short_correlator
            .correlate_frames(&mut reader, self.frame_count, values)
    }
}

/// Presents panels as time-major frames.
struct PanelReader<'a> {
    panels: &'a PanelBuffer<i16>,
    frames: Vec<i16>,
    isa: Isa,
}

impl FrameReader<i16> for PanelReader<'_> {
    fn read_frames(&mut self, span: Range<u64>) -> Result<&[i16]> {
        let frames = span.start as usize..span.end as usize;
        Ok(self.panels.copy_frames(frames, &mut self.frames, self.isa))
    }
}
