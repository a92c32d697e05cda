//! Determines the grid of a velocity model, from its flags and from its SEG-Y headers.

use anyhow::Result;
use corral_common::bail_usage;
use corral_dataset::segy::{METRES_PER_FOOT, ReadingVersion, SegyLayout, Survey, TraceCode};
use corral_dataset::{Finding, FindingKind, Recording};
use corral_seismic::VelocityGrid;

use super::settings::ModelSettings;

/// The relative difference up to which two spacings count as equal.
const SPACING_TOLERANCE: f64 = 0.01;
/// A model's depth step is plausible if it is within this factor of the image's. The two units of a
/// sample interval differ by 1000, so at most one of them gives a plausible step.
const MAX_DEPTH_STEP_RATIO: f64 = 10.0;
/// The usual sample intervals of time data in µs, which writers of models often leave in the field.
const TIME_INTERVALS: [f64; 8] = [250.0, 500.0, 1000.0, 2000.0, 3000.0, 4000.0, 6000.0, 8000.0];

/// The grid of a model, and what was inferred to get it.
pub struct ResolvedModelGrid {
    pub grid: VelocityGrid,
    pub findings: Vec<Finding>,
    pub reading_version: ReadingVersion,
}

/// Returns the grid of the model in `recording`. If `settings` have a default origin and the
/// model's traces have coordinates, these become the origin in `settings`.
pub fn resolve_model_grid(
    settings: &mut ModelSettings,
    recording: &Recording,
    image_spacing: [f64; 3],
) -> Result<ResolvedModelGrid> {
    let shape = recording.dataset.shape();
    let depth_count = shape.row_count as usize;
    let size = match &recording.image {
        Some(image) if let [x_count, y_count] = image.size[..] => [x_count, y_count, depth_count],
        _ => [shape.column_count, 1, depth_count],
    };
    let mut spacing = settings.spacing.unwrap_or(image_spacing);
    let mut findings = recording.info.findings.clone();
    let mut reading_version = ReadingVersion::V1;

    if let Some(affine) = recording.image.as_ref().and_then(|image| image.affine) {
        let differing_axis = [0, 1].into_iter().find(|&axis| {
            let step = affine[axis][axis];
            step > 0.0 && !is_close(step, spacing[axis])
        });
        match differing_axis {
            Some(axis) if settings.spacing.is_none() => bail_usage!(
                "the traces of {} are {} m apart, and the image's nodes {}\n  help: give --model-spacing",
                settings.source.path.display(),
                affine[axis][axis],
                image_spacing[axis]
            ),
            None if settings.is_origin_default && recording.survey.is_some() => {
                settings.origin = [affine[0][3], affine[1][3]];
            }
            // Coordinates that contradict --model-spacing are not positions.
            _ => {}
        }
    }
    if let Some((layout, first_trace)) = &recording.survey {
        check_segy_units(settings, layout, first_trace)?;
        reading_version = first_trace.reading_version;
        if settings.spacing.is_none() && layout.interval > 0.0 {
            spacing[2] = infer_depth_step(settings, layout, first_trace, image_spacing[2])?;
        }
        if settings.spacing.is_none() && spacing[2] != image_spacing[2] {
            reading_version = ReadingVersion::V2;
            findings.push(Finding::new(
                FindingKind::Assumption,
                format!(
                    "its sample interval of {} is read as a depth step of {} m",
                    layout.interval, spacing[2]
                ),
            ));
        }
    }
    let [x, y] = settings.origin;
    Ok(ResolvedModelGrid {
        grid: VelocityGrid {
            origin: [x, y, settings.top.unwrap_or(0.0)],
            spacing,
            size,
        },
        findings,
        reading_version,
    })
}

fn is_close(value: f64, expected: f64) -> bool {
    (value / expected - 1.0).abs() <= SPACING_TOLERANCE
}

/// Fails if the model's headers contradict a default, and do not give the value to use instead.
fn check_segy_units(
    settings: &ModelSettings,
    layout: &SegyLayout,
    first_trace: &Survey,
) -> Result<()> {
    let path = settings.source.path.display();
    if layout.is_in_feet() && settings.is_unit_default {
        bail_usage!(
            "the lengths in {path} are in feet, so its velocities may be in ft/s\n  help: give --model-unit ft/s or m/s"
        );
    }
    let [delay_seconds, _] = first_trace.delay_range;
    if delay_seconds != 0.0 && settings.top.is_none() {
        bail_usage!(
            "the traces of {path} have a delay of {}, which SEG-Y does not define for depths\n  \
             help: give --model-top, the depth of their first sample in metres",
            delay_seconds * 1e3
        );
    }
    Ok(())
}

/// Returns the depth step in metres that a model's sample interval means. The standard's unit is
/// the metre or the foot, but most writers use a thousandth of it, as they do for times.
fn infer_depth_step(
    settings: &ModelSettings,
    layout: &SegyLayout,
    first_trace: &Survey,
    image_step: f64,
) -> Result<f64> {
    let path = settings.source.path.display();
    if let Some(trace_interval) = layout.conflicting_interval {
        bail_usage!(
            "the depth step of {path} is ambiguous: its header has a sample interval of {}, and its first trace {trace_interval}\n  \
             help: give --model-spacing DX,DZ",
            layout.interval
        );
    }
    let metres_per_unit = if layout.is_in_feet() {
        METRES_PER_FOOT
    } else {
        1.0
    };
    let standard_step = layout.interval * metres_per_unit;
    let steps = [standard_step, standard_step / 1e3];
    if steps.iter().any(|&step| is_close(step, image_step)) {
        return Ok(image_step);
    }
    let is_depth_domain = first_trace
        .trace_codes
        .contains(&TraceCode::DEPTH_DOMAIN.number());
    let may_be_time = TIME_INTERVALS.contains(&layout.interval) && !is_depth_domain;
    let plausible_steps = image_step / MAX_DEPTH_STEP_RATIO..=image_step * MAX_DEPTH_STEP_RATIO;
    match steps
        .into_iter()
        .find(|step| plausible_steps.contains(step))
    {
        Some(step) if !may_be_time => Ok(step),
        _ => bail_usage!(
            "the depth step of {path} is ambiguous: its sample interval of {} may mean {} m, {} m, or a time\n  \
             help: give --model-spacing DX,DZ",
            layout.interval,
            steps[0],
            steps[1]
        ),
    }
}
