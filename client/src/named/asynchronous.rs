//! Named windows for tokio services.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use farwin_core::reduce::Op;
use farwin_core::window::{Assertions, LockKind};
use farwin_core::{Result, error};

use super::{Guest, OWNER};
use crate::{Epoch, Reducible};

/// A [`Guest`] whose accesses are futures. Clones share one link, and tasks may use it at once.
///
/// Each access has been applied when its future is ready. It takes no lock, so use the atomics
/// where accesses may overlap.
///
/// Accesses own their buffers and run on tokio's blocking threads, so dropping a future is safe. An
/// access whose future has been polled goes on to its end; one that was never polled does nothing.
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
pub struct AsyncGuest<T>(Arc<Guest<T>>);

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
        self.0.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Which publication of the name this is.
    pub fn generation(&self) -> u64 {
        self.0.generation()
    }

    /// Copies `data` to the elements from `offset` on, and gives it back.
    pub async fn put(&self, offset: usize, data: Vec<T>) -> Result<Vec<T>> {
        self.apply(move |epoch| epoch.write(OWNER, offset, &data).map(|()| data)).await
    }

    /// Fills `into` with the elements from `offset` on, and gives it back.
    pub async fn get(&self, offset: usize, mut into: Vec<T>) -> Result<Vec<T>> {
        self.apply(move |epoch| epoch.read(OWNER, offset, &mut into).map(|()| into)).await
    }

    fn new(guest: Guest<T>) -> Result<Self> {
        guest.window.lock(OWNER, LockKind::Shared, Assertions::NO_CHECK)?;
        Ok(Self(Arc::new(guest)))
    }

    async fn apply<R: Send + 'static>(
        &self,
        access: impl FnOnce(&Epoch<'_, T>) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let guest = self.0.clone();
        let flushed = move || {
            Epoch::flushed(&guest.window, OWNER, access).map_err(|error| guest.explain(error))
        };
        off_thread(flushed).await
    }
}

impl<T: Reducible + Send> AsyncGuest<T> {
    /// As [`Epoch::accumulate`]. It gives `data` back.
    pub async fn accumulate(&self, offset: usize, data: Vec<T>, op: Op) -> Result<Vec<T>> {
        self.apply(move |epoch| epoch.accumulate(OWNER, offset, &data, op).map(|()| data)).await
    }

    /// As [`Epoch::fetch_op`].
    pub async fn fetch_op(&self, offset: usize, value: T, op: Op) -> Result<T> {
        self.apply(move |epoch| epoch.fetch_op(OWNER, offset, value, op)).await
    }

    /// As [`Epoch::compare_and_swap`].
    pub async fn compare_and_swap(&self, offset: usize, expected: T, new: T) -> Result<T> {
        self.apply(move |epoch| epoch.compare_and_swap(OWNER, offset, expected, new)).await
    }
}

async fn off_thread<R: Send + 'static>(
    work: impl FnOnce() -> Result<R> + Send + 'static,
) -> Result<R> {
    let runtime =
        tokio::runtime::Handle::try_current().map_err(|cause| error!(Other, "{cause}"))?;
    runtime
        .spawn_blocking(work)
        .await
        .map_err(|cause| error!(Other, "the access did not run: {cause}"))?
}

impl<T> Clone for AsyncGuest<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for AsyncGuest<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
