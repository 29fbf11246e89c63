//! A *visit* is one opening of a named window. At each end the other is a peer, numbered after the
//! job's ranks, and reached by a channel of the [link](super::link) between the two processes.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Counts;
use super::link::{Channel, GUEST, Hosting, Link, OWNER, Side, Stage};
use super::links::{LinkId, Links};
use crate::blocks::Latch;
use crate::transport::{Capabilities, Events, Post, Transport};
use crate::{Peer, Result, ensure, error};

pub struct Visits {
    first: usize,
    slots: Vec<Slot>,
    links: Links,
    /// When a guest last gave this process something to do.
    served: Option<Instant>,
    /// What must not be dropped under the engine's lock.
    pub(super) garbage: Vec<Box<dyn Send>>,
}

/// The link that a visit is to take.
pub enum Way {
    /// The transport has met the other end, and nobody else.
    New(Box<dyn Transport>),
    Known(LinkId),
}

#[derive(Clone, Copy)]
enum Slot {
    Free,
    Linked {
        link: usize,
        channel: u32,
    },
    /// The channel is gone, with this count completed. A guest gives the number back by itself.
    Closed {
        completed: u64,
        is_kept: bool,
    },
}

impl Visits {
    pub fn new(ranks: usize, has_visits: bool) -> io::Result<Self> {
        let links = Links::new(has_visits)?;
        Ok(Self { first: ranks, slots: Vec::new(), links, served: None, garbage: Vec::new() })
    }

