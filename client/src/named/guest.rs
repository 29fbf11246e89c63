//! A handle to a named window, from outside its job.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytemuck::Pod;
use farwin_core::auth::{self, JobKey};
use farwin_core::engine::{self, Engine, Parts};
use farwin_core::transport::RemoteKey;
use farwin_core::window::{Admission, Assertions, LockKind, Window as Untyped};
use farwin_core::{Context, Error, ErrorClass, Result, error};
use farwin_proto::v1::{GuestOffer, NamedWindow, OpenRequest, open_request};

use crate::control::{Names, Sentinel, wire};
use crate::runtime::settings::table;
use crate::runtime::settings::unknown::warn_of_unknown_variables;
use crate::runtime::{
    Candidates, ENVIRONMENT, Means, Settings, describe_this_process, start_logging,
};
use crate::{Epoch, Route};

/// The rank that a [`Guest`]'s accesses name.
pub const OWNER: usize = 0;

/// A window that another process has [published](crate::Window::publish), seen as elements of `T`.
///
/// A guest belongs to no job. It reaches the owner by the best route, without the coordinator. Its
/// epochs are those of a window's ranks, and their accesses name the rank [`OWNER`].
///
/// ```no_run
/// use farwin::{Guest, OWNER, Op};
///
/// let visits = Guest::<u64>::open("visits")?;
/// let before = visits.lock_shared(|epoch| epoch.fetch_op(OWNER, 0, 1, Op::Sum))?;
/// # Ok::<(), farwin::Error>(())
/// ```
///
/// A handle belongs to one generation of the name. Once that is withdrawn or its owner has gone,
/// every access fails as stale, even if the name is published again.
pub struct Guest<T> {
    pub(super) window: Untyped,
    link: Link,
    described: NamedWindow,
    has_locked: AtomicBool,
    element: PhantomData<fn(T) -> T>,
}

struct Link {
    engine: Arc<Engine>,
    _sentinel: Sentinel,
    names: Names,
}

impl<T: Pod> Guest<T> {
    /// Opens `name` on the coordinator at `FARWIN_COORDINATOR`, with `FARWIN_TOKEN` or
    /// `FARWIN_TOKEN_FILE`.
    pub fn open(name: &str) -> Result<Self> {
        warn_of_unknown_variables();
        let coordinator = ENVIRONMENT.value(&table::COORDINATOR)?;
        let no_token = || error!(Arg, "FARWIN_TOKEN or FARWIN_TOKEN_FILE must be set");
        Self::open_at(&coordinator, ENVIRONMENT.token()?.ok_or_else(no_token)?.reveal(), name)
    }

    /// Opens `name` on the coordinator at `HOST:PORT`. `credential` is the coordinator's token, or
    /// the name's own [credential](crate::Publication::credential).
    ///
    /// A name that is not published is a `Name` error.
    pub fn open_at(coordinator: &str, credential: &str, name: &str) -> Result<Self> {
        start_logging()?;
        let opened = Names::connect(coordinator, credential, name)
            .and_then(|names| Self::visit(names, name));
        opened.map_err(|cause| Error::new(cause.class(), format!("cannot open {name:?}: {cause}")))
    }

    /// How many whole elements the window has.
    pub fn len(&self) -> usize {
        self.described.size as usize / size_of::<T>()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether this guest may change it. If not, trying is a `ReadOnly` error.
    pub fn is_writable(&self) -> bool {
        self.described.writable
    }

    /// Which publication of the name this is.
    pub fn generation(&self) -> u64 {
        self.described.generation
    }

    /// How this process reaches the owner.
    pub fn route(&self) -> Route {
        Route::of(&self.link.engine.routes()[OWNER])
    }

    /// As [`Window::set_timeout`](crate::Window::set_timeout).
    pub fn set_timeout(&self, timeout: impl Into<Option<Duration>>) {
        self.window.set_timeout(timeout.into());
    }

    /// As [`Window::lock_shared`](crate::Window::lock_shared).
    pub fn lock_shared<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.lock_with(LockKind::Shared, Assertions::NONE, body)
    }

