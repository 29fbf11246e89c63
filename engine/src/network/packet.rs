//! What the two ends of an endpoint say to each other on its lanes.

/// The bytes before a batch's own.
pub const HEADER: usize = 1 + size_of::<u32>();
const LONGEST_HEAD: usize = HEADER + size_of::<u32>();

/// `received` is the low half of the count of batches that the sender has delivered. An `epoch`
/// numbers the times that the pair has begun to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Message {
        received: u32,
        bytes: &'a [u8],
    },
    Acknowledge {
        received: u32,
    },
    /// From the leader, which has fenced the last epoch: this lane is to carry the messages.
    Resume {
        epoch: u32,
        received: u32,
    },
    /// The follower has fenced it too.
    Resumed {
        epoch: u32,
        received: u32,
    },
    /// The follower has had to end this epoch.
    Interrupted {
        epoch: u32,
    },
    /// The sender would use this lane too. It is in use once both have said so.
    Join {
        epoch: u32,
    },
}

/// A packet without the bytes of its message.
pub struct Head {
    bytes: [u8; LONGEST_HEAD],
    len: usize,
}

impl<'a> Packet<'a> {
    #[inline(always)]
    pub fn head(self) -> Head {
        let (tag, first, second) = match self {
            Self::Message { received, .. } => (1, received, None),
            Self::Acknowledge { received } => (2, received, None),
            Self::Resume { epoch, received } => (3, epoch, Some(received)),
            Self::Resumed { epoch, received } => (4, epoch, Some(received)),
            Self::Interrupted { epoch } => (5, epoch, None),
            Self::Join { epoch } => (6, epoch, None),
        };
        let ([a, b, c, d], [e, f, g, h]) = (first.to_le_bytes(), second.unwrap_or(0).to_le_bytes());
        let len = if second.is_some() { LONGEST_HEAD } else { HEADER };
        Head { bytes: [tag, a, b, c, d, e, f, g, h], len }
    }

    /// The packet in `bytes`, unless it is malformed.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[tag, first @ ..], rest) = bytes.split_first_chunk::<HEADER>()?;
        let first = u32::from_le_bytes(first);
        if tag == 1 && !rest.is_empty() {
            return Some(Self::Message { received: first, bytes: rest });
        }
        let second = || rest.try_into().ok().map(u32::from_le_bytes);
        match (tag, rest) {
            (2, []) => Some(Self::Acknowledge { received: first }),
            (3, _) => Some(Self::Resume { epoch: first, received: second()? }),
            (4, _) => Some(Self::Resumed { epoch: first, received: second()? }),
            (5, []) => Some(Self::Interrupted { epoch: first }),
            (6, []) => Some(Self::Join { epoch: first }),
            _ => None,
        }
    }
}

impl std::ops::Deref for Head {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}
