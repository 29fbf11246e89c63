//! Attribute caching: values that users attach to windows, communicators and datatypes.
//!
//! No lock is held while a callback runs, so a callback may call anything, on its own object too.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

use farwin_engine::{Result, ensure};

/// What an attribute can be attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    /// A window.
    Window,
    /// A communicator.
    Communicator,
    /// A datatype.
    Datatype,
}

/// An attribute's value. The language binding knows its type.
pub type Value = Arc<dyn Any + Send + Sync>;

/// What happens to the attributes of one keyval. `object` is the binding's handle to the object.
pub trait Callbacks: Send + Sync {
    /// What introspection calls the keyval.
    fn name(&self) -> String {
        "unnamed".into()
    }

    /// The value that a duplicate of `object` gets, if any.
    fn copy(&self, object: &dyn Any, value: &Value) -> Result<Option<Value>>;

    /// `value` is being deleted or overwritten, or its object freed.
    fn delete(&self, object: &dyn Any, value: &Value) -> Result<()>;
}

/// The key of an attribute. Each attribute holds its keyval, so a freed one lives until the last
/// of them goes.
#[derive(Clone)]
pub struct Keyval {
    kind: ObjectKind,
    callbacks: Arc<dyn Callbacks>,
}

impl Keyval {
    /// A keyval unlike any other, for objects of `kind`.
    pub fn new(kind: ObjectKind, callbacks: impl Callbacks + 'static) -> Self {
        Self { kind, callbacks: Arc::new(callbacks) }
    }

    /// What it can be attached to.
    pub fn kind(&self) -> ObjectKind {
        self.kind
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.callbacks, &other.callbacks)
    }
}

/// The attributes of one object.
pub struct Attributes {
    kind: ObjectKind,
    /// In the order in which they were set.
    entries: Mutex<Vec<(Keyval, Value)>>,
}

impl Attributes {
    /// None yet, for an object of `kind`.
    pub const fn new(kind: ObjectKind) -> Self {
        Self { kind, entries: Mutex::new(Vec::new()) }
    }

    /// The value set for `keyval`.
    pub fn get(&self, keyval: &Keyval) -> Result<Option<Value>> {
        self.check(keyval)?;
        Ok(self
            .entries
            .lock()
            .iter()
            .find(|(key, _)| key.is(keyval))
            .map(|(_, value)| value.clone()))
    }

    /// The names of the keyvals that have a value.
    pub fn keys(&self) -> Vec<String> {
        self.entries.lock().iter().map(|(key, _)| key.callbacks.name()).collect()
    }

    /// Sets a value, deleting any earlier one first. If that fails, the earlier one stays.
    pub fn set(&self, object: &dyn Any, keyval: &Keyval, value: Value) -> Result<()> {
        // Another thread may set the keyval while the callback runs, and that value is owed its
        // callback too.
        loop {
            self.delete(object, keyval)?;
            let mut entries = self.entries.lock();
            if !entries.iter().any(|(key, _)| key.is(keyval)) {
                entries.push((keyval.clone(), value));
                return Ok(());
            }
        }
    }

    /// Deletes the value of `keyval`, if there is one. If its callback fails, it stays.
    pub fn delete(&self, object: &dyn Any, keyval: &Keyval) -> Result<()> {
        self.check(keyval)?;
        self.delete_last(object, |key| key.is(keyval)).map(drop)
    }

    /// Deletes every value, last set first, stopping at a callback that fails.
    pub fn clear(&self, object: &dyn Any) -> Result<()> {
        while self.delete_last(object, |_| true)? {}
        Ok(())
    }

    /// Deletes every value, last set first, for an object that goes whatever its callbacks say.
    pub fn discard(&self, object: &dyn Any) {
        let last = || self.entries.lock().pop();
        while let Some((keyval, value)) = last() {
            if let Err(error) = keyval.callbacks.delete(object, &value) {
                tracing::warn!(%error, "a delete callback failed while its object was dropped");
            }
        }
    }

    /// Runs the copy callbacks into `duplicate`, stopping at one that fails. The caller then
    /// discards what was copied.
    pub fn copy_into(&self, object: &dyn Any, duplicate: &Self) -> Result<()> {
        let entries = self.entries.lock().clone();
        for (keyval, value) in entries {
            if let Some(copy) = keyval.callbacks.copy(object, &value)? {
                duplicate.entries.lock().push((keyval, copy));
            }
        }
        Ok(())
    }

    /// Says whether there was a value. It is taken out first, so that its callback runs once even
    /// if another thread, or the callback itself, deletes it too.
    fn delete_last(&self, object: &dyn Any, wanted: impl Fn(&Keyval) -> bool) -> Result<bool> {
        let mut entries = self.entries.lock();
        let Some(index) = entries.iter().rposition(|(key, _)| wanted(key)) else {
            return Ok(false);
        };
        let (keyval, value) = entries.remove(index);
        drop(entries);
        let deleted = keyval.callbacks.delete(object, &value);
        if deleted.is_err() {
            let mut entries = self.entries.lock();
            if !entries.iter().any(|(key, _)| key.is(&keyval)) {
                let index = index.min(entries.len());
                entries.insert(index, (keyval, value));
            }
        }
        deleted.map(|()| true)
    }

    fn check(&self, keyval: &Keyval) -> Result<()> {
        let (its, this) = (keyval.kind, self.kind);
        ensure!(its == this, Keyval, "the keyval was made for a {its:?}, but this is a {this:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use farwin_engine::ErrorClass;

    struct Inert;

    impl Callbacks for Inert {
        fn copy(&self, _: &dyn Any, _: &Value) -> Result<Option<Value>> {
            Ok(None)
        }

        fn delete(&self, _: &dyn Any, _: &Value) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_keyval_of_another_kind_is_refused() {
        let attributes = Attributes::new(ObjectKind::Window);
        let keyval = Keyval::new(ObjectKind::Communicator, Inert);
        let set = attributes.set(&(), &keyval, Arc::new(1));
        for result in [set, attributes.get(&keyval).map(drop), attributes.delete(&(), &keyval)] {
            assert_eq!(result.unwrap_err().class(), ErrorClass::Keyval);
        }
    }
}
