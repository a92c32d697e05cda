//! The options of `corral migrate`.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use corral_dataset::{MAX_STRIPES, ReadOptions, Source};
use corral_jobs::JobSettings;
use corral_jobs::seismic::{MigrationOptions, ModelSettings, VelocityUnit};
use serde::Deserialize;

use super::options::JobOptions;
use crate::options::checks::{build_missing_error, check_positive, check_range};
use crate::options::from_text::deserialize_from_str;
use crate::options::run::RunOptions;
use crate::options::survey::{GridSpacing, Interval, SurveyOptions, parse_numbers};
use crate::options::values::{FiniteNumber, Frequency, TimeSpan};

const DEFAULT_FREQUENCY_RANGE: [f64; 2] = [3.0, 40.0];
const DEFAULT_RICKER_HERTZ: f64 = 15.0;

/// Compute a depth image from seismic traces and a velocity model
#[derive(Args, Debug, Default, Deserialize)]
#[command(
    before_help = "Example: corral migrate shots/ --velocity model.npy --spacing 10 --pre-stack --out image",
    override_usage = "corral migrate [OPTIONS] --velocity <MODEL> --spacing <METRES> <--post-stack|--pre-stack> --out <DIR> <INPUT>..."
)]
pub struct MigrateOptions {
    /// The input has one zero-offset trace per position
    #[arg(long, conflicts_with = "pre_stack")]
    pub post_stack: bool,
    /// The input is shot gathers, or a stack by receiver
    #[arg(long)]
    pub pre_stack: bool,
    /// The velocity model: SEG-Y, HDF5 or .npy, shaped (z, x) or (z, y, x)
    #[arg(long, value_name = "MODEL")]
    pub velocity: Option<PathBuf>,
    /// The model's grid spacing, in the form of --spacing [default: the image's, or a SEG-Y model's depth step]
    #[arg(long, value_name = "METRES")]
    pub model_spacing: Option<GridSpacing>,
    /// Position of the model's first cell [default: that in a SEG-Y model's headers, or 0,0]
    #[arg(long, value_name = "X,Y", allow_hyphen_values = true)]
    pub model_origin: Option<Position>,
    /// Depth of the model's first cell, which is negative above the surface [default: 0]
    #[arg(long, value_name = "METRES", allow_hyphen_values = true)]
    pub model_top: Option<SignedDepth>,
    /// The model's unit: m/s, km/s, ft/s, or s2/km2 for squared slowness [default: m/s]
    #[arg(long, value_name = "UNIT")]
    pub model_unit: Option<VelocityUnitName>,
    /// The model's dataset or variable, if its file has several
    #[arg(long, value_name = "NAME")]
    pub model_stream: Option<String>,
    /// Maximum depth of the image [default: the model's]
    #[arg(long, value_name = "METRES")]
    pub depth: Option<Depth>,
    /// Frequency range to migrate, in Hz [default: 3-40]
    #[arg(long, value_name = "LOW-HIGH")]
    pub frequencies: Option<Interval>,
    /// Peak frequency of the source's Ricker wavelet [default: 15]
    #[arg(long, value_name = "HZ", conflicts_with = "post_stack")]
    pub ricker: Option<Frequency>,
    /// Time at which the wavelet's peak left the source, in seconds [default: 0]
    #[arg(long, value_name = "SECONDS")]
    pub delay: Option<Delay>,
    /// Divide the image by the source illumination
    #[arg(long, conflicts_with = "post_stack")]
    pub illumination: bool,
    /// Number of frequency bands, and so of partitions, per shot [default: from the size of the job]
    #[arg(long, value_name = "N")]
    pub bands: Option<usize>,
    /// Write image.sgy as a manifest and this many stripes
    #[arg(long, value_name = "N")]
    pub stripes: Option<usize>,
    /// The traces and the grid.
    #[command(flatten)]
    pub survey: SurveyOptions,
    /// The options that every job has.
    #[command(flatten)]
    pub run: RunOptions,
}

