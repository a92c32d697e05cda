//! The sizes of records, and the memory for computing and loading them.
//!
//! A record holds one epoch of one block of channels in one band: its coefficients, indexed by panel, by
//! bin and then by taper, and then the [`ChannelRange`] of its raw samples. It is padded to a whole
//! number of [`ComplexLanes`].

use corral_common::TileShape;
use corral_signal::ChannelRange;
use corral_spectral::{ComplexLanes, EpochTransform, PhaseSteps};

use crate::correlate::sample::with_sample_type;
use crate::correlate::spec::CorrelateSpec;
use crate::correlate::spectral_plan::SpectralPlan;

/// Records are read in batches of about this size, or else one at a time.
pub const READ_BATCH_BYTES: u64 = 256 << 10;

/// Returns the size of a record of `channel_count` channels and `bin_count` bins.
pub fn compute_record_bytes(
    spec: &CorrelateSpec,
    plan: &SpectralPlan,
    channel_count: usize,
    bin_count: usize,
) -> u64 {
    let range_bytes =
        with_sample_type!(spec.shape.dtype, T => ChannelRange::<T>::size_bytes(channel_count));
    plan.describe_spectra(channel_count, bin_count, 1)
        .size_bytes()
        + range_bytes.next_multiple_of(size_of::<ComplexLanes>()) as u64
}

/// Returns the memory for transforming one block of the channels of `shape`, and for the coefficients
/// and the spectra of one of its windows. It is the same for every band, so their tiles are too.
pub fn estimate_spectral_memory_bytes(
    spec: &CorrelateSpec,
    plan: &SpectralPlan,
    shape: TileShape,
) -> u64 {
    /// The spectra are in the result, in the encoder's buffer and in the task output.
    const SPECTRA_COPY_COUNT: u64 = 3;
    let block_channels = shape.row_block_len().unwrap_or(shape.channel_count());
    let frame_count = plan.transform_frames as u64;
    let all_bin_count = plan.list_transformed_bins().len();
    let raw_bytes =
        with_sample_type!(spec.shape.dtype, T => size_of::<T>()) + spec.shape.dtype.size_bytes();
    let transform_bytes =
        EpochTransform::estimate_memory_bytes(frame_count, plan.taper, block_channels)
            + frame_count * (block_channels * raw_bytes) as u64
            + 3 * compute_record_bytes(spec, plan, block_channels, all_bin_count);

    let bin_count = plan.count_max_bins();
    let epoch_count = plan.epoch_counts[1] as usize;
    let copy_count = 1 + u64::from(spec.measure.surrogate_count > 0);
    let coefficients = plan.describe_spectra(shape.channel_count(), bin_count, epoch_count);
    let mut window_bytes = copy_count * coefficients.size_bytes();
    if spec.measure.permutes_phase_steps() {
        window_bytes += (shape.channel_count() * epoch_count * PhaseSteps::EPOCH_BYTES) as u64;
    }
    if spec.measure.spectral.keeps_spectra {
        let spectra_bytes = bin_count * shape.pair_count() * size_of::<f32>();
        window_bytes += SPECTRA_COPY_COUNT * spectra_bytes as u64;
    }
    transform_bytes + window_bytes
}
