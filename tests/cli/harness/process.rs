//! Child processes that never outlive their test.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::wait::wait_until_within;

/// The default limit on how long a process may take to exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(60);

/// A child process whose output goes to files. Dropping it kills the process.
pub struct Process {
    child: Child,
    /// Identifies the process in failure messages.
    command_line: String,
    stdout_path: PathBuf,
    stderr_path: PathBuf,
    exit_timeout: Duration,
}

/// Everything that an exited process printed.
pub struct ProcessOutput {
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    /// Spawns `command`, with its output in `log_path` plus the extensions `out` and `err`.
    pub(super) fn spawn(command: &mut Command, command_line: &str, log_path: &Path) -> Self {
        let stdout_path = log_path.with_extension("out");
        let stderr_path = log_path.with_extension("err");
        let child = command
            .stdin(Stdio::null())
            .stdout(File::create(&stdout_path).unwrap())
            .stderr(File::create(&stderr_path).unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot spawn `{command_line}`: {error}"));
        Self {
            child,
            command_line: command_line.trim().to_owned(),
            stdout_path,
            stderr_path,
            exit_timeout: EXIT_TIMEOUT,
        }
    }

    /// Replaces the timeout of [`Self::expect_exit`].
    pub fn with_exit_timeout(mut self, timeout: Duration) -> Self {
        self.exit_timeout = timeout;
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn read_stdout(&self) -> String {
        fs::read_to_string(&self.stdout_path).unwrap()
    }

    pub fn read_stderr(&self) -> String {
        fs::read_to_string(&self.stderr_path).unwrap()
    }

    /// Waits for the process, which must exit with `expected_code` and must not have panicked.
    #[track_caller]
    pub fn expect_exit(mut self, expected_code: i32) -> ProcessOutput {
        let description = format!("`{}` exits", self.command_line);
        wait_until_within(self.exit_timeout, &description, || self.has_exited());
        let stdout = self.read_stdout();
        let stderr = self.read_stderr();
        let exit_code = self.child.wait().unwrap().code();
        assert_eq!(
            exit_code,
            Some(expected_code),
            "`{}` printed:\n{stdout}{stderr}",
            self.command_line
        );
        assert!(!stderr.contains("panicked"), "{stderr}");
        ProcessOutput { stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!(
                "--- stderr of `{}`\n{}",
                self.command_line,
                self.read_stderr()
            );
        }
    }
}

impl ProcessOutput {
    /// Asserts that stdout or stderr contains `message`. Returns `self` for chaining.
    #[track_caller]
    pub fn assert_output_contains(&self, message: &str) -> &Self {
        assert!(
            self.stdout.contains(message) || self.stderr.contains(message),
            "expected {message:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

/// Returns whether the process `pid` exists and is not a zombie.
pub fn is_alive(pid: &str) -> bool {
    let output = Command::new("ps")
        .args(["-o", "stat=", "-p", pid])
        .output()
        .unwrap();
    !matches!(output.stdout.trim_ascii().first(), None | Some(b'Z'))
}
