//! The `.vmrk` file: events, bad intervals, and the start of each segment.

use anyhow::Result;
use corral_common::format_thousands;
use jiff::civil::DateTime;

use crate::event::Event;
use crate::finding::FindingKind;
use crate::formats::event_list::EventList;
use crate::stream::Stream;
use crate::timeline::{SegmentStart, push_segment_start};

const SEGMENT_TYPE: &str = "New Segment";
/// The amplifier reset its offsets, which is a step in every channel.
const DC_CORRECTION_TYPE: &str = "DC Correction";

struct Marker<'a> {
    marker_type: &'a str,
    description: &'a str,
    frame: u64,
    frame_count: u64,
    date: Option<DateTime>,
}

impl<'a> Marker<'a> {
    /// Parses `<type>,<description>,<one-based frame>,<frame count>,<channel>,<date>`.
    fn parse(value: &'a str) -> Option<Self> {
        let fields: Vec<&str> = value.split(',').map(str::trim).collect();
        let parse_field = |index: usize| fields.get(index)?.parse::<u64>().ok();
        Some(Self {
            frame: parse_field(2)?.saturating_sub(1),
            marker_type: fields[0],
            description: fields[1],
            frame_count: parse_field(3).unwrap_or(0),
            date: fields.get(5).and_then(|text| parse_date(text)),
        })
    }

    fn has_type(&self, marker_type: &str) -> bool {
        self.marker_type.eq_ignore_ascii_case(marker_type)
    }
}

/// Parses `YYYYMMDDhhmmss`, followed by the microseconds.
fn parse_date(text: &str) -> Option<DateTime> {
    let (seconds, fraction) = text.split_at_checked(14)?;
    DateTime::strptime("%Y%m%d%H%M%S.%f", format!("{seconds}.{fraction}0")).ok()
}

/// Sets the gaps and the events of `stream` from the `text` of a marker file.
pub fn apply_markers(
    stream: &mut Stream,
    text: &str,
    sample_rate: f64,
    is_growing: bool,
) -> Result<()> {
    let mut events = EventList::default();
    let mut markers = Vec::new();
    for (_, value) in text
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix("Mk")?.split_once('='))
    {
        match Marker::parse(value) {
            Some(marker) => markers.push(marker),
            None => events.push(Event::without_time())?,
        }
    }
    markers.sort_by_key(|marker| marker.frame);
    let starts = list_segment_starts(&markers)?;
    let get_seconds = |frame: u64| {
        let started_count = starts.partition_point(|start| start.frame <= frame);
        match starts[..started_count].last() {
            Some(&SegmentStart {
                frame: first_frame,
                seconds: Some(seconds),
            }) => seconds + (frame - first_frame) as f64 / sample_rate,
            _ => frame as f64 / sample_rate,
        }
    };

    for marker in &markers {
        if marker.has_type(SEGMENT_TYPE) && marker.frame == 0 {
            continue;
        }
        // MNE joins the fields in this way. `\1` is the escape sequence for a comma.
        let label = format!("{}/{}", marker.marker_type, marker.description).replace("\\1", ",");
        let onset_seconds = get_seconds(marker.frame);
        let mut event = Event::new(
            onset_seconds,
            marker.frame_count as f64 / sample_rate,
            &label,
        );
        if marker.has_type(DC_CORRECTION_TYPE) {
            event.duration_seconds = 0.0;
            event.is_invalid = true;
        } else if marker.frame_count > 1 {
            // The interval may contain a pause.
            let last_frame = marker.frame.saturating_add(marker.frame_count - 1);
            let elapsed_seconds = get_seconds(last_frame) - onset_seconds + 1.0 / sample_rate;
            if elapsed_seconds > event.duration_seconds + 0.5 / sample_rate {
                event.duration_seconds = elapsed_seconds;
            }
        }
        // MNE exports its annotations as comments.
        event.is_invalid |=
            marker.has_type("Comment") && Event::new(0.0, 0.0, marker.description).is_invalid;
        events.push(event)?;
    }
    events.add_to_stream(stream);
    stream.segment_starts = starts;

    let frame_count = stream.table.layout().row_count;
    let is_reported = stream
        .findings
        .iter()
        .any(|finding| finding.kind == FindingKind::Truncated);
    if let Some(marker) = markers.last()
        && marker.frame > frame_count
        && !is_reported
        && !is_growing
    {
        let message = format!(
            "the file is truncated: it holds {} samples, but has a marker at sample {}",
            format_thousands(frame_count),
            format_thousands(marker.frame)
        );
        stream.add_finding(FindingKind::Truncated, message);
    }
    Ok(())
}

/// Returns the segments after the first. They have times only if all dates are valid and ascending.
fn list_segment_starts(markers: &[Marker]) -> Result<Vec<SegmentStart>> {
    let mut segments: Vec<&Marker> = markers
        .iter()
        .filter(|marker| marker.has_type(SEGMENT_TYPE))
        .collect();
    segments.dedup_by_key(|marker| marker.frame);
    let are_dates_ascending = segments
        .array_windows()
        .all(|[previous, next]| previous.date < next.date);
    let first_date = match segments.first() {
        Some(first) if first.frame == 0 && are_dates_ascending => first.date,
        _ => None,
    };
    let mut starts = Vec::new();
    for marker in segments.iter().filter(|marker| marker.frame > 0) {
        let dates = first_date.zip(marker.date);
        let start = SegmentStart {
            frame: marker.frame,
            seconds: dates.map(|(first, date)| date.duration_since(first).as_secs_f64()),
        };
        push_segment_start(&mut starts, start)?;
    }
    Ok(starts)
}
