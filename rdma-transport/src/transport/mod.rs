//! The transport as the client and the engine see it.

mod connect;
mod peers;
mod progress;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use farwin_engine::auth::{self, JobKey};
use farwin_engine::transport::{
    Access, Atomic, Capabilities, Direction, Events, Pinned, Pinner, Post, Region, RegionId,
    Remote, Span, Transport, TransportKind,
};
use farwin_engine::{Error, ErrorClass, Peer, Result, ensure, error};
use rustc_hash::FxHashMap;

use self::peers::{Contact, Failure, Peers, State};
use crate::Config;
use crate::completions::{Completions, Take};
use crate::endpoint::Endpoint;
use crate::handshake::{Mailbox, Seal};
use crate::link::{MESSAGE_LIMIT, Receives, ReliableConnection, Shared};
use crate::nic::{MAX_RAILS, Nic};
use crate::poller::Poller;
use crate::regions::Regions;
use crate::verbs::{self, Library};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Ports after the first have this many times fewer buffers, so that eight fit a usual limit.
const THRIFT: usize = 4;
/// Looking for asynchronous events is a system call, so a busy thread does it this seldom.
const POLLS_BETWEEN_FAULT_CHECKS: u32 = 4096;

/// Moves bytes over one port of one RDMA device.
pub struct RdmaTransport {
    // Declared first, so that queue pairs end before the memory that their requests name.
    peers: Peers,
    mailbox: Mailbox,
    shared: Shared,
    completions: Completions,
    poller: Poller,
    nic: Nic,
    seal: Seal,
    endpoint: Endpoint,
    description: String,
    connect_timeout: Duration,
    /// The peers whose links may have something to post, a packet to repeat, or a failure to tell.
    touched: Vec<Peer>,
    connecting: Vec<Peer>,
    failing: Vec<Peer>,
    /// Operations that completed outside a poll.
    unreported: Vec<(Peer, usize)>,
    /// Whether the link to this rank itself has come up, and no poll has said so.
    is_looped_back: bool,
    /// The peer of each queue pair, and those that have no receive buffer any more.
    owners: FxHashMap<u32, Peer>,
    drained: Vec<u32>,
    is_armed: bool,
    polls: u32,
}

impl RdmaTransport {
    /// Opens the best port that `config` allows, or says why there is none.
    pub fn open(me: Peer, key: JobKey, config: &Config) -> Result<Self> {
        Self::open_with(verbs::library()?, me, key, config, 1).map(|mut all| all.remove(0))
    }

    /// As [`open`](Self::open), and the others of its kind after it.
    pub fn open_all(me: Peer, key: JobKey, config: &Config) -> Result<Vec<Self>> {
        Self::open_with(verbs::library()?, me, key, config, MAX_RAILS)
    }

    pub(crate) fn open_with(
        library: &'static Library,
        me: Peer,
        key: JobKey,
        config: &Config,
        most: usize,
    ) -> Result<Vec<Self>> {
        for limit in [config.max_transfer, config.max_registration].into_iter().flatten() {
            ensure!(limit >= 8, Arg, "an RDMA size limit of {limit} is below the least, 8 bytes");
        }
        let mut thrift = 1;
        Nic::find(library, config, most, |nic| {
            let seal = Seal { me, key: key.clone(), nonce: auth::nonce()? };
            Self::start(nic, seal, config, thrift).inspect(|_| thrift = THRIFT)
        })
    }

