//! Opens the source of a copy: a file, a striped file, or a recording to transpose.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytemuck::cast_slice_mut;
use corral_common::{bail_usage, format_count};
use corral_dataset::segy::VirtualSegySpec;
use corral_dataset::{Dataset, FileSystem, ReadOptions, Source, StripeManifest, Striping};
use corral_proto::DeltaLayout;
use corral_results::npy;
use corral_store::{DatasetKind, Input};

use super::settings::CopySettings;
use super::spec::{SourceLayout, TransposeLayout};
use crate::placement::Planner;

/// The most channels that one partition transposes, so that each write is still some kilobytes long.
const MAX_CHANNELS_PER_BLOCK: usize = 1024;
/// The longest frame, in samples, that [`detect_delta_layout`] tests for.
const MAX_DETECTED_STRIDE: u64 = 32_768;
/// The number of samples that [`detect_delta_layout`] compares for each stride.
const COMPARED_SAMPLE_COUNT: usize = 1024;

/// The opened source of a copy.
pub struct CopySource {
    /// The job's inputs, in the order that `layout` describes.
    pub inputs: Vec<Input>,
    pub layout: SourceLayout,
    /// The source's manifest, if it is striped.
    manifest: Option<StripeManifest>,
    /// How to delta-encode the written bytes on the wire.
    pub delta_layout: Option<DeltaLayout>,
    /// The name that the copy would have as a single file. A stripe manifest records it.
    pub file_name: Option<PathBuf>,
    /// The permission bits for the copy.
    pub permission_bits: u32,
    /// A summary line that says how to read a transposed copy.
    pub read_instructions: Option<String>,
}

impl CopySource {
    /// Opens `settings.source`, locally or at a store.
    pub fn open(settings: &CopySettings, planner: &Planner) -> Result<Self> {
        let permission_bits = planner.stores.get_permission_bits(&settings.source.path)?;
        if settings.transpose {
            Self::open_as_frames(settings, planner, permission_bits & 0o666)
        } else {
            Self::open_as_bytes(&settings.source, planner, permission_bits & 0o777)
        }
    }

    fn open_as_bytes(source: &Source, planner: &Planner, permission_bits: u32) -> Result<Self> {
        let stores = &planner.stores;
        let path = &source.path;
        if stores.list_directory(path)?.is_some() {
            bail_usage!(
                "{} is a directory\n  help: name one of its files; the other files of that recording are copied with it",
                path.display()
            );
        }
        if source.options != ReadOptions::default() {
            bail_usage!(
                "{} is copied byte for byte, so read options apply only with --transpose\n  help: remove them, or add --transpose",
                path.display()
            );
        }
        let file = stores.open(path)?;
        let manifest = StripeManifest::read(path, &*file)?;
        let is_virtual_segy = VirtualSegySpec::read(path, &*file)?.is_some();
        let file_name = match &manifest {
            Some(manifest) => manifest.name.clone(),
            None if is_virtual_segy => path.with_extension("sgy").file_name().map(PathBuf::from),
            None => path.file_name().map(PathBuf::from),
        };

        let open_input = |path: &Path| -> Result<Input> {
            let (_, input) =
                stores.open_recording(&Source::from_raw_bytes(path)?, DatasetKind::Signal)?;
            Ok(input)
        };
        let mut inputs = Vec::new();
        let striping = if let Some(manifest) = &manifest {
            for (stripe_index, stripe) in manifest.stripes.iter().enumerate() {
                manifest.check_stripe_size(stripe_index, stores)?;
                inputs.push(open_input(&stripe.file)?);
            }
            manifest.striping()?
        } else {
            inputs.push(open_input(path)?);
            Striping::UNSTRIPED
        };

        let delta_layout = detect_delta_layout(&*inputs[0].dataset)?;
        let size_bytes = inputs.iter().map(|input| input.spec.shape.row_count).sum();
        Ok(Self {
            inputs: inputs
                .into_iter()
                .map(|input| input.with_delta_layout(delta_layout))
                .collect(),
            layout: SourceLayout::Bytes {
                striping,
                size_bytes,
            },
            manifest,
            delta_layout,
            file_name,
            permission_bits,
            read_instructions: None,
        })
    }

