//! One run of one job, from its first rank's arrival to its last rank's departure.

mod offers;
mod start;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use farwin_proto::v1::coordinator_message::Kind as Answer;
use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{
    self, Abort, Contact, CoordinatorMessage, Departed, Descriptor, Event, EventKind, Failure,
    Lost, Member, Sighting, Silent, Started, WindowId,
};
use prost::bytes::Bytes;

use super::address_book::AddressBook;
use super::exchange::{Exchange, finished, gone};
use super::seat::Seat;
use super::shrink::Shrinks;
use super::{Departure, Effect, Effects, Refusal, StreamId};
use crate::sentinel::Reach;

/// While a larger job ends in good order, its ranks do not hear of each other's leaving, which would take a
/// message for each pair.
const LARGEST_TOLD_OF_LEAVING: u32 = 64;

pub struct Job {
    pub name: String,
    pub size: u32,
    run: u64,
    /// What its ranks know the run by, even on another coordinator.
    pub mark: Bytes,
    phase: Phase,
    /// Whether another coordinator started it.
    is_adopted: bool,
    seats: BTreeMap<u32, Seat>,
    /// How many ranks have said that their programs have ended.
    finished: u32,
    /// The ranks whose leaving nobody has been told of. It is `None` once each departure is told at once.
    untold: Option<Vec<u32>>,
    /// Earliest first.
    departures: Vec<(u32, Departure)>,
    former_members: HashMap<u32, Member>,
    endpoints: Option<Exchange<Contact>>,
    /// The outcome of that exchange.
    address_book: Option<Result<AddressBook, Failure>>,
    windows: HashMap<WindowId, Exchange<Descriptor>>,
    shrinks: Shrinks,
    /// Received from and sent to its ranks.
    pub messages: u64,
    /// What has happened since they were last taken.
    pub events: Vec<Event>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Forming,
    Running,
}

impl Job {
    pub fn new(name: String, size: u32, run: u64, mark: Bytes) -> Self {
        Self {
            name,
            size,
            run,
            mark,
            shrinks: Shrinks::default(),
            phase: Phase::Forming,
            seats: BTreeMap::new(),
            finished: 0,
            untold: (size > LARGEST_TOLD_OF_LEAVING).then(Vec::new),
            departures: Vec::new(),
            endpoints: None,
            address_book: None,
            is_adopted: false,
            windows: HashMap::new(),
            messages: 0,
            former_members: HashMap::new(),
            events: Vec::new(),
        }
    }

    pub fn is_forming(&self) -> bool {
        self.phase == Phase::Forming
    }

    pub fn is_over(&self) -> bool {
        self.seats.is_empty()
    }

    pub fn member(&self, rank: u32) -> Option<&Member> {
        self.seats.get(&rank).map(|seat| &seat.member)
    }

    /// The process that has `rank`, unless it may have vanished.
    pub fn holder(&self, rank: u32) -> Option<&Member> {
        self.seats.get(&rank).filter(|seat| seat.reach == Reach::Answers).map(|seat| &seat.member)
    }

    pub fn absent(&self) -> Vec<u32> {
        (0..self.size).filter(|rank| !self.seats.contains_key(rank)).collect()
    }

    pub fn has_holders(&self) -> bool {
        self.seats.values().any(|seat| seat.reach == Reach::Answers)
    }

    /// Whether the process behind `seat` has `rank` already.
    pub fn knows(&self, rank: u32, seat: &Seat) -> bool {
        self.seats.get(&rank).is_some_and(|known| known.is_same(seat))
    }

    /// The process that has `rank`, or had it.
    pub fn last_member(&self, rank: u32) -> Option<&Member> {
        self.member(rank).or(self.former_members.get(&rank))
    }

    pub fn summary(&self) -> v1::Job {
        let (present, started) = (self.seats.len() as u32, !self.is_forming());
        v1::Job { name: self.name.clone(), size: self.size, present, started }
    }

    pub fn note(&mut self, kind: EventKind, particulars: Event) {
        self.events.push(Event { job: self.name.clone(), kind: kind.into(), ..particulars });
    }

    pub fn departures(&self) -> &[(u32, Departure)] {
        &self.departures
    }

    pub fn open_exchanges(&self) -> usize {
        self.windows.len() + self.shrinks.len() + usize::from(self.endpoints.is_some())
    }

