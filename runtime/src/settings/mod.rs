//! What the environment tells a process: the `FARWIN_*` variables, and those of its launcher.

mod identity;
mod kinds;
mod launch;
mod launcher;
mod log_filter;
mod pmi;
pub mod table;
#[cfg(test)]
mod tests;
mod tls;
mod unknown;
mod variables;

use farwin_engine::Result;
use farwin_engine::time::Patience;
use farwin_engine::transport::TransportKind;
use rustix::thread::CpuSet;

pub use launch::Launch;
pub use launcher::Placement;
pub use table::*;
pub use unknown::warn_of_unknown_variables;
pub use variables::{ENVIRONMENT, Variables};

/// What a rank reads as it starts.
pub struct Settings {
    /// A job of one rank needs none.
    pub launch: Option<Launch>,
    pub host_id: String,
    pub cpus: Option<CpuSet>,
    pub means: Means,
}

/// Which transports a process may use, and how.
#[derive(Clone)]
pub struct Means {
    pub forced: Option<TransportKind>,
    pub cross_memory: bool,
    /// How many workers a rank may open.
    pub workers: u8,
    pub has_restless_workers: bool,
    pub patience: Patience,
    /// Whether introspection may read the bytes of windows.
    pub allows_reading: bool,
    pub rdma: farwin_rdma::Config,
    pub tcp: farwin_tcp::Config,
}

impl Settings {
    pub fn read(variables: &Variables) -> Result<Self> {
        Ok(Self { launch: Launch::read(variables)?, ..Self::without_launch(variables)? })
    }

    /// For a process that is not the rank that its environment may describe.
    pub fn without_launch(variables: &Variables) -> Result<Self> {
        Ok(Self {
            launch: None,
            host_id: variables.get(&table::HOST_ID)?.unwrap_or_default(),
            cpus: variables.get(&table::CPUS)?,
            means: Means::read(variables)?,
        })
    }
}

impl Means {
    pub fn read(variables: &Variables) -> Result<Self> {
        let ports = variables.get(&table::TCP_PORTS)?;
        Ok(Self {
            forced: variables.value(&table::TRANSPORT)?,
            cross_memory: variables.value(&table::CROSS_MEMORY)?,
            workers: variables.get(&table::WORKERS)?.unwrap_or(if ports.is_some() { 0 } else { 8 }),
            has_restless_workers: variables.value(&table::RESTLESS_WORKERS)?,
            patience: match variables.get(&table::PEER_TIMEOUT)? {
                None => Patience::WhileHostAnswers,
                Some(Some(timeout)) => Patience::Timeout(timeout),
                Some(None) => Patience::Unlimited,
            },
            allows_reading: variables.value(&table::ALLOW_READ)?,
            rdma: farwin_rdma::Config {
                device: variables.get(&table::RDMA_DEVICE)?,
                port: variables.get(&table::RDMA_PORT)?,
                gid_index: variables.get(&table::RDMA_GID_INDEX)?,
                max_transfer: variables.get(&table::RDMA_MAX_TRANSFER)?,
                max_registration: variables.get(&table::RDMA_MAX_REGISTRATION)?,
                ports: variables.get(&table::RDMA_PORTS)?,
                partition_key: variables.get(&table::RDMA_PKEY)?,
                service_level: variables.value(&table::RDMA_SERVICE_LEVEL)?,
                traffic_class: variables.value(&table::RDMA_TRAFFIC_CLASS)?,
                mtu: variables.get(&table::RDMA_MTU)?,
                is_strictly_ordered: !variables.value(&table::RDMA_RELAXED_ORDERING)?,
                cpus: variables.get(&table::CPUS)?,
                ..Default::default()
            },
            tcp: farwin_tcp::Config {
                interfaces: variables.get(&table::TCP_INTERFACES)?,
                ports,
                streams: variables.get(&table::TCP_STREAMS)?,
                ..Default::default()
            },
        })
    }
}
