//! Takes a tensor out of a DLPack capsule. NumPy could too, but not one of `bfloat16` or `float8`.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use farwin::raw::Span;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::arguments::refuse;

/// `kDLCPU`, and the host memory that CUDA or ROCm has pinned.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLTensor`.
#[repr(C)]
struct Description {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Legacy {
    description: Description,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    description: Description,
}

/// A tensor's memory stays until this is dropped.
pub struct Tensor(Managed);

enum Managed {
    Legacy(NonNull<Legacy>),
    Versioned(NonNull<Versioned>),
}

// SAFETY: DLPack lets any thread call the deleter, and nothing changes the description.
unsafe impl Send for Tensor {}
// SAFETY: as above.
unsafe impl Sync for Tensor {}

/// DLPack's type code, the bits and the lanes of an element, and the shape.
pub type Elements = (u8, u8, u16, Vec<usize>);

pub struct Contents {
    pub memory: Span,
    pub is_writable: bool,
    pub elements: Elements,
}

impl Tensor {
    pub fn take(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let versioned = Some(c"dltensor_versioned");
        Ok(Self(match capsule.is_valid_checked(versioned) {
            true => Managed::Versioned(consume(capsule, versioned, c"used_dltensor_versioned")?),
            false => Managed::Legacy(consume(capsule, Some(c"dltensor"), c"used_dltensor")?),
        }))
    }

    pub fn contents(&self, py: Python<'_>) -> PyResult<Contents> {
        self.try_contents().map_err(|problem| refuse(py, problem))
    }

    fn try_contents(&self) -> Result<Contents, String> {
        // SAFETY: the capsule's name says which structure it holds, and that lives until it is
        // deleted. Every version starts with its number.
        let (tensor, flags) = unsafe {
            match self.0 {
                Managed::Legacy(managed) => (&managed.as_ref().description, 0),
                Managed::Versioned(managed) => match managed.cast::<u32>().read() {
                    1 => (&managed.as_ref().description, managed.as_ref().flags),
                    major => {
                        return Err(format!("the tensor has version {major} of DLPack, not 1"));
                    }
                },
            }
        };
        if !HOST_DEVICES.contains(&tensor.device_type) {
            let (kind, id) = (tensor.device_type, tensor.device_id);
            return Err(format!("the tensor is on device {id} of type {kind}, not in host memory"));
        }
        if flags & IS_COPIED != 0 {
            return Err("the tensor's library gave a copy of it, and not its memory".into());
        }
        let item_bits = usize::from(tensor.bits) * usize::from(tensor.lanes);
        if item_bits == 0 || !item_bits.is_multiple_of(8) {
            return Err(format!("the tensor's elements have {item_bits} bits; view it as bytes"));
        }
        let (shape, count) = tensor.contiguous_shape()?;
        let len = count.checked_mul(item_bits / 8).ok_or("the tensor is too large")?;
        Ok(Contents {
            memory: Span { start: tensor.data.wrapping_add(tensor.byte_offset as usize), len },
            is_writable: flags & READ_ONLY == 0,
            elements: (tensor.code, tensor.bits, tensor.lanes, shape),
        })
    }
}

impl Description {
    /// Also gives the number of elements.
    fn contiguous_shape(&self) -> Result<(Vec<usize>, usize), &'static str> {
        let list = |first: *const i64| match usize::try_from(self.dimensions) {
            // SAFETY: a list that is there has an entry for each dimension.
            Ok(count) if !first.is_null() => unsafe { std::slice::from_raw_parts(first, count) },
            _ => &[],
        };
        let shape = list(self.shape).iter().map(|&extent| usize::try_from(extent).ok());
        let shape: Vec<_> = shape.collect::<Option<_>>().ok_or("the tensor's shape is negative")?;
        let (strides, mut count) = (list(self.strides), 1_usize);
        for (axis, &extent) in shape.iter().enumerate().rev() {
            let is_dense = strides.get(axis).is_none_or(|&stride| stride as usize == count);
            if !is_dense && extent != 1 && !shape.contains(&0) {
                return Err("the tensor is not contiguous; use a copy from `.contiguous()`");
            }
            count = count.checked_mul(extent).ok_or("the tensor is too large")?;
        }
        Ok((shape, count))
    }
}

/// The new name tells the capsule that deleting its tensor is no longer its job.
fn consume<T>(
    capsule: &Bound<'_, PyCapsule>,
    name: Option<&CStr>,
    used: &'static CStr,
) -> PyResult<NonNull<T>> {
    let pointer = capsule.pointer_checked(name)?;
    // SAFETY: the capsule is valid, and the name outlives it.
    match unsafe { pyo3::ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr()) } {
        0 => Ok(pointer.cast()),
        _ => Err(PyErr::fetch(capsule.py())),
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        // SAFETY: this is the tensor's one owner, and every version has its deleter in one place.
        unsafe {
            match self.0 {
                Managed::Legacy(it) => (*it.as_ptr()).deleter.map(|delete| delete(it.as_ptr())),
                Managed::Versioned(it) => (*it.as_ptr()).deleter.map(|delete| delete(it.as_ptr())),
            };
        }
    }
}
