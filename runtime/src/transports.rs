//! Opening the transports that a rank may need, and keeping those that it does.

use std::sync::Arc;

use farwin_engine::auth::JobKey;
use farwin_engine::directory::Neighbours;
use farwin_engine::memory::Pool;
use farwin_engine::network::Network;
use farwin_engine::transport::Transport;
use farwin_engine::transport::TransportKind::{self, Rdma, Shm, Tcp};
use farwin_engine::{Error, ErrorClass, Peer, Result, complain, error};
use farwin_engine::{Parts, Route};
use farwin_rdma::RdmaTransport;
use farwin_shm::Listening;
use farwin_tcp::{Scope, TcpTransport};

use crate::control::{Endpoints, Member, Offer};
use crate::host;
use crate::rails::Rails;
use crate::routes::Survey;
use crate::settings::Means;

/// Each transport, or why this rank does without it.
pub struct Candidates<'a> {
    me: Peer,
    members: &'a [Member],
    means: &'a Means,
    shm: Result<Listening>,
    rdma: Result<Vec<RdmaTransport>>,
    tcp: Result<TcpTransport>,
}

impl<'a> Candidates<'a> {
    /// Fails if the transport that is forced cannot be had.
    pub fn open(me: Peer, members: &'a [Member], key: &JobKey, means: &'a Means) -> Result<Self> {
        let here = &members[me.index()];
        let neighbours = members.iter().filter(|member| member.host == here.host).count() - 1;
        let is_wanted = |kind, by_default| means.forced.map_or(by_default, |forced| forced == kind);
        let scope = match means.rdma.control_address {
            Some(control_address)
                if members.iter().any(|member| member.machine != here.machine) =>
            {
                Scope::Network { control_address }
            }
            _ => Scope::Machine,
        };
        // Shared windows borrow memory, whatever carries the messages.
        let shm =
            open_if(is_wanted(Shm, false) || neighbours > 0, || Listening::open(me, key.clone()));
        let on_this_machine = |it: &&Member| it.machine == here.machine;
        let is_far = |it: &Member| !is_wanted(Shm, it.host == here.host);
        let remote = members
            .iter()
            .enumerate()
            .filter(|&(rank, it)| rank != me.index() && is_far(it))
            .count();
        let rdma = open_if(is_wanted(Rdma, members.len() > 1), || {
            let local_rank = members[..me.index()].iter().filter(on_this_machine).count();
            let config =
                farwin_rdma::Config { local_rank, peers: Some(remote), ..means.rdma.clone() };
            match remote {
                // The device only applies atomics then, which all ranks must take to the same.
                0 => RdmaTransport::open(
                    me,
                    key.clone(),
                    &farwin_rdma::Config { local_rank: 0, ..config },
                )
                .map(|port| vec![port]),
                _ => RdmaTransport::open_all(me, key.clone(), &config),
            }
        });
        // A pair on verbs has its lifeline there, even if that may carry no data.
        let tcp = open_if(is_wanted(Tcp, false) || remote > 0 && means.forced != Some(Shm), || {
            TcpTransport::open(me, key.clone(), &farwin_tcp::Config { scope, ..means.tcp.clone() })
        });
        let failures =
            [(Shm, shm.as_ref().err()), (Rdma, rdma.as_ref().err()), (Tcp, tcp.as_ref().err())];
        let forced = failures.into_iter().find(|&(kind, _)| is_wanted(kind, false));
        match forced {
            Some((kind, Some(why))) => {
                Err(why.reworded(format!("the transport is forced to {kind}, but {why}")))
            }
            _ => Ok(Self { me, members, means, shm, rdma, tcp }),
        }
    }

    /// Lets the job's other ranks on this host copy to and from this process. That must come before they
    /// learn of its endpoints.
    pub fn admit_neighbours(&self) {
        let neighbours =
            self.members.iter().filter(|it| it.host == self.members[self.me.index()].host);
        if self.means.cross_memory && self.shm.is_ok() {
            host::admit_neighbours(&Vec::from_iter(neighbours.map(|member| member.pid)));
        }
    }

    pub fn endpoints(&self) -> Endpoints {
        Endpoints {
            shm: offer(&self.shm, Listening::endpoint),
            rdma: offer(&self.rdma, |ports| {
                ports.iter().flat_map(RdmaTransport::endpoint).collect()
            }),
            tcp: offer(&self.tcp, TcpTransport::endpoint),
        }
    }

