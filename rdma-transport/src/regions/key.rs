//! The remote key of a region: where it is, and the rkey of each of its registrations.

use bytemuck::{Pod, Zeroable};
use farwin_engine::transport::RemoteKey;

/// How a region is cut into registrations. Cuts fall on multiples of 8, so none splits an atomic.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub start: u64,
    pub len: u64,
    /// The distance between cuts, a multiple of 8.
    pub stride: u64,
}

impl Layout {
    /// Which registration holds the byte at `offset`, and how many bytes it has from there on.
    pub fn segment(self, offset: u64) -> Option<(u64, u64)> {
        let left = self.len.checked_sub(offset).filter(|&left| left > 0)?;
        let position = offset.checked_add(self.start % 8)?;
        let index = position.checked_div(self.stride)?;
        Some((index, left.min(self.stride - position % self.stride)))
    }

    pub fn key(self, rkeys: &[u32]) -> RemoteKey {
        RemoteKey([bytemuck::bytes_of(&self), bytemuck::cast_slice(rkeys)].concat())
    }
}

/// A place in a peer's memory, as a request names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Target {
    pub address: u64,
    pub rkey: u32,
}

/// The place at `offset` and how many bytes its rkey reaches, unless `key` is malformed or ends
/// before `offset`.
#[inline]
pub fn locate(key: &[u8], offset: u64) -> Option<(Target, usize)> {
    let (layout, rkeys) = key.split_at_checked(size_of::<Layout>())?;
    let layout: Layout = bytemuck::pod_read_unaligned(layout);
    let (index, reach) = layout.segment(offset)?;
    let rkey = u32::from_ne_bytes(*rkeys.as_chunks().0.get(index as usize)?);
    Some((Target { address: layout.start.checked_add(offset)?, rkey }, reach as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_on_aligned_addresses_even_in_an_unaligned_region() {
        let key = Layout { start: 1003, len: 40, stride: 16 }.key(&[7, 8, 9]);
        let at = |address, rkey, reach| Some((Target { address, rkey }, reach));
        assert_eq!(locate(&key.0, 0), at(1003, 7, 13));
        assert_eq!(locate(&key.0, 13), at(1016, 8, 16));
        assert_eq!(locate(&key.0, 39), at(1042, 9, 1));
        assert_eq!(locate(&key.0, 40), None);
    }

    #[test]
    fn a_malformed_key_locates_nothing() {
        for key in [
            RemoteKey::default(),
            RemoteKey(vec![1; 23]),
            Layout { start: 0, len: 64, stride: 0 }.key(&[1]),
            Layout { start: 0, len: 64, stride: 8 }.key(&[1]),
            Layout { start: u64::MAX, len: u64::MAX, stride: u64::MAX }.key(&[1]),
        ] {
            assert_eq!(locate(&key.0, 8), None);
            assert_eq!(locate(&key.0, u64::MAX - 1), None);
        }
    }
}
