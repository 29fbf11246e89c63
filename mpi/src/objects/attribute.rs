//! Keyvals and attributes, for any language.
//!
//! Attributes are kept by handle, apart from their objects, so that a callback that frees its own
//! object takes nothing away from the call that runs it.

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use farwin::raw::attribute::{self as core, Attributes, ObjectKind};
use parking_lot::Mutex;

use crate::abi::*;
use crate::error::{Error, Result, invalid};
use crate::job;
use crate::table::{Counted, Lease, Table};

static KEYVALS: Table<Counted<core::Keyval>> = Table::new();
static ATTRIBUTES: Mutex<BTreeMap<usize, Arc<Attributes>>> = Mutex::new(BTreeMap::new());

/// A value as it was set, which decides how each language reads it.
#[derive(Clone, Copy)]
pub enum Value {
    /// From C.
    Pointer(usize),
    /// From Fortran.
    Address(isize),
    /// From Fortran's `MPI_ATTR_PUT`.
    Integer(i32),
}

/// A value where it is kept, which is until its attribute is deleted.
#[derive(Clone, Copy)]
pub enum Seen {
    Pointer(usize),
    Address(*const isize),
    Integer(*const i32),
}

impl Seen {
    /// C gets a pointer as it is, and a pointer to an integer.
    #[inline]
    pub fn in_c(self) -> *mut c_void {
        match self {
            Self::Pointer(address) => ptr::with_exposed_provenance_mut(address),
            Self::Address(integer) => integer.cast_mut().cast(),
            Self::Integer(integer) => integer.cast_mut().cast(),
        }
    }

    /// Fortran gets a pointer as an address, and an integer as it is.
    #[inline]
    pub fn in_fortran(self) -> isize {
        match self {
            Self::Pointer(address) => address as isize,
            // SAFETY: by the program's promise, the attribute is not deleted during the call.
            Self::Address(integer) => unsafe { *integer },
            // SAFETY: as above.
            Self::Integer(integer) => (unsafe { *integer }) as isize,
        }
    }
}

/// What a copy callback makes of a value.
pub enum Copied {
    Nothing,
    Same,
    New(Value),
}

/// The program's callbacks for one keyval, called in their language's way. An error is their code.
pub trait Callbacks: Send + Sync + 'static {
    fn copy(&self, object: usize, keyval: i32, value: Seen) -> Result<Copied, i32>;
    fn delete(&self, object: usize, keyval: i32, value: Seen) -> Result<(), i32>;
}

/// An object that can have attributes. Its handle has been checked.
#[derive(Clone, Copy)]
pub struct Object {
    kind: ObjectKind,
    handle: usize,
}

/// The handle of a kind of object that can have attributes.
pub trait Holder: Copy {
    fn object(self) -> Result<Object>;

    fn predefined_attribute(self, _keyval: i32) -> Result<Option<Seen>> {
        Ok(None)
    }

    #[inline]
    fn attribute(self, keyval: i32) -> Result<Option<Seen>> {
        match self.predefined_attribute(keyval)? {
            Some(value) => Ok(Some(value)),
            None => self.object()?.get(keyval),
        }
    }
}

impl Holder for WinHandle {
    fn object(self) -> Result<Object> {
        self.get().map(|_| Object { kind: ObjectKind::Window, handle: self.0 })
    }

    #[inline]
    fn predefined_attribute(self, keyval: i32) -> Result<Option<Seen>> {
        Ok(self.get()?.predefined_attribute(keyval))
    }
}

impl Holder for CommHandle {
    fn object(self) -> Result<Object> {
        self.get().map(|_| Object { kind: ObjectKind::Communicator, handle: self.0 })
    }

    fn predefined_attribute(self, keyval: i32) -> Result<Option<Seen>> {
        self.get()?;
        let value: &'static i32 = match keyval {
            MPI_TAG_UB => &i32::MAX,
            MPI_IO => &MPI_ANY_SOURCE,
            MPI_HOST => &MPI_PROC_NULL,
            MPI_WTIME_IS_GLOBAL | MPI_APPNUM => &0,
            MPI_LASTUSEDCODE => super::error_code::last_used(),
            MPI_UNIVERSE_SIZE => &job::get()?.size,
            _ => return Ok(None),
        };
        Ok(Some(Seen::Integer(value)))
    }
}

impl Holder for DatatypeHandle {
    fn object(self) -> Result<Object> {
        self.get().map(|_| Object { kind: ObjectKind::Datatype, handle: self.0 })
    }
}

pub fn create_keyval(kind: ObjectKind, callbacks: impl Callbacks) -> Result<i32> {
    let keyval = |handle| core::Keyval::new(kind, Adapter { keyval: handle as i32, callbacks });
    Ok(KEYVALS.create(keyval).map(|handle| handle as i32)?)
}

/// Its attributes can still be read and deleted by its number.
pub fn free_keyval(kind: ObjectKind, keyval: &Cell<i32>) -> Result {
    unfreed_keyval(kind, keyval.get())?.take_back();
    keyval.set(MPI_KEYVAL_INVALID);
    Ok(())
}

fn find_keyval(kind: ObjectKind, keyval: i32) -> Result<Lease<core::Keyval>> {
    let is_predefined =
        matches!(keyval, MPI_TAG_UB..=MPI_UNIVERSE_SIZE | MPI_WIN_BASE..=MPI_WIN_MODEL);
    ensure!(
        !is_predefined,
        MPI_ERR_KEYVAL,
        "the predefined keyval {keyval} can only be read, and on its own kind of object"
    );
    let found = KEYVALS.lease(keyval as usize).ok_or_else(|| invalid_keyval(keyval))?;
    let its = found.kind();
    ensure!(its == kind, MPI_ERR_KEYVAL, "the keyval was made for a {its:?}, not for a {kind:?}");
    Ok(found)
}

