//! Opens the volumes of one fMRI run, validates the settings against them, and derives the job spec.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use corral_common::{bail_usage, format_count};
use corral_dataset::{Finding, FindingKind, ImageGrid, Recording, Shape};
use corral_fmri::{VoxelGrid, find_first_valid_volume};
use corral_store::{DatasetKind, Input};

use super::settings::FmriSettings;
use super::spec::{FmriSpec, PreprocessSpec, SampleEncoding, max_voxels_per_block};
use crate::placement::Planner;

const SUPPORTED_VOLUME_COUNTS: RangeInclusive<u64> = 5..=32_767;
/// A longer repetition time must have the wrong unit.
const MAX_REPETITION_SECONDS: f64 = 60.0;
/// A header that gives a shorter repetition time must be wrong.
const MIN_REPETITION_SECONDS: f64 = 1e-4;
const MAX_SMOOTHING_WIDTH_VOXELS: f64 = 200.0;
/// The number of slabs to aim for, subject to [`SLAB_BYTES_LIMITS`] and [`MAX_SLAB_COUNT`].
const DEFAULT_SLAB_COUNT: u64 = 32;
const SLAB_BYTES_LIMITS: RangeInclusive<u64> = 256 << 10..=16 << 20;
const MAX_SLAB_COUNT: usize = 2000;

/// An opened fMRI run.
pub struct FmriInput {
    /// The voxel grid. Its mask, if it has one, selects the candidates.
    pub image: ImageGrid,
    /// One row per volume. The columns are all voxels with preprocessing, and otherwise the candidates.
    pub volumes: Input,
    pub spec: FmriSpec,
    pub findings: Vec<Finding>,
    /// Whether the recording's files include a BIDS sidecar.
    pub has_sidecar: bool,
}

impl FmriInput {
    /// Opens `settings.source`, and checks everything that can be checked before the run starts.
    pub fn open(settings: &FmriSettings, planner: &Planner) -> Result<Self> {
        let path = settings.source.path.display();
        let (mut recording, mut volumes) =
            planner.open_recording(&settings.source, DatasetKind::Volumes)?;
        let image = recording
            .image
            .clone()
            .with_context(|| format!("{path} is not an image"))?;
        let volume_count = recording.frame_count();
        let candidate_count = volumes.spec.shape.column_count;
        ensure!(
            SUPPORTED_VOLUME_COUNTS.contains(&volume_count),
            "there must be {} to {} volumes, and {path} gives {volume_count}",
            SUPPORTED_VOLUME_COUNTS.start(),
            SUPPORTED_VOLUME_COUNTS.end()
        );
        ensure!(
            image.fits_nifti(1),
            "{path} has an axis of over 32,767 voxels: its size is {:?}",
            image.size
        );
        let repetition_seconds = resolve_repetition_time(settings, &recording)?;
        let mut findings = recording.info.findings.clone();
        findings.retain(|finding| settings.tr.is_none() || !is_about_timing(finding));
        let mut files = recording.files.iter();
        let has_sidecar = files.any(|path| path.extension().is_some_and(|name| name == "json"));
        let mut preprocessing = plan_preprocessing(settings, &image, volume_count)?;

        // Alignment and smoothing need whole volumes, so the mask is applied after them.
        if preprocessing.is_some() && image.mask.is_some() {
            let mut unmasked_source = settings.source.clone();
            unmasked_source.options.mask = None;
            let masked_volumes = volumes;
            (recording, volumes) =
                planner.open_recording(&unmasked_source, DatasetKind::Volumes)?;
            volumes.add_file_dependencies(&masked_volumes);
        }
        // Reading one voxel of every volume detects a truncated compressed file.
        volumes
            .dataset
            .select_columns(0..1)
            .with_context(|| format!("{path} is not an image"))?
            .read_f64(0..volume_count)
            .with_context(|| format!("cannot read {path}"))?;

        if let Some(preprocessing) = &mut preprocessing
            && settings.align
            && settings.align_to.is_none()
        {
            preprocessing.reference_volume = Some(select_reference_volume(&volumes)?);
        }
        let shape = volumes.spec.shape;
        let spec = FmriSpec {
            shape,
            input_encoding: SampleEncoding {
                dtype: shape.dtype,
                gain: recording.info.channels[0].gain,
                offset: recording.info.channels[0].offset,
            },
            candidate_count,
            candidates_per_slab: choose_slab_size(
                settings,
                shape,
                candidate_count,
                preprocessing.is_some(),
            ),
            repetition_seconds,
            preprocessing,
            has_automatic_mask: image.mask.is_none(),
            mask_threshold: settings.mask_threshold,
            crossing_level: settings.level,
            clusters: settings.clusters.clone(),
        };
        Ok(Self {
            image,
            volumes,
            spec,
            findings,
            has_sidecar,
        })
    }
}

/// The NIfTI reader reports only truncation and the repetition time.
fn is_about_timing(finding: &Finding) -> bool {
    finding.kind != FindingKind::Truncated
}

