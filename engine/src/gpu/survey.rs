//! What GPUs a host has, for people.

use std::ffi::CStr;

use super::driver::{self, call};
use crate::Result;

pub struct Survey {
    /// The newest CUDA that the driver supports, such as `13.0`.
    pub cuda: String,
    pub cards: Vec<Card>,
}

pub struct Card {
    pub name: String,
    pub memory: u64,
}

impl Survey {
    /// There is none without a driver. This initialises the driver, and makes no context.
    pub fn take() -> Option<Result<Self>> {
        super::load_driver().then(|| {
            driver::initialise()?;
            let (version, mut count) = (driver::version()?, 0);
            // SAFETY: it writes one value.
            unsafe { call!(cuDeviceGetCount(&raw mut count)) }?;
            let cuda = format!("{}.{}", version / 1000, version % 1000 / 10);
            Ok(Self { cuda, cards: (0..count).map(Card::numbered).collect::<Result<_>>()? })
        })
    }
}

impl Card {
    fn numbered(ordinal: i32) -> Result<Self> {
        let (mut device, mut name, mut memory) = (0, [0u8; 256], 0);
        // SAFETY: each call writes one value, and the name leaves its last zero.
        unsafe {
            call!(cuDeviceGet(&raw mut device, ordinal))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
            call!(cuDeviceTotalMem_v2(&raw mut memory, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into();
        Ok(Self { name, memory: memory as u64 })
    }
}
