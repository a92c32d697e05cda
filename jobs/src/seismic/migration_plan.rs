//! Chooses the grid of a migration's image, and divides its shots and frequencies into partitions.

use anyhow::{Context, Result};
use corral_common::{bail_usage, format_count};
use corral_dataset::segy::Survey;
use corral_dataset::{Finding, FindingKind};
use corral_proto::RowRange;
use corral_seismic::{FrequencyBand, LANES, PaddedVelocityModel, SurfaceGrid};

use super::model::VelocityModelFile;
use super::plan::{SeismicPlan, TraceGroup, check_section_size, describe_grid};
use super::records::count_record_bytes;
use super::settings::{MigrationOptions, SeismicSettings};
use super::spec::{MigrationSpec, SeismicMethod, SeismicSpec, TracePosition};
use super::survey::SurveyFiles;
use crate::placement::Planner;

// Each partition outputs a whole image. There must be enough partitions to balance the load, but
// few enough to store their outputs.
const TARGET_PARTITION_COUNT: usize = 32;
const MIN_SHOT_GROUP_COUNT: u64 = 8;
const MAX_SHOT_GROUP_COUNT: u64 = 256;
const MAX_STORED_BYTES: u64 = 16 << 30;
/// The most samples from time 0 to the end of a trace. The FFT is twice as long.
const MAX_TRACE_SAMPLES: usize = 1 << 22;
/// The most memory for the spectra of one frequency band.
const MAX_BAND_BYTES: usize = 256 << 20;
/// The run time on one core to extrapolate one cell at one frequency along one axis.
const SECONDS_PER_CELL_STEP: f64 = 3e-9;

/// Validates `settings` against the survey, reads the velocity model, and plans the migration.
pub fn plan_migration(
    settings: &mut SeismicSettings<MigrationOptions>,
    survey: &SurveyFiles,
    planner: &Planner,
) -> Result<SeismicPlan> {
    let options = &mut settings.method;
    let spacing = settings.spacing.context("--spacing is missing")?;
    let position = if options.is_pre_stack {
        TracePosition::Receiver
    } else {
        detect_stacked_position(&survey.merged)
    };
    validate_options(options, survey, position)?;

    let model_file = VelocityModelFile::open(&mut options.model, spacing, planner)?;
    let image_grid = model_file.choose_image_grid(settings.ranges, options.depth, spacing)?;
    check_section_size(&image_grid.surface, image_grid.depth_count, "image")?;
    check_grid_covers_traces(&image_grid.surface, survey, position)?;
    let model = model_file.read_subvolume(&image_grid)?;
    let reading_version = survey
        .merged
        .reading_version
        .max(model_file.reading_version);
    let mut findings = [survey.findings.clone(), model_file.findings].concat();

    let frequencies = FrequencyBand::new(
        survey.count_samples_from(0.0),
        survey.interval_seconds(),
        options.frequencies,
    );
    if frequencies.bins.is_empty() {
        let [min_hz, max_hz] = options.frequencies;
        bail_usage!("the traces have no frequency from {min_hz} to {max_hz} Hz");
    }
    let migration = MigrationSpec {
        image_grid,
        model_grid: model.grid,
        frequencies,
        ricker_peak_hz: options.is_pre_stack.then_some(options.ricker),
        source_delay_seconds: options.delay,
    };
    findings.extend(assess_geometry(
        &migration,
        &survey.merged,
        position,
        model.min_velocity,
    ));

    let spec = SeismicSpec {
        files: survey.list_trace_files(),
        grid: image_grid.surface,
        position,
        samples_per_node: image_grid.depth_count,
        has_divisors: options.illumination,
        method: SeismicMethod::Migrate(migration.clone()),
    };
    let groups = group_traces(&spec, &migration, survey, options.bands)?;
    Ok(SeismicPlan {
        migration_memory_bytes: estimate_memory_bytes(&spec, &migration, &groups)
            + model.input.spec.shape.row_count,
        spec,
        groups,
        model_input: Some(model.input),
        description: describe_migration(&migration),
        findings,
        reading_version,
        stripe_count: options.stripes,
        chains: Vec::new(),
    })
}

/// Returns the header fields that locate stacked traces. Writers differ in which they fill.
fn detect_stacked_position(survey: &Survey) -> TracePosition {
    let [has_midpoints, has_sources, has_receivers] =
        [survey.midpoints, survey.sources, survey.receivers]
            .map(|extent| extent.lengths() != [0.0; 2]);
    if has_midpoints {
        TracePosition::HeaderMidpoint
    } else if has_sources && has_receivers {
        TracePosition::ComputedMidpoint
    } else if has_sources {
        TracePosition::Source
    } else {
        TracePosition::Receiver
    }
}

