//! Runs a child process to completion without blocking on its pipes or leaking its descendants.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::platform::child::{ProcessGroup, describe_exit, is_signal_exit};
use crate::platform::pipes::ChildPipes;
use crate::platform::process_table::CaughtSignals;
use crate::platform::signals::ignore_suspension_warnings;
use crate::{StdioHandler, Watchdog};

const BUFFER_BYTES: usize = 256 << 10;
/// The number of bytes kept from the end of stderr.
const STDERR_TAIL_BYTES: usize = 4096;
/// A longer interval between two polls means that this process was suspended, and the child with it.
const MAX_POLL_GAP: Duration = Duration::from_secs(1);
/// The bounds on the interval at which the signal handlers of a child and its descendants are read.
/// Between them, it is a twentieth of the child's run time.
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(10);
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// How a child process ended.
pub struct ProcessExit {
    /// The exit status, or `None` if the process was killed.
    pub code: Option<i32>,
    /// A phrase for messages, such as "exited with status 1".
    pub description: String,
    /// The last 4 KiB of stderr.
    pub stderr: String,
    /// Whether a signal could have determined the exit.
    pub signal_exposure: SignalExposure,
}

/// How a child process would have reacted to a signal that was sent to every process of a batch job.
///
/// The exit status does not show that: a process that catches the signal may exit with status 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SignalExposure {
    /// How long the process ran, without suspensions.
    pub run_time: Duration,
    /// Whether a signal killed the process, or it or a descendant had a handler for a signal that a
    /// batch system sends.
    pub is_signal_sensitive: bool,
    /// Whether the process and its descendants ignored suspension warnings.
    pub ignored_warnings: bool,
}

/// What is observed about a child process while it runs.
#[derive(Default)]
struct Observations {
    stderr_tail: Vec<u8>,
    /// Excludes suspensions, and the time spent producing the input.
    run_time: Duration,
    caught_signals: CaughtSignals,
}

/// Runs child processes one at a time. When a child exits, its descendants are killed.
pub struct ProcessRunner<'a> {
    /// The watchdog, and the index of the thread that uses this runner.
    watchdog: Option<(&'a Watchdog, u32)>,
    timeout: Option<Duration>,
    should_ignore_warnings: bool,
    stdin_buffer: Vec<u8>,
    output_buffer: Vec<u8>,
}

/// Why [`ProcessRunner::transfer_stdio`] returned.
enum Completion {
    Exited,
    TimedOut(Duration),
}

