//! The transport over TCP.
//!
//! This crate is internal to farwin and may change in any release. Depend on `farwin` instead.
//!
//! A rank publishes its `endpoint`. On first use the `handshake` gives a pair of ranks one
//! authenticated socket, which becomes their `link`. The link carries frames, and checks those
//! that name memory against `regions`. Every descriptor is watched by the `poller`.

mod endpoint;
mod handshake;
mod link;
mod poller;
mod regions;
#[cfg(test)]
mod tests;
mod transport;

pub use endpoint::Scope;
#[cfg(fuzzing)]
pub use link::fuzz;
pub use transport::TcpTransport;
