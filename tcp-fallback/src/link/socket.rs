//! System calls on spans. Window memory may change at any time, so it never becomes a slice.
//!
//! They avoid the C library's wrappers, which are cancellation points and cost two atomic operations.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::time::Duration;

use farwin_engine::transport::Span;
use libc::{SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_sendto, c_long, syscall};
use socket2::Socket;

/// The most spans in one call.
pub const MAX_SPANS: usize = 64;
/// The most bytes of one transfer in one call, which bounds the work of a poll.
pub const MAX_BURST: usize = 2 << 20;

/// No flags, or no address.
const NONE: c_long = 0;

/// The spans of one call.
pub struct Spans {
    vectors: [MaybeUninit<libc::iovec>; MAX_SPANS],
    count: usize,
    bytes: usize,
}

impl Spans {
    #[inline]
    pub fn new() -> Self {
        Self { vectors: [const { MaybeUninit::uninit() }; MAX_SPANS], count: 0, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds as much of `span` as one call takes, and says whether that was all of it.
    #[inline]
    pub fn push(&mut self, span: Span) -> bool {
        let room = if self.count < MAX_SPANS { MAX_BURST - self.bytes } else { 0 };
        let len = span.len.min(room);
        if len > 0 {
            self.vectors[self.count]
                .write(libc::iovec { iov_base: span.start.cast(), iov_len: len });
            self.count += 1;
            self.bytes += len;
        }
        len == span.len
    }

    /// How many bytes the socket took, or `None` if it has no room.
    ///
    /// # Safety
    ///
    /// Every span is readable.
    #[inline]
    pub unsafe fn send(&mut self, socket: &Socket) -> io::Result<Option<usize>> {
        let (socket, flags) = (c_long::from(socket.as_raw_fd()), c_long::from(libc::MSG_NOSIGNAL));
        // SAFETY: the caller vouches for the spans, and the header names only those pushed.
        outcome(unsafe {
            match self.only() {
                Some(only) => {
                    syscall(SYS_sendto, socket, only.iov_base, only.iov_len, flags, NONE, NONE)
                }
                None => syscall(SYS_sendmsg, socket, &self.header(), flags),
            }
        })
    }

    /// How many bytes arrived, which is 0 at the end of the stream, or `None` if none has yet.
    ///
    /// # Safety
    ///
    /// Every span is writable.
    #[inline]
    pub unsafe fn receive(&mut self, socket: &Socket) -> io::Result<Option<usize>> {
        let socket = c_long::from(socket.as_raw_fd());
        // SAFETY: the caller vouches for the spans, and the header names only those pushed.
        outcome(unsafe {
            match self.only() {
                Some(only) => {
                    syscall(SYS_recvfrom, socket, only.iov_base, only.iov_len, NONE, NONE, NONE)
                }
                None => syscall(SYS_recvmsg, socket, &mut self.header(), NONE),
            }
        })
    }

    /// The plain calls spare the kernel from copying a header and a vector.
    fn only(&self) -> Option<libc::iovec> {
        // SAFETY: `push` has written the first `count` vectors.
        (self.count == 1).then(|| unsafe { self.vectors[0].assume_init() })
    }

    fn header(&mut self) -> libc::msghdr {
        // SAFETY: a `msghdr` is pointers and integers, and zero means "none" for each.
        let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
        header.msg_iov = self.vectors.as_mut_ptr().cast();
        header.msg_iovlen = self.count as _;
        header
    }
}

pub fn span_of(bytes: &mut [u8]) -> Span {
    Span { start: bytes.as_mut_ptr(), len: bytes.len() }
}

/// How many bytes the peer's kernel has yet to acknowledge.
pub fn unacknowledged(socket: &Socket) -> io::Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: on a socket this request, also called `SIOCOUTQ`, stores one `int`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } {
        0 => Ok(count as usize),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether the socket is connected, and the peer's kernel has missed no segment and no probe.
pub fn is_answered(socket: &Socket) -> bool {
    misses(socket) == Some(0)
}

/// Whether the socket is connected, and the peer's kernel has missed several in a row.
pub fn is_stalled(socket: &Socket) -> bool {
    misses(socket).is_some_and(|misses| misses >= 2)
}

fn misses(socket: &Socket) -> Option<u8> {
    const ESTABLISHED: u8 = 1;
    // The first fields of `tcp_info`. The kernel copies no more than it is given room for.
    let (mut info, mut len) = ([0u8; 4], 4);
    // SAFETY: `len` is the length of `info`.
    let status = unsafe {
        let info = info.as_mut_ptr().cast();
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, info, &raw mut len)
    };
    let [state, _, retransmits, probes] = info;
    ((status, state) == (0, ESTABLISHED)).then(|| retransmits.max(probes))
}

/// Has the close that follows reset the connection, which the peer does not take for this process's end.
pub fn abort(socket: &Socket) {
    // It fails only if the connection is over already.
    let _ = socket.set_linger(Some(Duration::ZERO));
}

#[inline]
fn outcome(returned: c_long) -> io::Result<Option<usize>> {
    usize::try_from(returned).map(Some).or_else(|_| match io::Error::last_os_error() {
        error if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => Ok(None),
        error => Err(error),
    })
}