fn validate_options(
    options: &MigrationOptions,
    survey: &SurveyFiles,
    position: TracePosition,
) -> Result<()> {
    if options.is_pre_stack {
        survey.check_coordinates(position, "receivers")?;
        if let Some(file) = survey.files.iter().find(|file| !file.survey.has_sources) {
            bail_usage!(
                "{} is not sorted into shots: most of its traces have a source of their own\n  help: if it is stacked, give --post-stack",
                file.path.display()
            );
        }
        survey.check_sources()?;
    } else {
        survey.check_coordinates(position, "traces")?;
    }
    let sample_count = survey.count_samples_from(0.0);
    let trace_seconds = sample_count as f64 * survey.interval_seconds();
    if sample_count > MAX_TRACE_SAMPLES {
        bail_usage!(
            "the traces end {sample_count} samples after time 0, over the limit of {MAX_TRACE_SAMPLES}\n  help: check their delays, or resample them with --interval"
        );
    }
    if options.delay.abs() >= trace_seconds {
        bail_usage!(
            "--delay is {} s, and the traces last {trace_seconds:.3} s\n  help: give its unit, as in 100ms",
            options.delay
        );
    }
    Ok(())
}

/// Fails if `grid` has too few dimensions for the traces, or does not overlap them.
fn check_grid_covers_traces(
    grid: &SurfaceGrid,
    survey: &SurveyFiles,
    position: TracePosition,
) -> Result<()> {
    let extent = position.get_extent(&survey.merged);
    if grid.is_line && !survey.is_line(position) {
        bail_usage!(
            "the model is 2-D, but the traces spread over {} m along y\n  help: give a model shaped (z, y, x), or rotate the line onto the x axis",
            extent.lengths()[1]
        );
    }
    let closest_point =
        [0, 1].map(|axis| grid.origin[axis].clamp(extent.min[axis], extent.max[axis]));
    if grid.find_nearest_node(closest_point).is_none() {
        let [min_x, min_y] = extent.min;
        let [max_x, max_y] = extent.max;
        bail_usage!(
            "the model does not cover the traces, which extend from ({min_x}, {min_y}) to ({max_x}, {max_y}) m\n  help: check --model-origin and --model-spacing"
        );
    }
    Ok(())
}

/// Returns findings on spatial aliasing, and on a post-stack migration of traces that have offsets.
fn assess_geometry(
    migration: &MigrationSpec,
    survey: &Survey,
    position: TracePosition,
    min_velocity: f32,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let grid = &migration.image_grid.surface;
    let node_spacing = if grid.is_line {
        grid.spacing[0]
    } else {
        grid.spacing[0].max(grid.spacing[1])
    };
    let trace_spacing = if position == TracePosition::HeaderMidpoint {
        survey.midpoint_step
    } else {
        survey.receiver_step
    };

    // Two samples per wavelength are needed. A post-stack migration halves the velocity.
    let max_hz = migration
        .frequencies
        .bin_frequency_hz(migration.frequencies.bins.end - 1);
    let samples_per_wavelength = if migration.is_pre_stack() { 2.0 } else { 4.0 };
    let max_spacing = f64::from(min_velocity) / samples_per_wavelength / max_hz;
    let has_coarse_nodes = node_spacing > max_spacing;
    if has_coarse_nodes || trace_spacing.is_some_and(|spacing| spacing > max_spacing) {
        let noun = if has_coarse_nodes { "nodes" } else { "traces" };
        let message = format!(
            "steep dips will alias: at {min_velocity:.0} m/s and {max_hz:.1} Hz, the {noun} should be at most {max_spacing:.1} m apart"
        );
        findings.push(Finding::new(FindingKind::SpatialAliasing, message));
    }

    let has_offsets = !survey.sources.is_unset()
        && !survey.receivers.is_unset()
        && survey.max_offset > 2.0 * node_spacing;
    if !migration.is_pre_stack() && (has_offsets || !survey.simultaneous_sources.is_empty()) {
        let message = "these traces are not of zero offset, and will focus only with --pre-stack";
        findings.push(Finding::new(FindingKind::Assumption, message));
    }
    findings
}

/// Returns the summary lines about the image and the frequencies.
fn describe_migration(migration: &MigrationSpec) -> Vec<String> {
    let MigrationSpec {
        image_grid,
        frequencies,
        ..
    } = migration;
    let min_hz = frequencies.bin_frequency_hz(frequencies.bins.start);
    let max_hz = frequencies.bin_frequency_hz(frequencies.bins.end - 1);
    let wavelet = migration
        .ricker_peak_hz
        .map_or_default(|peak_hz| format!(", for a Ricker wavelet of {peak_hz} Hz"));
    vec![
        format!(
            "{}; {} every {} m",
            describe_grid(&image_grid.surface),
            format_count(image_grid.depth_count as u64, "depth"),
            image_grid.depth_step
        ),
        format!(
            "{} frequencies from {min_hz:.2} to {max_hz:.2} Hz{wavelet}, with a delay of {} s",
            frequencies.bins.len(),
            migration.source_delay_seconds
        ),
    ]
}

/// Returns the size of the records of a whole image.
fn count_image_bytes(spec: &SeismicSpec) -> u64 {
    spec.grid.node_count() as u64 * count_record_bytes(spec.values_per_node())
}

