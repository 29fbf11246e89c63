//! Put, get and accumulate: as writes and reads of the transport where that pays, or as commands.

use super::Operation;
use super::ledger::Author;
use super::port::{Port, Posted, Region};
use crate::Result;
use crate::control::Counter;
use crate::datatype::{Buffer, Datatype, OwnedCursor, Run, RunList, Stream};
use crate::reduce::{Op, Reduction};
use crate::thresholds::{
    LARGEST_HANDED_OVER, LARGEST_RIDER, PACE, SMALLEST_BLOCK, SMALLEST_LEASED,
};
use crate::transport::Direction;
use crate::wire::{Command, Runs};

/// Bytes of a target's memory: `count` copies of `datatype`, counted from `offset`.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub offset: isize,
    pub count: usize,
    pub datatype: &'a Datatype,
}

/// An access that has been checked.
pub struct Access {
    kind: Kind,
    way: Way,
    target: Blocks,
    /// The data of a put, or the operand.
    source: Stream,
    /// Where fetched data goes.
    sink: Stream,
    /// How many of the target's bytes have yet to be posted.
    left: usize,
    /// What the target adds 1 to once it has the data.
    pub notifies: Option<Counter>,
    /// Whether its request ends only once the target has applied it.
    pub is_confirmed: bool,
    /// Whether the target serves a message at the end of the epoch in any case.
    pub is_active: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Put,
    Get,
    Accumulate(Reduction),
}

enum Way {
    /// This is a lower estimate of the mean length of the blocks on either side.
    Undecided {
        mean_block: usize,
    },
    /// For as long as they can be had. In a dynamic window the key has to be asked for.
    Transfers {
        has_asked: bool,
    },
    Commands,
}

/// The target's side, at the point that it has reached.
enum Blocks {
    One(isize),
    Many(Box<Walk>),
}

struct Walk {
    cursor: OwnedCursor,
    /// What has been taken from the cursor and not yet posted, and its size.
    batch: RunList,
    size: usize,
}

impl Access {
    /// Copies all of `origin`.
    ///
    /// # Safety
    ///
    /// Any thread may read `origin` until the access is locally complete. It fits in `to`.
    #[inline(always)]
    pub unsafe fn put(origin: Buffer<'_>, to: Place<'_>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let source = unsafe { Stream::new(origin) }?;
        Ok(Self::new(Kind::Put, source.left(), (origin, to), source, Stream::empty()))
    }

    /// Copies all of `from`.
    ///
    /// # Safety
    ///
    /// Any thread may write `origin` until the access is locally complete. `from` fits in it.
    #[inline(always)]
    pub unsafe fn get(origin: Buffer<'_>, from: Place<'_>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (size, sink) = (from.datatype.size_of(from.count)?, unsafe { Stream::new(origin) }?);
        Ok(Self::new(Kind::Get, size, (origin, from), Stream::empty(), sink))
    }

    /// Combines all of `operand` into `to`. With a `result`, it fetches all that `to` held.
    ///
    /// # Safety
    ///
    /// Any thread may read `operand` until the access has been posted, and write `result` until it
    /// is locally complete. The operand fits in `to`, and that in the result.
    #[inline(always)]
    pub unsafe fn accumulate(
        reduction: Reduction,
        operand: Buffer<'_>,
        result: Option<Buffer<'_>>,
        to: Place<'_>,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let (source, sink) =
            unsafe { (Stream::new(operand)?, result.map(|it| Stream::new(it)).transpose()?) };
        let size = if sink.is_some() { to.datatype.size_of(to.count)? } else { source.left() };
        let (kind, sink) = (Kind::Accumulate(reduction), sink.unwrap_or(Stream::empty()));
        Ok(Self::new(kind, size, (operand, to), source, sink))
    }

    #[inline(always)]
    fn new(
        kind: Kind,
        left: usize,
        (local, Place { offset, count, datatype }): (Buffer<'_>, Place<'_>),
        source: Stream,
        sink: Stream,
    ) -> Self {
        let target = datatype.block_start(count).map(|first| Blocks::One(offset + first));
        let mean_block = match (&target, local.block()) {
            (Some(_), Some(_)) => left,
            _ => datatype.mean_block(count).min(local.datatype.mean_block(local.count)),
        };
        let many = || {
            let cursor = OwnedCursor::new(datatype, count, offset);
            Blocks::Many(Box::new(Walk { cursor, batch: RunList::new(), size: 0 }))
        };
        Self {
            kind,
            way: Way::Undecided { mean_block },
            target: target.unwrap_or_else(many),
            source,
            sink,
            left,
            notifies: None,
            is_confirmed: false,
            is_active: false,
        }
    }

