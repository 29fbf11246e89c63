//! Python's values as the arguments of farwin's calls.

use std::time::Duration;

use farwin::raw::named::Sizes;
use farwin::{Error, ErrorClass, Op, Result, Scalar};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::error::exception;

/// Thirty years. A longer time is for ever, and adding it to the clock could overflow.
const FOR_EVER: f64 = 1e9;

/// A time limit in seconds, or `None`. One that is negative has passed.
#[derive(Clone, Copy)]
pub struct Timeout(pub Option<Duration>);

impl FromPyObject<'_, '_> for Timeout {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: Option<f64> = value.extract()?;
        if seconds.is_some_and(f64::is_nan) {
            return Err(refuse(value.py(), "a timeout is a number of seconds or None, not NaN"));
        }
        let finite = seconds.filter(|&seconds| seconds < FOR_EVER);
        Ok(Self(finite.map(|seconds| Duration::from_secs_f64(seconds.max(0.0)))))
    }
}

/// A contiguous array of `int64`, which is read where it is.
pub struct Integers(PyBuffer<i64>);

impl FromPyObject<'_, '_> for Integers {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let buffer = PyBuffer::get(&value)?;
        let is_native = matches!(buffer.format().to_bytes(), b"l" | b"q");
        match is_native && buffer.dimensions() == 1 && buffer.is_c_contiguous() {
            true => Ok(Self(buffer)),
            false => Err(refuse(value.py(), "an array of offsets must be a contiguous vector")),
        }
    }
}

impl Integers {
    /// farwin refuses a value that was negative. The slice must not outlast a release of the GIL.
    pub fn get<'a>(&'a self, _: Python<'a>) -> &'a [u64] {
        match self.0.item_count() {
            0 => &[],
            // SAFETY: the buffer is contiguous, aligned and held, and no Python code runs to change it.
            count => unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), count) },
        }
    }
}

/// The size of every block, or of each.
pub enum Size {
    Same(i64),
    Each(Integers),
}

impl FromPyObject<'_, '_> for Size {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match value.is_exact_instance_of::<PyInt>() {
            true => value.extract().map(Self::Same),
            false => value.extract().map(Self::Each),
        }
    }
}

impl Size {
    pub fn get<'a>(&'a self, py: Python<'a>) -> Sizes<'a> {
        match self {
            Self::Same(size) => Sizes::Same(size.cast_unsigned()),
            Self::Each(sizes) => Sizes::Each(sizes.get(py)),
        }
    }
}

/// The element type that NumPy calls `dtype`.
pub fn scalar(dtype: &str) -> Result<Scalar> {
    Ok(match dtype {
        "bool" => Scalar::Logical8,
        "int8" => Scalar::I8,
        "int16" => Scalar::I16,
        "int32" => Scalar::I32,
        "int64" => Scalar::I64,
        "uint8" => Scalar::U8,
        "uint16" => Scalar::U16,
        "uint32" => Scalar::U32,
        "uint64" => Scalar::U64,
        "float32" => Scalar::F32,
        "float64" => Scalar::F64,
        "complex64" => Scalar::ComplexF32,
        "complex128" => Scalar::ComplexF64,
        _ => {
            let have = "bool, the integers, float32, float64, complex64 and complex128 have them";
            return Err(Error::new(ErrorClass::Type, format!("{dtype} has no atomics; {have}")));
        }
    })
}

const OPS: [(&str, Op); 12] = [
    ("sum", Op::Sum),
    ("product", Op::Product),
    ("min", Op::Min),
    ("max", Op::Max),
    ("bit_and", Op::BitAnd),
    ("bit_or", Op::BitOr),
    ("bit_xor", Op::BitXor),
    ("logical_and", Op::LogicalAnd),
    ("logical_or", Op::LogicalOr),
    ("logical_xor", Op::LogicalXor),
    ("replace", Op::Replace),
    ("no_op", Op::NoOp),
];

pub fn op(name: &str) -> Result<Op> {
    OPS.iter().find(|(known, _)| *known == name).map(|&(_, op)| op).ok_or_else(|| {
        let known = OPS.map(|(known, _)| known).join(", ");
        Error::new(ErrorClass::Arg, format!("there is no operation {name:?}; there are {known}"))
    })
}

pub fn refuse(py: Python<'_>, message: impl Into<String>) -> PyErr {
    exception(py, &Error::new(ErrorClass::Arg, message), None)
}
