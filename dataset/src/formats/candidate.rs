//! The interface between the registry and a format reader.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corral_common::bail_usage;

use super::stream_selection::{AmbiguousStreamError, find_stream_index};
use crate::file_opener::FileOpener;
use crate::file_system::FileSystem;
use crate::fingerprint::FileIdentity;
use crate::read_options::ReadOptions;
use crate::storage::ReadAt;
use crate::stream::{Stream, StreamInfo};

/// The size of the file prefix that is read once for all detectors.
const HEAD_BYTES: u64 = 16 << 10;

pub struct Format {
    /// Shown by `corral info`, and stored in `run.json`.
    pub name: &'static str,
    pub detect: fn(&Candidate) -> bool,
    /// Errors say "it" for the file; the registry adds its path.
    pub read: fn(&Candidate) -> Result<Stream>,
}

pub struct OpenedStream {
    pub format_name: &'static str,
    pub stream: Stream,
    /// Empty, like `stream_name`, if the format has no named streams.
    pub available_streams: Vec<StreamInfo>,
    pub stream_name: Option<String>,
}

/// What a reader records about a file in addition to the stream that it returns.
#[derive(Default)]
pub struct ProbeResult {
    /// Replaces the format's name, as `nwb` replaces `hdf5`.
    pub subformat_name: Option<&'static str>,
    pub available_streams: Vec<StreamInfo>,
    pub stream_name: Option<String>,
}

/// The registry's entry point, through which a reader opens files of other formats.
type OpenStreamFn = fn(&FileOpener, &Path, &ReadOptions) -> Result<OpenedStream>;

/// A file, directory or borrowed input that is offered to the formats.
pub struct Candidate<'a> {
    pub path: &'a Path,
    /// Determines the extension. Differs from `path` for a striped or virtual file.
    pub logical_name: PathBuf,
    pub options: &'a ReadOptions,
    pub is_directory: bool,
    /// The contents. Empty for a directory or a borrowed input.
    pub source: Arc<dyn ReadAt>,
    /// The first 16 KiB of `source`.
    pub head: Vec<u8>,
    opener: &'a FileOpener<'a>,
    open_stream: OpenStreamFn,
    probe_result: RefCell<ProbeResult>,
}

impl<'a> Candidate<'a> {
    pub fn open(
        opener: &'a FileOpener<'a>,
        path: &'a Path,
        options: &'a ReadOptions,
        open_stream: OpenStreamFn,
    ) -> Result<Self> {
        // A path that is fully described as raw binary is opened as a file, even if it is not one.
        let must_be_file = options.header_bytes.is_some() && options.channel_count.is_some();
        let is_directory = path.is_dir() && !must_be_file;
        let mut logical_name = path.to_owned();
        let source: Arc<dyn ReadAt> = if is_directory || options.borrowed_input.is_some() {
            Arc::new(Vec::new())
        } else {
            let file = opener.open_with_name(path)?;
            logical_name = file.logical_name;
            file.source
        };
        let head = source.read_to_vec(0, source.size().min(HEAD_BYTES))?;
        Ok(Self {
            path,
            logical_name,
            options,
            is_directory,
            source,
            head,
            opener,
            open_stream,
            probe_result: RefCell::default(),
        })
    }

    pub fn into_probe_result(self) -> ProbeResult {
        self.probe_result.into_inner()
    }

    pub fn set_subformat_name(&self, name: Option<&'static str>) {
        self.probe_result.borrow_mut().subformat_name = name;
    }

    /// Compares case-insensitively.
    pub fn has_extension(&self, extensions: &[&str]) -> bool {
        let actual = self.logical_name.extension();
        actual.is_some_and(|actual| {
            extensions
                .iter()
                .any(|extension| actual.eq_ignore_ascii_case(extension))
        })
    }

    /// Returns the existing file with the same stem and `extension`, in lower or upper case.
    pub fn find_sibling(&self, extension: &str) -> Option<PathBuf> {
        let paths = [
            self.path.with_extension(extension),
            self.path.with_extension(extension.to_uppercase()),
        ];
        paths.into_iter().find(|path| path.is_file())
    }