    /// Gives a free seat of a forming job to `rank`. The last one starts the job.
    pub fn seat(&mut self, rank: u32, seat: Seat, effects: &mut Effects) {
        self.add_seat(rank, seat);
        if self.seats.len() == self.size as usize {
            tracing::debug!(job = self.name, size = self.size, "job started");
            self.phase = Phase::Running;
            self.note(EventKind::JobStarted, Event::default());
            self.tell_of_start(0..self.size, effects);
        }
    }

    /// Gives its free seat to a rank of a job that another coordinator started.
    pub fn adopt(&mut self, rank: u32, seat: Seat, effects: &mut Effects) {
        (self.phase, self.is_adopted) = (Phase::Running, true);
        self.add_seat(rank, seat);
        self.welcome_back(rank, false, effects);
    }

    /// Tells a rank on a new stream what it may have missed, but for the answers to its offers.
    pub fn welcome_back(&mut self, rank: u32, needs_members: bool, effects: &mut Effects) {
        self.seats.entry(rank).and_modify(|seat| seat.reach = Reach::Answers);
        if !self.is_forming() {
            if needs_members {
                self.tell_of_start(rank..rank + 1, effects);
            } else {
                let started = Started { run: self.mark.clone(), ..Started::default() };
                self.send(vec![rank], Answer::Started(started), effects);
            }
            for (gone, departure) in self.departures.clone() {
                self.send(vec![rank], departed(gone, departure), effects);
            }
        }
    }

    /// Notes what is known of a rank whose stream has broken. Once its peers can reach it, the
    /// verdict is theirs: they may have a path that the coordinator has not.
    pub fn note_reach(&mut self, rank: u32, reach: Reach, effects: &mut Effects) {
        let Some(seat) = self.seats.get_mut(&rank) else { return };
        let before = std::mem::replace(&mut seat.reach, reach);
        match reach {
            Reach::Answers => {}
            _ if self.is_forming() => {
                self.seats.remove(&rank);
                effects.push_back(Effect::Forget(self.stream(rank)));
            }
            Reach::Silent if before == Reach::Answers => {
                self.broadcast(Answer::Doubted(rank), effects)
            }
            Reach::Silent => {}
            Reach::Vanished if self.address_book.is_none() && !self.is_adopted => {
                self.depart(rank, Err(Refusal::Gone(rank)), effects)
            }
            Reach::Vanished if self.seats.values().all(|seat| seat.reach == reach) => {
                let ranks = std::mem::take(&mut self.seats).into_keys();
                effects.extend(ranks.map(|rank| Effect::Forget(self.stream(rank))));
            }
            Reach::Vanished => {}
        }
    }

    pub fn has_departed(&self, rank: u32) -> bool {
        self.former_members.contains_key(&rank)
    }

    fn add_seat(&mut self, rank: u32, seat: Seat) {
        self.messages += 1;
        self.seats.insert(rank, seat);
        self.note(EventKind::RankJoined, Event { rank: Some(rank), ..Event::default() });
    }

    /// Handles a message from a seated rank.
    pub fn receive(&mut self, rank: u32, message: Option<Kind>, effects: &mut Effects) {
        self.messages += 1;
        let handled = match (self.phase, message) {
            (_, Some(Kind::Leave(_))) => return self.depart(rank, Ok(()), effects),
            (Phase::Running, Some(Kind::Abort(Abort { status }))) => {
                return self.remove(rank, Departure::Aborted(status), Ok(()), effects);
            }
            (Phase::Running, Some(Kind::Silent(Silent { rank: silent }))) if silent < self.size => {
                let seat = self.seats.get_mut(&silent);
                let host_answers = seat.as_ref().is_some_and(|seat| seat.reach == Reach::Answers);
                let is_first = seat.is_none_or(|seat| !std::mem::replace(&mut seat.is_named, true));
                let member = self.member(silent).cloned();
                let sighting = Sighting { rank: silent, host_answers, is_first, member };
                return self.send(vec![rank], Answer::Sighting(sighting), effects);
            }
            (Phase::Forming, Some(Kind::GiveUp(_))) => {
                return self.dissolve(&Refusal::NeverArrived(self.absent()), effects);
            }
            // It crossed the start on the wire.
            (Phase::Running, Some(Kind::GiveUp(_))) => Ok(()),
            (Phase::Running, Some(Kind::Endpoints(offer))) => {
                self.offer_endpoints(rank, offer, effects)
            }
            (Phase::Running, Some(Kind::Sought(sought))) if sought < self.size => {
                return self.introduce([rank, sought], effects);
            }
            (Phase::Running, Some(Kind::Address(address))) => {
                return self.note_address(rank, address);
            }
            (Phase::Running, Some(Kind::Finish(_))) => {
                self.seats.entry(rank).and_modify(|seat| {
                    self.finished += u32::from(!std::mem::replace(&mut seat.has_finished, true));
                });
                return self.fail_windows_awaiting(rank, &finished(rank), effects);
            }
            (Phase::Running, Some(Kind::Lost(Lost { rank: lost }))) if lost < self.size => {
                if !self.has_departed(lost) {
                    self.depart(lost, Err(Refusal::Expelled), effects);
                }
                self.tell_of_leavings(effects);
                Ok(())
            }
            (Phase::Running, Some(Kind::Window(offer))) => self.offer_window(rank, offer, effects),
            _ => Err(Refusal::Invalid(
                "the rank sent a message that is unknown or out of turn".into(),
            )),
        };
        if handled.is_err() {
            self.depart(rank, handled, effects);
        }
    }

