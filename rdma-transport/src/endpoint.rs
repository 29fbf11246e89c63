//! What a rank tells all others about its port, once.

use std::net::Ipv6Addr;

use bytemuck::{Pod, Zeroable};
use farwin_engine::auth::Nonce;
use farwin_engine::{Result, ensure, error};

use crate::choice::Fabric;
use crate::nic::Nic;
use crate::verbs::bindings::*;

/// The version of everything that this transport sends. All of it is in the host's byte order, as
/// the device's atomics are, so a host of the other order shows as another version.
pub const VERSION: u32 = 1;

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
    padding: u16,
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
            mtu: nic.port.active_mtu,
            reads: device.max_qp_rd_atom.min(device.max_qp_init_rd_atom).clamp(0, MAX_READS) as u8,
            fabric: nic.choice.gid.fabric as u8,
            has_atomics: nic.has_atomics().into(),
            needs_global_route: nic.port.flags & IB_UVERBS_QPF_GRH_REQUIRED as u8,
            lid: nic.port.lid,
            padding: 0,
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

    fn fabric(&self) -> Option<Fabric> {
        let fabrics = [Fabric::InfiniBand, Fabric::RoceV1, Fabric::RoceV2];
        fabrics.into_iter().find(|&fabric| fabric as u8 == self.fabric)
    }

    /// Two ports can talk when they name the same network.
    fn network(&self) -> String {
        let gid = Ipv6Addr::from(self.gid);
        match self.fabric() {
            Some(Fabric::InfiniBand) => format!("InfiniBand subnet {:#x}", gid.to_bits() >> 64),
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
}

/// Whether the ranks with these endpoints can talk, or else why not. The order does not matter.
pub fn reachable(a: &[u8], b: &[u8]) -> Result<()> {
    Endpoint::decode(a)?.can_reach(&Endpoint::decode(b)?)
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