    #[inline(always)]
    fn choose_way(&self, port: &mut Port<'_>, mean_block: usize) -> Way {
        let (size, Some(region)) = (self.left, &port.path.region) else {
            return Way::Commands;
        };
        if let Kind::Accumulate(_) = self.kind {
            return Way::Commands;
        }
        if self.kind == Kind::Put && region.is_read_only {
            return Way::Commands;
        }
        let is_active_put = self.kind == Kind::Put && self.is_active;
        let can_ride = size <= LARGEST_RIDER && (is_active_put || port.ledger.awaits_lock());
        let direction = if self.kind == Kind::Put { Direction::Write } else { Direction::Read };
        let mut is_shared = || {
            region.lane.is_neighbour
                && (is_active_put && size <= LARGEST_HANDED_OVER
                    || port.lanes.prefers_messages(region.lane, direction, mean_block.min(size))
                        == Some(true))
        };
        if port.path.is_dynamic {
            let is_block = matches!(self.target, Blocks::One(_))
                && self.source.as_block().and(self.sink.as_block()).is_some();
            return match is_block && size >= SMALLEST_LEASED && !is_shared() {
                true => Way::Transfers { has_asked: false },
                false => Way::Commands,
            };
        }
        let pays = mean_block.min(size) >= region.lane.capabilities.smallest_transfer
            && mean_block >= size.min(SMALLEST_BLOCK)
            && !can_ride
            && !is_shared();
        // Commands need no key, so nothing waits for one.
        if pays && port.has_key(region) {
            Way::Transfers { has_asked: false }
        } else {
            Way::Commands
        }
    }

    /// Posts what the transport can take, and says whether it has done. Commands then take any rest.
    #[inline(always)]
    fn post_transfers(
        &mut self,
        port: &mut Port<'_>,
        region: &Region,
        mut has_asked: bool,
    ) -> Result<bool> {
        let (direction, stream) = match self.kind {
            Kind::Put => (Direction::Write, &mut self.source),
            _ => (Direction::Read, &mut self.sink),
        };
        while self.left > 0 {
            let (offset, len) = self.target.peek_block();
            if port.path.is_dynamic {
                let has_lease = port.has_lease(offset, self.left, &mut has_asked)?;
                self.way = Way::Transfers { has_asked };
                match has_lease {
                    None => return Ok(false),
                    Some(false) => break,
                    Some(true) => {}
                }
            }
            let local = stream.peek_block(self.left.min(PACE).min(len));
            // SAFETY: the promise made for the stream.
            let ends_step = match unsafe { port.transfer(region, direction, local, offset) }? {
                Posted::No => return Ok(false),
                Posted::Refused => break,
                Posted::Yes => false,
                Posted::LastForNow => true,
            };
            stream.take_block(local.len);
            self.target.skip(local.len);
            self.left -= local.len;
            if ends_step && self.left > 0 {
                return Ok(false);
            }
        }
        self.way = Way::Commands;
        Ok(true)
    }

    /// Sends the next command, and says whether there was room.
    #[inline(always)]
    fn send_command(&mut self, port: &mut Port<'_>) -> Result<bool> {
        let author = if self.sink.left() > 0 { port.author } else { self.writer(port) };
        // The target's bytes beyond the operand are only fetched.
        let (kind, most) = match self.kind {
            Kind::Accumulate(reduction) if self.source.left() == 0 => {
                (Kind::Accumulate(Reduction::new(Op::NoOp, reduction.scalar())?), self.left)
            }
            Kind::Accumulate(_) => (self.kind, self.source.left()),
            Kind::Put | Kind::Get => (self.kind, self.left),
        };
        let unit = if let Kind::Accumulate(it) = kind { it.scalar().size() } else { 1 };
        let limit = port.lanes.payload_limit(port.path.peer);
        let (fetch, data) = (self.sink.left() > 0, &[][..]);
        let (source, sink) = (&mut self.source, &mut self.sink);
        let parcel = Parcel { size: 0, author, source, sink };
        // Each kind has a call of its own, in which the command is a constant.
        let (size, is_sent) = match &mut self.target {
            Blocks::One(next) => {
                let (offset, room) = (*next, limit - Runs::ENCODED_RUN);
                let size = if most <= room { most } else { room - room % unit };
                let parcel = Parcel { size, ..parcel };
                let is_sent = match kind {
                    Kind::Put => parcel.send(port, || Command::PutBlock { offset, data }),
                    Kind::Get => {
                        parcel.send(port, || Command::GetBlock { offset, len: size as u16 })
                    }
                    Kind::Accumulate(reduction) if parcel.source.left() > 0 => parcel
                        .send(port, || Command::AccumulateBlock { reduction, fetch, offset, data }),
                    Kind::Accumulate(_) => {
                        parcel.send_runs(port, kind, &[Run::block(offset, size)])
                    }
                }?;
                *next += if is_sent { size as isize } else { 0 };
                (size, is_sent)
            }
            Blocks::Many(walk) => {
                if walk.size == 0 {
                    walk.size =
                        walk.cursor.batch(&mut walk.batch, unit, most, limit, Runs::ENCODED_RUN);
                }
                let size = walk.size;
                let is_sent = Parcel { size, ..parcel }.send_runs(port, kind, &walk.batch)?;
                walk.size = if is_sent { 0 } else { size };
                (size, is_sent)
            }
        };
        self.left -= if is_sent { size } else { 0 };
        Ok(is_sent)
    }

