//! Memory on NVIDIA GPUs: finding out whether a buffer is there, and copying to and from it.
//!
//! The driver is loaded at run time, and only a program's own use of CUDA initialises it.

mod allocation;
mod driver;
mod ipc;
mod order;
mod stage;
mod survey;

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

pub use allocation::{GpuMemory, KINDS_HINT};
use cudarc::driver::sys::{self, CUcontext, CUfunction, CUpointer_attribute as Attribute};
pub use ipc::{Handle, Mappable, Mapping};
pub use order::{CudaStream, Event};
use parking_lot::Mutex;
pub use stage::{Move, Stage};
pub use survey::{Card, Survey};

use self::driver::{Current, call};
use crate::fork::PerProcess;
use crate::transport::Span;
use crate::{Result, ensure, error};

static HAS_DRIVER: AtomicBool = AtomicBool::new(false);
static KNOWN: PerProcess<Mutex<Known>> = PerProcess::new();

/// A GPU, as one CUDA context has it. It lasts as long as the process.
pub struct Gpu {
    context: CUcontext,
    /// Unlike its address, this tells a context from one that has replaced it.
    id: u64,
    ordinal: u32,
    kernel: CUfunction,
    spare: Mutex<Vec<stage::Parts>>,
}

// SAFETY: the driver lets any thread use a context and its functions.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

#[derive(Default)]
struct Known {
    all: Vec<&'static Gpu>,
    /// The primary contexts that this process has retained, by ordinal.
    primary: Vec<(i32, usize)>,
}

/// Has buffers checked from now on, if this host has a driver. A program may first use CUDA at any time.
pub fn load_driver() -> bool {
    find_driver(libc::RTLD_LAZY)
}

/// Has buffers checked from now on if the program has loaded the driver by itself, and says whether it has.
pub fn notice_driver() -> bool {
    static LOADED: AtomicU64 = AtomicU64::new(0);
    unsafe extern "C" fn count(
        first: *mut libc::dl_phdr_info,
        _: usize,
        out: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader gives a description, and `out` is the variable below.
        unsafe { out.cast::<u64>().write((*first).dlpi_adds) };
        1
    }
    // Looking searches the library path, so it is repeated only once some library has been loaded.
    let mut loaded = 0u64;
    // SAFETY: the function writes only that variable.
    unsafe { libc::dl_iterate_phdr(Some(count), (&raw mut loaded).cast()) };
    if LOADED.load(Acquire) != loaded {
        find_driver(libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        LOADED.store(loaded, Release);
    }
    has_driver()
}

fn find_driver(flags: c_int) -> bool {
    // SAFETY: the name ends in a zero, and loading the driver starts nothing.
    if !has_driver() && !unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), flags) }.is_null() {
        // cudarc prefers `libcuda.so`, which is a stub if the toolkit's folder of those is on the path.
        match driver::version() {
            Ok(_) => HAS_DRIVER.store(true, Relaxed),
            Err(cause) => tracing::warn!(%cause, "GPU memory cannot be used"),
        }
    }
    has_driver()
}

/// Whether NVIDIA's driver has been found. Without it, nothing is on a GPU.
#[inline(always)]
pub fn has_driver() -> bool {
    HAS_DRIVER.load(Relaxed)
}

/// Whether the processor must keep away from this byte. Managed memory counts too.
#[inline(always)]
pub fn is_on_gpu(address: *const u8) -> bool {
    #[cold]
    #[inline(never)]
    fn ask(address: *const u8) -> bool {
        // SAFETY: that attribute is an `unsigned int`.
        let kind: u32 = unsafe { attribute(Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) };
        kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32
    }
    has_driver() && ask(address)
}

/// It is the default if the driver does not know the address, or has not been initialised.
///
/// # Safety
///
/// The attribute's value is a `T`.
unsafe fn attribute<T: Default>(mut which: Attribute, address: *const u8) -> T {
    let mut value = T::default();
    let mut place = (&raw mut value).cast();
    // SAFETY: the caller's promise.
    unsafe { sys::cuPointerGetAttributes(1, &raw mut which, &raw mut place, address as u64) };
    value
}

