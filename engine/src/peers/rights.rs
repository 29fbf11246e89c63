//! What the other end of a visit may send. Unlike a member of the job, it is not trusted.

use super::PeerTable;
use crate::wire::{Message, Signal, Violation};
use crate::{Context, Peer};

/// Several times what an origin that keeps its own limits can have waiting.
const MAX_UNREAD: usize = 2 << 20;

#[derive(Clone, Copy)]
pub struct Rights {
    /// The one window that its messages are about, whichever they name.
    pub window: Context,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A guest of a window that is read-only.
    Reader,
    Writer,
    /// This process is its guest.
    Owner,
}

impl Rights {
    /// Each end has a name of its own for the window, so this gives the message as it is meant here.
    pub fn translate(self, message: Message<'_>) -> Message<'_> {
        match message {
            Message::Command { command, .. } => Message::Command { window: self.window, command },
            Message::Signal { signal, .. } => Message::Signal { window: self.window, signal },
            other => other,
        }
    }

    pub fn check(
        self,
        from: Peer,
        message: &Message<'_>,
        peers: &PeerTable,
    ) -> Result<(), Violation> {
        use Signal::*;
        let is_guest = self.role != Role::Owner;
        let is_allowed = match *message {
            Message::Command { command, .. } if command.writes() && self.role == Role::Reader => {
                return Err(Violation("it tried to write a read-only window"));
            }
            Message::Heartbeat | Message::Nudge => true,
            Message::Command { .. } => is_guest,
            Message::Signal { signal, .. } => match signal {
                Withdraw | Claim { .. } | Unclaim | Retract | Report { .. } => is_guest,
                Answer { .. } | Refused { .. } => !is_guest,
                Granted { .. } | Denied { .. } | Contended { .. } | Queued { .. } => !is_guest,
                _ => false,
            },
            _ => false,
        };
        if !is_allowed {
            return Err(Violation("it reached beyond its window"));
        }
        if peers.outbox.bytes_for(from) > MAX_UNREAD {
            return Err(Violation("it does not read its answers"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datatype::Scalar;
    use crate::reduce::{Op, Reduction};
    use crate::wire::{Command, Runs};

    const WINDOW: Context = Context { communicator: 0, lane: 3 };

    fn allows(role: Role, message: Message<'_>) -> bool {
        let peers = PeerTable::new(Peer(0), [true, false].into_iter());
        Rights { window: WINDOW, role }.check(Peer(1), &message, &peers).is_ok()
    }

    #[test]
    fn a_guest_writes_only_if_it_may_and_an_owner_commands_nothing() {
        let (runs, reduction) = (Runs::Listed(&[]), Reduction::new(Op::Sum, Scalar::U8).unwrap());
        for (command, writes) in [
            (Command::Get { runs }, false),
            (Command::GetBlock { offset: 0, len: 1 }, false),
            (Command::Notice { data: &[1] }, false),
            (Command::Put { runs, data: &[] }, true),
            (Command::PutBlock { offset: 0, data: &[1] }, true),
            (Command::AccumulateBlock { reduction, fetch: true, offset: 0, data: &[1] }, true),
            (Command::CompareSwap { offset: 0, values: &[0; 2] }, true),
        ] {
            let verdicts = [Role::Writer, Role::Reader, Role::Owner]
                .map(|role| allows(role, Message::Command { window: WINDOW, command }));
            assert_eq!(verdicts, [true, !writes, false], "{command:?}");
        }
    }

    #[test]
    fn neither_end_of_a_visit_has_a_say_in_the_job() {
        for message in [
            Message::Signal { window: WINDOW, signal: Signal::LockFreed },
            Message::Eager { context: WINDOW, tag: 0, data: &[] },
            Message::Reclaim { context: WINDOW, lost: &[] },
            Message::Lost { peer: Peer(0) },
            Message::Abort { by: Peer(0), status: 1 },
        ] {
            assert!(!allows(Role::Writer, message) && !allows(Role::Owner, message), "{message:?}");
        }
    }

    #[test]
    fn a_guest_that_names_another_window_reaches_its_own() {
        let flush = |window| Message::Command { window, command: Command::Flush };
        let rights = Rights { window: WINDOW, role: Role::Writer };
        assert_eq!(rights.translate(flush(Context { lane: 4, ..WINDOW })), flush(WINDOW));
    }
}
