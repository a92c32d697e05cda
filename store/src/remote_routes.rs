//! An agent's routes to data that is not on its machine: directly to a store, or through the
//! coordinator.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use corral_proto::AuthenticatedChannel;
use corral_proto::data_client::DataClient;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::watch;

use tonic::{Response, Status};

use crate::abort_on_drop::AbortOnDrop;
use crate::{InputSpec, StoreConnection, StoreEndpoint, TargetSpec, TaskHandle};

/// The maximum number of attempts at one call within one session.
const MAX_ATTEMPTS: u32 = 5;
const RETRY_BACKOFF: Duration = Duration::from_millis(100);
const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The client for the coordinator's `Data` service. It is `None` between sessions.
pub type CoordinatorRoute = watch::Receiver<Option<DataClient<AuthenticatedChannel>>>;

/// Describes a job's inputs, targets and stores to an agent.
#[derive(Serialize, Deserialize)]
pub struct IoManifest {
    /// The inputs, by input index.
    pub inputs: Vec<InputSpec>,
    /// The targets, by target index.
    pub targets: Vec<TargetSpec>,
    /// The stores that the agent has declared reachable.
    pub stores: Vec<StoreEndpoint>,
}

/// The connections that an agent's worker threads share for remote reads and writes.
pub struct RemoteRoutes {
    /// The runtime on which calls run.
    pub runtime: Handle,
    /// `None` for the agent inside the coordinator's process.
    pub coordinator: Option<CoordinatorRoute>,
    /// One connection for each reachable store.
    pub store_connections: Vec<Arc<StoreConnection>>,
    /// The job's inputs and targets.
    pub io_manifest: IoManifest,
}

impl RemoteRoutes {
    /// Returns the connection to the store at `site`, if the agent has one.
    pub(crate) fn find_connection(&self, site: &str) -> Option<Arc<StoreConnection>> {
        self.store_connections
            .iter()
            .find(|connection| connection.site == site)
            .cloned()
    }

    /// Runs `future` in the background.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> AbortOnDrop<T> {
        AbortOnDrop(self.runtime.spawn(future))
    }

    /// Calls the coordinator in the background. If the session ends, the call is repeated in the
    /// next session.
    pub(crate) fn call_coordinator<T, F>(
        &self,
        call: impl Fn(DataClient<AuthenticatedChannel>) -> F + Send + 'static,
    ) -> AbortOnDrop<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<Response<T>, Status>> + Send,
    {
        let route = self.coordinator.clone();
        self.spawn(async move {
            let mut route = route.context("the coordinator's local agent has no route to it")?;
            let mut failure_count = 0;
            loop {
                let client = route
                    .wait_for(Option::is_some)
                    .await
                    .context("the agent is shutting down")?
                    .clone()
                    .expect("wait_for returned a value that is Some");
                let status = tokio::select! {
                    result = call(client) => match result {
                        Ok(response) => return Ok(response.into_inner()),
                        Err(status) => status,
                    },
                    _ = route.changed() => continue,
                };
                // A failure does not count if the session ends during the backoff.
                match tokio::time::timeout(RETRY_BACKOFF, route.changed()).await {
                    Ok(_) => failure_count = 0,
                    Err(_) => failure_count += 1,
                }
                if failure_count == MAX_ATTEMPTS {
                    bail!(
                        "a data transfer with the coordinator failed {MAX_ATTEMPTS} times: {}",
                        status.message()
                    );
                }
            }
        })
    }

    /// Blocks until `call` completes or `task` is cancelled. Must not be used on a runtime thread.
    pub(crate) fn wait_for<T>(&self, mut call: AbortOnDrop<T>, task: &TaskHandle) -> Result<T> {
        self.runtime.block_on(async {
            loop {
                task.check_cancelled()?;
                let outcome = tokio::time::timeout(CANCELLATION_POLL_INTERVAL, &mut call.0).await;
                if let Ok(result) = outcome {
                    return result?;
                }
            }
        })
    }
}
