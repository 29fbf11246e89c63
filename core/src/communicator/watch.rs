//! Waiting for any or all of several transfers.

use std::time::Duration;

use crate::engine::{Engine, State};
use crate::inspect::{Call, Subject};
use crate::{Context, Result};

/// A look at the engine, for the `poll` of a message or a ticket.
///
/// The engine is locked meanwhile, so nothing else of it may be called, nor a message dropped.
pub struct Watch<'a>(pub(crate) &'a mut State);

/// The timeout of a window, for a wait on several requests of which one is that window's.
#[derive(Clone, Copy)]
pub struct Bound {
    /// How long it is.
    pub timeout: Duration,
    pub(crate) window: Context,
}

impl Watch<'_> {
    /// Drives progress until `is_done` says so, or the `bound` has passed.
    pub fn wait(
        engine: &Engine,
        bound: Option<Bound>,
        mut is_done: impl FnMut(&mut Watch<'_>) -> bool,
    ) -> Result<()> {
        let _call = bound.map(|bound| Call::new("wait", Subject::Window(bound.window)).enter());
        engine.wait(&mut engine.lock(), |state| Ok(is_done(&mut Watch(state)).then_some(())))
    }

    /// Drives progress once, and gives what `is_done` then says.
    pub fn test(engine: &Engine, is_done: impl FnOnce(&mut Watch<'_>) -> bool) -> Result<bool> {
        Ok(engine.test(|state| Ok(is_done(&mut Watch(state)).then_some(())))?.is_some())
    }
}
