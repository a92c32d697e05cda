//! The implementation of [`LagCorrelator`] for the CPU, by the method of [`crate::lag_search`].
//!
//! Channels are transformed one panel of 16 at a time, from the last to the first. The column
//! spectra are kept for the whole window. The row spectra are kept only for one *band* of a few
//! panels, and stay in the cache while the band is multiplied with every column panel.

use std::ops::Range;

use anyhow::Result;
use bytemuck::zeroed_vec;
use corral_simd::batched_fft::{ComplexVector, Fft};
use corral_simd::{Isa, LANES};

use super::cross_spectra::{CrossSpectra, get_cross_spectrum_stride};
use super::peak_search::PeakSearch;
use super::span_merger::SpanMerger;
use super::spectra::{PanelTransform, SpectrumKind};
use crate::cpu::microkernel::count_panels;
use crate::device::{CancelCheck, LagCorrelator, ReadSeries};
use crate::lag_search::{LagPlan, OverlapStats, compute_overlap_stats};

const MAX_BAND_PANELS: usize = 4;
/// The limit for a band's spectra and cross-spectra, unless it has only one panel.
const MAX_BAND_BYTES: usize = 12 << 20;

/// The panels and the buffer lengths of a search.
pub(super) struct Layout {
    pub row_panel_count: usize,
    pub column_panels: Range<usize>,
    band_panel_count: usize,
    /// The vectors in the spectra of one panel.
    panel_len: usize,
    /// The vectors in the cross-spectra of one band with one column panel.
    cross_spectra_len: usize,
    /// The samples of one channel, with zeros before and after them to fill every block.
    padded_frame_count: usize,
}

impl Layout {
    pub fn new(plan: LagPlan) -> Self {
        let panel_count = count_panels(plan.shape.channel_count());
        let row_block_panels = plan.shape.row_block_len().map(count_panels);
        let row_panel_count = row_block_panels.unwrap_or(panel_count);
        let panel_len = plan.bin_count() * plan.block_count();
        let panel_pair_len = LANES * get_cross_spectrum_stride(plan);
        let bytes_per_panel = (panel_len + panel_pair_len) * size_of::<ComplexVector>();
        let band_panel_count = (MAX_BAND_BYTES / bytes_per_panel)
            .min(row_panel_count)
            .clamp(1, MAX_BAND_PANELS);
        Self {
            row_panel_count,
            column_panels: row_block_panels.unwrap_or(0)..panel_count,
            band_panel_count,
            panel_len,
            cross_spectra_len: band_panel_count * panel_pair_len,
            padded_frame_count: plan.block_count() * plan.block_frames() + 3 * plan.max_lag,
        }
    }
}

/// Returns the memory that a CPU correlator for `plan` uses.
pub fn estimate_lag_memory_bytes(plan: LagPlan) -> u64 {
    let layout = Layout::new(plan);
    let spectra_len = (layout.band_panel_count + layout.column_panels.len()) * layout.panel_len;
    // The FFT's tables are smaller than one more spectrum.
    let vector_count = spectra_len + layout.cross_spectra_len + plan.bin_count();
    let stats_count = layout.column_panels.end * plan.lag_count();
    let sample_count = LANES * layout.padded_frame_count;
    (vector_count * size_of::<ComplexVector>()
        + stats_count * size_of::<OverlapStats>()
        + sample_count * size_of::<f32>()) as u64
}

/// The buffers for windows of one length.
pub struct CpuLagCorrelator {
    pub(super) plan: LagPlan,
    layout: Layout,
    pub(super) isa: Isa,
    fft: Fft,
    /// The channels of one panel, each after `max_lag` zeros.
    padded_series: [Vec<f32>; LANES],
    /// Indexed by panel, and then by lag.
    overlap_stats: Vec<OverlapStats>,
    /// Indexed by panel within the band, by frequency bin and by block.
    row_spectra: Vec<ComplexVector>,
    /// Indexed by column panel, by frequency bin and by block.
    column_spectra: Vec<ComplexVector>,
    /// Indexed by row within the band, and then by frequency bin.
    cross_spectra: Vec<ComplexVector>,
}

impl CpuLagCorrelator {
    pub fn new(plan: LagPlan, isa: Isa) -> Self {
        let layout = Layout::new(plan);
        Self {
            plan,
            isa,
            fft: Fft::new(plan.bin_count()),
            padded_series: std::array::from_fn(|_| vec![0.0; layout.padded_frame_count]),
            overlap_stats: zeroed_vec(layout.column_panels.end * plan.lag_count()),
            row_spectra: zeroed_vec(layout.band_panel_count * layout.panel_len),
            column_spectra: zeroed_vec(layout.column_panels.len() * layout.panel_len),
            cross_spectra: zeroed_vec(layout.cross_spectra_len),
            layout,
        }
    }