impl<'a> ProcessRunner<'a> {
    /// Creates a runner that kills each process after `timeout`.
    ///
    /// `watchdog` is the watchdog that kills the process if this one dies, and the index of the
    /// calling thread. Each concurrent runner needs a different index.
    pub fn new(watchdog: Option<(&'a Watchdog, u32)>, timeout: Option<Duration>) -> Self {
        Self {
            watchdog,
            timeout,
            should_ignore_warnings: false,
            stdin_buffer: vec![0; BUFFER_BYTES],
            output_buffer: vec![0; BUFFER_BYTES],
        }
    }

    /// Sets whether each process starts with suspension warnings ignored. By default, they kill a
    /// process that has no handler.
    pub fn with_warnings_ignored(mut self, should_ignore_warnings: bool) -> Self {
        self.should_ignore_warnings = should_ignore_warnings;
        self
    }

    /// Runs `command` until it exits or times out. If `has_stdin` is false, its stdin is empty.
    ///
    /// Fails if the process cannot be started or `handler` fails, but not on a non-zero exit status.
    pub fn run_command(
        &mut self,
        command: &mut Command,
        has_stdin: bool,
        handler: &mut dyn StdioHandler,
    ) -> Result<ProcessExit> {
        command
            .stdin(if has_stdin {
                Stdio::piped()
            } else {
                Stdio::null()
            })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut group = self.spawn_group(command).map_err(|error| {
            let program = Path::new(command.get_program())
                .file_name()
                .unwrap_or_default();
            anyhow!("cannot start {}: {error}", program.display())
        })?;
        let mut observations = Observations::default();
        let completion = self.transfer_stdio(&mut group, handler, &mut observations);
        observations.caught_signals.add_child(group.id());
        self.kill_group(&group);
        let status = group.leader.wait()?;

        let (code, description) = match completion? {
            Completion::Exited => (status.code(), describe_exit(status)),
            Completion::TimedOut(timeout) => (
                None,
                format!("was still running after the timeout of {timeout:?}"),
            ),
        };
        let catches_warning = observations.caught_signals.contains_suspension_warning();
        let catches_eviction = observations.caught_signals.contains_eviction_signal();
        Ok(ProcessExit {
            code,
            description,
            stderr: String::from_utf8_lossy_owned(observations.stderr_tail),
            signal_exposure: SignalExposure {
                run_time: observations.run_time,
                is_signal_sensitive: is_signal_exit(status) || catches_warning || catches_eviction,
                ignored_warnings: self.should_ignore_warnings && !catches_warning,
            },
        })
    }

    fn spawn_group(&self, command: &mut Command) -> io::Result<ProcessGroup> {
        if self.should_ignore_warnings {
            ignore_suspension_warnings(command);
        }
        if let Some((watchdog, thread_index)) = self.watchdog {
            watchdog.record_spawn(thread_index, command)?;
        }
        ProcessGroup::spawn(command).inspect_err(|_| _ = self.notify_watchdog(None))
    }

    fn kill_group(&self, group: &ProcessGroup) {
        group.kill();
        _ = self.notify_watchdog(None);
    }

    fn notify_watchdog(&self, group_id: Option<u32>) -> io::Result<()> {
        match self.watchdog {
            Some((watchdog, thread_index)) => watchdog.record_group(thread_index, group_id),
            None => Ok(()),
        }
    }

    /// Transfers bytes between `handler` and the process until it exits or times out.
    fn transfer_stdio(
        &mut self,
        group: &mut ProcessGroup,
        handler: &mut dyn StdioHandler,
        observations: &mut Observations,
    ) -> Result<Completion> {
        self.notify_watchdog(Some(group.id()))?;
        let mut pipes = ChildPipes::take_from(&mut group.leader)?;
        let Observations {
            stderr_tail,
            run_time,
            caught_signals,
        } = observations;
        let mut next_sample_time = MIN_SAMPLE_INTERVAL;
        loop {
            pipes
                .stdin
                .write_available(handler, &mut self.stdin_buffer)?;

            let poll_start_time = Instant::now();
            pipes.wait_for_event();
            let has_exited = group.has_leader_exited()?;
            if has_exited {
                // Kill the descendants first, so that nothing more is written to the pipes.
                self.kill_group(group);
            } else if *run_time + poll_start_time.elapsed() >= next_sample_time {
                // Descendants, and handlers that a process resets as it exits, are only visible now.
                caught_signals.add_process_tree(group.id());
                let interval = (*run_time / 20).clamp(MIN_SAMPLE_INTERVAL, MAX_SAMPLE_INTERVAL);
                next_sample_time = *run_time + interval;
            }

            let stdout_bytes = pipes.stdout.read_available(&mut self.output_buffer)?;
            if !handler.consume_stdout(stdout_bytes)? {
                append_to_tail(stderr_tail, stdout_bytes);
            }
            append_to_tail(
                stderr_tail,
                pipes.stderr.read_available(&mut self.output_buffer)?,
            );
            *run_time += poll_start_time.elapsed().min(MAX_POLL_GAP);

            handler.check_cancelled()?;
            if has_exited
                && !pipes.stdout.has_unread_bytes()?
                && !pipes.stderr.has_unread_bytes()?
            {
                return Ok(Completion::Exited);
            }
            if let Some(timeout) = self.timeout
                && *run_time > timeout
            {
                return Ok(Completion::TimedOut(timeout));
            }
        }
    }
}

/// Appends `bytes` to `tail` and keeps only the last [`STDERR_TAIL_BYTES`].
fn append_to_tail(tail: &mut Vec<u8>, bytes: &[u8]) {
    tail.extend_from_slice(&bytes[bytes.len().saturating_sub(STDERR_TAIL_BYTES)..]);
    tail.drain(..tail.len().saturating_sub(STDERR_TAIL_BYTES));
}
