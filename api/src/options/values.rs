//! Option values that several commands use: mostly numbers with units.
//!
//! A parse error says what to write. The caller adds the flag and the rejected value.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use corral_jobs::correlate::Length;

use super::from_text::deserialize_from_str;

deserialize_from_str!(
    ByteCount,
    ClockTime,
    FiniteNumber,
    Fraction,
    Frequency,
    MemorySize,
    Micrometres,
    Millimetres,
    PlatformPath,
    SiteName,
    TimeSpan,
    WallTime,
);

/// Splits `text` into a finite, non-negative number and its unit in lower case.
fn parse_quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let digits =
        text.trim_end_matches(|character: char| character.is_alphabetic() || character == '%');
    let value: f64 = digits.trim().parse().ok()?;
    let unit = text[digits.len()..].to_lowercase();
    (value.is_finite() && value >= 0.0).then_some((value, unit))
}

/// Any number except an infinity or NaN.
#[derive(Clone, Copy, Debug)]
pub struct FiniteNumber {
    /// The number.
    pub value: f64,
}

impl FromStr for FiniteNumber {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse::<f64>() {
            Ok(value) if value.is_finite() => Ok(Self { value }),
            _ => Err("write a number"),
        }
    }
}

/// A fraction, written as `0.1` or `10%`.
#[derive(Clone, Copy, Debug)]
pub struct Fraction {
    /// From 0 to 1.
    pub value: f64,
}

impl FromStr for Fraction {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HELP: &str = "write a fraction from 0 to 1, such as 0.1";
        let (value, unit) = parse_quantity(text).ok_or(HELP)?;
        match unit.as_str() {
            "" if value <= 1.0 => Ok(Self { value }),
            "%" if value <= 100.0 => Ok(Self {
                value: value / 100.0,
            }),
            _ => Err(HELP),
        }
    }
}

/// A length, written as `200`, `200um` or `0.2mm`.
#[derive(Clone, Copy, Debug)]
pub struct Micrometres {
    /// From a nanometre to a kilometre.
    pub value: f64,
}

impl FromStr for Micrometres {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HELP: &str = "write micrometres above 0, such as 200 or 200um";
        let (number, unit) = parse_quantity(text).ok_or(HELP)?;
        let value = match unit.as_str() {
            "" | "um" | "\u{b5}m" | "\u{3bc}m" => number,
            "mm" => 1e3 * number,
            _ => return Err(HELP),
        };
        match value {
            1e-3..=1e9 => Ok(Self { value }),
            _ => Err(HELP),
        }
    }
}

/// A length, written as `6` or `6mm`.
#[derive(Clone, Copy, Debug)]
pub struct Millimetres {
    /// At least 0.001.
    pub value: f64,
}

impl FromStr for Millimetres {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HELP: &str = "write millimetres above 0, such as 6";
        let (value, unit) = parse_quantity(text).ok_or(HELP)?;
        match unit.as_str() {
            "" | "mm" if value >= 1e-3 => Ok(Self { value }),
            _ => Err(HELP),
        }
    }
}

/// A frequency, written as `25000` or `25kHz`.
#[derive(Clone, Copy, Debug)]
pub struct Frequency {
    /// Above 0.
    pub hertz: f64,
}

impl FromStr for Frequency {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HELP: &str = "write a frequency above 0, such as 25000 or 25kHz";
        let (value, unit) = parse_quantity(text).ok_or(HELP)?;
        match unit.as_str() {
            "" | "hz" if value > 0.0 => Ok(Self { hertz: value }),
            "k" | "khz" if value > 0.0 => Ok(Self { hertz: value * 1e3 }),
            _ => Err(HELP),
        }
    }
}

/// A size with a mandatory unit, such as `4G`. Units are powers of 1024, as in batch systems.
#[derive(Clone, Copy, Debug)]
pub struct MemorySize {
    /// Above 0.
    pub bytes: u64,
}

impl FromStr for MemorySize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HELP: &str = "write a size with its unit, such as 500M or 4G";
        let (value, unit) = parse_quantity(text).ok_or(HELP)?;
        let unit_bytes: u64 = match unit.trim_end_matches(['i', 'b']) {
            "k" => 1 << 10,
            "m" => 1 << 20,
            "g" => 1 << 30,
            "t" => 1 << 40,
            _ => return Err(HELP),
        };
        match (value * unit_bytes as f64) as u64 {
            0 => Err(HELP),
            bytes => Ok(Self { bytes }),
        }
    }
}

/// A [`MemorySize`], or a number of bytes with no unit.
#[derive(Clone, Copy, Debug)]
pub struct ByteCount {
    /// Above 0.
    pub bytes: u64,
}

impl FromStr for ByteCount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(bytes @ 1..) = text.trim().parse::<u64>() {
            return Ok(Self { bytes });
        }
        match text.parse() {
            Ok(MemorySize { bytes }) => Ok(Self { bytes }),
            Err(_) => Err("write a number of bytes above 0, or a size such as 32K"),
        }
    }
}

