//! Named windows: a rank publishes its memory, and processes outside the job open it.
//!
//! A visit is a small job of its own, of the owner and one guest, with its own key and transport.

mod asynchronous;
mod guest;
mod porter;
mod publication;

pub use asynchronous::AsyncGuest;
pub use guest::{Guest, OWNER, with_untyped};
pub(crate) use porter::Porter;
pub use publication::{Publication, Sharing};