    /// As [`Window::lock_exclusive`](crate::Window::lock_exclusive).
    pub fn lock_exclusive<'env, R>(
        &'env self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.lock_with(LockKind::Exclusive, Assertions::NONE, body)
    }

    /// As [`Window::lock_with`](crate::Window::lock_with).
    pub fn lock_with<'env, R>(
        &'env self,
        kind: LockKind,
        assertions: Assertions,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.has_locked.fetch_or(assertions != Assertions::NO_CHECK, Relaxed);
        Epoch::locked(&self.window, OWNER, kind, assertions, body)
            .map_err(|error| self.explain(error))
    }

    /// Says what the loss of the owner means to a guest.
    pub(super) fn explain(&self, error: Error) -> Error {
        if error.class() != ErrorClass::ProcAborted || !self.link.engine.is_gone(engine::OWNER) {
            return error;
        }
        let NamedWindow { name, generation, .. } = &self.described;
        tracing::debug!(name, %error, "lost the owner");
        error!(
            ProcAborted,
            "generation {generation} of {name:?} is stale: it was withdrawn, or its owner is gone"
        )
    }

    fn visit(names: Names, name: &str) -> Result<Self> {
        let Settings { host_id, mut means, .. } = Settings::without_launch(&ENVIRONMENT)?;
        means.rdma.control_address = Some(names.local_address());
        let described = names.find(name)?;
        let malformed = || error!(Other, "the owner's answer cannot be understood");
        let owner = wire::member(described.owner.clone().ok_or_else(malformed)?);
        let members = [owner, describe_this_process(&host_id)?];

        let secret = [auth::nonce()?, auth::nonce()?].concat();
        let candidates =
            Candidates::open(engine::GUEST, &members, &JobKey::derive(&secret, &[]), &means)?;
        let mine = candidates.endpoints();
        let sentinel = Sentinel::listen(names.local_address())
            .map_err(|cause| error!(Other, "cannot listen for the coordinator: {cause}"))?;
        let offer = GuestOffer {
            sentinel_port: sentinel.port,
            member: Some(wire::encode_member(members[1].clone())),
            endpoints: Some(wire::encode_endpoints(mine.clone())),
            forced: means.forced.map_or(0, wire::encode_transport),
            secret: secret.into(),
        };
        let guest = Some(open_request::Guest::Farwin(offer));
        let (admitted, visit) = names.open(OpenRequest {
            name: name.into(),
            generation: described.generation,
            guest,
        })?;

        let theirs = admitted.endpoints.and_then(wire::endpoints).ok_or_else(malformed)?;
        let (routes, transport) = candidates.choose_one(&[theirs, mine])?;
        let engine = Engine::start(parts(routes, transport, &means))?;
        let link = Link { engine, _sentinel: sentinel, names };
        let hearer = Arc::downgrade(&link.engine);
        link.names.on_end(visit, move |why| {
            drop(hearer.upgrade().inspect(|engine| engine.note_ended(engine::OWNER, why)))
        });

        let id = admitted.window.ok_or_else(malformed)?;
        let admission = Admission {
            window: Context { communicator: id.communicator, lane: id.lane },
            size: described.size as usize,
            is_writable: described.writable,
            key: admitted.key.map(|key| RemoteKey(key.key.into())),
        };
        let window = Untyped::visit(link.engine.clone(), admission, size_of::<T>())?;
        Ok(Self {
            window,
            link,
            described,
            has_locked: AtomicBool::new(false),
            element: PhantomData,
        })
    }
}

/// Runs `work` on the window beneath, whose `read_whole` and `write_whole` the typed API lacks.
pub fn with_untyped<R>(guest: &Guest<u8>, work: impl FnOnce(&Untyped) -> Result<R>) -> Result<R> {
    work(&guest.window).map_err(|error| guest.explain(error))
}

fn parts(
    routes: Vec<engine::Route>,
    transport: Box<dyn farwin_core::transport::Transport>,
    means: &Means,
) -> Parts {
    Parts {
        me: engine::GUEST,
        routes,
        transports: vec![transport],
        pool: Arc::default(),
        directory: None,
        neighbours: None,
        patience: means.patience,
        is_forced: means.forced.is_some(),
        // A guest cannot know what else runs here, and the owner's thread may need this core.
        is_crowded: true,
    }
}

impl<T> Drop for Guest<T> {
    fn drop(&mut self) {
        if *self.has_locked.get_mut() {
            let _ = self.window.hear_from_owner();
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.engine.abandon();
    }
}

impl<T> fmt::Debug for Guest<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guest").field(&self.described).finish()
    }
}
