//! A rank's membership of a job, as blocking calls.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use farwin_engine::directory::{Descriptor, Directory};
use farwin_engine::time::{HOST_TIMEOUT, LONG_PAUSE, Patience};
use farwin_engine::{Context, Peer, Result, RunLength, complain, ensure, error};
use farwin_proto::stretches;
use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{
    Abort, Leave, OwnerMessage, Ping, Silent, WindowAnswer, WindowOffer, window_offer,
};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::inbox::{Expected, Inbox, Watcher};
use super::outbox::Outbox;
use super::replies::Reporter;
use super::stream::{self, Admission};
use super::{AddressBook, Contact, Departure, Joining, Members, OwnerNews, has_lookups, wire};

/// How long a frozen or unreachable coordinator can hold up a rank that is leaving.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
/// A coordinator is silent if it lets this many parts of the rank's patience pass without a word.
const QUIET_SPELLS: u32 = 4;

/// A rank's place in a job. Dropping it without [`leave`](Self::leave) makes the rank
/// [`Lost`](Departure::Lost) to the others.
pub struct Session {
    members: Members,
    run: Vec<u8>,
    local_address: IpAddr,
    coordinator: String,
    patience: Patience,
    named_coordinator: Once,
    outbox: Arc<Outbox>,
    inbox: Arc<Inbox>,
    carrier: Carrier,
}

impl Session {
    /// Waits for the coordinator to be up and for every rank to join.
    pub fn join(joining: Joining) -> Result<Self> {
        let (me, size) = (joining.rank, joining.size as usize);
        let (coordinator, patience) = (joining.coordinator.trim().to_owned(), joining.patience);
        let (inbox, outbox) = (Arc::new(Inbox::new(joining.size)), Arc::<Outbox>::default());
        let (report, reported) = mpsc::channel();
        let carrier = Carrier::spawn({
            let (inbox, outbox) = (Arc::clone(&inbox), Arc::clone(&outbox));
            move |stopped| stream::carry(&joining, &inbox, &outbox, &report, stopped)
        })?;
        let Admission { started, local_address } =
            reported.recv().map_err(|_| error!(Other, "the control thread has panicked"))??;
        Ok(Self {
            run: started.run.to_vec(),
            members: wire::members(started, me, size)?,
            local_address,
            coordinator,
            patience,
            named_coordinator: Once::new(),
            outbox,
            inbox,
            carrier,
        })
    }

    /// Where the job's ranks run.
    pub fn members(&self) -> &Members {
        &self.members
    }

    /// Bytes that all ranks of this run share, and no other run does.
    pub fn run(&self) -> &[u8] {
        &self.run
    }

    /// This end of the connection to the coordinator.
    pub fn local_address(&self) -> IpAddr {
        self.local_address
    }

    /// Offers this rank's endpoints, and returns what it needs of the others'. If a rank offers an
    /// error or is gone, all fail and name it. Each rank calls this once.
    pub fn exchange_endpoints(&self, mine: Result<Contact>) -> Result<AddressBook> {
        let answer = self.inbox.expect_endpoints()?;
        let address = mine
            .as_ref()
            .ok()
            .filter(|_| has_lookups(&self.members))
            .map(|it| it.endpoints.to_address());
        self.outbox.offer_endpoints(wire::endpoints_offer(mine, &self.members), address);
        wire::address_book(self.wait_for(&answer)?, &self.members)
    }

    /// Calls `listener` once for each rank that is gone, in order, starting with those that
    /// already are. Losing the coordinator reports nobody.
    ///
    /// It runs on the thread that carries the stream, so it must not call this session or wait
    /// for a thread that does. It hears of a departure before any exchange fails because of it.
    pub fn on_departure(&self, listener: Box<dyn Fn(Peer, Departure) + Send + Sync>) {
        self.inbox.listen(listener);
    }

    /// Calls `watcher` as `on_departure` does its listener, though only from now on.
    pub fn on_sighting(&self, watcher: Watcher) {
        let _ = self.inbox.watcher.set(watcher);
    }

    /// The part of the stream that is about published windows. The news ends with the session.
    pub fn owner_line(&self) -> Result<(OwnerLine, mpsc::Receiver<OwnerNews>)> {
        Ok((OwnerLine(self.outbox.clone()), self.inbox.expect_owner_events()?))
    }

    /// Says that this rank will create no more windows, so that nobody waits for it to.
    pub fn finish(&self) {
        self.outbox.finish();
    }

    /// Has `reporter` answer the coordinator's questions, on a thread where it may block.
    pub fn on_question(&self, reporter: Reporter) {
        self.inbox.replies.report_with(reporter);
    }

    /// Waits a bounded time for the coordinator to have said that `peers` are gone.
    pub fn await_departures(&self, peers: &[Peer]) {
        self.inbox.wait_until_departed(peers, GOODBYE_TIMEOUT);
    }

    /// Says goodbye, and waits a bounded time for the coordinator to have heard it. Exchanges
    /// fail from then on.
    pub fn leave(&self) {
        if self.carrier.is_in_this_process() {
            self.inbox.refuse(error!(Other, "this rank has left the job"));
            if self.outbox.send(Kind::Leave(Leave {})) {
                self.inbox.wait_until_closed(GOODBYE_TIMEOUT);
            }
            self.carrier.stop();
        }
    }

