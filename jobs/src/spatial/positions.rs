//! The positions of a recording's channels, and their unit.

use anyhow::Result;
use corral_common::bail_usage;
use corral_dataset::{ReadOptions, Recording};
use corral_network::Position;

const MICROMETRES: &str = "um";
/// The sums of a wave's fit could overflow with a larger coordinate, so it counts as unknown.
const MAX_COORDINATE: f64 = 1e50;
/// The formats whose electrode positions are in micrometres.
const MICROMETRE_FORMATS: [&str; 5] = ["cbin", "maxwell", "nwb", "spikeglx", "zarr"];

/// Returns each channel's position, or `None` unless two differ and all lie in a plane. The
/// position of a voxel lacks its slice.
pub fn list_plane_positions(recording: &Recording) -> Option<Vec<Position>> {
    if let Some(grid) = &recording.image
        && grid.size.iter().skip(2).any(|&length| length > 1)
    {
        return None;
    }
    let channels = recording.info.channels.iter();
    let is_valid = |position: &[f64; 2]| position.iter().all(|value| value.abs() < MAX_COORDINATE);
    let positions: Vec<Position> = channels
        .map(|channel| channel.position.filter(is_valid))
        .collect();
    let mut points = positions.iter().flatten();
    let first_point = points.next()?;
    points
        .any(|point| point != first_point)
        .then_some(positions)
}

fn has_micrometre_positions(recording: &Recording, options: &ReadOptions) -> bool {
    MICROMETRE_FORMATS.contains(&recording.format.as_str())
        && recording.image.is_none()
        && options.layout.is_none()
}

/// Multiplies the positions by `pitch`, which is in micrometres. `recording` was read with `options`.
pub fn apply_pitch(recording: &mut Recording, options: &ReadOptions, pitch: f64) -> Result<()> {
    if list_plane_positions(recording).is_none() {
        bail_usage!(
            "--pitch {pitch} needs the channels' positions in a plane, and the recording has none\n  \
             help: give --layout, or omit --pitch"
        );
    }
    if has_micrometre_positions(recording, options) {
        bail_usage!(
            "--pitch {pitch} applies to positions on a grid, but those of the format {} are in micrometres already\n  \
             help: omit --pitch",
            recording.format
        );
    }
    for channel in &mut recording.info.channels {
        channel.position = channel
            .position
            .map(|position| position.map(|value| value * pitch));
    }
    Ok(())
}

/// Returns the unit of the positions, if there are any and it is known.
pub fn get_position_unit(
    recording: &Recording,
    options: &ReadOptions,
    pitch: Option<f64>,
) -> Option<String> {
    list_plane_positions(recording)?;
    (pitch.is_some() || has_micrometre_positions(recording, options))
        .then(|| MICROMETRES.to_owned())
}

/// Returns the unit of a wave's speed, such as `um/s`.
pub fn format_speed_unit(position_unit: Option<&str>, rate_hz: Option<f64>) -> String {
    let time_unit = if rate_hz.is_some() { "s" } else { "sample" };
    format!("{}/{time_unit}", position_unit.unwrap_or("position units"))
}
