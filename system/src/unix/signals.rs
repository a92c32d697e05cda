//! The signals that end this process or warn it of a suspension, on Unix.
//!
//! SIGTERM, SIGINT and SIGUSR2 request termination. SIGUSR1 warns of a suspension or a time limit.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::{flag, low_level};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// The signals that a batch system sends to every process of a job that it evicts.
pub const EVICTION_SIGNALS: [c_int; 2] = [SIGTERM, SIGUSR2];
pub const SUSPENSION_WARNING: c_int = SIGUSR1;
const TERMINATION_SIGNALS: [c_int; 3] = [SIGTERM, SIGINT, SIGUSR2];

static IS_TERMINATION_REQUESTED: AtomicBool = AtomicBool::new(false);
static SUSPENSION_WARNING_COUNT: AtomicU64 = AtomicU64::new(0);

/// Whether a termination signal has arrived since [`catch_interrupts`] or
/// [`EvictionSignals::listen`]. The signal handler itself sets this, so it is never out of date.
pub fn is_termination_requested() -> bool {
    IS_TERMINATION_REQUESTED.load(Ordering::SeqCst)
}

/// Returns a counter that increases with each suspension warning after [`catch_interrupts`] or
/// [`EvictionSignals::listen`].
pub fn count_suspension_warnings() -> u64 {
    SUSPENSION_WARNING_COUNT.load(Ordering::SeqCst)
}

/// Installs the handlers for [`is_termination_requested`] and [`count_suspension_warnings`]. None of
/// those signals is fatal afterwards.
pub fn record_signals() -> io::Result<()> {
    let record_termination = || IS_TERMINATION_REQUESTED.store(true, Ordering::SeqCst);
    let record_warning = || _ = SUSPENSION_WARNING_COUNT.fetch_add(1, Ordering::SeqCst);
    // SAFETY: Both handlers only update an atomic variable, which is async-signal-safe.
    unsafe {
        for signal in TERMINATION_SIGNALS {
            low_level::register(signal, record_termination)?;
        }
        low_level::register(SUSPENSION_WARNING, record_warning)?;
    }
    Ok(())
}

/// Makes the process that `command` starts, and its descendants, ignore suspension warnings unless
/// they install a handler. This needs a `fork`, which is slower than the usual `posix_spawn`.
pub fn ignore_suspension_warnings(command: &mut Command) {
    // SAFETY: `signal` is async-signal-safe, and `SIG_IGN` runs no code.
    unsafe {
        command.pre_exec(|| {
            libc::signal(SUSPENSION_WARNING, libc::SIG_IGN);
            Ok(())
        });
    }
}

/// Returns a flag that SIGINT (Ctrl-C), SIGTERM or SIGUSR2 sets. Once it is set, SIGINT or SIGTERM
/// terminates the process immediately with `exit_status`.
pub fn catch_interrupts(exit_status: u8) -> io::Result<Arc<AtomicBool>> {
    record_signals()?;
    let is_interrupted = Arc::new(AtomicBool::new(false));
    // Handlers run in the order of registration, so these see the flag of the previous signal.
    // Grid Engine always sends SIGUSR2 twice.
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_shutdown(signal, exit_status.into(), is_interrupted.clone())?;
    }
    for signal in TERMINATION_SIGNALS {
        flag::register(signal, is_interrupted.clone())?;
    }
    // With a handler, exceeding the file size limit makes a write fail instead of killing the process.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(is_interrupted)
}

/// Handlers for the signals with which a batch system or a user asks an agent to exit: SIGTERM,
/// SIGINT and SIGUSR2. A repeated signal has no further effect.
pub struct EvictionSignals {
    terminate: Signal,
    interrupt: Signal,
    user_defined2: Signal,
}

impl EvictionSignals {
    /// Installs the handlers. Must be called within a Tokio runtime.
    pub fn listen() -> io::Result<Self> {
        let signals = Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            user_defined2: signal(SignalKind::user_defined2())?,
        };
        record_signals()?;
        Ok(signals)
    }

    /// Waits for the next eviction signal.
    pub async fn wait(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
            _ = self.user_defined2.recv() => {}
        }
    }
}
