//! What this rank knows of each peer, and the way to reach it from a state machine.

mod account;
mod outbox;
mod rights;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

pub use account::{Account, Figures, Oldest};
pub use rights::{Rights, Role};

use self::outbox::Outbox;
use crate::control::Seat;
use crate::wire::Message;
use crate::{Context, Error, Group, Peer, PeerMap, Result, error};

thread_local! {
    static IS_UNREPORTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, whose errors never reach the program, and so tell it of no loss.
pub fn unreported<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_UNREPORTED.replace(true);
    let outcome = work();
    IS_UNREPORTED.set(before);
    outcome
}

pub struct PeerTable {
    pub me: Peer,
    pub outbox: Outbox,
    /// Peers that the protocol has given up on, and why, which the engine has yet to act on.
    pub verdicts: Vec<(Peer, String)>,
    /// The rank that has ended the job, and the exit status that it gave.
    pub aborted: Option<(Peer, u8)>,
    /// Whether a peer has finished, regrouped or gone since the engine last looked.
    pub has_news: bool,
    /// Futures that have something to look at, which the engine has yet to wake.
    pub woken: Vec<Waker>,
    has_had_news: bool,
    members: PeerMap<Member>,
    ranks: usize,
    /// The peers of which a call has told the program that they are gone. A rank's workers share it.
    pub(crate) told: Arc<Mutex<FxHashSet<Peer>>>,
    gone: usize,
    has_finished: bool,
    regrouping: Option<Regrouping>,
    /// The meetings that it has been to.
    regrouped: Vec<Context>,
    /// The windows that peers keep while they wait for this rank at a meeting.
    kept: Vec<(Peer, Context)>,
    /// The windows whose memory peers have taken back.
    revoked: Vec<(Peer, Context)>,
    /// The peers that have been checked, while that is being noted.
    consulted: Option<RefCell<Needs>>,
}

/// The meeting of survivors that this rank is in.
pub struct Regrouping {
    pub meeting: Context,
    pub members: Group,
    /// The windows that this rank has not released.
    pub windows: Vec<Context>,
}

/// What a wait needs of a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// That it answers, which it does whatever its program is doing.
    Progress,
    /// That its program makes a call.
    Call,
}

pub type Needs = SmallVec<[(Peer, Need); 2]>;

struct Member {
    standing: Standing,
    /// Whether a message has passed in either direction.
    is_acquainted: bool,
    /// For how long an acquaintance has sent nothing, or a peer has been gone.
    quiet: Duration,
    /// The part of that in which its host has not answered either.
    unanswered: Duration,
    owes_heartbeat: bool,
    seat: Option<Seat>,
    /// Only the other end of a visit has these.
    rights: Option<Rights>,
    account: Option<Box<Account>>,
}

#[derive(Clone)]
enum Standing {
    Running,
    /// It waits for this rank at a meeting of survivors.
    Regrouping(Context),
    /// Its program has ended. It still serves its windows.
    Finished,
    Gone {
        why: Error,
        /// Whether its process lives on this host, and so may yet touch what it has mapped.
        lingers: bool,
    },
}

impl Member {
    fn new(standing: Standing, rights: Option<Rights>) -> Self {
        let (quiet, unanswered, owes_heartbeat, seat, account) = Default::default();
        let is_acquainted = rights.is_some();
        Self { standing, is_acquainted, quiet, unanswered, owes_heartbeat, seat, rights, account }
    }
}

impl PeerTable {
    /// `on_this_host` says of each rank whether it is.
    pub fn new(me: Peer, on_this_host: impl ExactSizeIterator<Item = bool>) -> Self {
        let (ranks, blank) = (on_this_host.len(), Member::new(Standing::Running, None));
        let mut members = PeerMap::new(blank, |blank| Member::new(blank.standing.clone(), None));
        let here = (0..).map(Peer).zip(on_this_host).filter(|&(_, is_here)| is_here);
        here.enumerate().for_each(|(index, (peer, _))| members[peer].seat = Seat::nth(index));
        Self {
            me,
            outbox: Outbox::default(),
            verdicts: Vec::new(),
            aborted: None,
            has_news: false,
            woken: Vec::new(),
            has_had_news: false,
            members,
            ranks,
            told: Arc::default(),
            gone: 0,
            has_finished: false,
            regrouping: None,
            regrouped: Vec::new(),
            kept: Vec::new(),
            revoked: Vec::new(),
            consulted: None,
        }
    }

