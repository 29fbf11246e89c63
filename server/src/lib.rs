//! The coordinator: it brings the ranks of a job together, carries their endpoints and window
//! descriptors to each other, and tells them when one is gone. It also shows each job to those
//! who ask.
//!
//! This crate is internal to farwin and may change in any release.

mod connections;
mod coordinator;
mod dispatcher;
mod gate;
mod inquiry;
mod introspection;
mod names;
mod registry;
mod sentinel;
mod service;
mod state;

pub use coordinator::Coordinator;
pub use state::Departure;
