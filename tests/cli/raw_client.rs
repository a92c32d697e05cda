//! A low-level protocol client, for sending messages that a real agent never would.

use std::time::Duration;

use corral_proto::coordinator_message::Kind as MessageKind;
use corral_proto::output_chunk::End;
use corral_proto::{
    Access, AgentId, AgentMessage, Connection, CoordinatorMessage, OutputChunk, Packet, Partition,
    RegisterRequest, agent_message, connect,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::harness::TestDirectory;

const RECEIVE_TIMEOUT: Duration = Duration::from_secs(30);

/// Waits for the access file of the run in `out`, and parses it.
pub fn read_access(directory: &TestDirectory) -> Access {
    directory.wait_for_access_file();
    serde_json::from_value(directory.read_json("out/access.json")).unwrap()
}

/// Returns the request of a single-threaded agent on this machine.
pub fn build_register_request() -> RegisterRequest {
    corral_agent::describe_machine(Some(1), None)
}

/// A connection to a coordinator, with an agent session once it has registered.
pub struct RawClient {
    pub connection: Connection,
    session: Option<Session>,
}

struct Session {
    /// Dropping the sender would end the session.
    _sender: mpsc::Sender<AgentMessage>,
    incoming: Streaming<CoordinatorMessage>,
}

impl RawClient {
    pub async fn connect(access: &Access) -> Self {
        let agent_id = AgentId::random().unwrap();
        let connection = connect("the coordinator", access, Some(agent_id))
            .await
            .unwrap();
        Self {
            connection,
            session: None,
        }
    }

    /// Opens a session, and returns the coordinator's first message that is not a heartbeat.
    pub async fn register(&mut self, request: RegisterRequest) -> Result<MessageKind, Status> {
        let (sender, receiver) = mpsc::channel(1);
        let message = agent_message::Kind::Register(request).into();
        sender.send(message).await.unwrap();
        let response = self
            .connection
            .control_client()
            .join_run(ReceiverStream::new(receiver))
            .await?;
        self.session = Some(Session {
            _sender: sender,
            incoming: response.into_inner(),
        });
        let skip_heartbeat = |kind| match kind {
            MessageKind::Heartbeat(_) => None,
            other => Some(other),
        };
        Ok(self
            .receive_matching("a response to the registration", skip_heartbeat)
            .await)
    }

    /// Returns the last partition of the next lease.
    pub async fn receive_lease(&mut self) -> Partition {
        self.receive_matching("a lease", |kind| match kind {
            MessageKind::Lease(mut lease) => lease.partitions.pop(),
            _ => None,
        })
        .await
    }

    /// Discards messages until `select` returns a value for one.
    async fn receive_matching<T>(
        &mut self,
        description: &str,
        select: impl Fn(MessageKind) -> Option<T>,
    ) -> T {
        let session = self.session.as_mut().expect("the client has registered");
        let receive = async {
            loop {
                let message = session.incoming.message().await.unwrap();
                let kind = message.expect("the session is open").kind.unwrap();
                if let Some(selected) = select(kind) {
                    return selected;
                }
            }
        };
        tokio::time::timeout(RECEIVE_TIMEOUT, receive)
            .await
            .unwrap_or_else(|_| {
                panic!("timed out after {RECEIVE_TIMEOUT:?} waiting for {description}")
            })
    }

    /// Uploads `packet` as the whole output of `partition`.
    pub async fn upload_output(&mut self, partition: u64, packet: Packet) -> Result<(), Status> {
        let chunk = OutputChunk {
            partition,
            is_first: true,
            end: Some(End::Checksum(packet.checksum)),
            packet: Some(packet),
            traffic: Vec::new(),
        };
        self.connection
            .data_client()
            .upload_output(tokio_stream::iter([chunk]))
            .await?;
        Ok(())
    }
}
