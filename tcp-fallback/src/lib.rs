//! The transport over TCP.
//!
//! This crate is internal to farwin and may change in any release. Depend on `farwin` instead.
//!
//! A rank publishes its `endpoint`. On first use the `handshake` gives a pair of ranks an
//! authenticated socket on one of its `streams`, which becomes a `link`. The link carries frames, and checks those
//! that name memory against `regions`. Every descriptor is watched by the `poller`.

mod config;
mod endpoint;
mod handshake;
mod interfaces;
mod link;
mod poller;
mod regions;
mod streams;
#[cfg(test)]
mod tests;
mod transport;

pub use config::{Config, Scope};
pub use endpoint::{listen_on, on_loopback};
pub use interfaces::{Interface, interfaces};
#[cfg(fuzzing)]
pub use link::fuzz;
pub use streams::{LIFELINE, Stream, Streams};
pub use transport::TcpTransport;
