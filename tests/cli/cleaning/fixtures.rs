//! Recordings whose cleaned series are known in closed form.

use std::f64::consts::TAU;

use crate::harness::TestDirectory;
use crate::oracle::{TestRecording, iter_pairs};

pub const RETAINED_COUNT: usize = 60;
/// The frames whose framewise displacement is 0.8 mm. That of the others is at most 0.5 mm.
pub const CENSORED_FRAMES: [usize; 4] = [1, 20, 21, 63];
pub const FRAME_COUNT: usize = RETAINED_COUNT + CENSORED_FRAMES.len();
/// The flags that recover the signal of [`create_recording`].
pub const CLEANING_FLAGS: &str =
    "--detrend --confounds confounds.tsv --confound-columns a,b --scrub 0.5";

/// Over the retained frames, cosines are orthogonal to each other and to a line.
pub fn compute_cosine(cycle_count: f64, retained_index: usize) -> f64 {
    (TAU * cycle_count * (retained_index as f64 + 0.5) / RETAINED_COUNT as f64).cos()
}

/// Two channels have an r of the cosine of the difference between their angles.
pub fn get_angle(channel: usize) -> f64 {
    0.7 * channel as f64
}

/// Returns what cleaning should leave of a sample.
pub fn compute_signal(channel: usize, retained_index: usize) -> f64 {
    let (sine, cosine) = get_angle(channel).sin_cos();
    cosine * compute_cosine(7.0, retained_index) + sine * compute_cosine(11.0, retained_index)
}

/// Returns `None` if `frame` is censored.
pub fn find_retained_index(frame: usize) -> Option<usize> {
    let earlier_count = CENSORED_FRAMES.binary_search(&frame).err()?;
    Some(frame - earlier_count)
}

/// Writes `confounds.tsv`, and returns signals under a trend, those confounds and motion spikes.
pub fn create_recording(directory: &TestDirectory, channel_count: usize) -> TestRecording {
    let mut table = "a\tb\tframewise_displacement\n".to_owned();
    let mut values = Vec::new();
    for frame in 0..FRAME_COUNT {
        let Some(index) = find_retained_index(frame) else {
            table += "9\t-9\t0.8\n";
            values.extend((0..channel_count).map(|channel| 5000.0 + channel as f64));
            continue;
        };
        let [a, b] = [2.0, 3.0].map(|cycle_count| compute_cosine(cycle_count, index));
        let displacement = if frame == 0 { "n/a" } else { "0.5" };
        table += &format!("{a}\t{b}\t{displacement}\n");
        values.extend((0..channel_count).map(|channel| {
            let weight = (channel % 5) as f64;
            let nuisance = 0.1 * weight * index as f64 + 4.0 * a - weight * b;
            1000.0 + nuisance + compute_signal(channel, index)
        }));
    }
    directory.write("confounds.tsv", table);
    TestRecording {
        channel_count,
        values,
    }
}

/// Writes `confounds.tsv`, and the recording as `in.npy`.
pub fn write_recording(directory: &TestDirectory, channel_count: usize) {
    let recording = create_recording(directory, channel_count);
    directory.write("in.npy", recording.encode_npy(|value| value));
}

/// Returns each pair's r over all retained frames.
pub fn list_expected_correlations(channel_count: usize) -> Vec<f64> {
    let pairs = iter_pairs(channel_count);
    pairs
        .map(|[i, j]| (get_angle(i) - get_angle(j)).cos())
        .collect()
}

/// Encodes float64 volumes as NIfTI-1. Voxel `[x, y, z]` is at `origin + step * [x, y, z]`.
pub fn encode_nifti(size: [usize; 3], step: f32, origin: f32, values: &[f64]) -> Vec<u8> {
    let volume_count = values.len() / size.iter().product::<usize>();
    let dimensions = [4, size[0], size[1], size[2], volume_count, 1, 1, 1];
    let mut bytes = vec![0; 352];
    let mut write_field = |offset: usize, field: &[u8]| {
        bytes[offset..][..field.len()].copy_from_slice(field);
    };
    write_field(0, &348_i32.to_le_bytes());
    write_field(
        40,
        dimensions
            .map(|length| (length as i16).to_le_bytes())
            .as_flattened(),
    );
    // The data type and its bits, the voxel sizes and the data's offset.
    write_field(70, [64_i16, 64].map(i16::to_le_bytes).as_flattened());
    write_field(
        76,
        [1.0, step, step, step, 2.0]
            .map(f32::to_le_bytes)
            .as_flattened(),
    );
    write_field(108, &352_f32.to_le_bytes());
    // Millimetres and seconds, and the sform.
    write_field(123, &[10]);
    write_field(254, &2_i16.to_le_bytes());
    for axis in 0..3 {
        write_field(280 + 20 * axis, &step.to_le_bytes());
        write_field(292 + 16 * axis, &origin.to_le_bytes());
    }
    write_field(344, b"n+1");
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    bytes
}
