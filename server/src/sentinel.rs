//! Tells a process that has ended from one whose connection has only broken.
//!
//! A rank or a guest keeps a sentinel: a listening socket on which it never accepts. Its kernel takes
//! connections there while the process lives, even stopped, and refuses them once it has ended.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use farwin_proto::limits::UNANSWERED_SECONDS;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
/// Bounds the calls to a port that hangs up on each.
const LEAST_PAUSE: Duration = Duration::from_millis(20);
/// What a host that has been silent for this long has left behind is forgotten.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(120 - UNANSWERED_SECONDS);

pub struct Sentinel(JoinHandle<Option<SocketAddr>>);

/// What is known of a process that has not been seen to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Its host answers.
    Answers,
    /// Its host does not answer, or its sentinel is out of reach.
    Silent,
    /// That has lasted.
    Vanished,
}

impl Sentinel {
    /// That of the caller at `from`, if it has one. It is tried at once: behind a tunnel or a firewall
    /// the port refuses from the start, and a refusal then proves nothing.
    pub fn of(from: Option<SocketAddr>, port: u32) -> Option<Self> {
        let mut address = from?;
        address.set_port(u16::try_from(port).ok().filter(|&port| port != 0)?);
        Some(Self(tokio::spawn(async move { connect(address).await.ok().map(|_| address) })))
    }

    /// Returns once the process has ended, and meanwhile says now and then what is known of it.
    pub async fn ended(self, mut note: impl FnMut(Reach)) {
        let address = self.0.await.ok().flatten();
        let mut answered = Instant::now();
        loop {
            let connected = match address {
                Some(address) => connect(address).await,
                None => Err(ErrorKind::HostUnreachable),
            };
            match connected {
                Err(ErrorKind::ConnectionRefused) => return,
                Ok(connection) => {
                    note(Reach::Answers);
                    // The end of the process resets it.
                    let _ = connection.peek(&mut [0]).await;
                    answered = Instant::now();
                    sleep(LEAST_PAUSE).await;
                }
                // The sentinel has closed in the middle of the handshake.
                Err(ErrorKind::ConnectionReset) => sleep(LEAST_PAUSE).await,
                Err(_) => {
                    let has_lasted = answered.elapsed() >= FORGOTTEN_AFTER;
                    note(if has_lasted { Reach::Vanished } else { Reach::Silent });
                    sleep(RETRY).await;
                }
            }
        }
    }
}

/// Has the connection break once its other host has been silent for a while. The kernel answers for
/// a process that is only stopped.
pub fn break_when_unanswered(connection: &TcpStream) {
    let (socket, limit) = (SockRef::from(connection), Duration::from_secs(UNANSWERED_SECONDS));
    // These fail only on a connection that is already broken.
    let _ = socket
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(limit / 2).with_interval(limit / 8));
    let _ = socket.set_tcp_user_timeout(Some(limit));
}

async fn connect(address: SocketAddr) -> Result<TcpStream, ErrorKind> {
    let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
    let connection = connected.map_err(|_| ErrorKind::TimedOut)?.map_err(|cause| cause.kind())?;
    // Calling a free local port can end in a socket that is connected to itself.
    if connection.local_addr().is_ok_and(|local| local == address) {
        return Err(ErrorKind::ConnectionRefused);
    }
    break_when_unanswered(&connection);
    Ok(connection)
}
