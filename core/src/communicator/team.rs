//! The collective algorithms. Each takes a number of steps logarithmic in the number of ranks.

use std::sync::Arc;

use super::transfer::{Address, SendMode, start_send};
use crate::engine::{Engine, State};
use crate::inspect::{Call, Meeting, Subject};
use crate::memory::zeroed_bytes;
use crate::protocol::{Pattern, Progress};
use crate::transport::Span;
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
        let _call = self.call("broadcast").enter();
        let (size, mut steps) = (self.group.size(), self.steps());
        self.check_root(root)?;
        // A binomial tree, in which a position's parent is the position without its lowest bit.
        let position = (self.rank + size - root) % size;
        let lowest_bit =
            if position == 0 { usize::MAX } else { position & position.wrapping_neg() };
        if position != 0 {
            steps.receive((position - lowest_bit + root) % size, data)?;
        }
        steps.send_down(data, lowest_bit.min(size - position))?;
        steps.finish()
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

    /// Sends to this rank's children in a binomial tree, whose subtree has `ranks` ranks.
    pub fn send_down(&mut self, data: &[u8], ranks: usize) -> Result<()> {
        let (rank, size) = (self.team.rank, self.team.group.size());
        doublings(ranks).rev().try_for_each(|distance| self.send((rank + distance) % size, data))
    }

    pub fn receive(&mut self, from: usize, data: &mut [u8]) -> Result<()> {
        self.exchange(None, Some((from, data)))
    }

    /// Sends to one rank while receiving from another. It fails as soon as any member is gone,
    /// because the rank waited for may itself be waiting for that one.
    pub fn exchange(
        &mut self,
        send: Option<(usize, &[u8])>,
        receive: Option<(usize, &mut [u8])>,
    ) -> Result<()> {
        let &Team { ref engine, ref group, context, tag, .. } = self.team;
        crate::window::await_asked_lock();
        let _call = self.team.call("collective").enter();
        let mut state = engine.lock();
        if !std::mem::replace(&mut self.has_begun, true) {
            state.records.enter_collective(context);
        }
        state.protocol.roster.check_all_serve(group)?;
        let expected = receive.as_ref().map_or(0, |(_, data)| data.len());
        let mut transfers = [None, None];
        if let Some((to, data)) = send {
            let address = Address { context, to: group.peers()[to], tag };
            let data = Span { start: data.as_ptr().cast_mut(), len: data.len() };
            // SAFETY: the transfer is removed below, before the borrow ends.
            transfers[0] =
                unsafe { start_send(engine, &mut state, address, data, SendMode::Standard) }?;
            engine.push(&mut state);
        }
        if let Some((from, data)) = receive {
            let pattern = Pattern { context, source: Some(group.peers()[from]), tag: Some(tag) };
            let (into, protocol) =
                (Span { start: data.as_mut_ptr(), len: data.len() }, &mut state.protocol);
            // SAFETY: as for the send.
            transfers[1] =
                Some(unsafe { protocol.mailbox.receive(pattern, into, &mut protocol.roster) });
        }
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
