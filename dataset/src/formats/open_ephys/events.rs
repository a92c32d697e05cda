//! The TTL pulses and the text messages of a recording.

use std::collections::HashMap;
use std::iter::repeat;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::npy_list::NpyList;
use super::timing::{SAMPLE_NUMBER_FILES, SynchronizedClock};
use crate::event::Event;
use crate::finding::FindingKind;
use crate::formats::candidate::Candidate;
use crate::formats::event_list::EventList;
use crate::stream::Stream;

/// An entry of `events` in the structure file.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct EventSource {
    /// The directory of the stream that timed the events, followed by their own.
    folder_name: String,
    sample_rate: f64,
}

/// Adds the events of all `sources` to `stream`, whose directory is named `stream_name`.
pub fn read_events(
    file: &Candidate,
    events_directory: &Path,
    sources: &[EventSource],
    stream_name: &str,
    clock: Option<SynchronizedClock>,
    stream: &mut Stream,
) -> Result<()> {
    let mut events = EventList::default();
    for source in sources {
        let relative_path = Path::new(&source.folder_name);
        ensure!(
            relative_path
                .components()
                .all(|part| matches!(part, Component::Normal(_))),
            "its events have the folder_name {:?}, which is not below the events directory",
            source.folder_name
        );
        let is_own_stream = relative_path.starts_with(stream_name);
        let reader = EventReader {
            file,
            directory: &events_directory.join(relative_path),
            sample_rate: source.sample_rate,
            clock: if is_own_stream { None } else { clock },
        };
        // Different devices number their lines alike.
        let device_name = match source.folder_name.split_once('/') {
            Some((name, _)) if !is_own_stream => format!("{name}/"),
            _ => String::new(),
        };
        // The samples are valid without the events.
        match reader.read_events(&device_name) {
            Ok(source_events) => source_events
                .into_iter()
                .try_for_each(|event| events.push(event))?,
            Err(error) => stream.add_finding(
                FindingKind::ExcludedData,
                format!(
                    "the events in {} are left out: {error:#}",
                    source.folder_name
                ),
            ),
        }
    }
    events.add_to_stream(stream);
    Ok(())
}

/// Reads the directory of one [`EventSource`].
struct EventReader<'a> {
    file: &'a Candidate<'a>,
    directory: &'a Path,
    sample_rate: f64,
    /// Set if the events were timed by another stream than the one that is read.
    clock: Option<SynchronizedClock>,
}

impl EventReader<'_> {
    fn open_list(&self, names: &[&str]) -> Result<Option<NpyList>> {
        NpyList::open(self.file, self.directory, names)
    }

    /// An event that has no timestamp gets an onset of NaN, so that it is counted.
    fn read_events(&self, device_name: &str) -> Result<Vec<Event>> {
        if let Some(states) = self.open_list(&["states.npy", "channel_states.npy"])? {
            let states = states.read_numbers()?;
            let mut onsets = self.read_onsets()?;
            onsets.resize(states.len(), f64::NAN);
            return Ok(pair_edges(&onsets, &states, device_name));
        }
        let Some(texts) = self.open_list(&["text.npy"])? else {
            return Ok(Vec::new());
        };
        let onsets = self.read_onsets()?.into_iter().chain(repeat(f64::NAN));
        let messages = onsets.zip(texts.read_strings()?);
        let events =
            messages.map(|(onset, text)| Event::new(onset, 0.0, &format!("message/{text}")));
        Ok(events.collect())
    }

    fn read_onsets(&self) -> Result<Vec<f64>> {
        if let Some(clock) = self.clock
            && let Some(list) = self.open_list(&["timestamps.npy"])?
        {
            let shared_seconds = list.read_numbers()?;
            if shared_seconds.iter().all(|&seconds| seconds >= 0.0) {
                return Ok(shared_seconds
                    .iter()
                    .map(|&seconds| clock.convert_seconds(seconds))
                    .collect());
            }
        }
        let list = self
            .open_list(&SAMPLE_NUMBER_FILES)?
            .context("they have no timestamps")?;
        let sample_numbers = list.read_numbers()?;
        Ok(sample_numbers
            .iter()
            .map(|number| number / self.sample_rate)
            .collect())
    }
}

/// Returns one event per pulse. A state is the number of a line, negated for a falling edge.
fn pair_edges(onsets: &[f64], states: &[f64], device_name: &str) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    let mut open_pulses = HashMap::new();
    for (&seconds, &state) in onsets.iter().zip(states) {
        let line = state.abs() as u64;
        if state > 0.0 {
            open_pulses.insert(line, events.len());
            events.push(Event::new(
                seconds,
                0.0,
                &format!("{device_name}TTL/{line}"),
            ));
        } else if let Some(index) = open_pulses.remove(&line) {
            events[index].duration_seconds = (seconds - events[index].onset_seconds).max(0.0);
        }
    }
    events
}
