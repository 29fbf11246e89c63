//! Ids on which ranks agree without a message, by hashing what they all know.
//!
//! Two of them are equal with a chance of 2^-62, which matters only if both are in use on one rank.

/// The top bits of every such id. Those of the world and of [`fresh_id`](crate::Member) differ.
const HASHED: u64 = 1 << 62;

/// What an id is for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Duplicate = 1,
    Group,
    Leaders,
}

/// The same on every rank that gives the same words.
pub(super) fn hashed_id(purpose: Purpose, words: impl IntoIterator<Item = u64>) -> u64 {
    let hash = words.into_iter().fold(mix(purpose as u64), |hash, word| mix(hash ^ word));
    HASHED | (hash % HASHED)
}

/// Its length comes first, so that what follows cannot be taken for a part of it.
pub(super) fn words_of(tag: &[u8]) -> impl Iterator<Item = u64> {
    std::iter::once(tag.len() as u64).chain(tag.iter().map(|&byte| byte.into()))
}

/// A step of SplitMix64, in which each bit of the input changes about half of the output.
fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}
