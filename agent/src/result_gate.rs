//! Keeps the results of programs that a batch system's signal has reached from the coordinator.
//!
//! A batch system sends its signals to every process of a job, one process at a time and in no
//! stated order. A program may therefore exit, even with status 0 and partial output, before the
//! agent receives its own signal. So a program's result is delayed, and then:
//!
//! - discarded if the agent has been told to terminate, which returns the lease;
//! - computed again if a suspension warning may have affected it, which is not a failure;
//! - delivered otherwise.
//!
//! Every program is delayed by a fraction of its run time. In a batch job, or if the program is
//! sensitive to signals, its result is also *held* for a fixed time, while its thread continues.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use corral_pools::BatchSystem;
use corral_store::{TaskHandle, TaskOutput, TaskResult};
use corral_system::process::{count_suspension_warnings, is_termination_requested};

use crate::task_queue::TaskQueue;

/// How much later than a program a batch system may signal the agent.
const BATCH_HOLD_TIME: Duration = Duration::from_millis(600);
/// The same for a coordinator outside a batch job, where a user is waiting for the result and only
/// a shutdown signals every process.
const LOCAL_HOLD_TIME: Duration = Duration::from_millis(150);
/// The delay of every result, as a fraction of the program's run time, and the bounds on it. A
/// delay below the minimum is skipped, because sleeping would take several times as long.
const DELAY_FRACTION: f64 = 0.03;
const MIN_DELAY: Duration = Duration::from_millis(1);
const MAX_DELAY: Duration = Duration::from_secs(2);
/// Worker threads block while this many bytes are held.
const MAX_HELD_BYTES: u64 = 64 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

static BATCH_SYSTEM: LazyLock<Option<BatchSystem>> = LazyLock::new(BatchSystem::from_environment);

/// Carries task results to the coordinator.
pub trait OutputSink: Send + Sync {
    /// Accepts the `result` of `task`. May block, to slow a worker thread that produces results
    /// faster than they can be sent.
    fn deliver_result(&self, task: Arc<TaskHandle>, result: TaskResult);
}

/// Whether this process runs in a batch job that is warned before each suspension.
pub fn expects_suspension_warnings() -> bool {
    BATCH_SYSTEM.is_some_and(BatchSystem::sends_suspension_warnings)
}

/// Returns how long a coordinator must wait after a child process exits, before it can conclude
/// that no signal was sent to both.
pub fn get_coordinator_hold_time() -> Duration {
    match *BATCH_SYSTEM {
        Some(_) => BATCH_HOLD_TIME,
        None => LOCAL_HOLD_TIME,
    }
}

/// The result of a program, and what decides whether it is delivered.
struct ProgramResult {
    task: Arc<TaskHandle>,
    result: TaskResult,
    exit_time: Instant,
    /// The number of suspension warnings before the attempt, or `None` if they cannot affect it.
    warning_count: Option<u64>,
}

/// Sits between the worker threads and the [`OutputSink`].
#[derive(Clone)]
pub struct ResultGate {
    state: Arc<GateState>,
    held_results: mpsc::Sender<ProgramResult>,
    hold_time: Duration,
}

struct GateState {
    task_queue: Arc<TaskQueue>,
    output_sink: Arc<dyn OutputSink>,
    held_bytes: AtomicU64,
}

impl ResultGate {
    /// Starts the thread that holds results. It exits when every clone of the gate is dropped.
    ///
    /// `is_separate_agent` is false in a coordinator's process. A separate agent may be in a job of
    /// a batch system that corral does not know.
    pub fn start(
        task_queue: Arc<TaskQueue>,
        output_sink: Arc<dyn OutputSink>,
        is_separate_agent: bool,
    ) -> Result<(Self, JoinHandle<()>)> {
        let hold_time = if is_separate_agent {
            BATCH_HOLD_TIME
        } else {
            get_coordinator_hold_time()
        };
        let state = Arc::new(GateState {
            task_queue,
            output_sink,
            held_bytes: AtomicU64::new(0),
        });
        let (held_results, receiver) = mpsc::channel::<ProgramResult>();
        let gate = Self {
            state: state.clone(),
            held_results,
            hold_time,
        };
        let thread = std::thread::Builder::new()
            .name("result-gate".to_owned())
            .spawn(move || {
                for held in receiver {
                    let size_bytes = count_result_bytes(&held.result);
                    sleep_unless_cancelled(&held.task, held.exit_time + hold_time);
                    state.resolve_result(held);
                    state.held_bytes.fetch_sub(size_bytes, Ordering::Relaxed);
                }
            })?;
        Ok((gate, thread))
    }

    /// Passes on the `result` of `task`, at once unless it comes from a program. `warning_count` is
    /// the value of [`count_suspension_warnings`] before the attempt started.
    pub fn submit_result(&self, task: Arc<TaskHandle>, result: TaskResult, warning_count: u64) {
        let Some(exposure) = task.take_signal_exposure() else {
            return self.state.output_sink.deliver_result(task, result);
        };
        let is_immune = exposure.ignored_warnings && result.is_ok();
        let program_result = ProgramResult {
            task,
            result,
            exit_time: Instant::now(),
            warning_count: (!is_immune).then_some(warning_count),
        };
        let delay = exposure.run_time.mul_f64(DELAY_FRACTION).min(MAX_DELAY);
        if delay >= MIN_DELAY {
            self.state.task_queue.record_result_delay(delay);
            sleep_unless_cancelled(&program_result.task, program_result.exit_time + delay);
        }
        if exposure.is_signal_sensitive || BATCH_SYSTEM.is_some() {
            self.hold_result(program_result);
        } else {
            self.state.resolve_result(program_result);
        }
    }

    fn hold_result(&self, held: ProgramResult) {
        self.state.task_queue.record_result_delay(self.hold_time);
        let held_bytes = &self.state.held_bytes;
        while held_bytes.load(Ordering::Relaxed) >= MAX_HELD_BYTES && !held.task.is_cancelled() {
            std::thread::sleep(POLL_INTERVAL);
        }
        held_bytes.fetch_add(count_result_bytes(&held.result), Ordering::Relaxed);
        _ = self.held_results.send(held);
    }
}

impl GateState {
    fn resolve_result(&self, program_result: ProgramResult) {
        let ProgramResult {
            task,
            result,
            warning_count,
            ..
        } = program_result;
        if task.is_cancelled() || is_termination_requested() {
            return;
        }
        if warning_count.is_some_and(|count| count != count_suspension_warnings()) {
            tracing::info!(
                "a suspension warning may have stopped the program, so partition {} starts again",
                task.partition.id
            );
            self.task_queue.restart_task(task);
        } else {
            self.output_sink.deliver_result(task, result);
        }
    }
}

fn count_result_bytes(result: &TaskResult) -> u64 {
    result.as_ref().map_or(0, TaskOutput::size_bytes)
}

fn sleep_unless_cancelled(task: &TaskHandle, deadline: Instant) {
    while !task.is_cancelled()
        && let Some(remaining) = deadline.checked_duration_since(Instant::now())
    {
        std::thread::sleep(remaining.min(POLL_INTERVAL));
    }
}
