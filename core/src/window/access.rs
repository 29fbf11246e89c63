//! Starting an access. Mapped memory is copied at once, and the rest goes to the engine.

use std::sync::Arc;
use std::sync::atomic::{Ordering::Acquire, fence};

use farwin_engine::completions::RequestId;
use farwin_engine::control::{Counter, Revocation};
use farwin_engine::datatype::{Buffer, copy_bytes};
use farwin_engine::origin::{self, Access, Author, Unposted};
use farwin_engine::reduce::Op;
use farwin_engine::thread::this_thread;
use farwin_engine::thresholds::{LARGEST_HELD_BACK, MAX_QUEUED};
use farwin_engine::transport::Direction;
use farwin_engine::wire::Message;
use farwin_engine::{Engine, Request, Result};

use super::attachments::Reached;
use super::completion::{Completion, finish_access};
use super::site::{Location, Site, check_fits};
use super::traffic::Kind;
use super::{Target, Window};

/// An access to a window, as a value.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// Copies `origin` to the target.
    Put {
        /// The data.
        origin: Buffer<'a>,
        /// Where it goes.
        to: Location<'a>,
        /// The target's counter that gains 1 once the data is visible there. A put that has one starts
        /// at once, and needs no flush.
        notifies: Option<usize>,
    },
    /// Copies from the target into `origin`.
    Get {
        /// Where the data goes.
        origin: Buffer<'a>,
        /// The data.
        from: Location<'a>,
    },
    /// Combines `origin` into the target, each element atomically.
    Accumulate {
        /// The operand. It is ignored with `NoOp`.
        origin: Buffer<'a>,
        /// Where what was there goes, if that is wanted. `NoOp` needs one.
        result: Option<Buffer<'a>>,
        /// The elements to change.
        to: Location<'a>,
        /// How they are combined.
        op: Op,
    },
    /// Atomically replaces one element if it has the expected value, and fetches what was there.
    CompareSwap {
        /// The values.
        swap: Swap,
        /// One integer, truth value or byte.
        at: Location<'a>,
    },
}

/// The values of a compare-and-swap, each of the size of its scalar.
#[derive(Clone, Copy, Debug)]
pub struct Swap {
    /// The value to look for. It is read before the call returns.
    pub expected: *const u8,
    /// The value to store. It is read before the call returns.
    pub new: *const u8,
    /// Gets what was there.
    pub previous: *mut u8,
}

/// Who waits for an access.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiter {
    Epoch,
    Request(Completion),
    Caller,
}

/// An access that is under way, and the engine or the worker that has it.
pub(super) type Submitted<'a> = (&'a Arc<Engine>, RequestId);

