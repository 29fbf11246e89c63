//! Named windows: a rank publishes its memory, and processes outside the job open it.

mod asynchronous;
mod guest;
mod publication;

pub use asynchronous::AsyncGuest;
pub use guest::{Guest, OWNER};
pub use publication::{Publication, Sharing};
