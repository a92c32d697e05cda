//! The gRPC service for agent sessions.

use std::sync::Arc;

use corral_proto::control_server::{Control, ControlServer};
use corral_proto::{
    AgentId, AgentMessage, CoordinatorMessage, Empty, HEARTBEAT_INTERVAL, LEASE_TIMEOUT,
    MAX_AGENTS, MAX_THREADS, MAX_UNACKNOWLEDGED, RegisterRequest, agent_message,
    coordinator_message, sanitize_text,
};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{Instant, interval, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::Coordinator;
use crate::registration::SessionEnd;

/// Enough for a `RegisterRequest` with the maximum number of held partitions.
const MAX_AGENT_MESSAGE_BYTES: usize = 256 << 10;
/// An agent with this many unsent messages per thread has stopped reading, and counts as lost.
const MAX_QUEUED_MESSAGES_PER_THREAD: usize = 8192;
/// The number of characters that are kept of each name in a `RegisterRequest`.
const MAX_NAME_CHARS: usize = 255;

pub(crate) struct ControlService {
    coordinator: Arc<Coordinator>,
    /// Each session holds one permit.
    session_permits: Arc<Semaphore>,
}

impl ControlService {
    pub fn create_server(
        coordinator: Arc<Coordinator>,
        session_permits: Arc<Semaphore>,
    ) -> ControlServer<Self> {
        ControlServer::new(Self {
            coordinator,
            session_permits,
        })
        .max_decoding_message_size(MAX_AGENT_MESSAGE_BYTES)
    }
}

#[tonic::async_trait]
impl Control for ControlService {
    type JoinRunStream = ReceiverStream<Result<CoordinatorMessage, Status>>;

    async fn join_run(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::JoinRunStream>, Status> {
        let agent = AgentId::get_caller_id(&request)?;
        let permit = self
            .session_permits
            .clone()
            .try_acquire_owned()
            .map_err(|_| {
                Status::unavailable(format!(
                    "the run already has the maximum of {MAX_AGENTS} agents"
                ))
            })?;
        let mut incoming = request.into_inner();
        let first_message = timeout(LEASE_TIMEOUT, incoming.message())
            .await
            .unwrap_or(Ok(None))?;
        let Some(agent_message::Kind::Register(registration)) =
            first_message.and_then(|message| message.kind)
        else {
            return Err(Status::invalid_argument(
                "a session must start with a RegisterRequest",
            ));
        };
        let registration = validate_registration(registration)?;
        let capacity = MAX_QUEUED_MESSAGES_PER_THREAD * registration.thread_count as usize;
        let (sender, outgoing) = mpsc::channel(capacity);
        let coordinator = self.coordinator.clone();
        tokio::spawn(async move {
            run_session(&coordinator, agent, &registration, incoming, sender).await;
            drop(permit);
        });
        Ok(Response::new(ReceiverStream::new(outgoing)))
    }
}

/// Checks the counts in `registration`, and makes its names safe to print on one line.
fn validate_registration(registration: RegisterRequest) -> Result<RegisterRequest, Status> {
    let thread_count = registration.thread_count;
    if !(1..=MAX_THREADS).contains(&thread_count) {
        return Err(Status::invalid_argument(format!(
            "an agent must have 1 to {MAX_THREADS} threads, not {thread_count}"
        )));
    }
    let held_count = registration.held_partitions.len();
    let max_held_count = MAX_UNACKNOWLEDGED + thread_count as usize;
    if held_count > max_held_count {
        return Err(Status::invalid_argument(format!(
            "the agent holds {held_count} partitions, over the limit of {max_held_count}"
        )));
    }
    let sanitize_name = |name: &str| sanitize_text(name, MAX_NAME_CHARS).replace(['\n', '\t'], " ");
    Ok(RegisterRequest {
        host: sanitize_name(&registration.host),
        platform: sanitize_name(&registration.platform),
        site: registration.site.as_deref().map(sanitize_name),
        batch_job: registration.batch_job.as_deref().map(sanitize_name),
        ..registration
    })
}

/// Runs one session, until the agent deregisters, times out or stops reading.
async fn run_session(
    coordinator: &Coordinator,
    agent: AgentId,
    registration: &RegisterRequest,
    mut incoming: Streaming<AgentMessage>,
    sender: mpsc::Sender<Result<CoordinatorMessage, Status>>,
) {
    // The registry owns the only strong sender, and closes the stream by dropping it.
    let weak_sender = sender.downgrade();
    let send_failed = Arc::new(Notify::new());
    let send_message = {
        let send_failed = send_failed.clone();
        move |message| {
            if sender.try_send(Ok(message)).is_err() {
                send_failed.notify_one();
            }
        }
    };
    let session_id = coordinator.register_agent(agent, registration, Box::new(send_message));

    let mut heartbeat_timer = interval(HEARTBEAT_INTERVAL);
    let mut last_message_time = Instant::now();
    let session_end = loop {
        tokio::select! {
            biased;
            message = incoming.message() => {
                last_message_time = Instant::now();
                match message.ok().flatten().and_then(|message| message.kind) {
                    Some(agent_message::Kind::Heartbeat(_)) => {}
                    Some(agent_message::Kind::Draining(held)) => {
                        coordinator.drain_agent(agent, session_id, &held.partitions);
                    }
                    Some(agent_message::Kind::Deregister(error)) if error.is_empty() => {
                        break SessionEnd::Evicted;
                    }
                    Some(agent_message::Kind::Deregister(error)) => break SessionEnd::Failed(error),
                    Some(agent_message::Kind::Register(_)) | None => break SessionEnd::Lost,
                }
            }
            () = sleep_until(last_message_time + LEASE_TIMEOUT) => break SessionEnd::Lost,
            () = send_failed.notified() => break SessionEnd::Lost,
            _ = heartbeat_timer.tick() => {
                // The sender is gone if the session was ended, or replaced by a newer one.
                let Some(sender) = weak_sender.upgrade() else {
                    break SessionEnd::Lost;
                };
                _ = sender.try_send(Ok(coordinator_message::Kind::Heartbeat(Empty {}).into()));
            }
        }
    };
    coordinator.deregister_agent(agent, session_id, session_end);
}
