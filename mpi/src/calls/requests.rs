//! Completing requests.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use farwin::raw::{Request, Watch};
use smallvec::SmallVec;

use crate::abi::*;
use crate::arguments::{Array, Integer};
use crate::error::{Error, Result};
use crate::job;
use crate::objects::request::Ending;

/// Where the next search for a request that has ended may start. It is only a hint.
static LAST_FOUND: AtomicUsize = AtomicUsize::new(0);

pub type StatusOut<'a> = Option<&'a Cell<Status>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Wait,
    Test,
}

#[derive(Clone, Copy)]
enum Need {
    Any,
    All,
}

/// The requests of one call.
struct Batch<'a> {
    handles: &'a [Cell<RequestHandle>],
    /// Those that are neither null nor inactive, with their positions.
    active: SmallVec<[(usize, &'static Request); 4]>,
    /// Whether requests that have ended are left as they are.
    only_looks: bool,
}

impl<'a> Batch<'a> {
    fn new(handles: &'a [Cell<RequestHandle>]) -> Result<Self> {
        let mut active = SmallVec::with_capacity(handles.len());
        for (index, handle) in handles.iter().enumerate() {
            if let Some(request) = handle.get().active()? {
                active.push((index, &request.raw));
            }
        }
        Ok(Self { handles, active, only_looks: false })
    }

    fn of(count: i32, handles: Array<RequestHandle>) -> Result<Self> {
        Self::new(handles.cells(count.count("count")?)?)
    }

    fn looking(self) -> Self {
        Self { only_looks: true, ..self }
    }

    /// For a call that completes one request. If one has ended, the batch has only that, so a loop
    /// over many requests does not look at all of them each time.
    fn for_any(count: i32, handles: Array<RequestHandle>) -> Result<Self> {
        let handles = handles.cells(count.count("count")?)?;
        let last = LAST_FOUND.load(Relaxed);
        let is_draining = handles.get(last).is_some_and(|it| matches!(it.get().active(), Ok(None)));
        let first = if is_draining { last } else { 0 };
        for index in (first..handles.len()).chain(0..first) {
            let request = handles[index].get().active()?.map(|it| &it.raw);
            if let Some(request) = request.filter(|it| it.has_ended()) {
                LAST_FOUND.store(index, Relaxed);
                let active = [(index, request)].into_iter().collect();
                return Ok(Self { handles, active, only_looks: false });
            }
        }
        Self::new(handles)
    }

    /// Whether as many as are needed have ended. If none is active, they have.
    fn advance(&self, mode: Mode, need: Need) -> Result<bool> {
        let requests = || self.active.iter().map(|&(_, request)| request);
        let job = &job::get()?.raw;
        job.end_burst();
        let watcher = job.watcher(requests());
        if mode == Mode::Wait && (matches!(need, Need::All) || self.active.len() == 1) {
            let mut unended = requests().filter(|it| !it.has_ended()).peekable();
            while let Some(request) = unended.next() {
                // Each keeps its result, and so its error.
                let _ = request.wait();
                if unended.peek().is_some() {
                    watcher.look(|watch| while unended.next_if(|it| it.look(watch)).is_some() {});
                }
            }
        }
        if requests().all(Request::has_ended) {
            return Ok(true);
        }
        let is_done = |watch: &mut Watch<'_>| match need {
            Need::Any => {
                requests().filter(|request| request.look(watch)).count() > 0
                    || mode == Mode::Wait
                        && requests().all(|request| request.is_hopeless(watch))
                        && self.active[0].1.look_blocked(watch)
            }
            Need::All => requests().all(|request| request.look(watch)),
        };
        if mode == Mode::Test {
            return Ok(watcher.test(is_done));
        }
        let mut bound = None;
        watcher.test(|watch| {
            bound = requests().filter_map(|it| it.bound(watch)).min_by_key(|bound| bound.timeout);
            true
        });
        // A timeout closes the route of the access, whose own request then has the error.
        watcher
            .wait(bound, is_done)
            .map(|()| true)
            .or_else(|timeout| watcher.test(is_done).then_some(true).ok_or(timeout))
            .map_err(Error::from)
    }

    fn ended(&self) -> impl Iterator<Item = usize> {
        self.active.iter().filter(|(_, it)| it.has_ended()).map(|&(index, _)| index)
    }

    #[inline(always)]
    fn finish(&self, index: usize) -> Ending {
        if self.only_looks { self.look(index) } else { RequestHandle::finish(&self.handles[index]) }
    }

    fn look(&self, index: usize) -> Ending {
        let request = self.handles[index].get().active().ok().flatten();
        request.and_then(|it| it.ending()).unwrap_or(Ending::with(Status::EMPTY))
    }

    /// Finishes the requests at `indices`, with a status for each in that order.
    fn finish_many(
        &self,
        indices: impl Iterator<Item = usize>,
        statuses: &[Cell<Status>],
    ) -> Result {
        let mut failure = None;
        for (position, index) in indices.enumerate() {
            let Ending { mut status, result } = self.finish(index);
            if let Err(Error(details)) = result {
                status.error = details.code;
                failure.get_or_insert((index, details));
            }
            statuses.get(position).inspect(|cell| cell.set(status));
        }
        failure.map_or(Ok(()), |(index, mut details)| {
            details.code = MPI_ERR_IN_STATUS;
            details.cause = format!("request {index} failed: {}", details.cause);
            Err(Error(details))
        })
    }
}

