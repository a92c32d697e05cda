//! The gRPC service that answers the requests in [`crate::admin`].

use std::sync::Arc;

use corral_proto::admin_server::{Admin, AdminServer};
use corral_proto::{Empty, Json, RerunRequest};
use serde::Serialize;
use tonic::{Request, Response, Status};

use crate::pools::PoolSupervisor;
use crate::{Coordinator, RerunSelection};

pub(crate) struct AdminService {
    coordinator: Arc<Coordinator>,
    pools: Arc<PoolSupervisor>,
}

impl AdminService {
    pub fn create_server(
        coordinator: Arc<Coordinator>,
        pools: Arc<PoolSupervisor>,
    ) -> AdminServer<Self> {
        AdminServer::new(Self { coordinator, pools })
    }
}

#[tonic::async_trait]
impl Admin for AdminService {
    async fn get_status(&self, _: Request<Empty>) -> Result<Response<Json>, Status> {
        encode_response(&self.coordinator.get_status())
    }

    async fn submit_job(&self, request: Request<Json>) -> Result<Response<Json>, Status> {
        let submission = serde_json::from_str(&request.into_inner().json).map_err(convert_error)?;
        let pools = self.pools.clone();
        let message = tokio::task::spawn_blocking(move || pools.submit_pool(submission))
            .await
            .map_err(convert_error)?
            .map_err(convert_error)?;
        encode_response(&message)
    }

    async fn cancel_run(&self, _: Request<Empty>) -> Result<Response<Empty>, Status> {
        self.coordinator.cancel_run();
        Ok(Response::new(Empty {}))
    }

    async fn rerun_partitions(
        &self,
        request: Request<RerunRequest>,
    ) -> Result<Response<Empty>, Status> {
        let RerunRequest { partitions, failed } = request.into_inner();
        let selection = RerunSelection { partitions, failed };
        let coordinator = self.coordinator.clone();
        tokio::task::spawn_blocking(move || coordinator.rerun_partitions(&selection))
            .await
            .map_err(convert_error)?
            .map_err(|error| Status::invalid_argument(format!("{error:#}")))?;
        Ok(Response::new(Empty {}))
    }
}

fn encode_response(value: &impl Serialize) -> Result<Response<Json>, Status> {
    let json = serde_json::to_string(value).map_err(convert_error)?;
    Ok(Response::new(Json { json }))
}

fn convert_error(error: impl Into<anyhow::Error>) -> Status {
    Status::unknown(format!("{:#}", error.into()))
}
