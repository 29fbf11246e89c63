//! What a job's ranks learn of each other as it starts: where they run, and how they are reached.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use farwin_proto::v1::coordinator_message::Kind as Answer;
use farwin_proto::v1::{
    Address, Contact, EndpointsAnswer, EndpointsOffer, Failure, Started, endpoints_offer,
};
use farwin_proto::{LARGEST_IN_FULL, host_blocks, limits};
use prost::bytes::Bytes;

use super::offers::invalid_offer;
use super::{Job, shared};
use crate::state::address_book::AddressBook;
use crate::state::exchange::{Exchange, gone};
use crate::state::{Effect, Effects, Refusal};

impl Job {
    pub(super) fn tell_of_start(&mut self, ranks: Range<u32>, effects: &mut Effects) {
        let is_large = self.size as usize > LARGEST_IN_FULL;
        let (mut numbers, mut hosts) = (HashMap::new(), Vec::new());
        let mut by_machine = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (rank, member) in (0..self.size).filter_map(|it| Some((it, self.last_member(it)?))) {
            let next = numbers.len() as u32;
            hosts.push(*numbers.entry(&member.host).or_insert(next));
            let machine = is_large.then_some(&member.machine);
            by_machine.entry(machine).or_default().insert(rank, member.clone());
        }
        let hosts = host_blocks::of(&hosts);
        for members in Vec::from_iter(by_machine.into_values()) {
            let told = Vec::from_iter(members.keys().copied().filter(|it| ranks.contains(it)));
            let started = Started { run: self.mark.clone(), hosts: hosts.clone(), members };
            self.send(told, Answer::Started(started), effects);
        }
    }

    pub(super) fn offer_endpoints(
        &mut self,
        rank: u32,
        offer: EndpointsOffer,
        effects: &mut Effects,
    ) -> Result<(), Refusal> {
        let part = match offer.part.ok_or_else(|| invalid_offer("has no part"))? {
            endpoints_offer::Part::Contact(contact) => Ok(contact),
            endpoints_offer::Part::Failure(failure) => Err(failure),
        };
        part.iter().for_each(|contact| self.note_address(rank, contact.address.clone()));
        if self.is_adopted {
            return Err(Refusal::Invalid("it was restarted while the job was starting".into()));
        }
        // Its stream may have broken before the answer arrived.
        if self.address_book.is_some() {
            self.tell_of_endpoints(rank, effects);
            return Ok(());
        }
        if let (None, Some(&(absent, departure))) = (&self.endpoints, self.departures.first()) {
            self.answer_endpoints(vec![rank], Err(gone(absent, departure)), effects);
            return Ok(());
        }
        let everyone = 0..self.size;
        let exchange = self.endpoints.get_or_insert_with(|| Exchange::new(everyone.collect()));
        exchange.offer(rank, part);
        if let Some(exchange) = self.endpoints.take_if(|exchange| exchange.is_complete()) {
            self.answer_endpoints(exchange.offerers(), exchange.into_outcome(), effects);
        }
        Ok(())
    }

    pub(super) fn answer_endpoints(
        &mut self,
        ranks: Vec<u32>,
        outcome: Result<Vec<Contact>, Failure>,
        effects: &mut Effects,
    ) {
        self.address_book = Some(outcome.map(AddressBook::new));
        ranks.into_iter().for_each(|rank| self.tell_of_endpoints(rank, effects));
    }

    pub(super) fn note_address(&mut self, rank: u32, address: Bytes) {
        let address = (address.len() <= limits::PART_BYTES).then_some(address);
        self.seats.entry(rank).and_modify(|seat| seat.address = address);
    }

    /// Gives each of two ranks the other's address.
    pub(super) fn introduce(&mut self, [seeker, sought]: [u32; 2], effects: &mut Effects) {
        for (to, rank) in [(sought, seeker), (seeker, sought)] {
            let address = self.seats.get(&rank).and_then(|seat| seat.address.clone());
            let hint = address.map(|address| shared(Answer::Address(Address { rank, address })));
            effects.extend(hint.map(|hint| Effect::Hint(self.stream(to), hint)));
            self.messages += 1;
        }
    }

    fn tell_of_endpoints(&mut self, rank: u32, effects: &mut Effects) {
        let answer = match &self.address_book {
            Some(Ok(book)) => book.answer_for(rank),
            Some(Err(why)) => EndpointsAnswer { failure: Some(why.clone()), ..Default::default() },
            None => return,
        };
        self.send(vec![rank], Answer::Endpoints(answer), effects);
    }
}
