//! The rank's side of the control plane: one gRPC stream to the coordinator.
//!
//! Every call blocks its caller and may come from any thread, even one of a tokio runtime. The
//! stream itself lives on a private thread, which sleeps whenever there is nothing to carry.

mod dial;
mod endpoints;
mod inbox;
mod members;
mod names;
mod outbox;
mod pauses;
mod replies;
mod sentinel;
mod session;
mod simulation;
mod stream;
#[cfg(test)]
mod tests;
pub mod wire;

use std::time::Duration;

use farwin_engine::Peer;
use farwin_engine::time::Patience;

pub use dial::Dialler;
pub use endpoints::{AddressBook, Contact, Endpoints, Offer, has_lookups};
pub use inbox::OwnerNews;
pub use members::{Member, Members, Proximity};
pub use names::{Deadline, Names};
pub use session::{OwnerLine, Session};
pub use simulation::simulate_rank;

/// What a rank needs to join a job.
pub struct Joining {
    /// The coordinator's `host:port`. The host is a name, an IPv4 address or `[IPv6]`.
    pub coordinator: String,
    /// The coordinator's token. Whitespace around it does not count.
    pub token: String,
    /// The job's name.
    pub job: String,
    /// Tells the job from others of that name.
    pub origin: farwin_proto::v1::Origin,
    /// This rank.
    pub rank: Peer,
    /// How many ranks the job has.
    pub size: u32,
    /// Where this rank runs.
    pub member: Member,
    /// How long to wait for the coordinator and for the other ranks, in all.
    pub timeout: Duration,
    /// How long an exchange waits for a coordinator that is silent or gone.
    pub patience: Patience,
    /// Which ports it may listen on.
    pub tcp: farwin_tcp::Config,
}

/// How a rank went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It called [`Session::leave`].
    Left,
    /// Its process has ended, or it has dropped its session.
    Lost,
    /// Another rank has given up on it.
    Expelled,
    /// It called [`Session::abort`] with this status.
    Aborted(u8),
}

/// What the coordinator knows of a rank that is still in the job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// It has this address.
    Address(Vec<u8>),
    /// Its host answered at most this long ago.
    HostAnswered(Duration),
    /// Its stream has broken, and its process may have ended.
    Doubted,
}
