//! Opening the transports that a rank may need, and keeping those that it does.

use std::sync::Arc;

use farwin_engine::auth::JobKey;
use farwin_engine::directory::Neighbours;
use farwin_engine::memory::Pool;
use farwin_engine::network::Network;
use farwin_engine::protocol::lookups::Lookups;
use farwin_engine::transport::Transport;
use farwin_engine::transport::TransportKind::{self, Rdma, Shm, Tcp};
use farwin_engine::{Error, ErrorClass, Peer, Result, complain, ensure, error};
use farwin_engine::{Parts, Route, Routes, RunLength, WorkerPlan};
use farwin_rdma::RdmaTransport;
use farwin_shm::{Listening, ShmTransport};
use farwin_tcp::{Scope, TcpTransport};

use crate::control::{AddressBook, Contact, Endpoints, Members, Offer, Proximity, has_lookups};
use crate::host;
use crate::rails;
use crate::routes::Survey;
use crate::settings::Means;

/// Each transport, or why this rank does without it.
pub struct Candidates<'a> {
    /// That of the rank, or of one of its workers.
    name: Peer,
    members: Members,
    key: JobKey,
    means: &'a Means,
    shm: Result<Listening>,
    rdma: Result<Vec<RdmaTransport>>,
    tcp: Result<TcpTransport>,
}

impl<'a> Candidates<'a> {
    /// Fails if the transport that is forced cannot be had.
    pub fn open(members: Members, key: &JobKey, means: &'a Means) -> Result<Self> {
        Self::open_as(members.me(), members, key, means)
    }

    fn open_as(name: Peer, members: Members, key: &JobKey, means: &'a Means) -> Result<Self> {
        let (me, size) = (members.me(), members.size());
        let neighbours = members.on_this_host().count() - 1;
        let is_wanted = |kind, by_default| means.forced.map_or(by_default, |forced| forced == kind);
        let scope = match means.rdma.control_address {
            Some(control_address) if members.on_this_machine().count() < size => {
                Scope::Network { control_address }
            }
            _ => Scope::Machine,
        };
        // Shared windows borrow memory, whatever carries the messages.
        let shm =
            open_if(is_wanted(Shm, false) || neighbours > 0, || Listening::open(name, key.clone()));
        let remote = match means.forced {
            None => size - 1 - neighbours,
            Some(Shm) => 0,
            Some(_) => size - 1,
        };
        let rdma = open_if(is_wanted(Rdma, size > 1), || {
            let local_rank = members.on_this_machine().take_while(|&(peer, _)| peer < me).count();
            let config =
                farwin_rdma::Config { local_rank, peers: Some(remote), ..means.rdma.clone() };
            match remote {
                // The device only applies atomics then, which all ranks must take to the same.
                0 => RdmaTransport::open(
                    name,
                    key.clone(),
                    &farwin_rdma::Config { local_rank: 0, ..config },
                )
                .map(|port| vec![port]),
                _ => RdmaTransport::open_all(name, key.clone(), &config),
            }
        });
        // A pair on verbs has its lifeline there, even if that may carry no data.
        let tcp = open_if(is_wanted(Tcp, false) || remote > 0, || {
            TcpTransport::open(
                name,
                key.clone(),
                &farwin_tcp::Config { scope, ..means.tcp.clone() },
            )
        });
        let opened = Self { name, members, key: key.clone(), means, shm, rdma, tcp };
        if let Some((kind, why)) = opened.refusals().find(|&(kind, _)| is_wanted(kind, false)) {
            return Err(why.reworded(format!("the transport is forced to {kind}, but {why}")));
        }
        Ok(opened)
    }

    /// Lets the job's other ranks on this host copy to and from this process. That must come before they
    /// learn of its endpoints.
    pub fn admit_neighbours(&self) {
        if self.means.cross_memory && self.shm.is_ok() {
            host::admit_neighbours(&Vec::from_iter(
                self.members.on_this_host().map(|(_, it)| it.pid),
            ));
        }
    }

