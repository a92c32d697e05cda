//! The built-in layout of the 10-20 system for EEG, with its 10-10 and 10-05 extensions.
//!
//! The head is a unit sphere whose equator passes through the nasion, the inion and the
//! preauricular points. x points to the right ear, y to the nose and z to Cz. The sphere is
//! projected so that an electrode's distance from Cz is its arc from Cz, with the equator at 1.

use std::f64::consts::{FRAC_PI_2, PI};

use anyhow::Result;
use corral_common::bail_usage;

use crate::channel::Channel;

/// The `--layout` values that select this layout. They are equivalent.
pub const SCALP_LAYOUTS: [&str; 3] = ["standard_1020", "standard_1010", "standard_1005"];

/// 5% of the arc from the nasion to the inion, in radians.
const STEP_ANGLE: f64 = PI / 20.0;
/// The names of the contours that cross the midline at each step from the nasion.
const CONTOURS: [&str; 21] = [
    "n", "nfp", "fp", "afp", "af", "aff", "f", "ffc", "fc", "fcc", "c", "ccp", "cp", "cpp", "p",
    "ppo", "po", "poo", "o", "oi", "i",
];
/// The steps from the equator to the ring through Fpz, T7, Oz and T8.
const RING_STEPS: usize = 2;
/// The steps along a contour from the midline to that ring.
const MIDLINE_TO_RING_STEPS: usize = 8;
/// Older names, and the electrodes at or nearest to their positions.
const ALIASES: [(&str, &str); 8] = [
    ("t3", "t7"),
    ("t4", "t8"),
    ("t5", "p7"),
    ("t6", "p8"),
    ("t1", "ft9"),
    ("t2", "ft10"),
    ("o9", "i1"),
    ("o10", "i2"),
];
/// The ear lobes and the mastoids, each with its azimuth in steps from the nose to the right ear.
/// They are one step below the equator.
const REFERENCE_SITES: [(&str, f64); 4] =
    [("a1", -10.0), ("a2", 10.0), ("m1", -12.0), ("m2", 12.0)];
/// A label that occurs only if the contacts are numbered in banks, whose `C3` is not the system's.
const BANK_LABEL: &str = "a3";

type Point = [f64; 3];

/// Sets the position of each channel whose label names an electrode of the system. A bipolar
/// channel is midway between its electrodes. `layout` is one of [`SCALP_LAYOUTS`].
pub fn assign_scalp_positions(layout: &str, channels: &mut [Channel]) -> Result<()> {
    let derivations: Vec<[String; 2]> = channels
        .iter()
        .map(|channel| split_derivation(&channel.label))
        .collect();
    if let Some(index) = derivations.iter().position(|[name, _]| name == BANK_LABEL) {
        bail_usage!(
            "--layout {layout} does not fit channels that are numbered in banks, such as {:?}\n  \
             help: give --layout a table of label, x and y",
            channels[index].label
        );
    }
    let find_scalp_reference = |name: &str| {
        let is_reference_site = REFERENCE_SITES.iter().any(|&(site, _)| site == name);
        find_scalp_position(name).filter(|_| !is_reference_site)
    };
    let mut references: Vec<&String> = derivations.iter().map(|[_, name]| name).collect();
    references.retain(|name| find_scalp_reference(name).is_some());
    let is_bipolar = references.iter().any(|&name| name != references[0]);
    for (channel, [name, reference]) in channels.iter_mut().zip(&derivations) {
        channel.position = match (find_scalp_position(name), find_scalp_reference(reference)) {
            (Some(first), Some(second)) if is_bipolar => {
                Some([0, 1].map(|axis| round_coordinate(first[axis].midpoint(second[axis]))))
            }
            (position, _) => position,
        };
    }
    if channels.iter().all(|channel| channel.position.is_none()) {
        bail_usage!(
            "--layout {layout} needs labels such as Fp1 or Cz, but the first channel is {:?}\n  \
             help: give --layout a table of label, x and y",
            channels[0].label
        );
    }
    Ok(())
}

/// Returns the first two names in a label such as `EEG Fp1-REF` or `Cz..`, in lower case. A missing
/// name is empty.
fn split_derivation(label: &str) -> [String; 2] {
    let label = label.to_lowercase();
    let mut names = label
        .split(|character: char| !character.is_alphanumeric())
        .map(|word| word.trim_start_matches("eeg"))
        .filter(|name| !name.is_empty());
    std::array::from_fn(|_| names.next().unwrap_or_default().to_owned())
}

/// Returns the projected position of the electrode `name`, which may be in any letter case.
pub fn find_scalp_position(name: &str) -> Option<[f64; 2]> {
    let [x, y, z] = locate_electrode(&name.to_lowercase())?;
    let radius = z.clamp(-1.0, 1.0).acos() / FRAC_PI_2;
    let (sine, cosine) = x.atan2(y).sin_cos();
    Some([radius * sine, radius * cosine].map(round_coordinate))
}

/// Removes the digits that depend on the platform's trigonometric functions, and the sign of -0.
fn round_coordinate(coordinate: f64) -> f64 {
    (coordinate * 1e6).round() / 1e6 + 0.0
}