    /// Like [`find_sibling`](Self::find_sibling), but fails if there is no such file.
    pub fn require_sibling(&self, extension: &str) -> Result<PathBuf> {
        self.find_sibling(extension).with_context(|| {
            format!(
                "it has no .{extension} file: {} is missing",
                self.path.with_extension(extension).display()
            )
        })
    }

    /// Returns whether `--dtype` and `--channels` describe the file, so that sidecar files and
    /// ambiguous signatures should be ignored.
    pub fn is_declared_raw(&self) -> bool {
        self.options.dtype.is_some() && self.options.channel_count.is_some()
    }

    /// Returns the entry names of this directory.
    pub fn list_names(&self) -> Result<Vec<String>> {
        self.list_directory(self.path)
    }

    /// Returns the entry names of another directory of the same recording.
    pub fn list_directory(&self, path: &Path) -> Result<Vec<String>> {
        let names = self.opener.list_directory(path)?;
        names.context("it is no longer a directory")
    }

    /// Reads the identity of this file.
    pub fn read_identity(&self) -> Result<FileIdentity> {
        self.opener.read_identity(self.path)
    }

    /// Opens another file of the same recording.
    pub fn open_file(&self, path: &Path) -> Result<Arc<dyn ReadAt>> {
        self.opener.open_file(path)
    }

    /// Makes the directory `path` part of the recording, with every file below it. Returns the file
    /// system through which any thread can open those.
    pub fn open_tree(&self, path: &Path) -> Arc<dyn FileSystem + Send> {
        self.opener.open_tree(path)
    }

    /// Reads another file of the same recording as text.
    pub fn read_text(&self, path: &Path) -> Result<String> {
        self.open_file(path)?.read_text()
    }

    /// Opens another file of the same recording, in any format.
    pub fn open_nested_stream(&self, path: &Path, options: &ReadOptions) -> Result<Stream> {
        Ok((self.open_stream)(self.opener, path, options)?.stream)
    }

    /// Returns whether the rows of a matrix are frames, for a format that does not specify it.
    /// Without `--time-axis` they are, unless there are more columns than rows, which is an error.
    pub fn is_time_first(&self, row_count: u64, column_count: u64) -> Result<bool> {
        let path = self.path.display();
        match self.options.time_axis {
            Some(axis @ 2..) => {
                bail_usage!("--time-axis is {axis}, but {path} has only axes 0 and 1")
            }
            Some(axis) => Ok(axis == 0),
            None if column_count > row_count && row_count > 0 => bail_usage!(
                "{path} has more columns ({column_count}) than rows ({row_count}), so it is unclear which is time\n  \
                 help: give --time-axis 1 if each row is a channel, or --time-axis 0 if each row is a sample"
            ),
            None => Ok(true),
        }
    }

    /// Fails if `--time-axis` contradicts a format that defines its time axis.
    pub fn check_time_axis(&self, valid_axes: &[u8]) -> Result<()> {
        match self.options.time_axis {
            Some(axis) if !valid_axes.contains(&axis) => bail_usage!(
                "the format of {} defines which axis is time\n  help: leave out --time-axis {axis}",
                self.path.display()
            ),
            _ => Ok(()),
        }
    }

    /// Selects one of `streams` according to `--stream`, and returns the value paired with it.
    pub fn select_stream<T>(&self, streams: Vec<(StreamInfo, T)>) -> Result<T> {
        ensure!(!streams.is_empty(), "it holds no recording");
        let (streams, mut values): (Vec<StreamInfo>, Vec<T>) = streams.into_iter().unzip();
        let Some(index) = find_stream_index(&streams, self.options.stream.as_deref()) else {
            let error = AmbiguousStreamError {
                path: self.path.to_owned(),
                requested_name: self.options.stream.clone(),
                streams,
            };
            return Err(error.into());
        };
        let mut probe_result = self.probe_result.borrow_mut();
        probe_result.stream_name = Some(streams[index].name.clone());
        probe_result.available_streams = streams;
        Ok(values.swap_remove(index))
    }
}