    pub fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        self.links.event_fd()
    }

    #[inline]
    pub fn includes(&self, peer: Peer) -> bool {
        peer.without_worker().index() >= self.first
    }

    #[inline]
    pub fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    pub fn has_link(&self, link: LinkId) -> bool {
        self.links.find(link).is_some()
    }

    pub fn transport(&mut self, link: LinkId) -> Option<&mut dyn Transport> {
        let index = self.links.find(link)?;
        Some(&mut *self.links[index].transport)
    }

    pub fn has_served_within(&self, time: Duration) -> bool {
        self.has_links() && self.served.is_some_and(|served| served.elapsed() < time)
    }

    /// Starts a visit by this process, and gives its channel too. There is none if the link has ended.
    pub(super) fn begin(
        &mut self,
        way: Way,
        latch: Arc<Latch>,
    ) -> Result<Option<(Peer, LinkId, u32)>> {
        let Some(link) = self.take(way, OWNER)? else { return Ok(None) };
        let channel = self.links[link].next_channel;
        let Some(next) = channel.checked_add(1) else { return Ok(None) };
        self.links[link].next_channel = next;
        Ok(Some((self.open(link, channel, Side::Guest(latch)), self.links.id(link), channel)))
    }

    /// Starts a visit to this process, once `host` has made ready on the link's transport. There is none
    /// if the link has ended.
    pub(super) fn admit(
        &mut self,
        mut way: Way,
        channel: u32,
        host: impl FnOnce(&mut dyn Transport) -> Result<Hosting>,
    ) -> Result<Option<(Peer, LinkId)>> {
        let hosting = match &mut way {
            Way::New(transport) => host(&mut **transport)?,
            Way::Known(id) => {
                let Some(link) = self.links.find(*id) else { return Ok(None) };
                let link = &mut self.links[link];
                ensure!(!link.channels.contains_key(&channel), Arg, "channel {channel} is in use");
                host(&mut *link.transport)?
            }
        };
        let Some(link) = self.take(way, GUEST)? else { return Ok(None) };
        Ok(Some((self.open(link, channel, Side::Owner(hosting)), self.links.id(link))))
    }

    /// Lets a later visit have the number of an owner that is closed.
    pub fn forget(&mut self, owner: Peer) {
        self.slots[owner.index() - self.first] = Slot::Free;
    }

    /// Has the closing of `owner` spare the link. Nothing is under way to it.
    pub fn settle(&mut self, owner: Peer) {
        if let Some((link, channel)) = self.place(owner) {
            self.links[link].channels.entry(channel).and_modify(|it| it.stage = Stage::Settled);
        }
    }

    /// That of the visit to `owner`, while it lasts.
    pub fn latch(&self, owner: Peer) -> Option<&Latch> {
        let (link, channel) = self.includes(owner).then(|| self.place(owner))??;
        match &self.links[link].channels.get(&channel)?.side {
            Side::Guest(latch) => Some(latch),
            Side::Owner(_) => None,
        }
    }

    /// Gives the guests of `export`, whose closing then starts a farewell.
    pub fn withdraw(&mut self, export: u64) -> Vec<Peer> {
        let mut guests = Vec::new();
        for link in self.links.indices() {
            for channel in self.links[link].channels.values_mut() {
                if channel.hosting(export).is_some() && channel.stage == Stage::Open {
                    channel.stage = Stage::Withdrawn;
                    guests.extend(channel.peer);
                }
            }
        }
        guests
    }

    /// If guests have yet to say farewell to `export`, for how long the busiest of their links has been idle.
    pub fn lingering(&self, export: u64) -> Option<Duration> {
        let idle = |link: &Link| link.served.map_or(Duration::MAX, |served| served.elapsed());
        self.links_to(export).map(idle).min()
    }

    /// Whether one of those guests is worth waiting for: it has not been silent since it missed a farewell.
    pub fn expects_farewell(&self, export: u64) -> bool {
        self.links_to(export).any(|link| !link.is_overdue)
    }

    /// Stops waiting for the guests of `export`. A link on which a key to it is alive ends, and this gives
    /// its other guests. A neighbour has no key, but may be in the middle of a copy, and is left `keep`.
    pub fn give_up(&mut self, export: u64, keep: Option<&Arc<dyn Send + Sync>>) -> Vec<Peer> {
        let mut keyed = Vec::new();
        for link in self.links.indices() {
            let Link { channels, is_overdue, .. } = &mut self.links[link];
            for Channel { side, .. } in channels.values_mut() {
                match side {
                    Side::Owner(hosting) if hosting.export == export => match hosting.region {
                        Some(_) => keyed.push(link),
                        None => (hosting.memory, *is_overdue) = (keep.cloned(), true),
                    },
                    Side::Owner(_) | Side::Guest(_) => {}
                }
            }
        }
        keyed.dedup();
        keyed.into_iter().flat_map(|link| self.shut(link, "it was withdrawn")).collect()
    }

    /// As [`Transport::close`]. Unless the visit is settled or withdrawn, that takes its link, and this
    /// gives the link's other peers.
    pub(super) fn close(&mut self, peer: Peer, cause: &str) -> Vec<Peer> {
        let mut others = Vec::new();
        if let Some((link, number)) = self.place(peer) {
            let channel = self.links[link].channels.get_mut(&number).expect("it is linked");
            match (channel.stage, &mut channel.side) {
                (Stage::Withdrawn, Side::Owner(hosting)) => {
                    (channel.peer, hosting.gate) = (None, None);
                    self.slots[peer.index() - self.first] = Slot::Free;
                    self.links.touch(link).say_farewell(number);
                }
                (Stage::Settled, _) => self.end(link, number, cause),
                _ => others = self.shut(link, cause),
            }
        }
        let slot = &mut self.slots[peer.index() - self.first];
        if matches!(slot, Slot::Closed { is_kept: false, .. }) {
            *slot = Slot::Free;
        }
        others.retain(|&other| other != peer);
        others
    }

    pub(super) fn close_all(&mut self) {
        for link in self.links.indices() {
            self.shut(link, "this process has left its job");
        }
        self.garbage.clear();
    }

    pub(super) fn capabilities(&self, peer: Peer) -> Option<Capabilities> {
        Some(self.links[self.place(peer)?.0].capabilities)
    }

    pub(super) fn routed(&mut self, peer: Peer) -> Option<&mut dyn Transport> {
        let (link, _) = self.place(peer)?;
        Some(&mut *self.links[link].transport)
    }

    #[inline(never)]
    pub(super) fn send(&mut self, peer: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        match self.place(peer) {
            Some((link, channel)) if self.links[link].is_open(channel) => {
                self.links.touch(link).send(channel, len, fill)
            }
            _ => Post::Full,
        }
    }

    /// What to post a transfer on, unless the visit is ending.
    #[inline(never)]
    pub(super) fn carrier(&mut self, peer: Peer) -> Option<(&mut dyn Transport, &mut Counts)> {
        let (link, _) = self.place(peer).filter(|&(link, it)| self.links[link].is_open(it))?;
        let Link { transport, counts, .. } = self.links.touch(link);
        Some((&mut **transport, counts))
    }

    /// How many of the transfers on the link of `peer` have completed.
    #[inline(never)]
    pub fn completed(&self, peer: Peer) -> u64 {
        match peer.index().checked_sub(self.first).and_then(|index| self.slots.get(index)) {
            Some(&Slot::Linked { link, .. }) => self.links[link].counts.completed,
            Some(&Slot::Closed { completed, .. }) => completed,
            Some(Slot::Free) | None => 0,
        }
    }

    pub(super) fn host_answers(&mut self, peer: Peer) -> bool {
        self.place(peer).is_some_and(|(link, _)| {
            let Link { transport, far, .. } = &mut self.links[link];
            transport.host_answers(*far)
        })
    }

    #[inline]
    pub(super) fn push(&mut self) {
        self.links.push();
    }

    pub(super) fn poll(&mut self, events: &mut dyn Events) -> bool {
        self.links.look();
        let mut worked = false;
        // Backwards, because a link that ends leaves the list.
        for position in (0..self.links.lively.len()).rev() {
            let link = self.links.lively[position];
            let has_worked = self.links[link].ask(events, |transport, it| transport.poll(it));
            self.links.note_poll(link, has_worked);
            if has_worked && self.links[link].far == GUEST {
                self.served = Some(Instant::now());
                self.links[link].served = self.served;
            }
            worked |= has_worked | self.conclude(link, events);
        }
        self.links.rest_the_idle();
        worked
    }

    /// As [`Transport::tick`].
    pub(super) fn tick(&mut self, passed: Duration, events: &mut dyn Events) -> bool {
        let mut worked = false;
        for index in self.links.indices() {
            let link = &mut self.links[index];
            worked |= link.ask(events, |transport, it| transport.tick(passed, it));
            if std::mem::take(&mut link.was_heard) {
                link.channels.values().filter_map(|it| it.peer).for_each(|it| events.heard(it));
            }
            worked |= self.conclude(index, events);
        }
        worked
    }

    pub(super) fn arm(&mut self) -> bool {
        self.links.arm()
    }

    pub(super) fn disarm(&mut self) {
        self.links.disarm();
    }

    fn links_to(&self, export: u64) -> impl Iterator<Item = &Link> {
        let links = self.links.indices().into_iter().map(|index| &self.links[index]);
        links.filter(move |link| link.channels.values().any(|it| it.hosting(export).is_some()))
    }

    fn take(&mut self, way: Way, far: Peer) -> Result<Option<usize>> {
        match way {
            Way::New(transport) => (self.links.add(Link::new(transport, far)).map(Some))
                .map_err(|cause| error!(NoMem, "cannot take another link: {cause}")),
            Way::Known(link) => Ok(self.links.find(link)),
        }
    }

    fn open(&mut self, link: usize, channel: u32, side: Side) -> Peer {
        let free = self.slots.iter().position(|slot| matches!(slot, Slot::Free));
        let index = free.unwrap_or(self.slots.len());
        self.slots.resize(self.slots.len().max(index + 1), Slot::Free);
        self.slots[index] = Slot::Linked { link, channel };
        let peer = Peer((self.first + index) as u32);
        let opened = Channel { peer: Some(peer), stage: Stage::Open, side };
        self.links[link].channels.insert(channel, opened);
        peer
    }

    fn place(&self, peer: Peer) -> Option<(usize, u32)> {
        match self.slots[peer.index() - self.first] {
            Slot::Linked { link, channel } => Some((link, channel)),
            Slot::Free | Slot::Closed { .. } => None,
        }
    }

    /// Reports the loss of a link, or those of its channels that have ended. Says whether it did.
    fn conclude(&mut self, index: usize, events: &mut dyn Events) -> bool {
        let link = &mut self.links[index];
        if let Some(cause) = link.loss.take() {
            self.shut(index, &cause).into_iter().for_each(|peer| events.lost(peer, &cause));
            return true;
        }
        if link.ending.is_empty() {
            return false;
        }
        let completed = link.counts.completed;
        let ended = Vec::from_iter(link.ending.extract_if(.., |(_, last)| *last <= completed));
        let cause = if link.far == OWNER { "it was withdrawn" } else { "it has closed the window" };
        let id = self.links.id(index);
        for &(number, _) in &ended {
            let channel =
                self.links.find(id).and_then(|it| self.links[it].channels.get_mut(&number));
            match channel {
                Some(Channel { peer: Some(peer), stage, .. }) => {
                    *stage = Stage::Settled;
                    events.lost(*peer, cause);
                }
                Some(_) => self.end(index, number, cause),
                None => {}
            }
        }
        !ended.is_empty()
    }

    /// Ends a channel that is not in use, and with the last one its link.
    fn end(&mut self, index: usize, number: u32, cause: &str) {
        let link = self.links.touch(index);
        let Some(channel) = link.channels.remove(&number) else { return };
        if let Side::Owner(Hosting { region: Some(region), .. }) = channel.side {
            let pinned = link.transport.deregister(region);
            // The key must be dead at once, unless its queue pair is about to be.
            self.garbage.extend(pinned.filter(|_| link.channels.is_empty()));
        }
        let completed = link.counts.completed;
        self.bury(channel, completed, cause);
        let link = &mut self.links[index];
        if link.far == OWNER {
            link.say_farewell(number);
        }
        if link.channels.is_empty() {
            self.shut(index, cause);
        }
    }

    /// Ends a link, and gives its peers.
    fn shut(&mut self, index: usize, cause: &str) -> Vec<Peer> {
        let Link { mut transport, far, channels, counts, .. } = self.links.remove(index);
        let peers = channels.values().filter_map(|channel| channel.peer).collect();
        // The other end takes the end of the link to mean that no copy is running here.
        channels.into_values().for_each(|channel| self.bury(channel, counts.completed, cause));
        transport.close(far);
        self.garbage.insert(0, Box::new(transport));
        peers
    }

    fn bury(&mut self, Channel { peer, side, .. }: Channel, completed: u64, cause: &str) {
        if let Some(peer) = peer {
            let is_kept = matches!(side, Side::Guest(_));
            self.slots[peer.index() - self.first] = Slot::Closed { completed, is_kept };
        }
        match side {
            Side::Guest(latch) => {
                self.garbage.extend(latch.close(cause).map(|it| Box::new(it) as _))
            }
            Side::Owner(Hosting { memory, .. }) => {
                self.garbage.extend(memory.map(|it| Box::new(it) as _))
            }
        }
    }
}

impl Channel {
    fn hosting(&self, export: u64) -> Option<&Hosting> {
        match &self.side {
            Side::Owner(hosting) if hosting.export == export => Some(hosting),
            Side::Owner(_) | Side::Guest(_) => None,
        }
    }
}
