//! How commands find the user's coordinators on this machine.
//!
//! Each listens on an abstract Unix socket, and tells its address and token to callers with its
//! own user id. Such a socket is no file and goes with its process, so nothing is ever stale.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use farwin_proto::Token;
use farwin_runtime::settings::{ENVIRONMENT, SCOPE};
use farwin_server::Coordinator;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, getsockopt, socket};
use nix::unistd::geteuid;

use crate::complain;

/// A coordinator that has been stopped does not answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// Without descriptors `accept` fails at once, and retrying at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A coordinator, and the way in.
pub struct Found {
    pub address: String,
    pub token: Token,
}

/// Which coordinators a command asks.
#[derive(clap::Args)]
pub struct Whereabouts {
    /// Ask this coordinator, with FARWIN_TOKEN, instead of finding yours on this machine
    #[arg(long, value_name = "HOST:PORT", env = "FARWIN_COORDINATOR")]
    coordinator: Option<String>,
}

impl Whereabouts {
    pub fn given(&self) -> Option<&str> {
        self.coordinator.as_deref().map(str::trim).filter(|address| !address.is_empty())
    }

    /// One that was found, rather than given, is passed over with a warning if it fails.
    pub fn find(&self, warn: &mut impl FnMut(anyhow::Error)) -> Result<Vec<Found>> {
        let Some(address) = self.given() else {
            let announced = discover()?;
            let is_any_announced = !announced.is_empty();
            let found: Vec<_> =
                announced.into_iter().filter_map(|found| found.map_err(&mut *warn).ok()).collect();
            ensure!(!found.is_empty() || !is_any_announced, "no coordinator could be asked");
            return Ok(found);
        };
        let token = match ENVIRONMENT.token()? {
            Some(token) => token,
            // One of the user's own needs none, which is how two of them are told apart.
            None => {
                let own = discover()?.into_iter().flatten().find(|found| found.address == address);
                let missing = || {
                    format!("FARWIN_TOKEN or FARWIN_TOKEN_FILE must give the token of {address:?}")
                };
                own.with_context(missing)?.token
            }
        };
        Ok(vec![Found { address: address.into(), token }])
    }
}

/// Lets the user's commands find a coordinator for as long as this process lives. Jobs run as well
/// without that, so a failure is only a warning.
pub fn announce(coordinator: &Coordinator, token: &Token) {
    let answer = format!("{}\n{}", local_url(coordinator), token.reveal());
    if let Err(cause) = answer_callers(coordinator.local_address(), answer) {
        complain(format_args!("`farwin ls` will not find this coordinator: {cause:#}"));
    }
}

/// How this machine reaches a coordinator.
pub fn local_url(coordinator: &Coordinator) -> String {
    format!("{}{}", coordinator.scheme(), from_this_machine(coordinator.local_address()))
}

/// How this machine reaches a listener, which may be bound to every interface.
pub fn from_this_machine(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address
}

/// The coordinators that have been announced, and why any of them cannot be reached.
fn discover() -> Result<Vec<Result<Found>>> {
    let prefix = prefix()?;
    let sockets = std::fs::read("/proc/net/unix").context("cannot read /proc/net/unix")?;
    let sockets = String::from_utf8_lossy(&sockets);
    let names = sockets.lines().filter_map(|line| line.split_once(" @")).map(|(_, name)| name);
    let names: BTreeSet<_> = names.filter(|name| name.starts_with(&prefix)).collect();
    let find = |name: &str| {
        let process = name[prefix.len()..].split('/').next().unwrap_or_default();
        let silent = || format!("the coordinator in process {process} does not answer");
        let stream = match dial(name) {
            // One that has just ended, or is another user's, is not worth a word.
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => return None,
            Ok(stream) if !is_same_user(&stream) => return None,
            stream => stream.map_err(Into::into),
        };
        stream.and_then(hear).with_context(silent).transpose()
    };
    Ok(names.into_iter().filter_map(find).collect())
}

fn answer_callers(address: SocketAddr, answer: String) -> Result<()> {
    // Containers that share a network can have equal process ids.
    let name = format!("{}{}/{}", prefix()?, std::process::id(), address.port());
    let listener = UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(name)?)?;
    thread::Builder::new().name("farwin-announce".into()).spawn(move || {
        for caller in listener.incoming() {
            match caller {
                // It fits in the socket's buffer, so no caller can hold this up.
                Ok(mut caller) if is_same_user(&caller) => {
                    drop(caller.write_all(answer.as_bytes()))
                }
                Ok(_) => {}
                Err(_) => thread::sleep(ACCEPT_PAUSE),
            }
        }
    })?;
    Ok(())
}

fn prefix() -> Result<String> {
    let scope = ENVIRONMENT.get(&SCOPE)?.unwrap_or_default();
    Ok(format!("farwin-coordinator/{}/{scope}/", geteuid()))
}

/// Never waits for a listener whose backlog is full.
fn dial(name: &str) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    connect(socket.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    Ok(socket.into())
}

fn hear(mut stream: UnixStream) -> Result<Option<Found>> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut answer = String::new();
    match stream.read_to_string(&mut answer) {
        Err(cause) if cause.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
        outcome => outcome?,
    };
    let Some((address, token)) = answer.split_once('\n') else { return Ok(None) };
    Ok(Some(Found { address: address.into(), token: Token::new(token)? }))
}

fn is_same_user(stream: &UnixStream) -> bool {
    getsockopt(stream, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}