    /// Who is told of the refusal of a command that has no answer. Telling authors apart costs
    /// answers, which is worth it only where one access can fail alone.
    #[inline(always)]
    fn writer(&self, port: &Port<'_>) -> Author {
        if self.is_confirmed || port.path.is_dynamic { port.author } else { Author::Epoch }
    }
}

/// The next `size` bytes of an access, which one command covers.
struct Parcel<'a> {
    size: usize,
    author: Author,
    source: &'a mut Stream,
    sink: &'a mut Stream,
}

impl Parcel<'_> {
    #[inline(always)]
    fn send<'c>(self, port: &mut Port<'_>, command: impl Fn() -> Command<'c>) -> Result<bool> {
        let (sent, fetched) = (self.size.min(self.source.left()), self.size.min(self.sink.left()));
        let (source, sink) = ((self.source, sent), (self.sink, fetched));
        port.command(command, self.author, source, sink)
    }

    #[inline(never)]
    fn send_runs(self, port: &mut Port<'_>, kind: Kind, runs: &[Run]) -> Result<bool> {
        let (runs, fetch, data) = (Runs::Listed(runs), self.sink.left() > 0, &[][..]);
        let command = match kind {
            Kind::Put => Command::Put { runs, data },
            Kind::Get => Command::Get { runs },
            Kind::Accumulate(reduction) => Command::Accumulate { reduction, fetch, runs, data },
        };
        self.send(port, || command)
    }
}

impl Operation for Access {
    #[inline(always)]
    fn advance(&mut self, port: &mut Port<'_>) -> Result<bool> {
        if let Way::Undecided { mean_block } = self.way {
            self.way = self.choose_way(port, mean_block);
        }
        let path = port.path;
        if let (&Way::Transfers { has_asked }, Some(region)) = (&self.way, &path.region)
            && !self.post_transfers(port, region, has_asked)?
        {
            return Ok(false);
        }
        while self.left > 0 {
            if !self.send_command(port)? {
                return Ok(false);
            }
        }
        let writer = self.writer(port);
        if let Some(counter) = self.notifies {
            if !notify(port, counter, writer)? {
                return Ok(false);
            }
            self.notifies = None;
        }
        if matches!(writer, Author::Request(_)) { confirm(port) } else { Ok(true) }
    }
}

#[inline(never)]
fn notify(port: &mut Port<'_>, counter: Counter, author: Author) -> Result<bool> {
    port.ask(|| Command::Notify { counter }, author)
}

#[inline(never)]
fn confirm(port: &mut Port<'_>) -> Result<bool> {
    port.flush(port.author)
}

impl Blocks {
    /// The offset of the next byte, and how many lie together from there.
    #[inline]
    fn peek_block(&mut self) -> (isize, usize) {
        match self {
            Self::One(offset) => (*offset, usize::MAX),
            Self::Many(walk) => {
                let Run { offset, len, .. } = walk.cursor.peek().expect("the target has the bytes");
                (offset, len)
            }
        }
    }

    /// Passes over `len` bytes of the current block.
    #[inline]
    fn skip(&mut self, len: usize) {
        match self {
            Self::One(offset) => *offset += len as isize,
            Self::Many(walk) => _ = walk.cursor.next(len),
        }
    }
}
