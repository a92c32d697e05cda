//! Ties the lifetime of a background task to a handle.

use anyhow::Result;
use tokio::task::JoinHandle;

/// A Tokio task that is aborted when this handle is dropped.
pub(crate) struct AbortOnDrop<T>(pub JoinHandle<Result<T>>);

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
