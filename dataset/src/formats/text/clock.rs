//! Derives the sample rate, the start time and the gaps from a column of times or frame numbers.

use std::ops::Range;

use anyhow::Result;
use corral_common::{UsageError, bail_usage};

use super::schema::TextSchema;
use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::stream::Stream;
use crate::table::split_words;
use crate::time::{TimeUnit, UnknownUnitError};
use crate::timeline::{
    AmbiguousBurstsError, ClockHints, GapFinder, Timing, estimate_step, round_sample_rate,
};

/// The number of non-numeric columns that are searched for ISO 8601 times.
const MAX_SEARCHED_TEXT_COLUMNS: usize = 8;
/// The units per second that a column without a stated unit may have.
const COMMON_SCALES: [f64; 4] = [1.0, 1e3, 1e6, 1e9];
/// A later time is a date and not a time within a session.
const MIN_CALENDAR_SECONDS: f64 = 1e8;
/// The Unix times of the years 2001 to 2096.
const UNIX_SECONDS: Range<f64> = 1e9..4e9;
/// A shorter step is in seconds, because in milliseconds it would mean more than 100 kHz.
const MAX_STEP_OF_SECONDS: f64 = 0.0099;
const SECONDS_PER_DAY: f64 = 86_400.0;
/// A stated rate and the rate of the timestamps agree within this fraction.
const RATE_TOLERANCE: f64 = 0.02;

#[derive(Clone, Copy, PartialEq)]
enum ClockKind {
    /// Numbers in a unit, if that is known.
    Numeric(Option<TimeUnit>),
    /// ISO 8601 times. Without a date, they wrap around at midnight.
    Calendar,
    /// Frame numbers, which are `step` apart and may wrap around at any value.
    Counter { step: f64 },
}

/// The column that times the rows.
pub struct Clock<'a> {
    file: &'a Candidate<'a>,
    schema: &'a TextSchema<'a>,
    pub column: usize,
    kind: ClockKind,
    previous_value: f64,
    /// The sum of the periods after which the values have wrapped around.
    wrap_offset: f64,
    gap_finder: GapFinder,
}

impl<'a> Clock<'a> {
    /// Returns the clock of a table, if it has a column of times or frame numbers.
    pub fn find_in_table(
        file: &'a Candidate<'a>,
        schema: &'a TextSchema<'a>,
    ) -> Result<Option<Self>> {
        let Some((column, kind)) = find_clock_column(file, schema)? else {
            return Ok(None);
        };
        let mut clock = Self {
            file,
            schema,
            column,
            kind,
            previous_value: f64::NAN,
            wrap_offset: 0.0,
            gap_finder: GapFinder::default(),
        };
        let scales = match kind {
            ClockKind::Numeric(None) => COMMON_SCALES.to_vec(),
            _ => Vec::from_iter(clock.get_stated_scale()),
        };
        let first_time = schema.parse_cell(schema.rows[0], column);
        let nominal_rate = clock.get_nominal_rate();
        clock.gap_finder = GapFinder::new(ClockHints {
            nominal_steps: scales
                .iter()
                .filter_map(|scale| Some(scale / nominal_rate?))
                .collect(),
            is_calendar_time: kind == ClockKind::Calendar
                || scales
                    .first()
                    .is_some_and(|scale| first_time / scale >= MIN_CALENDAR_SECONDS),
            max_batch_interval: None,
        });
        Ok(Some(clock))
    }

    fn get_nominal_rate(&self) -> Option<f64> {
        self.file.options.sample_rate.or(self.schema.stated_rate)
    }

    /// Returns the units per second.
    fn get_stated_scale(&self) -> Option<f64> {
        match self.kind {
            ClockKind::Numeric(unit) => unit?.per_second(),
            ClockKind::Calendar => Some(1.0),
            ClockKind::Counter { .. } => None,
        }
    }

    pub fn add_row(&mut self, row: &[u8]) -> Result<()> {
        self.add_value(self.schema.parse_cell(row, self.column))
    }

    /// Adds a row whose cell in the clock's column is `value`.
    pub fn add_value(&mut self, value: f64) -> Result<()> {
        let decrease = self.previous_value - value;
        match self.kind {
            ClockKind::Counter { step } if decrease > 0.0 => self.wrap_offset += decrease + step,
            ClockKind::Calendar
                if decrease > SECONDS_PER_DAY / 2.0 && self.previous_value < SECONDS_PER_DAY =>
            {
                self.wrap_offset += SECONDS_PER_DAY;
            }
            _ => {}
        }
        self.previous_value = value;
        let result = self.gap_finder.add_row(value + self.wrap_offset);
        result.map_err(|error| explain_error(self.file, error))
    }

