//! The keys that one target has lent to an origin: to the attachments of a dynamic window, or to its whole
//! part of a large one.
//!
//! A key that is dead would break the link. So a target that detaches asks for its key back, and keeps it
//! alive until the origin has answered. A neighbour is not asked, since it sees in the target's control block
//! when its keys are out of date.

use std::collections::{BTreeMap, VecDeque};

use crate::transport::{Remote, RemoteKey};

#[derive(Default)]
pub struct Leases {
    /// By the first address, with the length.
    keys: BTreeMap<usize, (usize, RemoteKey)>,
    /// Whether a question is under way. There is one at a time.
    pub is_asking: bool,
    /// The epoch of a neighbour's attachments from before its keys were asked for.
    pub epoch: u32,
    /// Whether the key to the whole part has been asked for, which happens once.
    pub has_asked_for_all: bool,
    /// The first addresses of those that are recalled, each with the lane's count after its last use.
    pub recalled: VecDeque<(usize, u64)>,
}

impl Leases {
    #[inline]
    pub fn find(&self, offset: isize, len: usize) -> Option<Remote<'_>> {
        let address = usize::try_from(offset).ok()?;
        let (start, (size, key)) = self.keys.range(..=address).next_back()?;
        let fits = (address - start).checked_add(len)? <= *size;
        fits.then(|| Remote { key: &key.0, offset: (address - start) as u64 })
    }

    /// Forgets the keys of earlier epochs, unless one of those may be on its way.
    pub fn renew(&mut self, epoch: u32) {
        if self.epoch != epoch && !self.is_asking {
            self.keys.clear();
            self.epoch = epoch;
        }
    }

    /// An empty key says that there is none.
    pub fn on_key(&mut self, start: usize, len: usize, key: &[u8]) {
        self.is_asking = false;
        if !key.is_empty() {
            self.keys.insert(start, (len, RemoteKey(key.to_vec())));
        }
    }

    pub fn on_recall(&mut self, start: usize, last_use: u64) {
        self.keys.remove(&start);
        self.recalled.push_back((start, last_use));
    }
}
