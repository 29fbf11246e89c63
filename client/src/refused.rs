//! The error of a call that would have consumed its object.

use std::fmt;

use farwin_engine::Error;

/// Freeing an object has failed, and this gives it back. `?` turns this into the [`Error`].
pub struct Refused<O>(Box<(Error, O)>);

impl<O> Refused<O> {
    pub(crate) fn new(error: Error, object: O) -> Self {
        Self(Box::new((error, object)))
    }

    /// Passes `object` on if `prepare` succeeds.
    pub(crate) fn unless(
        object: O,
        prepare: impl FnOnce(&O) -> Result<(), Error>,
    ) -> Result<O, Self> {
        match prepare(&object) {
            Ok(()) => Ok(object),
            Err(error) => Err(Self::new(error, object)),
        }
    }

    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The object.
    pub fn into_inner(self) -> O {
        self.0.1
    }
}

impl<O> From<Refused<O>> for Error {
    fn from(refused: Refused<O>) -> Self {
        refused.0.0
    }
}

impl<O> fmt::Display for Refused<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl<O> fmt::Debug for Refused<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl<O> std::error::Error for Refused<O> {}
