//! A ring of messages in shared memory, with one writer and one reader.
//!
//! The ends know their memory only through [`Ring`], so that loom can check them on a model of it.

mod batch;
mod ends;
mod memory;

pub use batch::{MESSAGE_LIMIT, Sender, unpack};
pub use ends::{Corrupt, Reader, Writer};
pub use memory::Ring;
