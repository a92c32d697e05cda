//! The data for the report of `corral stack` or `corral migrate`, which `seismic.js` draws: vertical
//! sections through the centre of each array.

use std::path::Path;

use anyhow::{Context, Result, bail};
use corral_common::ManifestHeader;
use corral_results::npy::NpyFile;
use corral_results::read_results_manifest;
use corral_results::seismic::{GridAxes, IMAGE_FILE, STACK_FILE, VELOCITY_FILE};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::color_limits::ColorLimits;
use crate::encoding::{encode_base64, sample_indices};

/// The maximum width and height of a section, in pixels.
const MAX_SECTION_PIXELS: usize = 1000;
const HORIZONTAL_AXIS_NAMES: [&str; 2] = ["x", "y"];
/// The index of the depth or time axis.
const VERTICAL_AXIS: usize = 2;

/// Returns the data for `seismic.js`.
///
/// The report of a migration also shows the stack that was its input, if that run still exists.
pub fn collect_report_data(directory: &Path, manifest: &ManifestHeader) -> Result<Value> {
    let input_path = Path::new(
        manifest.job.settings["paths"][0]
            .as_str()
            .unwrap_or_default(),
    );
    let stack_directories = [directory, input_path]
        .into_iter()
        .chain(input_path.parent());
    let mut sections = stack_directories
        .filter_map(|candidate| read_sections(candidate, STACK_FILE, "stack", "s").ok())
        .find(|sections| !sections.is_empty())
        .unwrap_or_default();
    sections.extend(read_sections(directory, VELOCITY_FILE, "velocity", "m")?);
    sections.extend(read_sections(directory, IMAGE_FILE, "image", "m")?);
    Ok(json!({ "sections": sections }))
}

/// Returns one section of a 2-D array, two of a 3-D array, and none if the file does not exist.
fn read_sections(
    directory: &Path,
    file_name: &str,
    title: &str,
    vertical_unit: &str,
) -> Result<Vec<Value>> {
    let Some(array) = NpyFile::open(&directory.join(file_name))? else {
        return Ok(Vec::new());
    };
    let axes = GridAxes::deserialize(&read_results_manifest(directory)?.metadata)
        .with_context(|| format!("the run in {} has no grid", directory.display()))?;
    let volume = Volume::new(array, axes)?;
    let is_3d = volume.size[1] > 1;
    let section_count = if is_3d { 2 } else { 1 };

    let mut sections = Vec::new();
    for axis in 0..section_count {
        let mut name = title.to_owned();
        if is_3d {
            let other_axis = 1 - axis;
            let position = volume.get_coordinate(other_axis, volume.size[other_axis] / 2);
            name += &format!(", at {} = {position} m", HORIZONTAL_AXIS_NAMES[other_axis]);
        }
        let columns = sample_indices(volume.size[axis], MAX_SECTION_PIXELS);
        let values = volume.read_section(axis, &columns)?;
        let limits = ColorLimits::from_values(values.clone());
        let levels: Vec<u8> = values
            .iter()
            .map(|&value| limits.quantize_value(value))
            .collect();
        sections.push(json!({
            "name": name,
            "width": columns.len(),
            "levels": encode_base64(&levels),
            "range": limits.to_array(),
            "isVelocity": file_name == VELOCITY_FILE,
            "horizontalAxis": HORIZONTAL_AXIS_NAMES[axis],
            "horizontalRange": volume.get_coordinate_range(axis),
            "verticalRange": volume.get_coordinate_range(VERTICAL_AXIS),
            "unit": vertical_unit,
        }));
    }
    Ok(sections)
}

/// An array on a regular grid, in which x varies fastest and depth or time slowest.
struct Volume {
    array: NpyFile,
    axes: GridAxes,
    /// The number of cells along x, y, and depth or time.
    size: [usize; 3],
}

impl Volume {
    fn new(array: NpyFile, axes: GridAxes) -> Result<Self> {
        let is_empty = array.shape.contains(&0);
        let size = match array.shape[..] {
            [z, x] if !is_empty => [x, 1, z],
            [z, y, x] if !is_empty => [x, y, z],
            _ => bail!(
                "{} is damaged: its shape is {:?}, but 2 or 3 non-empty axes are expected",
                array.path.display(),
                array.shape
            ),
        };
        Ok(Self {
            array,
            axes,
            size: size.map(|length| length as usize),
        })
    }

    fn get_coordinate(&self, axis: usize, index: usize) -> f64 {
        self.axes.origin[axis] + index as f64 * self.axes.spacing[axis]
    }

    fn get_coordinate_range(&self, axis: usize) -> [f64; 2] {
        [
            self.axes.origin[axis],
            self.get_coordinate(axis, self.size[axis] - 1),
        ]
    }

    /// Reads `columns` of the vertical section that runs along `axis` through the centre.
    fn read_section(&self, axis: usize, columns: &[usize]) -> Result<Vec<f64>> {
        let strides = [1, self.size[0]];
        let other_axis = 1 - axis;
        let center_offset = self.size[other_axis] / 2 * strides[other_axis];
        let plane_length = (self.size[0] * self.size[1]) as u64;
        let mut values = Vec::new();
        for z in sample_indices(self.size[VERTICAL_AXIS], MAX_SECTION_PIXELS) {
            let plane_start = z as u64 * plane_length;
            let plane: Vec<f32> = self
                .array
                .read_values(plane_start..plane_start + plane_length)?;
            for column in columns {
                values.push(f64::from(plane[center_offset + column * strides[axis]]));
            }
        }
        Ok(values)
    }
}
