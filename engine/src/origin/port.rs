//! What an operation can do to its target. Each call posts once, or says that there is no room.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::binding::Binding;
use super::ledger::{Author, Ledger, Unflushed};
use crate::control::Revocation;
use crate::datatype::{Piece, Stream};
use crate::lanes::{Lane, Lanes};
use crate::peers::PeerTable;
use crate::transport::{Direction, Remote, RemoteKey, Span};
use crate::wire::{Command, Message, Refusal, Signal};
use crate::{Context, Peer, Result};

/// How this rank reaches one peer's part of one window.
#[derive(Clone)]
pub struct Path {
    pub window: Context,
    pub peer: Peer,
    /// For the writes and reads of a transport.
    pub region: Option<Arc<Region>>,
    /// For atomics, where the NIC applies them.
    pub nic: Option<Arc<Region>>,
    /// Set if the peer is a neighbour whose program may take its memory back at any time.
    pub revocation: Option<Revocation>,
    /// Whether only the peer knows what may be reached, so that it may refuse any one access.
    pub is_dynamic: bool,
    pub slot: Slot,
    pub binding: Binding,
}

/// Where the engine last found the state of a path, which spares it a search.
#[derive(Default)]
pub struct Slot(pub(super) AtomicUsize);

impl Clone for Slot {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// A peer's registered memory.
pub struct Region {
    pub lane: Lane,
    /// It is empty if it has to be asked for.
    pub key: RemoteKey,
    pub lending: Lending,
    pub is_read_only: bool,
}

/// How an origin comes by the key to a region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lending {
    Given,
    /// In a large window it asks when it first has a use for it.
    OnFirstUse {
        is_for_verbs: bool,
    },
    /// In a dynamic window each attachment has its own.
    ByAttachment,
}

pub struct Port<'a> {
    pub(super) path: &'a Path,
    pub(super) ledger: &'a mut Ledger,
    pub(super) lanes: &'a mut Lanes,
    pub(super) peers: &'a mut PeerTable,
    pub(super) author: Author,
    /// Whether anything has been posted.
    pub(super) has_moved: bool,
}

/// What became of a write or a read.
pub(super) enum Posted {
    No,
    /// No, and commands are to take its place.
    Refused,
    Yes,
    /// Yes, and no more is to follow before the engine has polled.
    LastForNow,
}

