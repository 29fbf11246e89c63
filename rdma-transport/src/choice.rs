//! Which device, port and GID to use. Nothing here touches a device.

use std::cmp::Reverse;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use crate::Config;

/// The bits of a partition key that name the partition. The other says that a member is a full one.
pub const PARTITION: u16 = 0x7fff;

/// The kind of network that a GID belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fabric {
    InfiniBand = 1,
    RoceV1 = 2,
    RoceV2 = 3,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    /// Its place in the table.
    pub index: u8,
    /// An IPv4 address is in its mapped form.
    pub address: Ipv6Addr,
    /// The kind of network.
    pub fabric: Fabric,
}

impl Gid {
    /// An unused entry is zero, apart perhaps from a subnet prefix.
    pub(crate) fn is_used(&self) -> bool {
        self.address.to_bits() as u64 != 0
    }
}

/// What speaks for a GID, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Merit {
    InfiniBand,
    ControlAddress,
    Ipv4,
    GlobalIpv6,
    LinkLocal,
    RoceV1,
}

impl Merit {
    pub fn of(gid: Gid, control_address: Option<IpAddr>) -> Self {
        let address = gid.address.to_canonical();
        match (gid.fabric, address) {
            (Fabric::InfiniBand, _) => Self::InfiniBand,
            (Fabric::RoceV1, _) => Self::RoceV1,
            _ if control_address.is_some_and(|control| control.to_canonical() == address) => {
                Self::ControlAddress
            }
            (_, IpAddr::V4(v4)) if !v4.is_link_local() && !v4.is_loopback() => Self::Ipv4,
            (_, IpAddr::V6(v6)) if !v6.is_unicast_link_local() && !v6.is_loopback() => {
                Self::GlobalIpv6
            }
            _ => Self::LinkLocal,
        }
    }

    /// Ports whose best GIDs have the same are equally fit.
    fn tier(self) -> Self {
        if self == Self::ControlAddress { Self::Ipv4 } else { self }
    }

    fn reason(self) -> &'static str {
        match self {
            Self::InfiniBand => "the port's own GID",
            Self::ControlAddress => "the address of the control connection",
            Self::Ipv4 => "the first IPv4 address",
            Self::GlobalIpv6 => "the first global IPv6 address, as there is no IPv4 one",
            Self::LinkLocal => "a link-local address, as there is no routable one",
            Self::RoceV1 => "there is no RoCE v2 entry",
        }
    }
}

/// The best entry of a table that the configuration allows.
pub fn choose_gid(table: &[Gid], config: &Config) -> Option<Gid> {
    let is_allowed = |gid: &Gid| config.gid_index.is_none_or(|index| index == gid.index.into());
    let usable = table.iter().copied().filter(Gid::is_used).filter(is_allowed);
    usable.min_by_key(|&gid| (Merit::of(gid, config.control_address), gid.index))
}

/// The index of the partition to use: the one that is `wanted`, or else the first of which the port is a
/// full member. Two limited members cannot talk to each other.
pub fn choose_partition(table: &[u16], wanted: Option<u16>) -> Option<u16> {
    let is_allowed = |key: u16| match wanted {
        Some(wanted) => key & PARTITION == wanted & PARTITION,
        None => key & PARTITION != 0,
    };
    let allowed = table.iter().zip(0..).filter(|(key, _)| is_allowed(**key));
    allowed.min_by_key(|(key, _)| **key & !PARTITION == 0).map(|(_, index)| index)
}

/// Puts the best first, and turns those that are as good by the rank's place on its machine.
pub fn arrange<T>(ports: &mut [T], candidate: impl Fn(&T) -> &Candidate, config: &Config) {
    ports.sort_by_cached_key(|port| candidate(port).rank(config));
    let worth = |port: &T| candidate(port).worth(config);
    if let Some(equal) = ports.chunk_by_mut(|one, other| worth(one) == worth(other)).next() {
        equal.rotate_left(config.local_rank % equal.len());
    }
}

/// An active port with its best GID.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub device: String,
    pub is_software: bool,
    pub port: u8,
    pub gid: Gid,
    /// In Gbit/s.
    pub rate: u16,
    /// Whether it is attached to a processor on which the rank may run.
    pub is_near: bool,
}

impl Candidate {
    /// Sorts the best first. Names break ties, so that equal hosts choose alike.
    pub fn rank(&self, config: &Config) -> impl Ord + use<> {
        let merit = Merit::of(self.gid, config.control_address);
        (self.worth(config), merit, self.device.clone(), self.port)
    }

    /// Ports that have the same can stand in for each other.
    pub fn breed(&self) -> (bool, Merit) {
        (self.is_software, Merit::of(self.gid, None).tier())
    }

    fn worth(&self, config: &Config) -> impl Ord + use<> {
        let tier = Merit::of(self.gid, config.control_address).tier();
        (self.is_software, tier, Reverse(self.rate), !self.is_near)
    }

    pub fn describe(&self, config: &Config) -> String {
        let Self { device, port, gid: Gid { index, address, fabric }, .. } = self;
        let software = if self.is_software { " in software" } else { "" };
        let reason = match config.gid_index {
            Some(_) => "the index that was asked for",
            None => Merit::of(self.gid, config.control_address).reason(),
        };
        let address = address.to_canonical();
        format!("{device} port {port}, {fabric}{software}, GID {index} ({address}): {reason}")
    }
}