impl MigrateOptions {
    fn resolve_model(&self) -> Result<ModelSettings> {
        let Some(path) = &self.velocity else {
            return Err(
                build_missing_error("--velocity <MODEL>", "a velocity model's file").into(),
            );
        };
        let read_options = ReadOptions {
            stream: self.model_stream.clone(),
            ..ReadOptions::default()
        };
        Ok(ModelSettings {
            source: Source::new(path, read_options)?,
            unit: self
                .model_unit
                .map_or(VelocityUnit::MetresPerSecond, |name| name.0),
            spacing: self.model_spacing.map(GridSpacing::to_volume_axes),
            origin: self
                .model_origin
                .map_or([0.0, 0.0], |position| position.metres),
            top: self.model_top.map(|depth| depth.metres),
            is_unit_default: self.model_unit.is_none(),
            is_origin_default: self.model_origin.is_none(),
        })
    }
}

impl JobOptions for MigrateOptions {
    const COMMAND_NAME: &str = "migrate";

    fn resolve_settings(&self) -> Result<JobSettings> {
        check_positive("--bands", self.bands)?;
        check_range("--stripes", self.stripes, 1..=MAX_STRIPES)?;
        if !self.post_stack && !self.pre_stack {
            return Err(build_missing_error(
                "the type of migration",
                "--post-stack or --pre-stack",
            )
            .into());
        }
        let Some(spacing) = self.survey.spacing else {
            return Err(
                build_missing_error("--spacing <METRES>", "the image's grid spacing").into(),
            );
        };
        let method = MigrationOptions {
            model: self.resolve_model()?,
            depth: self.depth.map(|depth| depth.metres),
            is_pre_stack: self.pre_stack,
            frequencies: self
                .frequencies
                .map_or(DEFAULT_FREQUENCY_RANGE, |range| range.bounds),
            ricker: self.ricker.map_or(DEFAULT_RICKER_HERTZ, |peak| peak.hertz),
            delay: self.delay.map_or(0.0, |delay| delay.seconds),
            illumination: self.illumination,
            bands: self.bands,
            stripes: self.stripes,
        };
        let settings = self
            .survey
            .resolve_survey(method, Some(spacing.to_volume_axes()))?;
        Ok(JobSettings::Migrate(Box::new(settings)))
    }

    fn into_run_options(self) -> RunOptions {
        self.run
    }
}

deserialize_from_str!(Delay, Depth, Position, SignedDepth, VelocityUnitName);

/// A horizontal position, written as `X,Y`.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    metres: [f64; 2],
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let metres = parse_numbers(text).ok_or("write two numbers, such as 0,2500")?;
        Ok(Self { metres })
    }
}

/// A non-negative depth.
#[derive(Clone, Copy, Debug)]
pub struct Depth {
    metres: f64,
}

impl FromStr for Depth {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match parse_numbers(text) {
            Some([metres]) if metres >= 0.0 => Ok(Self { metres }),
            _ => Err("write metres, such as 2000"),
        }
    }
}

/// A depth that is negative above the surface.
#[derive(Clone, Copy, Debug)]
pub struct SignedDepth {
    metres: f64,
}

impl FromStr for SignedDepth {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let [metres] = parse_numbers(text).ok_or("write metres, such as -200")?;
        Ok(Self { metres })
    }
}

/// Any number of seconds, or a positive time with a unit.
#[derive(Clone, Copy, Debug)]
pub struct Delay {
    seconds: f64,
}

impl FromStr for Delay {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = match text.parse::<FiniteNumber>() {
            Ok(number) => number.value,
            Err(_) => text.parse::<TimeSpan>()?.seconds(),
        };
        Ok(Self { seconds })
    }
}

/// A [`VelocityUnit`], parsed from its name.
#[derive(Clone, Copy, Debug)]
pub struct VelocityUnitName(VelocityUnit);

impl FromStr for VelocityUnitName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let stored_name = text.to_lowercase().replace('^', "");
        serde_json::from_value(stored_name.into())
            .map(Self)
            .map_err(|_| "write m/s, km/s, ft/s or s2/km2")
    }
}
