//! A queue pair for a program that speaks plain verbs. This end only answers, so it needs no polling.

use farwin_engine::transport::{Access, Span};
use farwin_engine::{Result, auth, ensure, error};

use crate::Config;
use crate::endpoint::Endpoint;
use crate::nic::{Nic, mtu_bytes};
use crate::verbs::bindings::*;
use crate::verbs::{self, Capacity, Channel, CompletionQueue, Path, QueuePair, Registration};

/// Queue pair numbers and packet sequence numbers have this many bits.
const NUMBER_BITS: u32 = 24;

/// One end of a reliable connection.
#[derive(Clone, Copy, Debug)]
pub struct QueuePairAddress {
    /// The port's GID.
    pub gid: [u8; 16],
    /// The port's LID, on InfiniBand.
    pub lid: u16,
    /// The number of the queue pair.
    pub queue_pair: u32,
    /// The sequence number of the first packet that it sends.
    pub first_sequence: u32,
    /// The path MTU in bytes: what the port can do, or in an answer what was agreed.
    pub mtu: u32,
}

/// Exposes memory, in a protection domain of its own, to one remote queue pair until it is dropped.
pub struct PassiveQueuePair {
    _pair: QueuePair,
    registration: Registration,
    /// This end.
    pub address: QueuePairAddress,
    /// How many READs the other end may have under way.
    pub reads: u8,
}

impl PassiveQueuePair {
    /// Connects a new queue pair to `theirs`. The device's atomics are never allowed, since the
    /// window's are applied by the CPU.
    ///
    /// # Safety
    ///
    /// `memory` stays mapped and writable until the passive is dropped.
    pub unsafe fn open(
        config: &Config,
        theirs: QueuePairAddress,
        memory: Span,
        access: Access,
    ) -> Result<Self> {
        ensure!(memory.len > 0, Size, "a window of no bytes has no rkey");
        ensure!(
            (theirs.queue_pair | theirs.first_sequence) >> NUMBER_BITS == 0,
            Arg,
            "queue pair numbers and sequence numbers have {NUMBER_BITS} bits"
        );
        let their_mtu =
            (IBV_MTU_256..=IBV_MTU_4096).find(|&mtu| mtu_bytes(mtu) == theirs.mtu).ok_or_else(
                || error!(Arg, "an MTU is 256, 512, 1024, 2048 or 4096 bytes, not {}", theirs.mtu),
            )?;
        let access = match access {
            Access::Remote => {
                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ
            }
            Access::RemoteRead => IBV_ACCESS_REMOTE_READ,
            Access::Local => 0,
        };
        let opened = Nic::find(verbs::library()?, config, 1, |nic| {
            let failed = |cause| {
                error!(Other, "{} cannot connect to that queue pair: {cause}", nic.device.name)
            };
            let capacity = Capacity { sends: 1, receives: 1, inline: 0 };
            let channel = Channel::new(&nic.device).map_err(failed)?;
            let completions =
                CompletionQueue::new(&channel, capacity.completions()).map_err(failed)?;
            let pair = QueuePair::reliable(&completions, None, capacity, nic.port, access)
                .map_err(failed)?;

            let nonce @ [a, b, c, ..] = auth::nonce()?;
            let mine = Endpoint::new(&nic, pair.number, nonce, nic.attributes.max_msg_sz);
            let mut other = mine;
            (other.gid, other.lid) = (theirs.gid, theirs.lid);
            let path = Path {
                route: other.route_from(&nic),
                mtu: mine.mtu.min(their_mtu),
                reads: mine.reads,
                remote_number: theirs.queue_pair,
                remote_sequence: theirs.first_sequence,
                local_sequence: u32::from_le_bytes([a, b, c, 0]),
            };
            pair.connect(&path).map_err(failed)?;
            let address = QueuePairAddress {
                gid: mine.gid,
                lid: mine.lid,
                queue_pair: pair.number,
                first_sequence: path.local_sequence,
                mtu: mtu_bytes(path.mtu),
            };
            // SAFETY: the caller's promise.
            let registration = unsafe { Registration::new(&nic.device, memory, access) }?;
            Ok(Self { _pair: pair, registration, address, reads: path.reads })
        });
        opened.map(|mut all| all.remove(0))
    }

    /// The key to the memory.
    pub fn rkey(&self) -> u32 {
        self.registration.remote_key
    }
}
