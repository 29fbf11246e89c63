use fastrand::Rng;

use super::*;
use crate::ErrorClass;

const I32: Datatype = Datatype::scalar(Scalar::I32);
const F64: Datatype = Datatype::scalar(Scalar::F64);

/// The offset of every byte, in order, walked at most `step` bytes at a time.
fn walk(datatype: &Datatype, count: usize, step: usize) -> Vec<isize> {
    rest(Cursor::new(datatype, count, 0), step)
}

fn rest(mut cursor: Cursor<'_>, step: usize) -> Vec<isize> {
    std::iter::from_fn(|| cursor.next(step))
        .inspect(|run| assert!((1..=step).contains(&run.size())))
        .flat_map(|run| run.offsets().flat_map(move |start| start..start + run.len as isize))
        .collect()
}

fn copies(bytes: &[isize], offsets: impl Iterator<Item = isize>) -> Vec<isize> {
    offsets.flat_map(|offset| bytes.iter().map(move |byte| byte + offset)).collect()
}

/// A random type, with its bytes listed straight from the definition of each constructor.
fn random_type(rng: &mut Rng, depth: usize) -> (Datatype, Vec<isize>) {
    if depth == 0 {
        return match rng.choice([Scalar::I8, Scalar::F64, Scalar::PairF64I32, Scalar::PairI16I32]) {
            Some(Scalar::PairI16I32) | None => {
                (Datatype::scalar(Scalar::PairI16I32), vec![0, 1, 4, 5, 6, 7])
            }
            Some(scalar) => (Datatype::scalar(scalar), (0..scalar.size() as isize).collect()),
        };
    }
    let (child, bytes) = random_type(rng, depth - 1);
    let extent = child.extent();
    let (count, block, stride) = (rng.isize(0..4), rng.isize(0..4), rng.isize(-4..5));
    match rng.u8(0..4) {
        0 => {
            let offsets =
                (0..count).flat_map(|i| (0..block).map(move |j| (i * stride + j) * extent));
            (child.vector(count as usize, block as usize, stride).unwrap(), copies(&bytes, offsets))
        }
        1 => {
            let blocks: Vec<_> = (0..count).map(|_| (rng.isize(-6..7), rng.usize(0..3))).collect();
            let offsets =
                blocks.iter().flat_map(|&(at, n)| (at..at + n as isize).map(|i| i * extent));
            (child.indexed(blocks.clone()).unwrap(), copies(&bytes, offsets))
        }
        2 => {
            let (other, other_bytes) = random_type(rng, depth - 1);
            let offset = rng.isize(-40..40);
            let fields = [
                Field { offset: 0, count: 1, datatype: &child },
                Field { offset, count: 1, datatype: &other },
            ];
            let all = [bytes, copies(&other_bytes, [offset].into_iter())].concat();
            (Datatype::structure(fields).unwrap(), all)
        }
        _ => (child.resized(rng.isize(-8..8), rng.isize(-16..32)).unwrap(), bytes),
    }
}

#[test]
fn a_cursor_visits_the_bytes_that_the_constructors_define() {
    for seed in 0..if cfg!(miri) { 10 } else { 3000 } {
        let mut rng = Rng::with_seed(seed);
        let (datatype, one) = random_type(&mut rng, seed as usize % 4);
        let count = rng.usize(0..4);
        let expected = copies(&one, (0..count as isize).map(|i| i * datatype.extent()));
        assert_eq!(datatype.size(), one.len(), "seed {seed}");
        for step in [1, 5, 64, usize::MAX] {
            assert_eq!(walk(&datatype, count, step), expected, "seed {seed}");
        }
        assert_eq!(datatype.is_ascending(count), expected.is_sorted_by(|a, b| a < b), "{seed}");
        if let Some(passed) = rng.choice(0..expected.len()) {
            let mut cursor = Cursor::new(&datatype, count, 0);
            cursor.seek(passed);
            assert_eq!(cursor.peek().map(|run| run.offset), Some(expected[passed]), "seed {seed}");
            assert_eq!(rest(cursor, 7), expected[passed..], "seed {seed}");
        }
        let reach = expected.iter().min().zip(expected.iter().max());
        let reach = reach.map_or(0..0, |(low, high)| *low..high + 1);
        assert_eq!(datatype.reach(count).unwrap(), reach, "seed {seed}");
    }
}

