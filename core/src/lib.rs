//! What a window means, without sockets, verbs or gRPC.
//!
//! This crate is internal to farwin and may change in any release. Depend on `farwin` instead.
//!
//! Calls enter through [`window`] and [`communicator`]. What they cannot do on mapped memory
//! they hand to the [`engine`], which carries the messages of `wire` over a [`transport`] to the
//! peer's `protocol`: state machines that do no I/O.

pub mod attribute;
pub mod auth;
pub mod communicator;
mod control;
pub mod datatype;
pub mod directory;
pub mod engine;
mod error;
pub mod fork;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod group;
mod hints;
mod ids;
pub mod inspect;
pub mod memory;
mod protocol;
pub mod reduce;
pub mod thread;
pub mod time;
pub mod transport;
pub mod window;
mod wire;

pub use error::{Error, ErrorClass, Result, complain};
pub use group::Group;
pub use hints::Hints;
pub use ids::{ChunkId, Context, Peer};
pub use protocol::unreported;
