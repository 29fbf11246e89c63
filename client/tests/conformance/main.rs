//! One suite for every transport, run by real processes.
//!
//! A scenario is what each rank does. Its test starts a coordinator, and then this same program
//! once for each rank. The tests named `on_rdma` need a device: see `docs/testing.md`.

#[macro_use]
mod harness;

mod atomics;
mod attributes;
mod basics;
mod campaign;
mod collectives;
mod datatypes;
mod environment;
mod epochs;
mod failures;
mod flavors;
mod forking;
mod independent;
mod messages;
mod misuse;
mod named;
mod order;
mod pauses;
mod planes;
mod programs;
mod progress;
mod requests;
mod restart;
mod silence;
mod size;
mod soak;
mod support;
mod threads;
mod wide;
