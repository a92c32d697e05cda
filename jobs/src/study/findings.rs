//! Groups the findings of a study's recordings.

use std::collections::BTreeMap;

use corral_common::format_count;
use corral_coordinator::Summary;
use corral_dataset::{Finding, FindingKind};

/// The summary has at most this many different messages of each kind.
const MAX_LISTED_MESSAGES: usize = 3;
/// A line names at most this many recordings. `run.json` has all of them.
const MAX_LISTED_NAMES: usize = 20;

/// The names of the recordings that have each message of each kind.
#[derive(Default)]
pub struct StudyFindings(BTreeMap<FindingKind, BTreeMap<String, Vec<String>>>);

impl StudyFindings {
    /// Adds the `findings` of the recording `name`.
    pub fn add_recording(&mut self, name: &str, findings: Vec<Finding>) {
        for finding in findings {
            let messages = self.0.entry(finding.kind).or_default();
            let names = messages.entry(finding.message).or_default();
            names.push(name.to_owned());
        }
    }

    /// Stores every finding in `summary`, and appends lines for the most frequent of each kind.
    pub fn append_to(self, summary: &mut Summary) {
        for (kind, messages) in self.0 {
            let mut findings: Vec<Finding> = messages
                .into_iter()
                .map(|(message, recordings)| Finding {
                    kind,
                    message,
                    recordings,
                })
                .collect();
            findings.sort_by(|a, b| {
                let by_frequency = b.recordings.len().cmp(&a.recordings.len());
                by_frequency.then_with(|| a.recordings.cmp(&b.recordings))
            });
            let (listed, others) = findings.split_at(findings.len().min(MAX_LISTED_MESSAGES));
            for finding in listed {
                let names = format_names(&finding.recordings);
                summary.lines.push(format!("in {names}: {finding}"));
            }
            let mut other_names: Vec<String> = others
                .iter()
                .flat_map(|finding| finding.recordings.clone())
                .collect();
            other_names.sort();
            other_names.dedup();
            if !other_names.is_empty() {
                let names = format_names(&other_names);
                summary.lines.push(format!(
                    "  similar findings in {names}; recordings.csv has each of them"
                ));
            }
            summary.findings.extend(findings);
        }
    }
}

/// Joins the names of recordings, and counts those beyond [`MAX_LISTED_NAMES`].
pub fn format_names(names: &[String]) -> String {
    let (listed, others) = names.split_at(names.len().min(MAX_LISTED_NAMES));
    if others.is_empty() {
        return listed.join(", ");
    }
    let other_count = format_count(others.len() as u64, "other recording");
    format!("{} and {other_count}", listed.join(", "))
}
