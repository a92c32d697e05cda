//! Queries and controls a run from another process, given its directory.
//!
//! A run is in progress while its coordinator holds the directory's lock. These functions then call
//! the coordinator; otherwise they read or change the directory.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use corral_common::{RunState, UsageError, bail_usage};
use corral_proto::admin_client::AdminClient;
use corral_proto::{AuthenticatedChannel, Empty, Json, PartitionId, RerunRequest, connect};
use tonic::{Code, Response, Status};

use crate::journal::read_journal;
use crate::pool_states::{cancel_all_pools, read_pool_states};
use crate::{AgentState, PoolSubmission, RerunSelection, RunDirectory, RunStatus};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A rerun hashes the shipped files, which may be large.
const RERUN_TIMEOUT: Duration = Duration::from_secs(120);
/// The timeout of operations that wait for a batch system.
const BATCH_SYSTEM_TIMEOUT: Duration = Duration::from_secs(1800);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Returns the status from the coordinator if it responds, and otherwise from the directory.
pub fn get_status(directory: &RunDirectory) -> Result<RunStatus> {
    if directory.is_locked()
        && let Ok(response) = call_coordinator(directory, REQUEST_TIMEOUT, async |mut client| {
            client.get_status(Empty {}).await
        })
    {
        return Ok(serde_json::from_str(&response.json)?);
    }
    // The lock is checked first, because a coordinator saves its final state before it unlocks.
    let is_in_progress = directory.is_locked();
    let mut status = directory.read_manifest()?.status;
    if status.state == RunState::Running {
        update_from_journal(&mut status, directory);
        if !is_in_progress {
            status.state = RunState::Interrupted;
            status
                .agents
                .retain(|agent| agent.state != AgentState::Connected);
        }
    }
    Ok(status)
}

/// Stops a run, shuts down its agents and cancels its batch jobs. Committed partitions are kept.
pub fn cancel_run(directory: &RunDirectory) -> Result<()> {
    // This reports a directory that holds no run.
    directory.read_manifest()?;
    if directory.is_locked() {
        // The coordinator may exit before it responds, so success is judged by the lock.
        let response = call_coordinator(directory, REQUEST_TIMEOUT, async |mut client| {
            client.cancel_run(Empty {}).await
        });
        let timeout = if response.is_ok() {
            BATCH_SYSTEM_TIMEOUT
        } else {
            REQUEST_TIMEOUT
        };
        let deadline = Instant::now() + timeout;
        while directory.is_locked() && Instant::now() < deadline {
            std::thread::sleep(LOCK_POLL_INTERVAL);
        }
        if directory.is_locked() {
            response?;
            return Ok(());
        }
    }
    if directory.recover_publication()? {
        return Ok(());
    }
    let _lock = directory.acquire_lock()?;
    let mut manifest = directory.read_manifest()?;
    if manifest.status.state == RunState::Done {
        if read_pool_states(directory)?.is_empty() {
            bail_usage!(
                "the run in {} has already finished",
                directory.path().display()
            );
        }
        return cancel_all_pools(directory);
    }
    update_from_journal(&mut manifest.status, directory);
    manifest.status.state = RunState::Cancelled;
    for pool in &mut manifest.status.pools {
        pool.clear_active_jobs();
    }
    directory.remove_secrets()?;
    directory.write_manifest(&manifest)?;
    cancel_all_pools(directory)
}

/// Adds a pool to a run in progress. Returns the pool's status, or the submit file of a dry run.
pub fn submit_pool(directory: &RunDirectory, submission: &PoolSubmission) -> Result<String> {
    // This reports a directory that holds no run.
    directory.read_manifest()?;
    if !directory.is_locked() {
        bail_usage!(
            "the run in {0} is not in progress\n  \
             help: continue it with `corral resume {0} --pool {1}`",
            directory.path().display(),
            submission.pool.batch_system
        );
    }
    let json = serde_json::to_string(submission)?;
    let response = call_coordinator(directory, BATCH_SYSTEM_TIMEOUT, async |mut client| {
        client.submit_job(Json { json }).await
    })?;
    Ok(serde_json::from_str(&response.json)?)
}

/// Asks the coordinator to compute partitions again. Returns false if the run is not in progress.
pub fn request_rerun(directory: &RunDirectory, selection: RerunSelection) -> Result<bool> {
    if !directory.is_locked() {
        return Ok(false);
    }
    let request = RerunRequest {
        partitions: selection.partitions,
        failed: selection.failed,
    };
    call_coordinator(directory, RERUN_TIMEOUT, async |mut client| {
        client.rerun_partitions(request).await
    })?;
    Ok(true)
}

/// Returns the ids of the partitions in the journal, in ascending order.
pub fn list_committed_partitions(directory: &RunDirectory) -> Vec<PartitionId> {
    let entries = read_journal(&directory.journal_path()).unwrap_or_default();
    let ids = (0..).zip(entries).filter(|(_, entry)| entry.is_some());
    ids.map(|(id, _)| id).collect()
}

/// Takes the partition counts from the journal, since the manifest is not saved during a run.
fn update_from_journal(status: &mut RunStatus, directory: &RunDirectory) {
    status.partitions.done = list_committed_partitions(directory).len() as u64;
    status.partitions.total = status.partitions.total.max(status.partitions.done);
    status.partitions.leased = 0;
    status.running.clear();
    status.waiting.clear();
}

/// Connects to the run's admin service, and calls `send_request`.
fn call_coordinator<T>(
    directory: &RunDirectory,
    timeout: Duration,
    send_request: impl AsyncFnOnce(AdminClient<AuthenticatedChannel>) -> Result<Response<T>, Status>,
) -> Result<T> {
    let access = directory.read_secrets()?.admin;
    let call = async {
        let connection = connect("the coordinator", &access, None).await?;
        match send_request(connection.admin_client()).await {
            Ok(response) => Ok(response.into_inner()),
            Err(status) if status.code() == Code::InvalidArgument => {
                Err(UsageError(status.message().to_owned()).into())
            }
            Err(status) => Err(anyhow!("{}", status.message())),
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime
        .block_on(async { tokio::time::timeout(timeout, call).await })
        .with_context(|| {
            let path = directory.path().display();
            format!(
                "the coordinator of {path} did not respond within {} s",
                timeout.as_secs()
            )
        })?
}
