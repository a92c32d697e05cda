//! Standard output, and exit statuses.

use std::io::Write;

/// The command or its run failed.
pub const EXIT_FAILED: u8 = 1;
/// The options are invalid. clap uses the same status.
pub const EXIT_USAGE_ERROR: u8 = 2;
/// The run was interrupted by a signal.
pub const EXIT_INTERRUPTED: u8 = 130;

/// Writes `text` and a newline to stdout. Fails if the reader has exited, as after `| head`.
pub fn try_print_line(text: &str) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{text}")
}

/// Like `println!`, but does not panic if the reader has exited.
pub fn print_line(text: &str) {
    _ = try_print_line(text);
}

/// Prints `lines` in one call.
pub fn print_lines(lines: &[String]) {
    print_line(&lines.join("\n"));
}
