//! What a link carries: a kind, a 64-bit length, for some kinds a place, and then any data.

use bytemuck::{Pod, Zeroable};

use super::Fault;
use crate::regions::Key;

pub const MESSAGE_LIMIT: usize = (64 << 10) - SHORT_HEADER;
pub const SHORT_HEADER: usize = 1 + size_of::<u64>();
pub const LONG_HEADER: usize = SHORT_HEADER + size_of::<Place>();

const MESSAGE: u8 = 1;
const WRITE: u8 = 2;
const READ: u8 = 3;
const FLUSH: u8 = 4;
const REPLY: u8 = 5;

/// Where in the receiver's memory. It means nothing until it has been checked.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    pub key: Key,
    offset: [u8; 8],
}

impl Place {
    pub fn new(key: Key, offset: u64) -> Self {
        Self { key, offset: offset.to_le_bytes() }
    }

    pub fn offset(&self) -> u64 {
        u64::from_le_bytes(self.offset)
    }
}

#[derive(Clone, Copy)]
pub enum Header {
    /// The message follows.
    Message { len: u64 },
    /// The data follows.
    Write { len: u64, to: Place },
    /// Asks for a reply that holds the data.
    Read { len: u64, from: Place },
    /// Asks for an empty reply.
    Flush,
    /// Answers the oldest request. The data follows.
    Reply { len: u64 },
}

impl Header {
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Write { .. } | Self::Read { .. } => LONG_HEADER,
            Self::Message { .. } | Self::Flush | Self::Reply { .. } => SHORT_HEADER,
        }
    }

    /// Fills the first [`size`](Self::size) bytes of `out`.
    #[inline]
    pub fn encode(&self, out: &mut [u8]) {
        let (kind, len, place) = match self {
            Self::Message { len } => (MESSAGE, len, None),
            Self::Write { len, to } => (WRITE, len, Some(to)),
            Self::Read { len, from } => (READ, len, Some(from)),
            Self::Flush => (FLUSH, &0, None),
            Self::Reply { len } => (REPLY, len, None),
        };
        out[0] = kind;
        out[1..SHORT_HEADER].copy_from_slice(&len.to_le_bytes());
        if let Some(place) = place {
            out[SHORT_HEADER..LONG_HEADER].copy_from_slice(bytemuck::bytes_of(place));
        }
    }

    /// The header that starts `bytes`, once all of it is there.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, Fault> {
        let Some((&[kind, len @ ..], rest)) = bytes.split_first_chunk::<SHORT_HEADER>() else {
            return Ok(None);
        };
        let len = u64::from_le_bytes(len);
        let place = || rest.get(..size_of::<Place>()).map(bytemuck::pod_read_unaligned);
        Ok(match kind {
            MESSAGE if (1..=MESSAGE_LIMIT as u64).contains(&len) => Some(Self::Message { len }),
            MESSAGE => return Err(Fault::MessageLength(len)),
            WRITE => place().map(|to| Self::Write { len, to }),
            READ => place().map(|from| Self::Read { len, from }),
            FLUSH => Some(Self::Flush),
            REPLY => Some(Self::Reply { len }),
            _ => return Err(Fault::UnknownKind(kind)),
        })
    }
}