    /// Chooses the routes, and introduces each transport to the ranks that it reaches.
    pub fn choose(mut self, endpoints: &[Endpoints]) -> Result<Parts> {
        let Self { me, members, means, .. } = self;
        self.warn_of_unusable_device(endpoints);
        let (routes, network) = self.survey(endpoints)?;

        let is_routed =
            |kind: TransportKind| routes.iter().any(|route| route.transport == Some(kind));
        let machine = &members[me.index()].machine;
        let here = || members.iter().filter(|member| member.machine == *machine);
        let processes = Vec::from_iter(here().map(|member| member.pid));
        let (is_forced, is_crowded) = (means.forced.is_some(), host::is_crowded(&processes));
        let pool = Arc::new(Pool::among(processes));
        let (mut transports, mut neighbours) = (Vec::<Box<dyn Transport>>::new(), None);
        if let Ok(listening) = self.shm {
            let (shm, lender) =
                listening.serve(pool.clone(), means.cross_memory, means.patience.timeout())?;
            neighbours = Some(Arc::new(lender) as Arc<dyn Neighbours>);
            transports.extend(is_routed(Shm).then(|| Box::new(shm) as _));
        }
        // Even with no route over it, the device may be asked for its atomics.
        transports.extend(network.map(|network| Box::new(network) as _));
        Ok(Parts {
            me,
            routes: routes.into_iter().collect(),
            transports,
            pool,
            directory: None,
            neighbours,
            patience: means.patience,
            is_forced,
            is_crowded,
            clock: None,
        })
    }

    /// As [`choose`](Self::choose), between the owner of a named window and a guest.
    pub fn choose_one(
        mut self,
        endpoints: &[Endpoints; 2],
    ) -> Result<(Vec<Route>, Box<dyn Transport>)> {
        let (routes, network) = self.survey(endpoints)?;
        let is_near = routes.iter().any(|route| route.transport == Some(Shm));
        let transport: Box<dyn Transport> = match network.filter(|_| !is_near) {
            Some(network) => Box::new(network),
            None => Box::new(self.shm?.serve_messages()?),
        };
        Ok((routes, transport))
    }

    /// Takes the ports and TCP, which make the network.
    fn survey(&mut self, endpoints: &[Endpoints]) -> Result<(Vec<Route>, Option<Network>)> {
        let Self { me, members, means, .. } = *self;
        let ports = self.rdma.as_mut().map(std::mem::take).unwrap_or_default();
        let tcp = std::mem::replace(&mut self.tcp, Err(error!(Other, "the network has it"))).ok();
        let device = &ports.first().map(RdmaTransport::describe).unwrap_or_default();
        let mut routes =
            Survey { me, members, endpoints, forced: means.forced, device }.routes()?;
        let (here, mut rails) =
            (&members[me.index()], Rails::new(me, ports, tcp, means.forced.is_none()));
        for (index, (route, theirs)) in routes.iter_mut().zip(endpoints).enumerate() {
            let (peer, there) = (Peer(index as u32), &members[index]);
            if let (Ok(shm), Ok(endpoint)) = (&mut self.shm, &theirs.shm)
                && there.host == here.host
            {
                shm.meet(peer, endpoint)?;
            }
            rails.meet(route, [&endpoints[me.index()], theirs], there.machine == here.machine)?;
            tracing::debug!(%peer, transport = ?route.transport, reason = &*route.reason, "route");
        }
        Ok((routes, rails.into_network()))
    }

    /// A device that was asked for, or that only a limit keeps out, is worth a warning from one rank.
    fn warn_of_unusable_device(&self, endpoints: &[Endpoints]) {
        let (earlier, rest) = endpoints.split_at(self.me.index());
        let is_chosen = self.means.rdma.is_chosen()
            && !self
                .means
                .rdma
                .device
                .as_ref()
                .is_some_and(|name| name.eq_ignore_ascii_case("none"))
            && self.means.forced.is_none()
            && self.members.len() > 1;
        if let Err(why) = &self.rdma
            && (why.class() == ErrorClass::NoMem || is_chosen)
            && earlier.iter().all(|theirs| theirs.rdma != rest[0].rdma)
        {
            complain(format_args!("{}: doing without RDMA: {why}", self.me));
        }
    }
}

fn open_if<T>(is_wanted: bool, open: impl FnOnce() -> Result<T>) -> Result<T> {
    if is_wanted { open() } else { Err(error!(Other, "another transport is forced, or suffices")) }
}

fn offer<T>(transport: &Result<T>, endpoint: fn(&T) -> Vec<u8>) -> Offer {
    transport.as_ref().map(endpoint).map_err(Error::to_string)
}
