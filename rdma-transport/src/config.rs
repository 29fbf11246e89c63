//! What the user may decide about the device.

use std::net::IpAddr;

/// Overrides for [`RdmaTransport::open`](crate::RdmaTransport::open). The default decides nothing.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The only device to consider, such as `mlx5_0`.
    pub device: Option<String>,
    /// The only port to consider, counted from 1.
    pub port: Option<u8>,
    /// The only entry of the GID table to consider.
    pub gid_index: Option<u32>,
    /// This host's end of the control connection. A RoCE GID with this address is preferred.
    pub control_address: Option<IpAddr>,
    /// Lowers the most bytes that one request moves.
    pub max_transfer: Option<usize>,
    /// Lowers the most bytes that one registration covers.
    pub max_registration: Option<usize>,
}
