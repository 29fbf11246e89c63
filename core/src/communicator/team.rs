//! The collective algorithms. Each takes a number of steps logarithmic in the number of ranks.

use std::sync::Arc;

use crate::datatype::{Buffer, Stream};
use crate::engine::{Engine, State};
use crate::inspect::{Call, Meeting, Subject};
use crate::memory::zeroed_bytes;
use crate::protocol::{Address, Pattern, Progress, Protocol, SendMode};
use crate::{Context, Error, Group, Result, ensure, error};

/// Ranks that make the same collective calls in the same order, under a context of their own.
#[derive(Clone)]
pub struct Team {
    pub(crate) engine: Arc<Engine>,
    pub(crate) group: Group,
    pub(crate) rank: usize,
    pub(crate) context: Context,
    pub(crate) tag: i32,
}

/// One collective call in progress.
///
/// A rank whose buffer has the wrong length still plays its part to the end, so that the others
/// return, and fails only then.
pub(super) struct Steps<'a> {
    team: &'a Team,
    mismatch: Option<Error>,
    has_begun: bool,
}

impl Team {
    /// This rank's position.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The members.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Returns once every member has called it.
    pub fn barrier(&self) -> Result<()> {
        let _call = self.call("barrier").enter();
        let (rank, size, mut steps) = (self.rank, self.group.size(), self.steps());
        for distance in doublings(size) {
            steps.exchange(
                Some(((rank + distance) % size, &[])),
                Some(((rank + size - distance) % size, &mut [])),
            )?;
        }
        steps.finish()
    }

    /// Copies the root's `data` to every member's.
    pub fn broadcast(&self, data: &mut [u8], root: usize) -> Result<()> {
        // SAFETY: the slice is borrowed for the call.
        unsafe { self.broadcast_buffer(Buffer::bytes(data.as_mut_ptr(), data.len()), root) }
    }

    /// Fills `all` with every member's `mine`, by rank.
    pub fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        let _call = self.call("all-gather").enter();
        let (rank, size, each, mut steps) =
            (self.rank, self.group.size(), mine.len(), self.steps());
        ensure!(
            each.checked_mul(size) == Some(all.len()),
            Count,
            "{size} ranks with {each} bytes each do not make {} bytes",
            all.len()
        );
        // Bruck's algorithm: the parts gather in the order that starts with this rank's own.
        all[..each].copy_from_slice(mine);
        for distance in doublings(size) {
            let len = distance.min(size - distance) * each;
            let (known, rest) = all.split_at_mut(distance * each);
            let (to, from) = ((rank + size - distance) % size, (rank + distance) % size);
            steps.exchange(Some((to, &known[..len])), Some((from, &mut rest[..len])))?;
        }
        all.rotate_right(rank * each);
        steps.finish()
    }

    /// Replaces `data` with the combination of every member's, the same to the bit on each.
    ///
    /// `combine(lower, higher)` folds the data of lower ranks into that of higher ones. It must be
    /// associative, and need not be commutative.
    pub fn all_reduce(
        &self,
        data: &mut [u8],
        mut combine: impl FnMut(&[u8], &mut [u8]),
    ) -> Result<()> {
        let _call = self.call("all-reduce").enter();
        let (rank, size, mut steps) = (self.rank, self.group.size(), self.steps());
        // Recursive doubling needs a power of two, so the first ranks pair up beforehand.
        let pairs = size - (1 << size.ilog2());
        let is_paired = rank < 2 * pairs;
        if is_paired && rank.is_multiple_of(2) {
            steps.send(rank + 1, data)?;
            steps.receive(rank + 1, data)?;
            return steps.finish();
        }
        let mut theirs = zeroed_bytes(data.len())?;
        if is_paired {
            steps.receive(rank - 1, &mut theirs)?;
            combine(&theirs, data);
        }
        let position = if is_paired { rank / 2 } else { rank - pairs };
        for distance in doublings(size - pairs) {
            let other = position ^ distance;
            let partner = if other < pairs { 2 * other + 1 } else { other + pairs };
            steps.exchange(Some((partner, data)), Some((partner, &mut theirs)))?;
            if partner < rank {
                combine(&theirs, data);
            } else {
                combine(data, &mut theirs);
                data.copy_from_slice(&theirs);
            }
        }
        if is_paired {
            steps.send(rank - 1, data)?;
        }
        steps.finish()
    }

    /// Gives every member the error of the first that has one, or each its own value.
    pub(crate) fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        const NOBODY: [u8; 8] = [u8::MAX; 8];
        let mut first = if outcome.is_ok() { NOBODY } else { (self.rank as u64).to_be_bytes() };
        self.all_reduce(&mut first, |lower, higher| {
            if lower < &*higher {
                higher.copy_from_slice(lower);
            }
        })?;
        if first == NOBODY {
            return outcome;
        }
        let failed = self.group.peer(u64::from_be_bytes(first) as usize)?;
        outcome.and_then(|_| Err(error!(NoMem, "{failed} could not get its part of the memory")))
    }

    pub(super) fn check_root(&self, root: usize) -> Result<()> {
        let size = self.group.size();
        ensure!(root < size, Root, "the root is {root}, but there are only {size} ranks");
        Ok(())
    }

    pub(super) fn steps(&self) -> Steps<'_> {
        Steps { team: self, mismatch: None, has_begun: false }
    }

    pub(super) fn call(&self, name: &'static str) -> Call {
        Call::new(name, Subject::Communicator(self.context)).meeting(Meeting::Collective)
    }
}