    pub fn contact(&self) -> Contact {
        Contact {
            endpoints: self.endpoints(),
            outline: self.outline(),
            is_crowded: host::is_crowded(&self.processes()),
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

    /// Chooses the routes, and introduces each transport to the ranks whose addresses are in `book`.
    pub fn choose(self, book: AddressBook) -> Result<Parts> {
        self.warn_of_unusable_device(&book.outlines);
        let (means, pool) = (self.means, Arc::new(Pool::among(self.processes())));
        let (me, size) = (self.members.me(), self.members.size());
        let (has_lookups, workers) = (has_lookups(&self.members), self.plan_workers(&book));
        let mut neighbours = None;
        let parts = self.assemble(&book, |listening| {
            let (shm, lender) =
                listening.serve(pool.clone(), means.cross_memory, means.patience.timeout())?;
            neighbours = Some(Arc::new(lender) as Arc<dyn Neighbours>);
            Ok(shm)
        })?;
        let lookups = has_lookups.then(|| Lookups::new(me, size, book.addresses));
        Ok(Parts { lookups, workers, pool, neighbours, ..parts })
    }

    /// As [`choose`](Self::choose), between the owner of a named window and a guest, one of which is `far`.
    pub fn choose_one(
        mut self,
        endpoints: &[Endpoints; 2],
        far: Peer,
    ) -> Result<(Route, Box<dyn Transport>)> {
        let (routes, network) = self.survey(&AddressBook::of(endpoints))?;
        let route = routes.to(far);
        match network.filter(|_| route.transport != Some(Shm)) {
            Some(network) => {
                Ok((Route { device: network.device(far), ..route }, Box::new(network)))
            }
            None => Ok((route, Box::new(self.shm?.serve_messages()?))),
        }
    }

    /// What a rank's engine and a worker both have.
    fn assemble(
        mut self,
        book: &AddressBook,
        serve: impl FnOnce(Listening) -> Result<ShmTransport>,
    ) -> Result<Parts> {
        let address = self.endpoints().to_address();
        let (routes, network) = self.survey(book)?;
        let is_routed = |(peer, _)| routes.transport(peer) == Some(Shm);
        let shm = self.shm.ok().map(serve).transpose()?;
        let shm = shm.filter(|_| self.members.on_this_host().any(is_routed));
        let shm = shm.map(|shm| Box::new(shm.with_address_reader(shm_endpoint_in)) as _);
        // Even with no route over it, the device may be asked for its atomics.
        let transports = shm.into_iter().chain(network.map(|network| Box::new(network) as _));
        Ok(Parts {
            me: self.members.me(),
            routes,
            transports: transports.collect(),
            lookups: None,
            address,
            workers: None,
            pool: Arc::default(),
            directory: None,
            neighbours: None,
            patience: self.means.patience,
            is_forced: self.means.forced.is_some(),
            is_crowded: book.is_crowded,
            clock: None,
        })
    }

    fn plan_workers(&self, book: &AddressBook) -> Option<WorkerPlan> {
        let (members, key, mut means) =
            (self.members.clone(), self.key.clone(), self.means.clone());
        let (most, is_restless) = (means.workers, means.has_restless_workers);
        // The thread that opens a worker may be bound near other ports.
        let cpus = rustix::thread::sched_getaffinity(None).ok();
        means.rdma.cpus = means.rdma.cpus.or(cpus);
        let book = AddressBook { outlines: book.outlines.clone(), addresses: Vec::new(), ..*book };
        let expected = (self.outline(), self.ports());
        let open = move |name| {
            let own = Candidates::open_as(name, members.clone(), &key, &means)?;
            // Targets are reached by the same lanes and keys, whoever carries the path.
            let found = (own.outline(), own.ports());
            ensure!(
                found == expected,
                Other,
                "a worker cannot have its rank's transports: {}",
                Vec::from_iter(own.refusals().map(|(_, why)| why.to_string())).join("; ")
            );
            own.assemble(&book, |listening| listening.serve_without_lending(means.cross_memory))
        };
        (most > 0 && self.members.size() > 1).then(|| WorkerPlan {
            most,
            is_restless,
            cpus: cpus.map(Box::new),
            open: Box::new(open),
        })
    }

    fn outline(&self) -> Endpoints {
        Endpoints {
            shm: offer(&self.shm, |_| Vec::new()),
            rdma: offer(&self.rdma, |ports| {
                ports.iter().flat_map(RdmaTransport::outline).collect()
            }),
            tcp: offer(&self.tcp, TcpTransport::outline),
        }
    }

    fn ports(&self) -> Vec<String> {
        self.rdma.iter().flatten().map(RdmaTransport::name).collect()
    }

    /// Each transport that it does without, and why.
    fn refusals(&self) -> impl Iterator<Item = (TransportKind, &Error)> + use<'_> {
        let Self { shm, rdma, tcp, .. } = self;
        [(Shm, shm.as_ref().err()), (Rdma, rdma.as_ref().err()), (Tcp, tcp.as_ref().err())]
            .into_iter()
            .filter_map(|(kind, why)| Some((kind, why?)))
    }

    /// Those of the job on this machine.
    fn processes(&self) -> Vec<u32> {
        self.members.on_this_machine().map(|(_, member)| member.pid).collect()
    }

    /// Takes the ports and TCP, which make the network.
    fn survey(&mut self, book: &AddressBook) -> Result<(Routes, Option<Network>)> {
        let (members, mine, forced) = (self.members.clone(), self.endpoints(), self.means.forced);
        let ports = self.rdma.as_mut().map(std::mem::take).unwrap_or_default();
        let tcp = std::mem::replace(&mut self.tcp, Err(error!(Other, "the network has it"))).ok();
        let device = ports.first().map(RdmaTransport::describe).unwrap_or_default().into();
        let survey = Survey { members, mine, forced, device };
        let (routes, mut network) = rails::lay(self.name, survey, (ports, tcp), &book.outlines)?;
        for &(peer, ref address) in &book.addresses {
            if let (Ok(shm), Proximity::Itself | Proximity::SameHost) =
                (&mut self.shm, self.members.proximity(peer))
                && let Ok(endpoint) = Endpoints::from_address(address)?.shm
            {
                shm.meet(peer, &endpoint)?;
            }
            network.iter_mut().try_for_each(|network| network.meet(peer, address))?;
        }
        Ok((routes, network))
    }

    /// A device that was asked for, or that only a limit keeps out, is worth a warning from one rank.
    fn warn_of_unusable_device(&self, outlines: &RunLength<Endpoints>) {
        let me = self.members.me();
        let first_alike = outlines.find(|theirs| theirs.rdma == outlines[me.index()].rdma);
        let is_chosen = self.means.rdma.is_chosen()
            && !self.means.rdma.is_off()
            && self.means.forced.is_none()
            && self.members.size() > 1;
        if let Err(why) = &self.rdma
            && (why.class() == ErrorClass::NoMem || is_chosen)
            && first_alike.is_some_and(|(rank, _)| rank == me.index())
        {
            complain(format_args!("{me}: doing without RDMA: {why}"));
        }
    }
}

fn shm_endpoint_in(address: &[u8]) -> Result<Vec<u8>> {
    Endpoints::from_address(address)?.shm.map_err(|_| error!(Other, "it has no shared memory"))
}

fn open_if<T>(is_wanted: bool, open: impl FnOnce() -> Result<T>) -> Result<T> {
    if is_wanted { open() } else { Err(error!(Other, "another transport is forced, or suffices")) }
}

fn offer<T>(transport: &Result<T>, endpoint: fn(&T) -> Vec<u8>) -> Offer {
    transport.as_ref().map(endpoint).map_err(Error::to_string)
}
