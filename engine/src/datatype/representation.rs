//! Data representations: how elements are stored in a file or a portable buffer.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::signature::Walk;
use super::{Basic, Buffer, Signature, Stream, external};
use crate::transport::Span;
use crate::{Result, ensure, error};

/// So many stored bytes are converted at a time, which stay in the second-level cache.
const BATCH: usize = 64 << 10;

/// How elements are stored.
#[derive(Clone)]
pub enum Representation {
    /// As in memory.
    Native,
    /// As MPI defines for all machines.
    External32,
    /// As the program says.
    User(Arc<dyn Conversion>),
}

/// Which way data moves, seen from the storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Into memory.
    Read,
    /// Out of memory.
    Write,
}

/// A representation that the program has defined.
pub trait Conversion: Send + Sync {
    /// The stored bytes of one element.
    fn size_of(&self, basic: Basic) -> Result<usize>;

    /// Converts some `elements` of the copies of the datatype `name` at `address`, to or from `stored`.
    /// Says whether there is a conversion that way. If not, the bytes move as they are.
    ///
    /// # Safety
    ///
    /// The elements are in memory that may be used that way, and `stored` has their stored size.
    unsafe fn convert(
        &self,
        direction: Direction,
        address: *mut u8,
        name: usize,
        elements: Range<usize>,
        stored: &mut [u8],
    ) -> Result<bool>;
}

/// A buffer whose elements are known.
#[derive(Clone, Copy)]
pub struct Typed<'a> {
    /// Where the data lies.
    pub buffer: Buffer<'a>,
    /// That of the program's datatype, of which the data is whole copies.
    pub signature: &'a Signature,
    /// What the binding calls that datatype, unless it does not describe the buffer's layout.
    pub name: Option<usize>,
}

/// A buffer as its stored bytes, which are read or written a piece at a time.
pub struct Encoded {
    memory: Stream,
    native_size: usize,
    size: usize,
    converter: Option<Box<Converter>>,
}

struct Converter {
    /// The program's conversion, with the buffer's address and the name of its datatype.
    user: Option<(Arc<dyn Conversion>, usize, usize)>,
    direction: Direction,
    walk: Walk,
    /// The stored size of each type.
    sizes: SmallVec<[(Basic, usize); 2]>,
    /// How many elements have been converted, and their bytes in memory.
    elements: usize,
    moved: usize,
    /// Stored bytes on their way, of which the first `taken` have left.
    stored: Vec<u8>,
    taken: usize,
    packed: Vec<u8>,
}

impl Representation {
    /// The stored bytes of `copies` of `signature`.
    pub fn size_of(&self, signature: &Signature, copies: usize) -> Result<usize> {
        let size = signature.census().try_fold(0usize, |total, (basic, count)| {
            self.element_size(basic).map(|size| total.saturating_add(size.saturating_mul(count)))
        })?;
        size.checked_mul(copies).filter(|&size| size <= isize::MAX as usize).ok_or_else(|| {
            error!(Count, "{copies} copies of a datatype of {size} bytes exceed the address space")
        })
    }

    fn element_size(&self, basic: Basic) -> Result<usize> {
        let size = match self {
            Self::Native => basic.size(),
            Self::External32 => basic.external_size(),
            Self::User(conversion) => conversion.size_of(basic)?,
        };
        ensure!(size > 0, Conversion, "the data representation gives an element no bytes");
        Ok(size)
    }
}

impl Encoded {
    /// One of no bytes.
    pub const fn empty() -> Self {
        Self { memory: Stream::empty(), native_size: 0, size: 0, converter: None }
    }

    /// It may outlive the buffer's datatype, unless the representation is the program's.
    ///
    /// # Safety
    ///
    /// Any thread may use the buffer in that `direction` while this is in use.
    pub unsafe fn new(
        data: Typed<'_>,
        representation: &Representation,
        direction: Direction,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let memory = unsafe { Stream::new(data.buffer) }?;
        let native_size = memory.left();
        let plain = Self { memory, native_size, size: native_size, converter: None };
        let user = match representation {
            _ if native_size == 0 => return Ok(plain),
            Representation::Native => return Ok(plain),
            Representation::External32 => None,
            Representation::User(conversion) => {
                let name = data.name.ok_or_else(|| {
                    error!(Conversion, "a conversion function cannot take a section with gaps")
                })?;
                Some((conversion.clone(), data.buffer.address.expose_provenance(), name))
            }
        };
        let copies = native_size / Representation::Native.size_of(data.signature, 1)?;
        let sized = |(basic, _)| representation.element_size(basic).map(|size| (basic, size));
        let converter = Converter {
            user,
            direction,
            walk: data.signature.walk(copies),
            sizes: data.signature.census().map(sized).collect::<Result<_>>()?,
            elements: 0,
            moved: 0,
            stored: Vec::new(),
            taken: 0,
            packed: Vec::new(),
        };
        let size = representation.size_of(data.signature, copies)?;
        Ok(Self { size, converter: Some(Box::new(converter)), ..plain })
    }

