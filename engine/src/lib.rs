//! Operations on peers' memory, the requests that stand for them, and the progress that ends them.
//!
//! This crate is internal to farwin and may change in any release. Depend on `farwin` instead.
//!
//! An [`origin::Operation`] or a message is submitted to the [`Engine`]. What cannot be posted at
//! once waits in a queue for its peer. It leaves by one of the [`lanes`], as a write or a read of a
//! [`transport`] or as a [`wire`] message to the peer's [`protocol`], which does no I/O.

#![allow(missing_docs, reason = "only `farwin-core` sees the parts that `farwin` does not export")]

pub mod auth;
pub mod blocks;
pub mod completions;
pub mod control;
pub mod datatype;
pub mod directory;
mod engine;
mod error;
pub mod fork;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod group;
mod hints;
mod ids;
pub mod lanes;
pub mod mailbox;
pub mod memory;
pub mod network;
pub mod origin;
mod peer_map;
pub mod peers;
pub mod protocol;
pub mod readiness;
pub mod reduce;
mod routes;
mod run_length;
pub mod target;
pub mod thread;
pub mod thresholds;
pub mod time;
pub mod transport;
mod tree;
pub mod wait;
pub mod wire;

pub use engine::{
    Admitted, Bound, Engine, Entrant, Evidence, Flushing, InUse, LockOrder, Locked, Locker, Parts,
    Promise, Request, SLEEPLESS_POLLS, State, Status, Watch, Watcher, WorkerPlan, overdue,
};
pub use error::{Error, ErrorClass, Result, complain};
pub use group::Group;
pub use hints::Hints;
pub use ids::{ChunkId, Context, Peer};
pub use lanes::{GUEST, OWNER};
pub use peer_map::PeerMap;
pub use peers::unreported;
pub use routes::{Route, Routes};
pub use run_length::RunLength;

/// As [`Vec::retain`], for the lists that each poll walks: `keep` is compiled in once, and in line.
#[inline(always)]
fn sift<T: Copy>(list: &mut Vec<T>, mut keep: impl FnMut(T) -> bool) {
    let mut kept = 0;
    for index in 0..list.len() {
        list[kept] = list[index];
        kept += usize::from(keep(list[kept]));
    }
    list.truncate(kept);
}
