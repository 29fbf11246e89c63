//! From a coordinator's address to a channel, in plain text or over TLS.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use farwin_core::{Result, ensure, error, fork};
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

use crate::runtime::settings::{ENVIRONMENT, table};

/// An address that drops packets must not use up the time of the name's other addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// So many retries that no outage of the network alone ends the stream within the hour.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(30))
    .with_retries(120);

/// Where a coordinator is.
pub struct Address<'a> {
    host: &'a str,
    port: u16,
    is_tls: bool,
}

/// How to reach a coordinator.
#[derive(Clone)]
pub struct Dialler {
    host: String,
    port: u16,
    /// Has the TLS settings.
    pub endpoint: Endpoint,
}

impl<'a> Address<'a> {
    /// Tells what can never work from a name that does not resolve yet.
    pub fn parse(text: &'a str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let (rest, is_tls) = (rest.trim_end_matches('/'), scheme.eq_ignore_ascii_case("https"));
        let parsed = rest.rsplit_once(':').and_then(|(host, port)| {
            let is_host =
                rest.parse::<SocketAddr>().is_ok() || !(host.is_empty() || host.contains(':'));
            let port = port.parse().ok().filter(|&port| port != 0 && is_host)?;
            Some(Self { host: host.trim_matches(['[', ']']), port, is_tls })
        });
        parsed.filter(|_| is_tls || scheme.eq_ignore_ascii_case("http")).ok_or_else(|| {
            error!(Arg, "the coordinator's address must be HOST:PORT or [IPV6]:PORT, not {text:?}")
        })
    }
}

impl Dialler {
    /// Reads the `FARWIN_TLS_*` settings if the address starts with `https://`.
    pub fn new(text: &str) -> Result<Self> {
        let Address { host, port, is_tls } = Address::parse(text)?;
        let authority = ENVIRONMENT.authority(&table::TLS_CA)?;
        // A zone is no part of a URI's host.
        let name = host.split('%').next().unwrap_or_default();
        let in_uri = if name.contains(':') { format!("[{name}]") } else { name.into() };
        let uri = format!("{}://{in_uri}:{port}", if is_tls { "https" } else { "http" });
        let unusable =
            |cause| error!(Arg, "cannot use the address {text:?}: {}", root_cause(&cause));
        let mut endpoint = Endpoint::from_shared(uri).map_err(unusable)?;
        if is_tls {
            let needs_authority =
                || error!(Arg, "{text:?} asks for TLS, so FARWIN_TLS_CA must be set");
            let mut tls = ClientTlsConfig::new()
                .ca_certificate(authority.ok_or_else(needs_authority)?)
                .domain_name(ENVIRONMENT.get(&table::TLS_NAME)?.unwrap_or(name.into()));
            if let Some(identity) = ENVIRONMENT.identity()? {
                tls = tls.identity(identity);
            }
            let refused =
                |cause| error!(Arg, "the FARWIN_TLS settings are unusable: {}", root_cause(&cause));
            endpoint = endpoint.tls_config(tls).map_err(refused)?;
        } else {
            let is_loopback =
                name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            ensure!(
                authority.is_none() || is_loopback,
                Arg,
                "FARWIN_TLS_CA is set, but {text:?} would get the token in plain text; put https:// before it"
            );
        }
        Ok(Self { host: host.into(), port, endpoint })
    }

    /// Gives a channel that never dials again by itself, and this end's address. TLS that fails is
    /// `InvalidData`.
    pub async fn dial(&self) -> io::Result<(Channel, IpAddr)> {
        let socket = fork::withhold(self.connect().await?);
        // Only a packet shows that the coordinator's host has rebooted.
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        socket.set_nodelay(true)?;
        let local_address = socket.local_addr()?.ip().to_canonical();
        let mut socket = Some(TokioIo::new(socket));
        let connector = tower::service_fn(move |_| {
            std::future::ready(socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let channel = self.endpoint.connect_with_connector(connector).await;
        Ok((channel.map_err(|cause| flattened(&cause))?, local_address))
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

/// The deepest cause of an error, with the kind of the I/O error among its causes.
pub fn flattened(error: &(dyn std::error::Error + 'static)) -> io::Error {
    let mut causes = std::iter::successors(Some(error), |error| error.source());
    let kind = causes.find_map(|cause| cause.downcast_ref().map(io::Error::kind));
    io::Error::new(kind.unwrap_or(io::ErrorKind::Other), root_cause(error))
}

pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
