//! Attributes: values that a program or a library hangs on windows, communicators and datatypes.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use farwin_core::attribute::{self, Attributes, ObjectKind, Value};
use farwin_engine::Result;

/// What can have attributes: a [`Window`](crate::Window), a [`Communicator`](crate::Communicator)
/// or a [`Datatype`](crate::Datatype).
pub trait Object: sealed::HasAttributes {}

pub(crate) mod sealed {
    pub trait HasAttributes: 'static {
        const KIND: super::ObjectKind;

        fn attributes(&self) -> &super::Attributes;
    }
}

/// The key to one attribute of type `V` on objects of type `O`. Attributes are local to a rank.
///
/// The keyval may be dropped at any time: its callbacks live until its last attribute goes.
///
/// ```
/// use farwin::{Callbacks, Keyval, Window};
///
/// let job = farwin::init()?;
/// let window = Window::<u8>::allocate(job.world(), 8)?;
/// let label = Keyval::new(Callbacks::null().on_delete(|_window, label: &String| {
///     println!("{label} is going");
///     Ok(())
/// }));
/// label.set(&window, "halo".to_owned())?;
/// assert_eq!(*label.get(&window).unwrap(), "halo");
/// # Ok::<(), farwin::Error>(())
/// ```
///
/// A keyval fits one kind of object:
///
/// ```compile_fail,E0308
/// # use farwin::{Callbacks, Keyval, Window};
/// # let job = farwin::init()?;
/// let keyval = Keyval::<Window<u8>, u32>::new(Callbacks::null());
/// keyval.set(job.world(), 7)?;
/// # Ok::<(), farwin::Error>(())
/// ```
pub struct Keyval<O, V> {
    untyped: attribute::Keyval,
    types: PhantomData<fn(&O, V) -> V>,
}

type OnCopy<O, V> = dyn Fn(&O, &Arc<V>) -> Result<Option<Arc<V>>> + Send + Sync;
type OnDelete<O, V> = dyn Fn(&O, &V) -> Result<()> + Send + Sync;

/// What happens to a keyval's attributes when their object is duplicated, and when they go.
///
/// A callback may call farwin, on its own object too. Its error fails the call that ran it.
pub struct Callbacks<O, V> {
    copy: Box<OnCopy<O, V>>,
    delete: Box<OnDelete<O, V>>,
}

impl<O: Object, V: Send + Sync + 'static> Callbacks<O, V> {
    /// A duplicate does not get the attribute, and deleting it only drops the value.
    pub fn null() -> Self {
        Self { copy: Box::new(|_, _| Ok(None)), delete: Box::new(|_, _| Ok(())) }
    }

    /// As [`null`](Self::null), but a duplicate shares the value.
    pub fn duplicate() -> Self {
        Self { copy: Box::new(|_, value| Ok(Some(value.clone()))), ..Self::null() }
    }

    /// `copy` gets the original and its value, and gives the duplicate's value, if any.
    #[must_use]
    pub fn on_copy(
        self,
        copy: impl Fn(&O, &V) -> Result<Option<V>> + Send + Sync + 'static,
    ) -> Self {
        Self { copy: Box::new(move |object, value| Ok(copy(object, value)?.map(Arc::new))), ..self }
    }

    /// `delete` runs once for each value: when it is deleted or overwritten, or its object is freed
    /// or dropped. An object's attributes go last set first.
    #[must_use]
    pub fn on_delete(self, delete: impl Fn(&O, &V) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { delete: Box::new(delete), ..self }
    }
}

impl<O: Object, V: Send + Sync + 'static> Keyval<O, V> {
    /// A keyval unlike any other.
    pub fn new(callbacks: Callbacks<O, V>) -> Self {
        Self { untyped: attribute::Keyval::new(O::KIND, Erased(callbacks)), types: PhantomData }
    }

    /// Sets the attribute of `object`. If an earlier value's delete callback fails, that one stays.
    pub fn set(&self, object: &O, value: V) -> Result<()> {
        object.attributes().set(object, &self.untyped, Arc::new(value))
    }

    /// The attribute of `object`, if it is set.
    pub fn get(&self, object: &O) -> Option<Arc<V>> {
        object.attributes().get(&self.untyped).ok().flatten().map(typed)
    }

    /// Deletes the attribute of `object`, if it is set. If the callback fails, it stays.
    pub fn delete(&self, object: &O) -> Result<()> {
        object.attributes().delete(object, &self.untyped)
    }
}

struct Erased<O, V>(Callbacks<O, V>);

impl<O: Object, V: Send + Sync + 'static> attribute::Callbacks for Erased<O, V> {
    fn name(&self) -> String {
        std::any::type_name::<V>().into()
    }

    fn copy(&self, object: &dyn Any, value: &Value) -> Result<Option<Value>> {
        let copy = (self.0.copy)(typed_object(object), &typed(value.clone()))?;
        Ok(copy.map(|copy| copy as Value))
    }

    fn delete(&self, object: &dyn Any, value: &Value) -> Result<()> {
        (self.0.delete)(typed_object(object), &typed(value.clone()))
    }
}

fn typed<V: Send + Sync + 'static>(value: Value) -> Arc<V> {
    value.downcast().expect("only the keyval sets its values")
}

fn typed_object<O: Object>(object: &dyn Any) -> &O {
    object.downcast_ref().expect("the keyval is set on one type of object")
}

impl<O, V> Clone for Keyval<O, V> {
    fn clone(&self) -> Self {
        Self { untyped: self.untyped.clone(), types: PhantomData }
    }
}

impl<O, V> fmt::Debug for Keyval<O, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Keyval").field(&self.untyped.kind()).finish()
    }
}
