//! One run of one job, from its first rank's arrival to its last rank's departure.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use farwin_proto::limits;
use farwin_proto::v1::coordinator_message::Kind as Answer;
use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{
    self, CoordinatorMessage, Departed, Descriptor, Endpoints, EndpointsAnswer, EndpointsOffer,
    ErrorClass, Event, EventKind, Failure, Lost, Member, Started, Survivors, WindowAnswer,
    WindowId, WindowOffer, endpoints_offer, window_offer,
};
use prost::bytes::Bytes;

use super::exchange::{Exchange, failure, finished, gone, regrouping};
use super::muster::Musters;
use super::{Departure, Effect, Effects, Refusal, StreamId};

pub struct Job {
    pub name: String,
    pub size: u32,
    run: u64,
    /// What its ranks know the run by, even on another coordinator.
    pub mark: Bytes,
    phase: Phase,
    /// The ranks whose streams are open.
    seats: BTreeMap<u32, Seat>,
    /// Earliest first.
    departures: Vec<(u32, Departure)>,
    former_members: HashMap<u32, Member>,
    endpoints: Option<Exchange<Endpoints>>,
    windows: HashMap<WindowId, Exchange<Descriptor>>,
    musters: Musters,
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

struct Seat {
    member: Member,
    open_windows: usize,
    has_finished: bool,
}

impl Job {
    pub fn new(name: String, size: u32, run: u64, mark: Bytes) -> Self {
        Self {
            name,
            size,
            run,
            mark,
            musters: Musters::default(),
            phase: Phase::Forming,
            seats: BTreeMap::new(),
            departures: Vec::new(),
            endpoints: None,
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

    pub fn former_member(&self, rank: u32) -> Option<&Member> {
        self.former_members.get(&rank)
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
        self.windows.len() + self.musters.len() + usize::from(self.endpoints.is_some())
    }

    /// Gives a free seat of a forming job to `rank`. The last one starts the job.
    pub fn seat(&mut self, rank: u32, member: Member, effects: &mut Effects) {
        self.add_seat(rank, member);
        if self.seats.len() == self.size as usize {
            tracing::debug!(job = self.name, size = self.size, "job started");
            self.phase = Phase::Running;
            self.note(EventKind::JobStarted, Event::default());
            let run = self.mark.clone();
            let members = self.seats.values().map(|seat| seat.member.clone()).collect();
            self.broadcast(Answer::Started(Started { run, members }), effects);
        }
    }

    /// Gives its free seat back to a rank of a job that another coordinator started.
    pub fn reseat(&mut self, rank: u32, member: Member, effects: &mut Effects) {
        self.phase = Phase::Running;
        self.add_seat(rank, member);
        let started = Started { run: self.mark.clone(), members: Vec::new() };
        self.send(vec![rank], Answer::Started(started), effects);
        for (gone, departure) in self.departures.clone() {
            self.send(vec![rank], departed(gone, departure), effects);
        }
    }

    pub fn has_departed(&self, rank: u32) -> bool {
        self.former_members.contains_key(&rank)
    }

    fn add_seat(&mut self, rank: u32, member: Member) {
        self.messages += 1;
        self.seats.insert(rank, Seat { member, open_windows: 0, has_finished: false });
        self.note(EventKind::RankJoined, Event { rank: Some(rank), ..Event::default() });
    }

    /// Handles a message from a seated rank.
    pub fn receive(&mut self, rank: u32, message: Option<Kind>, effects: &mut Effects) {
        self.messages += 1;
        let handled = match (self.phase, message) {
            (_, Some(Kind::Leave(_))) => return self.depart(rank, Ok(()), effects),
            (Phase::Forming, Some(Kind::GiveUp(_))) => {
                let absent = (0..self.size).filter(|rank| !self.seats.contains_key(rank));
                return self.dissolve(&Refusal::NeverArrived(absent.collect()), effects);
            }
            // It crossed the start on the wire.
            (Phase::Running, Some(Kind::GiveUp(_))) => Ok(()),
            (Phase::Running, Some(Kind::Endpoints(offer))) => {
                self.offer_endpoints(rank, offer, effects)
            }
            (Phase::Running, Some(Kind::Finish(_))) => {
                self.seats.entry(rank).and_modify(|seat| seat.has_finished = true);
                return self.fail_windows_awaiting(rank, &finished(rank), effects);
            }
            (Phase::Running, Some(Kind::Lost(Lost { rank: lost }))) if lost < self.size => {
                if !self.has_departed(lost) {
                    self.depart(lost, Err(Refusal::Expelled), effects);
                }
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
        tracing::debug!(job = self.name, rank, ?departure, ?outcome, "rank departed");
        let member = self.seats.remove(&rank).map(|seat| seat.member);
        self.former_members.insert(rank, member.unwrap_or_default());

        let kind = if outcome.is_ok() { EventKind::RankLeft } else { EventKind::RankLost };
        self.note(kind, Event { rank: Some(rank), ..Event::default() });
        self.departures.push((rank, departure));
        effects.push_back(Effect::Close(self.stream(rank), outcome));
        if self.is_forming() {
            return self.dissolve(&Refusal::Gone(rank), effects);
        }

        self.broadcast(departed(rank, departure), effects);
        // Nothing is kept for members that have yet to offer: they will find the departure.
        if let Some(exchange) = self.endpoints.take_if(|exchange| exchange.awaits(rank)) {
            self.answer_endpoints(exchange.offerers(), Err(gone(rank, departure)), effects);
        }
        self.fail_windows_awaiting(rank, &gone(rank, departure), effects);
    }

    fn fail_windows_awaiting(&mut self, rank: u32, why: &Failure, effects: &mut Effects) {
        let doomed: Vec<_> = self.windows.extract_if(|_, exchange| exchange.awaits(rank)).collect();
        for (window, exchange) in doomed {
            self.answer_window(window, exchange.offerers(), Err(why.clone()), effects);
        }
        self.end_musters(effects);
    }

    fn end_musters(&mut self, effects: &mut Effects) {
        let may_come = |rank| {
            !self.former_members.contains_key(&rank)
                && self.seats.get(&rank).is_none_or(|seat| !seat.has_finished)
        };
        for (meeting, survivors) in
            self.musters.end(may_come, |rank| self.seats.contains_key(&rank))
        {
            self.answer_muster(meeting, survivors.ranks.clone(), survivors, effects);
        }
    }

    /// Fails each exchange in which a rank waits for one that waits for it at a muster.
    fn fail_windows_held_up(&mut self, effects: &mut Effects) {
        let held_up = |(&window, exchange): (&WindowId, &Exchange<Descriptor>)| {
            let holder = |by| self.musters.holding_up(by, |rank| exchange.awaits(rank));
            Some((window, exchange.offerers().into_iter().find_map(holder)?))
        };
        let exchanges = self.windows.iter().filter(|_| self.musters.len() > 0);
        for (window, holder) in exchanges.filter_map(held_up).collect::<Vec<_>>() {
            let offerers =
                self.windows.remove(&window).iter().flat_map(Exchange::offerers).collect();
            self.answer_window(window, offerers, Err(regrouping(holder)), effects);
        }
    }

    fn answer_muster(
        &mut self,
        meeting: WindowId,
        ranks: Vec<u32>,
        survivors: Survivors,
        effects: &mut Effects,
    ) {
        let (window, survivors) = (Some(meeting), Some(survivors));
        self.answer_offers(
            ranks,
            WindowAnswer { window, survivors, ..Default::default() },
            effects,
        );
    }

    /// Sends away every rank of a job that can no longer start.
    pub fn dissolve(&mut self, refusal: &Refusal, effects: &mut Effects) {
        for rank in std::mem::take(&mut self.seats).into_keys() {
            effects.push_back(Effect::Close(self.stream(rank), Err(refusal.clone())));
        }
    }

    fn offer_endpoints(
        &mut self,
        rank: u32,
        offer: EndpointsOffer,
        effects: &mut Effects,
    ) -> Result<(), Refusal> {
        let part = match offer.part.ok_or_else(|| invalid_offer("has no part"))? {
            endpoints_offer::Part::Endpoints(endpoints) => Ok(endpoints),
            endpoints_offer::Part::Failure(failure) => Err(failure),
        };
        if let (None, Some(&(absent, departure))) = (&self.endpoints, self.departures.first()) {
            self.answer_endpoints(vec![rank], Err(gone(absent, departure)), effects);
            return Ok(());
        }
        let everyone = 0..self.size;
        let exchange = self.endpoints.get_or_insert_with(|| Exchange::new(everyone.collect()));
        if !exchange.awaits(rank) {
            return Err(invalid_offer("repeats an earlier one"));
        }
        exchange.offer(rank, part);
        if let Some(exchange) = self.endpoints.take_if(|exchange| exchange.is_complete()) {
            self.answer_endpoints(exchange.offerers(), exchange.into_outcome(), effects);
        }
        Ok(())
    }

    fn offer_window(
        &mut self,
        rank: u32,
        offer: WindowOffer,
        effects: &mut Effects,
    ) -> Result<(), Refusal> {
        let window = offer.window.ok_or_else(|| invalid_offer("names no window"))?;
        let part = offer.part.ok_or_else(|| invalid_offer("has no part"))?;
        if let (window_offer::Part::Failure(why), Some(exchange)) =
            (&part, self.windows.get_mut(&window))
            && exchange.offerers().contains(&rank)
        {
            exchange.offer(rank, Err(why.clone()));
            return Ok(());
        }
        if let Some(seat) = self.seats.get_mut(&rank) {
            seat.open_windows += usize::from(!self.musters.has_come(window, rank));
            if seat.open_windows > limits::OPEN_EXCHANGES {
                let limit = limits::OPEN_EXCHANGES;
                return Err(Refusal::Limit(format!("a rank may create {limit} windows at once")));
            }
        }

        let mut part = match part {
            window_offer::Part::Descriptor(descriptor) => Ok(descriptor),
            window_offer::Part::Failure(failure) => Err(failure),
            window_offer::Part::SurvivorsId(id) => {
                if let Some(survivors) = self.musters.outcome(window).cloned() {
                    self.answer_muster(window, vec![rank], survivors, effects);
                    return Ok(());
                }
                let members = offer.members.into_iter().filter(|&it| it < self.size).collect();
                let was_expected = self.musters.attend(window, members, rank, id, !offer.settled);
                self.end_musters(effects);
                self.fail_windows_held_up(effects);
                return was_expected.then_some(()).ok_or_else(|| invalid_offer("is not awaited"));
            }
        };
        let mut exchange = match self.take_or_open(window, rank, &offer.members) {
            Ok(exchange) => exchange,
            Err(failure) => {
                self.answer_window(window, vec![rank], Err(failure), effects);
                return Ok(());
            }
        };
        if exchange.members() != offer.members {
            part = Err(failure(ErrorClass::Group, "disagrees about the window's members".into()));
        }
        exchange.offer(rank, part);
        if exchange.is_complete() {
            self.answer_window(window, exchange.offerers(), exchange.into_outcome(), effects);
        } else {
            self.windows.insert(window, exchange);
            self.fail_windows_held_up(effects);
        }
        Ok(())
    }

    /// The exchange that awaits this offer. A failure concerns the offerer alone.
    fn take_or_open(
        &mut self,
        window: WindowId,
        rank: u32,
        members: &[u32],
    ) -> Result<Exchange<Descriptor>, Failure> {
        let unfit = |fault| failure(ErrorClass::Group, format!("rank {rank} {fault}"));
        if self.windows.get(&window).is_some_and(|exchange| !exchange.awaits(rank)) {
            return Err(unfit("is not awaited by the others that create the window"));
        }
        if let Some(exchange) = self.windows.remove(&window) {
            return Ok(exchange);
        }
        let mut sorted = members.to_vec();
        sorted.sort_unstable();
        let is_member = |rank: &u32| sorted.binary_search(rank).is_ok();
        if !is_member(&rank) {
            return Err(unfit("is not a member of the window"));
        }
        if !sorted.is_sorted_by(|a, b| a < b) || sorted.last() >= Some(&self.size) {
            return Err(unfit("names a member twice, or one outside the job"));
        }
        if let Some(&(absent, departure)) =
            self.departures.iter().find(|(absent, _)| is_member(absent))
        {
            return Err(gone(absent, departure));
        }
        match members
            .iter()
            .find(|member| self.seats.get(member).is_some_and(|seat| seat.has_finished))
        {
            Some(&absent) => Err(finished(absent)),
            None => Ok(Exchange::new(members.to_vec())),
        }
    }

    fn answer_endpoints(
        &mut self,
        ranks: Vec<u32>,
        outcome: Result<Vec<Endpoints>, Failure>,
        effects: &mut Effects,
    ) {
        let (endpoints, failure) = split(outcome);
        self.send(ranks, Answer::Endpoints(EndpointsAnswer { endpoints, failure }), effects);
    }

    fn answer_window(
        &mut self,
        window: WindowId,
        ranks: Vec<u32>,
        outcome: Result<Vec<Descriptor>, Failure>,
        effects: &mut Effects,
    ) {
        let (descriptors, failure) = split(outcome);
        let (kind, detail) = match &failure {
            None => (EventKind::WindowCreated, String::new()),
            Some(failure) => (EventKind::WindowFailed, failure.message.clone()),
        };
        self.note(kind, Event { window: window.to_string(), detail, ..Event::default() });
        let answer = WindowAnswer { window: Some(window), descriptors, failure, survivors: None };
        self.answer_offers(ranks, answer, effects);
    }

    fn answer_offers(&mut self, ranks: Vec<u32>, answer: WindowAnswer, effects: &mut Effects) {
        for rank in &ranks {
            if let Some(seat) = self.seats.get_mut(rank) {
                seat.open_windows = seat.open_windows.saturating_sub(1);
            }
        }
        self.send(ranks, Answer::Window(answer), effects);
    }

    fn broadcast(&mut self, answer: Answer, effects: &mut Effects) {
        self.send(self.seats.keys().copied().collect(), answer, effects);
    }

    fn send(&mut self, ranks: Vec<u32>, answer: Answer, effects: &mut Effects) {
        let message = Arc::new(CoordinatorMessage { kind: Some(answer) });
        for rank in ranks.into_iter().filter(|rank| self.seats.contains_key(rank)) {
            self.messages += 1;
            effects.push_back(Effect::Send(self.stream(rank), Arc::clone(&message)));
        }
    }

    fn stream(&self, rank: u32) -> StreamId {
        StreamId { run: self.run, rank }
    }
}

fn departed(rank: u32, departure: Departure) -> Answer {
    let (left, expelled) = (departure == Departure::Left, departure == Departure::Expelled);
    Answer::Departed(Departed { rank, left, expelled })
}

fn invalid_offer(fault: &str) -> Refusal {
    Refusal::Invalid(format!("the rank's offer {fault}"))
}

fn split<T>(outcome: Result<Vec<T>, Failure>) -> (Vec<T>, Option<Failure>) {
    match outcome {
        Ok(parts) => (parts, None),
        Err(failure) => (Vec::new(), Some(failure)),
    }
}
