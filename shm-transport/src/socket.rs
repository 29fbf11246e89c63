//! Unix sockets in the abstract namespace, between processes of one user, which carry files.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use farwin_engine::fork::withhold;
use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

const ROOM_FOR_ONE_FILE: usize = rustix::cmsg_space!(ScmRights(1));

pub fn listen(name: &str, flags: SocketFlags) -> io::Result<OwnedFd> {
    let listener = new(flags)?;
    net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    net::listen(&listener, i32::MAX)?;
    Ok(listener)
}

/// Passes over the connections of other users.
pub fn accept(listener: &OwnedFd, flags: SocketFlags) -> io::Result<OwnedFd> {
    loop {
        let socket = retry_on_intr(|| net::accept_with(listener, flags | SocketFlags::CLOEXEC))?;
        if check_user(&socket).is_ok() {
            return Ok(withhold(socket));
        }
    }
}

pub fn connect(name: &str, flags: SocketFlags) -> io::Result<OwnedFd> {
    let (socket, address) = (new(flags)?, SocketAddrUnix::new_abstract_name(name.as_bytes())?);
    retry_on_intr(|| net::connect(&socket, &address))?;
    // Anyone may take the name once its rank has ended.
    check_user(&socket).map(|()| socket)
}

pub fn send(socket: &OwnedFd, bytes: &[u8], file: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); ROOM_FOR_ONE_FILE];
    let mut control = SendAncillaryBuffer::new(&mut room);
    if file.is_some() {
        control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    let bytes = [IoSlice::new(bytes)];
    retry_on_intr(|| net::sendmsg(socket, &bytes, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Gives the length of one packet, and the file that came with it. The end is an error.
pub fn receive(socket: &OwnedFd, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut room = [MaybeUninit::uninit(); ROOM_FOR_ONE_FILE];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let mut bytes = [IoSliceMut::new(bytes)];
    let packet =
        retry_on_intr(|| net::recvmsg(socket, &mut bytes, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    match packet.bytes {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        len => Ok((len, file)),
    }
}

fn new(flags: SocketFlags) -> io::Result<OwnedFd> {
    let flags = flags | SocketFlags::CLOEXEC;
    Ok(withhold(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?))
}

/// rustix's own call cannot represent the process id of 0 that another PID namespace gives.
pub fn credentials(socket: &OwnedFd) -> io::Result<nix::sys::socket::UnixCredentials> {
    Ok(nix::sys::socket::getsockopt(socket, nix::sys::socket::sockopt::PeerCredentials)?)
}

fn check_user(socket: &OwnedFd) -> io::Result<()> {
    match credentials(socket)?.uid() == rustix::process::geteuid().as_raw() {
        true => Ok(()),
        false => Err(io::Error::other("the socket belongs to another user")),
    }
}
