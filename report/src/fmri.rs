//! The data for the report of `corral fmri`, which `fmri.js` draws: slices of each map, and tables.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use corral_dataset::{ImageGrid, LocalFileSystem, ReadOptions, Source};
use corral_fmri::Feature;
use corral_results::fmri::{
    CLUSTER_MAP_FILE, CLUSTER_SERIES_FILE, CLUSTERS_FILE, MASK_FILE, MOTION_FILE, OUTLIERS_FILE,
    SCORES_FILE, format_map_file_name,
};
use corral_results::table::read_columns;
use serde_json::{Value, json};

use crate::anatomical_grid::AnatomicalGrid;
use crate::color_limits::ColorLimits;
use crate::encoding::{encode_base64, sample_indices};

const MAX_SLICES: usize = 12;
/// The maximum width and height of a slice, in pixels.
const MAX_SLICE_PIXELS: usize = 160;
const MAX_CLUSTER_TRACES: usize = 24;
/// A table of time series has every volume up to this number, which exceeds NIfTI-1's limit.
const MAX_TABLE_ROWS: usize = 40_000;
/// A table of time series starts with the columns for the volume index and the time.
const TIME_COLUMN_COUNT: usize = 2;

/// Returns the data for `fmri.js`.
pub fn collect_report_data(directory: &Path) -> Result<Value> {
    let slices = Slices::select(directory)?;
    let mut features = Vec::new();
    for (_, name) in Feature::ALL {
        features.push(slices.encode_feature(name)?);
    }
    let read_table = |name, max_column_count| read_table(&directory.join(name), max_column_count);
    Ok(json!({
        "slices": slices.encode_background_and_clusters()?,
        "features": features,
        "clusters": read_table(CLUSTERS_FILE, usize::MAX)?,
        "scores": read_table(SCORES_FILE, usize::MAX)?,
        "series": read_table(CLUSTER_SERIES_FILE, TIME_COLUMN_COUNT + MAX_CLUSTER_TRACES)?,
        "motion": read_table(MOTION_FILE, usize::MAX)?,
        "outliers": read_table(OUTLIERS_FILE, TIME_COLUMN_COUNT + 1)?,
    }))
}

/// Reads the grid and the first volume of an image file.
fn read_map(path: &Path) -> Result<(ImageGrid, Vec<f64>)> {
    let recording = Source::new(path, ReadOptions::default())?.open_volumes(&LocalFileSystem)?;
    let grid = recording
        .image
        .with_context(|| format!("{} is not an image", path.display()))?;
    Ok((grid, recording.dataset.read_f64(0..1)?))
}

/// Reads the first columns of a CSV file. A missing file has no columns.
fn read_table(path: &Path, max_column_count: usize) -> Result<Vec<Value>> {
    if !path.exists() {
        return Ok(Vec::new());
    }
    let mut columns = Vec::new();
    for (name, values) in read_columns(path)?.into_iter().take(max_column_count) {
        let row_indices = sample_indices(values.len(), MAX_TABLE_ROWS);
        let values: Vec<f32> = row_indices.iter().map(|&row| values[row] as f32).collect();
        columns.push(json!({ "name": name, "values": encode_base64(&values) }));
    }
    Ok(columns)
}

/// Axial slices through the bounding box of a run's mask.
pub struct Slices<'a> {
    directory: &'a Path,
    grid: AnatomicalGrid,
    mask: Vec<f64>,
    /// The indices that are shown on each axis of `grid`.
    indices: [Vec<usize>; 3],
}

impl<'a> Slices<'a> {
    pub fn select(directory: &'a Path) -> Result<Self> {
        let (grid, mask) = read_map(&directory.join(MASK_FILE))?;
        Ok(Self::new(directory, AnatomicalGrid::new(&grid), mask))
    }

    fn new(directory: &'a Path, grid: AnatomicalGrid, mask: Vec<f64>) -> Self {
        let mut is_occupied = grid.size.map(|length| vec![false; length]);
        for z in 0..grid.size[2] {
            for y in 0..grid.size[1] {
                for x in (0..grid.size[0]).filter(|&x| mask[grid.to_stored_offset([x, y, z])] > 0.0)
                {
                    for (flags, index) in is_occupied.iter_mut().zip([x, y, z]) {
                        flags[index] = true;
                    }
                }
            }
        }
        // Divides the bounding box into equal intervals, and returns the centre of each.
        let sample_axis = |axis: usize, max_count: usize| {
            let flags = &is_occupied[axis];
            let first = flags.iter().position(|&flag| flag).unwrap_or(0);
            let length = flags.iter().rposition(|&flag| flag).unwrap_or(0) - first + 1;
            let count = length.min(max_count);
            (0..count)
                .map(|interval| first + (2 * interval + 1) * length / (2 * count))
                .collect()
        };
        Self {
            indices: [
                sample_axis(0, MAX_SLICE_PIXELS),
                sample_axis(1, MAX_SLICE_PIXELS),
                sample_axis(2, MAX_SLICES),
            ],
            directory,
            grid,
            mask,
        }
    }

