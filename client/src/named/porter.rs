//! The owner's thread that answers knocks. It sleeps whenever nobody is coming or going.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, SystemTime};

use farwin_core::auth::JobKey;
use farwin_core::engine::OWNER;
use farwin_core::window::{Admission, Door};
use farwin_core::{Error, Result, ensure, error};
use farwin_proto::Token;
use farwin_proto::v1::owner_event::{Kind as Event, Knock};
use farwin_proto::v1::owner_message::{Kind, Reply};
use farwin_proto::v1::{self, OwnerEvent, OwnerMessage, open_request, visit_event};
use farwin_rdma::{Berth, Mooring};
use parking_lot::Mutex;

use crate::control::{Member, OwnerLine, OwnerNews, Session, wire};
use crate::runtime::{Candidates, Means, complain};

/// A frozen coordinator holds up a drop for no longer than this. The guests are cut off first.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(2);
const PUBLICATION_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Porter(Arc<Lodge>);

struct Lodge {
    line: OwnerLine,
    token: Token,
    here: Member,
    means: Means,
    ledger: Mutex<Ledger>,
}

/// By generation.
#[derive(Default)]
struct Ledger {
    doors: HashMap<u64, (Arc<Door>, v1::NamedWindow)>,
    awaiting: HashMap<u64, Sender<Result<()>>>,
    latest: u64,
    has_lost_coordinator: bool,
}

impl Porter {
    pub fn start(session: &Session, token: Token, here: Member, means: Means) -> Result<Self> {
        let (line, events) = session.owner_line()?;
        let lodge = Arc::new(Lodge { line, token, here, means, ledger: Mutex::default() });
        let porter = Self(lodge.clone());
        let serve = move || {
            for news in events {
                match news {
                    OwnerNews::Event(event) => lodge.handle(*event),
                    OwnerNews::Reconnected => lodge.publish_again(),
                }
            }
            let mut ledger = lodge.ledger.lock();
            ledger.has_lost_coordinator = true;
            ledger.awaiting.clear();
        };
        let thread = farwin_core::thread::spawn("farwin-porter", serve);
        thread
            .map(|_| porter)
            .map_err(|cause| error!(Other, "cannot start a thread for guests: {cause}"))
    }

    /// Gives the generation.
    pub fn publish(&self, name: &str, door: Arc<Door>) -> Result<u64> {
        let refuse =
            |cause: Error| Error::new(cause.class(), format!("cannot publish {name:?}: {cause}"));
        check_name(name).map_err(refuse)?;
        let window = v1::NamedWindow {
            name: name.into(),
            generation: 0,
            size: door.size() as u64,
            writable: door.is_writable(),
            owner: Some(wire::encode_member(self.0.here.clone())),
        };
        let generation = {
            // The time keeps generations apart across restarts of the owner and of the coordinator.
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
            let ledger = &mut *self.0.ledger.lock();
            ledger.latest = now.max(ledger.latest + 1);
            ledger.doors.insert(ledger.latest, (door, window.clone()));
            ledger.latest
        };
        let published = self.0.ask(generation, Kind::Publish(window), PUBLICATION_TIMEOUT);
        published.map(|()| generation).inspect_err(|_| self.0.close(generation)).map_err(refuse)
    }

    pub fn withdraw(&self, name: &str, generation: u64) {
        self.0.close(generation);
        let _ = self.0.ask(generation, Kind::Withdraw(name.into()), WITHDRAWAL_TIMEOUT);
    }

    pub fn credential(&self, name: &str) -> String {
        self.0.token.credential(name).reveal().to_owned()
    }
}

/// A message that is too long would cost the rank its stream.
fn check_name(name: &str) -> Result<()> {
    let limit = farwin_proto::limits::NAME_BYTES;
    ensure!((1..=limit).contains(&name.len()), Name, "a name has from 1 to {limit} bytes");
    Ok(())
}

impl Lodge {
    fn ask(&self, generation: u64, kind: Kind, timeout: Duration) -> Result<()> {
        let (waiter, answer) = mpsc::channel();
        let mut ledger = self.ledger.lock();
        ensure!(!ledger.has_lost_coordinator, Other, "the coordinator is lost");
        ledger.awaiting.insert(generation, waiter);
        drop(ledger);
        self.line.send(OwnerMessage { generation, kind: Some(kind) });
        answer
            .recv_timeout(timeout)
            .map_err(|_| error!(Other, "the coordinator does not answer"))?
    }

    fn close(&self, generation: u64) {
        let door = self.ledger.lock().doors.remove(&generation);
        door.inspect(|(door, _)| door.close());
    }