/// A duration, written as `30s` or `10min`. A number with no unit is in seconds.
#[derive(Clone, Copy, Debug)]
pub struct TimeSpan {
    /// Above 0.
    pub duration: Duration,
}

impl TimeSpan {
    /// Returns the duration in seconds.
    pub fn seconds(self) -> f64 {
        self.duration.as_secs_f64()
    }
}

impl FromStr for TimeSpan {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HELP: &str = "write a time above 0, such as 30s, 10min or 2h";
        let seconds = match text.parse::<f64>() {
            Ok(seconds) => seconds,
            Err(_) if let Ok(Length::Time { seconds }) = text.parse() => seconds,
            Err(_) => return Err(HELP),
        };
        match Duration::try_from_secs_f64(seconds) {
            Ok(duration) if !duration.is_zero() => Ok(Self { duration }),
            _ => Err(HELP),
        }
    }
}

/// A time on a file's clock, which may be negative: `-0.5s`. A number with no unit is in seconds.
#[derive(Clone, Copy, Debug)]
pub struct ClockTime {
    /// Finite.
    pub seconds: f64,
}

impl FromStr for ClockTime {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (sign, magnitude) = match text.trim().strip_prefix('-') {
            Some(magnitude) => (-1.0, magnitude),
            None => (1.0, text),
        };
        let seconds = match (magnitude.parse(), magnitude.parse()) {
            (Ok(FiniteNumber { value }), _) if value >= 0.0 => value,
            (_, Ok(Length::Time { seconds })) => seconds,
            _ => return Err("write a time, such as 1000s, 5min or -500ms"),
        };
        Ok(Self {
            seconds: sign * seconds,
        })
    }
}

/// A batch job's time limit, written as `2h` or `02:00:00`. Batch systems disagree on the meaning
/// of `10` and `10:00`, so those forms are rejected.
#[derive(Clone, Copy, Debug)]
pub struct WallTime {
    /// Above 0.
    pub duration: Duration,
}

impl FromStr for WallTime {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let has_unit = text.parse::<f64>().is_err();
        let duration = match text.matches(':').count() {
            0 if has_unit => text.parse().ok().map(|span: TimeSpan| span.duration),
            2 => corral_pools::parse_clock_duration(text),
            _ => None,
        };
        match duration {
            Some(duration) if !duration.is_zero() => Ok(Self { duration }),
            _ => {
                Err("write a time with its unit, such as 90min or 2h, or as hours:minutes:seconds")
            }
        }
    }
}

/// An executable for one platform, written as `linux-aarch64=PATH`.
#[derive(Clone, Debug)]
pub struct PlatformPath {
    /// The operating system and the architecture, as Rust names them.
    pub platform: String,
    /// The executable.
    pub path: PathBuf,
}

impl FromStr for PlatformPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('=') {
            Some((platform, path)) if platform.contains('-') => Ok(Self {
                platform: platform
                    .to_lowercase()
                    .replace("arm64", "aarch64")
                    .replace("amd64", "x86_64"),
                path: path.into(),
            }),
            _ => Err("write it as linux-aarch64=PATH"),
        }
    }
}

/// The name of a site, as in `SITE:path`.
#[derive(Clone, Debug)]
pub struct SiteName {
    /// Letters, digits, `-` and `_`.
    pub name: String,
}

impl FromStr for SiteName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !corral_dataset::is_site_name(text) {
            return Err("write up to 64 letters, digits, - or _");
        }
        Ok(Self {
            name: text.to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_scale_their_numbers() {
        assert_eq!("10%".parse::<Fraction>().unwrap().value, 0.1);
        assert_eq!("25 kHz".parse::<Frequency>().unwrap().hertz, 25_000.0);
        assert_eq!("1.5GiB".parse::<MemorySize>().unwrap().bytes, 3 << 29);
        assert_eq!("512".parse::<ByteCount>().unwrap().bytes, 512);
        assert_eq!("32K".parse::<ByteCount>().unwrap().bytes, 32 << 10);
        assert_eq!("400ms".parse::<TimeSpan>().unwrap().seconds(), 0.4);
        assert_eq!(
            "01:30:00".parse::<WallTime>().unwrap().duration.as_secs(),
            5400
        );
    }

    #[test]
    fn ambiguous_and_out_of_range_values_are_rejected() {
        assert!("1.5".parse::<Fraction>().is_err());
        assert!("0".parse::<Frequency>().is_err());
        assert!("4096".parse::<MemorySize>().is_err());
        assert!("0".parse::<ByteCount>().is_err());
        assert!("-1".parse::<TimeSpan>().is_err());
        assert!("10".parse::<WallTime>().is_err());
        assert!("10:00".parse::<WallTime>().is_err());
    }
}
