//! The metadata of one channel.

use serde::{Deserialize, Serialize};

/// What a channel measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChannelKind {
    /// An electrode, voxel or trace, or any signal that the file does not describe otherwise.
    Neural,
    /// A reference or ground electrode.
    Reference,
    /// Another input: an accelerometer, a pulse, an analog input, a sync or status word.
    Auxiliary,
    /// A time, a frame counter or a row index.
    Counter,
}

/// The label, position and calibration of a channel. Its physical value is
/// `sample * gain + offset`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    /// The index among the file's channels, before `--pick` and `--drop` are applied.
    #[serde(rename = "number")]
    pub index: usize,
    /// The name in the file, or a generated one.
    pub label: String,
    /// The x and y coordinates of the electrode or pixel, if they are known.
    pub position: Option<[f64; 2]>,
    /// The physical value of one sample step, in `unit`.
    pub gain: f64,
    /// The physical value of a zero sample, in `unit`.
    pub offset: f64,
    /// The physical unit. Empty if the file does not specify one.
    pub unit: String,
    /// What it measures.
    pub kind: ChannelKind,
    /// Whether the file marks it as bad, unused or not connected.
    pub is_bad: bool,
    /// The standard deviation of its noise in `unit`, if the file omits the samples from which that
    /// could be measured. Zero if the file does not record it either.
    #[serde(default)]
    pub recorded_noise: Option<f64>,
    /// The index among all stored columns, which may include sync and status columns.
    pub(crate) column: usize,
}

impl Channel {
    /// Creates an uncalibrated channel.
    pub(crate) fn new(column: usize, label: impl AsRef<str>) -> Self {
        let label = label
            .as_ref()
            .trim_matches(|c: char| c.is_whitespace() || c == '\0');
        Self {
            index: column,
            label: label.to_owned(),
            position: None,
            gain: 1.0,
            offset: 0.0,
            unit: String::new(),
            kind: ChannelKind::Neural,
            is_bad: false,
            recorded_noise: None,
            column,
        }
    }

    /// Returns whether the channel is selected by default, and is part of a common reference.
    pub fn is_good_neural(&self) -> bool {
        self.kind == ChannelKind::Neural && !self.is_bad
    }

    pub(crate) fn with_position(self, position: Option<[f64; 2]>) -> Self {
        Self { position, ..self }
    }

    /// Sets the calibration, unless `gain` is zero or either value is not finite. Voltages are
    /// converted to microvolts, so that channels with different units can be averaged.
    pub(crate) fn with_calibration(self, gain: f64, offset: f64, unit: &str) -> Self {
        if !(gain.is_normal() && offset.is_finite()) {
            return self;
        }
        let microvolts_per_unit = match unit.trim().to_lowercase().as_str() {
            "v" | "volt" | "volts" => 1e6,
            "mv" | "millivolts" => 1e3,
            "uv" | "µv" | "μv" | "microvolts" => 1.0,
            "nv" => 1e-3,
            _ => {
                return Self {
                    gain,
                    offset,
                    unit: unit.trim().to_owned(),
                    ..self
                };
            }
        };
        Self {
            gain: gain * microvolts_per_unit,
            offset: offset * microvolts_per_unit,
            unit: "uV".to_owned(),
            ..self
        }
    }
}
