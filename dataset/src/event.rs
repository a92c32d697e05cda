//! Markers, annotations and invalid intervals.

use std::collections::BTreeMap;

use corral_common::{format_count, format_thousands};
use serde::{Deserialize, Serialize};

use crate::file_system::natural_sort_key;
use crate::finding::{Finding, FindingKind};

/// [`format_label_counts`] lists at most this many labels.
const MAX_LISTED_LABELS: usize = 60;

/// A labelled instant or interval on the file's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The start time.
    #[serde(rename = "onset_s")]
    pub onset_seconds: f64,
    /// Zero for an instant.
    #[serde(rename = "duration_s")]
    pub duration_seconds: f64,
    /// The description in the file.
    pub label: String,
    /// Whether no window or filter may overlap the event. An invalid instant is a discontinuity.
    #[serde(rename = "invalid")]
    pub is_invalid: bool,
}

impl Event {
    /// Creates an event. It is invalid if `label` is one of MNE's marks, in any case: it starts
    /// with the word `BAD`, or is `EDGE boundary`. `badge` is an ordinary label.
    pub fn new(onset_seconds: f64, duration_seconds: f64, label: &str) -> Self {
        let label = label.trim();
        let first_word = label.split(|c: char| !c.is_alphabetic()).next();
        let is_bad = first_word.is_some_and(|word| word.eq_ignore_ascii_case("bad"));
        Self {
            onset_seconds,
            duration_seconds,
            label: label.to_owned(),
            is_invalid: is_bad || label.eq_ignore_ascii_case("edge boundary"),
        }
    }

    /// Creates a placeholder for an event whose time cannot be read, which [`sort_events`] counts.
    pub(crate) fn without_time() -> Self {
        Self::new(f64::NAN, 0.0, "")
    }

    /// Returns whether the times are finite and the duration is not negative.
    pub(crate) fn has_valid_times(&self) -> bool {
        (self.onset_seconds + self.duration_seconds).is_finite() && self.duration_seconds >= 0.0
    }
}

/// Returns each distinct label and its number of occurrences, in natural order.
pub fn count_labels<'a>(labels: impl Iterator<Item = &'a str>) -> Vec<(&'a str, u64)> {
    let mut counts = BTreeMap::new();
    for label in labels {
        *counts.entry(label).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_cached_key(|(label, _)| natural_sort_key(label));
    counts
}

/// Formats the first of `counts` on one line, as in `left (30), right (28)`.
pub fn format_label_counts(counts: &[(&str, u64)]) -> String {
    let mut items: Vec<String> = counts
        .iter()
        .take(MAX_LISTED_LABELS)
        .map(|(label, count)| format!("{label} ({})", format_thousands(*count)))
        .collect();
    if counts.len() > MAX_LISTED_LABELS {
        items.push(format!("and {} more", counts.len() - MAX_LISTED_LABELS));
    }
    items.join(", ").replace(char::is_control, " ")
}

/// Sorts `events` by onset. Removes those without valid times, and returns a finding if there are any.
pub(crate) fn sort_events(events: &mut Vec<Event>) -> Option<Finding> {
    let listed_count = events.len();
    events.retain(Event::has_valid_times);
    events.sort_by(|a, b| a.onset_seconds.total_cmp(&b.onset_seconds));
    let removed_count = (listed_count - events.len()) as u64;
    (removed_count > 0).then(|| {
        let events = format_count(removed_count, "event");
        let message = format!("left out: {events} without a valid onset or duration");
        Finding::new(FindingKind::ExcludedData, message)
    })
}
