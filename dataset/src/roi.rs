//! Regions of interest from `--mask` and `--atlas`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use corral_common::{bail_usage, format_count};

use crate::atlas_labels::parse_atlas_labels;
use crate::channel::Channel;
use crate::dataset::{Dataset, Shape};
use crate::dtype::Dtype;
use crate::file_opener::FileOpener;
use crate::finding::{Finding, FindingKind};
use crate::formats::open_stream;
use crate::grid_resampling::resample_nearest;
use crate::image::ImageGrid;
use crate::read_options::ReadOptions;
use crate::storage::ColumnSelection;
use crate::stream::Stream;

/// The largest difference between the affine elements of two equal grids, in millimetres.
const AFFINE_TOLERANCE: f64 = 1e-2;
/// A label that was stored with a scale factor is only approximately an integer.
const LABEL_TOLERANCE: f64 = 0.01;
/// A finding lists at most this many regions.
const MAX_LISTED_REGIONS: usize = 10;
const BATCH_BYTES: usize = 256 << 10;

/// The voxels that make up one channel.
pub enum Roi {
    /// One voxel of a mask.
    Voxel(usize),
    /// All voxels that have one label in an atlas.
    AtlasRegion { name: String, voxels: Vec<usize> },
}

impl Roi {
    fn voxels(&self) -> &[usize] {
        match self {
            Self::Voxel(voxel) => std::slice::from_ref(voxel),
            Self::AtlasRegion { voxels, .. } => voxels,
        }
    }

    /// Creates the channel's metadata. An atlas region is positioned at its centroid.
    pub fn create_channel(&self, stream: &Stream) -> Channel {
        let first_voxel = self.voxels()[0];
        let mut channel = match &stream.channels {
            Some(channels) => channels[first_voxel].clone(),
            None => stream.create_default_channel(first_voxel),
        };
        if let Self::AtlasRegion { name, voxels } = self {
            channel.label.clone_from(name);
            channel.position = stream.image.as_ref().map(|grid| {
                [0, 1].map(|axis| {
                    let coordinates = voxels.iter().map(|&voxel| grid.unravel_index(voxel)[axis]);
                    coordinates.sum::<usize>() as f64 / voxels.len() as f64
                })
            });
        }
        channel
    }
}

/// NaN counts as zero.
fn is_nonzero(value: f64) -> bool {
    value.abs() > 0.0
}

/// A mask or an atlas, with a value for each column of the input.
struct RegionImage {
    values: Vec<f64>,
    /// The values on the image's own grid, if that is another.
    original_values: Option<Vec<f64>>,
}

/// Returns the regions that `options` select, or `None` if they have neither a mask nor an atlas.
pub fn read_rois(
    stream: &Stream,
    options: &ReadOptions,
    opener: &FileOpener,
    findings: &mut Vec<Finding>,
) -> Result<Option<Vec<Roi>>> {
    let Some(roi_path) = options.atlas.as_ref().or(options.mask.as_ref()) else {
        return Ok(None);
    };
    let mut read_image = |path: &Path| match &stream.image {
        Some(grid) => read_region_image(path, grid, opener, findings),
        None if !stream.structure_grids.is_empty() => Ok(RegionImage {
            values: read_cifti_values(path, stream, opener)?,
            original_values: None,
        }),
        None => bail_usage!("--mask and --atlas are for images, and the input is not one"),
    };
    let mask = options.mask.as_deref().map(&mut read_image).transpose()?;
    let voxels = (0..stream.table.layout().column_count).filter(|&voxel| {
        mask.as_ref()
            .is_none_or(|mask| is_nonzero(mask.values[voxel]))
    });
    let rois: Vec<Roi> = match &options.atlas {
        Some(path) => {
            let atlas = read_image(path)?;
            let regions = group_voxels_by_label(voxels, &atlas.values, path)?;
            name_regions(regions, &atlas, options, opener, findings)?
        }
        None => voxels.map(Roi::Voxel).collect(),
    };
    ensure!(!rois.is_empty(), "{} selects no voxel", roi_path.display());
    Ok(Some(rois))
}

