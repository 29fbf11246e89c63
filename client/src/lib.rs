//! MPI-style one-sided windows over RDMA, TCP and shared memory.

mod control;
mod runtime;

/// For farwin's own crates. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::runtime::{Runtime, start_logging};
}