    /// Adds the other end of a visit. `peer` is the next number, or that of one that is gone.
    pub fn admit(&mut self, peer: Peer, rights: Rights, account: Account) {
        self.members[peer] = Member {
            account: Some(account.into()),
            ..Member::new(Standing::Running, Some(rights))
        };
        self.told.lock().remove(&peer);
    }

    #[inline]
    pub fn rights(&self, peer: Peer) -> Option<Rights> {
        self.members[peer].rights
    }

    /// Every peer that is on this host, has passed a message or is gone, and perhaps some others. Their
    /// workers are left out, since a rank speaks and answers for those.
    pub fn known(&self) -> impl Iterator<Item = Peer> + use<> {
        self.members.peers().filter(|peer| !peer.is_worker())
    }

    /// The other ends of visits, which are numbered after the ranks.
    pub fn visits(&self) -> impl Iterator<Item = Peer> + use<> {
        let ranks = self.ranks;
        self.known().skip_while(move |peer| peer.index() < ranks)
    }

    /// How others know `peer`: the number of a visit or of a worker means nothing to them.
    pub fn public(&self, peer: Peer) -> Peer {
        match self.rights(peer).map(|rights| rights.role) {
            None => peer.without_worker(),
            Some(Role::Owner) => Peer(0),
            Some(Role::Reader | Role::Writer) => Peer::SOME_GUEST,
        }
    }

    pub fn seat(&self, peer: Peer) -> Option<Seat> {
        self.members[peer].seat
    }

    /// Queues a message, unless the peer is gone.
    #[inline(always)]
    pub fn tell(&mut self, peer: Peer, message: Message<'_>) {
        if !self.is_gone(peer) {
            self.meet(peer);
            self.outbox.push(peer, &message, 0);
        }
    }

    /// Notes that a message passes. Only acquaintances are told when this rank finishes or
    /// regroups, so that neither connects anybody; later ones are told here.
    #[inline]
    pub fn meet(&mut self, peer: Peer) {
        if !self.members[peer].is_acquainted {
            self.make_acquaintance(peer);
        }
    }

    #[cold]
    fn make_acquaintance(&mut self, peer: Peer) {
        self.members[peer].is_acquainted = true;
        if self.has_finished {
            self.outbox.push(peer, &Message::Finished, 0);
        }
        self.call_to_meeting(peer);
    }

    /// Makes sure that `peer` tells this rank when it finishes or regroups.
    #[inline]
    pub fn introduce(&mut self, peer: Peer) {
        if !self.members[peer].is_acquainted {
            self.tell(peer, Message::Nudge);
        }
    }

    pub fn start_regrouping(&mut self, regrouping: Regrouping) {
        self.regrouping = Some(regrouping);
        self.known().for_each(|peer| self.call_to_meeting(peer));
    }

    /// If the meeting was not held, the others still wait there.
    pub fn end_regrouping(&mut self, was_held: bool) {
        let Some(Regrouping { meeting, .. }) = self.regrouping.take().filter(|_| was_held) else {
            return;
        };
        self.regrouped.push(meeting);
        for member in self.members.values_mut() {
            if matches!(member.standing, Standing::Regrouping(theirs) if theirs == meeting) {
                member.standing = Standing::Running;
            }
        }
        let is_regrouping =
            |peer: Peer| matches!(self.members[peer].standing, Standing::Regrouping(_));
        self.kept.retain(|&(peer, _)| is_regrouping(peer));
    }

