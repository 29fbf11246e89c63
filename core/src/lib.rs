//! What a window means, without sockets, verbs or gRPC.
//!
//! This crate is internal to farwin and may change in any release. Depend on `farwin` instead.

pub mod auth;
pub mod directory;
mod error;
mod ids;
pub mod transport;

pub use error::{Error, ErrorClass, Result};
pub use ids::{ChunkId, Context, Peer};