/// Ends a call that has one status. MPI has such a call leave the error field alone.
pub fn report(Ending { mut status, result }: Ending, out: StatusOut<'_>) -> Result {
    if let Some(out) = out {
        status.error = out.get().error;
        out.set(status);
    }
    result
}

/// None if they are ignored.
fn statuses<'a>(array: Array<Status>, count: usize) -> Result<&'a [Cell<Status>]> {
    array.cells(if array.address() == MPI_STATUSES_IGNORE { 0 } else { count })
}

/// Gives the index of the request that ended, or `MPI_UNDEFINED`, and whether the call is done.
fn complete_any(
    batch: Batch<'_>,
    mode: Mode,
    status: StatusOut<'_>,
    give: impl FnOnce(i32, bool),
) -> Result {
    let is_done = batch.advance(mode, Need::Any)?;
    let index = batch.ended().next();
    give(index.map_or(MPI_UNDEFINED, |index| index as i32), is_done);
    match index {
        Some(index) => report(batch.finish(index), status),
        None => {
            status.filter(|_| is_done).inspect(|status| status.set(Status::EMPTY));
            Ok(())
        }
    }
}

fn complete_all(
    batch: Batch<'_>,
    mode: Mode,
    array: Array<Status>,
    give: impl FnOnce(bool),
) -> Result {
    let statuses = statuses(array, batch.handles.len())?;
    let is_done = batch.advance(mode, Need::All)?;
    give(is_done);
    if is_done { batch.finish_many(0..batch.handles.len(), statuses) } else { Ok(()) }
}

fn complete_some(
    batch: Batch<'_>,
    mode: Mode,
    count: &Cell<i32>,
    indices: Array<i32>,
    array: Array<Status>,
) -> Result {
    batch.advance(mode, Need::Any)?;
    let ended: Vec<_> = batch.ended().map(|index| index as i32).collect();
    let statuses = statuses(array, ended.len())?;
    indices.write(&ended)?;
    count.set(if batch.active.is_empty() { MPI_UNDEFINED } else { ended.len() as i32 });
    batch.finish_many(ended.into_iter().map(|index| index as usize), statuses)
}

#[inline]
pub fn wait(request: &Cell<RequestHandle>, status: StatusOut<'_>) -> Result {
    if request.get() == RequestHandle::DONE {
        job::get()?.raw.end_burst();
        request.set(MPI_REQUEST_NULL);
        return report(Ending::with(Status::EMPTY), status);
    }
    complete_any(Batch::new(std::slice::from_ref(request))?, Mode::Wait, status, |_, _| {})
}

