//! Opening the transports that a rank may need, and keeping those that it does.

use std::sync::Arc;

use farwin_engine::auth::JobKey;
use farwin_engine::directory::Neighbours;
use farwin_engine::memory::Pool;
use farwin_engine::time::LONGEST;
use farwin_engine::transport::Transport;
use farwin_engine::transport::TransportKind::{self, Rdma, Shm, Tcp};
use farwin_engine::{Error, ErrorClass, Peer, Result, complain, error};
use farwin_engine::{Parts, Route};
use farwin_rdma::RdmaTransport;
use farwin_shm::Listening;
use farwin_tcp::{Scope, TcpTransport};

use crate::control::{Endpoints, Member, Offer};
use crate::routes::Survey;
use crate::settings::Means;

/// Each transport, or why this rank does without it.
pub struct Candidates<'a> {
    me: Peer,
    members: &'a [Member],
    means: &'a Means,
    shm: Result<Listening>,
    rdma: Result<RdmaTransport>,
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
        let rdma = open_if(is_wanted(Rdma, members.len() > 1), || {
            let mut rdma = RdmaTransport::open(me, key.clone(), &means.rdma)?;
            rdma.allow_handshakes(means.patience.timeout().unwrap_or(LONGEST));
            Ok(rdma)
        });
        let tcp = open_if(is_wanted(Tcp, neighbours + 1 < members.len()), || {
            TcpTransport::open(me, key.clone(), scope)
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

    pub fn endpoints(&self) -> Endpoints {
        Endpoints {
            shm: offer(&self.shm, Listening::endpoint),
            rdma: offer(&self.rdma, RdmaTransport::endpoint),
            tcp: offer(&self.tcp, TcpTransport::endpoint),
        }
    }

    /// Chooses the routes, and introduces each transport to the ranks that it reaches.
    pub fn choose(mut self, endpoints: &[Endpoints]) -> Result<Parts> {
        let Self { me, members, means, .. } = self;
        let routes = self.survey(endpoints)?;
        self.warn_of_unusable_device(endpoints);

        let is_routed =
            |kind: TransportKind| routes.iter().any(|route| route.transport == Some(kind));
        let machine = &members[me.index()].machine;
        let here = || members.iter().filter(|member| member.machine == *machine);
        let pool = Arc::new(Pool::among(here().map(|member| member.pid).collect()));
        let (mut transports, mut neighbours) = (Vec::<Box<dyn Transport>>::new(), None);
        if let Ok(listening) = self.shm {
            let (shm, lender) =
                listening.serve(pool.clone(), means.cross_memory, means.patience.timeout())?;
            neighbours = Some(Arc::new(lender) as Arc<dyn Neighbours>);
            transports.extend(is_routed(Shm).then(|| Box::new(shm) as _));
        }
        // Even with no route over it, the device may be asked for its atomics.
        transports.extend(self.rdma.map(|rdma| Box::new(rdma) as _));
        transports.extend(self.tcp.ok().filter(|_| is_routed(Tcp)).map(|tcp| Box::new(tcp) as _));

        let ranks_here = here().count();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (is_forced, is_crowded) = (means.forced.is_some(), ranks_here > cores);
        Ok(Parts {
            me,
            routes,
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
        let routes = self.survey(endpoints)?;
        let transport: Box<dyn Transport> = match routes.iter().find_map(|route| route.transport) {
            Some(Shm) => Box::new(self.shm?.serve_messages()?),
            Some(Rdma) => Box::new(self.rdma?),
            _ => Box::new(self.tcp?),
        };
        Ok((routes, transport))
    }

    fn survey(&mut self, endpoints: &[Endpoints]) -> Result<Vec<Route>> {
        let Self { me, members, means, .. } = *self;
        let device = &self.rdma.as_ref().map(RdmaTransport::describe).unwrap_or_default();
        let routes = Survey { me, members, endpoints, forced: means.forced, device }.routes()?;
        let here = &self.members[self.me.index()];
        for (index, (route, theirs)) in routes.iter().zip(endpoints).enumerate() {
            let (peer, there) = (Peer(index as u32), &self.members[index]);
            if let (Ok(shm), Ok(endpoint)) = (&mut self.shm, &theirs.shm)
                && there.host == here.host
            {
                shm.meet(peer, endpoint)?;
            }
            if let (Ok(rdma), Ok(endpoint)) = (&mut self.rdma, &theirs.rdma)
                && route.has_verbs
            {
                rdma.meet(peer, endpoint)?;
            }
            if let (Ok(tcp), Ok(endpoint)) = (&mut self.tcp, &theirs.tcp)
                && route.transport == Some(Tcp)
            {
                tcp.meet(peer, endpoint, there.machine == here.machine)?;
            }
            tracing::debug!(%peer, transport = ?route.transport, reason = &*route.reason, "route");
        }
        Ok(routes)
    }

    /// A device that was asked for, or that only a limit keeps out, is worth a warning from one rank.
    fn warn_of_unusable_device(&self, endpoints: &[Endpoints]) {
        let (earlier, rest) = endpoints.split_at(self.me.index());
        let farwin_rdma::Config { device, port, gid_index, .. } = &self.means.rdma;
        let is_chosen = (device.is_some() || port.is_some() || gid_index.is_some())
            && !device.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("none"))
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
