//! A rank's membership of a job, as blocking calls.

use std::net::IpAddr;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use farwin_core::directory::{Descriptor, Directory};
use farwin_core::{Context, Peer, Result, ensure, error};
use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{Finish, Leave, OwnerEvent, OwnerMessage, WindowAnswer};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::inbox::Inbox;
use super::replies::Reporter;
use super::stream::{self, Admission};
use super::{Departure, Endpoints, Joining, Member, wire};

/// How long a frozen or unreachable coordinator can hold up a rank that is leaving.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

/// A rank's place in a job. Dropping it without [`leave`](Self::leave) makes the rank
/// [`Lost`](Departure::Lost) to the others.
pub struct Session {
    members: Vec<Member>,
    run: Vec<u8>,
    local_address: IpAddr,
    /// Bounded by the callers, each of which blocks until its message is answered, and by
    /// the coordinator's questions.
    outgoing: UnboundedSender<Kind>,
    inbox: Arc<Inbox>,
    carrier: Carrier,
}

impl Session {
    /// Waits for the coordinator to be up and for every rank to join.
    pub fn join(joining: Joining) -> Result<Self> {
        let size = joining.size as usize;
        let inbox = Arc::new(Inbox::new(joining.size));
        let (report, reported) = mpsc::channel();
        let carrier = Carrier::spawn({
            let inbox = Arc::clone(&inbox);
            move |stopped| stream::carry(&joining, &inbox, &report, stopped)
        })?;
        let Admission { started, local_address, outgoing } =
            reported.recv().map_err(|_| error!(Other, "the control thread has panicked"))??;
        let members = wire::members(started.members, size)?;
        Ok(Self { members, run: started.run.into(), local_address, outgoing, inbox, carrier })
    }

    /// Every rank of the job, in rank order.
    pub fn members(&self) -> &[Member] {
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

    /// Offers this rank's endpoints, and returns every rank's in rank order. If a rank offers an
    /// error or is gone, all fail and name it. Each rank calls this once.
    pub fn exchange_endpoints(&self, mine: Result<Endpoints>) -> Result<Vec<Endpoints>> {
        let answer = self.inbox.expect_endpoints()?;
        self.send(wire::endpoints_offer(mine));
        let answer = answer.wait()?;
        wire::outcome(answer.endpoints, answer.failure, self.members.len(), wire::endpoints)
    }

    /// Calls `listener` once for each rank that is gone, in order, starting with those that
    /// already are. Losing the coordinator reports nobody.
    ///
    /// It runs on the thread that carries the stream, so it must not call this session or wait
    /// for a thread that does. It hears of a departure before any exchange fails because of it.
    pub fn on_departure(&self, listener: Box<dyn Fn(Peer, Departure) + Send + Sync>) {
        self.inbox.listen(listener);
    }

    /// The part of the stream that is about published windows. The events end with the stream.
    pub fn owner_line(&self) -> Result<(OwnerLine, mpsc::Receiver<OwnerEvent>)> {
        Ok((OwnerLine(self.outgoing.clone()), self.inbox.expect_owner_events()?))
    }

    /// Says that this rank will create no more windows, so that nobody waits for it to.
    pub fn finish(&self) {
        self.send(Kind::Finish(Finish {}));
    }

    /// Has `reporter` answer the coordinator's questions, on a thread where it may block.
    pub fn on_question(&self, reporter: Reporter) {
        self.inbox.replies.report_with(reporter);
    }

    /// Says goodbye, and waits a bounded time for the coordinator to have heard it. Exchanges
    /// fail from then on.
    pub fn leave(&self) {
        if self.carrier.is_in_this_process() {
            self.inbox.refuse(error!(Other, "this rank has left the job"));
            self.send(Kind::Leave(Leave {}));
            self.inbox.wait_until_closed(GOODBYE_TIMEOUT);
            self.carrier.stop();
        }
    }

    fn send(&self, message: Kind) {
        // If the stream has ended, the inbox gives the cause to whoever waits.
        let _ = self.outgoing.send(message);
    }
}

impl Directory for Session {
    fn exchange(
        &self,
        window: Context,
        members: &[Peer],
        mine: Result<Descriptor>,
    ) -> Result<Vec<Descriptor>> {
        ensure!(self.carrier.is_in_this_process(), Other, "a forked child cannot create windows");
        let window = wire::window_id(window);
        let answer = self.inbox.expect_window(window)?;
        self.send(wire::window_offer(window, members, mine));
        let WindowAnswer { descriptors, failure, .. } = answer.wait()?;
        wire::outcome(descriptors, failure, members.len(), wire::descriptor)
    }
}

/// Sends what an owner says to the coordinator.
pub struct OwnerLine(UnboundedSender<Kind>);

impl OwnerLine {
    pub fn send(&self, message: OwnerMessage) {
        // If the stream has ended, so have the events.
        let _ = self.0.send(Kind::Owner(message));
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
        let thread = thread::Builder::new()
            .name("farwin-control".into())
            .spawn(move || carry(stopped))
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
