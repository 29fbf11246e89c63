//! How ranks are reached.

use farwin_engine::protocol::lookups::fingers;
use farwin_engine::{Peer, Result, RunLength, error};
use farwin_proto::{LARGEST_IN_FULL, v1};
use prost::Message;

use super::{Members, wire};

/// Bytes that only the transport can read, or why the rank does not have that transport.
pub type Offer = std::result::Result<Vec<u8>, String>;

/// How to reach a rank on each transport.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoints {
    /// Shared memory.
    pub shm: Offer,
    /// RDMA verbs.
    pub rdma: Offer,
    /// TCP.
    pub tcp: Offer,
}

/// What a rank tells the job.
pub struct Contact {
    pub endpoints: Endpoints,
    /// The same without what sets them apart from other ranks'. That is enough to choose a route.
    pub outline: Endpoints,
    /// Whether it finds more ranks on its machine than cores.
    pub is_crowded: bool,
}

/// What it is told in return.
#[derive(Debug, PartialEq, Eq)]
pub struct AddressBook {
    /// One for each rank.
    pub outlines: RunLength<Endpoints>,
    /// Those that it is to [start with](first_addresses).
    pub addresses: Vec<(Peer, Vec<u8>)>,
    /// Whether any rank of its host finds the machine crowded.
    pub is_crowded: bool,
}

impl Endpoints {
    /// The form in which they pass between ranks. Reasons are left to the outline, so that it fits any message.
    pub fn to_address(&self) -> Vec<u8> {
        let [shm, rdma, tcp] =
            [&self.shm, &self.rdma, &self.tcp].map(|it| it.clone().map_err(|_| String::new()));
        wire::encode_endpoints(Self { shm, rdma, tcp }).encode_to_vec()
    }

    pub fn from_address(address: &[u8]) -> Result<Self> {
        let endpoints = v1::Endpoints::decode(address).ok().and_then(wire::endpoints);
        endpoints.ok_or_else(|| error!(Other, "an address of {} bytes is malformed", address.len()))
    }
}

impl AddressBook {
    /// That of ranks who have told each other everything.
    pub fn of(all: &[Endpoints]) -> Self {
        let addresses = (0..).map(Peer).zip(all.iter().map(Endpoints::to_address)).collect();
        Self { outlines: all.iter().cloned().collect(), addresses, is_crowded: false }
    }
}

/// Whether a rank looks addresses up as it needs them.
pub fn has_lookups(members: &Members) -> bool {
    members.size() > LARGEST_IN_FULL
}

/// The ranks whose addresses this one has from the start.
pub fn first_addresses(members: &Members) -> Vec<Peer> {
    if !has_lookups(members) {
        return (0..members.size() as u32).map(Peer).collect();
    }
    let mut peers = fingers(members.me(), members.size());
    peers.extend(members.on_this_host().map(|(peer, _)| peer));
    peers.into_iter().collect()
}
