//! What a guest does with a named window: batches, atomics and the lock, with no epochs.
//!
//! Every call may come from any thread, and none that starts something waits for the owner.

mod atomics;
mod batch;
mod copier;
mod copy;
mod format;
mod lock;
mod region;
mod tether;
mod transfer;
mod visit;

pub use batch::{Prepared, TransferOptions};
pub use format::Format;
pub use lock::{Lock, Locking};
pub use region::{MemoryKind, Region};
pub use transfer::Transfer;
pub use visit::{Description, Visit};