    /// Has every other rank exit with `status`, and says whether the coordinator has taken that on
    /// within a bounded time.
    pub fn abort(&self, status: u8) -> bool {
        self.inbox.refuse(error!(Other, "this rank has aborted the job"));
        self.outbox.send(Kind::Abort(Abort { status: status.into() }))
            && self.inbox.wait_until_closed(GOODBYE_TIMEOUT)
            && self.inbox.is_dismissed.load(Relaxed)
    }

    fn offer(
        &self,
        window: Context,
        members: &[Peer],
        part: window_offer::Part,
    ) -> Result<WindowAnswer> {
        ensure!(self.carrier.is_in_this_process(), Other, "a forked child is no part of the job");
        let (window, members) =
            (wire::window_id(window), stretches::of(members.iter().map(|peer| peer.0)));
        let expected = self.inbox.expect_window(window)?;
        self.outbox.offer(
            window,
            WindowOffer { window: Some(window), members, part: Some(part), ..Default::default() },
        );
        let answer = self.wait_for(&expected).inspect_err(|_| self.inbox.stop_expecting(window));
        self.outbox.settle(window, answer.as_ref().err().map(wire::encode_failure));
        answer
    }

    /// The other members may take any time, so only the coordinator's own silence ends the wait.
    /// By default one that is stopped is waited for, since its host keeps the stream open.
    fn wait_for<T>(&self, answer: &Expected<T>) -> Result<T> {
        let spell = match self.patience {
            Patience::WhileHostAnswers => LONG_PAUSE,
            Patience::Timeout(timeout) => timeout,
            Patience::Unlimited => Duration::MAX,
        } / QUIET_SPELLS;
        let address = self.coordinator.escape_debug();
        let (mut sign, mut quiet_spells, mut unreached) =
            (self.inbox.sign_of_life(), 0, Duration::ZERO);
        loop {
            match answer.recv_timeout(spell) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                answer => {
                    return answer.map_err(|_| error!(Other, "the control thread has ended"))?;
                }
            }
            let last_sign = std::mem::replace(&mut sign, self.inbox.sign_of_life());
            quiet_spells = if sign == last_sign { quiet_spells + 1 } else { 0 };
            let is_connected = self.outbox.send(Kind::Ping(Ping {}));
            unreached = if is_connected { Duration::ZERO } else { unreached + spell };
            if quiet_spells < QUIET_SPELLS {
                continue;
            }
            if let Some(timeout) = self.patience.timeout() {
                return Err(error!(
                    Other,
                    "the coordinator at {address} has not answered within FARWIN_PEER_TIMEOUT ({timeout:?})"
                ));
            }
            ensure!(
                unreached < HOST_TIMEOUT,
                Other,
                "the coordinator at {address} has not answered for {HOST_TIMEOUT:?}"
            );
            self.named_coordinator.call_once(|| {
                complain(format_args!(
                    "the coordinator at {address} has not answered for {LONG_PAUSE:?}; waiting for it"
                ))
            });
        }
    }
}

impl Directory for Session {
    fn exchange(
        &self,
        window: Context,
        members: &[Peer],
        mine: Result<Descriptor>,
    ) -> Result<RunLength<Descriptor>> {
        let answer = self.offer(window, members, wire::window_part(mine))?;
        wire::descriptors(answer, members.len())
    }

    fn shrink(&self, meeting: Context, members: &[Peer], id: u64) -> Result<(Vec<Peer>, u64)> {
        let answer = self.offer(meeting, members, window_offer::Part::SurvivorsId(id))?;
        let survivors = answer.survivors.unwrap_or_default();
        let is_named = |peer: &Peer| survivors.ranks.contains(&peer.0);
        Ok((members.iter().copied().filter(is_named).collect(), survivors.id))
    }

    fn report_lost(&self, peer: Peer) {
        self.outbox.report_lost(peer.0);
    }

    fn report_silent(&self, peer: Peer) {
        if !self.outbox.send(Kind::Silent(Silent { rank: peer.0 })) {
            self.inbox.pauses.name(peer, self.members.get(peer));
        }
    }

    fn look_up(&self, peer: Peer) {
        self.outbox.send(Kind::Sought(peer.0));
    }
}

/// Sends what an owner says to the coordinator.
pub struct OwnerLine(Arc<Outbox>);

impl OwnerLine {
    pub fn send(&self, message: OwnerMessage) {
        self.0.send(Kind::Owner(message));
    }
}

/// The thread that carries the stream. Dropping this ends both.
pub(super) struct Carrier {
    process: u32,
    running: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

impl Carrier {
    pub(super) fn spawn(
        carry: impl FnOnce(oneshot::Receiver<()>) + Send + 'static,
    ) -> Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let thread = farwin_engine::thread::spawn("farwin-control", move || carry(stopped))
            .map_err(|cause| error!(Other, "cannot start the control thread: {cause}"))?;
        Ok(Self { process: std::process::id(), running: Mutex::new(Some((stop, thread))) })
    }

    /// A forked child has a copy of the session but not its thread.
    fn is_in_this_process(&self) -> bool {
        self.process == std::process::id()
    }

    fn stop(&self) {
        let Some((stop, thread)) = self.running.lock().take() else { return };
        drop(stop);
        // The listener may have been the session's last owner.
        if thread.thread().id() != thread::current().id() {
            // A panic on that thread has already been printed.
            let _ = thread.join();
        }
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        if self.is_in_this_process() {
            self.stop();
        } else {
            std::mem::forget(self.running.get_mut().take());
        }
    }
}
