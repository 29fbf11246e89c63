//! What a guest may ask. Unlike a member of the job, it is not trusted.

use super::PeerTable;
use crate::wire::{Message, Signal, Violation};
use crate::{Context, Peer};

/// Several times what an origin that keeps its own limits can have waiting.
const MAX_UNREAD: usize = 2 << 20;

#[derive(Clone, Copy)]
pub struct Rights {
    pub window: Context,
    pub is_writable: bool,
}

impl Rights {
    /// Whether `message` is to be served. Some mean nothing from a guest, and do no harm.
    pub fn admits(
        self,
        guest: Peer,
        message: &Message<'_>,
        peers: &PeerTable,
    ) -> Result<bool, Violation> {
        let writes = match *message {
            Message::Command { window, command } if window == self.window => command.writes(),
            Message::Signal { window, signal: Signal::Withdraw } if window == self.window => false,
            Message::Heartbeat => false,
            Message::Nudge | Message::Finished | Message::Released { .. } => return Ok(false),
            _ => return Err(Violation("it reached beyond its window")),
        };
        if writes && !self.is_writable {
            return Err(Violation("it tried to write a read-only window"));
        }
        if peers.outbox.bytes_for(guest) > MAX_UNREAD {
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
    use crate::wire::{Command, Runs};

    #[test]
    fn a_guest_reaches_only_its_window_and_writes_only_if_it_may() {
        let peers = PeerTable::new(Peer(0), [true, false].into_iter());
        let [window, other] = [3, 4].map(|lane| Context { communicator: 0, lane });
        let admits = |is_writable, message| {
            Rights { window, is_writable }.admits(Peer(1), &message, &peers).ok()
        };
        let (put, get) = (
            Command::Put { runs: Runs::Listed(&[]), data: &[] },
            Command::Get { runs: Runs::Listed(&[]) },
        );
        assert_eq!(admits(true, Message::Command { window, command: put }), Some(true));
        assert_eq!(admits(false, Message::Command { window, command: get }), Some(true));
        assert_eq!(admits(true, Message::Released { context: window }), Some(false));
        let reduction = Reduction::new(Op::Sum, Scalar::U8).unwrap();
        for (command, verdict) in [
            (Command::GetBlock { offset: 0, len: 1 }, Some(true)),
            (Command::PutBlock { offset: 0, data: &[1] }, None),
            (Command::AccumulateBlock { reduction, fetch: true, offset: 0, data: &[1] }, None),
        ] {
            assert_eq!(admits(false, Message::Command { window, command }), verdict, "{command:?}");
        }
        for (is_writable, message) in [
            (false, Message::Command { window, command: put }),
            (
                false,
                Message::Command {
                    window,
                    command: Command::CompareSwap { offset: 0, values: &[0; 2] },
                },
            ),
            (true, Message::Command { window: other, command: get }),
            (true, Message::Signal { window, signal: Signal::LockFreed }),
            (true, Message::Eager { context: other, tag: 0, data: &[] }),
            (true, Message::Reclaim { context: window, lost: &[] }),
            (true, Message::Lost { peer: Peer(0) }),
        ] {
            assert_eq!(admits(is_writable, message), None, "{message:?}");
        }
    }
}
