//! Waiting on several requests at once, which may be the engine's own or its workers'.

use std::time::Duration;

use super::request::Running;
use super::{Engine, Request, State};
use crate::completions::Awaits;
use crate::wait::{Call, Subject};
use crate::{Context, Result, unreported};

/// A look at the engine, for waiting on several requests.
///
/// The engine is locked meanwhile, so nothing else of farwin may be called, nor a request dropped.
pub struct Watch<'a> {
    state: &'a mut State,
    /// The window whose timeout bounds the wait.
    bounded_by: Option<Context>,
    /// Whether the program goes on if a request does not end, and so may yet cancel it.
    is_optional: bool,
    /// Whether the thread may go to sleep after this look.
    may_sleep: bool,
    /// A bit for each worker that this look has polled.
    polled: u16,
}

/// The timeout of a window, for a wait on several requests of which one is that window's.
#[derive(Clone, Copy)]
pub struct Bound {
    /// How long it is.
    pub timeout: Duration,
    window: Context,
}

/// Where several requests are waited for.
#[derive(Clone, Copy)]
pub struct Watcher<'a>(pub(super) &'a Engine);

impl Engine {
    /// The worker that has all of `requests` that are under way, or else this engine.
    #[inline]
    pub fn watcher<'a>(&'a self, requests: impl IntoIterator<Item = &'a Request>) -> Watcher<'a> {
        if !self.workers.is_any_open() {
            return Watcher(self);
        }
        let mut engines = requests.into_iter().filter_map(|it| Some(&*it.unfinished()?.engine));
        let first = engines.next().filter(|&first| engines.all(|it| std::ptr::eq(it, first)));
        Watcher(first.unwrap_or(self))
    }
}

impl Watcher<'_> {
    /// Blocks until `is_done`, which [looks](Request::look) at requests, says so. It fails once the
    /// `bound` has passed.
    pub fn wait(
        self,
        bound: Option<Bound>,
        mut is_done: impl FnMut(&mut Watch<'_>) -> bool,
    ) -> Result<()> {
        let _call = bound.map(|bound| Call::new("wait", Subject::Window(bound.window)).enter());
        let bounded_by = bound.map(|bound| bound.window);
        self.0.wait(&mut self.0.lock(), |state| {
            let watch =
                &mut Watch { bounded_by, is_optional: true, may_sleep: true, ..Watch::of(state) };
            Ok(is_done(watch).then_some(()))
        })
    }

    /// Lets `look` [look](Request::look) at requests, without waiting.
    #[inline]
    pub fn look(self, look: impl FnOnce(&mut Watch<'_>)) {
        look(&mut Watch { is_optional: true, ..Watch::of(&mut self.0.lock()) });
    }

    /// Drives progress once, and gives what `is_done` then says.
    pub fn test(self, is_done: impl FnOnce(&mut Watch<'_>) -> bool) -> bool {
        let check = |state: &mut State| {
            Ok(is_done(&mut Watch { is_optional: true, ..Watch::of(state) }).then_some(()))
        };
        matches!(self.0.test(check), Ok(Some(())))
    }
}

impl Request {
    /// Whether it has ended, as one of several.
    #[inline(always)]
    pub fn look(&self, watch: &mut Watch<'_>) -> bool {
        let Some(running) = self.unfinished() else { return true };
        if !watch.is_of(&running.engine) {
            return self.look_on_worker(running, watch);
        }
        let has_ended =
            watch.state.protocol.completions.has_ended(running.id) || watch.gives_up(running);
        if has_ended {
            self.keep_result(running, watch.state);
        }
        has_ended
    }

    /// As [`look`](Self::look), for a call that nothing else can end.
    #[inline]
    pub fn look_blocked(&self, watch: &mut Watch<'_>) -> bool {
        self.look(watch)
            || self.unfinished().is_some_and(|running| {
                watch
                    .check_awaitable(running)
                    .is_err_and(|why| watch.state.give_up(running.id, why))
                    && self.look(watch)
            })
    }

    /// Whether it is a receive, and to block on it would be for ever.
    pub fn is_hopeless(&self, watch: &mut Watch<'_>) -> bool {
        self.unfinished().is_some_and(|running| watch.check_awaitable(running).is_err())
    }

    /// Its window's timeout, if it is an access to a window that has one.
    pub fn bound(&self, watch: &mut Watch<'_>) -> Option<Bound> {
        let window = self.unfinished()?.window()?;
        Some(Bound { timeout: watch.state.protocol.windows.timeout(window)?, window })
    }

    #[inline(never)]
    fn look_on_worker(&self, running: &Running, watch: &mut Watch<'_>) -> bool {
        let (worker, id) = (&running.engine, running.id);
        let parent = worker.parent.as_ref().filter(|it| it.has_state(watch.state));
        let parent = parent.expect("the watcher was made for this request");
        let is_polled = watch.polled >> parent.number & 1 == 1;
        watch.polled |= 1 << parent.number;
        let (may_sleep, is_bystander) = (watch.may_sleep, watch.is_bystander(running));
        worker.under(watch.state, |state, watched| {
            if !is_polled {
                worker.note_call(state);
                worker.drive(state);
            }
            if self.look(&mut Watch::of(state)) {
                return true;
            }
            let completions = &mut state.protocol.completions;
            if may_sleep && !completions.is_attended(id) {
                completions.attend(id, parent.waker.clone());
            }
            // This notes whom the wait needs. A loss reaches the worker by itself.
            if let (Some(Awaits::Target { peer, .. }), false) =
                (completions.awaits(id), is_bystander)
            {
                let _ = unreported(|| watched.protocol.peers.check_serves(peer));
            }
            false
        })
    }
}

impl<'a> Watch<'a> {
    #[inline]
    pub(super) fn of(state: &'a mut State) -> Self {
        Self { state, bounded_by: None, is_optional: false, may_sleep: false, polled: 0 }
    }

    #[inline(always)]
    fn is_of(&self, engine: &Engine) -> bool {
        std::ptr::eq(engine.state.data_ptr(), self.state)
    }

    /// Ends a request that can no longer succeed, and says whether it has.
    #[inline(never)]
    fn gives_up(&mut self, running: &Running) -> bool {
        let is_bystander = self.is_bystander(running);
        let noted = is_bystander.then(|| self.state.protocol.peers.suspend_consulted());
        let has_ended = self.state.has_ended(running.id, running.needed(), self.is_optional);
        noted.into_iter().for_each(|noted| self.state.protocol.peers.resume_consulted(noted));
        has_ended
    }

    /// A timeout closes the routes of those who are waited for, and another window's is not this one's.
    fn is_bystander(&self, running: &Running) -> bool {
        self.bounded_by.is_some_and(|window| running.window() != Some(window))
    }

    /// A worker has only accesses, which can always be waited for.
    #[inline]
    fn check_awaitable(&mut self, running: &Running) -> Result<()> {
        if self.is_of(&running.engine) { running.check_awaitable(self.state) } else { Ok(()) }
    }
}
