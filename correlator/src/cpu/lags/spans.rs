//! A lag search of a window that arrives in consecutive spans.
//!
//! It keeps each pair's product at each lag, and not the samples. So a long window need not fit in
//! memory, and a window's last span can be the first of the next window.

use anyhow::Result;
use bytemuck::zeroed_vec;
use corral_simd::{Isa, LANES, Real};

use super::search::{CpuLagCorrelator, Layout, estimate_lag_memory_bytes};
use super::span_merger::{PanelConversion, SpanMerger};
use super::span_summary::SpanSummary;
use crate::backend::ChannelDefect;
use crate::cpu::microkernel::SimdVector;
use crate::device::{CancelCheck, ReadSeries};
use crate::lag_search::{LagPlan, write_overlap_stats};

/// The summaries and conversions of one channel, for each lag.
const CHANNEL_BYTES_PER_LAG: usize = 48;

/// The results of a window's search, as [`LagCorrelator`](crate::LagCorrelator) defines them.
#[derive(Default)]
pub struct LagPeaks {
    /// Each pair's peak correlation.
    pub correlations: Vec<f64>,
    /// The lag of that peak.
    pub lags: Vec<i32>,
    /// The channels that are constant or not finite.
    pub defects: Vec<(usize, ChannelDefect)>,
}

/// Searches windows whose spans have at most the frame count of one [`LagPlan`].
pub struct SpanLagCorrelator {
    correlator: CpuLagCorrelator,
    /// One for each channel of the frames that precede the next span. Empty if there are none.
    summaries: Vec<SpanSummary>,
    /// The products of those frames, indexed by column panel, and then by row and lag.
    products: Vec<Vec<SimdVector<f32>>>,
}

impl SpanLagCorrelator {
    /// Creates a correlator that holds no frames.
    pub fn new(plan: LagPlan, isa: Isa) -> Self {
        Self {
            correlator: CpuLagCorrelator::new(plan, isa),
            summaries: Vec::new(),
            products: count_product_vectors(plan).map(zeroed_vec).collect(),
        }
    }

    /// Returns the memory that a correlator for `plan` uses.
    pub fn estimate_memory_bytes(plan: LagPlan) -> u64 {
        let vector_count: usize = count_product_vectors(plan).sum();
        let channel_bytes = plan.shape.channel_count() * plan.lag_count() * CHANNEL_BYTES_PER_LAG;
        estimate_lag_memory_bytes(plan)
            + (vector_count * size_of::<SimdVector<f32>>() + channel_bytes) as u64
    }

    /// The dimensions of the longest span.
    pub fn plan(&self) -> LagPlan {
        self.correlator.plan
    }

    /// Makes the next span the first of its window.
    pub fn clear(&mut self) {
        self.summaries.clear();
    }

    /// Appends a span, with one of `series` for each channel. They must be longer than the largest lag.
    ///
    /// If `peaks` is given, the span ends its window, whose results are written there. The correlator
    /// then holds only this span. After an error it must be cleared.
    pub fn add_span<V: Real>(
        &mut self,
        series: &[Vec<V>],
        peaks: Option<&mut LagPeaks>,
        check_cancelled: CancelCheck,
    ) -> Result<()> {
        let isa = self.correlator.isa;
        let summarize = |series: &Vec<V>| SpanSummary::new(series, self.plan().max_lag, isa);
        let summaries: Vec<SpanSummary> = series.iter().map(summarize).collect();
        let read_series = |channel: usize, output: &mut [f32]| {
            summaries[channel].write_standardized(&series[channel], output, isa);
        };
        self.merge_span(&summaries, &read_series, peaks, check_cancelled)
    }

    fn merge_span(
        &mut self,
        summaries: &[SpanSummary],
        read_series: ReadSeries,
        peaks: Option<&mut LagPeaks>,
        check_cancelled: CancelCheck,
    ) -> Result<()> {
        let plan = self.plan();
        let mut merged = summaries.to_vec();
        for (summary, earlier) in merged.iter_mut().zip(&self.summaries) {
            *summary = earlier.concatenate(summary);
        }
        let panels = self.summaries.chunks(LANES).zip(summaries.chunks(LANES));
        let conversions = panels
            .zip(merged.chunks(LANES))
            .map(|((earlier, later), merged)| PanelConversion::new(earlier, later, merged))
            .collect();
        let is_last_span = peaks.is_some();
        let mut merger =
            SpanMerger::new(plan.max_lag, conversions, is_last_span, &mut self.products);
        let Some(peaks) = peaks else {
            self.summaries = merged;
            return self.correlator.search_panels(
                read_series,
                Some(&mut merger),
                &mut [],
                &mut [],
                check_cancelled,
            );
        };

        self.summaries = summaries.to_vec();
        peaks.defects.clear();
        for (channel, summary) in merged.iter().enumerate() {
            peaks
                .defects
                .extend(summary.find_defect().map(|defect| (channel, defect)));
            let scale = summary.compute_scale();
            let get_end_sample = |is_tail: bool, distance: usize| {
                let samples = if is_tail {
                    &summary.tail
                } else {
                    &summary.head
                };
                summary.center_sample(samples[distance]) * scale
            };
            let sums = [0.0, f64::from(scale > 0.0)];
            let stats = self.correlator.get_overlap_stats(channel / LANES);
            write_overlap_stats(
                summary.frame_count,
                sums,
                get_end_sample,
                channel % LANES,
                stats,
            );
        }
        peaks.correlations.resize(plan.shape.pair_count(), 0.0);
        peaks.lags.resize(plan.shape.pair_count(), 0);
        self.correlator.search_panels(
            read_series,
            Some(&mut merger),
            &mut peaks.correlations,
            &mut peaks.lags,
            check_cancelled,
        )
    }
}

/// Yields, for each panel, the number of vectors of its products as a column panel.
fn count_product_vectors(plan: LagPlan) -> impl Iterator<Item = usize> {
    let layout = Layout::new(plan);
    (0..layout.column_panels.end).map(move |panel| {
        if panel < layout.column_panels.start {
            return 0;
        }
        layout.row_panel_count.min(panel + 1) * LANES * plan.lag_count()
    })
}