/// Returns the repetition time in seconds: `--tr` if it is given, and otherwise the file's.
fn resolve_repetition_time(settings: &FmriSettings, recording: &Recording) -> Result<f64> {
    match settings.tr {
        Some(seconds @ ..=MAX_REPETITION_SECONDS) => return Ok(seconds),
        Some(seconds) => bail_usage!(
            "--tr is {seconds} s, over the limit of {MAX_REPETITION_SECONDS} s\n  help: give its unit, as in 2000ms"
        ),
        None => {}
    }
    let path = settings.source.path.display();
    let Some(sample_rate) = recording.sample_rate else {
        let mut findings = recording.info.findings.iter();
        let reason = match findings.find(|finding| is_about_timing(finding)) {
            Some(finding) => format!("{path}: {finding}"),
            None => format!("{path} does not give its repetition time"),
        };
        bail_usage!("{reason}\n  help: give --tr, such as --tr 2s");
    };
    let seconds = (1e9 / sample_rate).round() / 1e9;
    if !(MIN_REPETITION_SECONDS..=MAX_REPETITION_SECONDS).contains(&seconds) {
        bail_usage!(
            "{path} gives a repetition time of {seconds} s, outside {MIN_REPETITION_SECONDS} to {MAX_REPETITION_SECONDS} s\n  help: give --tr, such as --tr 2s"
        );
    }
    Ok(seconds)
}

/// Validates `--align` and `--smooth`. Returns `None` if neither is given.
fn plan_preprocessing(
    settings: &FmriSettings,
    image: &ImageGrid,
    volume_count: u64,
) -> Result<Option<PreprocessSpec>> {
    let Some(geometry) = &image.geometry else {
        return Ok(None);
    };
    if !settings.align && settings.smooth.is_none() {
        return Ok(None);
    }
    let path = settings.source.path.display();
    let [_, x, y, z] = geometry.pixdim;
    let diagonal_affine = [[x, 0.0, 0.0, 0.0], [0.0, y, 0.0, 0.0], [0.0, 0.0, z, 0.0]];
    let affine = image.affine.unwrap_or(diagonal_affine);
    let grid = VoxelGrid {
        size: [0, 1, 2].map(|axis| image.size[axis]),
        affine: affine.map(|row| row.map(|value| value * geometry.millimetres_per_unit())),
    };
    let spacing_mm = grid
        .spacing()
        .with_context(|| format!("{path} does not give the size of its voxels"))?;
    let smoothing_widths = settings
        .smooth
        .map(|width_mm| spacing_mm.map(|voxel_mm| width_mm / voxel_mm));

    if let Some(reference_volume) = settings.align_to
        && reference_volume >= volume_count
    {
        bail_usage!(
            "--align-to is out of range: it is {reference_volume}, and {path} gives {}, counted from 0",
            format_count(volume_count, "volume")
        );
    }
    if settings.align && grid.size.iter().any(|&length| length < 3) {
        let [x, y, z] = grid.size;
        bail_usage!(
            "--align needs at least 3 voxels along each axis, and {path} has {x} x {y} x {z}"
        );
    }
    if smoothing_widths
        .iter()
        .flatten()
        .any(|&width| width > MAX_SMOOTHING_WIDTH_VOXELS)
    {
        let [x, y, z] = spacing_mm;
        bail_usage!(
            "--smooth is over {MAX_SMOOTHING_WIDTH_VOXELS} voxels wide: those of {path} are {x:.3} x {y:.3} x {z:.3} mm"
        );
    }
    Ok(Some(PreprocessSpec {
        grid,
        reference_volume: settings.align_to,
        smoothing_widths,
        mask: image.mask.clone(),
        saves_volumes: settings.save_volumes,
    }))
}

/// Returns the index of the first valid volume among the first few.
fn select_reference_volume(volumes: &Input) -> Result<u64> {
    let first_volumes = (0..*SUPPORTED_VOLUME_COUNTS.start())
        .map(|index| volumes.dataset.read_f64(index..index + 1))
        .collect::<Result<Vec<_>>>()?;
    Ok(find_first_valid_volume(&first_volumes) as u64)
}

/// Returns the number of candidates per slab.
fn choose_slab_size(
    settings: &FmriSettings,
    shape: Shape,
    candidate_count: usize,
    is_preprocessed: bool,
) -> usize {
    let sample_bytes = if is_preprocessed {
        size_of::<f32>()
    } else {
        shape.dtype.size_bytes()
    };
    let series_bytes = shape.row_count * sample_bytes as u64;
    let default_slab_bytes = (series_bytes * candidate_count as u64 / DEFAULT_SLAB_COUNT)
        .clamp(*SLAB_BYTES_LIMITS.start(), *SLAB_BYTES_LIMITS.end());
    settings
        .part_voxels
        .unwrap_or((default_slab_bytes / series_bytes) as usize)
        .clamp(1, max_voxels_per_block(shape))
        .max(candidate_count.div_ceil(MAX_SLAB_COUNT))
}
