//! Random datatypes, each with the list of elements that it should mean.

use std::rc::Rc;

use farwin::{ArrayOrder, Datatype, Dimension};
use fastrand::Rng;

const ELEMENT: isize = size_of::<i64>() as isize;

/// Every offset lies in `0..extent`, and none is repeated.
#[derive(Clone)]
pub struct Pattern {
    pub datatype: Rc<Datatype>,
    pub offsets: Rc<[usize]>,
    pub extent: usize,
}

impl Pattern {
    pub fn dense(len: usize) -> Self {
        Self::new(Datatype::of::<i64>().contiguous(len), (0..len).collect(), len)
    }

    /// A pattern of exactly `len` elements, nested up to `depth` deep.
    pub fn random(random: &mut Rng, len: usize, depth: u32) -> Self {
        if depth == 0 || len < 2 || random.u8(..4) == 0 {
            return Self::dense(len);
        }
        if random.u8(..5) == 0 {
            return Self::structure(random, len, depth);
        }
        let count = divisor(random, len);
        let block = divisor(random, len / count);
        let part = Self::random(random, len / count / block, depth - 1);
        let (of, gap) = (&part.datatype, random.usize(..3));
        let (stride, forwards) = (block + gap, (0..count).collect::<Vec<_>>());
        let span = (count - 1) * stride + block;
        let blocks = |order: &[usize], first| -> Vec<_> {
            order
                .iter()
                .flat_map(|index| (0..block).map(move |copy| first + index * stride + copy))
                .collect()
        };
        let (datatype, copies, extent) = match random.u8(..4) {
            0 => (of.vector(count, block, stride as isize), blocks(&forwards, 0), span),
            1 => {
                let mut order = forwards;
                random.shuffle(&mut order);
                let listed = order.iter().map(|index| ((index * stride) as isize, block));
                (of.indexed(listed), blocks(&order, 0), span)
            }
            2 => {
                let rows = Dimension { size: count + 1, start: 1, len: count };
                let columns = Dimension { size: stride, start: gap, len: block };
                let datatype = match random.bool() {
                    true => of.subarray(&[rows, columns], ArrayOrder::RowMajor),
                    false => of.subarray(&[columns, rows], ArrayOrder::ColumnMajor),
                };
                (datatype, blocks(&forwards, stride + gap), (count + 1) * stride)
            }
            // Interleaved columns, whose extent is less than their span.
            _ => {
                let column = of
                    .vector(block, 1, count as isize)
                    .and_then(|column| column.resized(0, of.extent()));
                let all = column.and_then(|column| {
                    column.contiguous(count)?.resized(0, (count * block) as isize * of.extent())
                });
                (
                    all,
                    (0..count).flat_map(|x| (0..block).map(move |y| y * count + x)).collect(),
                    count * block,
                )
            }
        };
        Self::new(
            datatype,
            copies.into_iter().flat_map(|copy| part.at(copy * part.extent)).collect(),
            extent * part.extent,
        )
    }

    /// The offsets, counted from `start`.
    pub fn at(&self, start: usize) -> impl Iterator<Item = usize> {
        self.offsets.iter().map(move |offset| start + offset)
    }

    /// Two fields, of which the first lies behind the second.
    fn structure(random: &mut Rng, len: usize, depth: u32) -> Self {
        let split = random.usize(1..len);
        let [first, second] = [split, len - split].map(|len| Self::random(random, len, depth - 1));
        let start = second.extent + random.usize(..3);
        let extent = start + first.extent;
        let fields = [(start as isize * ELEMENT, 1, &*first.datatype), (0, 1, &*second.datatype)];
        let datatype =
            Datatype::structure(fields).and_then(|both| both.resized(0, extent as isize * ELEMENT));
        Self::new(datatype, first.at(start).chain(second.at(0)).collect(), extent)
    }

    fn new(datatype: farwin::Result<Datatype>, offsets: Vec<usize>, extent: usize) -> Self {
        let datatype = datatype.unwrap();
        assert_eq!(
            (datatype.size(), datatype.extent()),
            (offsets.len() * ELEMENT as usize, extent as isize * ELEMENT)
        );
        Self { datatype: datatype.into(), offsets: offsets.into(), extent }
    }
}

fn divisor(random: &mut Rng, of: usize) -> usize {
    let divisors: Vec<_> = (1..=of).filter(|&divisor| of.is_multiple_of(divisor)).collect();
    divisors[random.usize(..divisors.len())]
}
