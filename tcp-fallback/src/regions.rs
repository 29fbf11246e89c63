//! The memory that peers may reach, and the check that guards it.

use bytemuck::{Pod, Zeroable};
use farwin_engine::Result;
use farwin_engine::auth::{self, Nonce};
use farwin_engine::transport::{Access, Region, RegionId, RemoteKey, Span};
use rustc_hash::FxHashMap;
use subtle::ConstantTimeEq;

/// The number is never used twice, and the secret cannot be guessed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    number: [u8; 8],
    secret: Nonce,
}

impl Key {
    pub fn decode(key: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(key).ok()
    }
}

/// Why a peer may not touch what it named.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("it used a key that is unknown or has been freed")]
    Key,
    #[error("it tried to write memory that it may only read")]
    ReadOnly,
    #[error("it asked for {len} bytes at offset {offset} of a region of {size} bytes")]
    Range { offset: u64, len: u64, size: usize },
}

#[derive(Default)]
pub struct Regions {
    exposed: FxHashMap<RegionId, (Nonce, Span, Access)>,
    issued: u64,
}

impl Regions {
    pub fn add(&mut self, memory: Span, access: Access) -> Result<Region> {
        self.issued += 1;
        let id = RegionId(self.issued);
        let key = match access {
            // A socket takes any memory as it is.
            Access::Local => RemoteKey::default(),
            Access::Remote | Access::RemoteRead => {
                let key = Key { number: id.0.to_le_bytes(), secret: auth::nonce()? };
                self.exposed.insert(id, (key.secret, memory, access));
                RemoteKey(bytemuck::bytes_of(&key).to_vec())
            }
        };
        Ok(Region { id, key })
    }

    /// Says whether peers could reach the region.
    pub fn remove(&mut self, id: RegionId) -> bool {
        self.exposed.remove(&id).is_some()
    }

    /// The bytes that a peer has named, which are valid until their region is removed.
    pub fn resolve(
        &self,
        key: Key,
        offset: u64,
        len: u64,
        wanted: Access,
    ) -> Result<(RegionId, Span), Denial> {
        let id = RegionId(u64::from_le_bytes(key.number));
        let (secret, memory, granted) = self.exposed.get(&id).ok_or(Denial::Key)?;
        if !bool::from(u128::from_ne_bytes(*secret).ct_eq(&u128::from_ne_bytes(key.secret))) {
            return Err(Denial::Key);
        }
        if (wanted, *granted) == (Access::Remote, Access::RemoteRead) {
            return Err(Denial::ReadOnly);
        }
        if offset.checked_add(len).is_none_or(|end| end > memory.len as u64) {
            return Err(Denial::Range { offset, len, size: memory.len });
        }
        Ok((id, Span { len: len as usize, ..memory.after(offset as usize) }))
    }
}
