//! Where a rank listens, and how it tells the others.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use farwin_engine::fork::withhold;
use farwin_engine::{Result, ensure, error};
use socket2::{Domain, Socket, Type};

use crate::config::{Config, Scope};
use crate::interfaces::{Interface, MAX_ADDRESSES, interfaces};

/// Of the endpoint, the handshake and the frames together.
pub const VERSION: u16 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub port: u16,
    /// How many connections it takes on each network.
    pub streams: u8,
    /// The likeliest first.
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Encoded {
    address: [u8; 16],
    prefix: u8,
    speed: [u8; 4],
}

impl Endpoint {
    pub fn listen(config: &Config) -> Result<(Socket, Self)> {
        let on = |address: IpAddr| listen_on(address, config);
        let (listener, mut interfaces) = match config.scope {
            Scope::Machine => (on(Ipv4Addr::LOCALHOST.into()), Vec::new()),
            Scope::Network { control_address } => (
                on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into())),
                interfaces(Some(control_address), config.interfaces.as_deref())?,
            ),
        };
        let (listener, bound) = listener
            .map_err(|cause| error!(Other, "cannot listen for TCP connections: {cause}"))?;
        interfaces.retain(|it| it.address.is_ipv4() || bound.is_ipv6());
        Ok((
            listener,
            Self { port: bound.port(), streams: config.streams.unwrap_or(1), interfaces },
        ))
    }

    pub fn encode(&self) -> Vec<u8> {
        let encode = |&Interface { address, prefix, speed, .. }| {
            let address = match address {
                IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                IpAddr::V6(address) => address.octets(),
            };
            Encoded { address, prefix, speed: speed.to_le_bytes() }
        };
        let interfaces = Vec::from_iter(self.interfaces.iter().map(encode));
        let (version, port) = (VERSION.to_le_bytes(), self.port.to_le_bytes());
        [&version, &port, &[self.streams][..], bytemuck::cast_slice(&interfaces)].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let malformed = || error!(Other, "a TCP endpoint of {} bytes is malformed", bytes.len());
        let (version, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
        let version = u16::from_le_bytes(*version);
        ensure!(
            version == VERSION,
            Other,
            "a peer speaks version {version} of farwin's TCP protocol and this rank speaks \
             {VERSION}: run the same release on every rank"
        );
        let (&[port @ .., streams], rest) = rest.split_first_chunk::<3>().ok_or_else(malformed)?;
        let interfaces = bytemuck::try_cast_slice(rest).ok().filter(|it| it.len() <= MAX_ADDRESSES);
        let decode = |&Encoded { address, prefix, speed }| Interface {
            prefix,
            speed: u32::from_le_bytes(speed),
            ..Interface::at(Ipv6Addr::from(address).to_canonical())
        };
        let interfaces = interfaces.ok_or_else(malformed)?.iter().map(decode).collect();
        Ok(Self { port: u16::from_le_bytes(port), streams, interfaces })
    }
}

/// The `endpoint` of a peer, as the ranks on its machine are to [meet](farwin_engine::transport::Transport::meet) it.
pub fn on_loopback(endpoint: &[u8]) -> Result<Vec<u8>> {
    let interfaces = vec![Interface::at(Ipv4Addr::LOCALHOST.into())];
    Ok(Endpoint { interfaces, ..Endpoint::decode(endpoint)? }.encode())
}

/// Listens on the first free port that `config` allows, or else on one of the system's choice.
pub fn listen_on(address: IpAddr, config: &Config) -> io::Result<(Socket, SocketAddr)> {
    let ports = config.ports.clone().unwrap_or(0..=0);
    for port in ports.clone() {
        // A whole job may call at once. The kernel lowers this to `net.core.somaxconn`.
        match bind((address, port).into()).and_then(|it| it.listen(i32::MAX).map(|()| it)) {
            Err(cause) if cause.kind() == ErrorKind::AddrInUse && port != 0 => {}
            Err(cause) => return Err(cause),
            Ok(listener) => {
                let bound = listener.local_addr()?.as_socket().ok_or(ErrorKind::Unsupported)?;
                return Ok((listener, bound));
            }
        }
    }
    let message = format!("every port from {} to {} is taken", ports.start(), ports.end());
    Err(io::Error::new(ErrorKind::AddrInUse, message))
}

/// Whether no process listens at `address`, if that is loopback. A refusal does not show it, since a
/// firewall refuses in just the same way.
pub fn is_vacant(address: SocketAddr) -> Option<bool> {
    address.ip().is_loopback().then(|| bind(address).is_ok())
}

/// A socket that is to listen at `address`, or to call it.
pub fn socket_for(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
        .map(withhold)?;
    if address.ip().is_loopback() {
        // Nothing there is congested, and an algorithm that paces, such as BBR, only delays a burst.
        // Every kernel has this one. If a sandbox refuses it, the default still works.
        let _ = socket.set_tcp_congestion(b"reno");
    }
    Ok(socket)
}

fn bind(address: SocketAddr) -> io::Result<Socket> {
    let socket = socket_for(address)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // The connections of a process that has ended keep its port for a minute.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into()).map(|()| socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_decodes_only_whole_and_in_its_own_version() {
        let at = |address: &str| Interface { speed: 9, ..Interface::at(address.parse().unwrap()) };
        let endpoint =
            Endpoint { port: 7, streams: 2, interfaces: vec![at("192.0.2.1"), at("2001:db8::1")] };
        let mut bytes = endpoint.encode();
        assert_eq!(Endpoint::decode(&bytes).unwrap(), endpoint);
        for len in [0, 1, 3, 6, bytes.len() - 1] {
            assert!(Endpoint::decode(&bytes[..len]).is_err());
        }
        bytes[0] = 9;
        assert!(Endpoint::decode(&bytes).unwrap_err().to_string().contains("version 9"));
    }

    #[test]
    fn a_job_on_one_machine_binds_loopback_only() {
        let (listener, endpoint) = Endpoint::listen(&Config::default()).unwrap();
        assert!(listener.local_addr().unwrap().as_socket().unwrap().ip().is_loopback());
        assert!(endpoint.interfaces.is_empty());
    }

    #[test]
    fn neither_end_of_a_connection_on_loopback_is_paced() {
        let (listener, Endpoint { port, .. }) = Endpoint::listen(&Config::default()).unwrap();
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let caller = socket_for(address).unwrap();
        listener.set_nonblocking(false).and(caller.set_nonblocking(false)).unwrap();
        caller.connect(&address.into()).unwrap();
        for end in [caller, listener.accept().unwrap().0] {
            assert!(end.tcp_congestion().unwrap().starts_with(b"reno"));
        }
    }

    #[test]
    fn only_the_ports_that_are_allowed_are_taken() {
        let (taken, Endpoint { port, .. }) = Endpoint::listen(&Config::default()).unwrap();
        let only = Config { ports: Some(port..=port), ..Config::default() };
        let refusal = Endpoint::listen(&only).unwrap_err().to_string();
        assert!(refusal.ends_with(&format!("from {port} to {port} is taken")), "{refusal}");
        assert_eq!(is_vacant((Ipv4Addr::LOCALHOST, port).into()), Some(false));
        drop(taken);
        assert_eq!(Endpoint::listen(&only).unwrap().1.port, port);
    }
}
