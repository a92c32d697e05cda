//! Time units in options and column headings.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::table::{is_missing, split_bracketed_suffix, split_words};

/// The unit of a time value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeUnit {
    /// Sample indices.
    Samples,
    /// A fixed unit, given as the number of units per second: 1000 for milliseconds.
    PerSecond(f64),
}

/// A table states a time unit that is not a [`TimeUnit`].
#[derive(Debug, thiserror::Error)]
#[error("the time unit {0:?} is not s, ms, us, ns, min, h or samples")]
pub struct UnknownUnitError(String);

impl TimeUnit {
    pub(crate) const SECONDS: Self = Self::PerSecond(1.0);

    /// Returns the last unit that `heading` names, as in `Time (ms)`, `start_s` or `sample`.
    pub fn from_heading(heading: &str) -> Option<Self> {
        // `mSec` is one unit and not two words, and the `m` of `mV` does not mean minutes.
        let parse_camel_case = |token: &str| {
            let words = split_words(token).into_iter().rev();
            words
                .filter(|word| word != "m")
                .find_map(|word| word.parse().ok())
        };
        heading
            .rsplit(|c: char| !c.is_alphabetic())
            .find_map(|token| token.parse().ok().or_else(|| parse_camel_case(token)))
    }

    /// Returns the unit that `heading` states, if any. Text in brackets must be a unit.
    pub fn parse_heading(heading: &str) -> Result<Option<Self>, UnknownUnitError> {
        match split_bracketed_suffix(heading) {
            Some((_, unit)) => Self::parse_unit_cell(unit),
            // What a wrong encoding leaves of `µs` must not be read as `s`.
            None if heading.contains(['?', char::REPLACEMENT_CHARACTER]) => {
                Err(UnknownUnitError(heading.to_owned()))
            }
            None => Ok(Self::from_heading(heading)),
        }
    }

    /// Parses a cell of a row of units, such as `ms`, `[ms]` or `s since start`. It may be empty.
    pub fn parse_unit_cell(cell: &str) -> Result<Option<Self>, UnknownUnitError> {
        let text = cell.trim_matches(['(', ')', '[', ']', ' ']);
        if is_missing(text) {
            return Ok(None);
        }
        let has_factor = text.contains(char::is_numeric);
        match text.split([' ', ',']).find_map(|word| word.parse().ok()) {
            Some(unit) if !has_factor => Ok(Some(unit)),
            _ => Err(UnknownUnitError(text.to_owned())),
        }
    }

    /// Returns the number of units per second, or `None` for samples.
    pub fn per_second(self) -> Option<f64> {
        match self {
            Self::Samples => None,
            Self::PerSecond(units_per_second) => Some(units_per_second),
        }
    }
}

impl FromStr for TimeUnit {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.trim().to_lowercase().as_str() {
            "sample" | "samples" | "frame" | "frames" | "tick" | "ticks" | "index" => {
                Ok(Self::Samples)
            }
            "s" | "sec" | "secs" | "second" | "seconds" => Ok(Self::SECONDS),
            "ms" | "msec" | "msecs" | "millis" | "millisecond" | "milliseconds" => {
                Ok(Self::PerSecond(1e3))
            }
            "us" | "µs" | "μs" | "usec" | "µsec" | "μsec" | "microsecond" | "microseconds" => {
                Ok(Self::PerSecond(1e6))
            }
            "ns" | "nsec" | "nanosecond" | "nanoseconds" => Ok(Self::PerSecond(1e9)),
            "m" | "min" | "mins" | "minute" | "minutes" => Ok(Self::PerSecond(1.0 / 60.0)),
            "h" | "hour" | "hours" => Ok(Self::PerSecond(1.0 / 3600.0)),
            _ => Err("write s, ms, us or samples"),
        }
    }
}