/// Names each of `regions` after `--atlas-labels`, or else after its number.
fn name_regions(
    regions: BTreeMap<i64, Vec<usize>>,
    atlas: &RegionImage,
    options: &ReadOptions,
    opener: &FileOpener,
    findings: &mut Vec<Finding>,
) -> Result<Vec<Roi>> {
    let all_values = atlas.original_values.as_ref().unwrap_or(&atlas.values);
    let mut numbers = BTreeSet::new();
    for run in all_values.chunk_by(|left, right| left.to_bits() == right.to_bits()) {
        numbers.insert(run[0].round() as i64);
    }
    numbers.remove(&0);

    let mut names = BTreeMap::new();
    if let Some(path) = &options.atlas_labels {
        names = parse_atlas_labels(&opener.open_file(path)?.read_text()?, &numbers)
            .with_context(|| format!("cannot use {} as --atlas-labels", path.display()))?;
        ensure!(
            numbers.is_empty() || numbers.iter().any(|number| names.contains_key(number)),
            "{} names none of the atlas's regions, which are {}",
            path.display(),
            format_region_list(numbers.iter()).unwrap_or_default()
        );
        let unnamed = regions.keys().filter(|number| !names.contains_key(number));
        if let Some(list) = format_region_list(unnamed) {
            let message = format!("--atlas-labels has no name for {list}");
            findings.push(Finding::new(FindingKind::Inconsistent, message));
        }
    }
    let get_name = |number: &i64| names.get(number).cloned().unwrap_or(number.to_string());
    let empty = numbers
        .iter()
        .filter(|number| !regions.contains_key(number));
    if let Some(list) = format_region_list(empty.map(get_name)) {
        let message = format!("left out for having no voxel in the input's grid or mask: {list}");
        findings.push(Finding::new(FindingKind::ExcludedData, message));
    }
    let create_roi = |(number, voxels)| Roi::AtlasRegion {
        name: get_name(&number),
        voxels,
    };
    Ok(regions.into_iter().map(create_roi).collect())
}

/// Formats the number of `regions`, and the first few. Returns `None` if there are none.
fn format_region_list(regions: impl Iterator<Item: ToString>) -> Option<String> {
    let mut names = Vec::from_iter(regions.map(|region| region.to_string()));
    let count = format_count(names.len() as u64, "region");
    if names.len() > MAX_LISTED_REGIONS {
        names.truncate(MAX_LISTED_REGIONS);
        names.push("...".to_owned());
    }
    (!names.is_empty()).then(|| format!("{count} ({})", names.join(", ")))
}

/// Returns the voxels of each nonzero label.
fn group_voxels_by_label(
    voxels: impl Iterator<Item = usize>,
    atlas: &[f64],
    atlas_path: &Path,
) -> Result<BTreeMap<i64, Vec<usize>>> {
    let mut voxels_by_label = BTreeMap::<i64, Vec<usize>>::new();
    for voxel in voxels.filter(|&voxel| is_nonzero(atlas[voxel])) {
        let value = atlas[voxel];
        ensure!(
            (value - value.round()).abs() < LABEL_TOLERANCE,
            "{} holds {value}, which is not an integer label\n  help: resample an atlas by nearest neighbour",
            atlas_path.display()
        );
        voxels_by_label
            .entry(value.round() as i64)
            .or_default()
            .push(voxel);
    }
    voxels_by_label.remove(&0);
    Ok(voxels_by_label)
}

/// Returns the index ranges of the nonzero voxels of the mask at `path`.
pub fn read_mask_ranges(
    path: &Path,
    grid: &ImageGrid,
    opener: &FileOpener,
    findings: &mut Vec<Finding>,
) -> Result<Vec<Range<usize>>> {
    let values = read_region_image(path, grid, opener, findings)?.values;
    let mut ranges = Vec::new();
    let mut start = 0;
    for run in values.chunk_by(|&left, &right| is_nonzero(left) == is_nonzero(right)) {
        if is_nonzero(run[0]) {
            ranges.push(start..start + run.len());
        }
        start += run.len();
    }
    ensure!(
        !ranges.is_empty(),
        "the mask is empty: {} selects no voxel",
        path.display()
    );
    Ok(ranges)
}

