//! Type signatures: the basic elements of a datatype in order, wherever they lie.

use std::sync::Arc;

use super::Scalar;
use super::external::Format;
use crate::{Result, error};

/// A predefined type that has no parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Basic {
    name: usize,
    pub(super) format: Format,
    /// How many numbers it has: two if it is complex.
    pub(super) numbers: u8,
    /// The bytes of each number, in memory and in external32.
    pub(super) width: u8,
    pub(super) external_width: u8,
}

/// So many copies of a unit. It is as small as the datatype's description.
#[derive(Clone, Default)]
pub struct Signature(Option<(usize, Unit)>);

#[derive(Clone)]
enum Unit {
    Basic(Basic),
    List(Arc<List>),
}

/// At least two parts, none of them empty.
struct List {
    parts: Vec<(usize, Unit)>,
    /// How many elements it has of each type.
    census: Vec<(Basic, usize)>,
}

/// Walks copies of a signature as runs of elements of one type.
pub(super) struct Walk {
    run: Option<(Basic, usize)>,
    /// Each list that has been entered, how many of its copies are unfinished, and its next part.
    ancestors: Vec<(Arc<List>, usize, usize)>,
}

impl Basic {
    /// The type that the binding calls `name`. `scalar` is not a pair.
    pub fn new(name: usize, scalar: Scalar) -> Self {
        use Scalar::*;
        let format = match scalar {
            I8 | I16 | I32 | I64 | I128 => Format::Signed,
            Logical8 | Logical16 | Logical32 | Logical64 | Logical128 => Format::Logical,
            LongDouble | ComplexLongDouble if cfg!(target_arch = "x86_64") => Format::X87,
            _ => Format::Bits,
        };
        let is_complex =
            matches!(scalar, ComplexF32 | ComplexF64 | ComplexF128 | ComplexLongDouble);
        let numbers = 1 + u8::from(is_complex);
        let width = scalar.size() as u8 / numbers;
        Self { name, format, numbers, width, external_width: width }
    }

    /// A type of so many half-precision numbers.
    pub fn halves(name: usize, numbers: u8) -> Self {
        Self { name, format: Format::Bits, numbers, width: 2, external_width: 2 }
    }

    /// The same integer, of which external32 keeps only the low `size` bytes.
    #[must_use]
    pub fn narrowed(self, size: u8) -> Self {
        Self { external_width: size.min(self.width), ..self }
    }

    /// What the binding calls it.
    pub fn name(self) -> usize {
        self.name
    }

    /// Its bytes in memory.
    pub fn size(self) -> usize {
        usize::from(self.numbers * self.width)
    }

    /// Its bytes in external32.
    pub fn external_size(self) -> usize {
        usize::from(self.numbers * self.external_width)
    }
}

impl From<Basic> for Signature {
    fn from(basic: Basic) -> Self {
        Self(Some((1, Unit::Basic(basic))))
    }
}

impl Signature {
    /// So many copies of each signature, one after another. Their size fits the address space.
    pub fn joined(parts: impl IntoIterator<Item = (usize, Self)>) -> Self {
        let mut merged: Vec<(usize, Unit)> = Vec::new();
        for (copies, Self(part)) in parts {
            let Some((count, unit)) = part.filter(|_| copies > 0) else { continue };
            match merged.last_mut() {
                Some((before, last)) if last.is(&unit) => *before += copies * count,
                _ => merged.push((copies * count, unit)),
            }
        }
        if merged.len() <= 1 {
            return Self(merged.pop());
        }
        let mut census: Vec<(Basic, usize)> = Vec::new();
        for (basic, count) in merged.iter().flat_map(|(copies, unit)| unit.census(*copies)) {
            match census.iter_mut().find(|(known, _)| *known == basic) {
                Some((_, before)) => *before += count,
                None => census.push((basic, count)),
            }
        }
        Self(Some((1, Unit::List(Arc::new(List { parts: merged, census })))))
    }

