//! A link is not a peer. The network makes one transport of several *rails*, whose links may break
//! and come back. On it every message and transfer takes effect once and in order, whatever the links
//! do, and only an atomic that was at a device during a break can fail.
//!
//! Each peer has an `endpoint` with a `lane` on each path. Its `flow` keeps what may have to be sent
//! again. Nothing here does I/O or reads a clock, so the simulator runs all of it.

mod endpoint;
mod endpoints;
mod flow;
mod journal;
mod key;
mod lane;
pub(crate) mod packet;
mod rails;
mod registry;
#[cfg(test)]
mod tests;
mod transfer;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

pub use rails::{Introduction, LanePlan, LinkName, Plan, Planner, Rail};

use self::endpoint::Endpoint;
use self::endpoints::Endpoints;
use self::flow::{Flow, Wires};
use self::rails::Rails;
use self::registry::{Devices, Registry};
use self::transfer::Verb;
use crate::transport::{
    Access, Atomic, Capabilities, Detour, Events, LAST_POLLS, Pinned, Pinner, Post, Region,
    RegionId, Remote, Span, Transport, TransportKind,
};
use crate::{Peer, Result, RunLength};

/// A look at a socket is a system call, so a rail that carries nothing is polled this seldom.
const COLD_PERIOD: u32 = 128;
/// A shorter detour is not worth a word: the best lane may only have been slow to connect.
const NOTABLE_DETOUR: Duration = Duration::from_secs(1);

pub struct Network {
    // Declared first, so that they end before the bytes that they are sending.
    rails: Rails,
    endpoints: Endpoints,
    registry: Registry,
    pinner: Option<Arc<dyn Pinner>>,
    /// How many polls are to pass before the cold rails have a turn.
    until_cold: u32,
    on_detour: Option<fn(Peer, Peer, &Detour)>,
}

impl Network {
    /// `plans` has one for each rank, with no lanes if this does not reach it. `on_detour` is told of
    /// this rank's first, with this rank and the peer.
    pub fn new(
        me: Peer,
        rails: Vec<Rail>,
        plans: RunLength<Plan>,
        on_detour: fn(Peer, Peer, &Detour),
    ) -> Self {
        Self {
            pinner: Devices::of(&rails),
            rails: Rails::new(rails),
            endpoints: Endpoints::new(me, plans),
            registry: Registry::default(),
            until_cold: 0,
            on_detour: Some(on_detour),
        }
    }

    /// Has each peer [met](Transport::meet) before it is used. Its plan so far only says what it will be able to do.
    #[must_use]
    pub fn with_planner(mut self, planner: Planner) -> Self {
        self.endpoints.planner = Some(planner);
        self
    }

    /// Posts if the pair can send, and otherwise sees that it will be able to.
    #[inline(always)]
    fn post(&mut self, peer: Peer, post: impl FnOnce(&mut Flow, &mut Wires<'_>) -> Post) -> Post {
        let Some(endpoint) = self.endpoints.touch(peer) else { return Post::Full };
        let Some((flow, mut wires)) = endpoint.flowing(&mut self.rails) else {
            endpoint.advance(&mut self.rails);
            return Post::Full;
        };
        let (was_striped, post) = (flow.is_striped, post(flow, &mut wires));
        if flow.is_striped != was_striped {
            endpoint.unsettle();
        }
        post
    }

    #[inline(always)]
    fn poll_rails(&mut self, which: u32, events: &mut dyn Events) -> bool {
        self.ask_rails(which, events, |rail, arrivals| rail.poll(arrivals))
    }

    /// One that has something may have more, and so has the next turn too.
    #[inline(never)]
    fn poll_cold_rails(&mut self, cold: u32, events: &mut dyn Events) -> bool {
        let worked = self.poll_rails(cold, events);
        self.until_cold = if worked { 0 } else { COLD_PERIOD };
        worked
    }

    /// Asks the rails whose bits are set for their news, and says whether any had some.
    #[inline(always)]
    fn ask_rails(
        &mut self,
        which: u32,
        events: &mut dyn Events,
        ask: impl Fn(&mut dyn Transport, &mut dyn Events) -> bool,
    ) -> bool {
        let (mut worked, mut dials) = (false, 0);
        for (rail, Rail { transport, .. }) in self.rails.all.iter_mut().enumerate() {
            if which >> rail & 1 == 1 {
                let endpoints = &mut self.endpoints;
                worked |= ask(
                    &mut **transport,
                    &mut Arrivals { rail, endpoints, dials: &mut dials, events },
                );
            }
        }
        if dials > 0 {
            self.rails.note_dials_ended(dials);
        }
        worked
    }

    /// Tells the engine what has ended, and says whether anything has.
    #[inline(always)]
    fn report(&mut self, events: &mut dyn Events) -> bool {
        let (mut has_news, mut is_interrupted) = (false, false);
        for &peer in &self.endpoints.busy {
            if let Some(endpoint) = &mut self.endpoints.slots[peer].endpoint {
                is_interrupted |= endpoint.is_interrupted();
                has_news |= endpoint.flow.report(peer, &endpoint.lanes, events);
            }
        }
        if is_interrupted {
            self.interrupt(events);
        }
        has_news | is_interrupted
    }

    #[cold]
    fn interrupt(&mut self, events: &mut dyn Events) {
        // A peer's last words may be on another lane than the one that shows its end.
        for _ in 0..LAST_POLLS {
            if !self.poll_rails(self.rails.hot, events) {
                break;
            }
        }
        for peer in self.endpoints.busy.clone() {
            let Some(endpoint) = &mut self.endpoints.slots[peer].endpoint else { continue };
            if endpoint.verdict.is_none() {
                endpoint.interrupt(&mut self.rails);
            }
            endpoint.flow.report(peer, &endpoint.lanes, events);
            if let Some(cause) = endpoint.verdict.take() {
                self.close(peer);
                events.lost(peer, &cause);
            }
        }
    }
}

impl Transport for Network {
    fn kind(&self) -> TransportKind {
        self.rails.all.last().map_or(TransportKind::Tcp, |rail| rail.transport.kind())
    }

