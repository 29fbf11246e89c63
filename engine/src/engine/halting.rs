//! Stopping an access to a named window that has begun, when it is cancelled or its deadline passes.
//!
//! Nothing more of it is posted, and late answers are thrown away. Only what a transport has queued
//! must be waited for. If that stands still, closing the link is what frees the buffers.

use std::time::{Duration, Instant};

use super::{Engine, Evidence, State};
use crate::completions::{Awaits, RequestId};
use crate::{Error, error};

/// How long the transfers of an access that is halted may stand still.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Limits {
    all: Vec<Limit>,
    /// No later than the earliest.
    pub next: Option<Instant>,
}

struct Limit {
    at: Instant,
    id: RequestId,
    /// Tells the request from a later one that has its id.
    awaits: Awaits,
    stage: Stage,
}

enum Stage {
    /// It is the deadline, which lay this far ahead.
    Running(Duration),
    /// The link had completed this count when the grace began.
    Draining(u64),
}

/// The error of a transfer whose deadline has passed.
pub fn overdue(timeout: Duration) -> Error {
    error!(Timeout, "the transfer has not completed within its timeout of {timeout:?}")
}

impl Engine {
    pub(super) fn set_deadline(
        &self,
        state: &mut State,
        id: RequestId,
        (at, timeout): (Instant, Duration),
    ) {
        self.add_limit(state, id, at, Stage::Running(timeout));
    }

    pub(super) fn halt(&self, state: &mut State, id: RequestId, why: Error) {
        if let Some(Awaits::Target { peer, .. }) = state.protocol.completions.awaits(id) {
            state.protocol.completions.fail(id, why);
            state.stop_posting(id);
            let completed = state.lanes.visits.completed(peer);
            self.add_limit(state, id, self.after(GRACE), Stage::Draining(completed));
            state.push();
            self.note_work(state);
        }
    }

    /// Acts on the limits that have passed.
    #[cold]
    pub(super) fn enforce_limits(&self, state: &mut State, now: Instant) {
        let limits = &mut state.detector.limits;
        let passed = Vec::from_iter(limits.all.extract_if(.., |limit| limit.at <= now));
        state.prune_limits();
        for limit @ Limit { id, awaits, .. } in passed {
            let (Awaits::Target { peer, .. }, true) = (awaits, state.is_running(&limit)) else {
                continue;
            };
            let completed = state.lanes.visits.completed(peer);
            match limit.stage {
                Stage::Running(timeout) => self.halt(state, id, overdue(timeout)),
                Stage::Draining(_) if state.stop_posting(id) => self.note_work(state),
                Stage::Draining(before) if completed > before => {
                    self.add_limit(state, id, now + GRACE, Stage::Draining(completed))
                }
                Stage::Draining(_) => {
                    const CAUSE: &str =
                        "it did not answer when a transfer was cancelled or overdue";
                    self.lose(state, peer, CAUSE, Evidence::Verdict)
                }
            }
        }
    }

    fn add_limit(&self, state: &mut State, id: RequestId, at: Instant, stage: Stage) {
        let Some(awaits) = state.protocol.completions.still_awaits(id) else { return };
        if at < state.detector.next_tick() {
            self.push_soon(state);
            self.wake_sleepers(state);
        }
        let all = &state.detector.limits.all;
        if all.len() == all.capacity() {
            state.prune_limits();
            let all = &mut state.detector.limits.all;
            all.reserve(all.len());
        }
        let limits = &mut state.detector.limits;
        limits.all.push(Limit { at, id, awaits, stage });
        limits.next = Some(limits.next.map_or(at, |next| next.min(at)));
    }
}

impl State {
    /// Says whether that has ended the request.
    fn stop_posting(&mut self, id: RequestId) -> bool {
        let (origins, _, outlets) = self.queues();
        if let Some(Awaits::Target { window, peer, number }) = outlets.completions.awaits(id)
            && let Some(origin) = origins.find(window, peer)
        {
            origin.halt(id, number, outlets.lanes, outlets.completions);
        }
        outlets.completions.still_awaits(id).is_none()
    }

    fn is_running(&self, limit: &Limit) -> bool {
        self.protocol.completions.still_awaits(limit.id) == Some(limit.awaits)
    }

    fn prune_limits(&mut self) {
        let mut all = std::mem::take(&mut self.detector.limits.all);
        all.retain(|limit| self.is_running(limit));
        self.detector.limits = Limits { next: all.iter().map(|limit| limit.at).min(), all };
    }
}
