//! How commands and guests find the user's coordinators on this machine.
//!
//! Each listens on an abstract Unix socket, and tells its address and token to callers with its
//! own user id. Such a socket is no file and goes with its process, so nothing is ever stale.
//!
//! A process that serves its own names also binds a socket for each. A guest then asks only the one that
//! has its name, and is not held up by another that is stopped.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use farwin_engine::fork::withhold;
use farwin_engine::{Error, Result, error, thread};
use farwin_proto::Token;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, getsockopt, socket};
use rustix::process::geteuid;

use crate::settings::{ENVIRONMENT, SCOPE};

/// A coordinator that has been stopped does not answer.
pub const PATIENCE: Duration = Duration::from_secs(2);
/// Without descriptors `accept` fails at once, and retrying at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Ends the socket's name of a coordinator whose names all have markers.
const EMBEDDED: &str = "/own";

/// A coordinator, and the way in.
pub struct Found {
    pub address: String,
    pub token: Token,
}

/// Lets the coordinator that is bound to `address` be found at `url`, for as long as this process lives.
pub fn announce(address: SocketAddr, url: &str, token: &Token) -> Result<()> {
    answer_callers(place(address.port()), url, token)
}

/// The same for one that serves only the names of this process.
pub(crate) fn announce_embedded(address: SocketAddr, token: &Token) -> Result<()> {
    answer_callers(place(address.port()) + EMBEDDED, &from_this_machine(address).to_string(), token)
}

/// Shows that this process serves `name` on `port`, until the result is dropped.
pub(crate) fn mark(name: &str, port: u16) -> Result<OwnedFd> {
    let address = net::SocketAddr::from_abstract_name(marker_prefix(name)? + &place(port));
    let marker = address.and_then(|address| UnixDatagram::bind_addr(&address)).map_err(unbound)?;
    Ok(withhold(marker).into())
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
pub fn discover() -> Result<Vec<Result<Found>>> {
    ask_all(bound_under(&prefix()?)?, PATIENCE)
}

/// Those of them that may have `name`. One that is known to have it gets `patience` to answer.
pub fn candidates_for(name: &str, patience: Duration) -> Result<Vec<Result<Found>>> {
    let marked = bound_under(&marker_prefix(name)?)?;
    // An owner that is stopped must leave time for the one that has replaced it.
    let share = if marked.len() > 1 { patience.min(PATIENCE) / 2 } else { patience };
    let owners = ask_all(marked.into_iter().map(|place| place + EMBEDDED), share)?;
    if !owners.is_empty() {
        return Ok(owners);
    }
    let shared = bound_under(&prefix()?)?.into_iter().filter(|place| !place.ends_with(EMBEDDED));
    ask_all(shared, patience.min(PATIENCE))
}

/// The token of the coordinator at `address`, if it is one of the user's own on this machine.
pub fn token_of(address: &str) -> Result<Token> {
    let port = address.rsplit(':').next();
    let on_port = bound_under(&prefix()?)?.into_iter().filter(|it| it.split('/').nth(1) == port);
    let own = ask_all(on_port, PATIENCE)?.into_iter().flatten().find(|it| it.address == address);
    let missing =
        || error!(Arg, "FARWIN_TOKEN or FARWIN_TOKEN_FILE must give the token of {address:?}");
    own.map(|found| found.token).ok_or_else(missing)
}

/// Containers that share a network can have equal process ids.
fn place(port: u16) -> String {
    format!("{}/{port}", std::process::id())
}

fn prefix() -> Result<String> {
    Ok(format!("farwin-coordinator/{}/", user_and_scope()?))
}

fn marker_prefix(name: &str) -> Result<String> {
    Ok(format!("farwin-name/{}/{:.16}/", user_and_scope()?, blake3::hash(name.as_bytes()).to_hex()))
}

fn user_and_scope() -> Result<String> {
    Ok(format!("{}/{}", geteuid().as_raw(), ENVIRONMENT.get(&SCOPE)?.unwrap_or_default()))
}

/// The rest of the name of each abstract socket that starts with `prefix`.
fn bound_under(prefix: &str) -> Result<BTreeSet<String>> {
    let sockets = std::fs::read("/proc/net/unix")
        .map_err(|cause| error!(Other, "cannot read /proc/net/unix: {cause}"))?;
    let sockets = String::from_utf8_lossy(&sockets);
    let rest = |line: &str| Some(line.split_once(" @")?.1.strip_prefix(prefix)?.to_owned());
    Ok(sockets.lines().filter_map(rest).collect())
}

/// All are called before any is listened to, so that those which are stopped cost one wait together.
fn ask_all(
    places: impl IntoIterator<Item = String>,
    patience: Duration,
) -> Result<Vec<Result<Found>>> {
    let (prefix, start) = (prefix()?, Instant::now());
    let calls = Vec::from_iter(places.into_iter().map(|it| (dial(&format!("{prefix}{it}")), it)));
    let listen = |(call, place): (io::Result<UnixStream>, String)| {
        let process = place.split('/').next().unwrap_or_default();
        let silent = |cause| {
            error!(Timeout, "the coordinator in process {process} does not answer: {cause}")
        };
        let stream = match call {
            // One that has just ended, or is another user's, is not worth a word.
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => return None,
            Ok(stream) if !is_same_user(&stream) => return None,
            stream => stream,
        };
        let left = patience.saturating_sub(start.elapsed());
        stream.and_then(|stream| hear(stream, left)).map_err(silent).transpose()
    };
    Ok(calls.into_iter().filter_map(listen).collect())
}

fn answer_callers(place: String, url: &str, token: &Token) -> Result<()> {
    let answer = format!("{url}\n{}", token.reveal());
    let address = net::SocketAddr::from_abstract_name(prefix()? + &place);
    let listener = withhold(address.and_then(|it| UnixListener::bind_addr(&it)).map_err(unbound)?);
    let serve = move || {
        for caller in listener.incoming() {
            match caller {
                // It fits in the socket's buffer, so no caller can hold this up.
                Ok(mut caller) if is_same_user(&caller) => {
                    let _ = caller.write_all(answer.as_bytes());
                    // A child that has just been forked would keep it open.
                    let _ = caller.shutdown(Shutdown::Write);
                }
                Ok(_) => {}
                Err(_) => std::thread::sleep(ACCEPT_PAUSE),
            }
        }
    };
    thread::spawn("farwin-announce", serve).map(drop).map_err(unbound)
}

fn unbound(cause: io::Error) -> Error {
    error!(Other, "cannot listen on a Unix socket: {cause}")
}

/// Never waits for a listener whose backlog is full.
fn dial(name: &str) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    connect(socket.as_raw_fd(), &UnixAddr::new_abstract(name.as_bytes())?)?;
    Ok(socket.into())
}

fn hear(mut stream: UnixStream, patience: Duration) -> io::Result<Option<Found>> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(patience.max(Duration::from_millis(1))))?;
    let mut answer = String::new();
    match stream.read_to_string(&mut answer) {
        Err(cause) if cause.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
            return Err(io::Error::other("it may be stopped"));
        }
        outcome => outcome?,
    };
    let Some((address, token)) = answer.split_once('\n') else { return Ok(None) };
    Ok(Some(Found { address: address.into(), token: Token::new(token).map_err(io::Error::other)? }))
}

fn is_same_user(stream: &UnixStream) -> bool {
    getsockopt(stream, PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}
