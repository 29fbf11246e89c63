//! What this rank knows of each peer, and the way to reach it from a state machine.

use std::cell::RefCell;

use smallvec::SmallVec;

use super::Pass;
use super::outbox::Outbox;
use crate::control::Seat;
use crate::wire::Message;
use crate::{Error, Group, Peer, Result, error};

pub(crate) struct Roster {
    pub me: Peer,
    pub outbox: Outbox,
    members: Vec<Member>,
    gone: usize,
    has_finished: bool,
    /// The peers that have been checked, while that is being noted.
    consulted: Option<RefCell<SmallVec<[Peer; 2]>>>,
}

struct Member {
    standing: Standing,
    /// Whether a message has passed in either direction.
    is_acquainted: bool,
    seat: Option<Seat>,
    /// Only a guest has one.
    pass: Option<Pass>,
}

enum Standing {
    Running,
    /// Its program has ended. It still serves its windows.
    Finished,
    Gone(Error),
}

impl Roster {
    /// `on_this_host` says of each rank whether it is.
    pub fn new(me: Peer, on_this_host: impl Iterator<Item = bool>) -> Self {
        let mut seats = (0..).map_while(Seat::nth).fuse();
        let member = |is_here: bool| Member {
            standing: Standing::Running,
            is_acquainted: false,
            seat: if is_here { seats.next() } else { None },
            pass: None,
        };
        let members: Vec<_> = on_this_host.map(member).collect();
        Self {
            me,
            outbox: Outbox::new(members.len()),
            members,
            gone: 0,
            has_finished: false,
            consulted: None,
        }
    }

    /// `guest` is the next number, or that of a guest that is gone.
    pub fn admit(&mut self, guest: Peer, pass: Pass) {
        let member = Member {
            standing: Standing::Running,
            is_acquainted: true,
            seat: None,
            pass: Some(pass),
        };
        match self.members.get_mut(guest.index()) {
            Some(earlier) => *earlier = member,
            None => {
                self.members.push(member);
                self.outbox.add_peer();
            }
        }
    }

    #[inline]
    pub fn pass(&self, peer: Peer) -> Option<Pass> {
        self.members[peer.index()].pass
    }

    pub fn guests(&self) -> impl Iterator<Item = Peer> {
        let last_first = (0..self.members.len() as u32).rev().map(Peer);
        last_first.take_while(|&peer| self.pass(peer).is_some())
    }

    pub fn seat(&self, peer: Peer) -> Option<Seat> {
        self.members[peer.index()].seat
    }

    /// Queues a message, unless the peer is gone.
    pub fn tell(&mut self, peer: Peer, message: Message<'_>) {
        if !self.is_gone(peer) {
            self.meet(peer);
            self.outbox.push(peer, &message, 0);
        }
    }

    /// Notes that a message passes. Only acquaintances are told when this rank finishes, so that
    /// finishing connects nobody; later ones are told here.
    #[inline]
    pub fn meet(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.members[peer.index()].is_acquainted, true)
            && self.has_finished
        {
            self.outbox.push(peer, &Message::Finished, 0);
        }
    }

    pub fn finish(&mut self) {
        self.has_finished = true;
        for peer in (0..self.members.len() as u32).map(Peer) {
            if self.members[peer.index()].is_acquainted {
                self.tell(peer, Message::Finished);
            }
        }
    }

    pub fn note_finished(&mut self, peer: Peer) {
        self.members[peer.index()].standing = Standing::Finished;
    }

    /// `why` is what calls that depend on `peer` return from now on.
    pub fn note_gone(&mut self, peer: Peer, why: Error) {
        self.members[peer.index()].standing = Standing::Gone(why);
        self.gone += usize::from(self.pass(peer).is_none());
        self.outbox.discard(peer);
    }

    #[inline]
    pub fn is_gone(&self, peer: Peer) -> bool {
        matches!(self.members[peer.index()].standing, Standing::Gone(_))
    }

    /// Starts to note which peers are checked.
    pub fn note_consulted(&mut self) {
        self.consulted = Some(RefCell::default());
    }

    pub fn take_consulted(&mut self) -> SmallVec<[Peer; 2]> {
        self.consulted.take().unwrap_or_default().into_inner()
    }

    /// Fails if `peer` can no longer serve requests.
    #[inline]
    pub fn check_serves(&self, peer: Peer) -> Result<()> {
        if let Some(consulted) = &self.consulted {
            consulted.borrow_mut().push(peer);
        }
        match &self.members[peer.index()].standing {
            Standing::Gone(why) => Err(why.clone()),
            Standing::Running | Standing::Finished => Ok(()),
        }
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
        let member = &self.members[peer.index()];
        if matches!(member.standing, Standing::Finished) {
            return Err(error!(
                ProcAborted,
                "{peer} has finished without making the matching call"
            ));
        }
        if !member.is_acquainted {
            self.tell(peer, Message::Nudge);
        }
        self.check_serves(peer)
    }
}
