//! Attribute caching as Fortran sees it: every value is an integer.

use std::cell::Cell;

use farwin::raw::attribute::ObjectKind;

use super::{CopyFunction, DeleteFunction};
use crate::abi::MPI_SUCCESS;
use crate::error::Result;
use crate::objects::attribute::{self, Callbacks, Copied, Holder, Seen, Value};

pub use self::{
    get as attr_get, get as comm_get_attr, get as type_get_attr, get as win_get_attr,
    set as attr_put, set as comm_set_attr, set as type_set_attr, set as win_set_attr,
};

/// The type of an attribute: as wide as an address, or an `INTEGER` in the calls of MPI-1.
pub trait Word: Copy + PartialEq + Default + Send + Sync + 'static {
    fn read(value: Seen) -> Self;
    fn kept(self) -> Value;
}

impl Word for isize {
    fn read(value: Seen) -> Self {
        value.in_fortran()
    }

    fn kept(self) -> Value {
        Value::Address(self)
    }
}

impl Word for i32 {
    /// MPI asks for the least significant part.
    fn read(value: Seen) -> Self {
        value.in_fortran() as i32
    }

    fn kept(self) -> Value {
        Value::Integer(self)
    }
}

macro_rules! keyvals {
    ($($kind:ident: $create:ident,)+) => {$(
        pub fn $create<W: Word>(
            copy: Option<CopyFunction<W>>,
            delete: Option<DeleteFunction<W>>,
            keyval: &Cell<i32>,
            state: W,
        ) -> Result {
            let callbacks = CallbacksInFortran { copy, delete, state };
            attribute::create_keyval(ObjectKind::$kind, callbacks).map(|new| keyval.set(new))
        }
    )+};
}

keyvals! {
    Window: win_create_keyval,
    Communicator: comm_create_keyval,
    Datatype: type_create_keyval,
}

pub fn keyval_create(
    copy: Option<CopyFunction<i32>>,
    delete: Option<DeleteFunction<i32>>,
    keyval: Option<&Cell<i32>>,
    state: i32,
) -> Result {
    let keyval = keyval.ok_or_else(|| error!(MPI_ERR_KEYVAL, "keyval is a null pointer"))?;
    comm_create_keyval(copy, delete, keyval, state)
}

pub fn set(holder: impl Holder, keyval: i32, value: impl Word) -> Result {
    holder.object()?.set(keyval, value.kept())
}

#[inline(always)]
pub fn get<W: Word>(holder: impl Holder, keyval: i32, value: &Cell<W>, flag: &Cell<i32>) -> Result {
    let found = holder.attribute(keyval)?.inspect(|&found| value.set(W::read(found)));
    flag.set(found.is_some().into());
    Ok(())
}

/// The predefined callbacks are procedures like any other.
struct CallbacksInFortran<W> {
    copy: Option<CopyFunction<W>>,
    delete: Option<DeleteFunction<W>>,
    state: W,
}

impl<W: Word> Callbacks for CallbacksInFortran<W> {
    fn copy(&self, object: usize, mut keyval: i32, value: Seen) -> Result<Copied, i32> {
        let Some(copy) = self.copy else { return Ok(Copied::Nothing) };
        let (mut object, mut state, old) = (object as i32, self.state, W::read(value));
        let (mut given, mut new, mut flag, mut code) = (old, W::default(), 0, MPI_SUCCESS);
        // SAFETY: the program's promise.
        unsafe {
            copy(&mut object, &mut keyval, &mut state, &mut given, &mut new, &mut flag, &mut code)
        };
        match code {
            MPI_SUCCESS if flag == 0 => Ok(Copied::Nothing),
            // A pointer that C has set stays a pointer.
            MPI_SUCCESS if new == old => Ok(Copied::Same),
            MPI_SUCCESS => Ok(Copied::New(new.kept())),
            code => Err(code),
        }
    }

    fn delete(&self, object: usize, mut keyval: i32, value: Seen) -> Result<(), i32> {
        let Some(delete) = self.delete else { return Ok(()) };
        let (mut object, mut state, mut code) = (object as i32, self.state, MPI_SUCCESS);
        // SAFETY: the program's promise.
        unsafe { delete(&mut object, &mut keyval, &mut W::read(value), &mut state, &mut code) };
        if code == MPI_SUCCESS { Ok(()) } else { Err(code) }
    }
}
