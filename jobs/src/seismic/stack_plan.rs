//! Chooses the grid of a stack, and divides its traces into partitions.

use anyhow::Result;
use corral_common::bail_usage;
use corral_proto::RowRange;
use corral_seismic::SurfaceGrid;

use super::plan::{SeismicPlan, TraceGroup, check_section_size, describe_grid};
use super::records::count_record_bytes;
use super::settings::{SeismicSettings, StackOptions};
use super::spec::{SeismicMethod, SeismicSpec, StackSpec, TracePosition};
use super::survey::{ShotTraces, SurveyFiles};

/// A partition reads at least this many bytes.
const MIN_GROUP_BYTES: u64 = 8 << 20;
/// A partition of whole shots reads at least this many times its first shot, so that its output is
/// much smaller than its input.
const MIN_GROUP_FOLD: u64 = 32;
const MAX_RANGES_PER_GROUP: usize = 1000;
/// The run time per byte of traces on one core.
const STACK_SECONDS_PER_BYTE: f64 = 6e-10;

/// Validates `settings` against the survey, and plans the stack.
pub fn plan_stack(
    settings: &SeismicSettings<StackOptions>,
    survey: &SurveyFiles,
) -> Result<SeismicPlan> {
    validate_options(&settings.method, survey)?;
    let by_receiver = settings.method.by_receiver;
    let position = if by_receiver {
        TracePosition::Receiver
    } else {
        TracePosition::ComputedMidpoint
    };
    let grid = choose_grid(settings, survey, position)?;
    let [start_seconds, _] = survey.merged.delay_range;
    let samples_per_node = survey.count_samples_from(start_seconds);
    check_section_size(&grid, samples_per_node, "stack")?;

    let spec = SeismicSpec {
        files: survey.list_trace_files(),
        grid,
        position,
        samples_per_node,
        has_divisors: !by_receiver,
        method: SeismicMethod::Stack(StackSpec {
            velocity: settings.method.velocity.clone(),
            start_seconds,
            interval_seconds: survey.interval_seconds(),
        }),
    };
    let groups = survey
        .list_sites()
        .into_iter()
        .flat_map(|site| group_traces(&spec, survey, site))
        .collect();
    let key_name = if by_receiver { "receiver" } else { "midpoint" };
    Ok(SeismicPlan {
        spec,
        groups,
        model_input: None,
        migration_memory_bytes: 0,
        description: vec![format!("stacked by {key_name}; {}", describe_grid(&grid))],
        findings: survey.findings.clone(),
        reading_version: survey.merged.reading_version,
        stripe_count: None,
        chains: Vec::new(),
    })
}

fn validate_options(options: &StackOptions, survey: &SurveyFiles) -> Result<()> {
    survey.check_coordinates(TracePosition::Receiver, "receivers")?;
    survey.check_sources()?;
    if options.by_receiver {
        if options.velocity.is_some() {
            bail_usage!("a stack by receiver has no moveout\n  help: leave out --velocity");
        }
        return Ok(());
    }
    for file in &survey.files {
        let source_count = file.survey.simultaneous_sources.len();
        if source_count > 1 {
            bail_usage!(
                "{} is a stack by receiver with many sources ({source_count}), so it has no midpoints\n  help: stack the original shots",
                file.path.display()
            );
        }
    }
    let max_offset = survey.merged.max_offset;
    if options.velocity.is_none() && max_offset > 0.0 {
        bail_usage!(
            "a stack by midpoint needs the RMS velocity, since offsets reach {max_offset:.0} m\n  help: give --velocity 2000, or times with it: --velocity 0:1500,2:2400"
        );
    }
    Ok(())
}