pub fn test(request: &Cell<RequestHandle>, flag: &Cell<i32>, status: StatusOut<'_>) -> Result {
    let batch = Batch::new(std::slice::from_ref(request))?;
    complete_any(batch, Mode::Test, status, |_, is_done| flag.set(is_done.into()))
}

pub fn waitany(
    count: i32,
    requests: Array<RequestHandle>,
    index: &Cell<i32>,
    status: StatusOut<'_>,
) -> Result {
    complete_any(Batch::for_any(count, requests)?, Mode::Wait, status, |ended, _| index.set(ended))
}

pub fn testany(
    count: i32,
    requests: Array<RequestHandle>,
    index: &Cell<i32>,
    flag: &Cell<i32>,
    status: StatusOut<'_>,
) -> Result {
    complete_any(Batch::for_any(count, requests)?, Mode::Test, status, |ended, is_done| {
        index.set(ended);
        flag.set(is_done.into());
    })
}

pub fn waitall(count: i32, requests: Array<RequestHandle>, statuses: Array<Status>) -> Result {
    complete_all(Batch::of(count, requests)?, Mode::Wait, statuses, drop)
}

pub fn testall(
    count: i32,
    requests: Array<RequestHandle>,
    flag: &Cell<i32>,
    statuses: Array<Status>,
) -> Result {
    complete_all(Batch::of(count, requests)?, Mode::Test, statuses, |done| flag.set(done.into()))
}

pub fn waitsome(
    count: i32,
    requests: Array<RequestHandle>,
    ended: &Cell<i32>,
    indices: Array<i32>,
    statuses: Array<Status>,
) -> Result {
    complete_some(Batch::of(count, requests)?, Mode::Wait, ended, indices, statuses)
}

pub fn testsome(
    count: i32,
    requests: Array<RequestHandle>,
    ended: &Cell<i32>,
    indices: Array<i32>,
    statuses: Array<Status>,
) -> Result {
    complete_some(Batch::of(count, requests)?, Mode::Test, ended, indices, statuses)
}

pub fn request_free(request: &Cell<RequestHandle>) -> Result {
    job::get()?.raw.end_burst();
    request.get().abandon().map(|()| request.set(MPI_REQUEST_NULL))
}

pub fn start(request: &Cell<RequestHandle>) -> Result {
    request.get().start()
}

pub fn startall(count: i32, requests: Array<RequestHandle>) -> Result {
    requests.cells(count.count("count")?)?.iter().try_for_each(start)
}

pub fn cancel(request: &Cell<RequestHandle>) -> Result {
    request.get().cancel()
}

pub fn request_get_status(
    request: RequestHandle,
    flag: &Cell<i32>,
    status: StatusOut<'_>,
) -> Result {
    let handles = [Cell::new(request)];
    complete_any(Batch::new(&handles)?.looking(), Mode::Test, status, |_, is_done| {
        flag.set(is_done.into())
    })
}

pub fn request_get_status_all(
    count: i32,
    requests: Array<RequestHandle>,
    flag: &Cell<i32>,
    statuses: Array<Status>,
) -> Result {
    complete_all(Batch::of(count, requests)?.looking(), Mode::Test, statuses, |done| {
        flag.set(done.into())
    })
}

pub fn request_get_status_any(
    count: i32,
    requests: Array<RequestHandle>,
    index: &Cell<i32>,
    flag: &Cell<i32>,
    status: StatusOut<'_>,
) -> Result {
    complete_any(Batch::of(count, requests)?.looking(), Mode::Test, status, |ended, is_done| {
        index.set(ended);
        flag.set(is_done.into());
    })
}

pub fn request_get_status_some(
    count: i32,
    requests: Array<RequestHandle>,
    ended: &Cell<i32>,
    indices: Array<i32>,
    statuses: Array<Status>,
) -> Result {
    complete_some(Batch::of(count, requests)?.looking(), Mode::Test, ended, indices, statuses)
}
