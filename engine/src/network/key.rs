//! A region's key on a network: one key for each rail of its owner, each after its length.

use crate::transport::RemoteKey;

/// `parts` has each rail's slot and key.
pub fn join(parts: &[(usize, RemoteKey)]) -> RemoteKey {
    let slots = parts.iter().map(|(slot, _)| slot + 1).max().unwrap_or(0);
    let mut joined = Vec::new();
    for slot in 0..slots {
        let part = parts.iter().find(|(it, _)| *it == slot).map_or(&[][..], |(_, key)| &key.0);
        joined.extend((part.len() as u32).to_le_bytes());
        joined.extend(part);
    }
    RemoteKey(joined)
}

/// The key for one rail. It is empty if there is none, and the rail refuses that as malformed.
#[inline]
pub fn part(mut key: &[u8], mut slot: usize) -> &[u8] {
    while let Some((len, rest)) = key.split_first_chunk()
        && let Some((part, rest)) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)
    {
        let Some(next) = slot.checked_sub(1) else { return part };
        (key, slot) = (rest, next);
    }
    &[]
}
