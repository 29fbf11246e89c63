//! What a window's handle shares with snapshots, which any thread may take.

use std::sync::{Arc, Weak};

use farwin_engine::directory::Flavor;
use farwin_engine::transport::Span;
use farwin_engine::{Context, Group};
use parking_lot::Mutex;

use super::Segment;
use super::epoch::Epochs;
use super::settings::{Layout, Promises};
use super::traffic::Meter;
use crate::attribute::Attributes;
use crate::inspect::{Described, WindowSnapshot};

pub(super) struct Profile {
    pub name: Mutex<String>,
    pub promises: Mutex<Promises>,
    pub attributes: Mutex<Weak<Attributes>>,
    pub layout: Layout,
    pub flavor: Flavor,
    pub group: Group,
    pub own: Segment,
    pub epochs: Arc<Epochs>,
    pub meter: Meter,
}

impl Described for Profile {
    fn describe(&self, context: Context) -> WindowSnapshot {
        let (epoch, is_posted) = self.epochs.current();
        let attributes = self.attributes.lock().upgrade();
        let name = self.name.lock().clone();
        let hints = self.promises.lock().describe(self.layout);
        WindowSnapshot {
            context,
            group: self.group.clone(),
            name,
            flavor: self.flavor,
            size: self.own.memory.len,
            disp_unit: self.own.disp_unit,
            hints,
            attribute_keys: attributes.map(|all| all.keys()).unwrap_or_default(),
            registered: Vec::new(),
            epoch,
            is_posted,
            lock_holders: Vec::new(),
            holds_lease: false,
            lock_waiters: Vec::new(),
            traffic: self.meter.read(self.group.peers()),
        }
    }

    fn memory(&self) -> Span {
        self.own.memory
    }
}
