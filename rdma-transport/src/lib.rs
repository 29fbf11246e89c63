//! The transport over RDMA verbs: InfiniBand, RoCE and soft-RoCE.
//!
//! This crate is internal to farwin and may change in any release. Depend on `farwin` instead.
//! `docs/verbs.md` says how it works.

#[cfg(test)]
mod checker;
mod choice;
mod completions;
mod config;
mod endpoint;
mod handshake;
mod link;
mod nic;
mod passive;
mod poller;
mod regions;
mod survey;
mod transport;
mod verbs;

pub use choice::Gid;
pub use config::Config;
pub use endpoint::{Pairing, each_port, pair_up};
pub use nic::{Preferred, preferred};
pub use passive::{PassiveQueuePair, QueuePairAddress};
pub use survey::{DeviceSurvey, PortState, PortSurvey, survey};
pub use transport::RdmaTransport;
