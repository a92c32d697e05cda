//! Non-blocking access to the standard streams of a child process, on Unix.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::process::Child;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::StdioHandler;

/// The maximum interval between checks for cancellation, the timeout and more input.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The interval between checks for exit, when no file descriptor is left that could signal it.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The parent's ends of a child's standard streams.
pub struct ChildPipes {
    pub stdin: InputPipe,
    pub stdout: OutputPipe,
    pub stderr: OutputPipe,
    /// Becomes readable when the child exits.
    pidfd: Option<OwnedFd>,
}

impl ChildPipes {
    /// Takes the pipes of `child` and makes them non-blocking.
    pub fn take_from(child: &mut Child) -> io::Result<Self> {
        Ok(Self {
            stdin: InputPipe::new(child.stdin.take())?,
            stdout: OutputPipe::new(child.stdout.take())?,
            stderr: OutputPipe::new(child.stderr.take())?,
            pidfd: open_pidfd(child),
        })
    }

    /// Blocks until a pipe is ready, the child exits or the poll interval has passed.
    pub fn wait_for_event(&self) {
        let mut poll_fds = Vec::new();
        for pipe in [&self.stdout.pipe, &self.stderr.pipe].into_iter().flatten() {
            poll_fds.push(PollFd::new(pipe, PollFlags::IN));
        }
        if let Some(pidfd) = &self.pidfd {
            poll_fds.push(PollFd::new(pidfd, PollFlags::IN));
        }
        let interval = if poll_fds.is_empty() {
            EXIT_POLL_INTERVAL
        } else {
            POLL_INTERVAL
        };
        if let Some(pipe) = &self.stdin.pipe
            && !self.stdin.pending.is_empty()
        {
            poll_fds.push(PollFd::new(pipe, PollFlags::OUT));
        }
        // An interrupted wait is harmless, because the caller loops.
        _ = poll(&mut poll_fds, Timespec::try_from(interval).ok().as_ref());
    }
}

/// The non-blocking write end of a child's stdin.
pub struct InputPipe {
    /// `None` once closed.
    pipe: Option<File>,
    /// The range of the caller's buffer that has been filled but not yet written.
    pending: Range<usize>,
}

impl InputPipe {
    fn new(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Self> {
        Ok(Self {
            pipe: pipe.map(set_nonblocking).transpose()?,
            pending: 0..0,
        })
    }

    /// Writes as many bytes as the pipe accepts without blocking. Closes it after the last byte.
    pub fn write_available(
        &mut self,
        handler: &mut dyn StdioHandler,
        buffer: &mut [u8],
    ) -> Result<()> {
        self.refill_buffer(handler, buffer)?;
        if let Some(pipe) = &mut self.pipe {
            match pipe.write(&buffer[self.pending.clone()]) {
                Ok(written_bytes) => self.pending.start += written_bytes,
                // A process need not read all of its input.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => self.pipe = None,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.refill_buffer(handler, buffer)
    }

    fn refill_buffer(&mut self, handler: &mut dyn StdioHandler, buffer: &mut [u8]) -> Result<()> {
        if self.pipe.is_some() && self.pending.is_empty() {
            match handler.fill_stdin(buffer)? {
                Some(0) => self.pipe = None,
                byte_count => self.pending = 0..byte_count.unwrap_or(0),
            }
        }
        Ok(())
    }
}

/// The non-blocking read end of a child's stdout or stderr.
pub struct OutputPipe {
    /// `None` after end of file.
    pipe: Option<File>,
}

impl OutputPipe {
    fn new(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Self> {
        Ok(Self {
            pipe: pipe.map(set_nonblocking).transpose()?,
        })
    }

    /// Reads the bytes that are available without blocking. Closes the pipe at end of file.
    pub fn read_available<'b>(&mut self, buffer: &'b mut [u8]) -> io::Result<&'b [u8]> {
        if let Some(pipe) = &mut self.pipe {
            match pipe.read(buffer) {
                Ok(0) => self.pipe = None,
                Ok(byte_count) => return Ok(&buffer[..byte_count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(&[])
    }

    pub fn has_unread_bytes(&self) -> io::Result<bool> {
        match &self.pipe {
            Some(pipe) => Ok(rustix::io::ioctl_fionread(pipe)? > 0),
            None => Ok(false),
        }
    }
}

fn set_nonblocking(pipe: impl Into<OwnedFd>) -> io::Result<File> {
    let pipe = pipe.into();
    rustix::io::ioctl_fionbio(&pipe, true)?;
    Ok(pipe.into())
}

/// Returns a file descriptor that becomes readable when `child` exits. Needs Linux 5.3 or later.
fn open_pidfd(child: &Child) -> Option<OwnedFd> {
    cfg_select! {
        target_os = "linux" => {
            let flags = rustix::process::PidfdFlags::empty();
            let pid = rustix::process::Pid::from_child(child);
            rustix::process::pidfd_open(pid, flags).ok()
        }
        _ => {
            _ = child;
            None
        }
    }
}
