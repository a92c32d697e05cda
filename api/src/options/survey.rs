//! Options that `corral stack` and `corral migrate` share. Lengths are in metres.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use corral_common::UsageError;
use corral_dataset::ReadOptions;
use corral_dataset::segy::VirtualSegySpec;
use corral_jobs::seismic::SeismicSettings;
use serde::Deserialize;

use super::checks::build_missing_error;
use super::from_text::{deserialize_from_str, parse_list};
use super::values::{FiniteNumber, TimeSpan};

const PREPROCESSING_HEADING: &str = "Preprocessing";

/// The input traces, their preprocessing, and the output grid.
#[derive(Args, Debug, Default, Deserialize)]
pub struct SurveyOptions {
    /// SEG-Y files, directories of them, or virtual datasets
    pub input: Vec<PathBuf>,
    /// Grid spacing in metres: one number, or DX,DZ, or DX,DY,DZ. A stack takes DX,DY
    #[arg(long, value_name = "METRES")]
    pub spacing: Option<GridSpacing>,
    /// The grid's first and last x: 0,2500
    #[arg(long, value_name = "FROM,TO", allow_hyphen_values = true)]
    pub x_range: Option<Interval>,
    /// The grid's first and last y
    #[arg(long, value_name = "FROM,TO", allow_hyphen_values = true)]
    pub y_range: Option<Interval>,
    /// The position of a field in the trace header, counted from 1: source-x=73. Byte 0 ignores the field. Repeatable
    #[arg(long, value_name = "FIELD=BYTE")]
    pub header_byte: Vec<HeaderField>,
    /// Use only the traces with these identification codes, such as 12 for vertical components
    #[arg(long, value_name = "CODES", value_delimiter = ',', allow_negative_numbers = true, help_heading = PREPROCESSING_HEADING)]
    #[serde(deserialize_with = "parse_list")]
    pub trace_codes: Vec<i16>,
    /// Trapezoidal band-pass filter, by its corner frequencies in Hz: 3,6,35,45
    #[arg(long, value_name = "F1,F2,F3,F4", help_heading = PREPROCESSING_HEADING)]
    pub band: Option<CornerFrequencies>,
    /// Multiply each sample by its time to this power
    #[arg(long, value_name = "N", help_heading = PREPROCESSING_HEADING)]
    pub gain: Option<f64>,
    /// Resample to this interval, such as 4ms
    #[arg(long, value_name = "TIME", help_heading = PREPROCESSING_HEADING)]
    pub interval: Option<TimeSpan>,
    /// Interpolate each shot's receivers onto a grid with this spacing
    #[arg(long, value_name = "METRES", help_heading = PREPROCESSING_HEADING)]
    pub regrid: Option<f64>,
    /// Remove the receiver ghost, for receivers at this depth in water
    #[arg(long, value_name = "METRES", help_heading = PREPROCESSING_HEADING)]
    pub ghost_depth: Option<f64>,
    /// Deconvolve by the wavelet in this text file, which has the traces' sample interval and starts at time 0
    #[arg(long, value_name = "FILE", help_heading = PREPROCESSING_HEADING)]
    pub wavelet: Option<PathBuf>,
}

impl SurveyOptions {
    /// Returns the settings of a job that applies `method` to the survey, on a grid whose x, y and
    /// z spacing is `spacing`.
    pub(crate) fn resolve_survey<Method>(
        &self,
        method: Method,
        spacing: Option<[f64; 3]>,
    ) -> Result<SeismicSettings<Method>> {
        if self.input.is_empty() {
            return Err(
                build_missing_error("<INPUT>", "a SEG-Y file, or a directory of them").into(),
            );
        }
        let preprocessing = VirtualSegySpec {
            trace_codes: self.trace_codes.clone(),
            band: self.band.map(|band| band.hertz),
            gain: self.gain,
            ghost_depth: self.ghost_depth,
            spacing: self.regrid,
            interval: self.interval.map(TimeSpan::seconds),
            wavelet: self.wavelet.clone(),
            ..VirtualSegySpec::default()
        };
        let trace_fields: BTreeMap<String, u16> = self
            .header_byte
            .iter()
            .map(|field| (field.name.clone(), field.first_byte))
            .collect();
        let complete_spec = VirtualSegySpec {
            header_bytes: trace_fields.clone(),
            ..preprocessing.clone()
        };
        complete_spec
            .validate()
            .map_err(|error| UsageError(error.to_string()))?;

        let has_preprocessing = preprocessing != VirtualSegySpec::default();
        Ok(SeismicSettings {
            paths: self.input.clone(),
            read_options: ReadOptions {
                trace_fields,
                virtual_segy: has_preprocessing.then(|| Box::new(preprocessing)),
                ..ReadOptions::default()
            },
            spacing,
            ranges: [
                self.x_range.map(|range| range.bounds),
                self.y_range.map(|range| range.bounds),
            ],
            method,
        })
    }
}