/// Fails unless `grid`, of the file at `path`, has the size and the affine of `expected_grid`.
pub fn check_same_grid(
    path: &Path,
    grid: &ImageGrid,
    expected_grid: &ImageGrid,
    expected_name: &str,
) -> Result<()> {
    const HELP: &str = "resample it to the same grid first";
    let path = path.display();
    let size = format_volume_size(grid);
    let expected_size = format_volume_size(expected_grid);
    if size != expected_size {
        bail_usage!(
            "{path} has {size} voxels, and {expected_name} has {expected_size}\n  help: {HELP}"
        );
    }
    if let (Some(affine), Some(expected_affine)) = (grid.affine, expected_grid.affine) {
        let mut elements = affine
            .as_flattened()
            .iter()
            .zip(expected_affine.as_flattened());
        if elements.any(|(element, expected)| (element - expected).abs() > AFFINE_TOLERANCE) {
            bail_usage!(
                "{path} is not aligned with {expected_name}: their affines differ ({affine:?} and {expected_affine:?})\n  help: {HELP}"
            );
        }
    }
    Ok(())
}

/// Formats the size as `x x y x z`. A missing axis has length 1.
fn format_volume_size(grid: &ImageGrid) -> String {
    let [x, y, z] = [0, 1, 2].map(|axis| grid.size.get(axis).unwrap_or(&1));
    format!("{x} x {y} x {z}")
}

/// Reads the calibrated values of a single-frame image on `input_grid`. A volume on another grid is
/// resampled, if both have an affine.
fn read_region_image(
    path: &Path,
    input_grid: &ImageGrid,
    opener: &FileOpener,
    findings: &mut Vec<Finding>,
) -> Result<RegionImage> {
    let stream = open_stream(opener, path, &ReadOptions::default())?.stream;
    let is_single = stream.table.layout().row_count == 1 && stream.find_truncation().is_none();
    let (Some(grid), true) = (&stream.image, is_single) else {
        bail_usage!("{} is not a single NIfTI or TIFF image", path.display());
    };
    let values = read_first_frame(&stream)?;
    let Err(mismatch) = check_same_grid(path, grid, input_grid, "the input") else {
        return Ok(RegionImage {
            values,
            original_values: None,
        });
    };
    let resampled = resample_nearest(&values, grid, input_grid).ok_or(mismatch)?;
    let message = format!(
        "{} is resampled from its grid of {} voxels to the input's of {}: both are assumed to be in one space",
        path.file_name().unwrap_or_default().display(),
        format_volume_size(grid),
        format_volume_size(input_grid)
    );
    findings.push(Finding::new(FindingKind::Assumption, message));
    Ok(RegionImage {
        values: resampled,
        original_values: Some(values),
    })
}

/// Reads a single CIFTI map, and returns its value at each channel of `input`. The two may cover
/// different vertices, such as those of the medial wall. The value is zero where the map has none.
fn read_cifti_values(path: &Path, input: &Stream, opener: &FileOpener) -> Result<Vec<f64>> {
    let map = open_stream(opener, path, &ReadOptions::default())?.stream;
    if map.structure_grids.is_empty() || map.table.layout().row_count != 1 {
        bail_usage!(
            "{} is not a single dense CIFTI map, which a CIFTI input needs",
            path.display()
        );
    }
    for (structure, grid) in &map.structure_grids {
        if let Some(input_grid) = input.structure_grids.get(structure)
            && grid != input_grid
        {
            bail_usage!(
                "{structure} has {grid} in {}, and {input_grid} in the input\n  help: resample it first",
                path.display()
            );
        }
    }
    let labels = map.channels.iter().flatten().map(|channel| &channel.label);
    let values_by_label: HashMap<&String, f64> = labels.zip(read_first_frame(&map)?).collect();
    let find_value =
        |channel: &Channel| values_by_label.get(&channel.label).copied().unwrap_or(0.0);
    Ok(input.channels.iter().flatten().map(find_value).collect())
}