/// Estimates the memory of one thread, without the model input.
fn estimate_memory_bytes(
    spec: &SeismicSpec,
    migration: &MigrationSpec,
    groups: &[TraceGroup],
) -> u64 {
    let padded_cell_count: usize = PaddedVelocityModel::compute_padded_size(&migration.image_grid)
        .iter()
        .product();
    let max_bin_count = groups
        .iter()
        .map(|group| group.frequency_bins.len())
        .max()
        .unwrap_or(0);
    // The wavefields, their transforms and their filter.
    let wavefield_bytes = 35 * LANES * padded_cell_count;
    // The complex spectra of two gathers: one is migrated while the next is read.
    let gather_bytes = 16 * max_bin_count * spec.grid.node_count();
    // The slowness, the image and the task output.
    let volume_bytes = 3 * count_image_bytes(spec);
    (wavefield_bytes + gather_bytes) as u64 + volume_bytes
}

/// Traces that are migrated together, in every frequency band.
struct TraceSet<'a> {
    site: Option<&'a str>,
    /// One range per shot before stacking, and one per file after it.
    ranges: Vec<RowRange>,
}

/// Returns one group for each set of traces and each frequency band.
fn group_traces(
    spec: &SeismicSpec,
    migration: &MigrationSpec,
    survey: &SurveyFiles,
    band_count: Option<usize>,
) -> Result<Vec<TraceGroup>> {
    let trace_sets = if migration.is_pre_stack() {
        split_shots(spec, survey)?
    } else {
        vec![select_all_traces(survey)]
    };

    let bins = &migration.frequencies.bins;
    let bins_per_band = match band_count {
        Some(band_count) => bins.len().div_ceil(band_count),
        None => {
            let band_count = TARGET_PARTITION_COUNT.div_ceil(trace_sets.len());
            let max_bin_count = MAX_BAND_BYTES / 8 / spec.grid.node_count();
            bins.len()
                .div_ceil(band_count)
                .min(max_bin_count)
                .max(1)
                .next_multiple_of(LANES)
        }
    };
    let [padded_x, padded_y] = PaddedVelocityModel::compute_padded_size(&migration.image_grid);
    let axis_count = if padded_y > 1 { 2 } else { 1 };
    let step_count = padded_x * padded_y * migration.image_grid.depth_count * axis_count;
    let seconds_per_wavefield = SECONDS_PER_CELL_STEP * step_count as f64;

    let mut groups = Vec::new();
    for trace_set in trace_sets {
        // Each shot has a source wavefield and a receiver wavefield.
        let wavefields_per_bin = if migration.is_pre_stack() {
            2 * trace_set.ranges.len()
        } else {
            1
        };
        for first_bin in bins.clone().step_by(bins_per_band) {
            let frequency_bins = first_bin..bins.end.min(first_bin + bins_per_band);
            groups.push(TraceGroup {
                traces: trace_set.ranges.clone(),
                site: trace_set.site.map(str::to_owned),
                cpu_seconds: seconds_per_wavefield
                    * (wavefields_per_bin * frequency_bins.len()) as f64,
                output_bytes: count_image_bytes(spec),
                frequency_bins,
            });
        }
    }
    Ok(groups)
}

/// Divides the shots whose sources are on the grid into sets, each at a single site.
fn split_shots<'a>(spec: &SeismicSpec, survey: &'a SurveyFiles) -> Result<Vec<TraceSet<'a>>> {
    let mut site_sets = Vec::new();
    for site in survey.list_sites() {
        let ranges = survey
            .list_shots(site)
            .into_iter()
            .filter(|shot| {
                !spec
                    .find_source_nodes(shot.traces.input_index, shot.shot.source)
                    .is_empty()
            })
            .map(|shot| shot.traces)
            .collect();
        site_sets.push(TraceSet { site, ranges });
    }
    let shot_count: usize = site_sets.iter().map(|set| set.ranges.len()).sum();
    if shot_count == 0 {
        bail_usage!(
            "the model does not cover any shot's source; its {}\n  help: check --model-origin and --model-spacing",
            describe_grid(&spec.grid)
        );
    }

    let set_count = (MAX_STORED_BYTES / count_image_bytes(spec))
        .clamp(MIN_SHOT_GROUP_COUNT, MAX_SHOT_GROUP_COUNT);
    let shots_per_set = shot_count.div_ceil(set_count as usize);
    let mut trace_sets = Vec::new();
    for TraceSet { site, ranges } in site_sets {
        trace_sets.extend(ranges.chunks(shots_per_set).map(|shots| TraceSet {
            site,
            ranges: shots.to_vec(),
        }));
    }
    Ok(trace_sets)
}

/// Returns the whole section, which a post-stack migration treats as one gather.
fn select_all_traces(survey: &SurveyFiles) -> TraceSet<'_> {
    let site = match survey.list_sites()[..] {
        [only_site] => only_site,
        _ => None,
    };
    let ranges = (0..)
        .zip(&survey.files)
        .map(|(input_index, file)| RowRange::new(input_index, 0..file.layout.trace_count))
        .collect();
    TraceSet { site, ranges }
}
