//! The transport over RDMA verbs: InfiniBand, RoCE and soft-RoCE.
//!
//! This crate is internal to farwin and may change in any release. Depend on `farwin` instead.
//! `docs/verbs.md` says how it works.

mod berth;
#[cfg(test)]
mod checker;
mod choice;
mod completions;
mod config;
mod doorbell;
mod endpoint;
mod handshake;
mod link;
mod nic;
mod regions;
mod survey;
mod transport;
mod verbs;

pub use berth::{Berth, Mooring};
pub use choice::Gid;
pub use config::Config;
pub use endpoint::reachable;
pub use nic::{Preferred, preferred};
pub use survey::{DeviceSurvey, PortState, PortSurvey, survey};
pub use transport::RdmaTransport;
