//! Attribute caching as C sees it.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use farwin::raw::attribute::ObjectKind;

use crate::abi::*;
use crate::error::Result;
use crate::objects::attribute::{self, Callbacks, Copied, Holder, Seen, Value};

pub use self::{
    comm_free_keyval as keyval_free, delete as attr_delete, delete as comm_delete_attr,
    delete as type_delete_attr, delete as win_delete_attr, get as attr_get, get as comm_get_attr,
    get as type_get_attr, get as win_get_attr, set as attr_put, set as comm_set_attr,
    set as type_set_attr, set as win_set_attr,
};

macro_rules! keyvals {
    ($($kind:ident: $create:ident $free:ident,)+) => {$(
        pub fn $create(
            copy: Option<CopyFunction>,
            delete: Option<DeleteFunction>,
            keyval: &Cell<i32>,
            state: *mut c_void,
        ) -> Result {
            let callbacks = CallbacksInC { copy, delete, state: state.expose_provenance() };
            attribute::create_keyval(ObjectKind::$kind, callbacks).map(|new| keyval.set(new))
        }

        pub fn $free(keyval: &Cell<i32>) -> Result {
            attribute::free_keyval(ObjectKind::$kind, keyval)
        }
    )+};
}

keyvals! {
    Window: win_create_keyval win_free_keyval,
    Communicator: comm_create_keyval comm_free_keyval,
    Datatype: type_create_keyval type_free_keyval,
}

pub fn keyval_create(
    copy: Option<CopyFunction>,
    delete: Option<DeleteFunction>,
    keyval: Option<&Cell<i32>>,
    state: *mut c_void,
) -> Result {
    let keyval = keyval.ok_or_else(|| error!(MPI_ERR_KEYVAL, "keyval is a null pointer"))?;
    comm_create_keyval(copy, delete, keyval, state)
}

pub fn set(holder: impl Holder, keyval: i32, value: *mut c_void) -> Result {
    holder.object()?.set(keyval, Value::Pointer(value.expose_provenance()))
}

#[inline(always)]
pub fn get(
    holder: impl Holder,
    keyval: i32,
    value: &Cell<*mut c_void>,
    flag: &Cell<i32>,
) -> Result {
    let found = holder.attribute(keyval)?.inspect(|found| value.set(found.in_c()));
    flag.set(found.is_some().into());
    Ok(())
}

pub fn delete(holder: impl Holder, keyval: i32) -> Result {
    holder.object()?.delete(keyval)
}

/// The predefined null callbacks are `None`.
struct CallbacksInC {
    copy: Option<CopyFunction>,
    delete: Option<DeleteFunction>,
    state: usize,
}

impl Callbacks for CallbacksInC {
    fn copy(&self, object: usize, keyval: i32, value: Seen) -> Result<Copied, i32> {
        let Some(copy) = self.copy else { return Ok(Copied::Nothing) };
        if copy as usize == MPI_DUP_FN {
            return Ok(Copied::Same);
        }
        let state = ptr::with_exposed_provenance_mut(self.state);
        let (mut new, mut flag) = (ptr::null_mut(), 0);
        // SAFETY: the program's promise.
        match unsafe { copy(object, keyval, state, value.in_c(), &mut new, &mut flag) } {
            MPI_SUCCESS if flag == 0 => Ok(Copied::Nothing),
            MPI_SUCCESS => Ok(Copied::New(Value::Pointer(new.expose_provenance()))),
            code => Err(code),
        }
    }

    fn delete(&self, object: usize, keyval: i32, value: Seen) -> Result<(), i32> {
        let Some(delete) = self.delete else { return Ok(()) };
        let state = ptr::with_exposed_provenance_mut(self.state);
        // SAFETY: the program's promise.
        match unsafe { delete(object, keyval, value.in_c(), state) } {
            MPI_SUCCESS => Ok(()),
            code => Err(code),
        }
    }
}
