//! Opens a series of volumes from one 4-D NIfTI file or many 3-D files.
//!
//! There are too many voxels to create a [`Channel`] for each.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use corral_common::{bail_usage, format_thousands};

use super::channel_setup::{MAX_COLUMNS, is_valid_sample_rate};
use crate::channel::Channel;
use crate::dataset::{Dataset, Shape};
use crate::dtype::Dtype;
use crate::file_opener::FileOpener;
use crate::file_system::check_file_count;
use crate::formats::open_stream;
use crate::image::ImageGrid;
use crate::read_options::ReadOptions;
use crate::recording::{Recording, RecordingInfo};
use crate::roi::{check_same_grid, read_mask_ranges};
use crate::storage::ColumnSelection;
use crate::stream::Stream;

pub fn open_volumes(path: &Path, options: &ReadOptions, opener: FileOpener) -> Result<Recording> {
    check_file_count(options.additional_volumes.len())?;
    let (first_stream, mut grid) = open_nifti(path, &opener)?;
    let voxel_count = first_stream.table.layout().column_count;
    ensure!(
        (1..=MAX_COLUMNS).contains(&voxel_count),
        "{} has {} voxels; corral reads 1 to {}",
        path.display(),
        format_thousands(voxel_count as u64),
        format_thousands(MAX_COLUMNS as u64)
    );
    let mut streams = vec![first_stream];
    for volume_path in &options.additional_volumes {
        let (stream, volume_grid) = open_nifti(volume_path, &opener)?;
        let volume_count = stream.table.layout().row_count;
        if let Some(finding) = stream.find_truncation() {
            bail!("{} is truncated: {finding}", volume_path.display());
        }
        if volume_count != 1 {
            bail_usage!(
                "{} is not one volume, as the files before it are: it has {volume_count}",
                volume_path.display()
            );
        }
        check_same_grid(volume_path, &volume_grid, &grid, "the first volume")?;
        streams.push(stream);
    }
    let mut findings = streams[0].findings.clone();
    if let Some(mask_path) = &options.mask {
        grid.mask = Some(read_mask_ranges(mask_path, &grid, &opener, &mut findings)?);
    }

    let volumes: Vec<VolumeFile> = streams
        .iter()
        .map(|stream| VolumeFile::new(stream, &grid))
        .collect();
    let is_uniform = volumes
        .iter()
        .all(|volume| volume.has_same_encoding(&volumes[0]));
    let dataset = match &volumes[..] {
        [only_file] => only_file.dataset.clone(),
        _ => Arc::new(VolumeSeries {
            volumes,
            is_uniform,
        }),
    };
    let channel = if is_uniform {
        streams[0].channel_template.clone()
    } else {
        Channel::new(0, "")
    };
    Ok(Recording {
        sample_rate: streams[0].sample_rate.filter(is_valid_sample_rate),
        info: RecordingInfo {
            channels: vec![channel],
            findings,
            ..RecordingInfo::from_frame_count(dataset.shape().row_count)
        },
        image: Some(grid),
        requires_full_decode: streams.iter().any(|stream| stream.requires_full_decode),
        ..Recording::from_dataset(dataset, "nifti", opener.into_opened_paths())
    })
}

fn open_nifti(path: &Path, opener: &FileOpener) -> Result<(Stream, ImageGrid)> {
    let mut stream = open_stream(opener, path, &ReadOptions::default())?.stream;
    match stream.image.take() {
        Some(grid) if grid.geometry.is_some() => Ok((stream, grid)),
        _ => bail_usage!("{} is not a NIfTI file of volumes", path.display()),
    }
}

/// The masked voxels of one file, and their calibration.
struct VolumeFile {
    dataset: Arc<dyn Dataset>,
    gain: f64,
    offset: f64,
}

impl VolumeFile {
    fn new(stream: &Stream, grid: &ImageGrid) -> Self {
        Self {
            dataset: Arc::new(ColumnSelection::from_columns(
                stream.table.clone(),
                grid.masked_voxels(),
            )),
            gain: stream.channel_template.gain,
            offset: stream.channel_template.offset,
        }
    }

    fn has_same_encoding(&self, other: &Self) -> bool {
        self.dataset.shape().dtype == other.dataset.shape().dtype
            && self.gain == other.gain
            && self.offset == other.offset
    }
}

/// A dataset with one row per 3-D file.
struct VolumeSeries {
    volumes: Vec<VolumeFile>,
    /// Whether all files have the same dtype and calibration. If so, rows hold the stored samples;
    /// otherwise they hold calibrated `float64` values.
    is_uniform: bool,
}

impl Dataset for VolumeSeries {
    fn shape(&self) -> Shape {
        let volume_shape = self.volumes[0].dataset.shape();
        Shape {
            row_count: self.volumes.len() as u64,
            column_count: volume_shape.column_count,
            dtype: if self.is_uniform {
                volume_shape.dtype
            } else {
                Dtype::Float64
            },
        }
    }

    fn read_rows(&self, rows: Range<u64>, output: &mut [u8]) -> Result<()> {
        let frames = output.chunks_exact_mut(self.shape().row_bytes());
        for (volume, frame) in self.volumes[rows.start as usize..].iter().zip(frames) {
            if self.is_uniform {
                volume.dataset.read_rows(0..1, frame)?;
                continue;
            }
            let (values, _) = frame.as_chunks_mut();
            for (value, sample) in values.iter_mut().zip(volume.dataset.read_f64(0..1)?) {
                *value = (sample * volume.gain + volume.offset).to_le_bytes();
            }
        }
        Ok(())
    }

    fn efficient_row_count(&self) -> u64 {
        1
    }

    fn select_columns(&self, columns: Range<usize>) -> Option<Arc<dyn Dataset>> {
        let mut volumes = Vec::with_capacity(self.volumes.len());
        for volume in &self.volumes {
            volumes.push(VolumeFile {
                dataset: volume.dataset.select_columns(columns.clone())?,
                ..*volume
            });
        }
        Some(Arc::new(Self {
            volumes,
            is_uniform: self.is_uniform,
        }))
    }
}