    fn start(nic: Nic, seal: Seal, config: &Config, thrift: usize) -> Result<Self> {
        let failed = |cause| error!(Other, "{} cannot be waited on: {cause}", nic.device.name);
        let lowered = |limit: u64, to: Option<usize>| to.map_or(limit, |to| limit.min(to as u64));
        let max_transfer = lowered(nic.attributes.max_msg_sz.into(), config.max_transfer) as u32;
        let max_registration = lowered(nic.device.attributes.max_mr_size, config.max_registration);

        let receives = Receives::count_for(config.peers, thrift);
        let mut completions = Completions::new(&nic.device, receives).map_err(failed)?;
        let shared = Shared::new(&nic, Regions::new(&nic, max_registration), receives, thrift)?;
        let mailbox = Mailbox::new(&nic, &mut completions, &seal.nonce)?;
        let poller =
            Poller::new([completions.channel.events(), nic.device.events()]).map_err(failed)?;
        let endpoint = Endpoint::new(&nic, mailbox.number(), seal.nonce, max_transfer);
        ensure!(endpoint.reads > 0, Other, "{} has no RDMA READ", nic.device.name);
        let description = nic.choice.describe(config);
        tracing::debug!("opened {description}");
        let mut this = Self {
            peers: Peers::default(),
            mailbox,
            shared,
            completions,
            poller,
            nic,
            seal,
            endpoint,
            description,
            connect_timeout: CONNECT_TIMEOUT,
            touched: Vec::new(),
            connecting: Vec::new(),
            failing: Vec::new(),
            unreported: Vec::new(),
            is_looped_back: false,
            owners: FxHashMap::default(),
            drained: Vec::new(),
            is_armed: false,
            polls: 0,
        };
        // Some devices cannot make a link's queue pair.
        this.new_link(this.seal.me, 0)?;
        this.owners.clear();
        Ok(this)
    }

    /// What other ranks need to [`meet`](Transport::meet) this one.
    pub fn endpoint(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.endpoint).to_vec()
    }

    /// The part of that which ranks tend to have in common. It is an endpoint too, but leads nowhere.
    pub fn outline(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.endpoint.outline()).to_vec()
    }

    /// The device, port and GID in use, and why.
    pub fn describe(&self) -> String {
        self.description.clone()
    }

    /// The device and the port.
    pub fn name(&self) -> String {
        self.nic.name()
    }

    /// Sets how long a handshake may go unanswered before its link is broken. It starts at 10 s.
    pub fn set_connect_timeout(&mut self, timeout: Duration) {
        self.connect_timeout = timeout;
    }

    /// Posts on the link to `peer` if it is up, and otherwise sees that it gets connected.
    #[inline]
    fn post(
        &mut self,
        peer: Peer,
        operation: impl FnOnce(&mut ReliableConnection, &mut Shared) -> Result<Post>,
    ) -> Post {
        if matches!(self.peers[peer].state, State::Unconnected) {
            self.dial(peer);
        }
        let State::Up(link) = &mut self.peers[peer].state else { return Post::Full };
        match operation(link, &mut self.shared) {
            Ok(post) => {
                self.touch(peer);
                post
            }
            Err(cause) => {
                self.fail(peer, refusal(cause));
                Post::Full
            }
        }
    }

    #[inline]
    fn touch(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.peers[peer].is_touched, true) {
            self.touched.push(peer);
        }
    }

    #[inline(always)]
    fn push_touched(&mut self) {
        while let Some(peer) = self.touched.pop() {
            let contact = &mut self.peers[peer];
            contact.is_touched = false;
            if let State::Up(link) = &mut contact.state
                && let Err(cause) = link.push(&mut self.shared)
            {
                self.fail(peer, refusal(cause));
            }
        }
    }
}

/// What the device refuses may pass. What is wrong with the request does not.
fn refusal(cause: Error) -> Failure {
    Failure { is_final: cause.class() != ErrorClass::Other, cause: cause.to_string() }
}

impl Transport for RdmaTransport {
    fn kind(&self) -> TransportKind {
        TransportKind::Rdma
    }

    fn capabilities(&mut self, peer: Peer) -> Capabilities {
        let theirs = self.peers[peer].endpoint.is_some_and(|theirs| theirs.has_atomics != 0);
        let atomics = theirs && self.nic.has_atomics();
        Capabilities {
            message_limit: MESSAGE_LIMIT,
            read_write: true,
            atomics,
            smallest_transfer: 0,
        }
    }

    fn meet(&mut self, peer: Peer, endpoint: &[u8]) -> Result<()> {
        let theirs = Endpoint::decode(endpoint)?;
        self.endpoint.can_reach(&theirs)?;
        self.peers[peer].endpoint = Some(theirs);
        Ok(())
    }

    fn completes_on_arrival(&self) -> bool {
        true
    }

