//! Data representations, by name.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use farwin::raw::{self, Basic, Conversion, Direction, Representation};
use parking_lot::Mutex;

use crate::abi::*;
use crate::arguments::Integer;
use crate::error::Result;

/// `MPI_Datarep_extent_function`.
pub type ExtentFunction = unsafe extern "C" fn(DatatypeHandle, *mut isize, *mut c_void) -> i32;

/// `MPI_Datarep_conversion_function`, with a count of type `Count`.
pub type ConversionFunction<Count> =
    unsafe extern "C" fn(*mut u8, DatatypeHandle, Count, *mut u8, i64, *mut c_void) -> i32;

static REGISTERED: Mutex<BTreeMap<Vec<u8>, Representation>> = Mutex::new(BTreeMap::new());

/// The program's functions, each called in its language's way. Both give an error code.
pub struct Callbacks<E, C> {
    pub extent: E,
    /// It gives no code if there is no conversion that way.
    pub convert: C,
}

/// The arguments of a conversion function. The count fits an `int`.
pub struct Batch {
    pub memory: *mut u8,
    pub datatype: DatatypeHandle,
    pub count: usize,
    pub stored: *mut u8,
    pub position: i64,
}

pub fn register_datarep<Count: Integer>(
    name: &[u8],
    read: Option<ConversionFunction<Count>>,
    write: Option<ConversionFunction<Count>>,
    extent: Option<ExtentFunction>,
    state: *mut c_void,
) -> Result {
    let (function, state) = (required(extent)?, state.expose_provenance());
    let state = move || std::ptr::with_exposed_provenance_mut(state);
    // SAFETY: the program's promise.
    let extent = move |datatype, extent: &mut isize| unsafe { function(datatype, extent, state()) };
    let convert = move |direction, Batch { memory, datatype, count, stored, position }| {
        let function = if direction == Direction::Read { read } else { write }?;
        // SAFETY: the program's promise, and the caller gives the elements.
        Some(unsafe {
            function(memory, datatype, Count::or_undefined(count), stored, position, state())
        })
    };
    register(name, Callbacks { extent, convert })
}

pub fn required<F>(extent: Option<F>) -> Result<F> {
    extent.ok_or_else(|| error!(MPI_ERR_ARG, "dtype_file_extent_fn is a null pointer"))
}

pub fn register(name: &[u8], conversion: impl Conversion + 'static) -> Result {
    let (len, mut registered) = (name.len(), REGISTERED.lock());
    ensure!(
        (1..MPI_MAX_DATAREP_STRING as usize).contains(&len),
        MPI_ERR_ARG,
        "datarep has {len} characters, but must have some, and fewer than {MPI_MAX_DATAREP_STRING}"
    );
    ensure!(
        predefined(name).is_none() && !registered.contains_key(name),
        MPI_ERR_DUP_DATAREP,
        "the data representation \"{}\" exists already",
        name.escape_ascii()
    );
    registered.insert(name.into(), Representation::User(Arc::new(conversion)));
    Ok(())
}

pub(super) fn find(name: &[u8]) -> Result<Representation> {
    predefined(name).or_else(|| REGISTERED.lock().get(name).cloned()).ok_or_else(|| {
        error!(MPI_ERR_UNSUPPORTED_DATAREP, "no data representation is \"{}\"", name.escape_ascii())
    })
}

/// Programs spell these in capitals too.
fn predefined(name: &[u8]) -> Option<Representation> {
    match &name.to_ascii_lowercase()[..] {
        b"native" | b"internal" => Some(Representation::Native),
        b"external32" => Some(Representation::External32),
        _ => None,
    }
}

impl<E, C> Conversion for Callbacks<E, C>
where
    E: Fn(DatatypeHandle, &mut isize) -> i32 + Send + Sync,
    C: Fn(Direction, Batch) -> Option<i32> + Send + Sync,
{
    fn size_of(&self, basic: Basic) -> raw::Result<usize> {
        let mut extent = 0;
        succeeded("extent", (self.extent)(DatatypeHandle(basic.name()), &mut extent))?;
        Ok(extent.natural(MPI_ERR_CONVERSION, "the extent in the file")?)
    }

    unsafe fn convert(
        &self,
        direction: Direction,
        memory: *mut u8,
        name: usize,
        elements: Range<usize>,
        stored: &mut [u8],
    ) -> raw::Result<bool> {
        let (datatype, stored) = (DatatypeHandle(name), stored.as_mut_ptr());
        let (count, position) = (elements.len(), elements.start as i64);
        let code = (self.convert)(direction, Batch { memory, datatype, count, stored, position });
        Ok(code.map(|code| succeeded("conversion", code)).transpose()?.is_some())
    }
}

fn succeeded(function: &str, code: i32) -> Result {
    ensure!(
        code == MPI_SUCCESS,
        MPI_ERR_CONVERSION,
        "the {function} function gave the code {code}"
    );
    Ok(())
}
