//! The formats of an export, and its output path.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use corral_common::{EXPORT_FILE_STEM, bail_usage};
use corral_system::files::{get_parent_directory, sync_directory_entries};

pub(super) const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// A file format to which results can be exported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExportFormat {
    /// HDF5, with one dataset for each array.
    Hdf5,
    /// MATLAB version 5, with one variable for each array.
    Mat,
    /// CSV, with one row for each edge in each window.
    Csv,
    /// GraphML, with one file for each window.
    Graphml,
    /// GEXF, with one file for each window.
    Gexf,
}

impl ExportFormat {
    const ALL: [Self; 5] = [Self::Hdf5, Self::Mat, Self::Csv, Self::Graphml, Self::Gexf];

    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Hdf5 => "h5",
            Self::Mat => "mat",
            Self::Csv => "csv",
            Self::Graphml => "graphml",
            Self::Gexf => "gexf",
        }
    }

    pub(super) fn has_one_window_per_file(self) -> bool {
        matches!(self, Self::Graphml | Self::Gexf)
    }
}

impl FromStr for ExportFormat {
    type Err = &'static str;

    /// Accepts a format's file extension, or `hdf5`, in any case.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("hdf5") {
            return Ok(Self::Hdf5);
        }
        Self::ALL
            .into_iter()
            .find(|format| text.eq_ignore_ascii_case(format.extension()))
            .ok_or("expected hdf5, mat, csv, graphml or gexf")
    }
}

/// What an export has written to disk.
#[derive(Debug)]
pub struct Export {
    /// The exported file, or the directory of the exported files.
    pub path: PathBuf,
    /// Every file that was written.
    pub files: Vec<PathBuf>,
}

/// Where to export results, and in which format.
pub struct ExportTarget {
    /// The file format.
    pub format: ExportFormat,
    /// The output path. By default it is in the run directory.
    pub path: Option<PathBuf>,
    /// Whether the output path may exist already.
    pub overwrite: bool,
}

impl ExportTarget {
    /// Calls `write_files` with the output path. It returns the files that it wrote.
    pub(super) fn write_export(
        &self,
        run_directory: &Path,
        is_directory: bool,
        write_files: impl FnOnce(&Path) -> Result<Vec<PathBuf>>,
    ) -> Result<Export> {
        let separator = if is_directory { '-' } else { '.' };
        let default_name = format!("{EXPORT_FILE_STEM}{separator}{}", self.format.extension());
        let path = match &self.path {
            Some(path) => path.clone(),
            None => run_directory.join(default_name),
        };
        if path.exists() && !self.overwrite {
            bail_usage!(
                "{} already exists\n  help: choose another --out, or add --force",
                path.display()
            );
        }
        let files = write_files(&path)?;
        sync_directory_entries(get_parent_directory(&path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Export { path, files })
    }
}