    unsafe fn register(&mut self, memory: Span, access: Access) -> Result<Region> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.shared.regions.add(memory, access) }
    }

    fn pinner(&self) -> Option<Arc<dyn Pinner>> {
        Some(self.shared.regions.registrar.clone())
    }

    fn adopt(&mut self, pinned: Pinned) -> Result<Region> {
        Ok(self.shared.regions.adopt(pinned))
    }

    fn deregister(&mut self, region: RegionId) -> Option<Box<dyn Send>> {
        // What is not yet posted no longer finds the region, and goes through bounce buffers.
        let registrations = self.shared.regions.remove(region);
        self.wait_until_unused(region);
        Some(Box::new(registrations))
    }

    fn send(&mut self, peer: Peer, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> Post {
        self.post(peer, |link, shared| link.send(shared, len, fill))
    }

    unsafe fn write(&mut self, peer: Peer, source: Span, to: Remote<'_>) -> Post {
        // SAFETY: the caller keeps the buffer as the answer says, and an error halts the link.
        self.post(peer, |link, shared| unsafe {
            link.transfer(shared, Direction::Write, source, to)
        })
    }

    unsafe fn read(&mut self, peer: Peer, destination: Span, from: Remote<'_>) -> Post {
        // SAFETY: as for `write`.
        self.post(peer, |link, shared| unsafe {
            link.transfer(shared, Direction::Read, destination, from)
        })
    }

    unsafe fn atomic(
        &mut self,
        peer: Peer,
        atomic: Atomic,
        at: Remote<'_>,
        previous: *mut u64,
    ) -> Post {
        // SAFETY: as for `write`.
        self.post(peer, |link, shared| unsafe { link.atomic(shared, atomic, at, previous) })
    }

    fn flush(&mut self, peer: Peer) -> Post {
        match self.peers[peer].state {
            // Nothing has been written, which is no reason to connect.
            State::Unconnected | State::Connecting(..) => Post::Done,
            _ => self.post(peer, ReliableConnection::flush),
        }
    }

    fn push(&mut self) {
        self.push_touched();
    }

    fn poll(&mut self, events: &mut dyn Events) -> bool {
        self.gather(Take::Batch);
        let mut worked = std::mem::take(&mut self.is_looped_back);
        if worked {
            events.connected(self.seal.me);
        }
        worked |= self.handle_found(events);
        if self.mailbox.has_failed && !self.nic.device.is_dead() {
            self.restart_mailbox();
        }
        self.push_touched();
        if !self.connecting.is_empty() {
            worked |= self.retry_handshakes();
        }
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_BETWEEN_FAULT_CHECKS) {
            self.take_faults();
        }
        if !self.failing.is_empty() {
            self.report_failures(events);
            self.push_touched();
            worked = true;
        }
        worked
    }

    fn arm(&mut self) -> bool {
        self.is_armed = true;
        self.push_touched();
        // A request from an earlier sleep may have been answered since.
        self.completions.channel.clear();
        if let Err(cause) = self.completions.notify() {
            self.fail_all(&format!("cannot wait for completions: {cause}"));
        }
        // Only later completions notify.
        self.gather(Take::Batch);
        if let Some(due) = self.next_retry() {
            self.poller.wake_by(due);
        }
        self.completions.found.is_empty()
            && self.unreported.is_empty()
            && self.failing.is_empty()
            && !self.is_looped_back
    }

    fn disarm(&mut self) {
        self.is_armed = false;
        self.completions.channel.clear();
        self.poller.cancel_alarm();
        self.take_faults();
    }

    fn event_fds(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.poller.as_fd()]
    }

    fn is_drained(&mut self) -> bool {
        self.peers.values().all(Contact::is_drained)
    }

    /// A queue pair whose other end does not acknowledge fails by itself, so it only needs to be used.
    fn host_answers(&mut self, peer: Peer) -> bool {
        let State::Up(link) = &mut self.peers[peer].state else { return false };
        link.keep_alive();
        self.touch(peer);
        self.push_touched();
        true
    }

    fn tick(&mut self, _: Duration, _: &mut dyn Events) -> bool {
        self.drained.clear();
        self.take_faults();
        false
    }

    fn connect(&mut self, peer: Peer) {
        self.dial(peer);
    }

    fn reset(&mut self, peer: Peer) {
        let is_over = |state: &State| {
            matches!(state, State::Closed | State::Failing(_, Failure { is_final: true, .. }))
        };
        if !is_over(&self.peers[peer].state) {
            self.disconnect(peer, State::Unconnected);
        }
    }

    fn close(&mut self, peer: Peer) {
        self.shut(peer);
    }
}
