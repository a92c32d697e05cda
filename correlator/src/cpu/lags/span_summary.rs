//! What a lag search keeps of one channel's samples in a span of frames.

use corral_simd::{Isa, Real};

use crate::backend::ChannelDefect;
use crate::series_sums::sum_terms;

/// The moments of a series, and the samples at both of its ends.
#[derive(Clone)]
pub(crate) struct SpanSummary {
    pub frame_count: usize,
    /// The mean, minus the first sample. That makes a constant series exactly zero.
    mean_shift: f64,
    /// The sum of squares about the mean.
    square_sum: f64,
    /// The first `max_lag + 1` samples.
    pub head: Vec<f64>,
    /// As many of the last samples, in reverse order.
    pub tail: Vec<f64>,
}

impl SpanSummary {
    /// `series` must be longer than `max_lag`.
    pub fn new<V: Real>(series: &[V], max_lag: usize, isa: Isa) -> Self {
        let first: f64 = series[0].into();
        let mut mean_shift = 0.0;
        let mut square_sum = 0.0;
        isa.dispatch_simd(
            #[inline(always)]
            || {
                let mean = sum_terms(series, |value| value - first) / series.len() as f64;
                let center = |value: f64| value - first - mean;
                square_sum = sum_terms(series, |value| center(value) * center(value));
                mean_shift = mean;
            },
        );
        let samples = series.iter().map(|&sample| sample.into());
        Self {
            frame_count: series.len(),
            mean_shift,
            square_sum,
            head: samples.clone().take(max_lag + 1).collect(),
            tail: samples.rev().take(max_lag + 1).collect(),
        }
    }

    /// Returns the summary of this span followed by `later`.
    pub fn concatenate(&self, later: &Self) -> Self {
        let frame_count = self.frame_count + later.frame_count;
        let mean_difference = later.subtract_mean_of(self);
        let mean_change = mean_difference * later.frame_count as f64 / frame_count as f64;
        let between_spans = mean_difference * mean_change * self.frame_count as f64;
        Self {
            frame_count,
            mean_shift: self.mean_shift + mean_change,
            square_sum: self.square_sum + later.square_sum + between_spans,
            head: self.head.clone(),
            tail: later.tail.clone(),
        }
    }

    /// Returns this span's mean minus that of `other`.
    pub fn subtract_mean_of(&self, other: &Self) -> f64 {
        (self.head[0] - other.head[0]) + (self.mean_shift - other.mean_shift)
    }

    /// Returns `sample` minus the mean.
    pub fn center_sample(&self, sample: f64) -> f64 {
        sample - self.head[0] - self.mean_shift
    }

    /// Returns the norm about the mean.
    pub fn compute_norm(&self) -> f64 {
        self.square_sum.sqrt()
    }

    /// Returns the reciprocal of the norm, or 0 if the series has a defect.
    pub fn compute_scale(&self) -> f64 {
        match self.find_defect() {
            Some(_) => 0.0,
            None => self.compute_norm().recip(),
        }
    }

    /// Returns the reason why the series cannot be standardized, if there is one.
    pub fn find_defect(&self) -> Option<ChannelDefect> {
        if self.square_sum == 0.0 {
            Some(ChannelDefect::Constant)
        } else if self.square_sum.is_finite() {
            None
        } else {
            Some(ChannelDefect::NonFinite)
        }
    }

    /// Writes the summarized `series` with zero mean and unit norm, followed by zeros.
    pub fn write_standardized<V: Real>(&self, series: &[V], output: &mut [f32], isa: Isa) {
        let first = self.head[0];
        let mean_shift = self.mean_shift;
        let scale = self.compute_scale();
        let (targets, padding) = output.split_at_mut(series.len());
        isa.dispatch_simd(
            #[inline(always)]
            || {
                for (target, &sample) in targets.iter_mut().zip(series) {
                    *target = ((sample.into() - first - mean_shift) * scale) as f32;
                }
            },
        );
        padding.fill(0.0);
    }
}
