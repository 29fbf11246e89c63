//! Hints: text keys and values that tune a call without changing its meaning.

use crate::{Error, Result, error};

/// Keys and values that tune an allocation or a window: MPI's info object.
///
/// A key that a call does not know is ignored, and so is a value that it cannot understand, unless
/// the key starts with `farwin_`: then that is an `InfoValue` error. Letter case and surrounding
/// spaces in a value do not matter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints(Vec<(String, String)>);

impl Hints {
    /// No hints.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// These hints, with `key` set to `value`.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        match self.0.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => *old = value.to_string(),
            None => self.0.push((key.to_owned(), value.to_string())),
        }
        self
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(known, value)| (known == key).then_some(value))
    }

    /// The keys and values, in the order in which the keys were first set.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// As [`read`](Self::read), for a hint that other libraries know too. Programs were written for
    /// those, which ignore what they cannot read.
    pub fn read_standard<T>(
        &self,
        key: &str,
        accepted: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let value = self.read(key, accepted, parse);
        value.inspect_err(|cause| tracing::warn!(%cause, "ignored a hint")).ok()?
    }

    /// The value of `key` as `parse` reads it, in lower case and trimmed.
    pub fn read<T>(
        &self,
        key: &str,
        accepted: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let refuse = |value| -> Error {
            error!(InfoValue, "the hint {key} is {value:?}, but it accepts {accepted}")
        };
        let read = |value: &str| parse(&value.trim().to_lowercase());
        self.get(key).map(|value| read(value).ok_or_else(|| refuse(value))).transpose()
    }
}

impl<K: AsRef<str>, V: ToString> FromIterator<(K, V)> for Hints {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        pairs.into_iter().fold(Self::new(), |hints, (key, value)| hints.with(key.as_ref(), value))
    }
}