#[test]
fn a_structure_is_padded_to_its_alignment_unless_it_was_resized() {
    let byte = Datatype::scalar(Scalar::I8);
    let with = |first: &Datatype| {
        let field = |offset, datatype| Field { offset, count: 1, datatype };
        Datatype::structure([field(0, first), field(8, &byte)]).unwrap()
    };
    let plain = with(&F64);
    assert_eq!((plain.size(), plain.bounds(), plain.true_bounds()), (9, 0..16, 0..9));
    assert_eq!(plain.element(), None);
    assert_eq!(with(&F64.resized(-3, 5).unwrap()).bounds(), -3..2);
}

#[test]
fn bounds_follow_negative_strides_and_resizes() {
    assert_eq!(I32.vector(3, 1, -2).unwrap().bounds(), -16..4);
    let marked = I32.resized(-3, 9).unwrap().contiguous(2).unwrap();
    assert_eq!((marked.bounds(), marked.true_bounds()), (-3..15, 0..13));
    assert_eq!(I32.indexed([(5, 0), (2, 1)]).unwrap().bounds(), 8..12);
}

#[test]
fn a_subarray_selects_its_rectangle_in_either_order() {
    let byte = Datatype::bytes(1);
    let dimensions =
        [Dimension { size: 3, start: 1, len: 2 }, Dimension { size: 4, start: 2, len: 2 }];
    let rows = byte.subarray(&dimensions, ArrayOrder::RowMajor).unwrap();
    assert_eq!((walk(&rows, 1, 99), rows.bounds()), (vec![6, 7, 10, 11], 0..12));
    let columns = byte.subarray(&dimensions, ArrayOrder::ColumnMajor).unwrap();
    assert_eq!(walk(&columns, 1, 99), [7, 8, 10, 11]);
    let outside = byte.subarray(&[Dimension { size: 3, start: 2, len: 2 }], ArrayOrder::RowMajor);
    assert_eq!(outside.unwrap_err().class(), ErrorClass::Arg);
}

#[test]
fn a_huge_regular_type_is_built_at_once_and_walked_in_long_runs() {
    let plane = F64.vector(1 << 25, 1, 2).unwrap();
    let huge = plane.vector(1 << 25, 1, 3).unwrap();
    assert_eq!(huge.size(), 8 << 50);
    let first = Cursor::new(&huge, 1, 0).next(usize::MAX);
    assert_eq!(first, Some(Run { offset: 0, len: 8, stride: 16, count: 1 << 25 }));
}

#[test]
fn a_batch_ends_on_a_whole_element_and_fits_with_its_runs() {
    let pairs = Datatype::scalar(Scalar::PairI16I32);
    for room in 80..if cfg!(miri) { 82 } else { 1500 } {
        let (mut cursor, mut runs, mut left) = (Cursor::new(&pairs, 50, 0), RunList::new(), 300);
        while left > 0 {
            let size = cursor.batch(&mut runs, 6, left, room, 24);
            assert!(size > 0 && size % 6 == 0 && size + runs.len() * 24 <= room, "{room}");
            left -= size;
        }
    }
}

#[test]
fn a_batch_of_one_strided_run_is_nearly_all_data() {
    let (strided, mut runs) = (F64.vector(4096, 1, 4).unwrap(), RunList::new());
    let size = Cursor::new(&strided, 1, 0).batch(&mut runs, 1, strided.size(), 8192, 24);
    assert_eq!((size, runs.len()), (8192 - 3 * 24, 1));
}

