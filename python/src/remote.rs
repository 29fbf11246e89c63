//! The guest's side of a window.
//!
//! Posting keeps the GIL: it never waits for a peer, and it reads the offsets where they are.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use farwin::raw::named::{self, Blocks, OpenOptions, Selection, TransferOptions, is_ticket};
use farwin::{Error, ErrorClass, LockKind, Result};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{self, Integers, Size, Timeout};
use crate::error::OrRaise;
use crate::keeper::SweepOnDrop;
use crate::lock::Claim;
use crate::region::Region;
use crate::transfer::Transfer;
use crate::wait::interruptibly;
use crate::wake::{Awaiters, Port, lock};

#[pyclass(module = "_farwin.native")]
pub struct Opening {
    /// None once it has ended.
    raw: Option<named::Opening>,
    /// None for a ticket, which is a secret and so stays out of exceptions.
    name: Option<String>,
    awaiters: Awaiters,
}

#[pymethods]
impl Opening {
    #[new]
    fn new(
        ticket_or_name: &str,
        coordinator: Option<String>,
        token: Option<String>,
        timeout: Timeout,
    ) -> Self {
        let mut options = OpenOptions::default();
        (options.coordinator, options.token, options.timeout) = (coordinator, token, timeout.0);
        Self {
            raw: Some(named::Remote::start_opening(ticket_or_name, &options)),
            name: (!is_ticket(ticket_or_name)).then(|| ticket_or_name.into()),
            awaiters: Awaiters::default(),
        }
    }

    fn wait(&mut self, py: Python<'_>) -> PyResult<Option<Remote>> {
        let Some(mut raw) = self.raw.take() else { return Ok(None) };
        let opened = interruptibly(py, None, |slice| raw.wait_timeout(slice))?;
        opened.map(|it| it.map(Remote::new)).transpose().or_raise(py, self.name.as_deref())
    }

    fn poll(&mut self, py: Python<'_>, port: &Port, key: usize) -> PyResult<Option<Remote>> {
        let Some(mut raw) = self.raw.take() else { return Ok(None) };
        let opened = self.awaiters.poll(port, key, |it| Pin::new(&mut raw).poll(it));
        self.raw = opened.is_none().then_some(raw);
        opened.map(|it| it.map(Remote::new)).transpose().or_raise(py, self.name.as_deref())
    }
}

#[pyclass(frozen, module = "_farwin.native")]
pub struct Remote {
    /// None once it is closed. It is locked only with the GIL, and so never during a fork.
    raw: Mutex<Option<named::Remote>>,
    name: Arc<str>,
}

/// The local offsets, the remote ones and the size.
type BlockLists = (Integers, Integers, Size);

fn borrow<'a>(py: Python<'a>, (local, remote, size): &'a BlockLists) -> Blocks<'a> {
    Blocks { local: local.get(py), remote: remote.get(py), sizes: size.get(py) }
}

impl Remote {
    pub fn new(raw: named::Remote) -> Self {
        Self { name: raw.name().into(), raw: Mutex::new(Some(raw)) }
    }

    fn raw(&self) -> Result<named::Remote> {
        let closed = || Error::new(ErrorClass::Win, format!("{:?} has been closed", self.name));
        lock(&self.raw).clone().ok_or_else(closed)
    }

    fn ask<T>(&self, py: Python<'_>, question: impl FnOnce(&named::Remote) -> T) -> PyResult<T> {
        self.raw().map(|raw| question(&raw)).or_raise(py, Some(&self.name))
    }
}

#[pymethods]
impl Remote {
    #[getter]
    fn name(&self) -> &str {
        &self.name
    }

    #[getter]
    fn closed(&self) -> bool {
        lock(&self.raw).is_none()
    }

    #[getter]
    fn generation(&self, py: Python<'_>) -> PyResult<u64> {
        self.ask(py, named::Remote::generation)
    }

    #[getter]
    fn nbytes(&self, py: Python<'_>) -> PyResult<usize> {
        self.ask(py, named::Remote::len)
    }

    #[getter]
    fn writable(&self, py: Python<'_>) -> PyResult<bool> {
        self.ask(py, named::Remote::is_writable)
    }

    #[getter]
    fn stale(&self, py: Python<'_>) -> PyResult<bool> {
        self.ask(py, named::Remote::is_stale)
    }

    #[getter]
    fn format(&self, py: Python<'_>) -> PyResult<Option<(String, usize, Vec<usize>)>> {
        self.ask(py, |raw| raw.format().cloned().map(|it| (it.dtype, it.item_size, it.shape)))
    }

