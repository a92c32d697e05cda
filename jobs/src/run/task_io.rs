//! Connects a task's input ranges and output to the standard streams of the user's program.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use corral_agent::TaskContext;
use corral_proto::{PACKET_BYTES, RowRange};
use corral_store::TaskOutput;
use corral_system::StdioHandler;

/// The source of the program's stdin and the sink for its stdout.
pub struct TaskIo<'a, 'context> {
    pub context: &'a mut TaskContext<'context>,
    /// The input bytes that have not been sent yet. Each range's start advances as it is read.
    pub unread_ranges: Vec<RowRange>,
    /// `None` if the program writes an `{output}` file instead.
    pub stdout: Option<&'a mut TaskOutput>,
}

impl TaskIo<'_, '_> {
    /// Writes the input to `path`, for a program that reads an `{input}` file instead of stdin.
    pub fn write_input_file(&mut self, path: &Path) -> Result<()> {
        let describe_error = || format!("cannot write {}", path.display());
        let mut file = File::create(path).with_context(describe_error)?;
        let mut buffer = vec![0; PACKET_BYTES];
        loop {
            let byte_count = self.read_input(&mut buffer)?;
            if byte_count == 0 {
                return Ok(());
            }
            file.write_all(&buffer[..byte_count])
                .with_context(describe_error)?;
        }
    }

    /// Reads the next input bytes into `buffer`, and returns their number: 0 at the end.
    fn read_input(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let Some(range) = self
            .unread_ranges
            .iter_mut()
            .find(|range| range.start < range.end)
        else {
            return Ok(0);
        };
        let end = range.end.min(range.start + buffer.len() as u64);
        let byte_count = (end - range.start) as usize;
        self.context.read_rows(
            range.input_index,
            range.start..end,
            &mut buffer[..byte_count],
        )?;
        range.start = end;
        Ok(byte_count)
    }
}

impl StdioHandler for TaskIo<'_, '_> {
    fn fill_stdin(&mut self, buffer: &mut [u8]) -> Result<Option<usize>> {
        self.read_input(buffer).map(Some)
    }

    fn consume_stdout(&mut self, bytes: &[u8]) -> Result<bool> {
        let Some(output) = &mut self.stdout else {
            return Ok(false);
        };
        output.write_all(bytes)?;
        Ok(true)
    }

    fn check_cancelled(&self) -> Result<()> {
        self.context.check_cancelled()
    }
}
