//! What a rank tells others about each of its ports, and which ports of a pair talk.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::net::{Ipv4Addr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};
use farwin_engine::auth::Nonce;
use farwin_engine::{Result, ensure, error};
use rustc_hash::FxBuildHasher;

use crate::choice::{Candidate, Fabric, PARTITION};
use crate::nic::{MAX_RAILS, Nic};
use crate::verbs::Route;
use crate::verbs::bindings::*;

/// The version of everything that this transport sends. All of it is in the host's byte order, as
/// the device's atomics are, so a host of the other order shows as another version.
pub const VERSION: u32 = 2;

/// More READs in flight than this gain nothing, and cost the responder's resources.
const MAX_READS: i32 = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Endpoint {
    version: u32,
    /// The queue pair that takes handshakes.
    pub mailbox: u32,
    /// Covered by every proof that is made to this rank.
    pub nonce: Nonce,
    pub gid: [u8; 16],
    pub max_transfer: u32,
    pub mtu: ibv_mtu,
    /// How many READs and atomics a queue pair can have under way, in either role.
    pub reads: u8,
    fabric: u8,
    pub has_atomics: u8,
    pub needs_global_route: u8,
    pub lid: u16,
    partition: u16,
    /// In Gbit/s.
    rate: u16,
    /// A hash of its device's name and its number.
    name: u16,
}

impl Endpoint {
    pub fn new(nic: &Nic, mailbox: u32, nonce: Nonce, max_transfer: u32) -> Self {
        let device = &nic.device.attributes;
        Self {
            version: VERSION,
            mailbox,
            nonce,
            gid: nic.choice.gid.address.octets(),
            max_transfer,
            mtu: nic.mtu,
            reads: device.max_qp_rd_atom.min(device.max_qp_init_rd_atom).clamp(0, MAX_READS) as u8,
            fabric: nic.choice.gid.fabric as u8,
            has_atomics: nic.has_atomics().into(),
            needs_global_route: nic.attributes.flags & IB_UVERBS_QPF_GRH_REQUIRED as u8,
            lid: nic.attributes.lid,
            partition: nic.partition_key & PARTITION,
            rate: nic.choice.rate,
            name: FxBuildHasher.hash_one(nic.name()) as u16,
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let malformed = || error!(Arg, "an RDMA endpoint of {} bytes is malformed", bytes.len());
        let version = u32::from_ne_bytes(*bytes.first_chunk().ok_or_else(malformed)?);
        ensure!(
            version == VERSION,
            Other,
            "a rank speaks version {version} of the RDMA protocol, and this one version {VERSION}"
        );
        let endpoint: Self = bytemuck::try_pod_read_unaligned(bytes).map_err(|_| malformed())?;
        let is_valid = endpoint.fabric().is_some()
            && (IBV_MTU_256..=IBV_MTU_4096).contains(&endpoint.mtu)
            && endpoint.max_transfer > 0
            && endpoint.reads > 0;
        is_valid.then_some(endpoint).ok_or_else(malformed)
    }

    /// It reaches the same ports, and says no more than that.
    pub fn outline(&self) -> Self {
        let gid = Ipv6Addr::from(self.gid);
        let gid = match self.fabric() {
            Some(Fabric::InfiniBand) => Ipv6Addr::from_bits(gid.to_bits() >> 64 << 64),
            Some(Fabric::RoceV1) => Ipv6Addr::UNSPECIFIED,
            _ if gid.to_ipv4_mapped().is_some() => Ipv4Addr::UNSPECIFIED.to_ipv6_mapped(),
            _ if gid.is_unicast_link_local() => Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0),
            _ => Ipv6Addr::UNSPECIFIED,
        };
        Self { mailbox: 0, nonce: Nonce::default(), gid: gid.octets(), lid: 0, name: 0, ..*self }
    }

