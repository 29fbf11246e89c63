//! The memory that the engine has registered, and which of it holds a given buffer.

mod key;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use farwin_core::Result;
use farwin_core::transport::{Access, Region, RegionId, RemoteKey, Span};
use rustix::process::{Resource, getrlimit};

use self::key::Layout;
pub use self::key::{Target, locate};
use crate::nic::Nic;
use crate::verbs::bindings::{IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ, ibv_access_flags};
use crate::verbs::{Device, Registration};

/// The registration that holds the start of a buffer.
#[derive(Clone, Copy)]
pub struct Cover {
    pub region: RegionId,
    pub local_key: u32,
    /// How many bytes it holds from there on.
    pub reach: usize,
}

/// Registrations whose lengths have the same highest bit, by start and region. They may overlap,
/// and their like size is what keeps a backward search short.
type SizeClass = BTreeMap<(usize, u64), (usize, Registration)>;

pub struct Regions {
    device: Arc<Device>,
    remote_access: ibv_access_flags,
    stride: u64,
    pins_buffers: bool,
    segments: HashMap<RegionId, Vec<Span>>,
    classes: BTreeMap<u32, SizeClass>,
    next_id: u64,
}

impl Regions {
    /// `max_registration` is at least 8.
    pub fn new(nic: &Nic, max_registration: u64) -> Self {
        Self {
            device: nic.device.clone(),
            remote_access: nic.remote_access(),
            stride: max_registration & !7,
            // An adapter's firmware is slow to register, and it sends while the CPU copies. Under a
            // limit on locked memory, a passing buffer could take the room that a window needs.
            pins_buffers: nic.choice.is_software && getrlimit(Resource::Memlock).current.is_none(),
            segments: HashMap::new(),
            classes: BTreeMap::new(),
            next_id: 0,
        }
    }

    /// # Safety
    ///
    /// `memory` stays mapped and writable until it is removed or `self` is dropped.
    pub unsafe fn add(&mut self, memory: Span, access: Access) -> Result<Region> {
        let flags = match access {
            Access::Local => IBV_ACCESS_LOCAL_WRITE,
            Access::Remote => self.remote_access,
            Access::RemoteRead => IBV_ACCESS_REMOTE_READ,
        };
        let layout =
            Layout { start: memory.start as u64, len: memory.len as u64, stride: self.stride };
        let (mut made, mut offset) = (Vec::new(), 0);
        while let Some((_, len)) = layout.segment(offset) {
            let span =
                Span { start: memory.start.wrapping_add(offset as usize), len: len as usize };
            // SAFETY: the span is part of `memory`, and the registration ends with the region.
            made.push((span, unsafe { Registration::new(&self.device, span, flags) }?));
            offset += len;
        }

        let id = RegionId(self.next_id);
        self.next_id += 1;
        let rkeys: Vec<_> = made.iter().map(|(_, registration)| registration.remote_key).collect();
        self.segments.insert(id, made.iter().map(|(span, _)| *span).collect());
        for (span, registration) in made {
            let class = self.classes.entry(span.len.ilog2()).or_default();
            class.insert((span.start.addr(), id.0), (span.len, registration));
        }
        let key = match access {
            Access::Local => RemoteKey::default(),
            Access::Remote | Access::RemoteRead => layout.key(&rkeys),
        };
        Ok(Region { id, key })
    }

    /// Registers a buffer for one request, where that is cheaper than copying it.
    ///
    /// # Safety
    ///
    /// `buffer` stays mapped, and writable if it `is_filled`, until the answer is dropped.
    pub unsafe fn pin(&self, buffer: Span, is_filled: bool) -> Option<Registration> {
        let access = if is_filled { IBV_ACCESS_LOCAL_WRITE } else { 0 };
        let is_worth_it = self.pins_buffers && buffer.len as u64 <= self.stride;
        // SAFETY: the caller's promise.
        is_worth_it.then(|| unsafe { Registration::new(&self.device, buffer, access) })?.ok()
    }

    /// Hides a region from [`cover`](Self::cover). Its keys live until the answer is dropped.
    pub fn remove(&mut self, region: RegionId) -> Vec<Registration> {
        let spans = self.segments.remove(&region).unwrap_or_default();
        let take = |span: Span| {
            let class = self.classes.get_mut(&span.len.ilog2())?;
            Some(class.remove(&(span.start.addr(), region.0))?.1)
        };
        let registrations = spans.into_iter().filter_map(take).collect();
        self.classes.retain(|_, class| !class.is_empty());
        registrations
    }

    /// Finds a registration that holds `address`. The largest wins: that is the pool's, which
    /// outlives the windows inside it.
    pub fn cover(&self, address: usize) -> Option<Cover> {
        self.classes.iter().rev().find_map(|(&bit, class)| {
            let nearest_first = class.range(..=(address, u64::MAX)).rev();
            let mut in_range =
                nearest_first.take_while(|((start, _), _)| (address - start) >> bit < 2);
            in_range.find_map(|(&(start, id), (len, registration))| {
                let reach = len.checked_sub(address - start).filter(|&reach| reach > 0)?;
                Some(Cover { region: RegionId(id), local_key: registration.local_key, reach })
            })
        })
    }
}
