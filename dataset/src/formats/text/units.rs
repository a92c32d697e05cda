//! The units and the sample rate that a table's header lines state.

use crate::table::{is_missing, may_have_thousands_comma, parse_number, split_bracketed_suffix};
use crate::time::TimeUnit;
use crate::timeline::round_sample_rate;

const VOLTAGE_UNITS: [&str; 10] = [
    "v",
    "mv",
    "uv",
    "µv",
    "μv",
    "nv",
    "volt",
    "volts",
    "millivolts",
    "microvolts",
];
/// Those that could not also be a channel's label.
const OTHER_UNITS: [&str; 14] = [
    "pa", "ua", "µa", "a.u.", "au", "%", "hz", "df/f", "counts", "bits", "°c", "mmhg", "bpm",
    "m/s^2",
];
const RATE_NAMES: [&str; 7] = [
    "sample rate",
    "sampling rate",
    "sampling frequency",
    "samplerate",
    "samplingrate",
    "srate",
    "fs",
];
/// The first is LabChart's. A plain `Interval:` may be that of a stimulus.
const INTERVAL_NAMES: [&str; 5] = [
    "interval=",
    "sample interval",
    "sampling interval",
    "sample period",
    "sampling period",
];

fn is_signal_unit(text: &str) -> bool {
    let text = text.to_lowercase();
    VOLTAGE_UNITS.contains(&&*text) || OTHER_UNITS.contains(&&*text)
}

/// Returns whether most of the non-empty `cells` are units, or are in brackets.
pub fn is_units_row(cells: &[String]) -> bool {
    let is_time_unit = |cell: &str| {
        // A lone `m` or `h` is more likely a label.
        let unit = cell.parse().ok().and_then(TimeUnit::per_second);
        unit.is_some_and(|per_second| per_second >= 1.0 || cell.len() > 1)
    };
    let is_unit = |cell: &str| {
        let is_bracketed = split_bracketed_suffix(cell).is_some_and(|(name, _)| name.is_empty());
        is_bracketed || is_signal_unit(cell) || is_time_unit(cell)
    };
    let filled_cells = cells.iter().filter(|cell| !is_missing(cell));
    2 * filled_cells.clone().filter(|cell| is_unit(cell)).count() > filled_cells.count()
}

/// Returns the unit in a row of units, or else at the end of `heading`: `Fp1 (uV)` or `Fp1_uV`.
pub fn find_channel_unit<'a>(heading: &'a str, unit_cell: &'a str) -> Option<&'a str> {
    if !unit_cell.is_empty() {
        return Some(unit_cell.trim_matches(['(', ')', '[', ']', ' ']));
    }
    let suffix = match split_bracketed_suffix(heading) {
        Some((_, suffix)) => suffix,
        // Only `uV`, `mV` and the like: `Layer V` and `Left PA` are regions.
        None => {
            let (_, suffix) = heading.rsplit_once(['_', ' ', '/'])?;
            (suffix.starts_with(char::is_lowercase) && suffix.ends_with('V')).then_some(suffix)?
        }
    };
    is_signal_unit(suffix).then_some(suffix)
}

/// Parses a line such as `%Sample Rate = 250 Hz`, `Sampling rate (kHz),25` or `Interval= 0.001 s`
/// into Hz.
pub fn parse_stated_rate(line: &str) -> Option<f64> {
    let line = line.to_lowercase().replace('_', " ");
    let line = line.trim_start_matches(|c: char| !c.is_alphabetic());
    let parse_setting =
        |names: &[&str]| parse_quantity(names.iter().find_map(|name| line.strip_prefix(name))?);
    let rate = match parse_setting(&RATE_NAMES) {
        Some((hertz, unit)) if unit == "hz" => hertz,
        Some((kilohertz, unit)) if unit == "khz" => kilohertz * 1e3,
        _ => {
            let (interval, unit) = parse_setting(&INTERVAL_NAMES)?;
            round_sample_rate(unit.parse::<TimeUnit>().ok()?.per_second()? / interval, 0.0)
        }
    };
    rate.is_normal().then_some(rate)
}

/// Returns the only number in `text`, and the letters before and after it.
fn parse_quantity(text: &str) -> Option<(f64, String)> {
    let is_digit = |c: char| c.is_ascii_digit();
    let number_range = text.find(is_digit)?..text.rfind(is_digit)? + 1;
    let number = &text[number_range.clone()];
    if may_have_thousands_comma(number) || text[..number_range.start].ends_with('.') {
        return None;
    }
    let unit = text
        .replace(number, "")
        .replace(|c: char| !c.is_alphabetic(), "");
    Some((parse_number(number)?, unit))
}