    /// Returns the statistics of `panel` at each lag.
    pub(super) fn get_overlap_stats(&mut self, panel: usize) -> &mut [OverlapStats] {
        let lag_count = self.plan.lag_count();
        &mut self.overlap_stats[panel * lag_count..][..lag_count]
    }

    /// Reads the channels of `panel` and, if they are a whole window, computes their statistics.
    /// Lanes past the last channel keep stale values, which affect no pair.
    fn load_panel(&mut self, panel: usize, read_series: ReadSeries, is_whole_window: bool) {
        let plan = self.plan;
        let stats = &mut self.overlap_stats[panel * plan.lag_count()..][..plan.lag_count()];
        let channels = panel * LANES..plan.shape.channel_count();
        for (channel, padded_series) in channels.zip(&mut self.padded_series) {
            let series = &mut padded_series[plan.max_lag..][..plan.frame_count];
            read_series(channel, series);
            if is_whole_window {
                self.isa.dispatch_simd(
                    #[inline(always)]
                    || compute_overlap_stats(series, channel % LANES, stats),
                );
            }
        }
    }

    /// Computes one kind of spectra of `panel`, which must be loaded.
    fn transform_panel(&mut self, panel: usize, kind: SpectrumKind) {
        let layout = &self.layout;
        let (spectra, index) = match kind {
            SpectrumKind::Row => (&mut self.row_spectra, panel % layout.band_panel_count),
            SpectrumKind::Column => (&mut self.column_spectra, panel - layout.column_panels.start),
        };
        self.isa.run_kernel(PanelTransform {
            plan: self.plan,
            kind,
            fft: &self.fft,
            padded_series: &self.padded_series,
            // The cross-spectra are not in use between bands.
            scratch: &mut self.cross_spectra,
            spectra: &mut spectra[index * layout.panel_len..][..layout.panel_len],
        });
    }

    /// Finds the peaks between the band that starts at `first_row_panel` and `column_panel`.
    fn search_band(
        &mut self,
        first_row_panel: usize,
        column_panel: usize,
        merger: Option<&mut SpanMerger>,
        correlations: &mut [f64],
        lags: &mut [i32],
    ) {
        let layout = &self.layout;
        let row_panel_end = (first_row_panel + layout.band_panel_count)
            .min(layout.row_panel_count)
            .min(column_panel + 1);
        let row_end = (row_panel_end * LANES).min(self.plan.shape.channel_count() - 1);
        let rows = first_row_panel * LANES..row_end;
        let column_start = (column_panel - layout.column_panels.start) * layout.panel_len;
        self.isa.run_kernel(CrossSpectra {
            plan: self.plan,
            row_count: rows.len(),
            row_spectra: &self.row_spectra,
            column_spectra: &self.column_spectra[column_start..][..layout.panel_len],
            cross_spectra: &mut self.cross_spectra,
        });
        self.isa.run_kernel(PeakSearch {
            plan: self.plan,
            rows,
            column_panel,
            fft: &self.fft,
            cross_spectra: &mut self.cross_spectra,
            overlap_stats: &self.overlap_stats,
            merger,
            correlations,
            lags,
        });
    }

    /// Finds the peaks of all pairs. With a `merger`, the series are one span of the window, and the
    /// caller must have written the overlap statistics.
    pub(super) fn search_panels(
        &mut self,
        read_series: ReadSeries,
        mut merger: Option<&mut SpanMerger>,
        correlations: &mut [f64],
        lags: &mut [i32],
        check_cancelled: CancelCheck,
    ) -> Result<()> {
        let column_panels = self.layout.column_panels.clone();
        for panel in (0..column_panels.end).rev() {
            check_cancelled()?;
            self.load_panel(panel, read_series, merger.is_none());
            if column_panels.contains(&panel) {
                self.transform_panel(panel, SpectrumKind::Column);
            }
            if panel >= self.layout.row_panel_count {
                continue;
            }
            self.transform_panel(panel, SpectrumKind::Row);
            if panel.is_multiple_of(self.layout.band_panel_count) {
                for column_panel in panel.max(column_panels.start)..column_panels.end {
                    check_cancelled()?;
                    self.search_band(
                        panel,
                        column_panel,
                        merger.as_deref_mut(),
                        correlations,
                        lags,
                    );
                }
            }
        }
        Ok(())
    }
}

impl LagCorrelator for CpuLagCorrelator {
    fn find_peak_correlations(
        &mut self,
        read_series: ReadSeries,
        correlations: &mut [f64],
        lags: &mut [i32],
        check_cancelled: CancelCheck,
    ) -> Result<()> {
        self.search_panels(read_series, None, correlations, lags, check_cancelled)
    }
}