/// Returns calibrated values.
fn read_first_frame(stream: &Stream) -> Result<Vec<f64>> {
    let dataset: &dyn Dataset = &ColumnSelection::from_table(stream.table.clone());
    let Channel { gain, offset, .. } = stream.channel_template;
    let samples = dataset.read_f64(0..1)?;
    Ok(samples
        .into_iter()
        .map(|sample| sample * gain + offset)
        .collect())
}

/// A dataset with one `float64` column per region: the mean of its voxels, in the file's unit.
pub struct RoiMeans {
    /// The voxels of all regions, in file order.
    voxels: ColumnSelection,
    /// The output column of each column of `voxels`.
    output_columns: Vec<u32>,
    /// The factor and the offset that convert each region's sum of samples to its mean value.
    calibrations: Vec<(f64, f64)>,
}

impl RoiMeans {
    /// Each of `channels` selects a region by its index. Their calibration moves into the dataset.
    pub fn new(stream: &Stream, rois: &[Roi], channels: &mut [Channel]) -> Self {
        let mut voxel_columns: Vec<(usize, u32)> = Vec::new();
        let mut calibrations = Vec::with_capacity(channels.len());
        for (output_column, channel) in (0..).zip(channels) {
            let voxels = rois[channel.index].voxels();
            voxel_columns.extend(voxels.iter().map(|&voxel| (voxel, output_column)));
            calibrations.push((channel.gain / voxels.len() as f64, channel.offset));
            channel.gain = 1.0;
            channel.offset = 0.0;
        }
        voxel_columns.sort_unstable();
        let (voxels, output_columns): (Vec<_>, Vec<_>) = voxel_columns.into_iter().unzip();
        Self {
            voxels: ColumnSelection::from_columns(stream.table.clone(), voxels.into_iter()),
            output_columns,
            calibrations,
        }
    }

    fn write_means(&self, voxel_samples: &[f64], output_frame: &mut [u8]) {
        let mut sums = vec![0.0; self.calibrations.len()];
        for (sample, &column) in voxel_samples.iter().zip(&self.output_columns) {
            sums[column as usize] += sample;
        }
        let (means, _) = output_frame.as_chunks_mut();
        for ((sum, (factor, offset)), mean) in sums.iter().zip(&self.calibrations).zip(means) {
            *mean = (sum * factor + offset).to_le_bytes();
        }
    }
}

impl Dataset for RoiMeans {
    fn shape(&self) -> Shape {
        Shape {
            row_count: self.voxels.shape().row_count,
            column_count: self.calibrations.len(),
            dtype: Dtype::Float64,
        }
    }

    fn read_rows(&self, rows: Range<u64>, output: &mut [u8]) -> Result<()> {
        let input_shape = self.voxels.shape();
        let input_row_bytes = input_shape.row_bytes();
        let output_row_bytes = self.shape().row_bytes();
        let batch_rows = (BATCH_BYTES / input_row_bytes).max(1);
        let mut input = Vec::new();
        let mut voxel_samples = vec![0.0; input_shape.column_count];
        for (first_row, batch) in rows
            .step_by(batch_rows)
            .zip(output.chunks_mut(batch_rows * output_row_bytes))
        {
            let row_count = batch.len() / output_row_bytes;
            input.resize(row_count * input_row_bytes, 0);
            self.voxels
                .read_rows(first_row..first_row + row_count as u64, &mut input)?;
            let output_frames = batch.chunks_exact_mut(output_row_bytes);
            for (input_frame, output_frame) in
                input.chunks_exact(input_row_bytes).zip(output_frames)
            {
                input_shape
                    .dtype
                    .convert_to_f64(input_frame, &mut voxel_samples);
                self.write_means(&voxel_samples, output_frame);
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        self.voxels.efficient_row_count()
    }
}
