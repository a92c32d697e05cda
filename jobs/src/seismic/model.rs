//! Reads the part of a velocity model that lies under an image. Agents interpolate it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_common::{bail_usage, format_thousands};
use corral_dataset::segy::ReadingVersion;
use corral_dataset::{AmbiguousStreamError, Dataset, Finding, create_memory_dataset};
use corral_seismic::{SurfaceGrid, VelocityGrid, VolumeGrid};
use corral_store::{DatasetKind, Input};
use rayon::prelude::*;

use super::model_grid::resolve_model_grid;
use super::settings::ModelSettings;
use super::survey::name_findings;
use crate::local_memory::check_local_memory;
use crate::placement::Planner;

/// In m/s. No geological velocity is outside this range, so a model that is has the wrong unit.
const PLAUSIBLE_VELOCITIES: Range<f32> = 50.0..20_000.0;
const MAX_CELL_COUNT: usize = 1 << 31;

/// An opened velocity model. Its dataset has one row per depth, and one column per surface cell.
pub struct VelocityModelFile<'a> {
    pub findings: Vec<Finding>,
    pub reading_version: ReadingVersion,
    settings: &'a ModelSettings,
    dataset: Arc<dyn Dataset>,
    input: Input,
    grid: VelocityGrid,
}

/// The cells of a model that an image needs.
pub struct ModelSubvolume {
    pub grid: VelocityGrid,
    /// The slowness in s/m, as the bytes of a float32 array shaped (z, y, x).
    pub input: Input,
    /// In m/s.
    pub min_velocity: f32,
}

impl<'a> VelocityModelFile<'a> {
    /// Opens the model. Unless `settings` or its headers give its spacing, that is `image_spacing`.
    pub fn open(
        settings: &'a mut ModelSettings,
        image_spacing: [f64; 3],
        planner: &Planner,
    ) -> Result<Self> {
        let (recording, input) = match planner.open_recording(&settings.source, DatasetKind::Model)
        {
            Ok(opened) => opened,
            Err(error) => {
                // For the model, a different flag selects the stream.
                let message = error.downcast::<AmbiguousStreamError>()?.to_string();
                bail_usage!("{}", message.replace("--stream", "--model-stream"));
            }
        };
        let resolved = resolve_model_grid(settings, &recording, image_spacing)?;
        Ok(Self {
            findings: name_findings(&settings.source.path, resolved.findings),
            reading_version: resolved.reading_version,
            settings,
            dataset: recording.dataset,
            input,
            grid: resolved.grid,
        })
    }

    /// Returns the image's grid. Along each axis that the user has not limited, it covers the model.
    pub fn choose_image_grid(
        &self,
        ranges: [Option<[f64; 2]>; 2],
        depth: Option<f64>,
        spacing: [f64; 3],
    ) -> Result<VolumeGrid> {
        let model_depth =
            self.grid.origin[2] + (self.grid.size[2] - 1) as f64 * self.grid.spacing[2];
        let depth_bounds = [0.0, depth.unwrap_or(model_depth.max(0.0))];
        let requested_bounds = [ranges[0], ranges[1], Some(depth_bounds)];
        let mut origin = [0.0; 3];
        let mut size = [0; 3];
        for (axis, axis_name) in ["x", "y", "z"].into_iter().enumerate() {
            let model_min = self.grid.origin[axis];
            let model_max = model_min + (self.grid.size[axis] - 1) as f64 * self.grid.spacing[axis];
            let [image_min, image_max] = requested_bounds[axis].unwrap_or([model_min, model_max]);
            if image_min < model_min - 1e-6 || image_max > model_max + 1e-6 {
                bail_usage!(
                    "{} does not cover the image: along {axis_name} it goes from {model_min} to {model_max} m, and the image from {image_min} to {image_max}\n  help: check --model-spacing, --model-origin and --model-top",
                    self.settings.source.path.display()
                );
            }
            origin[axis] = image_min;
            size[axis] = SurfaceGrid::count_nodes_along(image_max - image_min, spacing[axis]);
        }
        let surface = SurfaceGrid {
            origin: [origin[0], origin[1]],
            spacing: [spacing[0], spacing[1]],
            size: [size[0], size[1]],
            is_line: self.grid.size[1] == 1,
        };
        Ok(VolumeGrid {
            surface,
            depth_count: size[2],
            depth_step: spacing[2],
        })
    }

