//! Named windows between processes that need be in no job. All of it is safe but [`Region::new`].
//!
//! ```
//! use farwin::raw::named::*;
//!
//! let window = Published::new("scratch", &Region::empty(4096)?, &PublishOptions::default())?;
//!
//! // In any process that has the ticket:
//! let remote = Remote::open(window.ticket(), &OpenOptions::default())?;
//! let blocks = Blocks { local: &[0, 64], remote: &[1024, 0], sizes: Sizes::Same(64) };
//! let options = TransferOptions { notify: Some(b"ready"), timeout: None };
//! remote.put_blocks(&Region::empty(128)?, blocks, options)?.wait()?;
//!
//! assert_eq!(window.next_notification(None)?.unwrap().data, b"ready");
//! # Ok::<(), farwin::Error>(())
//! ```
//!
//! In a forked child every handle that was inherited fails with a `Win` error, and dropping it does
//! nothing. The child may publish and open by itself.

mod pending;
mod published;
mod remote;

pub use farwin_core::inspect::Reach;
pub use farwin_core::named::{
    Format, Lock, Locking, MemoryKind, Prepared, Region, Transfer, TransferOptions,
};
pub use farwin_engine::blocks::{Blocks, Selection, Sizes};
pub use farwin_engine::target::Notification;
pub use farwin_engine::thresholds::MAX_NOTIFICATION;
pub use farwin_runtime::named::{OpenOptions, PublishOptions, is_ticket};
pub use pending::{Opening, Pending};
pub use published::Published;
pub use remote::Remote;
