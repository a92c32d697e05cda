//! Limits the number and lifetime of connections that have not yet sent a valid token, so that they
//! cannot exhaust the server's file descriptors.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use corral_system::process::duplicate_socket;
use parking_lot::Mutex;

/// A connection that sends no valid token for this long is closed.
const AUTH_TIMEOUT: Duration = Duration::from_secs(10);

/// The open connections that have not yet sent a valid token, by peer address.
pub(crate) struct UnauthenticatedConnections {
    connections: Mutex<HashMap<SocketAddr, PendingConnection>>,
    capacity: usize,
}

struct PendingConnection {
    accept_time: Instant,
    /// A duplicate of the server's socket, with which to shut the connection down.
    socket: TcpStream,
}

impl UnauthenticatedConnections {
    /// Creates an empty set that holds at most `capacity` connections.
    pub fn new(capacity: usize) -> Self {
        Self {
            connections: Mutex::default(),
            capacity,
        }
    }

    /// Adds a new connection. If that exceeds the capacity, closes the oldest one.
    pub fn insert(&self, stream: &tokio::net::TcpStream, peer: SocketAddr) -> io::Result<()> {
        let socket = duplicate_socket(stream)?;
        let mut connections = self.connections.lock();
        connections.insert(
            peer,
            PendingConnection {
                accept_time: Instant::now(),
                socket,
            },
        );
        if connections.len() > self.capacity
            && let Some(oldest) = connections
                .values()
                .map(|pending| pending.accept_time)
                .min()
        {
            drop(connections);
            self.close_matching(|pending| pending.accept_time <= oldest);
        }
        Ok(())
    }

    /// Removes the connection from `peer` and leaves it open.
    pub fn mark_authenticated(&self, peer: SocketAddr) {
        self.connections.lock().remove(&peer);
    }

    /// Closes the connections that are older than [`AUTH_TIMEOUT`].
    pub fn close_expired(&self) {
        self.close_matching(|pending| pending.accept_time.elapsed() > AUTH_TIMEOUT);
    }

    fn close_matching(&self, predicate: impl Fn(&PendingConnection) -> bool) {
        for (_, pending) in self
            .connections
            .lock()
            .extract_if(|_, pending| predicate(pending))
        {
            // This fails only if the peer has already disconnected.
            _ = pending.socket.shutdown(Shutdown::Both);
        }
    }
}