fn locate_electrode(name: &str) -> Option<Point> {
    if let Some(&(_, azimuth_steps)) = REFERENCE_SITES.iter().find(|&&(site, _)| site == name) {
        return Some(convert_steps(azimuth_steps, -1.0));
    }
    let alias = ALIASES.iter().find(|&&(old_name, _)| old_name == name);
    let name = alias.map_or(name, |&(_, current_name)| current_name);
    let (prefix, suffix) = name.split_at(name.find(|c: char| c == 'z' || c.is_ascii_digit())?);
    // Odd numbers are on the left. Each is two steps beyond the last, and `h` is one step back.
    let (number, lateral_steps) = match suffix {
        "z" => (0, 0),
        _ => {
            let digits = suffix.strip_suffix('h');
            let number: usize = digits.unwrap_or(suffix).parse().ok()?;
            let steps = number
                .checked_next_multiple_of(2)
                .filter(|&steps| steps > 0)?;
            (number, steps - usize::from(digits.is_some()))
        }
    };
    // From number 7 outwards, a central contour is called temporal.
    let contour = match number {
        7.. => prefix.replace('t', "c"),
        _ => prefix.to_owned(),
    };
    let contour_index = CONTOURS.iter().position(|&other| other == contour)?;
    let [x, y, z] = locate_on_contour(contour_index, lateral_steps)?;
    Some([if number % 2 == 1 { -x } else { x }, y, z])
}

/// Returns the point `lateral_steps` to the right of the midline, on one of [`CONTOURS`].
fn locate_on_contour(contour_index: usize, lateral_steps: usize) -> Option<Point> {
    let inion_index = CONTOURS.len() - 1;
    let elevation_steps = contour_index.min(inion_index - contour_index);
    // The first and the last contours are short arcs of horizontal circles.
    if elevation_steps <= RING_STEPS {
        let azimuth_steps = if contour_index == elevation_steps {
            lateral_steps
        } else {
            inion_index.checked_sub(lateral_steps)?
        };
        return (lateral_steps <= RING_STEPS)
            .then(|| convert_steps(azimuth_steps as f64, elevation_steps as f64));
    }
    let azimuth_steps = contour_index as f64;
    if let Some(steps_below_ring) = lateral_steps.checked_sub(MIDLINE_TO_RING_STEPS) {
        let elevation_steps = RING_STEPS.checked_sub(steps_below_ring)?;
        return Some(convert_steps(azimuth_steps, elevation_steps as f64));
    }
    Some(interpolate_arc(
        convert_steps(0.0, contour_index as f64),
        convert_steps(azimuth_steps, RING_STEPS as f64),
        lateral_steps as f64 / MIDLINE_TO_RING_STEPS as f64,
    ))
}

/// Returns the point at an azimuth from the nose, and an elevation from the equator.
fn convert_steps(azimuth_steps: f64, elevation_steps: f64) -> Point {
    let (x, y) = (azimuth_steps * STEP_ANGLE).sin_cos();
    let (z, radius) = (elevation_steps * STEP_ANGLE).sin_cos();
    [radius * x, radius * y, z]
}

/// Returns the point at `fraction` of the arc from `midline` to `end`, on the circle that also passes
/// through the mirror image of `end`.
fn interpolate_arc(midline: Point, end: Point, fraction: f64) -> Point {
    let sagitta = (end[1] - midline[1]).hypot(end[2] - midline[2]);
    let end_angle = 2.0 * sagitta.atan2(end[0]);
    let angle = fraction * end_angle;
    let descent = (1.0 - angle.cos()) / (1.0 - end_angle.cos());
    let [y, z] = [1, 2].map(|axis| midline[axis] + descent * (end[axis] - midline[axis]));
    [end[0] * angle.sin() / end_angle.sin(), y, z]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position_labels(labels: &[&str]) -> Result<Vec<Option<[f64; 2]>>> {
        let mut channels = Vec::from_iter(labels.iter().map(|label| Channel::new(0, label)));
        assign_scalp_positions(SCALP_LAYOUTS[0], &mut channels)?;
        Ok(channels.iter().map(|channel| channel.position).collect())
    }

    #[test]
    fn electrodes_are_at_their_fractions_of_the_arcs() {
        // Fp1 is 5% of the way round the ring, whose radius is 0.8: at 18 degrees.
        let fp1 = [-0.247214, 0.760845];
        for (name, expected) in [
            ("Cz", [0.0, 0.0]),
            ("Fz", [0.0, 0.4]),
            ("Oz", [0.0, -0.8]),
            ("Iz", [0.0, -1.0]),
            ("C3", [-0.4, 0.0]),
            ("C6h", [0.5, 0.0]),
            ("T8", [0.8, 0.0]),
            ("T9", [-1.0, 0.0]),
            ("A2", [1.1, 0.0]),
            ("Fp1", fp1),
            ("O2", fp1.map(|coordinate| -coordinate)),
        ] {
            assert_eq!(find_scalp_position(name), Some(expected), "{name}");
        }
        for name in ["", "z", "C0", "C11", "Fp3", "Tz", "O30", "B1", "Czz"] {
            assert_eq!(find_scalp_position(name), None, "{name}");
        }
    }

    #[test]
    fn label_may_have_an_old_name_a_prefix_and_a_reference() {
        let labels = [
            "EEG FP1-REF",
            "t3",
            "EEG_T6-LE",
            "Cz..",
            "C3-A2",
            "C4:M1",
            "O1-Cz",
            "ECG",
        ];
        let expected = ["Fp1", "T7", "P8", "Cz", "C3", "C4", "O1", ""].map(find_scalp_position);
        assert_eq!(position_labels(&labels).unwrap(), expected);
    }

    #[test]
    fn bipolar_channel_is_midway_between_its_electrodes() {
        let positions = position_labels(&["EEG Fpz-Cz", "EEG Pz-Oz"]).unwrap();
        assert_eq!(positions, [Some([0.0, 0.4]), Some([0.0, -0.6])]);
    }

    #[test]
    fn labels_of_another_system_are_refused() {
        assert!(position_labels(&["E1", "E2"]).is_err());
        assert!(position_labels(&["A1", "A2", "A3", "C3"]).is_err());
    }
}
