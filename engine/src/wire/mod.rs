//! The messages that ranks send each other, on any transport.

mod codec;
mod refusal;
#[cfg(test)]
pub mod tests;

pub use codec::Runs;
use codec::{Field, Sink};

use crate::control::{Counter, LockKind, SyncCounter};
use crate::datatype::Scalar;
use crate::reduce::{Op, Reduction};
use crate::thresholds::MAX_NOTIFICATION;
use crate::{Context, Peer};

/// No message is longer, whatever its transport could carry.
pub const MAX_MESSAGE: usize = 64 << 10;
const _: () = assert!(MAX_MESSAGE - MAX_HEADER <= u16::MAX as usize, "a block's length fits");
/// Room for everything in a message but its runs and data.
pub const MAX_HEADER: usize = 64;

/// How a peer broke the protocol. It is then treated as gone.
#[derive(Debug)]
pub struct Violation(pub &'static str);

trait Tagged<'a>: Sized {
    /// Takes the fields that follow `tag`.
    fn decode_as(tag: u8, input: &mut &'a [u8]) -> Option<Self>;
}

/// Defines an enum that travels as a tag and then its fields in order.
macro_rules! tagged {
    ($(#[$doc:meta])* enum $name:ident $(<$lifetime:lifetime>)? {
        $($(#[$variant_doc:meta])* $tag:literal $variant:ident $({ $($field:ident: $type:ty),+ })?,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $name $(<$lifetime>)? {
            $($(#[$variant_doc])* $variant $({ $($field: $type),+ })?,)+
        }

        impl<'a> Field<'a> for $name $(<$lifetime>)? {
            #[inline(always)]
            fn encode(&self, out: &mut impl Sink) {
                match self {
                    $(Self::$variant $({ $($field),+ })? => {
                        out.write(&[$tag]);
                        $($($field.encode(out);)+)?
                    })+
                }
            }

            #[inline(always)]
            fn decode(input: &mut &'a [u8]) -> Option<Self> {
                Self::decode_as(u8::decode(input)?, input)
            }
        }

        impl<'a> Tagged<'a> for $name $(<$lifetime>)? {
            #[inline(always)]
            #[allow(unused_variables, reason = "one enum has no fields")]
            fn decode_as(tag: u8, input: &mut &'a [u8]) -> Option<Self> {
                match tag {
                    $($tag => Some(Self::$variant $({ $($field: Field::decode(input)?),+ })?),)+
                    _ => None,
                }
            }
        }
    };
}

tagged! {
    enum Message<'a> {
        /// Work on the receiver's part of a window.
        1 Command { window: Context, command: Command<'a> },
        /// Anything else about a window. Unlike a command, it never waits for a lock.
        2 Signal { window: Context, signal: Signal<'a> },
        /// A tagged message, whole.
        3 Eager { context: Context, tag: i32, data: &'a [u8] },
        /// Starts the rendezvous of a tagged message, which the sender numbers as `send`. With a
        /// `key` the receiver may read the data by itself.
        4 ReadyToSend { context: Context, tag: i32, len: usize, send: u64, key: &'a [u8] },
        /// A receive has matched. It wants `len` bytes as `Data`, which is none if it has read them.
        5 ClearToSend { send: u64, len: usize },
        6 Data { send: u64, data: &'a [u8] },
        /// Wakes the receiver, and lets it know that the sender is waiting for it.
        7 Nudge,
        /// The sender's program has ended. It still serves its windows.
        8 Finished,
        /// The sender has no more use for a window or the job, and nor has any member below it. `lost` has
        /// those who were gone before they had said so, in four bytes each.
        9 Released { context: Context, lost: &'a [u8] },
        /// Nobody has any more use for it.
        10 Reclaim { context: Context, lost: &'a [u8] },
        /// Asks for a nudge, as a sign of life.
        11 Heartbeat,
        /// The sender has given up on a rank, and the receiver is to do the same.
        12 Lost { peer: Peer },
        /// The sender makes no other call until the receiver has come to this meeting of survivors.
        13 Regrouping { meeting: Context },
        /// Follows `Regrouping`: the sender will not release this window before the meeting.
        14 Keeping { window: Context },
        /// The job is ended `by` a rank, and the receiver's process is to exit with `status`.
        15 Abort { by: Peer, status: u8 },
        /// The receiver may send this much more in tagged messages.
        16 Credit { amount: usize },
        /// The sender takes a rendezvous back, unless a receive has matched it.
        17 Recall { send: u64 },
        /// None had.
        18 Recalled { send: u64 },
        /// The sender has taken its memory back, and its keys to this window are dead.
        19 Revoked { window: Context },
        /// The communicator is revoked. The receiver passes that on, since the sender may die first.
        20 Void { communicator: u64 },
        /// The address `of` one rank, to be passed on `to` another. Each `attempt` takes a different way.
        21 Address { errand: Errand, attempt: u8, of: Peer, to: Peer, address: &'a [u8] },
        /// The sender has a worker at this address, which is going to call.
        22 Worker { number: u8, address: &'a [u8] },
        /// The sender has met that worker, and has this address itself.
        23 Welcome { number: u8, address: &'a [u8] },
    }
}

tagged! {
    /// Why an address travels.
    enum Errand {
        /// Its owner wants the receiver's.
        1 Ask,
        /// Its owner has the receiver's.
        2 Answer,
        /// A third rank speaks for the owner, which may not have the receiver's.
        3 Hint,
    }
}

tagged! {
    /// A target applies the commands of one origin, and answers them, in order.
    enum Command<'a> {
        1 Put { runs: Runs<'a>, data: &'a [u8] },
        2 Get { runs: Runs<'a> },
        3 Accumulate { reduction: Reduction, fetch: bool, runs: Runs<'a>, data: &'a [u8] },
        /// `values` is the expected value and then the new one.
        4 CompareSwap { offset: isize, values: &'a [u8] },
        5 Notify { counter: Counter },
        6 Flush,
        /// Answered when granted. Later commands of the origin wait until then. A `seated` origin
        /// maps the lock word, and will release the lock there.
        /// One that `yields` writes only by `Commit`, and loses the lock if it stalls.
        7 Lock { kind: LockKind, seated: bool, yields: bool },
        8 Unlock,
        /// The first three again, for one block.
        9 PutBlock { offset: isize, data: &'a [u8] },
        10 GetBlock { offset: isize, len: u16 },
        11 AccumulateBlock { reduction: Reduction, fetch: bool, offset: isize, data: &'a [u8] },
        /// Sets memory aside for a write that is applied whole or not at all.
        12 Stage { offset: isize, len: usize },
        /// The next bytes of that write.
        13 Append { data: &'a [u8] },
        14 Commit,
        /// For the program that owns a named window.
        15 Notice { data: &'a [u8] },
    }
}

tagged! {
    enum Signal<'a> {
        /// To the oldest command that expects one.
        1 Answer { data: &'a [u8] },
        /// A command failed. If it `answers`, this stands in for the answer.
        2 Refused { answers: bool, refusal: Refusal },
        /// A neighbour released the lock word while others were queued.
        3 LockFreed,
        /// From the sender, which has this `rank` in the window.
        4 Sync { counter: SyncCounter, rank: u32 },
        /// The sender would rather be refused the lock than wait any longer.
        5 Withdraw,
        /// For the key to the attachment that holds this address. A neighbour's is never recalled.
        6 AskKey { offset: isize, is_neighbour: bool },
        /// The answer. The key is empty if there is none.
        7 Key { start: usize, len: usize, key: &'a [u8] },
        /// The attachment that starts here is being detached.
        8 RecallKey { start: usize },
        /// The sender has done with its key.
        9 KeyReturned { start: usize },
        /// A guest asks for the lock, under a number, and goes on with its other commands.
        10 Claim { claim: u32, kind: LockKind },
        /// It has the lock. If it `is_torn`, a writer was lost and none has had the lock since.
        11 Granted { claim: u32, is_torn: bool },
        12 Denied { claim: u32, refusal: Refusal },
        /// The guest shares the lock already, and others wait. It is to release it before it asks again.
        13 Contended { claim: u32 },
        14 Unclaim,
        /// The guest gives up its claim, and has not used the lock if that was granted.
        15 Retract,
        /// What a guest has done so far.
        16 Report { figures: &'a [u8] },
        /// The claim waits behind another.
        17 Queued { claim: u32 },
        /// For the key to all of a window, over verbs or else over TCP. `Key` answers it.
        18 AskWindowKey { is_for_verbs: bool },
        19 Lease { message: Lease },
    }
}

tagged! {
    /// About the read lease of a window.
    enum Lease {
        /// To the parent: the root is to start this wave.
        1 Request { wave: u32 },
        /// To each child: take the lease, or give it back if it is granted.
        2 Question,
        /// For the sender and all below it.
        3 Answer { agrees: bool },
        4 Outcome { all_agree: bool },
        /// A member is gone, so there are no more waves.
        5 Broken,
        /// After that, from a member whose writer waits.
        6 Recall,
        /// The sender is in no epoch under the lease, and opens none.
        7 Returned,
    }
}

tagged! {
    enum Refusal {
        1 OutOfRange { offset: isize, len: usize },
        2 NoWindow,
        /// The lock is granted, but its last holder never released it.
        3 Abandoned { by: Peer },
        /// The lock is not granted, so nothing is served until the origin unlocks.
        4 Locked { by: Peer, is_frozen: bool },
        /// A frozen neighbour is in the middle of an atomic update.
        5 Guarded { by: Peer },
        /// As `Locked`, and the holder's program has ended.
        6 Forsaken { by: Peer },
        /// The origin had promised to yield the lock, and has stalled while others waited.
        7 Overtaken,
        8 NoRoom { len: usize },
        /// The origin has not staged what it appends or commits.
        9 Unstaged,
        /// The window takes no notifications.
        10 Deaf,
        /// It holds as many as it can.
        11 Unread,
        /// As `Locked`, by the read lease.
        12 Leased,
    }
}

impl<'a> Message<'a> {
    /// The tags of the commonest kinds.
    pub const COMMAND: u8 = 1;
    pub const SIGNAL: u8 = 2;
    pub const EAGER: u8 = 3;

    /// The message in `bytes`, unless it is malformed.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        bytes.split_first().and_then(|(&tag, rest)| Self::parse_as(tag, rest))
    }

    /// The same, for the bytes after its `tag`.
    #[inline(always)]
    pub fn parse_as(tag: u8, mut rest: &'a [u8]) -> Option<Self> {
        let message = Self::decode_as(tag, &mut rest).filter(|_| rest.is_empty())?;
        match message {
            Self::Command { command, .. } if !command.is_consistent() => None,
            _ => Some(message),
        }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        let mut len = 0;
        self.encode(&mut len);
        len
    }

    /// Writes the message at the start of `out`. The rest, which is returned, extends its data.
    #[inline(always)]
    pub fn write_to<'b>(&self, mut out: &'b mut [u8]) -> &'b mut [u8] {
        self.encode(&mut out);
        out
    }
}

impl Signal<'_> {
    /// Whether it is handled in the same way after the window has gone.
    #[inline(always)]
    pub fn needs_no_window(&self) -> bool {
        matches!(
            self,
            Self::AskKey { .. }
                | Self::AskWindowKey { .. }
                | Self::Key { .. }
                | Self::RecallKey { .. }
        )
    }
}

impl Command<'_> {
    #[inline(always)]
    pub fn expects_answer(&self) -> bool {
        match self {
            Self::Get { .. } | Self::GetBlock { .. } | Self::CompareSwap { .. } => true,
            Self::Flush | Self::Lock { .. } | Self::Stage { .. } | Self::Commit => true,
            Self::Notice { .. } => true,
            Self::Append { .. } => false,
            Self::Accumulate { fetch, .. } | Self::AccumulateBlock { fetch, .. } => *fetch,
            Self::Put { .. } | Self::PutBlock { .. } | Self::Notify { .. } | Self::Unlock => false,
        }
    }

    #[inline]
    pub fn writes(&self) -> bool {
        match self {
            Self::Get { .. } | Self::GetBlock { .. } => false,
            Self::Flush | Self::Lock { .. } | Self::Unlock | Self::Notice { .. } => false,
            Self::Accumulate { reduction, .. } => reduction.op() != Op::NoOp,
            Self::Put { .. } | Self::PutBlock { .. } | Self::AccumulateBlock { .. } => true,
            Self::CompareSwap { .. } | Self::Notify { .. } => true,
            Self::Stage { .. } | Self::Append { .. } | Self::Commit => true,
        }
    }

    #[inline(always)]
    fn is_consistent(&self) -> bool {
        match *self {
            Self::AccumulateBlock { reduction, data, .. } => {
                reduction.op() != Op::NoOp && data.len().is_multiple_of(reduction.scalar().size())
            }
            Self::Notice { data } => data.len() <= MAX_NOTIFICATION,
            Self::Put { runs, data } => runs.size() == data.len(),
            Self::Accumulate { reduction, runs, data, .. } => {
                let operand = if reduction.op() == Op::NoOp { 0 } else { runs.size() };
                runs.size().is_multiple_of(reduction.scalar().size()) && data.len() == operand
            }
            Self::CompareSwap { values, .. } => {
                values.len().is_multiple_of(2)
                    && (1..=Scalar::MAX_SIZE).contains(&(values.len() / 2))
            }
            _ => true,
        }
    }
}
