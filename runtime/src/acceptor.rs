//! The owner's thread that admits guests. It sleeps whenever nobody is coming or going.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, SystemTime};

use farwin_core::window::{Admission, Export};
use farwin_engine::auth::JobKey;
use farwin_engine::{Error, Result, complain, ensure, error};
use farwin_engine::{GUEST, OWNER};
use farwin_proto::Token;
use farwin_proto::v1::owner_event::{Kind as Event, Knock};
use farwin_proto::v1::owner_message::{Kind, Reply};
use farwin_proto::v1::{self, OwnerEvent, OwnerMessage, open_request, visit_event};
use farwin_rdma::{PassiveQueuePair, QueuePairAddress};
use parking_lot::Mutex;

use crate::control::{Member, OwnerLine, OwnerNews, Session, wire};
use crate::settings::Means;
use crate::transports::Candidates;

/// A frozen coordinator holds up a drop for no longer than this. The guests are cut off first.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(2);
const PUBLICATION_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Acceptor(Arc<Listener>);

struct Listener {
    line: OwnerLine,
    token: Token,
    here: Member,
    means: Means,
    ledger: Mutex<Ledger>,
}

/// By generation.
#[derive(Default)]
struct Ledger {
    exports: HashMap<u64, (Arc<Export>, v1::NamedWindow)>,
    awaiting: HashMap<u64, Sender<Result<()>>>,
    latest: u64,
    has_lost_coordinator: bool,
}

impl Acceptor {
    pub fn start(session: &Session, token: Token, here: Member, means: Means) -> Result<Self> {
        let (line, events) = session.owner_line()?;
        let listener = Arc::new(Listener { line, token, here, means, ledger: Mutex::default() });
        let acceptor = Self(listener.clone());
        let serve = move || {
            for news in events {
                match news {
                    OwnerNews::Event(event) => listener.handle(*event),
                    OwnerNews::Reconnected => listener.publish_again(),
                }
            }
            let mut ledger = listener.ledger.lock();
            ledger.has_lost_coordinator = true;
            ledger.awaiting.clear();
        };
        let thread = farwin_engine::thread::spawn("farwin-acceptor", serve);
        thread
            .map(|_| acceptor)
            .map_err(|cause| error!(Other, "cannot start a thread for guests: {cause}"))
    }

    /// Gives the generation.
    pub fn publish(&self, name: &str, export: Arc<Export>) -> Result<u64> {
        let refuse = |cause: Error| cause.reworded(format!("cannot publish {name:?}: {cause}"));
        check_name(name).map_err(refuse)?;
        let window = v1::NamedWindow {
            name: name.into(),
            generation: 0,
            size: export.size() as u64,
            writable: export.is_writable(),
            owner: Some(wire::encode_member(self.0.here.clone())),
        };
        let generation = {
            // The time keeps generations apart across restarts of the owner and of the coordinator.
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
            let ledger = &mut *self.0.ledger.lock();
            ledger.latest = now.max(ledger.latest + 1);
            ledger.exports.insert(ledger.latest, (export, window.clone()));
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

impl Listener {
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
        let export = self.ledger.lock().exports.remove(&generation);
        export.inspect(|(export, _)| export.close());
    }

    /// Under the lock, so that a withdrawal comes after it.
    fn publish_again(&self) {
        for (&generation, (_, window)) in &self.ledger.lock().exports {
            self.line.send(OwnerMessage { generation, kind: Some(Kind::Publish(window.clone())) });
        }
    }

    fn handle(&self, OwnerEvent { generation, kind }: OwnerEvent) {
        let export = self.ledger.lock().exports.get(&generation).map(|(export, _)| export.clone());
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
            Some(Event::Left(visit)) => drop(export.inspect(|export| export.dismiss(visit))),
            Some(Event::Knock(Knock { visit, request })) => {
                let admitted = match (export, request.and_then(|request| request.guest)) {
                    (None, _) => Err(error!(Name, "its owner has withdrawn it")),
                    (_, None) => {
                        Err(error!(Arg, "the request does not say how the guest will talk"))
                    }
                    (Some(export), Some(open_request::Guest::Farwin(offer))) => {
                        self.admit(&export, visit, offer)
                    }
                    (Some(export), Some(open_request::Guest::Verbs(pair))) => {
                        self.admit_verbs(&export, visit, pair)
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

    fn admit(
        &self,
        export: &Export,
        visit: u64,
        offer: v1::GuestOffer,
    ) -> Result<visit_event::Kind> {
        let parts = offer.member.zip(offer.endpoints.and_then(wire::endpoints));
        let (guest, theirs) =
            parts.ok_or_else(|| error!(Arg, "the guest's offer is incomplete"))?;
        let members = [self.here.clone(), wire::member(guest)];
        let means = Means { forced: wire::transport(offer.forced), ..self.means.clone() };
        let candidates =
            Candidates::open(OWNER, &members, &JobKey::derive(&offer.secret, &[]), &means)?;
        let mine = candidates.endpoints();
        let (routes, transport) = candidates.choose_one(&[mine.clone(), theirs])?;
        let kind = routes[GUEST.index()].transport.unwrap_or(transport.kind());
        let Admission { window, key, .. } = export.admit(visit, transport, kind)?;
        Ok(visit_event::Kind::Farwin(v1::GuestAdmission {
            endpoints: Some(wire::encode_endpoints(mine)),
            window: Some(wire::window_id(window)),
            key: key.map(|key| wire::encode_key((kind, key))),
        }))
    }

    fn admit_verbs(
        &self,
        export: &Export,
        visit: u64,
        pair: v1::QueuePair,
    ) -> Result<visit_event::Kind> {
        let theirs = QueuePairAddress {
            gid: pair.gid[..]
                .try_into()
                .map_err(|_| error!(Arg, "a GID has 16 bytes, not {}", pair.gid.len()))?,
            lid: pair.lid.try_into().map_err(|_| error!(Arg, "a LID has 16 bits"))?,
            queue_pair: pair.number,
            first_sequence: pair.first_psn,
            mtu: pair.mtu,
        };
        export.admit_with(visit, |memory, access| {
            // SAFETY: the export drops the queue pair before the memory goes.
            let passive =
                unsafe { PassiveQueuePair::open(&self.means.rdma, theirs, memory, access) }?;
            let QueuePairAddress { gid, lid, queue_pair: number, first_sequence: first_psn, mtu } =
                passive.address;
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
                rkey: passive.rkey(),
                max_rd_atomic: passive.reads.into(),
            };
            Ok((passive, visit_event::Kind::Verbs(admission)))
        })
    }
}
