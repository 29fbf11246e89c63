//! Python's memory as farwin's, and the reverse.

use std::ffi::c_int;

use farwin::raw::{Span, named};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::arguments::refuse;
use crate::dlpack::{Contents, Elements, Tensor};
use crate::error::OrRaise;
use crate::keeper::{Keeper, SweepOnDrop, sweep};

/// Memory that stays where it is for as long as farwin may use it, and with it a `guard` object.
#[pyclass(frozen, module = "_farwin.native")]
pub struct Region {
    pub raw: named::Region,
    _sweep: SweepOnDrop,
}

#[pymethods]
impl Region {
    #[staticmethod]
    fn of_buffer(buffer: &Bound<'_, PyAny>, guard: Py<PyAny>) -> PyResult<Self> {
        let (py, held) = (buffer.py(), PyUntypedBuffer::get(buffer)?);
        if !held.is_c_contiguous() {
            return Err(refuse(py, "the buffer is not contiguous"));
        }
        let memory = Span { start: held.buf_ptr().cast(), len: held.len_bytes() };
        // SAFETY: a buffer's memory stays until it is released, and may be written unless it says not.
        unsafe { Self::new(py, memory, !held.readonly(), Keeper::new((held, guard))) }
    }

    #[staticmethod]
    fn of_tensor(capsule: &Bound<'_, PyCapsule>, guard: Py<PyAny>) -> PyResult<(Self, Elements)> {
        let (py, tensor) = (capsule.py(), Tensor::take(capsule)?);
        let Contents { memory, is_writable, elements } = tensor.contents(py)?;
        // SAFETY: a tensor's memory stays until it is deleted, and may be written unless it says not.
        let region = unsafe { Self::new(py, memory, is_writable, Keeper::new((tensor, guard))) }?;
        Ok((region, elements))
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.raw.span().len
    }

    #[getter]
    fn writable(&self) -> bool {
        self.raw.is_writable()
    }
}

impl Region {
    /// # Safety
    ///
    /// `memory` can be read, and written if it `is_writable`, for as long as `keeper` lives.
    unsafe fn new(
        py: Python<'_>,
        memory: Span,
        is_writable: bool,
        keeper: Keeper,
    ) -> PyResult<Self> {
        // SAFETY: the caller's promise.
        let raw = unsafe { named::Region::new(memory, is_writable, Box::new(keeper)) };
        sweep(py);
        Ok(Self { raw: raw.or_raise(py, None)?, _sweep: SweepOnDrop })
    }
}

/// A buffer of zeros that guests on this host can map.
#[pyclass(frozen, module = "_farwin.native")]
pub struct Allocation(named::Region);

#[pymethods]
impl Allocation {
    #[new]
    fn new(py: Python<'_>, nbytes: usize) -> PyResult<Self> {
        py.detach(|| named::Region::empty(nbytes)).map(Self).or_raise(py, None)
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let Span { start, len } = this.get().0.span();
        let (owner, len) = (this.as_ptr(), len.cast_signed());
        // SAFETY: Python has given the view, which will hold this object and so its memory.
        match unsafe { ffi::PyBuffer_FillInfo(view, owner, start.cast(), len, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
