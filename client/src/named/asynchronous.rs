//! Named windows for asynchronous services.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use farwin_engine::{error, thread};
use tokio::sync::oneshot;

use super::guest::{Guest, OWNER, Stay};
use crate::element::{Reducible, elements};
use crate::memory::bytes;
use crate::raw::{Assertions, Buffer, Completion, Location, LockKind, Op, Operation, Result, Swap};
use crate::request::Owning;

/// A [`Guest`] whose accesses are futures. They need no thread, and work on any executor. Clones share
/// one link, and tasks may use it at once.
///
/// Each access has been applied when its future is ready. It takes no lock, so use the atomics
/// where accesses may overlap.
///
/// Accesses own their buffers, so dropping a future is safe. An access whose future has been polled
/// goes on to its end; one that was never polled does nothing.
///
/// ```no_run
/// # async fn serve() -> farwin::Result<()> {
/// use farwin::{AsyncGuest, Op};
///
/// let table = AsyncGuest::<u64>::open("table").await?;
/// let slot = table.fetch_op(0, 1, Op::Sum).await?;
/// table.put(1 + slot as usize, vec![42]).await?;
/// # Ok(())
/// # }
/// ```
pub struct AsyncGuest<T>(Arc<Shared<T>>);

/// It is empty only while it is dropped.
struct Shared<T>(Option<Guest<T>>);

impl<T: Pod + Send> AsyncGuest<T> {
    /// As [`Guest::open`].
    pub async fn open(name: &str) -> Result<Self> {
        let name = name.to_owned();
        off_thread(move || Self::new(Guest::open(&name)?)).await
    }

    /// As [`Guest::open_at`].
    pub async fn open_at(coordinator: &str, credential: &str, name: &str) -> Result<Self> {
        let [coordinator, credential, name] = [coordinator, credential, name].map(str::to_owned);
        off_thread(move || Self::new(Guest::open_at(&coordinator, &credential, &name)?)).await
    }

    /// How many whole elements the window has.
    pub fn len(&self) -> usize {
        self.guest().len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.guest().is_empty()
    }

    /// Which publication of the name this is.
    pub fn generation(&self) -> u64 {
        self.guest().generation()
    }

    /// Copies `data` to the elements from `offset` on, and gives it back.
    pub async fn put(&self, offset: usize, data: Vec<T>) -> Result<Vec<T>> {
        let put = |data: *mut [T]| {
            let origin = bytes(data);
            Operation::Put { origin, to: like(origin, offset), notifies: None }
        };
        // SAFETY: the operation uses only the vector.
        unsafe { self.apply(data, put) }.await
    }

    /// Fills `into` with the elements from `offset` on, and gives it back.
    pub async fn get(&self, offset: usize, into: Vec<T>) -> Result<Vec<T>> {
        let get = |into: *mut [T]| Operation::Get {
            origin: bytes(into),
            from: like(bytes(into), offset),
        };
        // SAFETY: the operation uses only the vector, and any bits are a `T`.
        unsafe { self.apply(into, get) }.await
    }

    fn new(guest: Guest<T>) -> Result<Self> {
        guest.stay.window.lock(OWNER, LockKind::Shared, Assertions::NO_CHECK)?;
        Ok(Self(Arc::new(Shared(Some(guest)))))
    }

    /// # Safety
    ///
    /// The operation uses no memory but the elements that it is given.
    async unsafe fn apply(
        &self,
        mut buffer: Vec<T>,
        operation: impl FnOnce(*mut [T]) -> Operation<'static>,
    ) -> Result<Vec<T>> {
        let Stay { window, visit, .. } = &self.guest().stay;
        // SAFETY: the caller's promise, and the request keeps the vector until it has ended.
        let raw = unsafe { window.submit(operation(&raw mut *buffer), Completion::Remote) };
        let applied = Owning::new(raw.map_err(|error| visit.explain(error))?, buffer).await;
        applied.map(|(buffer, _)| buffer).map_err(|error| visit.explain(error))
    }
}

impl<T: Reducible + Send> AsyncGuest<T> {
    /// As [`Epoch::accumulate`](crate::Epoch::accumulate). It gives `data` back.
    pub async fn accumulate(&self, offset: usize, data: Vec<T>, op: Op) -> Result<Vec<T>> {
        let accumulate = |data: *mut [T]| {
            let origin = elements(data);
            Operation::Accumulate { origin, result: None, to: like(origin, offset), op }
        };
        // SAFETY: the operation uses only the vector.
        unsafe { self.apply(data, accumulate) }.await
    }

    /// As [`Epoch::fetch_op`](crate::Epoch::fetch_op).
    pub async fn fetch_op(&self, offset: usize, value: T, op: Op) -> Result<T> {
        let fetch = |value: *mut [T]| {
            let origin = elements(value);
            Operation::Accumulate { origin, result: Some(origin), to: like(origin, offset), op }
        };
        // SAFETY: the operation uses only the vector.
        Ok(unsafe { self.apply(vec![value], fetch) }.await?[0])
    }

    /// As [`Epoch::compare_and_swap`](crate::Epoch::compare_and_swap).
    pub async fn compare_and_swap(&self, offset: usize, expected: T, new: T) -> Result<T> {
        let swap = |values: *mut [T]| {
            let (first, at) = (values.cast::<T>(), like(elements(values), offset));
            let swap = Swap {
                expected: first.cast(),
                new: first.wrapping_add(1).cast(),
                previous: first.cast(),
            };
            Operation::CompareSwap { swap, at: Location { count: 1, ..at } }
        };
        // SAFETY: the operation uses only the vector.
        Ok(unsafe { self.apply(vec![expected, new], swap) }.await?[0])
    }
}

impl<T> AsyncGuest<T> {
    fn guest(&self) -> &Guest<T> {
        self.0.0.as_ref().expect("it is not being dropped")
    }
}

/// The owner's elements from `offset` on, in the shape of `local`.
fn like(local: Buffer<'_>, displacement: usize) -> Location<'_> {
    Location { rank: Some(OWNER), displacement, count: local.count, datatype: local.datatype }
}

/// Opening waits for the coordinator, which is rare enough to have a thread.
async fn off_thread<R: Send + 'static>(
    work: impl FnOnce() -> Result<R> + Send + 'static,
) -> Result<R> {
    let (sender, receiver) = oneshot::channel();
    thread::spawn("farwin-open", move || drop(sender.send(work())))
        .map_err(|cause| error!(Other, "cannot start a thread: {cause}"))?;
    receiver.await.map_err(|_| error!(Other, "opening has panicked"))?
}

impl<T> Drop for Shared<T> {
    /// A guest waits for its accesses as it goes, which must not hold up an executor.
    fn drop(&mut self) {
        if let Some(Guest { stay, .. }) = self.0.take().filter(|it| !it.stay.window.is_idle()) {
            let _ = thread::spawn("farwin-close", move || drop(stay));
        }
    }
}

impl<T> Clone for AsyncGuest<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for AsyncGuest<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.guest().fmt(f)
    }
}