    /// Under the lock, so that a withdrawal comes after it.
    fn publish_again(&self) {
        for (&generation, (_, window)) in &self.ledger.lock().doors {
            self.line.send(OwnerMessage { generation, kind: Some(Kind::Publish(window.clone())) });
        }
    }

    fn handle(&self, OwnerEvent { generation, kind }: OwnerEvent) {
        let door = self.ledger.lock().doors.get(&generation).map(|(door, _)| door.clone());
        let answer = |outcome| {
            self.ledger.lock().awaiting.remove(&generation).map(|waiter| waiter.send(outcome))
        };
        match kind {
            Some(Event::Done(_)) => drop(answer(Ok(()))),
            Some(Event::Refused(failure)) => {
                let cause = wire::failure(failure);
                if answer(Err(cause.clone())).is_none() {
                    complain(format_args!("a window cannot be published again: {cause}"));
                }
            }
            Some(Event::Left(visit)) => drop(door.inspect(|door| door.dismiss(visit))),
            Some(Event::Knock(Knock { visit, request })) => {
                let admitted = match (door, request.and_then(|request| request.guest)) {
                    (None, _) => Err(error!(Name, "its owner has withdrawn it")),
                    (_, None) => {
                        Err(error!(Arg, "the request does not say how the guest will talk"))
                    }
                    (Some(door), Some(open_request::Guest::Farwin(offer))) => {
                        self.admit(&door, visit, offer)
                    }
                    (Some(door), Some(open_request::Guest::Verbs(pair))) => {
                        self.admit_verbs(&door, visit, pair)
                    }
                };
                tracing::debug!(visit, refusal = ?admitted.as_ref().err(), "a guest knocked");
                let kind = admitted
                    .unwrap_or_else(|cause| visit_event::Kind::Ended(wire::encode_failure(&cause)));
                let reply = Reply { visit, event: Some(v1::VisitEvent { kind: Some(kind) }) };
                self.line.send(OwnerMessage { generation, kind: Some(Kind::Reply(reply)) });
            }
            None => {}
        }
    }

    fn admit(&self, door: &Door, visit: u64, offer: v1::GuestOffer) -> Result<visit_event::Kind> {
        let parts = offer.member.zip(offer.endpoints.and_then(wire::endpoints));
        let (guest, theirs) =
            parts.ok_or_else(|| error!(Arg, "the guest's offer is incomplete"))?;
        let members = [self.here.clone(), wire::member(guest)];
        let means = Means { forced: wire::transport(offer.forced), ..self.means.clone() };
        let candidates =
            Candidates::open(OWNER, &members, &JobKey::derive(&offer.secret, &[]), &means)?;
        let mine = candidates.endpoints();
        let (_, transport) = candidates.choose_one(&[mine.clone(), theirs])?;
        let kind = transport.kind();
        let Admission { window, key, .. } = door.admit(visit, transport)?;
        Ok(visit_event::Kind::Farwin(v1::GuestAdmission {
            endpoints: Some(wire::encode_endpoints(mine)),
            window: Some(wire::window_id(window)),
            key: key.map(|key| wire::encode_key((kind, key))),
        }))
    }

    fn admit_verbs(
        &self,
        door: &Door,
        visit: u64,
        pair: v1::QueuePair,
    ) -> Result<visit_event::Kind> {
        let theirs = Mooring {
            gid: pair.gid[..]
                .try_into()
                .map_err(|_| error!(Arg, "a GID has 16 bytes, not {}", pair.gid.len()))?,
            lid: pair.lid.try_into().map_err(|_| error!(Arg, "a LID has 16 bits"))?,
            queue_pair: pair.number,
            first_sequence: pair.first_psn,
            mtu: pair.mtu,
        };
        door.admit_with(visit, |memory, access| {
            // SAFETY: the door drops the berth before the memory goes.
            let berth = unsafe { Berth::open(&self.means.rdma, theirs, memory, access) }?;
            let Mooring { gid, lid, queue_pair: number, first_sequence: first_psn, mtu } =
                berth.mooring;
            let admission = v1::VerbsAdmission {
                queue_pair: Some(v1::QueuePair {
                    gid: gid.to_vec().into(),
                    lid: lid.into(),
                    number,
                    first_psn,
                    mtu,
                }),
                address: memory.start.addr() as u64,
                size: memory.len as u64,
                rkey: berth.rkey(),
                max_rd_atomic: berth.reads.into(),
            };
            Ok((berth, visit_event::Kind::Verbs(admission)))
        })
    }
}
