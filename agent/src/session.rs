//! One session with the coordinator: registration, leases, heartbeats and uploads.

use std::time::Duration;

use anyhow::anyhow;
use corral_proto::data_client::DataClient;
use corral_proto::{
    AGENT_SESSION_TIMEOUT, AgentMessage, AuthenticatedChannel, Connection, CoordinatorMessage,
    Empty, HEARTBEAT_INTERVAL, HeldPartitions, RegisterRequest, RegisterResponse, Shutdown,
    agent_message, coordinator_message,
};
use tokio::sync::mpsc;
use tokio::time::{interval, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Streaming};

use crate::active_job::ActiveJob;
use crate::outbox::Outbox;
use crate::task_queue::TaskQueue;

/// How long to wait for a last message to arrive, or for the worker threads to stop.
pub const GRACE_PERIOD: Duration = Duration::from_millis(300);
/// The reason that an agent logs when it exits at its deadline.
pub const WALL_TIME_REASON: &str = "its wall time is nearly over";
/// The number of messages that may be queued on each outgoing stream.
const STREAM_CAPACITY: usize = 4;

/// Why a session ended, or could not start.
pub enum DisconnectReason {
    /// The connection failed. The agent reconnects.
    ConnectionLost(anyhow::Error),
    /// The coordinator told the agent to exit.
    Shutdown(Shutdown),
    /// The agent chose to exit, for the given reason.
    Exit(&'static str),
    /// An error that reconnecting cannot fix.
    Fatal(anyhow::Error),
}

impl From<tonic::Status> for DisconnectReason {
    fn from(status: tonic::Status) -> Self {
        let message = status.message();
        match status.code() {
            Code::Unauthenticated
            | Code::PermissionDenied
            | Code::FailedPrecondition
            | Code::InvalidArgument => {
                Self::Fatal(anyhow!("the coordinator refused this agent: {message}"))
            }
            _ => Self::ConnectionLost(anyhow!("{message}")),
        }
    }
}

/// The two directions of the control stream.
pub struct Session {
    sender: mpsc::Sender<AgentMessage>,
    receiver: Streaming<CoordinatorMessage>,
}

impl Session {
    /// Opens the control stream and sends `registration`.
    pub async fn open(
        connection: &Connection,
        registration: RegisterRequest,
    ) -> Result<Self, DisconnectReason> {
        let (sender, outgoing) = mpsc::channel(STREAM_CAPACITY);
        _ = sender.try_send(agent_message::Kind::Register(registration).into());
        let mut client = connection.control_client();
        let response = with_timeout(client.join_run(ReceiverStream::new(outgoing))).await?;
        Ok(Self {
            sender,
            receiver: response.into_inner(),
        })
    }

    /// Waits for the coordinator to accept the registration and describe the job.
    pub async fn receive_job(&mut self) -> Result<RegisterResponse, DisconnectReason> {
        match self.receive_message().await? {
            coordinator_message::Kind::Registered(description) => Ok(description),
            _ => Err(DisconnectReason::Fatal(anyhow!(
                "the coordinator's first message was not a RegisterResponse"
            ))),
        }
    }

    /// Receives leases, uploads results and sends heartbeats, until one of the three stops.
    pub async fn serve_job(
        &mut self,
        job: &ActiveJob,
        data_client: DataClient<AuthenticatedChannel>,
        idle_timeout: Option<Duration>,
    ) -> DisconnectReason {
        let sender = self.sender.clone();
        tokio::select! {
            reason = self.dispatch_messages(job) => reason,
            reason = upload_results(&job.outbox, data_client) => reason,
            reason = send_heartbeats(&sender, &job.worker_pool.task_queue, idle_timeout) => reason,
        }
    }

    /// Returns the agent's leases, and waits briefly for the coordinator to close the stream.
    ///
    /// `error` says why the agent cannot run tasks. It is empty if the agent exits normally.
    pub async fn deregister(mut self, error: String) {
        _ = self
            .sender
            .try_send(agent_message::Kind::Deregister(error).into());
        let wait_for_close = async { while self.receive_message().await.is_ok() {} };
        _ = timeout(GRACE_PERIOD, wait_for_close).await;
    }

    async fn dispatch_messages(&mut self, job: &ActiveJob) -> DisconnectReason {
        let handle_message = job.worker_pool.create_message_handler();
        loop {
            match self.receive_message().await {
                Ok(message) => handle_message(message.into()),
                Err(reason) => return reason,
            }
            job.outbox.remove_acknowledged();
        }
    }

    async fn receive_message(&mut self) -> Result<coordinator_message::Kind, DisconnectReason> {
        let message = with_timeout(self.receiver.message()).await?;
        match message.and_then(|message| message.kind) {
            Some(coordinator_message::Kind::Shutdown(shutdown)) => {
                Err(DisconnectReason::Shutdown(shutdown))
            }
            Some(kind) => Ok(kind),
            None => Err(DisconnectReason::ConnectionLost(anyhow!(
                "the coordinator closed the control stream"
            ))),
        }
    }
}

/// Sends a message every [`HEARTBEAT_INTERVAL`], until the agent should exit.
async fn send_heartbeats(
    sender: &mpsc::Sender<AgentMessage>,
    task_queue: &TaskQueue,
    idle_timeout: Option<Duration>,
) -> DisconnectReason {
    let mut timer = interval(HEARTBEAT_INTERVAL);
    loop {
        timer.tick().await;
        let message = if task_queue.is_draining() {
            let partitions = task_queue.list_started();
            if partitions.is_empty() {
                return DisconnectReason::Exit(WALL_TIME_REASON);
            }
            agent_message::Kind::Draining(HeldPartitions { partitions })
        } else if idle_timeout.is_some_and(|limit| task_queue.idle_duration() > limit) {
            return DisconnectReason::Exit("no lease arrived within --idle");
        } else {
            agent_message::Kind::Heartbeat(Empty {})
        };
        _ = sender.try_send(message.into());
    }
}

/// Uploads the results in `outbox` until the upload stream breaks.
async fn upload_results(
    outbox: &Outbox,
    mut data_client: DataClient<AuthenticatedChannel>,
) -> DisconnectReason {
    let (sender, outgoing) = mpsc::channel(STREAM_CAPACITY);
    let error = tokio::select! {
        Err(error) = outbox.upload_results(sender) => error,
        response = data_client.upload_output(ReceiverStream::new(outgoing)) => match response {
            Ok(_) => anyhow!("the coordinator closed the upload stream"),
            Err(status) => anyhow!("{}", status.message()),
        },
    };
    // The control stream may be about to deliver the cause, such as a `Shutdown`.
    sleep(GRACE_PERIOD).await;
    DisconnectReason::ConnectionLost(error)
}

/// Awaits a gRPC `call` for at most [`AGENT_SESSION_TIMEOUT`].
async fn with_timeout<T>(
    call: impl Future<Output = Result<T, tonic::Status>>,
) -> Result<T, DisconnectReason> {
    match timeout(AGENT_SESSION_TIMEOUT, call).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(DisconnectReason::ConnectionLost(anyhow!(
            "the coordinator has sent nothing for {} s",
            AGENT_SESSION_TIMEOUT.as_secs()
        ))),
    }
}
