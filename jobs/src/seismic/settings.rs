//! The settings of `corral stack` and `corral migrate`, as stored in `run.json`.
//!
//! Lengths are in metres, and times in seconds.

use std::path::PathBuf;

use corral_dataset::segy::METRES_PER_FOOT;
use corral_dataset::{ReadOptions, Source};
use corral_seismic::RmsVelocity;
use serde::{Deserialize, Serialize};

/// The survey and the output grid. `M` is [`StackOptions`] or [`MigrationOptions`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeismicSettings<M> {
    /// SEG-Y files, or directories of them.
    pub paths: Vec<PathBuf>,
    /// How to read every file.
    #[serde(rename = "reading")]
    pub read_options: ReadOptions,
    /// The distance between grid nodes along x, y and z. A stack can derive it from the receivers.
    pub spacing: Option<[f64; 3]>,
    /// The grid's first and last coordinate along x and y. `None` covers the data or the model.
    pub ranges: [Option<[f64; 2]>; 2],
    /// The options of the command.
    #[serde(flatten)]
    pub method: M,
}

/// The options of `corral stack`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StackOptions {
    /// Whether to stack by receiver instead of by midpoint.
    pub by_receiver: bool,
    /// The velocity for the normal moveout correction of a stack by midpoint.
    pub velocity: Option<RmsVelocity>,
}

/// The options of `corral migrate`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MigrationOptions {
    /// The velocity model.
    pub model: ModelSettings,
    /// The image's depth. `None` is the model's.
    pub depth: Option<f64>,
    /// Whether the traces are shot gathers, rather than a zero-offset section.
    pub is_pre_stack: bool,
    /// The lowest and highest frequency to migrate, in Hz.
    pub frequencies: [f64; 2],
    /// The peak frequency of the source's Ricker wavelet, in Hz.
    pub ricker: f64,
    /// The time of the wavelet's centre at the source.
    pub delay: f64,
    /// Whether to divide the image by the source illumination.
    pub illumination: bool,
    /// The number of frequency bands to partition by. `None` derives it from the survey's size.
    pub bands: Option<usize>,
    /// The number of stripes for the SEG-Y image. `None` writes a single file.
    pub stripes: Option<usize>,
}

/// A velocity model's file and geometry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelSettings {
    /// The file that holds the model.
    pub source: Source,
    /// The unit of its values.
    pub unit: VelocityUnit,
    /// The distance between its cells along x, y and z. `None` is the image's spacing, or the
    /// depth step that its headers give.
    pub spacing: Option<[f64; 3]>,
    /// The x and y coordinates of its first cell.
    pub origin: [f64; 2],
    /// The depth of its first cell. `None` is 0, unless its headers contradict that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top: Option<f64>,
    /// Whether the user did not give `unit`. A stored run has been checked, so it is not stored.
    #[serde(skip)]
    pub is_unit_default: bool,
    /// Whether the user did not give `origin`, so that the model's headers may replace it.
    #[serde(skip)]
    pub is_origin_default: bool,
}

/// The unit of a velocity model's values.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum VelocityUnit {
    /// Velocity in m/s.
    #[serde(rename = "m/s")]
    MetresPerSecond,
    /// Velocity in km/s.
    #[serde(rename = "km/s")]
    KilometresPerSecond,
    /// Velocity in ft/s.
    #[serde(rename = "ft/s")]
    FeetPerSecond,
    /// Squared slowness in s²/km².
    #[serde(rename = "s2/km2")]
    SquaredSlowness,
}

impl VelocityUnit {
    pub(super) fn convert_to_metres_per_second(self, value: f64) -> f64 {
        match self {
            Self::MetresPerSecond => value,
            Self::KilometresPerSecond => 1e3 * value,
            Self::FeetPerSecond => METRES_PER_FOOT * value,
            Self::SquaredSlowness => 1e3 / value.sqrt(),
        }
    }
}
