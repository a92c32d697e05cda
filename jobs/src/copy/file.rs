//! One file of a copy.

use anyhow::Result;
use corral_common::{format_count, format_thousands};
use corral_coordinator::RunDirectory;

use super::destination::CopyDestination;
use super::settings::CopySettings;
use super::source::CopySource;
use crate::placement::Planner;

/// An opened source file and its destination.
pub struct FileCopy {
    pub settings: CopySettings,
    pub source: CopySource,
    pub destination: CopyDestination,
}

impl FileCopy {
    /// Opens the source. Creates no file.
    pub fn open(
        settings: CopySettings,
        run_directory: &RunDirectory,
        planner: &Planner,
    ) -> Result<Self> {
        let source = CopySource::open(&settings, planner)?;
        let destination = CopyDestination::new(&settings, &source, run_directory, &planner.stores)?;
        Ok(Self {
            settings,
            source,
            destination,
        })
    }

    /// Returns the file's lines in `--dry-run` and in the summary.
    pub fn describe_copy(&self) -> Vec<String> {
        let mut headline = format!(
            "{} bytes from {} to {}",
            format_thousands(self.source.layout.output_bytes()),
            self.settings.source.path.display(),
            self.settings.destination.display()
        );
        if let Some(stripes) = &self.settings.stripes {
            headline += &format!(", in {}", format_count(stripes.count as u64, "stripe"));
        }
        let mut lines = vec![headline];
        lines.extend(self.source.read_instructions.clone());
        lines
    }
}