    fn carries(&self, kind: TransportKind) -> bool {
        self.rails.all.iter().any(|rail| rail.transport.kind() == kind)
    }

    /// What every lane can do, and the atomics and sizes of the best.
    fn capabilities(&mut self, peer: Peer) -> Capabilities {
        let plan = self.endpoints.plan(peer);
        let links = plan.lanes.iter().map(|lane| lane.link.to(peer));
        let each = links.map(|link| self.rails.of(link).capabilities(link.name));
        let common = each.reduce(|best, other| Capabilities {
            message_limit: best.message_limit.min(other.message_limit),
            read_write: best.read_write && other.read_write,
            ..best
        });
        common.map_or(Capabilities::LEAST, |common| Capabilities {
            message_limit: common.message_limit.min(u16::MAX.into())
                - packet::HEADER
                - journal::PREFIX,
            atomics: common.atomics && plan.has_atomics,
            ..common
        })
    }

    fn meet(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        self.endpoints.meet(peer, address, &mut self.rails)
    }

    fn has_met(&mut self, peer: Peer) -> bool {
        self.endpoints.has_met(peer)
    }

    fn take_unmet(&mut self) -> Option<Peer> {
        self.endpoints.unmet.pop_front()
    }

    fn device(&self, peer: Peer) -> Option<Arc<str>> {
        self.endpoints.plan(peer).device.clone()
    }

    unsafe fn register(&mut self, memory: Span, access: Access) -> Result<Region> {
        // SAFETY: the caller's promise.
        unsafe { self.registry.register(&mut self.rails, memory, access) }
    }

    fn pinner(&self) -> Option<Arc<dyn Pinner>> {
        self.pinner.clone()
    }

    fn adopt(&mut self, pinned: Pinned) -> Result<Region> {
        self.registry.adopt(&mut self.rails, pinned)
    }

    fn deregister(&mut self, region: RegionId) -> Option<Box<dyn Send>> {
        self.registry.remove(&mut self.rails, region)
    }

    fn send(&mut self, peer: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        self.post(peer, |flow, wires| flow.send(wires, len, fill))
    }

    unsafe fn write(&mut self, peer: Peer, source: Span, to: Remote<'_>) -> Post {
        // SAFETY: the caller's promise, and the rails are closed with the endpoint.
        self.post(peer, |flow, wires| unsafe { flow.transfer(wires, Verb::Write, source, to) })
    }

    unsafe fn read(&mut self, peer: Peer, destination: Span, from: Remote<'_>) -> Post {
        // SAFETY: as for `write`.
        self.post(peer, |flow, wires| unsafe {
            flow.transfer(wires, Verb::Read, destination, from)
        })
    }

    /// Atomics are atomic only within one device, so they wait for the first lane.
    unsafe fn atomic(
        &mut self,
        peer: Peer,
        atomic: Atomic,
        at: Remote<'_>,
        previous: *mut u64,
    ) -> Post {
        if let Some(post) = self.endpoints.touch(peer).and_then(Endpoint::refuse_atomic) {
            return post;
        }
        self.post(peer, |flow, wires| match wires.main {
            // SAFETY: as for `write`.
            0 => unsafe { flow.atomic(wires, atomic, at, previous) },
            _ => Post::Full,
        })
    }

    fn flush(&mut self, peer: Peer) -> Post {
        match self
            .endpoints
            .get(peer)
            .map_or_else(|| self.endpoints.is_closed(peer), Endpoint::has_begun)
        {
            true => self.post(peer, Flow::flush),
            // Nothing has been written, which is no reason to connect.
            false => Post::Done,
        }
    }