#[cfg(test)]
mod tests {
    use super::Fabric::*;
    use super::*;

    fn gid(index: u8, address: &str, fabric: Fabric) -> Gid {
        Gid { index, address: address.parse().unwrap(), fabric }
    }

    fn control(address: &str) -> Config {
        Config { control_address: address.parse().ok(), ..Config::default() }
    }

    #[test]
    fn the_most_routable_gid_is_chosen() {
        let adapter = [
            gid(0, "fe80::1", RoceV1),
            gid(1, "fe80::1", RoceV2),
            gid(2, "2001:db8::1", RoceV1),
            gid(3, "2001:db8::1", RoceV2),
            gid(4, "::ffff:192.0.2.1", RoceV1),
            gid(5, "::ffff:192.0.2.1", RoceV2),
            gid(6, "::ffff:198.51.100.1", RoceV2),
        ];
        let zeros = [gid(0, "::", RoceV2), gid(1, "fe80::", RoceV2)];
        let gaps = [zeros[0], gid(7, "::ffff:169.254.0.1", RoceV2), gid(40, "fd00::1", RoceV2)];
        let infiniband = [gid(0, "fe80::2:c903", InfiniBand), gid(1, "fe80::", InfiniBand)];
        let index = |index| Config { gid_index: Some(index), ..Config::default() };
        let cases: [(&str, &[Gid], Config, Option<u8>); 15] = [
            ("link-local first", &adapter, control(""), Some(5)),
            ("control on IPv4", &adapter, control("198.51.100.1"), Some(6)),
            ("control on mapped IPv4", &adapter, control("::ffff:198.51.100.1"), Some(6)),
            ("control on IPv6", &adapter, control("2001:db8::1"), Some(3)),
            ("control elsewhere", &adapter, control("127.0.0.1"), Some(5)),
            ("IPv6 only", &adapter[..4], control(""), Some(3)),
            ("link-local only", &adapter[..3], control(""), Some(1)),
            ("version 1 only", &adapter[..1], control(""), Some(0)),
            ("gaps", &gaps, control(""), Some(40)),
            ("zeros", &zeros, control(""), None),
            ("empty", &[], control(""), None),
            ("InfiniBand", &infiniband, control("192.0.2.1"), Some(0)),
            ("override", &adapter, index(2), Some(2)),
            ("override of a zero", &gaps, index(0), None),
            ("override past the end", &adapter, index(261), None),
        ];
        for (name, table, config, expected) in cases {
            assert_eq!(choose_gid(table, &config).map(|gid| gid.index), expected, "{name}");
        }
    }

    #[test]
    fn hardware_comes_first_then_the_better_gid_then_the_name() {
        let candidate = |device: &str, port, address, fabric| Candidate {
            device: device.to_owned(),
            is_software: device.starts_with("rxe"),
            port,
            gid: gid(0, address, fabric),
            rate: 100,
            is_near: true,
        };
        let best_first = [
            candidate("mlx5_4", 1, "fe80::1", InfiniBand),
            candidate("mlx5_3", 1, "::ffff:192.0.2.1", RoceV2),
            candidate("mlx5_1", 1, "::ffff:192.0.2.2", RoceV2),
            candidate("mlx5_1", 2, "::ffff:192.0.2.3", RoceV2),
            candidate("mlx5_2", 1, "::ffff:192.0.2.4", RoceV2),
            candidate("mlx5_0", 1, "fe80::2", RoceV2),
            candidate("rxe0", 1, "::ffff:192.0.2.1", RoceV2),
        ];
        let config = control("192.0.2.1");
        for pair in best_first.windows(2) {
            assert!(pair[0].rank(&config) < pair[1].rank(&config), "{pair:?}");
        }
    }

    #[test]
    fn a_full_member_is_preferred_and_a_partition_may_be_asked_for() {
        let table = [0x7fff, 0, 0x8000, 0x0012, 0x8012, 0xffff];
        let chosen =
            [None, Some(0x7fff), Some(0x8012), Some(0x13)].map(|it| choose_partition(&table, it));
        assert_eq!(chosen, [Some(4), Some(5), Some(4), None]);
        assert_eq!(choose_partition(&table[..4], None), Some(0));
    }

    #[test]
    fn the_ranks_of_a_host_spread_over_the_fastest_ports_that_are_near() {
        let ports = [("a", 25, true), ("b", 200, false), ("c", 200, true), ("d", 200, true)];
        let mut ports = ports.map(|(device, rate, is_near)| Candidate {
            device: device.into(),
            is_software: false,
            port: 1,
            gid: gid(0, "fe80::1", InfiniBand),
            rate,
            is_near,
        });
        for (local_rank, expected) in ["cdba", "dcba", "cdba"].into_iter().enumerate() {
            arrange(&mut ports, |it| it, &Config { local_rank, ..Config::default() });
            assert_eq!(String::from_iter(ports.iter().map(|it| &*it.device)), expected);
        }
    }
}