    /// The stored bytes of the whole buffer.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many bytes of memory have been read or written.
    pub fn moved(&self) -> usize {
        self.converter.as_ref().map_or(self.native_size - self.memory.left(), |it| it.moved)
    }

    /// The bytes that are left, if they lie in memory as they are stored.
    pub fn as_block(&self) -> Option<Span> {
        self.memory.as_block().filter(|_| self.converter.is_none())
    }

    /// Passes over `len` bytes of that block.
    pub fn skip(&mut self, len: usize) {
        self.memory.take_block(len);
    }

    /// Fills `out` with the next stored bytes, of which there are enough.
    pub fn read(&mut self, mut out: &mut [u8]) -> Result<()> {
        let Some(it) = &mut self.converter else {
            self.memory.read(out);
            return Ok(());
        };
        while !out.is_empty() {
            if it.taken == it.stored.len() {
                let largest = it.sizes.iter().map(|&(_, size)| size).max().unwrap_or(0);
                let room = out.len().min(BATCH).max(largest);
                it.stored = crate::memory::zeroed_bytes(room)?;
                let len = it.convert(&mut self.memory)?;
                ensure!(len > 0, Conversion, "the data representation has changed its sizes");
                it.stored.truncate(len);
                it.taken = 0;
            }
            let len = out.len().min(it.stored.len() - it.taken);
            out[..len].copy_from_slice(&it.stored[it.taken..][..len]);
            (out, it.taken) = (&mut out[len..], it.taken + len);
        }
        Ok(())
    }

    /// Takes the next stored bytes, for which there is room. An element reaches memory once it is whole.
    pub fn write(&mut self, data: &[u8]) -> Result<()> {
        let Some(it) = &mut self.converter else {
            self.memory.write(data);
            return Ok(());
        };
        for batch in data.chunks(BATCH) {
            it.stored.extend_from_slice(batch);
            let len = it.convert(&mut self.memory)?;
            it.stored.drain(..len);
        }
        Ok(())
    }
}

impl Converter {
    /// Converts as many elements as `stored` has, or has room for, and gives their stored size.
    fn convert(&mut self, memory: &mut Stream) -> Result<usize> {
        let size_of = |basic| self.sizes.iter().find(|it| it.0 == basic).map_or(1, |it| it.1);
        let (first, moved, mut len) = (self.elements, self.moved, 0);
        while let Some((basic, count)) =
            self.walk.next(|it| (self.stored.len() - len) / size_of(it))
        {
            let stored = &mut self.stored[len..][..count * size_of(basic)];
            if self.user.is_none() {
                self.packed.resize(count * basic.size(), 0);
                if self.direction == Direction::Write {
                    memory.read(&mut self.packed);
                    external::encode(basic, &self.packed, stored);
                } else {
                    external::decode(basic, stored, &mut self.packed);
                    memory.write(&self.packed);
                }
            }
            len += stored.len();
            self.elements += count;
            self.moved += count * basic.size();
        }
        if let Some((conversion, address, name)) = self.user.as_ref().filter(|_| len > 0) {
            let address = std::ptr::with_exposed_provenance_mut(*address);
            let (elements, stored) = (first..self.elements, &mut self.stored[..len]);
            // SAFETY: the promise made to `Encoded::new`, and the walk has counted the elements.
            if !unsafe { conversion.convert(self.direction, address, *name, elements, stored) }? {
                ensure!(
                    self.moved - moved == len,
                    Conversion,
                    "the data representation changes sizes, but has no conversion function"
                );
                match self.direction {
                    Direction::Write => memory.read(stored),
                    Direction::Read => memory.write(stored),
                }
            }
        }
        Ok(len)
    }
}
