//! How each field of a message is written, little-endian.

use crate::control::{Counter, LockKind, SyncCounter};
use crate::datatype::{Run, Scalar};
use crate::reduce::{OPS, Reduction};
use crate::{Context, Peer};

const LONG_CONTEXT: u32 = u32::MAX;

/// Where encoded bytes go.
pub trait Sink {
    fn write(&mut self, bytes: &[u8]);
}

/// Only counts.
impl Sink for usize {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        *self += bytes.len();
    }
}

/// Fills the slice from its start, and leaves it naming the rest.
impl Sink for &mut [u8] {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (head, rest) = std::mem::take(self).split_at_mut(bytes.len());
        head.copy_from_slice(bytes);
        *self = rest;
    }
}

pub trait Field<'a>: Sized {
    fn encode(&self, out: &mut impl Sink);
    /// Takes the field off the front of `input`, unless it is malformed.
    fn decode(input: &mut &'a [u8]) -> Option<Self>;
}

macro_rules! numbers {
    ($($type:ty),+) => {$(
        impl Field<'_> for $type {
            #[inline]
            fn encode(&self, out: &mut impl Sink) {
                out.write(&self.to_le_bytes());
            }

            #[inline]
            fn decode(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )+};
}

const _: () = assert!(size_of::<usize>() == 8, "sizes and offsets travel as 64 bits");
numbers!(u8, u16, u32, i32, u64, usize, isize);

/// A field that travels as a number.
macro_rules! as_number {
    ($type:ty as $number:ty, $encode:expr, $decode:expr) => {
        impl Field<'_> for $type {
            #[inline]
            fn encode(&self, out: &mut impl Sink) {
                let encode: fn(Self) -> $number = $encode;
                encode(*self).encode(out);
            }

            #[inline]
            fn decode(input: &mut &[u8]) -> Option<Self> {
                let decode: fn($number) -> Option<Self> = $decode;
                decode(<$number>::decode(input)?)
            }
        }
    };
}

as_number!(bool as u8, u8::from, |n| [false, true].get(usize::from(n)).copied());
as_number!(Peer as u32, |peer| peer.0, |n| Some(Peer(n)));
as_number!(Counter as u8, |counter| counter.index() as u8, |n| Counter::new(n.into()).ok());
as_number!(LockKind as u8, |kind| kind as u8, |n| {
    [LockKind::Shared, LockKind::Exclusive].get(usize::from(n)).copied()
});
as_number!(SyncCounter as u8, |counter| counter as u8, |n| {
    [SyncCounter::Fence, SyncCounter::Post, SyncCounter::Complete].get(usize::from(n)).copied()
});
as_number!(Reduction as u16, |r| u16::from_le_bytes([r.op() as u8, r.scalar() as u8]), |n| {
    let [op, scalar] = n.to_le_bytes().map(usize::from);
    Reduction::new(*OPS.get(op)?, *Scalar::ALL.get(scalar)?).ok()
});

/// Small numbers take four bytes, so that a lock, a put of a word and an unlock share a cache line.
/// Others follow `LONG_CONTEXT`.
impl Field<'_> for Context {
    #[inline(always)]
    fn encode(&self, out: &mut impl Sink) {
        let is_short = is_short(self);
        (if is_short { (self.communicator << 16 | self.lane) as u32 } else { LONG_CONTEXT })
            .encode(out);
        if !is_short {
            self.communicator.encode(out);
            self.lane.encode(out);
        }
    }

    #[inline(always)]
    fn decode(input: &mut &[u8]) -> Option<Self> {
        match u32::decode(input)? {
            LONG_CONTEXT => {
                Some(Self { communicator: u64::decode(input)?, lane: u64::decode(input)? })
                    .filter(|context| !is_short(context))
            }
            short => {
                Some(Self { communicator: (short >> 16).into(), lane: (short & 0xffff).into() })
                    .filter(is_short)
            }
        }
    }
}

#[inline(always)]
fn is_short(context: &Context) -> bool {
    context.communicator | context.lane < 1 << 15
}

/// The rest of the message, so always its last field.
impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn encode(&self, out: &mut impl Sink) {
        if !self.is_empty() {
            out.write(self);
        }
    }

    #[inline]
    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        Some(std::mem::take(input))
    }
}

/// The part of a target's datatype that one message covers. Datatypes themselves never travel,
/// so a target keeps no state for them and has no nesting to check.
#[derive(Clone, Copy, Debug)]
pub enum Runs<'a> {
    Listed(&'a [Run]),
    /// None is empty, none overflows, and together they hold at most `MAX_MESSAGE` bytes.
    Encoded(&'a [[u8; Runs::ENCODED_RUN]]),
}

impl<'a> Runs<'a> {
    pub const ENCODED_RUN: usize = 24;

    pub fn iter(self) -> impl Iterator<Item = Run> + Clone + 'a {
        let (listed, encoded): (&[_], &[_]) = match self {
            Self::Listed(runs) => (runs, &[]),
            Self::Encoded(runs) => (&[], runs),
        };
        listed
            .iter()
            .copied()
            .chain(encoded.iter().filter_map(|bytes| Run::decode(&mut &bytes[..])))
    }

    pub fn size(self) -> usize {
        self.iter().map(|run| run.size()).sum()
    }
}

impl PartialEq for Runs<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Field<'_> for Run {
    #[inline]
    fn encode(&self, out: &mut impl Sink) {
        self.offset.encode(out);
        self.stride.encode(out);
        (self.len as u32).encode(out);
        (self.count as u32).encode(out);
    }

    #[inline]
    fn decode(input: &mut &[u8]) -> Option<Self> {
        let (offset, stride) = (isize::decode(input)?, isize::decode(input)?);
        let (len, count) = (u32::decode(input)? as usize, u32::decode(input)? as usize);
        Some(Self { offset, len, stride, count })
    }
}

impl<'a> Field<'a> for Runs<'a> {
    #[inline]
    fn encode(&self, out: &mut impl Sink) {
        match self {
            Self::Listed(runs) => {
                (runs.len() as u16).encode(out);
                runs.iter().for_each(|run| run.encode(out));
            }
            Self::Encoded(runs) => {
                (runs.len() as u16).encode(out);
                out.write(runs.as_flattened());
            }
        }
    }

    #[inline]
    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        let len = usize::from(u16::decode(input)?) * Self::ENCODED_RUN;
        let runs = Self::Encoded(input.split_off(..len)?.as_chunks().0);
        let mut room = super::MAX_MESSAGE;
        for run in runs.iter() {
            room = room.checked_sub(run.size()).filter(|_| run.size() > 0)?;
            run.reach()?;
        }
        Some(runs)
    }
}
