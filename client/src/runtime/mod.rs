//! Joining a job and leaving it: what the Rust API and the MPI library both stand on.

mod logging;
mod place;
mod report;
mod routes;
mod settings;
mod transports;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use farwin_core::auth::{self, JobKey};
use farwin_core::engine::{Engine, Parts};
use farwin_core::{Peer, Result, ensure};

pub use logging::{start_logging, warn_user};
use settings::{Launch, Settings};
use transports::Candidates;

use crate::control::{Departure, Joining, Member, Session};

/// This process's membership of its job. Dropping it without [`finish`](Self::finish) abandons the
/// job, and the other ranks find this one gone.
pub struct Runtime {
    engine: Arc<Engine>,
    session: Option<Arc<Session>>,
    process: u32,
}

impl Runtime {
    /// Joins the job that the environment describes, or starts one of a single rank.
    pub fn start() -> Result<Self> {
        start_logging();
        let mut settings = Settings::read(|name| std::env::var_os(name))?;
        let here = place::describe_this_process(&settings.host_id)?;
        let runtime = match settings.launch.take() {
            Some(launch) => Self::join(launch, here, &mut settings)?,
            None => Self::alone(here, &settings)?,
        };
        // Last, so that none of farwin's threads inherits it.
        if let Some(cpus) = &settings.cpus
            && let Err(cause) = rustix::thread::sched_setaffinity(None, cpus)
        {
            warn_user(format_args!("ignoring FARWIN_CPUS: {cause}"));
        }
        Ok(runtime)
    }

    /// The engine that communicators and windows run on.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Serves the other ranks until each has finished or is gone, and then leaves the job.
    pub fn finish(&self) {
        if self.is_in_this_process() {
            self.session.iter().for_each(|session| session.finish());
            self.engine.finish();
            self.session.iter().for_each(|session| session.leave());
        }
    }

    fn alone(here: Member, settings: &Settings) -> Result<Self> {
        let (members, key) = ([here], JobKey::derive(&auth::nonce()?, &[]));
        let candidates = Candidates::open(Peer(0), &members, &key, settings)?;
        let endpoints = [candidates.endpoints()];
        let engine = Engine::start(candidates.choose(&endpoints)?)?;
        Ok(Self { engine, session: None, process: std::process::id() })
    }

    fn join(launch: Launch, member: Member, settings: &mut Settings) -> Result<Self> {
        static HAS_JOINED: AtomicBool = AtomicBool::new(false);
        ensure!(!HAS_JOINED.load(Relaxed), Other, "this process has already joined its job");
        let Launch { coordinator, token, job, rank, size, timeout } = launch;
        let joining =
            Joining { coordinator, token: token.clone(), job, rank, size, member, timeout };
        let session = Arc::new(Session::join(joining)?);
        HAS_JOINED.store(true, Relaxed);

        settings.rdma.control_address = Some(session.local_address());
        let key = JobKey::derive(token.as_bytes(), session.run());
        let candidates = Candidates::open(rank, session.members(), &key, settings);
        let mine = candidates.as_ref().map(Candidates::endpoints).map_err(Clone::clone);
        let endpoints = session.exchange_endpoints(mine);
        let parts = candidates?.choose(&endpoints?)?;
        let engine = Engine::start(Parts { directory: Some(session.clone()), ..parts })?;

        let (reporter, allows_reading) = (Arc::downgrade(&engine), settings.allows_reading);
        session.on_question(Box::new(move |topic| {
            let engine = reporter.upgrade();
            engine.map(|engine| report::answer(&engine, topic, allows_reading)).unwrap_or_default()
        }));
        let hearer = Arc::downgrade(&engine);
        session.on_departure(Box::new(move |peer, departure| {
            let cause = match departure {
                Departure::Left => "it has left the job",
                Departure::Lost => "its process has ended, or has lost the coordinator",
            };
            hearer.upgrade().inspect(|engine| engine.note_ended(peer, cause));
        }));
        Ok(Self { engine, session: Some(session), process: std::process::id() })
    }

    /// A forked child has a copy of the runtime, but neither its threads nor its place in the job.
    fn is_in_this_process(&self) -> bool {
        self.process == std::process::id()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if self.is_in_this_process() {
            self.engine.abandon();
        }
    }
}