    /// Each type that it has, and how many elements of that.
    pub fn census(&self) -> impl Iterator<Item = (Basic, usize)> {
        self.0.iter().flat_map(|(copies, unit)| unit.census(*copies))
    }

    /// How many elements the first `size` bytes of a series of copies are, if they end with one.
    pub fn elements_in(&self, size: usize) -> Option<usize> {
        self.measure(size, Basic::size, |_| 1)
    }

    /// The bytes of the first so many elements of a series of copies.
    pub fn size_of_elements(&self, elements: usize) -> Result<usize> {
        let size =
            if self.0.is_some() { self.measure(elements, |_| 1, Basic::size) } else { Some(0) };
        size.filter(|&size| size <= isize::MAX as usize)
            .ok_or_else(|| error!(Count, "{elements} elements exceed the address space"))
    }

    /// Weighs by `to` the elements that weigh `left` by `from`.
    fn measure(
        &self,
        mut left: usize,
        from: fn(Basic) -> usize,
        to: fn(Basic) -> usize,
    ) -> Option<usize> {
        let Some((_, root)) = &self.0 else { return (left == 0).then_some(0) };
        let (mut parts, mut total) = (&[(usize::MAX, root.clone())][..], 0usize);
        while let [(count, unit), rest @ ..] = parts
            && left > 0
        {
            let copies = (left / unit.weight(from)).min(*count);
            left -= copies * unit.weight(from);
            total = total.checked_add(copies.checked_mul(unit.weight(to))?)?;
            parts = match unit {
                _ if copies == *count => rest,
                Unit::List(list) => &list.parts,
                Unit::Basic(_) => &[],
            };
        }
        (left == 0).then_some(total)
    }

    /// Starts on `copies` of it, whose size has been checked.
    pub(super) fn walk(&self, copies: usize) -> Walk {
        let mut walk = Walk { run: None, ancestors: Vec::new() };
        if let Some((count, unit)) = self.0.as_ref().filter(|_| copies > 0) {
            walk.enter(copies * count, unit.clone());
        }
        walk
    }
}

impl Unit {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Basic(a), Self::Basic(b)) => a == b,
            (Self::List(a), Self::List(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }

    fn census(&self, copies: usize) -> impl Iterator<Item = (Basic, usize)> {
        let (only, several) = match self {
            Self::Basic(basic) => (Some((*basic, 1)), &[][..]),
            Self::List(list) => (None, &list.census[..]),
        };
        only.into_iter().chain(several.iter().copied()).map(move |(it, count)| (it, count * copies))
    }

    fn weight(&self, of: fn(Basic) -> usize) -> usize {
        self.census(1).map(|(basic, count)| of(basic) * count).sum()
    }
}

/// Contiguous structures nest without limit, so dropping one must not recurse.
impl Drop for List {
    fn drop(&mut self) {
        while let Some((_, unit)) = self.parts.pop() {
            if let Unit::List(list) = unit
                && let Some(mut last) = Arc::into_inner(list)
            {
                self.parts.append(&mut last.parts);
            }
        }
    }
}

impl Walk {
    /// The next run, of no more elements than `most` allows for its type. It is never empty.
    pub fn next(&mut self, most: impl FnOnce(Basic) -> usize) -> Option<(Basic, usize)> {
        let (basic, count) = loop {
            if let Some(run) = self.run {
                break run;
            }
            let (list, copies, next) = self.ancestors.last_mut()?;
            let (count, unit) = list.parts[*next].clone();
            *next = (*next + 1) % list.parts.len();
            *copies -= usize::from(*next == 0);
            if *copies == 0 {
                self.ancestors.pop();
            }
            self.enter(count, unit);
        };
        let taken = count.min(most(basic));
        self.run = (taken < count).then_some((basic, count - taken));
        (taken > 0).then_some((basic, taken))
    }

    fn enter(&mut self, count: usize, unit: Unit) {
        match unit {
            Unit::Basic(basic) => self.run = Some((basic, count)),
            Unit::List(list) => self.ancestors.push((list, count, 0)),
        }
    }
}
