//! What can be measured.

use clap::ValueEnum;

pub const WORD: usize = size_of::<u64>();
const LARGEST: usize = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Operation {
    Put,
    Get,
    Accumulate,
    FetchAdd,
    CompareSwap,
    /// A fetch-and-add by the adapter, on verbs only
    NicFetchAdd,
    /// An exclusive lock, a put and an unlock
    LockEpoch,
    /// A put and a fence
    FenceEpoch,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Memory {
    /// The window allocates it
    Allocate,
    /// The window is created over memory from alloc_mem
    AllocMem,
    /// The window is created over ordinary memory, and so are the buffers
    Heap,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub operation: Operation,
    pub bytes: usize,
    pub memory: Memory,
}

impl Operation {
    pub fn is_sized(self) -> bool {
        matches!(self, Self::Put | Self::Get | Self::Accumulate)
    }
}

impl Case {
    pub fn all(
        operations: &[Operation],
        sizes: &[usize],
        memories: &[Memory],
        has_nic_atomics: bool,
    ) -> Vec<Self> {
        let is_wanted = |operation: &&Operation| match operations {
            [] => **operation != Operation::NicFetchAdd || has_nic_atomics,
            named => named.contains(operation),
        };
        let mut cases = Vec::new();
        for &operation in Operation::value_variants().iter().filter(is_wanted) {
            for &bytes in if operation.is_sized() { sizes } else { &[WORD] } {
                cases.extend(memories.iter().map(|&memory| Self { operation, bytes, memory }));
            }
        }
        cases
    }
}

/// As it is typed on the command line.
pub fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

pub fn size(text: &str) -> Result<usize, String> {
    match crate::size::parse(text)? {
        size @ WORD..=LARGEST if size.is_multiple_of(WORD) => Ok(size),
        size => Err(format!("{size} bytes is not a multiple of {WORD} from {WORD} to 1 GiB")),
    }
}
