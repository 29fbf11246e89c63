//! Who the other ranks of this host are, and how a connection shows that it is one of them.
//!
//! A connection opens with a greeting that proves the job's key. It needs no challenge, because
//! only processes of this user are ever connected, and nobody else can overhear a Unix socket.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use farwin_engine::auth::{self, Claim, JobKey, Nonce, Proof};
use farwin_engine::{Peer, Result, ensure, error};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::net::SocketFlags;
use rustix::process::Pid;

use crate::cross_memory::Process;
use crate::socket;

const VERSION: u32 = 1;

/// What a rank listens for.
#[derive(Clone, Copy)]
pub enum Service {
    Rings,
    Loans,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Endpoint {
    version: u32,
    pid: i32,
    /// Names the rank's sockets.
    nonce: Nonce,
    /// Where the rank keeps the nonce, so that a neighbour can see whether `pid` leads to it.
    nonce_address: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    from: u64,
    subject: u64,
    proof: Proof,
}

/// A greeting whose proof holds.
pub struct Caller {
    pub peer: Peer,
    pub subject: u64,
    pub file: Option<OwnedFd>,
}

pub struct Neighbourhood {
    me: Peer,
    key: JobKey,
    nonce: Box<Nonce>,
    endpoints: Mutex<FxHashMap<Peer, Endpoint>>,
    /// As the kernel gives them. An endpoint's own process id may be of another namespace.
    callers: Mutex<FxHashMap<Peer, Pid>>,
}

impl Service {
    fn purpose(self) -> &'static str {
        match self {
            Self::Rings => "shm ring",
            Self::Loans => "shm loan",
        }
    }

    fn name(self, nonce: &Nonce) -> String {
        format!("farwin {} {:032x}", self.purpose(), u128::from_ne_bytes(*nonce))
    }

    fn flags(self) -> SocketFlags {
        match self {
            Self::Rings => SocketFlags::NONBLOCK,
            Self::Loans => SocketFlags::empty(),
        }
    }
}

impl Neighbourhood {
    pub fn new(me: Peer, key: JobKey) -> Result<Self> {
        let (endpoints, callers) = Default::default();
        Ok(Self { me, key, nonce: Box::new(auth::nonce()?), endpoints, callers })
    }

    pub fn endpoint(&self) -> Vec<u8> {
        let endpoint = Endpoint {
            version: VERSION,
            pid: std::process::id() as i32,
            nonce: *self.nonce,
            nonce_address: self.nonce.as_ptr().addr() as u64,
        };
        bytes_of(&endpoint).to_vec()
    }

    pub fn meet(&self, peer: Peer, endpoint: &[u8]) -> Result<()> {
        ensure!(
            endpoint.starts_with(&VERSION.to_ne_bytes()),
            Other,
            "{peer} does not speak version {VERSION} of the shared-memory protocol"
        );
        let endpoint = bytemuck::try_pod_read_unaligned(endpoint)
            .map_err(|_| error!(Other, "the shared-memory endpoint of {peer} is malformed"))?;
        self.endpoints.lock().insert(peer, endpoint);
        Ok(())
    }

    pub fn has_met(&self, peer: Peer) -> bool {
        self.endpoints.lock().contains_key(&peer)
    }

    /// The process of `peer`, if this one may read and write its memory.
    pub fn attach_across(&self, peer: Peer) -> io::Result<Process> {
        let Endpoint { pid, nonce, nonce_address, .. } = self.endpoint_of(peer)?;
        Process::holding(pid, nonce_address, &nonce)
    }

    pub fn listen(&self, service: Service) -> io::Result<OwnedFd> {
        socket::listen(&service.name(&self.nonce), service.flags())
    }

    /// Connects to `peer`, and greets it with `subject` and perhaps a file.
    pub fn call(
        &self,
        peer: Peer,
        service: Service,
        subject: u64,
        file: Option<BorrowedFd<'_>>,
    ) -> io::Result<OwnedFd> {
        let socket =
            socket::connect(&service.name(&self.endpoint_of(peer)?.nonce), service.flags())?;
        let covers = &subject.to_ne_bytes();
        let proof =
            self.key.prove(Claim { purpose: service.purpose(), from: self.me, to: peer, covers });
        socket::send(
            &socket,
            bytes_of(&Greeting { from: self.me.0.into(), subject, proof }),
            file,
        )?;
        Ok(socket)
    }

    /// A frozen process still listens, even once its backlog is full.
    pub fn is_listening(&self, peer: Peer, service: Service) -> bool {
        self.endpoint_of(peer).is_ok_and(|endpoint| {
            let connected = socket::connect(&service.name(&endpoint.nonce), SocketFlags::NONBLOCK);
            !connected.is_err_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
        })
    }

    /// The process of `peer`, if it has called, lives, and is in a PID namespace that this one sees.
    pub fn process(&self, peer: Peer) -> Option<Pid> {
        let process = self.callers.lock().get(&peer).copied();
        process.filter(|_| self.is_listening(peer, Service::Loans))
    }

    /// Reads the greeting of a connection that was accepted.
    pub fn answer(&self, socket: &OwnedFd, service: Service) -> io::Result<Caller> {
        let mut greeting = Greeting::zeroed();
        let (_, file) = socket::receive(socket, bytes_of_mut(&mut greeting))?;
        let Greeting { from, subject, proof } = greeting;
        let (peer, covers) = (Peer(from as u32), &subject.to_ne_bytes());
        let claim = Claim { purpose: service.purpose(), from: peer, to: self.me, covers };
        if !self.key.verify(claim, &proof) {
            return Err(io::Error::other("the caller is not a member of this job"));
        }
        self.endpoint_of(peer)?;
        let process = Pid::from_raw(socket::credentials(socket)?.pid());
        self.callers.lock().extend(process.map(|process| (peer, process)));
        Ok(Caller { peer, subject, file })
    }

    fn endpoint_of(&self, peer: Peer) -> io::Result<Endpoint> {
        let endpoint = self.endpoints.lock().get(&peer).copied();
        endpoint.ok_or_else(|| io::Error::other(format!("{peer} is not on this host")))
    }
}
