//! The built-in layout of the 60-electrode array: an 8 x 8 grid without its corners.

use crate::channel::{Channel, ChannelKind};

/// The `--layout` value that selects the built-in layout instead of a file.
pub const GRID_LAYOUT: &str = "mcs60";
/// The grid position of the reference electrode, which is labelled `Ref`.
const REFERENCE_LABEL: &str = "15";

/// Parses a label of two digits, the one-based column and row, into a position in units of the
/// electrode pitch.
pub fn parse_grid_position(label: &str) -> Option<[f64; 2]> {
    let label = if label.eq_ignore_ascii_case("ref") {
        REFERENCE_LABEL
    } else {
        label
            .strip_prefix("El_")
            .or(label.strip_prefix("El "))
            .unwrap_or(label)
    };
    match *label.as_bytes() {
        [b'1' | b'8', b'1' | b'8'] => None,
        [column @ b'1'..=b'8', row @ b'1'..=b'8'] => {
            Some([f64::from(column - b'1'), f64::from(row - b'1')])
        }
        _ => None,
    }
}

/// Sets the positions of `channels` if the label of every neural one is a grid position, and returns
/// whether it did.
pub fn assign_grid_positions(channels: &mut [Channel]) -> bool {
    let mut electrodes = channels
        .iter()
        .filter(|channel| channel.kind == ChannelKind::Neural)
        .peekable();
    if electrodes.peek().is_none()
        || !electrodes.all(|channel| parse_grid_position(&channel.label).is_some())
    {
        return false;
    }
    for channel in channels {
        channel.position = parse_grid_position(&channel.label);
    }
    true
}
