//! Describes the job as a chain of operators, so that the planner can choose which of them run at
//! the recording's store. The costs are rough, and are for one recent core.

use anyhow::Result;
use corral_common::format_count;
use corral_store::Input;

use super::partition_plan::PartitionPlan;
use super::spec::CorrelateSpec;
use super::spectral::compute_record_bytes;
use super::spectral_plan::SpectralPlan;
use super::sums_builder::compute_sums_bytes;
use super::windows::WindowSeries;
use crate::placement::Operator;

const READ_BYTES_PER_SECOND: f64 = 3e9;
const INTEGER_PRODUCTS_PER_SECOND: f64 = 80e9;
const FLOAT_PRODUCTS_PER_SECOND: f64 = 38e9;
/// The time for one sample to pass one biquad section of a filter.
const SECONDS_PER_BIQUAD: f64 = 1e-9;
/// The time to rank or transform one sample, or to search it for spikes.
const SECONDS_PER_TRANSFORM: f64 = 5e-9;
/// The time for one pair of one window, from its sums to the disk.
const SECONDS_PER_PAIR: f64 = 3e-9;
/// Cross-spectra take this many times the products of a plain correlation.
const LAG_PRODUCT_FACTOR: f64 = 4.0;
/// Orthogonalized envelopes take this many times as long.
const ORTHOGONAL_PRODUCT_FACTOR: f64 = 13.0;

/// Lists the operators: read, preprocess if requested, and correlate.
///
/// `plan` must be the one for running every operator at the store.
pub fn list_operators(
    spec: &CorrelateSpec,
    plan: &PartitionPlan,
    input: &Input,
) -> Result<Vec<Operator>> {
    let windows = &plan.windows;
    let window_count = windows.window_count() as f64;
    let max_trial_count = windows
        .series()
        .iter()
        .map(WindowSeries::count_trials)
        .max();
    let window_frames = windows.longest_windowing().length() * max_trial_count.unwrap_or(1) as u64;
    let windowed_frames = window_count * window_frames as f64;
    let covered_frames = windowed_frames.min(windows.count_covered_frames() as f64);
    let channel_count = spec.channel_count as f64;

    let read_fraction = if spec.measure.uses_spikes() {
        1.0
    } else {
        covered_frames / spec.shape.row_count as f64
    };
    let input_bytes = spec.shape.row_count * spec.shape.row_bytes() as u64;
    let mut operators = vec![Operator::new(
        &format!(
            "read {}",
            format_count(spec.channel_count as u64, "channel")
        ),
        read_fraction * input_bytes as f64 / READ_BYTES_PER_SECOND,
        Some((read_fraction * input.estimate_wire_bytes()? as f64) as u64),
    )];

    if let Some(preprocess) = &spec.preprocess {
        // Only the stage that outputs untiled windows can read preprocessed frames.
        let can_push_down = plan.span_sums.is_none()
            && spec.measure.spike_threshold.is_none()
            && spec.surrogate_batch_count == 0
            && spec.tiling.is_none()
            && !spec.measure.kind.is_spectral();
        // Each channel sends its `f32` samples, and six raw values that describe its range in each
        // window.
        let bytes_per_channel = 4.0 * covered_frames / preprocess.decimation as f64
            + 6.0 * window_count * spec.shape.dtype.size_bytes() as f64;
        let mut seconds_per_sample =
            SECONDS_PER_BIQUAD * (preprocess.filter.section_count() + 1) as f64;
        if preprocess.envelope.is_some() {
            seconds_per_sample += SECONDS_PER_TRANSFORM / preprocess.decimation as f64;
        }
        operators.push(Operator::new(
            "condition",
            covered_frames * spec.shape.column_count as f64 * seconds_per_sample,
            can_push_down.then_some((channel_count * bytes_per_channel) as u64),
        ));
    }

    if let Some(spectral) = &spec.spectral {
        operators.push(describe_transform(spec, spectral, windowed_frames));
        return Ok(operators);
    }
    let raw_frames = if spec.measure.is_additive() {
        covered_frames
    } else {
        windowed_frames
    };
    operators.push(describe_correlation(
        spec,
        plan,
        raw_frames / spec.decimation() as f64,
    ));
    Ok(operators)
}

/// Describes the transform of epochs that have `frame_count` frames in all. The windows are computed
/// from its records wherever the agents are.
fn describe_transform(spec: &CorrelateSpec, plan: &SpectralPlan, frame_count: f64) -> Operator {
    let epoch_count = frame_count / plan.epoch_frames as f64;
    let sample_count = plan.transform_frames * spec.channel_count * plan.taper.count_tapers();
    let bin_count = plan.list_transformed_bins().len();
    let record_bytes = compute_record_bytes(spec, plan, spec.channel_count, bin_count);
    Operator::new(
        "transform",
        epoch_count * sample_count as f64 * SECONDS_PER_TRANSFORM,
        Some((epoch_count * record_bytes as f64) as u64),
    )
}

/// Describes the last operator, which processes `frame_count` frames after decimation.
fn describe_correlation(spec: &CorrelateSpec, plan: &PartitionPlan, frame_count: f64) -> Operator {
    let window_count = plan.windows.window_count() as f64;
    let pair_count = spec.pair_count() as f64;
    let mut edge_bytes = 0.0;
    let mut metric_seconds = 0.0;
    if let Some(network) = &spec.network {
        edge_bytes = network.estimate_edge_bytes(spec.channel_count);
        metric_seconds = network.estimate_metric_seconds(spec.channel_count);
    }
    let evaluation_seconds = frame_count * estimate_seconds_per_frame(spec)
        + window_count * pair_count * SECONDS_PER_PAIR;
    let cpu_seconds = evaluation_seconds * f64::from(spec.measure.surrogate_count + 1)
        + window_count * metric_seconds;

    if let Some(span_sums) = &plan.span_sums {
        let sums_bytes = compute_sums_bytes(spec, spec.channel_count.into());
        return Operator::new(
            "multiply and sum",
            cpu_seconds,
            Some(span_sums.spans.len() as u64 * sums_bytes),
        );
    }
    let array_bytes = u64::from(spec.keeps_matrices) * spec.compute_window_output_bytes();
    let output_bytes = window_count * (array_bytes as f64 + edge_bytes);
    Operator::new("correlate", cpu_seconds, Some(output_bytes as u64))
}

fn estimate_seconds_per_frame(spec: &CorrelateSpec) -> f64 {
    let measure = &spec.measure;
    let pair_count = spec.pair_count() as f64;
    let transform_seconds = spec.channel_count as f64 * SECONDS_PER_TRANSFORM;
    if measure.reads_spike_times() {
        0.0
    } else if measure.uses_spikes() {
        transform_seconds
    } else if !measure.is_additive() {
        let factor = if measure.max_lag.is_some() {
            LAG_PRODUCT_FACTOR
        } else if measure.kind.is_spectral() {
            ORTHOGONAL_PRODUCT_FACTOR
        } else {
            1.0
        };
        transform_seconds + pair_count * factor / FLOAT_PRODUCTS_PER_SECOND
    } else if spec.preprocess.is_none() && spec.shape.dtype.size_bytes() <= 2 {
        pair_count / INTEGER_PRODUCTS_PER_SECOND
    } else {
        pair_count / FLOAT_PRODUCTS_PER_SECOND
    }
}
