//! Collects the events of a recording in bounded memory.

use anyhow::{Result, ensure};
use corral_common::format_thousands;

use crate::event::Event;
use crate::finding::FindingKind;
use crate::stream::Stream;

/// A noisy trigger line can change at every frame.
const MAX_EVENTS: usize = 200_000;
/// Invalid intervals change the results, so none is omitted.
const MAX_EVENTS_WITH_INVALID: usize = 1_000_000;

#[derive(Default)]
pub struct EventList {
    events: Vec<Event>,
    omitted_count: u64,
}

impl EventList {
    pub fn push(&mut self, event: Event) -> Result<()> {
        ensure!(
            self.events.len() < MAX_EVENTS_WITH_INVALID,
            "it has a million events and invalid intervals by {} s, which is the limit",
            event.onset_seconds
        );
        if event.is_invalid || self.events.len() < MAX_EVENTS {
            self.events.push(event);
        } else {
            self.omitted_count += 1;
        }
        Ok(())
    }

    /// Moves the events to `stream`, with a finding if some were omitted.
    pub fn add_to_stream(self, stream: &mut Stream) {
        stream.events.extend(self.events);
        if self.omitted_count > 0 {
            let message = format!(
                "{} events beyond the limit of {} are left out",
                format_thousands(self.omitted_count),
                format_thousands(MAX_EVENTS as u64)
            );
            stream.add_finding(FindingKind::ExcludedData, message);
        }
    }
}
