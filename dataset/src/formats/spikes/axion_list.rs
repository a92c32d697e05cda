//! The metadata in a spike list from Axion's AxIS.
//!
//! The first two columns hold names and values, beside the first spikes. A block that describes the
//! wells follows the last spike.

use std::ops::Range;

use crate::finding::FindingKind;
use crate::spike_file::SpikeFile;

/// The first cell of the block after the spikes.
pub const FOOTER_HEADING: &str = "Well Information";
pub const METADATA_COLUMN_COUNT: usize = 2;
const FIRST_HEADING: &str = "Investigator";
const SECTION_KEY: &str = "Actual File Section Run";
/// The section's bounds are written in whole seconds.
const SECTION_TOLERANCE_SECONDS: f64 = 1.0;

pub fn is_axion_header(cells: &[&str]) -> bool {
    cells.len() > METADATA_COLUMN_COUNT + 1 && cells[0] == FIRST_HEADING
}

/// Returns the part of the recording that was exported, in seconds, if `cells` state it.
pub fn parse_section(cells: &[&str]) -> Option<Range<f64>> {
    let [SECTION_KEY, value, ..] = cells else {
        return None;
    };
    let (start, end) = value.split_once(" to ")?;
    Some(parse_clock_time(start)?..parse_clock_time(end)?)
}

/// Parses a time such as `1h2m30s` into seconds.
fn parse_clock_time(text: &str) -> Option<f64> {
    let mut seconds = 0.0;
    for part in text.trim().split_inclusive(['h', 'm', 's']) {
        let (number, unit) = part.split_at_checked(part.len() - 1)?;
        let unit_seconds = match unit {
            "h" => 3600.0,
            "m" => 60.0,
            "s" => 1.0,
            _ => return None,
        };
        seconds += number.trim().parse::<f64>().ok()? * unit_seconds;
    }
    Some(seconds)
}

/// Makes `section`, which is in seconds, the observed span of `file`, unless the plate's spikes
/// contradict it. The span is extended to the spikes that rounding leaves outside.
pub fn apply_section(file: &mut SpikeFile, section: &Range<f64>, units_per_second: f64) {
    let mut span = section.start * units_per_second..section.end * units_per_second;
    let tolerance = SECTION_TOLERANCE_SECONDS * units_per_second;
    if let [Some(extent)] = &file.trial_extents[..] {
        let (&first, &last) = (extent.start(), extent.end());
        if first < span.start - tolerance || last > span.end + tolerance {
            let message = format!(
                "the file states a span of {} to {} s, which is ignored because its spikes run from {} to {} s",
                section.start,
                section.end,
                first / units_per_second,
                last / units_per_second
            );
            file.add_finding(FindingKind::Inconsistent, message);
            return;
        }
        span = span.start.min(first.max(0.0))..span.end.max(last);
    }
    if file.trial_extents.len() == 1 {
        file.observed_intervals = Some(vec![span]);
    }
}