fn unfreed_keyval(kind: ObjectKind, keyval: i32) -> Result<Lease<core::Keyval>> {
    Some(find_keyval(kind, keyval)?).filter(Lease::is_given).ok_or_else(|| invalid_keyval(keyval))
}

fn invalid_keyval(keyval: i32) -> Error {
    let null = ("MPI_KEYVAL_INVALID", MPI_KEYVAL_INVALID as usize);
    invalid(MPI_ERR_KEYVAL, "keyval", keyval as u32 as usize, null)
}

impl Object {
    pub fn set(self, keyval: i32, value: Value) -> Result {
        let keyval = unfreed_keyval(self.kind, keyval)?;
        let (attributes, kept) = (self.attributes(), Kept { value, keyval: keyval.clone() });
        if self.kind == ObjectKind::Window {
            WinHandle(self.handle).core()?.show_attributes(&attributes);
        }
        self.run(|caller| attributes.set(caller, &keyval, Arc::new(kept)))
    }

    pub fn delete(self, keyval: i32) -> Result {
        let keyval = find_keyval(self.kind, keyval)?;
        self.existing().map_or(Ok(()), |all| self.run(|caller| all.delete(caller, &keyval)))
    }

    /// Deletes every attribute, before the object is freed.
    pub fn clear(self) -> Result {
        let Some(attributes) = self.existing() else { return Ok(()) };
        self.run(|caller| attributes.clear(caller))?;
        ATTRIBUTES.lock().remove(&self.handle);
        Ok(())
    }

    /// If a callback fails, the duplicate is left with no attribute.
    pub fn copy_to(self, duplicate: Self) -> Result {
        let Some(attributes) = self.existing() else { return Ok(()) };
        let copies = duplicate.attributes();
        self.run(|caller| attributes.copy_into(caller, &copies)).inspect_err(|_| {
            copies.discard(&Caller { object: duplicate.handle, failure: Cell::new(None) });
            ATTRIBUTES.lock().remove(&duplicate.handle);
        })
    }

    fn get(self, keyval: i32) -> Result<Option<Seen>> {
        let keyval = find_keyval(self.kind, keyval)?;
        let Some(attributes) = self.existing() else { return Ok(None) };
        Ok(attributes.get(&keyval)?.map(|value| Kept::of(&value).seen()))
    }

    fn existing(self) -> Option<Arc<Attributes>> {
        ATTRIBUTES.lock().get(&self.handle).cloned()
    }

    fn attributes(self) -> Arc<Attributes> {
        let new = || Arc::new(Attributes::new(self.kind));
        ATTRIBUTES.lock().entry(self.handle).or_insert_with(new).clone()
    }

    /// Runs something that calls callbacks, and fails with the code of the one that failed.
    fn run(self, change: impl FnOnce(&Caller) -> farwin::raw::Result<()>) -> Result {
        let caller = Caller { object: self.handle, failure: Cell::new(None) };
        change(&caller).map_err(|error| match caller.failure.get() {
            Some(code) => Error::new(code, error.to_string()),
            None => error.into(),
        })
    }
}

/// What the core keeps for an attribute.
struct Kept {
    value: Value,
    keyval: Lease<core::Keyval>,
}

impl Kept {
    fn of(value: &core::Value) -> &Self {
        value.downcast_ref().expect("only `Object` sets values")
    }

    fn seen(&self) -> Seen {
        match &self.value {
            Value::Pointer(address) => Seen::Pointer(*address),
            Value::Address(integer) => Seen::Address(integer),
            Value::Integer(integer) => Seen::Integer(integer),
        }
    }
}

/// What the core passes to the callbacks of one call.
struct Caller {
    object: usize,
    failure: Cell<Option<i32>>,
}

impl Caller {
    fn of(caller: &dyn Any) -> &Self {
        caller.downcast_ref().expect("only `Object` runs callbacks")
    }

    fn fail(&self, callback: &str, keyval: i32, code: i32) -> farwin::raw::Error {
        self.failure.set(Some(code));
        let cause = format!("the {callback} callback of keyval {keyval:#x} returned {code}");
        farwin::raw::Error::new(farwin::raw::ErrorClass::Other, cause)
    }
}

struct Adapter<C> {
    keyval: i32,
    callbacks: C,
}

impl<C: Callbacks> core::Callbacks for Adapter<C> {
    fn name(&self) -> String {
        self.keyval.to_string()
    }

    fn copy(
        &self,
        caller: &dyn Any,
        value: &core::Value,
    ) -> farwin::raw::Result<Option<core::Value>> {
        let (caller, kept) = (Caller::of(caller), Kept::of(value));
        match self.callbacks.copy(caller.object, self.keyval, kept.seen()) {
            Ok(Copied::Nothing) => Ok(None),
            Ok(Copied::Same) => Ok(Some(value.clone())),
            Ok(Copied::New(value)) => {
                Ok(Some(Arc::new(Kept { value, keyval: kept.keyval.clone() })))
            }
            Err(code) => Err(caller.fail("copy", self.keyval, code)),
        }
    }

    fn delete(&self, caller: &dyn Any, value: &core::Value) -> farwin::raw::Result<()> {
        let caller = Caller::of(caller);
        let deleted = self.callbacks.delete(caller.object, self.keyval, Kept::of(value).seen());
        deleted.map_err(|code| caller.fail("delete", self.keyval, code))
    }
}