impl Gpu {
    /// The one that has all of `memory`, or none if that starts on the host.
    pub fn holding(Span { start, len }: Span) -> Result<Option<&'static Self>> {
        if len == 0 || !is_on_gpu(start) {
            return Ok(None);
        }
        ensure!(
            is_on_gpu(start.wrapping_add(len - 1)),
            Buffer,
            "{len} bytes at {start:?} start on a GPU, and end outside its memory"
        );
        // SAFETY: the first is a pointer, and the second an `int`.
        let (context, ordinal): (CUcontext, _) = unsafe {
            (
                attribute(Attribute::CU_POINTER_ATTRIBUTE_CONTEXT, start),
                attribute(Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, start),
            )
        };
        // Memory from a pool or from `cuMemMap` belongs to no context.
        if context.is_null() { Self::primary(ordinal) } else { Self::of(context) }.map(Some)
    }

    /// The one that this thread has chosen, if it has.
    pub fn current() -> Option<&'static Self> {
        let mut context = null_mut();
        // SAFETY: it writes one pointer.
        has_driver().then(|| unsafe { sys::cuCtxGetCurrent(&raw mut context) });
        (!context.is_null()).then(|| Self::of(context).ok())?
    }

    /// The one that this thread has chosen, or else the first, as in CUDA's runtime.
    pub fn current_or_first() -> Result<&'static Self> {
        driver::initialise()?;
        Self::current().map_or_else(|| Self::primary(0), Ok)
    }

    /// Its number among those that this process sees.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }

    pub fn is(&self, other: &Self) -> bool {
        self.id == other.id
    }

    /// Has `cudaMemcpy` on this allocation return only once it is done, which programs
    /// take for granted when they hand the buffer to MPI. The first call waits for those already made.
    pub(crate) fn make_synchronous(&self, address: *const u8) -> Result<()> {
        const WHICH: Attribute = Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        // SAFETY: that attribute fits an `unsigned int`.
        unsafe {
            if attribute::<u32>(WHICH, address) == 0 {
                let (_current, yes) = (self.enter()?, 1u32);
                // Memory that belongs to no context has no such attribute.
                sys::cuPointerSetAttribute((&raw const yes).cast(), WHICH, address as u64);
            }
        }
        Ok(())
    }

    fn enter(&self) -> Result<Current> {
        Current::push(self.context)
    }

    fn primary(ordinal: i32) -> Result<&'static Self> {
        let mut known = KNOWN.get().lock();
        let context = match known.primary.iter().find(|&&(it, _)| it == ordinal) {
            Some(&(_, context)) => context as CUcontext,
            None => {
                let (mut device, mut context) = (0, null_mut());
                // SAFETY: each call writes one value.
                unsafe {
                    call!(cuDeviceGet(&raw mut device, ordinal))?;
                    call!(cuDevicePrimaryCtxRetain(&raw mut context, device))?;
                }
                known.primary.push((ordinal, context as usize));
                context
            }
        };
        drop(known);
        Self::of(context)
    }

    fn of(context: CUcontext) -> Result<&'static Self> {
        let (mut known, mut id) = (KNOWN.get().lock(), 0);
        // SAFETY: the driver has given the context, and is new enough to have this call.
        unsafe { call!(cuCtxGetId(context, &raw mut id)) }?;
        if let Some(gpu) = known.all.iter().find(|gpu| gpu.id == id) {
            return Ok(gpu);
        }
        let (_current, mut device) = (Current::push(context)?, 0);
        // SAFETY: it writes one value.
        unsafe { call!(cuCtxGetDevice(&raw mut device)) }?;
        let ordinal = device.try_into().map_err(|_| error!(Other, "a GPU has no number"))?;
        let (kernel, spare) = (stage::load_kernel()?, Mutex::default());
        let gpu = Box::leak(Box::new(Self { context, id, ordinal, kernel, spare }));
        known.all.push(gpu);
        Ok(gpu)
    }
}
