//! The port that this rank uses, and how it is found.

use std::sync::Arc;

use farwin_engine::{Error, Result, ensure, error};

use crate::Config;
use crate::choice::{Candidate, Fabric, Gid, choose_gid};
use crate::endpoint::Endpoint;
use crate::verbs::bindings::*;
use crate::verbs::{self, Device, Library, Route};

/// The vendor that soft-RoCE reports, whatever the device is named.
const SOFTWARE_VENDOR: u32 = 0xff_ffff;

pub struct Nic {
    pub device: Arc<Device>,
    pub choice: Candidate,
    pub port: ibv_port_attr,
}

/// A port, as another program would be told of it.
#[allow(missing_docs)]
pub struct Preferred {
    pub device: String,
    pub port: u8,
    pub gid: Gid,
    pub has_atomics: bool,
}

/// The port that a rank with `config` tries first.
pub fn preferred(config: &Config) -> Result<Preferred> {
    Nic::find(verbs::library()?, config, |nic| {
        let has_atomics = nic.has_atomics();
        let Candidate { device, port, gid, .. } = nic.choice;
        Ok(Preferred { device, port, gid, has_atomics })
    })
}

impl Nic {
    /// Offers `start` each port that `config` allows, best first, until it accepts one.
    pub fn find<T>(
        library: &'static Library,
        config: &Config,
        mut start: impl FnMut(Self) -> Result<T>,
    ) -> Result<T> {
        let mut names = Vec::new();
        let devices = Device::open_all(library, |name| {
            names.push(name.to_owned());
            config.device.as_deref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(name))
        });
        ensure!(!names.is_empty(), Other, "this host has no RDMA device");
        if let (Some(wanted), []) = (&config.device, &*devices) {
            let names = names.join(", ");
            return Err(error!(Arg, "there is no RDMA device named {wanted}, only {names}"));
        }

        let (mut nics, mut refusals) = (Vec::new(), Vec::new());
        for device in devices {
            let Ok(device) = device.map_err(|cause| refusals.push(cause)) else { continue };
            let ports = config.port.map_or(1..=device.attributes.phys_port_cnt, |port| port..=port);
            for port in ports {
                match Self::examine(&device, port, config) {
                    Ok(nic) => nics.push(nic),
                    Err(cause) => refusals.push(cause),
                }
            }
        }
        nics.sort_by_cached_key(|nic| nic.choice.rank(config));
        for nic in nics {
            match start(nic) {
                Ok(started) => return Ok(started),
                // Memory is short for every device alike.
                Err(cause) if cause.class() == farwin_engine::ErrorClass::NoMem => {
                    return Err(cause);
                }
                Err(cause) => refusals.push(cause),
            }
        }
        let causes: Vec<_> = refusals.iter().map(Error::to_string).collect();
        Err(error!(Other, "no RDMA device can be used: {}", causes.join("; ")))
    }

    fn examine(device: &Arc<Device>, number: u8, config: &Config) -> Result<Self> {
        let name = &device.name;
        let ports = 1..=device.attributes.phys_port_cnt;
        ensure!(ports.contains(&number), Arg, "{name} has no port {number}");
        let port = device
            .port(number)
            .map_err(|cause| error!(Other, "{name} port {number} cannot be queried: {cause}"))?;
        match port.state {
            IBV_PORT_ACTIVE => {}
            IBV_PORT_INIT | IBV_PORT_ARMED => {
                return Err(error!(Other, "{name} port {number} waits for a subnet manager"));
            }
            _ => return Err(error!(Other, "{name} port {number} is down")),
        }

        let table = gid_table(device, number, &port);
        let gid = choose_gid(&table, config).ok_or_else(|| match config.gid_index {
            Some(index) => error!(Arg, "{name} port {number} has no GID at index {index}"),
            None => error!(Other, "{name} port {number} has no GID: give its interface an address"),
        })?;
        let is_software = device.attributes.vendor_id == SOFTWARE_VENDOR || name.starts_with("rxe");
        let choice = Candidate { device: name.clone(), is_software, port: number, gid };
        Ok(Self { device: device.clone(), choice, port })
    }

    pub fn has_atomics(&self) -> bool {
        self.device.attributes.atomic_cap != IBV_ATOMIC_NONE
    }

    /// All that a peer may do to a window.
    pub fn remote_access(&self) -> ibv_access_flags {
        let atomic = if self.has_atomics() { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | atomic
    }

    pub fn route_to(&self, peer: &Endpoint) -> Route {
        let Candidate { port, gid, .. } = self.choice;
        let is_global = gid.fabric != Fabric::InfiniBand
            || u32::from(self.port.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0
            || peer.needs_global_route != 0;
        Route { port, lid: peer.lid, global: is_global.then_some((gid.index, peer.gid.into())) }
    }
}

pub fn gid_table(device: &Device, number: u8, port: &ibv_port_attr) -> Vec<Gid> {
    // A route names its GID in one byte.
    let indices = (0..=u8::MAX).take(port.gid_tbl_len as usize);
    let entry = |index: u8| {
        let (address, kind) = device.gid(number, index.into())?;
        let fabric = match (u32::from(port.link_layer), kind) {
            (IBV_LINK_LAYER_ETHERNET, IBV_GID_TYPE_ROCE_V2) => Fabric::RoceV2,
            (IBV_LINK_LAYER_ETHERNET, _) => Fabric::RoceV1,
            _ => Fabric::InfiniBand,
        };
        Some(Gid { index, address, fabric })
    };
    indices.filter_map(entry).collect()
}