    /// Returns the stored offset of each pixel, slice by slice. A slice's first row has the highest y.
    fn list_voxels(&self) -> Vec<usize> {
        let [x_indices, y_indices, z_indices] = &self.indices;
        let mut voxels = Vec::new();
        for &z in z_indices {
            for &y in y_indices.iter().rev() {
                voxels.extend(
                    x_indices
                        .iter()
                        .map(|&x| self.grid.to_stored_offset([x, y, z])),
                );
            }
        }
        voxels
    }

    fn read_values(&self, file_name: &str) -> Result<Vec<f64>> {
        let path = self.directory.join(file_name);
        let (_, values) = read_map(&path)?;
        ensure!(
            values.len() == self.mask.len(),
            "{} has {} voxels, but {MASK_FILE} has {}",
            path.display(),
            values.len(),
            self.mask.len()
        );
        Ok(values)
    }

    /// Encodes one byte for each pixel: `convert` of its value, or 0 outside the mask.
    fn encode_pixels(&self, values: &[f64], convert: impl Fn(f64) -> u8) -> String {
        let mut bytes = Vec::new();
        for voxel in self.list_voxels() {
            let is_masked = self.mask[voxel] > 0.0;
            bytes.push(if is_masked { convert(values[voxel]) } else { 0 });
        }
        encode_base64(&bytes)
    }

    fn encode_feature(&self, name: &str) -> Result<Value> {
        let values = self.read_values(&format_map_file_name(name))?;
        let masked_values = values
            .iter()
            .zip(&self.mask)
            .filter(|(_, mask)| **mask > 0.0);
        let limits = ColorLimits::from_values(masked_values.map(|(&value, _)| value).collect());
        let levels = self.encode_pixels(&values, |value| limits.quantize_value(value));
        Ok(json!({ "name": name, "range": limits.to_array(), "levels": levels }))
    }

    /// Returns the `Slices` of `slice_view.js`.
    pub fn encode_background_and_clusters(&self) -> Result<Value> {
        let mut clusters = Value::Null;
        if self.directory.join(CLUSTER_MAP_FILE).exists() {
            let labels = self.read_values(CLUSTER_MAP_FILE)?;
            clusters = json!({
                "count": labels.iter().copied().fold(0.0, f64::max),
                "labels": self.encode_pixels(&labels, |label| label as u8),
            });
        }
        let measure_extent = |axis: usize| {
            let indices = &self.indices[axis];
            (indices[indices.len() - 1] - indices[0] + 1) as f64 * self.grid.spacing[axis]
        };
        let [x_indices, y_indices, z_indices] = &self.indices;
        let center_x = x_indices[x_indices.len() / 2];
        let center_y = y_indices[y_indices.len() / 2];
        let heights: Option<Vec<f64>> = z_indices
            .iter()
            .map(|&z| Some(self.grid.compute_position([center_x, center_y, z])?[2]))
            .collect();
        Ok(json!({
            "size": [x_indices.len(), y_indices.len()],
            "aspect": measure_extent(1) / measure_extent(0),
            "zIndices": z_indices,
            "zMillimetres": heights,
            "background": self.encode_feature("mean")?["levels"],
            "clusters": clusters,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_sample_the_bounding_box_of_the_mask_with_y_increasing_upwards() {
        let grid = AnatomicalGrid::new(&ImageGrid {
            size: vec![4, 3, 30],
            ..ImageGrid::default()
        });
        let mut mask = vec![0.0; 360];
        // The voxels (1, 1, 2) and (2, 2, 25).
        mask[29] = 1.0;
        mask[310] = 1.0;
        let slices = Slices::new(Path::new(""), grid, mask);
        assert_eq!(slices.indices[..2], [[1, 2], [1, 2]]);
        assert_eq!(
            slices.indices[2],
            [3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25]
        );
        assert_eq!(slices.list_voxels()[..4], [45, 46, 41, 42]);
    }
}
