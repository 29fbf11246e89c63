//! The link between a guest's process and an owner's: a transport of their own, with its own key and
//! registrations, on which they are [`GUEST`] and [`OWNER`].
//!
//! Each window that the guest has open is a *channel*. A message follows its channel's number, and the
//! number alone is a farewell. An owner keeps a channel's key alive until the guest has said that,
//! since using a dead key would break the link for every other channel.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::Counts;
use crate::Peer;
use crate::blocks::Latch;
use crate::transport::{Capabilities, Events, Post, RegionId, Transport};

/// The two ends of a link.
pub const OWNER: Peer = Peer(0);
/// See [`OWNER`].
pub const GUEST: Peer = Peer(1);

const PREFIX: usize = size_of::<u32>();

pub(super) struct Link {
    pub transport: Box<dyn Transport>,
    /// The other end.
    pub far: Peer,
    pub capabilities: Capabilities,
    pub counts: Counts,
    pub channels: FxHashMap<u32, Channel>,
    /// The number of a guest's next channel.
    pub next_channel: u32,
    /// The farewells that have yet to be sent.
    farewells: Vec<u32>,
    /// The channels to which the other end has said farewell, and the count that must complete first.
    pub ending: Vec<(u32, u64)>,
    pub was_heard: bool,
    /// When a guest last gave this end something to do.
    pub served: Option<Instant>,
    /// The guest has missed a farewell, and has said nothing since.
    pub is_overdue: bool,
    /// Why it has ended, if it has.
    pub loss: Option<String>,
}

pub(super) struct Channel {
    /// An owner that has said farewell serves nobody on it.
    pub peer: Option<Peer>,
    pub stage: Stage,
    pub side: Side,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Open,
    /// This owner has withdrawn the window, and the guest may still be using it.
    Withdrawn,
    /// The other end has said farewell, so nothing more is posted.
    Ending,
    /// Nothing of it is under way, so the link can go on without it.
    Settled,
}

pub(super) enum Side {
    Guest(Arc<Latch>),
    Owner(Hosting),
}

/// What an owner keeps for a guest.
pub struct Hosting {
    /// The publication.
    pub export: u64,
    pub region: Option<RegionId>,
    /// Lets a neighbour copy by itself, for as long as it is served. It is dropped under the engine's lock.
    pub gate: Option<Box<dyn Send>>,
    /// Keeps the memory of a window that was withdrawn, until a guest that is late has said farewell.
    pub memory: Option<Arc<dyn Send + Sync>>,
}

impl Link {
    pub fn new(mut transport: Box<dyn Transport>, far: Peer) -> Self {
        let whole = transport.capabilities(far);
        Self {
            transport,
            far,
            capabilities: Capabilities { message_limit: whole.message_limit - PREFIX, ..whole },
            counts: Counts::default(),
            channels: FxHashMap::default(),
            next_channel: 0,
            farewells: Vec::new(),
            ending: Vec::new(),
            was_heard: false,
            served: None,
            is_overdue: false,
            loss: None,
        }
    }

    pub fn is_open(&self, channel: u32) -> bool {
        self.channels.get(&channel).is_some_and(|it| it.stage == Stage::Open)
    }

    pub fn send(&mut self, channel: u32, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        self.transport.send(self.far, PREFIX + len, &mut |out| {
            let (prefix, message) = out.split_at_mut(PREFIX);
            prefix.copy_from_slice(&channel.to_le_bytes());
            fill(message);
        })
    }

    pub fn say_farewell(&mut self, channel: u32) {
        self.farewells.push(channel);
        self.push();
    }

    pub fn push(&mut self) {
        self.send_farewells();
        self.transport.push();
    }

    /// They go before all else, or a busy channel would leave them no room.
    pub fn send_farewells(&mut self) {
        while let Some(&channel) = self.farewells.last()
            && self.send(channel, 0, &mut |_| {}) != Post::Full
        {
            self.farewells.pop();
        }
    }

    /// Has the transport report to `events`, with each channel's peer as the sender.
    pub fn ask(
        &mut self,
        events: &mut dyn Events,
        ask: impl FnOnce(&mut dyn Transport, &mut dyn Events) -> bool,
    ) -> bool {
        let Self {
            transport,
            far,
            counts,
            channels,
            farewells,
            ending,
            was_heard,
            is_overdue,
            loss,
            ..
        } = self;
        let farewells = (*far == OWNER).then_some(farewells);
        ask(
            &mut **transport,
            &mut Sorter {
                counts,
                channels,
                farewells,
                ending,
                was_heard,
                is_overdue,
                loss,
                events,
            },
        )
    }
}

struct Sorter<'a> {
    counts: &'a mut Counts,
    channels: &'a mut FxHashMap<u32, Channel>,
    /// Only a guest answers for a channel that it does not have.
    farewells: Option<&'a mut Vec<u32>>,
    ending: &'a mut Vec<(u32, u64)>,
    was_heard: &'a mut bool,
    is_overdue: &'a mut bool,
    loss: &'a mut Option<String>,
    events: &'a mut dyn Events,
}

impl Events for Sorter<'_> {
    fn message(&mut self, from: Peer, bytes: &[u8]) {
        let Some((number, message)) = bytes.split_first_chunk() else {
            return self.lost(from, "it sent a message for no window");
        };
        let number = u32::from_le_bytes(*number);
        *self.is_overdue = false;
        match (self.channels.get_mut(&number), &mut self.farewells) {
            (Some(Channel { stage: stage @ (Stage::Open | Stage::Withdrawn), .. }), _)
                if message.is_empty() =>
            {
                *stage = Stage::Ending;
                self.ending.push((number, self.counts.queued));
            }
            (Some(Channel { peer: Some(peer), stage: Stage::Open, .. }), _) => {
                self.events.message(*peer, message)
            }
            // The owner has admitted a guest that had given up. It asks again for as long as it waits.
            (None, Some(farewells)) if farewells.is_empty() => farewells.push(number),
            _ => {}
        }
    }

    fn heard(&mut self, _: Peer) {
        *self.was_heard = true;
    }

    fn completed(&mut self, _: Peer, count: usize) {
        self.counts.completed += count as u64;
    }

    fn lost(&mut self, _: Peer, cause: &str) {
        self.loss.get_or_insert_with(|| cause.to_owned());
    }
}
