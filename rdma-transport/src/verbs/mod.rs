//! libibverbs, loaded at run time, with an owner for each of its objects.
//!
//! Every owner keeps alive what its object was made from, so they can be dropped in any order.

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, unsafe_op_in_unsafe_fn)]
pub mod bindings;
mod completion;
mod device;
mod memory;
mod queue_pair;
mod receive_queue;

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;
use std::sync::LazyLock;

use farwin_engine::{Result, error};

pub use bindings::Library;
pub use completion::{Channel, CompletionQueue, describe_status, is_final};
pub use device::{Device, Fault};
pub use memory::{Buffer, Registration};
pub use queue_pair::{AddressHandle, Capacity, Path, Port, QueuePair, Route};
pub use receive_queue::ReceiveQueue;

/// The system's libibverbs. It is never unloaded, because its providers cannot be.
pub fn library() -> Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| load("libibverbs.so.1"));
    LIBRARY.as_ref().map_err(Clone::clone)
}

fn load(name: &str) -> Result<Library> {
    // SAFETY: libibverbs has no initialiser with preconditions, and the bindings describe it.
    let library = unsafe { Library::new(name) }.map_err(|cause| match cause {
        libloading::Error::DlSym { .. } => {
            error!(Other, "libibverbs is too old ({cause}): rdma-core 35 or later is needed")
        }
        _ => error!(
            Other,
            "libibverbs is not installed ({cause}): install rdma-core, on Debian ibverbs-providers"
        ),
    })?;
    // SAFETY: neither call has preconditions.
    let protected = unsafe {
        (library.ibv_is_fork_initialized)() != bindings::IBV_FORK_DISABLED
            || (library.ibv_fork_init)() == 0
    };
    if !protected {
        tracing::warn!("libibverbs cannot protect registered memory from fork");
    }
    Ok(library)
}

/// The result of a call that answers with an object, or with null and `errno`.
fn made<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

/// The result of a call that answers with 0 or an error number. Some providers answer -1 instead.
fn status(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_an_error_that_says_what_to_install() {
        let message = load("libibverbs-absent.so.1").err().unwrap().to_string();
        assert!(message.contains("not installed") && message.contains("rdma-core"), "{message}");
    }
}
