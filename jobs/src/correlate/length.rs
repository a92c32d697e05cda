//! Durations given in samples or in seconds, and the conversion between the two.

use std::str::FromStr;

use anyhow::Result;
use corral_common::{bail_usage, format_count};
use corral_dataset::{DEFAULT_SPIKE_SAMPLE_RATE, TimeUnit};
use serde::{Deserialize, Serialize};

/// A duration as the user gave it, such as `20000` or `0.8s`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Length {
    /// A number of samples per channel.
    Samples(u64),
    /// A time, which needs the sample rate to be converted to samples.
    Time {
        /// The duration in seconds.
        seconds: f64,
    },
}

impl FromStr for Length {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Ok(sample_count) = text.parse() {
            return Ok(Self::Samples(sample_count));
        }
        let number = text.trim_end_matches(char::is_alphabetic);
        let units_per_second = text[number.len()..]
            .parse()
            .ok()
            .and_then(TimeUnit::per_second);
        match (number.trim().parse::<f64>(), units_per_second) {
            (Ok(value), Some(units_per_second)) if value.is_finite() && value >= 0.0 => {
                Ok(Self::Time {
                    seconds: value / units_per_second,
                })
            }
            _ => Err(
                "write a whole number of samples, such as 20000, or a time, such as 0.8s or 400ms",
            ),
        }
    }
}

/// A recording's sample rate in Hz, or `None` if it is unknown.
#[derive(Clone, Copy)]
pub struct SampleRate(pub Option<f64>);

impl SampleRate {
    /// Returns whether the rate is the internal resolution of spike times that came without a
    /// rate. A number of samples then means nothing to the user.
    pub fn is_synthetic(self) -> bool {
        self.0 == Some(DEFAULT_SPIKE_SAMPLE_RATE)
    }

    /// Converts `length`, the value of `flag`, to frames.
    ///
    /// A time is rounded to the nearest frame: truncating 0.29 s at 25 kHz would lose one.
    pub fn to_frames(self, length: Length, flag: &str) -> Result<u64> {
        match (length, self.0) {
            (Length::Samples(count), _) if self.is_synthetic() => bail_usage!(
                "{flag} has no unit ({count}), and the spike times have no sample rate\n  \
                 help: write a time, such as 10s or 5ms, or give --rate in Hz"
            ),
            (Length::Samples(count), _) => Ok(count),
            (Length::Time { seconds }, Some(rate)) => Ok((seconds * rate).round() as u64),
            (Length::Time { seconds }, None) => bail_usage!(
                "{flag} is a time ({seconds} s), but the sampling rate is not known\n  \
                 help: give --rate in Hz, or {flag} in samples"
            ),
        }
    }

    /// Formats a duration for the user, for example as `2,000 samples (0.1 s)`.
    pub fn format_frames(self, frame_count: u64) -> String {
        let samples = format_count(frame_count, "sample");
        let Some(rate) = self.0 else { return samples };
        let seconds = (frame_count as f64 / rate * 1e6).round() / 1e6;
        if self.is_synthetic() {
            format!("{seconds} s")
        } else {
            format!("{samples} ({seconds} s)")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn length_is_a_whole_number_or_a_time_with_a_unit() {
        assert_eq!(" 200 ".parse(), Ok(Length::Samples(200)));
        assert_eq!("400 ms".parse(), Ok(Length::Time { seconds: 0.4 }));
        for text in ["1.5", "-1s", "infs", "3 parsecs", ""] {
            assert!(text.parse::<Length>().is_err(), "{text:?} was accepted");
        }
    }

    #[test]
    fn time_is_rounded_to_the_nearest_frame() {
        let length = Length::Time { seconds: 0.29 };
        assert_eq!(
            SampleRate(Some(25_000.0))
                .to_frames(length, "--window")
                .unwrap(),
            7250
        );
    }
}
