//! Tests of running child processes.

use std::io::{Cursor, Read};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use corral_system::{ProcessExit, ProcessRunner, StdioHandler, run_watchdog};

const TEST_TIMEOUT: Duration = Duration::from_secs(20);

/// Supplies stdin from memory and collects stdout.
#[derive(Default)]
struct MemoryStdio {
    stdin: Cursor<Vec<u8>>,
    stdout: Vec<u8>,
    rejects_stdout: bool,
    is_cancelled: bool,
}

impl StdioHandler for MemoryStdio {
    fn fill_stdin(&mut self, buffer: &mut [u8]) -> Result<Option<usize>> {
        Ok(Some(self.stdin.read(buffer)?))
    }

    fn consume_stdout(&mut self, bytes: &[u8]) -> Result<bool> {
        self.stdout.extend_from_slice(bytes);
        Ok(!self.rejects_stdout)
    }

    fn check_cancelled(&self) -> Result<()> {
        ensure!(!self.is_cancelled, "cancelled by the test");
        Ok(())
    }
}

fn run_script(script: &str, stdio: &mut MemoryStdio, timeout: Duration) -> Result<ProcessExit> {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    ProcessRunner::new(None, Some(timeout)).run_command(&mut command, true, stdio)
}

#[test]
fn input_larger_than_the_pipe_buffers_passes_through_without_deadlock() {
    let input: Vec<u8> = (0..3_000_000_u32)
        .map(|index| (index % 251) as u8)
        .collect();
    let mut stdio = MemoryStdio {
        stdin: Cursor::new(input.clone()),
        ..Default::default()
    };
    let exit = run_script("cat", &mut stdio, TEST_TIMEOUT).unwrap();
    assert_eq!(exit.code, Some(0));
    assert!(
        stdio.stdout == input,
        "stdout has {} bytes",
        stdio.stdout.len()
    );
}

#[test]
fn process_need_not_read_its_input() {
    let mut stdio = MemoryStdio {
        stdin: Cursor::new(vec![0; 3_000_000]),
        ..Default::default()
    };
    let exit = run_script("echo done", &mut stdio, TEST_TIMEOUT).unwrap();
    assert_eq!(exit.code, Some(0));
    assert_eq!(stdio.stdout, b"done\n");
}

#[test]
fn exit_reports_the_status_and_the_last_4096_bytes_of_stderr() {
    let script = "printf '%10000s' end >&2; exit 3";
    let exit = run_script(script, &mut MemoryStdio::default(), TEST_TIMEOUT).unwrap();
    assert_eq!(exit.code, Some(3));
    assert_eq!(exit.description, "exited with status 3");
    assert_eq!(exit.stderr, format!("{:>4096}", "end"));
}

#[test]
fn rejected_stdout_is_reported_as_stderr() {
    let mut stdio = MemoryStdio {
        rejects_stdout: true,
        ..Default::default()
    };
    assert_eq!(
        run_script("echo text", &mut stdio, TEST_TIMEOUT)
            .unwrap()
            .stderr,
        "text\n"
    );
}

#[test]
fn exit_reports_a_fatal_signal() {
    let exit = run_script("kill -9 $$", &mut MemoryStdio::default(), TEST_TIMEOUT).unwrap();
    assert_eq!(exit.code, None);
    assert_eq!(exit.description, "was killed by signal 9");
}

#[test]
fn process_is_killed_after_the_timeout() {
    let timeout = Duration::from_millis(50);
    let exit = run_script("sleep 30", &mut MemoryStdio::default(), timeout).unwrap();
    assert_eq!(exit.code, None);
    assert_eq!(
        exit.description,
        "was still running after the timeout of 50ms"
    );
}

#[test]
fn cancellation_kills_the_process_and_returns_the_handler_error() {
    let mut stdio = MemoryStdio {
        is_cancelled: true,
        ..Default::default()
    };
    let error = run_script("sleep 30", &mut stdio, TEST_TIMEOUT)
        .err()
        .unwrap();
    assert_eq!(error.to_string(), "cancelled by the test");
}

#[test]
#[cfg(target_os = "linux")]
fn descendants_are_killed_when_the_process_exits() {
    let mut stdio = MemoryStdio::default();
    let exit = run_script("sleep 60 & echo $!", &mut stdio, TEST_TIMEOUT).unwrap();
    assert_eq!(exit.code, Some(0));

    // The file is empty for a zombie, and missing once the process has been reaped.
    let pid = String::from_utf8(stdio.stdout).unwrap();
    let cmdline_path = format!("/proc/{}/cmdline", pid.trim());
    let deadline = Instant::now() + TEST_TIMEOUT;
    while std::fs::read(&cmdline_path).is_ok_and(|cmdline| !cmdline.is_empty()) {
        assert!(
            Instant::now() < deadline,
            "timed out waiting for process {pid} to be killed"
        );
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn missing_program_is_named_in_the_error() {
    let mut command = Command::new("/nonexistent/analyse");
    let mut runner = ProcessRunner::new(None, None);
    let error = runner
        .run_command(&mut command, false, &mut MemoryStdio::default())
        .err()
        .unwrap();
    assert_eq!(
        error.to_string(),
        "cannot start analyse: No such file or directory (os error 2)"
    );
}

#[test]
fn watchdog_does_not_delete_a_directory_that_has_no_process_group_file() {
    let directory = tempfile::tempdir().unwrap();
    let error = run_watchdog(directory.path()).unwrap_err();
    let groups_path = directory.path().join("process-groups");
    assert_eq!(
        error.to_string(),
        format!("cannot open {}", groups_path.display())
    );
    assert!(directory.path().exists());
}