    #[inline]
    fn push(&mut self) {
        let Endpoints { slots, busy, .. } = &mut self.endpoints;
        // Only an endpoint posts to a rail.
        if busy.is_empty() {
            return;
        }
        crate::sift(busy, |peer| {
            slots[peer].endpoint.as_mut().is_some_and(|endpoint| {
                endpoint.is_busy =
                    endpoint.advance(&mut self.rails) | endpoint.flow.has_news(&endpoint.lanes);
                endpoint.is_busy
            })
        });
        self.rails.push();
    }

    fn poll(&mut self, events: &mut dyn Events) -> bool {
        let hot = self.rails.hot;
        let mut worked = self.poll_rails(hot, events);
        self.until_cold = self.until_cold.saturating_sub(1);
        if self.until_cold == 0 || hot == 0 {
            worked |= self.poll_cold_rails(!hot, events);
        }
        worked | self.report(events)
    }

    fn tick(&mut self, passed: Duration, events: &mut dyn Events) -> bool {
        self.rails.note_dials_ended(usize::MAX);
        (self.rails.hot, self.rails.spare) = Default::default();
        self.ask_rails(u32::MAX, events, |rail, arrivals| rail.tick(passed, arrivals));
        for index in 0..self.endpoints.open.len() {
            let (me, peer) = (self.endpoints.me, self.endpoints.open[index]);
            let Some(endpoint) = self.endpoints.touch(peer) else { continue };
            endpoint.let_time_pass(passed, &mut self.rails);
            self.rails.hot |= endpoint.hot_rails();
            if endpoint.detoured() >= NOTABLE_DETOUR
                && let Some(detour) = endpoint.detour(&mut self.rails).filter(|it| it.is_carrying)
                && let Some(on_detour) = self.on_detour.take()
            {
                on_detour(me, peer, &detour);
            }
        }
        let has_news = self.report(events);
        self.push();
        has_news
    }

    fn arm(&mut self) -> bool {
        self.push();
        let has_news =
            |&peer| self.endpoints.get(peer).is_some_and(|it| it.flow.has_news(&it.lanes));
        let is_quiet = !self.endpoints.busy.iter().any(has_news);
        self.rails.transports().fold(is_quiet, |is_quiet, rail| rail.arm() && is_quiet)
    }

    fn disarm(&mut self) {
        self.until_cold = 0;
        self.rails.transports().for_each(Transport::disarm);
    }

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        self.rails.all.iter().flat_map(|rail| rail.transport.event_fds()).collect()
    }

    fn is_drained(&mut self) -> bool {
        self.endpoints
            .open
            .iter()
            .filter_map(|&peer| self.endpoints.get(peer))
            .all(Endpoint::is_drained)
            && self.rails.transports().all(Transport::is_drained)
    }

    fn host_answers(&mut self, peer: Peer) -> bool {
        self.endpoints.get(peer).is_some_and(|endpoint| endpoint.host_answers(&mut self.rails))
    }

    fn detour(&mut self, peer: Peer) -> Option<Detour> {
        self.endpoints.get(peer)?.detour(&mut self.rails)
    }

    fn close(&mut self, peer: Peer) {
        self.endpoints.close(peer, &mut self.rails);
    }
}

/// Takes what one rail finds to the endpoints.
struct Arrivals<'a> {
    rail: usize,
    endpoints: &'a mut Endpoints,
    /// How many links have connected, or failed to.
    dials: &'a mut usize,
    events: &'a mut dyn Events,
}

impl Arrivals<'_> {
    #[inline(always)]
    fn with(&mut self, name: Peer, act: impl FnOnce(&mut Endpoint, LinkName, &mut dyn Events)) {
        if let Some(endpoint) = self.endpoints.touch(name.without_stream()) {
            act(endpoint, LinkName { rail: self.rail, name }, self.events);
        }
    }
}

impl Events for Arrivals<'_> {
    fn message(&mut self, from: Peer, bytes: &[u8]) {
        self.with(from, |endpoint, link, events| endpoint.on_packet(link, bytes, events));
    }

    fn heard(&mut self, from: Peer) {
        self.events.heard(from.without_stream());
    }

    fn completed(&mut self, name: Peer, count: usize) {
        self.with(name, |endpoint, link, _| endpoint.on_completed(link, count));
    }

    fn connected(&mut self, name: Peer) {
        *self.dials += 1;
        self.with(name, |endpoint, link, _| endpoint.on_connected(link));
    }

    fn broken(&mut self, name: Peer, cause: &str) {
        *self.dials += 1;
        self.with(name, |endpoint, link, _| endpoint.on_broken(link, cause));
    }

    fn lost(&mut self, name: Peer, cause: &str) {
        if self.endpoints.needs_address(name.without_stream()) {
            return self.events.lost(name.without_stream(), cause);
        }
        self.with(name, |endpoint, _, _| _ = endpoint.verdict.get_or_insert_with(|| cause.into()));
    }
}
