//! Joining a job and leaving it: what the Rust API and the MPI library both stand on.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use farwin_engine::auth::{self, JobKey};
use farwin_engine::{Engine, Parts, Peer, Result, complain, ensure, error};
use farwin_proto::Token;

use crate::control::{AddressBook, Departure, Joining, Member, Members, Session, Sighting};
use crate::host;
use crate::logging::start_logging;
use crate::named::Acceptor;
use crate::place::describe_this_process;
use crate::report::{self, Scope};
use crate::settings::{ENVIRONMENT, Launch, Means, Settings, warn_of_unknown_variables};
use crate::transports::Candidates;

/// This process's membership of its job. Dropping it without [`finish`](Self::finish) abandons the
/// job, and the other ranks find this one gone.
pub struct Runtime {
    engine: Arc<Engine>,
    member: Arc<farwin_core::Member>,
    seat: Option<Seat>,
    process: u32,
}

/// What a rank has if its job has a coordinator.
struct Seat {
    session: Arc<Session>,
    token: Token,
    means: Means,
    /// Started by the first window that is published.
    acceptor: Arc<OnceLock<Result<Acceptor>>>,
}

impl Runtime {
    /// Joins the job that the environment describes, or starts one of a single rank.
    pub fn start() -> Result<Self> {
        let started = Self::start_as_told();
        // The ranks of a host have the same environment as a rule, so one of them speaks for all.
        if started.as_ref().map_or(true, Self::is_first_on_its_host) {
            warn_of_unknown_variables();
        }
        started
    }

    fn start_as_told() -> Result<Self> {
        start_logging()?;
        host::raise_limits();
        static HAS_JOINED: AtomicBool = AtomicBool::new(false);
        let Settings { launch, host_id, cpus, means } = Settings::read(&ENVIRONMENT)?;
        let here = describe_this_process(&host_id)?;
        let runtime = match launch {
            Some(launch) => {
                ensure!(
                    !HAS_JOINED.load(Relaxed),
                    Other,
                    "this process has already joined its job"
                );
                Self::join(launch, here, means).inspect(|_| HAS_JOINED.store(true, Relaxed))?
            }
            None => Self::alone(here, &means)?,
        };
        // Last, so that none of farwin's threads inherits it.
        if let Some(cpus) = &cpus
            && let Err(cause) = rustix::thread::sched_setaffinity(None, cpus)
        {
            complain(format_args!("ignoring FARWIN_CPUS: {cause}"));
        }
        Ok(runtime)
    }

    pub fn acceptor(&self) -> Result<&Acceptor> {
        let Seat { session, token, means, acceptor } = self.seat.as_ref().ok_or_else(|| {
            error!(Other, "names need a coordinator: start the program with `farwin run`, or set FARWIN_COORDINATOR, FARWIN_TOKEN, FARWIN_RANK and FARWIN_SIZE")
        })?;
        let here = || session.members().here().clone();
        let acceptor = acceptor.get_or_init(|| {
            Acceptor::start(session, &self.engine, token.clone(), here(), means.clone())
        });
        acceptor.as_ref().map_err(Clone::clone)
    }

    pub fn control_address(&self) -> Option<IpAddr> {
        self.seat.as_ref().map(|seat| seat.session.local_address())
    }

    /// The engine that communicators and windows run on.
    #[inline]
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// What its communicators and windows share.
    pub fn member(&self) -> &Arc<farwin_core::Member> {
        &self.member
    }

    /// Serves the other ranks until each has finished or is gone, and then leaves the job.
    pub fn finish(&self) {
        if self.is_in_this_process() {
            self.report_losses();
            self.seat.iter().for_each(|seat| seat.session.finish());
            self.engine.finish();
            // Before the links close, or a slow peer could report this rank as lost.
            self.seat.iter().for_each(|seat| seat.session.leave());
            self.engine.abandon();
        }
    }

    /// Has every other rank's process exit with `status`. The caller then exits too.
    pub fn abort(&self, status: u8) {
        if let Some(seat) = self.seat.as_ref().filter(|_| self.is_in_this_process()) {
            self.engine.abort(status, !seat.session.abort(status));
        }
    }