impl Port<'_> {
    /// Sends a command that has no data in either direction.
    #[inline(always)]
    pub(super) fn ask<'c>(
        &mut self,
        command: impl Fn() -> Command<'c>,
        author: Author,
    ) -> Result<bool> {
        self.command(command, author, (&mut Stream::empty(), 0), (&mut Stream::empty(), 0))
    }

    /// Sends `command` with the next bytes of `source`. Its answer goes to the next bytes of `sink`.
    #[inline(always)]
    pub(super) fn command<'c>(
        &mut self,
        command: impl Fn() -> Command<'c>,
        author: Author,
        (source, extra): (&mut Stream, usize),
        (sink, answered): (&mut Stream, usize),
    ) -> Result<bool> {
        let window = self.path.window;
        let message = || Message::Command { window, command: command() };
        let (len, left) = (message().len() + extra, source.left());
        let is_sent = self.admits(&command(), len, author)?
            && self.lanes.send(self.peers, self.path.peer, message, extra, |it| source.read(it))?;
        if is_sent {
            // A lane that has just broken takes a message without asking for its bytes.
            source.truncate(left - extra);
            self.note_sent(&command(), len, author, || sink.take_piece(answered));
        }
        Ok(is_sent)
    }

    /// Sends `command` with the `extra` bytes that `fill` writes. Any answer goes `into` the piece.
    pub(super) fn scattered(
        &mut self,
        command: Command<'_>,
        extra: usize,
        fill: impl FnMut(&mut [u8]),
        into: impl FnOnce() -> Piece,
    ) -> Result<bool> {
        let message = Message::Command { window: self.path.window, command };
        let len = message.len() + extra;
        let is_sent = self.admits(&command, len, self.author)?
            && self.lanes.send(self.peers, self.path.peer, || message, extra, fill)?;
        if is_sent {
            self.note_sent(&command, len, self.author, into);
        }
        Ok(is_sent)
    }

    /// Posts the write or the read of one block.
    ///
    /// # Safety
    ///
    /// `local` is valid for it until the origin's last transfer has completed.
    #[inline]
    pub(super) unsafe fn transfer(
        &mut self,
        region: &Region,
        direction: Direction,
        local: Span,
        offset: isize,
    ) -> Result<Posted> {
        if !(self.may_use_keys()? && self.ledger.pace.has_room(self.lanes, region.lane)) {
            return Ok(Posted::No);
        }
        let (peer, fixed) = (self.path.peer, Remote { key: &region.key.0, offset: offset as u64 });
        let is_lent = region.lending != Lending::Given;
        let lease = is_lent.then(|| self.ledger.leases.find(offset, local.len));
        let remote = lease.flatten().unwrap_or(fixed);
        // A neighbour's transport copies before it returns.
        let writing = Revocation::start_writing(self.path.revocation.as_ref());
        let _writing = writing.ok_or_else(|| Refusal::NoWindow.explain(peer))?;
        let posted = if region.lane.is_neighbour {
            // The neighbour's detach either shows here, or waits for this write.
            let is_current = !self.path.is_dynamic
                || self.path.revocation.as_ref().and_then(|it| it.theirs.attachments_epoch())
                    == Some(self.ledger.leases.epoch);
            let transport = self.lanes.routed(peer).filter(|_| is_current);
            // SAFETY: the caller's promise.
            if !transport.is_some_and(|it| unsafe { it.try_copy(peer, direction, local, remote) }) {
                return Ok(Posted::Refused);
            }
            Some(0)
        } else {
            // SAFETY: the caller's promise.
            self.lanes.post(region.lane, |transport| unsafe {
                match direction {
                    Direction::Write => transport.write(region.lane.name, local, remote),
                    Direction::Read => transport.read(region.lane.name, local, remote),
                }
            })
        };
        let (Some(count), ledger) = (posted, &mut *self.ledger) else { return Ok(Posted::No) };
        ledger.last_transfer = ledger.last_transfer.max(count);
        match direction {
            Direction::Write => ledger.unflushed = ledger.unflushed.max(Unflushed::Writes),
            Direction::Read => ledger.last_read = ledger.last_read.max(count),
        }
        self.has_moved = true;
        let ends_step = ledger.pace.note_posted(local.len, ledger.last_transfer);
        Ok(if ends_step { Posted::LastForNow } else { Posted::Yes })
    }

    /// Whether this rank has the key to all of `region`. If it has not, it asks once.
    #[inline(always)]
    pub(super) fn has_key(&mut self, region: &Region) -> bool {
        let Lending::OnFirstUse { is_for_verbs } = region.lending else { return true };
        let leases = &mut self.ledger.leases;
        if !std::mem::replace(&mut leases.has_asked_for_all, true) {
            let signal = Signal::AskWindowKey { is_for_verbs };
            self.peers.tell(self.path.peer, Message::Signal { window: self.path.window, signal });
        }
        leases.find(0, 0).is_some()
    }

    /// Whether this rank has the key to these bytes of a dynamic window. If it has not, it asks once,
    /// and gives `None` until the target has answered. A neighbour is not waited for.
    #[inline(never)]
    pub(super) fn has_lease(
        &mut self,
        offset: isize,
        len: usize,
        has_asked: &mut bool,
    ) -> Result<Option<bool>> {
        self.peers.check_serves(self.path.peer)?;
        let (leases, neighbour) = (&mut self.ledger.leases, self.path.revocation.as_ref());
        if let Some(epoch) = neighbour.and_then(|it| it.theirs.attachments_epoch()) {
            leases.renew(epoch);
        }
        if leases.find(offset, len).is_some() {
            return Ok(Some(true));
        }
        if !(leases.is_asking || std::mem::replace(has_asked, true)) {
            leases.is_asking = true;
            let signal = Signal::AskKey { offset, is_neighbour: neighbour.is_some() };
            self.peers.tell(self.path.peer, Message::Signal { window: self.path.window, signal });
        }
        Ok((!leases.is_asking || neighbour.is_some()).then_some(false))
    }

    /// Posts what completes once the target has applied all that was posted before.
    #[inline(always)]
    pub(super) fn flush(&mut self, author: Author) -> Result<bool> {
        match (self.ledger.unflushed, &self.path.region) {
            (Unflushed::Nothing, _) => Ok(true),
            (Unflushed::Writes, Some(region)) => {
                self.peers.check_serves(self.path.peer)?;
                let posted =
                    self.lanes.post(region.lane, |transport| transport.flush(region.lane.name));
                let Some(count) = posted else { return Ok(false) };
                self.ledger.unflushed = Unflushed::Nothing;
                self.ledger.last_transfer = self.ledger.last_transfer.max(count);
                Ok(true)
            }
            _ => self.ask(|| Command::Flush, author),
        }
    }

    /// Whether the lane of the target's region has completed `count` operations.
    #[inline]
    pub(super) fn has_completed(&self, count: u64) -> bool {
        self.path.region.as_ref().is_none_or(|it| self.lanes.has_completed(it.lane, count))
    }

    /// Whether the target's keys may be used now. Only commands can wait at the target for a lock, and a
    /// key that is dead would break the lane.
    #[inline]
    pub(super) fn may_use_keys(&self) -> Result<bool> {
        self.peers.check_serves(self.path.peer)?;
        if self.peers.has_revoked(self.path.peer, Some(self.path.window)) {
            return Err(Refusal::NoWindow.explain(self.path.peer));
        }
        self.ledger.check_not_barred().map(|()| !self.ledger.awaits_lock())
    }

    #[inline(always)]
    fn admits(&mut self, command: &Command<'_>, len: usize, author: Author) -> Result<bool> {
        self.peers.check_serves(self.path.peer)?;
        if !matches!(command, Command::Unlock) {
            self.ledger.check_not_barred()?;
            if !command.expects_answer() && self.ledger.changes_author(author) && !self.part()? {
                return Ok(false);
            }
        }
        Ok(self.ledger.has_room(command, len))
    }

    /// Asks for an answer, which parts the refusals of one author from those of the next.
    #[cold]
    #[inline(never)]
    fn part(&mut self) -> Result<bool> {
        self.ask(|| Command::Flush, Author::Epoch)
    }

    #[inline(always)]
    fn note_sent(
        &mut self,
        command: &Command<'_>,
        len: usize,
        author: Author,
        into: impl FnOnce() -> Piece,
    ) {
        self.ledger.on_sent(command, len, author, into);
        self.has_moved = true;
    }
}
