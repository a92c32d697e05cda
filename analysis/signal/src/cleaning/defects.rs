//! Runs of raw samples that hold no signal. Cleaning must not turn them into one.

use std::ops::Range;

use corral_simd::{Isa, LANES};

use crate::cascade::Vector;

/// What a [`Defect`] becomes in the cleaned series.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DefectKind {
    /// Equal samples, which stay equal.
    Flat,
    /// NaN.
    Undefined,
}

/// Consecutive samples of one lane.
pub(super) struct Defect {
    pub lane: usize,
    pub frames: Range<usize>,
    pub kind: DefectKind,
}

/// Lists the runs of at least `min_flat_frames` equal samples, and then those of non-finite ones.
/// The latter are replaced with the preceding finite sample, or else with the following one.
pub(super) fn extract_defects(
    series: &mut [Vector],
    min_flat_frames: usize,
    isa: Isa,
) -> Vec<Defect> {
    let mut longest_runs = [0.0; LANES];
    let mut zero_or_nan: Vector = [0.0; LANES];
    isa.dispatch_simd(
        #[inline(always)]
        || (longest_runs, zero_or_nan) = scan_lanes(series),
    );
    let mut defects = Vec::new();
    for lane in (0..LANES).filter(|&lane| longest_runs[lane] >= min_flat_frames as f64) {
        let mut start = 0;
        for run in series.chunk_by(|left, right| left[lane] == right[lane]) {
            if run.len() >= min_flat_frames {
                defects.push(Defect {
                    lane,
                    frames: start..start + run.len(),
                    kind: DefectKind::Flat,
                });
            }
            start += run.len();
        }
    }
    for lane in (0..LANES).filter(|&lane| zero_or_nan[lane].is_nan()) {
        let samples = series.iter().map(|frame| frame[lane]);
        defects.extend(list_undefined_runs(
            lane,
            samples.clone().map(f64::is_finite),
        ));
        let mut finite_samples = samples.filter(|sample| sample.is_finite());
        let mut last_finite = finite_samples.next().unwrap_or(0.0);
        for frame in &mut *series {
            if frame[lane].is_finite() {
                last_finite = frame[lane];
            }
            frame[lane] = last_finite;
        }
    }
    defects
}

/// Lists the runs of frames for which `is_defined` yields false.
pub(super) fn list_undefined_runs(
    lane: usize,
    is_defined: impl Iterator<Item = bool>,
) -> Vec<Defect> {
    let mut defects: Vec<Defect> = Vec::new();
    for (frame, _) in is_defined.enumerate().filter(|(_, flag)| !flag) {
        match defects.last_mut() {
            Some(defect) if defect.frames.end == frame => defect.frames.end += 1,
            _ => defects.push(Defect {
                lane,
                frames: frame..frame + 1,
                kind: DefectKind::Undefined,
            }),
        }
    }
    defects
}

/// Returns each lane's longest run of equal samples, and a value that is NaN if one is not finite.
#[inline(always)]
fn scan_lanes(series: &[Vector]) -> (Vector, Vector) {
    let mut longest_runs = [0.0; LANES];
    let mut runs = [0.0; LANES];
    let mut zero_or_nan: Vector = [0.0; LANES];
    let mut previous = &series[0];
    for frame in series {
        for lane in 0..LANES {
            let is_repeat = frame[lane] == previous[lane];
            runs[lane] = 1.0 + if is_repeat { runs[lane] } else { 0.0 };
        }
        for lane in 0..LANES {
            let is_longer = runs[lane] > longest_runs[lane];
            longest_runs[lane] = if is_longer {
                runs[lane]
            } else {
                longest_runs[lane]
            };
        }
        for lane in 0..LANES {
            zero_or_nan[lane] = frame[lane].mul_add(0.0, zero_or_nan[lane]);
        }
        previous = frame;
    }
    (longest_runs, zero_or_nan)
}
