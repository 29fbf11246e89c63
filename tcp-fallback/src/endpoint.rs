//! Where a rank listens, and how it tells the others.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use farwin_engine::fork::withhold;
use farwin_engine::{Result, ensure, error};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use socket2::{Domain, Socket, Type};

/// Of the endpoint, the handshake and the frames together.
pub const VERSION: u16 = 1;
pub const MAX_ADDRESSES: usize = 16;

/// From where a rank can be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every rank is on this machine, so only loopback is bound.
    Machine,
    /// The job spans machines, so all interfaces are bound, with IPv6 where it is present.
    Network {
        /// This end of the connection to the coordinator. Peers try it first.
        control_address: IpAddr,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub port: u16,
    /// The likeliest first.
    pub addresses: Vec<IpAddr>,
}

impl Endpoint {
    /// Listens on a port of the system's choice.
    pub fn listen(scope: Scope) -> io::Result<(Socket, Self)> {
        let listener = match scope {
            Scope::Machine => listen_on(Ipv4Addr::LOCALHOST.into())?,
            Scope::Network { .. } => listen_on(Ipv6Addr::UNSPECIFIED.into())
                .or_else(|_| listen_on(Ipv4Addr::UNSPECIFIED.into()))?,
        };
        let bound = listener.local_addr()?.as_socket().ok_or(io::ErrorKind::Unsupported)?;
        let addresses = match scope {
            Scope::Machine => Vec::new(),
            Scope::Network { control_address } => {
                // Some sandboxes forbid the listing, and the control address may well do.
                let interfaces = getifaddrs().into_iter().flatten().filter_map(address_if_up);
                let bound_families = interfaces.filter(|ip| ip.is_ipv4() || bound.is_ipv6());
                candidates(control_address, bound_families.collect())
            }
        };
        Ok((listener, Self { port: bound.port(), addresses }))
    }

    pub fn encode(&self) -> Vec<u8> {
        let addresses = self.addresses.iter().flat_map(|address| match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        });
        [VERSION, self.port].into_iter().flat_map(u16::to_le_bytes).chain(addresses).collect()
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
        let (port, rest) = rest.split_first_chunk().ok_or_else(malformed)?;
        let (addresses, excess) = rest.as_chunks::<16>();
        if !excess.is_empty() || addresses.len() > MAX_ADDRESSES {
            return Err(malformed());
        }
        let addresses = addresses.iter().map(|&octets| Ipv6Addr::from(octets).to_canonical());
        Ok(Self { port: u16::from_le_bytes(*port), addresses: addresses.collect() })
    }
}

fn listen_on(address: IpAddr) -> io::Result<Socket> {
    let address = SocketAddr::new(address, 0);
    let listener = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)
        .map(withhold)?;
    if address.is_ipv6() {
        listener.set_only_v6(false)?;
    }
    listener.bind(&address.into())?;
    // A whole job may call at once. The kernel lowers this to `net.core.somaxconn`.
    listener.listen(i32::MAX)?;
    Ok(listener)
}

fn address_if_up(interface: InterfaceAddress) -> Option<IpAddr> {
    let address = interface.address.filter(|_| interface.flags.contains(InterfaceFlags::IFF_UP))?;
    let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
    v4.or_else(|| address.as_sockaddr_in6().map(|address| address.ip().into()))
}

/// The addresses that could mean this machine to another one.
fn candidates(control_address: IpAddr, mut others: Vec<IpAddr>) -> Vec<IpAddr> {
    let control_address = control_address.to_canonical();
    others.retain(|address| *address != control_address);
    others.sort_by_key(IpAddr::is_ipv6);
    let is_reachable = |address: &IpAddr| {
        // A link-local IPv6 address is useless without the caller's interface.
        let needs_zone = matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
        !(address.is_loopback() || address.is_unspecified() || needs_zone)
    };
    [control_address].into_iter().chain(others).filter(is_reachable).take(MAX_ADDRESSES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(addresses: &str) -> Vec<IpAddr> {
        addresses.split(' ').map(|address| address.parse().unwrap()).collect()
    }

    #[test]
    fn the_control_address_leads_and_local_addresses_are_left_out() {
        let interfaces = parse("127.0.0.1 ::1 fe80::1 2001:db8::1 192.0.2.1 192.0.2.2");
        let chosen = candidates("::ffff:192.0.2.2".parse().unwrap(), interfaces);
        assert_eq!(chosen, parse("192.0.2.2 192.0.2.1 2001:db8::1"));
    }

    #[test]
    fn an_endpoint_decodes_only_whole_and_in_its_own_version() {
        let endpoint = Endpoint { port: 7, addresses: parse("192.0.2.1 2001:db8::1") };
        let mut bytes = endpoint.encode();
        assert_eq!(Endpoint::decode(&bytes).unwrap(), endpoint);
        for len in [0, 1, 3, 5, bytes.len() - 1] {
            assert!(Endpoint::decode(&bytes[..len]).is_err());
        }
        bytes[0] = 9;
        assert!(Endpoint::decode(&bytes).unwrap_err().to_string().contains("version 9"));
    }

    #[test]
    fn a_job_on_one_machine_binds_loopback_only() {
        let (listener, endpoint) = Endpoint::listen(Scope::Machine).unwrap();
        assert!(listener.local_addr().unwrap().as_socket().unwrap().ip().is_loopback());
        assert!(endpoint.addresses.is_empty());
    }
}