    /// For a rank that is about to end: the coordinator must know who went before it, or a launcher
    /// would blame this one.
    pub fn report_losses(&self) {
        if let Some(seat) = self.seat.as_ref().filter(|_| self.is_in_this_process()) {
            seat.session.await_departures(&self.engine.report_losses());
        }
    }

    fn alone(here: Member, means: &Means) -> Result<Self> {
        let (members, key) = (Members::of(Peer(0), &[here]), JobKey::derive(&auth::nonce()?, &[]));
        let candidates = Candidates::open(members, &key, means)?;
        let book = AddressBook::of(&[candidates.endpoints()]);
        let engine = Engine::start(candidates.choose(book)?)?;
        let member = farwin_core::Member::new(engine.clone());
        Ok(Self { engine, member, seat: None, process: std::process::id() })
    }

    fn join(launch: Launch, member: Member, mut means: Means) -> Result<Self> {
        let Launch { coordinator, token, job, origin, rank, size, timeout } = launch;
        let joining = Joining {
            coordinator,
            token: token.clone(),
            job,
            origin,
            rank,
            size,
            member,
            timeout,
            patience: means.patience,
            tcp: means.tcp.clone(),
        };
        let session = Arc::new(Session::join(joining)?);

        means.rdma.control_address = Some(session.local_address());
        let key = JobKey::derive(token.as_bytes(), session.run());
        let candidates = Candidates::open(session.members().clone(), &key, &means)
            .inspect(Candidates::admit_neighbours);
        let mine = candidates.as_ref().map(Candidates::contact).map_err(Clone::clone);
        let book = session.exchange_endpoints(mine);
        let parts = candidates?.choose(book?)?;
        let engine = Engine::start(Parts { directory: Some(session.clone()), ..parts })?;

        let member = farwin_core::Member::new(engine.clone());
        let (reporter, allows_reading) = (Arc::downgrade(&member), means.allows_reading);
        let acceptor = Arc::<OnceLock<Result<Acceptor>>>::default();
        let names = Arc::downgrade(&acceptor);
        session.on_question(Box::new(move |topic| {
            let published =
                names.upgrade().and_then(|it| Some(it.get()?.as_ref().ok()?.describe()));
            let scope = Scope { published: published.unwrap_or_default(), has_other_windows: true };
            let answer = |member: Arc<_>| report::answer(&member, topic, scope, allows_reading);
            reporter.upgrade().map(answer).unwrap_or_default()
        }));
        let hearer = Arc::downgrade(&engine);
        session.on_departure(Box::new(move |peer, departure| {
            let Some(engine) = hearer.upgrade() else { return };
            match departure {
                Departure::Left => engine.note_ended(peer, "it has left the job"),
                Departure::Lost => engine.note_expelled(peer, "its process has ended"),
                Departure::Aborted(status) => engine.note_aborted(peer, status),
                Departure::Expelled => {
                    engine.note_expelled(peer, "another rank has given up on it")
                }
            }
        }));
        let hearer = Arc::downgrade(&engine);
        session.on_sighting(Box::new(move |peer, sighting| {
            let Some(engine) = hearer.upgrade() else { return };
            match sighting {
                Sighting::HostAnswered(ago) => engine.note_host_answered(peer, ago),
                Sighting::Address(address) => engine.note_address(peer, &address),
                Sighting::Doubted => engine.note_doubt(peer),
            }
        }));
        let token = Token::new(&token).map_err(|cause| error!(Arg, "FARWIN_TOKEN: {cause}"))?;
        let seat = Seat { session, token, means, acceptor };
        Ok(Self { engine, member, seat: Some(seat), process: std::process::id() })
    }

    fn is_first_on_its_host(&self) -> bool {
        let me = self.engine.me();
        self.engine.routes().host(me) == me
    }

    /// A forked child has a copy of the runtime, but neither its threads nor its place in the job.
    fn is_in_this_process(&self) -> bool {
        self.process == std::process::id()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.is_in_this_process() {
            if std::thread::panicking() {
                self.report_losses();
            }
            self.engine.abandon();
        }
    }
}
