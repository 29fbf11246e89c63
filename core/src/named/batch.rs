//! Posting a batch: to a thread of this process if the window is nearby, and otherwise to the link.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use farwin_engine::blocks::{Blocks, List, Selection};
use farwin_engine::fork::Uninherited;
use farwin_engine::origin::Batch;
use farwin_engine::thresholds::{MAX_NOTIFICATION, POSTED_AT_ONCE};
use farwin_engine::transport::{Direction, TransportKind};
use farwin_engine::{Result, ensure};

use super::copy::{Copying, Order};
use super::tether::Deadline;
use super::{Region, Transfer, Visit, copier};
use crate::window::Kind;

/// What a batch has besides its blocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct TransferOptions<'a> {
    /// After this long it is [cancelled](Transfer::cancel), with a `Timeout` error.
    pub timeout: Option<Duration>,
    /// Up to 1,024 bytes that the owner gets once all the data has moved. The transfer ends only then.
    pub notify: Option<&'a [u8]>,
}

/// Blocks between one region and one window, which have been checked and can be moved any number of times.
#[derive(Clone)]
pub struct Prepared {
    visit: Uninherited<Arc<Visit>>,
    local: Region,
    list: Arc<List>,
}

impl Prepared {
    #[doc(hidden)]
    pub fn new(visit: &Arc<Visit>, local: &Region, blocks: Blocks<'_>) -> Result<Self> {
        let list = List::new(blocks, local.span().len, visit.description.len)?.into();
        Ok(Self { visit: Uninherited::new(visit.clone()), local: local.clone(), list })
    }

    /// How many blocks it has.
    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Starts to copy some of the blocks to the window. After an error nothing has moved.
    pub fn put(&self, which: Selection<'_>, options: TransferOptions<'_>) -> Result<Transfer> {
        self.visit.get()?.window.check_writable()?;
        self.post(Direction::Write, which, options)
    }

    /// Starts to copy some of the blocks from the window. After an error nothing has moved.
    pub fn get(&self, which: Selection<'_>, options: TransferOptions<'_>) -> Result<Transfer> {
        ensure!(self.local.is_writable(), ReadOnly, "a get cannot fill memory that is read-only");
        self.post(Direction::Read, which, options)
    }

    fn post(
        &self,
        direction: Direction,
        which: Selection<'_>,
        TransferOptions { timeout, notify }: TransferOptions<'_>,
    ) -> Result<Transfer> {
        let (visit, deadline) = (self.visit.get()?, Deadline::after(timeout));
        let told = notify.map_or(0, <[u8]>::len);
        ensure!(
            told <= MAX_NOTIFICATION,
            Size,
            "a notification has at most {MAX_NOTIFICATION} bytes, not {told}"
        );
        let walk = self.list.clone().select(which)?;
        visit.check_fresh()?;
        let kind = if direction == Direction::Write { Kind::Put } else { Kind::Get };
        visit.stay.count(kind, walk.bytes());
        let (local, notice) = (self.local.clone(), notify.map(<[u8]>::to_vec));
        let Some(most_blocks) = visit.blocks_in_a_copy(direction) else {
            if visit.transport() == TransportKind::Rdma {
                local.register_with(visit.stay.engine(), visit.stay.link);
            }
            // SAFETY: the blocks and the direction have been checked, and the region goes with the request.
            let batch = unsafe { Batch::new(direction, local.span(), walk, notice) };
            return Ok(Transfer::linked(visit.submit(batch, Some(local), deadline), None));
        };
        let order = Order { visit: visit.clone(), most_blocks, direction, local, notice, deadline };
        if walk.cost() <= POSTED_AT_ONCE {
            return Ok(match order.run(walk) {
                Ok(Some(notification)) => Transfer::linked(notification, None),
                ended => Transfer::ended(ended.map(drop)),
            });
        }
        let (copying, mut copies) = (Arc::new(Copying::new(order, walk)), visit.copies.lock());
        if copies.len() == copies.capacity() {
            copies.retain(|earlier| earlier.strong_count() > 0);
            let left = copies.len();
            copies.reserve(left);
        }
        copies.push(Arc::downgrade(&copying));
        drop(copies);
        copier::enqueue(copying.clone());
        Ok(Transfer::copied(copying))
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared").field("len", &self.len()).finish()
    }
}
