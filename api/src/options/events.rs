//! Options that place the windows around events.

use std::path::Path;
use std::str::FromStr;

use anyhow::Result;
use clap::{Args, ValueHint};
use corral_common::bail_usage;
use corral_jobs::correlate::{EventOptions, EventSource, MeasureKind};
use serde::Deserialize;

use super::checks::check_required_by;
use super::from_text::deserialize_from_str;
use super::values::ClockTime;

deserialize_from_str!(EventSpan);

/// The events, their conditions, and the time around each.
#[derive(Args, Debug, Default, Deserialize)]
#[command(next_help_heading = "Events")]
pub struct TrialOptions {
    /// Make a trial of each of the recording's events that has one of these labels, which `corral info` lists: go,stop or go=S1,stop=S2. Or of each row of a table, such as a BIDS events.tsv. --window slides within each trial
    #[arg(long, value_name = "LABELS|FILE", value_hint = ValueHint::FilePath)]
    #[arg(conflicts_with_all = ["ranges", "follow"])]
    pub events: Option<String>,
    /// The start and the end of a trial, from its event: -0.2s,0.8s [default: the event's own duration]
    #[arg(long, value_name = "START,END", allow_hyphen_values = true)]
    pub event_span: Option<EventSpan>,
    /// Use only the table's events that have these labels, written as for --events [default: all]
    #[arg(long, value_name = "LABELS")]
    pub conditions: Option<String>,
    /// The table's column of labels [default: trial_type, condition, label or the like]
    #[arg(long, value_name = "NAME")]
    pub condition_column: Option<String>,
    /// For spectral measures: take a condition's trials as the epochs, and compute one matrix for each condition and time
    #[arg(long, conflicts_with = "follow")]
    pub across_trials: bool,
}

/// Two times from an event, written as `-0.2s,0.8s`.
#[derive(Clone, Copy, Debug)]
pub struct EventSpan {
    /// In ascending order.
    pub seconds: [f64; 2],
}

impl FromStr for EventSpan {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HELP: &str = "write a start and a later end, such as -0.2s,0.8s";
        let (start, end) = text.split_once(',').ok_or(HELP)?;
        match [start, end].map(ClockTime::from_str) {
            [Ok(start), Ok(end)] if start.seconds < end.seconds => Ok(Self {
                seconds: [start.seconds, end.seconds],
            }),
            _ => Err(HELP),
        }
    }
}

impl TrialOptions {
    /// Returns `--across-trials`. Fails if it is set, and the measure `kind` has no epochs to pool.
    pub fn resolve_across_trials(&self, kind: MeasureKind) -> Result<bool> {
        if self.across_trials && kind.get_estimator().is_none() {
            bail_usage!(
                "--across-trials does not apply to --measure {kind}\n  \
                 help: omit it and use the means of the trials in condition_means.npy, or give a measure such as wpli"
            );
        }
        Ok(self.across_trials)
    }

    /// Returns `None` if no flag is set. If the job `has_manifest`, its rows may supply `--events`.
    pub fn resolve_events(&self, has_manifest: bool) -> Result<Option<EventOptions>> {
        let table_flags = [
            ("--conditions", self.conditions.is_some()),
            ("--condition-column", self.condition_column.is_some()),
        ];
        let span_flag = [("--event-span", self.event_span.is_some())];
        let dependent_flags = [&span_flag[..], &table_flags].concat();
        check_required_by(
            "--events",
            self.events.is_some() || has_manifest,
            &dependent_flags,
        )?;
        let mut options = EventOptions {
            condition_column: self.condition_column.clone(),
            labels: self
                .conditions
                .as_deref()
                .map_or_default(EventOptions::split_labels),
            span_seconds: self.event_span.map(|span| span.seconds),
            ..EventOptions::default()
        };
        let Some(text) = &self.events else {
            return Ok(dependent_flags
                .iter()
                .any(|&(_, is_set)| is_set)
                .then_some(options));
        };
        let source = match EventSource::parse(text, Path::new(text)) {
            EventSource::Labels(labels) if labels.is_empty() => {
                bail_usage!("invalid value '{text}' for '--events': write labels or a file")
            }
            EventSource::Labels(labels) => {
                check_required_by("a file in --events", false, &table_flags)?;
                EventSource::Labels(labels)
            }
            // A study stores the path, and may be resumed from another directory.
            EventSource::Table(path) => EventSource::Table(std::path::absolute(path)?),
        };
        options.set_source(source);
        Ok(Some(options))
    }
}
