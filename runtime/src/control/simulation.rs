//! What a rank says to its coordinator, without the rank.

use std::time::Duration;

use farwin_engine::directory::{Descriptor, Directory, Flavor, Placement};
use farwin_engine::transport::{RemoteKey, TransportKind};
use farwin_engine::{ChunkId, Context, Peer, Result};

use super::{Contact, Endpoints, Joining, Member, Session};

const RANKS_ON_A_HOST: u32 = 32;

/// Joins a job and creates a window, with parts of the sizes that a rank on verbs sends. The rank
/// leaves when the result is called.
pub fn simulate_rank(
    coordinator: &str,
    token: &str,
    rank: u32,
    size: u32,
) -> Result<impl FnOnce() + Send + use<>> {
    let hostname = format!("node{:04}", rank / RANKS_ON_A_HOST);
    let (host, machine) = (format!("{hostname:60}"), format!("{hostname:54}"));
    let session = Session::join(Joining {
        coordinator: coordinator.into(),
        token: token.into(),
        job: "simulation".into(),
        origin: Default::default(),
        rank: Peer(rank),
        size,
        member: Member { host, machine, hostname, pid: rank },
        timeout: Duration::from_secs(60),
        patience: farwin_engine::time::Patience::Unlimited,
        tcp: Default::default(),
    })?;
    let sized = |byte| {
        let [shm, rdma, tcp] = [16, 56, 32].map(|len| Ok(vec![byte; len]));
        Endpoints { shm, rdma, tcp }
    };
    session.exchange_endpoints(Ok(Contact {
        endpoints: sized(rank as u8),
        outline: sized(0),
        is_crowded: false,
    }))?;

    let place = Placement { chunk: ChunkId(0), offset: 4096 };
    let descriptor = Descriptor {
        flavor: Flavor::Allocate,
        size: 1 << 20,
        disp_unit: 8,
        address: 0x7f00_0000_0000,
        memory: Some(place),
        control: Some(place),
        keys: vec![(TransportKind::Rdma, RemoteKey(vec![1; 16]))],
        nic_atomics: false,
        is_read_only: false,
    };
    let everyone = Vec::from_iter((0..size).map(Peer));
    session.exchange(Context { communicator: 0, lane: 1 }, &everyone, Ok(descriptor))?;
    session.finish();
    Ok(move || session.leave())
}
