//! The ports that this rank uses, and how they are found.

use std::fs;
use std::sync::Arc;

use farwin_engine::{Error, ErrorClass, Result, ensure, error};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::Config;
use crate::choice::{Candidate, Fabric, Gid, arrange, choose_gid, choose_partition};
use crate::verbs::bindings::*;
use crate::verbs::{self, Device, Library, Port};

/// The vendor that soft-RoCE reports, whatever the device is named.
const SOFTWARE_VENDOR: u32 = 0xff_ffff;

/// How many ports a rank uses.
pub const MAX_RAILS: usize = 8;

pub struct Nic {
    pub device: Arc<Device>,
    pub choice: Candidate,
    pub attributes: ibv_port_attr,
    pub port: Port,
    pub partition_key: u16,
    pub mtu: ibv_mtu,
    /// Relaxed ordering, unless that is off. It is for memory that nobody looks at before a completion.
    pub relaxed: ibv_access_flags,
    pub service_level: u8,
    pub traffic_class: u8,
}

/// A port, as another program would be told of it.
#[allow(missing_docs)]
pub struct Preferred {
    pub device: String,
    pub port: u8,
    pub gid: Gid,
    pub has_atomics: bool,
    pub partition_key: u16,
    /// In bytes.
    pub mtu: u32,
}

/// The ports that a rank with `config` uses, the best first. There is at least one.
pub fn preferred(config: &Config) -> Result<Vec<Preferred>> {
    Nic::find(verbs::library()?, config, MAX_RAILS, |nic| {
        let (has_atomics, partition_key, mtu) =
            (nic.has_atomics(), nic.partition_key, mtu_bytes(nic.mtu));
        let Candidate { device, port, gid, .. } = nic.choice;
        Ok(Preferred { device, port, gid, has_atomics, partition_key, mtu })
    })
}

impl Nic {
    /// Offers `start` each port that `config` allows, best first, until it has accepted the `most`.
    /// After the first, only its like are offered. It fails if none is accepted.
    pub fn find<T>(
        library: &'static Library,
        config: &Config,
        most: usize,
        mut start: impl FnMut(Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut nics, mut refusals) = Self::all(library, config)?;
        arrange(&mut nics, |nic| &nic.choice, config);
        let (mut started, mut breed) = (Vec::new(), None);
        for nic in nics {
            let its_breed = nic.choice.breed();
            if started.len() == most || breed.is_some_and(|breed| breed != its_breed) {
                continue;
            }
            match start(nic) {
                Ok(rail) => {
                    started.push(rail);
                    breed = Some(its_breed);
                }
                // Memory is short for every device alike.
                Err(cause) if cause.class() == ErrorClass::NoMem && started.is_empty() => {
                    return Err(cause);
                }
                Err(cause) => refusals.push(cause),
            }
        }
        let causes: Vec<_> = refusals.iter().map(Error::to_string).collect();
        ensure!(!started.is_empty(), Other, "no RDMA device can be used: {}", causes.join("; "));
        Ok(started)
    }

