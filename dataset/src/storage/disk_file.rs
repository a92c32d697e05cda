//! A byte source that is backed by a local file.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use corral_system::files::PositionalIo;

use super::read_at::{ReadAt, check_read_bounds};
use super::reopenable_file::ReopenableFile;

/// A regular file, read with `pread`. A memory map would count towards the memory use of the
/// process, and would crash it if the file shrank.
pub struct DiskFile {
    file: ReopenableFile,
    path: PathBuf,
    size_bytes: u64,
}

impl DiskFile {
    /// Opens the regular file at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        // The file type is checked first, because opening a named pipe blocks until it has a writer.
        let metadata =
            fs::metadata(path).with_context(|| format!("cannot open {}", path.display()))?;
        ensure!(
            !metadata.is_dir(),
            "{} is a directory, not a file",
            path.display()
        );
        ensure!(
            metadata.is_file(),
            "{} is not a regular file",
            path.display()
        );
        let opened_path = path.to_owned();
        Self::open_with(path, move || File::open(&opened_path))
    }

    /// Opens a regular file by calling `open_file`, now and whenever it must be reopened. `path`
    /// names it in errors.
    pub fn open_with(
        path: &Path,
        open_file: impl Fn() -> io::Result<File> + Send + Sync + 'static,
    ) -> Result<Self> {
        let file = ReopenableFile::open(open_file)
            .with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self {
            size_bytes: file.metadata().len(),
            file,
            path: path.to_owned(),
        })
    }
}

impl ReadAt for DiskFile {
    fn size(&self) -> u64 {
        self.size_bytes
    }

    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        let path = self.path.display();
        check_read_bounds(&path, offset, output.len(), self.size_bytes)?;
        let file = self.file.get_file();
        match file.and_then(|file| file.read_exact_at(output, offset)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!(
                "{path} shrank while it was being read: it had {} bytes when it was opened\n  \
                 help: do not modify the input until the run ends",
                self.size_bytes
            ),
            result => result.with_context(|| format!("cannot read {path}")),
        }
    }
}
