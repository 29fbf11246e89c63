//! Having the kernel copy to and from a neighbour, and choosing between that and the ring.

use std::io;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use farwin_engine::Peer;
use farwin_engine::transport::{Direction, Post, Remote, Span};
use rustix::time::{ClockId, clock_gettime};

use super::sockets::wake_peer;
use super::{Neighbour, Outbound, ShmTransport};
use crate::cross_memory::Process;
use crate::ring::Sender;

/// A neighbour that has not said for this long that it is waiting has been stopped, or has lost its core.
const WAITING_MICROSECONDS: u32 = 1000;
/// A block of this size is worth waking a neighbour to share in its copying, and waiting this long for that.
const WORTH_A_WAKE: usize = 4 << 20;
const LONGEST_WAKE: Duration = Duration::from_micros(200);

impl ShmTransport {
    pub(super) fn process(&mut self, peer: Peer) -> Option<Process> {
        let attach = || {
            let process = self.may_attach_across.then(|| self.neighbourhood.attach_across(peer))?;
            process
                .inspect_err(|cause| tracing::info!(%peer, %cause, "no cross-memory attach"))
                .ok()
        };
        *self.links[peer].process.get_or_insert_with(attach)
    }

    /// # Safety
    ///
    /// `local` is writable if it is read into.
    pub(super) unsafe fn copy_across(
        &mut self,
        peer: Peer,
        direction: Direction,
        local: Span,
        remote: Remote<'_>,
    ) -> io::Result<()> {
        if matches!(self.links[peer].outbound, Outbound::Closed) {
            return Err(io::ErrorKind::NotConnected.into());
        }
        let address = bytemuck::try_pod_read_unaligned(remote.key).ok().and_then(
            |[start, size]: [u64; 2]| {
                let fits = remote.offset.checked_add(local.len as u64)? <= size;
                start.checked_add(remote.offset).filter(|_| fits)
            },
        );
        let uncovered = || io::Error::other("the key does not cover the access");
        let (process, address) = self.process(peer).zip(address).ok_or_else(uncovered)?;
        self.links[peer].costs.of(direction).time_kernel(local.len, || match direction {
            Direction::Write => process.write(local, address),
            // SAFETY: the caller's promise.
            Direction::Read => unsafe { process.read(local, address) },
        })
    }

    pub(super) fn done_or_failed(&mut self, peer: Peer, copied: io::Result<()>) -> Post {
        match copied {
            Ok(()) => Post::Done,
            Err(cause) => {
                self.fail(peer, format!("its memory cannot be reached: {cause}"));
                Post::Full
            }
        }
    }

    /// See [`Transport::prefers_messages`](farwin_engine::transport::Transport::prefers_messages).
    pub(super) fn prefers_ring(
        &mut self,
        peer: Peer,
        direction: Direction,
        len: usize,
    ) -> Option<bool> {
        let Neighbour { outbound, costs, .. } = &mut self.links[peer];
        let Outbound::Open(sender, socket) = outbound else { return None };
        sender.reader_waited()?;
        let costs = costs.of(direction);
        if !costs.prefers_ring(len, microseconds().get()) {
            return Some(false);
        }
        // The kernel's copies do not keep a neighbour awake, so the ring would never have another turn.
        if (len >= WORTH_A_WAKE || costs.is_kernel_busy())
            && sender.reader_sleeps()
            && sender.push()
        {
            wake_peer(socket);
            let since = Instant::now();
            while len >= WORTH_A_WAKE && !is_polling(sender) && since.elapsed() < LONGEST_WAKE {
                std::hint::spin_loop();
            }
        }
        if !is_polling(sender) {
            return None;
        }
        costs.time_ring(len);
        Some(true)
    }
}

/// A time that all the processes of a host share. It wraps.
pub(super) fn microseconds() -> NonZeroU32 {
    let now = clock_gettime(ClockId::Monotonic);
    NonZeroU32::MIN | (now.tv_sec * 1_000_000 + now.tv_nsec / 1000) as u32
}

/// Whether the reader does nothing but poll.
fn is_polling(sender: &Sender) -> bool {
    let is_recent =
        |when: NonZeroU32| microseconds().get().wrapping_sub(when.get()) < WAITING_MICROSECONDS;
    !sender.reader_sleeps() && sender.reader_waited().is_some_and(is_recent)
}
