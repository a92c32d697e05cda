//! Applies the cleaning steps, in order, to the channels of one segment.

use std::array::from_fn;
use std::ops::Range;

use corral_simd::{Isa, LANES};
use serde::{Deserialize, Serialize};

use super::confound_basis::{ConfoundBasis, compute_dot_product, subtract_projection};
use super::defects::{Defect, DefectKind, extract_defects, list_undefined_runs};
use super::linear_trend::LinearTrend;
use super::running_baseline::RunningBaseline;
use super::spline::Spline;
use super::whole_filter::filter_series;
use crate::cascade::Vector;
use crate::design::Filter;

/// A chunk is at least this many margins long.
const MARGINS_PER_CHUNK: usize = 4;

/// The steps that are the same for every segment. The default does nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CleaningSteps {
    /// For ΔF/F: the length of the running minimum and maximum that give the baseline.
    pub baseline_frames: Option<usize>,
    /// Whether the least-squares line is subtracted.
    pub removes_trend: bool,
    /// The zero-phase filter.
    pub filter: Filter,
    /// At least this many equal raw samples stay equal. So do those of a whole segment.
    pub min_flat_frames: Option<usize>,
    /// If set, a segment that is longer than this is cleaned in chunks. It must then have neither
    /// censored frames nor confounds.
    pub min_chunk_frames: Option<usize>,
}

/// Frames that are cleaned together, counted from the start of their segment.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// The frames that are output.
    pub frames: Range<usize>,
    /// Those frames and their margins, which are the input.
    pub input_frames: Range<usize>,
}

impl CleaningSteps {
    /// Returns whether a cleaned series keeps the level of the raw one.
    pub fn keeps_mean(&self) -> bool {
        self.baseline_frames.is_none() && !self.removes_trend && self.filter.passes_dc
    }

    /// Divides a segment of `frame_count` frames.
    pub fn list_chunks(&self, frame_count: usize) -> Vec<Chunk> {
        let baseline_margin = self
            .baseline_frames
            .map_or(0, RunningBaseline::count_margin_frames);
        let margin = (baseline_margin + self.filter.margin_frames as usize)
            .max(self.min_flat_frames.unwrap_or(0));
        let chunk_frames = match self.min_chunk_frames {
            Some(min_frames) => min_frames.max(MARGINS_PER_CHUNK * margin),
            None => frame_count,
        };
        let create_chunk = |start: usize| Chunk {
            frames: start..frame_count.min(start + chunk_frames),
            input_frames: start.saturating_sub(margin)
                ..frame_count.min(start + chunk_frames + margin),
        };
        let starts = (0..frame_count).step_by(chunk_frames);
        starts.map(create_chunk).collect()
    }
}

/// What [`LANES`] channels carry from one chunk to the next.
pub struct GroupState {
    gains: Vector,
    offsets: Vector,
    trend: LinearTrend,
    /// The last frame of the previous chunk's output.
    previous_frame: Vector,
    /// Whether each lane's ΔF/F is undefined anywhere, because its baseline is not positive.
    pub has_invalid_baseline: [bool; LANES],
}

/// Cleans one group of channels after another.
pub struct SegmentCleaner<'a> {
    steps: &'a CleaningSteps,
    frame_count: usize,
    /// The ascending indices of the censored frames.
    censored: Vec<usize>,
    /// Set if censored frames are interpolated, because a filter needs them.
    spline: Option<Spline>,
    /// The frames from the first retained one to the last.
    trimmed_frames: Range<usize>,
    basis: Vec<[f64; 2]>,
    baseline: Option<RunningBaseline>,
    scratch: Vec<Vector>,
    isa: Isa,
}

impl<'a> SegmentCleaner<'a> {
    /// Creates a cleaner for a segment of `frame_count` frames, at least one of which is not among
    /// the ascending indices `censored`. `basis` is a [`ConfoundBasis::interleave_pairs`].
    pub fn new(
        steps: &'a CleaningSteps,
        frame_count: usize,
        censored: Vec<usize>,
        basis: Vec<[f64; 2]>,
        isa: Isa,
    ) -> Self {
        let mut spline = None;
        let mut trimmed_frames = 0..frame_count;
        if !censored.is_empty() && steps.filter.section_count() > 0 {
            let is_retained = |frame: &usize| censored.binary_search(frame).is_err();
            let knots = Vec::from_iter((0..frame_count).filter(is_retained));
            if knots.len() >= Spline::MIN_KNOT_COUNT {
                trimmed_frames = knots[0]..knots[knots.len() - 1] + 1;
                spline = Some(Spline::new(knots));
            }
        }
        Self {
            steps,
            frame_count,
            censored,
            spline,
            trimmed_frames,
            basis,
            baseline: steps.baseline_frames.map(RunningBaseline::new),
            scratch: Vec::new(),
            isa,
        }
    }

    /// Creates the state of up to [`LANES`] channels, from each one's gain and offset.
    pub fn create_group(&self, calibrations: &[[f64; 2]]) -> GroupState {
        let [gains, offsets] = [0, 1].map(|index| {
            from_fn(|lane| calibrations.get(lane).map_or(1.0, |values| values[index]))
        });
        GroupState {
            gains,
            offsets,
            trend: LinearTrend::new(self.frame_count),
            previous_frame: [0.0; LANES],
            has_invalid_baseline: [false; LANES],
        }
    }

