//! The state that an agent keeps for a job across sessions.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use corral_proto::RegisterResponse;
use corral_store::{CoordinatorRoute, OutputSpool};

use crate::io_setup::open_job_io;
use crate::outbox::Outbox;
use crate::{AgentSettings, KernelFactoryLoader, WorkerContext, WorkerPool};

/// The job that an agent is running.
pub struct ActiveJob {
    /// The coordinator's description of the job. A later session continues the same job only if
    /// its description is equal.
    pub description: RegisterResponse,
    pub worker_pool: WorkerPool,
    pub outbox: Arc<Outbox>,
}

impl ActiveJob {
    /// Opens the job's inputs and starts its worker threads.
    pub async fn start(
        description: RegisterResponse,
        settings: &AgentSettings,
        load_kernel_factory: KernelFactoryLoader,
        coordinator_route: CoordinatorRoute,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        let thread_count = description.thread_count;
        let offered_count = settings.registration.thread_count;
        ensure!(
            thread_count <= offered_count,
            "the coordinator requested {thread_count} threads, but this agent offered {offered_count}"
        );
        let (local_io, remote_routes) =
            open_job_io(settings, &description.io_manifest, coordinator_route).await?;
        let outbox = Arc::new(Outbox::new(remote_routes.store_connections.clone()));
        let context = WorkerContext {
            kernel_factory: load_kernel_factory(
                &description.job_spec,
                &settings.scratch_directory,
            )?,
            local_io,
            remote_routes: Some(Arc::new(remote_routes)),
            spool: OutputSpool::new(settings.scratch_directory.clone()),
            output_sink: outbox.clone(),
        };
        let worker_pool = WorkerPool::start(thread_count, context)?;
        worker_pool.task_queue.set_deadline(deadline);
        Ok(Self {
            description,
            worker_pool,
            outbox,
        })
    }
}
