//! The transport within one host, and the lending of pool memory to neighbours.
//!
//! This crate is internal to farwin and may change in any release. Depend on `farwin` instead.
//!
//! Memory from the pool needs no transport: the [`Lender`] hands over its memfd, and the neighbour
//! loads and stores. The [`ShmTransport`] carries messages through rings, and reaches other memory
//! by cross-memory attach where the system permits it. The guest of a named window copies by
//! itself too: it has the window [`Mapped`], or reaches [`Across`].

mod cross_memory;
mod gate;
mod lender;
mod letterbox;
mod nearby;
mod neighbourhood;
mod ring;
mod socket;
#[cfg(test)]
mod tests;
mod transport;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use farwin_engine::auth::JobKey;
use farwin_engine::directory::Chunks;
use farwin_engine::{Peer, Result, error};

pub use gate::Gate;
pub use lender::Lender;
pub use letterbox::Letterbox;
pub use nearby::{Across, Mapped};
use neighbourhood::{Neighbourhood, Service};
pub use transport::ShmTransport;

/// A rank that listens for its neighbours, and has yet to learn who they are.
pub struct Listening {
    neighbourhood: Neighbourhood,
    rings: OwnedFd,
    loans: OwnedFd,
}

impl Listening {
    /// Starts to listen. Nothing is named in any file system.
    pub fn open(me: Peer, key: JobKey) -> Result<Self> {
        let neighbourhood = Neighbourhood::new(me, key)?;
        let listen = |service| {
            let listener = neighbourhood.listen(service);
            listener.map_err(|cause| error!(Other, "cannot listen on a Unix socket: {cause}"))
        };
        Ok(Self { rings: listen(Service::Rings)?, loans: listen(Service::Loans)?, neighbourhood })
    }

    /// What other ranks need to [`meet`](Self::meet) this one.
    pub fn endpoint(&self) -> Vec<u8> {
        self.neighbourhood.endpoint()
    }

    /// Learns the endpoint of a neighbour. Nothing is sent until first use.
    pub fn meet(&mut self, peer: Peer, endpoint: &[u8]) -> Result<()> {
        self.neighbourhood.meet(peer, endpoint)
    }

    /// Starts to carry messages, and nothing else: for a pair that must not share any other memory.
    pub fn serve_messages(self) -> Result<ShmTransport> {
        self.serve_without_lending(false).map(ShmTransport::distrustful)
    }

    /// Starts to carry messages and lend nothing, as for a worker, whose rank does the lending.
    pub fn serve_without_lending(self, may_attach_across: bool) -> Result<ShmTransport> {
        ShmTransport::new(Arc::new(self.neighbourhood), self.rings, may_attach_across)
            .map_err(failed)
    }

    /// Starts to lend `chunks` and to carry messages. A neighbour has `patience` to lend its own.
    pub fn serve(
        self,
        chunks: Arc<dyn Chunks>,
        may_attach_across: bool,
        patience: Option<Duration>,
    ) -> Result<(ShmTransport, Lender)> {
        let neighbourhood = Arc::new(self.neighbourhood);
        let transport = ShmTransport::new(neighbourhood.clone(), self.rings, may_attach_across);
        let lender = Lender::start(neighbourhood, self.loans, chunks, patience);
        Ok((transport.map_err(failed)?, lender.map_err(failed)?))
    }
}

fn failed(cause: std::io::Error) -> farwin_engine::Error {
    error!(Other, "cannot serve the other ranks of this host: {cause}")
}