    pub fn route_from(&self, nic: &Nic) -> Route {
        let Candidate { port, gid, .. } = nic.choice;
        let is_global = gid.fabric != Fabric::InfiniBand
            || u32::from(nic.attributes.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0
            || self.needs_global_route != 0;
        let (lid, global) = (self.lid, is_global.then_some((gid.index, self.gid.into())));
        Route {
            port,
            lid,
            global,
            service_level: nic.service_level,
            traffic_class: nic.traffic_class,
        }
    }

    fn fabric(&self) -> Option<Fabric> {
        let fabrics = [Fabric::InfiniBand, Fabric::RoceV1, Fabric::RoceV2];
        fabrics.into_iter().find(|&fabric| fabric as u8 == self.fabric)
    }

    /// Two ports can talk when they name the same network.
    fn network(&self) -> String {
        let gid = Ipv6Addr::from(self.gid);
        match self.fabric() {
            Some(Fabric::InfiniBand) => format!(
                "InfiniBand subnet {:#x}, partition {:#x}",
                gid.to_bits() >> 64,
                self.partition
            ),
            Some(Fabric::RoceV2) if gid.to_ipv4_mapped().is_some() => "RoCE v2 over IPv4".into(),
            Some(Fabric::RoceV2) if gid.is_unicast_link_local() => {
                "RoCE v2 over link-local IPv6".into()
            }
            Some(Fabric::RoceV2) => "RoCE v2 over IPv6".into(),
            Some(Fabric::RoceV1) | None => "RoCE v1".into(),
        }
    }

    pub fn can_reach(&self, other: &Self) -> Result<()> {
        let mut networks = [self.network(), other.network()];
        networks.sort();
        let [one, another] = networks;
        ensure!(one == another, Other, "one RDMA port is on {one}, and the other on {another}");
        Ok(())
    }

    /// How likely two ports are to be on one subnet, which a GID does not say. Where each rail has its
    /// own, no packet may be able to cross. Hosts are cabled alike, so names decide what addresses do not.
    fn closeness(&self, other: &Self) -> impl Ord + use<> {
        let [mine, theirs] = [self, other].map(|it| Ipv6Addr::from(it.gid));
        let longest = if mine.to_ipv4_mapped().is_some() { 96 + 24 } else { 64 };
        ((mine.to_bits() ^ theirs.to_bits()).leading_zeros().min(longest), self.name == other.name)
    }
}

/// A port of each of two ranks, by its place among that rank's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pairing {
    /// This rank's.
    pub mine: usize,
    /// The peer's.
    pub theirs: usize,
    /// That of the slower, in Gbit/s.
    pub rate: u32,
}

/// The endpoint of each port in those of a rank, which lie end to end.
pub fn each_port(endpoints: &[u8]) -> impl Iterator<Item = &[u8]> {
    endpoints.chunks(size_of::<Endpoint>()).take(MAX_RAILS)
}

/// Which ports of two ranks talk, the best first, or why none can. The rank that `is_lower` and the
/// other find the same.
pub fn pair_up(mine: &[u8], theirs: &[u8], is_lower: bool) -> Result<Vec<Pairing>> {
    let decode = |endpoints| each_port(endpoints).map(Endpoint::decode).collect::<Result<Vec<_>>>();
    let (here, there) = (decode(mine)?, decode(theirs)?);
    let (mut possible, mut refusal) = (Vec::new(), error!(Arg, "an RDMA endpoint is empty"));
    for (mine, theirs) in
        (0..here.len()).flat_map(|it| (0..there.len()).map(move |other| (it, other)))
    {
        match here[mine].can_reach(&there[theirs]) {
            Ok(()) => possible.push(Pairing {
                mine,
                theirs,
                rate: here[mine].rate.min(there[theirs].rate).into(),
            }),
            Err(why) => refusal = why,
        }
    }
    let order = |it: &Pairing| {
        (Reverse(it.rate), it.mine + it.theirs, if is_lower { it.mine } else { it.theirs })
    };
    possible.sort_by_key(|it| (Reverse(here[it.mine].closeness(&there[it.theirs])), order(it)));
    let mut chosen = Vec::<Pairing>::new();
    for pairing in possible {
        if chosen.iter().all(|it| it.mine != pairing.mine && it.theirs != pairing.theirs) {
            chosen.push(pairing);
        }
    }
    chosen.sort_by_key(order);
    if chosen.is_empty() { Err(refusal) } else { Ok(chosen) }
}

