//! The words by which the heading of a column names its kind.

use crate::table::{parse_heading_unit, split_bracketed_suffix, split_words};

/// A heading that starts with one of these names the main time column.
const TIME_HEADINGS: [&str; 8] = [
    "time",
    "times",
    "timestamp",
    "timestamps",
    "t",
    "seconds",
    "sec",
    "ms",
];
pub const INDEX_HEADINGS: [&str; 10] = [
    "",
    "index",
    "idx",
    "sample",
    "samples",
    "frame",
    "row",
    "volume",
    "tr",
    "unnamed: 0",
];
const LABEL_HEADINGS: [&str; 8] = [
    "",
    "label",
    "name",
    "channel",
    "electrode",
    "region",
    "roi",
    "id",
];
pub const TIME_WORDS: [&str; 4] = ["time", "timestamp", "timestamps", "elapsed"];
/// Counters that skip a value where a frame is lost.
pub const FRAME_COUNTER_WORDS: [&str; 6] =
    ["frame", "frames", "sample", "samples", "counter", "volume"];
pub const ROW_COUNTER_WORDS: [&str; 16] = [
    "index", "idx", "row", "tr", "unnamed", "packet", "seq", "sequence", "count", "id", "number",
    "level", "line", "record", "scan", "tick",
];
/// The parts of a table that were not recorded one directly after the other.
pub const SEGMENT_WORDS: [&str; 14] = [
    "trial",
    "epoch",
    "sweep",
    "run",
    "block",
    "segment",
    "repetition",
    "session",
    "ses",
    "recording",
    "subject",
    "sub",
    "participant",
    "animal",
];
/// Columns of codes, whose changes are no gaps.
pub const CATEGORY_WORDS: [&str; 14] = [
    "label", "class", "target", "group", "task", "stage", "state", "id", "year", "month", "day",
    "hour", "minute", "div",
];
const MARKER_WORDS: [&str; 14] = [
    "marker",
    "markers",
    "event",
    "events",
    "trigger",
    "triggers",
    "trig",
    "stim",
    "stimulus",
    "annotation",
    "annotations",
    "comment",
    "comments",
    "notes",
];
pub const AUXILIARY_WORDS: [&str; 14] = [
    "accel",
    "accelerometer",
    "gyro",
    "gyroscope",
    "aux",
    "analog",
    "digital",
    "ttl",
    "sync",
    "status",
    "battery",
    "other",
    "condition",
    "sti",
];
/// Words that may accompany any of the above.
const FILLER_WORDS: [&str; 18] = [
    "channel", "ch", "number", "num", "no", "nr", "id", "index", "code", "name", "type", "value",
    "in", "x", "y", "z", "left", "right",
];

/// Returns whether `heading` has one of `keywords`, and otherwise only fillers and a unit.
pub fn consists_of(heading: &str, keywords: &[&str]) -> bool {
    let name = split_bracketed_suffix(heading).map_or(heading, |(name, _)| name);
    let words = split_words(name);
    let is_keyword = |word: &String| keywords.contains(&&**word);
    words.iter().any(is_keyword)
        && words
            .iter()
            .all(|word| is_keyword(word) || FILLER_WORDS.contains(&&**word))
}

/// Like [`consists_of`], without a number: `Run 1` and `Run 2` are channels.
pub fn is_unnumbered_heading(heading: &str, keywords: &[&str]) -> bool {
    consists_of(heading, keywords) && !heading.contains(char::is_numeric)
}

pub fn is_marker_heading(heading: &str) -> bool {
    consists_of(heading, &MARKER_WORDS)
}

pub fn is_label_heading(heading: &str) -> bool {
    LABEL_HEADINGS.contains(&&*heading.to_lowercase())
}

pub fn is_time_or_index_heading(heading: &str) -> bool {
    find_time_name(heading).is_some() || INDEX_HEADINGS.contains(&&*heading.to_lowercase())
}

pub fn find_time_name(heading: &str) -> Option<&'static str> {
    TIME_HEADINGS
        .into_iter()
        .find(|name| parse_heading_unit(heading, name).is_some())
}
