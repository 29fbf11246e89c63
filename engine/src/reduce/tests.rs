use super::*;
use Op::*;
use Scalar::*;

/// A small whole number in the representation of a real scalar.
fn encode(scalar: Scalar, value: i32) -> Vec<u8> {
    let wide_float = |explicit_leading_bit: bool| {
        let Some(exponent) = value.unsigned_abs().checked_ilog2() else { return vec![0; 16] };
        let head = u128::from(value < 0) << 15 | u128::from(16383 + exponent);
        let magnitude = u128::from(value.unsigned_abs());
        let bits = match explicit_leading_bit {
            true => head << 64 | magnitude << (63 - exponent),
            false => head << 112 | (magnitude - (1 << exponent)) << (112 - exponent),
        };
        bits.to_ne_bytes().to_vec()
    };
    match scalar {
        F32 => (value as f32).to_ne_bytes().to_vec(),
        F64 => f64::from(value).to_ne_bytes().to_vec(),
        F128 => wide_float(false),
        LongDouble => wide_float(cfg!(target_arch = "x86_64")),
        _ => i128::from(value).to_le_bytes()[..scalar.size()].to_vec(),
    }
}

/// Checks the result on `count` unaligned elements.
fn check(op: Op, scalar: Scalar, parts: &[Scalar], [a, b, expected]: [&[i32]; 3], count: usize) {
    let array = |values: &[i32]| {
        let one: Vec<u8> = parts.iter().zip(values).flat_map(|(s, v)| encode(*s, *v)).collect();
        [vec![0], one.repeat(count)].concat()
    };
    let (mut target, mut expected) = (array(a), array(expected));
    Reduction::new(op, scalar).unwrap().combine(&mut target[1..], &array(b)[1..]);
    if parts[0] == LongDouble && cfg!(target_arch = "x86_64") && parts.last() == Some(&LongDouble) {
        // An x87 number is ten bytes, and the compiler may leave anything in the other six.
        for bytes in [&mut target, &mut expected] {
            bytes[1..].chunks_mut(16).for_each(|number| number[10..].fill(0));
        }
    }
    assert_eq!(target, expected, "{op:?} on {scalar:?}");
}

#[test]
fn every_operation_gives_its_result_on_every_type_that_has_it_and_is_refused_on_the_rest() {
    let mut defined = Vec::new();
    let mut expect = |op, scalar, parts: &[Scalar], values: [&[i32]; 3]| {
        // Each length takes another width of vector, and leaves a tail.
        [3, 67, 515].into_iter().for_each(|count| check(op, scalar, parts, values, count));
        defined.push((op, scalar));
    };
    let (signed, unsigned) = ([I8, I16, I32, I64, I128], [U8, U16, U32, U64, U128]);
    let integers = [signed, unsigned].concat();
    for &s in integers.iter().chain(&[F32, F64, F128, LongDouble]) {
        let (min, max) = if unsigned.contains(&s) { (6, -5) } else { (-5, 6) };
        for (op, result) in [(Sum, 1), (Product, -30), (Min, min), (Max, max)] {
            expect(op, s, &[s], [&[6], &[-5], &[result]]);
            expect(op, s, &[s], [&[-5], &[6], &[result]]);
        }
    }
    for &s in integers.iter().chain(&[Byte]) {
        for (op, result) in [(BitAnd, 4), (BitOr, 7), (BitXor, 3)] {
            expect(op, s, &[s], [&[6], &[5], &[result]]);
        }
    }
    for &s in integers.iter().chain(&[Logical8, Logical16, Logical32, Logical64, Logical128]) {
        for (op, both, one) in [(LogicalAnd, 1, 0), (LogicalOr, 1, 1), (LogicalXor, 0, 1)] {
            expect(op, s, &[s], [&[2], &[4], &[both]]);
            expect(op, s, &[s], [&[0], &[4], &[one]]);
            expect(op, s, &[s], [&[0], &[0], &[0]]);
        }
    }
    for (s, part) in
        [(ComplexF32, F32), (ComplexF64, F64), (ComplexF128, F128), (ComplexLongDouble, LongDouble)]
    {
        expect(Sum, s, &[part, part], [&[1, 2], &[3, 4], &[4, 6]]);
        expect(Product, s, &[part, part], [&[1, 2], &[3, 4], &[-5, 10]]);
    }
    for (s, parts) in [
        (PairI16I32, [I16, I32]),
        (PairI32I32, [I32, I32]),
        (PairI64I32, [I64, I32]),
        (PairI64I64, [I64, I64]),
        (PairF32I32, [F32, I32]),
        (PairF32F32, [F32, F32]),
        (PairF64I32, [F64, I32]),
        (PairF64I64, [F64, I64]),
        (PairF64F64, [F64, F64]),
        (PairLongDoubleI32, [LongDouble, I32]),
    ] {
        for (op, winner) in [(MinLoc, [-3, 9]), (MaxLoc, [5, 2])] {
            expect(op, s, &parts, [&[5, 2], &[-3, 9], &winner]);
            expect(op, s, &parts, [&[-3, 9], &[5, 2], &winner]);
            expect(op, s, &parts, [&[5, 7], &[5, 2], &[5, 2]]);
            expect(op, s, &parts, [&[5, 2], &[5, 7], &[5, 2]]);
        }
    }
    for &s in Scalar::ALL {
        let bytes = vec![Byte; s.size()];
        expect(Replace, s, &bytes, [&[1; 32], &[2; 32], &[2; 32]]);
        expect(NoOp, s, &bytes, [&[1; 32], &[2; 32], &[1; 32]]);
    }
    for (op, &scalar) in OPS.into_iter().flat_map(|op| Scalar::ALL.iter().map(move |s| (op, s))) {
        let class = Reduction::new(op, scalar).err().map(|error| error.class());
        let expected = (!defined.contains(&(op, scalar))).then_some(crate::ErrorClass::Op);
        assert_eq!(class, expected, "{op:?} on {scalar:?}");
    }
}
