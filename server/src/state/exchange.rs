//! One all-gather through the coordinator, which succeeds for all of its members or for none.

use std::collections::{BTreeMap, HashMap};

use farwin_proto::v1::{ErrorClass, Failure, Stretch};
use farwin_proto::{limits, stretches};
use prost::Message;

use super::Departure;

pub struct Exchange<T> {
    members: Vec<u32>,
    stretches: Vec<Stretch>,
    positions: HashMap<u32, usize>,
    /// By position in `members`.
    offers: BTreeMap<usize, Result<T, Failure>>,
}

impl<T: Message> Exchange<T> {
    /// `members` holds no rank twice.
    pub fn new(members: Vec<u32>) -> Self {
        let positions = members.iter().copied().zip(0..).collect();
        let stretches = stretches::of(members.iter().copied());
        Self { members, stretches, positions, offers: BTreeMap::new() }
    }

    pub fn members(&self) -> &[Stretch] {
        &self.stretches
    }

    pub fn has_offered(&self, rank: u32) -> bool {
        self.position(rank).is_some_and(|position| self.offers.contains_key(&position))
    }

    /// Whether `rank` is a member that has yet to make its offer.
    pub fn awaits(&self, rank: u32) -> bool {
        self.position(rank).is_some_and(|position| !self.offers.contains_key(&position))
    }

    /// Takes the offer of a member, in place of any that it has made.
    pub fn offer(&mut self, rank: u32, part: Result<T, Failure>) {
        let bytes = part.as_ref().map_or_else(Message::encoded_len, Message::encoded_len);
        let part = if bytes <= limits::PART_BYTES {
            part
        } else {
            let limit = limits::PART_BYTES;
            Err(failure(ErrorClass::Other, format!("offered {bytes} bytes; the limit is {limit}")))
        };
        if let Some(position) = self.position(rank) {
            self.offers.insert(position, part);
        }
    }

    pub fn is_complete(&self) -> bool {
        self.offers.len() == self.members.len()
    }

    /// The ranks that have made an offer, and so expect an answer.
    pub fn offerers(&self) -> Vec<u32> {
        self.offers.keys().map(|&position| self.members[position]).collect()
    }

    /// Every part, or the failure of the first member that has none.
    pub fn into_outcome(self) -> Result<Vec<T>, Failure> {
        let named = |position: usize, Failure { class, message, .. }| Failure {
            class,
            rank: Some(self.members[position]),
            message: format!("rank {}: {message}", self.members[position]),
        };
        (self.offers.into_iter())
            .map(|(position, part)| part.map_err(|failure| named(position, failure)))
            .collect()
    }

    fn position(&self, rank: u32) -> Option<usize> {
        self.positions.get(&rank).copied()
    }
}

pub fn failure(class: ErrorClass, message: String) -> Failure {
    Failure { class: class.into(), message, rank: None }
}

fn absent(rank: u32, message: String) -> Failure {
    Failure { rank: Some(rank), ..failure(ErrorClass::ProcAborted, message) }
}

/// The failure of an exchange that `rank` will never take part in.
pub fn gone(rank: u32, departure: Departure) -> Failure {
    let message = match departure {
        Departure::Left => format!("rank {rank} has left the job"),
        Departure::Lost => format!("rank {rank} is gone: it ended without leaving the job"),
        Departure::Expelled => format!("rank {rank} is gone: another rank has given up on it"),
        Departure::Aborted(_) => format!("rank {rank} has aborted the job"),
    };
    absent(rank, message)
}

/// As [`gone`], for a rank that is still there.
pub fn finished(rank: u32) -> Failure {
    absent(rank, format!("rank {rank} has finished without making the matching call"))
}

/// As [`gone`], for a rank that waits elsewhere.
pub fn regrouping(rank: u32) -> Failure {
    absent(rank, format!("rank {rank} has gone on to form a group of the survivors"))
}
