//! One rail: the transport contract, over the simulated network.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, LazyLock};

use farwin_engine::transport::{
    Access, Atomic, Capabilities, Events, Pinned, Pinner, Post, Region, RegionId, Remote,
    RemoteKey, Span, Transport, TransportKind,
};
use farwin_engine::{Peer, Result};
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, eventfd};

use crate::fabric::{Ends, Shape};
use crate::network::{Delivery, Packet};
use crate::world::World;

/// A simulated rank sleeps on its clock, so nothing ever writes to this.
static NEVER: LazyLock<OwnedFd> =
    LazyLock::new(|| eventfd(0, EventfdFlags::CLOEXEC).expect("there is a descriptor to spare"));

pub struct Simulated {
    device: Arc<Device>,
    regions: FxHashMap<RegionId, Box<Registration>>,
}

#[derive(Clone)]
struct Device {
    world: Arc<World>,
    me: Peer,
    rail: usize,
}

/// The key works until this is dropped.
struct Registration(Device, u64);

impl Simulated {
    pub fn new(world: &Arc<World>, me: Peer, rail: usize) -> Self {
        let device = Arc::new(Device { world: world.clone(), me, rail });
        Self { device, regions: FxHashMap::default() }
    }

    fn post(&self, peer: Peer, packet: impl FnOnce() -> Packet) -> Post {
        let state = &mut *self.device.world.lock();
        state.network.post(state.now, self.ends(peer), packet)
    }

    fn ends(&self, to: Peer) -> Ends {
        Ends { rail: self.device.rail, from: self.device.me, to }
    }

    fn shape(&self) -> Shape {
        self.device.world.lock().network.fabric.rails[self.device.rail].clone()
    }
}

/// A key that is malformed names no region.
fn place(Remote { key, offset }: Remote<'_>) -> (u64, u64) {
    (key.try_into().map_or(0, u64::from_le_bytes), offset)
}

impl Transport for Simulated {
    fn kind(&self) -> TransportKind {
        self.shape().kind
    }

    fn capabilities(&mut self, _: Peer) -> Capabilities {
        self.shape().capabilities
    }

    fn completes_on_arrival(&self) -> bool {
        self.shape().is_verbs()
    }

    unsafe fn register(&mut self, memory: Span, access: Access) -> Result<Region> {
        // SAFETY: the caller's promise.
        unsafe { self.device.pin(memory, access) }.and_then(|pinned| self.adopt(pinned))
    }

    fn pinner(&self) -> Option<Arc<dyn Pinner>> {
        (self.kind() == TransportKind::Rdma).then(|| self.device.clone() as _)
    }

    fn adopt(&mut self, pinned: Pinned) -> Result<Region> {
        let registration: Box<Registration> =
            pinned.0.downcast().expect("this transport has pinned it");
        let id = RegionId(registration.1);
        self.regions.insert(id, registration);
        Ok(Region { id, key: RemoteKey(id.0.to_le_bytes().into()) })
    }

    fn deregister(&mut self, region: RegionId) -> Option<Box<dyn Send>> {
        self.regions.remove(&region).map(|registration| registration as _)
    }

    fn send(&mut self, peer: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        assert!((1..=self.capabilities(peer).message_limit).contains(&len));
        self.post(peer, || {
            let mut bytes = vec![0; len];
            fill(&mut bytes);
            Packet::Message(bytes)
        })
    }

    unsafe fn write(&mut self, peer: Peer, source: Span, to: Remote<'_>) -> Post {
        assert!(source.len > 0 && self.capabilities(peer).read_write);
        self.post(peer, || Packet::Write(source, place(to)))
    }

    unsafe fn read(&mut self, peer: Peer, destination: Span, from: Remote<'_>) -> Post {
        assert!(destination.len > 0 && self.capabilities(peer).read_write);
        self.post(peer, || Packet::Read(destination, place(from)))
    }

    unsafe fn atomic(
        &mut self,
        peer: Peer,
        atomic: Atomic,
        at: Remote<'_>,
        previous: *mut u64,
    ) -> Post {
        let previous = Span { start: previous.cast(), len: size_of::<u64>() };
        self.post(peer, || Packet::Atomic(atomic, previous, place(at)))
    }

    fn flush(&mut self, peer: Peer) -> Post {
        self.post(peer, || Packet::Flush)
    }

    fn push(&mut self) {}

    fn poll(&mut self, events: &mut dyn Events) -> bool {
        let network = &mut self.device.world.lock().network;
        let batch = network.rng.usize(1..=8);
        let next = || network.poll(self.device.me, self.device.rail);
        let found = Vec::from_iter(std::iter::from_fn(next).take(batch));
        for (peer, delivery) in &found {
            match delivery {
                Delivery::Message(bytes, _) => events.message(*peer, bytes),
                Delivery::Completed(count) => events.completed(*peer, *count),
                Delivery::Connected(_) => events.connected(*peer),
                Delivery::Broken => events.broken(*peer, "its simulated link has broken"),
                Delivery::Lost => events.lost(*peer, "its simulated link has ended"),
                Delivery::Room => {}
            }
        }
        !found.is_empty()
    }

    fn arm(&mut self) -> bool {
        !self.device.world.lock().network.has_work(self.device.me)
    }

    fn disarm(&mut self) {}

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![NEVER.as_fd()]
    }

    fn is_drained(&mut self) -> bool {
        self.device.world.lock().network.is_drained(self.device.me)
    }

    fn host_answers(&mut self, peer: Peer) -> bool {
        self.device.world.lock().network.is_up(peer)
    }

    fn close(&mut self, peer: Peer) {
        let state = &mut *self.device.world.lock();
        state.network.reset(state.now, self.ends(peer), true);
    }

    fn connect(&mut self, peer: Peer) {
        let state = &mut *self.device.world.lock();
        state.network.connect(state.now, self.ends(peer));
    }

    fn reset(&mut self, peer: Peer) {
        let state = &mut *self.device.world.lock();
        state.network.reset(state.now, self.ends(peer), false);
    }

    fn is_stalled(&mut self, peer: Peer) -> bool {
        let state = self.device.world.lock();
        state.network.is_stalled(state.now, self.ends(peer))
    }
}

impl Drop for Simulated {
    fn drop(&mut self) {
        let state = &mut *self.device.world.lock();
        state.network.leave(state.now, self.device.me);
    }
}

impl Pinner for Device {
    unsafe fn pin(&self, memory: Span, access: Access) -> Result<Pinned> {
        let number = self.world.lock().network.register(self.me, self.rail, memory, access);
        Ok(Pinned(Box::new(Registration(self.clone(), number))))
    }

    fn has_room_for_buffers(&self) -> bool {
        true
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.world.lock().network.deregister(self.0.me, self.1);
    }
}