#[test]
fn overflow_and_endless_nesting_are_errors() {
    assert_eq!(F64.contiguous(usize::MAX / 4).unwrap_err().class(), ErrorClass::Count);
    assert_eq!(F64.vector(4, 1, isize::MAX / 16).unwrap_err().class(), ErrorClass::Count);
    let far_apart = F64.indexed([(isize::MIN / 8, 1), (isize::MAX / 8 - 1, 1)]);
    assert_eq!(far_apart.unwrap_err().class(), ErrorClass::Count);
    let nested = (0..1000).try_fold(I32, |inner, _| {
        let field = |offset, datatype| Field { offset, count: 1, datatype };
        Datatype::structure([field(0, &inner), field(-8, &F64)])
    });
    assert_eq!(nested.unwrap_err().class(), ErrorClass::Type);
}

#[test]
fn a_datatype_over_a_section_has_the_bytes_that_it_would_have_without_the_gaps() {
    let (mut rng, mut selected) = (Rng::with_seed(3), 0);
    for _ in 0..5000 {
        let element = rng.usize(1..10);
        let (mut places, mut span) = (Vec::from_iter(0..element as isize), element as isize);
        let dimensions = Vec::from_iter((0..rng.usize(1..5)).map(|_| {
            let (count, stride) = (rng.isize(1..7), span * rng.choice([-2, -1, 1, 1, 3]).unwrap());
            places = copies(&places, (0..count).map(|index| index * stride));
            span = stride.abs() * count;
            (count as usize, stride)
        }));
        let Some(section) = Section::new(element, dimensions.into_iter()).unwrap() else {
            assert!(places.iter().copied().eq(0..places.len() as isize));
            continue;
        };
        let (depth, count) = (rng.usize(0..3), rng.usize(0..30));
        let (datatype, bytes) = random_type(&mut rng, depth);
        let bytes = copies(&bytes, (0..count as isize).map(|index| index * datatype.extent()));
        let expected: Option<Vec<_>> =
            bytes.iter().map(|&byte| places.get(byte as usize).copied()).collect();
        let found = section.select(count, &datatype).ok();
        assert_eq!(found.as_ref().map(|it| walk(it, 1, 1000)), expected);
        selected += found.inspect(|it| assert_eq!(it.element(), datatype.element())).iter().count();
    }
    assert!(selected > 1000, "{selected}");
}

#[test]
fn a_regular_selection_from_a_large_section_stays_small() {
    let section =
        Section::new(4, [(1 << 20, -8), (1 << 20, 1 << 30)].into_iter()).unwrap().unwrap();
    let runs = |count, datatype: &Datatype| {
        let selection = section.select(count, datatype).unwrap();
        Cursor::new(&selection, 1, 0).take(selection.size()).take(9).count()
    };
    assert_eq!(section.select((1 << 40) - 1, &I32).unwrap().size(), (4 << 40) - 4);
    assert_eq!(runs(1, &I32.vector(100_000, 1, 3).unwrap()), 1);
}

#[test]
fn a_distributed_array_has_the_elements_that_are_dealt_to_its_rank() {
    for seed in 0..if cfg!(miri) { 5 } else { 1000 } {
        let mut rng = Rng::with_seed(seed);
        let (shares, blocks): (Vec<_>, Vec<_>) = (0..rng.usize(1..4))
            .map(|_| {
                let (size, ranks, some) = (rng.usize(0..9), rng.usize(1..4), rng.usize(1..5));
                let least = size.div_ceil(ranks);
                let (distribution, block) = match rng.u8(0..5) {
                    0 => (Distribution::None, size),
                    1 => (Distribution::Block(None), least),
                    2 => (Distribution::Block(Some(least + some)), least + some),
                    3 => (Distribution::Cyclic(None), 1),
                    _ => (Distribution::Cyclic(Some(some)), some),
                };
                (Share { size, ranks, distribution }, block)
            })
            .unzip();
        let order = rng.choice([ArrayOrder::RowMajor, ArrayOrder::ColumnMajor]).unwrap();
        let owner = |mut index: usize| {
            let mut coordinates = vec![0; shares.len()];
            for (dimension, share) in order.fastest_first(&shares) {
                coordinates[dimension] = index % share.size / blocks[dimension] % share.ranks;
                index /= share.size;
            }
            coordinates.iter().zip(&shares).fold(0, |rank, (at, share)| rank * share.ranks + at)
        };
        let (ranks, len) = shares.iter().fold((1, 1), |(a, b), it| (a * it.ranks, b * it.size));
        let (rank, extent) = (rng.usize(0..ranks), rng.isize(-3..8));
        let element = I32.resized(-1, extent).unwrap();
        let part = element.distributed((rank, ranks), &shares, order).unwrap();
        let held = (0..len).filter(|&index| owner(index) == rank).map(|it| it as isize * extent);
        assert_eq!(walk(&part, 1, 64), copies(&[0, 1, 2, 3], held), "seed {seed}");
        assert_eq!(part.bounds(), 0..len as isize * extent, "seed {seed}");
    }
}

