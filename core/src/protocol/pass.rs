//! What a guest may ask. Unlike a member of the job, it is not trusted.

use super::{Roster, Violation};
use crate::wire::{Message, Signal};
use crate::{Context, Peer};

/// Several times what an origin that keeps its own limits can have waiting.
const MAX_UNREAD: usize = 2 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Pass {
    pub window: Context,
    pub is_writable: bool,
}

impl Pass {
    /// Whether `message` is to be served. Some mean nothing from a guest, and do no harm.
    pub fn admits(
        self,
        guest: Peer,
        message: &Message<'_>,
        roster: &Roster,
    ) -> Result<bool, Violation> {
        let writes = match *message {
            Message::Request { window, request } if window == self.window => request.writes(),
            Message::Signal { window, signal: Signal::Withdraw } if window == self.window => false,
            Message::Probe => false,
            Message::Nudge | Message::Finished | Message::Released { .. } => return Ok(false),
            _ => return Err(Violation("it reached beyond its window")),
        };
        if writes && !self.is_writable {
            return Err(Violation("it tried to write a read-only window"));
        }
        if roster.outbox.bytes_for(guest) > MAX_UNREAD {
            return Err(Violation("it does not read its answers"));
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datatype::Scalar;
    use crate::reduce::{Op, Reduction};
    use crate::wire::{Request, Runs};

    #[test]
    fn a_guest_reaches_only_its_window_and_writes_only_if_it_may() {
        let roster = Roster::new(Peer(0), [true, false].into_iter());
        let [window, other] = [3, 4].map(|lane| Context { communicator: 0, lane });
        let admits = |is_writable, message| {
            Pass { window, is_writable }.admits(Peer(1), &message, &roster).ok()
        };
        let (put, get) = (
            Request::Put { runs: Runs::Listed(&[]), data: &[] },
            Request::Get { runs: Runs::Listed(&[]) },
        );
        assert_eq!(admits(true, Message::Request { window, request: put }), Some(true));
        assert_eq!(admits(false, Message::Request { window, request: get }), Some(true));
        assert_eq!(admits(true, Message::Released { context: window }), Some(false));
        let reduction = Reduction::new(Op::Sum, Scalar::U8).unwrap();
        for (request, verdict) in [
            (Request::GetBlock { offset: 0, len: 1 }, Some(true)),
            (Request::PutBlock { offset: 0, data: &[1] }, None),
            (Request::AccumulateBlock { reduction, fetch: true, offset: 0, data: &[1] }, None),
        ] {
            assert_eq!(admits(false, Message::Request { window, request }), verdict, "{request:?}");
        }
        for (is_writable, message) in [
            (false, Message::Request { window, request: put }),
            (
                false,
                Message::Request {
                    window,
                    request: Request::CompareSwap { offset: 0, values: &[0; 2] },
                },
            ),
            (true, Message::Request { window: other, request: get }),
            (true, Message::Signal { window, signal: Signal::LockFreed }),
            (true, Message::Eager { context: other, tag: 0, data: &[] }),
            (true, Message::Reclaim { context: window, lost: &[] }),
            (true, Message::Lost { peer: Peer(0) }),
        ] {
            assert_eq!(admits(is_writable, message), None, "{message:?}");
        }
    }
}
