//! external32: big-endian two's complement and IEEE numbers, without padding.

use super::Basic;

const _: () = assert!(cfg!(target_endian = "little"), "external32 reverses every number");

/// What the bits of a number mean, as far as that matters to its conversion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// An unsigned integer, or an IEEE number.
    Bits,
    Signed,
    Logical,
    /// The 80-bit `long double` of x86, which is stored as an IEEE quadruple.
    X87,
}

/// The bits of a quadruple's fraction that an x87 number lacks.
const EXTRA_BITS: u32 = 49;
const INTEGER_BIT: u128 = 1 << 63;
const SIGN: u128 = 1 << 127;
const INFINITY: u128 = 0x7fff << 112;
const QUIET: u128 = 1 << 111;

/// Converts the packed elements of `native`, for which `external` has exactly the room.
pub(super) fn encode(basic: Basic, native: &[u8], external: &mut [u8]) {
    if basic.format != Format::X87 && basic.width == basic.external_width {
        return reverse(basic.width, native, external);
    }
    let numbers = native.chunks_exact(basic.width.into());
    for (from, to) in numbers.zip(external.chunks_exact_mut(basic.external_width.into())) {
        let mut bits = [0; 16];
        bits[..from.len()].copy_from_slice(from);
        let value = u128::from_le_bytes(bits);
        let value = if basic.format == Format::X87 { widen(value) } else { value };
        to.copy_from_slice(&value.to_be_bytes()[16 - to.len()..]);
    }
}

/// The reverse of [`encode`].
pub(super) fn decode(basic: Basic, external: &[u8], native: &mut [u8]) {
    if matches!(basic.format, Format::Bits | Format::Signed) && basic.width == basic.external_width
    {
        return reverse(basic.width, external, native);
    }
    let numbers = external.chunks_exact(basic.external_width.into());
    for (from, to) in numbers.zip(native.chunks_exact_mut(basic.width.into())) {
        let is_negative = basic.format == Format::Signed && from[0] >= 0x80;
        let mut bits = [if is_negative { 0xff } else { 0 }; 16];
        bits[16 - from.len()..].copy_from_slice(from);
        let value = match (basic.format, u128::from_be_bytes(bits)) {
            (Format::Logical, value) => (value != 0).into(),
            (Format::X87, value) => narrow(value),
            (_, value) => value,
        };
        to.copy_from_slice(&value.to_le_bytes()[..to.len()]);
    }
}

fn reverse(width: u8, from: &[u8], to: &mut [u8]) {
    // A constant width makes each number one instruction.
    fn each<const WIDTH: usize>(from: &[u8], to: &mut [u8]) {
        for (from, to) in from.as_chunks::<WIDTH>().0.iter().zip(to.as_chunks_mut().0) {
            *to = *from;
            to.reverse();
        }
    }
    match width {
        1 => to.copy_from_slice(from),
        2 => each::<2>(from, to),
        4 => each::<4>(from, to),
        8 => each::<8>(from, to),
        _ => each::<16>(from, to),
    }
}

/// The two formats have the same sign and exponent, but only x87 stores the integer bit.
fn widen(x87: u128) -> u128 {
    (x87 >> 64) << 112 | (x87 & (INTEGER_BIT - 1)) << EXTRA_BITS
}

/// Rounds to the nearest, and ties to even. A carry runs on into the exponent, as it should.
fn narrow(quadruple: u128) -> u128 {
    let magnitude = match quadruple & !SIGN {
        nan if nan > INFINITY => nan | QUIET,
        number => number + (1 << (EXTRA_BITS - 1)) - 1 + (number >> EXTRA_BITS & 1),
    };
    let integer_bit = if magnitude >> 112 == 0 { 0 } else { INTEGER_BIT };
    let fraction = magnitude >> EXTRA_BITS & (INTEGER_BIT - 1);
    ((quadruple & SIGN | magnitude) >> 112) << 64 | integer_bit | fraction
}
