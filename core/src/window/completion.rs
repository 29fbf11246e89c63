//! Waiting until accesses are complete.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::fence;

use farwin_engine::completions::RequestId;
use farwin_engine::origin::{Author, Path};
use farwin_engine::{Engine, Flushing, Locked, Locker, Result, State};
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

/// The flushes that a call has started, each with the engine or the worker that has it.
type Started<'a> = SmallVec<[(&'a Arc<Engine>, &'a Path, Flushing); 4]>;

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
        let ((engine, state), path) = (&mut self.lock_engine_of(target), &target.path);
        let Some(flushing) = engine.start_flush(state, path, self.flusher(completion)) else {
            return Ok(());
        };
        let _call = self.call("flush").enter();
        engine.finish_flush(state, path, flushing).and(self.report(
            state,
            path,
            Reports::ThisThread,
        ))
    }

    #[inline(never)]
    fn settle_all(&self, completion: Completion, reports: Reports) -> Result<()> {
        let _call = self.call("flush").enter();
        let engines: SmallVec<[_; 2]> = self.engine.engines(&self.in_use).collect();
        let (mut locker, mut started) = (self.locker(), Started::new());
        for &engine in &engines {
            let state = locker.at(engine);
            let used = state.protocol.origins.used(self.id()).iter();
            let ranks = used.filter_map(|&peer| self.group().rank_of(peer));
            for path in SmallVec::<[_; 8]>::from_iter(self.paths_to(ranks)) {
                let flushing = engine.start_flush(state, path, self.flusher(completion));
                started.extend(flushing.map(|flushing| (engine, path, flushing)));
            }
        }
        let outcome = self.finish_all(&mut locker, &started, reports);
        engines.into_iter().for_each(|engine| locker.retire(engine, self.id()));
        outcome
    }

    /// Waits for all `ranks`, side by side, and only then reports the first error: the caller's
    /// buffers are free either way.
    pub(super) fn settle<'a>(
        &'a self,
        locker: &mut Locker<'a>,
        ranks: impl Iterator<Item = usize>,
        completion: Completion,
        reports: Reports,
    ) -> Result<()> {
        let mut started = Started::new();
        for path in self.paths_to(ranks) {
            let (engine, state) = locker.of(path);
            let flushing = engine.start_flush(state, path, self.flusher(completion));
            started.extend(flushing.map(|flushing| (engine, path, flushing)));
        }
        self.finish_all(locker, &started, reports)
    }

    /// Those of `ranks` to which an access may be incomplete.
    #[inline(always)]
    fn paths_to(&self, ranks: impl Iterator<Item = usize>) -> impl Iterator<Item = &Path> {
        let targets = ranks.filter_map(|rank| self.targets.get(rank));
        targets.filter(|target| !target.is_immediate).map(|target| &target.path)
    }

    #[inline(always)]
    fn flusher(&self, completion: Completion) -> Option<Author> {
        (completion == Completion::Remote).then(|| self.author())
    }

    #[inline(always)]
    fn finish_all<'a>(
        &self,
        locker: &mut Locker<'a>,
        started: &Started<'a>,
        reports: Reports,
    ) -> Result<()> {
        let finished = started.iter().map(|&(engine, path, flushing)| {
            let state = locker.at(engine);
            engine.finish_flush(state, path, flushing).and(self.report(state, path, reports))
        });
        finished.fold(Ok(()), Result::and)
    }

    #[inline(always)]
    fn report(&self, state: &mut State, path: &Path, reports: Reports) -> Result<()> {
        report(state, path, |author| match author {
            Author::Thread(_) => reports == Reports::Everyone || author == self.author(),
            _ => true,
        })
    }
}

/// Waits for an access that its caller waits for. A lock that was refused fails it too.
#[inline]
pub(super) fn finish_access(
    engine: &Engine,
    state: &mut Locked<'_>,
    path: &Path,
    id: Option<RequestId>,
) -> Result<()> {
    let outcome = id.map_or(Ok(()), |id| engine.complete(state, id, None).map(drop));
    outcome.and(report(state, path, |author| author == Author::Epoch))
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
