//! A port that listens for as long as this process takes part. After a connection has broken, the
//! coordinator calls it to tell whether the process has ended. The kernel answers: nothing is ever
//! accepted.

use std::io;
use std::net::{IpAddr, TcpListener};

use farwin_engine::fork;

pub struct Sentinel {
    _listener: TcpListener,
    pub port: u32,
}

impl Sentinel {
    /// `address` is this end of the connection to the coordinator.
    pub fn listen(address: IpAddr) -> io::Result<Self> {
        // A link-local address cannot be bound without its interface.
        let address = match address {
            IpAddr::V6(v6) if v6.is_unicast_link_local() => std::net::Ipv6Addr::UNSPECIFIED.into(),
            _ => address,
        };
        let listener = fork::withhold(TcpListener::bind((address, 0))?);
        Ok(Self { port: listener.local_addr()?.port().into(), _listener: listener })
    }
}