    /// Reads and validates the cells under `image_grid`, and converts them to slowness.
    pub fn read_subvolume(&self, image_grid: &VolumeGrid) -> Result<ModelSubvolume> {
        let [x_cells, y_cells, z_cells] = self.locate_cells(image_grid);
        let size = [x_cells.len(), y_cells.len(), z_cells.len()];
        let cell_count: usize = size.iter().product();
        ensure!(
            cell_count <= MAX_CELL_COUNT,
            "the part of {} under the image has {} cells, over the limit of {}",
            self.settings.source.path.display(),
            format_thousands(cell_count as u64),
            format_thousands(MAX_CELL_COUNT as u64)
        );
        // The sections are read, and then copied.
        let required_bytes = 2 * cell_count * size_of::<f32>();
        check_local_memory("reading the velocity model", required_bytes as u64)?;
        let sections = y_cells
            .clone()
            .into_par_iter()
            .map(|y_index| self.read_section(x_cells.clone(), y_index, z_cells.clone()))
            .collect::<Result<Vec<_>>>()?;
        let min_velocity = self.validate_velocities(&sections)?;

        let mut slowness_bytes = Vec::with_capacity(4 * cell_count);
        for z_index in 0..z_cells.len() {
            for section in &sections {
                let row = &section[z_index * x_cells.len()..][..x_cells.len()];
                slowness_bytes.extend(
                    row.iter()
                        .flat_map(|velocity| velocity.recip().to_le_bytes()),
                );
            }
        }
        let mut input = Input::from_dataset(create_memory_dataset(slowness_bytes));
        input.is_shared = true;
        input.add_file_dependencies(&self.input);

        let first_cell = [x_cells.start, y_cells.start, z_cells.start];
        let origin = [0, 1, 2]
            .map(|axis| self.grid.origin[axis] + first_cell[axis] as f64 * self.grid.spacing[axis]);
        Ok(ModelSubvolume {
            grid: VelocityGrid {
                origin,
                size,
                ..self.grid
            },
            input,
            min_velocity,
        })
    }

    /// Returns the cell indices along each axis that cover `image_grid`, with a margin for
    /// interpolation.
    fn locate_cells(&self, image_grid: &VolumeGrid) -> [Range<usize>; 3] {
        let surface = &image_grid.surface;
        let [max_x, max_y] = surface.node_position(surface.node_count() - 1);
        let max_z = image_grid.depth_count as f64 * image_grid.depth_step;
        let bounds = [
            [surface.origin[0], max_x],
            [surface.origin[1], max_y],
            [0.0, max_z],
        ];
        [0, 1, 2].map(|axis| {
            let [first, last] = bounds[axis]
                .map(|bound| (bound - self.grid.origin[axis]) / self.grid.spacing[axis]);
            // The cells above the surface may hold the velocity of air, or 0.
            let leading_margin = usize::from(axis != 2);
            (first as usize).saturating_sub(leading_margin)
                ..(last.ceil() as usize + 2).min(self.grid.size[axis])
        })
    }

    /// Reads a vertical section as velocities in m/s, shaped (z, x).
    fn read_section(
        &self,
        x_cells: Range<usize>,
        y_index: usize,
        z_cells: Range<usize>,
    ) -> Result<Vec<f32>> {
        let first_column = y_index * self.grid.size[0];
        let values = self
            .dataset
            .select_columns(first_column + x_cells.start..first_column + x_cells.end)
            .with_context(|| {
                format!(
                    "{} is not a velocity model",
                    self.settings.source.path.display()
                )
            })?
            .read_f64(z_cells.start as u64..z_cells.end as u64)?;
        Ok(values
            .into_iter()
            .map(|value| self.settings.unit.convert_to_metres_per_second(value) as f32)
            .collect())
    }

    /// Fails unless all velocities are plausible, and returns the lowest.
    fn validate_velocities(&self, sections: &[Vec<f32>]) -> Result<f32> {
        let path = self.settings.source.path.display();
        let mut min_velocity = f32::MAX;
        let mut max_velocity = 0.0_f32;
        for &velocity in sections.iter().flatten() {
            ensure!(
                velocity > 0.0 && velocity.is_finite(),
                "{path} has a dead trace or a velocity that is not a positive number: {velocity}"
            );
            min_velocity = min_velocity.min(velocity);
            max_velocity = max_velocity.max(velocity);
        }
        if !PLAUSIBLE_VELOCITIES.contains(&min_velocity)
            || !PLAUSIBLE_VELOCITIES.contains(&max_velocity)
        {
            bail_usage!(
                "the velocities in {path} go from {min_velocity} to {max_velocity} m/s, so they must be in another unit, such as km/s\n  help: give --model-unit m/s, km/s, ft/s or s2/km2"
            );
        }
        Ok(min_velocity)
    }
}
