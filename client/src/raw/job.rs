//! Joining a job, and what belongs to no communicator or window.

use std::net::IpAddr;

pub use farwin_engine::Promise;
use farwin_engine::wait::{Call, Subject};
use farwin_runtime::Runtime;
use farwin_runtime::settings::{self, ENVIRONMENT, Placement, Row};

use super::{AllocOptions, Block, Communicator, Peer, Request, Result, Watcher};

/// This process's part in a job. Dropping it without [`finish`](Self::finish) abandons the job, and the
/// other ranks find this one gone.
pub struct Job(pub(crate) Runtime);

/// What a process has once it has joined. It converts into the safe [`Job`](crate::Job).
pub struct Joined {
    /// Its part in the job.
    pub job: Job,
    /// Every rank.
    pub world: Communicator,
    /// This rank by itself.
    pub alone: Communicator,
}

/// One of the `FARWIN_*` variables.
#[derive(Clone, Copy)]
pub struct Setting(&'static Row);

impl Setting {
    /// Every one but the secret.
    pub fn all() -> impl Iterator<Item = Self> {
        settings::TABLE.iter().filter(|row| !row.is_secret).map(Self)
    }

    /// The variable's name.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// What it does, and which values it takes.
    pub fn description(self) -> String {
        format!("{}. It accepts {}.", self.0.meaning.replace('`', ""), self.0.accepts)
    }

    /// The text of its value or its default. It is empty if there is neither.
    pub fn value(self) -> Result<String> {
        Ok(ENVIRONMENT.given(self.0)?.or(self.0.default.map(Into::into)).unwrap_or_default())
    }

    /// Takes the place of the variable in this process. A job reads its settings as it is joined.
    pub fn set(self, value: &str) -> Result<()> {
        self.0.set(value)
    }
}

impl Job {
    /// How many ranks the job will have, if that can be told before it is joined.
    pub fn expected_size() -> Option<usize> {
        let launched = || Placement::read(&ENVIRONMENT).ok()?.map_or(Some(1), |it| it.size);
        ENVIRONMENT.get(&settings::SIZE).ok()?.or_else(launched).map(|size| size as usize)
    }

    /// As [`init`](crate::init).
    pub fn join() -> Result<Joined> {
        Runtime::start().map(Self::joined)
    }

    /// This process, as groups name it.
    pub fn me(&self) -> Peer {
        self.0.engine().me()
    }

    /// This rank's end of its connection to the coordinator, if the job has one.
    pub fn control_address(&self) -> Option<IpAddr> {
        self.0.control_address()
    }

    /// The program promises never to make two calls at once. Each call then counts as coming after the
    /// last, whichever thread made that.
    pub fn promise_serial_calls(&self) {
        self.0.engine().note_serialised();
    }

    /// As [`alloc_mem`](crate::Job::alloc_mem), but the bytes hold whatever they held before. There is no
    /// block of no bytes.
    #[inline]
    pub fn allocate(&self, len: usize, options: AllocOptions) -> Result<Option<Block>> {
        self.0.engine().pool().allocate(len, options)
    }

    /// Sends what [`send_in_burst`](super::Communicator::send_in_burst) has held back.
    #[inline]
    pub fn end_burst(&self) {
        self.0.engine().end_burst();
    }

    /// A request for work of the program's own, and what ends it.
    pub fn promise(&self) -> (Request, Promise) {
        self.0.engine().promise(Call::new("wait", Subject::Job))
    }

    /// Where to wait for several of `requests` at once.
    #[inline]
    pub fn watcher<'a>(&'a self, requests: impl IntoIterator<Item = &'a Request>) -> Watcher<'a> {
        self.0.engine().watcher(requests)
    }

    /// As [`Communicator::await_dropped`], for every communicator.
    pub fn await_dropped(&self) {
        self.0.engine().await_dropped(None);
    }

    /// Serves the other ranks until each has finished or is gone, and then leaves the job. Sends that
    /// are under way go on meanwhile.
    pub fn finish(&self) {
        self.0.finish();
    }

    /// Has every other rank's process exit with `status`. The caller then exits too.
    pub fn abort(&self, status: u8) {
        self.0.abort(status);
    }

    /// For a rank that is about to end because of a loss: tells the coordinator who went before it, so
    /// that a launcher does not blame this one.
    pub fn report_losses(&self) {
        self.0.report_losses();
    }

    fn joined(runtime: Runtime) -> Joined {
        let member = runtime.member();
        let (alone, world) = (Communicator::alone(member), Communicator::world(member));
        Joined { job: Self(runtime), world, alone }
    }
}