    fn open_as_frames(
        settings: &CopySettings,
        planner: &Planner,
        permission_bits: u32,
    ) -> Result<Self> {
        let (recording, full_input) =
            planner.open_recording(&settings.source, DatasetKind::Signal)?;
        let shape = full_input.spec.shape;
        let channel_count = shape.column_count;
        let path = settings.source.path.display();
        ensure!(shape.row_count > 0, "{path} holds no samples");
        if recording.info.segments.len() > 1 {
            bail_usage!(
                "{path} has {} segments with gaps between them, which a transposed copy cannot represent",
                recording.info.segments.len()
            );
        }

        if recording.info.count_valid_frames() < shape.row_count {
            bail_usage!(
                "{path} marks some samples as invalid, which a transposed copy cannot represent"
            );
        }

        let can_select_columns = full_input.select_columns(0..1, 1).is_some();
        let channels_per_block = if can_select_columns {
            channel_count.div_ceil(channel_count.div_ceil(MAX_CHANNELS_PER_BLOCK))
        } else {
            channel_count
        };
        let mut inputs = vec![full_input.clone()];
        if channels_per_block < channel_count {
            for (input_index, first_channel) in
                (1..).zip((0..channel_count).step_by(channels_per_block))
            {
                let channels = first_channel..channel_count.min(first_channel + channels_per_block);
                if let Some(block) = full_input.select_columns(channels, input_index) {
                    inputs.push(Input {
                        is_shared: false,
                        ..block
                    });
                }
            }
        }

        let mut read_instructions = format!(
            "{}, one after another; read it with --time-axis 1",
            format_count(channel_count as u64, "channel")
        );
        let is_npy = settings
            .destination
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
        let mut header = Vec::new();
        if is_npy {
            header = npy::encode_header(
                &shape.dtype.numpy_code(),
                &[channel_count as u64, shape.row_count],
            );
        } else {
            read_instructions += &format!(" --dtype {} --channels {channel_count}", shape.dtype);
        }
        Ok(Self {
            inputs,
            layout: SourceLayout::Frames(TransposeLayout {
                shape,
                channels_per_block,
                header,
            }),
            manifest: None,
            delta_layout: Some(DeltaLayout {
                sample_bytes: shape.dtype.size_bytes() as u32,
                stride: 1,
            }),
            file_name: None,
            permission_bits,
            read_instructions: Some(read_instructions),
        })
    }

    /// Fails if the source is striped and `stripe_crcs` differ from those in its manifest.
    pub fn verify_crcs(&self, stripe_crcs: &[u32]) -> Result<()> {
        if let Some(manifest) = &self.manifest {
            for (stripe_index, &crc) in stripe_crcs.iter().enumerate() {
                manifest.check_crc(stripe_index, crc)?;
            }
        }
        Ok(())
    }
}

/// Guesses the frame length of a file, assuming 16-bit samples: the shortest stride at which the
/// samples nearly repeat. A wrong guess is harmless, since the codec then stops using it.
fn detect_delta_layout(file_bytes: &dyn Dataset) -> Result<Option<DeltaLayout>> {
    let size_bytes = file_bytes.shape().row_count;
    let max_stride = (size_bytes / 256).min(MAX_DETECTED_STRIDE) as usize;
    if max_stride < COMPARED_SAMPLE_COUNT {
        return Ok(None);
    }
    // Read from an even offset in the middle of the file.
    let mut samples = vec![0_i16; max_stride + COMPARED_SAMPLE_COUNT];
    let offset = size_bytes / 4 * 2;
    file_bytes.read_rows(
        offset..offset + 2 * samples.len() as u64,
        cast_slice_mut(&mut samples),
    )?;

    let sum_absolute_differences = |shifted_samples: &[i16]| -> u32 {
        shifted_samples
            .iter()
            .zip(&samples)
            .map(|(shifted, &sample)| u32::from(shifted.wrapping_sub(sample).unsigned_abs()))
            .sum()
    };
    // `distances[i]` belongs to stride `i + 1`.
    let distances: Vec<u32> = samples[1..]
        .windows(COMPARED_SAMPLE_COUNT)
        .map(sum_absolute_differences)
        .collect();
    let min_distance = distances.iter().copied().min().unwrap_or(0);
    let threshold = min_distance + min_distance / 6;
    let best_index = distances.iter().position(|&distance| distance <= threshold);
    Ok(best_index.map(|index| DeltaLayout {
        sample_bytes: 2,
        stride: index as u32 + 1,
    }))
}
