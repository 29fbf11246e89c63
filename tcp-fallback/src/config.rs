//! What the user may decide about TCP.

use std::net::IpAddr;
use std::ops::RangeInclusive;

/// Overrides for [`TcpTransport::open`](crate::TcpTransport::open). The default is for one machine.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// From where the rank can be reached.
    pub scope: Scope,
    /// The only interfaces to use between machines.
    pub interfaces: Option<Vec<String>>,
    /// The only ports to listen on.
    pub ports: Option<RangeInclusive<u16>>,
    /// How many connections a pair may have on each network. It is 1 unless both ask for more.
    pub streams: Option<u8>,
}

/// From where a rank can be reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Every rank is on this machine, so only loopback is bound.
    #[default]
    Machine,
    /// The job spans machines, so all interfaces are bound, with IPv6 where it is present.
    Network {
        /// This end of the connection to the coordinator. Peers try it first.
        control_address: IpAddr,
    },
}
