//! Each channel's baseline: its typical stored value, estimated while the job is planned.

use anyhow::Result;
use corral_dataset::Recording;

/// A baseline is the median of this many frames at the start of the first segment.
pub const BASELINE_FRAME_COUNT: u64 = 15;

/// Returns each channel's baseline, or 0 for a channel whose first samples are all non-finite.
pub fn estimate_baselines(recording: &Recording) -> Result<Vec<f64>> {
    let shape = recording.dataset.shape();
    // The rows of a list of spikes are not frames.
    let start = recording.info.segments[0].frames.start.min(shape.row_count);
    let end = shape.row_count.min(start + BASELINE_FRAME_COUNT);
    let frames = recording.dataset.read_f64(start..end)?;
    let find_median = |channel: usize| {
        let mut samples: Vec<f64> = frames
            .iter()
            .skip(channel)
            .step_by(shape.column_count)
            .copied()
            .filter(|sample| sample.is_finite())
            .collect();
        samples.sort_by(f64::total_cmp);
        samples.get(samples.len() / 2).copied().unwrap_or(0.0)
    };
    Ok((0..shape.column_count).map(find_median).collect())
}
