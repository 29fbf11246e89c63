//! From a listener to the byte streams that carry HTTP, with TLS around them or without.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use farwin_proto::{Token, tls};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedSender;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::{Connected, TcpConnectInfo};

use crate::gate::Gate;
use crate::sentinel::break_when_unanswered;

/// Without descriptors `accept` fails at once, and retrying at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub type Connection = Box<dyn Layer>;

/// A socket, or something wrapped around one.
pub trait Layer: AsyncRead + AsyncWrite + Send + Unpin {
    fn socket(&self) -> &TcpStream;
}

#[derive(Clone)]
pub struct Handshakes {
    /// Outermost, and then for every caller.
    with_certificate: Option<TlsAcceptor>,
    /// For farwin's own callers. Other gRPC clients cannot do it.
    with_token: TlsAcceptor,
}

impl Handshakes {
    pub fn new(token: Token, certified: Option<ServerConfig>) -> io::Result<Self> {
        let with_certificate = certified.map(|mut config| {
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            Arc::new(config).into()
        });
        Ok(Self { with_certificate, with_token: tls::acceptor(token)? })
    }

    /// Sends on each connection once it is ready for HTTP. The gate ends those that never are.
    pub async fn accept(
        &self,
        listener: TcpListener,
        gate: &Gate,
        ready: UnboundedSender<Connection>,
    ) -> Infallible {
        loop {
            let (socket, from) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(cause) => {
                    tracing::warn!(%cause, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            // It fails only on a connection that is already broken.
            let _ = socket.set_nodelay(true);
            break_when_unanswered(&socket);
            gate.watch(&socket).await;
            let (handshakes, gate, ready) = (self.clone(), gate.clone(), ready.clone());
            tokio::spawn(async move {
                match handshakes.perform(Box::new(socket)).await {
                    Ok(connection) => drop(ready.send(connection)),
                    Err(cause) => {
                        tracing::info!(%from, %cause, "refused a connection");
                        gate.forget(from);
                    }
                }
            });
            // Callers must wait in the listen queue, where their time does not run. Otherwise a large job's
            // handshakes hold each other up until the gate has ended them all.
            tokio::task::yield_now().await;
        }
    }

    async fn perform(self, mut connection: Connection) -> io::Result<Connection> {
        if let Some(acceptor) = self.with_certificate {
            connection = Box::new(acceptor.accept(connection).await?);
        }
        // Reads that are no smaller than the buffer bypass it.
        let mut peeked = BufReader::with_capacity(1, connection);
        let is_tls = peeked.fill_buf().await? == [tls::FIRST_BYTE];
        let connection: Connection = Box::new(peeked);
        Ok(if is_tls { Box::new(self.with_token.accept(connection).await?) } else { connection })
    }
}

impl Layer for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Layer for BufReader<Connection> {
    fn socket(&self) -> &TcpStream {
        self.get_ref().socket()
    }
}

impl Layer for TlsStream<Connection> {
    fn socket(&self) -> &TcpStream {
        self.get_ref().0.socket()
    }
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.socket().connect_info()
    }
}