impl Window {
    /// Starts an access that the next flush or the end of the epoch completes. If its target refuses it,
    /// this thread's next flush says so, or else the end of the epoch.
    ///
    /// It waits for the target only if thousands of operations are queued for that, or until the
    /// operand of an accumulate has left.
    ///
    /// # Safety
    ///
    /// Any thread may use the buffers until the access is locally complete. An operand is free on return.
    #[inline(always)]
    pub unsafe fn issue(&self, operation: Operation<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.start_access(operation, Waiter::Epoch) }.map(drop)
    }

    /// Starts an access that has a result of its own. It never waits for the target.
    ///
    /// # Safety
    ///
    /// Any thread may use the buffers until the request has ended.
    #[inline(always)]
    pub unsafe fn submit(&self, operation: Operation<'_>, until: Completion) -> Result<Request> {
        // SAFETY: the caller's promise.
        let submitted = unsafe { self.start_access(operation, Waiter::Request(until)) }?;
        Ok(submitted
            .map_or(Request::done(), |(engine, id)| engine.request(Some(id), self.call("wait"))))
    }

    /// Submits an access, and waits until it is locally complete.
    ///
    /// # Safety
    ///
    /// Any thread may use the buffers during the call.
    #[inline(always)]
    pub unsafe fn perform(&self, operation: Operation<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.start_access(operation, Waiter::Caller) }.map(drop)
    }

    /// # Safety
    ///
    /// That of the call which has this `waiter`.
    #[inline(always)]
    unsafe fn start_access(
        &self,
        operation: Operation<'_>,
        waiter: Waiter,
    ) -> Result<Option<Submitted<'_>>> {
        // SAFETY: the caller's promise.
        let started = unsafe {
            match operation {
                Operation::Put { origin, to, notifies } => self.put(origin, to, notifies, waiter),
                Operation::Get { origin, from } => self.get(origin, from, waiter),
                Operation::Accumulate { origin, result, to, op } => {
                    self.accumulate(origin, result, to, op, waiter)
                }
                Operation::CompareSwap { swap, at } => self.compare_and_swap(swap, at, waiter),
            }
        };
        self.attribute(|| started)
    }

    /// # Safety
    ///
    /// As for [`start_access`](Self::start_access).
    #[inline(always)]
    unsafe fn put(
        &self,
        origin: Buffer<'_>,
        to: Location<'_>,
        notifies: Option<usize>,
        waiter: Waiter,
    ) -> Result<Option<Submitted<'_>>> {
        let notifies = notifies.map(Counter::new).transpose()?;
        let Some(site) = self.locate(to)? else { return Ok(None) };
        let (size, target) = (origin.size()?, site.target);
        check_fits("origin", size, "target", site.size)?;
        self.admit(&site, Kind::Put, size)?;
        let attached = self.reach_attachment(&site, Direction::Write);
        let Some(memory) = site.mapped().or(attached.as_ref().map(|it| it.memory)) else {
            // SAFETY: the caller's promise, and the access is checked.
            return unsafe { self.put_remotely(origin, &site, notifies, waiter) };
        };
        let writing = Revocation::start_writing(target.path.revocation.as_ref());
        let writing = writing.ok_or_else(|| target.revoked())?;
        // SAFETY: as above.
        unsafe { copy(origin, memory, size) };
        drop((writing, attached));
        if target.control.zip(notifies).is_some_and(|(control, counter)| control.notify(counter)) {
            self.engine.tell(target.path.peer, Message::Nudge);
        }
        Ok(None)
    }

    /// # Safety
    ///
    /// As for [`start_access`](Self::start_access).
    #[inline(always)]
    unsafe fn get(
        &self,
        origin: Buffer<'_>,
        from: Location<'_>,
        waiter: Waiter,
    ) -> Result<Option<Submitted<'_>>> {
        let Some(site) = self.locate(from)? else { return Ok(None) };
        check_fits("target", site.size, "origin", origin.size()?)?;
        self.admit(&site, Kind::Get, site.size)?;
        let attached = self.reach_attachment(&site, Direction::Read);
        let Some(memory) = site.mapped().or(attached.as_ref().map(|it| it.memory)) else {
            // SAFETY: the caller's promise, and the access is checked.
            return unsafe { self.get_remotely(origin, &site, waiter) };
        };
        // SAFETY: as above.
        unsafe { copy(memory, origin, site.size) };
        if waiter != Waiter::Epoch {
            // A program may spin on gets, and each must be a fresh load.
            fence(Acquire);
        }
        match Revocation::was_exposed(site.target.path.revocation.as_ref()) {
            true => Ok(None),
            false => Err(site.target.revoked()),
        }
    }

    /// # Safety
    ///
    /// As for [`Access::put`].
    #[inline(never)]
    unsafe fn put_remotely(
        &self,
        origin: Buffer<'_>,
        site: &Site<'_>,
        notifies: Option<Counter>,
        waiter: Waiter,
    ) -> Result<Option<Submitted<'_>>> {
        let size = origin.size()?;
        if size == 0 && notifies.is_none() {
            return Ok(None);
        }
        self.check_writable()?;
        // SAFETY: the caller's promise.
        let access = &mut Unposted::new(unsafe { Access::put(origin, site.place()) }?);
        access.adjust(|access| {
            (access.notifies, access.is_active) = (notifies, self.epochs.is_active());
            access.is_confirmed = waiter == Waiter::Request(Completion::Remote);
        });
        let is_urgent = size >= LARGEST_HELD_BACK || notifies.is_some();
        self.hand_over(
            site.target,
            access,
            Handing { call: "put", waiter, slack: MAX_QUEUED, is_urgent },
        )
    }

    /// # Safety
    ///
    /// As for [`Access::get`].
    #[inline(never)]
    unsafe fn get_remotely(
        &self,
        origin: Buffer<'_>,
        site: &Site<'_>,
        waiter: Waiter,
    ) -> Result<Option<Submitted<'_>>> {
        if site.size == 0 {
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        let access = &mut Unposted::new(unsafe { Access::get(origin, site.place()) }?);
        let is_urgent = site.size >= LARGEST_HELD_BACK;
        self.hand_over(
            site.target,
            access,
            Handing { call: "get", waiter, slack: MAX_QUEUED, is_urgent },
        )
    }

    #[inline(always)]
    fn reach_attachment<'a>(&self, site: &Site<'a>, direction: Direction) -> Option<Reached<'a>> {
        site.target.attachments.as_ref()?.reach(&self.engine, site, direction)
    }

    /// Gives a checked access to the engine.
    #[inline(always)]
    pub(super) fn hand_over(
        &self,
        target @ Target { path, .. }: &Target,
        operation: &mut Unposted<impl origin::Operation>,
        Handing { call, waiter, slack, is_urgent }: Handing,
    ) -> Result<Option<Submitted<'_>>> {
        let (engine, state) = &mut self.lock_engine_of(target);
        if waiter == Waiter::Epoch {
            engine.issue(state, path, (self.author(), slack), operation, call)?;
            if is_urgent {
                engine.push(state);
            }
            return Ok(None);
        }
        let id = engine.submit(state, path, operation);
        if waiter == Waiter::Caller {
            let _call = self.call(call).enter();
            return finish_access(engine, state, path, id).map(|()| None);
        }
        Ok(id.map(|id| (*engine, id)))
    }

    /// Who is told if an access without a request is refused.
    #[inline(always)]
    pub(super) fn author(&self) -> Author {
        if self.engine.is_serialised() { Author::AnyThread } else { Author::Thread(this_thread()) }
    }
}

/// How an access goes to the engine.
pub(super) struct Handing {
    pub call: &'static str,
    pub waiter: Waiter,
    /// How many operations may be queued for the target when a call without a request returns.
    pub slack: u64,
    /// Whether it gains nothing from being batched with later ones.
    pub is_urgent: bool,
}

/// # Safety
///
/// As for [`Buffer::copy_to`].
#[inline(always)]
unsafe fn copy(from: Buffer<'_>, to: Buffer<'_>, size: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match (from.block(), to.block()) {
            (Some(from), Some(to)) => copy_bytes(from, to, size),
            _ => from.copy_to(to, size),
        }
    }
}
