//! Which transport leads to each rank, and why. Both ends of a pair reach the same answer.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use farwin_engine::Route;
use farwin_engine::transport::TransportKind::{self, Rdma, Shm, Tcp};
use farwin_engine::{Peer, Result, error};

use crate::control::{Endpoints, Member, Offer};

/// What every rank knows of the job once endpoints have been exchanged.
pub struct Survey<'a> {
    pub me: Peer,
    pub members: &'a [Member],
    pub endpoints: &'a [Endpoints],
    pub forced: Option<TransportKind>,
    /// This rank's RDMA device and port.
    pub device: &'a str,
}

impl Survey<'_> {
    pub fn routes(&self) -> Result<Vec<Route>> {
        let (mut hosts, mut reasons) = (HashMap::new(), HashSet::<Arc<str>>::new());
        let device = Arc::<str>::from(self.device);
        let route = |(peer, member): (Peer, &Member)| {
            let (transport, reason) = match peer == self.me {
                true => (None, "it is this rank".to_owned()),
                false => self.choose(peer).map(|(kind, reason)| (Some(kind), reason))?,
            };
            // A large job has few different reasons.
            let reason = reasons.get(&*reason).cloned().unwrap_or_else(|| reason.into());
            reasons.insert(reason.clone());
            let host = *hosts.entry(member.host.clone()).or_insert(peer);
            let device = (transport == Some(Rdma)).then(|| device.clone());
            Ok(Route { transport, device, reason, host, has_verbs: self.check(Rdma, peer).is_ok() })
        };
        (0..).map(Peer).zip(self.members).map(route).collect()
    }

    fn choose(&self, peer: Peer) -> Result<(TransportKind, String)> {
        let device =
            |kind| if kind == Rdma { format!("; using {}", self.device) } else { String::new() };
        if let Some(kind) = self.forced {
            let refused = |why| {
                error!(Other, "the transport is forced to {kind}, which cannot reach {peer}: {why}")
            };
            self.check(kind, peer).map_err(refused)?;
            return Ok((kind, format!("the transport is forced{}", device(kind))));
        }
        let mut passed_over = Vec::new();
        for kind in [Shm, Rdma, Tcp] {
            match self.check(kind, peer) {
                Ok(()) if kind == Shm => return Ok((kind, "it is on this host".into())),
                Ok(()) => return Ok((kind, passed_over.join("; ") + &device(kind))),
                Err(why) => passed_over.push(format!("no {kind}: {why}")),
            }
        }
        Err(error!(Other, "nothing reaches {peer}: {}", passed_over.join("; ")))
    }

    /// Says why `kind` does not lead to `peer`, if it does not.
    fn check(&self, kind: TransportKind, peer: Peer) -> Result<(), String> {
        let [here, there] = [self.me, peer].map(|rank| &self.members[rank.index()]);
        if kind == Shm && here.host != there.host {
            return Err(match here.machine == there.machine && here.hostname == there.hostname {
                true => "it belongs to another user".into(),
                false => "it is on another host".into(),
            });
        }
        let [mine, theirs] = [self.me, peer].map(|rank| offer(&self.endpoints[rank.index()], kind));
        let mine = mine.as_ref().map_err(Clone::clone)?;
        let theirs = theirs.as_ref().map_err(|why| format!("on its side, {why}"))?;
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

    fn routes_of_rank_1(forced: Option<TransportKind>) -> Result<Vec<Route>> {
        let member = |host: &str| Member {
            host: host.into(),
            machine: host.into(),
            hostname: host.into(),
            pid: 1,
        };
        let endpoints =
            Endpoints { shm: Ok(vec![]), rdma: Err("there is no device".into()), tcp: Ok(vec![]) };
        let (members, endpoints) = (&["a", "a", "b"].map(member), &vec![endpoints; 3]);
        Survey { me: Peer(1), members, endpoints, forced, device: "" }.routes()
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
}
