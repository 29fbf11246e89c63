//! Post, start, complete and wait: an epoch between chosen origins and targets.

use std::sync::atomic::{Ordering::SeqCst, fence};

use rustc_hash::FxHashMap;

use super::Assertions;
use crate::directory::Flavor;
use crate::engine::State;
use crate::protocol::WindowState;
use crate::window::Window;
use crate::window::completion::Completion;
use crate::wire::{Message, Signal};
use crate::{Group, Peer, Result, error};

type Tally = FxHashMap<Peer, u64>;

impl Window {
    /// Lets `origins` access this rank's memory until the next [`wait`](Self::wait).
    pub fn post(&self, origins: &Group, assertions: Assertions) -> Result<()> {
        let accepted = Assertions::NO_CHECK | Assertions::NO_STORE | Assertions::NO_PUT;
        assertions.check("post", accepted, "no-check, no-store and no-put")?;
        self.epochs.post(self.ranks_of(origins)?)?;
        let _call = self.call("post").enter();
        let (engine, message) = (self.engine(), self.signal(Signal::Post));
        let mut state = engine.lock();
        for &origin in origins.peers() {
            // That an origin is gone is for the wait to report, which also ends the epoch.
            let _ = engine.send(&mut state, origin, message);
        }
        engine.push(&mut state);
        Ok(())
    }

    /// Opens an epoch on `targets`, once each has posted to this rank.
    pub fn start(&self, targets: &Group, assertions: Assertions) -> Result<()> {
        assertions.check("start", Assertions::NO_CHECK, "no-check")?;
        self.epochs.start(self.ranks_of(targets)?)?;
        let _call = self.call("start").enter();
        let posted = self.engine().wait(&mut self.engine().lock(), |state| {
            let peers = targets.peers().iter().copied();
            Ok(self.consume(state, peers, |window| &mut window.posts)?.then_some(()))
        });
        posted.inspect_err(|_| drop(self.epochs.complete()))
    }

    /// Ends the epoch of [`start`](Self::start). Its buffers are free on return, and its data is
    /// at each target when that target's wait returns.
    pub fn complete(&self) -> Result<()> {
        let targets = self.epochs.complete()?;
        let _call = self.call("complete").enter();
        // Only a flush brings back a dynamic window's range errors.
        let completion =
            if self.flavor == Flavor::Dynamic { Completion::Remote } else { Completion::Local };
        let (engine, message) = (self.engine(), self.signal(Signal::Complete));
        fence(SeqCst);
        let mut state = engine.lock();
        let mut told = Ok(());
        for target in targets.iter().map(|&rank| &self.targets[rank]) {
            let read = self.await_reads(&mut state, target);
            told = told.and(read.and_then(|()| engine.send(&mut state, target.peer, message)));
        }
        engine.push(&mut state);
        told.and(self.settle(&mut state, targets.into_iter(), completion))
    }

    /// Ends the epoch of [`post`](Self::post), once each origin has completed.
    pub fn wait(&self) -> Result<()> {
        let _call = self.call("wait").enter();
        self.engine().wait(&mut self.engine().lock(), |state| self.end_exposure(state))
    }

    /// As [`wait`](Self::wait) if that would not block. Says whether the epoch has ended.
    pub fn test(&self) -> Result<bool> {
        Ok(self.engine().test(|state| self.end_exposure(state))?.is_some())
    }

    fn end_exposure(&self, state: &mut State) -> Result<Option<()>> {
        let has_ended = self.epochs.end_exposure(|origins| {
            let peers = origins.iter().map(|&rank| self.targets[rank].peer);
            self.consume(state, peers, |window| &mut window.completes)
        })?;
        Ok(has_ended.then_some(()))
    }

    /// Takes one signal from each of `peers`, if all have sent one.
    fn consume(
        &self,
        State { protocol, .. }: &mut State,
        peers: impl Iterator<Item = Peer> + Clone,
        tally: fn(&mut WindowState) -> &mut Tally,
    ) -> Result<bool> {
        let tally = tally(protocol.windows.get(self.team.context)?);
        let mut have_all = true;
        for peer in peers.clone().filter(|peer| tally.get(peer).is_none_or(|&count| count == 0)) {
            protocol.roster.check_runs(peer)?;
            have_all = false;
        }
        if have_all {
            peers.for_each(|peer| *tally.entry(peer).or_default() -= 1);
        }
        Ok(have_all)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let rank = |&peer: &Peer| {
            self.team
                .group
                .rank_of(peer)
                .ok_or_else(|| error!(Group, "{peer} of the job is not in the window"))
        };
        group.peers().iter().map(rank).collect()
    }

    pub(super) fn signal(&self, signal: Signal<'static>) -> Message<'static> {
        Message::Signal { window: self.team.context, signal }
    }
}
