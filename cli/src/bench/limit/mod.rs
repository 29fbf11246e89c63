//! What the path between the ranks can do with no library in the way.

mod perftest;
mod socket;

use std::hint::black_box;
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use anyhow::Result;
use farwin::{Communicator, TransportKind};
use farwin_rdma::{Config, Preferred};
use farwin_runtime::settings::{ENVIRONMENT, Means};

use self::socket::BareSocket;
use super::case::{Case, Operation};
use super::timing::latency;
use super::{ORIGIN, TARGET};

pub enum Path {
    Memory,
    Socket(BareSocket),
    Verbs { adapter: Preferred, target: IpAddr },
    Unknown(String),
}

impl Path {
    /// Collective over the pair, as is [`limit`](Self::limit).
    pub fn open(pair: &Communicator, transport: TransportKind) -> Result<Self> {
        let target = target_address(pair)?;
        Ok(match transport {
            TransportKind::Shm => Self::Memory,
            TransportKind::Tcp => BareSocket::connect(pair, target)?.map_or_else(
                || Self::Unknown(format!("no socket to {target} could be opened")),
                Self::Socket,
            ),
            _ if on_both(pair, perftest::is_installed())? => {
                Self::Verbs { adapter: adapter(pair)?, target }
            }
            _ => Self::Unknown("perftest is not installed on both hosts".into()),
        })
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Memory => "memcpy".into(),
            Self::Socket(_) => "a bare polled socket".into(),
            Self::Verbs { .. } => "perftest".into(),
            Self::Unknown(cause) => format!("unknown: {cause}"),
        }
    }

    /// The median seconds of the nearest thing to `case`, for the origin. farwin took `ours`.
    pub fn limit(
        &mut self,
        pair: &Communicator,
        case: Case,
        ours: Option<f64>,
        time: Duration,
    ) -> Result<Option<f64>> {
        let limit = match self {
            Self::Memory if pair.rank() == ORIGIN => copy(case, time)?,
            Self::Socket(socket) => socket.limit(pair, case, time)?,
            Self::Verbs { adapter, target } => {
                let rounds = ours.map_or(0.0, |seconds| time.as_secs_f64() / seconds);
                perftest::limit(pair, (adapter, *target), case, rounds as u64)?
            }
            Self::Memory | Self::Unknown(_) => None,
        };
        pair.barrier()?;
        Ok(limit)
    }
}

/// Collective over the pair.
pub fn has_nic_atomics(pair: &Communicator, transport: TransportKind) -> Result<bool> {
    Ok(transport == TransportKind::Rdma && on_both(pair, adapter(pair)?.has_atomics)?)
}

/// The port that farwin chose on this rank.
fn adapter(pair: &Communicator) -> Result<Preferred> {
    let (control_address, local_rank) = (pair.control_address(), pair.rank());
    let config = Config { control_address, local_rank, ..Means::read(&ENVIRONMENT)?.rdma };
    Ok(farwin_rdma::preferred(&config)?.remove(0))
}

fn copy(case: Case, time: Duration) -> io::Result<Option<f64>> {
    if !matches!(case.operation, Operation::Put | Operation::Get) {
        return Ok(None);
    }
    let (from, mut to) = (vec![1u8; case.bytes], vec![1u8; case.bytes]);
    let step = || {
        black_box(&mut to).copy_from_slice(black_box(&from));
        Ok(())
    };
    latency(time, step).map(|latency| Some(latency.median))
}

/// The one by which it reaches the coordinator.
fn target_address(pair: &Communicator) -> Result<IpAddr> {
    let mut octets = match pair.control_address() {
        Some(IpAddr::V4(address)) => address.to_ipv6_mapped().octets(),
        Some(IpAddr::V6(address)) => address.octets(),
        None => Ipv6Addr::LOCALHOST.octets(),
    };
    pair.broadcast(&mut octets, TARGET)?;
    Ok(Ipv6Addr::from(octets).to_canonical())
}

fn on_both(pair: &Communicator, holds: bool) -> Result<bool> {
    Ok(pair.all_gather(&[u8::from(holds)])? == [1, 1])
}