    /// The word may come after the meeting, since that goes through the coordinator.
    pub fn note_regrouping(&mut self, peer: Peer, meeting: Context) {
        if !self.regrouped.contains(&meeting) {
            self.members[peer].standing = Standing::Regrouping(meeting);
            self.note_news();
        }
    }

    pub fn note_keeping(&mut self, peer: Peer, window: Context) {
        if matches!(self.members[peer].standing, Standing::Regrouping(_)) {
            self.kept.push((peer, window));
        }
    }

    /// Fails if a peer will not release `window` until this rank has come to its meeting.
    pub fn check_none_keeps(&mut self, window: Context) -> Result<()> {
        let is_waiting =
            |peer: Peer| matches!(self.members[peer].standing, Standing::Regrouping(_));
        let keeper = self.kept.iter().find(|&&(peer, kept)| kept == window && is_waiting(peer));
        keeper.copied().map_or(Ok(()), |(peer, _)| self.check_runs(peer))
    }

    pub fn note_revoked(&mut self, peer: Peer, window: Context) {
        self.revoked.push((peer, window));
    }

    /// Whether `peer` has taken back its memory of `window`, or with `None` of any.
    #[inline]
    pub fn has_revoked(&self, peer: Peer, window: Option<Context>) -> bool {
        self.revoked.iter().any(|&(by, it)| by == peer && window.is_none_or(|window| window == it))
    }

    /// Whether every rank still runs, and nobody is noting whom a wait needs. No check can fail then.
    #[inline(always)]
    pub fn is_uneventful(&self) -> bool {
        !self.has_had_news && self.consulted.is_none()
    }

    fn note_news(&mut self) {
        (self.has_news, self.has_had_news) = (true, true);
    }

    pub fn has_lost_any(&self) -> bool {
        self.gone > 0
    }

    /// Whether there is a verdict on `peer` that the engine has yet to carry out.
    pub fn is_doomed(&self, peer: Peer) -> bool {
        self.verdicts.iter().any(|(doomed, _)| *doomed == peer)
    }

    fn call_to_meeting(&mut self, peer: Peer) {
        if let Some(Regrouping { meeting, members, windows }) = &self.regrouping
            && self.members[peer].is_acquainted
            && peer != self.me
            && members.rank_of(peer).is_some()
            && !self.is_gone(peer)
        {
            self.outbox.push(peer, &Message::Regrouping { meeting: *meeting }, 0);
            for &window in windows {
                self.outbox.push(peer, &Message::Keeping { window }, 0);
            }
        }
    }

    /// Notes that something has come.
    #[inline(always)]
    pub fn hear(&mut self, peer: Peer) {
        let member = &mut self.members[peer];
        (member.quiet, member.owes_heartbeat) = (Duration::ZERO, false);
        self.meet(peer);
    }

    pub fn let_time_pass(&mut self, passed: Duration) {
        for member in self.members.values_mut() {
            if member.is_acquainted || matches!(member.standing, Standing::Gone { .. }) {
                member.quiet += passed;
                member.unanswered = member.quiet.min(member.unanswered + passed);
            }
        }
    }

    /// Asks the acquaintances that have been quiet for `after`, and gives those that had been
    /// asked already, with how long they have been quiet.
    pub fn ask_for_heartbeats(&mut self, after: Duration) -> Vec<(Peer, Duration)> {
        let mut silent = Vec::new();
        for peer in self.known() {
            let member = &mut self.members[peer];
            if member.quiet < after
                || peer == self.me
                || matches!(member.standing, Standing::Gone { .. })
            {
                continue;
            }
            match std::mem::replace(&mut member.owes_heartbeat, true) {
                true => silent.push((peer, member.quiet)),
                false => self.tell(peer, Message::Heartbeat),
            }
        }
        silent
    }

    /// Asks one peer, whose link may not be up yet.
    pub fn ask_for_heartbeat(&mut self, peer: Peer) {
        self.members[peer].owes_heartbeat = true;
        self.tell(peer, Message::Heartbeat);
    }

