//! Post, start, complete and wait: an epoch between chosen origins and targets.

use farwin_engine::control::SyncCounter;
use farwin_engine::directory::Flavor;
use farwin_engine::{ErrorClass, Group, Peer, Result, error};

use super::Assertions;
use super::machine::Ranks;
use crate::window::Window;
use crate::window::completion::{Completion, Reports};

impl Window {
    /// Lets `origins` access this rank's memory until the next [`wait`](Self::wait).
    pub fn post(&self, origins: &Group, assertions: Assertions) -> Result<()> {
        self.attribute(|| {
            let accepted = Assertions::NO_CHECK | Assertions::NO_STORE | Assertions::NO_PUT;
            assertions.check("post", accepted, "no-check, no-store and no-put")?;
            let origins = self.ranks_of(origins)?;
            self.epochs.post(&origins)?;
            let _call = (!self.is_all_immediate).then(|| self.call("post").enter());
            for rank in origins {
                // That an origin is gone is for the wait to report, which also ends the epoch.
                let _ = self.signal(&self.targets[rank], SyncCounter::Post);
            }
            Ok(())
        })
    }

    /// Opens an epoch on `targets`, once each has posted to this rank.
    pub fn start(&self, targets: &Group, assertions: Assertions) -> Result<()> {
        self.attribute(|| {
            assertions.check("start", Assertions::NO_CHECK, "no-check")?;
            let targets = self.ranks_of(targets)?;
            self.epochs.start(&targets)?;
            let posted = self.await_all("start", &targets, SyncCounter::Post);
            posted.inspect_err(|_| drop(self.epochs.complete()))?;
            targets.into_iter().for_each(|rank| self.acknowledge(rank, SyncCounter::Post));
            Ok(())
        })
    }

    /// Ends the epoch of [`start`](Self::start). Its buffers are free on return, and its data is
    /// at each target when that target's wait returns.
    pub fn complete(&self) -> Result<()> {
        self.attribute(|| {
            let mut remote = self.epochs.complete()?;
            let mut told = Ok(());
            remote.retain(|&mut rank| {
                let target = &self.targets[rank];
                if target.is_immediate {
                    let signalled =
                        self.signal(target, SyncCounter::Complete).and(self.check_present(target));
                    told = told.clone().and(signalled);
                }
                !target.is_immediate
            });
            if remote.is_empty() {
                return told;
            }
            let _call = self.call("complete").enter();
            let locker = &mut self.locker();
            for target in remote.iter().map(|&rank| &self.targets[rank]) {
                told = told.and(self.signal_in_order(
                    locker.of(&target.path),
                    target,
                    SyncCounter::Complete,
                ));
            }
            locker.push();
            // Only a flush brings back a dynamic window's range errors, or keeps this rank's later words from
            // overtaking a worker's signal.
            let needs_flush = self.flavor == Flavor::Dynamic || self.in_use.has_any_worker();
            let completion = if needs_flush { Completion::Remote } else { Completion::Local };
            told.and(self.settle(locker, remote.into_iter(), completion, Reports::Everyone))
        })
    }

    /// Ends the epoch of [`post`](Self::post), once each origin has completed. Only a timeout leaves
    /// it open.
    pub fn wait(&self) -> Result<()> {
        self.attribute(|| {
            let origins = self.epochs.posted()?;
            self.end_exposure(&origins, self.await_all("wait", &origins, SyncCounter::Complete))
        })
    }

    /// As [`wait`](Self::wait) if that would not block. Says whether the epoch has ended.
    pub fn test(&self) -> Result<bool> {
        self.attribute(|| {
            let origins = self.epochs.posted()?;
            let completed = self.engine.test(|state| {
                self.check_will_signal(&mut state.protocol.peers, &origins, SyncCounter::Complete)?;
                Ok(self.have_signalled(&origins, SyncCounter::Complete).then_some(()))
            });
            completed
                .transpose()
                .map_or(Ok(false), |outcome| self.end_exposure(&origins, outcome).map(|()| true))
        })
    }

    /// After a loss the origins that are left may still complete, and each is counted when it does.
    fn end_exposure(&self, origins: &[usize], outcome: Result<()>) -> Result<()> {
        if !outcome.as_ref().is_err_and(|error| error.class() == ErrorClass::Timeout) {
            self.epochs.end_exposure()?;
            origins.iter().for_each(|&rank| self.acknowledge(rank, SyncCounter::Complete));
        }
        outcome
    }

    fn have_signalled(&self, ranks: &[usize], counter: SyncCounter) -> bool {
        ranks.iter().all(|&rank| self.has_signalled(rank, counter))
    }

    fn await_all(&self, call: &'static str, ranks: &[usize], counter: SyncCounter) -> Result<()> {
        self.watch_control(
            call,
            None,
            || self.have_signalled(ranks, counter),
            |peers| self.check_will_signal(peers, ranks, counter),
        )
    }

    fn ranks_of(&self, group: &Group) -> Result<Ranks> {
        let rank = |&peer: &Peer| {
            let rank = self.team.group.rank_of(peer);
            let rank =
                rank.ok_or_else(|| error!(Group, "{peer} of the job is not in the window"))?;
            self.target(rank).map(|_| rank)
        };
        group.peers().iter().map(rank).collect()
    }
}
