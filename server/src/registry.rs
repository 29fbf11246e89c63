//! Which rank has published which name, and who is visiting. It owns no socket.

use std::collections::HashMap;

use farwin_proto::limits;
use farwin_proto::v1::owner_event::{Done, Kind as Event, Knock};
use farwin_proto::v1::owner_message::{Kind, Reply};
use farwin_proto::v1::{
    ErrorClass, Failure, NamedWindow, OpenRequest, OwnerEvent, OwnerMessage, VisitEvent,
    visit_event,
};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tonic::Status;

use crate::state::StreamId;

/// The streams of the ranks.
pub trait Owners {
    fn is_connected(&self, owner: StreamId) -> bool;
    /// Whether the owner is so far behind with its stream that nothing new should be asked of it.
    fn is_behind(&self, owner: StreamId) -> bool;
    fn tell(&self, owner: StreamId, event: OwnerEvent);
}

pub struct Registry {
    entries: HashMap<String, Entry>,
    visits: HashMap<u64, Visit>,
    next_visit: u64,
}

struct Entry {
    owner: StreamId,
    window: NamedWindow,
}

struct Visit {
    owner: StreamId,
    generation: u64,
    guest: Sender<VisitEvent>,
    is_admitted: bool,
}

impl Registry {
    /// Owners keep the visits that an earlier coordinator numbered, so `first_visit` is random.
    pub fn new(first_visit: u64) -> Self {
        Self { entries: HashMap::new(), visits: HashMap::new(), next_visit: first_visit }
    }

    pub fn find(&self, name: &str) -> Result<&NamedWindow, Status> {
        self.entry(name).map(|entry| &entry.window)
    }

    /// Passes a guest's request to the owner, and gives the visit's number and its events.
    pub fn knock(
        &mut self,
        request: OpenRequest,
        owners: &impl Owners,
    ) -> Result<(u64, Receiver<VisitEvent>), Status> {
        let &Entry { owner, window: NamedWindow { generation, .. } } = self.entry(&request.name)?;
        if ![0, generation].contains(&request.generation) {
            let stale = format!(
                "generation {} is stale: the window was published again",
                request.generation
            );
            return Err(Status::failed_precondition(stale));
        }
        if self.visits.values().filter(|visit| visit.owner == owner).count() >= limits::GUESTS {
            return Err(Status::resource_exhausted(format!(
                "a rank may have {} guests",
                limits::GUESTS
            )));
        }
        if owners.is_behind(owner) {
            return Err(Status::resource_exhausted("the window's owner is not answering"));
        }
        // Room for the admission and for the end.
        let (guest, events) = mpsc::channel(2);
        self.next_visit = self.next_visit.wrapping_add(1);
        self.visits.insert(self.next_visit, Visit { owner, generation, guest, is_admitted: false });
        let knock = Knock { visit: self.next_visit, request: Some(request) };
        owners.tell(owner, OwnerEvent { generation, kind: Some(Event::Knock(knock)) });
        Ok((self.next_visit, events))
    }

    pub fn guest_left(&mut self, visit: u64, owners: &impl Owners) {
        if let Some(Visit { owner, generation, .. }) = self.visits.remove(&visit) {
            owners.tell(owner, OwnerEvent { generation, kind: Some(Event::Left(visit)) });
        }
    }

    pub fn hear(
        &mut self,
        owner: StreamId,
        OwnerMessage { generation, kind }: OwnerMessage,
        owners: &impl Owners,
    ) {
        let outcome = match kind {
            Some(Kind::Publish(window)) => {
                self.publish(owner, NamedWindow { generation, ..window }, owners)
            }
            Some(Kind::Withdraw(name)) => {
                let is_its =
                    |entry: &Entry| (entry.owner, entry.window.generation) == (owner, generation);
                if self.entries.get(&name).is_some_and(is_its) {
                    self.entries.remove(&name);
                }
                self.end_visits("its owner has withdrawn it", |visit| {
                    (visit.owner, visit.generation) == (owner, generation)
                });
                Ok(())
            }
            Some(Kind::Reply(reply)) => return self.pass_on(owner, reply),
            None => return,
        };
        let kind = outcome.map_or_else(Event::Refused, |()| Event::Done(Done {}));
        owners.tell(owner, OwnerEvent { generation, kind: Some(kind) });
    }

    pub fn owner_gone(&mut self, owner: StreamId) {
        self.entries.retain(|_, entry| entry.owner != owner);
        self.end_visits("its owner has gone", |visit| visit.owner == owner);
    }

    /// The owner's stream has broken. Its guests stay, and it publishes again when it is back.
    pub fn owner_away(&mut self, owner: StreamId) {
        self.entries.retain(|_, entry| entry.owner != owner);
        let why = "its owner has lost its connection to the coordinator";
        self.end_visits(why, |visit| visit.owner == owner && !visit.is_admitted);
    }

    fn entry(&self, name: &str) -> Result<&Entry, Status> {
        self.entries
            .get(name)
            .ok_or_else(|| Status::not_found("no window is published under that name"))
    }

    fn publish(
        &mut self,
        owner: StreamId,
        window: NamedWindow,
        owners: &impl Owners,
    ) -> Result<(), Failure> {
        let refuse =
            |class: ErrorClass, message| Err(Failure { class: class.into(), message, rank: None });
        if !(1..=limits::NAME_BYTES).contains(&window.name.len()) {
            return refuse(
                ErrorClass::Name,
                format!("a name has from 1 to {} bytes", limits::NAME_BYTES),
            );
        }
        match self.entries.get(&window.name) {
            // An owner that has just reconnected may say it twice.
            Some(its) if (its.owner, &its.window) == (owner, &window) => return Ok(()),
            Some(taken) if owners.is_connected(taken.owner) => {
                let pid = taken.window.owner.as_ref().map_or(0, |owner| owner.pid);
                return refuse(
                    ErrorClass::Name,
                    format!("process {pid} has published that name already"),
                );
            }
            _ if self.entries.len() >= limits::NAMES => {
                return refuse(
                    ErrorClass::NoMem,
                    format!("the coordinator has its limit of {} names", limits::NAMES),
                );
            }
            _ => self.entries.insert(window.name.clone(), Entry { owner, window }),
        };
        Ok(())
    }

    fn pass_on(&mut self, owner: StreamId, Reply { visit: number, event }: Reply) {
        let visit = self.visits.get_mut(&number).filter(|visit| visit.owner == owner);
        let (Some(visit), Some(event)) = (visit, event) else { return };
        // Any other guest has a link, which shows both ends when the other has gone.
        let lasts = matches!(event.kind, Some(visit_event::Kind::Verbs(_)));
        let _ = visit.guest.try_send(event);
        visit.is_admitted = true;
        if !lasts {
            self.visits.remove(&number);
        }
    }

    fn end_visits(&mut self, why: &str, is_ended: impl Fn(&Visit) -> bool) {
        for (_, visit) in self.visits.extract_if(|_, visit| is_ended(visit)) {
            let failure =
                Failure { class: ErrorClass::ProcAborted.into(), message: why.into(), rank: None };
            let _ =
                visit.guest.try_send(VisitEvent { kind: Some(visit_event::Kind::Ended(failure)) });
        }
    }
}
