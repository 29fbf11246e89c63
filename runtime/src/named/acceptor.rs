//! The owner's thread that admits guests. It sleeps whenever nobody is coming or going.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, SystemTime};

use farwin_core::named::{Format, Region};
use farwin_core::window::Export;
use farwin_engine::{Context, Engine, Error, Result, auth, complain, ensure, error};
use farwin_proto::Token;
use farwin_proto::v1::owner_event::{Kind as Event, Knock};
use farwin_proto::v1::owner_message::{Kind, Reply};
use farwin_proto::v1::{self, OwnerEvent, OwnerMessage, open_request, visit_event};
use parking_lot::Mutex;

use super::admission::Admissions;
use crate::control::{Member, OwnerLine, OwnerNews, Session, wire};
use crate::report;
use crate::settings::Means;

/// A frozen coordinator holds up a drop for no longer than this. The guests are cut off first.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Acceptor(Arc<Listener>);

/// What is to be published.
pub struct Listing {
    pub export: Arc<Export>,
    pub format: Option<Format>,
    /// The window's memory, if neighbours may copy to and from it by themselves.
    pub region: Option<Region>,
}

struct Listener {
    line: OwnerLine,
    token: Token,
    here: Member,
    id: u64,
    ledger: Mutex<Ledger>,
}

/// By generation.
#[derive(Default)]
struct Ledger {
    exports: HashMap<u64, (Listing, v1::NamedWindow)>,
    awaiting: HashMap<u64, Sender<Result<()>>>,
    latest: u64,
    has_lost_coordinator: bool,
}

impl Acceptor {
    pub fn start(
        session: &Session,
        engine: &Arc<Engine>,
        token: Token,
        here: Member,
        means: Means,
    ) -> Result<Self> {
        let (line, events) = session.owner_line()?;
        let mut admissions = Admissions::new(engine.clone(), here.clone(), means);
        let id = u128::from_ne_bytes(auth::nonce()?) as u64 | 1;
        let listener = Arc::new(Listener { line, token, here, id, ledger: Mutex::default() });
        let acceptor = Self(listener.clone());
        let serve = move || {
            for news in events {
                match news {
                    OwnerNews::Event(event) => listener.handle(*event, &mut admissions),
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
    pub fn publish(&self, name: &str, listing: Listing, timeout: Duration) -> Result<u64> {
        let refuse = |cause: Error| cause.reworded(format!("cannot publish {name:?}: {cause}"));
        check_name(name).map_err(refuse)?;
        let window = v1::NamedWindow {
            name: name.into(),
            generation: 0,
            size: listing.export.size() as u64,
            writable: listing.export.is_writable(),
            owner: Some(wire::encode_member(self.0.here.clone())),
            owner_id: self.0.id,
            format: listing.format.clone().map(wire::encode_format),
            mappable: listing.region.as_ref().is_some_and(Region::is_mappable),
        };
        let generation = {
            // The time keeps generations apart across restarts of the owner and of the coordinator.
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
            let ledger = &mut *self.0.ledger.lock();
            ledger.latest = now.max(ledger.latest + 1);
            ledger.exports.insert(ledger.latest, (listing, window.clone()));
            ledger.latest
        };
        let published = self.0.ask(generation, Kind::Publish(window), timeout);
        if published.is_err() {
            self.0.close(generation);
            // A coordinator that is only late would go on to publish it.
            self.0.line.send(OwnerMessage { generation, kind: Some(Kind::Withdraw(name.into())) });
        }
        published.map(|()| generation).map_err(refuse)
    }

    pub fn withdraw(&self, name: &str, generation: u64) {
        self.0.close(generation);
        let _ = self.0.ask(generation, Kind::Withdraw(name.into()), WITHDRAWAL_TIMEOUT);
    }

    pub fn credential(&self, name: &str) -> String {
        self.0.token.credential(name).reveal().to_owned()
    }

    pub fn has_lost_coordinator(&self) -> bool {
        self.0.ledger.lock().has_lost_coordinator
    }

    /// Each publication with its window, the oldest first.
    pub fn describe(&self) -> Vec<(Context, v1::Publication)> {
        let copy = |(&generation, (listing, window)): (&u64, &(Listing, v1::NamedWindow))| {
            (listing.export.clone(), v1::NamedWindow { generation, ..window.clone() })
        };
        let mut all = Vec::from_iter(self.0.ledger.lock().exports.iter().map(copy));
        all.sort_by_key(|(_, window)| window.generation);
        let describe = |(export, window): (Arc<Export>, _)| {
            (export.window(), report::publication(window, export.snapshot()))
        };
        all.into_iter().map(describe).collect()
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
        let mut ledger = self.ledger.lock();
        ledger.awaiting.remove(&generation);
        let listed = ledger.exports.remove(&generation);
        drop(ledger);
        listed.inspect(|(listing, _)| listing.export.close());
    }

    /// Under the lock, so that a withdrawal comes after it.
    fn publish_again(&self) {
        for (&generation, (_, window)) in &self.ledger.lock().exports {
            self.line.send(OwnerMessage { generation, kind: Some(Kind::Publish(window.clone())) });
        }
    }

    fn handle(&self, OwnerEvent { generation, kind }: OwnerEvent, admissions: &mut Admissions) {
        let listed = || {
            let ledger = self.ledger.lock();
            ledger.exports.get(&generation).map(|(it, _)| (it.export.clone(), it.region.clone()))
        };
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
            Some(Event::Left(visit)) => drop(listed().inspect(|(export, _)| export.dismiss(visit))),
            Some(Event::Knock(Knock { visit, request })) => {
                let admitted = match (listed(), request.and_then(|request| request.guest)) {
                    (None, _) => Err(error!(Name, "its owner has withdrawn it")),
                    (_, None) => {
                        Err(error!(Arg, "the request does not say how the guest will talk"))
                    }
                    (Some((export, region)), Some(open_request::Guest::Farwin(offer))) => {
                        admissions
                            .admit(&export, region.as_ref(), offer)
                            .map(visit_event::Kind::Farwin)
                    }
                    (Some((export, _)), Some(open_request::Guest::Verbs(pair))) => {
                        admissions.admit_verbs(&export, visit, pair).map(visit_event::Kind::Verbs)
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
}