/// A random signature of signed integers, with a list of its elements.
fn random_signature(rng: &mut Rng, depth: usize) -> (Signature, Vec<Basic>) {
    if depth == 0 {
        let long = Basic::new(0, Scalar::I64);
        let [short, int] = [Scalar::I16, Scalar::I32].map(|it| Basic::new(0, it));
        let basic = rng.choice([long, long.narrowed(4), short, int]).unwrap();
        return (basic.into(), vec![basic]);
    }
    let parts = Vec::from_iter(
        (0..rng.usize(0..4)).map(|_| (rng.usize(0..4), random_signature(rng, depth - 1))),
    );
    let elements = parts.iter().flat_map(|(copies, (_, elements))| elements.repeat(*copies));
    (Signature::joined(parts.iter().map(|(n, it)| (*n, it.0.clone()))), elements.collect())
}

#[test]
fn a_signature_counts_the_elements_of_any_prefix() {
    for seed in 0..if cfg!(miri) { 7 } else { 300 } {
        let (signature, elements) = random_signature(&mut Rng::with_seed(seed), seed as usize % 4);
        let mut size = 0;
        for (count, basic) in elements.repeat(2).into_iter().enumerate() {
            assert_eq!(signature.elements_in(size), Some(count), "seed {seed}");
            assert_eq!(signature.elements_in(size + 1), None, "seed {seed}");
            assert_eq!(signature.size_of_elements(count), Ok(size), "seed {seed}");
            size += basic.size();
        }
    }
}

#[test]
fn packing_in_pieces_of_any_size_converts_each_element_and_leaves_the_gaps() {
    for seed in 0..if cfg!(miri) { 7 } else { 1000 } {
        let mut rng = Rng::with_seed(seed);
        let (signature, elements) = random_signature(&mut rng, seed as usize % 4);
        let (count, each) = (rng.usize(0..4), elements.iter().map(|it| it.size()).sum());
        let (mut native, mut external) = (Vec::new(), Vec::new());
        for basic in elements.repeat(count) {
            let value = rng.i64(..) >> (64 - 8 * basic.external_size());
            native.extend(&value.to_le_bytes()[..basic.size()]);
            external.extend(&value.to_be_bytes()[8 - basic.external_size()..]);
        }
        let datatype = &Datatype::bytes(1).resized(0, 2).unwrap().contiguous(each).unwrap();
        let memory = Vec::from_iter(native.iter().flat_map(|&byte| [byte, 0]));
        for (form, stored) in
            [(Representation::Native, &native), (Representation::External32, &external)]
        {
            let (mut packed, mut unpacked) = (vec![0; stored.len()], vec![0; memory.len()]);
            let over = |address, direction| {
                let buffer = Buffer { address, count, datatype };
                // SAFETY: both vectors have the buffer's span, and outlive their use.
                unsafe {
                    Encoded::new(
                        Typed { buffer, signature: &signature, name: None },
                        &form,
                        direction,
                    )
                }
                .unwrap()
            };
            let mut source = over(memory.as_ptr().cast_mut(), Direction::Write);
            packed.chunks_mut(rng.usize(1..40)).for_each(|piece| source.read(piece).unwrap());
            let mut sink = over(unpacked.as_mut_ptr(), Direction::Read);
            stored.chunks(rng.usize(1..40)).for_each(|piece| sink.write(piece).unwrap());
            assert_eq!((&packed, &unpacked), (stored, &memory), "seed {seed}");
            assert_eq!((source.size(), sink.moved()), (stored.len(), native.len()), "seed {seed}");
        }
    }
}
