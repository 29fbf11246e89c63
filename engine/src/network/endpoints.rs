//! The endpoint of each peer, which is made on first use, and the plan that it is made from.

use std::collections::VecDeque;

use super::endpoint::Endpoint;
use super::rails::{Introduction, Plan, Planner, Rails};
use crate::{Peer, PeerMap, Result, RunLength};

pub struct Endpoints {
    pub me: Peer,
    pub slots: PeerMap<Slot>,
    /// The peers that have one.
    pub open: Vec<Peer>,
    /// Those that may have something to post or to report.
    pub busy: Vec<Peer>,
    /// Those whose addresses have been missed.
    pub unmet: VecDeque<Peer>,
    /// Without one, `plans` are final.
    pub planner: Option<Planner>,
    plans: RunLength<Plan>,
}

#[derive(Default)]
pub struct Slot {
    pub endpoint: Option<Box<Endpoint>>,
    standing: Standing,
}

#[derive(Default)]
enum Standing {
    #[default]
    Unmet,
    Missed,
    Met(Box<Plan>),
    /// It was closed before it was met, so the rails have yet to turn it away.
    Shunned,
    Closed,
}

impl Endpoints {
    pub fn new(me: Peer, plans: RunLength<Plan>) -> Self {
        let (slots, open, busy, unmet) = Default::default();
        Self { me, slots, open, busy, unmet, planner: None, plans }
    }

    /// The endpoint of a peer that has been met, and is not closed. The next push looks at it.
    #[inline(always)]
    pub fn touch(&mut self, peer: Peer) -> Option<&mut Endpoint> {
        if self.slots[peer].endpoint.is_none() {
            self.open(peer);
        }
        let endpoint = self.slots.get_mut(peer)?.endpoint.as_deref_mut()?;
        if !std::mem::replace(&mut endpoint.is_busy, true) {
            self.busy.push(peer);
        }
        Some(endpoint)
    }

    pub fn get(&self, peer: Peer) -> Option<&Endpoint> {
        self.slots[peer].endpoint.as_deref()
    }

    pub fn plan(&self, peer: Peer) -> &Plan {
        match &self.slots[peer].standing {
            Standing::Met(plan) => plan,
            _ => &self.plans[peer.without_worker().index()],
        }
    }

    pub fn is_closed(&self, peer: Peer) -> bool {
        let plan = self.plans.get(peer.without_worker().index());
        matches!(self.slots[peer].standing, Standing::Shunned | Standing::Closed)
            || plan.is_none_or(|plan| plan.lanes.is_empty())
    }

    /// If not, the peer is noted as missed.
    pub fn has_met(&mut self, peer: Peer) -> bool {
        let has_met = !self.needs_address(peer);
        if !has_met && matches!(self.slots[peer].standing, Standing::Unmet) {
            self.slots[peer].standing = Standing::Missed;
            self.unmet.push_back(peer);
        }
        has_met
    }

    pub fn meet(&mut self, peer: Peer, address: &[u8], rails: &mut Rails) -> Result<()> {
        let is_shunned = matches!(self.slots[peer].standing, Standing::Shunned);
        let needs_address = is_shunned || self.needs_address(peer);
        let Some(planner) = self.planner.as_mut().filter(|_| needs_address) else { return Ok(()) };
        let Introduction { plan, addresses } = planner(peer, address)?;
        for (rail, address) in addresses {
            rails.all[rail].transport.meet(peer, &address)?;
        }
        self.slots[peer].standing = Standing::Met(plan.into());
        if is_shunned {
            self.close(peer, rails);
        }
        Ok(())
    }

    pub fn close(&mut self, peer: Peer, rails: &mut Rails) {
        if self.needs_address(peer) {
            self.slots[peer].standing = Standing::Shunned;
        } else if let Some(endpoint) = self.touch(peer) {
            endpoint.close(rails);
            self.open.retain(|&open| open != peer);
            self.slots[peer] = Slot { endpoint: None, standing: Standing::Closed };
        }
    }

    pub fn needs_address(&self, peer: Peer) -> bool {
        self.planner.is_some()
            && !self.is_closed(peer)
            && !matches!(self.slots[peer].standing, Standing::Met(_))
    }

    #[cold]
    fn open(&mut self, peer: Peer) {
        if !self.is_closed(peer) && self.has_met(peer) {
            let endpoint = Endpoint::new(self.me, peer, self.plan(peer));
            self.slots[peer].endpoint = Some(Box::new(endpoint));
            self.open.push(peer);
        }
    }
}
