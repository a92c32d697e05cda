//! The recording that a call reads.

use std::path::PathBuf;

use corral_dataset::BorrowedInput;

/// The recording to analyse.
pub enum RecordingInput {
    /// A file or a directory.
    Path(PathBuf),
    /// An array or another object of the caller.
    Borrowed(BorrowedInput),
}

impl RecordingInput {
    /// Returns the path, or the text that stands for one in messages and in `run.json`.
    pub(super) fn get_path(&self) -> PathBuf {
        match self {
            Self::Path(path) => path.clone(),
            Self::Borrowed(input) => input.name().into(),
        }
    }

    /// Returns `None` for a path.
    pub(super) fn into_borrowed(self) -> Option<BorrowedInput> {
        match self {
            Self::Path(_) => None,
            Self::Borrowed(input) => Some(input),
        }
    }
}
