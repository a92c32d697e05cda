//! The error type that distinguishes invalid requests from failures.

/// An error in the user's request rather than in a file or a machine. The command exits with
/// status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// Returns early with a [`UsageError`]. Takes the arguments of [`format!`].
#[macro_export]
macro_rules! bail_usage {
    ($($message:tt)+) => {
        return Err($crate::UsageError(format!($($message)+)).into())
    };
}