    /// Ends the stream of a rank with `outcome`, and fails whatever depends on the rank.
    pub fn depart(&mut self, rank: u32, outcome: Result<(), Refusal>, effects: &mut Effects) {
        let departure = match outcome {
            Ok(()) => Departure::Left,
            Err(Refusal::Expelled) => Departure::Expelled,
            Err(_) => Departure::Lost,
        };
        self.remove(rank, departure, outcome, effects);
    }

    fn remove(
        &mut self,
        rank: u32,
        departure: Departure,
        outcome: Result<(), Refusal>,
        effects: &mut Effects,
    ) {
        tracing::debug!(job = self.name, rank, ?departure, ?outcome, "rank departed");
        let member = self.seats.remove(&rank).map(|seat| seat.member);
        self.former_members.insert(rank, member.unwrap_or_default());

        let kind =
            if departure == Departure::Left { EventKind::RankLeft } else { EventKind::RankLost };
        self.note(kind, Event { rank: Some(rank), ..Event::default() });
        self.departures.push((rank, departure));
        effects.push_back(Effect::Close(self.stream(rank), outcome));
        if self.is_forming() {
            return self.dissolve(&Refusal::Gone(rank), effects);
        }

        match (&mut self.untold, departure) {
            (Some(untold), Departure::Left) if self.finished == self.size => untold.push(rank),
            (_, Departure::Left) => self.broadcast(departed(rank, departure), effects),
            _ => {
                self.tell_of_leavings(effects);
                self.broadcast(departed(rank, departure), effects);
            }
        }
        // Nothing is kept for members that have yet to offer: they will find the departure.
        if let Some(exchange) = self.endpoints.take_if(|exchange| exchange.awaits(rank)) {
            self.answer_endpoints(exchange.offerers(), Err(gone(rank, departure)), effects);
        }
        self.fail_windows_awaiting(rank, &gone(rank, departure), effects);
    }

    /// After a loss a rank may look for another to turn to, and would call each that has left.
    fn tell_of_leavings(&mut self, effects: &mut Effects) {
        for rank in self.untold.take().unwrap_or_default() {
            self.broadcast(departed(rank, Departure::Left), effects);
        }
    }

    /// Sends away every rank of a job that can no longer start.
    pub fn dissolve(&mut self, refusal: &Refusal, effects: &mut Effects) {
        for rank in std::mem::take(&mut self.seats).into_keys() {
            effects.push_back(Effect::Close(self.stream(rank), Err(refusal.clone())));
        }
    }

    fn broadcast(&mut self, answer: Answer, effects: &mut Effects) {
        self.send(self.seats.keys().copied().collect(), answer, effects);
    }

    fn send(&mut self, ranks: Vec<u32>, answer: Answer, effects: &mut Effects) {
        self.send_shared(ranks, shared(answer), effects);
    }

    fn send_shared(
        &mut self,
        ranks: Vec<u32>,
        message: Arc<CoordinatorMessage>,
        effects: &mut Effects,
    ) {
        for rank in ranks.into_iter().filter(|rank| self.seats.contains_key(rank)) {
            self.messages += 1;
            effects.push_back(Effect::Send(self.stream(rank), Arc::clone(&message)));
        }
    }

    fn stream(&self, rank: u32) -> StreamId {
        StreamId { run: self.run, rank }
    }
}

fn shared(answer: Answer) -> Arc<CoordinatorMessage> {
    Arc::new(CoordinatorMessage { kind: Some(answer) })
}

fn departed(rank: u32, departure: Departure) -> Answer {
    let (left, expelled) = (departure == Departure::Left, departure == Departure::Expelled);
    let aborted = if let Departure::Aborted(status) = departure { Some(status) } else { None };
    Answer::Departed(Departed { rank, left, expelled, aborted })
}