    /// Whether `peer` has been heard since then, and is not gone.
    pub fn has_answered(&self, peer: Peer) -> bool {
        self.is_acquainted(peer) && !self.members[peer].owes_heartbeat && !self.is_gone(peer)
    }

    /// Gives a sign of life to those who have been heard lately. Their own heartbeats may be queued
    /// behind what they are sending.
    pub fn send_heartbeats(&mut self) {
        for peer in self.known() {
            let member = &self.members[peer];
            if member.is_acquainted && !member.owes_heartbeat && peer != self.me {
                self.tell(peer, Message::Nudge);
            }
        }
    }

    /// Whether `peer` is a rank that runs and is an acquaintance. A message to or from it then needs no more checks.
    #[inline(always)]
    pub fn is_familiar(&self, peer: Peer) -> bool {
        let member = &self.members[peer];
        member.is_acquainted
            && matches!(member.standing, Standing::Running)
            && member.rights.is_none()
    }

    pub fn is_acquainted(&self, peer: Peer) -> bool {
        self.members[peer].is_acquainted
    }

    /// For how long `peer` has sent nothing.
    pub fn quiet(&self, peer: Peer) -> Duration {
        self.members[peer].quiet
    }

    /// For how long the host of `peer` has answered on no path.
    pub fn unanswered(&self, peer: Peer) -> Duration {
        self.members[peer].unanswered
    }

    /// The host of `peer` has answered, at most this long `ago`.
    pub fn note_host_answered(&mut self, peer: Peer, ago: Duration) {
        let unanswered = &mut self.members[peer].unanswered;
        *unanswered = ago.min(*unanswered);
    }

    pub fn tell_acquainted_ranks(&mut self, message: Message<'_>) {
        for peer in self.known() {
            if self.members[peer].is_acquainted && self.rights(peer).is_none() {
                self.tell(peer, message);
            }
        }
    }

    /// Takes the word of `reporter` that `peer` is lost, unless that makes no sense.
    pub fn note_report(&mut self, reporter: Peer, peer: Peer) {
        if peer.index() < self.ranks && peer != self.me {
            self.verdicts.push((peer, format!("{reporter} has given up on it")));
        }
    }

    pub fn finish(&mut self) {
        self.has_finished = true;
        self.tell_acquainted_ranks(Message::Finished);
    }

    pub fn note_finished(&mut self, peer: Peer) {
        self.members[peer].standing = Standing::Finished;
        self.note_news();
    }

    pub fn has_finished(&self, peer: Peer) -> bool {
        match peer == self.me {
            true => self.has_finished,
            false => matches!(self.members[peer].standing, Standing::Finished),
        }
    }

    /// A call is about to tell the program that `peer` is gone.
    pub fn note_told(&self, peer: Peer) {
        let is_peer = peer.index() < self.ranks || self.rights(peer).is_some();
        if is_peer && !IS_UNREPORTED.get() {
            self.told.lock().insert(peer);
        }
    }

    /// As [`note_told`](Self::note_told), for an error that names a rank for any reason.
    pub fn note_told_if_gone(&self, peer: Peer) {
        if self.is_gone(peer) {
            self.note_told(peer);
        }
    }

    pub fn has_told_of_any(&self) -> bool {
        !self.told.lock().is_empty()
    }

    /// Fails if one of `peers` is gone and no call has said so. This one then has, of all of them.
    pub fn check_told(&self, peers: &[Peer]) -> Result<()> {
        let untold = peers.iter().filter(|peer| !self.told.lock().contains(peer));
        untold.map(|&peer| self.check_serves(peer)).fold(Ok(()), Result::and)
    }

    /// `why` is what calls that depend on `peer` return from now on.
    pub fn note_gone(&mut self, peer: Peer, why: Error, lingers: bool) {
        let member = &mut self.members[peer];
        (member.standing, member.quiet) = (Standing::Gone { why, lingers }, Duration::ZERO);
        member.account = None;
        self.gone += usize::from(self.rights(peer).is_none() && !peer.is_worker());
        self.outbox.discard(peer);
        self.note_news();
    }

