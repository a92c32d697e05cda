//! Matches `--stream` against the streams of a file.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::stream::StreamInfo;

const MAX_LISTED_STREAMS: usize = 40;

/// A file has several streams, and `--stream` does not identify exactly one of them.
#[derive(Debug, Deserialize, Serialize, thiserror::Error)]
pub struct AmbiguousStreamError {
    /// The file.
    pub path: PathBuf,
    /// The value of `--stream`, if it was given.
    pub requested_name: Option<String>,
    /// All streams of the file.
    pub streams: Vec<StreamInfo>,
}

impl fmt::Display for AmbiguousStreamError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let path = self.path.display();
        match &self.requested_name {
            Some(name) => writeln!(
                formatter,
                "{path} has no single stream called {name:?}; it has:"
            )?,
            None => writeln!(formatter, "{path} holds several streams:")?,
        }
        let mut streams: Vec<&StreamInfo> = self.streams.iter().collect();
        streams.sort_by_key(|stream| !stream.is_plausible);
        for stream in streams.iter().take(MAX_LISTED_STREAMS) {
            writeln!(formatter, "    {stream}")?;
        }
        write!(formatter, "  help: choose one with --stream NAME")?;
        if streams.len() > MAX_LISTED_STREAMS {
            write!(formatter, "; `corral info --json` lists them all")?;
        }
        Ok(())
    }
}

/// Returns the index of the only stream that matches `requested_name`: exactly, or else ignoring
/// case, or else by its last components. Without a name, returns the only plausible stream, or
/// else the only stream.
pub fn find_stream_index(streams: &[StreamInfo], requested_name: Option<&str>) -> Option<usize> {
    let Some(requested_name) = requested_name else {
        return find_unique(streams, |stream| stream.is_plausible)
            .or((streams.len() == 1).then_some(0));
    };
    let normalized_name = normalize_name(requested_name);
    let ends_with_name = |stream: &StreamInfo| {
        let name = normalize_name(&stream.name);
        name.strip_suffix(&normalized_name)
            .is_some_and(|prefix| prefix.ends_with(['/', '.']))
    };
    find_unique(streams, |stream| stream.name == requested_name)
        .or_else(|| {
            find_unique(streams, |stream| {
                normalize_name(&stream.name) == normalized_name
            })
        })
        .or_else(|| find_unique(streams, ends_with_name))
}

fn find_unique(streams: &[StreamInfo], predicate: impl Fn(&StreamInfo) -> bool) -> Option<usize> {
    let mut matches = (0..streams.len()).filter(|&index| predicate(&streams[index]));
    let first = matches.next()?;
    matches.next().is_none().then_some(first)
}

fn normalize_name(name: &str) -> String {
    name.trim().trim_matches('/').to_lowercase()
}