/// Returns the grid that `settings` ask for, with defaults that cover every trace.
fn choose_grid(
    settings: &SeismicSettings<StackOptions>,
    survey: &SurveyFiles,
    position: TracePosition,
) -> Result<SurfaceGrid> {
    let spacing = match (settings.spacing, survey.merged.receiver_step) {
        (Some([x, y, _]), _) => [x, y],
        (None, Some(step)) if settings.method.by_receiver => [step; 2],
        (None, Some(step)) => [step / 2.0; 2],
        (None, None) => bail_usage!(
            "the order of the traces does not show the receivers' spacing\n  help: give --spacing"
        ),
    };
    let extent = position.get_extent(&survey.merged);
    // The extra half step includes the node nearest to the last trace.
    let bounds = [0, 1].map(|axis| {
        settings.ranges[axis].unwrap_or([extent.min[axis], extent.max[axis] + spacing[axis] / 2.0])
    });
    let [x_count, y_count] = [0, 1].map(|axis| {
        let [first, last] = bounds[axis];
        SurfaceGrid::count_nodes_along(last - first, spacing[axis])
    });
    let is_line = settings.ranges[1].is_none() && survey.is_line(position);
    Ok(SurfaceGrid {
        origin: bounds.map(|[first, _]| first),
        spacing,
        size: [x_count, if is_line { 1 } else { y_count }],
        is_line,
    })
}

/// Divides the traces at `site` into groups.
///
/// Each group outputs a record for every node that it touches, so groups should share few nodes. If
/// all shots have the same receivers, each group takes the same few receivers from every shot.
/// Otherwise, each group takes whole shots.
fn group_traces(spec: &SeismicSpec, survey: &SurveyFiles, site: Option<&str>) -> Vec<TraceGroup> {
    let shots = survey.list_shots(site);
    let has_fixed_receivers = shots.array_windows().all(|[first, second]| {
        count_traces(&first.traces) == count_traces(&second.traces)
            && first.shot.receivers == second.shot.receivers
    });
    let range_lists = if spec.position == TracePosition::Receiver && has_fixed_receivers {
        shots
            .chunks(MAX_RANGES_PER_GROUP)
            .flat_map(|shots| split_by_receiver(spec, shots))
            .collect()
    } else {
        split_by_shot(spec, &shots)
    };

    let record_bytes = count_record_bytes(spec.values_per_node());
    let create_group = |traces: Vec<RowRange>| {
        let input_bytes: u64 = traces
            .iter()
            .map(|range| spec.count_trace_bytes(range))
            .sum();
        let max_trace_count = traces.iter().map(count_traces).max().unwrap_or(0);
        TraceGroup {
            traces,
            frequency_bins: 0..0,
            site: site.map(str::to_owned),
            cpu_seconds: STACK_SECONDS_PER_BYTE * input_bytes as f64,
            output_bytes: record_bytes * max_trace_count,
        }
    };
    range_lists.into_iter().map(create_group).collect()
}

/// Returns groups that each hold the same range of receivers from all `shots`.
fn split_by_receiver(spec: &SeismicSpec, shots: &[ShotTraces]) -> Vec<Vec<RowRange>> {
    let receiver_count = count_traces(&shots[0].traces);
    let total_bytes: u64 = shots
        .iter()
        .map(|shot| spec.count_trace_bytes(&shot.traces))
        .sum();
    let group_count = (total_bytes / MIN_GROUP_BYTES).clamp(1, receiver_count);
    let mut groups = Vec::new();
    for group_index in 0..group_count {
        let first_receiver = receiver_count * group_index / group_count;
        let end_receiver = receiver_count * (group_index + 1) / group_count;
        let ranges = shots.iter().map(|ShotTraces { traces, .. }| {
            RowRange::new(
                traces.input_index,
                traces.start + first_receiver..traces.start + end_receiver,
            )
        });
        groups.push(ranges.collect());
    }
    groups
}

/// Returns groups of consecutive whole `shots`.
fn split_by_shot(spec: &SeismicSpec, shots: &[ShotTraces]) -> Vec<Vec<RowRange>> {
    let mut groups: Vec<Vec<RowRange>> = Vec::new();
    // The bytes that the last group still needs.
    let mut missing_bytes = 0;
    for shot in shots {
        let shot_bytes = spec.count_trace_bytes(&shot.traces);
        match groups.last_mut() {
            Some(group) if missing_bytes > 0 && group.len() < MAX_RANGES_PER_GROUP => {
                group.push(shot.traces)
            }
            _ => {
                groups.push(vec![shot.traces]);
                missing_bytes = MIN_GROUP_BYTES.max(MIN_GROUP_FOLD * shot_bytes);
            }
        }
        missing_bytes = missing_bytes.saturating_sub(shot_bytes);
    }
    groups
}

fn count_traces(range: &RowRange) -> u64 {
    range.end - range.start
}
