//! Who gets in: the token, and the limits on connections that have yet to show it.

use std::collections::VecDeque;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use farwin_proto::{Token, limits};
use parking_lot::Mutex;
use socket2::{SockRef, Socket};
use tokio::net::TcpStream;
use tonic::Request;

/// The ranks of a large job connect all at once, and each needs a moment to show its token.
const LEAST_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Gate {
    token: Token,
    /// Oldest first.
    strangers: Arc<Mutex<VecDeque<Stranger>>>,
}

struct Stranger {
    address: SocketAddr,
    since: Instant,
    /// A second handle, with which to end the connection from outside its task.
    socket: Socket,
}

impl Gate {
    pub fn new(token: Token) -> Self {
        Self { token, strangers: Arc::default() }
    }

    /// Whether a call has the token, or else the credential of `name`.
    pub fn admits<T>(&self, request: &Request<T>, name: Option<&str>) -> bool {
        let is_admitted = self.token.admits(request.metadata())
            || name.is_some_and(|name| self.token.credential(name).admits(request.metadata()));
        match request.remote_addr() {
            from if is_admitted => from.into_iter().for_each(|from| self.forget(from)),
            from => tracing::info!(?from, "refused a call without the token"),
        }
        is_admitted
    }

    /// Stops watching a connection.
    pub fn forget(&self, from: SocketAddr) {
        self.strangers.lock().retain(|it| it.address != from);
    }

    /// Starts a new connection's time. The oldest makes way for it, so a crowd keeps nobody out.
    pub async fn watch(&self, connection: &TcpStream) {
        while self.is_full_of_newcomers() {
            tokio::time::sleep(LEAST_TIME / 100).await;
        }
        let mut strangers = self.strangers.lock();
        let socket = SockRef::from(connection).try_clone();
        if strangers.len() >= limits::STRANGERS || socket.is_err() {
            strangers.pop_front().inspect(Stranger::turn_away);
        }
        if let (Ok(address), Ok(socket)) = (connection.peer_addr(), socket) {
            strangers.push_back(Stranger { address, since: Instant::now(), socket });
        }
    }

    fn is_full_of_newcomers(&self) -> bool {
        let strangers = self.strangers.lock();
        strangers.len() >= limits::STRANGERS && strangers[0].since.elapsed() < LEAST_TIME
    }

    /// Ends the connections whose time is up, for as long as it is polled.
    pub async fn patrol(&self) -> std::convert::Infallible {
        let time = Duration::from_secs(limits::STRANGER_SECONDS);
        loop {
            let oldest = {
                let mut strangers = self.strangers.lock();
                while let Some(late) = strangers.pop_front_if(|it| it.since.elapsed() >= time) {
                    late.turn_away();
                }
                strangers.front().map_or_else(Instant::now, |oldest| oldest.since)
            };
            tokio::time::sleep_until((oldest + time).into()).await;
        }
    }
}

impl Stranger {
    fn turn_away(&self) {
        tracing::info!(from = %self.address, "ended a connection that showed no token");
        // It fails only if the connection is over already.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
