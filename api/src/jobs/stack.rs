//! The options of `corral stack`.

use std::str::FromStr;

use anyhow::Result;
use clap::{Args, ValueEnum};
use corral_jobs::{JobSettings, seismic};
use corral_seismic::RmsVelocity;
use serde::Deserialize;

use super::options::JobOptions;
use crate::options::from_text::{deserialize_from_str, parse_variant};
use crate::options::run::RunOptions;
use crate::options::survey::{GridSpacing, SurveyOptions, parse_numbers};
use crate::options::values::FiniteNumber;

/// Stack seismic traces by common midpoint or common receiver
#[derive(Args, Debug, Default, Deserialize)]
#[command(
    before_help = "Example: corral stack shots/ --velocity 0:1500,2:2400 --out stack",
    override_usage = "corral stack [OPTIONS] --out <DIR> <INPUT>..."
)]
pub struct StackOptions {
    /// The type of gather to stack [default: midpoint]
    #[arg(long, ignore_case = true)]
    #[serde(deserialize_with = "parse_variant")]
    pub by: Option<GatherKind>,
    /// RMS velocity in m/s, or TIME:VELOCITY picks with times in seconds: 0:1500,2:2400
    #[arg(long, value_name = "M/S")]
    pub velocity: Option<VelocityPicks>,
    /// The traces and the grid.
    #[command(flatten)]
    pub survey: SurveyOptions,
    /// The options that every job has.
    #[command(flatten)]
    pub run: RunOptions,
}

/// The value of `--by`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum GatherKind {
    /// Correct each trace for normal moveout, and average. The result is for --post-stack
    Midpoint,
    /// Sum the traces without correction. The result is one shot with all the sources, for --pre-stack
    Receiver,
}

impl JobOptions for StackOptions {
    const COMMAND_NAME: &str = "stack";

    fn resolve_settings(&self) -> Result<JobSettings> {
        let method = seismic::StackOptions {
            by_receiver: self.by == Some(GatherKind::Receiver),
            velocity: self.velocity.clone().map(|picks| RmsVelocity(picks.0)),
        };
        let spacing = self.survey.spacing.map(GridSpacing::to_surface_axes);
        Ok(JobSettings::Stack(Box::new(
            self.survey.resolve_survey(method, spacing)?,
        )))
    }

    fn into_run_options(self) -> RunOptions {
        self.run
    }
}

deserialize_from_str!(VelocityPicks);

/// `[seconds, metres per second]` picks, in order of time.
#[derive(Clone, Debug)]
pub struct VelocityPicks(Vec<[f64; 2]>);

impl FromStr for VelocityPicks {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HELP: &str = "write m/s, such as 2000, or increasing times in seconds with their velocities: 0:1500,2:2400";
        // These limits reject picks in milliseconds or km/s.
        const MAX_SECONDS: f64 = 60.0;
        const MIN_VELOCITY: f64 = 50.0;

        let picks: Vec<[f64; 2]> = match text.parse::<FiniteNumber>() {
            Ok(velocity) => vec![[0.0, velocity.value]],
            Err(_) => text
                .split(',')
                .map(parse_numbers)
                .collect::<Option<_>>()
                .ok_or(HELP)?,
        };
        let is_increasing =
            picks.is_sorted_by(|[previous_seconds, _], [seconds, _]| previous_seconds < seconds);
        let is_plausible = picks
            .iter()
            .all(|&[seconds, velocity]| seconds <= MAX_SECONDS && velocity >= MIN_VELOCITY);
        if is_increasing && is_plausible {
            Ok(Self(picks))
        } else {
            Err(HELP)
        }
    }
}
