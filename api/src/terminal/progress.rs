//! Shows a run's progress on stderr: a bar on a terminal, and plain lines otherwise. A notebook
//! receives it through a channel instead.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::mpsc::Sender;

use corral_coordinator::{AgentState, RunStatus};
use indicatif::{ProgressBar, ProgressStyle};

use super::format::{format_progress, quote_path};
use super::logging::PROGRESS_BARS;

/// The interval between plain lines starts at this value, and doubles up to the maximum.
const MIN_LINE_INTERVAL_SECONDS: f64 = 1.0;
const MAX_LINE_INTERVAL_SECONDS: f64 = 60.0;
/// How long partitions may be unschedulable before a warning. A store's agent joins in this time.
const UNSCHEDULABLE_GRACE_SECONDS: f64 = 2.0;

/// The state of a progress bar.
pub struct ProgressUpdate {
    /// The number of partitions that are done.
    pub done_count: u64,
    /// The number of partitions.
    pub total_count: u64,
    /// The text beside the bar.
    pub description: String,
}

/// The progress of one run. Times are in seconds from its start.
pub(crate) struct ProgressDisplay {
    /// Replaces the bar and the plain lines.
    sender: Option<Sender<ProgressUpdate>>,
    /// Created at the first status, so that a short run shows no bar.
    bar: Option<ProgressBar>,
    next_line_seconds: f64,
    /// The access file to suggest while no agent is connected. `None` if agents start by themselves.
    access_path: Option<PathBuf>,
    was_waiting_for_agents: bool,
    unschedulable_warning: WarningState,
}

#[derive(Clone, Copy)]
enum WarningState {
    Inactive,
    Pending { due_seconds: f64 },
    Shown,
}

impl ProgressDisplay {
    /// With an `access_path`, the display explains how to start an agent while none is connected.
    pub fn new(access_path: Option<PathBuf>, sender: Option<Sender<ProgressUpdate>>) -> Self {
        Self {
            sender,
            bar: None,
            next_line_seconds: MIN_LINE_INTERVAL_SECONDS,
            access_path,
            was_waiting_for_agents: false,
            unschedulable_warning: WarningState::Inactive,
        }
    }

    /// Updates the display. The run calls this several times per second.
    pub fn show_status(&mut self, status: &RunStatus) {
        self.suggest_agent_command(status);
        self.warn_if_unschedulable(status);
        let elapsed_seconds = status.elapsed_seconds;
        if let Some(sender) = &self.sender {
            _ = sender.send(ProgressUpdate {
                done_count: status.partitions.done,
                total_count: status.partitions.total,
                description: format_progress_line(status),
            });
        } else if std::io::stderr().is_terminal() {
            let bar = self.bar.get_or_insert_with(create_bar);
            bar.set_length(status.partitions.total);
            bar.set_position(status.partitions.done);
            bar.set_message(format_progress_line(status));
        } else if elapsed_seconds >= self.next_line_seconds {
            tracing::info!("{}", format_progress_line(status));
            self.next_line_seconds =
                elapsed_seconds + elapsed_seconds.min(MAX_LINE_INTERVAL_SECONDS);
        }
    }

    fn suggest_agent_command(&mut self, status: &RunStatus) {
        let Some(access_path) = &self.access_path else {
            return;
        };
        let has_agent = status
            .agents
            .iter()
            .any(|agent| agent.state == AgentState::Connected);
        let is_waiting = !has_agent && status.pools.is_empty();
        if is_waiting && !self.was_waiting_for_agents {
            tracing::info!(
                "waiting for agents; start one with: corral agent --access {}",
                quote_path(access_path)
            );
        }
        self.was_waiting_for_agents = is_waiting;
    }

    fn warn_if_unschedulable(&mut self, status: &RunStatus) {
        self.unschedulable_warning = match self.unschedulable_warning {
            _ if status.unschedulable_reasons.is_empty() => WarningState::Inactive,
            WarningState::Inactive => WarningState::Pending {
                due_seconds: status.elapsed_seconds + UNSCHEDULABLE_GRACE_SECONDS,
            },
            WarningState::Pending { due_seconds } if due_seconds <= status.elapsed_seconds => {
                for reason in &status.unschedulable_reasons {
                    tracing::warn!("{reason}");
                }
                WarningState::Shown
            }
            unchanged => unchanged,
        };
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}

fn create_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {wide_msg}").expect("the template is valid");
    PROGRESS_BARS.add(ProgressBar::no_length().with_style(style))
}

fn format_progress_line(status: &RunStatus) -> String {
    let mut parts = vec![format_progress(status)];
    parts.extend(status.pools.iter().map(ToString::to_string));
    parts.join("; ")
}
