//! Giving origins the keys to bounce buffers. A transport cannot register memory while it delivers the
//! message that asks for one.

use super::{Engine, State};
use crate::peers::Role;
use crate::transport::{Access, RemoteKey};
use crate::wire::{Message, Signal};
use crate::{Context, Peer};

impl Engine {
    #[cold]
    pub(super) fn lend_bounces(&self, state: &mut State) {
        for (window, origin) in std::mem::take(&mut state.protocol.bounces_asked) {
            if !state.protocol.peers.is_gone(origin) {
                let key = self.open_bounce(state, window, origin).unwrap_or_default();
                let signal = Signal::Bounce { key: &key.0 };
                state.protocol.peers.tell(origin, Message::Signal { window, signal });
            }
        }
    }

    /// It lasts as the window's own key would: until the window is reclaimed, or the guest has said farewell.
    fn open_bounce(&self, state: &mut State, window: Context, origin: Peer) -> Option<RemoteKey> {
        let State { lanes, protocol, .. } = state;
        let served =
            protocol.windows.get(window).ok().filter(|it| !it.target.control.is_revoked())?;
        let bounce = served.target.on_gpus.open_bounce(origin)?;
        let role = protocol.peers.rights(origin).map(|rights| rights.role);
        let access = if role == Some(Role::Reader) { Access::RemoteRead } else { Access::Remote };
        if role.is_some() {
            let (transport, hosting) = lanes.visits.hosting(origin)?;
            // SAFETY: the hosting keeps the buffer for as long as the region.
            let region = unsafe { transport.register(bounce.bytes(), access) }.ok()?;
            hosting.bounce = Some((region.id, bounce));
            return Some(region.key);
        }
        let kind = self.routes[origin.index()].transport?;
        // SAFETY: the holdings keep the buffer for as long as the region.
        let region = unsafe { lanes.transport(kind)?.register(bounce.bytes(), access) }.ok()?;
        served.holdings.regions.push((kind, region.id));
        served.holdings.memory.push(Box::new(bounce));
        Some(region.key)
    }
}
