//! What the user asks of `--events`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A value with one of these extensions is a path even if there is no such file.
const TABLE_EXTENSIONS: [&str; 5] = ["tsv", "csv", "txt", "nwb", "zarr"];

/// The events around which windows are placed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EventOptions {
    /// The file that lists the events. By default they are the recording's own.
    pub table: Option<PathBuf>,
    /// The heading of the table's labels. By default it is detected.
    pub condition_column: Option<String>,
    /// The labels to select, each as `LABEL` or `CONDITION=LABEL`. By default all of a table's.
    pub labels: Vec<String>,
    /// The start and the end of a trial, in seconds from its event. By default a trial lasts as long
    /// as its event.
    #[serde(rename = "span_s")]
    pub span_seconds: Option<[f64; 2]>,
    /// Identifies the trials, so that an edited table is detected. The job fills it in.
    pub trials_hash: u64,
}

/// The value of `--events`.
#[derive(Clone, PartialEq)]
pub enum EventSource {
    /// The recording's own events that have these labels.
    Labels(Vec<String>),
    /// The events that this file lists.
    Table(PathBuf),
}

impl EventSource {
    /// Interprets `text` as the file `path` if that exists or is named like a table. A
    /// directory, such as an earlier run's, may have the name of a label.
    pub fn parse(text: &str, path: &Path) -> Self {
        let is_file = path.exists() && !path.is_dir();
        let extension = path.extension().unwrap_or_default();
        let has_table_extension = TABLE_EXTENSIONS
            .iter()
            .any(|other| extension.eq_ignore_ascii_case(other));
        if is_file || has_table_extension {
            Self::Table(path.to_owned())
        } else {
            Self::Labels(EventOptions::split_labels(text))
        }
    }
}

impl EventOptions {
    /// Splits a list of labels at its commas.
    pub fn split_labels(text: &str) -> Vec<String> {
        let labels = text.split(',').map(str::trim);
        labels
            .filter(|label| !label.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// Replaces the source. Labels that are already set select among a table's events.
    pub fn set_source(&mut self, source: EventSource) {
        match source {
            EventSource::Labels(labels) => {
                self.labels = labels;
                self.table = None;
            }
            EventSource::Table(path) => self.table = Some(path),
        }
    }
}