    #[getter]
    fn transport(&self, py: Python<'_>) -> PyResult<String> {
        self.ask(py, |raw| raw.transport().to_string())
    }

    #[getter]
    fn reach(&self, py: Python<'_>) -> PyResult<String> {
        self.ask(py, |raw| raw.reach().to_string())
    }

    fn post(
        &self,
        is_put: bool,
        local: &Bound<'_, Region>,
        blocks: &Bound<'_, PyAny>,
        notify: Option<Cow<'_, [u8]>>,
        timeout: Timeout,
    ) -> PyResult<Transfer> {
        // Most lists can be read in place, and asking that in Python would be much of a small transfer.
        let py = local.py();
        let blocks: BlockLists = blocks.extract().or_else(|_| {
            let convert = py.import("farwin._batch")?.getattr("blocks")?;
            convert.call1(blocks.cast::<PyTuple>()?)?.extract()
        })?;
        let local = &local.get().raw;
        let options = TransferOptions { timeout: timeout.0, notify: notify.as_deref() };
        let post = if is_put { named::Remote::put_blocks } else { named::Remote::get_blocks };
        let posted = self.raw().and_then(|raw| post(&raw, local, borrow(py, &blocks), options));
        Transfer::new(py, posted, &self.name)
    }

    fn prepare(&self, py: Python<'_>, local: &Region, blocks: BlockLists) -> PyResult<Prepared> {
        let raw = self.raw().and_then(|raw| raw.prepare(&local.raw, borrow(py, &blocks)));
        let raw = raw.or_raise(py, Some(&self.name))?;
        Ok(Prepared { raw, window: self.name.clone(), _sweep: SweepOnDrop })
    }

    /// `at` is an offset, and the dtype there.
    fn accumulate(
        &self,
        py: Python<'_>,
        at: (u64, String),
        operand: &[u8],
        op: &str,
        fetch: bool,
        timeout: Timeout,
    ) -> PyResult<Transfer> {
        let posted = self.raw().and_then(|raw| {
            let (scalar, op) = (arguments::scalar(&at.1)?, arguments::op(op)?);
            raw.accumulate(at.0, operand, scalar, op, fetch, timeout.0)
        });
        Transfer::new(py, posted, &self.name)
    }

    fn compare_and_swap(
        &self,
        py: Python<'_>,
        at: (u64, String),
        expected: &[u8],
        new: &[u8],
        timeout: Timeout,
    ) -> PyResult<Transfer> {
        let posted = self.raw().and_then(|raw| {
            raw.compare_and_swap(at.0, expected, new, arguments::scalar(&at.1)?, timeout.0)
        });
        Transfer::new(py, posted, &self.name)
    }

    fn lock(&self, py: Python<'_>, shared: bool) -> PyResult<Claim> {
        let kind = if shared { LockKind::Shared } else { LockKind::Exclusive };
        Claim::new(py, self.raw().and_then(|raw| raw.lock(kind)), &self.name)
    }

    fn lock_to_mend(&self, py: Python<'_>) -> PyResult<Claim> {
        Claim::new(py, self.raw().and_then(|raw| raw.lock_to_mend()), &self.name)
    }

    fn close(&self) {
        *lock(&self.raw) = None;
    }
}

#[pyclass(frozen, module = "_farwin.native")]
pub struct Prepared {
    raw: named::Prepared,
    window: Arc<str>,
    _sweep: SweepOnDrop,
}

#[pymethods]
impl Prepared {
    fn __len__(&self) -> usize {
        self.raw.len()
    }

    /// `which` has the indices of the local sides, and those of the remote ones if they differ.
    fn post(
        &self,
        py: Python<'_>,
        is_put: bool,
        which: Option<(Integers, Option<Integers>)>,
        notify: Option<Cow<'_, [u8]>>,
        timeout: Timeout,
    ) -> PyResult<Transfer> {
        let which = match &which {
            None => Selection::All,
            Some((both, None)) => Selection::Indices(both.get(py)),
            Some((local, Some(remote))) => {
                Selection::Pairs { local: local.get(py), remote: remote.get(py) }
            }
        };
        let options = TransferOptions { timeout: timeout.0, notify: notify.as_deref() };
        let post = if is_put { named::Prepared::put } else { named::Prepared::get };
        Transfer::new(py, post(&self.raw, which, options), &self.window)
    }
}
