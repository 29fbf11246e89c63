//! What a rank says to the coordinator, and what it must say again on a new stream.

use std::collections::{BTreeSet, HashMap, VecDeque};

use farwin_proto::v1::rank_message::Kind;
use farwin_proto::v1::{Failure, Finish, Lost, WindowId, WindowOffer, window_offer};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

/// A coordinator may die having answered only some members, and the others then need these offers
/// again. A rank cannot get many exchanges ahead of those whom it works with.
const KEPT_OFFERS: usize = 64;

#[derive(Default)]
pub struct Outbox(Mutex<Said>);

#[derive(Default)]
struct Said {
    /// Bounded by the callers, each of which blocks until its message is answered, and by the
    /// coordinator's questions.
    stream: Option<UnboundedSender<Kind>>,
    endpoints: Option<Kind>,
    /// Only a large job has a use for it.
    address: Option<Vec<u8>>,
    open_offers: HashMap<WindowId, WindowOffer>,
    settled_offers: VecDeque<WindowOffer>,
    gone: BTreeSet<u32>,
    has_finished: bool,
}

impl Outbox {
    /// Starts to use a new stream, by bringing its coordinator up to date.
    pub fn connect(&self, stream: UnboundedSender<Kind>) {
        let said = &mut *self.0.lock();
        said.stream = Some(stream);
        said.endpoints.iter().for_each(|offer| said.send(offer.clone()));
        said.address.iter().for_each(|address| said.send(Kind::Address(address.clone().into())));
        for offer in said.settled_offers.iter().chain(said.open_offers.values()) {
            said.send_offer(WindowOffer { repeated: true, ..offer.clone() });
        }
        said.gone.iter().for_each(|&rank| said.send(Kind::Lost(Lost { rank })));
        if said.has_finished {
            said.send(Kind::Finish(Finish {}));
        }
    }

    pub fn disconnect(&self) {
        self.0.lock().stream = None;
    }

    /// Sends a message that is not repeated, and says whether there is a stream.
    pub fn send(&self, message: Kind) -> bool {
        let said = self.0.lock();
        said.send(message);
        said.stream.is_some()
    }

    pub fn offer_endpoints(&self, offer: Kind, address: Option<Vec<u8>>) {
        let mut said = self.0.lock();
        said.send(offer.clone());
        (said.endpoints, said.address) = (Some(offer), address);
    }

    pub fn settle_endpoints(&self) {
        self.0.lock().endpoints = None;
    }

    pub fn offer(&self, window: WindowId, offer: WindowOffer) {
        let mut said = self.0.lock();
        said.send_offer(offer.clone());
        said.open_offers.insert(window, offer);
    }

    /// The offer has been answered, or is taken back with a `failure` for the other members.
    pub fn settle(&self, window: WindowId, failure: Option<Failure>) {
        let mut said = self.0.lock();
        let Some(mut offer) = said.open_offers.remove(&window) else { return };
        match (failure, &offer.part) {
            (Some(failure), Some(window_offer::Part::Descriptor(_))) => {
                offer.part = Some(window_offer::Part::Failure(failure));
                said.send_offer(WindowOffer { repeated: true, ..offer.clone() });
            }
            // The rank comes to that meeting again, or else finishes.
            (Some(_), Some(window_offer::Part::SurvivorsId(_))) => return,
            _ => offer.settled = true,
        }
        if said.settled_offers.len() == KEPT_OFFERS {
            said.settled_offers.pop_front();
        }
        said.settled_offers.push_back(offer);
    }

    /// The coordinator has said that `rank` is gone.
    pub fn note_gone(&self, rank: u32) {
        self.0.lock().gone.insert(rank);
    }

    pub fn report_lost(&self, rank: u32) {
        let mut said = self.0.lock();
        if said.gone.insert(rank) {
            said.send(Kind::Lost(Lost { rank }));
        }
    }

    pub fn finish(&self) {
        let mut said = self.0.lock();
        said.has_finished = true;
        said.send(Kind::Finish(Finish {}));
    }
}

impl Said {
    fn send_offer(&self, offer: WindowOffer) {
        self.send(Kind::Window(WindowOffer { awaited: self.open_offers.len() as u32, ..offer }));
    }

    fn send(&self, message: Kind) {
        // If the stream has broken, its reader is about to notice.
        if let Some(stream) = &self.stream {
            let _ = stream.send(message);
        }
    }
}
