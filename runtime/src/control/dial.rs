//! From a coordinator's address to a channel whose other end has proved that it holds the token.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use farwin_engine::{Result, ensure, error, fork};
use farwin_proto::{Token, tls};
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::address::Address;
use crate::settings::{ENVIRONMENT, table};

/// An address that drops packets must not use up the time of the name's other addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// A connection that goes unanswered for this long is given up, and a new one is tried.
const UNANSWERED: Duration = Duration::from_secs(farwin_proto::limits::UNANSWERED_SECONDS);
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(2));

/// How to reach a coordinator.
#[derive(Clone)]
pub struct Dialler {
    host: String,
    port: u16,
    endpoint: Endpoint,
    /// For an address with `https://`. The token's own TLS goes inside this.
    certified: Option<(TlsConnector, ServerName<'static>)>,
    secret: Token,
    window: Option<String>,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Dialler {
    /// `secret` is the token, or the credential of `window`. Reads the `FARWIN_TLS_*` settings if
    /// the address starts with `https://`.
    pub fn new(text: &str, secret: &Token, window: Option<&str>) -> Result<Self> {
        let Address { host, port, is_tls } = Address::parse(text)?;
        // A zone is no part of a URI's host.
        let name = host.split('%').next().unwrap_or_default();
        let in_uri = if name.contains(':') { format!("[{name}]") } else { name.into() };
        let endpoint =
            Endpoint::from_shared(format!("http://{in_uri}:{port}")).map_err(|cause| {
                error!(Arg, "cannot use the address {text:?}: {}", root_cause(&cause))
            })?;
        let certified = if is_tls {
            let config = (ENVIRONMENT.caller_tls()?).ok_or_else(|| {
                error!(Arg, "{text:?} asks for TLS, so FARWIN_TLS_CA must be set")
            })?;
            let name = ENVIRONMENT.get(&table::TLS_NAME)?.unwrap_or(name.into());
            let name = ServerName::try_from(name.clone())
                .map_err(|_| error!(Arg, "no certificate can have the name {name:?}"))?;
            Some((Arc::new(config).into(), name))
        } else {
            let is_loopback =
                name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            ensure!(
                ENVIRONMENT.get(&table::TLS_CA)?.is_none() || is_loopback,
                Arg,
                "FARWIN_TLS_CA is set, but no certificate would be asked of {text:?}; put https:// before it"
            );
            None
        };
        let (secret, window) = (secret.clone(), window.map(str::to_owned));
        Ok(Self { host: host.into(), port, endpoint, certified, secret, window })
    }

    /// Gives a channel that never dials again by itself, and this end's address. TLS that fails is
    /// `InvalidData`.
    pub async fn dial(&self) -> io::Result<(Channel, IpAddr)> {
        let (stream, local_address) = self.open().await?;
        let mut stream = Some(stream);
        let connector = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let channel = self.endpoint.connect_with_connector(connector).await;
        Ok((channel.map_err(|cause| flattened(&cause))?, local_address))
    }

    /// Gives a channel that dials whenever a call needs it to, and waits `patience` for each step.
    pub fn on_demand(self, patience: Duration) -> Channel {
        let endpoint = self.endpoint.clone().timeout(patience);
        endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let dialler = self.clone();
            async move {
                let silent = |_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer");
                io::Result::Ok(timeout(patience, dialler.open()).await.map_err(silent)??.0)
            }
        }))
    }

    async fn open(&self) -> io::Result<(TokioIo<Box<dyn Stream>>, IpAddr)> {
        let socket = fork::withhold(self.connect().await?);
        // Only a packet shows that the coordinator's host has rebooted.
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        SockRef::from(&socket).set_tcp_user_timeout(Some(UNANSWERED))?;
        socket.set_nodelay(true)?;
        let local_address = socket.local_addr()?.ip().to_canonical();
        let outer: Box<dyn Stream> = match &self.certified {
            Some((connector, name)) => Box::new(connector.connect(name.clone(), socket).await?),
            None => Box::new(socket),
        };
        let inner = tls::connect(outer, &self.secret, self.window.as_deref()).await?;
        Ok((TokioIo::new(Box::new(inner)), local_address))
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let mut failure = io::Error::other("the name has no address");
        for address in lookup_host((&*self.host, self.port)).await? {
            match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
                // Dialling a free local port often enough ends in a socket connected to itself.
                Ok(Ok(socket)) if socket.local_addr()? == address => {
                    failure = io::ErrorKind::ConnectionRefused.into();
                }
                Ok(Ok(socket)) => return Ok(socket),
                Ok(Err(cause)) => failure = cause,
                Err(_) => failure = io::ErrorKind::TimedOut.into(),
            }
        }
        Err(failure)
    }
}

/// What a failure of TLS amounts to.
pub fn refusal(cause: &io::Error) -> Status {
    match cause.get_ref().is_some_and(|cause| cause.is::<tls::Mismatch>()) {
        true => Status::unauthenticated(cause.to_string()),
        false => Status::permission_denied(format!("TLS has failed: {cause}")),
    }
}

/// The deepest cause of an error, with the kind of the I/O error among its causes.
pub fn flattened(error: &(dyn std::error::Error + 'static)) -> io::Error {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    let kind = causes.find_map(|cause| cause.downcast_ref().map(io::Error::kind));
    io::Error::new(kind.unwrap_or(io::ErrorKind::Other), root_cause(error))
}

pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