    /// Cleans `confounds` as it would signals, except for ΔF/F, and orthonormalises them. Each has
    /// a finite value for every frame.
    pub fn build_basis(&mut self, confounds: &[&[f64]]) -> ConfoundBasis {
        let mut basis = ConfoundBasis::default();
        for group in confounds.chunks(LANES) {
            let get_frame = |frame: usize| -> Vector {
                from_fn(|lane| group.get(lane).map_or(0.0, |values| values[frame]))
            };
            let mut series = Vec::from_iter((0..self.frame_count).map(get_frame));
            self.apply_linear_steps(&mut series);
            for (lane, confound) in group.iter().enumerate() {
                let cleaned = series.iter().map(|frame| frame[lane]).collect();
                basis.add_confound(cleaned, compute_dot_product(confound, confound).sqrt());
            }
        }
        basis
    }

    /// Adds `chunk` to the group's trend. If there are several chunks, all must be added before any
    /// is cleaned. `series` holds the chunk's raw input frames, and is overwritten.
    pub fn fit_trend(&mut self, chunk: &Chunk, series: &mut [Vector], group: &mut GroupState) {
        self.convert_samples(series, group);
        let frames = &series[chunk.frames.start - chunk.input_frames.start..][..chunk.frames.len()];
        group.trend.add_frames(chunk.frames.start, frames, self.isa);
    }

    /// Replaces the raw input frames of `chunk` in `series` with its cleaned, retained frames. A
    /// group's chunks must be cleaned in order.
    pub fn clean_chunk(&mut self, chunk: &Chunk, series: &mut Vec<Vector>, group: &mut GroupState) {
        let defects = self.convert_samples(series, group);
        let margin = chunk.frames.start - chunk.input_frames.start;
        if chunk.frames.len() == self.frame_count {
            self.apply_linear_steps(series);
            subtract_projection(&self.basis, series, self.isa);
        } else {
            if self.steps.removes_trend {
                let first_index = chunk.input_frames.start;
                group.trend.subtract_from(first_index, series, self.isa);
            }
            self.apply_filter(series);
            series.drain(..margin);
            series.truncate(chunk.frames.len());
        }
        for defect in defects {
            let [start, end] = [defect.frames.start, defect.frames.end].map(|frame| {
                let retained_index = frame - self.censored.partition_point(|&index| index < frame);
                retained_index.saturating_sub(margin).min(series.len())
            });
            let frames = &mut series[start..end];
            let value = match defect.kind {
                DefectKind::Undefined => f64::NAN,
                DefectKind::Flat if defect.frames.start < margin => {
                    group.previous_frame[defect.lane]
                }
                DefectKind::Flat => compute_mean(frames, defect.lane),
            };
            for frame in frames {
                frame[defect.lane] = value;
            }
        }
        group.previous_frame = series[series.len() - 1];
    }

    /// Converts raw samples to finite physical values, or to ΔF/F. Returns their defects.
    fn convert_samples(&mut self, series: &mut [Vector], group: &mut GroupState) -> Vec<Defect> {
        let min_flat_frames = self.steps.min_flat_frames.unwrap_or(usize::MAX);
        let mut defects = extract_defects(series, min_flat_frames.min(self.frame_count), self.isa);
        let GroupState { gains, offsets, .. } = *group;
        self.isa.dispatch_simd(
            #[inline(always)]
            || {
                for frame in &mut *series {
                    for lane in 0..LANES {
                        frame[lane] = frame[lane].mul_add(gains[lane], offsets[lane]);
                    }
                }
            },
        );
        let Some(running) = &mut self.baseline else {
            return defects;
        };
        let baseline = running.compute_baseline(series, self.isa);
        let mut is_valid = [true; LANES];
        for (frame, levels) in series.iter_mut().zip(baseline) {
            for lane in 0..LANES {
                let is_positive = levels[lane] > 0.0;
                let change = (frame[lane] - levels[lane]) / levels[lane];
                frame[lane] = if is_positive { change } else { 0.0 };
                is_valid[lane] &= is_positive;
            }
        }
        for lane in (0..LANES).filter(|&lane| !is_valid[lane]) {
            group.has_invalid_baseline[lane] = true;
            let is_defined = baseline.iter().map(|levels| levels[lane] > 0.0);
            defects.extend(list_undefined_runs(lane, is_defined));
        }
        defects
    }

    /// Interpolates, detrends, filters and censors a whole segment.
    fn apply_linear_steps(&mut self, series: &mut Vec<Vector>) {
        let Some(spline) = &mut self.spline else {
            self.remove_censored(series);
            self.remove_trend(series);
            return self.apply_filter(series);
        };
        spline.interpolate(series, self.isa);
        let trimmed = &mut series[self.trimmed_frames.clone()];
        self.remove_trend(trimmed);
        self.apply_filter(trimmed);
        self.remove_censored(series);
    }

    fn remove_trend(&self, series: &mut [Vector]) {
        if self.steps.removes_trend {
            let mut trend = LinearTrend::new(series.len());
            trend.add_frames(0, series, self.isa);
            trend.subtract_from(0, series, self.isa);
        }
    }

    fn apply_filter(&mut self, series: &mut [Vector]) {
        if self.steps.filter.section_count() > 0 {
            filter_series(&self.steps.filter, series, &mut self.scratch, self.isa);
        }
    }

    fn remove_censored(&self, series: &mut Vec<Vector>) {
        for (earlier_count, &frame) in self.censored.iter().enumerate() {
            let next = self.censored.get(earlier_count + 1);
            let run = frame + 1..next.copied().unwrap_or(self.frame_count);
            series.copy_within(run, frame - earlier_count);
        }
        series.truncate(self.frame_count - self.censored.len());
    }
}

/// Returns the mean of one lane, which is exact if its samples are equal.
fn compute_mean(frames: &[Vector], lane: usize) -> f64 {
    let origin = frames.first().map_or(0.0, |frame| frame[lane]);
    let sum: f64 = frames.iter().map(|frame| frame[lane] - origin).sum();
    origin + sum / frames.len() as f64
}
