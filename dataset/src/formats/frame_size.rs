//! Checks the size of a file of samples against its header and its companion files.

use std::sync::Arc;

use anyhow::{Result, ensure};
use corral_common::{format_count, format_thousands};

use super::candidate::Candidate;
use crate::dtype::{Dtype, Encoding};
use crate::finding::FindingKind;
use crate::storage::ReadAt;
use crate::stream::Stream;

/// The size of the prefix whose samples tell two frame sizes apart.
const INSPECTED_BYTES: u64 = 256 << 10;

/// Adds a finding if the file ends with `trailing_bytes` of an incomplete `unit_name`, such as a
/// frame or a record. That is normal while the file grows.
pub fn warn_if_incomplete(
    stream: &mut Stream,
    file: &Candidate,
    trailing_bytes: u64,
    unit_name: &str,
) {
    if trailing_bytes > 0 && !file.options.is_growing {
        let message = format!(
            "the file is truncated: its last {unit_name} is incomplete, and is left out ({})",
            format_count(trailing_bytes, "byte")
        );
        stream.add_finding(FindingKind::Truncated, message);
    }
}

/// Adds a finding if the table's frame count is not the one that `declarer`, a header field or a
/// companion file, gives. Returns whether it did.
pub fn warn_if_length_differs(
    stream: &mut Stream,
    file: &Candidate,
    declared_frame_count: u64,
    declarer: &str,
) -> bool {
    let frame_count = stream.table.layout().row_count;
    if frame_count == declared_frame_count || file.options.is_growing {
        return false;
    }
    if frame_count < declared_frame_count {
        stream.warn_if_truncated(declared_frame_count);
    } else {
        let message = format!(
            "the file holds {} samples, and all are read, but {declarer} gives {}",
            format_thousands(frame_count),
            format_thousands(declared_frame_count)
        );
        stream.add_finding(FindingKind::Inconsistent, message);
    }
    true
}

/// Fails if `source` is not a truncated or extended file of `column_count` 16-bit channels, but
/// holds exactly `frame_count` frames of another channel count.
pub fn check_column_count(
    source: &Arc<dyn ReadAt>,
    column_count: usize,
    frame_count: u64,
) -> Result<()> {
    let size_bytes = source.size();
    let bytes_per_column = frame_count.saturating_mul(2);
    if size_bytes == 0 || !size_bytes.is_multiple_of(bytes_per_column) {
        return Ok(());
    }
    let fitting_count = (size_bytes / bytes_per_column) as usize;
    if fitting_count == column_count {
        return Ok(());
    }
    // Samples that are one frame apart are more similar than samples of different channels.
    let samples = read_leading_samples(source)?;
    let is_smoother = measure_roughness(&samples, fitting_count)
        < 0.9 * measure_roughness(&samples, column_count);
    ensure!(
        size_bytes.is_multiple_of(2 * column_count as u64) && !is_smoother,
        "its header lists {column_count} channels, but its {} bytes are exactly {} frames of {fitting_count} channels\n  \
         help: give the file of samples with --dtype int16 --channels {fitting_count} and --rate",
        format_thousands(size_bytes),
        format_thousands(frame_count)
    );
    Ok(())
}

/// Returns the first samples of a file of little-endian `int16`.
pub fn read_leading_samples(source: &Arc<dyn ReadAt>) -> Result<Vec<f64>> {
    let bytes = source.read_to_vec(0, source.size().min(INSPECTED_BYTES) / 2 * 2)?;
    Ok(Encoding::little_endian(Dtype::Int16).decode_f64(&bytes))
}

/// Returns the mean absolute difference between the samples that are `stride` apart.
fn measure_roughness(samples: &[f64], stride: usize) -> f64 {
    let later_samples = samples.get(stride..).unwrap_or_default();
    let differences = later_samples
        .iter()
        .zip(samples)
        .map(|(a, b)| (a - b).abs());
    differences.sum::<f64>() / later_samples.len() as f64
}