    /// The usable ports that `config` allows, and what is wrong with the others.
    fn all(library: &'static Library, config: &Config) -> Result<(Vec<Self>, Vec<Error>)> {
        let mut names = Vec::new();
        let devices = Device::open_all(library, |name| {
            names.push(name.to_owned());
            config.lists(name, None)
        });
        ensure!(!names.is_empty(), Other, "this host has no RDMA device");
        ensure!(!config.is_off(), Arg, "FARWIN_RDMA_DEVICE is none");
        if devices.is_empty() {
            let listed = config.ports.iter().flatten().map(|(name, _)| name);
            let wanted = Vec::from_iter(config.device.iter().chain(listed).cloned()).join(" or ");
            return Err(error!(
                Arg,
                "there is no RDMA device named {wanted}, only {}",
                names.join(", ")
            ));
        }
        let (mut nics, mut refusals) = (Vec::new(), Vec::new());
        for device in devices {
            let Ok(device) = device.map_err(|cause| refusals.push(cause)) else { continue };
            let ports = config.port.map_or(1..=device.attributes.phys_port_cnt, |port| port..=port);
            let ports =
                Vec::from_iter(ports.filter(|&port| config.lists(&device.name, Some(port))));
            if ports.is_empty() {
                refusals.push(error!(Arg, "{} has none of the ports that are listed", device.name));
            }
            for port in ports {
                match Self::examine(&device, port, config) {
                    Ok(nic) => nics.push(nic),
                    Err(cause) => refusals.push(cause),
                }
            }
        }
        Ok((nics, refusals))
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
        let keys =
            Vec::from_iter((0..port.pkey_tbl_len).map_while(|it| device.partition_key(number, it)));
        let partition =
            choose_partition(&keys, config.partition_key).ok_or_else(|| {
                match config.partition_key {
                    Some(key) => {
                        error!(Arg, "{name} port {number} is not in the partition {key:#06x}")
                    }
                    None => error!(Other, "{name} port {number} is in no partition"),
                }
            })?;
        let (rate, is_near) = (rate(&port), is_near(name, config));
        let fits = |&mtu: &ibv_mtu| config.mtu.is_none_or(|most| mtu_bytes(mtu) <= most);
        Ok(Self {
            device: device.clone(),
            choice: Candidate {
                device: name.clone(),
                is_software,
                port: number,
                gid,
                rate,
                is_near,
            },
            attributes: port,
            port: Port { number, partition },
            partition_key: keys[usize::from(partition)],
            mtu: (IBV_MTU_256..=port.active_mtu).rev().find(fits).unwrap_or(IBV_MTU_256),
            relaxed: if config.is_strictly_ordered { 0 } else { IBV_ACCESS_RELAXED_ORDERING },
            service_level: config.service_level,
            traffic_class: config.traffic_class,
        })
    }

    /// For people.
    pub fn name(&self) -> String {
        format!("{} port {}", self.device.name, self.port.number)
    }

    /// An address that has gone and come back may have another place in the table.
    pub fn find_gid_again(&mut self) {
        let Gid { address, fabric, .. } = self.choice.gid;
        let table = gid_table(&self.device, self.port.number, &self.attributes);
        if let Some(gid) = table.into_iter().find(|it| (it.address, it.fabric) == (address, fabric))
        {
            self.choice.gid = gid;
        }
    }

    pub fn has_atomics(&self) -> bool {
        self.device.attributes.atomic_cap != IBV_ATOMIC_NONE
    }

    /// All that a peer may do to a window.
    pub fn remote_access(&self) -> ibv_access_flags {
        let atomic = if self.has_atomics() { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | atomic
    }
}

pub fn mtu_bytes(mtu: ibv_mtu) -> u32 {
    128 << mtu.min(IBV_MTU_4096)
}

/// In Gbit/s, from the codes for the width and for the speed of each wire.
fn rate(port: &ibv_port_attr) -> u16 {
    let decode = |code: u8, values: &[u16]| values.get(code.trailing_zeros() as usize).copied();
    let wires = decode(port.active_width, &[1, 4, 8, 12, 2]);
    let speed = decode(port.active_speed, &[2, 5, 10, 10, 14, 25, 50, 100]);
    wires.zip(speed).map_or(0, |(wires, speed)| wires * speed)
}

/// A device that does not say where it is counts as near.
fn is_near(device: &str, config: &Config) -> bool {
    let mask = fs::read_to_string(format!("/sys/class/infiniband/{device}/device/local_cpus"));
    let Some((mask, mine)) = mask.ok().zip(config.cpus.or_else(|| sched_getaffinity(None).ok()))
    else {
        return true;
    };
    let digits = mask.chars().rev().filter_map(|digit| digit.to_digit(16));
    let mut cpus =
        digits.flat_map(|digit| [1, 2, 4, 8].map(|bit| digit & bit != 0)).zip(0..CpuSet::MAX_CPU);
    cpus.any(|(is_local, cpu)| is_local && mine.is_set(cpu))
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