/// The key that a mailbox's device demands of datagrams, so that it drops strays by itself.
pub fn mailbox_key(nonce: &Nonce) -> u32 {
    // Keys with the top bit set are privileged.
    u32::from_ne_bytes([nonce[0], nonce[1], nonce[2], nonce[3]]) >> 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(fabric: Fabric, gid: &str) -> Vec<u8> {
        let endpoint = Endpoint {
            version: VERSION,
            gid: gid.parse::<Ipv6Addr>().unwrap().octets(),
            fabric: fabric as u8,
            mtu: IBV_MTU_1024,
            max_transfer: 1,
            reads: 1,
            ..Endpoint::zeroed()
        };
        bytemuck::bytes_of(&endpoint).to_vec()
    }

    fn outline(endpoint: &[u8]) -> Vec<u8> {
        bytemuck::bytes_of(&Endpoint::decode(endpoint).unwrap().outline()).to_vec()
    }

    fn reachable(a: &[u8], b: &[u8]) -> Result<()> {
        pair_up(a, b, true).map(drop)
    }

    #[test]
    fn ports_pair_up_by_subnet_then_by_name_and_else_in_their_order() {
        let host =
            |fabric, gids: &[&str]| Vec::from_iter(gids.iter().flat_map(|it| endpoint(fabric, it)));
        let pairs = |a: &[u8], b: &[u8]| {
            let here =
                Vec::from_iter(pair_up(a, b, true).unwrap().iter().map(|it| (it.mine, it.theirs)));
            assert!(
                pair_up(b, a, false)
                    .unwrap()
                    .iter()
                    .map(|it| (it.theirs, it.mine))
                    .eq(here.clone())
            );
            here
        };
        let a = host(Fabric::RoceV2, &["::ffff:10.0.1.1", "::ffff:10.0.2.1", "::ffff:10.0.3.1"]);
        let b = host(Fabric::RoceV2, &["::ffff:10.0.3.2", "::ffff:10.0.2.2"]);
        assert_eq!(pairs(&a, &b), [(1, 1), (2, 0)]);
        let [a, b] = [["fe80::1", "fe80::f0"], ["fe80::f1", "fe80::2"]]
            .map(|it| host(Fabric::InfiniBand, &it));
        assert_eq!(pairs(&a, &b), [(0, 0), (1, 1)]);
        let named = |names: [u16; 2]| {
            let port = Endpoint::decode(&endpoint(Fabric::InfiniBand, "fe80::1")).unwrap();
            bytemuck::cast_slice(&names.map(|name| Endpoint { name, ..port })).to_vec()
        };
        assert_eq!(pairs(&named([1, 2]), &named([2, 1])), [(0, 1), (1, 0)]);
    }

    #[test]
    fn ports_reach_their_own_network_only_and_both_ends_say_the_same() {
        let networks = [
            (Fabric::InfiniBand, ["fe80::1", "fe80::2"]),
            (Fabric::InfiniBand, ["fec0::1", "fec0::2"]),
            (Fabric::RoceV1, ["fe80::1", "::ffff:192.0.2.1"]),
            (Fabric::RoceV2, ["fe80::1", "fe80::2"]),
            (Fabric::RoceV2, ["2001:db8::1", "2001:db8:1::1"]),
            (Fabric::RoceV2, ["::ffff:192.0.2.1", "::ffff:198.51.100.1"]),
        ];
        for one in networks {
            for other in networks {
                let (a, b) = (endpoint(one.0, one.1[0]), endpoint(other.0, other.1[1]));
                assert_eq!(reachable(&a, &b).is_ok(), one == other, "{one:?} and {other:?}");
                assert_eq!(reachable(&a, &b), reachable(&b, &a));
                assert_eq!(reachable(&a, &outline(&b)), reachable(&a, &b));
                assert!(one != other || outline(&a) == outline(&b), "{one:?}");
            }
        }
    }

    #[test]
    fn another_version_or_a_damaged_endpoint_is_refused() {
        let good = endpoint(Fabric::RoceV2, "2001:db8::1");
        let newer = reachable(&good, &(VERSION + 1).to_ne_bytes()).unwrap_err().to_string();
        assert!(newer.contains(&format!("version {}", VERSION + 1)), "{newer}");
        for len in 0..good.len() {
            assert!(reachable(&good, &good[..len]).is_err());
        }
        let mut blank = good.clone();
        blank[4..].fill(0);
        assert!(reachable(&blank, &good).is_err());
    }
}
