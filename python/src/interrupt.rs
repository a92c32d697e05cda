//! Runs a task without the GIL, while Python's signal handlers still run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Thread pools to reuse. Rayon's global pool would have no threads after `multiprocessing` forks.
static IDLE_POOLS: Mutex<Vec<IdlePool>> = Mutex::new(Vec::new());

struct IdlePool {
    /// The process that created the pool. In a forked child, the pool has no threads.
    process_id: u32,
    pool: ThreadPool,
}

/// Runs `task` on another thread, and returns its result. The first Ctrl-C sets the task's
/// cancellation flag and waits for it to return. A second Ctrl-C raises at once.
///
/// This thread calls `report_output` without the GIL, periodically and at the end. An exception
/// from it counts as a Ctrl-C.
pub fn run_interruptibly<T: Send + 'static>(
    py: Python,
    task: impl FnOnce(&AtomicBool) -> T + Send + 'static,
    report_output: impl FnMut() -> PyResult<()> + Send,
) -> PyResult<T> {
    let cancellation = Arc::new(AtomicBool::new(false));
    let task_cancellation = cancellation.clone();
    let (sender, receiver) = channel();
    let pool = acquire_pool()?;
    pool.spawn(move || _ = sender.send(task(&task_cancellation)));
    let result = py.detach(move || wait_for_result(&receiver, &cancellation, report_output))?;
    release_pool(pool);
    Ok(result)
}

fn wait_for_result<T>(
    receiver: &Receiver<T>,
    cancellation: &AtomicBool,
    mut report_output: impl FnMut() -> PyResult<()>,
) -> PyResult<T> {
    let mut signal_error = None;
    loop {
        match receiver.recv_timeout(SIGNAL_POLL_INTERVAL) {
            Ok(result) => {
                report_output()?;
                return signal_error.map_or(Ok(result), Err);
            }
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PyRuntimeError::new_err(
                    "corral panicked, which is a bug; see stderr",
                ));
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        if let Err(error) = Python::attach(|py| py.check_signals()).and_then(|()| report_output()) {
            if signal_error.is_some() {
                return Err(error);
            }
            cancellation.store(true, Ordering::Relaxed);
            signal_error = Some(error);
        }
    }
}

fn acquire_pool() -> PyResult<ThreadPool> {
    let mut idle_pools = IDLE_POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(idle) = idle_pools.pop_if(|idle| idle.process_id == std::process::id()) {
        return Ok(idle.pool);
    }
    drop(idle_pools);
    // Without a handler, a panic would abort the interpreter.
    ThreadPoolBuilder::new()
        .panic_handler(drop)
        .build()
        .map_err(|error| PyRuntimeError::new_err(format!("cannot start worker threads: {error}")))
}

fn release_pool(pool: ThreadPool) {
    let mut idle_pools = IDLE_POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    idle_pools.push(IdlePool {
        process_id: std::process::id(),
        pool,
    });
}