deserialize_from_str!(CornerFrequencies, GridSpacing, HeaderField, Interval);

/// Parses exactly `N` finite numbers that are separated by `,` or `:`. Each may end in `m`.
pub(crate) fn parse_numbers<const N: usize>(text: &str) -> Option<[f64; N]> {
    let mut numbers = Vec::new();
    for item in text.split([',', ':']) {
        let number: FiniteNumber = item.trim().trim_end_matches('m').parse().ok()?;
        numbers.push(number.value);
    }
    numbers.try_into().ok()
}

/// One, two or three grid spacings.
#[derive(Clone, Copy, Debug)]
pub enum GridSpacing {
    /// The spacing along every axis.
    Uniform(f64),
    /// The spacing along x, and along the grid's other axis: z for an image, y for a stack.
    TwoAxes([f64; 2]),
    /// The spacing along x, y and z.
    ThreeAxes([f64; 3]),
}

impl GridSpacing {
    /// Returns the x, y and z spacing of a grid with a depth axis.
    pub(crate) fn to_volume_axes(self) -> [f64; 3] {
        match self {
            Self::Uniform(spacing) => [spacing; 3],
            Self::TwoAxes([horizontal, vertical]) => [horizontal, horizontal, vertical],
            Self::ThreeAxes(spacing) => spacing,
        }
    }

    /// Returns the x, y and z spacing of a grid on the surface, which does not use z.
    pub(crate) fn to_surface_axes(self) -> [f64; 3] {
        match self {
            Self::TwoAxes([x, y]) => [x, y, y],
            other => other.to_volume_axes(),
        }
    }
}

impl FromStr for GridSpacing {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MIN_METRES: f64 = 1e-3;
        parse_numbers(text)
            .map(|[spacing]| Self::Uniform(spacing))
            .or_else(|| parse_numbers(text).map(Self::TwoAxes))
            .or_else(|| parse_numbers(text).map(Self::ThreeAxes))
            .filter(|spacing| {
                spacing
                    .to_volume_axes()
                    .iter()
                    .all(|&metres| metres >= MIN_METRES)
            })
            .ok_or("write up to three lengths above 0, such as 10 or 25,5")
    }
}

/// A closed interval, written as `0,2500` or `3-40`.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    /// The lower and the upper bound.
    pub bounds: [f64; 2],
}

impl FromStr for Interval {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match parse_numbers(text).or_else(|| parse_numbers(&text.replacen('-', ",", 1))) {
            Some(bounds) if bounds.is_sorted() => Ok(Self { bounds }),
            _ => Err("write the lower and the upper bound, such as 0,2500"),
        }
    }
}

/// The corners of a trapezoidal band-pass filter, written as `3,6,35,45`.
#[derive(Clone, Copy, Debug)]
pub struct CornerFrequencies {
    hertz: [f64; 4],
}

impl FromStr for CornerFrequencies {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let hertz = parse_numbers(&text.replace('-', ","))
            .ok_or("write four frequencies, such as 3,6,35,45")?;
        Ok(Self { hertz })
    }
}

/// The position of a SEG-Y trace header field, written as `source-x=73`.
#[derive(Clone, Debug)]
pub struct HeaderField {
    name: String,
    first_byte: u16,
}

impl FromStr for HeaderField {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HELP: &str = "write a field and its first byte, such as source-x=73";
        let (name, first_byte) = text.split_once('=').ok_or(HELP)?;
        Ok(Self {
            name: name.trim().to_lowercase().replace('_', "-"),
            first_byte: first_byte.trim().parse().map_err(|_| HELP)?,
        })
    }
}
