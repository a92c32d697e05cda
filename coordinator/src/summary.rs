//! What a job reports when it is done.

use corral_dataset::Finding;

/// The text that the command prints, and the findings in it.
#[derive(Clone, Default)]
pub struct Summary {
    /// The lines to print, which include the findings' messages.
    pub lines: Vec<String>,
    /// The findings, typed for programs.
    pub findings: Vec<Finding>,
}

impl Summary {
    /// Stores `findings`, and appends a line for each.
    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            self.lines.push(finding.to_string());
            self.findings.push(finding);
        }
    }
}

impl From<Vec<String>> for Summary {
    fn from(lines: Vec<String>) -> Self {
        Self {
            lines,
            findings: Vec::new(),
        }
    }
}
