//! What the user may decide about the devices, and what the job tells of this rank.

use std::net::IpAddr;

use rustix::thread::CpuSet;

/// Overrides for [`RdmaTransport::open`](crate::RdmaTransport::open). The default decides nothing.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The only device to consider, such as `mlx5_0`.
    pub device: Option<String>,
    /// The only port to consider, counted from 1.
    pub port: Option<u8>,
    /// The only devices to consider, each perhaps with its only port.
    pub ports: Option<Vec<(String, Option<u8>)>>,
    /// The only entry of the GID table to consider.
    pub gid_index: Option<u32>,
    /// The partition to use. Its membership bit is ignored.
    pub partition_key: Option<u16>,
    /// Of every packet.
    pub service_level: u8,
    /// Of every packet that has a global route header. On RoCE v2 it is the IP header's.
    pub traffic_class: u8,
    /// Lowers the bytes in a packet.
    pub mtu: Option<u32>,
    /// Keeps relaxed ordering from the memory for which it is safe.
    pub is_strictly_ordered: bool,
    /// Lowers the most bytes that one request moves.
    pub max_transfer: Option<usize>,
    /// Lowers the most bytes that one registration covers.
    pub max_registration: Option<usize>,

    /// This host's end of the control connection. A RoCE GID with this address is preferred.
    pub control_address: Option<IpAddr>,
    /// Where the rank will run, if not where it does now. A port near there is preferred.
    pub cpus: Option<CpuSet>,
    /// Its place among the ranks of its machine, which spread over equal ports.
    pub local_rank: usize,
    /// How many peers may send to it, if that is known.
    pub peers: Option<usize>,
}

impl Config {
    /// Whether the user has picked among the devices.
    pub fn is_chosen(&self) -> bool {
        self.device.is_some()
            || self.port.is_some()
            || self.ports.is_some()
            || self.gid_index.is_some()
            || self.partition_key.is_some()
    }

    /// Whether the user has asked for no device.
    pub fn is_off(&self) -> bool {
        self.device.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("none"))
    }

    /// With no `port`, whether any of the device's is allowed.
    pub(crate) fn lists(&self, device: &str, port: Option<u8>) -> bool {
        let is_it = |(name, only): &(String, Option<u8>)| {
            name.eq_ignore_ascii_case(device)
                && only.zip(port).is_none_or(|(only, port)| only == port)
        };
        self.device.as_deref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(device))
            && self.ports.as_deref().is_none_or(|ports| ports.iter().any(is_it))
    }
}
