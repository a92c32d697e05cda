//! The error by which a reader of signals says that a file holds spike times.

/// A file of spike times was opened as a signal.
#[derive(Debug, thiserror::Error)]
#[error(
    "it holds spike times, not a signal\n  \
     help: give --measure sttc or binned; if a table is a signal after all, choose its columns with --pick"
)]
pub struct SpikeDataError;
