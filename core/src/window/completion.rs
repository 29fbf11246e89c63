//! Waiting until accesses are complete.

use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;

use farwin_engine::completions::RequestId;
use farwin_engine::origin::{Author, Path};
use farwin_engine::{Flushing, Locked, Result, State};
use smallvec::SmallVec;

use super::{Target, Window};

/// How far an access has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// Its buffers are free, and fetched data is in them.
    Local,
    /// That, and the target has applied it.
    Remote,
}

/// Whose refused accesses a call reports, apart from those that have requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reports {
    ThisThread,
    Everyone,
}

impl Window {
    /// Returns once the buffers of all accesses are free, in an epoch of any kind.
    pub fn await_buffers(&self) -> Result<()> {
        self.attribute(|| self.complete_all(Completion::Local, Reports::ThisThread))
    }

    #[inline(always)]
    pub(super) fn complete_one(&self, target: &Target, completion: Completion) -> Result<()> {
        if !target.is_immediate {
            return self.settle_one(target, completion);
        }
        match completion {
            Completion::Remote => fence(SeqCst),
            // A program may spin on gets, and each must be a fresh load.
            Completion::Local => fence(Acquire),
        }
        self.check_present(target)
    }

    #[inline]
    pub(super) fn complete_all(&self, completion: Completion, reports: Reports) -> Result<()> {
        fence(SeqCst);
        if self.is_all_immediate { Ok(()) } else { self.settle_all(completion, reports) }
    }

    #[inline(never)]
    fn settle_one(&self, target: &Target, completion: Completion) -> Result<()> {
        if target.attachments.is_some() {
            fence(SeqCst);
        }
        let (state, path) = (&mut self.engine.lock(), &target.path);
        let flushing = self.start_completion(state, path, completion);
        let _call = self.call("flush").enter();
        self.finish_completion(state, path, flushing, Reports::ThisThread)
    }

    #[inline(never)]
    fn settle_all(&self, completion: Completion, reports: Reports) -> Result<()> {
        let _call = self.call("flush").enter();
        let state = &mut self.engine.lock();
        let used = state.protocol.origins.used(self.id()).iter();
        let ranks: SmallVec<[_; 8]> = used.filter_map(|&peer| self.group().rank_of(peer)).collect();
        self.settle(state, ranks.into_iter(), completion, reports)
    }

    /// Waits for all `ranks`, side by side, and only then reports the first error: the caller's
    /// buffers are free either way.
    pub(super) fn settle(
        &self,
        state: &mut Locked<'_>,
        ranks: impl Iterator<Item = usize>,
        completion: Completion,
        reports: Reports,
    ) -> Result<()> {
        let mut started = SmallVec::<[_; 4]>::new();
        for target in ranks.filter_map(|rank| self.targets.get(rank)).filter(|it| !it.is_immediate)
        {
            started.push((&target.path, self.start_completion(state, &target.path, completion)));
        }
        let finished =
            started.iter().map(|&(path, it)| self.finish_completion(state, path, it, reports));
        finished.fold(Ok(()), Result::and)
    }

    /// Waits for an access that its caller waits for. A lock that was refused fails it too.
    #[inline]
    pub(super) fn finish_access(
        &self,
        state: &mut Locked<'_>,
        path: &Path,
        id: Option<RequestId>,
    ) -> Result<()> {
        let outcome = id.map_or(Ok(()), |id| self.engine.complete(state, id, None).map(drop));
        outcome.and(report(state, path, |author| author == Author::Epoch))
    }

    #[inline(always)]
    fn start_completion(
        &self,
        state: &mut State,
        path: &Path,
        completion: Completion,
    ) -> Option<Flushing> {
        self.engine.start_flush(
            state,
            path,
            (completion == Completion::Remote).then(|| self.author()),
        )
    }

    #[inline(always)]
    fn finish_completion(
        &self,
        state: &mut Locked<'_>,
        path: &Path,
        flushing: Option<Flushing>,
        reports: Reports,
    ) -> Result<()> {
        let Some(flushing) = flushing else { return Ok(()) };
        self.engine.finish_flush(state, path, flushing).and(report(state, path, |author| {
            match author {
                Author::Thread(_) => reports == Reports::Everyone || author == self.author(),
                _ => true,
            }
        }))
    }

    /// Waits until the lock that was asked for on `path` is held, or has been refused.
    pub(super) fn await_lock(&self, state: &mut Locked<'_>, path: &Path) -> Result<()> {
        self.engine.wait(state, |State { protocol, .. }| {
            protocol.peers.check_serves(path.peer)?;
            let Some(origin) = protocol.origins.on(path) else {
                return Ok(Some(()));
            };
            origin.ledger.check_not_barred().map(|()| (!origin.ledger.awaits_lock()).then_some(()))
        })
    }
}

/// Takes the failures on `path` of the authors that `reports` accepts, and gives the first.
#[inline(always)]
pub(super) fn report(
    state: &mut State,
    path: &Path,
    reports: impl Fn(Author) -> bool,
) -> Result<()> {
    let Some(origin) = state.protocol.origins.on(path) else { return Ok(()) };
    origin.ledger.report(reports)
}
