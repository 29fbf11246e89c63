//! Which transport leads to each rank, and why. Both ends of a pair reach the same answer.

use std::sync::Arc;

use farwin_engine::transport::TransportKind::{self, Rdma, Shm, Tcp};
use farwin_engine::{Peer, Result, Route, RunLength, error};

use crate::control::{Endpoints, Members, Offer, Proximity};

/// What a rank knows of itself and the job when it chooses.
pub struct Survey {
    pub members: Members,
    pub mine: Endpoints,
    pub forced: Option<TransportKind>,
    /// This rank's RDMA device and port.
    pub device: Arc<str>,
}

impl Survey {
    /// The stretches of ranks that are reached alike, each with their outline.
    pub fn stretches<'a>(
        &self,
        outlines: &'a RunLength<Endpoints>,
    ) -> Vec<(Vec<Peer>, &'a Endpoints)> {
        let alike =
            |&one: &Peer, &next: &Peer| self.members.proximity(one) == self.members.proximity(next);
        let mut stretches = Vec::new();
        for (ranks, outline) in outlines.runs() {
            let peers = Vec::from_iter(ranks.map(|rank| Peer(rank as u32)));
            stretches.extend(peers.chunk_by(alike).map(|peers| (peers.to_vec(), outline)));
        }
        stretches
    }

    /// `theirs` may be an outline.
    pub fn route(&self, peer: Peer, theirs: &Endpoints) -> Result<Route> {
        let (transport, reason) = match peer == self.members.me() {
            true => (None, "it is this rank".to_owned()),
            false => self.choose(peer, theirs).map(|(kind, reason)| (Some(kind), reason))?,
        };
        Ok(Route {
            transport,
            device: (transport == Some(Rdma)).then(|| self.device.clone()),
            reason: reason.into(),
            host: self.members.host(peer),
            has_verbs: self.check(Rdma, peer, theirs).is_ok(),
        })
    }

    fn choose(&self, peer: Peer, theirs: &Endpoints) -> Result<(TransportKind, String)> {
        let device =
            |kind| if kind == Rdma { format!("; using {}", self.device) } else { String::new() };
        if let Some(kind) = self.forced {
            let refused = |why| {
                error!(Other, "the transport is forced to {kind}, which cannot reach {peer}: {why}")
            };
            self.check(kind, peer, theirs).map_err(refused)?;
            return Ok((kind, format!("the transport is forced{}", device(kind))));
        }
        let mut passed_over = Vec::new();
        for kind in [Shm, Rdma, Tcp] {
            match self.check(kind, peer, theirs) {
                Ok(()) if kind == Shm => return Ok((kind, "it is on this host".into())),
                Ok(()) => return Ok((kind, passed_over.join("; ") + &device(kind))),
                Err(why) => passed_over.push(format!("no {kind}: {why}")),
            }
        }
        Err(error!(Other, "nothing reaches {peer}: {}", passed_over.join("; ")))
    }

    /// Says why `kind` does not lead to `peer`, if it does not.
    fn check(&self, kind: TransportKind, peer: Peer, theirs: &Endpoints) -> Result<(), String> {
        match (kind, self.members.proximity(peer)) {
            (Shm, Proximity::OtherUser) => return Err("it belongs to another user".into()),
            (Shm, Proximity::SameMachine | Proximity::Far) => {
                return Err("it is on another host".into());
            }
            _ => {}
        }
        let mine = offer(&self.mine, kind).as_ref().map_err(Clone::clone)?;
        let theirs = offer(theirs, kind).as_ref().map_err(|why| format!("on its side, {why}"))?;
        match kind {
            Rdma => {
                farwin_rdma::pair_up(mine, theirs, true).map(drop).map_err(|why| why.to_string())
            }
            _ => Ok(()),
        }
    }
}

fn offer(endpoints: &Endpoints, kind: TransportKind) -> &Offer {
    match kind {
        Shm => &endpoints.shm,
        Rdma => &endpoints.rdma,
        _ => &endpoints.tcp,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::Member;

    fn survey_of_rank_1(forced: Option<TransportKind>) -> Survey {
        let member = |host: &str| Member {
            host: host.into(),
            machine: host.into(),
            hostname: host.into(),
            pid: 1,
        };
        let mine =
            Endpoints { shm: Ok(vec![]), rdma: Err("there is no device".into()), tcp: Ok(vec![]) };
        let members = Members::of(Peer(1), &["a", "a", "b", "c"].map(member));
        Survey { members, mine, forced, device: "".into() }
    }

    fn routes_of_rank_1(forced: Option<TransportKind>) -> Result<Vec<Route>> {
        let survey = survey_of_rank_1(forced);
        (0..3).map(|rank| survey.route(Peer(rank), &survey.mine)).collect()
    }

    #[test]
    fn the_best_route_is_chosen_and_says_what_it_passed_over() {
        let routes = routes_of_rank_1(None).unwrap();
        let chosen: Vec<_> = routes.iter().map(|route| (route.transport, route.host.0)).collect();
        assert_eq!(chosen, [(Some(Shm), 0), (None, 0), (Some(Tcp), 2)]);
        assert_eq!(
            &*routes[2].reason,
            "no shm: it is on another host; no rdma: there is no device"
        );
    }

    #[test]
    fn a_forced_transport_never_falls_back() {
        assert_eq!(routes_of_rank_1(Some(Tcp)).unwrap()[0].transport, Some(Tcp));
        let message = routes_of_rank_1(Some(Shm)).unwrap_err().to_string();
        assert!(message.ends_with("cannot reach rank 2: it is on another host"), "{message}");
    }

    #[test]
    fn far_ranks_with_one_outline_are_one_stretch() {
        let survey = survey_of_rank_1(None);
        let outlines = RunLength::from_iter(vec![survey.mine.clone(); 4]);
        let lengths = survey.stretches(&outlines).into_iter().map(|(peers, _)| peers.len());
        assert!(lengths.eq([1, 1, 2]));
    }
}
