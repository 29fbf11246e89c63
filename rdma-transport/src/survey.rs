//! Every device of this host, usable or not, for `farwin doctor`.

use farwin_engine::Result;

use crate::Config;
use crate::choice::{Gid, Merit, choose_gid};
use crate::nic::{gid_table, mtu_bytes};
use crate::verbs::bindings::*;
use crate::verbs::{self, Device};

/// A device that libibverbs knows.
pub struct DeviceSurvey {
    /// Such as `mlx5_0`.
    pub name: String,
    /// Its ports, or why it cannot be opened.
    pub ports: Result<Vec<PortSurvey>>,
}

/// One port of a device.
pub struct PortSurvey {
    /// Counted from 1.
    pub number: u8,
    /// Whether it carries traffic.
    pub state: PortState,
    /// Whether it is RoCE rather than InfiniBand.
    pub is_ethernet: bool,
    /// The bytes in a packet.
    pub mtu: u32,
    /// The most that the port could have.
    pub max_mtu: u32,
    /// The entries of its table that are in use.
    pub gids: Vec<Gid>,
    /// Whether its best GID is a RoCE address that no router passes on.
    pub is_only_link_local: bool,
}

/// Whether a port carries traffic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortState {
    /// It does.
    Active,
    /// It has a link, and waits for a subnet manager.
    Unmanaged,
    /// It has no link.
    Down,
}

/// Fails if libibverbs cannot be loaded.
pub fn survey() -> Result<Vec<DeviceSurvey>> {
    let mut names = Vec::new();
    let devices = Device::open_all(verbs::library()?, |name| {
        names.push(name.to_owned());
        true
    });
    let ports = |device: &Device| {
        (1..=device.attributes.phys_port_cnt).filter_map(|number| port(device, number)).collect()
    };
    let surveys = devices.into_iter().map(|device| device.map(|device| ports(&device)));
    Ok(names.into_iter().zip(surveys).map(|(name, ports)| DeviceSurvey { name, ports }).collect())
}

fn port(device: &Device, number: u8) -> Option<PortSurvey> {
    let port = device.port(number).ok()?;
    let gids: Vec<_> = gid_table(device, number, &port).into_iter().filter(Gid::is_used).collect();
    let best = choose_gid(&gids, &Config::default());
    Some(PortSurvey {
        number,
        state: match port.state {
            IBV_PORT_ACTIVE => PortState::Active,
            IBV_PORT_INIT | IBV_PORT_ARMED => PortState::Unmanaged,
            _ => PortState::Down,
        },
        is_ethernet: u32::from(port.link_layer) == IBV_LINK_LAYER_ETHERNET,
        mtu: mtu_bytes(port.active_mtu),
        max_mtu: mtu_bytes(port.max_mtu),
        is_only_link_local: best.is_some_and(|gid| Merit::of(gid, None) == Merit::LinkLocal),
        gids,
    })
}