impl Steps<'_> {
    pub fn send(&mut self, to: usize, data: &[u8]) -> Result<()> {
        self.exchange(Some((to, data)), None)
    }

    pub fn receive(&mut self, from: usize, data: &mut [u8]) -> Result<()> {
        self.exchange(None, Some((from, data)))
    }

    pub fn exchange(
        &mut self,
        send: Option<(usize, &[u8])>,
        receive: Option<(usize, &mut [u8])>,
    ) -> Result<()> {
        // SAFETY: the slices are borrowed for longer than the streams live.
        let (send, receive) = unsafe {
            (
                send.map(|(to, data)| (to, Stream::block(data.as_ptr(), data.len()))),
                receive.map(|(from, data)| (from, Stream::block(data.as_mut_ptr(), data.len()))),
            )
        };
        self.exchange_streams(send, receive)
    }

    /// Sends to one rank while receiving from another, and drops the streams. It fails as soon as any
    /// member is gone, because the rank waited for may itself be waiting for that one.
    pub fn exchange_streams(
        &mut self,
        send: Option<(usize, Stream)>,
        receive: Option<(usize, Stream)>,
    ) -> Result<()> {
        let &Team { ref engine, ref group, context, tag, .. } = self.team;
        crate::window::await_asked_lock();
        let _call = self.team.call("collective").enter();
        let mut state = engine.lock();
        if !std::mem::replace(&mut self.has_begun, true) {
            state.records.enter_collective(context);
        }
        state.protocol.roster.check_all_serve(group)?;
        let expected = receive.as_ref().map_or(0, |(_, data)| data.left());
        let mut transfers = [None, None];
        let State { links, protocol: Protocol { mailbox, roster, .. }, .. } = &mut *state;
        if let Some((to, data)) = send {
            let address = Address { context, to: group.peers()[to], tag };
            transfers[0] = mailbox.send((address, SendMode::Standard, data), links, roster)?;
        }
        if let Some((from, into)) = receive {
            let pattern = Pattern { context, source: Some(group.peers()[from]), tag: Some(tag) };
            transfers[1] = Some(mailbox.receive(pattern, into, roster));
        }
        engine.push(&mut state);
        let received = engine.wait(&mut state, |State { protocol, .. }| {
            let mut received = None;
            for id in transfers.into_iter().flatten() {
                match protocol.mailbox.progress(id, &mut protocol.roster)? {
                    Progress::Pending => {
                        return protocol.roster.check_all_serve(group).map(|()| None);
                    }
                    Progress::Sent => {}
                    Progress::Received(envelope) => received = Some(envelope),
                }
            }
            Ok(Some(received))
        });
        transfers.into_iter().flatten().for_each(|id| state.protocol.mailbox.remove(id));
        if let Some(envelope) = received?.filter(|envelope| envelope.len != expected) {
            let (source, len) = (envelope.source, envelope.len);
            let mismatch = error!(
                Truncate,
                "{source} brought {len} bytes to a collective that has {expected} here"
            );
            self.mismatch.get_or_insert(mismatch);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.mismatch.map_or(Ok(()), Err)
    }
}

/// The powers of two below `limit`.
pub(crate) fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}