    /// Every rank that is not [known](Self::known) is gone.
    pub fn note_strangers_gone(&mut self, why: Error) {
        self.members.blank_mut().standing = Standing::Gone { why, lingers: false };
    }

    #[inline]
    pub fn is_gone(&self, peer: Peer) -> bool {
        matches!(self.members[peer].standing, Standing::Gone { .. })
    }

    /// For how long `peer` has been gone with its process alive on this host, if it is.
    pub fn has_lingered(&self, peer: Peer) -> Option<Duration> {
        let member = &self.members[peer];
        matches!(member.standing, Standing::Gone { lingers: true, .. }).then_some(member.quiet)
    }

    pub fn lingering(&self) -> impl Iterator<Item = Peer> {
        self.known().filter(|&peer| self.has_lingered(peer).is_some())
    }

    pub fn note_ended(&mut self, peer: Peer) {
        if let Standing::Gone { lingers, .. } = &mut self.members[peer].standing {
            *lingers = false;
        }
    }

    /// Starts to note which peers are checked.
    pub fn note_consulted(&mut self) {
        self.consulted = Some(RefCell::default());
    }

    /// Stops noting until the result is given to [`resume_consulted`](Self::resume_consulted).
    pub fn suspend_consulted(&mut self) -> Option<Needs> {
        self.consulted.take().map(RefCell::into_inner)
    }

    pub fn resume_consulted(&mut self, noted: Option<Needs>) {
        self.consulted = noted.map(RefCell::new);
    }

    pub fn take_consulted(&mut self) -> Needs {
        self.consulted.take().unwrap_or_default().into_inner()
    }

    /// Fails if `peer` can no longer serve requests.
    #[inline]
    pub fn check_serves(&self, peer: Peer) -> Result<()> {
        self.consult(peer, Need::Progress)
    }

    /// Fails if a member of `group` is gone.
    #[inline]
    pub fn check_all_serve(&self, group: &Group) -> Result<()> {
        match self.gone {
            0 => Ok(()),
            _ => (group.peers().iter().filter(|&&peer| self.is_gone(peer)))
                .try_for_each(|&peer| self.check_serves(peer)),
        }
    }

    /// Fails if the program of `peer` will make no more calls, and makes sure that this rank
    /// hears of it if that happens later.
    #[inline]
    pub fn check_runs(&mut self, peer: Peer) -> Result<()> {
        let stopped = |how| Err(error!(ProcAborted, "{peer} has {how}").about(peer));
        match self.members[peer].standing {
            Standing::Finished => return stopped("finished without making the matching call"),
            Standing::Regrouping(_) => return stopped("gone on to form a group of the survivors"),
            Standing::Running | Standing::Gone { .. } => {}
        }
        self.introduce(peer);
        self.consult(peer, Need::Call)
    }

    /// Whether the program of some other member of `group` may yet make a call. This rank hears of
    /// it when that one stops.
    pub fn has_other_running(&mut self, group: &Group) -> bool {
        // Starting after this rank spreads the introductions over the group.
        let (before, after) = group.peers().split_at(group.rank_of(self.me).unwrap_or(0));
        let runs = |&&peer: &&Peer| {
            peer != self.me && matches!(self.members[peer].standing, Standing::Running)
        };
        after.iter().chain(before).find(runs).map(|&peer| self.introduce(peer)).is_some()
    }

    #[inline(always)]
    fn consult(&self, peer: Peer, need: Need) -> Result<()> {
        if self.consulted.is_none() && !self.is_gone(peer) {
            return Ok(());
        }
        self.consult_closely(peer, need)
    }

    #[cold]
    fn consult_closely(&self, peer: Peer, need: Need) -> Result<()> {
        if let Some(consulted) = &self.consulted {
            consulted.borrow_mut().push((peer, need));
        }
        match &self.members[peer].standing {
            Standing::Gone { why, .. } => {
                self.note_told(peer);
                Err(why.clone())
            }
            Standing::Running | Standing::Regrouping(_) | Standing::Finished => Ok(()),
        }
    }
}
