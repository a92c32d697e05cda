//! Decides how an agent accesses each of a job's files: directly, at a store or through the
//! coordinator.

use std::sync::Arc;

use anyhow::{Context, Result};
use corral_dataset::Dataset;
use corral_store::{
    CoordinatorRoute, InputSpec, IoManifest, RemoteRoutes, StagedFile, StoreConnection, TargetSpec,
};
use tokio::runtime::Handle;

use crate::{AgentSettings, LocalIo};

/// Opens the inputs and targets that this process can access directly, and connects to the stores
/// that hold the others.
pub async fn open_job_io(
    settings: &AgentSettings,
    io_manifest_json: &str,
    coordinator_route: CoordinatorRoute,
) -> Result<(LocalIo, RemoteRoutes)> {
    let io_manifest: IoManifest = serde_json::from_str(io_manifest_json)
        .context("cannot parse the coordinator's description of the job's inputs")?;

    let mut inputs: Vec<Option<Arc<dyn Dataset>>> = Vec::new();
    for input in &io_manifest.inputs {
        let dataset = match input.column_subset.clone() {
            // The input is some columns of the one that is `distance` positions before it.
            Some((distance, columns)) => inputs
                .iter()
                .nth_back(distance - 1)
                .and_then(|source| source.as_ref()?.select_columns(columns)),
            None => open_local_input(settings, input),
        };
        inputs.push(dataset);
    }
    let targets = io_manifest
        .targets
        .iter()
        .map(|target| open_local_target(settings, target))
        .collect();

    let mut store_connections = Vec::new();
    for endpoint in &io_manifest.stores {
        if settings.find_local_store(&endpoint.store.site).is_none() {
            store_connections.push(StoreConnection::open(endpoint).await?);
        }
    }
    let remote_routes = RemoteRoutes {
        runtime: Handle::current(),
        coordinator: Some(coordinator_route),
        store_connections,
        io_manifest,
    };
    Ok((LocalIo { inputs, targets }, remote_routes))
}

/// Returns `None` if the input must be streamed.
fn open_local_input(settings: &AgentSettings, input: &InputSpec) -> Option<Arc<dyn Dataset>> {
    let dataset = match &input.remote {
        Some(remote) => settings
            .find_local_store(&remote.site)
            .and_then(|store| store.get_dataset(remote)),
        None if settings.direct_read => input.open_directly(),
        None => None,
    };
    if let Some(origin) = &input.origin {
        let action = if dataset.is_some() {
            "reading"
        } else {
            "streaming"
        };
        tracing::info!("{action} {}", origin.source.path.display());
    }
    dataset
}

/// Returns `None` unless the target is at a store in this process.
fn open_local_target(settings: &AgentSettings, target: &TargetSpec) -> Option<Arc<StagedFile>> {
    let remote = target.remote.as_ref()?;
    settings
        .find_local_store(&remote.site)?
        .get_staged_file(remote.handle)
}
