//! Writes one value per channel and window as images on the input's grid.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use bytemuck::cast_slice;
use tiff::encoder::TiffEncoder;
use tiff::encoder::colortype::Gray32Float;

use crate::dtype::Dtype;
use crate::image::ImageGrid;
use crate::recording::Recording;

/// Writes a TIFF stack for a 2-D grid, or a NIfTI file for a 3-D grid.
pub struct ImageMapWriter<'a> {
    grid: &'a ImageGrid,
    /// The flat voxel index of each channel.
    voxel_indices: Vec<usize>,
    frame_count: u64,
}

impl<'a> ImageMapWriter<'a> {
    /// Returns `None` unless each channel is one pixel or voxel and the output format can hold
    /// `frame_count` frames of the grid.
    pub fn from_recording(recording: &'a Recording, frame_count: u64) -> Option<Self> {
        let grid = recording.image.as_ref()?;
        let fits_format = grid.size.len() == 2 || grid.fits_nifti(frame_count);
        if !recording.channels_are_voxels || !fits_format {
            return None;
        }
        let voxel_indices = recording
            .info
            .channels
            .iter()
            .map(|channel| channel.column)
            .collect();
        Some(Self {
            grid,
            voxel_indices,
            frame_count,
        })
    }

    /// Returns the file extension of the output format.
    pub fn extension(&self) -> &'static str {
        if self.grid.size.len() == 2 {
            "tif"
        } else {
            "nii.gz"
        }
    }

    /// Writes the file. `get_values` takes a frame index and returns one value per channel.
    /// Voxels that are not channels are 0.
    pub fn write_file(
        &self,
        path: &Path,
        get_values: impl Fn(usize) -> Result<Vec<f32>>,
    ) -> Result<()> {
        let frames = (0..self.frame_count as usize)
            .map(|frame_index| Ok(self.scatter_values(get_values(frame_index)?)));
        if let [width, height] = self.grid.size[..] {
            return write_tiff(path, width as u32, height as u32, frames).with_context(|| {
                format!(
                    "cannot write {}",
                    path.file_name().unwrap_or_default().display()
                )
            });
        }
        self.grid
            .write_nifti(path, Dtype::Float32, self.frame_count, |writer| {
                for frame in frames {
                    writer.write_all(cast_slice(&frame?))?;
                }
                Ok(())
            })
    }

    fn scatter_values(&self, channel_values: Vec<f32>) -> Vec<f32> {
        let mut frame = vec![0.0; self.grid.voxel_count()];
        for (&voxel_index, value) in self.voxel_indices.iter().zip(channel_values) {
            frame[voxel_index] = value;
        }
        frame
    }
}

fn write_tiff(
    path: &Path,
    width: u32,
    height: u32,
    frames: impl Iterator<Item = Result<Vec<f32>>>,
) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    let mut encoder = TiffEncoder::new_big(&mut file)?;
    for frame in frames {
        encoder.write_image::<Gray32Float>(width, height, &frame?)?;
    }
    Ok(file.flush()?)
}
