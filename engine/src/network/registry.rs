//! Memory that is registered with several rails at once.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::key;
use super::rails::{Rail, Rails};
use crate::Result;
use crate::transport::{Access, Pinned, Pinner, Region, RegionId, RemoteKey, Span};

#[derive(Default)]
pub struct Registry {
    /// Each region's rails, and its name on them.
    regions: FxHashMap<RegionId, SmallVec<[(usize, RegionId); 2]>>,
    last: u64,
}

/// Pins memory for every device or for none, since any of them may have to carry any transfer.
pub struct Devices(Vec<(usize, Arc<dyn Pinner>)>);

struct Pages {
    memory: Span,
    access: Access,
    pinned: Vec<(usize, Pinned)>,
}

impl Devices {
    pub fn of(rails: &[Rail]) -> Option<Arc<dyn Pinner>> {
        let pinner = |(index, rail): (usize, &Rail)| Some((index, rail.transport.pinner()?));
        let devices = Vec::from_iter(rails.iter().enumerate().filter_map(pinner));
        (!devices.is_empty()).then(|| Arc::new(Self(devices)) as _)
    }
}

impl Pinner for Devices {
    unsafe fn pin(&self, memory: Span, access: Access) -> Result<Pinned> {
        let pin = |(rail, device): &(usize, Arc<dyn Pinner>)| {
            // SAFETY: the caller's promise.
            Ok((*rail, unsafe { device.pin(memory, access) }?))
        };
        let pinned = self.0.iter().map(pin).collect::<Result<_>>()?;
        Ok(Pinned(Box::new(Pages { memory, access, pinned })))
    }

    fn has_room_for_buffers(&self) -> bool {
        self.0.iter().all(|(_, device)| device.has_room_for_buffers())
    }
}

impl Registry {
    /// Peers reach the region only over the rails that need no pinning.
    ///
    /// # Safety
    ///
    /// As for [`Transport::register`](crate::transport::Transport::register).
    pub unsafe fn register(
        &mut self,
        rails: &mut Rails,
        memory: Span,
        access: Access,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        unsafe { self.add(rails, Pages { memory, access, pinned: Vec::new() }) }
    }

    pub fn adopt(&mut self, rails: &mut Rails, pinned: Pinned) -> Result<Region> {
        let pages = *pinned.0.downcast().expect("this network has pinned it");
        // SAFETY: the promise that was made when it was pinned.
        unsafe { self.add(rails, pages) }
    }

    pub fn remove(&mut self, rails: &mut Rails, region: RegionId) -> Option<Box<dyn Send>> {
        let parts = self.regions.remove(&region)?.into_iter();
        let pinned =
            Vec::from_iter(parts.filter_map(|(rail, id)| rails.all[rail].transport.deregister(id)));
        (!pinned.is_empty()).then(|| Box::new(pinned) as _)
    }

    /// # Safety
    ///
    /// As for [`register`](Self::register).
    unsafe fn add(
        &mut self,
        rails: &mut Rails,
        Pages { memory, access, pinned }: Pages,
    ) -> Result<Region> {
        self.last += 1;
        let (id, mut keys) = (RegionId(self.last), SmallVec::<[(usize, RemoteKey); 2]>::new());
        let (parts, mut pinned) =
            (self.regions.entry(id).or_default(), pinned.into_iter().peekable());
        let added =
            rails.all.iter_mut().enumerate().try_for_each(|(index, Rail { transport, slot })| {
                let region = match pinned.next_if(|(rail, _)| *rail == index) {
                    Some((_, pages)) => transport.adopt(pages)?,
                    None if access != Access::Local && transport.pinner().is_some() => {
                        return Ok(());
                    }
                    // SAFETY: the caller's promise.
                    None => unsafe { transport.register(memory, access) }?,
                };
                parts.push((index, region.id));
                keys.push((*slot, region.key));
                Ok(())
            });
        added
            .map(|()| Region { id, key: key::join(&keys) })
            .inspect_err(|_| drop(self.remove(rails, id)))
    }
}
