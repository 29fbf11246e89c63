//! Waiting for any or all of several transfers.

use crate::Result;
use crate::engine::{Engine, State};

/// A look at the engine, for the `poll` of a message or a ticket.
///
/// The engine is locked meanwhile, so nothing else of it may be called, nor a message dropped.
pub struct Watch<'a>(pub(crate) &'a mut State);

impl Watch<'_> {
    /// Drives progress until `is_done` says so.
    pub fn wait(engine: &Engine, mut is_done: impl FnMut(&mut Watch<'_>) -> bool) -> Result<()> {
        engine.wait(&mut engine.lock(), |state| Ok(is_done(&mut Watch(state)).then_some(())))
    }

    /// Drives progress once, and gives what `is_done` then says.
    pub fn test(engine: &Engine, is_done: impl FnOnce(&mut Watch<'_>) -> bool) -> Result<bool> {
        Ok(engine.test(|state| Ok(is_done(&mut Watch(state)).then_some(())))?.is_some())
    }
}
