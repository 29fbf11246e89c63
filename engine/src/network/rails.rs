//! The transports under a network, and the plan of the lanes that they give each pair.

use std::sync::Arc;

use super::journal::Spare;
use crate::transport::Transport;
use crate::{Peer, Result};

/// How many links may be connecting at once. A thousand ranks that all call one would otherwise
/// overflow its queues. Those that are slow to answer stop counting at the next tick.
pub(super) const DIALS: usize = 64;

/// One port of an adapter, or all of TCP.
pub struct Rail {
    pub transport: Box<dyn Transport>,
    /// Where a key has this rail's part.
    pub slot: usize,
}

/// A link on one of this rank's rails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LinkName {
    pub rail: usize,
    /// The rail's name for it: the peer, perhaps [on a stream](Peer::on_stream).
    pub name: Peer,
}

#[derive(Clone, PartialEq, Eq)]
pub struct LanePlan {
    pub link: LinkName,
    /// The slot of the peer's rail.
    pub slot: usize,
    /// A transfer is striped over the lanes that have the same.
    pub class: u32,
    /// For people: a device and its port, or an interface.
    pub device: Arc<str>,
}

/// How this rank reaches a peer. Both ends have the same lanes in the same order. Of each link's name
/// only the stream counts, so that many peers can have one plan.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Plan {
    /// The best first.
    pub lanes: Vec<LanePlan>,
    /// A link that carries nothing, and so shows when the peer's process has ended.
    pub lifeline: Option<LinkName>,
    /// Whether the first lane ends at the device that applies each end's atomics.
    pub has_atomics: bool,
    /// See [`Transport::device`].
    pub device: Option<Arc<str>>,
}

/// What the address of a peer comes to.
#[derive(Default)]
pub struct Introduction {
    pub plan: Plan,
    /// Each rail that reaches the peer, and its part of the address.
    pub addresses: Vec<(usize, Vec<u8>)>,
}

/// Reads the address of a peer.
pub type Planner = Box<dyn FnMut(Peer, &[u8]) -> Result<Introduction> + Send>;

pub struct Rails {
    pub all: Vec<Rail>,
    /// A bit for each rail that carries data, or may be about to.
    pub hot: u32,
    /// A bit for each rail that has been used since the last push.
    used: u32,
    dials_left: usize,
    /// For the journals. It is emptied at each tick.
    pub(super) spare: Spare,
}

impl LinkName {
    /// The link on the same rail and stream to `peer`.
    #[inline]
    pub(super) fn to(self, peer: Peer) -> Self {
        Self { name: peer.on_stream(self.name.stream()), ..self }
    }
}

impl Rails {
    pub fn new(all: Vec<Rail>) -> Self {
        assert!(all.len() <= u32::BITS as usize);
        Self { all, hot: 0, used: 0, dials_left: DIALS, spare: Spare::default() }
    }

    #[inline]
    pub fn of(&mut self, link: LinkName) -> &mut dyn Transport {
        self.used |= 1 << link.rail;
        &mut *self.all[link.rail].transport
    }

    #[inline]
    pub fn push(&mut self) {
        while self.used != 0 {
            self.all[self.used.trailing_zeros() as usize].transport.push();
            self.used &= self.used - 1;
        }
    }

    pub fn transports(&mut self) -> impl Iterator<Item = &mut dyn Transport> {
        self.all.iter_mut().map(|rail| &mut *rail.transport as &mut dyn Transport)
    }

    /// Starts to connect unless too many links are connecting, and says whether it did.
    pub fn dial(&mut self, link: LinkName) -> bool {
        let Some(left) = self.dials_left.checked_sub(1) else { return false };
        self.dials_left = left;
        self.of(link).connect(link.name);
        true
    }

    pub fn note_dials_ended(&mut self, count: usize) {
        self.dials_left = DIALS.min(self.dials_left.saturating_add(count));
    }
}
