//! The callbacks through which a child process exchanges data with its parent.

use anyhow::Result;

/// Supplies a child process's stdin and consumes its stdout.
pub trait StdioHandler {
    /// Copies the next bytes of stdin into `buffer` and returns their count: `Some(0)` at the end
    /// of the input, and `None` if no bytes are available yet.
    fn fill_stdin(&mut self, buffer: &mut [u8]) -> Result<Option<usize>>;

    /// Receives the next bytes of stdout. If it returns false, they are treated as stderr.
    fn consume_stdout(&mut self, bytes: &[u8]) -> Result<bool>;

    /// Returns an error if the process should be killed.
    fn check_cancelled(&self) -> Result<()>;
}
