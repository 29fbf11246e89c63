//! What a job's ranks exchange through the coordinator once it runs: windows, and who has survived.

use std::collections::BTreeMap;
use std::sync::Arc;

use farwin_proto::v1::coordinator_message::Kind as Answer;
use farwin_proto::v1::{
    Descriptor, ErrorClass, Event, EventKind, Failure, Stretch, Survivors, WindowAnswer, WindowId,
    WindowOffer, window_offer,
};
use farwin_proto::{limits, stretches};

use super::{Job, shared};
use crate::state::exchange::{Exchange, failure, finished, gone, regrouping};
use crate::state::outlines::Outlines;
use crate::state::{Effects, Refusal};

impl Job {
    pub(super) fn offer_window(
        &mut self,
        rank: u32,
        offer: WindowOffer,
        effects: &mut Effects,
    ) -> Result<(), Refusal> {
        let window = offer.window.ok_or_else(|| invalid_offer("names no window"))?;
        let part = offer.part.ok_or_else(|| invalid_offer("has no part"))?;
        if offer.settled && !self.is_adopted {
            return Ok(());
        }
        let seat = self.seats.get_mut(&rank).expect("only a seated rank is heard");
        if let Some(answer) = seat.answer_to(window).filter(|_| offer.repeated) {
            self.send_shared(vec![rank], answer, effects);
            return Ok(());
        }
        seat.keep_answers(limits::OPEN_EXCHANGES.min(offer.awaited as usize));
        if let Some(exchange) = self.windows.get_mut(&window)
            && exchange.has_offered(rank)
        {
            match &part {
                window_offer::Part::Failure(why) => exchange.offer(rank, Err(why.clone())),
                _ if offer.repeated => {}
                _ => return Err(invalid_offer("repeats an earlier one")),
            }
            return Ok(());
        }
        seat.open_windows += usize::from(!self.shrinks.has_come(window, rank));
        if seat.open_windows > limits::OPEN_EXCHANGES {
            let limit = limits::OPEN_EXCHANGES;
            return Err(Refusal::Limit(format!("a rank may create {limit} windows at once")));
        }

        let mut part = match part {
            window_offer::Part::Descriptor(descriptor) => Ok(descriptor),
            window_offer::Part::Failure(failure) => Err(failure),
            window_offer::Part::SurvivorsId(id) => {
                if let Some(survivors) = self.shrinks.outcome(window).cloned() {
                    self.answer_shrink(window, vec![rank], survivors, effects);
                    return Ok(());
                }
                let members = stretches::ranks(&offer.members).take(self.size as usize);
                let members = members.filter(|&it| it < self.size).collect();
                let was_expected = self.shrinks.attend(window, members, rank, id, !offer.settled);
                self.end_shrinks(effects);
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
        members: &[Stretch],
    ) -> Result<Exchange<Descriptor>, Failure> {
        let unfit = |fault| failure(ErrorClass::Group, format!("rank {rank} {fault}"));
        if self.windows.get(&window).is_some_and(|exchange| !exchange.awaits(rank)) {
            return Err(unfit("is not awaited by the others that create the window"));
        }
        if let Some(exchange) = self.windows.remove(&window) {
            return Ok(exchange);
        }
        // One more than the job has is enough to show that they make no sense.
        let members = Vec::from_iter(stretches::ranks(members).take(self.size as usize + 1));
        let mut sorted = members.clone();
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
            None => Ok(Exchange::new(members)),
        }
    }

    fn answer_window(
        &mut self,
        window: WindowId,
        ranks: Vec<u32>,
        outcome: Result<Vec<Descriptor>, Failure>,
        effects: &mut Effects,
    ) {
        let (descriptors, failure) = match outcome {
            Ok(descriptors) => (descriptors, None),
            Err(failure) => (Vec::new(), Some(failure)),
        };
        let (kind, detail) = match &failure {
            None => (EventKind::WindowCreated, String::new()),
            Some(failure) => (EventKind::WindowFailed, failure.message.clone()),
        };
        self.note(kind, Event { window: window.to_string(), detail, ..Event::default() });
        let (outlines, mut by_host) = (Outlines::of(descriptors), BTreeMap::<_, Vec<_>>::new());
        for (position, &rank) in ranks.iter().enumerate() {
            let member = self.last_member(rank).filter(|_| outlines.differ_by_host());
            by_host.entry(member.map(|it| it.host.as_str())).or_default().push(position);
        }
        for here in Vec::from_iter(by_host.into_values()) {
            let (descriptors, failure) = (outlines.for_host(&here), failure.clone());
            let answer =
                WindowAnswer { window: Some(window), descriptors, failure, survivors: None };
            self.answer_offers(here.iter().map(|&it| ranks[it]).collect(), answer, effects);
        }
    }

    fn answer_offers(&mut self, ranks: Vec<u32>, answer: WindowAnswer, effects: &mut Effects) {
        let answer = shared(Answer::Window(answer));
        for &rank in &ranks {
            self.seats.entry(rank).and_modify(|seat| seat.note_answer(Arc::clone(&answer)));
        }
        self.send_shared(ranks, answer, effects);
    }

    pub(super) fn fail_windows_awaiting(
        &mut self,
        rank: u32,
        why: &Failure,
        effects: &mut Effects,
    ) {
        let doomed: Vec<_> = self.windows.extract_if(|_, exchange| exchange.awaits(rank)).collect();
        for (window, exchange) in doomed {
            self.answer_window(window, exchange.offerers(), Err(why.clone()), effects);
        }
        self.end_shrinks(effects);
    }

    fn end_shrinks(&mut self, effects: &mut Effects) {
        let may_come = |rank| {
            !self.former_members.contains_key(&rank)
                && self.seats.get(&rank).is_none_or(|seat| !seat.has_finished)
        };
        for (meeting, survivors) in
            self.shrinks.end(may_come, |rank| self.seats.contains_key(&rank))
        {
            self.answer_shrink(meeting, survivors.ranks.clone(), survivors, effects);
        }
    }

    /// Fails each exchange in which a rank waits for one that waits for it at a shrink.
    fn fail_windows_held_up(&mut self, effects: &mut Effects) {
        let held_up = |(&window, exchange): (&WindowId, &Exchange<Descriptor>)| {
            let holder = |by| self.shrinks.holding_up(by, |rank| exchange.awaits(rank));
            Some((window, exchange.offerers().into_iter().find_map(holder)?))
        };
        let exchanges = self.windows.iter().filter(|_| self.shrinks.len() > 0);
        for (window, holder) in exchanges.filter_map(held_up).collect::<Vec<_>>() {
            let offerers =
                self.windows.remove(&window).iter().flat_map(Exchange::offerers).collect();
            self.answer_window(window, offerers, Err(regrouping(holder)), effects);
        }
    }

    fn answer_shrink(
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
}

pub(super) fn invalid_offer(fault: &str) -> Refusal {
    Refusal::Invalid(format!("the rank's offer {fault}"))
}