    /// Sets the sample rate, the start time and the gaps of `stream`.
    pub fn apply_timing(mut self, stream: &mut Stream) -> Result<()> {
        let result = std::mem::take(&mut self.gap_finder).finish();
        let heading = self.schema.get_heading(self.column).unwrap_or_default();
        let Some(timing) = result.map_err(|error| explain_error(self.file, error))? else {
            let message = format!(
                "the column {heading:?} does not increase, so it gives no sample rate and no gaps"
            );
            stream.add_finding(FindingKind::Assumption, message);
            return Ok(());
        };
        if self.kind == ClockKind::Numeric(None) && self.get_nominal_rate().is_none() {
            let consequence = match deduce_unit(heading, &timing) {
                Some((scale, explanation)) => {
                    self.kind = ClockKind::Numeric(Some(TimeUnit::PerSecond(scale)));
                    format!("and is read as {explanation}; --time-unit overrides that")
                }
                None => "so the sample rate is unknown; give --time-unit or --rate".to_owned(),
            };
            let message = format!("the column {heading:?} states no unit, {consequence}");
            stream.add_finding(FindingKind::Assumption, message);
        }
        if let Some(scale) = self.get_stated_scale() {
            self.set_sample_rate(stream, scale, &timing);
        }

        let measured_scale = self.get_nominal_rate().map(|rate| rate * timing.step);
        let exact_scale = match self.kind {
            ClockKind::Numeric(None) => measured_scale.and_then(|measured| {
                let is_close = |scale: &f64| (measured / scale - 1.0).abs() < RATE_TOLERANCE;
                COMMON_SCALES.into_iter().find(is_close)
            }),
            ClockKind::Numeric(Some(TimeUnit::Samples)) => measured_scale,
            _ => self.get_stated_scale(),
        };
        if let Some(scale) = exact_scale
            && self.kind != ClockKind::Calendar
            && timing.first_time / scale < MIN_CALENDAR_SECONDS
        {
            stream.start_seconds = timing.first_time / scale;
        }
        stream.segment_starts = timing.segment_starts;
        for start in &mut stream.segment_starts {
            let scale = exact_scale.or(measured_scale);
            start.seconds = start.seconds.zip(scale).map(|(time, scale)| time / scale);
        }
        Ok(())
    }

    /// A rate that the file states is more exact than that of its timestamps, if they agree.
    fn set_sample_rate(&self, stream: &mut Stream, scale: f64, timing: &Timing) {
        let measured_rate = round_sample_rate(scale / timing.step, timing.relative_error);
        stream.sample_rate = Some(measured_rate);
        let Some(stated_rate) = self.schema.stated_rate else {
            return;
        };
        if (measured_rate / stated_rate - 1.0).abs() < RATE_TOLERANCE + timing.relative_error {
            stream.sample_rate = Some(stated_rate);
        } else if self.file.options.sample_rate.is_none() {
            let message = format!(
                "the header states {stated_rate} Hz, but the timestamps give {measured_rate} Hz, which is used; --rate overrides it"
            );
            stream.add_finding(FindingKind::Inconsistent, message);
        }
    }
}

/// Returns the units per second and an explanation, if the times are plausible in only one unit.
fn deduce_unit(heading: &str, timing: &Timing) -> Option<(f64, String)> {
    let unix_unit = std::iter::zip(COMMON_SCALES, ["s", "ms", "us", "ns"]).find(|&(scale, _)| {
        UNIX_SECONDS.contains(&(timing.first_time / scale)) && timing.step < scale / 2.0
    });
    if let Some((scale, name)) = unix_unit {
        return Some((scale, format!("Unix time in {name}")));
    }
    // Any other last word may be a unit, as in `time_days`.
    let last_word = split_words(heading).pop()?;
    let is_plain_heading = last_word.starts_with("time") || ["t", "stamp"].contains(&&*last_word);
    let explanation = "seconds, since milliseconds would mean over 100 kHz";
    (is_plain_heading && timing.step < MAX_STEP_OF_SECONDS).then(|| (1.0, explanation.to_owned()))
}

fn explain_error(file: &Candidate, error: anyhow::Error) -> anyhow::Error {
    if !error.is::<AmbiguousBurstsError>() {
        return error;
    }
    let path = file.path.display();
    UsageError(format!(
        "cannot time {path}: {error}\n  help: give the sample rate with --rate"
    ))
    .into()
}

/// Prefers a numeric time with a known unit, then an ISO 8601 time, then any numeric time, and then
/// a frame counter.
fn find_clock_column(file: &Candidate, schema: &TextSchema) -> Result<Option<(usize, ClockKind)>> {
    let options = file.options;
    let columns = 0..schema.column_count();
    let numeric_column = schema.find_main_time_column().or_else(|| {
        columns
            .clone()
            .find(|&column| schema.is_time_column(column))
    });
    let mut numeric_clock = None;
    if let Some(column) = numeric_column {
        let unit = match parse_stated_unit(schema, column) {
            _ if options.time_unit.is_some() => options.time_unit,
            Ok(unit) => unit,
            Err(_) if options.sample_rate.is_some() => None,
            Err(error) => bail_usage!(
                "in {}, {error}\n  help: give the unit with --time-unit, or the sample rate with --rate",
                file.path.display()
            ),
        };
        numeric_clock = Some((column, ClockKind::Numeric(unit)));
        if unit.is_some() || options.sample_rate.is_some() {
            return Ok(numeric_clock);
        }
    } else if options.time_unit.is_some() {
        bail_usage!(
            "--time-unit needs a column of numbers with a heading such as time, and {} has none\n  help: give --rate instead",
            file.path.display()
        );
    }

    let estimate_column_step = |column| estimate_step(&schema.sample_column(column));
    let calendar_clock = columns
        .clone()
        .filter(|&column| !schema.is_numeric[column])
        .take(MAX_SEARCHED_TEXT_COLUMNS)
        .find(|&column| estimate_column_step(column).is_some())
        .map(|column| (column, ClockKind::Calendar));
    let find_counter_clock = || {
        let column = columns
            .clone()
            .find(|&column| schema.is_frame_counter(column))?;
        let step = estimate_column_step(column)?;
        Some((column, ClockKind::Counter { step }))
    };
    Ok(calendar_clock.or(numeric_clock).or_else(find_counter_clock))
}

fn parse_stated_unit(
    schema: &TextSchema,
    column: usize,
) -> Result<Option<TimeUnit>, UnknownUnitError> {
    match TimeUnit::parse_unit_cell(schema.get_unit_cell(column))? {
        None => TimeUnit::parse_heading(schema.get_heading(column).unwrap_or_default()),
        unit => Ok(unit),
    }
}
